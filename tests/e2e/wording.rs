//! What the commands print for people. The other tests read JSON, so that rewording breaks none of them.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::rig::{BINARY, OLD_API, Rig, command, eventually, finish, terminate};

#[tokio::test(flavor = "multi_thread")]
async fn each_command_tells_a_roll_in_words() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 1")).await;
    for (command, code, words) in [
        ("status --log log", 1, &["there is no log"][..]),
        (
            "explain fellback",
            0,
            &["FellBack (driftlog has stopped)", "Talos booted the old one", "docs/how-to/"],
        ),
        ("explain", 0, &["Warnings:", "FellBack"]),
        ("explain Fell", 2, &["there is no reason `Fell`", "FellBack"]),
        ("check -f cluster.yaml", 0, &["lab: ok (Talos v1.13.9"]),
        (
            "plan -f cluster.yaml",
            3,
            &[
                "lab: ready. The plan is Talos v1.13.9, with 2 reboots",
                "time: not known",
                "API is down",
                "reached the cluster `lab`",
            ],
        ),
        ("plan -v -f cluster.yaml", 3, &["1. cp-1", "check etcd > cordon > drain"]),
        ("run -f cluster.yaml --log log --once", 0, &["in sync"]),
        ("plan -f cluster.yaml", 0, &["in sync"]),
        (
            "status --log log",
            0,
            &["lab: was in sync", "succeeded; drift resolved: talosVersion", "not checked"],
        ),
        ("why worker-1 --log log", 0, &["ann declared Talos v1.13.9", "booted v1.13.9", "verify done"]),
        ("history --log log", 0, &["DriftSignal", "succeeded"]),
        ("diff --log log --from 12", 3, &["lab/worker-1", "v1.12.6 -> v1.13.9"]),
        ("verify --log log", 0, &["reaches its anchor"]),
        ("pause --log log", 0, &["no daemon is running"]),
    ] {
        rig.cli(command).await.exits(code).says(words);
    }

    // The same kind of drift comes back, and is left as it is.
    rig.declare(json!({"talosVersion": "v1.13.2", "drift": {"versions": "report"}}));
    rig.once().await.exits(3);
    let status = rig.cli("status --log log").await.says(&["talosVersion"]).stdout;
    assert!(!status.contains("drift resolved"), "{status}");
}

#[tokio::test]
async fn lab_up_serves_a_roll_that_shows_its_progress_on_a_terminal() {
    let temp = TempDir::new().unwrap();
    let dir = temp.path();
    fs::write(dir.join("scenario.yaml"), "controlPlanes: 1\nworkers: 1\ntarget: {talos: 1.13.9}\n").unwrap();
    let mut lab = command(BINARY, dir, "lab up scenario.yaml --dir lab").spawn().unwrap();
    eventually("the lab is ready", async || dir.join("lab/ready").exists().then_some(())).await;
    let mut terminal = command("script", dir, "--quiet --return /dev/null --command");
    terminal.arg(format!("{BINARY} run -f lab/cluster.yaml --log log --once")).env("TERM", "xterm");
    finish(&mut terminal).await.exits(0).says(&[
        "worker-1  v1.12.6 -> v1.13.9  [#",
        "waiting: cp-1: install and reboot",
        "lab: in sync",
    ]);
    let truth: serde_json::Value =
        serde_json::from_str(&fs::read_to_string(dir.join("lab/truth.json")).unwrap()).unwrap();
    assert_eq!(truth["rebootOrder"], json!(["cp-1", "worker-1"]));
    assert_eq!(terminate(&mut lab).await, Some(0));
}
