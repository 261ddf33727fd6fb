//! The cordon and drain that Talos does itself during the old API's upgrade.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{EvictParams, Patch, PatchParams},
    runtime::wait::{await_condition, conditions::is_deleted},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{RETRY_DELAY, nodes::is_cordoned, persist, pods};
use crate::world::{Gone, Handle, State, World};

pub(super) const CORDONED_BY_TALOS: &str = "talos.dev/cordoned";
const CORDON_TIMEOUT: Duration = Duration::from_secs(60);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
const EVICTION_RETRY: Duration = Duration::from_secs(5);

/// Tells whether the Node ended up cordoned. Somebody else's cordon is left as theirs.
pub(crate) async fn cordon(node: &Handle) -> Result<bool, Gone> {
    if node.read(|machine| machine.configs.active.skips_node_registration())? {
        return Ok(true);
    }
    let name = node.read(|machine| machine.hostname.clone())?;
    let nodes = Api::<Node>::all(node.world.client.clone());
    let cordoning = persist("cordon a node", || async {
        node.world.until(State::api_answers).await;
        let found = nodes.get(&name).await?;
        if is_cordoned(&found) {
            return Ok(found);
        }
        let patch = json!({"metadata": {"annotations": {CORDONED_BY_TALOS: "true"}}, "spec": {"unschedulable": true}});
        nodes.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await
    });
    let Ok(cordoned) = timeout(CORDON_TIMEOUT, cordoning).await else { return Ok(false) };
    node.change(|machine| machine.note(&cordoned))?;
    Ok(true)
}

/// Pods without an owner stay, and so do those that a budget still protects when time is up.
pub(crate) async fn evict_all(node: &Handle) -> Result<(), Gone> {
    let name = node.read(|machine| machine.hostname.clone())?;
    let draining = async {
        let pods = persist("list a node's pods", || pods::list(&node.world.client, &name)).await;
        let movable = pods.iter().filter(|pod| pods::is_workload(pod) && !pod.owner_references().is_empty());
        join_all(movable.map(|pod| evict(&node.world, pod))).await;
    };
    if timeout(DRAIN_TIMEOUT, draining).await.is_err() {
        node.change(|machine| machine.boot.journal.log("WARNING: the drain timed out; going on"))?;
    }
    Ok(())
}

async fn evict(world: &World, pod: &Pod) {
    let (pods, name, uid) = (pods::api_of(&world.client, pod), pod.name_any(), pod.uid().unwrap_or_default());
    loop {
        world.until(State::api_answers).await;
        match pods.evict(&name, &EvictParams::default()).await {
            Ok(_) => break,
            Err(kube::Error::Api(status)) if status.is_not_found() => return,
            Err(_) => sleep(EVICTION_RETRY).await,
        }
    }
    while await_condition(pods.clone(), &name, is_deleted(&uid)).await.is_err() {
        sleep(RETRY_DELAY).await;
    }
}
