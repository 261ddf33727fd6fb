//! UpgradePolicy and MachineConfigSync, the two operations that correct drift.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterRef, SpecError, ensure, or_default};
use crate::model::{Role, Version};

/// One upgrade of a cluster's Talos, its Kubernetes, or both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UpgradeSpec {
    /// The cluster to upgrade.
    pub cluster_ref: ClusterRef,
    /// talos, kubernetes or stack. By default it follows from which targets are set, and is stack if none is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade_type: Option<UpgradeType>,
    /// The Talos release to move to. By default each node moves to what the cluster declares for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_talos_version: Option<Version>,
    /// The Kubernetes release to move to. By default the one that the cluster declares.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_kubernetes_version: Option<Version>,
    /// A canary: only these nodes get the new Talos, and the others wait for `driftlog approve` or another upgrade.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// Lets this upgrade run while no maintenance window is open.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_windows: bool,
    /// Why, for the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// sequential takes one worker at a time, parallel up to the cluster's maxUnavailable.
    #[serde(default)]
    pub rolling_strategy: RollingStrategy,
    /// Lets a node whose Talos is ahead of the target go back, by one minor at most.
    #[serde(default)]
    pub allow_downgrade: bool,
    /// Bootstrap manifests to apply whole in a Kubernetes upgrade, by the names that `driftlog plan` shows.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub apply_manifests: Vec<String>,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UpgradeType {
    Talos,
    Kubernetes,
    Stack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RollingStrategy {
    Sequential,
    #[default]
    Parallel,
}

/// Brings nodes' machine configs to the declared ones.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "!has(self.nodeClass) || !has(self.nodeRef)", "message": "give nodeClass or nodeRef, not both"}]))]
pub struct SyncSpec {
    /// The cluster whose nodes are synced.
    pub cluster_ref: ClusterRef,
    /// Only the nodes of this class: controlplane or worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_class: Option<Role>,
    /// Only this node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_ref: Option<NodeRef>,
    /// Only these nodes.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// Apply even where the hashes agree, or someone's try is running.
    #[serde(default)]
    pub force_apply: bool,
    /// Guarded changes that this sync may make, exactly as the refusal names them.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// Why, for the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeRef {
    /// The name of its Kubernetes Node.
    pub name: String,
}

impl UpgradeSpec {
    fn kind(&self) -> UpgradeType {
        self.upgrade_type.unwrap_or(match (&self.target_talos_version, &self.target_kubernetes_version) {
            (Some(_), None) => UpgradeType::Talos,
            (None, None) if !self.target_nodes.is_empty() => UpgradeType::Talos,
            (None, Some(_)) => UpgradeType::Kubernetes,
            _ => UpgradeType::Stack,
        })
    }

    pub(crate) fn moves_talos(&self) -> bool {
        self.kind() != UpgradeType::Kubernetes
    }

    pub(crate) fn moves_kubernetes(&self) -> bool {
        self.kind() != UpgradeType::Talos
    }

    pub(super) fn validate(&self) -> Result<(), SpecError> {
        let unused = "is not used by this upgradeType";
        ensure(self.moves_talos() || self.target_talos_version.is_none(), "targetTalosVersion", unused)?;
        ensure(
            self.moves_kubernetes() || self.target_kubernetes_version.is_none(),
            "targetKubernetesVersion",
            unused,
        )?;
        ensure(self.moves_kubernetes() || self.apply_manifests.is_empty(), "applyManifests", unused)?;
        ensure(
            !self.moves_kubernetes() || self.target_nodes.is_empty(),
            "targetNodes",
            "is only for a Talos upgrade, because Kubernetes is upgraded on the whole cluster",
        )
    }
}

impl SyncSpec {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        ensure(
            self.node_class.is_none() || self.node_ref.is_none(),
            "nodeRef",
            "cannot be given beside nodeClass",
        )?;
        let is_alone = self.node_class.is_none() && self.node_ref.is_none();
        ensure(
            self.target_nodes.is_empty() || is_alone,
            "targetNodes",
            "cannot be given beside nodeClass or nodeRef",
        )
    }
}
