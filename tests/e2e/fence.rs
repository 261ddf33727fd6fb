//! The Lease: two daemons, and logs that are lost or put back from a backup.

use serde_json::json;

use crate::rig::{BINARY, NEW_API, OLD_API, Rig, command, finish, terminate};

#[tokio::test(flavor = "multi_thread")]
async fn two_daemons_with_their_own_logs_never_both_act() {
    let rig = Rig::start(&format!("{NEW_API}, workers: 1")).await;
    rig.declare(json!({"rollout": {"nodeTimeout": "2m"}}));
    let (one, other) =
        tokio::join!(rig.once(), rig.cli("run -f cluster.yaml --log other --once --timeout 3m"));
    assert_eq!((one.code, other.code), (0, 0), "{}\n{}", one.stderr, other.stderr);
    let logs = rig.cli("export --log log").await.stdout + &rig.cli("export --log other").await.stdout;
    assert!(logs.contains(r#""reason":"Fenced""#), "{logs}");
    rig.assert_rolled_once("v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_whose_log_does_not_belong_to_its_cluster_file_is_refused() {
    let rig = Rig::light(&format!("{NEW_API}, controlPlanes: 1, workers: 1")).await;
    rig.declare(json!({"paused": true}));
    let mut daemon = rig.daemon();
    rig.status_once("it runs", |status| status["paused"] == true).await;
    let forgetful = async |line| {
        let mut command = command(BINARY, rig.dir.path(), line);
        finish(command.env("XDG_STATE_HOME", rig.path("state"))).await
    };
    forgetful("pause --now").await.exits(1).says(&["there is no log", "--log"]);
    forgetful("node reboot worker-1 -f cluster.yaml").await.exits(2).says(&["driftlog is running", "--log"]);
    forgetful("run -f cluster.yaml --once").await.exits(2).says(&["driftlog is running", "--log"]);
    assert!(!rig.path("state").exists());
    rig.write("staging.yaml", &rig.read("cluster.yaml"));
    rig.cli("node reboot worker-1 -f staging.yaml --log log")
        .await
        .exits(2)
        .says(&["cluster.yaml, not on staging.yaml"]);
    rig.assert_untouched();

    terminate(&mut daemon).await;
    rig.declare(json!({"paused": false}));
    forgetful("node reboot worker-1 -f cluster.yaml").await.exits(0);
    assert_eq!(rig.lab.truth().nodes["worker-1"].reboots, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_does_not_call_the_daemon_of_its_own_log_another_driftlog() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 0, timing: {{install: 1m}}")).await;
    rig.declare(json!({"rollout": {"nodeTimeout": "2m"}}));
    let _daemon = rig.daemon();
    rig.truth_once("a cordon", |truth| {
        truth.nodes["cp-1"].cordoned || !truth.nodes["cp-1"].installs.is_empty()
    })
    .await;
    rig.cli("plan -f cluster.yaml --log other").await.exits(3).says(&["another driftlog"]);
    let own = rig.cli("plan -f cluster.yaml --log log").await.exits(3).says(&["has begun"]);
    assert!(!own.stdout.contains("another driftlog"), "{}", own.stdout);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_log_leaves_its_node_fenced_until_a_person_accepts_the_loss() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 1, timing: {{install: 1s}}")).await;
    let mut daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["cp-1"].installs.is_empty()).await;
    daemon.kill().await.unwrap();
    std::fs::remove_dir_all(rig.path("log")).unwrap();
    let long_ago = r#"{"spec":{"renewTime":"2020-01-01T00:00:00.000000Z"}}"#;
    rig.kubectl(&format!("patch lease -n kube-system driftlog --type merge -p {long_ago}")).await.exits(0);
    rig.once_held("HolderGone", &["cp-1"]).await;
    assert!(rig.lab.truth().reboot_order.is_empty());
    rig.order("accept-loss").await;
    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_from_an_older_backup_is_not_acted_on_until_a_person_accepts_the_loss() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 0")).await;
    rig.declare(json!({"talosVersion": "v1.12.6"}));
    rig.once().await.exits(0);
    finish(&mut command("cp", rig.dir.path(), "-R log backup")).await.exits(0);
    rig.declare(json!({"talosVersion": "v1.13.8"}));
    rig.once().await.exits(0);

    std::fs::remove_dir_all(rig.path("log")).unwrap();
    std::fs::rename(rig.path("backup"), rig.path("log")).unwrap();
    rig.declare(json!({"talosVersion": "v1.13.9"}));
    rig.once_held("LogBehind", &[]).await;
    assert_eq!(rig.installs(), 1);
    rig.order("accept-loss").await;
    rig.once().await.exits(0);
    rig.once().await.exits(0);
    assert_eq!((rig.lab.truth().nodes["cp-1"].talos.as_str(), rig.installs()), ("v1.13.9", 2));
}
