//! What a node keeps of one pod that it really runs.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use serde_json::Value;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{bubblewrap::Process, status::Progress, text};

/// What a provided image's `USER` is taken to be.
const IMAGE_USER: u64 = 65532;
/// A kubelet grants this much even to a pod that is deleted by force.
const LEAST_GRACE: Duration = Duration::from_secs(2);

pub(crate) struct Sandbox {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub address: Ipv4Addr,
    pub log: PathBuf,
    /// The pod as its node first saw it.
    pub(super) pod: Value,
    pub(super) dir: PathBuf,
    pub(super) admitted: Instant,
    pub(super) progress: watch::Sender<Progress>,
    /// Set once the pod has to stop: when SIGKILL is due.
    pub(super) kill_at: watch::Sender<Option<Instant>>,
    pub(super) deleted: CancellationToken,
    process: Mutex<Process>,
}

impl Sandbox {
    pub(super) fn new(pod: Value, address: Ipv4Addr, lab_dir: &Path) -> Self {
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|key| text(&pod["metadata"][key]).to_owned());
        // A pod's name can be longer than a file's.
        let short_name: String = name.chars().take(140).collect();
        Self {
            log: lab_dir.join(format!("logs/pods/{namespace}_{short_name}_{uid}.log")),
            dir: lab_dir.join("kubelet/pods").join(&uid),
            namespace,
            name,
            uid,
            address,
            pod,
            admitted: Instant::now(),
            progress: watch::Sender::new(Progress::new()),
            kill_at: watch::Sender::default(),
            deleted: CancellationToken::new(),
            process: Mutex::default(),
        }
    }

    pub fn delete(&self, grace_seconds: i64) {
        self.stop_within(seconds(grace_seconds));
        self.deleted.cancel();
    }

    /// A later call can only shorten the time.
    pub(super) fn stop_within(&self, grace: Duration) {
        let due = Instant::now() + grace.max(LEAST_GRACE);
        self.kill_at.send_modify(|kill_at| *kill_at = Some(kill_at.map_or(due, |earlier| earlier.min(due))));
    }

    pub(super) async fn told_to_stop(&self) {
        // The sender lives as long as `self`.
        let _ = self.kill_at.subscribe().wait_for(Option::is_some).await;
    }

    /// The latest run of its container.
    pub(super) fn process(&self) -> Process {
        self.process.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn next_process(&self) -> Process {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        *process = Process::default();
        process.clone()
    }

    pub(super) fn spec(&self) -> &Value {
        &self.pod["spec"]
    }

    pub(super) fn container(&self) -> &Value {
        &self.spec()["containers"][0]
    }

    /// The container's setting, or else the pod's.
    pub(super) fn security(&self, key: &str) -> &Value {
        match &self.container()["securityContext"][key] {
            Value::Null => &self.spec()["securityContext"][key],
            own => own,
        }
    }

    pub(super) fn user(&self) -> u64 {
        self.security("runAsUser").as_u64().unwrap_or(IMAGE_USER)
    }

    pub(super) fn hostname(&self) -> String {
        self.spec()["hostname"].as_str().unwrap_or(&self.name).chars().take(63).collect()
    }

    pub(super) fn grace(&self) -> Duration {
        seconds(self.spec()["terminationGracePeriodSeconds"].as_i64().unwrap_or(30)).max(LEAST_GRACE)
    }

    pub(super) fn termination_log(&self) -> PathBuf {
        self.dir.join("termination-log")
    }
}

/// Clamped, so that adding it to an instant cannot overflow.
pub(super) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.clamp(0, u32::MAX.into()).unsigned_abs())
}
