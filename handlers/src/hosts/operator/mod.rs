//! The daemon in Kubernetes. It reads objects and carries out writes; the engine's `report::operator` decides.

mod argo_secret;
mod cache;
mod crds;
mod events;
mod host;
mod job_spec;
mod job_status;
mod jobs;
mod log_opening;
pub(crate) mod objects;
mod probes;
mod referenced;
mod requests;
mod secret;
mod watch;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::Path,
    sync::Arc,
};

use cache::{Cache, Changes};
use driftlog_engine::{
    fleet::DeclaredRollout,
    log::Record,
    report::operator::{
        AnnotatedOrder, Claim, ClusterObjects, Meta, Parsed, Reconciler, ReferencedObjects, event_subjects,
        last_author, split_key,
    },
    spec::{FleetSpec, Schematics},
};
use driftlog_store as store;
use events::Events;
use host::InCluster;
use kube::runtime::events::EventType;
use log_opening::LogOpener;
use probes::Probes;
use tokio::{net::TcpListener, sync::watch::Receiver};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;
use tracing::{Span, info_span};
use writes::Writer;

use crate::{
    clients::kubernetes::{self, OwnPod},
    daemon::{Daemon, Declared, Input, Pass, or_deleted, ownership_key},
    now,
    server::{MetricsPage, NamespaceServer, ServerSettings, Servers},
};

