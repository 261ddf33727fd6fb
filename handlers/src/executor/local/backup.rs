//! Takes backups, prunes old ones, and reads saved configs back.

use std::{collections::BTreeMap, io::Read, path::Path, time::Duration};

use driftlog_engine::{
    config::{ConfigSource, ConfigSources, Slot},
    decide::{BackupName, BackupPlace},
    model::Cause,
    spec::Store,
};
use futures::{StreamExt, TryStreamExt};

use super::{
    LocalSteps,
    backup_store::{BackupStore, StoreError, Upload},
    snapshot::Checksum,
};
use crate::executor::attempt::{StepError, failed};
use crate::{
    clients::talos::{CallError, Node, live_config},
    config_folder::file_name,
    files::without_stalling,
};

/// Some 20,000 configs of the usual size.
const MAX_CONFIG_BYTES: u64 = 256 << 20;
const READ_AT_ONCE: usize = 8;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// A snapshot beside the log must leave this much room, or the log itself could not be written.
const ROOM_FOR_THE_LOG: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
enum SnapshotError {
    /// Another member may still give one.
    #[error("{0}")]
    Etcd(#[source] Cause),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Debug, thiserror::Error)]
enum StreamError {
    #[error("no member of etcd is healthy")]
    NoMember,
    #[error("the node stopped sending data")]
    Stalled,
}

/// One backup on its way into a store.
struct Saving<'a> {
    store: BackupStore,
    to: &'a BackupName,
    name: String,
}

impl<'a> Saving<'a> {
    fn new(store: BackupStore, to: &'a BackupName, extension: &str) -> Self {
        Self { name: to.with_extension(extension) + store.ending(), store, to }
    }

    /// An earlier run of this attempt may have got that far.
    async fn is_there(&self) -> Result<bool, StoreError> {
        Ok(self.store.names().await?.contains(&self.name))
    }

    async fn prune(&self) -> Result<String, StepError> {
        for name in self.to.surplus(&self.store.names().await.map_err(failed)?) {
            self.store.delete(name).await.map_err(failed)?;
        }
        Ok(format!("saved {} in {}", self.name, self.store.place))
    }
}

impl LocalSteps {
    pub(super) async fn back_up_etcd(
        &self,
        to: &BackupPlace,
        members: &[String],
    ) -> Result<String, StepError> {
        let saving =
            Saving::new(self.backup_store(&to.store, true).await.map_err(failed)?, &to.name, "snapshot");
        self.snapshot_from_any(members, &saving).await.map_err(failed)?;
        saving.prune().await
    }

    pub(super) async fn save_etcd(
        &self,
        to: &BackupName,
        members: &[String],
        required: bool,
    ) -> Result<String, StepError> {
        let saving = Saving::new(
            BackupStore::local(&self.snapshot_folder, true).await.map_err(failed)?,
            to,
            "snapshot",
        );
        if !saving.is_there().await.map_err(failed)? {
            self.check_room(members).await?;
        }
        match self.snapshot_from_any(members, &saving).await {
            Ok(()) => saving.prune().await,
            Err(SnapshotError::Etcd(why)) if !required => Ok(format!("there was nothing to save: {why}")),
            Err(error) => Err(failed(error)),
        }
    }

    async fn check_room(&self, members: &[String]) -> Result<(), StepError> {
        let Some(member) = members.first() else { return Ok(()) };
        let status = self.talos.read(Some(member), |node| async move { node.etcd_status().await }).await;
        let needed = status.map_or(0, |status| status.db_size.unsigned_abs()) + ROOM_FOR_THE_LOG;
        let measure = |folder: &Path| Ok(rustix::fs::statvfs(folder)?);
        let space = without_stalling(&self.snapshot_folder, measure).await.map_err(failed)?;
        // Some network file systems report no size at all.
        if space.f_blocks == 0 || space.f_bavail.saturating_mul(space.f_frsize) >= needed {
            return Ok(());
        }
        let folder = self.snapshot_folder.display();
        Err(failed(format!("a snapshot of etcd needs {} MiB free in {folder}", needed >> 20)))
    }

    async fn snapshot_from_any(&self, members: &[String], saving: &Saving<'_>) -> Result<(), SnapshotError> {
        if saving.is_there().await? {
            return Ok(());
        }
        let mut last_error = SnapshotError::Etcd(StreamError::NoMember.into());
        for member in members {
            let mut upload = saving.store.upload(&saving.name).await?;
            let Err(error) = self.copy_snapshot(member, &mut upload).await else {
                return Ok(upload.finish().await?);
            };
            upload.abort().await;
            last_error = error;
            if let SnapshotError::Store(_) = last_error {
                break;
            }
        }
        Err(last_error)
    }

