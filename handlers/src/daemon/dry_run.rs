//! Reads a cluster once and changes nothing: the daemon's observers and decide loop, with no log and no tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use driftlog_engine::{
    config::{OwnedValues, OwnershipKey, PublicValues},
    decide::{GateWatch, Preview, Readings, Report, declare, preview},
    log::{Blocker, Event, Hold, Proposal, Record, Step},
    model::{NodeId, Time},
    report::review::Review,
    runtime::{DeclaredSources, Journal, converge},
    spec::{Declaration, OperationSpec, Schematics},
    state::State,
};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::{ClusterRuntime, Host, schematics::add_extension_changes};
use crate::{
    clients::kubernetes::{ApiError, OwnPod},
    executor::kubernetes::{drain, manifests},
    now,
    observers::{Update, UpdateSender, gates},
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanReport {
    #[serde(flatten)]
    pub preview: Preview,
    /// What would block each node's drain. Budgets that are known to yield to the cordon are left out.
    pub drain_blockers: BTreeMap<String, Vec<Blocker>>,
    /// By node, the pods whose `emptyDir` volumes are lost in its drain.
    pub empty_dirs: BTreeMap<String, Vec<String>>,
    /// The bootstrap manifests that a Kubernetes upgrade leaves alone unless asked, with what differs.
    pub manifests: BTreeMap<String, Vec<String>>,
    /// The same changes, grouped for a reviewer, and what was not checked.
    pub review: Review,
    #[serde(skip)]
    pub(crate) has_nodes_without_base: bool,
}

/// The values that a daemon has set on each node, as its log has them.
#[derive(Default)]
pub(crate) struct PastOwnership {
    pub key: OwnershipKey,
    pub nodes: BTreeMap<NodeId, OwnedValues>,
}

/// What is declared about the cluster, and what is known besides.
pub(crate) struct DryRun<'a> {
    pub declaration: &'a Declaration,
    pub config: &'a DeclaredSources,
    pub past: PastOwnership,
    pub public: &'a PublicValues,
    pub schematics: &'a Schematics,
}

#[derive(Debug, thiserror::Error)]
pub enum DryRunError {
    #[error("{}", .0.message())]
    Unreachable(Box<Hold>),
    #[error(
        "the operator has not accepted this TalosCluster's spec. `kubectl describe taloscluster` says why"
    )]
    NotAccepted,
    #[error(transparent)]
    Kubernetes(#[from] ApiError),
    #[error(transparent)]
    Manifests(Box<dyn std::error::Error + Send + Sync>),
}

/// A state that is folded in memory and thrown away.
struct InMemory<'a> {
    state: State,
    runtime: ClusterRuntime,
    declaration: &'a Declaration,
    config: &'a DeclaredSources,
    /// Each node's part goes into the state when the node is first seen.
    owned: BTreeMap<NodeId, OwnedValues>,
}

impl Journal for InMemory<'_> {
    fn state(&self) -> &State {
        &self.state
    }

    fn declarations(&self, cluster: &str) -> Vec<Proposal> {
        declare(&self.state, cluster, Some(self.declaration), "")
    }

    fn record(&mut self, cluster: &str, events: Vec<Proposal>, time: Time) {
        let seen = events.iter().filter_map(|proposal| match &proposal.event {
            Event::NodeObserved { node, .. } => self.owned.remove_entry(node),
            _ => None,
        });
        let recalled = Vec::from_iter(seen.map(|(node, changed)| {
            Event::ConfigOwnershipChanged { node, changed, released: Vec::new() }.because(None)
        }));
        for Proposal { cause, event } in events.into_iter().chain(recalled) {
            let (seq, cluster) = (self.state.seq() + 1, Some(cluster.to_owned()));
            self.state.apply(&Record { seq, time, prev: String::new(), cluster, cause, event });
        }
    }

    fn inputs(&mut self, _: &str) -> Option<(&State, &Readings)> {
        self.runtime.follow(self.config, &self.state);
        Some((&self.state, &self.runtime.readings))
    }
}

/// Observes the cluster until the engine has seen enough of it.
pub(crate) async fn probe(
    host: Arc<dyn Host>,
    cluster: &str,
    declaration: &Declaration,
    config: &DeclaredSources,
) -> Result<(State, ClusterRuntime), DryRunError> {
    probe_with(host, cluster, declaration, config, PastOwnership::default()).await
}

