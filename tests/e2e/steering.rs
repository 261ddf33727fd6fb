//! Orders, edits and signals while the daemon runs.

use serde_json::json;

use crate::rig::{NEW_API, OLD_API, Rig, terminate};

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_and_an_edit_take_effect_after_the_node_in_flight() {
    let rig = Rig::start(
        "talos: v1.12.6, target: {talos: v1.13.8}, controlPlanes: 1, workers: 2, timing: {boot: 2s}",
    )
    .await;
    let _daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["cp-1"].installs.is_empty()).await;
    rig.order("pause").await;
    rig.status_once("paused at rest", |status| {
        status["holds"].as_array().unwrap().iter().map(|hold| &hold["reason"]).eq(["Paused"])
    })
    .await;
    let truth = rig.lab.truth();
    assert_eq!(
        (truth.nodes["cp-1"].talos.as_str(), truth.nodes["cp-1"].cordoned, rig.installs()),
        ("v1.13.8", false, 1)
    );
    assert_eq!(rig.records("OrderGiven").await[0]["by"], "ann");

    // A broken edit changes nothing.
    let good = rig.read("cluster.yaml");
    rig.write("cluster.yaml", &good.replace("v1.13.8", "1.13"));
    crate::rig::eventually("the error is shown", async || {
        rig.cli("status --log log -o json").await.stdout.contains("`1.13`").then_some(())
    })
    .await;
    rig.write("cluster.yaml", &good);

    rig.order("resume").await;
    rig.truth_once("the next install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.declare(json!({"talosVersion": "v1.13.9"}));
    let truth = rig.in_sync_on("v1.13.9").await;
    assert_eq!(truth.reboot_order, ["cp-1", "worker-1", "cp-1", "worker-1", "worker-2"]);
    assert_eq!(rig.records("OperationFinished").await[0]["outcome"], "Superseded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_during_the_drain_puts_the_node_back_and_sigterm_stops_cleanly() {
    let rig =
        Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"))
            .await;
    rig.protect_a_pod_on("worker-1").await;
    rig.declare(json!({"rollout": {"drainTimeout": "5m"}}));
    let mut daemon = rig.daemon();
    rig.truth_once("a cordon", |truth| truth.nodes["worker-1"].cordoned).await;
    rig.cli("run -f cluster.yaml --log log --once").await.exits(1);
    rig.cli("verify --log log").await.exits(0);
    assert_eq!(terminate(&mut daemon).await, Some(0));
    assert_eq!(rig.records("DaemonStopped").await.len(), 1);

    rig.order("cancel").await;
    rig.once_held("Cancelled", &[]).await;
    assert!(!rig.lab.truth().nodes["worker-1"].cordoned && rig.installs() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn taking_a_request_out_of_the_file_lets_the_reboot_settle_and_begins_nothing_new() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 2, timing: {{boot: 2s}}")).await;
    rig.declare(json!({"drift": {"versions": "report"}}));
    rig.once_held("ReportOnly", &["talosVersion"]).await;
    rig.assert_untouched();
    rig.request("UpgradePolicy", "tonight", json!({"targetTalosVersion": "v1.13.9"}));
    let _daemon = rig.daemon();
    rig.truth_once("a worker's install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.write_documents(&rig.documents()[..1]);
    rig.status_once("cancelled", |status| status["operations"]["tonight"]["phase"] == "Cancelled").await;
    let worker = &rig.lab.truth().nodes["worker-1"];
    assert_eq!((worker.talos.as_str(), worker.cordoned, rig.installs()), ("v1.13.9", false, 2));
}
