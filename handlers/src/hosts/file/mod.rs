//! The daemon on a cluster file: specs come from the file, and steps run in the daemon's own tasks.

mod configs;
mod hook;
mod host;
mod import;
mod repository;
mod reread;
pub mod revision;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{
    config::OwnershipKey,
    decide::DeclaredConfig,
    model::Cause,
    runtime::{Files, OperatorOnly},
    spec::{ClusterSpec, Declaration, Documents, FileError, parse_file},
};
use driftlog_store::Log;
use host::FileHost;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    clients::{credentials::Access, talos::Talosconfig},
    daemon::{Daemon, Host, OWNERSHIP_KEY_FILE, ownership_key},
    files::{find_writer, read_bounded},
    now,
    server::{self, ServerSettings, Servers},
};

pub(crate) use import::probe_undeclared;
pub use import::{ImportError, current_context, import};
pub use repository::{AdoptError, Adoption, InspectError, PlainConfigs, Repository};

/// How long a command waits at its start for a file that is still being written.
const WAIT_FOR_WRITER: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("{path}: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{path}: {source}")]
    Invalid { path: PathBuf, source: FileError },
    #[error("TalosCluster {cluster}: spec.{field}: {source}")]
    Field { cluster: String, field: String, source: Cause },
    /// Says which program is still writing which file.
    #[error("{0}")]
    Unfinished(String),
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] driftlog_store::Error),
    #[error(transparent)]
    Server(#[from] server::Error),
    #[error("the key in the log's folder: {0}")]
    Key(#[from] io::Error),
}

fn field_error(cluster: &str, field: &str, source: impl Into<Cause>) -> InputError {
    InputError::Field { cluster: cluster.into(), field: field.into(), source: source.into() }
}

pub struct ClusterFile {
    path: PathBuf,
    bytes: Vec<u8>,
    is_pipe: bool,
    files: Files,
    /// Each cluster, with the versions that it has once the file's FleetRollouts are complete.
    pub clusters: BTreeMap<String, Declaration>,
}

/// The tasks that run beside the daemon. They stop when this is dropped.
pub struct Background {
    pub servers: Servers,
    _rereading: AbortOnDropHandle<()>,
}

impl ClusterFile {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let bytes =
            read_bounded(path).map_err(|source| InputError::Read { path: path.to_owned(), source })?;
        let (mut documents, folder) = (parse(path, &bytes)?, path.with_file_name(""));
        let sources = configs::sources(&documents).into_iter();
        let schematics = configs::resolve_schematics(&folder, &mut documents)
            .map_err(|source| InputError::Invalid { path: path.to_owned(), source })?;
        let configs = sources.map(|(cluster, source)| (cluster, configs::read(&folder, &source))).collect();
        Ok(Self {
            path: path.to_owned(),
            bytes,
            is_pipe: !path.is_file(),
            clusters: documents.after_rollouts(),
            files: Files { documents, configs, schematics },
        })
    }

    /// For a command that acts on what it reads. It waits until no program is writing any of the files.
    pub fn read_whole(path: &Path) -> Result<Self, InputError> {
        let (began, mut earlier) = (Instant::now(), None);
        loop {
            let file = Self::read(path);
            let paths =
                file.as_ref().map_or_else(|_| vec![path.to_owned()], |file| files_of(path, &file.files));
            if path.exists() && !path.is_file() {
                return file;
            }
            // A writer may have finished just after the files were read, so two reads must agree.
            let read = Some(file.as_ref().map(|file| file.files.clone()).map_err(ToString::to_string));
            let has_held_still = std::mem::replace(&mut earlier, read) == earlier;
            match find_writer(&paths) {
                None if has_held_still => return file,
                None => {}
                Some(writer) if began.elapsed() > WAIT_FOR_WRITER => {
                    return Err(InputError::Unfinished(writer));
                }
                Some(_) => {
                    earlier = None;
                    std::thread::sleep(Duration::from_millis(100));
                }
            }
        }
    }

    pub fn documents(&self) -> &Documents {
        &self.files.documents
    }

    fn host(&self) -> Arc<dyn Host> {
        Arc::new(FileHost::new(self.path.with_file_name(""), None))
    }

    /// Refuses unusable credentials and configs at the start. A running daemon would only wait for them.
    pub async fn check_runnable(&self) -> Result<(), InputError> {
        // Parsing the configs is most of a large fleet's start, so it is spread over the runtime's threads.
        let config_checks = Vec::from_iter(
            self.files
                .configs
                .clone()
                .into_iter()
                .map(|(cluster, texts)| tokio::spawn(async move { check_configs(&cluster, texts) })),
        );
        for (cluster, Declaration { spec, .. }) in &self.clusters {
            check_credentials(&*self.host(), cluster, spec).await?;
        }
        refuse_operator_fields(&self.files.documents)?;
        for check in config_checks {
            check.await.expect("checking a config does not panic")?;
        }
        Ok(())
    }

    pub fn start(self, log: &Path, settings: ServerSettings) -> Result<(Daemon, Background), StartError> {
        let opened = Log::open(log, now())?;
        // A log inside a Git checkout works without this, so a failure is no reason to stop.
        _ = crate::files::keep_out_of_git(log, &[&format!("/{OWNERSHIP_KEY_FILE}"), "/sled*/", "/index/"]);
        let mut daemon = Daemon::new(opened, ownership_key(log)?, self.host());
        let servers = Servers::open(&mut daemon, log, settings)?;
        let rereading = tokio::spawn(reread::follow(self, daemon.handle()));
        Ok((daemon, Background { servers, _rereading: AbortOnDropHandle::new(rereading) }))
    }
}

