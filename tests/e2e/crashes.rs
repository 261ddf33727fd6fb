//! `kill -9` at random moments. `DRIFTLOG_KILL_SEED` repeats a run's choice of moments.

use std::{process::Stdio, time::Duration};

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::{NEW_API, OLD_API, Rig};

/// Runs `--once` again and again, killing it, until it ends well by itself.
pub async fn run_under_fire(rig: &Rig) {
    let seed =
        std::env::var("DRIFTLOG_KILL_SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("DRIFTLOG_KILL_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    rig.declare(
        json!({"rollout": {"settle": "0s", "maxUnavailable": 2, "nodeTimeout": "1m", "drainTimeout": "1m"}}),
    );
    let mut kills = 0;
    loop {
        let mut daemon = rig.daemon_command("--log log --once").spawn().unwrap();
        let mut truth = rig.lab.watch_truth();
        truth.mark_unchanged();
        // Half of the kills come right on the heels of an effect, before its outcome is recorded.
        let (on_effect, lifetime) = (rng.bool(), Duration::from_millis(rng.u64(0..600 + 30 * kills)));
        tokio::select! {
            ended = daemon.wait() => break assert!(ended.unwrap().success()),
            _ = truth.changed(), if on_effect => {}
            () = tokio::time::sleep(lifetime) => {}
        }
        daemon.kill().await.unwrap();
        kills += 1;
        assert!(kills < 1000, "the roll never ends");
    }
    println!("{kills} kills");
    assert!(kills >= 10);
}

/// Runs `--once` again and again, killing it a moment after each step that it begins. Gives its last exit code.
pub async fn run_killed_at_every_step(rig: &Rig) -> i32 {
    rig.declare(json!({"rollout": {"settle": "0s", "nodeTimeout": "1m"}}));
    let mut kills = 0;
    loop {
        let mut daemon = rig.daemon_command("--log log --once").stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut said) =
            (BufReader::new(daemon.stderr.take().unwrap()).lines(), rig.read("daemon.log"));
        let mut has_begun = false;
        while !has_begun
            && let Some(line) = tokio::time::timeout(Duration::from_secs(100), lines.next_line())
                .await
                .unwrap_or_else(|_| panic!("it is silent after:\n{said}"))
                .unwrap()
        {
            has_begun = line.contains("StepStarted");
            said += &(line + "\n");
        }
        rig.write("daemon.log", &said);
        if !has_begun {
            assert!(kills > 0);
            return daemon.wait().await.unwrap().code().unwrap();
        }
        // Before the effect, during it, or just after.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(0..3).pow(2) * fastrand::u64(0..25))).await;
        daemon.kill().await.unwrap();
        kills += 1;
        assert!(kills < 200, "it never ends");
    }
}

async fn roll_under_fire(scenario: &str) {
    let rig = Rig::start(scenario).await;
    run_under_fire(&rig).await;
    rig.assert_rolled_once("v1.13.9");
    assert!(rig.lab.truth().max_workers_down <= 2);
    rig.cli("verify --log log").await.exits(0);
    assert_eq!(rig.records("OperationCreated").await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_is_upgraded_exactly_once_through_the_old_api() {
    roll_under_fire(OLD_API).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_each_node_is_installed_and_rebooted_exactly_once_through_the_lifecycle_api() {
    roll_under_fire(NEW_API).await;
}

/// Talos 1.14 words its log differently, and the log is what settles an install after a crash.
#[tokio::test(flavor = "multi_thread")]
async fn an_install_on_1_14_that_ended_while_the_daemon_was_dead_is_not_repeated() {
    let rig = Rig::start(
        "talos: v1.14.0, target: {talos: v1.14.1}, controlPlanes: 1, workers: 0, timing: {install: 1s}",
    )
    .await;
    let mut daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["cp-1"].installs.is_empty()).await;
    daemon.kill().await.unwrap();
    rig.once().await.exits(0);
    rig.assert_recorded(json!({"type": "StepSucceeded", "step": "install"})).await;
    rig.assert_rolled_once("v1.14.1");
}