pub use crds::crds;
pub use driftlog_engine::report::operator::{OwnCluster, Settings};
pub use objects::config_secret;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot reach Kubernetes: {0}")]
    Kubernetes(#[source] BoxError),
    #[error(transparent)]
    Servers(#[from] crate::server::Error),
    #[error("the key in the log's folder: {0}")]
    Key(#[source] std::io::Error),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: std::io::Error },
}

pub struct Operator {
    daemon: Daemon,
    host: Arc<InCluster>,
    probes: Probes,
    events: Events,
    changes: Receiver<Changes>,
    /// The objects as they were when the daemon was last told of them, by `namespace/name`.
    clusters: BTreeMap<String, ClusterObjects>,
    references: referenced::References,
    rollouts: BTreeMap<String, Parsed<FleetSpec>>,
    cluster_writers: BTreeMap<String, Writer>,
    /// By namespace.
    rollout_writers: BTreeMap<String, Writer>,
    servers: Servers,
    _metrics_server: AbortOnDropHandle<std::io::Result<()>>,
    _requests: Vec<AbortOnDropHandle<()>>,
}

impl Operator {
    pub async fn start(
        settings: Settings,
        log: &Path,
        address: SocketAddr,
        servers: ServerSettings,
    ) -> Result<Self, StartError> {
        let config = kubernetes::connect::settings_of_caller(None, None)
            .await
            .map_err(|error| StartError::Kubernetes(error.into()))?;
        let client = kubernetes::client(config).map_err(|error| StartError::Kubernetes(error.into()))?;
        let (probes, metrics, opener) = (Probes::new(), MetricsPage::default(), LogOpener::new(log));
        let listener =
            TcpListener::bind(address).await.map_err(|source| StartError::Listen { address, source })?;
        let _metrics_server = AbortOnDropHandle::new(tokio::spawn(
            axum::serve(listener, probes.router(&metrics)).into_future(),
        ));

        let home = OwnPod::from_env().map(|pod| pod.namespace);
        let server = |namespace: &String| {
            NamespaceServer::new(namespace, home.as_ref() == Some(namespace), opener.router())
        };
        let namespaces = Vec::from_iter(settings.namespaces.iter().map(server));
        let name = settings.name.clone();
        let answer =
            || namespaces.iter().flat_map(|server| requests::serve(&client, &name, server)).collect();
        // Commands wait while the operator starts, and are answered early only to learn why it cannot.
        let mut answering = None;
        let opened = opener.open(&probes, || _ = answering.get_or_insert_with(answer)).await;
        let (cache, events) = (Cache::start(&client, &settings.namespaces), Events::start(client.clone()));
        let mut changes = cache.changes.subscribe();
        // A watch may have answered already.
        changes.mark_changed();
        let host =
            Arc::new(InCluster { client: client.clone(), cache, settings, secrets: Default::default() });
        let mut daemon = Daemon::new(opened, ownership_key(log).map_err(StartError::Key)?, host.clone());
        let servers = Servers::open(&mut daemon, log, servers)?;
        metrics.show(daemon.handle());
        namespaces.iter().for_each(|server| server.open(daemon.handle()));
        let _requests = answering.unwrap_or_else(answer);
        probes.heartbeat(None);
        let (clusters, rollouts, cluster_writers, rollout_writers) = Default::default();
        Ok(Self {
            daemon,
            host,
            probes,
            events,
            changes,
            clusters,
            references: Default::default(),
            rollouts,
            cluster_writers,
            rollout_writers,
            servers,
            _metrics_server,
            _requests,
        })
    }

    /// Runs one turn of the daemon, and then updates the objects. It can be cancelled while it waits.
    pub async fn turn(&mut self) -> Result<Pass, store::Error> {
        let (turn, objects_changed) = tokio::select! {
            turn = self.daemon.next_pass() => (turn?, false),
            Ok(()) = self.changes.changed() => {
                // Rollouts are read first, so that none is known before all the clusters that it could match.
                let rollouts = self.read_rollouts();
                let clusters = self.read_clusters();
                (self.daemon.run_pass(Some(Input::Declared(clusters, rollouts)))?, true)
            }
        };
        for (record, sentence) in &turn.records {
            self.publish(record, sentence);
        }
        if objects_changed || !turn.records.is_empty() {
            self.reconcile_rollouts();
        }
        for key in &turn.clusters {
            cluster_span(key).in_scope(|| self.reconcile(key));
        }
        self.probes.heartbeat(None);
        Ok(turn)
    }

    pub async fn stop(self) -> Result<Pass, store::Error> {
        let (last_notices, turn) = (self.servers.close(), self.daemon.stop());
        last_notices.await;
        turn
    }

    /// What is now declared of each cluster whose objects have changed, or have never been read.
    fn read_clusters(&mut self) -> BTreeMap<String, Option<Declared>> {
        let unread = self.daemon.state().mentioned_clusters().filter(|key| !self.clusters.contains_key(*key));
        let keys: BTreeSet<String> =
            unread.map(str::to_owned).chain(self.host.cache.take_changed()).collect();
        let mut news = BTreeMap::new();
        for key in keys {
            let _span = cluster_span(&key).entered();
            let Some(mut objects) = self.host.cache.cluster_objects(&self.host.settings, &key) else {
                continue;
            };
            if let Some(cluster) = &objects.cluster {
                let old = self.clusters.get(&key).and_then(|old| old.cluster.as_ref());
                self.warn_if_foreign(&key, old.map(|old| &old.object.meta), &cluster.object.meta);
            }
            let wanted = objects.valid_spec().map(|spec| spec.data_objects()).unwrap_or_default();
            let referenced =
                self.references.follow(&self.host.client, &self.host.cache.changes, &key, wanted);
            let schematics = objects.resolve_schematics(&referenced);
            news.insert(key.clone(), declared(&objects, &referenced, schematics));
            self.clusters.insert(key, objects);
        }
        news
    }

    /// What is declared of every rollout, except in the namespaces that are not fully listed yet.
    fn read_rollouts(&mut self) -> BTreeMap<String, Option<DeclaredRollout>> {
        let InCluster { cache, settings, .. } = &*self.host;
        let (listed, unlisted): (Vec<_>, Vec<_>) = settings
            .namespaces
            .iter()
            .map(String::as_str)
            .partition(|namespace| cache.unlisted(namespace).is_empty());
        let rollouts: BTreeMap<_, _> =
            listed.iter().flat_map(|namespace| cache.rollouts(namespace)).collect();
        let mut declared = BTreeMap::new();
        for (key, rollout) in &rollouts {
            self.warn_if_foreign(
                key,
                self.rollouts.get(key).map(|old| &old.object.meta),
                &rollout.object.meta,
            );
            declared.extend(rollout.declared(settings).map(|rollout| (key.clone(), rollout)));
        }
        self.rollouts = rollouts;
        or_deleted(
            declared,
            self.daemon.state().rollout_names().filter(|key| !unlisted.contains(&split_key(key).0)),
        )
    }

    /// Warns once that another operator has an object.
    fn warn_if_foreign(&self, key: &str, old: Option<&Meta>, new: &Meta) {
        let settings = &self.host.settings;
        let claim = settings.claim(new);
        if let Claim::Foreign(other) = &claim
            && old.is_none_or(|old| settings.claim(old) != claim)
        {
            let advice = settings.handover_advice(other);
            tracing::warn!("{} {key}: {advice}", new.kind.name());
            self.events.publish(key, new, EventType::Warning, "AnotherOperator", &advice);
        }
    }

    fn publish(&self, record: &Record, sentence: &str) {
        let _span = record.cluster.as_deref().map(|key| cluster_span(key).entered());
        let severity = if record.event.is_bad_news() { EventType::Warning } else { EventType::Normal };
        for (kind, key) in event_subjects(record) {
            if let Some(object) = self.host.cache.get(kind, &key) {
                self.events.publish(&key, &object, severity, record.event.kind(), sentence);
            }
        }
    }

    fn reconcile_rollouts(&mut self) {
        let (statuses, InCluster { client, settings, .. }) = (self.daemon.state().rollouts(), &*self.host);
        for namespace in &settings.namespaces {
            let _span = info_span!("rollouts", namespace).entered();
            let rollouts = self.rollouts.iter().filter(|(key, _)| split_key(key).0 == namespace);
            let writes =
                rollouts.filter_map(|(key, rollout)| rollout.write(statuses.get(key), settings, now()));
            let writer = self.rollout_writers.entry(namespace.clone());
            writer.or_insert_with(|| Writer::start(client, namespace)).set(writes.collect());
        }
    }

    fn reconcile(&mut self, key: &str) {
        let (state, decision) = (self.daemon.state(), self.daemon.decisions().get(key));
        let status = state.cluster_status(key, decision.or(Some(&Default::default())));
        let Some(objects) = self.clusters.get(key) else { return };
        let reconciler = Reconciler {
            settings: &self.host.settings,
            state,
            head: self.daemon.anchor(),
            key,
            decision,
            objects,
            live_jobs: jobs::live(&self.host.cache, key),
            imported: objects.wants_import().then(|| self.daemon.import(key)).flatten(),
            now: now(),
        };
        if let Some(AnnotatedOrder { order, by, id }) = reconciler.order() {
            // Nobody waits for the answer. The next turn finds the order in the state, and removes the annotation.
            self.daemon.handle().order_once(key.into(), order, by, id);
        }
        let writes = reconciler.writes();
        if writes.is_empty() && objects.cluster.is_none() && status.is_none() {
            self.cluster_writers.remove(key);
            self.clusters.remove(key);
        } else {
            let writer = self.cluster_writers.entry(key.to_owned());
            writer.or_insert_with(|| Writer::start(&self.host.client, split_key(key).0)).set(writes);
        }
    }
}

fn cluster_span(key: &str) -> Span {
    info_span!("cluster", cluster = %key)
}

fn declared(
    objects: &ClusterObjects,
    referenced: &ReferencedObjects,
    schematics: Schematics,
) -> Option<Declared> {
    let parsed = objects.declared_cluster()?;
    let cluster = &parsed.object.meta;
    Some(Declared {
        declaration: objects.declaration(),
        is_refused: parsed.spec.is_err(),
        labels: cluster.labels.clone(),
        config: objects.config_texts(referenced),
        schematics,
        by: last_author([cluster]),
        revision: cluster.revision(),
        config_by: objects.config_author(referenced),
        authors: objects.authors(),
        anchor: Some(objects.anchor()),
        warnings: objects.warnings(),
    })
}
