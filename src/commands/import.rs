//! `driftlog import`: writes a cluster file and machine configs for a live cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    config::{Slot, is_encrypted},
    model::{Role, Version, bounded_name, yaml},
    report::Imported,
    spec::{API_VERSION, Documents, parse_file},
};
use driftlog_handlers::{
    config_folder::{self, file_name},
    files::{create_private_folder, keep_out_of_git, read_bounded, write_private},
    hosts::{file, operator::config_secret},
    sops,
};
use serde_json::{Value, json};

use crate::{
    args::Import,
    exit::{Error, Outcome},
    output::{Format, note, printable},
};

/// Where `--force` keeps the files that it replaces.
const REPLACED: &str = ".driftlog-replaced";

/// The patches of a new cluster file. They hold no secret, so they are meant for Git.
const PATCHES: [&str; 3] = ["patches/all.yaml", "patches/{role}.yaml", "patches/nodes/{node}.yaml"];

const NO_SHARED_SETTINGS: &str =
    "# Settings for all nodes go here, and those for a role into controlplane.yaml or worker.yaml.\n";

/// A file to write, as plain text.
struct Written {
    path: PathBuf,
    text: String,
    /// The keys that sops encrypts in it.
    encrypted: Option<&'static str>,
}

pub async fn import(args: Import, format: Format) -> Outcome {
    let (talosconfig, mut imported) =
        file::import(args.talosconfig.as_deref()).await.map_err(Error::could_not)?;
    let named = bounded_name(&imported.cluster_name, "");
    let name = args.name.clone().unwrap_or_else(|| {
        if named.is_empty() { "cluster".into() } else { named.trim_end_matches('-').into() }
    });
    let cluster_file = args.dir.join("cluster.yaml");
    let has_cluster_file = cluster_file.symlink_metadata().is_ok();
    let existing = read_bounded(&cluster_file).ok().and_then(|bytes| parse_file(&bytes).ok());
    check_same_cluster(&cluster_file, existing.as_ref(), &imported)?;
    let listed = existing.iter().flat_map(|documents| documents.clusters.values());
    let listed =
        Vec::from_iter(listed.flat_map(|cluster| cluster.spec.machine_config.patches.iter().flatten()));
    // Settings may leave the bases only for patches that the cluster file lists.
    let factors = !has_cluster_file || json!(listed) == patch_entries(&args, &name);
    let patches = factors.then(|| imported.factor());
    let mut files = files(&args, &name, &talosconfig, &imported, patches).await?;
    files.retain(|file| !has_cluster_file || file.path != cluster_file);
    let (mut replaced, mut unchanged) = (Vec::new(), Vec::new());
    for file in files.iter().filter(|file| file.path.exists()) {
        if file.is_there().await {
            unchanged.push(file.path.clone())
        } else {
            replaced.push(file.path.clone())
        }
    }
    let stale = stale_configs(&args, &imported, factors);
    replaced.extend(stale.filter(|stale| files.iter().all(|file| file.path != *stale)));
    let names = Vec::from_iter(replaced.iter().map(|path| path.display().to_string())).join(", ");
    if !replaced.is_empty() && !args.force {
        return Err(Error::Refused(format!(
            "these files are there already and differ from the cluster: {names}. Nothing is written; --force replaces them"
        )));
    }
    if let Some(path) = replaced.iter().find(|path| {
        !args.sops && fs::read_to_string(path).is_ok_and(|text| text.contains("ENC[AES256_GCM,"))
    }) {
        return Err(Error::Refused(format!(
            "{} is encrypted, so it is probably in Git, and would be replaced with plain secrets. Nothing is written; \
             give --sops, or import into another --dir",
            path.display()
        )));
    }
    let aside =
        args.dir.join(REPLACED).join(driftlog_handlers::now().format("%Y%m%dT%H%M%S%3fZ").to_string());
    let mut contents = Vec::new();
    for file in files.iter().filter(|file| !unchanged.contains(&file.path)) {
        contents.push((file.path.clone(), file.contents().await?));
    }
    write(&args, &contents, &replaced, &aside)
        .map_err(|error| Error::CouldNot(format!("{}: {error}", args.dir.display())))?;
    if !replaced.is_empty() {
        note(&printable(&format!("Replaced or removed: {names}. The old files are in {}.", aside.display())));
    }
    if has_cluster_file {
        let mut clusters = existing.iter().flat_map(|documents| documents.clusters.values());
        let names_configs =
            args.secrets || clusters.any(|cluster| cluster.spec.machine_config.path.is_some());
        let advice = if names_configs {
            ""
        } else {
            " To use the imported configs, it needs `machineConfig: {path: machineconfig}`."
        };
        note(&printable(&format!(
            "{} already exists, and is left as it is.{advice}",
            cluster_file.display()
        )));
    }
    if !factors && !listed.is_empty() {
        note(
            "warning: the imported configs already contain everything that your patches set. Run `driftlog plan`: list items may now be declared twice.",
        );
    }
    note(if args.sops {
        "The machine configs hold the cluster's secrets, and are encrypted with sops."
    } else {
        "The machine configs hold the cluster's secrets, so they are in .gitignore. That has no effect on files that Git tracks already."
    });
    for (what, versions) in [("Talos", &imported.talos), ("Kubernetes", &imported.kubernetes)]
        .into_iter()
        .filter(|(_, versions)| versions.len() > 1)
    {
        let versions = versions.iter().map(Version::to_string).collect::<Vec<_>>().join(", ");
        note(&format!(
            "warning: the nodes' {what} versions differ ({versions}). The newest is declared, with `drift.versions: report`."
        ));
    }
    for (node, why) in &imported.missing {
        note(&printable(&format!(
            "warning: {node} is left out: {why}. Import again when it is back, before you let driftlog correct configs."
        )));
    }
    let written: Vec<&PathBuf> = files.iter().map(|file| &file.path).collect();
    format.print(
        &json!({"cluster": name, "files": written, "replaced": replaced, "missing": imported.missing}),
        || written.iter().map(|path| path.display().to_string()).collect(),
    )?;
    Ok(crate::exit::Answer::Yes)
}

