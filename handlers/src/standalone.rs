//! The daemon on a cluster file: specs come from the file, and steps run in the daemon's own tasks.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use driftlog_engine::{
    DeletionStage, Report, TalosStep,
    spec::{ClusterSpec, Declaration, FileError, Source, parse_file},
};
use driftlog_store::Log;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::Server,
    credentials::{Access, Credentials, read_bounded},
    daemon::{Daemon, Declared, Host, Input, OwnPod},
    executor, local_user, now,
    talos::{TalosClient, Talosconfig},
};

/// The file is read, not watched: editors, Git and mounted ConfigMaps all replace it in different ways.
const REREAD_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("{path}: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{path}: {source}")]
    Invalid { path: PathBuf, source: FileError },
    #[error("TalosCluster {cluster}: spec.{field}: {why}")]
    Credentials { cluster: String, field: &'static str, why: String },
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] driftlog_store::Error),
    #[error("cannot listen for commands in {log}: {source}")]
    Listen { log: PathBuf, source: io::Error },
}

pub struct ClusterFile {
    path: PathBuf,
    bytes: Vec<u8>,
    pub clusters: BTreeMap<String, Declaration>,
}

/// The daemon's companions, which end when this is dropped.
pub struct Attached {
    _server: Server,
    _rereading: AbortOnDropHandle<()>,
}

impl ClusterFile {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let bytes =
            read_bounded(path).map_err(|source| InputError::Read { path: path.to_owned(), source })?;
        let clusters =
            parse_file(&bytes).map_err(|source| InputError::Invalid { path: path.to_owned(), source })?;
        Ok(Self { path: path.to_owned(), bytes, clusters })
    }

    pub fn host(&self) -> Arc<dyn Host> {
        Arc::new(Local { folder: self.path.with_file_name("") })
    }

    /// Finds at the start what would otherwise only make the daemon wait.
    pub async fn check_credentials(&self) -> Result<(), InputError> {
        for (cluster, declaration) in &self.clusters {
            let Access { talos, kubernetes } = self.host().access(cluster, &declaration.spec);
            let refuse = |field| {
                move |outage: driftlog_engine::Outage| InputError::Credentials {
                    cluster: cluster.clone(),
                    field,
                    why: outage.to_string(),
                }
            };
            let parsed = talos
                .read()
                .await
                .and_then(|bytes| Talosconfig::parse(&bytes).map_err(|why| talos.unusable(why)));
            parsed.map_err(refuse("talosconfig"))?;
            if let Some(kubernetes) = kubernetes {
                kubernetes.read().await.map_err(refuse("kubeconfig"))?;
            }
        }
        Ok(())
    }

    pub fn start(self, log: &Path) -> Result<(Daemon, Attached), StartError> {
        let daemon = Daemon::new(Log::open(log, now())?, self.host());
        let server = Server::listen(log, daemon.sender())
            .map_err(|source| StartError::Listen { log: log.to_owned(), source })?;
        _ = daemon.sender().send(declared(self.clusters));
        let rereading = tokio::spawn(reread(self.path, self.bytes, daemon.sender()));
        Ok((daemon, Attached { _server: server, _rereading: AbortOnDropHandle::new(rereading) }))
    }
}

/// A file that people type, in any encoding that a cluster file may have.
pub fn read_text(path: &Path) -> Result<String, String> {
    let bytes = read_bounded(path).map_err(|error| error.to_string())?;
    driftlog_engine::yaml::text(&bytes).map(Into::into).map_err(|error| error.to_string())
}

fn declared(clusters: BTreeMap<String, Declaration>) -> Input {
    let declared = |declaration| Declared {
        declaration: Some(declaration),
        by: local_user(),
        authors: BTreeMap::new(),
        anchor: None,
    };
    Input::DeclaredOnly(
        clusters.into_iter().map(|(name, declaration)| (name, declared(declaration))).collect(),
    )
}

async fn reread(path: PathBuf, bytes: Vec<u8>, daemon: mpsc::UnboundedSender<Input>) {
    // A pipe can be read only once.
    if !path.is_file() {
        return;
    }
    let mut used = Some(bytes);
    let mut last = used.clone();
    loop {
        tokio::time::sleep(REREAD_EVERY).await;
        let current = read_bounded(&path).ok();
        // A file that is being written can look valid and lack a cluster, so it must first hold still.
        if current == last && current != used {
            used.clone_from(&current);
            _ = daemon.send(match ClusterFile::read(&path) {
                Ok(file) if Some(&file.bytes) != current.as_ref() => {
                    used = None;
                    continue;
                }
                Ok(file) => declared(file.clusters),
                Err(error) => {
                    tracing::error!("{error}. Going on with the file as it was last read");
                    Input::Unreadable(error.to_string())
                }
            });
        }
        last = current;
    }
}

struct Local {
    folder: PathBuf,
}

impl Host for Local {
    fn access(&self, _: &str, spec: &ClusterSpec) -> Access {
        let file = |source: &Source| {
            let Some(path) = &source.path else {
                return Credentials::Refused("a secretRef works only in the operator; give a path".into());
            };
            let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            Credentials::File(in_home.unwrap_or_else(|| self.folder.join(path)))
        };
        Access {
            talos: spec.talosconfig.as_ref().map_or_else(Credentials::default_talosconfig, file),
            kubernetes: spec.kubeconfig.as_ref().map(file),
        }
    }

    fn own_pod(&self) -> Option<OwnPod> {
        OwnPod::from_env()
    }

    fn run_step<'a>(
        &'a self,
        _: &'a str,
        step: &'a TalosStep,
        talos: &'a TalosClient,
        progress: &'a (dyn Fn(Report) + Sync),
    ) -> BoxFuture<'a, Report> {
        Box::pin(executor::run(talos, step, progress))
    }

    /// This daemon makes no Jobs and no Secrets.
    fn clean_up<'a>(&'a self, _: &'a str, _: DeletionStage) -> BoxFuture<'a, ()> {
        Box::pin(std::future::ready(()))
    }
}
