//! A person's operations on nodes that are down.

use driftlog_lab::Fault;
use serde_json::{Value, json};

use crate::rig::{Rig, condition};

impl Rig {
    pub async fn reaches(&self, operation: &str, phase: &str) -> Value {
        self.status_once(&format!("{operation} is {phase}"), |status| {
            status["operations"][operation]["phase"] == phase
        })
        .await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_that_harms_a_node_is_taken_back_and_the_stop_ends_with_the_next_edit() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"rollout": {"nodeTimeout": "5s"}}));
    let good = rig.read("imported/machineconfig/worker.yaml");
    rig.edit_base("worker", "machine: {env: {A: b}, sysctls: {lab.not-ready: '1'}}").await;
    let _daemon = rig.daemon();
    rig.status_once("the stop", |status| condition(status, "Ready")["reason"] == "DidNotComeUp").await;
    let is_back = |worker: &driftlog_lab::NodeTruth| worker.reboots == 2 && worker.up && !worker.cordoned;
    rig.truth_once("it is put back", |truth| is_back(&truth.nodes["worker-1"])).await;
    assert!(!rig.runs("worker-1", "not-ready") && rig.applies("worker-2").is_empty());

    rig.write("imported/machineconfig/worker.yaml", &good);
    rig.in_sync_on("v1.12.6").await;
    assert_eq!(rig.lab.truth().reboot_order, ["worker-1", "worker-1"]);
    assert!(rig.applies("worker-2").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_has_not_succeeded_while_a_node_is_left_out() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"drift": {"config": "report"}, "rollout": {"maxUnavailable": 2}}));
    let _daemon = rig.daemon();
    rig.in_sync_on("v1.12.6").await;
    rig.lab.add_fault("worker-2", Fault::Unreachable).unwrap();
    rig.held("NodeDown").await;
    rig.edit_base("worker", "machine: {sysctls: {vm.swappiness: '9'}}").await;
    rig.request("MachineConfigSync", "all", json!({}));
    let status = rig
        .status_once("the first", |status| status["operations"]["all"]["nodes"][0]["phase"] == "Succeeded")
        .await;
    assert_eq!(status["operations"]["all"]["phase"], "Running");
    rig.lab.clear_fault("worker-2", Fault::Unreachable).unwrap();
    rig.reaches("all", "Succeeded").await;
    assert!(rig.runs("worker-2", "swappiness") && rig.applies("worker-1").len() == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn without_kubernetes_only_a_forced_sync_goes_ahead() {
    let rig = Rig::imported("controlPlanes: 1, workers: 0").await;
    let _daemon = rig.daemon();
    rig.in_sync_on("v1.12.6").await;
    rig.lab.set_api_outage(true);
    rig.held("KubernetesUnreachable").await;
    rig.edit_base("controlplane", "machine: {sysctls: {vm.swappiness: '9'}}").await;
    rig.request("MachineConfigSync", "plain", json!({}));
    rig.reaches("plain", "Pending").await;
    rig.request("MachineConfigSync", "forced", json!({"forceApply": true}));
    rig.truth_once("the apply", |truth| truth.nodes["cp-1"].config_applies == 1).await;
    rig.reaches("plain", "Pending").await;
    rig.lab.set_api_outage(false);
    rig.reaches("forced", "Succeeded").await;
}
