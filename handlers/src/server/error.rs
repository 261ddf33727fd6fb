//! Why a server cannot start.

use std::{io, net::SocketAddr, path::PathBuf};

pub(super) const SHORTEST_TOKEN: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {source}")]
    TokenFile { path: PathBuf, source: io::Error },
    #[error(
        "{0}: a token is one word of at least {SHORTEST_TOKEN} ASCII characters; try `openssl rand -hex 16`"
    )]
    WeakToken(PathBuf),
    #[error("--listen {0} can be reached from other machines, so it needs --token-file")]
    NeedsToken(SocketAddr),
    #[error("cannot listen on {address}: {source}")]
    Port { address: SocketAddr, source: io::Error },
    #[error("--webhook: {}", crate::clients::root_cause(&**.0))]
    Webhook(Box<dyn std::error::Error + Send + Sync>),
}
