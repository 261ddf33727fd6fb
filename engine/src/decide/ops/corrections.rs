//! The operations that driftlog creates by itself to correct drift.

use std::collections::BTreeSet;

use crate::{
    config::ChangeKind,
    decide::context::{Decision, View},
    log::{Hold, Removal},
    model::Span,
    spec::{ClusterRef, DriftKind, OperationSpec, RollingStrategy, SyncSpec, UpgradeSpec, UpgradeType},
};

/// A person who edits several nodes does so one after another. Correcting the first at once would
/// hide that most of them are changing.
const STRAY_EDITS_QUIET: Span = Span::seconds(5);

/// A config that is declared this soon after the start was written before it, so no more edits are awaited.
const STARTUP: Span = Span::seconds(2);

/// The operations that would correct these kinds of drift, in the order in which they are tried.
pub fn corrections(view: &View, drift: &[DriftKind]) -> Vec<OperationSpec> {
    let (spec, cluster_ref) = (&view.cluster.spec, ClusterRef { name: view.short_name().to_owned() });
    let talos = drift.contains(&DriftKind::TalosVersion) || drift.contains(&DriftKind::Schematic);
    let kubernetes = drift.contains(&DriftKind::KubernetesVersion);
    let upgrade = (talos || kubernetes).then(|| UpgradeSpec {
        cluster_ref: cluster_ref.clone(),
        upgrade_type: Some(match (talos, kubernetes) {
            (true, true) => UpgradeType::Stack,
            (true, false) => UpgradeType::Talos,
            (false, _) => UpgradeType::Kubernetes,
        }),
        target_talos_version: spec.talos_version.clone().filter(|_| talos),
        target_kubernetes_version: spec.kubernetes_version.clone().filter(|_| kubernetes),
        target_nodes: Vec::new(),
        ignore_windows: false,
        reason: None,
        rolling_strategy: RollingStrategy::Parallel,
        allow_downgrade: false,
        apply_manifests: Vec::new(),
        max_retry: None,
    });
    let sync = SyncSpec {
        cluster_ref,
        node_class: None,
        node_ref: None,
        target_nodes: Vec::new(),
        force_apply: false,
        allow: Vec::new(),
        reason: None,
        max_retry: None,
    };
    let sync = drift.contains(&DriftKind::MachineConfig).then_some(sync);
    upgrade
        .map(OperationSpec::UpgradePolicy)
        .into_iter()
        .chain(sync.map(OperationSpec::MachineConfigSync))
        .collect()
}

/// The word in a correction's name that says what it does.
pub fn name_of(request: &OperationSpec) -> &'static str {
    if request.upgrade().is_some() { "upgrade" } else { "sync" }
}

/// Holds a config sync while more edits may follow, so that nodes are changed once. Returns whether it is held.
pub fn hold_for_more_edits(view: &View, request: &OperationSpec, decision: &mut Decision) -> bool {
    if !request.corrects(DriftKind::MachineConfig) {
        return false;
    }
    let coalesce = view.cluster.spec.machine_config.coalesce;
    let declared = view
        .cluster
        .config
        .as_ref()
        .map(|config| config.changed)
        .filter(|changed| *changed > view.state.watching_since + STARTUP);
    let strays = view
        .cluster
        .nodes
        .values()
        .filter(|node| view.cluster.has_stray_edit(node))
        .filter_map(|node| node.config.as_ref()?.stray_edit);
    let quiet = strays
        .map(|(_, edited)| edited + coalesce.min(STRAY_EDITS_QUIET))
        .chain(declared.map(|changed| changed + coalesce))
        .max();
    let until = quiet.filter(|until| !decision.wait_until(view.now, *until));
    let is_edited = declared.is_some_and(|changed| view.now < changed + coalesce);
    decision.hold_all(
        until.map(|until| Hold::Coalescing { until, removal: is_edited.then(|| removal(view)).flatten() }),
    );
    until.is_some()
}

/// What the edit takes away, if anything. It is shown because a file is easily deleted by mistake.
fn removal(view: &View) -> Option<Removal> {
    let (mut paths, mut nodes) = (BTreeSet::new(), BTreeSet::new());
    for (id, node) in view.cluster.included_nodes() {
        let changes = view.compared(id).into_iter().flat_map(|compared| &compared.changes);
        for change in changes.filter(|change| change.kind == ChangeKind::Removed) {
            paths.insert(change.path.clone());
            nodes.insert(node.facts.name.clone());
        }
    }
    let gone = view.cluster.config.iter().flat_map(|config| &config.removed_sources);
    let sources =
        Vec::from_iter(gone.filter(|source| !view.readings.config_sources.contains(*source)).cloned());
    (!sources.is_empty() || !paths.is_empty()).then(|| Removal {
        sources,
        paths: Vec::from_iter(paths),
        nodes: Vec::from_iter(nodes),
    })
}
