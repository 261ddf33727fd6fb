//! Who may read the page's API, and what a webhook is told.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::rig::{BINARY, OLD_API, Rig, command, eventually, terminate};

pub async fn status_of(url: &str, request: &str, headers: &str) -> String {
    let mut stream =
        TcpStream::connect(url.trim_start_matches("http://").trim_end_matches('/')).await.unwrap();
    stream
        .write_all(format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await.unwrap();
    reply[9..12].to_owned()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_is_read_only_and_always_needs_a_token() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let url = async || {
        rig.status_once("it runs", |_| true).await;
        rig.cli("status --log log -o json").await.json()["url"].as_str().unwrap().to_owned()
    };
    let mut daemon = rig.daemon();
    let open = url().await;
    assert!(open.starts_with("http://127.0.0.1:"));
    let token = rig.read("log/token").trim().to_owned();
    rig.cli("status --log log").await.says(&[&format!("{open}#token={token}")]);
    let mut watch = command(BINARY, rig.dir.path(), "status --watch --log log");
    let mut watch = watch.stdout(std::process::Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut lines, mut line) = (BufReader::new(watch.stdout.take().unwrap()).lines(), String::new());
    while !line.contains(&open) {
        line = lines.next_line().await.unwrap().unwrap();
    }
    assert!(!line.contains(&token), "{line}");
    assert_eq!(status_of(&open, "GET /api/v1/export", "Host: localhost").await, "401");
    assert_eq!(status_of(&open, "GET /healthz", "Host: localhost").await, "200");
    for (request, host, status) in [
        ("GET /", "localhost:1", "200"),
        ("GET /api/v1/timeline?cluster=lab&since=2h", "[::1]", "200"),
        ("GET /api/v1/status", "localhost.evil.example", "403"),
        ("POST /api/v1/status", "localhost", "405"),
        ("GET /api/v1/order?order=pause", "localhost", "404"),
        ("GET /api/v1/history?limit=10001", "localhost", "400"),
        ("GET /api/v1/history?nod=cp-1", "localhost", "400"),
        ("GET /api/v1/replay?at=18446744073709551615", "localhost", "400"),
        ("GET /..%2Fanchor", "localhost", "404"),
    ] {
        assert_eq!(
            status_of(&open, request, &format!("Host: {host}\r\nAuthorization: Bearer {token}")).await,
            status,
            "{request}"
        );
    }
    terminate(&mut daemon).await;

    rig.cli("serve --log log --listen 192.0.2.1:7878").await.exits(2).says(&["--token-file"]);
    rig.write("token", "short");
    rig.cli("serve --log log --token-file token").await.exits(2).says(&["16"]);
    rig.write("token", "\u{feff}0123456789abcdef\r\n");
    let _daemon = rig.daemon_command("--log log --token-file token").spawn().unwrap();
    let guarded = url().await;
    for (given, status) in [("0123456789abcdef", "200"), ("0123456789abcdeg", "401"), ("", "401")] {
        assert_eq!(
            status_of(
                &guarded,
                "GET /api/v1/export",
                &format!("Host: driftlog.example\r\nAuthorization: Bearer {given}")
            )
            .await,
            status
        );
    }
    rig.cli(&format!("history --server {guarded}")).await.exits(1).says(&["token"]);
    rig.cli(&format!("history --server {guarded} --token-file token -o json"))
        .await
        .exits(0)
        .says(&["ClusterDeclared"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_webhook_holds_up_no_roll_and_misses_nothing_across_a_kill() {
    let rig = Rig::start(&format!(
        "{OLD_API}, controlPlanes: 1, workers: 1, nodes: {{worker-1: {{faults: [fallback]}}}}"
    ))
    .await;
    let (heard, is_up) = (Arc::new(Mutex::new(Vec::<Value>::new())), Arc::new(AtomicBool::new(false)));
    let receiver = {
        let (heard, is_up) = (heard.clone(), is_up.clone());
        async move |Json(body): Json<Value>| {
            if !is_up.load(SeqCst) {
                return std::future::pending().await;
            }
            let mut heard = heard.lock().unwrap();
            heard.push(body);
            if heard.len() == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let args = format!("--log log --webhook http://{}/hunter2", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/hunter2", post(receiver))).into_future());

    let mut daemon = rig.daemon_command(&args).spawn().unwrap();
    rig.status_once("the fallback", |status| {
        status["conditions"].to_string().contains("FellBack") && status["holds"] == json!([])
    })
    .await;
    daemon.kill().await.unwrap();
    is_up.store(true, SeqCst);
    rig.order("cancel").await;
    rig.declare(json!({"rollout": {"nodeTimeout": "1s"}}));
    rig.lab.add_fault("worker-1", driftlog_lab::Fault::Unreachable).unwrap();
    let mut daemon = rig.daemon_command(&args).spawn().unwrap();
    let events = || {
        heard
            .lock()
            .unwrap()
            .iter()
            .map(|body| body["event"].as_str().unwrap_or("slack").to_owned())
            .collect::<Vec<_>>()
    };
    eventually("the notices", async || events().contains(&"heldTooLong".into()).then_some(())).await;
    terminate(&mut daemon).await;
    assert_eq!(events()[..5], ["started", "started", "needsPerson", "finished", "heldTooLong"]);
    assert_eq!(heard.lock().unwrap()[2]["node"], "worker-1");

    heard.lock().unwrap().truncate(1);
    rig.request("MachineConfigSync", "no-config", json!({}));
    rig.cli(&format!("run -f cluster.yaml --once {args} --webhook-format slack")).await.exits(3);
    assert!(heard.lock().unwrap()[1]["text"].as_str().unwrap().starts_with("lab"));
    assert!(!rig.read("daemon.log").contains("hunter2"));
}