pub(crate) async fn probe_with(
    host: Arc<dyn Host>,
    cluster: &str,
    declaration: &Declaration,
    config: &DeclaredSources,
    past: PastOwnership,
) -> Result<(State, ClusterRuntime), DryRunError> {
    let (sender, mut inbox) = mpsc::unbounded_channel();
    let deliver = Arc::new(move |update| _ = sender.send(update));
    let updates = UpdateSender { cluster: cluster.to_owned(), head: Arc::default(), deliver };
    let mut runtime = ClusterRuntime::new(host.access(cluster, &declaration.spec), host, updates);
    runtime.configs.key = past.key;
    let mut journal = InMemory { state: State::default(), runtime, declaration, config, owned: past.nodes };
    loop {
        let decision = converge(&mut journal, cluster, now()).unwrap_or_default();
        if let Some(blackout) = decision.blackout() {
            return Err(DryRunError::Unreachable(blackout.clone().into()));
        }
        if decision.has_seen_enough() {
            return Ok((journal.state, journal.runtime));
        }
        journal.runtime.observe(&decision);
        if let Some(update) = inbox.recv().await {
            journal.runtime.handle(update);
        }
    }
}

/// What the daemon would do, and what in the cluster would be in its way.
#[tracing::instrument(level = "debug", name = "cluster", skip_all, fields(id = %cluster))]
pub(crate) async fn dry_run(
    host: Arc<dyn Host>,
    cluster: &str,
    input: DryRun<'_>,
) -> Result<PlanReport, DryRunError> {
    let DryRun { declaration, config, past, public, schematics } = input;
    let (state, mut runtime) = probe_with(host, cluster, declaration, config, past).await?;
    let local = runtime.local_steps();
    let parts = declaration.operations.values().flat_map(|request| request.parts());
    for input in parts.filter_map(|part| part.config_input()) {
        let (sender, mut offers) = mpsc::unbounded_channel();
        let fetching = async {
            local.keep_fetching(&input, |offer| _ = sender.send(offer)).await;
            std::future::pending().await
        };
        let offer = tokio::select! { offer = offers.recv() => offer, never = fetching => never };
        offer.into_iter().for_each(|offer| runtime.handle(Update::Offer(input.clone(), offer)));
    }
    let client = runtime.kubernetes.borrow().clone();
    let gates = GateWatch { gates: declaration.spec.gates.clone(), last_disruption: None };
    runtime.readings.gates = Some(gates::read(client.as_ref(), &gates, &[]).await);
    let mut preview = preview(&state, cluster, &runtime.readings, now());
    let mut review = Review::of_plan(&state, cluster, &runtime.readings, now(), &mut preview, public);
    add_extension_changes(&preview, schematics, &mut review).await;
    let mut report = PlanReport {
        preview,
        review,
        has_nodes_without_base: runtime.readings.has_nodes_without_base(),
        drain_blockers: BTreeMap::new(),
        empty_dirs: BTreeMap::new(),
        manifests: BTreeMap::new(),
    };
    let Some(client) = client else { return Ok(report) };
    let having = |step: Step| {
        report.preview.nodes().filter(move |node| node.steps.contains(&step)).map(|node| node.name.clone())
    };
    let drained: BTreeSet<String> = having(Step::Drain).collect();
    let renderer = having(Step::Manifests).next();
    for node in drained {
        let leaving = drain::leaving_pods(&client, &node, OwnPod::from_env().as_ref()).await?;
        let mut unyielding = Vec::new();
        for pod in &leaving {
            if !drain::yields_to_cordon(&client, pod).await? {
                unyielding.push(pod.clone());
            }
        }
        let mut blockers = drain::budget_blockers(&client, &unyielding).await?;
        if !declaration.spec.rollout.evict_unowned_pods {
            blockers.extend(drain::unowned(&leaving));
        }
        report.drain_blockers.insert(node.clone(), blockers);
        report.empty_dirs.insert(node, drain::with_empty_dirs(&leaving));
    }
    report.drain_blockers.retain(|_, blockers| !blockers.is_empty());
    report.empty_dirs.retain(|_, pods| !pods.is_empty());
    if let Some(address) =
        renderer.and_then(|name| state.cluster_status(cluster, None)?.nodes.remove(&name)?.address)
    {
        report.manifests = manifests::differing(&client, &runtime.talos, &address)
            .await
            .map_err(|why| DryRunError::Manifests(why.into()))?;
        for request in declaration.operations.values() {
            if let OperationSpec::UpgradePolicy(upgrade) = request
                && let Report::Refused(why) =
                    manifests::check_names(&runtime.talos, &address, &upgrade.apply_manifests).await
            {
                report.preview.notes.push(why);
            }
        }
    }
    Ok(report)
}
