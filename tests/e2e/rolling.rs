//! Rolls in which nothing goes wrong.

use serde_json::json;

use crate::rig::{NEW_API, OLD_API, Rig, assert_held, condition, names_all, planned_nodes, planned_reboots};

#[tokio::test(flavor = "multi_thread")]
async fn drift_is_planned_corrected_and_can_be_replayed() {
    let rig = Rig::start(OLD_API).await;
    let plan = rig.plan().await;
    let first = planned_nodes(&plan)[0];
    assert!(planned_reboots(&plan) == 6 && first["name"] == "cp-2", "{plan}");
    assert!(names_all(first, &[r#""checkEtcd","cordon","drain""#, "installer:v1.13.9"]), "{first}");
    assert!(rig.lab.truth().timeline.is_empty(), "a plan changes nothing");

    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.13.9");
    let truth = rig.lab.truth();
    assert_eq!(truth.reboot_order, ["cp-2", "cp-3", "cp-1", "worker-1", "worker-2", "worker-3"]);
    assert!(truth.timeline[..6].iter().all(|happening| happening.what == "pull"), "{:?}", truth.timeline);
    assert!(truth.nodes.values().all(|node| !node.leader_at_reboot && node.forced_upgrades == 0));
    assert_eq!(truth.max_workers_down, 1);
    rig.cli("plan -f cluster.yaml").await.exits(0);

    let (signal, operation) =
        (&rig.records("DriftDetected").await[0], &rig.records("OperationCreated").await[0]);
    assert_eq!(
        (&operation["cause"], &operation["request"]["kind"]),
        (&signal["seq"], &json!("UpgradePolicy"))
    );
    let halfway = &rig.records("NodeFinished").await[2];
    for at in [halfway["seq"].to_string(), halfway["time"].as_str().unwrap().to_owned()] {
        let then =
            &rig.cli(&format!("replay --log log --at {at} -o json")).await.exits(0).json()["clusters"]["lab"];
        assert_eq!(
            [&then["nodes"]["cp-1"]["talos"], &then["nodes"]["worker-1"]["talos"]],
            ["v1.13.9", "v1.12.6"]
        );
        assert_eq!(
            [&then["nodes"]["cp-1"]["kubelet"], &condition(then, "Ready")["status"]],
            ["v1.34.3", "False"]
        );
    }

    // Neither a restart nor an edit that changes no target invents an upgrade.
    rig.declare(json!({"rollout": {"maxRetry": 5}}));
    rig.once().await.exits(0);
    assert_eq!((rig.records("OperationCreated").await.len(), rig.installs()), (1, 6));

    // A person's rollback stands, for a new log too, until a policy asks for the release again.
    rig.talosctl("-n worker-2 rollback").await;
    rig.truth_once("the rollback", |truth| {
        truth.nodes["worker-2"].talos == "v1.12.6" && truth.nodes["worker-2"].up
    })
    .await;
    rig.once_held("RolledBack", &["worker-2"]).await;
    let other = rig.cli("run -f cluster.yaml --log other --once -o json").await.exits(3).json();
    assert_held(&other["clusters"]["lab"], "RolledBack", &["worker-2"]);
    assert_eq!(rig.installs(), 6);
    rig.request("UpgradePolicy", "again", json!({"targetTalosVersion": "v1.13.9"}));
    let status = rig.cli("run -f cluster.yaml --log log --once -o json").await.exits(0).json();
    let count = |key: &str| status["clusters"]["lab"][key].as_object().unwrap().len();
    assert_eq!((count("signals"), rig.installs()), (2, 7));
    assert_eq!(rig.lab.truth().nodes["worker-2"].talos, "v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_go_in_parallel_and_a_plain_installer_becomes_the_factorys_for_1_14() {
    let rig = Rig::start(
        "talos: v1.13.9, controlPlanes: 1, workers: 4, target: {talos: v1.14.0}, timing: {boot: 1500ms}",
    )
    .await;
    rig.declare(json!({"rollout": {"maxUnavailable": "50%"}}));
    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.14.0");
    let truth = rig.lab.truth();
    assert_eq!((truth.max_workers_down, truth.reboot_order[0].as_str()), (2, "cp-1"));
    assert!(truth.nodes["cp-1"].installs[0].starts_with("factory.talos.dev/metal-installer/376567988ad3"));

    // From there on the config is newer than what driftlog was written for.
    rig.declare(json!({"talosVersion": "v1.14.1", "rollout": {"maxUnavailable": 4}}));
    rig.once().await.exits(0);
    assert!(rig.lab.truth().nodes.values().all(|node| node.talos == "v1.14.1" && node.reboots == 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_keeps_its_schematic_platform_secure_boot_registry_and_cordon() {
    let id = "a".repeat(64);
    let (signed, private) = (
        format!("factory.talos.dev/nocloud-installer-secureboot/{id}"),
        format!("f.example:8443/x/hcloud-installer/{id}"),
    );
    let rig = Rig::start(&format!(
        "{OLD_API}, controlPlanes: 1, workers: 4, nodes: {{
            worker-1: {{installer: '{signed}', talos: v1.13.2, cordoned: true}},
            worker-2: {{installer: '{private}', cordoned: true}},
            worker-3: {{installer: '{private}', patch: {{machine: {{install: {{image: 'ghcr.io/siderolabs/installer:v1.9.0'}}}}}}}},
            worker-4: {{talos: v1.13.9}}}}"
    ))
    .await;
    let before = rig.lab.truth();
    rig.once().await.exits(0);
    let truth = rig.lab.truth();
    let its_factory = format!("f.example:8443/hcloud-installer/{id}");
    for (name, repository) in [
        ("cp-1", "ghcr.io/siderolabs/installer"),
        ("worker-1", &signed),
        ("worker-2", &private),
        ("worker-3", &its_factory),
    ] {
        let (was, is) = (&before.nodes[name], &truth.nodes[name]);
        assert_eq!(is.installs, [format!("{repository}:v1.13.9")]);
        assert_eq!(
            (&is.schematic, &is.platform, is.secure_boot, is.cordoned),
            (&was.schematic, &was.platform, was.secure_boot, was.cordoned)
        );
    }
    assert_eq!(truth.nodes["worker-4"].reboots, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_schematic_or_version_for_some_nodes_is_drift_for_those_alone() {
    let rig =
        Rig::start("talos: v1.13.2, controlPlanes: 1, workers: 2, nodes: {worker-1: {labels: {gpu: 'yes'}}}")
            .await;
    let id = "b".repeat(64);
    rig.declare(json!({"overrides": [
        {"selector": {"matchLabels": {"gpu": "yes"}}, "schematic": id},
        {"selector": {"names": ["worker-2"]}, "talosVersion": "1.13.9"},
    ]}));
    rig.once().await.exits(0);
    let nodes = rig.lab.truth().nodes;
    assert_eq!(nodes["worker-1"].installs, [format!("factory.talos.dev/metal-installer/{id}:v1.13.2")]);
    assert_eq!((nodes["worker-2"].talos.as_str(), nodes["cp-1"].reboots), ("v1.13.9", 0));
    let kinds: Vec<_> =
        rig.records("DriftDetected").await.iter().map(|signal| signal["kind"].clone()).collect();
    assert_eq!(kinds, ["talosVersion", "schematic"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_target_downgrades_nothing_until_a_person_asks_for_that() {
    let rig = Rig::start("talos: v1.13.9, controlPlanes: 1, workers: 1").await;
    rig.declare(json!({"talosVersion": "v1.12.6"}));
    rig.once_held("UnsafeMove", &["Downgrade", "v1.13.9", "v1.12.6"]).await;
    rig.assert_untouched();
    rig.request("UpgradePolicy", "go-back", json!({"targetTalosVersion": "v1.12.6", "allowDowngrade": true}));
    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.12.6");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_control_planes_on_the_oldest_talos_accept_the_pause_in_service() {
    let rig = Rig::start("talos: v1.8.4, controlPlanes: 2, workers: 0, target: {talos: v1.9.6}").await;
    assert!(names_all(&rig.plan().await["notes"], &["etcd", "API"]));
    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.9.6");
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_finished_operation_deletes_itself_and_stays_in_the_history() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 0")).await;
    rig.declare(json!({"operationTTL": "1s", "kubeconfig": null}));
    let _daemon = rig.daemon();
    rig.in_sync_on("v1.13.9").await;
    rig.status_once("deleted", |status| status["operations"] == json!({}) && status["signals"] == json!({}))
        .await;
    rig.assert_rolled_once("v1.13.9");
    rig.cli("history --log log -o json").await.exits(0).says(&["Succeeded", "OperationDeleted"]);
}
