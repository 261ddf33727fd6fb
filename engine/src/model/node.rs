//! What is known about one machine.

use std::{collections::BTreeMap, fmt, hash::Hash};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Component, EMPTY_SCHEMATIC, Version};

/// Talos's own id of a machine. It outlives a change of name or address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub String);

/// Sorts in the order of a roll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    ControlPlane,
    Worker,
}

/// What an installer image decides about a boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub talos: Version,
    pub schematic: Option<String>,
    pub platform: String,
    pub secure_boot: bool,
}

impl Build {
    /// An image that no factory built has what the empty schematic has.
    pub(crate) fn schematic_or_empty(&self) -> &str {
        self.schematic.as_deref().unwrap_or(EMPTY_SCHEMATIC)
    }

    pub(crate) fn same_image(&self, other: &Build) -> bool {
        self.talos == other.talos && self.schematic_or_empty() == other.schematic_or_empty()
    }

    /// An installer whose name has no schematic promises nothing about it.
    pub(crate) fn is_delivered_by(&self, running: &Build) -> bool {
        self.talos == running.talos
            && self.schematic.as_ref().is_none_or(|schematic| schematic == running.schematic_or_empty())
            && self.platform == running.platform
            && self.secure_boot == running.secure_boot
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}", self.talos, self.platform)?;
        if let Some(schematic) = &self.schematic {
            write!(f, " with schematic {schematic:.12}")?;
        }
        f.write_str(if self.secure_boot { " and Secure Boot" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeFacts {
    pub name: String,
    pub address: String,
    pub role: Role,
    #[serde(flatten)]
    pub build: Build,
    pub boot_id: String,
    pub kubelet: Option<Version>,
    /// The other Kubernetes components on it.
    pub components: BTreeMap<Component, Version>,
    /// The image in the machine config, which an upgrade neither reads nor rewrites.
    pub install_image: Option<String>,
    pub has_extensions: bool,
}

impl NodeFacts {
    pub(crate) fn kubernetes(&self) -> impl Iterator<Item = (Component, &Version)> {
        self.components
            .iter()
            .map(|(component, version)| (*component, version))
            .chain(self.kubelet.iter().map(|version| (Component::Kubelet, version)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    #[default]
    Unknown,
    Ready,
    NotReady,
    Unreachable,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Unknown => "unknown",
            Self::Ready => "ready",
            Self::NotReady => "not ready",
            Self::Unreachable => "unreachable",
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::ControlPlane => "controlplane",
            Self::Worker => "worker",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Concern {
    Memory,
    Disk,
    Processes,
    Services,
}
