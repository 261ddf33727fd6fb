//! Commands that need no cluster, or bring their own.

use std::{fs, path::Path};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::rig::{BINARY, command, driftlog, finish};

fn cluster_file(dir: &Path, name: &str, spec: &str) {
    let text = format!(
        "apiVersion: driftlog.dev/v1alpha1\nkind: TalosCluster\nmetadata:\n  name: home\nspec:\n  {spec}\n"
    );
    fs::write(dir.join(name), text).unwrap();
}

#[tokio::test]
async fn the_demo_needs_nothing_installed_and_leaves_a_log_that_can_be_audited() {
    let temp = TempDir::new().unwrap();
    // Too long for a socket's path.
    let dir = &temp.path().join("long".repeat(30));
    fs::create_dir(dir).unwrap();
    finish(command(BINARY, dir, "demo --dir").arg(dir).env("PATH", "")).await.exits(0).says(&[
        "DriftSignal",
        "kill -9",
        "machine.sysctls",
        "replay --at",
    ]);
    let truth: driftlog_lab::Truth =
        serde_json::from_str(&fs::read_to_string(dir.join("truth.json")).unwrap()).unwrap();
    assert!(truth.nodes.values().all(|node| node.talos == "v1.13.9" && node.reboots == 1));
    assert_eq!(truth.nodes["worker-1"].config_applies, 2, "the edit, and its undoing");

    let export = driftlog(dir, "export --log log").await.exits(0).stdout;
    let lines: Vec<&str> = export.lines().collect();
    let hash = |line: &str| Sha256::digest(line).iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    assert!(lines.windows(2).all(|pair| pair[1].contains(&format!("\"prev\":\"{}\"", hash(pair[0])))));
    assert_eq!(export.matches("\"type\":\"DaemonStarted\"").count(), 3);
    fs::write(dir.join("export"), &export).unwrap();
    for reading in ["history -o json", "replay --at 60 -o json", "replay"] {
        let from_log = driftlog(dir, &format!("{reading} --log log")).await.exits(0).stdout;
        assert_eq!(driftlog(dir, &format!("{reading} --file export")).await.stdout, from_log);
    }
    assert_eq!(
        driftlog(dir, "history --log log -o json").await.json().as_array().unwrap().len(),
        lines.len()
    );
    assert_eq!(
        driftlog(dir, "verify --file export -o json").await.exits(0).json()["head"],
        hash(lines[lines.len() - 1])
    );

    fs::write(
        dir.join("export"),
        export.replacen(lines[39], &lines[39].replacen("\"time\":\"2", "\"time\":\"1", 1), 1),
    )
    .unwrap();
    assert_eq!(driftlog(dir, "verify --file export -o json").await.exits(1).json()["firstBadSeq"], 40);
    driftlog(dir, "replay --log log --at 999999").await.exits(2).says(&[&lines.len().to_string()]);
    driftlog(dir, "replay --log log --at 1999-01-01T00:00:00Z").await.exits(2);
    driftlog(dir, "pause --log log --cluster other").await.exits(2).says(&["other", "lab"]);
}

#[tokio::test]
async fn the_demo_overwrites_nothing_of_the_users() {
    let dir = TempDir::new().unwrap();
    cluster_file(dir.path(), "cluster.yaml", "paused: true");
    driftlog(dir.path(), "demo --dir .").await.exits(2).says(&["cluster.yaml"]);
}

#[tokio::test]
async fn check_needs_no_credentials_and_tells_invalid_from_unsafe() {
    let temp = TempDir::new().unwrap();
    let dir = temp.path();
    for (name, version) in [("old", "1.11.6"), ("near", "1.13.9"), ("far", "1.15.0"), ("bad", "latest")] {
        cluster_file(dir, name, &format!("talosVersion: {version}\n  talosconfig: {{path: missing}}"));
    }
    assert_eq!(driftlog(dir, "check -f near --from old -o json").await.exits(0).json()["ok"], true);
    assert_eq!(driftlog(dir, "check -f old --from near -o json").await.exits(3).json()["ok"], false);
    driftlog(dir, "check -f far --from old").await.exits(3).says(&["spec.compatibility"]);
    driftlog(dir, "check -f bad").await.exits(2).says(&["bad", "spec.talosVersion", "latest", "line 6"]);
    driftlog(dir, "check -f nothing").await.exits(2).says(&["nothing"]);
    driftlog(dir, "run -f near --log log").await.exits(2).says(&["spec.talosconfig", "missing"]);
    driftlog(dir, "status --log log").await.exits(1);
    assert!(!dir.join("log").exists());
}

#[tokio::test]
async fn path_and_windows_work_offline() {
    let temp = TempDir::new().unwrap();
    let dir = temp.path();
    let path = async |to: &str| {
        driftlog(dir, &format!("path -o json --from-talos 1.12.6 --from-kubernetes 1.35.2 {to}")).await
    };
    let hops = serde_json::json!([{"talos": "v1.13.9", "kubernetes": "v1.35.2"}, {"talos": "v1.13.9", "kubernetes": "v1.36.1"}]);
    assert_eq!(path("--to-talos 1.13.9 --to-kubernetes 1.36.1").await.exits(0).json()["hops"], hops);
    path("--to-talos 1.12.6 --to-kubernetes 1.36.1").await.exits(3).says(&["1.13"]);

    // Berlin's clocks skip from 02:00 to 03:00 on that Sunday.
    cluster_file(
        dir,
        "cluster.yaml",
        "windows: [{name: night, start: '30 2 * * sun', durationMinutes: 60, timezone: Europe/Berlin}]",
    );
    let listed = driftlog(dir, "windows -f cluster.yaml --from 2026-03-23T00:00:00Z --count 2 -o json")
        .await
        .exits(0)
        .json();
    assert_eq!(
        [&listed[0]["opens"], &listed[0]["closes"], &listed[1]["opens"]],
        ["2026-03-29T01:00:00Z", "2026-03-29T02:00:00Z", "2026-04-05T00:30:00Z"]
    );
}
