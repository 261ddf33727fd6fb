//! Records which nodes there are, what they run and how healthy they are. No change, no event.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    attribution::{self, Author},
    health, installs, vitals,
};
use crate::{
    decide::context::{Decision, KnownNode, Machine, MachineStage, Seen, View},
    log::{BootReason, Event, Step},
    model::{Component, Health, NodeFacts, NodeId, Role, Span, same_text, version_of},
    state::Node,
};

const BOOT_EXPLAINS: Span = Span::seconds(60);

pub fn record_nodes(view: &View, decision: &mut Decision) {
    // kube-proxy can be taken out of a cluster for good.
    let runs_no_proxy = view.cluster.running().is_none()
        && view.kubernetes.is_some_and(|kubernetes| {
            !kubernetes.components.values().any(|pods| pods.contains_key(&Component::Proxy))
        });
    for seen in view.answering() {
        let id = &seen.machine.id;
        let known = view.index.known_as(seen);
        if let Some(facts) = new_facts(view, seen, known, runs_no_proxy) {
            let known = known.map(|known| known.node);
            let author = known
                .map_or(Author::Nobody, |node| attribution::of_facts(node, &facts, view.is_in_flight(id)));
            let rollback = known
                .filter(|_| author == Author::Outside)
                .and_then(|node| installs::rolled_back(id, node, &facts));
            decision.events.extend(known.and_then(|node| installs::fell_back_meanwhile(id, node, &facts)));
            decision.record(
                Event::NodeObserved { node: id.clone(), facts, outside: author == Author::Outside },
                author.step(),
            );
            decision.events.extend(rollback);
        }
    }
    // Until the Kubernetes API is known to be this cluster's, what it says about the nodes is ignored.
    if !decision.events.is_empty() || view.cluster.kubernetes_id.is_none() {
        return;
    }

    for known @ &KnownNode { id, node, .. } in view.known_nodes() {
        let (health, why) = health::of_known(view, known);
        let name = node.facts.name.as_str();
        // A machine that never has a Node is gone only once it has been decommissioned.
        let could_have_a_node = !node.facts.is_unregistered
            || view.cluster.run_in_flight(id).is_some_and(|run| run.has_reached(Step::DeleteNode));
        let is_deleted = || could_have_a_node && view.kubernetes.is_some() && known.registered.is_none();
        let is_replaced = || view.answering().any(|seen| seen.machine.name == name);
        if health == Health::Unreachable && (is_deleted() || is_replaced()) {
            decision.record(Event::NodeRemoved { node: id.clone() }, None);
        } else if check_for_news(view, id, node, (health, &why), decision) {
            decision.record(
                Event::NodeHealthChanged { node: id.clone(), health, why },
                view.cluster.run_in_flight(id).map(|run| run.since),
            );
        } else {
            installs::judge_install(view, known, decision);
        }
    }
    record_unidentified(view, decision);
}

/// Whether to record this health. A new reason alone is recorded only to replace a boot that has long ended.
fn check_for_news(
    view: &View,
    id: &NodeId,
    node: &Node,
    (health, why): (Health, &str),
    decision: &mut Decision,
) -> bool {
    if health != node.health {
        return view.is_in_flight(id) || !vitals::check_damping(view, node, health, decision);
    }
    // What the boot waits for may follow after a colon.
    let is_of_a_boot =
        |why: &str| why.split(':').next().is_some_and(|reason| reason.parse::<BootReason>().is_ok());
    why != node.health_why
        && is_of_a_boot(&node.health_why)
        && why.parse::<BootReason>().is_err()
        && decision.wait_until(view.now, node.health_since + BOOT_EXPLAINS)
}

/// The node's facts, or `None` if they are the recorded ones.
fn new_facts(
    view: &View,
    &Seen { address, machine, .. }: &Seen,
    known: Option<&KnownNode>,
    runs_no_proxy: bool,
) -> Option<NodeFacts> {
    // A booting node can carry a default hostname for a moment.
    let settled = machine.stage == MachineStage::Running && machine.ready;
    let (name, registered) = match known {
        Some(known) if !settled || known.node.facts.name == machine.name => {
            (&known.node.facts.name, known.registered)
        }
        _ => (&machine.name, view.kubernetes_node(&machine.name)),
    };
    let registered = registered.filter(|node| same_text(&node.boot_id, &machine.boot_id));
    let known = known.map(|known| known.node);
    // Without a Node, only the config of a ready machine shows its versions.
    let config = machine.config.as_ref().ok().filter(|_| machine.is_unregistered && settled);
    let configured = |component| version_of(config?.active.image(component)?);
    let configured_kubelet = configured(Component::Kubelet);
    let kubelet = registered
        .and_then(|node| node.kubelet.as_ref())
        .or(configured_kubelet.as_ref())
        .or(known.and_then(|node| node.facts.kubelet.as_ref()));
    // Keep the known version of a component whose pod is missing or not ready, as it is while being replaced.
    let mut components = known.map(|node| Cow::Borrowed(&node.facts.components)).unwrap_or_default();
    let pods = view
        .kubernetes
        .filter(|_| registered.is_some())
        .and_then(|kubernetes| kubernetes.components.get(name));
    for (component, pod) in pods.into_iter().flatten() {
        if components.get(component).is_none_or(|version| pod.ready && *version != pod.version) {
            components.to_mut().insert(*component, pod.version.clone());
        }
    }
    for component in Component::STATIC_PODS.into_iter().filter(|_| machine.role == Role::ControlPlane) {
        if let Some(version) =
            configured(component).filter(|version| components.get(&component) != Some(version))
        {
            components.to_mut().insert(component, version);
        }
    }
    if runs_no_proxy && components.contains_key(&Component::Proxy) {
        components.to_mut().remove(&Component::Proxy);
    }
    let Machine { role, build, boot_id, install_image, has_extensions, factory, is_unregistered, .. } =
        machine;
    let is_known = known.is_some_and(|Node { facts, .. }| {
        matches!(components, Cow::Borrowed(_))
            && [(name.as_str(), &facts.name), (address, &facts.address), (boot_id, &facts.boot_id)]
                .iter()
                .all(|(seen, recorded)| same_text(seen, recorded))
            && (role, build, kubelet) == (&facts.role, &facts.build, facts.kubelet.as_ref())
            && (install_image, has_extensions) == (&facts.install_image, &facts.has_extensions)
            && (factory, is_unregistered) == (&facts.factory, &facts.is_unregistered)
    });
    (!is_known).then(|| NodeFacts {
        name: name.clone(),
        address: address.to_owned(),
        role: *role,
        build: build.clone(),
        boot_id: boot_id.clone(),
        kubelet: kubelet.cloned(),
        components: components.into_owned(),
        install_image: install_image.clone(),
        has_extensions: *has_extensions,
        factory: factory.clone(),
        is_unregistered: *is_unregistered,
    })
}

fn record_unidentified(view: &View, decision: &mut Decision) {
    if view.kubernetes.is_none() || !view.is_complete() {
        return;
    }
    // A renamed machine leaves its old Node behind. That Node has the machine's address, and is not counted.
    let is_recorded =
        |address: &String| view.cluster.nodes.values().any(|node| node.facts.address == *address);
    let unidentified: BTreeMap<String, Role> = (view.index.unclaimed.iter())
        .filter(|(_, node)| !node.address.as_ref().is_some_and(is_recorded))
        .map(|(name, node)| ((*name).to_owned(), node.role))
        .collect();
    if unidentified != view.cluster.unidentified {
        decision.record(Event::UnidentifiedNodesChanged { names: unidentified }, None);
    }
}
