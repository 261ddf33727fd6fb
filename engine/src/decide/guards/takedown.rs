//! The last check before a node is installed, rebooted or shut down.

use super::{budget, freshness, quorum};
use crate::{
    decide::{
        context::{Decision, MachineStage, View},
        observe::health,
    },
    log::{Hold, Step},
    model::{NodeId, Role, Seq},
    state::NodeRun,
};

/// Why a node in flight may not be installed or rebooted now. A drain can take minutes, so the checks from the start
/// of its run are made again.
pub fn holds_in_a_roll(view: &View, run: &NodeRun, after: Seq, decision: &mut Decision) -> Vec<Hold> {
    let id = &run.plan.node;
    let mut holds = quorum::control_plane_holds(view);
    // A repair may be changing another control plane that looks healthy at the moment.
    let changing =
        view.nodes_of(Role::ControlPlane).find(|(other, _)| *other != id && view.is_being_changed(other));
    if let Some((_, node)) = changing.filter(|_| holds.is_empty()) {
        let why = "another operation is working on it".into();
        holds.push(Hold::EtcdUnhealthy { node: node.facts.name.clone(), why });
    }
    if run.plan.role == Role::Worker {
        holds.extend(budget::budget_hold(view, Some(id), |other| {
            other.has_begun(Step::commits) && !other.has_reached(Step::Settle)
        }));
        let silent = view.machine(id).is_none_or(|machine| machine.stage != MachineStage::Running);
        holds.extend(
            view.cluster.nodes.get(id).filter(|_| silent && view.blackouts().is_empty()).map(health::down),
        );
    }
    if holds.is_empty() && !freshness::require_fresh_around(view, run, after, decision) {
        holds.push(Hold::Looking);
    }
    holds
}

/// A node that is not ready can still be a voting etcd member. If it is, all other members must be healthy.
pub fn holds_in_a_repair(view: &View, run: &NodeRun, after: Seq, decision: &mut Decision) -> Vec<Hold> {
    let id = &run.plan.node;
    let Some(machine) = view.machine(id) else {
        return view.cluster.nodes.get(id).map(health::down).into_iter().collect();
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
            why: "etcd needs this member for its quorum in the meantime".into(),
        })
        .collect();
    if holds.is_empty()
        && !freshness::require_fresh(view, peers().map(|(other, _)| other).chain([id]), after, decision)
    {
        holds.push(Hold::Looking);
    }
    holds
}