/// What needs a key or a command is left out.
fn check_configs(cluster: &str, texts: configs::Configs) -> Result<(), InputError> {
    let parsed =
        texts.and_then(|texts| Ok(DeclaredConfig::of_texts(&texts.plain_part(), &OwnershipKey::default())?));
    parsed.map(drop).map_err(|why| field_error(cluster, "machineConfig", why))
}

async fn check_credentials(host: &dyn Host, cluster: &str, spec: &ClusterSpec) -> Result<(), InputError> {
    let Access { talos, kubernetes } = host.access(cluster, spec);
    let parsed =
        talos.read().await.and_then(|bytes| Talosconfig::parse(&bytes).map_err(|why| talos.unusable(why)));
    parsed.map_err(|why| field_error(cluster, "talosconfig", why))?;
    if let Some(kubernetes) = kubernetes {
        kubernetes.read().await.map_err(|why| field_error(cluster, "kubeconfig", why))?;
    }
    Ok(())
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Documents, InputError> {
    parse_file(bytes).map_err(|source| InputError::Invalid { path: path.to_owned(), source })
}

fn parse_runnable(path: &Path, bytes: &[u8]) -> Result<Documents, InputError> {
    let documents = parse(path, bytes)?;
    refuse_operator_fields(&documents).map(|()| documents)
}

fn refuse_operator_fields(documents: &Documents) -> Result<(), InputError> {
    documents.clusters.iter().try_for_each(|(cluster, Declaration { spec, .. })| {
        OperatorOnly::find(spec).map_or(Ok(()), |(field, why)| Err(field_error(cluster, &field, why)))
    })
}

/// The cluster file and each machine config.
fn files_of(file: &Path, files: &Files) -> Vec<PathBuf> {
    let configs = files.configs.values().flatten().flat_map(|texts| texts.sources());
    let specs = files.documents.clusters.values().map(|cluster| &cluster.spec);
    let schematics =
        specs.flat_map(|spec| spec.schematic_sources().filter_map(|(_, source)| source.path.as_ref()));
    let schematics = schematics.map(|path| crate::files::resolve(&file.with_file_name(""), path));
    [file.to_owned()]
        .into_iter()
        .chain(schematics)
        .chain(configs.map(|source| PathBuf::from(&source.origin)))
        .collect()
}
