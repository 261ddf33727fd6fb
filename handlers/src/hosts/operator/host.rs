//! The daemon's host in Kubernetes: credentials from Secrets, and steps as Jobs.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use driftlog_engine::{
    decide::{HookStep, Report, TalosStep},
    log::DeletionStage,
    spec::{ClusterSpec, SecretRef, SecretSource},
};
use futures::future::BoxFuture;
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
};

use super::{
    cache::Cache,
    claim::Claim,
    config_secrets, job_spec, jobs,
    kinds::{CLUSTER_LABEL, Kind, MADE_BY, MADE_BY_LABEL, is_deleting, split_key},
    secret::WatchedSecret,
    settings::Settings,
    writes::Write,
};
use crate::{
    backoff::Backoff,
    clients::{
        credentials::{Access, Credentials, Resolver},
        kubernetes::{ApiError, call},
        talos::TalosClient,
    },
    daemon::Host,
    executor,
};

/// The key under which Talos writes a talosconfig, and so the default.
const TALOSCONFIG_KEY: &str = "config";
pub(super) const KUBECONFIG_KEY: &str = "kubeconfig";

pub(super) struct InCluster {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub settings: Settings,
    pub secrets: Mutex<BTreeMap<(String, String), Weak<WatchedSecret>>>,
}

impl InCluster {
    fn is_foreign(&self, key: &str) -> bool {
        let (namespace, name) = split_key(key);
        self.cache
            .get(namespace, Kind::TalosCluster, name)
            .is_some_and(|cluster| Claim::of(&cluster, &self.settings).is_foreign())
    }

    fn is_leaving(&self, key: &str) -> bool {
        let (namespace, name) = split_key(key);
        let found = self.cache.get(namespace, Kind::TalosCluster, name);
        found.map_or(self.cache.has_listed(namespace, Kind::TalosCluster), |cluster| is_deleting(&cluster))
    }

    fn credentials(&self, key: &str, source: &SecretSource, default_key: &str) -> Credentials {
        let Some(SecretRef { name, key: entry }) = &source.secret_ref else {
            return Credentials::Refused("the operator reads no paths".into());
        };
        let namespace = split_key(key).0;
        let mut secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        secrets.retain(|_, secret| secret.strong_count() > 0);
        let slot = secrets.entry((namespace.to_owned(), name.clone())).or_default();
        let secret =
            slot.upgrade().unwrap_or_else(|| Arc::new(WatchedSecret::new(&self.client, namespace, name)));
        *slot = Arc::downgrade(&secret);
        Credentials::Secret {
            secret,
            key: entry.as_deref().unwrap_or(default_key).to_owned(),
            outlives_it: self.is_leaving(key),
        }
    }

    /// Deletes what driftlog made for a cluster, and says whether all of it is gone.
    async fn delete_ours(&self, key: &str, kind: Kind) -> Result<bool, ApiError> {
        let (namespace, name) = split_key(key);
        let (api, ours) = (
            kind.api(&self.client, namespace),
            ListParams::default().labels(&format!("{MADE_BY_LABEL}={MADE_BY},{CLUSTER_LABEL}={name}")),
        );
        let mut left = call(api.list(&ours)).await?.items;
        left.retain(|object| kind != Kind::Secret || config_secrets::is_as_imported(object));
        for object in left.iter().filter(|object| !is_deleting(object)) {
            // A person may edit a Secret at this very moment.
            let resource_version = object.resource_version().filter(|_| kind == Kind::Secret);
            let unchanged =
                DeleteParams::background().preconditions(Preconditions { uid: None, resource_version });
            call(api.delete_opt(&object.name_any(), &unchanged)).await?;
        }
        Ok(left.is_empty())
    }

    async fn release(&self, key: &str) -> Result<bool, ApiError> {
        let (namespace, name) = split_key(key);
        let found = call(Kind::TalosCluster.api(&self.client, namespace).get_opt(name)).await?;
        // One that is not being deleted is a new object under the old name.
        match found.filter(is_deleting).and_then(|cluster| Write::finalizer(&cluster, false)) {
            Some(write) => write.send(&self.client, namespace).await.map(|()| true),
            None => Ok(true),
        }
    }
}

impl Resolver for InCluster {
    fn resolve(&self, key: &str, source: &SecretSource, default_key: &str) -> Credentials {
        match source.secret_ref.as_ref().filter(|secret| self.settings.is_own_secret(key, &secret.name)) {
            Some(secret) => Credentials::Refused(format!("the Secret {} is the operator's own", secret.name)),
            None => self.credentials(key, source, default_key),
        }
    }

