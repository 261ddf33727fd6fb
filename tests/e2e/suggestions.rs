//! The command that each hold and problem suggests runs as printed, wherever it is shown.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post};
use driftlog_engine::{decide::Decision, log::Event, report::CommandContext, state::State};
use samples::{HOLDS, PROBLEMS, samples};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::rig::{BINARY, NEW_API, Rig, command, eventually, finish, terminate};

#[path = "../../engine/tests/engine/samples.rs"]
mod samples;

const TOKEN: &str = "a-token-that-is-long-enough";

/// Every `driftlog` command that is quoted anywhere in an answer.
fn suggested(answer: &Value) -> BTreeSet<String> {
    match answer {
        Value::String(text) => {
            let quoted = text.split('`').skip(1).step_by(2);
            quoted.filter_map(|quoted| quoted.strip_prefix("driftlog ")).map(str::to_owned).collect()
        }
        Value::Array(items) => items.iter().flat_map(suggested).collect(),
        Value::Object(fields) => fields.values().flat_map(suggested).collect(),
        _ => BTreeSet::new(),
    }
}

/// Records each hold and each problem for `cluster`, and declares `other`, so that a command must say which it means.
fn make_up_trouble(folder: &Path, cluster: &str, other: &str) -> State {
    let holds = samples(HOLDS).map(|(_, hold)| json!({"type": "HoldStarted", "hold": hold}));
    let stops = samples(PROBLEMS).map(|(_, problem)| json!({"type": "HumanInterventionRequired", "node": problem["reason"], "problem": problem}));
    let now = driftlog_handlers::now();
    let mut log = driftlog_store::Log::open_existing(folder, now).unwrap();
    let mut record = |cluster, event: Value| {
        let event: Event = serde_json::from_str(&event.to_string()).unwrap();
        log.stage(Some(cluster), event.because(None), now, |_, _| ());
    };
    record(other, json!({"type": "ClusterDeclared", "spec": {}, "by": "ann"}));
    holds.chain(stops).for_each(|event| record(cluster, event));
    log.commit().unwrap();
    log.state().clone()
}

