//! Chooses nodes by name, role or labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::or_default;
use crate::model::Role;

/// A node must match every field that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("minProperties" = 1))]
pub struct Selector {
    /// Names of Kubernetes Nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "or_default")]
    pub names: Vec<String>,
    /// controlplane or worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// Labels of the Kubernetes Node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(deserialize_with = "or_default")]
    pub match_labels: BTreeMap<String, String>,
}

impl Selector {
    /// `None` if the answer depends on labels that cannot be read.
    pub(crate) fn matches(
        &self,
        name: &str,
        role: Role,
        labels: Option<&BTreeMap<String, String>>,
    ) -> Option<bool> {
        let is_named = self.names.is_empty() || self.names.iter().any(|selected| selected == name);
        if !is_named || self.role.is_some_and(|selected| selected != role) {
            return Some(false);
        }
        if self.match_labels.is_empty() {
            return Some(true);
        }
        let labels = labels?;
        Some(self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value)))
    }
}
