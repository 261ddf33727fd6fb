//! What declared operations have done to a cluster, so that none of it is done twice.
//!
//! The log keeps this for as long as it knows the cluster. A copy is kept in the cluster's Lease, for a
//! driftlog that starts with an empty log.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{StageId, Step};
use crate::{
    model::{NodeId, Time},
    spec::OperationSpec,
};

/// Kubernetes allows 256 KiB for all annotations of an object.
const MAX_NOTE_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PastOperation {
    pub name: String,
    /// See `OperationSpec::fingerprint`.
    pub fingerprint: String,
    /// See `OperationSpec::fingerprint_without_nodes`.
    #[serde(default)]
    pub action: String,
    /// Its document said `runAgain: true`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ran_again: bool,
    /// `None` if it is still running, or if its document was taken away before it ended.
    pub outcome: Option<Outcome>,
    /// When it ended, or else when it last finished a node.
    pub time: Time,
    /// The restores, wipes and rollbacks that it began, such as `rollback of worker-1`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub irreversible: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
}

/// How far an operation had got when it last finished a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Which of a bundle's operations, from 0.
    pub part: usize,
    pub stages: Vec<StageId>,
    pub nodes: BTreeSet<NodeId>,
}

impl PastOperation {
    pub(crate) fn is(&self, name: &str, fingerprint: &str) -> bool {
        self.name == name && self.fingerprint == fingerprint
    }

    /// Whether the document of this name differs from this one at most in its list of nodes.
    pub(crate) fn is_edited_to(&self, name: &str, action: &str) -> bool {
        self.name == name && self.action == action
    }

    /// Whether this says more about the operation than anything in `known` does.
    pub(crate) fn is_news_to(&self, known: &[Self]) -> bool {
        let same = known.iter().find(|other| other.is(&self.name, &self.fingerprint));
        same.is_none_or(|same| same.progress() < self.progress())
    }

    /// A value that grows as the operation goes on. Times cannot be compared, since two logs have two clocks.
    fn progress(&self) -> impl Ord {
        let checkpoint = self.checkpoint.as_ref().map(|reached| (reached.part, reached.nodes.len()));
        (self.outcome.is_some(), checkpoint, self.irreversible.len())
    }
}

/// Adds `entry` to `known`, in place of any earlier one about the same operation.
pub(crate) fn remember_past(known: &mut Vec<PastOperation>, entry: PastOperation) {
    known.retain(|other| !other.is(&entry.name, &entry.fingerprint));
    known.push(entry);
}

/// The entries that fit in the Lease: first those that did something irreversible, then the newest.
pub(crate) fn past_for_the_lease(known: &[PastOperation]) -> Vec<PastOperation> {
    let mut by_importance: Vec<&PastOperation> = known.iter().collect();
    by_importance.sort_by_key(|past| {
        (past.irreversible.is_empty(), std::cmp::Reverse(past.time), &past.name, &past.fingerprint)
    });
    let mut bytes = 0;
    let fitting = by_importance.into_iter().take_while(|past| {
        bytes += serde_json::to_string(past).map_or(0, |json| json.len() + 1);
        bytes <= MAX_NOTE_BYTES
    });
    fitting.cloned().collect()
}

impl OperationSpec {
    /// The stored key for what `step` does to `node`, if doing it twice would do harm. It must never be reworded.
    pub(crate) fn irreversible_effect(&self, step: Step, node: &str) -> Option<String> {
        match (self, step) {
            (_, Step::Rollback) => Some(format!("rollback of {node}")),
            (_, Step::Reset) => Some(format!("wipe of {node}")),
            (Self::EtcdMaintenance(spec), Step::Wipe) => {
                Some(format!("restore of {}", spec.backup.as_ref()?))
            }
            (Self::MachineConfigRestore(spec), _) if step.configures() => {
                Some(format!("restore of {} on {node}", spec.backup))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Cancelled,
    /// The spec or a node changed while the operation ran. What is left is planned as a new operation.
    Superseded,
}
