//! Configs whose harm does not show at once.

use std::net::SocketAddr;

use driftlog_engine::model::yaml;
use driftlog_lab::Fault;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::{
    config::FILE,
    rig::{Rig, condition, has_fields},
};

const NETWORK: &str = "machine: {sysctls: {net.core.somaxconn: '1'}}";

#[tokio::test(flavor = "multi_thread")]
async fn a_config_that_silences_the_kubelet_stops_the_sync_while_the_node_still_reads_ready() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"rollout": {"nodeTimeout": "8s"}}));
    let good = rig.read("imported/machineconfig/worker.yaml");
    rig.edit_base("worker", "machine: {sysctls: {lab.mute-kubelet: '1', net.core.somaxconn: '1'}}").await;
    rig.once_stopped("ConfigRefused", &["worker-1", "Lease"]).await;
    assert_eq!(rig.applies("worker-1"), ["try"]);

    rig.write("imported/machineconfig/worker.yaml", &good);
    rig.edit_base("worker", "machine: {sysctls: {lab.mute-kubelet: '1'}}").await;
    rig.once_stopped("DidNotComeUp", &["worker-1", "Lease"]).await;
    assert!(rig.applies("worker-2").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn firewall_rules_that_shut_the_control_planes_out_need_a_persons_word() {
    let rig = Rig::imported("controlPlanes: 1, workers: 1").await;
    let rule = "{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: apid, portSelector: {ports: [50000], protocol: tcp}, ingress: [{subnet: 192.0.2.0/24}]}";
    rig.edit_base("worker", rule).await;
    rig.once_held("ClosesPort", &["worker-1", "cp-1", "port=50000"]).await;
    assert!(rig.applies("worker-1").is_empty());
    rig.request("MachineConfigSync", "other-way", json!({"allow": ["port=50000"]}));
    rig.once().await.exits(0);
    assert_eq!(rig.applies("worker-1"), ["try", "no-reboot"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_try_that_shuts_driftlog_out_of_an_endpoint_is_not_proved_through_another() {
    let rig = Rig::imported("workers: 0").await;
    rig.declare(json!({"rollout": {"nodeTimeout": "10s"}}));
    let mut talosconfig: Value = yaml::documents(rig.read("talosconfig").as_bytes()).unwrap().remove(0);
    let context = talosconfig["contexts"].as_object_mut().unwrap().values_mut().next().unwrap();
    let behind: SocketAddr = serde_json::from_value(context["endpoints"][1].clone()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    context["endpoints"][1] = json!(listener.local_addr().unwrap());
    rig.write("talosconfig", &talosconfig.to_string());
    let firewall = async {
        let mut connections = JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            if !rig.runs("cp-2", "somaxconn") {
                connections.spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(behind).await?).await
                });
            }
        }
    };
    rig.edit_base("controlplane", NETWORK).await;
    tokio::select! {
        _ = rig.once_stopped("ConfigRefused", &["cp-2"]) => {}
        () = firewall => panic!("the relay stopped"),
    }
    assert_eq!(rig.applies("cp-2"), ["try"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_that_is_cancelled_while_its_reboot_is_held_leaves_nothing_staged() {
    let rig = Rig::imported("workers: 1, nodes: {worker-1: {faults: [reply-lost]}}").await;
    rig.edit_base("worker", FILE).await;
    let _daemon = rig.daemon();
    rig.truth_once("the staging", |truth| truth.nodes["worker-1"].config_applies == 1).await;
    rig.lab.add_fault("cp-2", Fault::EtcdDown).unwrap();
    rig.held("EtcdUnhealthy").await;
    rig.order("cancel").await;
    rig.held("Cancelled").await;
    let node = &rig.lab.truth().nodes["worker-1"];
    assert!(node.reboots == 0 && !node.reboot_pending && !node.cordoned, "{node:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_control_plane_proves_nothing_for_the_workers_and_a_cured_canary_is_watched_too() {
    let rig = Rig::imported("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"rollout": {"maxUnavailable": 2}}));
    for class in ["controlplane", "worker"] {
        rig.edit_base(class, "machine: {sysctls: {vm.swappiness: '9'}}").await;
    }
    let last = async |node: &str, wanted: Value| {
        let history = rig.cli(&format!("history --log log --node {node} -o json")).await.json();
        let found = history.as_array().unwrap().iter().rfind(|record| has_fields(record, &wanted));
        found.unwrap_or_else(|| panic!("no {wanted} in {history}"))["seq"].as_u64().unwrap()
    };
    let order = async || {
        let settled = last("worker-1", json!({"type": "StepSucceeded", "step": "settle"})).await;
        (settled, last("worker-2", json!({"type": "NodeStarted"})).await)
    };
    rig.once().await.exits(0);
    let first = order().await;
    assert!(first.0 < first.1);

    rig.edit_by_hand("worker-1", "no-reboot", "machine: {sysctls: {lab.not-ready: '1'}}").await;
    rig.kubectl("wait node/worker-1 --for condition=Ready=False").await.exits(0);
    rig.edit_base("worker", "machine: {sysctls: {vm.swappiness: '8'}}").await;
    rig.once().await.exits(0);
    let second = order().await;
    assert!(first.1 < second.0 && second.0 < second.1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_in_between_does_not_hide_that_most_nodes_were_edited() {
    let rig = Rig::imported("controlPlanes: 1, workers: 1").await;
    rig.declare(json!({"paused": true, "kubernetesVersion": "v1.34.4"}));
    let _daemon = rig.daemon();
    rig.held("Paused").await;
    rig.edit_by_hand("cp-1,worker-1", "no-reboot", "machine: {sysctls: {vm.swappiness: '9'}}").await;
    rig.status_once("both edits", |status| {
        status["signals"]
            .as_object()
            .unwrap()
            .values()
            .any(|signal| signal["drift"] == "machineConfig" && signal["remaining"][1].is_string())
    })
    .await;
    rig.declare(json!({"paused": false}));
    rig.status_once("the stop", |status| condition(status, "Ready")["reason"] == "MassDrift").await;
    rig.assert_kubernetes("v1.34.4");
    assert!(rig.runs("cp-1", "swappiness") && rig.runs("worker-1", "swappiness"));
}
