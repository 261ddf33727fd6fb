//! What the chart tells the operator, and which specs that allows.

use std::path::PathBuf;

use super::objects::{Meta, split_key};
use crate::{
    model::clip,
    spec::{ClusterSpec, Credential, Hook},
};

/// Names the operator that has an object. The first operator to write it has the object, until a person changes it.
pub const CLAIM_ANNOTATION: &str = "driftlog.dev/operator";

#[derive(Default)]
pub struct Settings {
    /// Tells this operator from others that watch the same objects.
    pub name: String,
    pub namespaces: Vec<String>,
    pub own_cluster: Option<OwnCluster>,
    pub job_image: String,
    pub job_image_pull_policy: String,
    pub job_image_pull_secrets: Vec<String>,
    pub job_service_account: String,
    /// The ServiceAccounts that hooks may run as.
    pub hook_service_accounts: Vec<String>,
}

/// The one TalosCluster that may use the operator's own access to the cluster that it runs in.
pub struct OwnCluster {
    /// `namespace/name`.
    pub key: String,
    /// The Secret that Talos writes for the operator.
    pub secret: String,
    /// Where that Secret is mounted.
    pub talosconfig: PathBuf,
}

/// Why the operator does not give a TalosCluster the access that its spec asks for.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AccessError {
    #[error("spec.{0}: the operator cannot read files; use secretRef instead of a path")]
    Path(&'static str),
    #[error("spec.{0}: the Secret {1} is only for the cluster that the chart's ownCluster.name names")]
    OwnSecret(&'static str, String),
    #[error(
        "spec.{0}: a hook needs an image, and its serviceAccountName must be listed in the chart's hooks.serviceAccounts"
    )]
    Hook(String),
    #[error("spec.renewCredentials: Talos itself renews the operator's own talosconfig")]
    RenewsOwnTalosconfig,
    #[error(
        "spec.talosconfig: secretRef is required, except for the cluster named in the chart's ownCluster.name"
    )]
    NoTalosconfig,
}

/// Which operator has a TalosCluster or a FleetRollout.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Claim {
    #[default]
    Unclaimed,
    Ours,
    /// Another operator of this name.
    Foreign(String),
}

impl Claim {
    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign(_))
    }
}

impl Settings {
    pub fn claim(&self, object: &Meta) -> Claim {
        match object.annotation(CLAIM_ANNOTATION) {
            None | Some("") => Claim::Unclaimed,
            Some(name) if name == self.name => Claim::Ours,
            Some(other) => Claim::Foreign(clip(other)),
        }
    }

    /// Tells a person how to take an object over from the operator `other`.
    pub fn handover_advice(&self, other: &str) -> String {
        let me = &self.name;
        format!(
            "the operator {other} manages this cluster, so the operator {me} does not. To hand it over, annotate it with {CLAIM_ANNOTATION}={me}"
        )
    }

    /// Whether the object `key` is in a namespace that this operator watches.
    pub fn watches(&self, key: &str) -> bool {
        self.namespaces.iter().any(|watched| watched == split_key(key).0)
    }

    pub fn is_own_secret(&self, key: &str, secret: &str) -> bool {
        let own = self.own_cluster.as_ref();
        own.is_some_and(|own| split_key(&own.key).0 == split_key(key).0 && own.secret == secret)
    }

    /// Without this limit, whoever can write a TalosCluster could run anything as any account in its namespace.
    pub fn allows_account_of(&self, hook: &Hook) -> bool {
        hook.service_account_name.as_ref().is_none_or(|account| self.hook_service_accounts.contains(account))
    }

    pub fn check_access(&self, key: &str, spec: &ClusterSpec) -> Result<(), AccessError> {
        let is_own = self.own_cluster.as_ref().is_some_and(|own| own.key == key);
        for (field, source) in [("talosconfig", &spec.talosconfig), ("kubeconfig", &spec.kubeconfig)] {
            let Some(source) = source else { continue };
            let secret = source.secret_ref.as_ref().ok_or(AccessError::Path(field))?;
            if !is_own && self.is_own_secret(key, &secret.name) {
                return Err(AccessError::OwnSecret(field, secret.name.clone()));
            }
        }
        for secret in spec.machine_config.patch_sources().filter_map(|(_, source)| source.secret_ref.as_ref())
        {
            if self.is_own_secret(key, &secret.name) {
                return Err(AccessError::OwnSecret("machineConfig.patches", secret.name.clone()));
            }
        }
        for (field, hook) in spec.hooks.all() {
            if hook.image.is_none() || !self.allows_account_of(hook) {
                return Err(AccessError::Hook(field));
            }
            // A hook could print it, and so hand out the operator's own credentials.
            if let Some(secret) = hook.secrets().find(|secret| self.is_own_secret(key, secret)) {
                return Err(AccessError::OwnSecret("hooks", secret.into()));
            }
        }
        match spec.talosconfig {
            None if spec.renew_credentials.contains(&Credential::Talosconfig) => {
                Err(AccessError::RenewsOwnTalosconfig)
            }
            None if !is_own => Err(AccessError::NoTalosconfig),
            _ => Ok(()),
        }
    }
}
