//! The daemon in Kubernetes. It feeds the daemon specs and writes its projections, and decides nothing.

mod argo_secret;
mod cache;
mod claim;
mod config_secrets;
mod crds;
mod declare;
mod events;
mod host;
mod job_spec;
mod jobs;
pub(crate) mod kinds;
mod metrics;
mod project;
mod rollouts;
pub(crate) mod secret;
mod settings;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::Duration,
};

use cache::Cache;
use claim::Claim;
use declare::Stated;
use driftlog_engine::{fleet::DeclaredRollout, model::sha256_hex};
use driftlog_store::{self as store, Log};
use host::InCluster;
use k8s_openapi::api::events::v1::Event as KubernetesEvent;
use kinds::{Kind, split_key};
use metrics::Metrics;
use project::Projector;
use rollouts::StatedRollout;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};
use writes::Write;

use crate::{
    clients::kubernetes,
    daemon::{Daemon, Input, Pass, or_deleted},
    now,
    server::{ServerSettings, Servers},
};

pub use config_secrets::secret as config_secret;
pub use crds::crds;

pub use settings::{OwnCluster, Settings};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot reach Kubernetes: {0}")]
    Kubernetes(String),
    #[error("{0}")]
    Outlet(crate::server::Error),
    #[error("cannot listen on {place}: {source}")]
    Listen { place: String, source: std::io::Error },
}

pub struct Operator {
    daemon: Daemon,
    host: Arc<InCluster>,
    metrics: Metrics,
    changes: watch::Receiver<()>,
    stated: BTreeMap<String, Stated>,
    rollouts: BTreeMap<String, StatedRollout>,
    writers: BTreeMap<String, watch::Sender<Vec<Write>>>,
    events: mpsc::Sender<KubernetesEvent>,
    tasks: JoinSet<()>,
    outlets: Servers,
}

impl Operator {
    pub async fn start(
        settings: Settings,
        log: &Path,
        listen: SocketAddr,
        outlets: ServerSettings,
    ) -> Result<Self, StartError> {
        let config =
            kube::Config::infer().await.map_err(|error| StartError::Kubernetes(error.to_string()))?;
        let client = kubernetes::client(config).map_err(StartError::Kubernetes)?;
        let (metrics, mut tasks) = (Metrics::new(), JoinSet::new());
        let listener = TcpListener::bind(listen)
            .await
            .map_err(|source| StartError::Listen { place: listen.to_string(), source })?;
        let serving = axum::serve(listener, metrics.router());
        tasks.spawn(async move { _ = serving.await });

        let opened = open_log(log, &metrics).await;
        let cache = Arc::new(Cache::default());
        let changes = cache.changes();
        for namespace in settings.namespaces.iter().collect::<BTreeSet<_>>() {
            Kind::watched().for_each(|kind| {
                _ = tasks.spawn(cache.clone().follow(client.clone(), namespace.clone(), kind))
            });
        }
        let (events, queue) = mpsc::channel(events::QUEUE);
        tasks.spawn(events::keep_sending(client.clone(), queue));
        let host = Arc::new(InCluster { client, cache, settings, secrets: Default::default() });
        let mut daemon = Daemon::new(opened, host.clone());
        let outlets = Servers::open(&mut daemon, log, outlets).map_err(StartError::Outlet)?;
        metrics.heartbeat(None);
        let (stated, rollouts, writers) = Default::default();
        Ok(Self { daemon, host, metrics, changes, stated, rollouts, writers, events, tasks, outlets })
    }

    /// It can be cancelled while it waits.
    pub async fn turn(&mut self) -> Result<Pass, store::Error> {
        let (turn, restated) = tokio::select! {
            turn = self.daemon.next_pass() => (turn?, None),
            Ok(()) = self.changes.changed() => {
                // First, so that no rollout is known before all the clusters that it could match.
                let rollouts = self.restate_rollouts();
                let touched = self.restate();
                let declared = touched.iter().map(|key| (key.clone(), self.stated.get(key).and_then(Stated::declared)));
                (self.daemon.run_pass(Some(Input::Declared(declared.collect(), rollouts)))?, Some(touched))
            }
        };
        for (record, sentence) in &turn.records {
            self.metrics.count(record);
            let told = events::tell(&self.host.cache, self.daemon.state().log_id(), record, sentence);
            told.into_iter().for_each(|event| _ = self.events.try_send(event));
        }
        if restated.is_some() || !turn.records.is_empty() {
            self.project_rollouts();
        }
        let mut touched = restated.unwrap_or_default();
        touched.extend(turn.clusters.iter().cloned());
        touched.iter().for_each(|key| self.project(key));
        self.metrics.heartbeat(None);
        while self.tasks.try_join_next().is_some() {}
        Ok(turn)
    }

    pub async fn stop(self) -> Result<Pass, store::Error> {
        let (last_notices, turn) = (self.outlets.close(), self.daemon.stop());
        last_notices.await;
        turn
    }

