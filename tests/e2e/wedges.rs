//! Nothing around the daemon can freeze it, and it leaves nothing running behind it.

use std::{fs, io::Write, time::Duration};

use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat};
use serde_json::json;

use crate::{
    outlets::status_of,
    rig::{NEW_API, Rig, command, eventually, finish, terminate},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_roll_ends_although_nobody_reads_stderr_and_its_files_hang() {
    let rig = Rig::light(&format!("{NEW_API}, workers: 0, timing: {{boot: 1s}}")).await;
    let (_unread, mut stderr) = std::io::pipe().unwrap();
    fcntl_setfl(&stderr, OFlags::NONBLOCK).unwrap();
    while stderr.write(&[b'.'; 4096]).is_ok() {}
    fcntl_setfl(&stderr, OFlags::empty()).unwrap();
    let mut daemon = rig.daemon_command("--log log").stderr(stderr).spawn().unwrap();
    rig.truth_once("a reboot", |truth| !truth.reboot_order.is_empty()).await;
    for file in ["talosconfig", "cluster.yaml"] {
        mkfifoat(CWD, rig.path("pipe"), Mode::RWXU).unwrap();
        fs::rename(rig.path("pipe"), rig.path(file)).unwrap();
    }
    rig.in_sync_on("v1.13.9").await;
    let names_all = |status: &serde_json::Value| {
        ["stderr", "talosconfig", "cluster.yaml"]
            .iter()
            .all(|what| status["daemonProblems"].to_string().contains(what))
    };
    let status = rig.daemon_status_once("the problems are named", names_all).await;
    assert_eq!(status_of(status["url"].as_str().unwrap(), "GET /healthz", "Host: localhost").await, "503");
    assert_eq!(terminate(&mut daemon).await, Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_done_once_the_logs_folder_is_removed_or_replaced() {
    for slip in ["rm -r log", "cp -a log copy && rm -r log && mv copy log"] {
        let rig = Rig::light("controlPlanes: 1, workers: 1").await;
        let mut daemon = rig.daemon();
        rig.in_sync_on("v1.12.6").await;
        finish(command("sh", rig.dir.path(), "-c").arg(slip)).await.exits(0);
        rig.request("NodeOperation", "now", json!({"operation": "reboot", "targetNodes": ["worker-1"]}));
        assert_eq!(daemon.wait().await.unwrap().code(), Some(1));
        assert!(rig.read("daemon.log").contains("error: ") && rig.lab.truth().timeline.is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hook_ends_with_its_children_and_its_last_lines_are_shown_but_not_recorded() {
    let rig = Rig::light("controlPlanes: 1, workers: 1").await;
    // `timeout` leaves the hook's process group.
    let script = r#"printf '\033[31mwebhook=%s.\033[0m\n' "$DRIFTLOG_WEBHOOK"
        sleep 600 & echo $! >>children; timeout 600 sleep 600 & echo $! >>children; wait"#;
    rig.write("hook", script);
    let hook =
        |timeout: &str| json!({"hooks": {"beforeNode": {"command": ["sh", "hook"], "timeout": timeout}}});
    rig.declare(json!({"rollout": {"maxRetry": 1}}));
    rig.declare(hook("1s"));
    rig.request("NodeOperation", "now", json!({"operation": "reboot", "targetNodes": ["worker-1"]}));
    let children_end = async |count: usize| {
        let has_ended = |pid: &str| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
        assert_eq!(rig.read("children").lines().count(), count);
        eventually("the children end", async || rig.read("children").lines().all(has_ended).then_some(()))
            .await
    };
    let start = || {
        rig.daemon_command("--log log").env("DRIFTLOG_WEBHOOK", "http://127.0.0.1:9/secret").spawn().unwrap()
    };
    let mut daemon = start();
    let status = rig.daemon_status_once("the output", |status| status["failedHooks"][0].is_object()).await;
    assert_eq!(status["failedHooks"][0]["lastLines"], json!(["webhook=."]));
    rig.cli("status --log log").await.says(&["webhook=."]);
    assert!(!rig.cli("export --log log").await.stdout.contains("webhook="));
    children_end(2).await;

    daemon.kill().await.unwrap();
    rig.declare(hook("10m"));
    rig.order("retry").await;
    let mut daemon = start();
    while rig.read("children").lines().count() < 4 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    daemon.kill().await.unwrap();
    children_end(4).await;
}
