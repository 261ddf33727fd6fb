//! Protects etcd's quorum.

use std::collections::BTreeSet;

use crate::{
    decide::{context::View, observe::health},
    log::Hold,
    model::{Health, Role},
};

/// Empty only if every control plane is ready, and they are exactly the voting members of etcd.
pub fn control_plane_holds(view: &View) -> Vec<Hold> {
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
            Some(Err(why)) => holds.push(unhealthy(&node.facts.name, &why.to_string())),
            Some(Ok(etcd)) if node.health == Health::Ready => healthy.push((&node.facts.name, etcd)),
            _ => holds.push(health::down(node)),
        }
    }
    let unidentified = view.cluster.unidentified.iter().filter(|(_, role)| **role == Role::ControlPlane);
    holds.extend(unidentified.map(|(name, _)| health::never_answered(name)));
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
            Some(unhealthy(&name, "this member belongs to no control plane that answers"))
        } else if let Some(learner) = etcd.members.iter().find(|member| member.learner) {
            Some(unhealthy(&learner.name, "this member is still a learner"))
        } else if etcd.members.len() != ids.len() {
            Some(unhealthy(name, "a control plane is missing from this member's list of members"))
        } else {
            (!ids.contains(&etcd.leader)).then(|| unhealthy(name, "this member knows no leader"))
        }
    });
    fault
        .or_else(|| healthy.is_empty().then(|| unhealthy("the control plane", "no member is known")))
        .into_iter()
        .collect()
}
