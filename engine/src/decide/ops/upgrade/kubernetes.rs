//! One Kubernetes hop, in the order that keeps the skew rules: pull, the control plane's components,
//! kube-proxy with CoreDNS, and the kubelets.

use std::collections::BTreeMap;

use super::left_behind;
use crate::{
    config::Config,
    decide::{
        context::View,
        observe::health,
        ops::plan::{PlanInput, StagePlan, node_plan, verified},
    },
    log::{Hold, KubernetesStage, NodePlan, StageId, StageKind, Step},
    model::{Component, NodeId, Role, Version, image_at, version_of},
    state::Node,
    talos::{Refusal, path, removals},
};

/// How many minors a kubelet or kube-proxy may be behind the API server, by Kubernetes's version skew policy.
const MAX_SKEW: u64 = 3;

fn live_config<'a>(view: &View<'a>, id: &NodeId, node: &Node) -> Result<&'a Config, Hold> {
    match view.machine(id).map(|machine| &machine.config) {
        Some(Ok(live)) => Ok(&live.active),
        Some(Err(why)) => Err(Hold::ConfigUnreadable { node: node.facts.name.clone(), why: why.to_string() }),
        None => Err(health::down(node)),
    }
}

/// The node's config, unless another is staged or in try mode. A patch or a reboot would lose or activate that.
fn settled_config<'a>(view: &View<'a>, id: &NodeId, node: &Node) -> Result<&'a Config, Hold> {
    let config = live_config(view, id, node)?;
    match node.config.as_ref().filter(|held| held.active != held.saved) {
        Some(held) => Err(Hold::ConfigPending { node: node.facts.name.clone(), trying: held.trying }),
        None => Ok(config),
    }
}

/// Checks for settings and APIs that `goal` removes. This comes before any other stage.
pub fn check(view: &View, running: &Version, goal: &Version, done: &[StageId], plan: &mut StagePlan) {
    if goal.minor() <= running.minor() {
        return;
    }
    for (id, node) in view.cluster.included_nodes() {
        let found = match settled_config(view, id, node) {
            Ok(config) => removals::in_config(config, running, goal),
            // Block now, because a running upgrade would keep out the config sync that clears this hold.
            Err(hold @ Hold::ConfigPending { .. }) => return plan.block(hold),
            Err(_) => continue,
        };
        if !found.is_empty() {
            plan.block(Hold::RemovedSettings { node: node.facts.name.clone(), found });
        }
    }
    let stage = StageKind::Kubernetes(goal.clone(), KubernetesStage::CheckApis).into();
    if let Some((id, node)) =
        view.nodes_of(Role::ControlPlane).next().filter(|_| !plan.blocked && !done.contains(&stage))
    {
        let images = BTreeMap::from([(Component::ApiServer, image_at(Component::ApiServer, None, goal))]);
        plan.nodes.push(NodePlan { images, ..node_plan(id, node, vec![Step::CheckApis]) });
        plan.stage = stage;
    }
}

/// The hold for a kubelet or kube-proxy that driftlog does not upgrade, and that `version` would leave too far behind.
fn outrun(view: &View, version: &Version) -> Option<Hold> {
    let is_too_old = |running: &&Version| running.minor().1.saturating_add(MAX_SKEW) < version.minor().1;
    let hold = |node: &String, refusal| Hold::UnsafeMove { node: node.clone(), refusal };
    let proxy = view.cluster.nodes.values().find_map(|Node { facts, .. }| {
        let proxy = facts.components.get(&Component::Proxy).filter(is_too_old)?.clone();
        Some(hold(&facts.name, Refusal::ProxyTooOld { proxy, kubernetes: version.clone() }))
    });
    let known = view.cluster.nodes.values().map(|node| (&node.facts.name, node.facts.kubelet.as_ref()));
    let unidentified = view
        .cluster
        .unidentified
        .keys()
        .map(|name| (name, view.kubernetes_node(name).and_then(|node| node.kubelet.as_ref())));
    let foreign = view
        .kubernetes
        .iter()
        .flat_map(|found| &found.foreign_nodes)
        .map(|(name, kubelet)| (name, kubelet.as_ref()));
    proxy.or(known.chain(unidentified).chain(foreign).find_map(|(name, kubelet)| {
        let kubelet = kubelet.filter(is_too_old)?.clone();
        Some(hold(name, Refusal::KubeletTooOld { kubelet, kubernetes: version.clone() }))
    }))
}

