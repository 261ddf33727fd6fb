//! Mirror pods, which show a control plane's static pods in Kubernetes.

use std::future::pending;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{changes_where, persist, pods, tolerating, typed, untyped};
use crate::{
    machine::static_pods::{MIRROR, NAMESPACE},
    world::{Gone, Handle},
};

/// Also puts back a mirror pod that somebody deleted.
pub(super) async fn keep(node: &Handle, name: &str) -> Result<(), Gone> {
    if !node.read(|machine| machine.plan.control_plane)? {
        return pending().await;
    }
    let api = Api::<Pod>::namespaced(node.world.client.clone(), NAMESPACE);
    let mut changes =
        changes_where(&node.world, untyped(api.clone()), Some(pods::bound_to(name))).ready_chunks(16);
    loop {
        let (instances, wanted) = node
            .read(|machine| (machine.boot.instances.clone(), machine.static_pods(&machine.boot.instances)))?;
        for pod in &wanted {
            persist("mirror a static pod", || mirror(node, name, &api, pod)).await;
        }
        if !node.read(|machine| machine.boot.mirrored)? {
            node.change(|machine| machine.boot.mirrored = true)?;
        }
        tokio::select! {
            _ = changes.next() => {}
            () = node.world.until(|state| state.machines[node.index].boot.instances != instances) => {}
        }
    }
}

async fn mirror(node: &Handle, node_name: &str, api: &Api<Pod>, wanted: &Value) -> kube::Result<()> {
    let mut pod: Pod = typed(wanted.clone())?;
    let name = pod.name_any();
    let found = match api.get_opt(&name).await? {
        Some(found) if found.annotations().get(MIRROR) == pod.annotations().get(MIRROR) => found,
        outdated => {
            if let Some(uid) = outdated.and_then(|outdated| outdated.uid()) {
                pods::remove(node, NAMESPACE, &name, &uid).await?;
            }
            let owner = Api::<Node>::all(node.world.client.clone()).get(node_name).await?;
            pod.owner_references_mut().extend(owner.controller_owner_ref(&()));
            api.create(&PostParams::default(), &pod).await?
        }
    };
    let summary = |pod: &Pod| {
        let containers = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref());
        (pods::is_ready(pod), containers.and_then(|containers| containers.first()?.state.clone()))
    };
    if summary(&found) == summary(&pod) {
        return Ok(());
    }
    tolerating(
        &[404],
        api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": wanted["status"]})))
            .await,
    )
}
