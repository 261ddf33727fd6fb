//! Which operation runs: people's in the order of asking, then a correction.

use super::{Decision, Task, View, drift, observe, plan, plan::Plan, repair, rollout};
use crate::{
    log::{Event, Hold, Origin, Outcome, Problem, Step},
    model::{Health, Span},
    spec::{DriftKind, DriftMode, OperationSpec},
    state::Operation,
};

/// A person who edits several nodes does so one after another. Correcting the first at once would
/// hide that most of them are changing.
const STRAY_EDITS_QUIET: Span = Span::seconds(5);

/// What is declared this soon after a start was there before it, and is no burst of edits.
const STARTUP: Span = Span::seconds(2);

pub(super) fn advance(view: &View, decision: &mut Decision) {
    let mut pending: Vec<&Operation> = view
        .cluster
        .operations
        .values()
        .filter(|operation| operation.is_open() && operation.stages.is_empty())
        .collect();
    pending.sort_by_key(|operation| operation.created);
    for operation in pending.iter().filter(|operation| operation.cancelled.is_some()) {
        let cancelled =
            Event::OperationFinished { operation: operation.name.clone(), outcome: Outcome::Cancelled };
        decision.record(cancelled, operation.cancelled);
    }
    pending.retain(|operation| operation.has_work() && view.may_advance(operation));
    let parts = view
        .cluster
        .operations
        .values()
        .filter(|operation| operation.is_open())
        .flat_map(|operation| operation.request.parts());
    decision.tasks.extend(parts.filter_map(|part| part.config_input()).map(Task::Fetch));
    drop_obsolete_interventions(view, decision);
    if !decision.events.is_empty() {
        return;
    }
    let is_corrected = |kind: DriftKind| view.cluster.spec.drift.of(kind) == DriftMode::Correct;
    for (_, signal) in view
        .cluster
        .open_signals()
        .filter(|(_, signal)| signal.operation.is_none() && !is_corrected(signal.kind))
    {
        decision.hold(Hold::ReportOnly { drift: signal.kind });
    }
    repair::advance(view, &pending, decision);
    if !decision.events.is_empty() {
        return;
    }
    if view.can_plan() {
        let others = view
            .cluster
            .active()
            .filter(|other| !view.may_advance(other) && !other.request.is_non_disruptive());
        decision.hold_all(others.map(|other| Hold::OtherOperation { operation: other.name.clone() }));
    }
    if let Some(operation) = view.cluster.running() {
        if view.may_advance(operation) {
            rollout::advance(&view.with_input(&operation.action), operation, decision);
        }
        return;
    }
    pending
        .retain(|operation| !operation.request.is_non_disruptive() && operation.request.restore().is_none());
    let drift: Vec<DriftKind> = view
        .cluster
        .open_signals()
        .map(|(_, signal)| signal.kind)
        .filter(|kind| is_corrected(*kind) && view.acts_by_itself())
        .collect();
    let nothing_to_do = pending.is_empty() && drift.is_empty();
    let is_repairing = view.cluster.repairs().any(|repair| repair::has_work(view, repair));
    if nothing_to_do
        || is_repairing
        || view.cluster.deletion.is_some()
        || view.cluster.blocking_stop().is_some()
    {
        return;
    }
    if let Some(pause) = view.cluster.pause() {
        return decision.hold(pause);
    }
    if !view.can_plan() {
        return;
    }
    for operation in pending {
        let plan = plan::first_stage(view, &operation.request, Some(&operation.name));
        if is_sound(&plan, Some(operation), decision) && (plan.holds.is_empty() || !plan.nodes.is_empty()) {
            decision.record(planned(view, &operation.name, plan), operation.created);
        }
        if !decision.events.is_empty() {
            return;
        }
    }
    if view.cluster.is_declined() && !drift.is_empty() {
        return decision.hold(Hold::Cancelled);
    }
    for request in plan::corrections(view, &drift) {
        if decision.events.is_empty() && (request.upgrade().is_some() || edits_have_stopped(view, decision)) {
            correct(view, request, decision);
        }
    }
}

