//! Startup, readiness and liveness probes.

use std::{future::pending, time::Duration};

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{Sandbox, items, sandbox::seconds, text};

/// Until its first success, so that a start costs no whole period.
const EAGER_PERIOD: Duration = Duration::from_millis(25);
const KINDS: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];

pub(super) fn are_simulated(sandbox: &Sandbox) -> bool {
    let mut probes = KINDS.iter().filter_map(|kind| sandbox.container().get(kind));
    probes.all(|probe| {
        let is_plain = probe["httpGet"]["scheme"] == "HTTP" || probe["tcpSocket"].is_object();
        is_plain && probe["httpGet"]["host"].is_null() && probe["tcpSocket"]["host"].is_null()
    })
}

/// Keeps the pod's readiness up to date, and returns when its container has to be restarted.
pub(super) async fn until_unhealthy(sandbox: &Sandbox) {
    let [startup, readiness, liveness] =
        KINDS.map(|kind| Some(Probe { sandbox, spec: sandbox.container().get(kind)? }));
    if let Some(probe) = startup {
        sleep(probe.time("initialDelaySeconds")).await;
        let allowed = probe.time("periodSeconds").saturating_mul(probe.count("failureThreshold"));
        if timeout(allowed, probe.first_success()).await.is_err() {
            return;
        }
    }
    let set_ready = |ready| sandbox.progress.send_if_modified(|progress| progress.set_ready(ready));
    let follow_readiness = async {
        let Some(probe) = readiness else {
            set_ready(true);
            return pending().await;
        };
        sleep(probe.time("initialDelaySeconds")).await;
        probe.first_success().await;
        loop {
            set_ready(true);
            probe.streak(false, "failureThreshold").await;
            set_ready(false);
            probe.streak(true, "successThreshold").await;
        }
    };
    let death = async {
        let Some(probe) = liveness else { return pending().await };
        sleep(probe.time("initialDelaySeconds")).await;
        probe.streak(false, "failureThreshold").await;
    };
    tokio::select! {
        () = follow_readiness => {}
        () = death => {}
    }
}

struct Probe<'a> {
    sandbox: &'a Sandbox,
    /// The API server has filled in its defaults.
    spec: &'a Value,
}

impl Probe<'_> {
    fn time(&self, key: &str) -> Duration {
        seconds(self.spec[key].as_i64().unwrap_or(0))
    }

    fn count(&self, key: &str) -> u32 {
        self.spec[key].as_u64().and_then(|count| count.try_into().ok()).unwrap_or(1)
    }

    async fn first_success(&self) {
        while !self.passes().await {
            sleep(EAGER_PERIOD).await;
        }
    }

    /// Returns once `outcome` has come as many times in a row as the threshold asks.
    async fn streak(&self, outcome: bool, threshold: &str) {
        let mut run = 0;
        while run < self.count(threshold) {
            sleep(self.time("periodSeconds")).await;
            run = if self.passes().await == outcome { run + 1 } else { 0 };
        }
    }

    async fn passes(&self) -> bool {
        timeout(self.time("timeoutSeconds"), self.ask()).await == Ok(Some(true))
    }

    async fn ask(&self) -> Option<bool> {
        let action = self.spec.get("httpGet").or(self.spec.get("tcpSocket"))?;
        let named =
            items(&self.sandbox.container()["ports"]).iter().find(|port| port["name"] == action["port"]);
        let port =
            u16::try_from(named.map_or(&action["port"], |port| &port["containerPort"]).as_u64()?).ok()?;
        let mut stream = TcpStream::connect((self.sandbox.address, port)).await.ok()?;
        if self.spec["httpGet"].is_null() {
            return Some(true);
        }
        let headers = items(&action["httpHeaders"]).iter();
        let headers: String = headers
            .map(|header| format!("{}: {}\r\n", text(&header["name"]), text(&header["value"])))
            .collect();
        let request = format!(
            "GET /{} HTTP/1.1\r\nHost: {}:{port}\r\nUser-Agent: kube-probe\r\nConnection: close\r\n{headers}\r\n",
            text(&action["path"]).trim_start_matches('/'),
            self.sandbox.address
        );
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut start = [0; "HTTP/1.1 2".len()];
        stream.read_exact(&mut start).await.ok()?;
        Some(start.starts_with(b"HTTP/") && matches!(start.last(), Some(b'2' | b'3')))
    }
}
