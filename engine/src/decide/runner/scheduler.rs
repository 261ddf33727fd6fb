//! Chooses which waiting node of a stage begins next.

use super::attempt;
use crate::{
    decide::{
        context::{Decision, MachineStage, View},
        guards::{approval, budget, fence, freshness, order, permission, pods, quorum, repair},
        observe::health,
    },
    log::{Event, Hold, Target},
    model::Role,
    spec::Start,
    state::{NodeRun, Operation},
};

/// Keeps a large cluster from asking its registry for every image at once.
const MAX_PREPARING: usize = 16;

pub fn start_nodes(view: &View, operation: &Operation, decision: &mut Decision) {
    if fence::needs_lease(view, operation) && view.own_lease().is_none() {
        return;
    }
    if !prepare(view, operation, decision) {
        return;
    }
    if operation.runs_concurrently() {
        return match operation.part_spec.policy().start {
            Start::AllAtOnce => start_all(view, operation, decision),
            Start::Rolling | Start::OneAtATime => start_next_repair(view, operation, decision),
        };
    }
    if view.cluster.repairs().any(|repair| repair.in_flight().next().is_some()) {
        return;
    }
    // The before-hook runs before the first node. If a pause began the after-hook, that is finished first.
    match operation.hooks.as_ref().filter(|hooks| hooks.is_at_before_hook() || hooks.attempt.is_some()) {
        Some(hooks) => attempt::advance(view, operation, hooks, decision),
        None => start_next_in_service(view, operation, decision),
    }
}

fn start(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) {
    if !approval::allows(view, operation, run) {
        return;
    }
    let started = Event::NodeStarted { operation: operation.name.clone(), node: run.plan.node.clone() };
    decision.record(started, operation.since);
}

/// Runs the steps that come before any node begins, such as image pulls. Returns whether they are all done.
/// A node that is down does not hold up the others: it is prepared when it is back.
fn prepare(view: &View, operation: &Operation, decision: &mut Decision) -> bool {
    let can_prepare = |run: &NodeRun| {
        run.attempt.is_some()
            || run.plan.target() != Target::Node
            || view.machine(&run.plan.node).is_some_and(|machine| machine.stage == MachineStage::Running)
    };
    let unprepared = || operation.waiting().filter(|run| run.is_preparing() && can_prepare(run));
    let room = MAX_PREPARING.saturating_sub(operation.waiting().filter(|run| run.attempt.is_some()).count());
    for run in unprepared().filter(|run| run.attempt.is_none()).take(room) {
        attempt::advance(view, operation, run, decision);
    }
    unprepared().next().is_none()
}

/// Starts the next node of a roll, if the cluster can spare it. All control planes go before any worker.
fn start_next_in_service(view: &View, operation: &Operation, decision: &mut Decision) {
    let Some(first) = operation.runs.iter().find(|run| !run.is_over()) else { return };
    let is_busy = operation.in_flight().next().is_some();
    if is_busy && !order::may_overlap(operation, &first.plan) {
        return;
    }
    // A node that failed is retried before any other begins. Otherwise a fault would spread through the cluster.
    for run in operation.waiting().filter(|run| !run.is_preparing()) {
        if pods::hold_for_budgets(view, operation, run, decision)
            || attempt::hold_for_backoff(view, run, decision)
        {
            return;
        }
    }
    let is_cure = order::fixes_unready_node(view, &first.plan) && view.machine(&first.plan.node).is_some();
    if !is_busy && is_cure && approval::allows(view, operation, first) {
        return start(view, operation, first, decision);
    }
    let group: Vec<&NodeRun> = operation
        .waiting()
        .filter(|run| run.plan.role == first.plan.role && approval::allows(view, operation, run))
        .collect();
    if group.is_empty() {
        return;
    }

    let mut holds = quorum::control_plane_holds(view);
    if first.plan.target() != Target::Node {
        return if holds.is_empty() {
            start(view, operation, first, decision)
        } else {
            decision.hold_all(holds)
        };
    }
    holds.extend(budget::plan_holds(view, &first.plan));
    if first.plan.role == Role::Worker
        && let Some(spent) = budget::budget_hold(view, None, NodeRun::is_in_flight)
    {
        if is_busy {
            // This operation's own nodes are using the budget, which is the normal course and needs no hold.
            return;
        }
        holds.push(spent);
    }
    let next = choose_ready_node(view, &group);
    if next.is_none() && view.blackouts().is_empty() {
        holds.extend(group.iter().filter_map(|run| view.node(&run.plan.node)).map(health::down));
    }
    if !holds.is_empty() {
        return decision.hold_all(holds);
    }

    let Some(run) = next else { return };
    // The daemon goes down with its own node, and could not look after other nodes in flight.
    if is_busy && order::goes_last(view, &run.plan) {
        return;
    }
    if permission::hold_for_pending_edit(view, decision)
        || !permission::require_open_gates(view, operation.since, decision)
    {
        return;
    }
    // Both checks ask for readings, so both are made before either can end the decision.
    let is_fresh = freshness::require_fresh_for_start(view, &run.plan.node, operation.since, decision);
    if pods::require_owned_pods(view, operation, run, decision) && is_fresh {
        start(view, operation, run, decision);
    }
}

/// Prefers a node that failed before, and takes the daemon's own node last.
fn choose_ready_node<'a>(view: &View, group: &[&'a NodeRun]) -> Option<&'a NodeRun> {
    let ready =
        group.iter().copied().filter(|run| !run.is_preparing() && repair::is_ready(view, &run.plan.node));
    ready.min_by_key(|run| (order::goes_last(view, &run.plan), run.last_failure.is_none()))
}

/// Starts one node at a time of those that are already down, so quorum and the budget need not be asked.
fn start_next_repair(view: &View, operation: &Operation, decision: &mut Decision) {
    let Some(run) = operation.runs.iter().find(|run| !run.is_over()) else { return };
    if run.is_in_flight()
        || attempt::hold_for_backoff(view, run, decision)
        || permission::hold_for_pending_edit(view, decision)
    {
        return;
    }
    if repair::is_down(view, &run.plan.node, &operation.name) {
        start(view, operation, run, decision);
    } else {
        decision.hold_all(view.node(&run.plan.node).map(health::down));
    }
}

/// Starts every waiting node together, or none.
fn start_all(view: &View, operation: &Operation, decision: &mut Decision) {
    if operation.waiting().next().is_none() || permission::hold_for_pending_edit(view, decision) {
        return;
    }
    let holds: Vec<Hold> = operation
        .waiting()
        .filter_map(|run| repair::unavailable(view, &run.plan.node, &operation.name))
        .collect();
    if holds.is_empty() {
        operation.waiting().for_each(|run| start(view, operation, run, decision));
    }
    decision.hold_all(holds);
}
