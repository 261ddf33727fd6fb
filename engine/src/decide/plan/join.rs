//! A new node: its config with the cluster's versions in it, and then any upgrade that it still needs.

use super::{Asked, Plan, absent_plan, config, corrections, talos, upgrade};
use crate::{
    config::Config,
    decide::context::View,
    log::{JoinPlan, NodePlan, Step},
    model::{Component, Role, image_at},
    spec::{DriftKind, NodeOperationSpec, OperationSpec},
    talos::{installer, path},
};

pub(super) fn next_stage(view: &View, spec: &NodeOperationSpec, asked: Asked, plan: &mut Plan) {
    if !asked.done.is_empty() {
        return catch_up(view, asked, plan);
    }
    let Some((address, role)) = spec.target_node_ip.map(|ip| ip.to_string()).zip(spec.node_role) else {
        return;
    };
    let identity = match joining_config(view, spec) {
        Ok(config) => config.identity(),
        Err(why) => return plan.refuse(asked.name, why),
    };
    let join = JoinPlan {
        addresses: identity.addresses.into_iter().chain([address.clone()]).collect(),
        hostname: identity.hostname,
    };
    let (taken, mut claims) = (
        config::claims(view),
        join.addresses
            .iter()
            .map(|address| format!("address={address}"))
            .chain(join.hostname.iter().map(|name| format!("hostname={name}"))),
    );
    plan.refuse(
        asked.name,
        claims
            .find(|claim| taken.contains_key(claim))
            .map(|claim| format!("a node of the cluster already has {claim}")),
    );
    drop(claims);
    plan.stage = "join".into();
    plan.nodes.extend(
        absent_plan(view, &address, vec![Step::Join, Step::AwaitJoin]).map(|planned| NodePlan {
            role,
            join: Some(Box::new(join)),
            ..planned
        }),
    );
}

/// A machine that was installed before boots the Talos that it has.
fn catch_up(view: &View, asked: Asked, plan: &mut Plan) {
    let Some(operation) =
        asked.name.and_then(|name| view.cluster.operations.get(name)).filter(|_| !view.is_rehearsal)
    else {
        return;
    };
    let Some(OperationSpec::UpgradePolicy(upgrade)) = corrections(view, &[DriftKind::TalosVersion]).pop()
    else {
        return;
    };
    let is_new = |id: &_| view.cluster.nodes.get(id).is_some_and(|node| node.first_seen > operation.created);
    let Some(mut route) = upgrade::route(view, &upgrade, plan) else { return };
    route.nodes.retain(|id, _| is_new(id));
    talos::hop(view, &route, plan);
}

pub(in crate::decide) fn joining_config(view: &View, spec: &NodeOperationSpec) -> Result<Config, String> {
    let (name, role) =
        (spec.target_nodes.first().map_or("", String::as_str), spec.node_role.unwrap_or(Role::Worker));
    let declared = view
        .readings
        .declared_config
        .as_ref()
        .ok_or("the cluster declares no machine config; `driftlog import` writes one")?
        .as_ref()?;
    if !name.is_empty() && !declared.nodes.contains_key(name) {
        return Err(format!(
            "no config or patch is declared for `{name}`; leave out targetNodes to use the base alone"
        ));
    }
    let mut config =
        declared.render(name, role)?.ok_or_else(|| format!("no config is declared for the class {role}"))?;
    if config.is_control_plane() != Some(role == Role::ControlPlane) {
        return Err(format!("its config's machine.type is not {role}"));
    }
    let control_planes = || view.nodes_of(Role::ControlPlane).map(|(_, node)| &node.facts);
    // No kubelet may be newer than the oldest API server.
    let kubernetes = control_planes()
        .filter_map(|facts| facts.components.get(&Component::ApiServer))
        .min()
        .ok_or("no API server is known")?;
    for component in Component::ALL {
        let runs = component == Component::Kubelet
            || (role == Role::ControlPlane
                && component != Component::Installer
                && (component != Component::Proxy || config.renders_proxy()));
        if runs {
            config = config.with_image(component, &image_at(component, config.image(component), kubernetes));
        }
    }
    let mut wanted =
        view.cluster.spec.wanted(None, name, role, Some(&Default::default())).unwrap_or_default();
    wanted.talos = wanted.talos.or(control_planes().map(|facts| facts.build.talos.clone()).min());
    let talos = wanted.talos.as_ref().ok_or("no control plane is known")?;
    path::supports(talos, kubernetes, &view.cluster.spec.compatibility)
        .map_err(|refusal| refusal.to_string())?;
    Ok(config.with_image(
        Component::Installer,
        &installer::for_new_node(config.image(Component::Installer), &wanted, talos)?,
    ))
}