    fn folder(&self, _: &str) -> Result<PathBuf, String> {
        Err("the operator writes no folders; give s3".into())
    }

    /// Whoever writes a spec must not get at the operator's own.
    fn environment(&self, _: &str) -> Option<String> {
        None
    }
}

impl Host for InCluster {
    fn access(&self, key: &str, spec: &ClusterSpec) -> Access {
        // The chart's values may have changed since the spec was recorded.
        if let Err(why) = self.settings.check_access(key, spec) {
            return Access { talos: Credentials::Refused(why), kubernetes: None };
        }
        let kubernetes = spec.kubeconfig.as_ref().map(|source| self.credentials(key, source, KUBECONFIG_KEY));
        match (&spec.talosconfig, &self.settings.own_cluster) {
            (Some(source), _) => Access { talos: self.credentials(key, source, TALOSCONFIG_KEY), kubernetes },
            (None, Some(own)) => Access {
                talos: Credentials::File(own.talosconfig.clone()),
                kubernetes: kubernetes.or(Some(Credentials::ServiceAccount)),
            },
            (None, None) => {
                Access { talos: Credentials::Refused("no talosconfig is given".into()), kubernetes }
            }
        }
    }

    fn run_step<'a>(
        &'a self,
        key: &'a str,
        step: &'a TalosStep,
        talos: &'a TalosClient,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        let (namespace, name) = split_key(key);
        let secret = match talos.credentials() {
            Credentials::Secret { secret, key, .. } => Some((secret.name().to_owned(), key.clone())),
            _ => self
                .settings
                .own_cluster
                .as_ref()
                .filter(|own| own.key == key)
                .map(|own| (own.secret.clone(), TALOSCONFIG_KEY.to_owned())),
        };
        let secret = secret.filter(|_| step.may_run_as_a_job());
        // Under an owner or in a namespace that is being deleted, a Job would not live to finish the node.
        match self
            .cache
            .get(namespace, Kind::TalosCluster, name)
            .filter(|cluster| !is_deleting(cluster) && !self.is_foreign(key))
            .zip(secret)
        {
            Some((cluster, secret)) => {
                let job =
                    job_spec::for_step(&self.settings, &cluster, &secret, step, &talos.spare_endpoints());
                Box::pin(jobs::run(self, namespace, job, progress))
            }
            None => Box::pin(executor::talos::run(talos, step, progress)),
        }
    }

    fn run_hook<'a>(
        &'a self,
        key: &'a str,
        step: &'a HookStep,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        let (namespace, name) = split_key(key);
        let is_allowed = step
            .hook
            .service_account_name
            .as_ref()
            .is_none_or(|account| self.settings.hook_service_accounts.contains(account));
        match self.cache.get(namespace, Kind::TalosCluster, name).filter(|_| is_allowed) {
            Some(cluster) => Box::pin(jobs::run(
                self,
                namespace,
                job_spec::for_hook(&self.settings, &cluster, step),
                progress,
            )),
            None => Box::pin(std::future::ready(Report::Failed(
                "its TalosCluster is gone, or its ServiceAccount is not allowed".into(),
            ))),
        }
    }

    fn clean_up<'a>(&'a self, key: &'a str, stage: DeletionStage) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            // Its objects are out of reach, and may be another operator's by now.
            if !self.settings.namespaces.iter().any(|watched| watched == split_key(key).0)
                || self.is_foreign(key)
            {
                return;
            }
            let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
            loop {
                let done = match stage {
                    DeletionStage::Jobs => self.delete_ours(key, Kind::Job).await,
                    // A handover that was taken back deletes the cluster from the log, but not its object.
                    DeletionStage::Secrets if !self.is_leaving(key) => Ok(true),
                    DeletionStage::Secrets => self.delete_ours(key, Kind::Secret).await,
                    DeletionStage::Complete => self.release(key).await,
                    DeletionStage::Operations | DeletionStage::Nodes => Ok(true),
                };
                match done {
                    Ok(true) => return,
                    // A namespace that is being deleted takes the operator's Role along, and these objects too.
                    Err(error)
                        if error.code() == Some(404)
                            || (error.code() == Some(403) && stage != DeletionStage::Complete) =>
                    {
                        return;
                    }
                    Ok(false) | Err(_) => backoff.wait().await,
                }
            }
        })
    }
}
