//! Judges a node's health from the latest readings, and says why a node or a cluster cannot be seen.

use crate::{
    decide::context::{Decision, KnownNode, KubernetesNode, Machine, MachineStage, Outage, View},
    log::{BootReason, Hold},
    model::{Health, NodeId, clip, same_text},
    state::Node,
};

/// The node's health by the latest readings, and the reason if it is not ready.
pub fn health(view: &View, id: &NodeId, node: &Node) -> (Health, String) {
    by_readings(view, node, view.machine(id), view.kubernetes_node(&node.facts.name))
}

/// Like [`health`], for a node whose readings are at hand.
pub fn of_known(view: &View, known: &KnownNode) -> (Health, String) {
    by_readings(view, known.node, known.machine(), known.registered)
}

fn by_readings(
    view: &View,
    node: &Node,
    machine: Option<&Machine>,
    registered: Option<&KubernetesNode>,
) -> (Health, String) {
    let Some(machine) = machine else {
        return match view.readings.machines.get(&node.facts.address).map(|sample| &sample.result) {
            Some(Err(Outage::Node(why))) => (Health::Unreachable, why.to_string()),
            Some(Err(outage)) => (Health::Unknown, outage.to_string()),
            Some(Ok(_)) => (Health::Unreachable, "another machine answers at its address".into()),
            None => (Health::Unknown, "driftlog has not contacted it yet".into()),
        };
    };
    let why = match (machine.stage, &machine.etcd, registered) {
        (MachineStage::Booting, ..) if !machine.unmet.is_empty() => {
            clip(&format!("{}: Talos waits for {}", BootReason::Booting, machine.unmet.join(", ")))
        }
        (MachineStage::Booting, ..) => BootReason::Booting.to_string(),
        (MachineStage::Leaving, ..) => BootReason::Leaving.to_string(),
        (_, Some(Err(why)), _) => format!("etcd: {why}"),
        _ if !machine.ready => clip(&format!("Talos waits for {}", machine.unmet.join(", "))),
        _ if machine.is_unregistered => return (Health::Ready, String::new()),
        _ if view.kubernetes.is_none() => return (Health::Unknown, "Kubernetes does not answer".into()),
        (.., None) => "the machine has no Kubernetes Node".into(),
        (.., Some(found)) if !same_text(&found.boot_id, &machine.boot_id) => {
            BootReason::KubeletSilent.to_string()
        }
        (.., Some(found)) if !found.ready => "the Kubernetes Node is not Ready".into(),
        _ => return (Health::Ready, String::new()),
    };
    (Health::NotReady, why)
}

/// Evidence that a machine whose Talos API does not answer is still running.
pub fn sign_of_life(view: &View, name: &str) -> Option<&'static str> {
    let leads_etcd = || {
        let mut members = view.answering().filter_map(|seen| seen.machine.healthy_etcd());
        members.any(|etcd| {
            let leader =
                etcd.members.iter().find(|member| member.id == etcd.leader && member.id != etcd.member);
            leader.is_some_and(|leader| node_label(&leader.name) == node_label(name))
        })
    };
    if view.kubernetes_node(name).is_some_and(|node| node.ready) {
        Some("its Node is Ready")
    } else {
        leads_etcd().then_some("it leads etcd")
    }
}

/// Normalizes a hostname as Kubernetes does, so that an etcd member's name can be compared with a Node's.
pub fn node_label(hostname: &str) -> String {
    let label = hostname.split('.').next().unwrap_or_default().to_ascii_lowercase().replace('_', "-");
    label
        .replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "")
        .trim_matches('-')
        .to_owned()
}

/// Adds a hold for each API or node that does not answer, so that the cluster is not reported as in sync.
pub fn explain_silence(view: &View, decision: &mut Decision) {
    let blackouts = view.blackouts();
    if blackouts.is_empty() {
        let silent = view.cluster.nodes.iter().filter(|(id, node)| {
            let unsettled = node.health == Health::NotReady && node.install.is_some();
            (node.health == Health::Unreachable || unsettled)
                && !view.is_in_flight(id)
                && view.cluster.is_watched(&node.facts.name, node.facts.role)
        });
        for (_, node) in silent {
            let (name, since) = (node.facts.name.clone(), node.health_since);
            let is_gone = node.health == Health::Unreachable
                && decision.wait_until(view.now, since + view.cluster.spec.health.unreachable_after);
            decision.hold(if is_gone {
                Hold::NodeGone { node: name, unreachable_since: since }
            } else {
                down(node)
            });
        }
        let unidentified =
            view.cluster.unidentified.iter().filter(|(name, role)| view.cluster.is_watched(name, **role));
        decision.hold_all(unidentified.map(|(name, _)| never_answered(name)));
    }
    decision.hold_all(blackouts);
    if !view.is_complete() {
        decision.hold(Hold::Looking);
    }
}

pub fn down(node: &Node) -> Hold {
    Hold::NodeDown { node: node.facts.name.clone(), health: node.health, why: node.health_why.clone() }
}

pub fn never_answered(name: &str) -> Hold {
    Hold::NodeDown {
        node: name.to_owned(),
        health: Health::Unreachable,
        why: "the node's Talos API has never answered".into(),
    }
}