/// Checks the names in `applyManifests` before any component is upgraded.
pub fn check_manifests(view: &View, done: &[StageId], plan: &mut StagePlan) {
    let stage = StageKind::CheckManifestNames.into();
    if let Some((id, node)) = view.nodes_of(Role::ControlPlane).next().filter(|_| !done.contains(&stage)) {
        plan.stage = stage;
        plan.nodes = vec![node_plan(id, node, vec![Step::CheckManifests])];
    }
}

/// Leaves the plan empty if nothing is behind `version`.
pub fn hop(view: &View, version: &Version, done: &[StageId], plan: &mut StagePlan) {
    let manages_proxy = view.manages_proxy() != Some(false);
    let lags = |node: &Node, component| {
        (manages_proxy || component != Component::Proxy)
            && node.facts.kubernetes().any(|(other, running)| other == component && running < version)
    };
    if view.cluster.included_nodes().any(|(_, node)| lags(node, Component::ApiServer))
        && let Some(hold) = left_behind::excluded_api_server(view, version).or_else(|| outrun(view, version))
    {
        return plan.block(hold);
    }
    let mut behind = Vec::new();
    for (id, node) in view.cluster.included_nodes() {
        if !Component::ALL.into_iter().any(|component| lags(node, component)) {
            continue;
        }
        match (
            path::supports(&node.facts.build.talos, version, &view.cluster.spec.compatibility),
            settled_config(view, id, node),
        ) {
            (Ok(()), Ok(config)) => behind.push((id, node, config)),
            (Err(refusal), _) => plan.block(Hold::UnsafeMove { node: node.facts.name.clone(), refusal }),
            (_, Err(hold)) => plan.block(hold),
        }
    }
    if behind.is_empty() || plan.blocked {
        return;
    }
    let control_planes: Vec<_> = view
        .nodes_of(Role::ControlPlane)
        .filter(|(_, node)| !view.cluster.excluded.contains(&node.facts.name))
        .filter_map(|(id, node)| Some((id, node, live_config(view, id, node).ok()?)))
        .collect();
    // A worker's config does not name kube-proxy's image.
    let proxy_image = control_planes.iter().find_map(|(.., config)| config.image(Component::Proxy));
    let planned = |(id, node, config): (&NodeId, &Node, &Config),
                   components: &[Component],
                   goal: &str,
                   steps: Vec<Step>| {
        let set = |of: Component| config.image(of).or(proxy_image.filter(|_| of == Component::Proxy));
        let images = components.iter().map(|of| (*of, image_at(*of, set(*of), version))).collect();
        let goal = if goal.is_empty() { String::new() } else { format!("{goal} {version}") };
        NodePlan { images, goal, ..node_plan(id, node, steps) }
    };
    let lagging = |component: Component, steps: Vec<Step>| {
        let nodes = behind.iter().filter(|(_, node, _)| lags(node, component));
        let upgrade = |found @ &(_, node, config): &(&NodeId, &Node, &Config)| {
            let running = node.facts.kubernetes().filter(|(of, _)| *of == component);
            let previous = |running| {
                config.image(component).map_or_else(|| image_at(component, None, running), str::to_owned)
            };
            let previous_images = running.map(|(of, running)| (of, previous(running))).collect();
            NodePlan {
                previous_images,
                ..planned(*found, &[component], &component.to_string(), steps.clone())
            }
        };
        nodes.map(upgrade).collect::<Vec<_>>()
    };
    let pulls = behind.iter().map(|found| {
        let components: Vec<Component> = Component::ALL.into_iter().filter(|of| lags(found.1, *of)).collect();
        planned(*found, &components, "", vec![Step::Pull])
    });

    let proxy_runs = manages_proxy
        && view.cluster.nodes.values().any(|node| node.facts.components.contains_key(&Component::Proxy));
    let proxies = control_planes.iter().filter(|(.., config)| match config.image(Component::Proxy) {
        Some(image) => version_of(image).is_none_or(|set| set < *version),
        None => proxy_runs,
    });
    let proxies = proxies.map(|found| planned(*found, &[Component::Proxy], "", vec![Step::Patch]));
    let manifests = control_planes
        .first()
        .map(|found| planned(*found, &[Component::Proxy], "manifests", vec![Step::Manifests]));

    let roll = |component, steps| (KubernetesStage::Component(component), lagging(component, steps));
    let mut stages = vec![(KubernetesStage::Pull, pulls.collect())];
    // An API server without probes is Ready for a moment before it crashes, which only the heartbeat step shows.
    let restart = vec![Step::Patch, Step::Revert, Step::Verify, Step::Heartbeat, Step::Settle];
    stages.extend(Component::STATIC_PODS.map(|component| roll(component, restart.clone())));
    stages.push((KubernetesStage::ProxyConfig, proxies.collect()));
    stages.push((KubernetesStage::Manifests, Vec::from_iter(manifests)));
    stages.push(roll(Component::Kubelet, verified(view, &[Step::Patch, Step::Revert], &[])));
    for (kind, nodes) in stages {
        let stage = StageKind::Kubernetes(version.clone(), kind).into();
        // The nodes show which components are behind. For the other stages, only the log shows that they are done.
        let is_done = !matches!(kind, KubernetesStage::Component(_)) && done.contains(&stage);
        if !nodes.is_empty() && !is_done {
            plan.stage = stage;
            plan.nodes = nodes;
            return;
        }
    }
}

