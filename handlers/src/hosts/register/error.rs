//! Why a cluster cannot be registered or unregistered.

use tower::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the kubeconfig: {0}")]
    Kubeconfig(#[source] BoxError),
    #[error("the management cluster's kubeconfig: {0}")]
    ManagementKubeconfig(#[source] BoxError),
    #[error(transparent)]
    Connect(BoxError),
    #[error("{object}: {source}")]
    Api { object: String, source: BoxError },
    #[error("cannot list TalosClusters; is the chart installed? {0}")]
    List(#[source] BoxError),
    #[error("the controller manager has put no token into the Secret {0}")]
    NoToken(String),
    #[error("the new ServiceAccount does not work: {0}")]
    AccountUnusable(#[source] BoxError),
}

/// Nothing has failed, but going on would do harm.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the kubeconfig and the talosconfig lead to different clusters")]
    WrongKubernetes,
    #[error("this cluster is registered already, as {0}")]
    AlreadyRegistered(String),
    #[error("{0} is another cluster. Choose another name, or unregister it first")]
    NameTaken(String),
    #[error("the Secret {0} exists, and `register` did not make it")]
    SecretTaken(String),
    #[error(
        "the operator has not released {0} yet, so its credentials stay. See its status.deletionStage, and run this again"
    )]
    StillDeleting(String),
}

impl Error {
    pub(super) fn connect(cause: impl Into<BoxError>) -> Self {
        Self::Connect(cause.into())
    }

    pub(super) fn api(object: impl Into<String>, cause: impl Into<BoxError>) -> Self {
        Self::Api { object: object.into(), source: cause.into() }
    }
}
