//! Plans as the log holds them. Add to them, never change them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Step;
use crate::{
    model::{Build, Component, NodeId, Role, list, version_of},
    spec::Store,
    talos::Wanted,
};

/// One node's part in an operation, recorded so that any later release finishes it unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub node: NodeId,
    pub name: String,
    pub role: Role,
    /// A stored key for what the node is brought to, by which repeated corrections are counted. It may be empty.
    pub goal: String,
    pub from: Build,
    pub to: Build,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<InstallPlan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<ConfigPlan>,
    /// The images of the Kubernetes components that the plan upgrades or, with an install, pins.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<Component, String>,
    /// The images that those components had before, for `Step::Revert`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub previous_images: BTreeMap<Component, String>,
    pub steps: Vec<Step>,
    /// The plan is not about an identified machine, so `from` and `to` mean nothing. See `target`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Box<BackupPlan>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<Box<JoinPlan>>,
    /// For a plan that wipes: the volumes in the node's config that the wipe leaves alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_volumes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupPlan {
    pub store: Store,
    pub keep: Option<u32>,
}

/// How to recognize the new node, whose config may give it another address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinPlan {
    pub addresses: Vec<String>,
    pub hostname: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallPlan {
    /// The node's final target, which may take further hops.
    pub wanted: Wanted,
    pub image: String,
    /// The node has extensions without a schematic, and must still have them after the install.
    pub keeps_extensions: bool,
    /// The names of the kernel arguments that it must still have after the install.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub kernel_args: BTreeSet<String>,
}

/// The hashes of the config before and after, and the paths that change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigPlan {
    pub from: String,
    pub to: String,
    pub force: bool,
    /// The change restarts the kubelet or a static pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarts_components: bool,
    pub paths: Vec<String>,
}

/// What a [`NodePlan`] is about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    /// A machine that driftlog has identified.
    Node,
    /// A machine that has yet to join, or a Node whose machine has never answered.
    Unidentified,
    /// The cluster as a whole, as for a backup.
    Cluster,
}

impl NodePlan {
    pub(crate) fn target(&self) -> Target {
        if !self.absent {
            Target::Node
        } else if self.steps.iter().any(|step| step.commits()) {
            Target::Unidentified
        } else {
            Target::Cluster
        }
    }

    pub(crate) fn drains(&self) -> bool {
        self.steps.contains(&Step::Drain)
    }

    pub(crate) fn reboots(&self) -> bool {
        self.steps.iter().any(|step| step.reboots())
    }

    /// Empty if it installs none.
    pub(crate) fn installer(&self) -> &str {
        self.install.as_ref().map_or("", |install| &install.image)
    }

    /// What its wipe erases and what it leaves, if it has one.
    pub fn wipe_notice(&self) -> Option<String> {
        let (goes, stays) = if self.steps.contains(&Step::Reset) {
            ("its machine config (STATE) and all of /var (EPHEMERAL)", "the Talos installation")
        } else if self.steps.contains(&Step::Wipe) {
            ("all of /var (EPHEMERAL), which holds etcd, images and local volumes", "its machine config")
        } else {
            return None;
        };
        let named = match self.kept_volumes.as_slice() {
            [] => String::new(),
            volumes => format!(" ({})", volumes.join(", ")),
        };
        Some(format!(
            "Wiped on {}: {goes}. Not wiped: {stays}, other disks, and user volumes on partitions of their own{named}",
            self.name
        ))
    }

    /// What it brings to the node, in a few words.
    pub(crate) fn summary(&self) -> String {
        match (&self.install, &self.config) {
            (Some(_), _) => format!("{} -> {}", self.from.talos, self.to.talos),
            (_, Some(config)) => list(&config.paths),
            _ => self
                .images
                .values()
                .find_map(|image| version_of(image))
                .map(|version| format!("-> {version}"))
                .unwrap_or_default(),
        }
    }
}
