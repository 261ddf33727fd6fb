//! Opens, updates and resolves DriftSignals. Each kind of drift has at most one open signal.

use std::collections::BTreeMap;

use crate::{
    decide::context::{Compared, Decision, Machine, View, in_order},
    log::{Drift, Event},
    model::{Component, NodeId, Version},
    spec::{DriftKind, DriftMode},
    state::{Node, Signal},
};

pub fn track(view: &View, decision: &mut Decision) {
    if view.cluster.deletion.is_some() {
        return;
    }
    for kind in DriftKind::ALL {
        let open = view.cluster.open_signals().find(|(_, signal)| signal.kind == kind);
        if view.cluster.spec.drift.of(kind) == DriftMode::Ignore {
            decision.events.extend(open.map(|(name, _)| {
                Event::SignalDeleted { signal: name.clone() }.because(view.cluster.declared)
            }));
            continue;
        }
        let nodes = drifted(view, kind, open.map(|(_, signal)| signal));
        let observed = |id: &NodeId| {
            let node = view.cluster.nodes.get(id)?;
            let config = node
                .config
                .as_ref()
                .zip(view.cluster.config.as_ref())
                .map(|(held, declared)| held.observed.max(declared.seq));
            config.filter(|_| kind == DriftKind::MachineConfig).or(Some(node.observed))
        };
        match open {
            None if nodes.is_empty() || !view.is_complete() => {}
            None => {
                let nodes = owned(nodes);
                let cause = nodes.keys().filter_map(observed).chain([view.cluster.declared]).max();
                let (signal, correlation_id) = view.new_name(slug(kind));
                decision.record(Event::DriftDetected { signal, kind, correlation_id, nodes }, cause);
            }
            Some((name, signal)) => {
                let (gone, mut was, mut cleared) = (nodes.is_empty(), in_order(&signal.nodes), Vec::new());
                let mut still_open = signal.open.iter().peekable();
                let changed = owned(nodes.into_iter().filter(|(id, drift)| {
                    let is_open = still_open.next_if_eq(id).is_some() || {
                        cleared
                            .extend(std::iter::from_fn(|| still_open.next_if(|other| other < id)).cloned());
                        still_open.next_if_eq(id).is_some()
                    };
                    !is_open || was(id) != Some(drift)
                }));
                cleared.extend(still_open.cloned());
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

fn owned<'a>(nodes: impl IntoIterator<Item = (&'a NodeId, Drift)>) -> BTreeMap<NodeId, Drift> {
    nodes.into_iter().map(|(id, drift)| (id.clone(), drift)).collect()
}

fn slug(kind: DriftKind) -> &'static str {
    match kind {
        DriftKind::TalosVersion => "talos",
        DriftKind::Schematic => "schematic",
        DriftKind::MachineConfig => "config",
        DriftKind::KubernetesVersion => "kubernetes",
    }
}

/// Sorted by id.
pub fn drifted<'a>(view: &View<'a>, kind: DriftKind, signal: Option<&Signal>) -> Vec<(&'a NodeId, Drift)> {
    let as_before = |id: &NodeId| signal.filter(|signal| signal.open.contains(id))?.nodes.get(id).cloned();
    let is_usable = kind == DriftKind::MachineConfig && view.config_error().is_none();
    let manages_proxy = (kind == DriftKind::KubernetesVersion).then(|| view.manages_proxy()).flatten();
    // Formatting versions takes most of the time here, and most nodes have the same ones.
    let mut spelt = BTreeMap::<Version, String>::new();
    let mut spell =
        |version: &Version| spelt.entry(version.clone()).or_insert_with(|| version.to_string()).clone();
    let mut judge = |id: &NodeId, node: &Node| {
        let build = &node.facts.build;
        // A boot after an install proves nothing until it is confirmed: the node may still fall back.
        let on_trial = node.install.as_ref().is_some_and(|install| install.boot_id != node.facts.boot_id);
        let wanted =
            matches!(kind, DriftKind::TalosVersion | DriftKind::Schematic).then(|| view.wanted(node, None));
        let (declared, observed) = match (kind, wanted.flatten()) {
            (DriftKind::KubernetesVersion | DriftKind::MachineConfig, _) if view.is_in_flight(id) => {
                return as_before(id);
            }
            (DriftKind::KubernetesVersion, _) => {
                let drift = of_kubernetes(view, node, manages_proxy == Some(true));
                return drift.or_else(|| as_before(id).filter(|_| manages_proxy.is_none()));
            }
            (DriftKind::MachineConfig, _) if view.has_no_declared_config(id) => return None,
            (DriftKind::MachineConfig, _) => {
                return view
                    .compared(id)
                    .filter(|_| is_usable)
                    .map_or_else(|| as_before(id), |compared| of_config(node, view.machine(id), compared));
            }
            (_, None) => return as_before(id),
            _ if on_trial => return as_before(id),
            (DriftKind::TalosVersion, Some(wanted)) => {
                (spell(&wanted.talos.filter(|talos| *talos != build.talos)?), spell(&build.talos))
            }
            (DriftKind::Schematic, Some(wanted)) => {
                (wanted.schematic?.to_string(), build.schematic_or_empty().to_owned())
            }
        };
        (declared != observed).then(|| Drift {
            name: node.facts.name.clone(),
            declared,
            observed,
            paths: Vec::new(),
            changes: Vec::new(),
        })
    };
    view.cluster.included_nodes().filter_map(|(id, node)| judge(id, node).map(|drift| (id, drift))).collect()
}

fn of_kubernetes(view: &View, node: &Node, manages_proxy: bool) -> Option<Drift> {
    let declared = view.cluster.spec.kubernetes_version.as_ref()?;
    let differing = || {
        node.facts
            .kubernetes()
            .filter(|(of, version)| *version != declared && (manages_proxy || *of != Component::Proxy))
    };
    let observed = differing().map(|(_, version)| version).min()?.to_string();
    let paths = differing().map(|(component, _)| component.to_string()).collect();
    Some(Drift {
        name: node.facts.name.clone(),
        declared: declared.to_string(),
        observed,
        paths,
        changes: Vec::new(),
    })
}

/// A node has a running config and a saved one for its next boot. Either counts as drift if it differs.
fn of_config(node: &Node, machine: Option<&Machine>, compared: &Compared) -> Option<Drift> {
    let held = node.config.as_ref().filter(|held| !compared.is_met_by(held))?;
    let pending = (held.active != held.saved)
        .then(|| if held.trying { "(in try mode)" } else { "(another config is staged)" }.to_owned());
    let changed = compared.changes.iter().map(|change| change.path.clone());
    let live = machine.and_then(|machine| machine.config.as_ref().ok());
    let staged =
        live.into_iter().flat_map(|live| &live.staged).map(|change| format!("{} (staged)", change.path));
    let awaiting = compared.awaiting_reboot(held).map(|path| format!("{path} (awaits a reboot)"));
    let paths = pending.into_iter().chain(changed).chain(staged).chain(awaiting).collect();
    Some(Drift {
        name: node.facts.name.clone(),
        declared: compared.wanted_hash.clone(),
        observed: held.active.clone(),
        paths,
        changes: compared.changes.clone(),
    })
}

pub fn has_drift_to_correct(view: &View) -> bool {
    let mut corrected =
        DriftKind::ALL.into_iter().filter(|kind| view.cluster.spec.drift.of(*kind) == DriftMode::Correct);
    corrected.any(|kind| !drifted(view, kind, None).is_empty())
}
