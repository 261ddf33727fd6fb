//! Compares the files with a live cluster, and changes neither.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use driftlog_engine::{
    config::PublicValues,
    decide::{ConfigTexts, Entries},
    model::clip,
    report::{NodeConfig, NodeConfigError},
    runtime::{DeclaredSources, OperatorOnly},
    spec::{ConfigInput, DataObject, Declaration, Manifest},
};
use futures::future::BoxFuture;
use tower::BoxError;

use super::{
    super::{FileHost, InputError, check_credentials, field_error},
    ObjectError, Repository,
};
use crate::{
    clients::credentials::Secret,
    daemon::{DryRun, DryRunError, Host, PastOwnership, PlanReport, dry_run, probe_with},
    files::read_regular,
    now, sops,
};

#[derive(Debug, thiserror::Error)]
pub enum InspectError {
    #[error(transparent)]
    Cluster(#[from] DryRunError),
    #[error(transparent)]
    Node(#[from] NodeConfigError),
}

pub struct Inspection {
    pub found: NodeConfig,
    /// The declared texts, decrypted and rendered.
    pub(super) texts: Arc<ConfigTexts>,
    pub unchecked: Option<String>,
}

/// A Secret from a file.
struct StandInSecret(String, Entries);

impl Secret for StandInSecret {
    fn name(&self) -> &str {
        &self.0
    }

    fn read<'a>(&'a self, key: &'a str, _: bool) -> BoxFuture<'a, Result<Vec<u8>, BoxError>> {
        Box::pin(
            async move { Ok(sops::decrypt(self.1.get(key).ok_or("it has no such key")?.clone()).await?) },
        )
    }

    fn replace<'a>(&'a self, _: &'a str, _: &'a [u8], _: &'a [u8]) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async { Err("it is only a copy of the cluster's Secret".into()) })
    }
}

impl Repository {
    /// Decrypts the Secrets that the clusters use, and refuses what cannot be used.
    pub async fn unlock(&mut self) -> Result<(), InputError> {
        for (cluster, Declaration { spec, operations }) in &self.clusters.clone() {
            let patches =
                operations.values().flat_map(|request| request.parts()).filter_map(|part| {
                    match part.config_input()? {
                        ConfigInput::Patch(source) => Some(source),
                        ConfigInput::Backup { .. } => None,
                    }
                });
            let logins = spec.talosconfig.iter().chain(&spec.kubeconfig).cloned().chain(patches);
            let mut used = spec.data_objects();
            used.extend(logins.filter_map(|source| Some(DataObject::Secret(source.secret_ref?.name))));
            used.extend(self.labelled_secrets(cluster).map(|(found, _)| found.stand_in.object.clone()));
            for object in used {
                self.decrypt(&object).await?;
            }
            check_credentials(&*self.host(cluster), cluster, spec).await?;
            // A spec with paths can only be for `driftlog run`, so `plan` refuses the fields that `run` would refuse.
            let has_paths = spec.talosconfig.iter().any(|source| source.path.is_some())
                || spec.machine_config.path.is_some();
            if let Some((field, why)) =
                OperatorOnly::find(spec).filter(|(_, why)| has_paths && !matches!(why, OperatorOnly::Object))
            {
                return Err(field_error(cluster, &field, why));
            }
            for (field, object) in
                spec.schematic_sources().filter_map(|(field, source)| Some((field, source.object()?)))
            {
                if matches!(self.find(&object), Ok(None)) {
                    return Err(field_error(cluster, &field, ObjectError::Missing(object)));
                }
            }
            self.plain_configs(cluster)?;
        }
        Ok(())
    }

