//! Serves the router on the Unix socket in the log's folder.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use axum::Router;
use tokio::net::UnixListener;
use tokio_util::task::AbortOnDropHandle;

use super::access::Policy;
use crate::client::protocol::{SOCKET, socket_path};

/// Listens until it is dropped. Only the user that runs the daemon can connect.
pub(super) struct SocketServer {
    socket: PathBuf,
    inode: u64,
    _serving: AbortOnDropHandle<io::Result<()>>,
}

impl SocketServer {
    /// The caller holds the log's lock, so a socket that is already there is a dead daemon's.
    pub fn serve(log: &Path, router: Router) -> io::Result<Self> {
        let socket = log.join(SOCKET);
        _ = fs::remove_file(&socket);
        let (path, _symlink) = socket_path(log)?;
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(&socket, fs::Permissions::from_mode(0o600))?;
        let serving = tokio::spawn(axum::serve(listener, Policy::Owner.guard(router)).into_future());
        Ok(Self { _serving: AbortOnDropHandle::new(serving), inode: fs::metadata(&socket)?.ino(), socket })
    }
}

impl Drop for SocketServer {
    fn drop(&mut self) {
        // If the folder was replaced, the socket in it may be another daemon's.
        if fs::metadata(&self.socket).is_ok_and(|socket| socket.ino() == self.inode) {
            _ = fs::remove_file(&self.socket);
        }
    }
}
