//! The default storage: a directory for each claim, which every node can mount.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
    runtime::watcher::{self, Event},
};
use serde_json::json;

use super::{RETRY_DELAY, persist, storage, tolerating, typed, untyped};
use crate::{files, world::World};

pub(crate) fn provision_claims(world: &Arc<World>) {
    let world = world.clone();
    world.tasks.clone().spawn(async move {
        let claims = Api::<PersistentVolumeClaim>::all(world.client.clone());
        let mut events = super::watch(&world, claims, watcher::Config::default());
        // One at a time, so that a claim made again under its old name is bound only after the old data has gone.
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(claim) | Event::InitApply(claim)) => {
                    persist("provision a volume", || provision(&world, &claim)).await
                }
                Ok(Event::Delete(claim)) => persist("release a volume", || release(&world, &claim)).await,
                Ok(Event::Init | Event::InitDone) => {}
                Err(_) => tokio::time::sleep(RETRY_DELAY).await,
            }
        }
    });
}

fn volume_name(claim: &PersistentVolumeClaim) -> String {
    format!("pvc-{}", claim.uid().unwrap_or_default())
}

async fn provision(world: &World, claim: &PersistentVolumeClaim) -> kube::Result<()> {
    let Some(spec) = claim.spec.as_ref().filter(|spec| spec.volume_name.is_none()) else { return Ok(()) };
    let driver =
        spec.storage_class_name.as_deref().map(|class| storage::driver_of(&world.storage_plan, class));
    if driver == Some(None) {
        return Ok(());
    }
    let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
    let mut volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": volume_name(claim)},
        "spec": {
            "accessModes": spec.access_modes,
            "capacity": {"storage": json!(spec.resources)["requests"]["storage"]},
            "claimRef": {"namespace": namespace, "name": name, "uid": claim.uid()},
            "hostPath": {"path": format!("/var/lib/claims/{}", volume_name(claim))},
        },
    });
    if let Some(driver) = driver.flatten() {
        volume["spec"]["hostPath"].take();
        volume["spec"]["csi"] = json!({"driver": driver, "volumeHandle": volume_name(claim)});
        volume["spec"]["storageClassName"] = json!(spec.storage_class_name);
    }
    let volumes = untyped(Api::<PersistentVolume>::all(world.client.clone()));
    tolerating(&[409, 422], volumes.create(&PostParams::default(), &typed(volume)?).await)
}

async fn release(world: &World, claim: &PersistentVolumeClaim) -> kube::Result<()> {
    let dir = world.containers.claim_dir(&claim.namespace().unwrap_or_default(), &claim.name_any());
    if let Err(error) = files::remove_tree(&dir) {
        tracing::error!(%error, "a deleted claim's data stays");
    }
    let volumes = untyped(Api::<PersistentVolume>::all(world.client.clone()));
    tolerating(&[404], volumes.delete(&volume_name(claim), &DeleteParams::default()).await)
}
