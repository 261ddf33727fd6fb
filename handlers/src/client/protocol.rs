//! What the server and its client must agree on: paths, headers and bodies.

use std::{
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::report::audit;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

pub const SOCKET: &str = "control.sock";

/// The prefix of the read-only routes, which are served on the socket and on the port.
pub const API: &str = "/api/v1";

/// The prefix of the routes that are served only on the socket.
pub const CONTROL: &str = "/control";

/// Carries the head that an export must reach.
pub const ANCHOR_HEADER: &str = "driftlog-anchor";

/// Carries the name of an operation that was submitted.
pub const OPERATION_HEADER: &str = "driftlog-operation";

#[derive(Serialize, Deserialize)]
pub struct Head {
    #[serde(flatten)]
    pub position: audit::Position,
    pub running: bool,
}

/// The body of a request that steers a cluster.
#[derive(Serialize, Deserialize)]
pub struct Command<T> {
    pub cluster: String,
    pub by: String,
    pub what: T,
}

/// A socket's path may have about 100 bytes. A longer one is reached through a symbolic link, which lives
/// as long as the returned folder.
pub fn socket_path(log: &Path) -> io::Result<(PathBuf, Option<TempDir>)> {
    let direct = log.join(SOCKET);
    if direct.as_os_str().len() < 100 {
        return Ok((direct, None));
    }
    let short = TempDir::new_in("/tmp")?;
    std::os::unix::fs::symlink(log.canonicalize()?, short.path().join("log"))?;
    Ok((short.path().join("log").join(SOCKET), Some(short)))
}
