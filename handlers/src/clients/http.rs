//! What every outgoing HTTP client has in common.

use std::{net::IpAddr, time::Duration};

use reqwest::{ClientBuilder, Url, redirect::Policy};

/// It does not quote the URL, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("it is not a URL that begins with http:// or https://")]
pub(crate) struct InvalidUrl;

pub(crate) fn parse_url(text: &str) -> Result<Url, InvalidUrl> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(InvalidUrl)
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub(crate) fn client_for(url: &Url) -> ClientBuilder {
    _ = crate::clients::crypto().install_default();
    let client = ClientBuilder::new()
        .connect_timeout(Duration::from_secs(10))
        .redirect(Policy::none())
        .user_agent(concat!("driftlog/", env!("CARGO_PKG_VERSION")));
    let client = if url.host_str().is_some_and(is_loopback) { client.no_proxy() } else { client };
    // Plain HTTP must work on a system that has no CA certificates.
    if url.scheme() == "http" { client.tls_certs_only([]) } else { client }
}
