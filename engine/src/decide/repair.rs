//! A person's operation on nodes that are down already. It takes nothing from the budget, and runs beside
//! any other, so that a stuck operation never blocks its own cure.

use super::{Decision, View, machine, observe, operations, permission, plan, rollout, safety};
use crate::{
    log::{Event, Hold, Outcome, Step},
    model::{Health, NodeId, Role, Seq},
    state::{NodeRun, Operation, RunPhase},
};

/// Moves on all that runs beside the one disruptive operation, and plans any pending operation that may.
pub(super) fn advance(view: &View, pending: &[&Operation], decision: &mut Decision) {
    for operation in
        view.cluster.active().filter(|operation| operation.runs_concurrently() && view.may_advance(operation))
    {
        if let Some(wipe) = wiped_by_another_restore(view, operation) {
            // One that was only superseded would be planned afresh, and the two would wipe by turns.
            let (operation, outcome) = (operation.name.clone(), Outcome::Cancelled);
            decision.record(Event::OperationFinished { operation, outcome }, wipe);
        } else if decision.events.is_empty() {
            rollout::advance(&view.beside(&operation.action), operation, decision);
        }
    }
    for operation in pending.iter().filter(|_| view.cluster.deletion.is_none()) {
        let (request, view) = (&operation.request, &view.beside(&operation.request));
        if !decision.events.is_empty() || !view.can_plan() || request.upgrade().is_some() {
            continue;
        }
        let plan = plan::plan(view, request, Some(&operation.name), &operation.inherited);
        // A refusal need not wait for its turn.
        decision.hold_all(plan.holds.iter().filter(|hold| matches!(hold, Hold::Refused { .. })).cloned());
        if plan.repair
            && let Some(pause) = view.cluster.pause()
        {
            decision.hold(pause);
        } else if (plan.repair || request.is_non_disruptive())
            && operations::is_sound(&plan, Some(operation), decision)
        {
            decision.record(operations::planned(view, &operation.name, plan), operation.created);
        }
    }
}

/// A restore that went on after that would wipe part of the restored cluster, and start a second etcd there.
fn wiped_by_another_restore(view: &View, restore: &Operation) -> Option<Seq> {
    restore.action.restore()?;
    let last =
        restore.in_flight().filter(|run| run.plan.steps.contains(&Step::Wipe)).map(|run| run.since).max()?;
    let others =
        view.cluster.active().filter(|other| other.name != restore.name).flat_map(Operation::in_flight);
    let wipes = others.filter(|run| run.step() == Some(Step::Wipe)).filter_map(|run| run.attempt.as_ref());
    wipes.map(|attempt| attempt.seq).find(|wipe| *wipe > last)
}

/// Whether the node is out of service, and the work of no operation but `asking` accounts for that.
pub(super) fn is_down(view: &View, id: &NodeId, asking: &str) -> bool {
    let is_out = view.cluster.nodes.get(id).is_some_and(|node| match node.health {
        Health::Ready => false,
        Health::NotReady | Health::Unreachable => true,
        Health::Unknown => view.without_kubernetes && node.facts.role == Role::ControlPlane,
    });
    let asked = view.cluster.operations.get(asking).map(|operation| operation.created);
    let is_explained = |(other, run): (&Operation, &NodeRun)| {
        let in_a_roll = !other.runs_concurrently();
        match run.plan.node == *id {
            // What was waiting for its turn when the node was rebooted is no cure for that boot.
            true => {
                acts(run)
                    || (in_a_roll
                        && run.step() == Some(Step::Verify)
                        && asked.is_some_and(|asked| asked < run.since))
            }
            // While the only control plane restarts, or one of two, nodes that are in service look as if they were not.
            false => {
                in_a_roll
                    && run.plan.role == Role::ControlPlane
                    && run.has_begun(Step::reboots)
                    && !run.is_back()
            }
        }
    };
    (is_out || view.cluster.unidentified.contains_key(&id.0))
        && !others_at_work(view, asking).any(is_explained)
}

/// The nodes that operations other than `asking` have in flight, and have not stopped at.
fn others_at_work<'a>(view: &'a View, asking: &'a str) -> impl Iterator<Item = (&'a Operation, &'a NodeRun)> {
    let others = view.cluster.active().filter(move |other| other.name != asking);
    let runs = others.flat_map(|other| other.in_flight().map(move |run| (other, run)));
    runs.filter(|(other, run)| view.cluster.stop_at(other, &run.plan.node).is_none())
}

