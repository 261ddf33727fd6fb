//! Clients for the systems that driftlog talks to, and the credentials for them.

pub(crate) mod alertmanager;
pub(crate) mod certificate;
pub(crate) mod credentials;
pub(crate) mod factory;
pub(crate) mod http;
pub(crate) mod kubernetes;
pub(crate) mod s3;
pub(crate) mod talos;
mod trace;

use std::error::Error;

#[allow(deprecated, reason = "kube and tonic use ring too")]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// An error's causes, from itself to the root.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `io::Error::source` skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    driftlog_engine::model::clip(&causes(error).last().unwrap_or(error).to_string())
}

/// Whether one side refused the other's certificate.
fn is_certificate_error(error: &(dyn Error + 'static)) -> bool {
    let mut tls = causes(error).filter_map(|cause| cause.downcast_ref::<rustls::Error>());
    tls.any(|tls| matches!(tls, rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_)))
}
