//! The files and folders that `machineConfig.patches` lists.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::{
    decide::{Audience, PatchText},
    model::Role,
    spec::PatchSource,
};

use crate::{
    config_folder::{DEEPEST_SEARCH, FolderError, entries, is_a_note, read_source, stem_of_config},
    files::resolve,
};

const ENDINGS: [&str; 5] = [".yaml", ".yml", ".json", ".yaml.gz", ".yml.gz"];

/// What `{role}` stands for. topf calls the first `control-plane`.
const ROLES: [(&str, Role); 3] =
    [("controlplane", Role::ControlPlane), ("control-plane", Role::ControlPlane), ("worker", Role::Worker)];

/// A file or folder that an entry's path stands for.
pub(crate) struct Place {
    pub path: PathBuf,
    pub audience: Audience,
}

/// The places of each entry of `sources`. An entry without a path has none.
pub(crate) fn places(folder: &Path, sources: &[PatchSource]) -> Result<Vec<Vec<Place>>, FolderError> {
    let mut beside = Vec::new();
    let of_source = |source| places_of(folder, source, &mut beside);
    let mut all = sources.iter().map(of_source).collect::<Result<Vec<_>, _>>()?;
    // Both `{node}.yaml` and `{node}.sops.yaml` fit `a.sops.yaml`, which is the patch of `a`.
    let mut shortest = BTreeMap::new();
    let name_length = |place: &Place| place.audience.node.as_ref().map(String::len);
    for place in all.iter().flatten() {
        let known = shortest.entry(place.path.clone()).or_insert(name_length(place));
        *known = name_length(place).min(*known);
    }
    for places in &mut all {
        places.retain(|place| name_length(place).is_none() || name_length(place) == shortest[&place.path]);
    }
    let is_used = |path: &Path| shortest.keys().any(|used| used.starts_with(path) || is_copy_of(path, used));
    match beside.iter().find(|path| !is_used(path)) {
        Some(path) => {
            Err(FolderError::Unused(path.clone(), "no entry of machineConfig.patches fits its name"))
        }
        None => Ok(all),
    }
}

/// `beside` gets the files next to the nodes' patches that look like patches too.
fn places_of(
    folder: &Path,
    source: &PatchSource,
    beside: &mut Vec<PathBuf>,
) -> Result<Vec<Place>, FolderError> {
    let Some(pattern) = &source.path else { return Ok(Vec::new()) };
    let audience = Audience::of(source);
    let mut patterns = vec![(pattern.clone(), None)];
    if pattern.contains(PatchSource::ROLE) {
        patterns = ROLES.map(|(name, role)| (pattern.replace(PatchSource::ROLE, name), Some(role))).into();
    }
    let mut places = Vec::new();
    for (pattern, role) in patterns {
        let audience = Audience { role, ..audience.clone() };
        let Some((before, after)) = pattern.split_once(PatchSource::NODE) else {
            let path = resolve(folder, &pattern);
            places.extend(
                (role.is_none() || path.symlink_metadata().is_ok()).then_some(Place { path, audience }),
            );
            continue;
        };
        let (parent, start) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
        let (end, below) = after.split_once('/').unwrap_or((after, ""));
        let parent = resolve(folder, parent).join(".");
        let found = match entries(&parent) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            found => found.map_err(|error| FolderError::Read(parent, error))?,
        };
        for (name, path) in found {
            let path: PathBuf = path.components().collect();
            let node = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
            // A folder for each node leaves room for a README beside them.
            let Some(node) = node.filter(|node| !node.is_empty() && (!end.is_empty() || path.is_dir()))
            else {
                beside.extend(stem_of_config(&name).filter(|_| name.starts_with(start)).map(|_| path));
                continue;
            };
            let path = if below.is_empty() { path } else { path.join(below) };
            let audience = Audience { node: Some(node.to_owned()), ..audience.clone() };
            places.extend(path.symlink_metadata().is_ok().then_some(Place { path, audience }));
        }
    }
    Ok(places)
}

