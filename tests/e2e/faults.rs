//! Nodes that misbehave.

use driftlog_lab::Fault;
use serde_json::json;

use crate::rig::{NEW_API, OLD_API, Rig, assert_held, condition};

/// One control plane that is already upgraded, and two workers of which the first has `faults`.
async fn workers(api: &str, faults: &str) -> Rig {
    Rig::start(&format!("{api}, controlPlanes: 1, workers: 2, nodes: {{cp-1: {{talos: v1.13.9}}, worker-1: {{faults: [{faults}]}}}}")).await
}

/// For tests that wait for the deadline.
fn hurry(rig: &Rig) {
    rig.declare(json!({"rollout": {"nodeTimeout": "5s"}}));
}

#[track_caller]
fn assert_stopped_at_first_worker(rig: &Rig, installs: usize, cordoned: bool) {
    let nodes = rig.lab.truth().nodes;
    assert_eq!((nodes["worker-1"].installs.len(), nodes["worker-1"].cordoned), (installs, cordoned));
    assert!(
        nodes["worker-2"].installs.is_empty()
            && !nodes["worker-2"].cordoned
            && !nodes["worker-1"].way_back_lost
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fallback_stops_the_roll_and_is_not_retried_even_by_a_new_log() {
    for api in [OLD_API, NEW_API] {
        let rig = workers(api, "fallback").await;
        rig.once_stopped("FellBack", &["worker-1"]).await;
        let status = &rig.cli("status --log log -o json").await.json()["clusters"]["lab"];
        assert_eq!(
            [&condition(status, "Ready")["status"], &condition(status, "Ready")["reason"]],
            ["False", "FellBack"]
        );
        rig.lab.clear_fault("worker-1", Fault::Fallback).unwrap();
        rig.once().await.exits(3);
        std::fs::remove_dir_all(rig.path("log")).unwrap();
        rig.once_stopped("FellBack", &["worker-1"]).await;
        assert_stopped_at_first_worker(&rig, 1, false);

        rig.order("retry").await;
        rig.once().await.exits(0);
        assert_eq!(rig.installs(), 3);
        assert!(
            !rig.kubectl("get node worker-1 -o yaml").await.exits(0).stdout.contains("driftlog.dev/fell")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_stays_down_keeps_its_place_and_its_old_slot_booted_by_hand_is_a_fallback() {
    let rig = workers(OLD_API, "never-returns").await;
    hurry(&rig);
    rig.once_stopped("NodeLost", &["worker-1"]).await;
    assert_stopped_at_first_worker(&rig, 1, true);
    rig.kubectl("get lease -n kube-system driftlog -o yaml").await.says(&["nodes-in-flight: worker-1"]);

    rig.order("cancel").await;
    rig.lab.boot_other_slot("worker-1").unwrap();
    rig.truth_once("it is back", |truth| truth.nodes["worker-1"].up).await;
    rig.once().await.exits(3);
    rig.order("resume").await;
    rig.once_stopped("FellBack", &["worker-1"]).await;
    assert_stopped_at_first_worker(&rig, 1, false);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_never_turns_ready_stops_the_roll_until_a_person_says_retry() {
    let rig = workers(NEW_API, "not-ready").await;
    hurry(&rig);
    rig.once_stopped("NeverReady", &["worker-1"]).await;
    rig.lab.clear_fault("worker-1", Fault::NotReady).unwrap();
    rig.once().await.exits(3);
    assert_stopped_at_first_worker(&rig, 1, true);
    rig.order("retry").await;
    rig.once().await.exits(0);
    assert_eq!((rig.installs(), rig.lab.truth().max_workers_down), (2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_platform_is_caught_after_the_first_reboot() {
    let installer = format!("factory.talos.dev/hcloud-installer/{}", "c".repeat(64));
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{installer: {installer}, faults: [loses-platform]}}}}")).await;
    rig.once_stopped("WrongBuild", &["cp-1"]).await;
    rig.assert_recorded(
        json!({"problem": {"found": {"platform": "metal"}, "expected": {"platform": "hcloud"}}}),
    )
    .await;
    assert_eq!(rig.installs(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_returns_under_another_name_halts_the_roll_and_counts_once() {
    let rig = workers(OLD_API, "renames").await;
    rig.once_stopped("Renamed", &["worker-1"]).await;
    assert_stopped_at_first_worker(&rig, 1, false);
    let status = rig.cli("status --log log -o json").await.json();
    assert_eq!(status["clusters"]["lab"]["nodes"].as_object().unwrap().len(), 3);
    rig.order("retry").await;
    rig.once().await.exits(0);
    assert_eq!(rig.installs(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pull_that_fails_on_the_last_node_disrupts_none() {
    let rig =
        Rig::start(&format!("{OLD_API}, controlPlanes: 1, nodes: {{worker-3: {{faults: [pull-fails]}}}}"))
            .await;
    rig.once_stopped("RetriesExhausted", &["worker-3"]).await;
    rig.assert_recorded(json!({"problem": {"step": "pull", "attempts": 3}})).await;
    rig.assert_untouched();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_install_is_tried_again_up_to_max_retry_without_a_reboot() {
    let rig = workers(NEW_API, "install-fails").await;
    rig.once_stopped("RetriesExhausted", &["worker-1"]).await;
    rig.assert_recorded(json!({"problem": {"step": "install", "attempts": 3}})).await;
    assert_stopped_at_first_worker(&rig, 3, false);
    rig.lab.clear_fault("worker-1", Fault::InstallFails).unwrap();
    rig.lab.add_fault("worker-2", Fault::InstallFailsOnce).unwrap();
    rig.order("retry").await;
    rig.once().await.exits(0);
    let nodes = rig.lab.truth().nodes;
    assert_eq!(
        [&nodes["worker-1"], &nodes["worker-2"]].map(|node| (node.installs.len(), node.reboots)),
        [(4, 1), (2, 1)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_install_through_the_old_api_cannot_be_told_from_a_fallback() {
    let rig = workers(OLD_API, "install-fails-once").await;
    rig.once_stopped("FellBack", &["worker-1"]).await;
    assert_stopped_at_first_worker(&rig, 1, false);
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_lost_replies_slow_boots_and_half_open_connections_cost_no_second_try() {
    let rig = Rig::start(&format!(
        "{OLD_API}, workers: 2, nodes: {{cp-1: {{faults: [half-open]}}, cp-2: {{talos: v1.13.2, faults: [reply-lost]}},
         cp-3: {{faults: [reply-lost, slow-boot]}}, worker-1: {{talos: v1.13.2, faults: [half-open]}}, worker-2: {{talos: v1.13.2}}}}"
    ))
    .await;
    rig.declare(json!({"rollout": {"nodeTimeout": "1m"}}));
    let _daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["worker-2"].installs.is_empty()).await;
    rig.lab.add_fault("worker-2", Fault::ReplyLost).unwrap();
    rig.in_sync_on("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
    assert!(
        rig.records("StepFailed").await.is_empty(),
        "the node's own evidence ends each step, not a deadline"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_install_that_the_node_cannot_account_for_is_never_repeated() {
    let rig = workers(NEW_API, "log-lost").await;
    rig.once_stopped("InstallUnknown", &["worker-1"]).await;
    assert_stopped_at_first_worker(&rig, 1, true);
    assert_eq!(rig.lab.truth().nodes["worker-1"].reboots, 0);
    rig.order("retry").await;
    rig.once().await.exits(0);
    assert_eq!(rig.installs(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unhealthy_etcd_member_is_named_and_waited_for_even_between_install_and_reboot() {
    let rig = Rig::start(&format!(
        "{NEW_API}, workers: 0, timing: {{install: 1s}}, nodes: {{cp-3: {{faults: [etcd-down]}}}}"
    ))
    .await;
    assert_held(&rig.plan().await, "EtcdUnhealthy", &["cp-3"]);
    let mut daemon = rig.daemon();
    assert_eq!(rig.held("EtcdUnhealthy").await["node"], "cp-3");
    rig.assert_untouched();

    rig.lab.clear_fault("cp-3", Fault::EtcdDown).unwrap();
    rig.truth_once("an install", |truth| !truth.nodes["cp-2"].installs.is_empty()).await;
    rig.lab.add_fault("cp-1", Fault::EtcdDown).unwrap();
    let installed = |status: &serde_json::Value| {
        status["operations"]
            .as_object()
            .unwrap()
            .values()
            .any(|operation| operation["nodes"][0]["step"] == "reboot")
    };
    rig.status_once("installed", installed).await;
    daemon.kill().await.unwrap();
    let _daemon = rig.daemon();
    assert_eq!(rig.held("EtcdUnhealthy").await["node"], "cp-1");
    assert!(rig.lab.truth().reboot_order.is_empty());

    rig.lab.clear_fault("cp-1", Fault::EtcdDown).unwrap();
    rig.in_sync_on("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_is_already_down_spends_the_budget() {
    let rig = Rig::start(&format!(
        "{OLD_API}, controlPlanes: 1, workers: 2, nodes: {{worker-2: {{faults: [unreachable]}}}}"
    ))
    .await;
    hurry(&rig);
    rig.once_held("BudgetSpent", &["worker-2"]).await;
    assert_eq!(rig.lab.truth().reboot_order, ["cp-1"]);
    rig.lab.clear_fault("worker-2", Fault::Unreachable).unwrap();
    let _daemon = rig.daemon();
    assert_eq!(rig.in_sync_on("v1.13.9").await.max_workers_down, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_vanishes_in_its_turn_gives_it_up_only_when_its_node_is_deleted() {
    let rig = workers(OLD_API, "never-returns").await;
    rig.declare(json!({"rollout": {"nodeTimeout": "5m"}}));
    let _daemon = rig.daemon();
    rig.status_once("it is gone", |status| status["nodes"]["worker-1"]["health"] == "unreachable").await;
    assert_stopped_at_first_worker(&rig, 1, true);
    rig.kubectl("delete node worker-1").await.exits(0);
    rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    assert_eq!(
        (rig.lab.truth().nodes["worker-2"].talos.as_str(), rig.records("NodeRemoved").await.len()),
        ("v1.13.9", 1)
    );
}
