//! Prometheus metrics, and the answers to the kubelet's probes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use driftlog_engine::{
    log::{Event, Record},
    model::{NodeId, Time},
    report::{ClusterStatus, HUMAN_INTERVENTION_REQUIRED, SignalState, Truth, operator::split_key},
    state::NodeState,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

/// The daemon has at least two turns in this time, even with nothing to do.
const STUCK_AFTER: Duration = Duration::from_secs(90);

type Labels = Vec<(&'static str, String)>;

const GAUGES: [(&str, &str); 9] = [
    ("drifted_nodes", "Nodes that differ from the spec, by kind of drift"),
    ("holds", "Waits, by reason"),
    ("overdue_holds", "Waits that have outlasted nodeTimeout, by reason"),
    ("human_intervention_required", "1 while driftlog has stopped and needs a person"),
    ("ready", "1 while the cluster is seen to be in sync and healthy"),
    ("nodes", "Nodes, by health and Talos release"),
    ("degraded_nodes", "Nodes that answer but are not healthy"),
    ("pki_expiry_timestamp_seconds", "When the first of driftlog's client certificates expires"),
    ("certificate_expiry_timestamp_seconds", "When the Talos client certificate expires"),
];

#[derive(Clone)]
pub(super) struct Metrics(Arc<Mutex<Inner>>);

struct Inner {
    registry: Registry,
    gauges: BTreeMap<&'static str, Family<Labels, Gauge>>,
    /// The series that each cluster has now, so that they can be removed.
    series: BTreeMap<String, Vec<(&'static str, Labels)>>,
    step_seconds: Family<Labels, Histogram>,
    step_failures: Family<Labels, Counter>,
    steps_started: BTreeMap<(String, NodeId), Time>,
    heartbeat: Instant,
    /// Why the log cannot be opened.
    unready: Option<String>,
}

fn labels<const N: usize>(key: &str, more: [(&'static str, String); N]) -> Labels {
    let (namespace, cluster) = split_key(key);
    [("namespace", namespace.to_owned()), ("cluster", cluster.to_owned())].into_iter().chain(more).collect()
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("driftlog");
        let gauges = GAUGES.map(|(name, help)| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            (name, family)
        });
        let buckets: fn() -> Histogram =
            || Histogram::new([1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0]);
        let (step_seconds, step_failures) = (Family::new_with_constructor(buckets), Family::default());
        let help = "How long the attempts that succeeded took";
        registry.register("step_duration_seconds", help, step_seconds.clone());
        registry.register("step_failures", "Attempts that failed", step_failures.clone());
        let up = Gauge::<i64>::default();
        up.set(1);
        registry.register("up", "Always 1, so that its absence can be alerted on", up);

        let inner = Inner {
            registry,
            gauges: gauges.into(),
            series: BTreeMap::new(),
            step_seconds,
            step_failures,
            steps_started: BTreeMap::new(),
            heartbeat: Instant::now(),
            unready: Some("starting".into()),
        };
        Self(Arc::new(Mutex::new(inner)))
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn heartbeat(&self, unready: Option<String>) {
        let mut inner = self.inner();
        inner.heartbeat = Instant::now();
        inner.unready = unready;
    }

    pub fn count(&self, record: &Record) {
        let (Some(key), Some((_, node))) = (&record.cluster, record.event.subject()) else { return };
        let (mut inner, attempt) = (self.inner(), (key.clone(), node.clone()));
        match &record.event {
            Event::StepStarted { .. } => _ = inner.steps_started.insert(attempt, record.time),
            Event::StepSucceeded { step, .. } => {
                if let Some(started) = inner.steps_started.remove(&attempt) {
                    let seconds = (record.time - started).as_seconds_f64();
                    inner.step_seconds.get_or_create(&labels(key, [("step", step.name())])).observe(seconds);
                }
            }
            Event::StepFailed { step, .. } => {
                inner.steps_started.remove(&attempt);
                inner.step_failures.get_or_create(&labels(key, [("step", step.name())])).inc();
            }
            _ => {}
        }
    }

    /// `None` takes a deleted cluster's gauges away.
    pub fn show(&self, key: &str, status: Option<&ClusterStatus>, certificate_expiry: Option<Time>) {
        let Inner { gauges, series, .. } = &mut *self.inner();
        for (name, labels) in series.remove(key).unwrap_or_default() {
            gauges[name].remove(&labels);
        }
        let Some(status) = status else { return };
        let mut add = |name: &'static str, labels: Labels, value: i64| {
            gauges[name].get_or_create(&labels).inc_by(value);
            series.entry(key.to_owned()).or_default().push((name, labels));
        };
        let is = |kind| i64::from(status.condition(kind).is_some_and(|found| found.status == Truth::True));
        add("ready", labels(key, []), is("Ready"));
        add("human_intervention_required", labels(key, []), is(HUMAN_INTERVENTION_REQUIRED));
        if let Some(expiry) = certificate_expiry {
            add("certificate_expiry_timestamp_seconds", labels(key, []), expiry.timestamp());
        }
        if let Some(expiry) = status.pki_expiry_date {
            add("pki_expiry_timestamp_seconds", labels(key, []), expiry.timestamp());
        }
        let degraded = status.nodes.values().filter(|node| node.state == NodeState::Degraded);
        add("degraded_nodes", labels(key, []), degraded.count() as i64);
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

    pub fn router(&self) -> Router {
        let metrics = async |State(metrics): State<Self>| {
            let mut text = String::new();
            _ = encode(&mut text, &metrics.inner().registry);
            ([("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        };
        let alive =
            async |State(metrics): State<Self>| match metrics.inner().heartbeat.elapsed() < STUCK_AFTER {
                true => StatusCode::OK,
                false => StatusCode::SERVICE_UNAVAILABLE,
            };
        let ready = async |State(metrics): State<Self>| match metrics.inner().unready.clone() {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
            None => (StatusCode::OK, String::new()),
        };
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(crate::server::healthz))
            // It fails only for what a restart can cure. A restart for one cluster would disturb all the others.
            .route("/livez", get(alive))
            .route("/readyz", get(ready))
            .with_state(self.clone())
    }
}
