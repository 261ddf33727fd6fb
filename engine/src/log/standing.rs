//! Where a cluster is in a FleetRollout, as the log holds it.

use serde::{Deserialize, Serialize};

use crate::spec::Targets;

/// Where a cluster is in a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Waiting,
    Rolling,
    Unwell,
    Soaking,
    Done,
    Failed,
    Pinned,
    Refused,
}

impl Standing {
    /// For a sentence about the cluster.
    pub(crate) fn phrase(self) -> String {
        match self {
            Self::Failed => "has failed".into(),
            Self::Unwell => "is not healthy".into(),
            _ => format!("is {self}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub wave: String,
    pub standing: Standing,
    pub why: String,
    /// The versions that the cluster has been handed, which may be those of an earlier spec.
    pub given: Targets,
}
