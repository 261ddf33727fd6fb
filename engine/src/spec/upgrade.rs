use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterSpec, DriftMode, SpecError, ensure, ensure_max_retry};
use crate::{Hold, Version};

/// A TalosCluster in the same file or namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "clusterRef cannot be changed"}]))]
pub struct ClusterRef {
    /// Its name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

/// One rolling upgrade of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UpgradeSpec {
    /// The cluster to upgrade.
    pub cluster_ref: ClusterRef,
    /// What is upgraded. By default it follows from which targets are set.
    #[serde(default)]
    pub upgrade_type: UpgradeType,
    /// The Talos release to move to. Left out, each node moves to what the cluster declares for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_talos_version: Option<Version>,
    /// sequential takes one worker at a time, parallel up to the cluster's maxUnavailable.
    #[serde(default)]
    pub rolling_strategy: RollingStrategy,
    /// Lets a node that is ahead of the target go back, by one minor at most.
    #[serde(default)]
    pub allow_downgrade: bool,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UpgradeType {
    #[default]
    Talos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RollingStrategy {
    Sequential,
    #[default]
    Parallel,
}

/// Every kind of operation. Each is planned as steps for the same machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "spec")]
pub enum OperationSpec {
    UpgradePolicy(UpgradeSpec),
}

impl OperationSpec {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::UpgradePolicy(_) => "UpgradePolicy",
        }
    }

    pub fn cluster(&self) -> &str {
        let Self::UpgradePolicy(spec) = self;
        &spec.cluster_ref.name
    }

    pub(crate) fn max_retry(&self) -> Option<u32> {
        let Self::UpgradePolicy(spec) = self;
        spec.max_retry
    }

    pub(crate) fn is_sequential(&self) -> bool {
        let Self::UpgradePolicy(spec) = self;
        spec.rolling_strategy == RollingStrategy::Sequential
    }

    pub(crate) fn target_talos(&self) -> Option<&Version> {
        let Self::UpgradePolicy(spec) = self;
        spec.target_talos_version.as_ref()
    }

    pub(crate) fn allows_downgrade(&self) -> bool {
        let Self::UpgradePolicy(spec) = self;
        spec.allow_downgrade
    }

    /// The hold if drift correction would undo what this asks for.
    pub(crate) fn tug_of_war(&self, name: &str, cluster: &ClusterSpec) -> Option<Hold> {
        let (target, declared) = (self.target_talos()?.clone(), cluster.talos_version.clone()?);
        (cluster.drift.versions == DriftMode::Correct && target != declared)
            .then(|| Hold::TargetNotDeclared { operation: name.to_owned(), target, declared })
    }

    pub fn validate(&self) -> Result<(), SpecError> {
        ensure(!self.cluster().is_empty(), "clusterRef.name", "is empty")?;
        self.max_retry().map_or(Ok(()), |max_retry| ensure_max_retry(max_retry, "maxRetry"))
    }
}