impl Written {
    fn plain(path: PathBuf, text: String) -> Self {
        Self { path, text, encrypted: None }
    }

    /// With `--sops` it is encrypted, and its name says so.
    fn secret(args: &Import, path: PathBuf, text: String, keys: &'static str) -> Self {
        let path = if args.sops { path.with_extension("sops.yaml") } else { path };
        Self { path, text, encrypted: args.sops.then_some(keys) }
    }

    async fn is_there(&self) -> bool {
        let Ok(old) = fs::read(&self.path) else { return false };
        if self.encrypted.is_none() || !is_encrypted(&old) {
            return self.encrypted.is_none() && old == self.text.as_bytes();
        }
        // sops writes YAML in its own style.
        let values = |bytes: &[u8]| yaml::secret_documents::<Value>(bytes).ok();
        sops::decrypt(old)
            .await
            .is_ok_and(|old| values(&old).is_some_and(|old| values(self.text.as_bytes()) == Some(old)))
    }

    async fn contents(&self) -> Result<Vec<u8>, Error> {
        let Some(keys) = self.encrypted else { return Ok(self.text.clone().into()) };
        sops::encrypt(&self.path, self.text.as_bytes(), keys).await.map_err(|error| {
            let advice = "Nothing is written. Name the recipients in .sops.yaml or in SOPS_AGE_RECIPIENTS";
            Error::CouldNot(format!("{}: {error}. {advice}", self.path.display()))
        })
    }
}

const AUDIENCES: [Option<Role>; 3] = [None, Some(Role::ControlPlane), Some(Role::Worker)];

fn audience_name(role: Option<Role>) -> String {
    role.map_or_else(|| "all".into(), |role| role.to_string())
}

/// What a new cluster file has under `machineConfig.patches`.
fn patch_entries(args: &Import, cluster: &str) -> Value {
    if !args.secrets {
        return PATCHES.into_iter().map(|path| json!({"path": path})).collect();
    }
    let entry = |role| {
        let mut entry =
            json!({"configMapRef": {"name": format!("{cluster}-patches-{}", audience_name(role))}});
        role.into_iter().for_each(|role| entry["selector"] = json!({"role": role}));
        entry
    };
    AUDIENCES.into_iter().map(entry).collect()
}

/// A path that also works in another checkout: from the home folder for `~/.talos`, and otherwise from `dir`.
fn portable(path: &Path, dir: &Path) -> io::Result<PathBuf> {
    if let Some(rest) =
        std::env::home_dir().and_then(|home| Some(path.strip_prefix(home.join(".talos")).ok()?.to_owned()))
    {
        return Ok(Path::new("~/.talos").join(rest));
    }
    // `..` leads to the real parent of a folder, so links must be followed first.
    create_private_folder(dir)?;
    let (folder, dir) = (path.with_file_name("").canonicalize()?, dir.canonicalize()?);
    let shared = folder.components().zip(dir.components()).take_while(|(one, other)| one == other).count();
    let up = PathBuf::from_iter(dir.components().skip(shared).map(|_| ".."));
    Ok(up
        .join(PathBuf::from_iter(folder.components().skip(shared)))
        .join(path.file_name().unwrap_or_default()))
}

