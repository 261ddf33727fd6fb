//! Finds out, before a node is cordoned, whether it would come up unchanged on another Talos.

use crate::{
    config::{Config, Host},
    decide::context::{Machine, View},
    log::Hold,
    model::{Build, Minor, NodeId, Role, Version},
    state::Node,
    talos::{KeptArgs, Refusal, etcd},
};

fn live_config<'a>(view: &View<'a>, id: &NodeId) -> Option<&'a Config> {
    Some(&view.machine(id)?.config.as_ref().ok()?.active)
}

/// What keeps a node's kernel arguments through the install of `to`, or the hold if that cannot be done safely.
/// A node that is down passes for now. Its plan is checked again when it answers.
pub fn check_install(view: &View, id: &NodeId, node: &Node, to: &Build) -> Result<KeptArgs, Hold> {
    let facts = &node.facts;
    let held = |refusal| Hold::UnsafeMove { node: facts.name.clone(), refusal };
    if facts.role == Role::ControlPlane {
        etcd_downgrade(view, id, node, to.talos.minor())
            .or_else(|| etcd_skew(view, id, &to.talos))
            .map_or(Ok(()), |refusal| Err(held(refusal)))?;
    }
    let found = obstacles_in_config(view, id, node, &to.talos, true);
    if !found.is_empty() {
        return Err(Hold::RemovedSettings { node: facts.name.clone(), found });
    }
    kept_kernel_args(view, view.machine(id), node, to).unwrap_or(Ok(KeptArgs::default())).map_err(held)
}

/// `None` while the node does not answer.
pub fn kept_kernel_args(
    view: &View,
    machine: Option<&Machine>,
    node: &Node,
    to: &Build,
) -> Option<Result<KeptArgs, Refusal>> {
    let (machine, may_drop) = (machine?, &view.cluster.spec.drop_kernel_args);
    Some(machine.kernel.keep(&machine.config.as_ref().ok()?.active, &node.facts.build, to, may_drop))
}

/// The settings with which the node could not boot `talos`.
pub fn obstacles_in_config(
    view: &View,
    id: &NodeId,
    node: &Node,
    talos: &Version,
    installs: bool,
) -> Vec<String> {
    let host = Host::new(&node.facts.build, node.facts.role);
    live_config(view, id).map(|config| config.obstacles_to(talos, host, installs)).unwrap_or_default()
}

/// etcd moves its data to a new minor once every member runs that, and an older etcd then refuses to start.
/// While no member answers nothing is refused, since going back may be the cure.
pub fn etcd_downgrade(view: &View, id: &NodeId, node: &Node, talos: Minor) -> Option<Refusal> {
    if node.facts.role != Role::ControlPlane || talos >= node.facts.build.talos.minor() {
        return None;
    }
    let members = view.answering().filter_map(|seen| seen.machine.healthy_etcd());
    let data = members.filter_map(|member| member.storage_version.as_ref()).max()?.minor();
    let spell = |(major, minor): Minor| format!("{major}.{minor}");
    let can_read = etcd::minor_on(talos, live_config(view, id)).is_some_and(|runs| runs >= data);
    (!can_read).then(|| Refusal::EtcdDowngrade { data: spell(data), talos: spell(talos) })
}

/// An override can hold one control plane back while the others go on.
fn etcd_skew(view: &View, id: &NodeId, talos: &Version) -> Option<Refusal> {
    let (_, runs) = etcd::minor_on(talos.minor(), live_config(view, id))?;
    let (_, behind) = view.nodes_of(Role::ControlPlane).find(|(other, node)| {
        let theirs = etcd::minor_on(node.facts.build.talos.minor(), live_config(view, other));
        *other != id && theirs.is_some_and(|(_, theirs)| theirs + 1 < runs)
    })?;
    Some(Refusal::EtcdSkipsMinor { talos: talos.clone(), other: behind.facts.name.clone() })
}