fn acts(run: &NodeRun) -> bool {
    !run.step().is_some_and(|step| step.only_watches() || step == Step::Stay)
}

pub(super) fn has_work(view: &View, repair: &Operation) -> bool {
    view.may_advance(repair) && !view.cluster.has_stopped(repair) && !repair.runs.iter().all(NodeRun::is_over)
}

/// The record after which a waiting node is in service again, and is owed a drain like any other.
pub(super) fn recovered(view: &View, repair: &Operation) -> Option<Seq> {
    let mut waiting = repair.runs.iter().filter(|run| run.phase == RunPhase::Waiting);
    (repair.is_repair
        && repair.action.restore().is_none()
        && waiting.any(|run| is_ready(view, &run.plan.node)))
    .then_some(repair.since)
}

pub(super) fn is_ready(view: &View, id: &NodeId) -> bool {
    view.cluster.nodes.get(id).is_some_and(|node| node.health == Health::Ready)
}

pub(super) fn begin_next(view: &View, repair: &Operation, decision: &mut Decision) {
    if repair.action.restore().is_some() {
        return begin_all(view, repair, decision);
    }
    let Some(run) = repair.runs.iter().find(|run| !run.is_over()).filter(|run| !run.is_in_flight()) else {
        return;
    };
    let id = &run.plan.node;
    if machine::backs_off(view, run, decision) {
        return;
    }
    if permission::awaits_an_edit(view, decision) {
        return;
    }
    if is_down(view, id, &repair.name) {
        decision
            .record(Event::NodeStarted { operation: repair.name.clone(), node: id.clone() }, repair.since);
    } else {
        decision.hold_all(view.cluster.nodes.get(id).map(observe::down));
    }
}

/// A control plane that was wiped alone would only join the others again.
fn begin_all(view: &View, restore: &Operation, decision: &mut Decision) {
    let waiting =
        || restore.runs.iter().filter(|run| run.phase == RunPhase::Waiting).map(|run| &run.plan.node);
    let is_busy =
        |id: &NodeId| others_at_work(view, &restore.name).any(|(_, run)| run.plan.node == *id && acts(run));
    let hold = |id: &NodeId| match view.node(id)? {
        node if view.machine(id).is_none() => Some(observe::down(node)),
        node => is_busy(id).then(|| Hold::EtcdUnhealthy {
            node: node.facts.name.clone(),
            why: "another operation is at work on it".into(),
        }),
    };
    if waiting().next().is_some() && permission::awaits_an_edit(view, decision) {
        return;
    }
    let holds: Vec<Hold> = waiting().filter_map(hold).collect();
    for id in waiting().filter(|_| holds.is_empty()) {
        decision
            .record(Event::NodeStarted { operation: restore.name.clone(), node: id.clone() }, restore.since);
    }
    decision.hold_all(holds);
}

/// A node that is down can still hold one of etcd's votes. Then every other member must be there.
pub(super) fn takedown_holds(view: &View, run: &NodeRun, after: Seq, decision: &mut Decision) -> Vec<Hold> {
    let id = &run.plan.node;
    let Some(machine) = view.machine(id) else {
        return view.cluster.nodes.get(id).map(observe::down).into_iter().collect();
    };
    let votes = matches!(machine.etcd, Some(Ok(_)));
    let peers = || view.nodes_of(Role::ControlPlane).filter(|(other, _)| votes && *other != id);
    let is_missing = |other: &NodeId| {
        view.is_being_changed(other)
            || !view.machine(other).is_some_and(|peer| matches!(peer.etcd, Some(Ok(_))))
    };
    let missing = peers().filter(|(other, _)| is_missing(other));
    let mut holds: Vec<Hold> = missing
        .map(|(_, node)| Hold::EtcdUnhealthy {
            node: node.facts.name.clone(),
            why: "its vote is needed meanwhile".into(),
        })
        .collect();
    if holds.is_empty()
        && !safety::are_fresh(view, peers().map(|(other, _)| other).chain([id]), after, decision)
    {
        holds.push(Hold::Looking);
    }
    holds
}
