//! `/metrics`, for Prometheus. The gauges are made from the daemon's status at each scrape, so none can be stale.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use driftlog_engine::{
    report::{ClusterStatus, HUMAN_INTERVENTION_REQUIRED, Phase, SignalState, Truth},
    state::NodeState,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::sync::Mutex;

use crate::daemon::{DaemonHandle, Labels, Status, labels};

const GAUGES: [(&str, &str); 11] = [
    ("drifted_nodes", "Nodes that differ from the spec, by kind of drift"),
    ("holds", "Waits, by reason"),
    ("overdue_holds", "Waits that have outlasted nodeTimeout, by reason"),
    ("human_intervention_required", "1 while driftlog has stopped and needs a person"),
    ("ready", "1 while the cluster is seen to be in sync and healthy"),
    ("paused", "1 while the cluster is paused, by an order or by its spec"),
    ("nodes", "Nodes, by health and Talos release"),
    ("nodes_in_flight", "Nodes that an operation is working on"),
    ("degraded_nodes", "Nodes that answer but are not healthy"),
    ("pki_expiry_timestamp_seconds", "When the first of driftlog's client certificates expires"),
    ("certificate_expiry_timestamp_seconds", "When the Talos client certificate expires"),
];

/// It can be served before there is a daemon, and then has only `driftlog_up 0`.
#[derive(Clone, Default)]
pub(crate) struct MetricsPage {
    daemon: Arc<OnceLock<DaemonHandle>>,
    /// A scrape needs no token and makes work for the daemon's loop, so only one runs at a time.
    scraping: Arc<Mutex<()>>,
}

impl MetricsPage {
    pub fn show(&self, daemon: DaemonHandle) {
        _ = self.daemon.set(daemon);
    }

    pub fn router(&self) -> Router {
        Router::new().route("/metrics", get(scrape)).with_state(self.clone())
    }

    fn text(&self) -> String {
        let mut registry = Registry::with_prefix("driftlog");
        let status = self.daemon.get().and_then(|daemon| {
            daemon.counters.register(&mut registry);
            daemon.status().ok()
        });
        let up = Gauge::<i64>::default();
        up.set(status.is_some().into());
        registry.register("up", "1 while the log is open and the daemon's loop answers", up);
        status.iter().for_each(|status| register_gauges(&mut registry, status));
        let mut text = String::new();
        _ = encode(&mut text, &registry);
        text
    }
}

async fn scrape(State(page): State<MetricsPage>) -> impl IntoResponse {
    let turn = page.scraping.clone().lock_owned().await;
    let text = tokio::task::spawn_blocking(move || (page.text(), turn).0).await.unwrap_or_default();
    ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

fn register_gauges(registry: &mut Registry, status: &Status) {
    let gauges = BTreeMap::from(GAUGES.map(|(name, help)| {
        let family = Family::<Labels, Gauge>::default();
        registry.register(name, help, family.clone());
        (name, family)
    }));
    let add = |name: &str, labels: Labels, value: i64| _ = gauges[name].get_or_create(&labels).inc_by(value);
    for (key, cluster) in &status.overview.clusters {
        add_cluster(key, cluster, add);
    }
    for (key, expiry) in &status.certificate_expiry {
        add("certificate_expiry_timestamp_seconds", labels(key, []), expiry.timestamp());
    }
}

fn add_cluster(key: &str, status: &ClusterStatus, add: impl Fn(&str, Labels, i64)) {
    let is = |kind| i64::from(status.condition(kind).is_some_and(|found| found.status == Truth::True));
    add("ready", labels(key, []), is("Ready"));
    add("human_intervention_required", labels(key, []), is(HUMAN_INTERVENTION_REQUIRED));
    add("paused", labels(key, []), status.paused.into());
    if let Some(expiry) = status.pki_expiry_date {
        add("pki_expiry_timestamp_seconds", labels(key, []), expiry.timestamp());
    }
    let degraded = status.nodes.values().filter(|node| node.state == NodeState::Degraded);
    add("degraded_nodes", labels(key, []), degraded.count() as i64);
    let open = status.operations.values().filter(|operation| operation.finished.is_none());
    let in_flight = open
        .flat_map(|operation| &operation.nodes)
        .filter(|node| node.phase == Phase::Running && status.nodes.contains_key(&node.name));
    add("nodes_in_flight", labels(key, []), in_flight.count() as i64);
    for signal in status.signals.values() {
        let open = if signal.state == SignalState::Confirmed { 0 } else { signal.remaining.len() as i64 };
        add("drifted_nodes", labels(key, [("kind", signal.drift.to_string())]), open);
    }
    for held in status.holds.iter().filter(|held| !held.hold.is_routine()) {
        let reason = labels(key, [("reason", held.hold.reason())]);
        add("holds", reason.clone(), 1);
        add("overdue_holds", reason, i64::from(held.overdue));
    }
    for node in status.nodes.values() {
        let talos = node.talos.as_ref().map(ToString::to_string).unwrap_or_default();
        add("nodes", labels(key, [("health", node.health.to_string()), ("talos", talos)]), 1);
    }
}
