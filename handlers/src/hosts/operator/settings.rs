//! What the chart tells the operator, and which specs that allows.

use std::path::PathBuf;

use driftlog_engine::spec::{ClusterSpec, Credential};

use super::kinds::split_key;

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
    /// The Secret that Talos writes for the operator, and where that is mounted.
    pub secret: String,
    pub talosconfig: PathBuf,
}

impl Settings {
    pub(super) fn is_own_secret(&self, key: &str, secret: &str) -> bool {
        self.own_cluster
            .as_ref()
            .is_some_and(|own| split_key(&own.key).0 == split_key(key).0 && own.secret == secret)
    }

    pub(super) fn check_access(&self, key: &str, spec: &ClusterSpec) -> Result<(), String> {
        let own = self.own_cluster.as_ref();
        let is_own = own.is_some_and(|own| own.key == key);
        for (field, source) in [("talosconfig", &spec.talosconfig), ("kubeconfig", &spec.kubeconfig)] {
            let Some(source) = source else { continue };
            let secret = source
                .secret_ref
                .as_ref()
                .ok_or_else(|| format!("spec.{field}: the operator reads no paths; give a secretRef"))?;
            if !is_own && self.is_own_secret(key, &secret.name) {
                return Err(format!(
                    "spec.{field}: the Secret {} is only for the cluster that the chart's ownCluster.name names",
                    secret.name
                ));
            }
        }
        // Whoever can write a TalosCluster could otherwise run anything as any account in its namespace.
        for (field, hook) in spec.hooks.all() {
            if hook.image.is_none()
                || hook
                    .service_account_name
                    .as_ref()
                    .is_some_and(|account| !self.hook_service_accounts.contains(account))
            {
                return Err(format!(
                    "spec.{field}: it needs an image, and a serviceAccountName only from the chart's hooks.serviceAccounts"
                ));
            }
        }
        if spec.talosconfig.is_none() && spec.renew_credentials.contains(&Credential::Talosconfig) {
            return Err("spec.renewCredentials: Talos itself renews the operator's own talosconfig".into());
        }
        if spec.talosconfig.is_none() && !is_own {
            return Err("spec.talosconfig: give a secretRef. Only the cluster that the chart's ownCluster.name names needs none".into());
        }
        Ok(())
    }
}
