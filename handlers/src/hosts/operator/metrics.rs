//! Prometheus metrics and the probes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use driftlog_engine::{
    log::{Event, Record},
    model::{NodeId, Time},
    report::{ClusterStatus, HUMAN_INTERVENTION_REQUIRED, SignalState, Truth},
    state::NodeState,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use super::kinds::split_key;

/// The loop comes round at least twice in this time, even with nothing to do.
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
    /// What each cluster has set, so that it can be taken back.
    set: BTreeMap<String, Vec<(&'static str, Labels)>>,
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
        registry.register(
            "step_duration_seconds",
            "How long the attempts that succeeded took",
            step_seconds.clone(),
        );
        registry.register("step_failures", "Attempts that failed", step_failures.clone());
        let up = Gauge::<i64>::default();
        up.set(1);
        registry.register("up", "Always 1, so that its absence can be alerted on", up);
        let (set, steps_started, unready) = (BTreeMap::new(), BTreeMap::new(), Some("starting".into()));
        let inner = Inner {
            registry,
            gauges: gauges.into(),
            set,
            step_seconds,
            step_failures,
            steps_started,
            heartbeat: Instant::now(),
            unready,
        };
        Self(Arc::new(Mutex::new(inner)))
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn heartbeat(&self, unready: Option<String>) {
        let mut inner = self.inner();
        (inner.heartbeat, inner.unready) = (Instant::now(), unready);
    }

    pub fn count(&self, record: &Record) {
        let (Some(key), Some((_, node))) = (&record.cluster, record.event.subject()) else { return };
        let (mut inner, attempt) = (self.inner(), (key.clone(), node.clone()));
        match &record.event {
            Event::StepStarted { .. } => _ = inner.steps_started.insert(attempt, record.time),
            Event::StepSucceeded { step, .. } => {
                if let Some(started) = inner.steps_started.remove(&attempt) {
                    inner
                        .step_seconds
                        .get_or_create(&labels(key, [("step", step.name())]))
                        .observe((record.time - started).as_seconds_f64());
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
        let mut values: Vec<(&'static str, Labels, i64)> = Vec::new();
        if let Some(status) = status {
            let is = |kind: &str| {
                i64::from(status.condition(kind).is_some_and(|condition| condition.status == Truth::True))
            };
            values.push(("ready", labels(key, []), is("Ready")));
            values.push(("human_intervention_required", labels(key, []), is(HUMAN_INTERVENTION_REQUIRED)));
            values.extend(
                certificate_expiry.map(|expiry| {
                    ("certificate_expiry_timestamp_seconds", labels(key, []), expiry.timestamp())
                }),
            );
            values.extend(
                status
                    .pki_expiry_date
                    .map(|expiry| ("pki_expiry_timestamp_seconds", labels(key, []), expiry.timestamp())),
            );
            values.push((
                "degraded_nodes",
                labels(key, []),
                status.nodes.values().filter(|node| node.state == NodeState::Degraded).count() as i64,
            ));
            for signal in status.signals.values() {
                let open =
                    if signal.state == SignalState::Confirmed { 0 } else { signal.remaining.len() as i64 };
                values.push(("drifted_nodes", labels(key, [("kind", signal.drift.to_string())]), open));
            }
            for held in status.holds.iter().filter(|held| !held.hold.is_routine()) {
                let reason = labels(key, [("reason", held.hold.reason())]);
                values.extend([
                    ("holds", reason.clone(), 1),
                    ("overdue_holds", reason, i64::from(held.overdue)),
                ]);
            }
            for node in status.nodes.values() {
                let talos = node.talos.as_ref().map(ToString::to_string).unwrap_or_default();
                values.push((
                    "nodes",
                    labels(key, [("health", node.health.to_string()), ("talos", talos)]),
                    1,
                ));
            }
        }
        let mut inner = self.inner();
        for (name, labels) in inner.set.remove(key).unwrap_or_default() {
            inner.gauges[name].remove(&labels);
        }
        for (name, labels, value) in values {
            inner.gauges[name].get_or_create(&labels).inc_by(value);
            inner.set.entry(key.to_owned()).or_default().push((name, labels));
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
            // Only what a restart can cure. A restart for one cluster's trouble would disturb all the others.
            .route("/livez", get(alive))
            .route("/readyz", get(ready))
            .with_state(self.clone())
    }
}
