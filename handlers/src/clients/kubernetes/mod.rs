//! The Kubernetes API: connecting, making calls, and converting objects for the engine.

pub(crate) mod connect;
pub(crate) mod convert;
pub(crate) mod kubeconfig;
pub(crate) mod lookup;
pub(crate) mod volumes;

use std::{error::Error, time::Duration};

use driftlog_engine::{
    decide::Outage,
    model::{Cause, clip},
};

use super::{causes, is_certificate_error, root_cause};

pub(crate) use connect::{client, config_of, prove};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Stands in for a credential plugin's error, which quotes the plugin's output, and so the credential.
const PLUGIN_FAILS: &str = "its token or credential plugin fails; try it with kubectl";

/// The pod that this process runs in.
#[derive(Clone, Debug)]
pub struct OwnPod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl OwnPod {
    /// From the variables that the pod's spec fills in through the downward API.
    pub fn from_env() -> Option<Self> {
        let var = |name: &str| std::env::var(format!("DRIFTLOG_POD_{name}")).ok();
        Some(Self { namespace: var("NAMESPACE")?, name: var("NAME")?, uid: var("UID")? })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The API server answered with an error.
    #[error("{}", clip(&.0.message))]
    Refused(Box<kube::core::Status>),
    /// The request or its answer did not arrive.
    #[error("{}", if is_plugin_error(&**.0) { PLUGIN_FAILS.into() } else { root_cause(&**.0) })]
    Lost(#[source] Box<kube::Error>),
    #[error("no answer in {} seconds", CALL_TIMEOUT.as_secs())]
    TimedOut,
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error { Self::Refused(status) } else { Self::Lost(Box::new(error)) }
    }
}

fn is_plugin_error(error: &(dyn Error + 'static)) -> bool {
    causes(error).any(|cause| cause.is::<kube::client::AuthError>())
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub fn outage(self) -> Outage {
        if is_certificate_error(&self) || is_plugin_error(&self) || matches!(self.code(), Some(401 | 403)) {
            Outage::Credentials(Cause::at("Kubernetes", self))
        } else {
            Outage::Endpoint(self.into())
        }
    }
}

/// Every call to Kubernetes goes through here, so that each has a timeout.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(CALL_TIMEOUT, request).await.map_err(|_| ApiError::TimedOut)??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_credentials_are_told_from_an_endpoint_that_is_down() {
        let blames_credentials = |error| matches!(ApiError::from(error).outage(), Outage::Credentials(_));
        let status = |code| kube::Error::Api(Box::new(kube::core::Status::failure("", "").with_code(code)));
        assert_eq!([401, 403, 429, 500].map(status).map(blames_credentials), [true, true, false, false]);
        let unknown_ca = rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer);
        let lost = [std::io::Error::other(unknown_ca), std::io::ErrorKind::ConnectionRefused.into()];
        assert_eq!(lost.map(|error| blames_credentials(kube::Error::Service(error.into()))), [true, false]);
    }

    #[test]
    fn the_output_of_a_credential_plugin_is_not_quoted() {
        let error = kube::Error::Auth(kube::client::AuthError::AuthExec("hunter2".into()));
        assert_eq!(ApiError::from(error).to_string(), PLUGIN_FAILS);
    }
}
