//! Machine configs as Secrets, and the rest of what a stack upgrade needs of the chart's RBAC.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{items, waits_for};
use crate::rig::{Rig, command, condition, finish};

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_imports_watches_and_corrects_configs_and_no_secret_shows_anywhere() {
    let rig = Rig::with_operator("staticNetwork: true, controlPlanes: 1, workers: 2", json!({})).await;
    rig.get_once("pod driftlog-0", |pod| pod["spec"]["nodeName"].is_string()).await;
    let own = rig.in_namespace("get pod driftlog-0 -o jsonpath={.spec.nodeName}").await.stdout;
    let away = if own == "worker-2" { "worker-1" } else { "worker-2" };
    rig.lab.add_fault(away, driftlog_lab::Fault::Unreachable).unwrap();
    rig.deploy(json!({"machineConfig": {"import": true, "coalesce": "300ms"}})).await;
    rig.cluster_once(|status| status["waitingFor"][0]["reason"] == "NodeDown").await;
    rig.get_once("secrets -l driftlog.dev/mc-class", |list| list["items"] == json!([])).await;
    rig.lab.clear_fault(away, driftlog_lab::Fault::Unreachable).unwrap();
    let all_are = |state: &'static str| {
        move |list: &Value| {
            !items(list).is_empty()
                && items(list)
                    .iter()
                    .all(|secret| secret["metadata"]["labels"]["driftlog.dev/sync-status"] == state)
        }
    };
    rig.get_once("secrets -l driftlog.dev/mc-class", |list| {
        items(list).len() == 5 && all_are("synced")(list)
    })
    .await;

    rig.edit_by_hand("worker-1", "no-reboot", "machine: {sysctls: {vm.swappiness: '9'}}").await;
    rig.get_once("secrets -l driftlog.dev/node=worker-1", all_are("drift")).await;
    rig.get_once("driftsignals", |list| {
        items(list).iter().any(|signal| signal["spec"]["nodes"].to_string().contains("machine.sysctls"))
    })
    .await;
    rig.deploy(json!({"drift": {"config": "correct"}})).await;
    rig.get_once("mcsync", |list| {
        list["items"][0]["status"]["phase"] == "Succeeded"
            && list["items"][0]["status"]["observedHash"].is_string()
    })
    .await;
    assert!(!rig.runs("worker-1", "swappiness"));

    // A gzipped Secret is hashed as its plain text, and its change is rolled through Jobs.
    let name = rig.in_namespace("get secrets -l driftlog.dev/mc-class=worker -o name").await.stdout;
    rig.write(
        "packed.b64",
        &rig.in_namespace(&format!("get {name} -o jsonpath={{.data.machineconfig}}")).await.stdout,
    );
    rig.write("edit.yaml", "machine: {env: {TOKEN: hunter2}}");
    let repack = format!(
        "base64 -d packed.b64 > base.yaml && {} config render base.yaml edit.yaml > new.yaml && gzip -c new.yaml | base64 -w0",
        crate::rig::BINARY
    );
    let packed = finish(command("sh", rig.dir.path(), "-c").arg(repack)).await.exits(0).stdout;
    rig.in_namespace(&format!("patch {name} -p {}", json!({"data": {"machineconfig": packed}})))
        .await
        .exits(0);
    rig.operator_records("ConfigDeclared", |record| record["by"] == "kubectl-patch").await;
    crate::rig::eventually("both reboots", async || {
        (rig.runs("worker-1", "hunter2") && rig.runs("worker-2", "hunter2")).then_some(())
    })
    .await;
    let secrets = rig.get_once("secrets -l driftlog.dev/mc-class=worker", all_are("synced")).await;
    let hash: String =
        Sha256::digest(rig.read("new.yaml")).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(secrets["items"][0]["metadata"]["annotations"]["driftlog.dev/sync-hash"], hash);

    rig.lab.add_fault("worker-1", driftlog_lab::Fault::RejectsConfig).unwrap();
    rig.in_namespace(&format!(
        "patch {name} -p {}",
        json!({"data": {"machineconfig": rig.read("packed.b64")}})
    ))
    .await
    .exits(0);
    rig.cluster_once(|status| condition(status, "Stalled")["reason"] == "ConfigRefused").await;
    let objects = rig.in_namespace("get driftlog,jobs,pods,events,leases -A -o json").await.exits(0).stdout;
    let log = rig.operator_log().await.exits(0).stdout;
    rig.in_namespace("annotate taloscluster lab driftlog.dev/order=puase").await.exits(0);
    rig.cluster_once(|status| condition(status, "InputIgnored")["reason"] == "UnknownOrder").await;
    rig.event_on("driftlog", "TalosCluster", "WarningsChanged").await;
    rig.assert_no_secret_in(&[objects, log, rig.lab.pod_logs("driftlog", "")].concat());
    rig.assert_never_denied();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_upgrades_its_own_kubernetes_behind_gates_and_hook_jobs() {
    let values = json!({"ownCluster": {"extraRules": [{"apiGroups": [""], "resources": ["services"], "verbs": ["list"]}]}});
    let rig = Rig::with_operator("controlPlanes: 1, workers: 1, target: {kubernetes: v1.35.2}", values).await;
    rig.lab.provide_image("registry.example/true", std::path::Path::new("/usr/bin/true"));
    rig.cli("import --talosconfig talosconfig --dir imported --name lab --secrets").await.exits(0);
    rig.in_namespace("apply -f imported/secrets.yaml").await.exits(0);
    let gate = |kind: &str| json!([{"name": "present", "cel": {"apiVersion": "v1", "kind": kind, "namespace": "default", "expression": "true"}}]);
    let hook = json!({"image": "registry.example/true"});

    rig.deploy(json!({"hooks": {"afterOperation": {"image": "registry.example/true", "serviceAccountName": "driftlog"}}})).await;
    rig.cluster_once(|status| condition(status, "Ready")["reason"] == "InvalidSpec").await;
    rig.deploy(json!({"gates": gate("ConfigMap"), "hooks": {"beforeNode": hook, "afterOperation": {"serviceAccountName": null}}, "drift": {"config": "correct"}})).await;
    rig.cluster_once(|status| waits_for(status, "GateClosed")).await;
    assert!(!rig.lab.api_denials(super::OPERATOR).is_empty());
    rig.deploy(json!({"gates": gate("Service")})).await;
    rig.get_once("upol", |list| list["items"][0]["status"]["phase"] == "Succeeded").await;
    rig.cluster_once(|status| {
        status["observedKubernetesVersion"] == "v1.35.2" && condition(status, "Ready")["status"] == "True"
    })
    .await;
    rig.assert_kubernetes("v1.35.2");
    let hooks = rig
        .lab
        .truth()
        .pod_runs
        .into_iter()
        .filter(|run| run.name.contains("-beforenode-") || run.name.contains("-afteroperation-"));
    assert_eq!(hooks.map(|run| run.exit_code).collect::<Vec<_>>(), [Some(0); 3]);
    assert!(rig.lab.api_denials(super::OPERATOR).iter().all(|denied| denied.contains("configmaps")));
}
