//! The one decision: from state, readings and the time to events, tasks and reasons to wait.

mod access;
mod attribution;
mod calls;
mod config_steps;
mod configs;
mod deletion;
mod drift;
mod etcd_steps;
mod fence;
mod fitness;
mod holds;
mod identity;
mod index;
mod machine;
mod memory;
mod node_steps;
mod observe;
mod operations;
mod permission;
mod plan;
mod preview;
mod repair;
mod roll_steps;
mod rollout;
mod safety;
mod schedule;
mod steps;
mod upkeep;
mod view;
mod vitals;
mod warnings;
mod withdrawal;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use fitness::Fitness;
pub use preview::{Preview, preview};
use view::View;

use crate::{Event, Hold, Proposal, Readings, Seq, State, StepId, Task, Time};

/// If there are events, record them and decide again: the other fields are then incomplete.
#[derive(Debug, Default)]
pub struct Decision {
    pub events: Vec<Proposal>,
    /// What must be running. Everything else is stopped.
    pub tasks: BTreeSet<Task>,
    /// Steps whose task may not start just now, but is better left to finish than cut off.
    pub spared: BTreeSet<StepId>,
    pub holds: Vec<Hold>,
    /// The machines to watch, by address.
    pub machines: BTreeMap<String, Watch>,
    pub kubernetes: Watch,
    pub gates: Option<crate::GateWatch>,
    /// The gates are to be read again after this record.
    pub gates_after: Seq,
    /// The credentials and endpoints are to be read again after this record.
    pub access_after: Seq,
    /// Addresses that can serve as Talos endpoints when the configured ones do not answer.
    pub control_planes: Vec<String>,
    /// When to decide again, even if nothing is heard.
    pub wake: Option<Time>,
    pub verdict: Verdict,
    /// The status names a record that the log lacks, and must go on doing so until a person has looked.
    pub anchor_in_dispute: bool,
    /// Both APIs answer, they are this cluster's, and every node has been asked.
    pub has_seen_all: bool,
    /// For a FleetRollout: how it is doing with its versions, and why it could not begin just now.
    pub(crate) fitness: Fitness,
    pub(crate) unavailable: Option<String>,
    halted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    /// A reading is wanted that began after this record.
    pub after: Seq,
    /// A roll depends on it, so it is polled often behind its watch.
    pub closely: bool,
    pub log_mark: bool,
    /// How often its services, memory and disks are read.
    pub vitals_every: Option<crate::Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Working,
    InSync,
    /// Nothing moves, and a person is needed, a wait is overdue or no window is open.
    Stuck,
}

type Rule = fn(&View, &mut Decision);

/// Each rule may rely on the state being up to date with all the rules before it.
const RULES: [Rule; 19] = [
    deletion::advance,
    fence::check_status_anchor,
    identity::check_talos,
    observe::record_nodes,
    identity::check_kubernetes,
    memory::recognize_cluster,
    configs::record,
    observe::explain_silence,
    fence::check_lease_anchor,
    vitals::record,
    access::record,
    drift::track,
    warnings::record,
    memory::recall_operations,
    withdrawal::withdraw_unattended_wipes,
    schedule::advance,
    operations::advance,
    upkeep::tidy,
    fence::keep_lease,
];

pub fn decide(state: &State, cluster: &str, readings: &Readings, now: Time) -> Decision {
    let mut decision = Decision::default();
    let Some(view) = View::new(state, cluster, readings, now) else { return decision };
    observe::choose_watches(&view, &mut decision);
    if state.is_looping(cluster) {
        decision = Decision { machines: decision.machines, ..Decision::standstill() };
        fence::keep_lease(&view, &mut decision);
        return decision;
    }
    for rule in RULES {
        rule(&view, &mut decision);
        if !decision.events.is_empty() {
            return decision;
        }
        if decision.halted {
            break;
        }
    }
    decision.has_seen_all = !decision.halted && view.can_plan();
    fitness::assess(&view, cluster, &mut decision);
    holds::record(&view, &mut decision);
    decision
}

impl Decision {
    /// For a cluster whose decisions do not come to an end.
    pub(crate) fn standstill() -> Self {
        let fitness = Fitness::Failed(Hold::DecisionLoop.to_string());
        Self { holds: vec![Hold::DecisionLoop], verdict: Verdict::Stuck, fitness, ..Self::default() }
    }

    /// The attempts whose task may be running, or `None` if it is too early to say.
    pub(crate) fn open_attempts(&self) -> Option<impl Iterator<Item = &StepId>> {
        let is_blind = self.halted && self.holds.iter().all(Hold::is_routine);
        (!is_blind).then(|| self.tasks.iter().filter_map(Task::step).chain(&self.spared))
    }

    fn record(&mut self, event: Event, cause: impl Into<Option<Seq>>) {
        self.events.push(event.because(cause));
    }

    fn hold(&mut self, hold: Hold) {
        if !self.holds.contains(&hold) {
            self.holds.push(hold);
        }
    }

    fn hold_all(&mut self, holds: impl IntoIterator<Item = Hold>) {
        holds.into_iter().for_each(|hold| self.hold(hold));
    }

    /// Nothing at all is done while this holds.
    fn halt(&mut self, hold: Hold) {
        self.hold(hold);
        self.halted = true;
    }

    /// Whether `time` has come. If not, the daemon is woken for it.
    fn reached(&mut self, now: Time, time: Time) -> bool {
        if now < time {
            self.wake = Some(self.wake.map_or(time, |earlier| earlier.min(time)));
        }
        now >= time
    }
}
