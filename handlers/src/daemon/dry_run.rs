//! One read-only look at a cluster: the daemon's observers and decisions, with no log and no tasks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicU64},
};

use driftlog_engine::{
    decide::{GateWatch, Preview, Readings, Report, declare, preview},
    log::{Blocker, Hold, Proposal, Record, Step},
    model::Time,
    runtime::{Journal, converge},
    spec::{Declaration, OperationSpec},
    state::State,
};
use serde::Serialize;
use tokio::sync::mpsc;

use super::{ClusterRuntime, DeclaredSources, Host, UpdateSender};
use crate::{
    executor::kubernetes::{drain, manifests},
    now,
    observers::gates,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanReport {
    #[serde(flatten)]
    pub preview: Preview,
    /// By node. Some budgets give way once the node is cordoned.
    pub drain_blockers: BTreeMap<String, Vec<Blocker>>,
    /// By node, the pods whose `emptyDir` volumes are lost in its drain.
    pub empty_dirs: BTreeMap<String, Vec<String>>,
    /// The bootstrap manifests that a Kubernetes upgrade leaves alone unless asked, with what differs.
    pub manifests: BTreeMap<String, Vec<String>>,
}

/// A state that is folded in memory and thrown away.
struct DryRun<'a> {
    state: State,
    link: ClusterRuntime,
    declaration: &'a Declaration,
}

impl Journal for DryRun<'_> {
    fn state(&self) -> &State {
        &self.state
    }

    fn declarations(&self, cluster: &str) -> Vec<Proposal> {
        declare(&self.state, cluster, Some(self.declaration), "")
    }

    fn record(&mut self, cluster: &str, events: Vec<Proposal>, time: Time) {
        for Proposal { cause, event } in events {
            let (seq, cluster) = (self.state.seq() + 1, Some(cluster.to_owned()));
            self.state.apply(&Record { seq, time, prev: String::new(), cluster, cause, event });
        }
    }

    fn inputs(&mut self, _: &str) -> Option<(&State, &Readings)> {
        Some((&self.state, &self.link.readings))
    }
}

/// The error is why the cluster could not be seen.
pub(crate) async fn look_once(
    host: Arc<dyn Host>,
    cluster: &str,
    declaration: &Declaration,
    config: &DeclaredSources,
) -> Result<(State, ClusterRuntime), String> {
    let (inbox, mut inputs) = mpsc::unbounded_channel();
    let deliver = Arc::new(move |update| _ = inbox.send(update));
    let updates =
        UpdateSender { cluster: cluster.to_owned(), link: 0, head: Arc::new(AtomicU64::new(0)), deliver };
    let mut link =
        ClusterRuntime::new(host.access(cluster, &declaration.spec), String::new(), host.clone(), updates);
    link.declare_config(config);
    let mut dry_run = DryRun { state: State::default(), link, declaration };
    loop {
        let decision = converge(&mut dry_run, cluster, now()).unwrap_or_default();
        if let Some(blackout) = decision.holds.iter().find(|hold| hold.is_blackout()) {
            return Err(blackout.to_string());
        }
        if decision.has_seen_all
            || decision
                .holds
                .iter()
                .any(|hold| matches!(hold, Hold::WrongCluster { .. } | Hold::DecisionLoop))
        {
            return Ok((dry_run.state, dry_run.link));
        }
        dry_run.link.observe(&decision);
        if let Some(update) = inputs.recv().await {
            dry_run.link.hear(update);
        }
    }
}

pub(crate) async fn survey(
    host: Arc<dyn Host>,
    cluster: &str,
    declaration: &Declaration,
    config: &DeclaredSources,
) -> Result<PlanReport, String> {
    let (state, mut link) = look_once(host.clone(), cluster, declaration, config).await?;
    let inputs = declaration
        .operations
        .values()
        .flat_map(|request| request.parts())
        .filter_map(|part| part.config_input());
    let chores = link.chores();
    for input in inputs {
        let (sender, mut offers) = mpsc::unbounded_channel();
        let fetching = async {
            chores.keep_fetching(&input, |offer| _ = sender.send(offer)).await;
            std::future::pending().await
        };
        let offer = tokio::select! { offer = offers.recv() => offer, never = fetching => never };
        offer.into_iter().for_each(|offer| link.hear(super::Update::Offer(input.clone(), offer)));
    }
    let client = link.kubernetes.borrow().clone();
    let gates = GateWatch { gates: declaration.spec.gates.clone(), last_disruption: None };
    link.readings.gates = Some(gates::read(client.as_ref(), &gates, &[]).await);
    let mut survey = PlanReport {
        preview: preview(&state, cluster, &link.readings, now()),
        drain_blockers: BTreeMap::new(),
        empty_dirs: BTreeMap::new(),
        manifests: BTreeMap::new(),
    };
    let Some(client) = client else { return Ok(survey) };
    let having = |step: Step| {
        survey.preview.nodes().filter(move |node| node.steps.contains(&step)).map(|node| node.name.clone())
    };
    let drained: BTreeSet<String> = having(Step::Drain).collect();
    let renderer = having(Step::Manifests).next();
    for node in drained {
        let own_pod = crate::clients::kubernetes::OwnPod::from_env();
        let leaving =
            drain::leaving_pods(&client, &node, own_pod.as_ref()).await.map_err(|error| error.to_string())?;
        let mut blockers =
            drain::budget_blockers(&client, &leaving).await.map_err(|error| error.to_string())?;
        if !declaration.spec.rollout.evict_unowned_pods {
            blockers.extend(drain::unowned(&leaving));
        }
        survey.drain_blockers.insert(node.clone(), blockers);
        survey.empty_dirs.insert(node, drain::with_empty_dirs(&leaving));
    }
    survey.drain_blockers.retain(|_, blockers| !blockers.is_empty());
    survey.empty_dirs.retain(|_, pods| !pods.is_empty());
    if let Some(address) =
        renderer.and_then(|name| state.cluster_status(cluster, None)?.nodes.remove(&name)?.address)
    {
        survey.manifests = manifests::differing(&client, &link.talos, &address).await?;
        for request in declaration.operations.values() {
            if let OperationSpec::UpgradePolicy(upgrade) = request
                && let Report::Refused(why) =
                    manifests::check_names(&link.talos, &address, &upgrade.apply_manifests).await
            {
                survey.preview.notes.push(why);
            }
        }
    }
    Ok(survey)
}
