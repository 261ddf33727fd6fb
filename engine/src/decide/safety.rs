//! When a node may be taken down: quorum, the disruption budget, and evidence that is fresh.

use std::collections::BTreeSet;

use super::{Decision, MachineStage, Sample, View, observe};
use crate::{
    log::{Hold, Step},
    model::{Health, NodeId, Role, Seq, Span},
    state::NodeRun,
};

/// A reading older than this may be from before the daemon was frozen or its network went away.
pub(super) const MAX_AGE: Span = Span::seconds(30);

/// Up to this size every node is asked again before each one begins. In a larger cluster that would
/// grow with the square of its size, so there the other workers are left to their watches.
const ASK_ALL_UP_TO: usize = 50;

/// Empty only if every control plane is ready, and they are exactly the voting members of etcd.
pub(super) fn control_plane_holds(view: &View) -> Vec<Hold> {
    let blackouts = view.blackouts();
    if !blackouts.is_empty() {
        return blackouts;
    }
    let unhealthy =
        |node: &str, why: &str| Hold::EtcdUnhealthy { node: node.to_owned(), why: why.to_owned() };
    let mut holds = Vec::new();
    let mut healthy = Vec::new();
    for (id, node) in view.nodes_of(Role::ControlPlane) {
        match view.machine(id).and_then(|machine| machine.etcd.as_ref()) {
            Some(Err(why)) => holds.push(unhealthy(&node.facts.name, why)),
            Some(Ok(etcd)) if node.health == Health::Ready => healthy.push((&node.facts.name, etcd)),
            _ => holds.push(observe::down(node)),
        }
    }
    let unidentified = view.cluster.unidentified.iter().filter(|(_, role)| **role == Role::ControlPlane);
    holds.extend(unidentified.map(|(name, _)| observe::never_answered(name)));
    if !holds.is_empty() {
        return holds;
    }
    let ids: BTreeSet<u64> = healthy.iter().map(|(_, etcd)| etcd.member).collect();
    let fault = healthy.iter().find_map(|(name, etcd)| {
        if let Some(stranger) = etcd.members.iter().find(|member| !ids.contains(&member.id)) {
            let name = if stranger.name.is_empty() {
                format!("member {:016x}", stranger.id)
            } else {
                stranger.name.clone()
            };
            Some(unhealthy(&name, "it is a member, but no control plane answers for it"))
        } else if let Some(learner) = etcd.members.iter().find(|member| member.learner) {
            Some(unhealthy(&learner.name, "it is still a learner"))
        } else if etcd.members.len() != ids.len() {
            Some(unhealthy(name, "its member list lacks a control plane"))
        } else {
            (!ids.contains(&etcd.leader)).then(|| unhealthy(name, "it has no leader"))
        }
    });
    fault
        .or_else(|| healthy.is_empty().then(|| unhealthy("the control plane", "no member is known")))
        .into_iter()
        .collect()
}

/// The hold if one more worker would exceed `maxUnavailable`. Workers whose run passes `is_out` count,
/// and so does every worker that is not known to be ready.
pub(super) fn budget_hold(
    view: &View,
    besides: Option<&NodeId>,
    is_out: fn(&NodeRun) -> bool,
) -> Option<Hold> {
    let out: BTreeSet<&NodeId> =
        view.in_flight().filter(|run| is_out(run)).map(|run| &run.plan.node).collect();
    let unidentified =
        || view.cluster.unidentified.iter().filter(|(_, role)| **role == Role::Worker).map(|(name, _)| name);
    let down: Vec<String> = (view.nodes_of(Role::Worker))
        .filter(|(id, node)| Some(*id) != besides && (node.health != Health::Ready || out.contains(id)))
        .map(|(_, node)| &node.facts.name)
        .chain(unidentified())
        .cloned()
        .collect();
    let max_unavailable =
        view.rollout().max_unavailable.of(view.nodes_of(Role::Worker).count() + unidentified().count());
    (down.len() >= max_unavailable && view.blackouts().is_empty())
        .then_some(Hold::BudgetSpent { down, max_unavailable })
}

/// Why a node in flight may not be installed or rebooted right now. The drain can take minutes, so
/// what held when the node began is checked again.
pub(super) fn takedown_holds(view: &View, run: &NodeRun, after: Seq, decision: &mut Decision) -> Vec<Hold> {
    let id = &run.plan.node;
    let mut holds = control_plane_holds(view);
    // A repair runs beside the roll, and its node may look well again.
    let changing =
        view.nodes_of(Role::ControlPlane).find(|(other, _)| *other != id && view.is_being_changed(other));
    if let Some((_, node)) = changing.filter(|_| holds.is_empty()) {
        let why = "another operation is at work on it".into();
        holds.push(Hold::EtcdUnhealthy { node: node.facts.name.clone(), why });
    }
    if run.plan.role == Role::Worker {
        holds.extend(budget_hold(view, Some(id), |other| {
            other.has_begun(Step::commits) && !other.has_reached(Step::Settle)
        }));
        let silent = view.machine(id).is_none_or(|machine| machine.stage != MachineStage::Running);
        holds.extend(
            view.cluster.nodes.get(id).filter(|_| silent && view.blackouts().is_empty()).map(observe::down),
        );
    }
    if holds.is_empty() && !is_fresh_around(view, run, after, decision) {
        holds.push(Hold::Looking);
    }
    holds
}

/// Whether the node, and for a control plane its peers, were looked at after the record `after`.
pub(super) fn is_fresh_around(view: &View, run: &NodeRun, after: Seq, decision: &mut Decision) -> bool {
    let peers =
        view.nodes_of(Role::ControlPlane).map(|(id, _)| id).filter(|_| run.plan.role == Role::ControlPlane);
    are_fresh(view, peers.chain([&run.plan.node]), after, decision)
}

pub(super) fn is_fresh_for_start(view: &View, id: &NodeId, after: Seq, decision: &mut Decision) -> bool {
    let small = view.cluster.nodes.len() <= ASK_ALL_UP_TO;
    let asked = view.cluster.nodes.iter().filter(|(other, node)| {
        let counted_as_up = node.health == Health::Ready && !view.is_in_flight(other);
        *other == id || node.facts.role == Role::ControlPlane || (small && counted_as_up)
    });
    // Talos's own verdict covers the Node, and the cordon must come back through the watch anyway.
    let kubernetes = view.readings.kubernetes.as_ref().is_some_and(|sample| is_fresh(view, sample, 0));
    let fresh = are_fresh(view, asked.map(|(id, _)| id), after, decision) && kubernetes && view.is_complete();
    if !fresh {
        decision.hold(Hold::Looking);
    }
    fresh
}

pub(super) fn are_fresh<'a>(
    view: &View,
    nodes: impl Iterator<Item = &'a NodeId>,
    after: Seq,
    decision: &mut Decision,
) -> bool {
    let mut fresh = true;
    for id in nodes {
        let seen = view.seen(id);
        fresh &= seen.is_some_and(|seen| is_fresh(view, seen.sample, after));
        if let Some(seen) = seen {
            let watch = decision.machines.entry(seen.address.to_owned()).or_default();
            watch.after = watch.after.max(after);
            watch.closely |= view.now >= seen.sample.at + MAX_AGE;
        }
    }
    fresh
}

fn is_fresh<T>(view: &View, sample: &Sample<T>, after: Seq) -> bool {
    sample.after >= after && sample.result.is_ok() && view.now < sample.at + MAX_AGE
}
