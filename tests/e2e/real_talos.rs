//! Nodes as people really have them, and changes that Talos accepts and that then do not come up.

use std::fs;

use serde_json::json;

use crate::rig::{NEW_API, Rig, names_all};

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_changes_only_the_version_of_each_kind_of_node() {
    let (own, stale) = ("a".repeat(64), "b".repeat(64));
    let signed = |schematic: &str| format!("own.example/metal-installer-secureboot/{schematic}");
    let rig = Rig::start(&format!(
        "{NEW_API}, controlPlanes: 1, workers: 4, loadBalancer: true, virtualNodes: [virtual], nodes: {{\
         cp-1: {{patch: {{machine: {{install: {{extraKernelArgs: [intel_iommu=on]}}}}}}}}, \
         worker-1: {{kernelArgs: [token=hunter2], faults: [kexec-hangs]}}, \
         worker-2: {{installer: {}, patch: {{machine: {{install: {{image: '{}:v1.13.2'}}}}}}}}, \
         worker-3: {{patch: {{machine: {{kubelet: {{skipNodeRegistration: true}}}}}}}}, \
         worker-4: {{talos: v1.12.6, faults: [kexec-hangs]}}}}",
        signed(&own),
        signed(&stale),
    ))
    .await;
    let hangs = json!({"selector": {"names": ["worker-1", "worker-4"]}, "rebootMode": "powercycle"});
    rig.declare(json!({"overrides": [hangs]}));
    let held = rig.once_held("UnsafeMove", &["worker-1", "DropsKernelArgs", "token"]).await;
    rig.assert_no_secret_in(&(held.stdout + &rig.cli("export --log log").await.stdout));
    rig.assert_untouched();

    rig.declare(json!({"dropKernelArgs": ["token"]}));
    rig.once().await.exits(0);
    let nodes = rig.lab.truth().nodes;
    assert!(nodes.values().all(|node| node.talos == "v1.13.9" && node.reboots == 1), "{nodes:#?}");
    assert!(nodes["cp-1"].kernel_args.contains(&"intel_iommu=on".into()));
    assert_eq!(
        ["cp-1", "worker-1", "worker-4"].map(|name| nodes[name].reboot_modes.join(" ")),
        ["default", "powercycle", "powercycle"]
    );
    assert!(nodes["worker-2"].installs[0].starts_with(&signed(&own)), "{:?}", nodes["worker-2"].installs);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_would_strand_a_node_is_refused_before_it_is_sent() {
    let schematic = |letter: &str| format!("f.example/metal-installer/{}", letter.repeat(64));
    let nodes = format!("nodes: {{worker-1: {{installer: {}}}}}", schematic("a"));
    let rig =
        Rig::light(&format!("talos: v1.11.5, kubernetes: v1.33.4, controlPlanes: 1, workers: 1, {nodes}"))
            .await;
    rig.cli("import --talosconfig talosconfig --dir imported").await.exits(0);
    rig.declare(json!({"machineConfig": {"path": "imported/machineconfig", "coalesce": "0s"}, "drift": {"config": "correct"}}));
    let base = rig.read("imported/machineconfig/worker.yaml");
    let new_image = format!("machine: {{install: {{image: '{}:v1.11.5'}}}}", schematic("b"));
    for (patch, reason, datum) in [
        (
            "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, nodeID: {}}]}}}",
            "GuardedChange",
            "systemDiskEncryption",
        ),
        (
            "machine: {files: [{op: create, path: /srv/x, permissions: 0o644, content: x}]}",
            "ConfigInvalid",
            "machine.files",
        ),
        (&new_image, "UnsafeMove", "SchematicConflict"),
    ] {
        rig.edit_base("worker", patch).await;
        rig.once_held(reason, &[datum]).await;
        rig.write("imported/machineconfig/worker.yaml", &base);
    }
    rig.declare(json!({"talosVersion": "v1.10.9"}));
    rig.request("UpgradePolicy", "back", json!({"targetTalosVersion": "v1.10.9", "allowDowngrade": true}));
    rig.once_held("UnsafeMove", &["cp-1", "EtcdDowngrade"]).await;
    assert!(rig.lab.truth().timeline.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_only_api_server_is_put_back_after_a_bad_config_a_kill_and_a_bad_image() {
    let rig = Rig::imported("controlPlanes: 1, workers: 0, nodes: {cp-1: {faults: [component-fails]}}").await;
    rig.declare(json!({"rollout": {"nodeTimeout": "4s"}}));
    let kept = || {
        fs::read_dir(rig.path("log"))
            .unwrap()
            .any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with("previous-configs"))
    };
    let base = rig.read("imported/machineconfig/controlplane.yaml");
    rig.edit_base("controlplane", "cluster: {apiServer: {extraArgs: {no-such-flag: x}}}").await;
    let mut daemon = rig.daemon();
    rig.truth_once("it fails", |truth| !truth.nodes["cp-1"].component_failures.is_empty()).await;
    daemon.kill().await.unwrap();
    assert!(kept());
    rig.once_stopped("DidNotComeUp", &["cp-1"]).await;
    assert!(
        !rig.runs("cp-1", "no-such-flag")
            && !rig.lab.saved_config("cp-1").unwrap().contains("no-such-flag")
            && !kept()
    );

    rig.write("imported/machineconfig/controlplane.yaml", &base);
    rig.declare(json!({"kubernetesVersion": "v1.34.9"}));
    let _daemon = rig.daemon();
    rig.truth_once("the image is put back", |truth| {
        truth.nodes["cp-1"].config_applies == 4 && truth.nodes["cp-1"].component_failures.is_empty()
    })
    .await;
    assert!(!rig.runs("cp-1", "v1.34.9"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_static_pod_that_restarts_late_is_waited_for_however_short_settle_is() {
    let rig =
        Rig::imported("controlPlanes: 3, workers: 0, timing: {fetch: 2s, podRestart: 200ms, status: 2s}")
            .await;
    rig.declare(json!({"rollout": {"settle": "0s", "nodeTimeout": "6s"}}));
    rig.edit_base("controlplane", "cluster: {scheduler: {extraArgs: {no-such-flag: x}}}").await;
    rig.once_stopped("DidNotComeUp", &[]).await;
    let mut applies = ["cp-1", "cp-2", "cp-3"].map(|node| rig.applies(node).len());
    applies.sort();
    assert_eq!(applies, [0, 0, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_boot_names_its_service_and_old_install_media_name_their_version() {
    let nodes = "worker-1: {extensionServices: [tailscale]}, worker-2: {maintenance: true, talos: v1.11.5}";
    let rig = Rig::light(&format!(
        "talos: v1.13.9, kubernetes: v1.35.2, controlPlanes: 1, workers: 2, nodes: {{{nodes}}}"
    ))
    .await;
    rig.declare(json!({"talosVersion": "v1.13.10"}));
    assert!(names_all(&rig.plan().await["holds"], &["ext-tailscale"]));

    rig.write("configs-worker.yaml", &rig.lab.generated_config("worker-2").unwrap());
    fs::create_dir(rig.path("configs")).unwrap();
    fs::rename(rig.path("configs-worker.yaml"), rig.path("configs/worker.yaml")).unwrap();
    rig.declare(json!({"talosVersion": "v1.13.9", "machineConfig": {"path": "configs"}, "drift": {"config": "ignore"}}));
    let add = "node add 127.0.2.2 --role worker --insecure -f cluster.yaml --log log";
    rig.cli(add).await.exits(3).says(&["install media"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_staged_install_and_a_wipe_leave_each_node_where_it_was_asked_to_be() {
    let rig = Rig::light(&format!(
        "{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}, worker-1: {{userData: true}}}}"
    ))
    .await;
    rig.declare(json!({"rollout": {"stagedInstall": true}}));
    rig.once().await.exits(0);
    assert_eq!(rig.lab.truth().nodes["worker-1"].reboots, 2);
    rig.request(
        "NodeOperation",
        "wipe",
        json!({"operation": "decommission", "targetNodes": ["worker-1"], "performWipe": true}),
    );
    rig.once().await.exits(0);
    rig.truth_once("it is off", |truth| !truth.nodes["worker-1"].powered).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_debug_trace_shows_each_call_in_its_spans_and_no_secret() {
    let rig =
        Rig::light(&format!("{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"))
            .await;
    let mut run = rig.daemon_command("--log log --once -o json");
    assert!(run.env("DRIFTLOG_LEVEL", "debug").status().await.unwrap().success());
    let trace = rig.read("daemon.log");
    rig.assert_no_secret_in(&trace);
    let lines =
        Vec::from_iter(trace.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()));
    for (call, step) in
        [("Talos MachineService/Reboot", "reboot"), ("Kubernetes PATCH /api/v1/nodes/worker-1", "")]
    {
        let line = lines
            .iter()
            .find(|line| line["message"].as_str().is_some_and(|text| text.starts_with(call)))
            .expect(call);
        assert!(
            line["ms"].is_u64() && line["result"].is_string() && names_all(&line["spans"], &["lab", step]),
            "{line}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hop_reads_only_the_manifests_that_it_needs_and_leaves_them_in_talos_inventory() {
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"a": "x".repeat(100_000)}});
    let patch = json!({"cluster": {"inlineManifests": [{"name": "large", "contents": large.to_string()}]}});
    let slow = format!("timing: {{manifestPerMiB: 1h}}, nodes: {{cp-1: {{patch: {patch}}}}}");
    let rig = Rig::start(&format!("talos: v1.13.9, controlPlanes: 1, workers: 0, {slow}")).await;
    rig.declare(json!({"kubernetesVersion": "v1.34.9", "drift": {"versions": "report"}}));
    rig.request(
        "UpgradePolicy",
        "hop",
        json!({"targetKubernetesVersion": "v1.34.9", "applyManifests": ["10-kube-proxy"]}),
    );
    rig.once().await.exits(0);
    let proxy = rig.kubectl("get -n kube-system daemonset kube-proxy -o json").await.json();
    assert!(proxy["metadata"]["annotations"]["config.k8s.io/owning-inventory"].is_string(), "{proxy}");
}
