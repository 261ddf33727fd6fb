//! Reads a cluster that nothing declares yet, for `import` and `register`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use driftlog_engine::{
    report::Imported,
    spec::{ClusterSpec, Declaration, SecretSource},
    state::State,
};

use super::host::FileHost;
use crate::{
    clients::{credentials::Credentials, talos::Talosconfig},
    daemon::{ClusterRuntime, DryRunError, probe},
    files::read_bounded,
};

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{path}: {source}")]
    Read { path: PathBuf, source: std::io::Error },
    #[error("there is no talosconfig at {0}. Name yours with --talosconfig")]
    NoTalosconfig(PathBuf),
    #[error(transparent)]
    Talosconfig(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Probe(#[from] DryRunError),
    /// With the reason for each node.
    #[error("no node's config can be read{}", String::from_iter(.0.iter().take(3).map(|(node, why)| format!("; {node}: {why}"))))]
    NoConfigs(BTreeMap<String, String>),
}

/// A talosconfig without its other contexts, which hold the keys to other clusters.
pub async fn current_context(path: &Path) -> Result<String, ImportError> {
    let bytes = read_bounded(path).map_err(|source| ImportError::Read { path: path.into(), source })?;
    let bytes = crate::sops::decrypt(bytes).await.map_err(|why| ImportError::Talosconfig(why.into()))?;
    Talosconfig::current_context(&bytes).map_err(|why| ImportError::Talosconfig(why.into()))
}

/// Reads a live cluster. Returns the talosconfig that it used, and what it found.
pub async fn import(talosconfig: Option<&Path>) -> Result<(PathBuf, Imported), ImportError> {
    let (path, state, runtime) = probe_undeclared(talosconfig, None).await?;
    let imported = driftlog_engine::report::import(&state, "", &runtime.readings);
    if imported.nodes.is_empty() {
        Err(ImportError::NoConfigs(imported.missing))
    } else {
        Ok((path, imported))
    }
}

/// The returned state has the cluster under the empty name.
pub(crate) async fn probe_undeclared(
    talosconfig: Option<&Path>,
    kubernetes: Option<Credentials>,
) -> Result<(PathBuf, State, ClusterRuntime), ImportError> {
    let path = talosconfig.map_or_else(crate::clients::credentials::default_talosconfig, Path::to_owned);
    let path = std::path::absolute(&path).map_err(|source| ImportError::Read { path, source })?;
    if !path.exists() {
        return Err(ImportError::NoTalosconfig(path));
    }
    let source = SecretSource { path: Some(path.to_string_lossy().into_owned()), secret_ref: None };
    let spec = ClusterSpec { talosconfig: Some(source), ..ClusterSpec::default() };
    let host = Arc::new(FileHost::new(PathBuf::new(), kubernetes));
    let (state, runtime) = probe(host, "", &Declaration { spec, operations: BTreeMap::new() }, &None).await?;
    Ok((path, state, runtime))
}
