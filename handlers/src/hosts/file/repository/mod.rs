//! What `check`, `plan`, `adopt` and `config render` read: cluster files, or the manifests that Flux would apply.

mod adopt;
mod live;
mod past;
mod sources;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use driftlog_engine::{
    config::{ConfigSource, OwnershipKey, PublicValues, is_encrypted},
    decide::{ConfigTexts, DeclaredConfig, Entries, PatchText},
    model::{Cause, clip, list},
    report::operator::{CLUSTER_LABEL, ClusterSecret, MACHINE_CONFIG_KEY, Meta, read_configs},
    spec::{DataObject, Declaration, Documents, FileError, ParsedFile, PatchSource, Schematics},
};
use sources::{Found, Sources};

use super::{InputError, configs, field_error};
use crate::{config_patches, files::read_regular};

pub use adopt::{AdoptError, Adoption};
pub use live::InspectError;

/// Why the ConfigMaps and Secrets in the files cannot stand in for those of the cluster.
#[derive(Debug, thiserror::Error)]
enum ObjectError {
    #[error("{0} is in both {1} and {2}; keep one")]
    Twice(DataObject, PathBuf, PathBuf),
    #[error(
        "{1}: kustomize adds a hash to the name of {0}, and not to the reference. Set disableNameSuffixHash: true"
    )]
    Renamed(DataObject, PathBuf),
    #[error("{0} is not among these files")]
    Missing(DataObject),
    #[error("it needs {}", list(.0))]
    LeftOut(Vec<String>),
    #[error("the configs are declared both in labelled Secrets and with a path or a command; keep one")]
    TwoSources,
}

pub struct Repository {
    pub documents: Documents,
    /// Each cluster, with the versions that it has once the FleetRollouts are complete.
    pub clusters: BTreeMap<String, Declaration>,
    pub schematics: Schematics,
    /// The folder of the file that declares each cluster.
    folders: BTreeMap<String, PathBuf>,
    sources: Sources,
}

/// A cluster's machine configs, as far as they can be read with no key and no command.
#[derive(Default)]
pub struct PlainConfigs {
    pub declared: Option<DeclaredConfig>,
    /// What was left out, with bytes that change when it does, if there are any.
    pub left_out: BTreeMap<String, Option<Vec<u8>>>,
}

impl Repository {
    pub fn read(paths: &[PathBuf]) -> Result<Self, InputError> {
        let (sources, mut files, mut folders) = (Sources::read(paths)?, Vec::new(), BTreeMap::new());
        for (path, manifest) in &sources.manifests {
            let parsed = ParsedFile::read(manifest.own.as_bytes());
            files.push(parsed.map_err(|source| InputError::Invalid { path: path.clone(), source })?);
            folders.extend(manifest.clusters.iter().map(|name| (name.clone(), path.with_file_name(""))));
        }
        let all = |source: FileError| {
            let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
            InputError::Invalid { path: names.join(", ").into(), source }
        };
        let mut documents = Documents::of_files(files).map_err(all)?;
        let mut repository = Self {
            documents: Documents::default(),
            clusters: BTreeMap::new(),
            schematics: Schematics::new(),
            folders,
            sources,
        };
        for (cluster, Declaration { spec, .. }) in &mut documents.clusters {
            let resolved = spec.resolve_schematics(|source| match source.object() {
                None => configs::read_schematic(repository.folder(cluster), source),
                Some(object) => match repository.find(&object)? {
                    Some(found) => Ok(Some(source.pick(&found.stand_in.entries.clone()?)?)),
                    None => Ok(None),
                },
            });
            let document = format!("TalosCluster {cluster}");
            repository
                .schematics
                .extend(resolved.map_err(|source| all(FileError::Spec { document, source }))?);
        }
        (repository.clusters, repository.documents) = (documents.after_rollouts(), documents);
        Ok(repository)
    }

    fn folder(&self, cluster: &str) -> &Path {
        self.folders.get(cluster).map_or(Path::new(""), PathBuf::as_path)
    }

    /// The objects that stand in for the cluster's. Of an encrypted one and its plain copy, Git has only the first.
    fn objects(&self) -> impl Iterator<Item = &Found> {
        let all = &self.sources.objects;
        let is_a_copy = |found: &Found| {
            let is_original =
                |other: &Found| other.stand_in.object == found.stand_in.object && other.stand_in.is_encrypted;
            !found.stand_in.is_encrypted && all.iter().any(is_original)
        };
        all.iter().filter(move |found| !is_a_copy(found))
    }

