//! The built-in Kubernetes, and the proxy in front of either.

use driftlog_lab::Fault;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, WatchEvent, WatchParams},
};
use serde_json::json;

use crate::support::{Rig, eventually, soon};

fn is_conflict<T>(outcome: kube::Result<T>) -> bool {
    matches!(outcome, Err(kube::Error::Api(status)) if status.code == 409)
}

#[tokio::test]
async fn serves_a_cordon_and_a_drain() {
    let rig = Rig::start("controlPlanes: 1, workers: 2").await;
    let client = rig.kube().await;
    assert!(Api::<Namespace>::all(client.clone()).get("kube-system").await.unwrap().uid().is_some());
    let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), "default");
    assert!(budgets.list(&ListParams::default()).await.unwrap().items.is_empty());

    let nodes = Api::<Node>::all(client.clone());
    let revision = nodes.get("worker-1").await.unwrap().resource_version();
    let cordon =
        Patch::Merge(json!({"metadata": {"resourceVersion": revision}, "spec": {"unschedulable": true}}));
    nodes.patch("worker-1", &Default::default(), &cordon).await.unwrap();
    assert!(is_conflict(nodes.patch("worker-1", &Default::default(), &cordon).await));
    rig.until(|truth| truth.nodes["worker-1"].cordoned).await;

    let pods = Api::<Pod>::namespaced(client, "default");
    let on = async |node| {
        pods.list(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await.unwrap().items
    };
    for pod in on("worker-1").await {
        pods.evict(&pod.name_any(), &Default::default()).await.unwrap();
    }
    eventually(async || on("worker-1").await.is_empty() && on("worker-2").await.len() == 4).await;
}

#[tokio::test]
async fn leases_conflict_and_can_be_watched_from_the_past() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let leases = Api::<Lease>::namespaced(rig.kube().await, "kube-system");
    let since = leases.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap();
    let named = |name| serde_json::from_value::<Lease>(json!({"metadata": {"name": name}})).unwrap();
    leases.create(&Default::default(), &named("other")).await.unwrap();
    let mut lease = leases.create(&Default::default(), &named("lock")).await.unwrap();
    assert!(is_conflict(leases.create(&Default::default(), &named("lock")).await));
    lease.spec.get_or_insert_default().holder_identity = Some("me".into());
    let held = leases.replace("lock", &Default::default(), &lease).await.unwrap();
    assert!(is_conflict(leases.replace("lock", &Default::default(), &lease).await));

    let watch = leases.watch(&WatchParams::default().fields("metadata.name=lock"), &since).await.unwrap();
    let events: Vec<_> = soon(watch.take(2).try_collect()).await.unwrap();
    assert!(matches!(&events[..], [WatchEvent::Added(_), WatchEvent::Modified(last)] if *last == held));
}

#[tokio::test]
async fn the_proxy_drops_and_refuses_without_quorum_or_in_an_outage() {
    let rig = Rig::start("workers: 0, nodes: {cp-1: {faults: [etcd-down]}}").await;
    let answers = async || Api::<Node>::all(rig.kube().await).get("cp-1").await.is_ok();
    let nodes = Api::<Node>::all(rig.kube().await);
    let watch = nodes.watch(&WatchParams::default(), "0").await.unwrap();

    rig.lab.add_fault("cp-2", Fault::Unreachable).unwrap();
    assert!(!answers().await && rig.lab.truth().quorum_lost);
    soon(watch.try_collect::<Vec<_>>()).await.ok();
    assert!(Api::<Node>::all(rig.lab.admin()).get("cp-1").await.is_ok());
    rig.lab.clear_fault("cp-1", Fault::EtcdDown).unwrap();
    assert!(answers().await);

    rig.lab.set_api_outage(true);
    assert!(!answers().await);
    rig.lab.set_api_outage(false);
    assert!(answers().await);
}
