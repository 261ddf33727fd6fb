//! NodeOperation and NodeMaintenance.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterRef, SecretSource, SpecError, ensure, or_default};
use crate::model::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NodeAction {
    ScaleUp,
    Decommission,
    Reboot,
    Rollback,
}

/// Adds a node, removes nodes, reboots them or boots their previous image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeOperationSpec {
    /// The cluster. Left out inside a MaintenanceBundle.
    #[serde(default, skip_serializing_if = "ClusterRef::is_unset")]
    pub cluster_ref: ClusterRef,
    /// scale-up, decommission, reboot or rollback.
    pub operation: NodeAction,
    /// Names of Kubernetes Nodes. For scale-up, at most one: the node whose own config or patch is used.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// For scale-up: where the machine waits in maintenance mode.
    #[serde(default, rename = "targetNodeIP", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub target_node_ip: Option<IpAddr>,
    /// For scale-up: controlplane or worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_role: Option<Role>,
    /// For scale-up: the fingerprint on the machine's console.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cert_fingerprint: Option<String>,
    /// For scale-up, in place of certFingerprint: send the cluster's secrets to whatever answers at the address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub insecure: bool,
    /// For decommission: erase its config and /var, before it is powered off. User volumes and other disks stay.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub perform_wipe: bool,
    /// For rollback and performWipe: do it although an earlier document did the very same. Without this, a renamed document does not run again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub run_again: bool,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

impl NodeOperationSpec {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        let joins = self.operation == NodeAction::ScaleUp;
        for (field, is_set) in
            [("targetNodeIP", self.target_node_ip.is_some()), ("nodeRole", self.node_role.is_some())]
        {
            ensure(
                is_set == joins,
                field,
                if joins { "is needed for scale-up" } else { "is only for scale-up" },
            )?;
        }
        ensure(joins || self.cert_fingerprint.is_none(), "certFingerprint", "is only for scale-up")?;
        ensure(
            !self.insecure || (joins && self.cert_fingerprint.is_none()),
            "insecure",
            "is only for a scale-up without certFingerprint",
        )?;
        ensure(
            !self.run_again || self.perform_wipe || self.operation == NodeAction::Rollback,
            "runAgain",
            "is only for rollback and performWipe; any other operation runs again under a new name",
        )?;
        let is_sha256 = |text: &String| {
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text).is_ok_and(|hash| hash.len() == 32)
        };
        ensure(
            self.cert_fingerprint.iter().all(is_sha256),
            "certFingerprint",
            "must be the 44 characters of base64 that the console shows",
        )?;
        ensure(
            !self.perform_wipe || self.operation == NodeAction::Decommission,
            "performWipe",
            "is only for decommission",
        )?;
        match joins {
            true => ensure(self.target_nodes.len() <= 1, "targetNodes", "may name one node for scale-up"),
            false => ensure(!self.target_nodes.is_empty(), "targetNodes", "must name at least one node"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MaintenanceAction {
    Patch,
    Drain,
}

/// Patches nodes' machine configs once, or holds a node out of service until this is deleted or the node is uncordoned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeMaintenanceSpec {
    /// The cluster. Left out inside a MaintenanceBundle.
    #[serde(default, skip_serializing_if = "ClusterRef::is_unset")]
    pub cluster_ref: ClusterRef,
    /// patch or drain.
    pub operation: MaintenanceAction,
    /// Names of Kubernetes Nodes: one for drain, and all by default for patch.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub target_nodes: Vec<String>,
    /// A patch as talosctl takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<SecretSource>,
    /// Guarded changes that it may make, exactly as the refusal names them.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}

impl NodeMaintenanceSpec {
    pub(super) fn validate(&self) -> Result<(), SpecError> {
        let patches = self.operation == MaintenanceAction::Patch;
        ensure(
            self.patch.is_some() == patches,
            "patch",
            if patches { "is needed" } else { "is not for drain" },
        )?;
        ensure(patches || self.allow.is_empty(), "allow", "is not for drain")?;
        ensure(patches || self.target_nodes.len() == 1, "targetNodes", "must name one node for drain")?;
        self.patch.iter().try_for_each(|patch| patch.validate("patch"))
    }
}
