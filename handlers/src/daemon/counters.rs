//! The Prometheus counters of a daemon. They begin at zero with each start.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use driftlog_engine::{
    log::{Event, Record},
    model::{NodeId, Time},
    report::operator::split_key,
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::files::lock;

pub(crate) type Labels = Vec<(&'static str, String)>;

/// Clones count together.
#[derive(Clone)]
pub(crate) struct Counters {
    step_seconds: Family<Labels, Histogram>,
    step_failures: Family<Labels, Counter>,
    steps_started: Arc<Mutex<BTreeMap<(String, NodeId), Time>>>,
    pub notices_delivered: Counter,
    pub notices_refused: Counter,
    pub notice_retries: Counter,
    pub silence_failures: Counter,
}

/// The labels of the cluster `key`, and `more`. A cluster from a file has an empty namespace.
pub(crate) fn labels<const N: usize>(key: &str, more: [(&'static str, String); N]) -> Labels {
    let (namespace, cluster) = split_key(key);
    [("namespace", namespace.to_owned()), ("cluster", cluster.to_owned())].into_iter().chain(more).collect()
}

impl Default for Counters {
    fn default() -> Self {
        let buckets: fn() -> Histogram =
            || Histogram::new([1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1200.0]);
        Self {
            step_seconds: Family::new_with_constructor(buckets),
            step_failures: Family::default(),
            steps_started: Arc::default(),
            notices_delivered: Counter::default(),
            notices_refused: Counter::default(),
            notice_retries: Counter::default(),
            silence_failures: Counter::default(),
        }
    }
}

impl Counters {
    pub fn register(&self, registry: &mut Registry) {
        let help = "How long the attempts that succeeded took";
        registry.register("step_duration_seconds", help, self.step_seconds.clone());
        registry.register("step_failures", "Attempts that failed", self.step_failures.clone());
        for (name, help, counter) in [
            ("notices_delivered", "Notices that the webhook accepted", &self.notices_delivered),
            ("notices_refused", "Notices that the webhook refused, and are lost", &self.notices_refused),
            ("notice_retries", "Calls to the webhook that failed, and are made again", &self.notice_retries),
            ("silence_failures", "Times that a silence could not be written", &self.silence_failures),
        ] {
            registry.register(name, help, counter.clone());
        }
    }

    pub(super) fn count(&self, record: &Record) {
        let (Some(key), Some((_, node))) = (&record.cluster, record.event.subject()) else { return };
        let (mut started, attempt) = (lock(&self.steps_started), (key.clone(), node.clone()));
        match &record.event {
            Event::StepStarted { step, .. } => {
                // Prometheus sees no increase in a series whose first sample is already 1.
                let step = labels(key, [("step", step.name())]);
                drop(self.step_failures.get_or_create(&step));
                drop(self.step_seconds.get_or_create(&step));
                started.insert(attempt, record.time);
            }
            Event::StepSucceeded { step, .. } => {
                if let Some(started) = started.remove(&attempt) {
                    let seconds = (record.time - started).as_seconds_f64();
                    self.step_seconds.get_or_create(&labels(key, [("step", step.name())])).observe(seconds);
                }
            }
            Event::StepFailed { step, .. } => {
                started.remove(&attempt);
                self.step_failures.get_or_create(&labels(key, [("step", step.name())])).inc();
            }
            _ => {}
        }
    }
}
