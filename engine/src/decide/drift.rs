//! The life of a DriftSignal: one open signal for each kind of drift.

use std::collections::BTreeMap;

use super::{Decision, View};
use crate::{
    Drift, DriftKind, Event, NodeId,
    spec::DriftMode,
    state::{Node, Signal},
};

pub(super) fn track(view: &View, decision: &mut Decision) {
    if view.cluster.deletion.is_some() {
        return;
    }
    if view.cluster.spec.drift.versions == DriftMode::Ignore {
        for (name, _) in view.cluster.open_signals() {
            decision.record(Event::SignalDeleted { signal: name.clone() }, view.cluster.declared);
        }
        return;
    }
    for kind in DriftKind::ALL {
        let open = view.cluster.open_signals().find(|(_, signal)| signal.kind == kind);
        let nodes = drifted(view, kind, open.map(|(_, signal)| signal));
        let observed = |id: &NodeId| view.cluster.nodes.get(id).map(|node| node.observed);
        match open {
            None if nodes.is_empty() || !view.is_complete() => {}
            None => {
                let cause = nodes.keys().filter_map(observed).chain([view.cluster.declared]).max();
                let (signal, correlation_id) = view.new_name(slug(kind));
                decision.record(Event::DriftDetected { signal, kind, correlation_id, nodes }, cause);
            }
            Some((name, signal)) => {
                let cleared: Vec<NodeId> =
                    signal.open.iter().filter(|id| !nodes.contains_key(id)).cloned().collect();
                let gone = nodes.is_empty();
                let mut changed = nodes;
                changed.retain(|id, drift| !signal.open.contains(id) || signal.nodes.get(id) != Some(drift));
                let cause =
                    changed.keys().chain(&cleared).filter_map(observed).chain([view.cluster.declared]).max();
                if gone {
                    decision.record(Event::DriftConfirmed { signal: name.clone() }, cause);
                } else if !changed.is_empty() || !cleared.is_empty() {
                    decision.record(Event::DriftChanged { signal: name.clone(), changed, cleared }, cause);
                }
            }
        }
    }
}

fn slug(kind: DriftKind) -> &'static str {
    match kind {
        DriftKind::TalosVersion => "talos",
        DriftKind::Schematic => "schematic",
        DriftKind::KubernetesVersion => "kubernetes",
    }
}

pub(super) fn drifted(view: &View, kind: DriftKind, signal: Option<&Signal>) -> BTreeMap<NodeId, Drift> {
    let as_before = |id: &NodeId| signal.filter(|signal| signal.open.contains(id))?.nodes.get(id).cloned();
    let judge = |id: &NodeId, node: &Node| {
        let build = &node.facts.build;
        // A boot after an install proves nothing until it is confirmed: the node may still fall back.
        let on_trial = node.install.as_ref().is_some_and(|install| install.boot_id != node.facts.boot_id);
        let (declared, observed) = match (kind, view.wanted(node, None)) {
            (DriftKind::KubernetesVersion, _) => (
                view.cluster.spec.kubernetes_version.as_ref()?.to_string(),
                node.facts.kubelet.as_ref()?.to_string(),
            ),
            (_, None) => return as_before(id),
            _ if on_trial => return as_before(id),
            (DriftKind::TalosVersion, Some(wanted)) => (wanted.talos?.to_string(), build.talos.to_string()),
            (DriftKind::Schematic, Some(wanted)) => {
                (wanted.schematic?.to_string(), build.schematic_or_empty().to_owned())
            }
        };
        (declared != observed).then(|| Drift { name: node.facts.name.clone(), declared, observed })
    };
    view.cluster.nodes.iter().filter_map(|(id, node)| Some((id.clone(), judge(id, node)?))).collect()
}