    async fn copy_snapshot(&self, member: &str, upload: &mut Upload<'_>) -> Result<(), SnapshotError> {
        let from_etcd =
            |why: Cause| SnapshotError::Etcd(Cause::at(format!("the snapshot from {member}"), why));
        let begin = |node: Node| async move {
            tokio::time::timeout(LONGEST_SILENCE, node.etcd_snapshot())
                .await
                .unwrap_or(Err(CallError::TimedOut))
        };
        let mut stream =
            self.talos.read(Some(member), begin).await.map_err(|outage| from_etcd(outage.into()))?;
        let mut checksum = Checksum::default();
        loop {
            let next = tokio::time::timeout(LONGEST_SILENCE, stream.message()).await;
            let next = next.map_err(|_| from_etcd(StreamError::Stalled.into()))?;
            let Some(data) = next.map_err(|status| from_etcd(CallError::from(status).into()))? else { break };
            checksum.add(&data.bytes);
            upload.write(&data.bytes).await?;
        }
        checksum.verify().map(drop).map_err(|why| from_etcd(why.into()))
    }

    pub(super) async fn back_up_configs(
        &self,
        to: &BackupPlace,
        nodes: &BTreeMap<String, String>,
    ) -> Result<String, StepError> {
        self.archive_configs(self.backup_store(&to.store, true).await.map_err(failed)?, &to.name, nodes).await
    }

    pub(super) async fn save_config(
        &self,
        to: &BackupName,
        node: &str,
        address: &str,
    ) -> Result<String, StepError> {
        let store = BackupStore::local(&self.snapshot_folder, true).await.map_err(failed)?;
        self.archive_configs(store, to, &[(node.to_owned(), address.to_owned())].into()).await
    }

    async fn archive_configs(
        &self,
        store: BackupStore,
        to: &BackupName,
        nodes: &BTreeMap<String, String>,
    ) -> Result<String, StepError> {
        let saving = Saving::new(store, to, "tar");
        if !saving.is_there().await.map_err(failed)? {
            let read = async |(name, address): (String, String)| {
                let raw = self
                    .talos
                    .read(Some(&address), |node| async move { live_config::read(&node).await })
                    .await;
                raw.map(|raw| (Slot::Node(name.clone()), raw.active))
                    .map_err(|outage| failed(Cause::at(&name, outage)))
            };
            let configs: Vec<_> =
                futures::stream::iter(nodes.clone()).map(read).buffered(READ_AT_ONCE).try_collect().await?;
            let mut archive = tar::Builder::new(Vec::new());
            for (slot, config) in configs {
                let mut header = tar::Header::new_gnu();
                header.set_size(config.len() as u64);
                header.set_mode(0o600);
                header.set_mtime(to.time.timestamp().unsigned_abs());
                archive.append_data(&mut header, file_name(&slot), config.as_slice()).map_err(failed)?;
            }
            let mut upload = saving.store.upload(&saving.name).await.map_err(failed)?;
            upload.write(&archive.into_inner().map_err(failed)?).await.map_err(failed)?;
            upload.finish().await.map_err(failed)?;
        }
        saving.prune().await
    }

    pub(super) async fn saved_configs(&self, store: &Store, name: &str) -> Result<ConfigSources, StoreError> {
        let mut bytes = Vec::new();
        self.backup_store(store, false)
            .await?
            .download(name, MAX_CONFIG_BYTES)
            .await?
            .read_to_end(&mut bytes)?;
        // The tar reader's own errors quote what it read, and it does not notice a missing end.
        unpack(name, &bytes)
            .filter(|sources| !sources.is_empty() && bytes.ends_with(&[0; 1024]))
            .ok_or_else(|| StoreError::NoConfigs(name.to_owned()))
    }
}

fn unpack(name: &str, bytes: &[u8]) -> Option<ConfigSources> {
    let mut sources = ConfigSources::new();
    for entry in tar::Archive::new(bytes).entries().ok()? {
        let (mut entry, mut bytes) = (entry.ok()?, Vec::new());
        let path = entry.path().ok()?.to_string_lossy().into_owned();
        if let Some(node) = path
            .strip_prefix("nodes/")
            .and_then(|file| file.strip_suffix(".yaml"))
            .filter(|_| entry.header().entry_type().is_file())
        {
            entry.read_to_end(&mut bytes).ok()?;
            sources.insert(
                Slot::Node(node.to_owned()),
                ConfigSource { origin: format!("{name}: {path}"), bytes },
            );
        }
    }
    Some(sources)
}
