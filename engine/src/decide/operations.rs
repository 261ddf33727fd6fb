//! Which operation runs: people's in the order of asking, then a correction.

use super::{
    Decision, View,
    plan::{self, Plan},
    rollout,
};
use crate::{DriftKind, Event, Hold, Outcome, spec::DriftMode, state::Operation};

pub(super) fn advance(view: &View, decision: &mut Decision) {
    let mut pending: Vec<&Operation> = view
        .cluster
        .operations
        .values()
        .filter(|operation| operation.is_open() && !operation.planned)
        .collect();
    pending.sort_by_key(|operation| operation.created);
    for operation in pending.iter().filter(|operation| operation.cancelled.is_some()) {
        let cancelled =
            Event::OperationFinished { operation: operation.name.clone(), outcome: Outcome::Cancelled };
        decision.record(cancelled, operation.cancelled);
    }
    drop_obsolete_interventions(view, decision);
    if !decision.events.is_empty() {
        return;
    }
    let correcting = view.cluster.spec.drift.versions == DriftMode::Correct;
    for (_, signal) in view.cluster.open_signals().filter(|(_, signal)| signal.operation.is_none()) {
        if signal.kind == DriftKind::KubernetesVersion || !correcting {
            decision.hold(Hold::ReportOnly { drift: signal.kind });
        }
    }
    if let Some(operation) = view.cluster.running() {
        return rollout::advance(view, operation, decision);
    }
    let signal = view.cluster.open_signals().find(|(_, signal)| correcting && signal.kind.is_correctable());
    let nothing_to_do = pending.is_empty() && signal.is_none();
    if nothing_to_do || view.cluster.deletion.is_some() || !view.cluster.interventions.is_empty() {
        return;
    }
    if let Some(pause) = view.cluster.pause() {
        return decision.hold(pause);
    }
    if !view.blackouts().is_empty() || !view.is_complete() {
        return;
    }
    for operation in pending {
        let plan = plan::plan(view, &operation.request, Some(&operation.name));
        if is_sound(&plan, Some(operation), decision) && (plan.holds.is_empty() || !plan.nodes.is_empty()) {
            decision.record(
                Event::OperationPlanned { operation: operation.name.clone(), nodes: plan.nodes },
                operation.created,
            );
        }
        if !decision.events.is_empty() {
            return;
        }
    }
    let Some((_, signal)) = signal else { return };
    if view.cluster.declined {
        return decision.hold(Hold::Cancelled);
    }
    let request = plan::correction(view);
    let plan = plan::plan(view, &request, None);
    if is_sound(&plan, None, decision) && !plan.nodes.is_empty() {
        let (operation, _) = view.new_name("upgrade");
        decision.record(
            Event::OperationCreated { operation: operation.clone(), request, by: None },
            signal.detected,
        );
        decision.record(Event::OperationPlanned { operation, nodes: plan.nodes }, signal.detected);
    }
}

fn is_sound(plan: &Plan, operation: Option<&Operation>, decision: &mut Decision) -> bool {
    decision.hold_all(plan.holds.iter().cloned());
    for (node, problem) in plan.problems.iter().filter(|_| !plan.blocked).cloned() {
        let name = operation.map(|operation| operation.name.clone());
        let cause = operation.map(|operation| operation.created);
        decision.record(Event::HumanInterventionRequired { operation: name, node, problem }, cause);
    }
    !plan.blocked && plan.problems.is_empty()
}

/// A stop is final, with two exceptions in which going on touches nothing that a person should see
/// first: the targets changed before any node was begun, or what is declared now needs no work.
fn drop_obsolete_interventions(view: &View, decision: &mut Decision) {
    if view.cluster.interventions.is_empty() || view.in_flight().next().is_some() {
        return;
    }
    let in_sync = view
        .cluster
        .nodes
        .values()
        .all(|node| view.wanted(node, None).is_some_and(|wanted| wanted.is_met_by(&node.facts.build)));
    for (id, intervention) in &view.cluster.interventions {
        let obsolete =
            match intervention.operation.as_ref().and_then(|name| view.cluster.operations.get(name)) {
                None => in_sync,
                Some(operation) => {
                    let untouched = operation.run(id).is_some_and(|run| run.is_preparing());
                    (in_sync || untouched) && rollout::targets_changed(view, operation)
                }
            };
        if obsolete {
            decision.record(Event::InterventionObsolete { node: id.clone() }, view.cluster.declared);
        }
    }
}
