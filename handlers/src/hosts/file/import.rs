//! One look at a cluster that nothing declares yet.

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

use super::host::Local;
use crate::{
    clients::{credentials::Credentials, talos::Talosconfig},
    daemon::{ClusterRuntime, look_once},
    files::read_bounded,
};

/// A talosconfig without its other contexts, which hold the keys to other clusters.
pub fn current_context(talosconfig: &Path) -> Result<String, String> {
    Talosconfig::current_context(
        &read_bounded(talosconfig).map_err(|error| format!("{}: {error}", talosconfig.display()))?,
    )
}

/// Reads a live cluster. Gives the talosconfig that it used, and what it found.
pub async fn import(talosconfig: Option<&Path>) -> Result<(PathBuf, Imported), String> {
    let (path, state, link) = look_at(talosconfig, None).await?;
    let imported = driftlog_engine::report::import(&state, "", &link.readings);
    if imported.nodes.is_empty() {
        let reasons = imported.missing.iter().take(3).map(|(node, why)| format!("; {node}: {why}"));
        return Err(format!("no node's config can be read{}", String::from_iter(reasons)));
    }
    Ok((path, imported))
}

/// One look at a cluster that nothing declares. The state has it under the empty name.
pub(crate) async fn look_at(
    talosconfig: Option<&Path>,
    kubernetes: Option<Credentials>,
) -> Result<(PathBuf, State, ClusterRuntime), String> {
    let path = talosconfig.map_or_else(crate::clients::credentials::default_talosconfig, Path::to_owned);
    let path = std::path::absolute(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let source = SecretSource { path: Some(path.to_string_lossy().into_owned()), secret_ref: None };
    let declaration = Declaration {
        spec: ClusterSpec { talosconfig: Some(source), ..ClusterSpec::default() },
        operations: BTreeMap::new(),
    };
    let (state, link) =
        look_once(Arc::new(Local::new(PathBuf::new(), kubernetes)), "", &declaration, &None).await?;
    Ok((path, state, link))
}
