//! Jobs that do not simply run once.

use serde_json::{Value, json};

use super::{IMAGE, items, waits_for};
use crate::rig::{BINARY, NEW_API, Ran, Rig, command, eventually, finish};

async fn step(rig: &Rig, order: &Value) -> Ran {
    finish(
        command(BINARY, rig.dir.path(), "step --output json --talosconfig talosconfig --order")
            .arg(order.to_string()),
    )
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_cannot_start_says_why_and_one_that_is_deleted_or_called_off_does_nothing() {
    let rig = Rig::with_operator(
        &format!("{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"),
        json!({}),
    )
    .await;
    // The status passes on the reason that Kubernetes gives for the pod.
    let pod_waits_for = async |reason: &str| {
        rig.cluster_once(|status| status["waitingFor"].to_string().contains(reason)).await
    };
    rig.in_namespace("rollout status statefulset/driftlog").await.exits(0);
    rig.lab.withdraw_image(IMAGE);
    rig.deploy(json!({"rollout": {"maxRetry": 5}})).await;
    pod_waits_for("ImagePull").await;

    rig.kubectl("label nodes --all kubernetes.io/os-").await.exits(0);
    rig.in_namespace("delete jobs --all").await.exits(0);
    pod_waits_for("Unschedulable").await;
    let policy =
        &rig.get_once("upol", |list| list["items"][0]["status"]["retryCount"] == 1).await["items"][0];
    assert!(policy["status"]["jobName"].as_str().unwrap().contains("-pull-2-"));

    // A Job that never starts runs into its step's deadline.
    rig.deploy(json!({"rollout": {"nodeTimeout": "3s"}})).await;
    rig.get_once("upol", |list| list["items"][0]["status"]["retryCount"].as_u64() > Some(1)).await;
    rig.deploy(json!({"rollout": {"nodeTimeout": "1m"}})).await;
    rig.in_namespace("annotate taloscluster lab driftlog.dev/order=cancel").await.exits(0);
    rig.cluster_once(|status| waits_for(status, "Cancelled")).await;
    rig.get_once("jobs", |jobs| {
        jobs.is_object() && items(jobs).iter().all(|job| job["status"]["failed"] == 1)
    })
    .await;
    assert!(rig.job_runs().is_empty());
    rig.assert_untouched();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_runs_twice_too_late_or_on_another_machine_does_nothing_more() {
    let scenario = "talos: v1.14.0, target: {talos: v1.14.1}, controlPlanes: 1, workers: 1, timing: {install: 2s}, nodes: {cp-1: {talos: v1.14.1}}";
    let rig = Rig::with_operator(scenario, json!({})).await;
    rig.deploy(json!({})).await;
    let order_to = async |step: &str| {
        eventually(step, async || {
            rig.job_runs().into_iter().map(|(order, _)| order).find(|order| order["id"]["step"] == step)
        })
        .await
    };
    let install = order_to("install").await;
    rig.truth_once("an install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    // These are Talos's words.
    assert!(step(&rig, &install).await.stderr.contains("already in progress"));
    rig.operated_to("v1.14.1").await;

    let mut reboot = order_to("reboot").await;
    assert_eq!(step(&rig, &install).await.exits(1).json()["result"], "interrupted");
    step(&rig, &reboot).await.exits(0);
    reboot["bootId"] = json!(rig.lab.truth().nodes["worker-1"].boot_id);
    let (mut late, mut elsewhere) = (reboot.clone(), reboot);
    (late["notAfter"], elsewhere["id"]["node"]) = (json!("2020-01-01T00:00:00Z"), json!("another"));
    for order in [late, elsewhere] {
        assert_eq!(step(&rig, &order).await.exits(1).json()["result"], "interrupted");
    }
    let node = &rig.lab.truth().nodes["worker-1"];
    assert_eq!((node.installs.len(), node.reboots), (1, 1));
}
