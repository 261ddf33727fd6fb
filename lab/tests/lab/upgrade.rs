//! Both ways to upgrade, and what each refuses.

use driftlog_lab::Fault;
use driftlog_proto::{
    common,
    machine::{RollbackRequest, SequenceEvent, UpgradeRequest},
};
use prost::Message;
use tonic::Code;

use crate::support::{Rig, SCHEMATIC, eventually, plain, soon};

#[tokio::test]
async fn the_old_api_guards_etcd_unless_forced() {
    let rig = Rig::start("workers: 0, nodes: {cp-2: {talos: v1.12.9}, cp-3: {faults: [etcd-down]}}").await;
    let preserving = UpgradeRequest { image: plain("v1.13.9"), preserve: true, ..Default::default() };
    let refusal = rig.talos("cp-1").await.machine().upgrade(preserving.clone()).await.unwrap_err();
    assert!(refusal.message().contains("is not healthy"), "{refusal}");
    assert!(rig.node("cp-1").installs.is_empty());

    rig.talos("cp-2").await.machine().upgrade(preserving).await.unwrap();
    assert_eq!(rig.back("cp-2", 1).await.forced_upgrades, 1);
    assert!(rig.lab.truth().quorum_lost);

    let pair = Rig::start("controlPlanes: 2, workers: 0").await;
    let refusal = pair.talos("cp-2").await.upgrade(&plain("v1.13.9")).await.unwrap_err();
    assert!(refusal.message().contains("member count(2)"), "{refusal}");
}

#[tokio::test]
async fn a_second_call_during_an_upgrade_is_accepted_but_locked() {
    let rig = Rig::start("controlPlanes: 1, workers: 1, timing: {install: 1h}").await;
    let talos = rig.talos("worker-1").await;
    talos.upgrade(&plain("v1.13.9")).await.unwrap();
    rig.until(|truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    let status = talos.status().await;
    assert!(status["stage"] == "upgrading" && status["status"]["ready"] == true, "{status}");

    let mut events = talos.events().await;
    talos.upgrade(&plain("v1.13.8")).await.unwrap();
    let event = soon(events.message()).await.unwrap().unwrap();
    let error = SequenceEvent::decode(&*event.data.unwrap().value).unwrap().error.unwrap();
    assert_eq!((error.code(), event.actor_id.as_str()), (common::Code::Locked, ""));
    assert_eq!(rig.node("worker-1").installs, [plain("v1.13.9")]);
}

#[tokio::test]
async fn an_installer_out_of_range_reboots_into_the_old_version_and_keeps_a_persons_cordon() {
    let rig =
        Rig::start("controlPlanes: 1, workers: 1, nodes: {worker-1: {talos: v1.10.9, cordoned: true}}").await;
    rig.talos("worker-1").await.upgrade(&plain("v1.13.9")).await.unwrap();
    let node = rig.back("worker-1", 1).await;
    assert_eq!((node.talos.as_str(), node.installs.len(), node.cordoned), ("v1.10.9", 1, true));
}

#[tokio::test]
async fn a_staged_upgrade_reboots_twice_without_draining() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    let staged = UpgradeRequest { image: plain("v1.13.9"), stage: true, ..Default::default() };
    rig.talos("worker-1").await.machine().upgrade(staged).await.unwrap();
    let node = rig.back("worker-1", 2).await;
    assert_eq!((node.talos.as_str(), node.pods_at_reboot.len()), ("v1.13.9", 2));
}

