//! The page and its JSON API. Both are read-only.

mod access;
mod routes;

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio_util::task::AbortOnDropHandle;

use crate::api::Source;

pub use access::Token;
pub(crate) use routes::{ANCHOR_HEADER, healthz};

const USUAL_PORT: u16 = 7878;

#[derive(Clone, Default)]
pub struct WebSettings {
    /// By default the usual port on loopback, or any free one if that is taken.
    listen: Option<SocketAddr>,
    token: Option<Token>,
}

#[derive(Clone)]
pub struct PageAddress {
    pub url: String,
    /// It carries the token, unless a person gave that and so has it.
    pub link: String,
}

/// Serves until it is dropped.
pub struct Web {
    pub address: PageAddress,
    _serving: AbortOnDropHandle<()>,
}

impl WebSettings {
    pub fn new(listen: Option<SocketAddr>, token: Option<Token>) -> Result<Self, String> {
        match listen.filter(|address| !address.ip().is_loopback() && token.is_none()) {
            Some(address) => Err(format!(
                "--listen {address} can be reached from other machines, so it needs --token-file"
            )),
            None => Ok(Self { listen, token }),
        }
    }
}

impl Web {
    /// `own_token` gives the token if the settings have none.
    pub fn start(
        settings: &WebSettings,
        source: Source,
        own_token: impl FnOnce() -> Result<Token, String>,
    ) -> Result<Self, String> {
        let (is_given, token) =
            (settings.token.is_some(), settings.token.clone().map_or_else(own_token, Ok)?);
        let bind = |address: SocketAddr| {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?))
        };
        let wanted = settings.listen.unwrap_or((Ipv4Addr::LOCALHOST, USUAL_PORT).into());
        let bound = bind(wanted).or_else(|error| {
            if settings.listen.is_none() { bind((Ipv4Addr::LOCALHOST, 0).into()) } else { Err(error) }
        });
        let (address, listener) =
            bound.map_err(|error: std::io::Error| format!("cannot listen on {wanted}: {error}"))?;
        let url = format!("http://{address}/");
        let link = if is_given { url.clone() } else { format!("{url}#token={}", token.clone().reveal()) };
        let guard =
            axum::middleware::from_fn_with_state(access::Guard { token, any_host: is_given }, access::guard);
        let serving = axum::serve(listener, routes::router(Arc::new(source)).layer(guard));
        Ok(Self {
            address: PageAddress { url, link },
            _serving: AbortOnDropHandle::new(tokio::spawn(async move { _ = serving.await })),
        })
    }
}