/// Pastes each command into a shell that knows nothing but `kubeconfig`.
async fn assert_all_run(commands: BTreeSet<String>, kubeconfig: &Path) {
    let mut commands = Vec::from_iter(commands);
    // An operation can start a daemon, and a bare approval uses up a named one, so those come late.
    let is_operation =
        |line: &str| ["node", "run", "upgrade", "sync"].iter().any(|first| line.starts_with(first));
    commands.sort_by_key(|line| (is_operation(line), !line.starts_with("approve 1a2b")));
    for line in commands {
        let mut shell = command("sh", "/".as_ref(), "-c");
        let ran = finish(shell.arg(format!("{BINARY} {line}")).env("KUBECONFIG", kubeconfig)).await;
        // The cluster may refuse an operation, as it does the removal of its only control plane.
        assert!(ran.code == 0 || (ran.code == 3 && is_operation(&line)), "{line}: {}", ran.stderr);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn from_status_history_conditions_the_page_and_notices_of_a_daemon() {
    let rig = Rig::light("controlPlanes: 1, workers: 0").await;
    let folder = rig.path("ann's log");
    let with_log = |arguments: &str| {
        let mut command = command(BINARY, rig.dir.path(), arguments);
        command.arg("--log").arg(&folder);
        command
    };
    finish(&mut with_log("run -f cluster.yaml --once")).await.exits(0);
    let seq = make_up_trouble(&folder, "lab", "other").seq();

    // A daemon ends the made-up holds, so the notices come from a copy of the log that is then put back.
    finish(command("cp", rig.dir.path(), "-a").arg(&folder).arg("copy")).await.exits(0);
    let heard = Arc::new(Mutex::new(Vec::new()));
    let receiver = {
        let heard = heard.clone();
        async move |Json(notice): Json<Value>| heard.lock().unwrap().push(notice)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let webhook = format!("--webhook http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receiver))).into_future());
    fs::write(folder.join("webhook-cursor"), "0").unwrap();
    let mut daemon = with_log(&format!("run -f cluster.yaml --no-page {webhook}")).spawn().unwrap();
    let has_heard_all =
        async || heard.lock().unwrap().iter().any(|notice| notice["seq"] == seq).then_some(());
    eventually("the last notice", has_heard_all).await;
    terminate(&mut daemon).await;
    fs::remove_dir_all(&folder).unwrap();
    fs::rename(rig.path("copy"), &folder).unwrap();
    let mut shown = vec![Value::from(heard.lock().unwrap().clone())];

    let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().to_string();
    rig.write("token", TOKEN);
    let mut page = with_log(&format!("serve --listen {address} --token-file token")).spawn().unwrap();
    eventually("the page", async || TcpStream::connect(&address).await.ok()).await;
    for question in ["status", "history"] {
        shown.push(finish(&mut with_log(&format!("{question} -o json"))).await.exits(0).json());
        let mut stream = TcpStream::connect(&address).await.unwrap();
        let request = format!("GET /api/v1/{question} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        shown.push(serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap());
    }
    terminate(&mut page).await;
    shown.push(shown[1]["clusters"]["lab"]["conditions"].clone());

    for place in &shown {
        assert!(suggested(place).iter().any(|line| line.starts_with("retry")), "{place:#}");
        assert!(suggested(place).contains("explain FellBack"), "{place:#}");
    }
    let text = finish(&mut with_log("status")).await.exits(0).stdout;
    for (_, problem) in samples(PROBLEMS) {
        let pointer = format!("`driftlog explain {}`", problem["reason"].as_str().unwrap());
        assert_eq!(text.matches(&pointer).count(), 1, "{pointer} in {text}");
    }
    assert_all_run(suggested(&shown.into()), "/nowhere".as_ref()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn from_the_objects_and_the_history_of_an_operator() {
    let rig = Rig::with_operator(&format!("{NEW_API}, controlPlanes: 1, workers: 0"), json!({})).await;
    rig.deploy(json!({"drift": {"versions": "report"}})).await;
    let reported = rig.get_once("taloscluster lab", |cluster| !suggested(cluster).is_empty()).await;
    let admin = rig.person("driftlog", "admin").await;
    rig.scale_operator(0).await;
    let folder = rig.lab.claim_dir("driftlog", "log-driftlog-0").join("log");
    let state = make_up_trouble(&folder, "driftlog/lab", "driftlog/other");
    rig.scale_operator(1).await;

    let mut commands = suggested(&reported);
    // The operator ends the made-up trouble at once, so the status that it would write for each hold is made here.
    for (_, hold) in samples(HOLDS) {
        let mut decision = Decision::default();
        decision.holds = vec![serde_json::from_value(hold).unwrap()];
        let mut status =
            json!(state.project("driftlog/lab", &decision, driftlog_handlers::now()).unwrap().status);
        CommandContext::default().complete_json(Some("driftlog/lab"), &mut status);
        commands.extend(suggested(&status));
    }
    assert!(commands.len() >= 8, "{commands:#?}");
    let mut kubeconfig: Value = serde_json::from_str(&rig.read("driftlog-admin")).unwrap();
    kubeconfig["current-context"] = admin.flags.rsplit(' ').next().into();
    rig.write("admin", &kubeconfig.to_string());
    commands.extend(suggested(&admin.run("history -o json").await.exits(0).json()));
    // Only a command with a daemon of its own has the hold `OtherOperation`, which suggests `run`.
    commands.retain(|line| !line.starts_with("run "));
    // The made-up plan waits no longer, so its id would be refused.
    let commands = commands.iter().map(|line| line.replace("approve 1a2b", "approve")).collect();
    assert_all_run(commands, &rig.path("admin")).await;
}
