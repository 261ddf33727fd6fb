//! NodeOperation, NodeMaintenance and MaintenanceBundle.

use driftlog_lab::Fault;
use serde_json::json;

use crate::{
    crashes::run_killed_at_every_step,
    rig::{OLD_API, Ran, Rig, condition, planned_reboots},
};

impl Rig {
    /// A short command, with no daemon unless the test has started one.
    pub async fn short(&self, command: &str) -> Ran {
        self.cli(&format!("{command} --log log -f cluster.yaml")).await
    }

    /// What happened to one node, in order.
    pub fn story_of(&self, node: &str) -> Vec<String> {
        let timeline = self.lab.truth().timeline.into_iter();
        timeline
            .filter(|happening| happening.node == node && !["down", "up"].contains(&happening.what.as_str()))
            .map(|happening| happening.what)
            .collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_bundle_runs_its_parts_in_order_and_once_though_killed_at_every_step() {
    let rig = Rig::start("workers: 1").await;
    let reboot = |nodes: &[&str]| json!({"nodeOperation": {"operation": "reboot", "targetNodes": nodes}});
    let harden = json!({"nodeMaintenance": {"operation": "patch", "patch": {"path": concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hardening.yaml")}, "targetNodes": ["worker-1"]}});
    rig.request("MaintenanceBundle", "night", json!({"operations": [harden, {"etcdMaintenance": {"operation": "defrag"}}, reboot(&["worker-1", "cp-9"])]}));
    rig.once_held("Refused", &["cp-9"]).await;
    assert!(rig.lab.truth().timeline.is_empty());

    rig.write("cluster.yaml", &rig.read("cluster.yaml").replace("cp-9", "cp-1"));
    let plan = rig.plan().await;
    let stages = plan["stages"].as_array().unwrap().iter().map(|stage| &stage["name"]);
    assert!(
        stages.eq(["1. machine config", "2. defragment", "3. reboot"]) && planned_reboots(&plan) == 2,
        "{plan}"
    );
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    let truth = rig.lab.truth();
    let mut defragmented: Vec<&str> = truth
        .timeline
        .iter()
        .filter(|happening| happening.what == "defrag")
        .map(|happening| happening.node.as_str())
        .collect();
    defragmented.dedup();
    assert_eq!(
        (defragmented, &truth.reboot_order[..]),
        (vec!["cp-2", "cp-3", "cp-1"], &["cp-1".to_owned(), "worker-1".to_owned()][..])
    );
    assert!(
        truth
            .nodes
            .values()
            .all(|node| !node.cordoned
                && (node.reboots == 0 || node.cordoned_at_reboot && !node.leader_at_reboot))
            && !truth.quorum_lost
    );
    assert!(rig.runs("worker-1", "kptr_restrict") && !rig.runs("cp-1", "kptr_restrict"));
    rig.once().await.exits(0);
    assert_eq!(rig.lab.truth().timeline, truth.timeline, "it runs once per name and spec");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollback_is_never_sent_twice_and_is_not_corrected() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 2")).await;
    rig.short("node rollback worker-1").await.exits(3);
    rig.assert_recorded(json!({"problem": {"reason": "StepRefused", "step": "rollback"}})).await;
    rig.order("cancel").await;
    rig.declare(json!({"talosVersion": "v1.13.8"}));
    rig.once().await.exits(0);

    rig.lab.add_fault("worker-1", Fault::ReplyLost).unwrap();
    rig.short("node rollback worker-1").await.exits(0).says(&["v1.12.6"]);
    rig.short("node rollback worker-1").await.exits(3).says(&["worker-1", "v1.13.8"]);
    rig.once_held("RolledBack", &["worker-1", "v1.13.8"]).await;

    rig.request("NodeOperation", "back", json!({"operation": "rollback", "targetNodes": ["worker-2"]}));
    let mut daemon = rig.daemon();
    rig.truth_once("the call", |truth| truth.nodes["worker-2"].rollbacks == 1).await;
    daemon.kill().await.unwrap();
    assert_eq!(run_killed_at_every_step(&rig).await, 3);
    for node in ["worker-1", "worker-2"].map(|name| rig.lab.truth().nodes[name].clone()) {
        assert!(
            (node.rollbacks, node.installs.len(), node.talos.as_str(), node.cordoned)
                == (1, 1, "v1.12.6", false),
            "{node:#?}"
        );
    }
    rig.declare(json!({"talosVersion": "v1.13.9"}));
    rig.once().await.exits(0);
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_are_removed_in_order_dead_or_alive_but_never_the_last_control_plane() {
    let rig = Rig::start("workers: 2, nodes: {worker-2: {faults: [unreachable]}}").await;
    rig.short("node decommission cp-1 cp-2 cp-3").await.exits(3);
    rig.assert_recorded(json!({"hold": {"reason": "Refused"}})).await;
    rig.short("node decommission worker-2 --wipe").await.exits(3).says(&["worker-2", "performWipe"]);
    rig.short("node reboot wroker-1").await.exits(3).says(&["wroker-1"]);
    assert!(rig.lab.truth().timeline.is_empty());
    rig.short("node decommission worker-2").await.exits(0);

    // With cp-3 dead, cp-2 holds the quorum.
    rig.lab.add_fault("cp-3", Fault::Unreachable).unwrap();
    rig.request("NodeOperation", "early", json!({"operation": "decommission", "targetNodes": ["cp-1"]}));
    let mut daemon = rig.daemon();
    rig.reaches("early", "Running").await;
    assert!(rig.story_of("cp-1").is_empty());
    rig.short("node decommission cp-3").await.exits(0);
    daemon.kill().await.unwrap();
    rig.request(
        "NodeOperation",
        "wipe",
        json!({"operation": "decommission", "targetNodes": ["worker-1"], "performWipe": true}),
    );
    assert_eq!(run_killed_at_every_step(&rig).await, 0);

    assert_eq!(rig.story_of("cp-3"), ["remove-member", "delete-node"]);
    assert_eq!(rig.story_of("cp-1")[..3], ["cordon", "leave-etcd", "shutdown"]);
    assert_eq!(rig.story_of("worker-1")[..2], ["cordon", "reset"]);
    let truth = rig.truth_once("it is off", |truth| !truth.nodes["worker-1"].powered).await;
    assert!(!truth.quorum_lost && truth.nodes["cp-1"].resets.is_empty(), "{truth:#?}");
    assert_eq!(rig.kubectl("get nodes -o name").await.stdout, "node/cp-2\n");
    assert_eq!(
        rig.cli("status --log log -o json").await.json()["clusters"]["lab"]["decommissioned"],
        json!(["cp-1", "cp-3", "worker-1", "worker-2"])
    );
    rig.cli("history --log log --node cp-3 -o json").await.exits(0).says(&["NodeRemoved"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_machine_in_maintenance_mode_becomes_a_ready_node_on_the_declared_versions() {
    let waiting =
        "nodes: {cp-2: {maintenance: true, talos: v1.12.6}, worker-2: {maintenance: true, talos: v1.13.2}}";
    let rig = Rig::start(&format!("talos: v1.13.9, controlPlanes: 2, workers: 2, {waiting}")).await;
    rig.short("node add 127.0.2.2 --role worker").await.exits(3).says(&["driftlog import"]);
    rig.cli("import --talosconfig talosconfig --dir imported").await.exits(0);
    let base = rig.read("imported/machineconfig/worker.yaml");
    rig.write(
        "imported/machineconfig/worker.yaml",
        &base.replace(":v1.13.9", ":v1.12.1").replace(":v1.34.3", ":v1.33.0"),
    );
    rig.declare(json!({"machineConfig": {"path": "imported/machineconfig"}}));
    rig.short("node add 127.0.2.1 --role worker").await.exits(3).says(&["address=127.0.2.1"]);
    let [own, other] = ["worker-2", "cp-2"].map(|node| rig.lab.maintenance_fingerprint(node).unwrap());
    rig.short(&format!("node add 127.0.2.2 --role worker --cert-fingerprint {other}"))
        .await
        .exits(3)
        .says(&[&own]);
    assert!(rig.lab.truth().timeline.is_empty());
    rig.short("node add 127.0.2.2 --role worker").await.exits(3).says(&[&own, "--insecure"]);
    assert!(rig.lab.truth().timeline.is_empty());

    rig.request("NodeOperation", "worker", json!({"operation": "scale-up", "targetNodeIP": "127.0.2.2", "nodeRole": "worker", "certFingerprint": own}));
    rig.request(
        "NodeOperation",
        "cp",
        json!({"operation": "scale-up", "targetNodeIP": "127.0.1.2", "nodeRole": "controlplane", "insecure": true}),
    );
    assert_eq!(run_killed_at_every_step(&rig).await, 0);
    let truth = rig.lab.truth();
    for node in ["cp-2", "worker-2"].map(|name| &truth.nodes[name]) {
        assert_eq!(
            (node.talos.as_str(), node.kubelet.as_str(), node.installs.len(), node.up),
            ("v1.13.9", "v1.34.3", 1, true)
        );
    }
    assert!(truth.nodes["cp-2"].etcd_member && truth.violations.is_empty());
    rig.assert_no_secret_in(&rig.cli("export --log log").await.stdout);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drained_node_stays_out_across_a_restart_until_it_is_uncordoned() {
    let rig = Rig::start("controlPlanes: 1, workers: 2").await;
    rig.request("NodeMaintenance", "fan", json!({"operation": "drain", "targetNodes": ["worker-1"]}));
    assert_eq!(run_killed_at_every_step(&rig).await, 3);
    rig.declare(json!({"talosVersion": "v1.12.7"}));
    let _daemon = rig.daemon();
    rig.held("Drained").await;
    rig.short("etcd backup --to backups").await.exits(0);
    assert!(rig.lab.truth().nodes["worker-1"].cordoned && rig.installs() == 0);
    rig.kubectl("uncordon worker-1").await.exits(0);
    rig.reaches("fan", "Succeeded").await;
    rig.in_sync_on("v1.12.7").await;
    rig.short("node drain worker-2").await.exits(0);
    assert!(rig.lab.truth().nodes["worker-2"].cordoned);
    rig.order("cancel").await;
    rig.truth_once("the release", |truth| !truth.nodes["worker-2"].cordoned).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_that_correction_would_undo_is_refused_and_a_stuck_boot_is_cured_by_one() {
    let rig = Rig::imported("controlPlanes: 1, workers: 1").await;
    rig.write("patch.yaml", "machine: {env: {A: b}, sysctls: {lab.stuck-booting: '1'}}");
    rig.request(
        "NodeMaintenance",
        "harm",
        json!({"operation": "patch", "patch": {"path": "patch.yaml"}, "targetNodes": ["worker-1"]}),
    );
    let _daemon = rig.daemon();
    assert!(rig.held("Refused").await["why"].as_str().unwrap().contains("drift.config"));
    rig.declare(json!({"drift": {"config": "report"}, "rollout": {"nodeTimeout": "5s"}}));
    rig.status_once("the stop", |status| condition(status, "Ready")["reason"] == "DidNotComeUp").await;
    let is_back = |worker: &driftlog_lab::NodeTruth| worker.reboots == 2 && worker.up && !worker.cordoned;
    rig.truth_once("it is put back", |truth| is_back(&truth.nodes["worker-1"])).await;
    assert!(!rig.runs("worker-1", "stuck-booting"));

    rig.edit_by_hand("worker-1", "reboot", &rig.read("patch.yaml")).await;
    rig.truth_once("its reboot", |truth| truth.nodes["worker-1"].reboots == 3).await;
    rig.status_once("it is stuck", |status| status["nodes"]["worker-1"]["health"] == "notReady").await;
    let reboot = rig.short("node reboot worker-1 -o json").await.exits(3).json();
    rig.assert_recorded(
        json!({"operation": reboot["name"].as_str().unwrap(), "problem": {"reason": "NeverReady"}}),
    )
    .await;
    rig.write("cure.yaml", "machine: {sysctls: {lab.stuck-booting: '0'}}");
    rig.request(
        "NodeMaintenance",
        "cure",
        json!({"operation": "patch", "patch": {"path": "cure.yaml"}, "targetNodes": ["worker-1"]}),
    );
    rig.reaches("cure", "Succeeded").await;
    assert_eq!(rig.lab.truth().nodes["worker-1"].reboots, 4);
}
