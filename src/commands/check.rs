//! `driftlog check`: validates a cluster file without contacting a cluster.

use std::{collections::BTreeMap, path::Path};

use driftlog_handlers::hosts::file::ClusterFile;
use serde::Serialize;

use crate::{exit::Outcome, output::Format};

#[derive(Serialize)]
struct Checked<'a> {
    ok: bool,
    /// Each cluster's refusals.
    clusters: BTreeMap<&'a str, Vec<String>>,
    warnings: Vec<String>,
}

pub fn check(file: &Path, older: Option<&Path>, format: Format) -> Outcome {
    let (file, older) = (ClusterFile::read(file)?, older.map(ClusterFile::read).transpose()?);
    let (configs, mut clusters, mut warnings) =
        (file.configs()?, BTreeMap::new(), file.documents().warnings());
    for (name, declaration) in &file.clusters {
        let older = older.as_ref().and_then(|older| older.clusters.get(name));
        let mut refusals = declaration.refusals(older.map(|older| &older.spec));
        if let Some(config) = configs.get(name.as_str()) {
            let (refused_keys, unknown_keys) = config.check_keys(&declaration.spec);
            refusals.extend(refused_keys);
            warnings.extend(unknown_keys.iter().map(|warning| format!("{name}: {warning}")));
        }
        clusters.insert(name.as_str(), refusals);
    }
    let checked = Checked { ok: clusters.values().all(Vec::is_empty), clusters, warnings };
    format.print(&checked, || {
        let line = |(name, refusals): (&&str, &Vec<String>)| {
            let spec = &file.clusters[*name].spec;
            let declared =
                |version: &Option<_>| version.as_ref().map_or("as found".to_owned(), ToString::to_string);
            match refusals.as_slice() {
                [] => format!(
                    "{name}: ok (Talos {}, Kubernetes {})",
                    declared(&spec.talos_version),
                    declared(&spec.kubernetes_version)
                ),
                _ => format!("{name}: refused: {}", refusals.join("; ")),
            }
        };
        let warnings = checked.warnings.iter().map(|warning| format!("warning: {warning}"));
        checked.clusters.iter().map(line).chain(warnings).collect()
    })?;
    Ok(checked.ok.into())
}
