//! How commands read and steer a log: through the daemon's socket if it runs, else through the folder.
//!
//! A request is one line of JSON, and so is its answer. The records follow their anchor, one a line,
//! and what a question about the past asks for follows a line that says whether it can be answered.

mod client;
mod remote;
mod server;
mod source;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    decide::OrderError,
    log::{Order, Step},
    model::{Seq, Time},
    report::{Overview, audit},
    spec::OperationSpec,
};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::sync::oneshot;

pub use client::{Error, LogFolder, Submitted};

pub(crate) use server::Server;
pub(crate) use source::Live;
pub use source::{Records, Source};

const SOCKET: &str = "control.sock";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub overview: Overview,
    /// If not, this is how things stood when the daemon last wrote.
    pub running: bool,
    /// Where the daemon serves its page.
    pub url: Option<String>,
    /// The same, with the token that the daemon made.
    pub link: Option<String>,
    /// What is wrong with the daemon itself. `/healthz` says the same.
    #[serde(default)]
    pub daemon_problems: Vec<String>,
    #[serde(default)]
    pub failed_hooks: Vec<FailedHook>,
    /// Why the daemon goes on with specs that it read earlier.
    pub spec_error: Option<String>,
    /// When each cluster's Talos client certificate expires. Only a running daemon knows.
    pub certificate_expiry: BTreeMap<String, Time>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedHook {
    pub cluster: String,
    pub operation: String,
    pub step: Step,
    pub last_lines: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Head {
    #[serde(flatten)]
    pub place: audit::Position,
    pub running: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "camelCase")]
enum Question {
    Status,
    Head,
    Records { from: Seq },
    Audit { question: audit::Query },
    Order { cluster: String, order: Order, by: String },
    Submit { cluster: String, request: Box<OperationSpec>, by: String },
    Withdraw { cluster: String, operation: String },
}

pub(crate) enum Request {
    Status(std::sync::mpsc::Sender<Status>),
    /// The answer is the operation's name.
    Submit {
        cluster: String,
        request: Box<OperationSpec>,
        by: String,
        answer: oneshot::Sender<Result<String, OrderError>>,
    },
    /// The command that submitted it is gone.
    Leave {
        cluster: String,
        operation: String,
    },
    Withdraw {
        cluster: String,
        operation: String,
        answer: oneshot::Sender<bool>,
    },
    /// The answer says whether the order changed anything.
    Order {
        cluster: String,
        order: Order,
        by: String,
        answer: oneshot::Sender<Result<bool, OrderError>>,
    },
}

/// A socket's path may have about 100 bytes. A longer one is reached through a link that lives as long
/// as the returned folder.
fn socket_path(log: &Path) -> io::Result<(PathBuf, Option<TempDir>)> {
    let direct = log.join(SOCKET);
    if direct.as_os_str().len() < 100 {
        return Ok((direct, None));
    }
    let short = TempDir::new_in("/tmp")?;
    std::os::unix::fs::symlink(log.canonicalize()?, short.path().join("log"))?;
    Ok((short.path().join("log").join(SOCKET), Some(short)))
}
