//! What is wrong with a cluster, or going on in it. The conditions and the summary are both made from this, so they
//! cannot disagree.

use crate::{
    log::{Hold, with_pointer},
    model::{Health, Role, list},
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
        let is_looking = holds.contains(&Hold::Looking);
        if unobserved.is_none() && (is_looking || self.has_unseen_nodes()) {
            // Until driftlog has looked, the recorded health may be from before its start.
            let silent = if is_looking { Vec::new() } else { self.watched_with(Health::Unreachable) };
            let unseen = match silent.as_slice() {
                [] => Cause::new("NotObserved", "driftlog has not reached every node"),
                names => Cause::new("NotObserved", format!("driftlog cannot reach {}", list(names))),
            };
            unobserved = first(&|hold| !hold.is_routine()).or(Some(unseen));
        }
        let rolling = self.rolling_cause(holds);
        // A roll goes on past what is left to a person, such as drift that is only reported. It can also go on
        // past a worker that is down. If that spends the budget, another hold says so.
        let is_working = self.running().is_some_and(|open| open.runs.iter().any(|run| run.attempt.is_some()));
        let is_bystander = |name: &String| {
            let mut in_flight = self.active().flat_map(|open| open.in_flight());
            let known =
                self.nodes.values().find(|node| node.facts.name == *name).map(|node| &node.facts.role);
            known.or(self.unidentified.get(name)) == Some(&Role::Worker)
                && !in_flight.any(|run| run.plan.name == *name)
        };
        let is_passed = |hold: &Hold| {
            let is_beside =
                matches!(hold, Hold::ReportOnly { .. } | Hold::RolledBack { .. } | Hold::AfterCanary { .. });
            let is_elsewhere = matches!(hold, Hold::NodeDown { node, .. } if is_bystander(node));
            rolling.is_some() && (is_beside || (is_working && (hold.needs_person() || is_elsewhere)))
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
        let names = self.watched_with(Health::NotReady);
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

    /// The names of the nodes with this health, sorted, without the excluded workers.
    fn watched_with(&self, health: Health) -> Vec<&String> {
        let nodes = self.nodes.values().filter(|node| node.health == health).map(|node| &node.facts);
        let nodes = nodes.filter(|facts| self.is_watched(&facts.name, facts.role));
        let mut names = Vec::from_iter(nodes.map(|facts| &facts.name));
        names.sort();
        names
    }

    fn has_unseen_nodes(&self) -> bool {
        [Health::Unknown, Health::Unreachable].into_iter().any(|health| !self.watched_with(health).is_empty())
            || self.nodes.is_empty()
            || self.unidentified.iter().any(|(name, role)| self.is_watched(name, *role))
    }
}
