//! Machine configs as files: `controlplane.yaml`, `worker.yaml` and `nodes/NAME.yaml`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    config::{ConfigSource, ConfigSources, Slot},
    model::Role,
};

use crate::files::read_regular;

const ENDINGS: [&str; 6] = [".sops.yaml", ".sops.yml", ".yaml", ".yml", ".yaml.gz", ".yml.gz"];
const LAYOUT: &str = "only controlplane.yaml, worker.yaml and nodes/NAME.yaml are read";

/// A link can lead in a circle.
pub(crate) const DEEPEST_SEARCH: usize = 8;

/// Why a folder of machine configs or patches cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum FolderError {
    #[error("{0}: {1}")]
    Read(PathBuf, #[source] io::Error),
    #[error("{0}: the folder holds no machine config")]
    Empty(PathBuf),
    #[error("{0} and {1} are for the same nodes; keep one")]
    SameNodes(PathBuf, String),
    #[error("{0} would not be used: {1}. Rename, move or delete it")]
    Unused(PathBuf, &'static str),
    #[error("{0}: nested deeper than the limit of {DEEPEST_SEARCH} folders")]
    TooDeep(PathBuf),
}

pub(crate) fn read_source(path: &Path) -> Result<ConfigSource, FolderError> {
    let bytes = read_regular(path).map_err(|error| FolderError::Read(path.into(), error))?;
    Ok(ConfigSource { origin: path.display().to_string(), bytes })
}

pub fn file_name(slot: &Slot) -> PathBuf {
    match slot {
        Slot::Class(role) => format!("{role}.yaml").into(),
        Slot::Node(name) => Path::new("nodes").join(format!("{}.yaml", name.replace('/', "_"))),
    }
}

/// Every name under which it would be read.
pub fn file_names(slot: &Slot) -> [PathBuf; 6] {
    ENDINGS.map(|ending| file_name(slot).with_extension(&ending[1..]))
}

/// A file that is skipped would lose its settings at the next sync, so anything that looks like one is refused.
pub(crate) fn read(folder: &Path) -> Result<ConfigSources, FolderError> {
    let (mut sources, nodes) = (ConfigSources::new(), folder.join("nodes"));
    let class =
        |name: &str| [Role::ControlPlane, Role::Worker].into_iter().find(|role| role.to_string() == name);
    read_into(&mut sources, folder, &nodes, |name| class(name).map(Slot::Class))?;
    if nodes.symlink_metadata().is_ok() {
        read_into(&mut sources, &nodes, &nodes, |name| Some(Slot::Node(name.to_owned())))?;
    }
    if sources.is_empty() {
        return Err(FolderError::Empty(folder.into()));
    }
    Ok(sources)
}

fn read_into(
    sources: &mut ConfigSources,
    folder: &Path,
    nodes: &Path,
    slot_of: impl Fn(&str) -> Option<Slot>,
) -> Result<(), FolderError> {
    let refuse = |path: &Path| FolderError::Unused(path.into(), LAYOUT);
    let mut others = Vec::new();
    for (name, path) in entries(folder).map_err(|error| FolderError::Read(folder.into(), error))? {
        let Some(stem) = ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)) else {
            others.push((name, path));
            continue;
        };
        if let Some(other) = sources.insert(slot_of(stem).ok_or_else(|| refuse(&path))?, read_source(&path)?)
        {
            return Err(FolderError::SameNodes(path, other.origin));
        }
    }
    for (name, path) in others.into_iter().filter(|(_, path)| path != nodes) {
        if path.is_dir() {
            find_config(&path, DEEPEST_SEARCH).map_or(Ok(()), |found| Err(refuse(&found)))?;
            continue;
        }
        // A copy beside the real file, such as worker.yaml.bak or worker.yaml.age, is fine.
        let is_unused = match stem_of_config(&name) {
            Some(stem) => slot_of(stem).is_none_or(|slot| !sources.contains_key(&slot)),
            None => {
                let stem = name.split('.').next().unwrap_or_default();
                !is_a_note(&name)
                    && slot_of(&stem.to_lowercase()).is_none_or(|slot| !sources.contains_key(&slot))
            }
        };
        if is_unused {
            return Err(refuse(&path));
        }
    }
    Ok(())
}

/// Hidden files are an editor's, Git's or the kubelet's.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        entries.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
    }
    entries.retain(|(name, _)| !name.starts_with(['.', '#']));
    entries.sort();
    Ok(entries)
}

pub(crate) fn stem_of_config(name: &str) -> Option<&str> {
    let lower = name.to_ascii_lowercase();
    [".yaml", ".yml", ".json"].iter().find_map(|ending| lower.find(ending)).map(|end| &name[..end])
}

/// Such as `README`, `Makefile`, `notes.md` or `render.sh`.
pub(crate) fn is_a_note(name: &str) -> bool {
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    ["md", "rst", "sh", "png", "svg"].contains(&ending)
        || stem.to_ascii_lowercase().ends_with("file")
        || stem.chars().all(|letter| letter.is_ascii_uppercase())
}

fn find_config(folder: &Path, depth: usize) -> Option<PathBuf> {
    entries(folder).ok()?.into_iter().find_map(|(name, path)| match path.is_dir() {
        true => find_config(&path, depth.checked_sub(1)?),
        false => stem_of_config(&name).map(|_| path),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(extra: &str) -> Result<usize, FolderError> {
        let folder = tempfile::tempdir().unwrap();
        for name in ["worker.yaml", "nodes/worker-1.yaml", extra] {
            crate::files::write_private(&folder.path().join(name), b"machine: {}").unwrap();
        }
        read(folder.path()).map(|sources| sources.len())
    }

    #[test]
    fn a_config_that_would_not_be_read_is_refused_by_name() {
        for name in [
            "nodes/workers/worker-2.yaml",
            "node/worker-2.yaml",
            "patches/a/b.yml",
            "nodes/worker-2.yaml.bak",
            "nodes/worker-2.YAML",
            "nodes/worker-2.json",
            "nodes/worker-2",
            "nodes/worker-2.yam",
            "nodes/worker-2.txt",
            "nodes/Worker-2",
            "worker-2",
            "controlplane.yaml.tmp",
            "controlplane",
            "workers.yaml",
        ] {
            assert!(
                read_with(name)
                    .is_err_and(|why| matches!(why, FolderError::Unused(path, _) if path.ends_with(name))),
                "{name}"
            );
        }
    }

    #[test]
    fn notes_and_copies_beside_the_real_files_are_left_alone() {
        for name in [
            "README.md",
            "nodes/README",
            "worker.yaml.age",
            "nodes/worker-1.yaml~",
            "..data/worker.yaml",
            "docs/a.png",
        ] {
            assert_eq!(read_with(name).unwrap(), 2, "{name}");
        }
    }
}
