//! Why a gate is closed.

use std::fmt;

use chrono::SecondsFormat;
use serde::{Deserialize, Serialize};

use crate::model::Time;

/// Goes into the log, so it holds names and status words but no other value of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Closed {
    Invalid { why: String },
    Missing { wanted: String },
    UnknownKind { wanted: String },
    Forbidden { wanted: String, why: String },
    Unreadable { wanted: String, why: String },
    ExpressionFalse { object: String },
    EvaluationFailed { object: String, why: String },
    OldGeneration { object: String, observed: i64, current: i64 },
    OldEvidence { object: String, observed: Option<Time>, disruption: Time },
    NotSynced { object: String, status: String },
    NotHealthy { object: String, status: String },
    OtherRevision { object: String, wanted: String, found: String },
    OldComparison { object: String },
    OperationPending { object: String },
    OperationRunning { object: String },
    OperationFailed { object: String, phase: String },
    ErrorCondition { object: String, condition: String },
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let at = |time: &Time| time.to_rfc3339_opts(SecondsFormat::Secs, true);
        match self {
            Self::Invalid { why } => write!(f, "the gate is invalid: {why}"),
            Self::Missing { wanted } => write!(f, "there is no {wanted}"),
            Self::UnknownKind { wanted } => write!(f, "the cluster has no kind {wanted}"),
            Self::Forbidden { wanted, why } => {
                write!(f, "driftlog may not read {wanted}; grant it get and list ({why})")
            }
            Self::Unreadable { wanted, why } => write!(f, "{wanted} could not be read: {why}"),
            Self::ExpressionFalse { object } => write!(f, "the expression is false for {object}"),
            Self::EvaluationFailed { object, why } => write!(f, "{object} could not be judged: {why}"),
            Self::OldGeneration { object, observed, current } => {
                write!(f, "{object} is at generation {current}, but its status is from generation {observed}")
            }
            Self::OldEvidence { object, observed: Some(observed), disruption } => write!(
                f,
                "{object} was last checked at {}, before the disruption at {}",
                at(observed),
                at(disruption)
            ),
            Self::OldEvidence { object, observed: None, disruption } => {
                write!(f, "{object} shows no check since the disruption at {}", at(disruption))
            }
            Self::NotSynced { object, status } => write!(f, "{object} is {status}, not Synced"),
            Self::NotHealthy { object, status } => write!(f, "{object} is {status}, not Healthy"),
            Self::OtherRevision { object, wanted, found } => {
                write!(f, "{object} is at revision {found}, not {wanted}")
            }
            Self::OldComparison { object } => {
                write!(f, "Argo CD has not yet compared the current spec of {object}")
            }
            Self::OperationPending { object } => write!(f, "{object} has an operation pending"),
            Self::OperationRunning { object } => write!(f, "{object} has an operation running"),
            Self::OperationFailed { object, phase } => {
                write!(f, "the last operation of {object} ended as {phase}; sync it again")
            }
            Self::ErrorCondition { object, condition } => write!(f, "{object} has the condition {condition}"),
        }
    }
}
