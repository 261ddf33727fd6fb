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
    report::operator::{CLUSTER_LABEL, Kind, MADE_BY, MADE_BY_LABEL, Meta, Settings, split_key},
    spec::{ClusterSpec, SecretRef, SecretSource},
};
use futures::future::BoxFuture;
use kube::{Client, api::ListParams};

use super::{
    cache::Cache,
    job_spec, jobs,
    objects::{api, to_meta},
    secret::{KUBECONFIG_KEY, WatchedSecret},
    writes,
};
use crate::{
    backoff::Backoff,
    clients::{
        credentials::{Access, Credentials, CredentialsError, Resolver},
        kubernetes::{ApiError, call},
        talos::TalosClient,
    },
    daemon::Host,
    executor, now,
};

/// The key under which Talos writes a talosconfig into a Secret.
const TALOSCONFIG_KEY: &str = "config";

pub(super) struct InCluster {
    pub client: Client,
    pub cache: Cache,
    pub settings: Settings,
    pub secrets: Mutex<BTreeMap<(String, String), Weak<WatchedSecret>>>,
}

impl InCluster {
    fn cluster(&self, key: &str) -> Option<Meta> {
        self.cache.get(Kind::TalosCluster, key)
    }

    fn is_foreign(&self, key: &str) -> bool {
        self.cluster(key).is_some_and(|cluster| self.settings.claim(&cluster).is_foreign())
    }

    fn is_deleted(&self, key: &str) -> bool {
        let is_listed = !self.cache.unlisted(split_key(key).0).contains(&Kind::TalosCluster);
        self.cluster(key).map_or(is_listed, |cluster| cluster.is_deleting)
    }

    fn credentials(&self, key: &str, source: &SecretSource, default_key: &str) -> Credentials {
        let Some(SecretRef { name, key: entry }) = &source.secret_ref else {
            return CredentialsError::NeedsFile.into();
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
            outlives_it: self.is_deleted(key),
        }
    }

    /// Deletes what driftlog made for a cluster, and says whether all of it is gone.
    async fn delete_ours(&self, key: &str, kind: Kind) -> Result<bool, ApiError> {
        let (namespace, name) = split_key(key);
        let ours = ListParams::default().labels(&format!("{MADE_BY_LABEL}={MADE_BY},{CLUSTER_LABEL}={name}"));
        let listed = call(api(&self.client, namespace, kind).list(&ours)).await?;
        let objects = listed.iter().map(|object| to_meta(kind, &object.metadata));
        let left: Vec<Meta> = objects.filter(Meta::is_deleted_with_its_cluster).collect();
        for write in left.iter().filter_map(Meta::delete) {
            writes::send(&self.client, namespace, &write).await?;
        }
        Ok(left.is_empty())
    }

    async fn remove_finalizer(&self, key: &str) -> Result<(), ApiError> {
        let (namespace, name) = split_key(key);
        let found = call(api(&self.client, namespace, Kind::TalosCluster).get(name)).await?;
        let cluster = to_meta(Kind::TalosCluster, &found.metadata);
        // One that is not being deleted is a new object under the old name.
        match cluster.set_finalizer(false) {
            Some(write) if cluster.is_deleting => writes::send(&self.client, namespace, &write).await,
            _ => Ok(()),
        }
    }
}

impl Resolver for InCluster {
    fn resolve(&self, key: &str, source: &SecretSource, default_key: &str) -> Credentials {
        match source.secret_ref.as_ref().filter(|secret| self.settings.is_own_secret(key, &secret.name)) {
            Some(secret) => CredentialsError::OperatorsOwn(secret.name.clone()).into(),
            None => self.credentials(key, source, default_key),
        }
    }

    fn folder(&self, _: &str) -> Result<PathBuf, tower::BoxError> {
        Err("the operator cannot write to a local folder; use s3".into())
    }

    /// Whoever writes a spec must not be able to read the operator's environment.
    fn environment(&self, _: &str) -> Option<String> {
        None
    }
}

impl Host for InCluster {
    fn access(&self, key: &str, spec: &ClusterSpec) -> Access {
        // The chart's values may have changed since the spec was recorded.
        if let Err(why) = self.settings.check_access(key, spec) {
            return Access { talos: Credentials::Refused(why.into()), kubernetes: None };
        }
        let kubernetes = spec.kubeconfig.as_ref().map(|source| self.credentials(key, source, KUBECONFIG_KEY));
        match (&spec.talosconfig, &self.settings.own_cluster) {
            (Some(source), _) => Access { talos: self.credentials(key, source, TALOSCONFIG_KEY), kubernetes },
            (None, Some(own)) => Access {
                talos: Credentials::File(own.talosconfig.clone()),
                kubernetes: kubernetes.or(Some(Credentials::ServiceAccount)),
            },
            (None, None) => Access { talos: CredentialsError::NoTalosconfig.into(), kubernetes },
        }
    }

    fn run_step<'a>(
        &'a self,
        key: &'a str,
        step: &'a TalosStep,
        talos: &'a TalosClient,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        let secret = match (talos.credentials(), &self.settings.own_cluster) {
            (Credentials::Secret { secret, key, .. }, _) => Some((secret.name(), key.as_str())),
            (_, Some(own)) if own.key == key => Some((own.secret.as_str(), TALOSCONFIG_KEY)),
            _ => None,
        };
        match self.cluster(key).zip(secret) {
            // Kubernetes deletes the Jobs of a TalosCluster that is being deleted, so the daemon runs the step itself.
            Some((cluster, secret))
                if step.may_run_as_a_job() && !cluster.is_deleting && !self.is_foreign(key) =>
            {
                let job = job_spec::for_step(
                    &self.settings,
                    &cluster,
                    secret,
                    step,
                    &talos.spare_endpoints(),
                    now(),
                );
                Box::pin(jobs::run(&self.client, &self.cache, key, job, progress))
            }
            _ => Box::pin(executor::talos::run(talos, step, progress)),
        }
    }

    fn run_hook<'a>(
        &'a self,
        key: &'a str,
        step: &'a HookStep,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        Box::pin(async move {
            match self.cluster(key) {
                Some(cluster) if self.settings.allows_account_of(&step.hook) => {
                    let job = job_spec::for_hook(&self.settings, &cluster, step);
                    jobs::run(&self.client, &self.cache, key, job, progress).await
                }
                _ => Report::Failed("its TalosCluster is gone, or its ServiceAccount is not allowed".into()),
            }
        })
    }

    fn clean_up<'a>(&'a self, key: &'a str, stage: DeletionStage) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            // Its objects are out of reach, and may be another operator's by now.
            if !self.settings.watches(key) || self.is_foreign(key) {
                return;
            }
            let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
            loop {
                let done = match stage {
                    DeletionStage::Jobs => self.delete_ours(key, Kind::Job).await,
                    // A handover that was taken back deletes the cluster from the log, but not its object.
                    DeletionStage::Secrets if !self.is_deleted(key) => Ok(true),
                    DeletionStage::Secrets => self.delete_ours(key, Kind::Secret).await,
                    DeletionStage::Complete => self.remove_finalizer(key).await.map(|()| true),
                    DeletionStage::Operations | DeletionStage::Nodes => Ok(true),
                };
                match done.map_err(|error| error.code()) {
                    Ok(true) | Err(Some(404)) => return,
                    // Deleting a namespace deletes the operator's Role in it, and these objects too.
                    Err(Some(403)) if stage != DeletionStage::Complete => return,
                    Ok(false) | Err(_) => backoff.wait().await,
                }
            }
        })
    }
}
