//! What a machine boots with, and what keeps it from booting.

use driftlog_lab::Fault;
use driftlog_proto::machine::{apply_configuration_request::Mode, *};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::{Rig, SCHEMATIC, eventually, plain};

async fn stage_and_reboot(rig: &Rig, node: &str, path: &str, value: Value) {
    let talos = rig.talos(node).await;
    talos.apply(&rig.with(node, path, value), Mode::Staged).await.unwrap();
    talos.reboot().await.unwrap();
}

async fn fails_with(rig: &Rig, node: &str, words: &str) {
    rig.until(|truth| truth.nodes[node].boot_failure.as_ref().is_some_and(|why| why.contains(words))).await;
}

#[tokio::test]
async fn only_the_old_upgrade_call_keeps_the_configs_kernel_arguments() {
    let grub =
        "{kernelArgs: [net.ifnames=0], patch: {machine: {install: {extraKernelArgs: [intel_iommu=on]}}}}";
    let factory = format!("factory.talos.dev/metal-installer/{SCHEMATIC}");
    let rig = Rig::start(&format!(
        "talos: v1.13.2, controlPlanes: 1, schematics: {{{SCHEMATIC}: {{extraKernelArgs: [quiet]}}}}, \
         nodes: {{worker-1: {grub}, worker-2: {grub}, worker-3: {{bootloader: uki, installer: {factory}}}}}"
    ))
    .await;
    let has = |node: &str| {
        ["net.ifnames=0", "intel_iommu=on", "quiet"]
            .map(|word| rig.node(node).kernel_args.contains(&word.into()))
    };
    assert_eq!(has("worker-2"), [true, true, false]);

    let request = UpgradeRequest {
        image: plain("v1.13.9"),
        reboot_mode: upgrade_request::RebootMode::Powercycle.into(),
        ..Default::default()
    };
    rig.talos("worker-1").await.machine().upgrade(request).await.unwrap();
    assert_eq!(rig.back("worker-1", 1).await.reboot_modes, ["powercycle"]);
    for (node, image) in [("worker-2", plain("v1.13.9")), ("worker-3", format!("{factory}:v1.13.9"))] {
        let talos = rig.talos(node).await;
        assert_eq!(talos.install(&image).await.unwrap(), 0);
        talos.reboot().await.unwrap();
        assert_eq!(rig.back(node, 1).await.reboot_modes, ["default"]);
    }
    assert_eq!(
        ["worker-1", "worker-2", "worker-3"].map(has),
        [[true, true, false], [true, false, false], [false, false, true]]
    );

    let (talos, cmdline) = (rig.talos("worker-3").await, rig.node("worker-3").kernel_args.join(" "));
    let resource = talos.get("runtime", "KernelCmdlines.runtime.talos.dev", "cmdline").await.unwrap();
    let chunks =
        talos.machine().read(ReadRequest { path: "/proc/cmdline".into() }).await.unwrap().into_inner();
    assert_eq!(resource["cmdline"], cmdline);
    assert_eq!(
        chunks.map_ok(|chunk| chunk.bytes).try_concat().await.unwrap(),
        format!("{cmdline}\n").as_bytes()
    );
    assert_eq!(
        talos.get("runtime", "SecurityStates.talos.dev", "securitystate").await.unwrap()["bootedWithUKI"],
        true
    );
}

#[tokio::test]
async fn hardware_and_firmware_can_refuse_a_boot() {
    let image = |registry: &str| format!("{registry}/metal-installer-secureboot/{SCHEMATIC}");
    let nodes =
        format!("worker-1: {{faults: [kexec-hangs]}}, worker-2: {{installer: {}}}", image("own.example"));
    let rig = Rig::start(&format!("controlPlanes: 1, workers: 2, nodes: {{{nodes}}}")).await;
    let talos = rig.talos("worker-1").await;
    talos.machine().reboot(RebootRequest { mode: reboot_request::Mode::Powercycle.into() }).await.unwrap();
    rig.back("worker-1", 1).await;
    talos.reboot().await.unwrap();
    fails_with(&rig, "worker-1", "kexec").await;
    rig.lab.clear_fault("worker-1", Fault::KexecHangs).unwrap();
    assert_eq!(rig.back("worker-1", 2).await.reboot_modes, ["powercycle", "default"]);

    let talos = rig.talos("worker-2").await;
    let extension = talos.get("runtime", "ExtensionStatuses.runtime.talos.dev", "1").await.unwrap();
    assert_eq!(extension["metadata"]["author"], "Image Factory (https://own.example)");
    talos.upgrade(&format!("{}:v1.12.7", image("own.example"))).await.unwrap();
    assert_eq!(rig.back("worker-2", 1).await.talos, "v1.12.7");
    talos.upgrade(&format!("{}:v1.12.8", image("factory.talos.dev"))).await.unwrap();
    fails_with(&rig, "worker-2", "firmware does not trust").await;
    assert!(talos.version().await.is_err());
}