fn correct(view: &View, request: OperationSpec, decision: &mut Decision) {
    let plan = plan::first_stage(view, &request, None);
    if plan.nodes.is_empty() && plan.holds.is_empty() {
        // A node that is booting keeps its drift, but shows nothing to plan from.
        let signals = view.cluster.open_signals().filter(|(_, signal)| request.corrects(signal.kind));
        let drifted =
            signals.flat_map(|(_, signal)| &signal.open).filter_map(|id| view.cluster.nodes.get(id));
        decision.hold_all(drifted.filter(|node| node.health != Health::Ready).map(observe::down));
    }
    if is_sound(&plan, None, decision) && !plan.nodes.is_empty() {
        let cause = view
            .cluster
            .open_signals()
            .find(|(_, signal)| request.corrects(signal.kind))
            .map(|(_, signal)| signal.detected);
        let (operation, _) = view.new_name(if request.upgrade().is_some() { "upgrade" } else { "sync" });
        decision.record(
            Event::OperationCreated {
                operation: operation.clone(),
                request: Box::new(request),
                by: None,
                origin: Origin::Spec,
            },
            cause,
        );
        decision.record(planned(view, &operation, plan), cause);
    }
}

fn edits_have_stopped(view: &View, decision: &mut Decision) -> bool {
    let coalesce = view.cluster.spec.machine_config.coalesce;
    let declared = view
        .cluster
        .config
        .as_ref()
        .map(|config| config.changed)
        .filter(|changed| *changed > view.state.watching_since + STARTUP);
    let strays = view
        .cluster
        .nodes
        .values()
        .filter(|node| view.cluster.has_stray_edit(node))
        .filter_map(|node| node.config.as_ref()?.stray_edit);
    let quiet = strays
        .map(|(_, edited)| edited + coalesce.min(STRAY_EDITS_QUIET))
        .chain(declared.map(|changed| changed + coalesce))
        .max();
    let until = quiet.filter(|until| !decision.reached(view.now, *until));
    decision.hold_all(until.map(|until| Hold::Coalescing { until }));
    until.is_none()
}

pub(super) fn planned(view: &View, operation: &str, plan: Plan) -> Event {
    let hooks = &view.cluster.spec.hooks;
    let with_hooks = !plan.repair
        && plan.nodes.iter().any(|node| {
            node.backup.is_none()
                && !node.steps.contains(&Step::Renew)
                && !node.steps.contains(&Step::SaveEtcd)
        })
        && (hooks.before_operation.is_some() || hooks.after_operation.is_some());
    Event::OperationPlanned {
        operation: operation.to_owned(),
        stage: plan.stage,
        with_hooks,
        repair: plan.repair,
        part: plan.part,
        nodes: plan.nodes,
    }
}

pub(super) fn is_sound(plan: &Plan, operation: Option<&Operation>, decision: &mut Decision) -> bool {
    decision.hold_all(plan.holds.iter().cloned());
    for (node, problem) in plan.problems.iter().filter(|_| !plan.blocked).cloned() {
        let name = operation.map(|operation| operation.name.clone());
        let cause = operation.map(|operation| operation.created);
        decision.record(Event::HumanInterventionRequired { operation: name, node, problem }, cause);
    }
    !plan.blocked && plan.problems.is_empty()
}

pub(super) fn has_drift_to_correct(view: &View) -> bool {
    let mut corrected =
        DriftKind::ALL.into_iter().filter(|kind| view.cluster.spec.drift.of(*kind) == DriftMode::Correct);
    corrected.any(|kind| !drift::drifted(view, kind, None).is_empty())
}

/// A stop is final, with two exceptions in which going on touches nothing that a person should see
/// first: the targets changed while the node was still untouched, or what is declared now needs no work.
fn drop_obsolete_interventions(view: &View, decision: &mut Decision) {
    if view.cluster.interventions.is_empty() || view.in_flight().next().is_some() || !view.can_plan() {
        return;
    }
    let is_gone = |corrects: &dyn Fn(DriftKind) -> bool| {
        DriftKind::ALL
            .into_iter()
            .filter(|kind| corrects(*kind))
            .all(|kind| drift::drifted(view, kind, None).is_empty())
    };
    for (id, intervention) in &view.cluster.interventions {
        let obsolete =
            match intervention.operation.as_ref().and_then(|name| view.cluster.operations.get(name)) {
                None => !has_drift_to_correct(view),
                Some(operation) => {
                    let refused = matches!(intervention.problem, Problem::ConfigRefused { .. });
                    let untouched = refused || operation.run(id).is_some_and(|run| run.is_preparing());
                    rollout::targets_changed(view, operation)
                        && (untouched || is_gone(&|kind| operation.request.corrects(kind)))
                }
            };
        if obsolete {
            decision.record(Event::InterventionObsolete { node: id.clone() }, view.cluster.declared);
        }
    }
}
