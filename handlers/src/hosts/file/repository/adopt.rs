//! Writes a node's live values into the file that is its own patch.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    config::{Change, Slot, is_encrypted, unpack},
    decide::{Audience, ConfigTexts},
    model::{Role, list},
    report::{NodeConfig, NodeConfigError, OwnPatch},
    spec::{PatchSource, Selector},
};
use serde::Serialize;

use super::{
    Repository,
    live::{InspectError, Inspection},
};
use crate::{
    config_folder, config_patches,
    files::{read_regular, replace_file, resolve, write_private},
    sops::{self, SopsError},
};

#[derive(Debug, thiserror::Error)]
pub enum AdoptError {
    #[error(transparent)]
    Inspect(#[from] InspectError),
    #[error(
        "{0} has no patch file of its own. Add `- path: nodes/{{node}}.yaml` at the end of machineConfig.patches"
    )]
    NoPatch(String),
    #[error("its own patch is in {0}, which is not a file that can be edited")]
    NotAFile(String),
    #[error("{path}: {source}")]
    Patch { path: PathBuf, source: NodeConfigError },
    #[error(
        "these values may be secret, and {path} is not fully encrypted: {}. Nothing is written. Choose other paths with \
         --path, encrypt the file with sops, or write them by hand", list(.secrets)
    )]
    Secrets { path: PathBuf, secrets: Vec<String> },
    #[error("{path}: {source}")]
    Sops { path: PathBuf, source: SopsError },
    #[error("{path}: {source}")]
    File { path: PathBuf, source: io::Error },
}

#[derive(Default, Serialize)]
pub struct Adoption {
    /// `None` if nothing differs.
    pub file: Option<PathBuf>,
    /// From what was declared to what is declared now.
    pub changes: Vec<Change>,
}

/// A file that could take the values, or why it cannot be edited.
type Candidate = Result<(OwnPatch, PathBuf), AdoptError>;

impl Repository {
    pub async fn adopt(&self, cluster: &str, node: &str, paths: &[String]) -> Result<Adoption, AdoptError> {
        let Inspection { found, texts, .. } = self.inspect(cluster, node, None, false).await?;
        let listed = self.listed_patch(cluster, node, found.role(), &texts);
        let mut refusal = None;
        // The listed patches are the ones in Git. The file in `nodes/` is over them, and may be encrypted.
        for candidate in listed.into_iter().chain(self.patch_in_nodes(cluster, node, &texts)) {
            let written = match candidate {
                Ok((own, path)) => Self::write_adopted(&found, &texts, own, path, paths).await,
                Err(error) => Err(error),
            };
            match written {
                Err(
                    error @ (AdoptError::Patch { .. } | AdoptError::Secrets { .. } | AdoptError::NotAFile(_)),
                ) => {
                    refusal.get_or_insert(error);
                }
                ended => return ended,
            }
        }
        Err(refusal.unwrap_or_else(|| AdoptError::NoPatch(node.to_owned())))
    }

    async fn write_adopted(
        found: &NodeConfig,
        texts: &ConfigTexts,
        own: OwnPatch,
        path: PathBuf,
        paths: &[String],
    ) -> Result<Adoption, AdoptError> {
        let adopted = found
            .adopt(texts, own, paths)
            .map_err(|source| AdoptError::Patch { path: path.clone(), source })?;
        let Some((adopted, changes)) = adopted else { return Ok(Adoption::default()) };
        let failed = |source| AdoptError::File { path: path.clone(), source };
        let old = path.exists().then(|| read_regular(&path)).transpose().map_err(failed)?;
        if !adopted.secrets.is_empty() && !old.as_deref().is_some_and(sops::is_fully_encrypted) {
            return Err(AdoptError::Secrets { path, secrets: adopted.secrets });
        }
        let Some(old) = old else {
            // The name promises that it is encrypted.
            if path.to_string_lossy().contains(".sops.") {
                let new = sops::encrypt(&path, adopted.text.as_bytes(), sops::EVERYTHING).await;
                write_private(&path, &new.map_err(|source| AdoptError::Sops { path: path.clone(), source })?)
                    .map_err(failed)?;
            } else {
                write_private(&path, adopted.text.as_bytes()).map_err(failed)?;
            }
            return Ok(Adoption { file: Some(path), changes });
        };
        let sops_failed = |source| AdoptError::Sops { path: path.clone(), source };
        let plain = sops::decrypt(old.clone()).await.map_err(sops_failed)?;
        if unpack(&plain).is_ok_and(|unpacked| *unpacked != *plain) {
            return Err(AdoptError::NotAFile(format!("the gzipped {}", path.display())));
        }
        // The edit was made to the file as it was before the cluster was read.
        if texts.sources().all(|source| source.bytes != plain) {
            return Err(failed(io::Error::other("someone has just changed it")));
        }
        let new = match is_encrypted(&old) {
            true => sops::edit(&old, adopted.text.as_bytes()).await.map_err(sops_failed)?,
            false => adopted.text.into_bytes(),
        };
        replace_file(&path, &old, &new).map_err(failed)?;
        Ok(Adoption { file: Some(path), changes })
    }

