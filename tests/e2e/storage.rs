//! Rolls over the lab's stand-ins for Longhorn, CloudNativePG and Rook.

use serde_json::{Value, json};

use crate::{
    rig::{NEW_API, Rig, is_held},
    workloads::workload,
};

#[tokio::test(flavor = "multi_thread")]
async fn a_roll_over_storage_and_a_database_ends_by_itself_after_a_drain_that_timed_out() {
    let stand_ins = "longhorn: {}, cloudNativePG: {}, rook: {recovery: 500ms}";
    let rig = Rig::start(&format!(
        "{NEW_API}, controlPlanes: 1, workers: 3, nodes: {{cp-1: {{talos: v1.13.9}}}}, {stand_ins}"
    ))
    .await;
    assert_eq!(rig.plan().await["drainBlockers"], json!({}));
    rig.declare(json!({"rollout": {"drainTimeout": "4s", "maxRetry": 10}}));
    rig.lab.set_longhorn_rebuilding(true);
    let _daemon = rig.daemon();
    rig.status_once("a drain times out", |status| is_held(status, "DrainBlocked", &["instance-manager"]))
        .await;
    rig.lab.set_longhorn_rebuilding(false);
    let storage = rig.in_sync_on("v1.13.9").await.storage;
    assert!(storage.postgres_failovers == 0 && storage.max_osds_down == 1, "{storage:?}");
}

/// The operator rolls the cluster whose storage holds its own log.
async fn roll_on_own_storage(cluster: &str, class: &str, mut values: Value) -> Rig {
    values["persistence"] = json!({"storageClassName": class});
    let rig = Rig::with_operator(&format!("{NEW_API}, controlPlanes: 1, {cluster}"), values).await;
    rig.deploy(json!({"rollout": {"drainTimeout": "1m"}})).await;
    rig.operated_to("v1.13.9").await;
    rig.assert_never_denied();
    assert!(rig.lab.truth().nodes.values().all(|node| node.reboots == 1 && !node.cordoned));
    rig
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_comes_back_on_one_node_with_its_log_on_longhorn() {
    roll_on_own_storage("workers: 0, longhorn: {}", "longhorn", json!({})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_comes_back_on_one_node_with_its_log_on_rook() {
    roll_on_own_storage("workers: 0, rook: {}", "rook-ceph-block", json!({})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_comes_back_on_several_nodes_and_keeps_off_a_node_that_it_has_drained() {
    let on_workers = json!({"tolerations": []});
    let rig = roll_on_own_storage("workers: 2, longhorn: {}", "longhorn", on_workers).await;
    let node_of_operator = async || {
        rig.get_once("pod driftlog-0", |pod| pod["spec"]["nodeName"].is_string()).await["spec"]["nodeName"]
            .take()
    };
    let own = node_of_operator().await;
    let other = if own == "worker-1" { "worker-2" } else { "worker-1" };
    let busy = json!({"nodeSelector": {"kubernetes.io/hostname": own}, "containers": [{"resources": {"requests": {"cpu": "1"}}}]});
    rig.apply(&[workload("Deployment", "busy", busy)]).await;
    rig.request("NodeMaintenance", "drain", json!({"operation": "drain", "targetNodes": [other]}));
    rig.deploy(json!({})).await;
    rig.truth_once("the drain", |truth| !truth.storage.instance_managers.contains(&other.to_owned())).await;
    rig.in_namespace("delete pod driftlog-0").await.exits(0);
    assert_eq!(node_of_operator().await, own);
}
