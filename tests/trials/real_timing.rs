//! The default settings, on a lab with real Talos's delays and polling periods.

use serde_json::json;

use crate::{
    operator_rig::IMAGE,
    rig::{BINARY, NEW_API, Rig, command},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_roll_a_kubernetes_hop_and_a_config_sync_pass_with_the_defaults() {
    let target = "target: {talos: v1.13.9, kubernetes: v1.35.2}";
    let rig = Rig::start(&format!(
        "talos: v1.13.2, {target}, controlPlanes: 3, workers: 1, timing: {{profile: real}}"
    ))
    .await;
    assert!(rig.documents()[0]["spec"]["rollout"].is_null());
    rig.cli("import --talosconfig talosconfig --dir imported").await.exits(0);
    // This restarts the API server, and is tried first because it could cut the node off.
    let file = "imported/machineconfig/controlplane.yaml";
    rig.write(
        "edit.yaml",
        "{machine: {network: {nameservers: [192.0.2.53]}}, cluster: {apiServer: {certSANs: [api.example]}}}",
    );
    rig.write(file, &rig.cli(&format!("config render {file} edit.yaml")).await.exits(0).stdout);
    rig.declare(json!({"machineConfig": {"path": "imported/machineconfig"}, "drift": {"config": "correct"}}));

    let run =
        command(BINARY, rig.dir.path(), "run -f cluster.yaml --log log --once --timeout 90m").status().await;
    assert!(run.unwrap().success());
    rig.assert_rolled_once("v1.13.9");
    assert!(rig.records("StepFailed").await.is_empty() && rig.lab.truth().violations.is_empty());
    for (name, node) in rig.lab.truth().nodes {
        assert!(
            node.components.values().all(|version| version == "v1.35.2") && node.tries_reverted == 0,
            "{node:#?}"
        );
        assert_eq!(rig.lab.saved_config(&name).unwrap().contains("api.example"), name.starts_with("cp-"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_is_long_pending_still_finds_its_mark_in_a_small_log() {
    let rig = Rig::with_operator(
        &format!(
            "{NEW_API}, controlPlanes: 1, workers: 1, logBytes: 100000, nodes: {{cp-1: {{talos: v1.13.9}}}}"
        ),
        json!({}),
    )
    .await;
    rig.protect_a_pod_on("worker-1").await;
    rig.deploy(json!({"rollout": {"nodeTimeout": "10m", "drainTimeout": "5m"}})).await;
    rig.truth_once("the drain", |truth| truth.nodes["worker-1"].cordoned).await;
    rig.lab.withdraw_image(IMAGE);
    rig.kubectl("delete pdb keep-db").await.exits(0);
    tokio::time::sleep(std::time::Duration::from_secs(90)).await;
    rig.lab.provide_image(IMAGE, BINARY.as_ref());
    rig.operated_to("v1.13.9").await;
    assert_eq!(rig.installs(), 1);
}