    fn patch_in_nodes(&self, cluster: &str, node: &str, texts: &ConfigTexts) -> Option<Candidate> {
        let (source, slot) = (&self.clusters[cluster].spec.machine_config, Slot::Node(node.to_owned()));
        let path = match texts.slots.get(&slot).filter(|_| source.command.is_empty()) {
            Some(own) => self.file_of(&own.origin),
            None => {
                Ok(resolve(self.folder(cluster), source.path.as_ref()?).join(config_folder::file_name(&slot)))
            }
        };
        Some(path.map(|path| (OwnPatch::Slot, path)))
    }

    /// The last listed patch that is only for this node, or else the place where a new one would be read.
    fn listed_patch(&self, cluster: &str, node: &str, role: Role, texts: &ConfigTexts) -> Option<Candidate> {
        let (source, folder) = (&self.clusters[cluster].spec.machine_config, self.folder(cluster));
        let is_own = |Audience { selector, node: named, role: only }: &Audience| {
            let by_name = Selector { names: vec![node.to_owned()], ..Selector::default() };
            only.is_none_or(|only| only == role)
                && (*selector == by_name
                    || (named.as_deref() == Some(node) && *selector == Selector::default()))
        };
        let patches = texts.patches.as_deref().unwrap_or_default();
        if let Some(position) = patches.iter().rposition(|patch| is_own(&patch.audience)) {
            return Some(
                self.file_of(&patches[position].source.origin).map(|path| (OwnPatch::Listed(position), path)),
            );
        }
        let sources = source.patches.as_deref().unwrap_or_default();
        let is_per_node = |source: &PatchSource| {
            source.selector.is_none() && source.path.iter().any(|path| path.contains(PatchSource::NODE))
        };
        if let Some(entry) = sources.iter().rposition(is_per_node) {
            let places = config_patches::places(folder, sources).unwrap_or_default();
            let before = sources.iter().zip(&places).take(entry + 1);
            let before = before
                .filter_map(|(source, places)| self.patches_of(source, places, &mut BTreeMap::new()).ok());
            let pattern = sources[entry].path.clone().unwrap_or_default();
            let path = resolve(
                folder,
                &pattern.replace(PatchSource::NODE, node).replace(PatchSource::ROLE, &role.to_string()),
            );
            let is_a_file = [".yaml", ".yml"].iter().any(|ending| pattern.ends_with(ending));
            let path = if is_a_file { path } else { path.join("adopted.yaml") };
            return Some(Ok((OwnPatch::New(before.map(|patches| patches.len()).sum()), path)));
        }
        None
    }

    /// A key of a generated ConfigMap or Secret has a file too.
    fn file_of(&self, origin: &str) -> Result<PathBuf, AdoptError> {
        let generated = self.objects().flat_map(|found| {
            found.key_files.iter().map(move |(key, file)| (&found.stand_in.object, key, file))
        });
        let mut generated = generated.filter(|(object, key, _)| {
            [object.to_string(), format!("{object}, key {key}")].iter().any(|name| name == origin)
        });
        let file = generated.next().map_or(Path::new(origin), |(_, _, file)| file);
        if file.is_file() { Ok(file.to_owned()) } else { Err(AdoptError::NotAFile(origin.to_owned())) }
    }
}
