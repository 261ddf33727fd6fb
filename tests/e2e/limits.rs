//! The stated limits, tried by a process whose memory and CPU time are capped.

use std::{fs, io::Write, path::Path, process::Stdio};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
    process::Command,
};

use crate::rig::{BINARY, Ran, Rig, command, finish};

const CHECK: &str = "check -f input";
const RENDER: &str = "config render input";
const MIB: usize = 1 << 20;

async fn capped(args: &str, input: impl AsRef<[u8]>) -> Ran {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("input"), input).unwrap();
    finish(&mut under_caps(dir.path(), args)).await
}

fn under_caps(dir: &Path, args: &str) -> Command {
    command("prlimit", dir, &format!("--data={} --cpu=30 {BINARY} {args}", 256 * MIB))
}

/// `make(most)` is taken, and one more is refused with an error that names `data`.
async fn has_limit(args: &str, most: usize, data: &str, make: impl Fn(usize) -> String) {
    capped(args, make(most)).await.exits(0);
    capped(args, make(most + 1)).await.exits(2).says(&[data]);
}

fn object(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\n{{apiVersion: driftlog.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
    )
}

fn cluster(spec: &str) -> String {
    object("TalosCluster", "home", spec)
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    format!("[{}]", Vec::from_iter((0..count).map(item)).join(", "))
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + "x" + &"]".repeat(levels)
}

/// Ten to the twentieth values.
fn aliases() -> String {
    let level = |level| format!("a{}: &a{} {}", level + 1, level + 1, list(10, |_| format!("*a{level}")));
    format!("{{a0: &a0 x, {}}}", Vec::from_iter((0..20).map(level)).join(", "))
}

/// A gibibyte of one letter.
fn gzip_bomb() -> Vec<u8> {
    let mut member = GzEncoder::new(Vec::new(), Compression::fast());
    member.write_all(&vec![b'a'; MIB]).unwrap();
    member.finish().unwrap().repeat(1024)
}

#[tokio::test]
async fn a_cluster_file_has_its_limits() {
    has_limit(CHECK, 1024, "documents", |count| {
        (0..count).map(|number| object("TalosCluster", &format!("c{number}"), "")).collect()
    })
    .await;
    has_limit(CHECK, 1000, "1000", |count| {
        let entry = |number| format!("{{selector: {{names: [n{number}]}}, talosVersion: v1.13.9}}");
        cluster(&format!("overrides: {}", list(count, entry)))
    })
    .await;
    has_limit(CHECK, 100, "100", |count| cluster(&format!("rollout: {{maxRetry: {count}}}"))).await;
    has_limit(CHECK, 100, "100", |count| {
        let parts = list(count, |_| "{etcdMaintenance: {operation: defrag}}".into());
        cluster("")
            + &object("MaintenanceBundle", "b", &format!("clusterRef: {{name: home}}, operations: {parts}"))
    })
    .await;
    has_limit(CHECK, 100, "100", |count| {
        let waves = list(count, |number| format!("{{name: w{number}, selector: {{}}}}"));
        cluster("") + &object("FleetRollout", "r", &format!("targetTalosVersion: v1.13.9, waves: {waves}"))
    })
    .await;
    has_limit(CHECK, 100, "100", |count| {
        cluster(&format!(
            "compatibility: {{kubernetes: {}}}",
            list(count, |minor| format!("v1.{}.1", minor + 40))
        ))
    })
    .await;
    has_limit(CHECK, 3650, "operationTTL", |days| cluster(&format!("operationTTL: {days}d"))).await;
    let window = |start: &str, minutes| {
        cluster(&format!("windows: [{{name: w, start: '{start}', durationMinutes: {minutes}}}]"))
    };
    has_limit(CHECK, 366 * 24 * 60, "durationMinutes", |minutes| window("@daily", minutes)).await;
    has_limit(CHECK, 256, "256", |length| window(&format!("{} 2 * * *", "0".repeat(length - 8)), 1)).await;
    let gate = |expression: String| {
        cluster(&format!(
            "gates: [{{name: g, cel: {{apiVersion: v1, kind: Pod, expression: \"{expression}\"}}}}]"
        ))
    };
    has_limit(CHECK, 2048, "2048", |bytes| gate(format!("status.a == '{}'", "x".repeat(bytes - 14)))).await;
    capped(CHECK, gate("(".repeat(1000) + "true" + &")".repeat(1000))).await.exits(2).says(&["expression"]);

    let status = |value: &str| cluster("").replace("spec:", &format!("status: {value}, spec:"));
    has_limit(CHECK, 64, "line 2", |levels| status(&nested(levels - 1))).await;
    capped(CHECK, status(&nested(MIB))).await.exits(2).says(&["line 2"]);
    capped(CHECK, status(&aliases())).await.exits(2).says(&["25000"]);
}

#[tokio::test]
async fn a_machine_config_has_its_limits() {
    let config = |value: &str| format!("version: v1alpha1\nmachine: {value}\n");
    let nest = |levels: usize| config(&format!("{{a: {}}}", nested(levels - 2)));
    has_limit(RENDER, 64, "64", nest).await;
    capped(RENDER, nest(MIB)).await.exits(2).says(&["line 2"]);
    let values = |count| config(&format!("{{certSANs: {}}}", list(count, |_| "a".into())));
    capped(RENDER, values(199_000)).await.exits(0);
    capped(RENDER, values(200_001)).await.exits(2).says(&["200000"]);
    capped(RENDER, config(&aliases())).await.exits(2).says(&["200000"]);
    capped(RENDER, gzip_bomb()).await.exits(2).says(&["16 MiB"]);
}

#[tokio::test]
async fn no_file_is_read_without_end() {
    for (args, code, data) in [
        ("check -f /dev/zero", 2, "16 MiB"),
        ("config render /dev/zero", 2, "16 MiB"),
        ("import --talosconfig /dev/zero --dir out", 1, "/dev/zero"),
        ("verify --file input --anchor /dev/zero", 2, "16 MiB"),
        ("verify --file /dev/zero", 1, "4096 bytes"),
        ("history --file input", 1, "4096 bytes"),
        ("restore --file input --log log", 1, "4096 bytes"),
    ] {
        capped(args, gzip_bomb()).await.exits(code).says(&[data]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_stores_and_clients_send_has_its_limits() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    let run = async |args: &str| finish(&mut under_caps(rig.dir.path(), args)).await;
    let sparse = |name: &str, bytes: u64| fs::File::create(rig.path(name)).unwrap().set_len(bytes).unwrap();
    sparse("snapshot", (16 << 30) + 1);
    run("etcd restore --from snapshot --confirm lab -f cluster.yaml --log log")
        .await
        .exits(3)
        .says(&["16384 MiB"]);
    rig.order("cancel").await;
    sparse("configs", (256 << 20) + 1);
    rig.request("MachineConfigRestore", "back", json!({"source": {"path": "."}, "backup": "configs"}));
    run("run -f cluster.yaml --log other --once").await.exits(3).says(&["256 MiB"]);
    rig.write_documents(&rig.documents()[..1]);

    let _daemon = under_caps(rig.dir.path(), "run -f cluster.yaml --log log")
        .stderr(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    rig.status_once("it runs", |_| true).await;
    let (mut socket, endless) =
        (UnixStream::connect(rig.path("log/control.sock")).await.unwrap(), vec![b' '; MIB]);
    let mut taken = 0;
    while socket.write_all(&endless).await.is_ok() {
        taken += 1;
        assert!(taken < 3);
    }
    rig.status_once("it still answers", |_| true).await;
    rig.assert_untouched();
}

#[tokio::test]
async fn a_reply_from_talos_has_its_limit() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use tonic::transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming};

    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (own.cert.pem(), own.signing_key.serialize_pem());
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let [crt, secret] = [&certificate, &key].map(|pem| BASE64_STANDARD.encode(pem));
    let context =
        json!({"endpoints": [incoming.local_addr().unwrap()], "ca": crt, "crt": crt, "key": secret});
    // The head of a gRPC message, which announces its length.
    let head = [[0].as_slice(), &(32 * MIB as u32 + 1).to_be_bytes()].concat();
    let apid = axum::Router::new().fallback(async || ([("content-type", "application/grpc")], head));
    let server =
        Server::builder().tls_config(ServerTlsConfig::new().identity(Identity::from_pem(certificate, key)));
    tokio::spawn(server.unwrap().serve_with_incoming(apid, incoming));
    let talosconfig = json!({"context": "a", "contexts": {"a": context}}).to_string();
    capped("import --talosconfig input --dir out", talosconfig).await.exits(1).says(&["33554432 bytes"]);
}

/// A cluster whose one node changes its health `changes` times.
fn long_export(changes: usize) -> String {
    let facts = json!({"name": "cp-1", "address": "192.0.2.1", "role": "controlplane", "talos": "v1.13.9", "platform": "metal", "secureBoot": false, "bootId": "1", "components": {}, "hasExtensions": false});
    let start = [
        json!({"type": "LogCreated", "format": 1, "logId": "long"}),
        json!({"type": "ClusterDeclared", "cluster": "home", "spec": {}, "by": "ann"}),
        json!({"type": "NodeObserved", "cluster": "home", "node": "1", "facts": facts}),
    ];
    let health = |turn: usize| json!({"type": "NodeHealthChanged", "cluster": "home", "node": "1", "health": (["ready", "notReady"][turn % 2]), "why": ""});
    let (mut export, mut prev) = (String::new(), "0".repeat(64));
    for (index, event) in start.into_iter().chain((0..changes).map(health)).enumerate() {
        let line = format!(
            r#"{{"seq":{},"time":"2026-01-01T00:00:00Z","prev":"{prev}",{}"#,
            index + 1,
            &event.to_string()[1..]
        );
        prev = Sha256::digest(&line).iter().map(|byte| format!("{byte:02x}")).collect();
        export += &(line + "\n");
    }
    export
}

#[tokio::test]
async fn answers_about_a_long_log_have_their_limits() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("input"), long_export(50_001)).unwrap();
    let mut server = under_caps(dir.path(), "serve --file input --listen 127.0.0.1:0")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let said = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let address = said.split_once("http://").unwrap().1.split(['/', ' ']).next().unwrap();
    let token = &said.split_once("#token=").unwrap().1[..32];
    let get = async |path: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream
            .write_all(
                format!(
                    "GET /api/v1/{path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n"
                )
                .as_bytes(),
            )
            .await
            .unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        serde_json::from_str::<Value>(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
    };
    assert_eq!(get("history?limit=10000").await["records"].as_array().unwrap().len(), 10_000);
    assert!(get("history?limit=10001").await["error"].as_str().unwrap().contains("10000"));
    assert_eq!(get("timeline?cluster=home").await["truncated"], true);
    assert_eq!(get("timeline?cluster=home&since=100").await["truncated"], false);
}
