//! The kubelet's work on pods. No container runs: a pod is Ready as soon as its node has seen it.

use futures::StreamExt;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

use super::{RETRY_DELAY, persist};

fn bound_to(node: &str) -> String {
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

/// Whether a drain should have moved it.
pub(super) fn is_workload(pod: &Pod) -> bool {
    !is_finished(pod)
        && !pod.annotations().contains_key("kubernetes.io/config.mirror")
        && !pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet")
}

pub(super) async fn run(client: &kube::Client, node: &str) {
    let config = watcher::Config::default().fields(&bound_to(node));
    let pods = watcher(Api::<Pod>::all(client.clone()), config).applied_objects();
    pods.for_each_concurrent(16, |pod| async move {
        match pod {
            Ok(pod) => persist("update a pod", || sync(client, &pod)).await,
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
    })
    .await;
}

async fn sync(client: &kube::Client, pod: &Pod) -> kube::Result<()> {
    let (pods, name) = (api_of(client, pod), pod.name_any());
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
    let outcome = match pod.metadata.deletion_grace_period_seconds {
        // Only a finalizer still holds it.
        Some(0) => Ok(()),
        Some(_) => {
            let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
            pods.delete(&name, &DeleteParams::default().grace_period(0).preconditions(same_pod))
                .await
                .map(drop)
        }
        None if is_ready || is_finished(pod) => Ok(()),
        None => {
            pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(running(pod))).await.map(drop)
        }
    };
    match outcome {
        // The pod has changed or gone, and the watch will say so.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => outcome,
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