#[tokio::test]
async fn configs_that_validate_can_fail_a_later_boot() {
    let rig = Rig::start("controlPlanes: 1").await;
    let luks = json!({"provider": "luks2", "keys": [{"slot": 0, "nodeID": {}}]});
    let files = json!([{"op": "create", "path": "/srv/marker", "permissions": 420, "content": "x"}]);
    for (node, path, value, words) in [
        ("worker-1", "machine/systemDiskEncryption/ephemeral", luks.clone(), "EPHEMERAL"),
        ("worker-2", "machine/files", files, "outside of /var"),
    ] {
        let (talos, good) = (rig.talos(node).await, rig.lab.active_config(node).unwrap());
        stage_and_reboot(&rig, node, path, value).await;
        fails_with(&rig, node, words).await;
        assert_eq!(talos.status().await["stage"], "booting");
        talos.apply(&good, Mode::Staged).await.unwrap();
        talos.reboot().await.unwrap();
        assert_eq!(rig.back(node, 2).await.boot_failure, None);
    }

    stage_and_reboot(&rig, "worker-3", "machine/systemDiskEncryption/state", luks).await;
    rig.back("worker-3", 1).await;
    let talos = rig.talos("worker-3").await;
    talos.reboot().await.unwrap();
    fails_with(&rig, "worker-3", "STATE").await;
    assert!(talos.version().await.is_err());
}

#[tokio::test]
async fn an_older_etcd_refuses_the_data_once_every_member_ran_the_newer() {
    let rig = Rig::start("talos: v1.10.9, workers: 0").await;
    let versions = async |node: &str| {
        let mut reply = rig.talos(node).await.machine().etcd_status(()).await.unwrap().into_inner();
        let status = reply.messages.remove(0).member_status.unwrap();
        [status.protocol_version, status.storage_version]
    };
    let upgrade = async |node: &str, version: &str, reboots| {
        rig.talos(node).await.upgrade(&plain(version)).await.unwrap();
        rig.back(node, reboots).await
    };
    upgrade("cp-3", "v1.11.6", 1).await;
    assert_eq!(versions("cp-3").await, ["3.6.5", "3.5.0"]);
    assert!(upgrade("cp-3", "v1.10.9", 2).await.component_failures.is_empty());
    for (node, reboots) in [("cp-1", 1), ("cp-2", 1), ("cp-3", 3)] {
        upgrade(node, "v1.11.6", reboots).await;
    }
    assert_eq!(versions("cp-1").await, ["3.6.5", "3.6.0"]);
    let node = upgrade("cp-3", "v1.10.9", 4).await;
    assert_eq!(node.component_failures["etcd"], "etcd 3.5.26 cannot run on the data of etcd 3.6");
    assert_eq!(rig.talos("cp-3").await.status().await["stage"], "booting");
}

#[tokio::test]
async fn talos_1_14_loses_an_etcd_that_is_pinned_to_3_5() {
    let pin = "{patch: {cluster: {etcd: {image: 'registry.k8s.io/etcd:v3.5.21'}}}}";
    let rig =
        Rig::start(&format!("talos: v1.13.9, controlPlanes: 1, workers: 0, nodes: {{cp-1: {pin}}}")).await;
    assert_eq!(rig.node("cp-1").etcd.unwrap(), "v3.5.21");
    let image = format!("factory.talos.dev/metal-installer/{SCHEMATIC}:v1.14.0");
    rig.talos("cp-1").await.upgrade(&image).await.unwrap();
    fails_with(&rig, "cp-1", "etcd").await;
    assert!(rig.node("cp-1").component_failures["etcd"].contains("feature-gates"));
}

#[tokio::test]
async fn a_wiped_machine_with_user_data_joins_again_unless_it_is_powered_off() {
    let nodes = "worker-1: {userData: true}, worker-2: {kernelArgs: ['talos.config=http://config.example']}";
    let rig = Rig::start(&format!("controlPlanes: 1, workers: 2, nodes: {{{nodes}}}")).await;
    let reset = async |node: &str, reboot| {
        let wiped =
            ["STATE", "EPHEMERAL"].map(|label| ResetPartitionSpec { label: label.into(), wipe: true });
        let request = ResetRequest { reboot, system_partitions_to_wipe: wiped.into(), ..Default::default() };
        rig.talos(node).await.machine().reset(request).await.unwrap();
    };
    for node in ["worker-1", "worker-2"] {
        let old_id = rig.node(node).node_id;
        reset(node, true).await;
        assert_ne!(rig.back(node, 1).await.node_id, old_id);
    }
    reset("worker-1", false).await;
    assert_eq!(rig.until(|truth| !truth.nodes["worker-1"].powered).await.nodes["worker-1"].reboots, 1);
}

#[tokio::test]
async fn an_extension_service_without_its_config_holds_the_boot_while_the_node_is_ready() {
    let rig =
        Rig::start("controlPlanes: 1, workers: 1, nodes: {worker-1: {extensionServices: [tailscale]}}").await;
    let talos = rig.talos("worker-1").await;
    let status = talos.status().await;
    assert!(status["stage"] == "booting" && status["status"]["ready"] == true, "{status}");
    let mut services =
        talos.machine().service_list(()).await.unwrap().into_inner().messages.remove(0).services;
    let service = services.pop().unwrap();
    assert_eq!([service.id, service.state], ["ext-tailscale", "Waiting"]);

    let document = json!({"apiVersion": "v1alpha1", "kind": "ExtensionServiceConfig", "name": "tailscale"});
    talos.apply(&rig.edited("worker-1", |documents| documents.push(document)), Mode::NoReboot).await.unwrap();
    eventually(async || talos.status().await["stage"] == "running").await;
}
