//! Publishes the log's records as Kubernetes events, for `kubectl describe`. Unlike records, these may be lost.

use std::time::Duration;

use driftlog_engine::{
    log::shortened_message,
    report::operator::{Meta, split_key},
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use super::objects::api_resource;
use crate::{backoff::Backoff, clients::kubernetes::call, suggestions};

/// It is enough to bridge the reboot of the only API server.
const QUEUE: usize = 512;
const MAX_NOTE_BYTES: usize = 1024;

pub(super) struct Events {
    queue: mpsc::Sender<(Event, ObjectReference, Span)>,
    _task: AbortOnDropHandle<()>,
}

impl Events {
    pub fn start(client: Client) -> Self {
        let (queue, mut waiting) = mpsc::channel(QUEUE);
        let task = tokio::spawn(async move {
            while let Some((event, regarding, span)) = waiting.recv().await {
                send(&client, event, regarding).instrument(span).await;
            }
        });
        Self { queue, _task: AbortOnDropHandle::new(task) }
    }

    /// `object` is in the namespace of `key`.
    pub fn publish(&self, key: &str, object: &Meta, type_: EventType, reason: &str, note: &str) {
        let regarding = ObjectReference {
            api_version: Some(api_resource(object.kind).api_version),
            kind: Some(object.kind.name().into()),
            namespace: Some(split_key(key).0.into()),
            name: Some(object.name.clone()),
            uid: Some(object.uid.clone()),
            ..Default::default()
        };
        let note = suggestions::complete(Some(key), note);
        let note = Some(shortened_message(&note, MAX_NOTE_BYTES));
        let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        _ = self.queue.try_send((event, regarding, Span::current()));
    }
}

async fn send(client: &Client, event: Event, regarding: ObjectReference) {
    let reporter = Reporter { controller: "driftlog.dev/operator".into(), instance: Some("driftlog".into()) };
    // A recorder merges events that have the same reason, and keeps only the first note. So each gets a new one.
    let recorder = Recorder::new(client.clone(), reporter);
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
    while call(recorder.publish(&event, &regarding)).await.is_err_and(|error| error.code().is_none()) {
        backoff.wait().await;
    }
}
