//! Secrets and ConfigMaps: reading them, and laying them out as files that change atomically.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::Value;

use super::Sandbox;
use crate::{kubernetes::persist, machine::config::random_word, world::Handle};

const CURRENT: &str = "..data";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Secret,
    ConfigMap,
}

impl Source {
    /// The fields of `parent` such as `secretKeyRef` and `configMapKeyRef`, for the suffix `KeyRef`.
    pub fn among<'a>(parent: &'a Value, suffix: &str) -> std::vec::IntoIter<(Self, &'a Value)> {
        let kinds = [(Self::Secret, "secret"), (Self::ConfigMap, "configMap")].into_iter();
        let present = kinds.filter_map(|(source, key)| Some((source, parent.get(format!("{key}{suffix}"))?)));
        present.collect::<Vec<_>>().into_iter()
    }

    pub async fn read(
        self,
        node: &Handle,
        sandbox: &Sandbox,
        name: &str,
        optional: bool,
    ) -> Result<BTreeMap<String, Vec<u8>>, String> {
        let found = persist("read what a pod refers to", || self.fetch(node, &sandbox.namespace, name)).await;
        let missing = || format!("{} {name:?} not found", format!("{self:?}").to_lowercase());
        found.or_else(|| optional.then(BTreeMap::new)).ok_or_else(missing)
    }

    async fn fetch(
        self,
        node: &Handle,
        namespace: &str,
        name: &str,
    ) -> kube::Result<Option<BTreeMap<String, Vec<u8>>>> {
        let client = node.reachable_client().await;
        let (binary, textual) = match self {
            Self::Secret => match Api::<Secret>::namespaced(client, namespace).get_opt(name).await? {
                Some(secret) => (secret.data, None),
                None => return Ok(None),
            },
            Self::ConfigMap => match Api::<ConfigMap>::namespaced(client, namespace).get_opt(name).await? {
                Some(map) => (map.binary_data, map.data),
                None => return Ok(None),
            },
        };
        let binary = binary.into_iter().flatten().map(|(key, value)| (key, value.0));
        Ok(Some(
            binary.chain(textual.into_iter().flatten().map(|(key, value)| (key, value.into()))).collect(),
        ))
    }
}

/// Contents and mode, by relative path.
pub(super) type Files = BTreeMap<String, (Vec<u8>, u32)>;

/// As a kubelet does it: every name is a link through `..data`, and only that link is ever replaced.
pub(super) fn write(dir: &Path, files: &Files) -> io::Result<()> {
    let generation = format!("..{}", random_word(12));
    fs::create_dir_all(dir.join(&generation))?;
    for (path, (contents, mode)) in files {
        let path = dir.join(&generation).join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, contents)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(*mode))?;
    }
    let draft = dir.join(format!("{generation}.link"));
    symlink(&generation, &draft)?;
    fs::rename(&draft, dir.join(CURRENT))?;
    for entry in fs::read_dir(dir.join(&generation))? {
        let name = entry?.file_name();
        if !dir.join(&name).is_symlink() {
            symlink(Path::new(CURRENT).join(&name), dir.join(&name))?;
        }
    }
    for entry in fs::read_dir(dir)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if path.is_symlink() && !path.exists() {
            fs::remove_file(path)?;
        } else if !path.is_symlink() && name != *generation && name.as_encoded_bytes().starts_with(b"..") {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}
