//! Chooses which operations run.
//!
//! Repairs and background work run at once. Of the other operations one runs at a time: first people's, in the
//! order in which they were asked for, and then a correction of drift.

use super::operation;
use crate::{
    decide::{
        context::{Decision, Task, View},
        guards::{permission, repair},
        observe::health,
        ops::{corrections, outdated, precedence, rehearsal, stages},
    },
    log::{Event, Hold, Origin, Outcome},
    model::Health,
    spec::{DriftKind, DriftMode, Lane, OperationSpec, Staging},
    state::{Operation, OperationPhase},
};

pub fn advance(view: &View, decision: &mut Decision) {
    let mut queued: Vec<&Operation> = view
        .cluster
        .operations
        .values()
        .filter(|operation| operation.phase == OperationPhase::Queued)
        .collect();
    queued.sort_by_key(|operation| operation.created);
    for cancelled in queued.iter().filter(|operation| operation.cancelled.is_some()) {
        let finished =
            Event::OperationFinished { operation: cancelled.name.clone(), outcome: Outcome::Cancelled };
        decision.record(finished, cancelled.cancelled);
    }
    queued.retain(|operation| operation.has_work() && view.may_advance(operation));

    let parts = view.cluster.open_operations().flat_map(|operation| operation.request.parts());
    decision.tasks.extend(parts.filter_map(|part| part.config_input()).map(Task::Fetch));
    outdated::drop_obsolete_interventions(view, decision);
    if !decision.events.is_empty() {
        return;
    }

    for (_, signal) in view.cluster.open_signals() {
        if signal.operation.is_none() && !is_corrected(view, signal.kind) {
            decision.hold(Hold::ReportOnly { drift: signal.kind });
        }
    }
    advance_concurrent(view, decision);
    plan_concurrent(view, &queued, decision);
    if !decision.events.is_empty() {
        return;
    }

    // A daemon that runs for one short command leaves every other operation alone, and names it.
    if view.can_plan() {
        let left_alone = view
            .cluster
            .active()
            .filter(|other| !view.may_advance(other) && !other.request.is_non_disruptive());
        decision.hold_all(left_alone.map(|other| Hold::OtherOperation { operation: other.name.clone() }));
    }
    match view.cluster.running() {
        Some(running) if view.may_advance(running) => {
            operation::advance(&view.with_input(&running.part_spec), running, decision)
        }
        Some(running) => {
            let is_at_rest = running.in_flight().next().is_none()
                && running.armed_hooks().is_none()
                && !view.cluster.has_stopped(running);
            if is_at_rest && let Some(next) = precedence::gives_way_to(view, running) {
                let ended = Event::OperationFinished {
                    operation: running.name.clone(),
                    outcome: Outcome::Superseded,
                };
                decision.record(ended, next.created);
            }
        }
        None => plan_exclusive(view, queued, decision),
    }
}

fn is_corrected(view: &View, kind: DriftKind) -> bool {
    view.cluster.spec.drift.of(kind) == DriftMode::Correct
}

/// Moves on the repairs and the background operations that are running.
fn advance_concurrent(view: &View, decision: &mut Decision) {
    for running in
        view.cluster.active().filter(|running| running.runs_concurrently() && view.may_advance(running))
    {
        if let Some(cause) = outdated::overtaken(view, running) {
            // A newer restore has begun. A superseded one would be planned again, and each would wipe what the other restored.
            decision.record(
                Event::OperationFinished { operation: running.name.clone(), outcome: Outcome::Cancelled },
                cause,
            );
        } else if decision.events.is_empty() {
            operation::advance(&view.concurrent(&running.part_spec), running, decision);
        }
    }
}

