//! Carries out the engine's writes on the operator's own API server.

use std::time::Duration;

use driftlog_engine::report::operator::{Change, FIELD_MANAGER, Lenient, Write};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::Instrument;

use super::objects::{CustomObject, api, api_resource, labelled, owned_by, secret_with};
use crate::{
    backoff::Backoff,
    clients::kubernetes::{ApiError, call},
};

/// A write that is still wanted after this long did not show in its watch, or was undone at once.
const REPEAT_AFTER: Duration = Duration::from_secs(2);

pub(super) async fn send(client: &Client, namespace: &str, write: &Write) -> Result<(), ApiError> {
    let Write { kind, name, resource_version, change } = write;
    let (api, field_manager) = (api(client, namespace, *kind), Some(FIELD_MANAGER.to_owned()));
    let creating = PostParams { field_manager: field_manager.clone(), dry_run: false };
    let mut patch: Value = match change {
        Change::Create { owner, spec } => {
            let object = CustomObject::new(
                name,
                &api_resource(*kind),
                Lenient { json: spec.clone(), ..Default::default() },
            );
            return call(api.create(&creating, &CustomObject { metadata: owned_by(owner, name), ..object }))
                .await
                .map(drop);
        }
        Change::CreateSecret { labels, machine_config } => {
            let secret = secret_with(labelled(name, labels.clone()), machine_config);
            return call(Api::<Secret>::namespaced(client.clone(), namespace).create(&creating, &secret))
                .await
                .map(drop);
        }
        Change::Delete { uid } => {
            let unchanged =
                Preconditions { uid: Some(uid.clone()), resource_version: resource_version.clone() };
            return call(api.delete_opt(name, &DeleteParams::background().preconditions(unchanged)))
                .await
                .map(drop);
        }
        Change::Adopt { owner } => json!({"metadata": owned_by(owner, name)}),
        Change::RemoveOwners => json!({"metadata": {"ownerReferences": null}}),
        Change::Metadata { labels, annotations } => {
            json!({"metadata": {"labels": labels, "annotations": annotations}})
        }
        Change::Finalizers(finalizers) => json!({"metadata": {"finalizers": finalizers}}),
        Change::Spec(spec) => json!({"spec": spec}),
        Change::Status(status) => json!({"status": status}),
    };
    patch["metadata"]["resourceVersion"] = json!(resource_version);
    let (params, patch) = (PatchParams { field_manager, ..Default::default() }, Patch::Merge(patch));
    match change {
        Change::Status(_) => call(api.patch_status(name, &params, &patch)).await.map(drop),
        _ => call(api.patch(name, &params, &patch)).await.map(drop),
    }
}

/// A task that carries out the latest list of writes. Each cluster has one, so that a slow write holds up no other.
pub(super) struct Writer(watch::Sender<Vec<Write>>);

impl Writer {
    /// The task keeps the caller's span, and ends when the writer is dropped.
    pub fn start(client: &Client, namespace: &str) -> Self {
        let (sender, lists) = watch::channel(Vec::new());
        tokio::spawn(keep_writing(client.clone(), namespace.to_owned(), lists).in_current_span());
        Self(sender)
    }

    pub fn set(&self, writes: Vec<Write>) {
        self.0.send_if_modified(|list| std::mem::replace(list, writes) != *list);
    }
}

async fn keep_writing(client: Client, namespace: String, mut lists: watch::Receiver<Vec<Write>>) {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    let (mut last_error, mut sent) = (None, Vec::new());
    loop {
        let list = lists.borrow_and_update().clone();
        sent.retain(|write| list.contains(write));
        for write in &list {
            if sent.contains(write) {
                continue;
            }
            match send(&client, &namespace, write).await {
                // After a 404 or a 409 the object has changed, and its watch will bring a new list.
                Err(error) if !matches!(error.code(), Some(404 | 409)) => {
                    let message =
                        format!("cannot write {} {namespace}/{}: {error}", write.kind.name(), write.name);
                    if last_error.replace(message.clone()) != last_error {
                        tracing::warn!("{message}");
                    }
                }
                _ => sent.push(write.clone()),
            }
        }
        let delay = if sent.len() < list.len() {
            backoff.delay()
        } else {
            backoff.reset();
            REPEAT_AFTER
        };
        tokio::select! {
            changed = lists.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(delay), if !list.is_empty() => sent.clear(),
        }
    }
}
