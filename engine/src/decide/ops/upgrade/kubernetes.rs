//! One Kubernetes hop, in the order that keeps the skew rules: pull, the control plane's components,
//! kube-proxy with CoreDNS, and the kubelets.

use std::collections::BTreeMap;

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

const ON_CONTROL_PLANES: [Component; 3] =
    [Component::ApiServer, Component::ControllerManager, Component::Scheduler];

/// In minors behind the API server, by Kubernetes's version skew policy.
const MAX_PROXY_SKEW: u64 = 3;

fn live_config<'a>(view: &View<'a>, id: &NodeId, node: &Node) -> Result<&'a Config, Hold> {
    match view.machine(id).map(|machine| &machine.config) {
        Some(Ok(live)) => Ok(&live.active),
        Some(Err(why)) => Err(Hold::ConfigUnreadable { node: node.facts.name.clone(), why: why.clone() }),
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
    for (id, node) in &view.cluster.nodes {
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

pub fn proxy_follows(view: &View) -> bool {
    let mut configs =
        view.nodes_of(Role::ControlPlane).filter_map(|(id, node)| live_config(view, id, node).ok());
    !view.kubernetes.is_some_and(|kubernetes| kubernetes.proxy_stays) && configs.all(Config::renders_proxy)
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
    let lags = |node: &Node, component| {
        node.facts.kubernetes().any(|(other, running)| other == component && running < version)
    };
    // A kube-proxy that Helm owns is not upgraded, so it can fall too far behind the API server.
    let outrun = view.cluster.nodes.values().find_map(|node| {
        let proxy = node.facts.components.get(&Component::Proxy)?;
        (proxy.minor().1.saturating_add(MAX_PROXY_SKEW) < version.minor().1).then_some((node, proxy))
    });
    if let Some((node, proxy)) =
        outrun.filter(|_| view.cluster.nodes.values().any(|node| lags(node, Component::ApiServer)))
    {
        let refusal = Refusal::ProxyTooOld { proxy: proxy.clone(), kubernetes: version.clone() };
        return plan.block(Hold::UnsafeMove { node: node.facts.name.clone(), refusal });
    }
    let mut behind = Vec::new();
    for (id, node) in &view.cluster.nodes {
        if !node.facts.kubernetes().any(|(_, running)| running < version) {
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
        nodes
            .map(|found| planned(*found, &[component], &component.to_string(), steps.clone()))
            .collect::<Vec<_>>()
    };
    let pulls = behind.iter().map(|found| {
        let components: Vec<Component> = Component::ALL.into_iter().filter(|of| lags(found.1, *of)).collect();
        planned(*found, &components, "", vec![Step::Pull])
    });

    let proxy_runs =
        view.cluster.nodes.values().any(|node| node.facts.components.contains_key(&Component::Proxy));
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
    stages.extend(
        ON_CONTROL_PLANES.map(|component| roll(component, vec![Step::Patch, Step::Verify, Step::Settle])),
    );
    stages.push((KubernetesStage::ProxyConfig, proxies.collect()));
    stages.push((KubernetesStage::Manifests, Vec::from_iter(manifests)));
    stages.push(roll(Component::Kubelet, verified(view, &[Step::Patch], &[])));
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
