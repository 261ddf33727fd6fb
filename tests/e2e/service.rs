//! driftlog as a service: its unit, metrics, alerts, dashboard, notices and silences.

use std::{
    fs,
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use driftlog_engine::model::Time;
use driftlog_handlers::now;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::Child,
};

use crate::{
    prometheus::{AlertCase, assert_alerts, assert_dashboard_shows, assert_metrics_exist, http, rules},
    rig::{BINARY, NEW_API, Rig, command, eventually, finish, terminate},
};

const UNIT: &str = include_str!("../../examples/systemd/driftlog.service");

#[tokio::test]
async fn systemd_accepts_the_unit_and_finds_it_hardened() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("driftlog.service"), UNIT.replace("/usr/local/bin/driftlog", BINARY)).unwrap();
    let analyze = async |args| finish(&mut command("systemd-analyze", dir.path(), args)).await.exits(0);
    // An unknown key or a bad value is only a warning.
    let verified = analyze("verify ./driftlog.service").await;
    assert!(!verified.stderr.contains("driftlog.service"), "{}", verified.stderr);
    analyze("security --offline=true --threshold=20 ./driftlog.service").await;

    // The command line is one that driftlog takes: it gets as far as reading the file.
    let args = UNIT.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/driftlog ")).unwrap();
    let args = args.replace("/etc/driftlog/cluster.yaml", "absent.yaml");
    finish(&mut command(BINARY, dir.path(), &args)).await.exits(2).says(&["absent.yaml"]);
}