/// Plans the first queued operation that need not wait, and shows at once which of the others are refused.
fn plan_concurrent(view: &View, queued: &[&Operation], decision: &mut Decision) {
    if view.cluster.deletion.is_some() {
        return;
    }
    for next in queued {
        let (view, policy) = (&view.concurrent(&next.request), next.request.policy());
        if !decision.events.is_empty() || !view.can_plan() {
            continue;
        }
        // Its plan depends on what runs before it, so only its nodes' names can be judged yet.
        if policy.staging == Staging::Rehearsed {
            let waits_for_a_node =
                next.request.target_nodes().iter().any(|name| view.cluster.is_adding(name));
            if next.inherited.is_empty() && !waits_for_a_node {
                decision.hold_all(stages::check_targets(view, &next.request, Some(&next.name)).holds);
            }
            continue;
        }
        let plan = stages::next_stage(view, &next.request, Some(&next.name), &next.inherited);
        decision.hold_all(plan.holds.iter().filter(|hold| matches!(hold, Hold::Refused { .. })).cloned());
        if plan.repair
            && let Some(pause) = view.cluster.pause()
        {
            decision.hold(pause);
        } else if plan.repair || policy.lane == Lane::Background {
            operation::report_obstacles(&plan, Some(next), decision);
            if plan.may_begin() {
                decision.record(plan.into_event(view, &next.name), next.created);
            }
        }
    }
}

/// With no operation running, plans the first queued one that can begin, or else a correction.
fn plan_exclusive(view: &View, mut queued: Vec<&Operation>, decision: &mut Decision) {
    queued.retain(|next| matches!(next.request.policy().lane, Lane::Exclusive | Lane::ExclusiveOrRepair));
    let drift = view.cluster.open_signals().map(|(_, signal)| signal.kind);
    let drift: Vec<DriftKind> =
        drift.filter(|kind| is_corrected(view, *kind) && view.acts_by_itself()).collect();
    let is_repairing = view.cluster.repairs().any(|running| repair::has_work(view, running));
    let is_stopped = view.cluster.deletion.is_some() || view.cluster.blocking_stop().is_some();
    if (queued.is_empty() && drift.is_empty()) || is_repairing || is_stopped {
        return;
    }
    if let Some(hold) = view.cluster.pause().or_else(|| permission::refused_edit(view)) {
        return decision.hold(hold);
    }
    if !view.can_plan() {
        return;
    }

    for next in queued {
        let plan = rehearsal::first_stage(view, &next.request, Some(&next.name));
        operation::report_obstacles(&plan, Some(next), decision);
        // A plan without nodes or holds is recorded too, so that an operation with nothing to do succeeds.
        if plan.may_begin() && (!plan.nodes.is_empty() || plan.holds.is_empty()) {
            decision.record(plan.into_event(view, &next.name), next.created);
        }
        if !decision.events.is_empty() {
            return;
        }
    }
    if view.cluster.is_declined() && !drift.is_empty() {
        return decision.hold(Hold::Cancelled);
    }
    for request in corrections::corrections(view, &drift) {
        if let Some(hold) = precedence::after_canary(view, &request) {
            decision.hold(hold);
        } else if decision.events.is_empty() && !corrections::hold_for_more_edits(view, &request, decision) {
            create_correction(view, request, decision);
        }
    }
}

fn create_correction(view: &View, request: OperationSpec, decision: &mut Decision) {
    let plan = rehearsal::first_stage(view, &request, None);
    let signals = || {
        view.cluster.open_signals().map(|(_, signal)| signal).filter(|signal| request.corrects(signal.kind))
    };
    if plan.nodes.is_empty() && plan.holds.is_empty() {
        // A node that is booting still counts as drifted, but shows nothing to plan from.
        let drifted = signals().flat_map(|signal| &signal.open).filter_map(|id| view.node(id));
        decision.hold_all(drifted.filter(|node| node.health != Health::Ready).map(health::down));
    }
    operation::report_obstacles(&plan, None, decision);
    if plan.may_begin() && !plan.nodes.is_empty() {
        let cause = signals().next().map(|signal| signal.detected);
        let (name, _) = view.new_name(corrections::name_of(&request));
        let request = Box::new(request);
        decision.record(
            Event::OperationCreated {
                operation: name.clone(),
                request,
                by: None,
                origin: Origin::Spec,
                revision: None,
            },
            cause,
        );
        decision.record(plan.into_event(view, &name), cause);
    }
}
