//! The API server, the Talos endpoints and S3 going away or going silent in the middle of a step.

use std::{net::SocketAddr, time::Duration};

use driftlog_engine::model::yaml;
use driftlog_lab::S3;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::{
    in_both_modes,
    rig::eventually,
    subject::{MIXED, Mode, Subject},
};

/// Longer than a call's timeout, so that it is noticed.
const OUTAGE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Up,
    Gone,
    /// A connection that has fallen silent stays open, and stays silent when the line is back.
    Silent,
    /// Up until a connection has carried some of an upload.
    FailsUploads(&'static Line),
}

struct Relay {
    line: watch::Sender<Line>,
    tasks: JoinSet<()>,
}

impl Relay {
    fn new() -> Self {
        Self { line: watch::Sender::new(Line::Up), tasks: JoinSet::new() }
    }

    async fn to(&mut self, server: SocketAddr) -> SocketAddr {
        let (listener, line) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.line.clone());
        let address = listener.local_addr().unwrap();
        self.tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, server, line.clone()));
            }
        });
        address
    }

    async fn fail_for_a_while(&self, how: Line) {
        self.line.send_replace(how);
        tokio::time::sleep(OUTAGE).await;
        self.line.send_replace(Line::Up);
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr, line: watch::Sender<Line>) -> std::io::Result<()> {
    let (mut server, mut news) = (TcpStream::connect(server).await?, line.subscribe());
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut up, mut down, mut sent) = ([0; 8192], [0; 8192], 0);
    loop {
        let state = *news.borrow_and_update();
        match state {
            Line::Gone => return Ok(()),
            Line::Silent => return std::future::pending().await,
            Line::FailsUploads(how) if sent > 50_000 => _ = line.send_replace(*how),
            _ => {}
        }
        tokio::select! {
            biased;
            _ = news.changed() => {}
            read = client.read(&mut up) => match read? {
                0 => return Ok(()),
                bytes => { sent += bytes; server.write_all(&up[..bytes]).await?; }
            },
            read = server.read(&mut down) => match read? {
                0 => return Ok(()),
                bytes => client.write_all(&down[..bytes]).await?,
            },
        }
    }
}

impl Subject {
    /// Gives the source by which a spec names it.
    async fn provide(&self, name: &str, text: &str) -> Value {
        if self.mode == Mode::Standalone {
            self.rig.write(name, text);
            return json!({"path": name});
        }
        self.rig.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "driftlog"}, "stringData": {"data": text}})]).await;
        json!({"secretRef": {"name": name, "key": "data"}})
    }

    fn document(&self, file: &str) -> Value {
        yaml::documents(self.rig.read(file).as_bytes()).unwrap().remove(0)
    }
}

in_both_modes!(kubernetes_and_talos_go_away_and_go_silent);
async fn kubernetes_and_talos_go_away_and_go_silent(mode: Mode) {
    let mut subject = Subject::new(mode, &format!("{MIXED}, timing: {{install: 1s}}")).await;
    let (mut kubernetes, mut talos) = (Relay::new(), Relay::new());
    let (mut kubeconfig, mut talosconfig) = (subject.document("kubeconfig"), subject.document("talosconfig"));
    let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
    let address = server.as_str().unwrap().trim_start_matches("https://").parse().unwrap();
    *server = json!(format!("https://{}", kubernetes.to(address).await));
    let context = talosconfig["contexts"].as_object_mut().unwrap().values_mut().next().unwrap();
    for endpoint in context["endpoints"].as_array_mut().unwrap() {
        *endpoint = json!(talos.to(endpoint.as_str().unwrap().parse().unwrap()).await);
    }
    let spec = json!({
        "kubeconfig": subject.provide("relayed-kubeconfig", &kubeconfig.to_string()).await,
        "talosconfig": subject.provide("relayed-talosconfig", &talosconfig.to_string()).await,
    });
    subject.declare(spec).await;

    let outages = [
        (&talos, Line::Silent),
        (&kubernetes, Line::Silent),
        (&talos, Line::Gone),
        (&kubernetes, Line::Gone),
    ];
    for (begun, (relay, how)) in outages.into_iter().enumerate() {
        let installs =
            |truth: &driftlog_lab::Truth| truth.nodes.values().map(|node| node.installs.len()).sum::<usize>();
        subject.rig.truth_once("the next install", |truth| installs(truth) > begun).await;
        relay.fail_for_a_while(how).await;
        assert_eq!(subject.rig.installs(), begun + 1, "no node begins in an outage");
    }
    subject.finishes_the_roll().await;
}

in_both_modes!(s3_goes_away_and_goes_silent_in_an_upload);
async fn s3_goes_away_and_goes_silent_in_an_upload(mode: Mode) {
    let dir = TempDir::new().unwrap();
    let (mut subject, s3) =
        tokio::join!(Subject::new(mode, "controlPlanes: 1, workers: 0"), S3::start(dir.path()));
    let (s3, mut relay) = (s3.unwrap(), Relay::new());
    let address = relay.to(s3.endpoint().trim_start_matches("http://").parse().unwrap()).await;
    let keys =
        format!("aws_access_key_id = {}\naws_secret_access_key = {}\n", s3.access_key(), s3.secret_key());
    let bucket = json!({"bucket": s3.bucket(), "endpoint": format!("http://{address}"), "credentials": subject.provide("keys", &keys).await});
    for (done, how) in [&Line::Gone, &Line::Silent].into_iter().enumerate() {
        relay.line.send_replace(Line::FailsUploads(how));
        subject.rig.request(
            "EtcdMaintenance",
            &format!("save-{done}"),
            json!({"operation": "backup", "destination": {"s3": bucket, "unencrypted": true}}),
        );
        subject.declare(json!({"rollout": {"retryDelay": "15s"}})).await;
        relay.line.subscribe().wait_for(|line| line == how).await.unwrap();
        relay.fail_for_a_while(*how).await;
        eventually("the backup", async || {
            (subject.said().matches("OperationFinished").count() > done).then_some(())
        })
        .await;
    }
    let keys = s3.keys().await.unwrap();
    assert_eq!(keys.len(), 2, "{keys:?}");
    for key in keys {
        use sha2::Digest;
        let snapshot = s3.get(&key).await.unwrap();
        let (data, checksum) = snapshot.split_at(snapshot.len() - 32);
        assert_eq!(sha2::Sha256::digest(data)[..], *checksum, "{key}");
    }
}

in_both_modes!(the_certificate_expires_in_a_roll);
async fn the_certificate_expires_in_a_roll(mode: Mode) {
    let mut subject = Subject::new(mode, MIXED).await;
    let provide = async |subject: &Subject, seconds| {
        subject
            .provide(
                "short-lived",
                &subject.rig.lab.talosconfig_valid_for(Duration::from_secs(seconds)).unwrap(),
            )
            .await
    };
    let talosconfig = provide(&subject, 86_400).await;
    subject.declare(json!({"talosconfig": talosconfig})).await;
    subject.rig.truth_once("a reboot", |truth| !truth.reboot_order.is_empty()).await;
    provide(&subject, 0).await;
    subject
        .status_once("the expiry is named", |status| status.to_string().contains(r#""reason":"Credentials""#))
        .await;
    provide(&subject, 86_400).await;
    subject.finishes_the_roll().await;
}
