//! What is wrong with a cluster, or going on in it. The conditions and the summary are both made from this, so they
//! cannot disagree.

use crate::{
    log::{Hold, with_pointer},
    model::{Health, list},
    state::{Cluster, RunPhase},
};

/// A condition's reason and message.
#[derive(Clone)]
pub(super) struct Cause {
    pub reason: String,
    pub message: String,
}

impl Cause {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    pub fn of_hold(hold: &Hold) -> Self {
        Self::new(hold.reason(), hold.message())
    }
}

pub(super) struct Findings<'a> {
    pub needs_person: Option<Cause>,
    pub deleting: Option<Cause>,
    pub invalid_config: Option<Cause>,
    /// The progress of the disruptive operation, unless it is stopped or paused.
    pub rolling: Option<Cause>,
    /// Of the holds that keep work from going on, the one that matters most to a person.
    pub obstacle: Option<&'a Hold>,
    pub drift: Option<Cause>,
    pub not_ready: Option<Cause>,
    /// Why the cluster cannot be seen as a whole.
    pub unobserved: Option<Cause>,
}

impl Cluster {
    pub(super) fn findings<'a>(&self, holds: &'a [Hold]) -> Findings<'a> {
        let first =
            |matches: &dyn Fn(&Hold) -> bool| holds.iter().find(|hold| matches(hold)).map(Cause::of_hold);
        let mut unobserved = first(&|hold| hold.is_blackout() || hold.is_alarm());
        if unobserved.is_none() && (holds.contains(&Hold::Looking) || self.has_unseen_nodes()) {
            let unseen = Cause::new("NotObserved", self.who_is_unseen());
            unobserved = first(&|hold| !hold.is_routine()).or(Some(unseen));
        }
        let rolling = self.rolling_cause(holds);
        // A roll goes on past what is left to a person, such as drift that is only reported.
        let is_working = self.running().is_some_and(|open| open.runs.iter().any(|run| run.attempt.is_some()));
        let is_passed = |hold: &Hold| {
            let is_beside =
                matches!(hold, Hold::ReportOnly { .. } | Hold::RolledBack { .. } | Hold::AfterCanary { .. });
            rolling.is_some() && (is_beside || (is_working && hold.needs_person()))
        };
        let obstacles = holds.iter().filter(|hold| !hold.is_routine() && !is_passed(hold));
        Findings {
            needs_person: self.intervention_cause().or_else(|| first(&Hold::is_alarm)),
            deleting: self
                .deletion
                .as_ref()
                .map(|_| Cause::new("Deleting", "the cluster is no longer declared")),
            invalid_config: first(&|hold| {
                matches!(hold, Hold::ConfigInvalid { .. } | Hold::ConfigUnreadable { .. })
            }),
            obstacle: obstacles.min_by_key(|hold| self.urgency(hold)),
            rolling,
            drift: self.drift_cause(),
            not_ready: self.not_ready_cause(),
            unobserved,
        }
    }

    /// The lowest comes first, in the order of the states that these holds lead to.
    fn urgency(&self, hold: &Hold) -> u8 {
        match hold {
            _ if hold.is_blackout() => 0,
            _ if self.holds.get(&hold.key()).is_some_and(|held| held.overdue) => 1,
            Hold::Paused { .. } => 2,
            Hold::ReportOnly { .. } => 5,
            _ if hold.needs_person() => 3,
            _ => 4,
        }
    }

    fn intervention_cause(&self) -> Option<Cause> {
        let first = self.interventions.values().next()?;
        let problems = self.interventions.values().map(|open| open.problem.explain(&open.name));
        let reasons = self.interventions.values().map(|open| open.problem.reason());
        Some(Cause::new(first.problem.reason(), with_pointer(Vec::from_iter(problems).join(". "), reasons)))
    }

    fn drift_cause(&self) -> Option<Cause> {
        let differences = self
            .open_signals()
            .map(|(_, signal)| format!("{} differs on {}", signal.kind, list(&signal.status().remaining)));
        let differences: Vec<String> = differences.collect();
        (!differences.is_empty()).then(|| Cause::new("DriftDetected", differences.join("; ")))
    }

    fn not_ready_cause(&self) -> Option<Cause> {
        let nodes = self.nodes.values().filter(|node| node.health == Health::NotReady);
        let names: Vec<&String> = nodes.map(|node| &node.facts.name).collect();
        (!names.is_empty()).then(|| Cause::new("NodeNotReady", format!("not ready: {}", list(&names))))
    }

    /// The progress of the disruptive operation, unless it is stopped or paused.
    fn rolling_cause(&self, holds: &[Hold]) -> Option<Cause> {
        if self.blocking_stop().is_some() || holds.iter().any(Hold::is_alarm) || self.pause().is_some() {
            return None;
        }
        let operation = self.active().find(|operation| !operation.request.is_non_disruptive())?;
        let (name, stage, all) = (&operation.name, operation.stages.last()?, operation.runs.len());
        let count = |phase| operation.runs.iter().filter(|run| run.phase == phase).count();
        let done = super::nodes_done(count(RunPhase::Done), count(RunPhase::Skipped), all);
        Some(Cause::new("Rolling", format!("{name}: {stage}: {done}")))
    }

    fn who_is_unseen(&self) -> String {
        let unreachable = self.nodes.values().filter(|node| node.health == Health::Unreachable);
        let mut names = Vec::from_iter(unreachable.map(|node| &node.facts.name));
        names.sort();
        if names.is_empty() {
            "driftlog has not reached every node".into()
        } else {
            format!("driftlog cannot reach {}", list(&names))
        }
    }

    fn has_unseen_nodes(&self) -> bool {
        let is_silent =
            self.nodes.values().any(|node| matches!(node.health, Health::Unknown | Health::Unreachable));
        is_silent || self.nodes.is_empty() || !self.unidentified.is_empty()
    }
}