#[tokio::test]
async fn each_alert_fires_for_its_cause_and_not_before() {
    let up = |samples: &str| {
        format!("driftlog_up 1\n{}", samples.replace("LABELS", r#"namespace="a",cluster="b""#))
    };
    let certificate =
        |seconds: u32| up(&format!("driftlog_certificate_expiry_timestamp_seconds{{LABELS}} {seconds}"));
    let cases = [
        (String::new(), 15, None),
        (String::new(), 21, Some("DriftlogAbsent")),
        ("driftlog_up 0".into(), 21, Some("DriftlogAbsent")),
        (up("driftlog_human_intervention_required{LABELS} 1"), 1, Some("DriftlogNeedsAPerson")),
        (up("driftlog_overdue_holds{LABELS} 0"), 30, None),
        (up("driftlog_overdue_holds{LABELS} 1"), 1, Some("DriftlogWaitOverdue")),
        (up("driftlog_drifted_nodes{LABELS} 2"), 60, None),
        (up("driftlog_drifted_nodes{LABELS} 2"), 8 * 24 * 60 + 1, Some("DriftlogDriftPersists")),
        (certificate(6 * 3600), 60, None),
        (certificate(1700), 11, Some("DriftlogCertificateExpiring")),
        (certificate(10 * 86_400), 11, Some("DriftlogCertificateExpiring")),
        (up("driftlog_notices_refused_total 0"), 2, Some("DriftlogNoticeRefused")),
        (up("driftlog_notice_retries_total 0"), 20, None),
        (up("driftlog_notice_retries_total 0"), 35, Some("DriftlogWebhookFailing")),
        (up("driftlog_silence_failures_total 0"), 10, Some("DriftlogSilenceFailing")),
    ];
    for rule in rules().await["groups"][0]["rules"].as_array().unwrap() {
        assert!(cases.iter().any(|(.., alert)| *alert == rule["alert"].as_str()), "no case for {rule}");
    }
    let cases = cases.each_ref().map(|(scrape, minutes, alert)| AlertCase {
        scrape,
        rises: true,
        minutes: *minutes,
        firing: alert.as_slice(),
    });
    assert_alerts(&cases).await;
}

/// The real Alertmanager.
struct Alertmanager {
    address: String,
    _process: Child,
}

impl Alertmanager {
    async fn start(rig: &Rig) -> Self {
        rig.write("alertmanager.yaml", "{route: {receiver: nobody}, receivers: [{name: nobody}]}");
        let args = "--config.file=alertmanager.yaml --storage.path=alertmanager --cluster.listen-address= \
                    --web.listen-address=127.0.0.1:0";
        let mut process =
            command("prometheus-alertmanager", rig.dir.path(), args).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let address = loop {
            let line = lines.next_line().await.unwrap().expect("Alertmanager must listen");
            if let Some((_, address)) = line.split_once("\"Listening on\" address=") {
                break address.trim().to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        Self { address, _process: process }
    }

    async fn get(&self, what: &str) -> Vec<Value> {
        serde_json::from_str(&http(&self.address, &format!("GET /api/v2/{what}"), "").await.1).unwrap()
    }

    /// The active silences whose first matcher is on this label.
    async fn active(&self, label: &str) -> Vec<Value> {
        let mut silences = self.get("silences").await;
        silences
            .retain(|found| found["status"]["state"] == "active" && found["matchers"][0]["name"] == label);
        silences
    }

    async fn silence_once(&self, label: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(label, async || self.active(label).await.pop().filter(&holds)).await
    }
}

fn ends(silence: &Value) -> Time {
    silence["endsAt"].as_str().unwrap().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silence_is_held_while_a_node_is_out_and_runs_out_if_the_daemon_dies() {
    let rig = Rig::light("controlPlanes: 1, workers: 1").await;
    let alertmanager = Alertmanager::start(&rig).await;
    let url = format!("http://{}/", alertmanager.address);
    rig.declare(json!({"talosVersion": null, "kubernetesVersion": null, "silences": [
        {"url": url, "matchers": ["node={node}"]},
        {"url": url, "matchers": ["alertname=~\"Ceph.*\""], "duration": "4s"},
    ]}));
    rig.request("NodeMaintenance", "out", json!({"operation": "drain", "targetNodes": ["worker-1"]}));
    let mut daemon = rig.daemon();
    let long = alertmanager.silence_once("node", |_| true).await;
    assert!((ends(&long) - now()).num_minutes() > 15);
    let short = alertmanager.silence_once("alertname", |_| true).await;
    alertmanager.silence_once("alertname", |renewed| ends(renewed) > ends(&short)).await;

    let alerts = ["worker-1", "cp-1"].map(|node| json!({"labels": {"alertname": "NodeDown", "node": node}}));
    assert_eq!(http(&alertmanager.address, "POST /api/v2/alerts", &json!(alerts).to_string()).await.0, 200);
    let heard = alertmanager.get("alerts?silenced=false").await;
    assert_eq!(Vec::from_iter(heard.iter().map(|alert| &alert["labels"]["node"])), ["cp-1"]);

    daemon.kill().await.unwrap();
    eventually("it runs out", async || alertmanager.active("alertname").await.is_empty().then_some(())).await;

    // The next daemon takes over the silence that is left, and shortens it when the node is back.
    let _daemon = rig.daemon();
    alertmanager.silence_once("node", |renewed| ends(renewed) > ends(&long)).await;
    rig.order("cancel").await;
    let shortened = alertmanager.silence_once("node", |found| (ends(found) - now()).num_minutes() < 3).await;
    assert_eq!((&shortened["id"], alertmanager.active("node").await.len()), (&long["id"], 1));
    assert!(!rig.lab.truth().nodes["worker-1"].cordoned);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_notice_blocks_no_other_and_the_metrics_fill_the_dashboard() {
    let rig =
        Rig::light(&format!("{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"))
            .await;
    let heard = Arc::new(Mutex::new(Vec::<Value>::new()));
    let receiver = {
        let heard = heard.clone();
        async move |Json(notice): Json<Value>| {
            let is_refused = notice["event"] == "drift";
            heard.lock().unwrap().push(notice);
            if is_refused { StatusCode::BAD_REQUEST } else { StatusCode::NO_CONTENT }
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let args = format!("--log log --webhook http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receiver))).into_future());
    let events = || {
        let mut events = Vec::from_iter(heard.lock().unwrap().iter().map(|notice| notice["event"].clone()));
        events.dedup();
        events
    };
    let hear = async |last: &str| eventually(last, async || (*events().last()? == last).then(events)).await;

    rig.declare(json!({"drift": {"versions": "report"}}));
    let mut daemon = rig.daemon_command(&args).spawn().unwrap();
    hear("drift").await;
    rig.order("pause").await;
    rig.order("resume").await;
    rig.declare(json!({"drift": {"versions": "correct"}, "rollout": {"approval": "operation"}}));
    hear("approval").await;
    rig.order("approve").await;
    assert_eq!(hear("finished").await, ["drift", "paused", "started", "approval", "finished"]);
    let started = heard.lock().unwrap().iter().find(|notice| notice["event"] == "started").unwrap().clone();
    assert!(crate::rig::names_all(&started["message"], &["v1.13.9", "1 reboot"]), "{started}");

    rig.declare(json!({"talosVersion": "v1.13.8", "drift": {"versions": "report"}}));
    rig.status_once("a wait", |status| status["holds"] != json!([])).await;
    let url = rig.cli("status --log log -o json").await.json()["url"].take();
    let address = url.as_str().unwrap().trim_start_matches("http://").trim_end_matches('/');
    assert_eq!(http(address, "GET /healthz", "").await.0, 200);
    let scrape = eventually("both refusals are counted", async || {
        Some(http(address, "GET /metrics", "").await.1)
            .filter(|text| text.contains("\ndriftlog_notices_refused_total 2\n"))
    })
    .await;
    assert!(scrape.contains("\ndriftlog_notices_delivered_total 4\n"), "{scrape}");
    assert_dashboard_shows(&scrape).await;
    assert_metrics_exist(&rules().await, &scrape);
    assert_alerts(&[AlertCase { scrape: &scrape, rises: false, minutes: 60, firing: &[] }]).await;
    terminate(&mut daemon).await;

    // The filter leaves out the pause and the start.
    heard.lock().unwrap().clear();
    rig.order("pause").await;
    rig.order("resume").await;
    rig.request("NodeOperation", "reboot", json!({"operation": "reboot", "targetNodes": ["worker-1"]}));
    rig.declare(json!({"rollout": {"approval": "none"}}));
    let _daemon = rig.daemon_command(&format!("{args} --webhook-events finished")).spawn().unwrap();
    assert_eq!(hear("finished").await, ["finished"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_has_a_default_place_and_a_daemon_needs_no_socket() {
    let rig = Rig::light("controlPlanes: 1, workers: 0").await;
    rig.declare(json!({"talosVersion": null, "kubernetesVersion": null}));
    let with = async |variables: &[(&str, &str)], args: &str| {
        let variables = variables.iter().map(|(name, folder)| (*name, rig.path(folder)));
        finish(command(BINARY, rig.dir.path(), args).env_remove("XDG_STATE_HOME").envs(variables)).await
    };
    with(&[("HOME", "home")], "run -f cluster.yaml --once").await.exits(0);
    let log = "home/.local/state/driftlog";
    with(&[("HOME", "other"), ("XDG_STATE_HOME", "home/.local/state")], "status")
        .await
        .exits(0)
        .says(&["cp-1"]);
    with(&[("XDG_STATE_HOME", "other"), ("DRIFTLOG_LOG", log)], "history").await.exits(0).says(&["cp-1"]);
    with(&[("DRIFTLOG_LOG", "other")], &format!("verify --log {log}")).await.exits(0);
    with(&[("HOME", "other")], "status").await.exits(1).says(&["other/.local/state/driftlog"]);
    with(&[], "status --log log --namespace team").await.exits(2);
    with(&[], "status --context home").await.exits(2).says(&["--namespace"]);

    // A folder in the socket's place makes the bind fail, as a file system without sockets does.
    fs::create_dir(rig.path(log).join("control.sock")).unwrap();
    rig.cli(&format!("run -f cluster.yaml --once --log {log}")).await.exits(0).says(&["paused: true"]);
}
