//! PKIRotation: renewing driftlog's own client certificates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{ClusterRef, or_default};
use crate::model::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Credential {
    Talosconfig,
    Kubeconfig,
}

/// Renews client certificates that the cluster's renewCredentials lets driftlog write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PkiSpec {
    /// The cluster. Left out inside a MaintenanceBundle.
    #[serde(default, skip_serializing_if = "ClusterRef::is_unset")]
    pub cluster_ref: ClusterRef,
    /// talosconfig, kubeconfig or both. By default all of renewCredentials.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<Credential>,
    /// How long a new talosconfig lasts; a year by default. The cluster decides it for a kubeconfig.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_for: Option<Span>,
    /// All attempts at one step, the first included. By default the cluster's rollout.maxRetry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub max_retry: Option<u32>,
}
