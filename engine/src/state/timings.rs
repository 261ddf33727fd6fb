//! How long each node took the last time, for each kind of work.
//!
//! Only an undisturbed run is measured. A failure, a wait for a person or a restart of the daemon says nothing about
//! the next roll.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::{
    log::{Event, Record, StageId, StageKind, Step},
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

impl Cluster {
    pub(super) fn time_nodes(&mut self, record: &Record) {
        let now = record.time;
        match &record.event {
            Event::NodeRemoved { node } => self.timings.values_mut().for_each(|nodes| _ = nodes.remove(node)),
            Event::HoldEnded { .. } | Event::OrderGiven { .. } => {
                for operation in self.operations.values_mut() {
                    (operation.stopwatch.released, operation.stopwatch.idle_since) = (now, now);
                }
            }
            Event::HoldOverdue { .. } => self.disturb_stopwatches(now),
            Event::HoldStarted { hold } if hold.is_blackout() => self.disturb_stopwatches(now),
            Event::OperationPlanned { operation, .. } => {
                if let Some(operation) = self.operations.get_mut(operation) {
                    operation.stopwatch =
                        Stopwatch { released: now, idle_since: now, ..Stopwatch::default() };
                }
            }
            event => {
                if let Some((Some(operation), node)) = event.subject() {
                    self.time_run(operation, node, record);
                }
            }
        }
    }

    pub(super) fn disturb_stopwatches(&mut self, now: Time) {
        for watch in self.operations.values_mut().map(|operation| &mut operation.stopwatch) {
            (watch.released, watch.idle_since) = (now, now);
            watch.turns.values_mut().for_each(|(_, is_clean)| *is_clean = false);
        }
    }

    fn time_run(&mut self, operation: &str, node: &NodeId, record: &Record) {
        // A repair skips steps, so it is quicker than the same work in a roll.
        let Some(operation) = self.operations.get_mut(operation).filter(|open| !open.is_repair) else {
            return;
        };
        let (watch, now) = (&mut operation.stopwatch, record.time);
        let since = |start: Time| (now - start).num_milliseconds().max(0);
        match &record.event {
            Event::StepSucceeded { step, .. } if step.prepares() => {
                watch.preparing.insert(node.clone(), since(watch.released));
                watch.idle_since = now;
            }
            Event::StepSucceeded { step, .. } if step.is_operation_hook() => watch.idle_since = now,
            Event::NodeStarted { .. } => {
                // The checks between two nodes are part of the next node's turn.
                let began = if watch.turns.is_empty() { watch.idle_since } else { now };
                watch.turns.insert(node.clone(), (began, true));
            }
            Event::StepFailed { .. } | Event::StepPostponed { .. } | Event::NodeSetAside { .. } => {
                watch.turns.entry(node.clone()).and_modify(|(_, is_clean)| *is_clean = false);
            }
            Event::NodeBackedOut { .. } | Event::NodeSkipped { .. } => {
                watch.turns.remove(node);
                watch.idle_since = now;
            }
            Event::NodeFinished { .. } => {
                watch.idle_since = now;
                let (began, is_clean) = watch.turns.remove(node).unwrap_or((now, true));
                let preparing = watch.preparing.remove(node).unwrap_or_default();
                let Some((run, stage)) = operation.run(node).zip(operation.stages.last()) else { return };
                // Work without a node is planned under a new name each time, and would fill the table.
                let key = if run.plan.absent { NodeId(String::new()) } else { node.clone() };
                // A drained node is out for as long as a person likes.
                if is_clean && !run.plan.steps.iter().any(|step| step.hands_over()) {
                    let settles = run.plan.steps.contains(&Step::Settle);
                    let settle =
                        if settles { self.spec.rollout.settle.duration().as_millis() as i64 } else { 0 };
                    let timing = Timing {
                        role: run.plan.role,
                        preparing,
                        turn: (since(began) - settle).max(0),
                        settles,
                    };
                    self.timings.entry(work(stage, run.plan.reboots())).or_default().insert(key, timing);
                }
            }
            _ => {}
        }
    }
}
