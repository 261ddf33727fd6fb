//! References from a spec to a cluster, a file or a Secret.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SpecError, ensure};

/// A TalosCluster in the same file or namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "clusterRef cannot be changed"}]))]
pub struct ClusterRef {
    /// Its name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

impl ClusterRef {
    pub(super) fn is_unset(&self) -> bool {
        self.name.is_empty()
    }
}

/// Where credentials or other secret text come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["secretRef"]))]
pub struct SecretSource {
    /// A file, relative to the cluster file. Not for the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub path: Option<String>,
    /// A Secret in the same namespace. Only for the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

impl SecretSource {
    pub(super) fn validate(&self, field: &str) -> Result<(), SpecError> {
        ensure(self.path.is_some() != self.secret_ref.is_some(), field, "needs either a path or a secretRef")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[a-z0-9.-]+$"))]
    pub name: String,
    /// By default `config` for a talosconfig, and otherwise the name of the field that refers to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

pub fn is_object_name(name: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label = |part: &str| {
        part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(label)
}
