//! Where the Image Factory's schematic file is.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DataObject;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("required" = ["configMapRef"]))]
pub struct SchematicSource {
    /// A file, relative to the cluster file. Not for the operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub path: Option<String>,
    /// A ConfigMap in the same namespace. Only for the operator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_ref: Option<ConfigMapKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfigMapKey {
    /// The ConfigMap's name.
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[a-z0-9.-]+$"))]
    pub name: String,
    /// Needed only if it has several keys.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("configMapRef.key must be one of its keys: {}", .0.join(", "))]
pub struct NoSuchKey(Vec<String>);

impl SchematicSource {
    pub fn object(&self) -> Option<DataObject> {
        self.config_map_ref.as_ref().map(|to| DataObject::ConfigMap(to.name.clone()))
    }

    /// The schematic among the entries of its ConfigMap.
    pub fn pick(&self, entries: &BTreeMap<String, Vec<u8>>) -> Result<Vec<u8>, NoSuchKey> {
        let found = match self.config_map_ref.as_ref().and_then(|to| to.key.as_ref()) {
            Some(key) => entries.get(key),
            None => entries.values().next().filter(|_| entries.len() == 1),
        };
        found.cloned().ok_or_else(|| NoSuchKey(entries.keys().cloned().collect()))
    }

    pub(super) fn origin(&self) -> String {
        self.object().map_or_else(|| self.path.clone().unwrap_or_default(), |object| object.to_string())
    }
}