impl Place {
    /// The file, or every patch in the folder and its subfolders, in name order.
    pub fn read(&self) -> Result<Vec<PatchText>, FolderError> {
        let mut files = Vec::new();
        list(&self.path, DEEPEST_SEARCH, &mut files)?;
        let read =
            |path: PathBuf| Ok(PatchText { source: read_source(&path)?, audience: self.audience.clone() });
        files.into_iter().map(read).collect()
    }
}

fn list(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<(), FolderError> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let depth = depth.checked_sub(1).ok_or_else(|| FolderError::TooDeep(path.into()))?;
    let found = entries(path).map_err(|error| FolderError::Read(path.into(), error))?;
    let is_patch = |name: &str| ENDINGS.iter().any(|ending| name.ends_with(ending));
    for (name, path) in &found {
        if name.starts_with("kustomization.") {
            continue;
        }
        // A template is read, so that it is refused as one.
        if path.is_dir() || is_patch(name) || driftlog_engine::config::refuse_template(name, b"").is_err() {
            list(path, depth, files)?;
        } else if !is_a_note(name) && !found.iter().any(|(other, of)| is_patch(other) && is_copy_of(path, of))
        {
            return Err(FolderError::Unused(path.clone(), "a patch's name ends in .yaml, .yml or .json"));
        }
    }
    Ok(())
}

/// Such as `a.yaml.bak` or `a.yaml~` beside `a.yaml`.
fn is_copy_of(path: &Path, original: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(original.as_os_str().as_encoded_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file that is read, with the node or role that it is for.
    fn read(files: &[&str], paths: &[&str]) -> Result<Vec<String>, FolderError> {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|name| crate::files::write_private(&folder.path().join(name), b"{}").unwrap());
        let source = |path: &&str| PatchSource { path: Some((*path).into()), ..PatchSource::default() };
        let mut found = Vec::new();
        for place in places(folder.path(), &Vec::from_iter(paths.iter().map(source)))?.into_iter().flatten() {
            for PatchText { source, audience } in place.read()? {
                let whom = audience.node.or(audience.role.map(|role| role.to_string())).unwrap_or_default();
                let name = Path::new(&source.origin).strip_prefix(folder.path()).unwrap();
                found.push(format!("{} {whom}", name.display()).trim().to_owned());
            }
        }
        Ok(found)
    }

    #[test]
    fn a_topf_tree_is_read_in_its_order() {
        let files = [
            "all/10-b.yml",
            "all/02-a.yaml",
            "all/02-a.yaml~",
            "all/README.md",
            "control-plane/vip.yaml",
            "node/README.md",
            "node/a.example/disk.yaml",
            "topf.yaml",
        ];
        assert_eq!(
            read(&files, &["all", "{role}", "node/{node}", "absent/{node}"]).unwrap(),
            [
                "all/02-a.yaml",
                "all/10-b.yml",
                "control-plane/vip.yaml controlplane",
                "node/a.example/disk.yaml a.example"
            ]
        );
    }

    #[test]
    fn a_file_that_fits_two_patterns_is_for_the_shorter_name() {
        assert_eq!(
            read(&["n/a.yaml", "n/a.sops.yaml"], &["n/{node}.yaml", "n/{node}.sops.yaml"]).unwrap(),
            ["n/a.yaml a", "n/a.sops.yaml a"]
        );
    }

    #[test]
    fn what_is_missing_or_would_be_skipped_is_refused_by_name() {
        for (file, path, named) in [
            ("all/a.yaml", "al", "al"),
            ("all/a.yam", "all", "a.yam"),
            ("all/a.yaml.bak", "all", "a.yaml.bak"),
            ("n/a.yml", "n/{node}.yaml", "a.yml"),
            ("node/a.yaml", "node/{node}", "a.yaml"),
        ] {
            assert!(read(&[file], &[path]).is_err_and(|why| why.to_string().contains(named)), "{file}");
        }
    }
}
