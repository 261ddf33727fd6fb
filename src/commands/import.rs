//! `driftlog import`: writes a cluster file and machine configs for a live cluster.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    config::Slot,
    model::{Version, bounded_name},
    report::Imported,
    spec::{API_VERSION, parse_file},
};
use driftlog_handlers::{
    config_folder::{self, file_name},
    files::{create_private_folder, keep_out_of_git, read_bounded, write_private},
    hosts::{file, operator::config_secret},
};
use serde_json::{Value, json};

use crate::{
    args::Import,
    exit::{Error, Outcome},
    output::{Format, note, printable},
};

/// Where `--force` keeps the files that it replaces.
const REPLACED: &str = ".driftlog-replaced";

pub async fn import(args: Import, format: Format) -> Outcome {
    let (talosconfig, imported) =
        file::import(args.talosconfig.as_deref()).await.map_err(Error::could_not)?;
    let named = bounded_name(&imported.cluster_name, "");
    let name = args.name.clone().unwrap_or_else(|| {
        if named.is_empty() { "cluster".into() } else { named.trim_end_matches('-').into() }
    });
    let (mut files, cluster_file) =
        (files(&args, &name, &talosconfig, &imported)?, args.dir.join("cluster.yaml"));
    let has_cluster_file = cluster_file.symlink_metadata().is_ok();
    if has_cluster_file {
        check_same_cluster(&cluster_file, &imported)?;
        files.retain(|(path, _)| *path != cluster_file);
    }
    let differs = |(path, text): &&(PathBuf, String)| {
        path.exists() && !fs::read(path).is_ok_and(|old| old == text.as_bytes())
    };
    let mut replaced: Vec<PathBuf> = files.iter().filter(differs).map(|(path, _)| path.clone()).collect();
    replaced
        .extend(stale_configs(&args, &imported).filter(|stale| files.iter().all(|(path, _)| path != stale)));
    let names = Vec::from_iter(replaced.iter().map(|path| path.display().to_string())).join(", ");
    if !replaced.is_empty() && !args.force {
        return Err(Error::Refused(format!(
            "these files are there already and differ from the cluster: {names}. Nothing is written; --force replaces them"
        )));
    }
    if let Some(path) = replaced
        .iter()
        .find(|path| fs::read_to_string(path).is_ok_and(|text| text.contains("ENC[AES256_GCM,")))
    {
        return Err(Error::Refused(format!(
            "{} is encrypted, so it is probably in Git, and would be replaced with plain secrets. Nothing is written; \
             import into another --dir",
            path.display()
        )));
    }
    let aside =
        args.dir.join(REPLACED).join(driftlog_handlers::now().format("%Y%m%dT%H%M%S%3fZ").to_string());
    write(&args.dir, &files, &replaced, &aside)
        .map_err(|error| Error::CouldNot(format!("{}: {error}", args.dir.display())))?;
    if !replaced.is_empty() {
        note(&printable(&format!("Replaced or removed: {names}. The old files are in {}.", aside.display())));
    }
    if has_cluster_file {
        note(&printable(&format!(
            "{} is yours, and is left as it is. To use the imported configs, it needs `machineConfig: {{path: machineconfig}}`.",
            cluster_file.display()
        )));
    }
    note(
        "The machine configs hold the cluster's secrets, so they are in .gitignore. That has no effect on files that Git tracks already.",
    );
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
    let written: Vec<&PathBuf> = files.iter().map(|(path, _)| path).collect();
    format.print(
        &json!({"cluster": name, "files": written, "replaced": replaced, "missing": imported.missing}),
        || written.iter().map(|path| path.display().to_string()).collect(),
    )?;
    Ok(crate::exit::Answer::Yes)
}

fn files(
    args: &Import,
    name: &str,
    talosconfig: &Path,
    imported: &Imported,
) -> Result<Vec<(PathBuf, String)>, Error> {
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
        let config = file::current_context(talosconfig).map_err(Error::could_not)?;
        let secrets =
            imported.configs.iter().rev().map(|(slot, text)| json!(config_secret(name, slot, text)));
        let credentials = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": login}, "stringData": {"config": config}});
        files.push((args.dir.join("secrets.yaml"), yaml(&secrets.chain([credentials]).collect::<Vec<_>>())?));
        spec["talosconfig"] = json!({"secretRef": {"name": login}});
    } else {
        files.extend(
            imported
                .configs
                .iter()
                .map(|(slot, text)| (args.dir.join("machineconfig").join(file_name(slot)), text.clone())),
        );
        (spec["talosconfig"], spec["machineConfig"]) =
            (json!({"path": talosconfig}), json!({"path": "machineconfig"}));
    }
    let cluster = yaml(&[
        json!({"apiVersion": API_VERSION, "kind": "TalosCluster", "metadata": {"name": name}, "spec": spec}),
    ])?;
    parse_file(cluster.as_bytes()).map_err(|error| Error::Invalid(format!("--name: {error}")))?;
    files.push((args.dir.join("cluster.yaml"), cluster));
    Ok(files)
}

fn check_same_cluster(cluster_file: &Path, imported: &Imported) -> Result<(), Error> {
    let documents = read_bounded(cluster_file).ok().and_then(|bytes| parse_file(&bytes).ok());
    if documents.is_some_and(|documents| imported.is_foreign_to(&documents)) {
        return Err(Error::Refused(format!(
            "{} is for another cluster than the talosconfig leads to. Nothing is written; choose another --dir, or \
             remove spec.identity if the cluster was rebuilt",
            cluster_file.display()
        )));
    }
    Ok(())
}

/// Every file that would be read for an imported node or role. One that is left from before would be drift.
fn stale_configs(args: &Import, imported: &Imported) -> impl Iterator<Item = PathBuf> {
    let slots = imported.nodes.iter().cloned().map(Slot::Node).chain(imported.configs.keys().cloned());
    let slots = BTreeSet::from_iter(slots.filter(|_| !args.secrets));
    let names = slots.into_iter().flat_map(|slot| config_folder::file_names(&slot));
    names.map(|name| args.dir.join("machineconfig").join(name)).filter(|path| path.exists())
}

fn write(dir: &Path, files: &[(PathBuf, String)], replaced: &[PathBuf], aside: &Path) -> io::Result<()> {
    create_private_folder(dir)?;
    keep_out_of_git(dir, &["/machineconfig/", "/secrets.yaml", &format!("/{REPLACED}/")])?;
    // Git does not follow the link, so the line above says nothing of the folder that it leads to.
    if dir.join("machineconfig").is_symlink() {
        keep_out_of_git(&dir.join("machineconfig"), &["*.yaml"])?;
    }
    for path in replaced {
        write_private(&aside.join(path.strip_prefix(dir).unwrap_or(path)), &fs::read(path)?)?;
    }
    files.iter().try_for_each(|(path, text)| write_private(path, text.as_bytes()))?;
    replaced.iter().filter(|old| files.iter().all(|(path, _)| path != *old)).try_for_each(fs::remove_file)
}
