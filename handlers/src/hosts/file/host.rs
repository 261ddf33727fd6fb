//! The daemon's host on a person's machine: credentials from files, and steps and hooks run right here.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use driftlog_engine::{
    decide::{HookStep, Report, TalosStep},
    model::clip,
    runtime::OperatorOnly,
    spec::{ClusterSpec, SecretSource},
};
use futures::future::BoxFuture;

use super::hook;
use crate::{
    clients::{
        credentials::{Access, Credentials, CredentialsError, Resolver, Secret, default_talosconfig},
        talos::TalosClient,
    },
    daemon::{FailedHook, Host},
    executor,
    files::{lock, resolve},
};

pub(super) struct FileHost {
    folder: PathBuf,
    /// The Kubernetes credentials for a spec that names none.
    kubernetes: Option<Credentials>,
    failed_hooks: Mutex<Vec<FailedHook>>,
    /// By name, the Secrets among the files, for a command that reads manifests.
    pub stand_ins: Option<BTreeMap<String, Arc<dyn Secret>>>,
}

impl FileHost {
    pub fn new(folder: PathBuf, kubernetes: Option<Credentials>) -> Self {
        Self { folder, kubernetes, failed_hooks: Mutex::default(), stand_ins: None }
    }
}

/// Saves a hook's last lines when it is dropped, since that is all that happens to a hook that times out.
struct HookRun<'a> {
    host: &'a FileHost,
    cluster: &'a str,
    step: &'a HookStep,
    last_lines: VecDeque<String>,
}

impl Drop for HookRun<'_> {
    fn drop(&mut self) {
        let (id, mut failed) = (&self.step.id, lock(&self.host.failed_hooks));
        failed.retain(|earlier| earlier.cluster != self.cluster || earlier.step != id.step);
        if !self.last_lines.is_empty() {
            failed.push(FailedHook {
                cluster: self.cluster.to_owned(),
                operation: id.operation.clone(),
                step: id.step,
                last_lines: std::mem::take(&mut self.last_lines).into(),
            });
        }
    }
}

impl Resolver for FileHost {
    fn resolve(&self, _: &str, source: &SecretSource, key: &str) -> Credentials {
        if let Some((wanted, secrets)) = source.secret_ref.as_ref().zip(self.stand_ins.as_ref()) {
            let key = wanted.key.as_deref().unwrap_or(key).to_owned();
            return match secrets.get(&wanted.name) {
                Some(secret) => Credentials::Secret { secret: secret.clone(), key, outlives_it: false },
                None => CredentialsError::NotInFiles(wanted.name.clone()).into(),
            };
        }
        let Some(path) = &source.path else {
            return CredentialsError::NeedsOperator.into();
        };
        Credentials::File(resolve(&self.folder, path))
    }

    fn folder(&self, path: &str) -> Result<PathBuf, tower::BoxError> {
        std::path::absolute(resolve(&self.folder, path))
            .map_err(|source| super::InputError::Read { path: path.into(), source }.into())
    }

    fn environment(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

impl Host for FileHost {
    fn access(&self, cluster: &str, spec: &ClusterSpec) -> Access {
        Access {
            talos: spec.talosconfig.as_ref().map_or_else(
                || Credentials::File(default_talosconfig()),
                |source| self.resolve(cluster, source, "config"),
            ),
            kubernetes: spec
                .kubeconfig
                .as_ref()
                .map(|source| self.resolve(cluster, source, "kubeconfig"))
                .or(self.kubernetes.clone()),
        }
    }

    fn run_step<'a>(
        &'a self,
        _: &'a str,
        step: &'a TalosStep,
        talos: &'a TalosClient,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        Box::pin(executor::talos::run(talos, step, progress))
    }

    fn run_hook<'a>(
        &'a self,
        cluster: &'a str,
        step: &'a HookStep,
        _: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        Box::pin(async move {
            let (None, Some(program)) = (&step.hook.image, step.hook.command.first()) else {
                return Report::Failed(OperatorOnly::HookImage.to_string());
            };
            let folder = std::path::absolute(self.folder.join(".")).unwrap_or_default();
            let path = if program.contains('/') { resolve(&folder, program) } else { program.into() };
            let mut run = HookRun { host: self, cluster, step, last_lines: VecDeque::new() };
            match hook::run(step, &path, &folder, &mut run.last_lines).await {
                Ok(status) if status.success() => {
                    run.last_lines.clear();
                    Report::Done("the hook succeeded".into())
                }
                Ok(status) => Report::Failed(format!("the hook ended with {status}")),
                Err(error) => Report::Failed(clip(&format!("{program}: {error}"))),
            }
        })
    }

    fn failed_hooks(&self) -> Vec<FailedHook> {
        lock(&self.failed_hooks).clone()
    }
}
