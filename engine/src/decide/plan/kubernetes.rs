//! One Kubernetes hop, in the order that keeps the skew rules: pull, the control plane's components,
//! kube-proxy with CoreDNS, and the kubelets.

use std::collections::BTreeMap;

use super::{Asked, Plan, node_plan, verified};
use crate::{
    config::Config,
    decide::{context::View, observe},
    log::{Hold, NodePlan, Step},
    model::{Component, NodeId, Role, Version, image_at, version_of},
    state::Node,
    talos::{Refusal, path, removals},
};

const ON_CONTROL_PLANES: [Component; 3] =
    [Component::ApiServer, Component::ControllerManager, Component::Scheduler];

/// In minors behind the API server, by Kubernetes's version skew policy.
const MAX_PROXY_SKEW: u64 = 3;
const MANIFESTS_STAGE: &str = "kube-proxy and CoreDNS";

fn live_config<'a>(view: &View<'a>, id: &NodeId, node: &Node) -> Result<&'a Config, Hold> {
    match view.machine(id).map(|machine| &machine.config) {
        Some(Ok(live)) => Ok(&live.active),
        Some(Err(why)) => Err(Hold::ConfigUnreadable { node: node.facts.name.clone(), why: why.clone() }),
        None => Err(observe::down(node)),
    }
}

/// A patch would throw a staged config away or make a try stay, and a reboot would boot what nobody planned.
fn settled_config<'a>(view: &View<'a>, id: &NodeId, node: &Node) -> Result<&'a Config, Hold> {
    let config = live_config(view, id, node)?;
    match node.config.as_ref().filter(|held| held.active != held.saved) {
        Some(held) => Err(Hold::ConfigPending { node: node.facts.name.clone(), trying: held.trying }),
        None => Ok(config),
    }
}

/// Looks for what `goal` removes, once, before the first stage of any kind.
pub(super) fn check(view: &View, running: &Version, goal: &Version, done: &[String], plan: &mut Plan) {
    if goal.minor() <= running.minor() {
        return;
    }
    for (id, node) in &view.cluster.nodes {
        let found = match settled_config(view, id, node) {
            Ok(config) => removals::in_config(config, running, goal),
            // An operation that has begun would keep out the sync that clears it.
            Err(hold @ Hold::ConfigPending { .. }) => return plan.block(hold),
            Err(_) => continue,
        };
        if !found.is_empty() {
            plan.block(Hold::RemovedSettings { node: node.facts.name.clone(), found });
        }
    }
    let stage = format!("Kubernetes {goal}: removed APIs");
    if let Some((id, node)) =
        view.nodes_of(Role::ControlPlane).next().filter(|_| !plan.blocked && !done.contains(&stage))
    {
        let images = BTreeMap::from([(Component::ApiServer, image_at(Component::ApiServer, None, goal))]);
        plan.nodes.push(NodePlan { images, ..node_plan(id, node, String::new(), vec![Step::CheckApis]) });
        plan.stage = stage;
    }
}

pub(super) fn proxy_follows(view: &View) -> bool {
    let mut configs =
        view.nodes_of(Role::ControlPlane).filter_map(|(id, node)| live_config(view, id, node).ok());
    !view.kubernetes.is_some_and(|kubernetes| kubernetes.proxy_stays) && configs.all(Config::renders_proxy)
}

/// A misspelt name must not come to light after the control plane has moved.
pub(super) fn check_manifests(view: &View, done: &[String], plan: &mut Plan) {
    let stage = "the manifests' names".to_owned();
    if let Some((id, node)) = view.nodes_of(Role::ControlPlane).next().filter(|_| !done.contains(&stage)) {
        (plan.stage, plan.nodes) =
            (stage, vec![node_plan(id, node, String::new(), vec![Step::CheckManifests])]);
    }
}

/// Leaves the plan empty if nothing is behind `version`.
pub(super) fn hop(view: &View, version: &Version, done: &[String], plan: &mut Plan) {
    let lags = |node: &Node, component| {
        node.facts.kubernetes().any(|(other, running)| other == component && running < version)
    };
    // A kube-proxy that Helm owns does not follow.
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
        NodePlan {
            images,
            ..node_plan(
                id,
                node,
                if goal.is_empty() { String::new() } else { format!("{goal} {version}") },
                steps,
            )
        }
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

    // The nodes do not show whether these have been done, so the operation's own record does.
    let once = |name: &str, nodes: Vec<NodePlan>| (name.to_owned(), nodes, true);
    let each =
        |component: Component, steps: Vec<Step>| (component.to_string(), lagging(component, steps), false);
    let stages = [once("pull", pulls.collect())]
        .into_iter()
        .chain(
            ON_CONTROL_PLANES.map(|component| each(component, vec![Step::Patch, Step::Verify, Step::Settle])),
        )
        .chain([
            once("kube-proxy's config", proxies.collect()),
            once(MANIFESTS_STAGE, Vec::from_iter(manifests)),
        ])
        .chain([each(Component::Kubelet, verified(view, &[Step::Patch], &[]))]);
    let mut stages = stages.map(|(name, nodes, once)| (format!("Kubernetes {version}: {name}"), nodes, once));
    if let Some((stage, nodes, _)) =
        stages.find(|(stage, nodes, once)| !(nodes.is_empty() || (*once && done.contains(stage))))
    {
        (plan.stage, plan.nodes) = (stage, nodes);
    }
}

/// The manifests that a person asked for, when no hop has applied them.
pub(super) fn manifests_alone(view: &View, running: &Version, done: &[String], plan: &mut Plan) {
    let first = view.nodes_of(Role::ControlPlane).next();
    let Some((id, node)) = first.filter(|_| !done.iter().any(|stage| stage.ends_with(MANIFESTS_STAGE)))
    else {
        return;
    };
    let proxy = node.facts.components.get(&Component::Proxy).unwrap_or(running);
    let images = BTreeMap::from([(Component::Proxy, image_at(Component::Proxy, None, proxy))]);
    plan.nodes.push(NodePlan { images, ..node_plan(id, node, String::new(), vec![Step::Manifests]) });
    plan.stage = format!("Kubernetes {running}: {MANIFESTS_STAGE}");
}

/// An image that a config leaves unset follows Talos's default, so an OS upgrade would move it.
/// These set each such image to what is running.
pub(super) fn pins(view: &View, id: &NodeId, node: &Node) -> Result<BTreeMap<Component, String>, Hold> {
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
pub(super) fn spare_rolled_back(view: &View, asked: Asked, plan: &mut Plan) {
    let hops = plan.nodes.iter().filter(|planned| asked.name.is_none() && planned.install.is_none());
    let versions: Vec<Version> =
        hops.flat_map(|planned| planned.images.values()).filter_map(|image| version_of(image)).collect();
    for node in view.cluster.nodes.values() {
        if let Some(left) = node.kubernetes_rolled_back_from.as_ref().filter(|left| versions.contains(left)) {
            plan.block(Hold::RolledBack { node: node.facts.name.clone(), from: left.clone() });
        }
    }
}
