//! Why the declared machine configs cannot be used.

use crate::{
    config::{ConfigError, Fault, KeyError},
    model::{Cause, Role, clip},
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeclaredError {
    #[error("{}", clip(&.0.to_string()))]
    Unreadable(#[from] Cause),
    #[error("{}", clip(&format!("{origin}: {source}")))]
    Invalid { origin: String, source: ConfigError },
    #[error("{}", clip(&format!("{origin}: {source}")))]
    Key { origin: String, source: Box<KeyError> },
    #[error("{}", clip(&format!("the config for {node}: {fault}")))]
    Refused { node: String, fault: Fault },
    #[error("{} selects nodes by their labels, and the labels of {node} cannot be read", clip(origin))]
    UnknownLabels { origin: String, node: String },
    #[error("{}", clip(&format!("{origin}: the cluster has no node `{node}`")))]
    NoSuchNode { origin: String, node: String },
    #[error("no config or patch is declared for `{0}`; leave out targetNodes to use the base alone")]
    NothingForNode(String),
    #[error("a new node needs a whole config, and only patches are declared for the class {0}")]
    OnlyPatches(Role),
    #[error("no config is declared for the class {0}")]
    NothingForClass(Role),
}

/// Adds the file or the object to an error.
pub(super) fn blame(origin: &str, source: ConfigError) -> DeclaredError {
    DeclaredError::Invalid { origin: origin.to_owned(), source }
}
