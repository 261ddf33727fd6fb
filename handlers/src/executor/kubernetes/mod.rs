//! Carries out the engine's Kubernetes actions. Each goes on until the engine sees its effect and drops it.

pub(crate) mod drain;
mod heartbeat;
pub(crate) mod manifests;

use std::time::Duration;

use driftlog_engine::{
    decide::{KubernetesAction, LeaseWrite, Report},
    log::{Anchor, Blocker},
    model::Version,
};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::{
    backoff::Backoff,
    clients::kubernetes::{
        ApiError, OwnPod, call,
        convert::{self, CORDONED, FELL_BACK_FROM, INSTALLED, LEASE_NAME, LEASE_NAMESPACE},
    },
    executor::kubernetes::drain::{Drain, budget_blockers, leaving_pods, unowned},
    now,
};

const FIELD_MANAGER: &str = "driftlog";

/// Long enough for a watch to show a write, so that it is not made twice.
const SHOWS_WITHIN: Duration = Duration::from_secs(1);

/// `report` hears of progress and of errors. `stale` asks for a new list when a watch seems to lag.
pub(crate) async fn run(
    client: Client,
    talos: std::sync::Arc<crate::clients::talos::TalosClient>,
    action: KubernetesAction,
    anchor: Anchor,
    own_pod: Option<OwnPod>,
    report: impl Fn(Report),
    stale: impl Fn(),
) {
    let mut drain = Drain::new(own_pod.clone());
    let mut heartbeat = heartbeat::Heartbeat::default();
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(2));
    loop {
        let written = |result: Result<(), ApiError>| result.map(|()| None);
        let result = match &action {
            KubernetesAction::Cordon { node } => written(cordon(&client, node).await),
            KubernetesAction::Uncordon { node } => written(uncordon(&client, node).await),
            KubernetesAction::NoteFallbacks { node, versions } => {
                written(note_fallbacks(&client, node, versions).await)
            }
            KubernetesAction::DeleteNode { node } => written(
                call(Api::<Node>::all(client.clone()).delete_opt(node, &Default::default())).await.map(drop),
            ),
            KubernetesAction::WriteLease(write) => written(write_lease(&client, write, &anchor).await),
            KubernetesAction::CheckApis { version, .. } => {
                manifests::check_apis(&client, version).await.map(Some)
            }
            KubernetesAction::CheckManifests { address, names, .. } => {
                Ok(Some(manifests::check_names(&talos, address, names).await))
            }
            KubernetesAction::AwaitHeartbeat { node, control_plane, .. } => {
                heartbeat.round(&client, &talos, node, control_plane.as_deref()).await.map(Some)
            }
            KubernetesAction::SyncManifests { address, version, whole, .. } => {
                manifests::sync(&client, &talos, address, version, whole).await.map(Some)
            }
            KubernetesAction::Drain { node, evict_unowned, budgets_first, stale_volume_after, .. } => drain
                .round(&client, node, *evict_unowned, *budgets_first, *stale_volume_after)
                .await
                .map(Some),
            KubernetesAction::AwaitBudgets { node, .. } => {
                let blockers = async {
                    budget_blockers(&client, &leaving_pods(&client, node, own_pod.as_ref()).await?).await
                };
                blockers
                    .await
                    .map(|blockers| Some(done_unless(blockers, "the PodDisruptionBudgets allow the drain")))
            }
            KubernetesAction::AwaitOwnedPods { node, .. } => {
                let pods = leaving_pods(&client, node, own_pod.as_ref()).await;
                pods.map(|pods| Some(done_unless(unowned(&pods), "every pod has an owner")))
            }
            KubernetesAction::NoteInstall { node, machine, version } => {
                let note =
                    json!({"metadata": {"annotations": {INSTALLED: format!("{version} on {}", machine.0)}}});
                written(update(&client, node, |_| Some(note.clone())).await)
            }
        };
        match result {
            Ok(Some(last)) if last.is_final() => return report(last),
            Ok(Some(progress)) => report(progress),
            Ok(None) => {
                tokio::time::sleep(SHOWS_WITHIN).await;
                stale();
            }
            // Someone else wrote first. The next round starts from what they wrote.
            Err(error) if error.code() == Some(409) => {}
            Err(error) => {
                report(Report::Waiting(error.to_string()));
                if error.code().is_none() {
                    stale();
                }
            }
        }
        backoff.wait().await;
    }
}

fn done_unless(blockers: Vec<Blocker>, done: &str) -> Report {
    if blockers.is_empty() { Report::Done(done.into()) } else { Report::Blocked(blockers) }
}

/// Applies the patch that `change` makes of the Node, unless the Node has changed since.
async fn update(
    client: &Client,
    name: &str,
    change: impl Fn(&Node) -> Option<Value>,
) -> Result<(), ApiError> {
    let nodes = Api::<Node>::all(client.clone());
    let Some(node) = call(nodes.get_opt(name)).await? else { return Ok(()) };
    let Some(mut patch) = change(&node) else { return Ok(()) };
    patch["metadata"]["resourceVersion"] = json!(node.resource_version());
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    call(nodes.patch(name, &params, &Patch::Merge(patch))).await.map(drop)
}

async fn cordon(client: &Client, name: &str) -> Result<(), ApiError> {
    // The label is for the operator's own pod, which tolerates a cordon and must still prefer any other node.
    let patch = json!({"metadata": {"annotations": {CORDONED: "true"}, "labels": {CORDONED: "true"}}, "spec": {"unschedulable": true}});
    update(client, name, |node| (!convert::is_cordoned(node)).then(|| patch.clone())).await
}

async fn uncordon(client: &Client, name: &str) -> Result<(), ApiError> {
    update(client, name, |node| {
        let spec = if convert::is_recordoned(node) { json!({}) } else { json!({"unschedulable": null}) };
        node.annotations()
            .contains_key(CORDONED)
            .then(|| json!({"metadata": {"annotations": {CORDONED: null}, "labels": {CORDONED: null}}, "spec": spec}))
    })
    .await
}

async fn note_fallbacks(client: &Client, name: &str, versions: &[Version]) -> Result<(), ApiError> {
    let note = Some(versions.iter().map(Version::to_string).collect::<Vec<_>>().join(","))
        .filter(|note| !note.is_empty());
    update(client, name, |_| Some(json!({"metadata": {"annotations": {FELL_BACK_FROM: note}}}))).await
}

async fn write_lease(client: &Client, write: &LeaseWrite, anchor: &Anchor) -> Result<(), ApiError> {
    let leases = Api::<Lease>::namespaced(client.clone(), LEASE_NAMESPACE);
    let (lease, params) = (convert::write_lease(write, anchor, now()), PostParams::default());
    let written = match write.replaces {
        Some(_) => call(leases.replace(LEASE_NAME, &params, &lease)).await,
        None => call(leases.create(&params, &lease)).await,
    };
    match written {
        // The swap is lost for good. The watch will bring the Lease that won.
        Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(()),
        other => other.map(drop),
    }
}
