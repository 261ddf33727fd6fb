//! A cluster's conditions, such as Ready and Drifted.

use super::{Condition, HUMAN_INTERVENTION_REQUIRED, Truth};
use crate::{
    log::Hold,
    model::{Concern, Health, list},
    spec::DriftKind,
    state::{Cluster, NodeState},
};

impl Cluster {
    pub(super) fn conditions(&self, holds: &[Hold]) -> Vec<Condition> {
        type Finding = Option<(String, String)>;
        let of_hold = |hold: &Hold| (hold.reason(), hold.to_string());
        let found = |reason: &str, message: String| Some((reason.to_owned(), message));
        let problems: Vec<String> =
            self.interventions.values().map(|open| open.problem.explain(&open.name)).collect();
        let person: Finding = (self.interventions.values().next())
            .and_then(|first| found(&first.problem.reason(), problems.join(". ")))
            .or_else(|| holds.iter().find(|hold| hold.is_alarm()).map(of_hold));
        let differences: Vec<String> = (self.open_signals())
            .map(|(_, signal)| format!("{} differs on {}", signal.kind, list(&signal.status().remaining)))
            .collect();
        let drift: Finding =
            found("DriftDetected", differences.join("; ")).filter(|_| !differences.is_empty());
        let notable = holds.iter().find(|hold| !hold.is_routine());
        let rolling: Finding = self
            .active()
            .find(|operation| !operation.request.is_non_disruptive())
            .filter(|_| {
                self.blocking_stop().is_none() && !holds.iter().any(Hold::is_alarm) && self.pause().is_none()
            })
            .and_then(|operation| {
                let done = operation.runs.iter().filter(|run| run.is_over()).count();
                let progress = format!(
                    "{}: {}: {done} of {} nodes done",
                    operation.name,
                    operation.stages.last()?,
                    operation.runs.len()
                );
                notable.map(of_hold).or(found("Rolling", progress))
            });
        let unseen =
            self.nodes.values().any(|node| matches!(node.health, Health::Unknown | Health::Unreachable));
        let blind: Finding = (holds.iter().find(|hold| hold.is_blackout() || hold.is_alarm()).map(of_hold))
            .or_else(|| {
                let blind = holds.contains(&Hold::Looking)
                    || self.nodes.is_empty()
                    || unseen
                    || !self.unidentified.is_empty();
                notable
                    .map(of_hold)
                    .or(found("NotObserved", "not every node has been seen".into()))
                    .filter(|_| blind)
            });
        let sick: Vec<&String> = self
            .nodes
            .values()
            .filter(|node| node.health == Health::NotReady)
            .map(|node| &node.facts.name)
            .collect();
        let sick: Finding =
            found("NodeNotReady", format!("not ready: {}", list(&sick))).filter(|_| !sick.is_empty());
        let deleting: Finding = self
            .deletion
            .as_ref()
            .and_then(|_| found("Deleting", "the cluster is no longer declared".into()));
        let invalid: Finding = holds
            .iter()
            .find(|hold| matches!(hold, Hold::ConfigInvalid { .. } | Hold::ConfigUnreadable { .. }))
            .map(of_hold);
        let of_health = self.health_conditions(blind.as_ref());
        let blind = blind.or(invalid.clone());
        let unready =
            [&deleting, &person, &invalid, &rolling, &drift, &sick].into_iter().flatten().next().cloned();
        let condition = |kind: &str, status, (reason, message): (String, String)| Condition {
            kind: kind.into(),
            status,
            reason,
            message,
        };
        let calm = |reason: &str| (reason.to_owned(), String::new());
        [
            match (unready, blind.clone()) {
                (Some(why), _) => condition("Ready", Truth::False, why),
                (None, Some(why)) => condition("Ready", Truth::Unknown, why),
                (None, None) => condition("Ready", Truth::True, calm("InSync")),
            },
            match (drift, blind) {
                (Some(why), _) => condition("Drifted", Truth::True, why),
                (None, Some(why)) => condition("Drifted", Truth::Unknown, why),
                (None, None) => condition("Drifted", Truth::False, calm("InSync")),
            },
            match rolling {
                Some(why) => condition("Progressing", Truth::True, why),
                None => condition("Progressing", Truth::False, notable.map_or_else(|| calm("Idle"), of_hold)),
            },
            match person {
                Some(why) => condition(HUMAN_INTERVENTION_REQUIRED, Truth::True, why),
                None => condition(HUMAN_INTERVENTION_REQUIRED, Truth::False, calm("NoProblem")),
            },
        ]
        .into_iter()
        .chain(of_health)
        .chain([
            match self.warnings.first() {
                Some(first) => condition("InputIgnored", Truth::True, (first.reason(), list(&self.warnings))),
                None => condition("InputIgnored", Truth::False, calm("AllUsed")),
            },
            match holds.iter().find(|hold| self.is_refused_schedule(hold)) {
                Some(hold) => condition("ScheduleRefused", Truth::True, of_hold(hold)),
                None => condition("ScheduleRefused", Truth::False, calm("NoProblem")),
            },
        ])
        .collect()
    }

    fn is_refused_schedule(&self, hold: &Hold) -> bool {
        let Hold::Refused { operation, .. } = hold else { return false };
        self.operations.get(operation).is_some_and(|refused| refused.request.is_standing())
    }

    /// `blind` is why the cluster cannot be seen as a whole.
    fn health_conditions(&self, blind: Option<&(String, String)>) -> Vec<Condition> {
        let judge = |kind: &str, bad: Truth, reason: &str, found: Vec<String>, calm: &str| {
            let good = if bad == Truth::True { Truth::False } else { Truth::True };
            let (status, (reason, message)) = match blind {
                _ if !found.is_empty() => (bad, (reason.to_owned(), list(&found))),
                Some(why) => (Truth::Unknown, why.clone()),
                None => (good, (calm.to_owned(), String::new())),
            };
            Condition { kind: kind.into(), status, reason, message }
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
        let named = |state: NodeState| {
            nodes()
                .filter(move |node| node.state() == state)
                .map(|node| format!("{}: {}", node.facts.name, node.ailments().join(", ")))
        };
        let silent: Vec<String> = named(NodeState::Unreachable)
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
        let unwell = silent.iter().cloned().chain(named(NodeState::Degraded)).collect();
        vec![
            judge(
                "NodeHealthSummary",
                Truth::False,
                if silent.is_empty() { "Degraded" } else { "Unreachable" },
                unwell,
                "Healthy",
            ),
            judge(
                "CapacitySaturation",
                Truth::True,
                "Saturated",
                having(&[Concern::Memory, Concern::Processes]),
                "BelowThreshold",
            ),
            judge("DiskPressure", Truth::True, "DiskFilling", having(&[Concern::Disk]), "BelowThreshold"),
            judge(
                "NodeInfrastructureReady",
                Truth::False,
                "NotReady",
                silent.iter().cloned().chain(differing).chain(stale).collect(),
                "Ready",
            ),
            judge(
                "CredentialsExpiring",
                Truth::True,
                "NeedsRenewal",
                self.access.warnings().collect(),
                "NotDue",
            ),
        ]
    }
}
