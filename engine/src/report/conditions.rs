//! A cluster's conditions, such as Ready and Drifted.

use super::{
    Condition, HUMAN_INTERVENTION_REQUIRED, Truth,
    findings::{Cause, Findings},
};
use crate::{
    log::{Hold, Warning, with_pointer},
    model::{Concern, list},
    spec::DriftKind,
    state::{Cluster, NodeState},
};

/// The reason of the warning that a certificate expires soon.
pub(super) const NEEDS_RENEWAL: &str = "NeedsRenewal";

impl Cause {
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
        let Findings {
            needs_person,
            deleting,
            invalid_config,
            rolling,
            obstacle,
            drift,
            not_ready,
            unobserved,
        } = self.findings(holds);
        let waiting = obstacle.map(Cause::of_hold);
        let rolling = rolling.map(|progress| waiting.clone().unwrap_or(progress));
        let unchecked = unobserved.as_ref().or(invalid_config.as_ref());
        let not_ready = [&deleting, &needs_person, &invalid_config, &rolling, &drift, &not_ready];
        let not_ready = not_ready.into_iter().flatten().next().cloned();
        let warnings = with_pointer(list(&self.warnings), self.warnings.iter().map(Warning::reason));
        let ignored = self.warnings.first().map(|first| Cause::new(first.reason(), warnings));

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
        let expiring = Vec::from_iter(self.access.warnings());
        let expiring = (!expiring.is_empty())
            .then(|| Cause::new(NEEDS_RENEWAL, with_pointer(list(&expiring), [NEEDS_RENEWAL.into()])));
        [
            check("NodeHealthSummary", Truth::False, worst, unhealthy, "Healthy"),
            check("CapacitySaturation", Truth::True, "Saturated", saturated, "BelowThreshold"),
            check("DiskPressure", Truth::True, "DiskFilling", having(&[Concern::Disk]), "BelowThreshold"),
            check("NodeInfrastructureReady", Truth::False, "NotReady", broken, "Ready"),
            checked("CredentialsExpiring", Truth::True, expiring, unobserved, "NotDue"),
        ]
    }
}
