//! Why a gate is closed.

use chrono::SecondsFormat;
use serde::{Deserialize, Serialize};

use crate::model::Time;

/// Goes into the log, so it holds names and status words but no other value of an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, thiserror::Error)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Closed {
    #[error("the gate is invalid: {why}")]
    Invalid { why: String },
    #[error("there is no {wanted}")]
    Missing { wanted: String },
    #[error("the cluster has no kind {wanted}")]
    UnknownKind { wanted: String },
    #[error("driftlog may not read {wanted}; grant it get and list ({why})")]
    Forbidden { wanted: String, why: String },
    #[error("{wanted} could not be read: {why}")]
    Unreadable { wanted: String, why: String },
    #[error("the expression is false for {object}")]
    ExpressionFalse { object: String },
    #[error("{object} could not be judged: {why}")]
    EvaluationFailed { object: String, why: String },
    #[error("{object} is at generation {current}, but its status is from generation {observed}")]
    OldGeneration { object: String, observed: i64, current: i64 },
    #[error(
        "{object} {} the disruption at {}. Refresh it, or wait until its controller checks it again",
        last_check(observed),
        timestamp(disruption)
    )]
    OldEvidence { object: String, observed: Option<Time>, disruption: Time },
    #[error("{object} is {status}, not Synced")]
    NotSynced { object: String, status: String },
    #[error("{object} is {status}, not Healthy")]
    NotHealthy { object: String, status: String },
    #[error("{object} is at revision {found}, not {wanted}")]
    OtherRevision { object: String, wanted: String, found: String },
    #[error("Argo CD has not yet compared the current spec of {object}")]
    OldComparison { object: String },
    #[error("{object} has an operation pending")]
    OperationPending { object: String },
    #[error("{object} has an operation running")]
    OperationRunning { object: String },
    #[error("the last operation of {object} ended as {phase}; sync it again")]
    OperationFailed { object: String, phase: String },
    #[error("{object} has the condition {condition}")]
    ErrorCondition { object: String, condition: String },
}

fn last_check(observed: &Option<Time>) -> String {
    match observed {
        Some(time) => format!("was last checked at {}, before", timestamp(time)),
        None => "shows no check since".into(),
    }
}

fn timestamp(time: &Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
