//! ApplyConfiguration, and what a config does to its node.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_lab::Fault;
use driftlog_proto::{
    cosi::resource::WatchRequest,
    machine::{ApplyConfigurationRequest, ReadRequest, apply_configuration_request::Mode},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::{
    kubernetes::readiness,
    support::{HOUR, Rig, Routing, Talos, apply_request, eventually, plain, soon},
};

const CONFIGS: &str = "MachineConfigs.config.talos.dev";
const MOMENT: Duration = Duration::from_millis(50);

fn files() -> Value {
    json!([{"path": "/var/note", "op": "create", "permissions": 420, "content": "hello"}])
}

async fn try_for(talos: &Talos, config: &str, timeout: Duration) {
    let try_mode_timeout = Some(timeout.try_into().unwrap());
    talos
        .send(ApplyConfigurationRequest { try_mode_timeout, ..apply_request(config, Mode::Try) })
        .await
        .unwrap();
}

fn dry_run(config: &str) -> ApplyConfigurationRequest {
    ApplyConfigurationRequest { dry_run: true, ..apply_request(config, Mode::Auto) }
}

async fn note(talos: &Talos) -> Result<Vec<u8>, Status> {
    let mut chunks = talos.machine().read(ReadRequest { path: "/var/note".into() }).await?.into_inner();
    Ok(chunks.message().await?.unwrap().bytes)
}

async fn node_is(rig: &Rig, name: &str, wanted: &str) {
    let nodes = Api::<Node>::all(rig.lab.admin());
    eventually(async || nodes.get_opt(name).await.unwrap().is_some_and(|node| readiness(&node) == wanted))
        .await;
}

#[tokio::test]
async fn a_boot_time_setting_needs_a_reboot_that_neither_drains_nor_asks_etcd() {
    let rig = Rig::start("workers: 1, nodes: {cp-3: {faults: [etcd-down]}}").await;
    let (talos, config) = (rig.talos("worker-1").await, rig.with("worker-1", "machine/files", files()));
    for mode in [Mode::NoReboot, Mode::Try] {
        assert_eq!(talos.apply(&config, mode).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(talos.send(dry_run(&config)).await.unwrap().mode(), Mode::Reboot);
    assert_eq!(talos.apply(&config, Mode::Auto).await.unwrap(), Mode::Reboot);
    let node = rig.back("worker-1", 1).await;
    assert_eq!(
        (node.config_applies, node.dry_runs, node.reboots_by_apply, node.pods_at_reboot.len()),
        (1, 1, 1, 2)
    );
    assert_eq!(rig.timeline("worker-1"), ["apply", "down", "up"]);
    assert_eq!(note(&talos).await.unwrap(), b"hello");

    let unchanged = rig.lab.active_config("cp-2").unwrap().into();
    rig.talos("cp-2")
        .await
        .send(ApplyConfigurationRequest { data: unchanged, ..Default::default() })
        .await
        .unwrap();
    rig.back("cp-2", 1).await;
    assert!(rig.lab.truth().quorum_lost);
}

#[tokio::test]
async fn each_version_has_its_own_idea_of_a_reboot() {
    let rig = Rig::start(
        "talos: v1.9.6, controlPlanes: 1, nodes: {worker-1: {talos: v1.8.4}, worker-3: {talos: v1.14.0}}",
    )
    .await;
    for (node, mode) in [("worker-1", Mode::Reboot), ("worker-2", Mode::NoReboot)] {
        let config = rig.with(node, "machine/features/imageCache", json!({"localEnabled": true}));
        assert_eq!(rig.talos(node).await.send(dry_run(&config)).await.unwrap().mode(), mode);
    }

    let talos = rig.talos("worker-3").await;
    let config = rig
        .edited("worker-3", |documents| documents[0]["machine"]["files"] = files())
        .replace("v1.31.3", "v1.32.3");
    assert_eq!(talos.apply(&config, Mode::Reboot).await.unwrap_err().code(), Code::Unimplemented);
    assert_eq!(talos.apply(&config, Mode::Auto).await.unwrap(), Mode::NoReboot);
    assert!(rig.node("worker-3").reboot_pending && rig.lab.active_config("worker-3").unwrap() == config);
    assert_eq!(note(&talos).await.unwrap_err().code(), Code::NotFound);
    talos.reboot().await.unwrap();
    assert!(!rig.back("worker-3", 1).await.reboot_pending && note(&talos).await.is_ok());
}

#[tokio::test]
async fn a_staged_config_is_persistent_until_it_boots() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    let (talos, config) = (rig.talos("worker-1").await, rig.with("worker-1", "machine/files", files()));
    let request = WatchRequest { namespace: "config".into(), r#type: CONFIGS.into(), ..Default::default() };
    let mut watch = talos.state().watch(request).await.unwrap().into_inner();
    assert!(watch.message().await.unwrap().unwrap().event.is_empty());

    talos.apply(&config, Mode::Staged).await.unwrap();
    let event = soon(watch.message()).await.unwrap().unwrap().event.remove(0);
    assert_eq!(event.resource.unwrap().metadata.unwrap().id, "persistent");
    assert_eq!(talos.get("config", CONFIGS, "persistent").await.unwrap(), config);
    assert_ne!(talos.get("config", CONFIGS, "v1alpha1").await.unwrap(), config);
    assert!(rig.node("worker-1").reboot_pending);

    talos.reboot().await.unwrap();
    rig.back("worker-1", 1).await;
    assert_eq!(talos.get("config", CONFIGS, "v1alpha1").await.unwrap(), config);
    assert_eq!(talos.get("config", CONFIGS, "persistent").await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn a_try_reverts_to_what_was_active_unless_any_other_call_comes() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let (talos, original) = (rig.talos("cp-1").await, rig.lab.active_config("cp-1").unwrap());
    let [first, second] = ["1", "2"].map(|value| rig.with("cp-1", "machine/sysctls/a", value.into()));
    try_for(&talos, &first, HOUR).await;
    try_for(&talos, &second, MOMENT).await;
    rig.until(|truth| truth.nodes["cp-1"].tries_reverted == 1).await;
    assert_eq!(
        (rig.lab.active_config("cp-1").unwrap(), rig.lab.saved_config("cp-1").unwrap()),
        (first.clone(), original)
    );

    try_for(&talos, &second, HOUR).await;
    talos.send(dry_run(&first)).await.unwrap();
    talos.send(dry_run(&first)).await.unwrap();
    try_for(&talos, &second, HOUR).await;
    talos.apply("{", Mode::NoReboot).await.unwrap_err();
    try_for(&talos, &second, HOUR).await;
    talos.apply(&second, Mode::NoReboot).await.unwrap();
    assert_eq!((rig.node("cp-1").tries_cancelled, rig.lab.saved_config("cp-1").unwrap()), (2, second));
}

#[tokio::test]
async fn refuses_invalid_configs_and_quotes_them() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let with = |path, value: Value| rig.with("cp-1", path, value);
    let plus = |kind| {
        rig.edited("cp-1", |documents| documents.push(json!({"apiVersion": "v1alpha1", "kind": kind})))
    };
    let talos = rig.talos("cp-1").await;
    for (config, expected) in [
        ("machine: [".into(), "decode error"),
        ("- 1".into(), "decode error"),
        (String::new(), "doesn't contain v1alpha1"),
        (with("machine/tokn", "hunter2".into()), "tokn: hunter2"),
        (with("cluster/tokn", "hunter2".into()), "tokn: hunter2"),
        (with("sops", json!({"mac": "x"})), "sops"),
        (with("machine/type", "boss".into()), "unknown machine type \"boss\""),
        (with("machine/type", "worker".into()), "not allowed on non-controlplane"),
        (with("machine/ca/key", "ENC[x]".into()), "illegal base64"),
        (with("machine/nodeLabels", json!({"a b": "c"})), "invalid machine node labels"),
        (with("machine/network/hostname", "twice".into()), "already set in v1alpha1"),
        (with("machine/kubelet/image", "kubelet:v1.36.0".into()), "kubelet image is not valid"),
        (with("cluster/scheduler/image", "scheduler:latest".into()), "kube-scheduler image is not valid"),
        (plus("KubeletConfig"), "not registered"),
        (plus("HostnameConfig"), "duplicate"),
    ] {
        let refusal = talos.apply(&config, Mode::Staged).await.unwrap_err();
        assert!(
            refusal.code() == Code::InvalidArgument && refusal.message().contains(expected),
            "{expected}: {refusal}"
        );
    }
    assert_eq!(rig.node("cp-1").config_applies, 0);
    assert_eq!(talos.upgrade(&plain("v1.11.5")).await.ok(), Some(()));
    assert_eq!(rig.back("cp-1", 1).await.talos, "v1.12.6", "1.11 does not know HostnameConfig");
}

#[tokio::test]
async fn secrets_are_marked_and_leak_as_they_do_from_talos() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let (talos, config, marker) =
        (rig.talos("cp-1").await, rig.lab.active_config("cp-1").unwrap(), rig.lab.secret_marker());
    for value in rig.lab.secret_values() {
        let decoded =
            String::from_utf8_lossy(&BASE64_STANDARD.decode(&value).unwrap_or_default()).into_owned();
        assert!(config.contains(&value) && (value.contains(marker) || decoded.contains(marker)), "{value}");
    }
    let reply = talos.send(dry_run(&rig.with("cp-1", "cluster/token", "other".into()))).await.unwrap();
    assert!(reply.mode_details.contains(marker));

    rig.lab.add_fault("cp-1", Fault::RejectsConfig).unwrap();
    assert!(talos.apply(&config, Mode::Auto).await.unwrap_err().message().contains(marker));
    rig.lab.clear_fault("cp-1", Fault::RejectsConfig).unwrap();
    rig.lab.add_fault("cp-1", Fault::ReplyLost).unwrap();
    tokio::select! {
        reply = talos.apply(&config, Mode::Auto) => panic!("{reply:?}"),
        _ = rig.until(|truth| truth.nodes["cp-1"].config_applies == 1) => {}
    }
}

#[tokio::test]
async fn newer_versions_take_one_apply_at_a_time() {
    let rig =
        Rig::start("timing: {boot: 1h}, controlPlanes: 1, workers: 2, nodes: {worker-2: {talos: v1.13.9}}")
            .await;
    for (node, refusals) in [("worker-1", 0), ("worker-2", 1)] {
        let (mut talos, config) = (rig.talos(node).await, rig.lab.active_config(node).unwrap());
        talos.routing = Routing(vec![("nodes", node.into()); 2]);
        let replies = talos
            .machine()
            .apply_configuration(apply_request(&config, Mode::Auto))
            .await
            .unwrap()
            .into_inner();
        assert_eq!(
            replies.messages.iter().filter(|reply| reply.metadata.as_ref().unwrap().status.is_some()).count(),
            refusals
        );

        let talos = rig.talos(node).await;
        talos.apply(&config, Mode::Reboot).await.unwrap();
        let late = talos.apply(&config, Mode::Staged).await.err().map(|status| status.code());
        assert_eq!(late, (refusals == 1).then_some(Code::FailedPrecondition));
    }
}

#[tokio::test]
async fn a_wrong_address_cuts_the_node_off_until_a_try_reverts() {
    let rig = Rig::start("staticNetwork: true, workers: 1").await;
    let talos = rig.talos("cp-1").await;
    let mut events = talos.events().await;
    try_for(
        &talos,
        &rig.lab.active_config("cp-1").unwrap().replace("127.0.1.1/8", "127.0.1.9/8"),
        Duration::from_secs(1),
    )
    .await;
    assert!(!rig.node("cp-1").up && Talos::connect(&rig.file("talosconfig"), 0, "cp-1").await.is_err());
    assert!(soon(events.message()).await.is_err() && rig.node("cp-1").tries_reverted == 1);
    rig.back("cp-1", 0).await;
    node_is(&rig, "cp-1", "True").await;
    assert_eq!(rig.timeline("cp-1"), ["apply", "down", "up"]);

    let talos = rig.talos("worker-1").await;
    talos.apply(&rig.with("worker-1", "machine/sysctls/lab.cut-off", 1.into()), Mode::Auto).await.unwrap();
    assert_eq!(talos.version().await.unwrap_err().code(), Code::Unavailable);
    node_is(&rig, "worker-1", "Unknown").await;
}

#[tokio::test]
async fn the_node_follows_its_config() {
    let rig = Rig::start("controlPlanes: 1, workers: 1, nodes: {worker-1: {labels: {old: a}}}").await;
    let (talos, nodes) = (rig.talos("127.0.2.1").await, Api::<Node>::all(rig.lab.admin()));
    let set = async |path, value: Value| {
        talos.apply(&rig.with("worker-1", path, value), Mode::NoReboot).await.unwrap()
    };
    let config =
        rig.with("worker-1", "machine/nodeLabels", json!({"new": "number"})).replace("\"number\"", "1.10");
    talos.apply(&config, Mode::NoReboot).await.unwrap();
    eventually(async || {
        nodes.get("worker-1").await.unwrap().labels().get("new").is_some_and(|value| value == "1.10")
    })
    .await;
    assert!(!nodes.get("worker-1").await.unwrap().labels().contains_key("old"));

    set("machine/install/image", plain("v1.13.9").into()).await;
    assert_eq!(
        (rig.node("worker-1").install_image, rig.node("worker-1").talos),
        (Some(plain("v1.13.9")), "v1.12.6".into())
    );
    set("machine/sysctls", json!({"lab.not-ready": "1"})).await;
    node_is(&rig, "worker-1", "False").await;
    set("machine/sysctls", json!({})).await;
    node_is(&rig, "worker-1", "True").await;

    let renamed = rig.edited("worker-1", |documents| {
        documents[1] = json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "hostname": "oak.example"});
    });
    talos.apply(&renamed, Mode::NoReboot).await.unwrap();
    node_is(&rig, "oak", "True").await;
    node_is(&rig, "worker-1", "Unknown").await;
    assert_eq!(talos.members().await, ["cp-1", "oak"]);
}
