//! Deleting a TalosCluster.

use serde_json::{Value, json};

use super::{
    credentials::{cluster, secret},
    waits_for,
};
use crate::{
    rig::{NEW_API, Rig, merge},
    workloads::pod_spec,
};

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_deletion_resumes_after_a_kill_in_every_stage_and_keeps_the_history() {
    let scenario = format!(
        "{NEW_API}, controlPlanes: 1, workers: 2, timing: {{install: 4s}}, nodes: {{cp-1: {{talos: v1.13.9}}}}"
    );
    let rig =
        Rig::with_operator(&scenario, json!({"nodeSelector": {"kubernetes.io/hostname": "cp-1"}})).await;
    // Finalizers and missing rights hold each stage until the operator has been killed in it.
    let held = |mut object: Value| {
        let labels = json!({"driftlog.dev/made-by": "driftlog", "driftlog.dev/cluster": "lab"});
        merge(
            &mut object,
            &json!({"metadata": {"namespace": "driftlog", "name": "held", "labels": labels, "finalizers": ["example.com/hold"]}}),
        );
        object
    };
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"suspend": true, "template": {"spec": pod_spec(json!({"restartPolicy": "Never"}))}}});
    let mut persons = secret("driftlog", "persons", json!({}));
    persons["metadata"]["labels"] = json!({"driftlog.dev/cluster": "lab"});
    rig.apply(&[held(job), persons]).await;
    let mut imported = held(secret("", "", json!({"a": "b"})));
    rig.write("held.json", &imported.to_string());
    (imported["metadata"]["name"], imported["metadata"]["finalizers"]) = (json!("edited"), json!([]));
    rig.write("edited.json", &imported.to_string());
    rig.kubectl("create -f held.json -f edited.json --field-manager driftlog").await.exits(0);
    rig.in_namespace(r#"patch secret edited -p {"stringData":{"a":"c"}}"#).await.exits(0);
    let let_go = async |kind: &str| {
        rig.in_namespace(&format!(
            r#"patch {kind} held --type merge -p {{"metadata":{{"finalizers":null}}}}"#
        ))
        .await
        .exits(0)
    };
    let killed_in = async |stage: &str| {
        rig.get_once("tcl lab", |cluster| cluster["status"]["deletionStage"] == stage).await;
        rig.kill_operator().await;
    };
    let (lease, watch) = ("-n kube-system driftlog.driftlog.system", "driftlog.driftlog.watch");

    rig.deploy(json!({})).await;
    rig.truth_once("an install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.in_namespace("delete taloscluster lab --wait=false").await.exits(0);
    killed_in("operations").await;
    rig.get_once("tcl lab", |cluster| cluster["status"]["deletionStage"] == "jobs").await;
    rig.set_verb(lease, "/rules/1/verbs/0", "get").await;
    killed_in("jobs").await;
    let_go("job").await;
    killed_in("nodes").await;
    rig.set_verb(lease, "/rules/1/verbs/0", "list").await;
    killed_in("secrets").await;
    rig.set_verb(watch, "/rules/0/verbs/3", "get").await;
    let_go("secret").await;
    killed_in("complete").await;
    rig.set_verb(watch, "/rules/0/verbs/3", "patch").await;
    rig.get_once("talosclusters,jobs", |list| list["items"] == json!([])).await;

    let nodes = rig.lab.truth().nodes;
    assert_eq!(
        ["worker-1", "worker-2"].map(|name| (
            nodes[name].installs.len(),
            nodes[name].reboots,
            nodes[name].cordoned
        )),
        [(1, 1, false), (0, 0, false)]
    );
    assert!(
        rig.get_once("-n kube-system lease driftlog", Value::is_object).await["spec"]["holderIdentity"]
            .is_null()
    );
    assert_eq!(
        rig.in_namespace("get secrets -l driftlog.dev/cluster -o name").await.stdout,
        "secret/edited\nsecret/persons\n"
    );
    rig.operator_records("ClusterDeleted", |_| true).await;
    assert_eq!(rig.operator_records("NodeFinished", |_| true).await.len(), 1);
    rig.operator_records("OperationFinished", |record| record["outcome"] == "Cancelled").await;
    let stages = rig.operator_records("ClusterDeleting", |_| true).await;
    assert!(stages.iter().all(|record| record["leftBehind"] == json!([])), "{stages:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_deletion_ends_when_the_cluster_is_gone_or_the_namespace_is_going() {
    let (rig, other) = tokio::join!(
        Rig::with_operator("controlPlanes: 1, workers: 0", json!({"watchNamespaces": ["team"]})),
        Rig::start("talos: v1.13.2, controlPlanes: 1, workers: 1, nodes: {cp-1: {talos: v1.13.9}}"),
    );
    let declare = async |namespace: &str, version: Option<&str>| {
        let spec = json!({"talosVersion": version, "talosconfig": {"secretRef": {"name": "other"}}, "rollout": {"nodeTimeout": "8s"}});
        rig.apply(&[
            secret(namespace, "other", json!({"config": other.read("talosconfig")})),
            cluster(namespace, "other", spec),
        ])
        .await;
    };
    other.protect_a_pod_on("worker-1").await;
    declare("team", Some("v1.13.9")).await;
    other.truth_once("a cordon", |truth| truth.nodes["worker-1"].cordoned).await;
    rig.kubectl("delete namespace team --timeout 100s").await.exits(0);
    assert!(!other.lab.truth().nodes["worker-1"].cordoned && other.installs() == 0);

    declare("driftlog", None).await;
    rig.in_namespace("wait tcl/other --for condition=Ready --timeout 100s").await.exits(0);
    drop(other);
    rig.get_once("tcl other", |cluster| waits_for(&cluster["status"], "KubernetesUnreachable")).await;
    rig.in_namespace("delete tcl other --timeout 100s").await.exits(0);
    rig.operator_records("ClusterDeleting", |record| {
        record["cluster"] == "driftlog/other" && record["leftBehind"][0].is_string()
    })
    .await;
    rig.event_on("driftlog", "TalosCluster", "ClusterDeleting").await;
}