/// The manifests that a person asked for, when no hop has applied them.
pub fn manifests_alone(view: &View, running: &Version, done: &[StageId], plan: &mut StagePlan) {
    if done.iter().any(|stage| matches!(stage.kind, StageKind::Kubernetes(_, KubernetesStage::Manifests))) {
        return;
    }
    let Some((id, node)) = view.nodes_of(Role::ControlPlane).next() else { return };
    let proxy = node.facts.components.get(&Component::Proxy).unwrap_or(running);
    let images = BTreeMap::from([(Component::Proxy, image_at(Component::Proxy, None, proxy))]);
    plan.nodes.push(NodePlan { images, ..node_plan(id, node, vec![Step::Manifests]) });
    plan.stage = StageKind::Kubernetes(running.clone(), KubernetesStage::Manifests).into();
}

/// The images to write into the config before a Talos upgrade. An image that is unset follows Talos's default, so the
/// upgrade would also change Kubernetes.
pub fn pins(view: &View, id: &NodeId, node: &Node) -> Result<BTreeMap<Component, String>, Hold> {
    let config = match settled_config(view, id, node) {
        Err(Hold::NodeDown { .. }) => None,
        other => Some(other?),
    };
    let is_rendered_here =
        |component: &Component| *component != Component::Proxy || node.facts.role == Role::ControlPlane;
    // A node that is down now gets every pin in its plan. The step sets only those that it turns out to lack.
    let unset = node.facts.kubernetes().filter(|(component, _)| {
        is_rendered_here(component) && config.is_none_or(|config| config.image(*component).is_none())
    });
    Ok(unset.map(|(component, version)| (component, image_at(component, None, version))).collect())
}

/// A correction must not move a component to a version that a person took it back from.
pub fn spare_rolled_back(view: &View, input: PlanInput, plan: &mut StagePlan) {
    let hops = plan.nodes.iter().filter(|planned| input.requested_as.is_none() && planned.install.is_none());
    let versions: Vec<Version> =
        hops.flat_map(|planned| planned.images.values()).filter_map(|image| version_of(image)).collect();
    for node in view.cluster.nodes.values() {
        if let Some(left) = node.kubernetes_rolled_back_from.as_ref().filter(|left| versions.contains(left)) {
            plan.block(Hold::RolledBack { node: node.facts.name.clone(), from: left.clone() });
        }
    }
}
