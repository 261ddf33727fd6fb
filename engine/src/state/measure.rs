//! Times each node's run as the log is folded.
//!
//! Only an undisturbed run is measured. A failure, a wait for a person or a restart of the daemon says nothing about
//! the next roll.

use super::{Cluster, Stopwatch, Timing, work};
use crate::{
    log::{Event, Record, Step},
    model::{NodeId, Time},
};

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
