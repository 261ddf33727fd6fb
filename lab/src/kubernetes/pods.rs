//! The kubelet's work on pods. Unless its image is provided, a pod is Ready as soon as its node has seen it.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};

use super::{
    RETRY_DELAY,
    containers::{self, Sandbox},
    persist, storage, tolerating, untyped, watch,
};
use crate::{machine::static_pods::MIRROR, world::Handle};

pub(super) fn bound_to(node: &str) -> String {
    format!("spec.nodeName={node}")
}

pub(super) fn api_of(client: &kube::Client, pod: &Pod) -> Api<Pod> {
    Api::namespaced(client.clone(), pod.metadata.namespace.as_deref().unwrap_or("default"))
}

pub(super) async fn list(client: &kube::Client, node: &str) -> kube::Result<Vec<Pod>> {
    Ok(Api::all(client.clone()).list(&ListParams::default().fields(&bound_to(node))).await?.items)
}

fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether a drain should have moved it.
pub(super) fn is_workload(pod: &Pod) -> bool {
    !is_finished(pod)
        && !pod.annotations().contains_key(MIRROR)
        && !pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
}

pub(super) async fn run(node: &Handle, name: &str) {
    let config = watcher::Config::default().fields(&bound_to(name));
    let events = watch(&node.world, Api::<Pod>::all(node.world.client.clone()), config).filter_map(
        |event| async move {
            if event.is_err() {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            node.reachable_client().await;
            event.ok()
        },
    );
    let mut roster = Roster { node, tended: BTreeMap::new(), listed: BTreeSet::new() };
    events
        .for_each_concurrent(None, |event| roster.take_in(event).unwrap_or_else(|| ready(()).boxed()))
        .await;
}

/// The pods that a node really runs, by uid.
struct Roster<'a> {
    node: &'a Handle,
    tended: BTreeMap<String, Arc<Sandbox>>,
    /// Those in the list that the watch last started over from.
    listed: BTreeSet<String>,
}

impl<'a> Roster<'a> {
    /// Gives the work that follows from the event.
    fn take_in(&mut self, event: Event<Pod>) -> Option<BoxFuture<'a, ()>> {
        match event {
            Event::Apply(pod) => return self.apply(pod),
            Event::InitApply(pod) => {
                self.listed.extend(pod.uid());
                return self.apply(pod);
            }
            Event::Delete(pod) => self.tended.remove(&pod.uid()?)?.delete(0),
            Event::Init => self.listed.clear(),
            Event::InitDone => {
                let gone = self.tended.extract_if(.., |uid, _| !self.listed.contains(uid));
                gone.for_each(|(_, sandbox)| sandbox.delete(0));
            }
        }
        None
    }

    fn apply(&mut self, pod: Pod) -> Option<BoxFuture<'a, ()>> {
        let node = self.node;
        let Some(sandbox) = node.world.containers.sandbox_of(&pod) else {
            return Some(async move { persist("update a pod", || pretend(node, &pod)).await }.boxed());
        };
        if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
            sandbox.delete(grace);
        }
        let is_new = self.tended.insert(sandbox.uid.clone(), sandbox.clone()).is_none();
        is_new.then(|| containers::tend(node, sandbox).boxed())
    }
}

/// The last step of a pod's deletion.
pub(super) async fn remove(node: &Handle, namespace: &str, name: &str, uid: &str) -> kube::Result<()> {
    let same_pod = Preconditions { uid: Some(uid.into()), resource_version: None };
    let pods = untyped(Api::<Pod>::namespaced(node.reachable_client().await, namespace));
    tolerating(
        &[404, 409],
        pods.delete(name, &DeleteParams::default().grace_period(0).preconditions(same_pod)).await,
    )
}

async fn pretend(node: &Handle, pod: &Pod) -> kube::Result<()> {
    let name = pod.name_any();
    match pod.metadata.deletion_grace_period_seconds {
        // Only a finalizer still holds it.
        Some(0) => Ok(()),
        Some(_) => {
            remove(node, &pod.namespace().unwrap_or_default(), &name, &pod.uid().unwrap_or_default()).await
        }
        None if is_ready(pod) || is_finished(pod) || pod.annotations().contains_key(MIRROR) => Ok(()),
        None => {
            let pods = api_of(&node.world.client, pod);
            while !storage::can_mount_all(node, pod).await? {
                tokio::time::sleep(RETRY_DELAY).await;
                // The watch brings any newer state of the pod, which then waits in place of this one.
                if pods.get_opt(&name).await?.and_then(|now| now.resource_version()) != pod.resource_version()
                {
                    return Ok(());
                }
            }

            // If the pod has changed or gone, the watch will say so.
            tolerating(
                &[404, 409],
                pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(running(pod))).await,
            )
        }
    }
}

fn running(pod: &Pod) -> Value {
    let now = Time(Timestamp::now());
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": true,
            "started": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": now}},
        })
    });
    json!({
        "metadata": {"resourceVersion": pod.metadata.resource_version},
        "status": {
            "phase": "Running",
            "startTime": now,
            "conditions": conditions,
            "containerStatuses": containers.collect::<Value>(),
        },
    })
}
