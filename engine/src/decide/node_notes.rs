//! Keeps driftlog's annotations on Nodes up to date, and lifts cordons that a lost log left behind.

use super::{Decision, KnownNode, KubernetesAction, KubernetesNode, LeaseWrite, Task, View};
use crate::{
    log::{Event, Hold},
    model::{Health, NodeId, Version},
    spec::DriftMode,
    state::Node,
};

pub fn update(view: &View, decision: &mut Decision) {
    if view.kubernetes.is_none() {
        return;
    }
    for &KnownNode { id, node, registered: found, .. } in view.known_nodes() {
        let name = &node.facts.name;
        // If another log wrote this version and then removed it, adding it again would make the two logs fight.
        let belongs = |version: &&Version| {
            node.witnessed_fallbacks.contains(*version)
                || found.is_some_and(|found| found.fell_back_from.contains(version))
        };
        let versions: Vec<Version> = node.barred_versions().filter(belongs).cloned().collect();
        // A version that this log has not recorded yet must not be removed from the Node.
        let known = |version: &Version| node.fallbacks.contains_key(version);
        // Two logs can disagree about a retry, so only the holder of the Lease may remove a version.
        let may_write = |found: &KubernetesNode| match found
            .fell_back_from
            .iter()
            .all(|noted| versions.contains(noted))
        {
            true => !someone_else_acts(view),
            false => view.own_lease().is_some() && found.fell_back_from.iter().all(known),
        };
        if found.is_some_and(|found| found.fell_back_from != versions && may_write(found)) {
            decision
                .tasks
                .insert(Task::Kubernetes(KubernetesAction::NoteFallbacks { node: name.clone(), versions }));
        }
        // With this annotation, a driftlog with an empty log still sees that the node was rolled back.
        let has_a_note = found.and_then(|found| found.installed.as_ref()).is_some_and(|(on, _)| on == id);
        let left = node
            .left_behind()
            .map(|left| &left.talos)
            .filter(|left| !has_a_note && **left > node.facts.build.talos);
        let installed =
            node.installed.as_ref().filter(|installed| **installed == node.facts.build.talos).or(left);
        if let Some(version) = installed.filter(|_| !someone_else_acts(view))
            && found.is_some_and(|found| {
                found.installed.as_ref().is_none_or(|(on, noted)| (on, noted) != (id, version))
            })
        {
            let (node, machine, version) = (name.clone(), id.clone(), version.clone());
            decision.tasks.insert(Task::Kubernetes(KubernetesAction::NoteInstall { node, machine, version }));
        }
        if node.stray_cordon && !found.is_some_and(|found| found.cordon_is_ours) {
            decision.record(Event::StrayCordonLifted { node: id.clone() }, None);
        }
    }
    for (id, node) in stray_cordons(view).filter(|_| view.own_lease().is_some()) {
        let uncordon = KubernetesAction::Uncordon { node: node.facts.name.clone() };
        if !node.stray_cordon {
            decision.record(Event::StrayCordonFound { node: id.clone() }, None);
        } else if let Some(why) = view.readings.errors.get(&uncordon) {
            decision.hold(Hold::UncordonPending { node: node.facts.name.clone(), why: why.clone() });
        }
        decision.tasks.insert(Task::Kubernetes(uncordon));
    }
}

/// The ready nodes that a driftlog cordoned and that none is working on, as after a lost log.
pub fn stray_cordons<'a>(view: &'a View) -> impl Iterator<Item = (&'a NodeId, &'a Node)> {
    let may_act = view.cluster.spec.drift.versions == DriftMode::Correct || view.own_lease().is_some();
    let someone_else_acts = someone_else_acts(view);
    let known = view.known_nodes().filter(|known| known.registered.is_some_and(|found| found.cordon_is_ours));
    known.map(|known| (known.id, known.node)).filter(move |(id, node)| {
        may_act
            && !someone_else_acts
            && node.health == Health::Ready
            && !view.cluster.excluded.contains(&node.facts.name)
            && !view.is_in_flight(id)
    })
}

fn someone_else_acts(view: &View) -> bool {
    view.lease().is_some_and(|lease| {
        lease.holder.as_ref().is_some_and(|holder| *holder != view.readings.holder)
            && view.now < lease.renewed + LeaseWrite::DURATION
    })
}
