//! A pod's status, as a kubelet writes it.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    net::Ipv4Addr,
    path::Path,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use super::{Sandbox, Waiting};

const MESSAGE_LIMIT: u64 = 4096;
const LOG_EXCERPT_LIMIT: u64 = 2048;

#[derive(Clone, PartialEq)]
pub(super) enum Activity {
    Waiting(Waiting),
    Running(Time),
    /// For good.
    Finished(Ending),
}

#[derive(Clone, PartialEq)]
pub(super) struct Ending {
    pub exit_code: i32,
    pub reason: &'static str,
    pub message: String,
    pub started: Time,
    pub finished: Time,
}

impl Ending {
    pub fn now(exit_code: i32, reason: &'static str, message: String, started: Time) -> Self {
        Self { exit_code, reason, message, started, finished: now() }
    }

    /// For a container that nobody saw end.
    pub fn unseen(started: Time) -> Self {
        let message = "The container could not be located when the pod was terminated";
        Self::now(137, "ContainerStatusUnknown", message.into(), started)
    }

    fn state(&self) -> Value {
        json!({"terminated": {
            "exitCode": self.exit_code,
            "reason": self.reason,
            "message": self.message,
            "startedAt": self.started,
            "finishedAt": self.finished,
        }})
    }
}

pub(super) struct Progress {
    pub activity: Activity,
    pub previous: Option<Ending>,
    pub starts: u32,
    pub past_deadline: bool,
    ready: bool,
    ready_changed: Time,
    admitted: Time,
}

pub(super) fn now() -> Time {
    Time(Timestamp::now())
}

impl Progress {
    pub fn new() -> Self {
        Self {
            activity: Activity::Waiting(Waiting::creating("")),
            previous: None,
            starts: 0,
            past_deadline: false,
            ready: false,
            ready_changed: now(),
            admitted: now(),
        }
    }

    /// Tells whether that is news.
    pub fn set_ready(&mut self, ready: bool) -> bool {
        let changed = std::mem::replace(&mut self.ready, ready) != ready;
        if changed {
            self.ready_changed = now();
        }
        changed
    }

    fn phase(&self) -> &'static str {
        match &self.activity {
            Activity::Finished(ending) if ending.exit_code == 0 && !self.past_deadline => "Succeeded",
            Activity::Finished(_) => "Failed",
            _ if self.starts > 0 => "Running",
            _ => "Pending",
        }
    }
}

/// A strategic merge patch, which leaves conditions that others set alone.
pub(super) fn patch(sandbox: &Sandbox, host: Ipv4Addr) -> Value {
    let progress = sandbox.progress.borrow();
    let (state, why_not_ready) = match &progress.activity {
        Activity::Waiting(Waiting { reason, message }) => {
            (json!({"waiting": {"reason": reason, "message": message}}), "ContainersNotReady")
        }
        Activity::Running(since) => (json!({"running": {"startedAt": since}}), "ContainersNotReady"),
        Activity::Finished(ending) if ending.exit_code == 0 => (ending.state(), "PodCompleted"),
        Activity::Finished(ending) => (ending.state(), "PodFailed"),
    };
    let readiness = |kind: &str| {
        json!({
            "type": kind,
            "status": if progress.ready { "True" } else { "False" },
            "reason": (!progress.ready).then_some(why_not_ready),
            "lastTransitionTime": progress.ready_changed,
        })
    };
    let settled =
        |kind: &str| json!({"type": kind, "status": "True", "lastTransitionTime": progress.admitted});
    let mut status = json!({
        "phase": progress.phase(),
        "startTime": progress.admitted,
        "hostIP": host,
        "hostIPs": [{"ip": host}],
        "podIP": sandbox.address,
        "podIPs": [{"ip": sandbox.address}],
        "conditions": [settled("PodScheduled"), settled("Initialized"), readiness("ContainersReady"), readiness("Ready")],
        "containerStatuses": [{
            "name": sandbox.container()["name"],
            "image": sandbox.container()["image"],
            "imageID": "",
            "ready": progress.ready,
            "started": matches!(progress.activity, Activity::Running(_)),
            "restartCount": progress.starts.saturating_sub(1),
            "state": state,
            "lastState": progress.previous.as_ref().map_or(json!({}), Ending::state),
        }],
    });
    if progress.past_deadline {
        status["reason"] = "DeadlineExceeded".into();
        status["message"] = "Pod was active on the node longer than the specified deadline".into();
    }
    json!({"metadata": {"uid": sandbox.uid}, "status": status})
}

pub(super) fn termination_message(sandbox: &Sandbox, exit_code: i32) -> String {
    let written = tail(&sandbox.termination_log(), MESSAGE_LIMIT).unwrap_or_default();
    let falls_back = sandbox.container()["terminationMessagePolicy"] == "FallbackToLogsOnError";
    if written.is_empty() && falls_back && exit_code != 0 {
        return tail(&sandbox.log, LOG_EXCERPT_LIMIT).unwrap_or_default();
    }
    written
}

/// A kubelet keeps the end of a message that is too long.
fn tail(path: &Path, limit: u64) -> std::io::Result<String> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
