//! Looks for workloads' data on the nodes whose EPHEMERAL partition is about to be wiped.

use std::{collections::BTreeMap, path::Path};

use driftlog_proto::machine::MountStat;

use super::LocalSteps;
use crate::clients::kubernetes::volumes::stored_on;
use crate::executor::attempt::{StepError, failed, refused, waiting};

/// Where the common storage systems keep data by default. A restore is often needed just when Kubernetes is down,
/// and then these are all that there is to go by.
const USUAL_FOLDERS: [(&str, &str); 7] = [
    ("Longhorn replicas", "/var/lib/longhorn/replicas"),
    ("Longhorn replicas", "/var/mnt/longhorn/replicas"),
    ("local-path volumes", "/opt/local-path-provisioner"),
    ("local-path volumes", "/var/local-path-provisioner"),
    ("local-path volumes", "/var/mnt/local-path-provisioner"),
    ("OpenEBS volumes", "/var/openebs/local"),
    ("Rook's data", "/var/lib/rook"),
];

const TO_ALLOW: &str = "Allow it with `wipeVolumes: true` (--wipe-volumes)";

impl LocalSteps {
    pub(super) async fn check_volumes(&self, nodes: &BTreeMap<String, String>) -> Result<String, StepError> {
        let mut lost = Vec::new();
        for (name, address) in nodes {
            let (node, mut stored) = (self.node(address).await?, self.volumes_in_kubernetes(name).await?);
            for (what, folder) in USUAL_FOLDERS {
                if node.has_files_in(folder).await.map_err(failed)? {
                    stored.push((format!("{what} in {folder}"), folder.to_owned()));
                }
            }
            let mounts = node.mounts().await.map_err(failed)?;
            stored.retain(|(_, folder)| !is_on_its_own_disk(folder, &mounts));
            lost.extend(stored.into_iter().map(|(what, _)| format!("{what} on {name}")));
        }
        match lost.as_slice() {
            [] => Ok("no workload's data was found on the control planes".into()),
            [only] => Err(refused(format!("the wipe would erase {only}. {TO_ALLOW}"))),
            [first, more @ ..] => {
                tracing::warn!("the wipe would erase {}", lost.join(", "));
                Err(refused(format!("the wipe would erase {first}, and {} more. {TO_ALLOW}", more.len())))
            }
        }
    }

    async fn volumes_in_kubernetes(&self, node: &str) -> Result<Vec<(String, String)>, StepError> {
        let Some(client) = self.kubernetes.borrow().clone() else { return Ok(Vec::new()) };
        match stored_on(&client, node).await {
            Err(error) if error.code() == Some(403) => Err(refused(format!(
                "driftlog may not list volumes, so it cannot tell whether the wipe would erase any. {TO_ALLOW}. {error}"
            ))),
            Err(error) => Err(waiting(error)),
            Ok(stored) => Ok(stored),
        }
    }
}

/// Whatever is not under a disk of its own lies on EPHEMERAL, /opt too.
fn is_on_its_own_disk(folder: &str, mounts: &[MountStat]) -> bool {
    let is_other_disk = |mount: &&MountStat| {
        let ephemeral = mounts.iter().find(|other| other.mounted_on == "/var");
        mount.mounted_on.starts_with("/var/")
            && mount.filesystem.starts_with("/dev/")
            && ephemeral.is_none_or(|ephemeral| ephemeral.filesystem != mount.filesystem)
    };
    folder.starts_with("/dev/")
        || mounts.iter().filter(is_other_disk).any(|mount| Path::new(folder).starts_with(&mount.mounted_on))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_on_another_partition_survives_the_wipe() {
        let mounts = [("/dev/sda4", "/var"), ("/dev/sdb1", "/var/mnt/data"), ("/dev/sda4", "/var/mnt/bound")]
            .map(|(device, place)| MountStat {
                filesystem: device.into(),
                mounted_on: place.into(),
                ..Default::default()
            });
        let folders = ["/var/mnt/data/a", "/dev/sdc", "/var/mnt/database", "/var/mnt/bound/a", "/opt/a"];
        assert_eq!(
            folders.map(|folder| is_on_its_own_disk(folder, &mounts)),
            [true, true, false, false, false]
        );
    }
}
