//! Opens, updates and resolves DriftSignals. Each kind of drift has at most one open signal.

use std::collections::BTreeMap;

use crate::{
    decide::context::{Decision, KnownNode, View, in_order},
    log::{Drift, Event},
    model::{Component, NodeId, Schematic, Version},
    spec::{DriftKind, DriftMode},
    state::{Node, Signal},
    talos::Wanted,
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

/// Sorted by id. A node that cannot be judged now keeps the drift that `signal` has for it.
pub fn drifted<'a>(view: &View<'a>, kind: DriftKind, signal: Option<&Signal>) -> Vec<(&'a NodeId, Drift)> {
    let mut drifted = Vec::new();
    let mut judge_all = |judge: &mut dyn FnMut(&KnownNode) -> Judgement| {
        for known in
            view.known_nodes().filter(|known| !view.cluster.excluded.contains(&known.node.facts.name))
        {
            let drift = match judge(known) {
                Judgement::InSync => continue,
                Judgement::Drifted(drift) => Some(drift),
                Judgement::Unknown => signal
                    .filter(|signal| signal.open.contains(known.id))
                    .and_then(|signal| signal.nodes.get(known.id).cloned()),
            };
            drifted.extend(drift.map(|drift| (known.id, drift)));
        }
    };
    match kind {
        DriftKind::TalosVersion => {
            let (wanted, mut texts) = (view.wanted_for_each(None), VersionTexts::default());
            judge_all(&mut |known| of_talos(known.node, wanted(known.node).as_deref(), &mut texts));
        }
        DriftKind::Schematic => {
            let wanted = view.wanted_for_each(None);
            judge_all(&mut |known| of_schematic(known.node, wanted(known.node).as_deref()));
        }
        DriftKind::KubernetesVersion => {
            let manages_proxy = view.manages_proxy();
            judge_all(&mut |known| of_kubernetes(view, known, manages_proxy));
        }
        DriftKind::MachineConfig => {
            let is_usable = view.config_error().is_none();
            judge_all(&mut |known| of_config(view, known, is_usable));
        }
    }
    drifted
}

enum Judgement {
    InSync,
    Drifted(Drift),
    Unknown,
}

fn drift(node: &Node, declared: String, observed: String) -> Drift {
    Drift { name: node.facts.name.clone(), declared, observed, paths: Vec::new(), changes: Vec::new() }
}

/// Remembers versions as text. Formatting them is slow, and most nodes have the same ones.
#[derive(Default)]
struct VersionTexts(Vec<(Version, String)>);

impl VersionTexts {
    fn of(&mut self, version: &Version) -> String {
        if let Some((_, text)) = self.0.iter().find(|(known, _)| known == version) {
            return text.clone();
        }
        self.0.push((version.clone(), version.to_string()));
        version.to_string()
    }
}

/// A boot after an install proves nothing until it is confirmed: the node may still fall back.
fn is_on_trial(node: &Node) -> bool {
    node.install.as_ref().is_some_and(|install| install.boot_id != node.facts.boot_id)
}

fn of_talos(node: &Node, wanted: Option<&Wanted>, texts: &mut VersionTexts) -> Judgement {
    let Some(wanted) = wanted.filter(|_| !is_on_trial(node)) else { return Judgement::Unknown };
    let running = &node.facts.build.talos;
    match &wanted.talos {
        Some(talos) if talos != running => {
            Judgement::Drifted(drift(node, texts.of(talos), texts.of(running)))
        }
        _ => Judgement::InSync,
    }
}

fn of_schematic(node: &Node, wanted: Option<&Wanted>) -> Judgement {
    let Some(wanted) = wanted.filter(|_| !is_on_trial(node)) else { return Judgement::Unknown };
    let running = node.facts.build.schematic_or_empty();
    match &wanted.schematic {
        Some(Schematic(id)) if id != running => {
            Judgement::Drifted(drift(node, id.clone(), running.to_owned()))
        }
        _ => Judgement::InSync,
    }
}

fn of_kubernetes(
    view: &View,
    &KnownNode { id, node, .. }: &KnownNode,
    manages_proxy: Option<bool>,
) -> Judgement {
    if view.is_in_flight(id) {
        return Judgement::Unknown;
    }
    let is_managed = |component| component != Component::Proxy || manages_proxy == Some(true);
    let declared = view.cluster.spec.kubernetes_version.as_ref();
    let differing =
        || node.facts.kubernetes().filter(|(of, version)| Some(*version) != declared && is_managed(*of));
    if let Some(declared) = declared
        && let Some(oldest) = differing().map(|(_, version)| version).min()
    {
        let paths = differing().map(|(component, _)| component.to_string()).collect();
        return Judgement::Drifted(Drift { paths, ..drift(node, declared.to_string(), oldest.to_string()) });
    }
    if manages_proxy.is_some() { Judgement::InSync } else { Judgement::Unknown }
}

/// A node has a running config and a saved one for its next boot. Either counts as drift if it differs.
fn of_config(view: &View, known: &KnownNode, is_usable: bool) -> Judgement {
    let comparison = known.seen.as_ref().and_then(|seen| view.comparison_of(seen));
    let compared = match comparison.map(|comparison| &comparison.result) {
        _ if view.is_in_flight(known.id) => return Judgement::Unknown,
        _ if view.configs().is_none() => return Judgement::InSync,
        Some(Ok(None)) => return Judgement::InSync,
        Some(Ok(Some(compared))) if is_usable => compared,
        _ => return Judgement::Unknown,
    };
    let Some(held) = known.node.config.as_ref().filter(|held| !compared.is_met_by(held)) else {
        return Judgement::InSync;
    };
    let pending = (held.active != held.saved)
        .then(|| if held.trying { "(in try mode)" } else { "(another config is staged)" }.to_owned());
    let changed = compared.changes.iter().map(|change| change.path.clone());
    let live = known.machine().and_then(|machine| machine.config.as_ref().ok());
    let staged =
        live.into_iter().flat_map(|live| &live.staged).map(|change| format!("{} (staged)", change.path));
    let awaiting = compared.awaiting_reboot(held).map(|path| format!("{path} (awaits a reboot)"));
    let paths = pending.into_iter().chain(changed).chain(staged).chain(awaiting).collect();
    let hashes = drift(known.node, compared.wanted_hash.clone(), held.active.clone());
    Judgement::Drifted(Drift { paths, changes: compared.changes.clone(), ..hashes })
}

pub fn has_drift_to_correct(view: &View) -> bool {
    let mut corrected =
        DriftKind::ALL.into_iter().filter(|kind| view.cluster.spec.drift.of(*kind) == DriftMode::Correct);
    corrected.any(|kind| !drifted(view, kind, None).is_empty())
}
