//! A whole `driftlog run --once`, start to exit, against the time that the lab's nodes need and against talosctl.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant, SystemTime},
};

use driftlog_engine::model::yaml;
use driftlog_lab::{Kubernetes, Lab, Scenario};
use tempfile::TempDir;
use tokio::process::Command;

use crate::median;

const NODES: u32 = 6;
const ROUNDS: usize = 3;
/// In ms. talosctl waits in vain for a reboot that is over before it has reopened its event stream.
const BOOT_THAT_TALOSCTL_SEES: u32 = 2000;

#[tokio::main]
pub async fn run() {
    println!(
        "\n| API | install + boot | nodes need, s | roll, s | ratio | added per node, ms | with an older file, s | talosctl, s | ratio |\n|---|---|---|---|---|---|---|---|---|"
    );
    for (install, boot) in [(200, 500), (1000, 2000)] {
        for (api, talos) in [("Upgrade", "v1.12.6"), ("Lifecycle", "v1.13.2")] {
            let scenario = format!(
                "{{talos: {talos}, target: {{talos: v1.13.9}}, timing: {{install: {install}ms, boot: {boot}ms}}}}"
            );
            let scenario = Scenario::parse(&scenario).unwrap();
            let (mut times, mut with_an_older_file) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                times.push(roll(&scenario, Duration::ZERO).await);
                with_an_older_file.push(roll(&scenario, Duration::from_secs(60)).await);
            }
            let (needed, took) = (f64::from(NODES * (install + boot)) / 1000.0, median(times));
            let added = (took - needed) * 1000.0 / f64::from(NODES);
            let mut against_talosctl = " | ".to_owned();
            if boot >= BOOT_THAT_TALOSCTL_SEES {
                let by_hand = talosctl_loop(&scenario).await;
                against_talosctl = format!("{by_hand:.2} | {:.2}", took / by_hand);
            }
            println!(
                "| {api} | {install} + {boot} ms | {needed:.1} | {took:.2} | {:.2} | {added:.0} | {:.2} | {against_talosctl} |",
                took / needed,
                median(with_an_older_file)
            );
        }
    }
}

async fn talosctl_loop(scenario: &Scenario) -> f64 {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let lab = Lab::start(scenario, dir.path(), Kubernetes::Real).await.unwrap();
    let started = Instant::now();
    for node in lab.truth().nodes.keys() {
        let line = format!(
            "--talosconfig talosconfig -n {node} upgrade --image ghcr.io/siderolabs/installer:v1.13.9"
        );
        let ran = Command::new("talosctl")
            .args(line.split(' '))
            .current_dir(&dir)
            .env("HOME", dir.path())
            .output()
            .await
            .unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }
    let took = started.elapsed().as_secs_f64();
    assert!(lab.truth().nodes.values().all(|node| node.talos == "v1.13.9"));
    lab.stop().await;
    took
}

/// driftlog begins no node while its file may still be changing, so a file that has just been written costs time.
pub async fn roll(scenario: &Scenario, file_age: Duration) -> f64 {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let lab = Lab::start(scenario, dir.path(), Kubernetes::Real).await.unwrap();
    let file = dir.path().join("cluster.yaml");
    let mut cluster: serde_json::Value = yaml::documents(&fs::read(&file).unwrap()).unwrap().remove(0);
    cluster["spec"]["rollout"]["settle"] = "0s".into();
    fs::write(&file, cluster.to_string()).unwrap();
    fs::File::open(&file).unwrap().set_modified(SystemTime::now() - file_age).unwrap();

    let mut daemon = Command::new(env!("CARGO_BIN_EXE_driftlog"));
    daemon
        .args(["run", "-f", "cluster.yaml", "--log", "log", "--once"])
        .current_dir(&dir)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let started = Instant::now();
    assert!(daemon.status().await.unwrap().success());
    let took = started.elapsed().as_secs_f64();
    assert!(lab.truth().nodes.values().all(|node| node.reboots == 1));
    lab.stop().await;
    took
}
