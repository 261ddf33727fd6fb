//! Finds the documents that Flux would apply from some files and folders.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    model::{clip, yaml},
    spec::{DataObject, Labels, Manifest, StandIn},
};
use serde::Deserialize;

use super::super::InputError;
use crate::{
    config_folder::entries,
    files::{read_bounded, read_regular},
};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const MAX_DEPTH: usize = 16;

/// Fields of a kustomization that change nothing that driftlog reads.
const WITHOUT_EFFECT: [&str; 6] =
    ["apiVersion", "kind", "metadata", "namespace", "commonAnnotations", "images"];

#[derive(Default)]
pub(super) struct Sources {
    pub manifests: Vec<(PathBuf, Manifest)>,
    pub objects: Vec<Found>,
    /// What Flux would use, and driftlog does not.
    pub unchecked: Vec<String>,
    visited: BTreeSet<PathBuf>,
}

pub(super) struct Found {
    pub stand_in: StandIn,
    /// The file that declares it, or generates it.
    pub file: PathBuf,
    /// For a generated object, the file that each key comes from.
    pub key_files: BTreeMap<String, PathBuf>,
    /// Kustomize gives it another name, and does not change a reference in a TalosCluster to match.
    pub is_renamed: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Kustomization {
    resources: Option<Vec<String>>,
    config_map_generator: Option<Vec<Generator>>,
    secret_generator: Option<Vec<Generator>>,
    generator_options: Option<GeneratorOptions>,
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Generator {
    name: String,
    files: Vec<String>,
    literals: Vec<String>,
    options: GeneratorOptions,
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct GeneratorOptions {
    labels: Labels,
    disable_name_suffix_hash: bool,
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> InputError {
    |source| InputError::Read { path: path.to_owned(), source }
}

fn invalid(path: &Path) -> impl FnOnce(yaml::YamlError) -> InputError {
    |error| InputError::Invalid { path: path.to_owned(), source: error.into() }
}

impl Sources {
    pub fn read(paths: &[PathBuf]) -> Result<Self, InputError> {
        let mut sources = Self::default();
        paths.iter().try_for_each(|path| sources.add(path, true, 0)).map(|()| sources)
    }

    /// `is_named` if a person or a kustomization names this very path.
    fn add(&mut self, path: &Path, is_named: bool, depth: usize) -> Result<(), InputError> {
        if !self.visited.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return Ok(());
        }
        if depth > MAX_DEPTH {
            return Err(unreadable(path)(io::Error::other(format!(
                "nested deeper than the limit of {MAX_DEPTH} folders"
            ))));
        }
        if !path.is_dir() {
            let is_kustomization = KUSTOMIZATIONS.iter().any(|name| path.ends_with(name));
            return if is_kustomization {
                self.add_kustomization(path, depth)
            } else {
                self.add_file(path, is_named)
            };
        }
        if let Some(file) = KUSTOMIZATIONS.iter().map(|name| path.join(name)).find(|file| file.is_file()) {
            return self.add(&file, true, depth);
        }
        for (name, path) in entries(path).map_err(unreadable(path))? {
            if path.is_dir() || name.ends_with(".yaml") || name.ends_with(".yml") {
                self.add(&path, false, depth + 1)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, is_named: bool) -> Result<(), InputError> {
        let bytes =
            if is_named { read_bounded(path) } else { read_regular(path) }.map_err(unreadable(path))?;
        let mut manifest = Manifest::read(&bytes, is_named).map_err(invalid(path))?;
        for stand_in in std::mem::take(&mut manifest.objects) {
            self.objects.push(Found {
                stand_in,
                file: path.to_owned(),
                key_files: BTreeMap::new(),
                is_renamed: false,
            });
        }
        self.manifests.push((path.to_owned(), manifest));
        Ok(())
    }

    fn add_kustomization(&mut self, file: &Path, depth: usize) -> Result<(), InputError> {
        let bytes = read_regular(file).map_err(unreadable(file))?;
        let found: Kustomization =
            yaml::secret_documents(&bytes).map_err(invalid(file))?.pop().unwrap_or_default();
        let (folder, shared) = (file.with_file_name(""), found.generator_options.unwrap_or_default());
        let mut unused = Vec::from_iter(
            found.others.keys().filter(|field| !WITHOUT_EFFECT.contains(&field.as_str())).cloned(),
        );
        for resource in found.resources.into_iter().flatten() {
            if resource.contains("://") || resource.starts_with("github.com/") {
                unused.push("a remote resource".into());
            } else {
                self.add(&folder.join(resource), true, depth + 1)?;
            }
        }
        let config_maps = found
            .config_map_generator
            .into_iter()
            .flatten()
            .map(|one| (DataObject::ConfigMap(one.name.clone()), one));
        let secrets = found
            .secret_generator
            .into_iter()
            .flatten()
            .map(|one| (DataObject::Secret(one.name.clone()), one));
        for (object, generator) in config_maps.chain(secrets) {
            let others =
                generator.others.keys().filter(|field| !["namespace", "type"].contains(&field.as_str()));
            unused.extend(others.map(|field| format!("{field} for {object}")));
            let literals = generator.literals.iter().filter_map(|literal| literal.split_once('='));
            let mut entries =
                BTreeMap::from_iter(literals.map(|(key, value)| (key.to_owned(), value.into())));
            let mut key_files = BTreeMap::new();
            for given in &generator.files {
                let (key, path) =
                    given.split_once('=').unwrap_or((given.rsplit('/').next().unwrap_or(given), given));
                let path = folder.join(path);
                entries.insert(key.to_owned(), read_regular(&path).map_err(unreadable(&path))?);
                key_files.insert(key.to_owned(), path);
            }
            // `configurations` can teach kustomize where the references are.
            let keeps_name = shared.disable_name_suffix_hash || generator.options.disable_name_suffix_hash;
            let is_renamed = !keeps_name && !found.others.contains_key("configurations");
            let labels = shared.labels.clone().into_iter().chain(generator.options.labels).collect();
            let stand_in = StandIn { object, labels, entries: Ok(entries), is_encrypted: false };
            self.objects.push(Found { stand_in, file: file.to_owned(), key_files, is_renamed });
        }
        if !unused.is_empty() {
            let what = format!(
                "{}: {}. Pipe `kustomize build` into `-f /dev/stdin` to check that too",
                file.display(),
                unused.join(", ")
            );
            self.unchecked.push(clip(&what));
        }
        Ok(())
    }
}
