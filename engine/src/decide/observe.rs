//! Turns readings into events. No change, no event.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    Decision, Machine, MachineStage, Outage, Seen, Set, View, Watch,
    attribution::{self, Author},
    etcd_steps, permission, vitals,
};
use crate::{
    log::{Event, Hold, Proposal, Step},
    model::{Build, Component, Health, NodeFacts, NodeId, Role, Span},
    state::{Node, Operation},
};

const LEAVING: &str = "it is on its way down";
const BOOTING: &str = "it is booting";
const UNREPORTED: &str = "its kubelet has not reported since the boot";
const BOOT_EXPLAINS: Span = Span::seconds(60);

pub(super) fn choose_watches(view: &View, decision: &mut Decision) {
    decision.machines = view
        .index
        .addresses
        .iter()
        .map(|address| {
            (
                (*address).to_owned(),
                Watch { vitals_every: Some(view.cluster.spec.health.interval), ..Watch::default() },
            )
        })
        .collect();
    decision.control_planes =
        view.nodes_of(Role::ControlPlane).map(|(_, node)| node.facts.address.clone()).collect();
    let is_moving = |operation: &Operation| {
        let rests = !operation.is_repair && permission::rest(view).is_some();
        !(rests || view.cluster.has_stopped(operation))
            || operation.in_flight().any(|run| view.cluster.stop_at(operation, &run.plan.node).is_none())
    };
    if !view.cluster.active().filter(|operation| !operation.request.is_non_disruptive()).any(is_moving) {
        return;
    }
    decision.kubernetes.closely = true;
    decision.gates = Some(permission::watch_gates(view)).filter(|watch| !watch.gates.is_empty());
    for address in &decision.control_planes {
        decision.machines.entry(address.clone()).or_default().closely = true;
    }
    for run in view.in_flight() {
        if let Some(node) = view.cluster.nodes.get(&run.plan.node) {
            let watch = decision.machines.entry(node.facts.address.clone()).or_default();
            (watch.closely, watch.log_mark) =
                (true, run.step() == Some(Step::Install) && run.attempt.is_none());
        }
    }
}

pub(super) fn record_nodes(view: &View, decision: &mut Decision) {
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
            let rollback =
                known.filter(|_| author == Author::Outside).and_then(|node| rolled_back(id, node, &facts));
            decision.record(
                Event::NodeObserved { node: id.clone(), facts, outside: author == Author::Outside },
                author.step(),
            );
            decision.events.extend(rollback);
        }
    }
    // Until Kubernetes is known to be this cluster's, its word on the nodes counts for nothing.
    if !decision.events.is_empty() || view.cluster.kubernetes_id.is_none() {
        return;
    }

    for (id, node) in &view.cluster.nodes {
        let (health, why) = health(view, id, node);
        let name = node.facts.name.as_str();
        let is_deleted = || view.kubernetes.is_some() && view.kubernetes_node(name).is_none();
        let is_replaced = || view.answering().any(|seen| seen.machine.name == name);
        if health == Health::Unreachable && (is_deleted() || is_replaced()) {
            decision.record(Event::NodeRemoved { node: id.clone() }, None);
        } else if is_news(view, id, node, (health, &why), decision) {
            decision.record(
                Event::NodeHealthChanged { node: id.clone(), health, why },
                view.cluster.run_in_flight(id).map(|run| run.since),
            );
        } else {
            judge_install(view, id, node, decision);
        }
    }
    record_unidentified(view, decision);
}

/// Whether someone else took the node back, as with `talosctl rollback`. That is their repair, and it stands.
fn rolled_back(id: &NodeId, node: &Node, now: &NodeFacts) -> Option<Proposal> {
    let was = &node.facts;
    let is_other_slot = now.build.talos == was.build.talos
        && node.previous_build.as_ref().is_some_and(|previous| previous.same_image(&now.build));
    // What follows an install that is not confirmed yet is judged as a fallback.
    let went_back = (now.build.talos < was.build.talos || is_other_slot) && node.install.is_none();
    let talos = went_back.then(|| was.build.clone());
    // kube-proxy is often Helm's, and moves with no repair in mind.
    let left = was.kubernetes().filter(|(component, earlier)| {
        *component != Component::Proxy
            && now.kubernetes().any(|(same, running)| same == *component && running < earlier)
    });
    let kubernetes = left.map(|(_, earlier)| earlier.clone()).max();
    (talos.is_some() || kubernetes.is_some())
        .then(|| Event::NodeRolledBack { node: id.clone(), talos, kubernetes }.because(None))
}

/// What shows that the machine behind a Node lives, apart from the Talos API.
pub(super) fn sign_of_life(view: &View, name: &str) -> Option<&'static str> {
    let leads_etcd = || {
        let mut members = view.answering().filter_map(|seen| seen.machine.etcd.as_ref()?.as_ref().ok());
        members.any(|etcd| {
            let leader =
                etcd.members.iter().find(|member| member.id == etcd.leader && member.id != etcd.member);
            leader.is_some_and(|leader| etcd_steps::node_label(&leader.name) == etcd_steps::node_label(name))
        })
    };
    if view.kubernetes_node(name).is_some_and(|node| node.ready) {
        Some("its Node is Ready")
    } else {
        leads_etcd().then_some("it leads etcd")
    }
}