    async fn decrypt(&mut self, object: &DataObject) -> Result<(), InputError> {
        let encrypted = self.sources.objects.iter_mut().filter(|found| found.stand_in.is_encrypted);
        for found in encrypted.filter(|found| found.stand_in.object == *object) {
            let refuse = |source| InputError::Read { path: found.file.clone(), source };
            let plain = sops::decrypt(read_regular(&found.file).map_err(refuse)?).await;
            let plain = plain.map_err(|error| refuse(std::io::Error::other(error)))?;
            let objects =
                Manifest::read(&plain, false).map_err(|error| refuse(std::io::Error::other(error)))?.objects;
            if let Some(plain) = objects.into_iter().find(|plain| plain.object == *object) {
                found.stand_in.entries = plain.entries;
            }
        }
        Ok(())
    }

    fn host(&self, cluster: &str) -> Arc<dyn Host> {
        let mut host = FileHost::new(self.folder(cluster).to_owned(), None);
        let secrets = self.objects().filter_map(|found| {
            let DataObject::Secret(name) = &found.stand_in.object else { return None };
            let secret: Arc<dyn Secret> =
                Arc::new(StandInSecret(name.clone(), found.stand_in.entries.clone().ok()?));
            Some((name.clone(), secret))
        });
        host.stand_ins = Some(secrets.collect());
        Arc::new(host)
    }

    /// With a part left out, the rest would be compared as if that part had been deleted.
    fn declared_sources(&self, cluster: &str, shows_errors: bool) -> DeclaredSources {
        let mut left_out = BTreeMap::new();
        let texts = self.texts(cluster, &mut left_out).transpose()?;
        Some(texts.and_then(|mut texts| {
            texts.command.iter_mut().for_each(|command| command.shows_errors = shows_errors);
            let missing = Vec::from_iter(left_out.into_keys());
            if missing.is_empty() { Ok(Arc::new(texts)) } else { Err(ObjectError::LeftOut(missing).into()) }
        }))
    }

    /// What only the log can tell of a cluster, and a sentence if that is needed and cannot be read.
    fn past(&self, cluster: &str, log: Option<&Path>) -> (PastOwnership, Option<String>) {
        if self.clusters[cluster].spec.machine_config.patches.is_none() {
            return Default::default();
        }
        let read = |log: &Path| super::past::read(log).map_err(|why| format!(" ({}: {why})", log.display()));
        match log.map_or(Err(String::new()), read) {
            Ok(past) => (past, None),
            Err(why) => {
                let what = "whether a sync removes values that have left the patches";
                (
                    PastOwnership::default(),
                    Some(clip(&format!("{what}. Give --log with the daemon's log{why}"))),
                )
            }
        }
    }

    /// Reads the cluster, and works out what a daemon with the log in `log` would do.
    pub async fn dry_run(&self, cluster: &str, log: Option<&Path>) -> Result<PlanReport, DryRunError> {
        let (mut public, (past, problem)) =
            (PublicValues::default(), tokio::task::block_in_place(|| self.past(cluster, log)));
        self.add_public_values(&mut public);
        let (declaration, config) = (&self.clusters[cluster], self.declared_sources(cluster, false));
        let input =
            DryRun { declaration, config: &config, past, public: &public, schematics: &self.schematics };
        let mut report = dry_run(self.host(cluster), cluster, input).await?;
        report.review.unchecked.extend(self.unchecked_of(cluster));
        report.review.unchecked.extend(problem.filter(|_| report.has_nodes_without_base));
        Ok(report)
    }

    pub async fn inspect(
        &self,
        cluster: &str,
        node: &str,
        log: Option<&Path>,
        shows_errors: bool,
    ) -> Result<Inspection, InspectError> {
        let (config, (past, problem)) = (
            self.declared_sources(cluster, shows_errors),
            tokio::task::block_in_place(|| self.past(cluster, log)),
        );
        let (state, runtime) =
            probe_with(self.host(cluster), cluster, &self.clusters[cluster], &config, past).await?;
        let found = NodeConfig::of(&state, cluster, &runtime.readings, now(), node)?;
        let texts = runtime.configs.plain.clone().and_then(Result::ok).unwrap_or_default();
        Ok(Inspection { unchecked: problem.filter(|_| found.has_no_base), found, texts })
    }
}
