//! What one decision returns.

use std::collections::{BTreeMap, BTreeSet};

use super::{GateWatch, Task};
use crate::{
    log::{Event, Hold, Proposal, StepId},
    model::{Seq, Span, Time},
};

/// If there are events, record them and decide again: the other fields are then incomplete.
#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Proposal>,
    /// What must be running. Everything else is stopped.
    pub tasks: BTreeSet<Task>,
    /// Steps whose task may not start now, but is allowed to finish if it is already running.
    pub spared: BTreeSet<StepId>,
    pub holds: Vec<Hold>,
    /// When the holds `Looking` and `TakingLease` began. They come and go too often to be recorded.
    pub(crate) looking_since: Option<Time>,
    pub(crate) taking_lease_since: Option<Time>,
    /// The machines to watch, by address.
    pub machines: BTreeMap<String, Watch>,
    pub kubernetes: Watch,
    pub gates: Option<GateWatch>,
    /// The gates are to be read again after this record.
    pub gates_after: Seq,
    /// The credentials and endpoints are to be read again after this record.
    pub access_after: Seq,
    /// Addresses that can serve as Talos endpoints when the configured ones do not answer.
    pub control_planes: Vec<String>,
    /// When to decide again, even if no reading changes.
    pub wake: Option<Time>,
    pub verdict: Verdict,
    /// The status names a record that the log lacks. It must not be overwritten until a person has looked.
    pub anchor_in_dispute: bool,
    /// Both APIs answer, they are this cluster's, and every node has been asked.
    pub has_seen_all: bool,
    /// For a FleetRollout: how the cluster is doing with its versions, and why it cannot begin an upgrade now.
    pub(crate) fitness: Fitness,
    pub(crate) unavailable: Option<String>,
    pub(crate) halted: bool,
}

impl Decision {
    /// The decision for a cluster whose decisions loop without end. It runs no task.
    pub(crate) fn standstill() -> Self {
        let fitness = Fitness::Failed(Hold::DecisionLoop.to_string());
        Self { holds: vec![Hold::DecisionLoop], verdict: Verdict::Stuck, fitness, ..Self::default() }
    }

    /// A wait that the `earlier` decision had too keeps its start.
    pub fn continuing(mut self, earlier: &Self, now: Time) -> Self {
        let since = |hold, began: Option<Time>| self.holds.contains(&hold).then(|| began.unwrap_or(now));
        (self.looking_since, self.taking_lease_since) = (
            since(Hold::Looking, earlier.looking_since),
            since(Hold::TakingLease, earlier.taking_lease_since),
        );
        self
    }

    /// The attempts whose task may be running, or `None` if it is too early to say.
    pub(crate) fn open_attempts(&self) -> Option<impl Iterator<Item = &StepId>> {
        let is_blind = self.halted && self.holds.iter().all(Hold::is_routine);
        (!is_blind).then(|| self.tasks.iter().filter_map(Task::step).chain(&self.spared))
    }

    pub(crate) fn record(&mut self, event: Event, cause: impl Into<Option<Seq>>) {
        self.events.push(event.because(cause));
    }

    pub(crate) fn hold(&mut self, hold: Hold) {
        if !self.holds.contains(&hold) {
            self.holds.push(hold);
        }
    }

    pub(crate) fn hold_all(&mut self, holds: impl IntoIterator<Item = Hold>) {
        holds.into_iter().for_each(|hold| self.hold(hold));
    }

    /// Adds a hold, and skips all the remaining rules.
    pub(crate) fn halt(&mut self, hold: Hold) {
        self.hold(hold);
        self.halted = true;
    }

    /// Returns whether `time` has come. If it has not, the daemon is woken at that time.
    pub(crate) fn wait_until(&mut self, now: Time, time: Time) -> bool {
        if now < time {
            self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
        }
        now >= time
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    /// A reading is wanted that began after this record.
    pub after: Seq,
    /// A roll depends on this reading, so it is polled often in addition to being watched.
    pub closely: bool,
    pub log_mark: bool,
    /// How often its services, memory and disks are read.
    pub vitals_every: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Working,
    InSync,
    /// Nothing moves, and a person is needed, a wait is overdue or no window is open.
    Stuck,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Fitness {
    /// No FleetRollout needs to know, or it is too early to say.
    #[default]
    Unknown,
    Busy,
    Unwell(String),
    Failed(String),
    /// The cluster is idle and healthy, and its gates are open.
    Fit,
}
