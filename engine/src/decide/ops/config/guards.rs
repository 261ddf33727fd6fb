//! Finds the config changes that a sync makes only if a person allows them.

use std::collections::BTreeMap;

use crate::{
    decide::context::{Compared, View},
    log::Hold,
    model::{NodeId, Role, clip},
    state::Node,
};

/// Finds ports that the new firewall rules close to other nodes. Try mode cannot, since open connections survive.
pub fn closed_ports(
    view: &View,
    id: &NodeId,
    node: &Node,
    compared: &Compared,
    allow: &[String],
) -> Option<Hold> {
    /// Each port, and whether only control planes serve it and only they call it.
    const NEEDED: [(u16, bool, bool); 6] = [
        (50000, false, true),
        (10250, false, true),
        (50001, true, false),
        (6443, true, false),
        (2379, true, true),
        (2380, true, true),
    ];
    if compared.impact.network.is_empty() {
        return None;
    }
    let live = &view.machine(id)?.config.as_ref().ok()?.active;
    let closed = NEEDED.into_iter().filter_map(|(port, on_control_plane, from_control_plane)| {
        let token = format!("port={port}");
        let is_served = !on_control_plane || node.facts.role == Role::ControlPlane;
        let mut callers = view.cluster.nodes.iter().filter(|(other, caller)| {
            is_served && *other != id && (!from_control_plane || caller.facts.role == Role::ControlPlane)
        });
        let (_, caller) = callers.find(|(_, caller)| {
            caller
                .facts
                .address
                .parse()
                .is_ok_and(|from| live.admits(port, from) && !compared.wanted.admits(port, from))
        })?;
        (!allow.contains(&token)).then(|| (token, caller.facts.name.clone()))
    });
    let (changes, callers): (Vec<_>, Vec<_>) = closed.unzip();
    Some(Hold::ClosesPort { node: node.facts.name.clone(), from: callers.into_iter().next()?, changes })
}

/// How many nodes have, or are to have, each hostname and address.
pub fn claims(view: &View) -> BTreeMap<String, usize> {
    let mut claims = BTreeMap::new();
    for (id, node) in &view.cluster.nodes {
        let mut own = view.compared(id).map(identity).unwrap_or_default();
        own.extend([format!("hostname={}", node.facts.name), format!("address={}", node.facts.address)]);
        own.sort();
        own.dedup();
        own.into_iter().for_each(|claim| *claims.entry(claim).or_default() += 1);
    }
    claims
}

fn identity(compared: &Compared) -> Vec<String> {
    let identity = compared.wanted.identity();
    let addresses = identity.addresses.iter().map(|address| format!("address={}", clip(address)));
    identity.hostname.iter().map(|name| format!("hostname={}", clip(name))).chain(addresses).collect()
}

/// The changes that a person must allow, by the names that `allow` takes.
pub fn guarded(
    view: &View,
    id: &NodeId,
    node: &Node,
    compared: &Compared,
    claims: &BTreeMap<String, usize>,
) -> Vec<String> {
    let live = view
        .machine(id)
        .and_then(|machine| machine.config.as_ref().ok())
        .map(|live| live.active.identity())
        .unwrap_or_default();
    let wanted = compared.wanted.identity();
    let is_new = |claim: &String| {
        !live.addresses.iter().any(|address| claim.strip_prefix("address=") == Some(address))
            && claim.strip_prefix("hostname=") != live.hostname.as_deref().or(Some(""))
    };
    let shared = identity(compared).into_iter().filter(|claim| claims.get(claim) > Some(&1) && is_new(claim));
    // A new hostname is a new Kubernetes Node.
    let keeps_name = wanted.hostname == live.hostname
        || wanted
            .hostname
            .as_deref()
            .is_some_and(|name| name.split('.').next() == node.facts.name.split('.').next());
    compared
        .impact
        .guarded
        .iter()
        .cloned()
        .chain(shared)
        .chain((!keeps_name).then(|| "hostname".to_owned()))
        .collect()
}
