//! Orders by annotation, when the operator is killed while it takes one.

use serde_json::{Value, json};

use super::waits_for;
use crate::rig::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn an_order_is_neither_lost_nor_repeated_by_a_kill_before_its_annotation_is_removed() {
    let rig = Rig::with_operator("controlPlanes: 1, workers: 0", json!({})).await;
    rig.deploy(json!({"talosVersion": null, "kubernetesVersion": null})).await;
    rig.operated_to("v1.12.6").await;
    let annotate = async |annotations: &str| {
        rig.in_namespace(&format!("annotate taloscluster lab {annotations}")).await.exits(0);
    };
    let allow_patch = async |verb| rig.set_verb("driftlog.driftlog.watch", "/rules/0/verbs/3", verb).await;
    let is_removed = |cluster: &Value| {
        let annotations = cluster["metadata"]["annotations"].as_object();
        annotations.is_some_and(|all| !all.keys().any(|key| key.starts_with("driftlog.dev/order")))
    };

    // Without the right to patch, the operator stays between the record and the removal until it is killed. It
    // cannot write the order's id then either, so the test does. A second `refresh` would always be recorded.
    for order in ["pause", "refresh"] {
        allow_patch("get").await;
        annotate(&format!("driftlog.dev/order={order} driftlog.dev/order-id=1")).await;
        rig.operator_records("OrderGiven", |record| record["order"] == order).await;
        rig.kill_operator().await;
        allow_patch("patch").await;
        rig.get_once("taloscluster lab", is_removed).await;
    }
    // The same order, given anew, counts. It is on disk by the time that its annotation is gone.
    annotate("driftlog.dev/order=refresh").await;
    rig.get_once("taloscluster lab", is_removed).await;
    rig.kill_operator().await;

    rig.deploy(json!({"talosVersion": "v1.13.9"})).await;
    rig.cluster_once(|status| waits_for(status, "Paused")).await;
    let orders = rig.operator_records("OrderGiven", |_| true).await;
    assert_eq!(Vec::from_iter(orders.iter().map(|record| &record["order"])), ["pause", "refresh", "refresh"]);
    rig.assert_untouched();
}

#[tokio::test(flavor = "multi_thread")]
async fn no_node_begins_while_the_spec_is_invalid() {
    let rig = Rig::with_operator("controlPlanes: 1, workers: 1", json!({})).await;
    rig.deploy(json!({"talosVersion": "v1.13.9", "rollout": {"approval": "operation"}})).await;
    rig.cluster_once(|status| waits_for(status, "AwaitingApproval")).await;
    let borrows_the_account = json!({"image": "registry.example/true", "serviceAccountName": "driftlog"});
    rig.deploy(json!({"hooks": {"afterOperation": borrows_the_account}})).await;
    rig.cluster_once(|status| waits_for(status, "EditRefused")).await;
    rig.assert_untouched();
    rig.deploy(json!({"hooks": null})).await;
    rig.cluster_once(|status| waits_for(status, "AwaitingApproval")).await;
}
