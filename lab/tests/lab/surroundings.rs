//! Ports, logs, manifests and Nodes as real clusters have them.

use std::time::Duration;

use driftlog_proto::cosi::resource::{IdQuery, ListOptions, ListRequest};
use futures::TryStreamExt;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Node};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::{
    components::set,
    kubernetes::readiness,
    support::{Rig, Talos, eventually, soon},
    talosctl::refused,
};

#[tokio::test]
async fn behind_a_load_balancer_nodes_listen_on_talos_own_port() {
    let newcomer = "worker-2: {maintenance: true, talos: v1.11.6}";
    let scenario = format!("loadBalancer: true, kubernetes: v1.35.0, workers: 2, nodes: {{{newcomer}}}");
    let (rig, other) = (Rig::start(&scenario).await, Rig::start("loadBalancer: true, workers: 0").await);
    assert_ne!(rig.node("cp-1").address, other.node("cp-1").address);
    let mut file: Value = serde_saphyr::from_str(&rig.file("talosconfig")).unwrap();
    let endpoints = file["contexts"]["lab"]["endpoints"].as_array_mut().unwrap();
    assert!(endpoints.len() == 1 && !endpoints[0].as_str().unwrap().ends_with(":50000"));
    *endpoints = ["cp-2", "worker-1"].map(|node| json!(format!("{}:50000", rig.node(node).address))).into();
    for (endpoint, node, answers) in [(0, "cp-3", true), (1, "worker-1", true), (1, "cp-3", false)] {
        let talos = Talos::connect(&file.to_string(), endpoint, node).await.unwrap();
        assert_eq!(talos.version().await.is_ok(), answers, "{endpoint} {node}");
    }
    rig.lab.add_fault("cp-1", driftlog_lab::Fault::Unreachable).unwrap();
    assert!(rig.talos("worker-1").await.version().await.is_ok());

    rig.write("newcomer.yaml", rig.lab.generated_config("worker-2").unwrap());
    let apply = format!("apply-config --insecure -n {} -f newcomer.yaml", rig.node("worker-2").address);
    refused(&rig, &apply, "1.35.0 is too new to be used with Talos 1.11.6").await;
}

#[tokio::test]
async fn api_calls_roll_the_machined_log_over() {
    let rig = Rig::start("controlPlanes: 1, workers: 0, logBytes: 8192").await;
    let talos = rig.talos("cp-1").await;
    assert!(talos.log(-1).await.contains("booting Talos") && !rig.node("cp-1").log_rolled_over);
    for _ in 0..30 {
        talos.version().await.unwrap();
    }
    let log = talos.log(-1).await;
    assert!(
        log.len() <= 8192 && log.contains("[/machine.MachineService/Version]") && !log.contains("booting")
    );
    assert!(rig.node("cp-1").log_rolled_over);
}

#[tokio::test]
async fn manifests_are_slow_when_large_and_outlast_their_config() {
    let rig = Rig::start("talos: v1.13.9, controlPlanes: 1, workers: 0, timing: {manifestPerMiB: 1h}").await;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "big"}, "data": {"a": "a".repeat(70_000)}});
    set(&rig, "cp-1", "cluster/inlineManifests", json!([{"name": "big", "contents": map.to_string()}])).await;
    let talos = rig.talos("cp-1").await;
    let count = async |regexp: &str| {
        let options = ListOptions { id_query: Some(IdQuery { regexp: regexp.into() }), ..Default::default() };
        let request = ListRequest {
            namespace: "controlplane".into(),
            r#type: "Manifests.kubernetes.talos.dev".into(),
            options: Some(options),
        };
        talos.state().list(request).await.unwrap().into_inner().try_collect::<Vec<_>>().await.unwrap().len()
    };
    assert_eq!(soon(count("^1")).await, 2);
    assert!(tokio::time::timeout(Duration::from_millis(100), count("")).await.is_err());

    set(&rig, "cp-1", "cluster/proxy/disabled", true).await;
    assert_eq!(soon(count("^1")).await, 1);
    let proxy = Api::<DaemonSet>::namespaced(rig.lab.admin(), "kube-system").get("kube-proxy").await.unwrap();
    assert_eq!(proxy.annotations()["config.k8s.io/owning-inventory"], "talos-bootstrap-manifests-inventory");
}

#[tokio::test]
async fn a_node_may_have_no_machine_and_a_machine_no_node() {
    let standalone = "{patch: {machine: {kubelet: {skipNodeRegistration: true}}}}";
    let rig = Rig::start(&format!(
        "controlPlanes: 1, workers: 1, virtualNodes: [cloud], nodes: {{worker-1: {standalone}}}"
    ))
    .await;
    let nodes = Api::<Node>::all(rig.lab.admin());
    let cloud = nodes.get("cloud").await.unwrap();
    assert_eq!(readiness(&cloud), "True");
    assert!(cloud.status.unwrap().node_info.is_none_or(|info| info.os_image.is_empty()));

    let talos = rig.talos("worker-1").await;
    talos.reboot().await.unwrap();
    rig.back("worker-1", 1).await;
    eventually(async || talos.status().await["status"]["ready"] == true).await;
    let nodename = talos.get("k8s", "Nodenames.kubernetes.talos.dev", "nodename").await.unwrap();
    assert!(nodename["skipNodeRegistration"] == true && nodes.get_opt("worker-1").await.unwrap().is_none());
}
