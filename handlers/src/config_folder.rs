//! Machine configs as files: `controlplane.yaml`, `worker.yaml` and `nodes/NAME.yaml`.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use driftlog_engine::{ConfigSource, ConfigSources, Role, Slot};

use crate::credentials::read_bounded;

const ENDINGS: [&str; 4] = [".yaml", ".yml", ".yaml.gz", ".yml.gz"];

pub fn file_name(slot: &Slot) -> PathBuf {
    match slot {
        Slot::Class(role) => format!("{role}.yaml").into(),
        Slot::Node(name) => Path::new("nodes").join(format!("{}.yaml", name.replace('/', "_"))),
    }
}

/// Hidden files, and files with other endings, are an editor's or Git's.
fn files(folder: &Path) -> io::Result<Vec<(Option<Slot>, PathBuf)>> {
    let mut files = Vec::new();
    let nodes = Some(folder.join("nodes")).filter(|nodes| nodes.exists());
    for (is_node, directory) in
        [(false, folder.to_owned())].into_iter().chain(nodes.map(|nodes| (true, nodes)))
    {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let slot = match ENDINGS
                .iter()
                .find_map(|ending| name.strip_suffix(ending))
                .filter(|_| !name.starts_with('.'))
            {
                None => continue,
                Some(node) if is_node => Some(Slot::Node(node.to_owned())),
                Some(class) => [Role::ControlPlane, Role::Worker]
                    .into_iter()
                    .find(|role| role.to_string() == class)
                    .map(Slot::Class),
            };
            files.push((slot, path));
        }
    }
    files.sort();
    Ok(files)
}

pub(crate) fn read(folder: &Path) -> Result<ConfigSources, String> {
    let mut sources = ConfigSources::new();
    for (slot, path) in files(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let origin = path.display().to_string();
        // A misspelt base would otherwise leave its whole class unwatched.
        let slot = slot.ok_or_else(|| {
            format!("{origin}: only controlplane.yaml, worker.yaml and nodes/NAME.yaml belong here")
        })?;
        let bytes = read_bounded(&path).map_err(|error| format!("{origin}: {error}"))?;
        if let Some(other) = sources.insert(slot, ConfigSource { origin: origin.clone(), bytes }) {
            return Err(format!("{origin} and {} are for the same nodes; keep one", other.origin));
        }
    }
    if sources.is_empty() {
        Err(format!("{}: it holds no machine config", folder.display()))
    } else {
        Ok(sources)
    }
}

/// Changes whenever a file in the folder does, and costs no reading.
pub(crate) fn fingerprint(folder: &Path) -> Vec<(PathBuf, Option<(u64, SystemTime)>)> {
    let stamp =
        |path: &Path| fs::metadata(path).ok().and_then(|file| Some((file.len(), file.modified().ok()?)));
    files(folder).unwrap_or_default().into_iter().map(|(_, path)| (path.clone(), stamp(&path))).collect()
}
