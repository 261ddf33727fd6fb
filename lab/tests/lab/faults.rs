use std::time::{Duration, Instant};

use driftlog_lab::Fault;
use futures::{FutureExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use tonic::Code;

use crate::support::{Rig, eventually, plain};

async fn worker_with(faults: &str) -> Rig {
    Rig::start(&format!(
        "talos: v1.13.2, controlPlanes: 1, workers: 1, nodes: {{worker-1: {{faults: [{faults}]}}}}"
    ))
    .await
}

#[tokio::test]
async fn fallback_comes_back_on_the_old_version() {
    let rig = worker_with("fallback").await;
    let talos = rig.talos("worker-1").await;
    talos.upgrade(&plain("v1.13.9")).await.unwrap();
    let node = rig.back("worker-1", 1).await;
    assert_eq!((node.talos.as_str(), node.cordoned), ("v1.13.2", false));
}

#[tokio::test]
async fn fallback_has_nowhere_to_go_after_two_installs() {
    let rig = worker_with("fallback").await;
    let talos = rig.talos("worker-1").await;
    for _ in 0..2 {
        assert_eq!(talos.install(&plain("v1.13.9")).await.unwrap(), 0);
    }
    talos.reboot().await.unwrap();
    rig.until(|truth| truth.nodes["worker-1"].reboots == 1).await;

    // Another node's slow reboot is time enough to come back.
    rig.lab.add_fault("cp-1", Fault::SlowBoot).unwrap();
    rig.talos("cp-1").await.reboot().await.unwrap();
    rig.back("cp-1", 1).await;
    assert_eq!(rig.talos("worker-1").await.version().await.unwrap_err().code(), Code::Unavailable);
    rig.lab.clear_fault("worker-1", Fault::Fallback).unwrap();
    assert_eq!(rig.back("worker-1", 1).await.talos, "v1.13.9");
}

#[tokio::test]
async fn never_returns_waits_for_a_person_at_the_console() {
    let rig = worker_with("never-returns").await;
    assert!(rig.lab.boot_other_slot("worker-1").unwrap_err().is_invalid_input());
    let talos = rig.talos("worker-1").await;
    talos.upgrade(&plain("v1.13.9")).await.unwrap();
    rig.until(|truth| truth.nodes["worker-1"].reboots == 1).await;

    // Another node's whole reboot is time enough to come back.
    rig.talos("cp-1").await.reboot().await.unwrap();
    rig.back("cp-1", 1).await;
    assert_eq!(rig.talos("worker-1").await.version().await.unwrap_err().code(), Code::Unavailable);
    rig.lab.boot_other_slot("worker-1").unwrap();
    assert_eq!(rig.back("worker-1", 1).await.talos, "v1.13.2");
}

#[tokio::test]
async fn pulls_and_installs_fail_until_cured() {
    let rig = worker_with("pull-fails, install-fails-once").await;
    let (talos, image) = (rig.talos("worker-1").await, plain("v1.13.9"));
    assert_eq!(talos.upgrade(&image).await.unwrap_err().code(), Code::Unknown);
    assert!(rig.timeline("worker-1").is_empty());
    rig.lab.clear_fault("worker-1", Fault::PullFails).unwrap();
    assert_eq!(talos.install(&image).await.unwrap(), 1);
    assert!(talos.log(-1).await.contains("upgrade failed: exit_code=1\n"));
    assert_eq!(talos.install(&image).await.unwrap(), 0);
    rig.lab.add_fault("worker-1", Fault::InstallFails).unwrap();
    assert_eq!(talos.install(&image).await.unwrap(), 1);
    assert!(!rig.node("worker-1").way_back_lost);
}

#[tokio::test]
async fn a_lost_reply_never_comes_even_from_the_endpoint_itself() {
    let rig = worker_with("reply-lost").await;
    rig.lab.add_fault("cp-1", Fault::ReplyLost).unwrap();
    for name in ["worker-1", "cp-1"] {
        let talos = rig.talos(name).await;
        tokio::select! {
            biased;
            reply = talos.reboot() => panic!("{name} answered {reply:?}"),
            node = rig.back(name, 1) => assert!(node.up),
        }
    }
}

#[tokio::test]
async fn half_open_streams_go_silent() {
    let rig = worker_with("half-open").await;
    rig.lab.add_fault("cp-1", Fault::HalfOpen).unwrap();
    for name in ["worker-1", "cp-1"] {
        let events = rig.talos(name).await.events().await;
        rig.talos(name).await.reboot().await.unwrap();
        rig.back(name, 1).await;
        assert_eq!(rig.talos(name).await.version().await.unwrap(), "v1.13.2");
        assert!(events.try_collect::<Vec<_>>().now_or_never().is_none(), "the stream to {name} ended");
    }
}

#[tokio::test]
async fn a_lost_log_leaves_no_trace_of_an_install_that_worked() {
    let rig = worker_with("log-lost").await;
    let talos = rig.talos("worker-1").await;
    assert_eq!(talos.install(&plain("v1.13.9")).await.unwrap_err().code(), Code::Unavailable);
    eventually(async || talos.begin_install("").await.unwrap_err().code() == Code::InvalidArgument).await;
    let log = talos.log(-1).await;
    assert!(!log.is_empty() && !log.contains("upgrade") && !log.contains("boot"));
    talos.reboot().await.unwrap();
    assert_eq!(rig.back("worker-1", 1).await.talos, "v1.13.9");
}

#[tokio::test]
async fn not_ready_keeps_the_node_down_and_the_fallback_armed() {
    let rig = worker_with("not-ready").await;
    let talos = rig.talos("worker-1").await;
    let fallback_key = async || talos.get("runtime", "MetaKeys.runtime.talos.dev", "0x06").await;
    talos.upgrade(&plain("v1.13.9")).await.unwrap();
    assert_eq!(rig.back("worker-1", 1).await.talos, "v1.13.9");
    assert_eq!(talos.status().await["status"]["unmetConditions"][0]["name"], "nodeReady");
    assert_eq!(fallback_key().await.unwrap()["value"], "A");
    assert!(!rig.timeline("worker-1").contains(&"up".into()));

    rig.lab.clear_fault("worker-1", Fault::NotReady).unwrap();
    rig.until(|truth| truth.timeline.last().is_some_and(|last| last.what == "up")).await;
    assert_eq!(talos.status().await["status"]["ready"], true);
    assert_eq!(fallback_key().await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn a_renamed_node_keeps_its_identity_and_leaves_its_old_node_behind() {
    let rig = worker_with("renames").await;
    let talos = rig.talos("127.0.2.1").await;
    let identity = async || talos.get("cluster", "Identities.cluster.talos.dev", "local").await.unwrap();
    let before = identity().await;
    talos.upgrade(&plain("v1.13.9")).await.unwrap();
    rig.back("worker-1", 1).await;
    assert_eq!(identity().await, before);
    let members = talos.members().await;
    assert!(members.len() == 2 && members[1].starts_with("talos-"), "{members:?}");

    let nodes = Api::<Node>::all(rig.lab.admin());
    assert!(nodes.get(&members[1]).await.is_ok());
    assert_eq!(nodes.get("worker-1").await.unwrap().spec.unwrap().unschedulable, Some(true));
    eventually(async || crate::kubernetes::readiness(&nodes.get("worker-1").await.unwrap()) == "Unknown")
        .await;
}

#[tokio::test]
async fn an_unreachable_node_is_no_member_until_it_boots_however_slowly() {
    let rig = worker_with("unreachable, slow-boot").await;
    let talos = rig.talos("cp-1").await;
    assert_eq!(talos.members().await, ["cp-1"]);
    assert_eq!(rig.lab.truth().max_workers_down, 1);
    let node = Api::<Node>::all(rig.lab.admin()).get("worker-1").await.unwrap();
    assert_eq!(crate::kubernetes::readiness(&node), "Unknown");

    let began = Instant::now();
    rig.lab.clear_fault("worker-1", Fault::Unreachable).unwrap();
    rig.back("worker-1", 0).await;
    assert!(began.elapsed() > Duration::from_millis(200));
    assert_eq!(talos.members().await, ["cp-1", "worker-1"]);
}
