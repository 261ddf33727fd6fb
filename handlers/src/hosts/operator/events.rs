//! The log's story as Kubernetes events, for `kubectl describe`. The log is the record; these may be lost.

use std::time::Duration;

use driftlog_engine::{
    log::{Event, Record},
    model::{Time, bounded_name},
};
use k8s_openapi::api::events::v1::Event as KubernetesEvent;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PostParams},
};
use serde_json::json;
use tokio::sync::mpsc;

use super::{
    cache::Cache,
    kinds::{Kind, split_key},
};
use crate::{backoff::Backoff, clients::kubernetes::call};

/// Enough to bridge the reboot of the only API server.
pub(super) const QUEUE: usize = 512;
const MAX_NOTE_BYTES: usize = 1024;

fn is_told(event: &Event) -> bool {
    let is_noise = matches!(
        event,
        Event::StepStarted { .. }
            | Event::StepSucceeded { .. }
            | Event::StepSkipped { .. }
            | Event::NodeObserved { .. }
            | Event::NodeHealthChanged { .. }
            | Event::InstallConfirmed { .. }
            | Event::DriftChanged { .. }
            | Event::KubernetesPinned { .. }
            | Event::SignalDeleted { .. }
    );
    !is_noise && (event.is_bad_news() || !matches!(event, Event::AccessObserved { .. }))
}

/// An event on the cluster, and one on the operation if the record is about one.
pub(super) fn tell(cache: &Cache, log_id: &str, record: &Record, sentence: &str) -> Vec<KubernetesEvent> {
    let Some((namespace, cluster)) =
        record.cluster.as_deref().filter(|_| is_told(&record.event)).map(split_key)
    else {
        return Vec::new();
    };
    let operation = match &record.event {
        Event::OperationPlanned { operation, .. } | Event::OperationFinished { operation, .. } => {
            Some(operation.as_str())
        }
        other => other.subject().and_then(|(operation, _)| operation),
    };
    let subjects =
        Kind::operations().filter_map(|kind| Some((kind, operation?))).chain([(Kind::TalosCluster, cluster)]);
    let news =
        News { time: record.time, is_bad: record.event.is_bad_news(), reason: record.event.kind(), sentence };
    let told = |(kind, name)| {
        news.about(kind, &*cache.get(namespace, kind, name)?, &format!("{log_id:.8}-{}", record.seq))
    };
    subjects.filter_map(told).collect()
}

pub(super) struct News<'a> {
    pub time: Time,
    pub is_bad: bool,
    pub reason: &'a str,
    pub sentence: &'a str,
}

impl News<'_> {
    pub fn about(&self, kind: Kind, object: &DynamicObject, id: &str) -> Option<KubernetesEvent> {
        let (name, namespace) = (object.name_any(), object.namespace());
        let event = json!({
            "metadata": {"name": bounded_name(&name, &format!("{id}-{}", Kind::watched().position(|other| other == kind).unwrap_or_default())), "namespace": namespace},
            "eventTime": self.time.format("%Y-%m-%dT%H:%M:%S%.6fZ").to_string(),
            "reportingController": "driftlog.dev/operator",
            "reportingInstance": "driftlog",
            "type": if self.is_bad { "Warning" } else { "Normal" },
            "action": "Reconcile",
            "reason": self.reason,
            "note": self.sentence[..self.sentence.floor_char_boundary(MAX_NOTE_BYTES)],
            "regarding": {"apiVersion": kind.resource().api_version, "kind": kind.name(), "namespace": namespace, "name": name, "uid": object.uid()},
        });
        serde_json::from_value(event).ok()
    }
}

pub(super) async fn keep_sending(client: Client, mut queue: mpsc::Receiver<KubernetesEvent>) {
    while let Some(event) = queue.recv().await {
        let events =
            Api::<KubernetesEvent>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
        while call(events.create(&PostParams::default(), &event))
            .await
            .is_err_and(|error| error.code().is_none())
        {
            backoff.wait().await;
        }
    }
}
