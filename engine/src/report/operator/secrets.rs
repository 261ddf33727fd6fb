//! Machine configs as Secrets. Their labels say which nodes they are for. driftlog adds a status and a hash.

use super::{
    objects::{CLUSTER_LABEL, Kind, MADE_BY, MADE_BY_LABEL, Meta},
    writes::{Change, Write},
};
use crate::{
    config::{ConfigSource, ConfigSources, Slot, unpack},
    log::Warning,
    model::{Role, bounded_name, clip, sha256_hex},
    report::{ConfigState, Imported, Projection},
    spec::Labels,
};

pub const MACHINE_CONFIG_KEY: &str = "machineconfig";
const CLASS_LABEL: &str = "driftlog.dev/mc-class";
const NODE_LABEL: &str = "driftlog.dev/node";
const STATUS_LABEL: &str = "driftlog.dev/sync-status";
/// It is an annotation because a SHA-256 is one character too long for a label.
const HASH_ANNOTATION: &str = "driftlog.dev/sync-hash";

/// A Secret that has a cluster's label.
pub struct ClusterSecret {
    pub meta: Meta,
    pub machine_config: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConfigSecretError {
    #[error("Secret {0}: {CLASS_LABEL} must be controlplane, worker, or node with {NODE_LABEL}")]
    Labels(String),
    #[error("Secret {0} has no key {MACHINE_CONFIG_KEY}")]
    NoKey(String),
    #[error("{0} and Secret {1} are for the same nodes; keep one")]
    SameNodes(String, String),
}

impl ClusterSecret {
    pub fn is_config(&self) -> bool {
        self.meta.labels.contains_key(CLASS_LABEL)
    }

    pub(super) fn content(&self) -> Result<(Slot, &[u8]), ConfigSecretError> {
        let name = || self.meta.name.clone();
        let slot = match (self.meta.label(CLASS_LABEL), self.meta.label(NODE_LABEL)) {
            (Some("controlplane"), None) => Slot::Class(Role::ControlPlane),
            (Some("worker"), None) => Slot::Class(Role::Worker),
            (Some("node"), Some(node)) => Slot::Node(clip(node)),
            _ => return Err(ConfigSecretError::Labels(name())),
        };
        Ok((slot, self.machine_config.as_deref().ok_or_else(|| ConfigSecretError::NoKey(name()))?))
    }

    /// Warns of a Secret that looks like a machine config but lacks the label that makes it one.
    pub fn warning(&self) -> Option<Warning> {
        let looks_like_config = self.meta.labels.contains_key(NODE_LABEL) || self.machine_config.is_some();
        (looks_like_config && !self.is_config())
            .then(|| Warning::SecretNotRead { secret: self.meta.name.clone() })
    }

    /// Kubernetes would delete a Secret along with its owner, edited or not. 0.1.0 gave imported Secrets an owner.
    pub(super) fn remove_owner(&self) -> Option<Write> {
        let is_owned = self.is_config() && self.meta.is_made_by_driftlog() && self.meta.has_owner;
        is_owned.then(|| self.meta.write(Change::RemoveOwners))
    }

    pub(super) fn set_sync_status(&self, projection: &Projection) -> Option<Write> {
        let (slot, bytes) = self.content().ok()?;
        let status: &str = projection.config_states.get(&slot).unwrap_or(&ConfigState::Pending).into();
        let hash = unpack(bytes).ok().map(sha256_hex);
        if self.meta.label(STATUS_LABEL) == Some(status)
            && self.meta.annotations.get(HASH_ANNOTATION) == hash.as_ref()
        {
            return None;
        }
        let labels = [(STATUS_LABEL, Some(status.to_owned()))].into();
        Some(self.meta.write(Change::Metadata { labels, annotations: [(HASH_ANNOTATION, hash)].into() }))
    }
}

pub fn read_configs(secrets: &[ClusterSecret]) -> Result<ConfigSources, ConfigSecretError> {
    let mut sources = ConfigSources::new();
    for secret in secrets.iter().filter(|secret| secret.is_config()) {
        let (slot, bytes) = secret.content()?;
        let source = ConfigSource { origin: format!("Secret {}", secret.meta.name), bytes: bytes.to_vec() };
        if let Some(other) = sources.insert(slot, source) {
            return Err(ConfigSecretError::SameNodes(other.origin, secret.meta.name.clone()));
        }
    }
    Ok(sources)
}

/// The name and the labels of the Secret for one machine config.
pub fn config_secret_metadata(cluster: &str, slot: &Slot) -> (String, Labels) {
    let (nodes, mut labels) = match slot {
        Slot::Class(role) => (role.to_string(), Labels::from([(CLASS_LABEL.into(), role.to_string())])),
        Slot::Node(name) => (
            format!("node-{name}"),
            [(CLASS_LABEL.into(), "node".into()), (NODE_LABEL.into(), name.clone())].into(),
        ),
    };
    labels.insert(CLUSTER_LABEL.into(), cluster.into());
    (bounded_name(&format!("{cluster}-mc-{nodes}"), &sha256_hex(format!("{cluster}/{nodes}"))[..6]), labels)
}

/// Creates the next Secret of an import. The bases come last, because a base without a node's patch would be
/// taken for that node's whole config.
pub(super) fn import_next(cluster: &str, secrets: &[ClusterSecret], imported: &Imported) -> Option<Write> {
    let mut wanted =
        imported.configs.iter().rev().map(|(slot, text)| (config_secret_metadata(cluster, slot), text));
    let ((name, mut labels), text) =
        wanted.find(|((name, _), _)| secrets.iter().all(|secret| secret.meta.name != *name))?;
    labels.insert(MADE_BY_LABEL.into(), MADE_BY.into());
    let change = Change::CreateSecret { labels, machine_config: text.clone() };
    Some(Write { kind: Kind::Secret, name, resource_version: None, change })
}
