//! A cluster's conditions, such as Ready and Drifted.

use super::{Condition, HUMAN_INTERVENTION_REQUIRED, Truth};
use crate::{
    log::Hold,
    model::{Concern, Health, list},
    spec::DriftKind,
    state::{Cluster, NodeState},
};

/// A condition's reason and message.
#[derive(Clone)]
struct Cause {
    reason: String,
    message: String,
}

impl Cause {
    fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }

    fn of_hold(hold: &Hold) -> Self {
        Self::new(hold.reason(), hold.to_string())
    }

    fn condition(self, kind: &str, status: Truth) -> Condition {
        Condition { kind: kind.into(), status, reason: self.reason, message: self.message }
    }
}

/// A condition that is true if there is a cause, and otherwise false for the reason `otherwise`.
fn true_if(kind: &str, cause: Option<Cause>, otherwise: &str) -> Condition {
    match cause {
        Some(cause) => cause.condition(kind, Truth::True),
        None => Cause::new(otherwise, "").condition(kind, Truth::False),
    }
}

/// A condition that has the status `bad` if a problem was found. It is good only if everything could be checked.
fn checked(
    kind: &str,
    bad: Truth,
    problem: Option<Cause>,
    unchecked: Option<&Cause>,
    otherwise: &str,
) -> Condition {
    let good = if bad == Truth::True { Truth::False } else { Truth::True };
    match (problem, unchecked) {
        (Some(cause), _) => cause.condition(kind, bad),
        (None, Some(cause)) => cause.clone().condition(kind, Truth::Unknown),
        (None, None) => Cause::new(otherwise, "").condition(kind, good),
    }
}

impl Cluster {
    pub(super) fn conditions(&self, holds: &[Hold]) -> Vec<Condition> {
        let first_hold =
            |matches: &dyn Fn(&Hold) -> bool| holds.iter().find(|hold| matches(hold)).map(Cause::of_hold);
        let waiting = first_hold(&|hold| !hold.is_routine());
        let needs_person = self.intervention_cause().or_else(|| first_hold(&Hold::is_alarm));
        let invalid_config =
            first_hold(&|hold| matches!(hold, Hold::ConfigInvalid { .. } | Hold::ConfigUnreadable { .. }));
        let rolling = self.rolling_cause(holds).map(|progress| waiting.clone().unwrap_or(progress));
        let mut unobserved = first_hold(&|hold| hold.is_blackout() || hold.is_alarm());
        if unobserved.is_none() && (holds.contains(&Hold::Looking) || self.has_unseen_nodes()) {
            unobserved = waiting.clone().or(Some(Cause::new("NotObserved", "not every node has been seen")));
        }
        let unchecked = unobserved.as_ref().or(invalid_config.as_ref());
        let deleting =
            self.deletion.is_some().then(|| Cause::new("Deleting", "the cluster is no longer declared"));
        let (drift, not_ready_nodes) = (self.drift_cause(), self.not_ready_cause());
        let not_ready = [&deleting, &needs_person, &invalid_config, &rolling, &drift, &not_ready_nodes];
        let not_ready = not_ready.into_iter().flatten().next().cloned();
        let ignored = self.warnings.first().map(|first| Cause::new(first.reason(), list(&self.warnings)));

        let mut conditions = vec![
            checked("Ready", Truth::False, not_ready, unchecked, "InSync"),
            checked("Drifted", Truth::True, drift, unchecked, "InSync"),
            match (rolling, waiting) {
                (None, Some(cause)) => cause.condition("Progressing", Truth::False),
                (rolling, _) => true_if("Progressing", rolling, "Idle"),
            },
            true_if(HUMAN_INTERVENTION_REQUIRED, needs_person, "NoProblem"),
        ];
        conditions.extend(self.health_conditions(unobserved.as_ref()));
        conditions.extend(self.enforcement_condition());
        conditions.push(true_if("InputIgnored", ignored, "AllUsed"));
        conditions.push(true_if(
            "ScheduleRefused",
            first_hold(&|hold| self.is_refused_schedule(hold)),
            "NoProblem",
        ));
        conditions
    }

    fn intervention_cause(&self) -> Option<Cause> {
        let first = self.interventions.values().next()?;
        let problems = self.interventions.values().map(|open| open.problem.explain(&open.name));
        Some(Cause::new(first.problem.reason(), Vec::from_iter(problems).join(". ")))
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
        let done = operation.runs.iter().filter(|run| run.is_over()).count();
        Some(Cause::new("Rolling", format!("{name}: {stage}: {done} of {all} nodes done")))
    }

    fn has_unseen_nodes(&self) -> bool {
        let is_silent =
            self.nodes.values().any(|node| matches!(node.health, Health::Unknown | Health::Unreachable));
        is_silent || self.nodes.is_empty() || !self.unidentified.is_empty()
    }

    fn is_refused_schedule(&self, hold: &Hold) -> bool {
        let Hold::Refused { operation, .. } = hold else { return false };
        self.operations.get(operation).is_some_and(|refused| refused.request.is_standing())
    }

    /// `unobserved` is why the cluster cannot be seen as a whole.
    fn health_conditions(&self, unobserved: Option<&Cause>) -> [Condition; 5] {
        let check = |kind, bad, reason: &str, found: Vec<String>, otherwise| {
            let problem = (!found.is_empty()).then(|| Cause::new(reason, list(&found)));
            checked(kind, bad, problem, unobserved, otherwise)
        };
        let nodes = || self.nodes.values();
        let having = |concerns: &[Concern]| {
            let found = nodes().flat_map(|node| {
                concerns.iter().filter_map(|concern| {
                    Some(format!("{}: {}", node.facts.name, node.concerns.get(concern)?.0))
                })
            });
            found.collect()
        };
        let in_state = |state: NodeState| {
            nodes()
                .filter(move |node| node.state() == state)
                .map(|node| format!("{}: {}", node.facts.name, node.ailments().join(", ")))
        };
        let silent: Vec<String> = in_state(NodeState::Unreachable)
            .chain(self.unidentified.keys().map(|name| format!("{name}: it has never answered")))
            .collect();
        let differing = self.open_signals().filter(|(_, signal)| signal.kind == DriftKind::MachineConfig);
        let differing = differing
            .flat_map(|(_, signal)| &signal.open)
            .map(|id| format!("{}: its config differs", self.name_of(id)));
        let stale = self
            .access
            .stale_endpoints
            .iter()
            .map(|endpoint| format!("the talosconfig's endpoint {endpoint} does not answer"));
        let unhealthy = silent.iter().cloned().chain(in_state(NodeState::Degraded)).collect();
        let worst = if silent.is_empty() { "Degraded" } else { "Unreachable" };
        let saturated = having(&[Concern::Memory, Concern::Processes]);
        let broken = silent.into_iter().chain(differing).chain(stale).collect();
        let expiring = self.access.warnings().collect();
        [
            check("NodeHealthSummary", Truth::False, worst, unhealthy, "Healthy"),
            check("CapacitySaturation", Truth::True, "Saturated", saturated, "BelowThreshold"),
            check("DiskPressure", Truth::True, "DiskFilling", having(&[Concern::Disk]), "BelowThreshold"),
            check("NodeInfrastructureReady", Truth::False, "NotReady", broken, "Ready"),
            check("CredentialsExpiring", Truth::True, "NeedsRenewal", expiring, "NotDue"),
        ]
    }
}