/// `patches` is `None` if the cluster file will not list any.
async fn files(
    args: &Import,
    name: &str,
    talosconfig: &Path,
    imported: &Imported,
    patches: Option<BTreeMap<Option<Role>, String>>,
) -> Result<Vec<Written>, Error> {
    let mut spec =
        json!({"talosVersion": imported.talos.last(), "kubernetesVersion": imported.kubernetes.last()});
    if imported.has_mixed_versions() {
        spec["drift"] = json!({"versions": "report"});
    }
    if let Some(identity) = &imported.identity {
        spec["identity"] = json!(identity);
    }
    let yaml = |documents: &[Value]| serde_saphyr::to_string_multiple(documents).map_err(Error::could_not);
    let mut files = Vec::new();
    if args.secrets {
        let login = format!("{name}-talosconfig");
        let config = file::current_context(talosconfig).await.map_err(Error::could_not)?;
        let secrets =
            imported.configs.iter().rev().map(|(slot, text)| json!(config_secret(name, slot, text)));
        let credentials = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": login}, "stringData": {"config": config}});
        let text = yaml(&secrets.chain([credentials]).collect::<Vec<_>>())?;
        files.push(Written::secret(args, args.dir.join("secrets.yaml"), text, sops::SECRET_DATA));
        spec["talosconfig"] = json!({"secretRef": {"name": login}});
        if let Some(patches) = patches {
            let config_map = |role| {
                let (name, text) = (format!("{name}-patches-{}", audience_name(role)), patches.get(&role));
                let data = BTreeMap::from_iter(text.map(|text| ("imported.yaml", text)));
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
            };
            files.push(Written::plain(args.dir.join("patches.yaml"), yaml(&AUDIENCES.map(config_map))?));
            spec["machineConfig"] = json!({"patches": patch_entries(args, name)});
        }
    } else {
        for (slot, text) in &imported.configs {
            let path = args.dir.join("machineconfig").join(file_name(slot));
            files.push(Written::secret(args, path, text.clone(), sops::EVERYTHING));
        }
        if let Some(mut patches) = patches {
            patches.entry(None).or_insert_with(|| NO_SHARED_SETTINGS.into());
            files.extend(patches.into_iter().map(|(role, text)| {
                Written::plain(args.dir.join(format!("patches/{}.yaml", audience_name(role))), text)
            }));
        }
        let login = portable(talosconfig, &args.dir)
            .map_err(|error| Error::CouldNot(format!("{}: {error}", args.dir.display())))?;
        spec["talosconfig"] = json!({"path": login});
        spec["machineConfig"] = json!({"path": "machineconfig", "patches": patch_entries(args, name)});
    }
    let cluster = yaml(&[
        json!({"apiVersion": API_VERSION, "kind": "TalosCluster", "metadata": {"name": name}, "spec": spec}),
    ])?;
    parse_file(cluster.as_bytes()).map_err(|error| Error::Invalid(format!("--name: {error}")))?;
    files.push(Written::plain(args.dir.join("cluster.yaml"), cluster));
    Ok(files)
}

fn check_same_cluster(
    cluster_file: &Path,
    documents: Option<&Documents>,
    imported: &Imported,
) -> Result<(), Error> {
    if documents.is_some_and(|documents| imported.is_foreign_to(documents)) {
        return Err(Error::Refused(format!(
            "{} is for another cluster than the talosconfig leads to. Nothing is written; choose another --dir, or \
             remove spec.identity if the cluster was rebuilt",
            cluster_file.display()
        )));
    }
    Ok(())
}

/// Every file that would be read for an imported node or role. One that is left from before would be drift.
fn stale_configs(args: &Import, imported: &Imported, has_patches: bool) -> impl Iterator<Item = PathBuf> {
    let slots = imported.nodes.iter().cloned().map(Slot::Node).chain(imported.configs.keys().cloned());
    let slots = BTreeSet::from_iter(slots.filter(|_| !args.secrets));
    let patches = Vec::from_iter(
        slots.iter().filter(|_| has_patches).map(|slot| Path::new("patches").join(file_name(slot))),
    );
    let names = slots.into_iter().flat_map(|slot| config_folder::file_names(&slot));
    let names = names.map(|name| Path::new("machineconfig").join(name)).chain(patches);
    names.map(|name| args.dir.join(name)).filter(|path| path.exists())
}

fn write(args: &Import, files: &[(PathBuf, Vec<u8>)], replaced: &[PathBuf], aside: &Path) -> io::Result<()> {
    let dir = &args.dir;
    create_private_folder(dir)?;
    let plain_secrets: &[&str] = if args.sops { &[] } else { &["/machineconfig/", "/secrets.yaml"] };
    keep_out_of_git(dir, &[plain_secrets, &[&format!("/{REPLACED}/")]].concat())?;
    // Git does not follow the link, so the line above says nothing of the folder that it leads to.
    if !args.sops && dir.join("machineconfig").is_symlink() {
        keep_out_of_git(&dir.join("machineconfig"), &["*.yaml"])?;
    }
    for path in replaced {
        write_private(&aside.join(path.strip_prefix(dir).unwrap_or(path)), &fs::read(path)?)?;
    }
    files.iter().try_for_each(|(path, bytes)| write_private(path, bytes))?;
    replaced.iter().filter(|old| files.iter().all(|(path, _)| path != *old)).try_for_each(fs::remove_file)
}
