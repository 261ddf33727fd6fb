//! The running operation: which node begins next, and when it is over.

use super::{Decision, View, machine, observe, safety};
use crate::{
    Blocker, Event, Failure, Health, Hold, KubernetesAction, Outcome, Report, Role, Stage, Task,
    spec::DriftMode,
    state::{NodeRun, Operation, RunPhase},
};

/// Keeps a large cluster from asking its registry for every image at once.
const MAX_PREPARING: usize = 16;

pub(super) fn advance(view: &View, operation: &Operation, decision: &mut Decision) {
    skip_needless(view, operation, decision);
    // One node's events at a time, since each changes what the others may do.
    for run in operation.runs.iter().filter(|run| run.is_in_flight() || run.attempt.is_some()) {
        if !decision.events.is_empty() {
            return;
        }
        machine::advance(view, operation, run, decision);
    }
    if !decision.events.is_empty() {
        return;
    }
    let stopped = !view.cluster.interventions.is_empty();
    let outcome = match operation.cancelled {
        Some(order) => Some((Outcome::Cancelled, order)),
        None if stopped => return,
        None if operation.runs.iter().all(NodeRun::is_over) => Some((Outcome::Succeeded, operation.since)),
        None if targets_changed(view, operation) => Some((Outcome::Superseded, view.cluster.declared)),
        None => changed_behind_our_back(view, operation).map(|observed| (Outcome::Superseded, observed)),
    };
    match (outcome, view.cluster.pause()) {
        (Some(_), _) if operation.in_flight().next().is_some() => {}
        (Some((outcome, cause)), _) => {
            decision.record(Event::OperationFinished { operation: operation.name.clone(), outcome }, cause);
        }
        (None, Some(pause)) => decision.hold(pause),
        (None, None) if view.own_lease().is_none() => {}
        (None, None) => {
            if prepare(view, operation, decision) {
                begin_next(view, operation, decision);
            }
        }
    }
}

fn waiting(operation: &Operation) -> impl Iterator<Item = &NodeRun> {
    operation.runs.iter().filter(|run| run.phase == RunPhase::Waiting)
}

fn skip_needless(view: &View, operation: &Operation, decision: &mut Decision) {
    for run in operation.runs.iter().filter(|run| !run.is_over()) {
        let why = match view.cluster.nodes.get(&run.plan.node) {
            None => "it has left the cluster",
            Some(node) if !run.is_in_flight() && run.plan.wanted.is_met_by(&node.facts.build) => {
                "it is already there"
            }
            Some(_) => continue,
        };
        let (name, node) = (operation.name.clone(), run.plan.node.clone());
        decision.record(Event::NodeSkipped { operation: name, node, why: why.into() }, run.since);
    }
}

pub(super) fn targets_changed(view: &View, operation: &Operation) -> bool {
    let (target, allowed) = match operation.by {
        Some(_) => (
            operation.request.target_talos(),
            operation.request.tug_of_war(&operation.name, &view.cluster.spec).is_none(),
        ),
        None => (None, view.cluster.spec.drift.versions == DriftMode::Correct),
    };
    !allowed
        || operation.runs.iter().any(|run| {
            let wanted = view.cluster.nodes.get(&run.plan.node).and_then(|node| view.wanted(node, target));
            wanted.is_some_and(|wanted| wanted != run.plan.wanted)
        })
}

/// The record that shows a waiting node to be other than it was planned for.
fn changed_behind_our_back(view: &View, operation: &Operation) -> Option<crate::Seq> {
    waiting(operation).find_map(|run| {
        let node = view.cluster.nodes.get(&run.plan.node)?;
        let changed = node.facts.build != run.plan.from || node.facts.name != run.plan.name;
        (changed || node.fell_back_from(&run.plan.to.talos)).then_some(node.observed)
    })
}

/// Whether every node that can be reached is prepared. One that is down prepares when it is back.
fn prepare(view: &View, operation: &Operation, decision: &mut Decision) -> bool {
    let running =
        |run: &NodeRun| view.machine(&run.plan.node).is_some_and(|machine| machine.stage == Stage::Running);
    let mut ready = true;
    let mut room =
        MAX_PREPARING.saturating_sub(waiting(operation).filter(|run| run.attempt.is_some()).count());
    for run in waiting(operation).filter(|run| run.is_preparing() && (run.attempt.is_some() || running(run)))
    {
        ready = false;
        if run.attempt.is_none() && room > 0 {
            room -= 1;
            machine::advance(view, operation, run, decision);
        }
    }
    ready
}

fn begin_next(view: &View, operation: &Operation, decision: &mut Decision) {
    let Some(role) = operation.runs.iter().find(|run| !run.is_over()).map(|run| run.plan.role) else {
        return;
    };
    let busy = operation.in_flight().next().is_some();
    let one_at_a_time = role == Role::ControlPlane || operation.request.is_sequential();
    // A node that was backed out goes again before any other, or the roll would just move past it.
    if (busy && one_at_a_time) || waiting(operation).any(|run| is_set_back(view, operation, run, decision)) {
        return;
    }
    let group = || waiting(operation).filter(|run| run.plan.role == role);
    if group().next().is_none() {
        return;
    }
    let mut holds = safety::control_plane_holds(view);
    if role == Role::Worker {
        let spent = safety::budget_hold(view, None, NodeRun::is_in_flight);
        if busy && spent.is_some() {
            return;
        }
        holds.extend(spent);
    }
    let node = |run: &NodeRun| view.cluster.nodes.get(&run.plan.node);
    let is_own = |run: &NodeRun| view.readings.own_node.as_ref() == Some(&run.plan.name);
    let fit = group()
        .filter(|run| !run.is_preparing() && node(run).is_some_and(|node| node.health == Health::Ready));
    let next = fit.min_by_key(|run| (is_own(run), run.setback.is_none()));
    if next.is_none() && view.blackouts().is_empty() {
        holds.extend(group().filter_map(node).map(observe::down));
    }
    decision.hold_all(holds.iter().cloned());
    // The daemon dies with its own node, so no other may be in flight then.
    let Some(run) = next.filter(|run| holds.is_empty() && !(busy && is_own(run))) else { return };
    if safety::is_fresh_for_start(view, &run.plan.node, operation.since, decision) {
        decision.record(
            Event::NodeStarted { operation: operation.name.clone(), node: run.plan.node.clone() },
            operation.since,
        );
    }
}

fn is_set_back(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) -> bool {
    let Some(setback) = run.setback.as_ref().filter(|_| !run.is_preparing()) else { return false };
    if let Failure::DrainTimedOut { blockers } = &setback.failure
        && blockers.iter().any(|blocker| matches!(blocker, Blocker::Budget { .. }))
    {
        // Evicting the node's other pods again helps nobody while the budget still says no.
        // Attempts count from 1, so this is no drain's id.
        let id = operation.step_id(run, setback.step, 0);
        if !matches!(view.readings.reports.get(&id), Some((_, Report::Done(_)))) {
            let node = run.plan.name.clone();
            decision.hold(Hold::DrainBlocked { node: node.clone(), blockers: blockers.clone() });
            decision.tasks.insert(Task::Kubernetes(KubernetesAction::AwaitBudgets { id, node }));
            return true;
        }
        decision.spared.insert(id);
    }
    machine::backs_off(view, run, decision)
}
