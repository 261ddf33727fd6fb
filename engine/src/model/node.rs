//! What is known about one machine.

use std::{
    collections::BTreeMap,
    fmt,
    hash::{Hash, Hasher},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Component, EMPTY_SCHEMATIC, Version, same_text};

/// Talos's own id of a machine. It outlives a change of name or address.
#[derive(Clone, Debug, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub String);

impl PartialEq for NodeId {
    fn eq(&self, other: &Self) -> bool {
        same_text(&self.0, &other.0)
    }
}

impl Hash for NodeId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// Control planes sort first, because they are upgraded first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    ControlPlane,
    Worker,
}

/// The properties of a running Talos that come from its installer image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub talos: Version,
    pub schematic: Option<String>,
    pub platform: String,
    pub secure_boot: bool,
}

impl Build {
    /// An image that no Image Factory built counts as having the empty schematic, which has no extensions.
    pub fn schematic_or_empty(&self) -> &str {
        self.schematic.as_deref().unwrap_or(EMPTY_SCHEMATIC)
    }

    pub(crate) fn same_image(&self, other: &Build) -> bool {
        self.talos == other.talos && same_text(self.schematic_or_empty(), other.schematic_or_empty())
    }

    /// Whether a node that runs `running` has this build. If this build names no schematic, any will do.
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
    /// The host of the Image Factory that built its image, if the image says so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub factory: Option<String>,
    /// It has `skipNodeRegistration`, so Kubernetes has no Node for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unregistered: bool,
}

impl NodeFacts {
    pub(crate) fn kubernetes(&self) -> impl Iterator<Item = (Component, &Version)> {
        self.components
            .iter()
            .map(|(component, version)| (*component, version))
            .chain(self.kubelet.iter().map(|version| (Component::Kubelet, version)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    #[default]
    Unknown,
    Ready,
    #[strum(to_string = "not ready")]
    NotReady,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Concern {
    Memory,
    Disk,
    Processes,
    Services,
}
