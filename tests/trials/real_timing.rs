//! The default settings, on a lab with real Talos's delays and polling periods.

use serde_json::json;

use crate::rig::{BINARY, Rig, command};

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
