//! Serves the router on a TCP port, where it is read-only and needs a token.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
};

use axum::Router;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Token, access::Policy, routes};
use crate::{client::LogClient, daemon::PageAddress};

const USUAL_PORT: u16 = 7878;

#[derive(Clone, Default)]
pub struct PageSettings {
    /// By default the usual port on loopback, or any free one if that is taken.
    listen: Option<SocketAddr>,
    token: Option<Token>,
}

/// Serves until it is dropped.
pub struct PageServer {
    pub address: PageAddress,
    _serving: AbortOnDropHandle<io::Result<()>>,
}

impl PageSettings {
    pub fn new(listen: Option<SocketAddr>, token_file: Option<&Path>) -> Result<Self, Error> {
        match (listen, token_file.map(Token::read).transpose()?) {
            (Some(address), None) if !address.ip().is_loopback() => Err(Error::NeedsToken(address)),
            (listen, token) => Ok(Self { listen, token }),
        }
    }
}

impl PageServer {
    /// Serves a log that this process does not write. `folder` is the log's folder, unless it is an export.
    pub fn without_daemon(
        settings: &PageSettings,
        log: LogClient,
        folder: Option<&Path>,
    ) -> Result<Self, Error> {
        // An export, or a folder that may only be read, has no place to keep a token.
        let token = || Ok(folder.and_then(|log| Token::of_log(log).ok()).unwrap_or_else(Token::random));
        Self::serve(settings, routes::router(log), token)
    }

    /// `own_token` gives the token if the settings have none.
    pub(super) fn serve(
        settings: &PageSettings,
        router: Router,
        own_token: impl FnOnce() -> Result<Token, Error>,
    ) -> Result<Self, Error> {
        let is_given = settings.token.is_some();
        let token = settings.token.clone().map_or_else(own_token, Ok)?;
        let wanted = settings.listen.unwrap_or((Ipv4Addr::LOCALHOST, USUAL_PORT).into());
        let mut bound = bind(wanted);
        if bound.is_err() && settings.listen.is_none() {
            bound = bind((Ipv4Addr::LOCALHOST, 0).into());
        }
        let (address, listener) = bound.map_err(|source| Error::Port { address: wanted, source })?;
        let url = format!("http://{address}/");
        let link = if is_given { url.clone() } else { format!("{url}#token={}", token.clone().reveal()) };
        let router = Policy::ReadOnly { token, any_host: is_given }.guard(router);
        let serving = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { address: PageAddress { url, link }, _serving: AbortOnDropHandle::new(serving) })
    }
}

fn bind(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    Ok((listener.local_addr()?, TcpListener::from_std(listener)?))
}
