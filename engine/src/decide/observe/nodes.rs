//! Records which nodes there are, what they run and how healthy they are. No change, no event.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    attribution::{self, Author},
    health, installs, vitals,
};
use crate::{
    decide::context::{Decision, Machine, MachineStage, Seen, Set, View},
    log::{BootReason, Event},
    model::{Component, Health, NodeFacts, NodeId, Role, Span},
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
        let known = view.node(id);
        if let Some(facts) = new_facts(view, seen, known, runs_no_proxy) {
            let author = known
                .map_or(Author::Nobody, |node| attribution::of_facts(node, &facts, view.is_in_flight(id)));
            let rollback = known
                .filter(|_| author == Author::Outside)
                .and_then(|node| installs::rolled_back(id, node, &facts));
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

    for (id, node) in &view.cluster.nodes {
        let (health, why) = health::health(view, id, node);
        let name = node.facts.name.as_str();
        let is_deleted = || view.kubernetes.is_some() && view.kubernetes_node(name).is_none();
        let is_replaced = || view.answering().any(|seen| seen.machine.name == name);
        if health == Health::Unreachable && (is_deleted() || is_replaced()) {
            decision.record(Event::NodeRemoved { node: id.clone() }, None);
        } else if check_for_news(view, id, node, (health, &why), decision) {
            decision.record(
                Event::NodeHealthChanged { node: id.clone(), health, why },
                view.cluster.run_in_flight(id).map(|run| run.since),
            );
        } else {
            installs::judge_install(view, id, node, decision);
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
    let is_of_a_boot = |why: &str| why.parse::<BootReason>().is_ok();
    is_of_a_boot(&node.health_why)
        && !is_of_a_boot(why)
        && decision.wait_until(view.now, node.health_since + BOOT_EXPLAINS)
}

/// The node's facts, or `None` if they are the recorded ones.
fn new_facts(
    view: &View,
    &Seen { address, machine, .. }: &Seen,
    known: Option<&Node>,
    runs_no_proxy: bool,
) -> Option<NodeFacts> {
    // A booting node can carry a default hostname for a moment.
    let settled = machine.stage == MachineStage::Running && machine.ready;
    let name = known.filter(|_| !settled).map_or(&machine.name, |node| &node.facts.name);
    let registered = view.kubernetes_node(name).filter(|node| node.boot_id == machine.boot_id);
    let kubelet = registered
        .and_then(|node| node.kubelet.as_ref())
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
    if runs_no_proxy && components.contains_key(&Component::Proxy) {
        components.to_mut().remove(&Component::Proxy);
    }
    let Machine { role, build, boot_id, install_image, has_extensions, .. } = machine;
    let is_known = known.is_some_and(|Node { facts, .. }| {
        matches!(components, Cow::Borrowed(_))
            && (name, address, role, build, boot_id)
                == (&facts.name, &facts.address, &facts.role, &facts.build, &facts.boot_id)
            && (kubelet, install_image, has_extensions)
                == (facts.kubelet.as_ref(), &facts.install_image, &facts.has_extensions)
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
    })
}

fn record_unidentified(view: &View, decision: &mut Decision) {
    let Some(kubernetes) = view.kubernetes.filter(|_| view.is_complete()) else { return };
    let facts = || view.cluster.nodes.values().map(|node| &node.facts);
    let names: Set<&str> = facts().map(|facts| facts.name.as_str()).collect();
    // A renamed machine leaves its old Node behind. That Node has the machine's address, and is not counted.
    let unidentified: BTreeMap<String, Role> = (kubernetes.nodes.iter())
        .filter(|(name, node)| {
            !names.contains(name.as_str())
                && !facts().any(|facts| node.address.as_ref() == Some(&facts.address))
        })
        .map(|(name, node)| (name.clone(), node.role))
        .collect();
    if unidentified != view.cluster.unidentified {
        decision.record(Event::UnidentifiedNodesChanged { names: unidentified }, None);
    }
}
