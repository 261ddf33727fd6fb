//! Questions about the past, and the log's integrity.

use std::{fs, path::Path, process::Stdio};

use driftlog_engine::{
    log::{Event, Order},
    model::Time,
};
use driftlog_store::Log;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::{
    BINARY, OLD_API, Ran, Rig, command, condition, driftlog, eventually, finish, has_fields, names_all,
    terminate,
};

pub async fn shell(dir: &Path, script: &str) -> Ran {
    finish(command("sh", dir, "-c").arg(script).env("D", BINARY)).await
}

impl Ran {
    /// The answer of `why` has records with these fields, in this order.
    #[track_caller]
    fn tells_in_order(self, story: &Value) {
        let answer = self.json();
        let mut records = answer["records"].as_array().unwrap().iter();
        for wanted in story.as_array().unwrap() {
            assert!(
                records.any(|record| has_fields(record, wanted)),
                "no {wanted} in its place in:\n{answer:#}"
            );
        }
    }
}

fn types(ran: Ran) -> Vec<String> {
    ran.exits(0)
        .json()
        .as_array()
        .unwrap()
        .iter()
        .map(|record| record["type"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_night_is_explained_alike_by_every_source_even_after_its_objects_are_gone() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 1, nodes: {{worker-1: {{faults: [install-fails-once], talos: v1.13.2}}}}")).await;
    rig.declare(json!({"operationTTL": "1s", "paused": true}));
    let mut daemon = rig.daemon();
    rig.held("Paused").await;
    let mut follower =
        command(BINARY, rig.dir.path(), "history --log log --follow --kind OperationFinished -o json")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
    rig.declare(json!({"paused": false}));
    let followed =
        BufReader::new(follower.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert_eq!(serde_json::from_str::<Value>(&followed).unwrap()["outcome"], "Succeeded");
    rig.status_once("the TTL", |status| status["operations"] == json!({}) && status["signals"] == json!({}))
        .await;
    assert_eq!(
        types(rig.cli("history --log log --kind outside -o json").await),
        [""; 0],
        "all of it was driftlog's work"
    );

    let story = json!([
        {"type": "ClusterDeclared", "by": "ann", "spec": {"talosVersion": "v1.13.9"}},
        {"type": "NodeObserved", "facts": {"talos": "v1.13.2"}},
        {"type": "DriftDetected"},
        {"type": "OperationCreated", "by": null},
        {"type": "StepFailed", "step": "install"},
        {"type": "StepStarted", "attempt": 2},
        {"type": "NodeObserved", "facts": {"talos": "v1.13.9"}},
        {"type": "StepSucceeded", "step": "verify"},
        {"type": "DriftConfirmed"},
        {"type": "OperationFinished", "outcome": "Succeeded"},
    ]);
    rig.cli("why worker-1 -o json --log log").await.exits(0).tells_in_order(&story);
    let failure = rig.records("StepFailed").await[0]["seq"].clone();
    rig.cli(&format!("why {failure} -o json --log log")).await.exits(0).tells_in_order(&story);
    let status = rig.cli("status --log log -o json").await.json();
    let (end, url) = (&status["seq"], status["link"].as_str().unwrap());
    shell(rig.dir.path(), "$D export --log log --gzip > log.gz").await.exits(0);
    for question in [
        format!("history --node worker-1 --until {end}"),
        format!("why {failure}"),
        format!("replay --at {failure}"),
        format!("diff --from {failure} --to {end}"),
    ] {
        let live = rig.cli(&format!("{question} -o json --log log")).await.json();
        for source in ["--file log.gz".to_owned(), format!("--server {url}")] {
            assert_eq!(
                rig.cli(&format!("{question} -o json {source}")).await.json(),
                live,
                "{question} {source}"
            );
        }
    }
    assert_eq!(rig.cli(&format!("verify --server {url} -o json")).await.exits(0).json()["anchored"], true);
    let then =
        rig.cli(&format!("replay --log log --at {failure} -o json")).await.json()["clusters"]["lab"].take();
    assert_eq!(
        [&then["nodes"]["cp-1"]["talos"], &then["nodes"]["worker-1"]["talos"]],
        ["v1.13.9", "v1.13.2"]
    );
    let diff = rig.cli(&format!("diff --log log --from {failure} -o json")).await.exits(3).json();
    let upgrade = json!({"cluster": "lab", "node": "worker-1", "from": "v1.13.2", "to": "v1.13.9"});
    let change = diff["changes"].as_array().unwrap().iter().find(|change| has_fields(change, &upgrade));
    assert!(names_all(&change.unwrap()["cause"], &["UpgradePolicy", "ann"]), "{diff}");
    rig.cli(&format!("diff --log log --from {end} --to {end}")).await.exits(0);

    let anchor = rig
        .kubectl(
            r"get lease -n kube-system driftlog -o jsonpath={.metadata.annotations.driftlog\.dev/anchor}",
        )
        .await
        .stdout;
    rig.cli(&format!("verify --file log.gz --anchor {anchor}")).await.exits(0);
    shell(rig.dir.path(), "gzip -dc log.gz | head -n 30 > cut").await.exits(0);
    let cut = rig.cli(&format!("verify --file cut -o json --anchor {anchor}")).await.exits(1);
    assert_eq!(cut.json()["firstBadSeq"], 31);

    rig.write("cluster.yaml", &rig.read("cluster.yaml").replace("\"name\":\"lab\"", "\"name\":\"next\""));
    eventually("the deletion", async || rig.records("ClusterDeleted").await.pop()).await;
    terminate(&mut daemon).await;
    rig.cli("why worker-1 -o json --log log --cluster lab").await.exits(0).tells_in_order(&story);
    rig.cli("history --log log --node wroker-1").await.exits(2).says(&["wroker-1"]);
    rig.cli("history --log log --kind reboots").await.exits(2).says(&["NodeObserved"]);
    rig.cli("history --log log --since tuesday").await.exits(2).says(&["yesterday"]);
    assert_eq!(
        types(rig.cli("history --log log --since yesterday --cluster lab --last 1 -o json").await),
        ["ClusterDeleted"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_others_did_is_recorded_as_such_and_unwatched_time_is_a_gap() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    rig.declare(json!({"drift": {"versions": "report"}}));
    let mut daemon = rig.daemon();
    rig.in_sync_on("v1.12.6").await;
    let outside = async |count: usize| {
        eventually("it is recorded", async || {
            rig.cli("history --log log --kind outside -o json")
                .await
                .json()
                .as_array()?
                .get(count - 1)
                .cloned()
        })
        .await
    };
    rig.talosctl("-n worker-1 reboot --wait=false").await;
    assert_eq!(outside(1).await["type"], "NodeObserved");
    rig.in_sync_on("v1.12.6").await;
    rig.edit_by_hand(
        "worker-1",
        "no-reboot",
        "machine: {sysctls: {vm.swappiness: '9'}, registries: {config: {r: {auth: {password: hunter2}}}}}",
    )
    .await;
    let edit = outside(2).await.to_string();
    assert!(edit.contains("vm.swappiness: 9") && edit.contains("password"), "{edit}");
    rig.assert_no_secret_in(&edit);

    daemon.kill().await.unwrap();
    let unwatched = driftlog_handlers::now().to_rfc3339();
    rig.talosctl("-n worker-1 upgrade --image ghcr.io/siderolabs/installer:v1.12.7 --wait=false").await;
    rig.truth_once("it is back", |truth| {
        truth.nodes["worker-1"].talos == "v1.12.7" && truth.nodes["worker-1"].up
    })
    .await;
    let _daemon = rig.daemon();
    rig.held("ReportOnly").await;
    rig.cli("why worker-1 -o json --log log").await.exits(0).tells_in_order(&json!([
        {"type": "NotWatched", "why": "died"},
        {"type": "NodeObserved", "facts": {"talos": "v1.12.7"}, "outside": true},
        {"type": "DriftDetected"},
        {"type": "HoldStarted", "hold": {"reason": "ReportOnly"}},
    ]));
    let then = rig.cli(&format!("replay --log log -o json --at {unwatched}")).await.json();
    assert!(
        then["gap"]["to"].is_string() && condition(&then["clusters"]["lab"], "Ready")["status"] == "Unknown",
        "{then}"
    );
    assert!(rig.cli("replay --log log -o json --at now").await.json()["gap"].is_null());
    assert!(types(rig.cli("history --log log --node worker-1 -o json").await).contains(&"NotWatched".into()));
}

/// One order at each of `times`, from seq 3 on.
fn log_with(dir: &Path, times: impl IntoIterator<Item = Time>) {
    let mut times = times.into_iter().peekable();
    let start = *times.peek().unwrap();
    let mut log = Log::open(&dir.join("log"), start).unwrap();
    log.stage(
        Some("home"),
        Event::ClusterDeclared {
            spec: Box::default(),
            by: "\u{9b}2J\u{202e}\u{1b}[31m".into(),
            revision: None,
            changes: Vec::new(),
        }
        .because(None),
        start,
        |_, _| (),
    );
    for (time, number) in times.zip(3..) {
        let (order, by) = (
            [Order::Pause, Order::Resume][number % 2],
            if number == 10_001 { "x".repeat(9000) } else { "ann".into() },
        );
        log.stage(
            Some("home"),
            Event::OrderGiven { order, by, id: None, details: Default::default() }.because(None),
            time,
            |_, _| (),
        );
        if number % 1000 == 0 {
            log.commit().unwrap();
        }
    }
    log.commit().unwrap();
}

#[tokio::test]
async fn a_clock_that_jumps_and_steps_back_hides_nothing_from_replay() {
    let dir = TempDir::new().unwrap();
    let at = |clock: &str| format!("2026-03-01T{clock}:00Z");
    let times = [
        at("09:00"),
        at("09:30"),
        "1970-01-01T00:00:00Z".into(),
        at("10:00"),
        "2031-01-01T00:00:00Z".into(),
        at("11:00"),
        at("12:00"),
        at("11:40"),
    ];
    log_with(dir.path(), times.iter().map(|time| time.parse().unwrap()));
    for (clock, seq) in [("09:15", 3), ("10:30", 6), ("11:20", 8), ("11:50", 10), ("12:30", 10)] {
        assert_eq!(
            driftlog(dir.path(), &format!("replay --log log -o json --at {}", at(clock))).await.json()["seq"],
            seq,
            "{clock}"
        );
    }
    for format in ["text", "json"] {
        assert!(
            !driftlog(dir.path(), &format!("history --log log -o {format}"))
                .await
                .stdout
                .contains(['\u{9b}', '\u{202e}', '\u{1b}'])
        );
    }
}

#[tokio::test]
async fn slow_a_long_log_is_exported_in_parts_restored_identically_and_read_alike_without_its_index() {
    let dir = TempDir::new().unwrap();
    let (dir, start) = (dir.path(), Time::from_timestamp(1_700_000_000, 0).unwrap());
    log_with(dir, (0..21_000).map(|second| start + chrono::TimeDelta::seconds(second)));
    let parts = "$D export --log log > whole && head -n 10001 whole | gzip > parts.gz && $D export --log log --from 10002 --gzip >> parts.gz";
    shell(
        dir,
        &format!("{parts} && $D restore --file parts.gz --log new && $D export --log new | cmp - whole"),
    )
    .await
    .exits(0);
    driftlog(dir, "restore --file whole --log new").await.exits(3).says(&["new"]);
    driftlog(dir, "pause --log new").await.exits(0);
    assert_ne!(fs::read(dir.join("new/holder")).unwrap(), fs::read(dir.join("log/holder")).unwrap());
    driftlog(dir, "export --log log --from 99999").await.exits(2).says(&["21004"]);

    let questions = [
        "history --since 9990 --until 20020 --cluster home",
        "replay --at 2023-11-15T02:00:00Z",
        "replay --at 10002",
    ];
    let mut answers = Vec::new();
    for question in questions {
        answers.push(driftlog(dir, &format!("{question} --log log -o json")).await.exits(0).json());
    }
    assert_eq!(
        (answers[0].as_array().unwrap().len(), &answers[1]["seq"], &answers[2]["seq"]),
        (10_029, &json!(13_605), &json!(10_000))
    );
    fs::remove_dir_all(dir.join("log/index")).unwrap();
    for (question, answer) in questions.into_iter().zip(answers) {
        assert_eq!(driftlog(dir, &format!("{question} --log log -o json")).await.json(), answer);
    }

    for (damage, seq) in [
        ("sed 7s/ann/bob/ whole", 7),
        ("sed 7d whole", 7),
        ("sed '7{h;d};8G' whole", 7),
        ("head -n 10001 whole", 10_002),
        ("head -n 7 whole | head -c -9", 7),
        ("head -n 6 whole | gzip | head -c -4", 7),
    ] {
        let verified = shell(dir, &format!("{damage} > bad; $D verify --file bad -o json")).await.exits(1);
        assert_eq!(verified.json()["firstBadSeq"], seq, "{damage}");
        driftlog(dir, "restore --file bad --log refused").await.exits(1);
        driftlog(dir, "status --log refused").await.exits(1);
    }
}

#[test]
fn the_manual_has_every_type_of_event() {
    let manual = include_str!("../../docs/reference/log.md");
    assert_eq!(
        Vec::from_iter(Event::KINDS.iter().filter(|kind| !manual.contains(&format!("`{kind}`")))),
        [&""; 0]
    );
}
