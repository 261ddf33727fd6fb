//! The kinds of drift, and what driftlog is to do about each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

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
}

impl Default for DriftPolicy {
    fn default() -> Self {
        Self { versions: DriftMode::Correct, config: DriftMode::Report }
    }
}

impl DriftPolicy {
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