    fn find(&self, object: &DataObject) -> Result<Option<&Found>, ObjectError> {
        match Vec::from_iter(self.objects().filter(|found| found.stand_in.object == *object)).as_slice() {
            [one, other, ..] => Err(ObjectError::Twice(object.clone(), one.file.clone(), other.file.clone())),
            [only] if only.is_renamed => Err(ObjectError::Renamed(object.clone(), only.file.clone())),
            found => Ok(found.first().copied()),
        }
    }

    fn labelled_secrets(&self, cluster: &str) -> impl Iterator<Item = (&Found, ClusterSecret)> {
        self.objects().filter_map(move |found| {
            let DataObject::Secret(name) = &found.stand_in.object else { return None };
            let meta = Meta { name: name.clone(), labels: found.stand_in.labels.clone(), ..Meta::default() };
            let machine_config =
                found.stand_in.entries.iter().find_map(|entries| entries.get(MACHINE_CONFIG_KEY)).cloned();
            (meta.labels.get(CLUSTER_LABEL)? == cluster)
                .then_some((found, ClusterSecret { meta, machine_config }))
        })
    }

    /// The entries of an object, or `None` after noting in `left_out` why they cannot be read.
    fn entries<'a>(
        object: &DataObject,
        found: Option<&'a Found>,
        left_out: &mut BTreeMap<String, Option<Vec<u8>>>,
    ) -> Result<Option<&'a Entries>, Cause> {
        match found {
            None => _ = left_out.insert(format!("{object}, which is not among these files"), None),
            Some(found)
                if found.stand_in.is_encrypted
                    && found.stand_in.entries.as_ref().map_or(true, is_ciphertext) =>
            {
                left_out.insert(format!("{object}, which is encrypted"), read_regular(&found.file).ok());
            }
            Some(found) => {
                return found.stand_in.entries.as_ref().map(Some).map_err(|why| why.clone().into());
            }
        }
        Ok(None)
    }

    fn patches_of(
        &self,
        source: &PatchSource,
        places: &[config_patches::Place],
        left_out: &mut BTreeMap<String, Option<Vec<u8>>>,
    ) -> Result<Vec<PatchText>, Cause> {
        let Some(object) = source.object() else {
            return Ok(places
                .iter()
                .map(config_patches::Place::read)
                .collect::<Result<Vec<_>, _>>()?
                .concat());
        };
        let entries = Self::entries(&object, self.find(&object)?, left_out)?;
        Ok(entries.map(|entries| PatchText::of_entries(source, &object, entries)).unwrap_or_default())
    }

    /// `None` if the cluster declares no machine config. Objects that cannot be read go into `left_out`.
    fn texts(
        &self,
        cluster: &str,
        left_out: &mut BTreeMap<String, Option<Vec<u8>>>,
    ) -> Result<Option<ConfigTexts>, Cause> {
        let (source, folder) = (&self.clusters[cluster].spec.machine_config, self.folder(cluster));
        let mut texts = Arc::unwrap_or_clone(configs::read(folder, source)?);
        let mut secrets = Vec::new();
        for (found, secret) in self.labelled_secrets(cluster).filter(|(_, secret)| secret.is_config()) {
            secrets.extend(Self::entries(&found.stand_in.object, Some(found), left_out)?.map(|_| secret));
        }
        if !secrets.is_empty() {
            if source.path.is_some() || texts.command.is_some() {
                return Err(ObjectError::TwoSources.into());
            }
            texts.slots = read_configs(&secrets)?;
        }
        if let Some(sources) =
            source.patches.as_ref().filter(|all| all.iter().any(|one| one.object().is_some()))
        {
            let places = config_patches::places(folder, sources)?;
            let patches =
                sources.iter().zip(&places).map(|(source, places)| self.patches_of(source, places, left_out));
            texts.patches = Some(patches.collect::<Result<Vec<_>, _>>()?.concat());
        }
        if !left_out.is_empty() {
            texts.is_partial = true;
            texts.patches.get_or_insert_default();
        }
        Ok((source.is_declared() || texts.is_partial || !secrets.is_empty()).then_some(texts))
    }

    pub fn plain_configs(&self, cluster: &str) -> Result<PlainConfigs, InputError> {
        let (mut left_out, invalid) =
            (BTreeMap::new(), |why: Cause| field_error(cluster, "machineConfig", why));
        let Some(texts) = self.texts(cluster, &mut left_out).map_err(invalid)? else {
            return Ok(PlainConfigs::default());
        };
        for ConfigSource { origin, bytes } in texts.sources().filter(|source| is_encrypted(&source.bytes)) {
            let name = Path::new(origin).strip_prefix(self.folder(cluster)).unwrap_or(Path::new(origin));
            left_out.insert(clip(&format!("{}, which is encrypted", name.display())), Some(bytes.clone()));
        }
        left_out.extend(
            texts
                .command
                .iter()
                .map(|_| ("what machineConfig.command prints, because no command is run".into(), None)),
        );
        let declared = DeclaredConfig::of_texts(&texts.plain_part(), &OwnershipKey::default())
            .map_err(|why| invalid(why.into()))?;
        Ok(PlainConfigs { declared: Some(declared), left_out })
    }

    /// What these files leave open about a cluster, apart from the texts of its machine configs.
    pub fn unchecked_of(&self, cluster: &str) -> Vec<String> {
        let objects =
            self.clusters[cluster].spec.schematic_sources().filter_map(|(_, source)| source.object());
        let missing = objects.filter(|object| matches!(self.find(object), Ok(None)));
        let mut unchecked = Vec::from_iter(
            missing.map(|object| format!("the schematic in {object}, which is not among these files")),
        );
        let secrets = Vec::from_iter(self.labelled_secrets(cluster).map(|(_, secret)| secret));
        unchecked.extend(secrets.iter().filter_map(|secret| Some(secret.warning()?.message())));
        let source = &self.clusters[cluster].spec.machine_config;
        if !secrets.iter().any(ClusterSecret::is_config) && source.path.is_none() && source.command.is_empty()
        {
            let uses_objects = source.patch_sources().any(|(_, source)| source.object().is_some());
            let (what, where_else) = (
                "the machine config: these files declare",
                "If you keep it in Kubernetes Secrets, give their files with -f too",
            );
            match source.patches {
                None => unchecked.push(format!("{what} none. {where_else}")),
                Some(_) => unchecked.extend(uses_objects.then(|| format!("{what} no base. {where_else}"))),
            }
        }
        unchecked
    }

    /// What was found among the files and is not looked at.
    pub fn unchecked(&self) -> Vec<String> {
        let all_texts =
            self.clusters.keys().filter_map(|cluster| self.texts(cluster, &mut BTreeMap::new()).ok()?);
        let mut used =
            Vec::from_iter(all_texts.flat_map(|texts| {
                Vec::from_iter(texts.sources().map(|source| PathBuf::from(&source.origin)))
            }));
        used.extend(self.sources.objects.iter().flat_map(|found| found.key_files.values().cloned()));
        for (cluster, Declaration { spec, .. }) in &self.clusters {
            let paths = spec.schematic_sources().filter_map(|(_, source)| source.path.as_ref());
            used.extend(paths.map(|path| crate::files::resolve(self.folder(cluster), path)));
        }
        let used = BTreeSet::from_iter(used.iter().filter_map(|path| path.canonicalize().ok()));
        let manifests = || self.sources.manifests.iter();
        let unread = manifests().filter(|(path, manifest)| {
            manifest.has_other_text && path.canonicalize().is_ok_and(|path| !used.contains(&path))
        });
        let unread = Vec::from_iter(unread.map(|(path, _)| path.display()));
        let kinds =
            Vec::from_iter(BTreeSet::from_iter(manifests().flat_map(|(_, manifest)| &manifest.other_kinds)));
        let mut unchecked = self.sources.unchecked.clone();
        unchecked.extend((!unread.is_empty()).then(|| {
            format!("files that hold no Kubernetes object, and that no cluster names: {}", list(&unread))
        }));
        unchecked.extend((!kinds.is_empty()).then(|| format!("objects of other kinds: {}", list(&kinds))));
        unchecked
    }

    /// Adds the values of the patches and ConfigMaps that Git has as plain text.
    pub fn add_public_values(&self, public: &mut PublicValues) {
        let mut is_tracked = BTreeMap::new();
        let mut add = |path: &Path, bytes: &[u8]| {
            if *is_tracked.entry(path.to_owned()).or_insert_with(|| is_in_git(path)) {
                public.add(bytes);
            }
        };
        for (cluster, Declaration { spec, .. }) in &self.clusters {
            for texts in configs::read(self.folder(cluster), &spec.machine_config).iter() {
                texts.sources().for_each(|source| add(Path::new(&source.origin), &source.bytes));
            }
            for found in spec.data_objects().iter().filter_map(|object| self.find(object).ok()?) {
                let entries = found.stand_in.entries.iter().flatten();
                for (key, bytes) in
                    entries.filter(|_| matches!(found.stand_in.object, DataObject::ConfigMap(_)))
                {
                    add(found.key_files.get(key).unwrap_or(&found.file), bytes);
                }
            }
        }
    }
}

fn is_ciphertext(entries: &Entries) -> bool {
    entries.values().any(|bytes| bytes.starts_with(b"ENC["))
}

fn is_in_git(path: &Path) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let mut git = Command::new("git");
    // A repository's own settings must not make this start another program.
    git.args(["-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--error-unmatch", "--"]);
    git.args(path.file_name()).current_dir(path.with_file_name(""));
    git.stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}
