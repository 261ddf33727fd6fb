//! The managed cluster's Kubernetes API: readings, cordons, drains and the Lease.

pub(crate) mod connect;
pub(crate) mod convert;
pub(crate) mod lookup;
pub(crate) mod volumes;

use std::time::Duration;

use driftlog_engine::{decide::Outage, model::clip};

use crate::clients::{is_certificate_error, root_cause};

pub(crate) use connect::{client, config_of, kubeconfig, prove};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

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
pub(crate) enum ApiError {
    #[error("{}", clip(&.0.message))]
    Refused(Box<kube::core::Status>),
    #[error("{}", describe(.0))]
    Lost(Box<kube::Error>),
    #[error("no answer in {} seconds", CALL_TIMEOUT.as_secs())]
    TimedOut,
}

/// A credential plugin's errors quote its output, which is the credential.
fn describe(error: &kube::Error) -> String {
    if is_plugin_error(error) {
        "its token or credential plugin fails; try it with kubectl".into()
    } else {
        root_cause(error)
    }
}

fn is_plugin_error(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Auth(_))
        || crate::clients::causes(error).any(|cause| cause.is::<kube::client::AuthError>())
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub fn outage(&self) -> Outage {
        let credentials =
            matches!(self, Self::Lost(error) if is_certificate_error(&**error) || is_plugin_error(error));
        if credentials || matches!(self.code(), Some(401 | 403)) {
            Outage::Credentials(format!("Kubernetes: {self}"))
        } else {
            Outage::Endpoint(self.to_string())
        }
    }
}

/// Every call to Kubernetes goes through here, so that none is without a timeout.
pub(crate) async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => Err(ApiError::Refused(status)),
        Ok(Err(error)) => Err(ApiError::Lost(Box::new(error))),
        Err(_) => Err(ApiError::TimedOut),
    }
}