    /// Reads the objects of the clusters that changed. A namespace that cannot be listed says nothing.
    fn restate(&mut self) -> BTreeSet<String> {
        let InCluster { cache, settings, .. } = &*self.host;
        let mut touched = cache.take_touched();
        touched.extend(
            self.daemon
                .state()
                .mentioned_clusters()
                .filter(|key| !self.stated.contains_key(*key))
                .map(str::to_owned),
        );
        touched.retain(|key| {
            let namespace = split_key(key).0;
            cache.has_listed(namespace, Kind::TalosCluster)
                || !settings.namespaces.iter().any(|watched| watched == namespace)
        });
        let read = touched.into_iter().map(|key| (key.clone(), Stated::read(cache, settings, &key)));
        let known: BTreeMap<String, Stated> = read.filter(|(_, stated)| stated.is_known()).collect();
        let touched = known.keys().cloned().collect();
        for (key, new) in &known {
            if let Some(cluster) =
                new.cluster.as_ref().filter(|_| self.stated.get(key).is_none_or(|old| old.claim != new.claim))
            {
                self.say_if_foreign(Kind::TalosCluster, key, cluster, &new.claim);
            }
        }
        self.stated.extend(known);
        touched
    }

    fn restate_rollouts(&mut self) -> BTreeMap<String, Option<DeclaredRollout>> {
        let InCluster { cache, settings, .. } = &*self.host;
        let (listed, unlisted): (Vec<_>, Vec<_>) = settings
            .namespaces
            .iter()
            .partition(|namespace| Kind::watched().all(|kind| cache.has_listed(namespace, kind)));
        let stated = rollouts::read(cache, settings, &listed);
        for (key, new) in stated
            .iter()
            .filter(|(key, new)| self.rollouts.get(*key).is_none_or(|old| old.claim != new.claim))
        {
            self.say_if_foreign(Kind::FleetRollout, key, &new.object, &new.claim);
        }
        let declared =
            stated.iter().filter_map(|(key, rollout)| Some((key.clone(), rollout.declared()?))).collect();
        let known = self
            .daemon
            .state()
            .rollout_names()
            .filter(|key| unlisted.iter().all(|namespace| *namespace != split_key(key).0));
        let news = or_deleted(declared, known);
        self.rollouts = stated;
        news
    }

    fn say_if_foreign(&self, kind: Kind, key: &str, object: &kube::api::DynamicObject, claim: &Claim) {
        let Claim::Foreign(sentence) = claim else { return };
        tracing::warn!("{} {key}: {sentence}", kind.name());
        let news = events::News { time: now(), is_bad: true, reason: "AnotherOperator", sentence };
        let told = news.about(kind, object, &format!("{:.8}", sha256_hex(sentence)));
        told.into_iter().for_each(|event| _ = self.events.try_send(event));
    }

    fn project_rollouts(&mut self) {
        let statuses = self.daemon.state().rollouts();
        let mut writes = BTreeMap::<String, Vec<Write>>::new();
        let key_of = |namespace: &str| format!("{namespace}/ (its FleetRollouts)");
        writes.extend(self.host.settings.namespaces.iter().map(|namespace| (key_of(namespace), Vec::new())));
        for (key, rollout) in &self.rollouts {
            writes.entry(key_of(split_key(key).0)).or_default().extend(rollout.write(
                statuses.get(key),
                &self.host.settings,
                now(),
            ));
        }
        writes.into_iter().for_each(|(key, writes)| self.write(&key, writes));
    }

    fn project(&mut self, key: &str) {
        let (state, decision) = (self.daemon.state(), self.daemon.decisions().get(key));
        let holds = decision.map_or(&[][..], |decision| &decision.holds);
        self.metrics.show(
            key,
            state.cluster_status(key, Some(holds)).as_ref(),
            self.daemon.certificate_expiry(key),
        );
        let Some(stated) = self.stated.get(key) else { return };
        let projection = state.project(key, holds, now());
        let asks_for_import = stated.spec.as_ref().is_ok_and(|spec| spec.machine_config.import)
            && config_secrets::awaits_import(&stated.secrets);
        let writes = Projector {
            cache: &self.host.cache,
            settings: &self.host.settings,
            key,
            stated,
            projection: projection.as_ref(),
            head: Some(self.daemon.anchor())
                .filter(|_| !decision.is_some_and(|decision| decision.anchor_in_dispute)),
            allowed_jobs: decision
                .map_or(Some(BTreeSet::new()), |decision| state.allowed_jobs(key, decision)),
            imported: asks_for_import.then(|| self.daemon.import(key)).flatten(),
            now: now(),
        }
        .writes();
        if writes.is_empty() && stated.cluster.is_none() && projection.is_none() {
            self.writers.remove(key);
            self.stated.remove(key);
            return;
        }
        self.write(key, writes);
    }

    fn write(&mut self, key: &str, writes: Vec<Write>) {
        let writer = self.writers.entry(key.to_owned()).or_insert_with(|| {
            let (writer, lists) = watch::channel(Vec::new());
            self.tasks.spawn(writes::keep_writing(
                self.host.client.clone(),
                key.to_owned(),
                lists,
                self.daemon.handle(),
            ));
            writer
        });
        writer.send_if_modified(|list| std::mem::replace(list, writes) != *list);
    }
}

/// A pod that kept crashing would leave no way to run `driftlog accept-loss` in it, so it waits unready.
async fn open_log(path: &Path, metrics: &Metrics) -> Log {
    let mut last_error = String::new();
    loop {
        match Log::open(path, now()) {
            Ok(log) => return log,
            Err(error) => {
                if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                    tracing::error!("{last_error}");
                }
                metrics.heartbeat(Some(last_error.clone()));
            }
        }
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
}
