//! The steps that the daemon runs itself. Like every step, each looks first and can run any number of times.

mod backup;
mod backup_store;
mod draft;
mod renew;
mod snapshot;
mod volumes;

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{
    config::{Config, ConfigSource},
    decide::{DeclaredConfig, LocalAction, LocalStep, Report, SuppliedConfig},
    model::{Cause, Component, version_of},
    runtime::HOLD_STILL,
    spec::{ConfigInput, UNCHECKED_MACHINE},
    talos::{Refusal, path},
};
use driftlog_proto::machine::apply_configuration_request::Mode;
use tonic::Code;

use crate::executor::attempt::{StepError, failed, failed_or_cut, refused, until_final, waiting};
use crate::{
    backoff::Backoff,
    clients::{
        credentials::{Access, Resolver},
        root_cause,
        talos::{Node, TalosClient, maintenance, probe::boot_state},
    },
    files::{find_writer, without_stalling},
};

const REREAD_EVERY: Duration = Duration::from_secs(1);

/// What the local steps of one cluster work with.
pub(crate) struct LocalSteps {
    pub cluster: String,
    pub host: Arc<dyn Resolver>,
    pub access: Access,
    pub talos: Arc<TalosClient>,
    /// `None` while the Kubernetes API does not answer.
    pub kubernetes: tokio::sync::watch::Receiver<Option<kube::Client>>,
    pub snapshot_folder: PathBuf,
}

impl LocalSteps {
    pub async fn run(&self, step: &LocalStep, progress: &(dyn Fn(Report) + Sync)) -> Report {
        until_final(step.not_after, progress, || self.try_once(step)).await
    }

    async fn try_once(&self, step: &LocalStep) -> Result<String, StepError> {
        match &step.action {
            LocalAction::BackUpEtcd { to, members } => self.back_up_etcd(to, members).await,
            LocalAction::BackUpConfigs { to, nodes } => self.back_up_configs(to, nodes).await,
            LocalAction::SaveEtcd { to, members, required } => self.save_etcd(to, members, *required).await,
            LocalAction::SaveConfig { to, node, address } => self.save_config(to, node, address).await,
            LocalAction::CheckVolumes { nodes } => self.check_volumes(nodes).await,
            LocalAction::CheckSnapshot { store, name } => {
                self.checked_snapshot(store, name).await.map(|(_, summary)| summary)
            }
            LocalAction::Recover { store, name, address } => {
                self.recover(store, name, address, &step.id.node).await
            }
            LocalAction::RemoveMember { peer, member } => {
                match self.node(peer).await?.remove_etcd_member(*member).await {
                    Err(error) if error.code() != Some(Code::NotFound) => Err(failed_or_cut(error)),
                    _ => Ok("the node's etcd member is removed".into()),
                }
            }
            LocalAction::Join { address, fingerprint, insecure, config } => {
                self.join(*address, fingerprint.as_deref(), *insecure, &config.0).await
            }
            LocalAction::Renew { credentials, valid_for } => self.renew(credentials, *valid_for).await,
        }
    }

    /// A connection to the node that has just answered.
    async fn node(&self, address: &str) -> Result<Node, StepError> {
        let found = self.talos.read(Some(address), |node| async { node.version().await.map(|_| node) }).await;
        found.map_err(|outage| failed(Cause::at(address, outage)))
    }