/// Another reason alone is no news, unless the recorded one is a boot that has long ended.
fn is_news(
    view: &View,
    id: &NodeId,
    node: &Node,
    (health, why): (Health, &str),
    decision: &mut Decision,
) -> bool {
    if health != node.health {
        return view.is_in_flight(id) || !vitals::is_damped(view, node, health, decision);
    }
    let is_of_a_boot = |why: &str| [LEAVING, BOOTING, UNREPORTED].contains(&why);
    is_of_a_boot(&node.health_why)
        && !is_of_a_boot(why)
        && decision.reached(view.now, node.health_since + BOOT_EXPLAINS)
}

/// `None` if they are the known ones.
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
    // A pod that is being replaced is missing for a moment, and one that has yet to start proves nothing.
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

/// The node's health by the latest readings, and the reason if it is not ready.
pub(super) fn health(view: &View, id: &NodeId, node: &Node) -> (Health, String) {
    let Some(machine) = view.machine(id) else {
        return match view.readings.machines.get(&node.facts.address).map(|sample| &sample.result) {
            Some(Err(Outage::Node(why))) => (Health::Unreachable, why.clone()),
            Some(Err(outage)) => (Health::Unknown, outage.to_string()),
            Some(Ok(_)) => (Health::Unreachable, "another machine answers at its address".into()),
            None => (Health::Unknown, "it has not been asked yet".into()),
        };
    };
    let why = match (machine.stage, &machine.etcd, view.kubernetes_node(&node.facts.name)) {
        (MachineStage::Booting, ..) => BOOTING.into(),
        (MachineStage::Leaving, ..) => LEAVING.into(),
        (_, Some(Err(why)), _) => format!("etcd: {why}"),
        _ if !machine.ready => format!("Talos waits for {}", machine.unmet.join(", ")),
        _ if view.kubernetes.is_none() => return (Health::Unknown, "Kubernetes does not answer".into()),
        (.., None) => "it has no Kubernetes Node".into(),
        (.., Some(found)) if found.boot_id != machine.boot_id => UNREPORTED.into(),
        (.., Some(found)) if !found.ready => "its Node is not Ready".into(),
        _ => return (Health::Ready, String::new()),
    };
    (Health::NotReady, why)
}

/// What became of an install shows in the boots after it, whether or not an operation still cares.
fn judge_install(view: &View, id: &NodeId, node: &Node, decision: &mut Decision) {
    let runs = || view.machine(id).is_some_and(|machine| machine.stage == MachineStage::Running);
    if let Some(install) =
        node.install.as_ref().filter(|install| runs() && install.boot_id != node.facts.boot_id)
    {
        if node.facts.build.same_image(&install.from) {
            decision.record(
                Event::NodeFellBack { node: id.clone(), from: install.version.clone() },
                node.observed,
            );
        } else if node.health == Health::Ready && !view.is_in_flight(id) {
            decision.record(Event::InstallConfirmed { node: id.clone() }, node.observed);
        }
        return;
    }
    let is_unknown_to_this_log =
        node.installed.is_none() && node.install.is_none() && node.rolled_back_from.is_none();
    let installed = view.kubernetes_node(&node.facts.name).and_then(|found| found.installed.as_ref());
    if let Some((_, talos)) =
        installed.filter(|(machine, talos)| machine == id && *talos > node.facts.build.talos)
        && is_unknown_to_this_log
    {
        let talos = Some(Build { talos: talos.clone(), ..node.facts.build.clone() });
        decision.record(Event::NodeRolledBack { node: id.clone(), talos, kubernetes: None }, None);
    }
    // A note that this log knows nothing of was left by another, perhaps a lost one.
    let noted = view.kubernetes_node(&node.facts.name).into_iter().flat_map(|found| &found.fell_back_from);
    for version in noted.filter(|version| node.install.is_none() && !node.fallbacks.contains_key(version)) {
        decision.record(Event::NodeFellBack { node: id.clone(), from: version.clone() }, None);
    }
}

fn record_unidentified(view: &View, decision: &mut Decision) {
    let Some(kubernetes) = view.kubernetes.filter(|_| view.is_complete()) else { return };
    let facts = || view.cluster.nodes.values().map(|node| &node.facts);
    let names: Set<&str> = facts().map(|facts| facts.name.as_str()).collect();
    // The Node that a renamed machine left behind has that machine's address: it is not a second one.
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

/// What cannot be seen is never in sync.
pub(super) fn explain_silence(view: &View, decision: &mut Decision) {
    let blackouts = view.blackouts();
    if blackouts.is_empty() {
        let silent = view.cluster.nodes.iter().filter(|(id, node)| {
            let unsettled = node.health == Health::NotReady && node.install.is_some();
            (node.health == Health::Unreachable || unsettled) && !view.is_in_flight(id)
        });
        for (_, node) in silent {
            let (name, since) = (node.facts.name.clone(), node.health_since);
            let is_gone = node.health == Health::Unreachable
                && decision.reached(view.now, since + view.cluster.spec.health.unreachable_after);
            decision.hold(if is_gone {
                Hold::NodeGone { node: name, unreachable_since: since }
            } else {
                down(node)
            });
        }
        decision.hold_all(view.cluster.unidentified.keys().map(|name| never_answered(name)));
    }
    decision.hold_all(blackouts);
    if !view.is_complete() {
        decision.hold(Hold::Looking);
    }
}

pub(super) fn down(node: &Node) -> Hold {
    Hold::NodeDown { node: node.facts.name.clone(), health: node.health, why: node.health_why.clone() }
}

pub(super) fn never_answered(name: &str) -> Hold {
    Hold::NodeDown {
        node: name.to_owned(),
        health: Health::Unreachable,
        why: "its Talos API has never answered".into(),
    }
}
