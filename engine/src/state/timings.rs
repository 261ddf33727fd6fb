//! How long each node took the last time, for each kind of work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    log::{StageId, StageKind},
    model::{NodeId, Role, Time},
};

/// By [`work`], and then by node.
pub(crate) type Timings = BTreeMap<String, BTreeMap<NodeId, Timing>>;

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub role: Role,
    /// From the stage's plan to the end of the steps that all nodes do at once, such as the image pull.
    pub preparing: i64,
    /// The node's turn, without `rollout.settle`, which may be different next time.
    pub turn: i64,
    pub settles: bool,
}

/// The measurements of an operation's current stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stopwatch {
    /// When the stage was planned, or its last wait ended.
    pub released: Time,
    /// Since when the next node has been free to begin.
    pub idle_since: Time,
    pub preparing: BTreeMap<NodeId, i64>,
    /// When each node in flight began, and whether it has been undisturbed since.
    pub turns: BTreeMap<NodeId, (Time, bool)>,
}

/// A stored key for what a stage does to a node, whichever version it is about.
pub(crate) fn work(stage: &StageId, reboots: bool) -> String {
    let kind = match &stage.kind {
        StageKind::Talos(_) => "Talos".to_owned(),
        StageKind::Kubernetes(_, part) => format!("{part:?}"),
        other => other.to_string(),
    };
    if reboots { kind + " with a reboot" } else { kind }
}
