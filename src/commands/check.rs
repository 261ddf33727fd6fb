use std::{collections::BTreeMap, path::Path};

use driftlog_engine::spec::Declaration;
use driftlog_handlers::standalone::ClusterFile;
use serde::Serialize;

use crate::{exit::Outcome, output::Format};

#[derive(Serialize)]
struct Checked<'a> {
    ok: bool,
    /// Each cluster's refusals.
    clusters: BTreeMap<&'a str, Vec<String>>,
}

pub fn check(file: &Path, older: Option<&Path>, format: Format) -> Outcome {
    let (file, older) = (ClusterFile::read(file)?, older.map(ClusterFile::read).transpose()?);
    file.check_configs()?;
    let refusals = |(name, declaration): (&String, &Declaration)| {
        declaration
            .refusals(older.as_ref().and_then(|older| older.clusters.get(name)).map(|older| &older.spec))
    };
    let clusters: BTreeMap<_, _> =
        file.clusters.iter().map(|cluster| (cluster.0.as_str(), refusals(cluster))).collect();
    let checked = Checked { ok: clusters.values().all(Vec::is_empty), clusters };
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
        checked.clusters.iter().map(line).collect()
    })?;
    Ok(checked.ok.into())
}