    async fn join(
        &self,
        address: IpAddr,
        fingerprint: Option<&str>,
        insecure: bool,
        config: &Config,
    ) -> Result<String, StepError> {
        if self
            .talos
            .read(Some(&address.to_string()), |node| async move { boot_state(&node).await })
            .await
            .is_ok()
        {
            return Ok("the machine already has this cluster's config".into());
        }
        let mut connected = Err(waiting("there is no port to try"));
        for port in self.talos.ports_of(&address.to_string()).await.map_err(waiting)? {
            if connected.is_err() {
                connected = maintenance::connect((address, port).into()).await.map_err(|error| {
                    waiting(format!(
                        "no machine in maintenance mode answers on port {port}: {}",
                        root_cause(&error)
                    ))
                });
            }
        }
        let (machine, met) = connected?;
        let met = met.ok_or_else(|| waiting("the machine showed no certificate"))?;
        match fingerprint {
            Some(wanted) if wanted != met => {
                let why = format!(
                    "the machine has another fingerprint, {met}, so nothing was sent. The fingerprint changes with every boot"
                );
                return Err(refused(why));
            }
            None if !insecure => {
                return Err(refused(format!(
                    "the machine has the fingerprint {met}, and {UNCHECKED_MACHINE}"
                )));
            }
            _ => {}
        }
        // Only install media from Talos 1.13 tell their version. Older ones name the same cause when they reject the config.
        if let Some(talos) = machine.version().await.ok().and_then(|reply| reply.version?.tag.parse().ok())
            && let Some(kubernetes) = config.image(Component::Kubelet).and_then(version_of)
            && let Err(refusal @ Refusal::KubernetesUnsupported { .. }) =
                path::supports(&talos, &kubernetes, &Default::default())
        {
            return Err(refused(format!("{refusal}, so nothing was sent. Boot it from other install media")));
        }
        // AUTO is the one mode that every release takes here.
        match machine.apply(config.to_yaml(), Mode::Auto, None).await {
            Ok(()) => Ok(format!("the machine with the fingerprint {met} took its config")),
            Err(error) if error.message().contains("to be used with Talos") => Err(refused(format!(
                "the Talos on its install media does not support the cluster's Kubernetes. Boot it from other media. It says: {}",
                config.redact(error.message())
            ))),
            Err(error) if error.is_refusal() => {
                Err(refused(format!("Talos rejected the config: {}", config.redact(error.message()))))
            }
            Err(_) => {
                Err(waiting("the machine does not accept a config. Check that it is in maintenance mode"))
            }
        }
    }

    /// A backup is read until that has worked once. A patch is watched.
    pub async fn keep_fetching(&self, input: &ConfigInput, offer: impl Fn(SuppliedConfig)) {
        match input {
            ConfigInput::Backup { store, name } => {
                let mut backoff = Backoff::new(REREAD_EVERY, Duration::from_secs(60));
                loop {
                    let configs = self
                        .saved_configs(store, name)
                        .await
                        .map_err(|error| Cause::from(error).into())
                        .and_then(|sources| DeclaredConfig::parse(&sources));
                    let is_read = configs.is_ok();
                    offer(SuppliedConfig::new(configs));
                    if is_read {
                        return;
                    }
                    backoff.wait().await;
                }
            }
            ConfigInput::Patch(source) => {
                let place = self.host.resolve(&self.cluster, source, "patch");
                let (mut offered, mut last, mut changed) = (None, None, Instant::now());
                loop {
                    let read = place.read().await.map_err(Cause::from);
                    let is_unchanged = last.replace(read.clone()).as_ref() == Some(&read);
                    if !is_unchanged {
                        changed = Instant::now();
                    }
                    // An edit counts once the file has held still, as one of the cluster file does.
                    let is_due = is_unchanged && (offered.is_none() || changed.elapsed() >= HOLD_STILL);
                    if is_due && offered.as_ref() != Some(&read) && !is_being_written(&place).await {
                        offered = Some(read.clone());
                        let origin = place.to_string();
                        offer(SuppliedConfig::new(
                            read.map_err(Into::into)
                                .and_then(|bytes| DeclaredConfig::of_patch(ConfigSource { origin, bytes })),
                        ));
                    }
                    tokio::time::sleep(REREAD_EVERY / 10).await;
                }
            }
        }
    }
}

async fn is_being_written(place: &crate::clients::credentials::Credentials) -> bool {
    let Some(path) = place.file() else { return false };
    without_stalling(path, |path| Ok(find_writer(&[path.to_owned()]).is_some())).await.unwrap_or(false)
}
