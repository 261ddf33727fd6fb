//! One node's drift, as the log holds it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Change;

/// How one node differs from the spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The node's name.
    pub name: String,
    /// What the spec asks for.
    pub declared: String,
    /// What the node runs.
    pub observed: String,
    /// The paths in the machine config that differ, or the Kubernetes components.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// From the node's config to the declared one. A value is given only where it is known to be harmless.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}