#[tokio::test]
async fn the_lifecycle_api_only_installs_and_only_what_was_pulled() {
    let rig = Rig::start("talos: v1.13.2, controlPlanes: 1, workers: 1").await;
    let talos = rig.talos("worker-1").await;
    let pinned = talos.pull(&plain("v1.13.9")).await.unwrap();
    assert_eq!(talos.pull(&pinned).await.unwrap(), pinned);
    assert_eq!(talos.begin_install(&plain("v1.13.9")).await.unwrap_err().code(), Code::Internal);
    assert_eq!(talos.begin_install("").await.unwrap_err().code(), Code::InvalidArgument);

    drop(talos.begin_install(&pinned).await.unwrap());
    eventually(async || {
        talos.log(-1).await.contains("[talos] upgrade completed successfully: exit_code=0\n")
    })
    .await;
    assert!(
        talos.log(-1).await.contains(&format!("starting upgrade: installer_image={pinned}, disk=/dev/sda"))
    );
    assert_eq!(talos.version().await.unwrap(), "v1.13.2");

    talos.reboot().await.unwrap();
    let node = rig.back("worker-1", 1).await;
    assert_eq!((node.talos.as_str(), node.installs), ("v1.13.9", vec![plain("v1.13.9")]));
    assert!(node.pods_at_reboot.len() == 2 && !node.cordoned_at_reboot && !node.way_back_lost);
    assert!(!talos.log(-1).await.contains("upgrade"));
}

#[tokio::test]
async fn the_lock_is_tested_before_the_name() {
    let rig = Rig::start("talos: v1.13.2, controlPlanes: 1, workers: 0, timing: {install: 1h}").await;
    let talos = rig.talos("cp-1").await;
    drop(talos.begin_install(&talos.pull(&plain("v1.13.9")).await.unwrap()).await.unwrap());
    assert_eq!(talos.begin_install("").await.unwrap_err().code(), Code::FailedPrecondition);
}

#[tokio::test]
async fn rollback_toggles_and_a_second_install_destroys_the_way_back() {
    let rig = Rig::start("talos: v1.13.2, controlPlanes: 1, workers: 1").await;
    let talos = rig.talos("worker-1").await;
    assert!(talos.machine().rollback(RollbackRequest {}).await.is_err());
    assert_eq!(talos.install(&plain("v1.13.8")).await.unwrap(), 0);
    assert_eq!(talos.install(&plain("v1.13.9")).await.unwrap(), 0);
    talos.reboot().await.unwrap();
    assert!(rig.back("worker-1", 1).await.way_back_lost);
    for (reboots, version) in [(2, "v1.13.8"), (3, "v1.13.9")] {
        talos.machine().rollback(RollbackRequest {}).await.unwrap();
        assert_eq!(rig.back("worker-1", reboots).await.talos, version);
    }
}

#[tokio::test]
async fn the_image_decides_what_boots() {
    let [cloud, secure] = ["hcloud-installer", "nocloud-installer-secureboot"]
        .map(|kind| format!("{{installer: factory.talos.dev/{kind}/{SCHEMATIC}}}"));
    let nodes = format!("worker-1: {cloud}, worker-2: {cloud}, worker-3: {secure}, worker-4: {cloud}");
    let rig = Rig::start(&format!("controlPlanes: 1, workers: 4, nodes: {{{nodes}}}")).await;
    rig.lab.add_fault("worker-4", Fault::LosesPlatform).unwrap();
    let factory = |kind| format!("factory.talos.dev/{kind}/{SCHEMATIC}:v1.13.9");
    for (name, image, expected) in [
        ("worker-1", factory("hcloud-installer"), ("v1.13.9", "hcloud", Some(SCHEMATIC), false)),
        ("worker-2", plain("v1.13.9"), ("v1.13.9", "metal", None, false)),
        ("worker-3", factory("nocloud-installer"), ("v1.12.6", "nocloud", Some(SCHEMATIC), true)),
        ("worker-4", factory("hcloud-installer"), ("v1.13.9", "metal", Some(SCHEMATIC), false)),
    ] {
        rig.talos(name).await.upgrade(&image).await.unwrap();
        let node = rig.back(name, 1).await;
        assert_eq!((&*node.talos, &*node.platform, node.schematic.as_deref(), node.secure_boot), expected);
    }
}
