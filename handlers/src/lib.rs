//! driftlog's daemon and its links to Talos and Kubernetes. Handlers observe and act; `engine` decides.
//!
//! This crate serves the `driftlog` binary and is no stable API.

mod access;
pub mod api;
mod backoff;
mod certificate;
mod chores;
pub mod config_folder;
mod credentials;
pub mod daemon;
pub mod executor;
pub mod files;
pub mod health;
mod http;
mod kubernetes;
pub mod operator;
pub mod outlets;
pub mod register;
pub mod standalone;
mod talos;
pub mod web;
pub mod webhook;

use chrono::SubsecRound;
use driftlog_engine::{
    model::{Time, clip},
    report::audit::Moment,
};

/// Milliseconds are what the log keeps, so they are all that a decision may depend on.
pub fn now() -> Time {
    chrono::Utc::now().trunc_subsecs(3)
}

/// A moment as a person typed it, in this machine's time zone.
pub fn typed_moment(text: &str) -> Result<Moment, String> {
    Moment::typed(text, &now().with_timezone(&chrono::Local))
}

/// Who is running this process, for the log.
pub fn local_user() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    named.map_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()), |user| clip(&user))
}

#[allow(deprecated, reason = "kube and tonic use ring too")]
fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// An error's causes, from itself to the root.
fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    // `io::Error::source` skips the error that it wraps.
    std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    clip(&causes(error).last().unwrap_or(error).to_string())
}

/// Whether one side refused the other's certificate.
fn is_certificate_error(error: &(dyn std::error::Error + 'static)) -> bool {
    let mut tls = causes(error).filter_map(|cause| cause.downcast_ref::<rustls::Error>());
    tls.any(|tls| matches!(tls, rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)))
}
