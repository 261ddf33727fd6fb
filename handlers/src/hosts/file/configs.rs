//! Reads the machine configs that a cluster file names.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use driftlog_engine::{
    decide::{ConfigTexts, RenderCommand},
    model::{Cause, Span},
    spec::{Documents, FileError, MachineConfigSource, SchematicSource, Schematics},
};

use crate::{
    config_folder, config_patches,
    files::{read_regular, resolve},
};

const COMMAND_TIMEOUT: Span = Span::seconds(60);

/// A cluster's machine configs, or why they cannot be read.
pub(super) type Configs = Result<Arc<ConfigTexts>, Cause>;

/// By cluster, for those that declare machine configs.
pub(super) fn sources(documents: &Documents) -> BTreeMap<String, MachineConfigSource> {
    let sources = documents.clusters.iter().map(|(name, cluster)| (name, &cluster.spec.machine_config));
    let declared = sources.filter(|(_, source)| source.is_declared());
    declared.map(|(name, source)| (name.clone(), source.clone())).collect()
}

/// The path whose mount the reading depends on.
pub(super) fn first_path(folder: &Path, source: &MachineConfigSource) -> PathBuf {
    let patches = source.patches.iter().flatten().filter_map(|patch| patch.path.as_ref());
    resolve(folder, source.path.iter().chain(patches).next().map_or(".", String::as_str))
}

/// `None` for one in a ConfigMap.
pub(super) fn read_schematic(folder: &Path, source: &SchematicSource) -> Result<Option<Vec<u8>>, Cause> {
    Ok(source.path.as_ref().map(|path| read_regular(&resolve(folder, path))).transpose()?)
}

/// Gives each `schematicFrom` its id, and returns the files.
pub(super) fn resolve_schematics(folder: &Path, documents: &mut Documents) -> Result<Schematics, FileError> {
    let mut all = Schematics::new();
    for (name, cluster) in &mut documents.clusters {
        let resolved = cluster.spec.resolve_schematics(|source| read_schematic(folder, source));
        all.extend(
            resolved
                .map_err(|source| FileError::Spec { document: format!("TalosCluster {name}"), source })?,
        );
    }
    Ok(all)
}

/// Patches in ConfigMaps and Secrets are left out.
pub(super) fn read(folder: &Path, source: &MachineConfigSource) -> Configs {
    let mut texts = ConfigTexts { may_decrypt: true, ..ConfigTexts::default() };
    if let Some(path) = &source.path {
        texts.slots = config_folder::read(&resolve(folder, path))?;
    }
    if let Some((program, arguments)) = source.command.split_first() {
        let folder =
            std::path::absolute(folder.join(".")).map_err(|error| Cause::at(folder.display(), error))?;
        texts.command = Some(RenderCommand {
            program: if program.contains('/') { resolve(&folder, program) } else { program.into() },
            arguments: arguments.to_vec(),
            folder,
            timeout: source.command_timeout.unwrap_or(COMMAND_TIMEOUT),
            shows_errors: false,
        });
    }
    if let Some(sources) = &source.patches {
        let patches = texts.patches.insert(Vec::new());
        for place in config_patches::places(folder, sources)?.into_iter().flatten() {
            patches.extend(place.read()?);
        }
    }
    Ok(Arc::new(texts))
}
