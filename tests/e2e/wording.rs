//! What the commands print for people. The other tests read JSON, so that rewording breaks none of them.

use std::{collections::BTreeSet, fs};

use driftlog_engine::log::Event;
use samples::{HOLDS, PROBLEMS, samples};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{BINARY, OLD_API, Rig, command, eventually, finish, terminate};

#[path = "../../engine/tests/engine/samples.rs"]
mod samples;

#[tokio::test(flavor = "multi_thread")]
async fn each_command_tells_a_roll_in_words() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 1")).await;
    for (command, code, words) in [
        ("status --log log", 1, &["there is no log"][..]),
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
    assert_eq!(truth["rebootOrder"], serde_json::json!(["cp-1", "worker-1"]));
    assert_eq!(terminate(&mut lab).await, Some(0));
}

/// Every `driftlog` command that is quoted anywhere in an answer.
fn suggested(answer: &Value, found: &mut BTreeSet<String>) {
    match answer {
        Value::String(text) => found.extend(
            text.split('`')
                .skip(1)
                .step_by(2)
                .filter_map(|quoted| quoted.strip_prefix("driftlog "))
                .map(str::to_owned),
        ),
        Value::Array(items) => items.iter().for_each(|item| suggested(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| suggested(field, found)),
        _ => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_that_each_hold_and_problem_suggests_runs_as_printed() {
    let rig = Rig::light("controlPlanes: 1, workers: 0").await;
    let folder = rig.path("ann's log");
    let with_log =
        async |arguments| finish(command(BINARY, rig.dir.path(), arguments).arg("--log").arg(&folder)).await;
    with_log("run -f cluster.yaml --once").await.exits(0);

    let holds = samples(HOLDS).map(|(_, hold)| json!({"type": "HoldStarted", "hold": hold}));
    let stops = samples(PROBLEMS).map(|(_, problem)| json!({"type": "HumanInterventionRequired", "node": problem["reason"], "problem": problem}));
    let now = driftlog_handlers::now();
    let mut log = driftlog_store::Log::open_existing(&folder, now).unwrap();
    let mut record = |cluster, event: Value| {
        let event: Event = serde_json::from_str(&event.to_string()).unwrap();
        log.stage(Some(cluster), event.because(None), now, |_, _| ());
    };
    record("other", json!({"type": "ClusterDeclared", "spec": {}, "by": "ann"}));
    holds.chain(stops).for_each(|event| record("lab", event));
    log.commit().unwrap();
    drop(log);

    let mut commands = BTreeSet::new();
    for question in ["status -o json", "history -o json"] {
        suggested(&with_log(question).await.exits(0).json(), &mut commands);
    }
    assert!(commands.len() >= 8, "{commands:#?}");
    // A command with -f starts a daemon, which ends the made-up holds, so those come last.
    let (operations, orders): (Vec<_>, Vec<_>) = commands.iter().partition(|line| line.contains(" -f "));
    let (named, bare): (Vec<_>, Vec<_>) =
        orders.into_iter().partition(|line| line.starts_with("approve 1a2b"));
    for line in [named, bare, operations].concat() {
        let ran = finish(command("sh", "/".as_ref(), "-c").arg(format!("{BINARY} {line}"))).await;
        // The cluster may refuse an operation, as it does the removal of its only control plane.
        assert!(ran.code == 0 || (ran.code == 3 && line.contains(" -f ")), "{line}: {}", ran.stderr);
    }
}
