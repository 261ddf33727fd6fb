//! Moves one running operation on: its nodes in flight, its next node, its next stage and its end.

use super::{attempt, scheduler};
use crate::{
    decide::{
        context::{Decision, View},
        guards::{approval, permission},
        ops::{outdated, plan::StagePlan, precedence, stages},
    },
    log::{Event, Outcome},
    model::Seq,
    spec::Staging,
    state::{NodeRun, Operation, RunPhase},
};

/// What the operation as a whole does next.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    StartNodes,
    /// Nodes in flight go on, but no other node begins.
    Wait,
    /// Like `Wait`, and then the operation ends. The record is the cause.
    End(Outcome, Seq),
}

pub fn advance(view: &View, operation: &Operation, decision: &mut Decision) {
    outdated::skip_needless(view, operation, decision);
    let has_work = |run: &&NodeRun| {
        run.is_in_flight() || run.attempt.is_some() || (run.step().is_none() && !run.is_over())
    };
    for run in operation.runs.iter().filter(has_work) {
        // One node's events change what the others may do, so they are recorded before the next node is asked.
        if decision.events.is_empty() {
            attempt::advance(view, operation, run, decision);
        }
    }
    if !decision.events.is_empty() {
        return;
    }

    let needs_person = view.cluster.has_stopped(operation);
    if !needs_person
        && operation.cancelled.is_none()
        && let Some((node, problem)) = outdated::taken_back(view, operation)
    {
        let stop =
            Event::HumanInterventionRequired { operation: Some(operation.name.clone()), node, problem };
        return decision.record(stop, operation.since);
    }

    let mut course = choose_course(view, operation, decision);
    if !needs_person
        && !matches!(course, Course::End(..))
        && let Some(hold) = permission::hold_on(view, operation)
    {
        decision.hold(hold);
        course = Course::Wait;
    }
    if !decision.events.is_empty() {
        return;
    }
    match course {
        Course::StartNodes => scheduler::start_nodes(view, operation, decision),
        Course::Wait => wait(view, operation, decision),
        Course::End(outcome, cause) => end(view, operation, outcome, cause, decision),
    }
}

fn choose_course(view: &View, operation: &Operation, decision: &mut Decision) -> Course {
    if let Some(order) = view.cancellation(operation) {
        return Course::End(Outcome::Cancelled, order);
    }
    if view.cluster.has_stopped(operation) {
        return Course::Wait;
    }
    if approval::is_outdated(view, operation) {
        return Course::End(Outcome::Superseded, operation.revised);
    }
    if let Some(other) = precedence::gives_way_to(view, operation) {
        return Course::End(Outcome::Superseded, other.created);
    }
    if operation.is_stage_over() {
        return plan_next_stage(view, operation, decision);
    }
    if outdated::targets_changed(view, operation) {
        return Course::End(Outcome::Superseded, view.cluster.declared);
    }
    let recovered = outdated::has_recovered(view, operation).then_some(operation.since);
    let Some(change) = outdated::changed_outside(view, operation).or(recovered) else {
        return Course::StartNodes;
    };

    // A waiting node is no longer what it was planned for. A person's operation plans its remaining nodes again,
    // because starting over would reboot the nodes that it has finished.
    if operation.is_automatic() || operation.request.policy().staging == Staging::Rehearsed {
        Course::End(Outcome::Superseded, change)
    } else if operation.in_flight().next().is_some() {
        Course::Wait
    } else {
        plan_next_stage(view, operation, decision)
    }
}

/// Records the operation's next stage, or ends the operation if no stage is left.
fn plan_next_stage(view: &View, operation: &Operation, decision: &mut Decision) -> Course {
    if !view.can_plan() {
        return Course::Wait;
    }
    let requested_as = operation.by.as_ref().map(|_| operation.name.as_str());
    let plan = stages::next_stage(view, &operation.request, requested_as, &operation.stages);
    if !plan.is_decided() {
        return Course::End(Outcome::Succeeded, operation.since);
    }
    if outdated::targets_changed(view, operation) {
        return Course::End(Outcome::Superseded, view.cluster.declared);
    }
    // If a repair goes on to nodes that are in service, it must wait until no other operation runs.
    let leaves_repair = operation.is_repair && !plan.repair;
    let is_cluster_free = view.kubernetes.is_some()
        && view.cluster.running().is_none()
        && view.cluster.blocking_stop().is_none();
    report_obstacles(&plan, Some(operation), decision);
    if plan.may_begin() && (!leaves_repair || is_cluster_free) {
        decision.record(plan.into_event(view, &operation.name), operation.since);
    }
    Course::Wait
}

/// Shows a plan's holds, and asks for a person if it has problems.
pub fn report_obstacles(plan: &StagePlan, operation: Option<&Operation>, decision: &mut Decision) {
    decision.hold_all(plan.holds.iter().cloned());
    if plan.blocked {
        return;
    }
    for (node, problem) in plan.problems.iter().cloned() {
        let (name, created) = operation.map(|operation| (operation.name.clone(), operation.created)).unzip();
        decision.record(Event::HumanInterventionRequired { operation: name, node, problem }, created);
    }
}

/// The wait may be long, so the after-hook runs as soon as no node in flight can go on by itself.
fn wait(view: &View, operation: &Operation, decision: &mut Decision) {
    let waits_for_person = |run: &NodeRun| {
        view.cluster.stop_at(operation, &run.plan.node).is_some()
            && run.phase == RunPhase::InFlight
            && run.attempt.is_none()
            && run.set_aside_at.is_none()
    };
    let is_between_stages = operation.is_stage_over() && !view.can_plan();
    if !is_between_stages
        && operation.in_flight().all(waits_for_person)
        && let Some(hooks) = operation.armed_hooks()
    {
        run_after_hook(view, operation, hooks, decision);
    }
}

fn end(view: &View, operation: &Operation, outcome: Outcome, cause: Seq, decision: &mut Decision) {
    if operation.in_flight().next().is_some() {
        return;
    }
    match operation.armed_hooks() {
        Some(hooks) => run_after_hook(view, operation, hooks, decision),
        None => {
            decision.record(Event::OperationFinished { operation: operation.name.clone(), outcome }, cause)
        }
    }
}

fn run_after_hook(view: &View, operation: &Operation, hooks: &NodeRun, decision: &mut Decision) {
    // A before-hook that failed may have done half its work, so it is skipped and the after-hook still runs.
    if hooks.is_at_before_hook()
        && hooks.attempt.is_none()
        && let Some(step) = hooks.step()
    {
        let (node, why) = (hooks.plan.node.clone(), "the after-hook is due".into());
        decision
            .record(Event::StepSkipped { operation: operation.name.clone(), node, step, why }, hooks.since);
    } else {
        attempt::advance(view, operation, hooks, decision);
    }
}
