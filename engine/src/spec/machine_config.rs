//! Where a cluster's machine configs are declared.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct MachineConfigSource {
    /// A folder with controlplane.yaml, worker.yaml and nodes/NAME.yaml, relative to the cluster file.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub path: Option<String>,
    /// Has the operator write the Secrets from the live configs, if the cluster has none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub import: bool,
    /// How long the declared configs must have been left alone before a correction begins.
    pub coalesce: Span,
}

impl Default for MachineConfigSource {
    fn default() -> Self {
        Self { path: None, import: false, coalesce: Span::seconds(30) }
    }
}
