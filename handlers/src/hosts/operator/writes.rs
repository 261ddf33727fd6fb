//! Writes to the operator's own API server, each on condition that the object is as it was seen.

use std::time::Duration;

use driftlog_engine::log::Order;
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::kinds::{FINALIZER, Kind, split_key};
use crate::{
    backoff::Backoff,
    clients::kubernetes::{ApiError, call},
    daemon::DaemonHandle,
};

#[derive(Clone, PartialEq)]
pub(super) struct Write {
    kind: Kind,
    name: String,
    change: Change,
    /// Given once the write has succeeded, so that a crash can lose it but never repeat it.
    order: Option<(Order, &'static str)>,
}

#[derive(Clone, PartialEq)]
enum Change {
    Create(Value),
    Patch(Value),
    PatchStatus(Value),
    Delete { uid: Option<String> },
}

impl Write {
    fn new(kind: Kind, object: &DynamicObject, change: Change) -> Self {
        Self { kind, name: object.name_any(), change, order: None }
    }

    pub fn create(kind: Kind, mut object: Value) -> Self {
        (object["apiVersion"], object["kind"]) = (json!(kind.resource().api_version), json!(kind.name()));
        Self {
            kind,
            name: object["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
            change: Change::Create(object),
            order: None,
        }
    }

    pub fn patch(kind: Kind, object: &DynamicObject, patch: Value) -> Self {
        Self::new(kind, object, Change::Patch(if_unchanged(object, patch)))
    }

    /// `None` if the object already has that status.
    pub fn status(kind: Kind, object: &DynamicObject, status: &Value) -> Option<Self> {
        let patch = merge_patch(&object.data["status"], status)?;
        Some(Self::new(kind, object, Change::PatchStatus(if_unchanged(object, json!({"status": patch})))))
    }

    pub fn delete(kind: Kind, object: &DynamicObject) -> Option<Self> {
        object
            .metadata
            .deletion_timestamp
            .is_none()
            .then(|| Self::new(kind, object, Change::Delete { uid: object.uid() }))
    }

    /// `None` if the cluster is already as wanted.
    pub fn finalizer(cluster: &DynamicObject, wanted: bool) -> Option<Self> {
        let others =
            cluster.finalizers().iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(FINALIZER)).collect();
        (finalizers.len() != cluster.finalizers().len()).then(|| {
            Self::patch(Kind::TalosCluster, cluster, json!({"metadata": {"finalizers": finalizers}}))
        })
    }

    pub fn take_order(cluster: &DynamicObject, (order, annotation): (Order, &'static str)) -> Self {
        Self {
            order: Some((order, annotation)),
            ..Self::patch(
                Kind::TalosCluster,
                cluster,
                json!({"metadata": {"annotations": {annotation: null}}}),
            )
        }
    }

    pub async fn send(&self, client: &Client, namespace: &str) -> Result<(), ApiError> {
        let (api, manager) = (self.kind.api(client, namespace), Some("driftlog".to_owned()));
        let patching = PatchParams { field_manager: manager.clone(), ..PatchParams::default() };
        match &self.change {
            Change::Create(object) => {
                let object = serde_json::from_value(object.clone())
                    .map_err(|error| ApiError::Lost(Box::new(kube::Error::SerdeError(error))))?;
                call(api.create(&PostParams { field_manager: manager, dry_run: false }, &object))
                    .await
                    .map(drop)
            }
            Change::Patch(patch) => {
                call(api.patch(&self.name, &patching, &Patch::Merge(patch))).await.map(drop)
            }
            Change::PatchStatus(patch) => {
                call(api.patch_status(&self.name, &patching, &Patch::Merge(patch))).await.map(drop)
            }
            Change::Delete { uid } => {
                let params = DeleteParams::background()
                    .preconditions(Preconditions { uid: uid.clone(), resource_version: None });
                call(api.delete(&self.name, &params)).await.map(drop)
            }
        }
    }
}

fn if_unchanged(object: &DynamicObject, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    patch
}

/// The JSON merge patch that turns `from` into `to`, if they differ.
pub(super) fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (from, to) else {
        return (from != to).then(|| to.clone());
    };
    let changed = new.iter().filter_map(|(key, value)| Some((key.clone(), merge_patch(&from[key], value)?)));
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    Some(changed.chain(removed).collect::<serde_json::Map<_, _>>())
        .filter(|patch| !patch.is_empty())
        .map(Value::Object)
}

/// Carries out one cluster's latest list of writes, so that a slow or refused one holds up no other cluster.
pub(super) async fn keep_writing(
    client: Client,
    key: String,
    mut lists: watch::Receiver<Vec<Write>>,
    daemon: DaemonHandle,
) {
    let retries = || Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    let (mut backoff, mut last_error, mut settled) = (retries(), String::new(), Vec::new());
    loop {
        let list = lists.borrow_and_update().clone();
        settled.retain(|write| list.contains(write));
        for write in &list {
            if settled.contains(write) {
                continue;
            }
            match write.send(&client, split_key(&key).0).await {
                Ok(()) => {
                    if let Some((order, annotation)) = write.order {
                        _ = daemon.order(key.clone(), order, format!("the annotation {annotation}")).await;
                    }
                }
                // The object has changed. Its watch will bring a new list.
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => {
                    let message =
                        format!("cannot write {} {} of {key}: {error}", write.kind.name(), write.name);
                    if std::mem::replace(&mut last_error, message) != last_error {
                        tracing::warn!("{last_error}");
                    }
                    continue;
                }
            }
            settled.push(write.clone());
        }
        let failing = settled.len() < list.len();
        if !failing {
            backoff = retries();
        }
        // A write that is still listed after this long did not show in its watch, or was undone at once.
        let again = if failing { backoff.delay() } else { Duration::from_secs(2) };
        tokio::select! {
            changed = lists.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(again), if !list.is_empty() => settled.clear(),
        }
    }
}
