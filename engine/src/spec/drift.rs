//! The kinds of drift, and what driftlog is to do about each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Selector, SpecError, or_default};
use crate::config::check_path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum DriftKind {
    TalosVersion,
    Schematic,
    KubernetesVersion,
    MachineConfig,
}

impl DriftKind {
    pub(crate) const ALL: [Self; 4] =
        [Self::TalosVersion, Self::Schematic, Self::KubernetesVersion, Self::MachineConfig];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct DriftPolicy {
    /// For the Talos version, the schematic and the Kubernetes version: correct, report or ignore.
    pub versions: DriftMode,
    /// For the machine config: correct, report or ignore.
    pub config: DriftMode,
    /// Parts of the machine config that are someone else's. They are no drift, and a sync keeps the node's values.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<IgnoredPath>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IgnoredPath {
    /// As a diff prints it, such as machine.nodeLabels.rack. It covers all that is below it.
    #[schemars(length(min = 1))]
    pub path: String,
    /// The nodes that this is for; all by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

impl Default for DriftPolicy {
    fn default() -> Self {
        Self { versions: DriftMode::Correct, config: DriftMode::Report, ignore: Vec::new() }
    }
}

impl DriftPolicy {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        for (index, IgnoredPath { path, selector }) in self.ignore.iter().enumerate() {
            let field = format!("drift.ignore[{index}]");
            check_path(path).map_err(SpecError::at(format!("{field}.path")))?;
            selector.iter().try_for_each(|selector| selector.validate(&format!("{field}.selector")))?;
        }
        Ok(())
    }

    pub(crate) fn of(&self, kind: DriftKind) -> DriftMode {
        if kind == DriftKind::MachineConfig { self.config } else { self.versions }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    Correct,
    Report,
    Ignore,
}
