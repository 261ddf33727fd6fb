//! Takes backups, prunes old ones, and reads saved configs back.

use std::{collections::BTreeMap, io::Read, path::Path, time::Duration};

use driftlog_engine::{
    config::{ConfigSource, ConfigSources, Slot},
    decide::{BackupName, BackupPlace, Report},
    spec::Store,
};
use futures::{StreamExt, TryStreamExt};

use super::{
    LocalSteps,
    backup_store::{BackupStore, Upload},
    failed,
    snapshot::Checksum,
};
use crate::{
    clients::talos::{CallError, Node, live_config},
    config_folder::file_name,
    files::without_stalling,
};

/// Some 20,000 configs of the usual size.
const MOST_CONFIG_BYTES: u64 = 256 << 20;
const READ_AT_ONCE: usize = 8;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// A snapshot beside the log must leave this much room, or the log itself could not be written.
const ROOM_FOR_THE_LOG: u64 = 64 << 20;

/// One backup on its way into a vault.
struct Saving<'a> {
    vault: BackupStore,
    to: &'a BackupName,
    name: String,
}

impl<'a> Saving<'a> {
    fn new(vault: BackupStore, to: &'a BackupName, extension: &str) -> Self {
        Self { name: to.with_extension(extension) + vault.ending(), vault, to }
    }

    /// An earlier run of this attempt may have got that far.
    async fn is_there(&self) -> Result<bool, Report> {
        Ok(self.vault.names().await.map_err(failed)?.contains(&self.name))
    }

    async fn prune(&self) -> Result<String, Report> {
        for name in self.to.surplus(&self.vault.names().await.map_err(failed)?) {
            self.vault.delete(name).await.map_err(failed)?;
        }
        Ok(format!("saved {} in {}", self.name, self.vault.place))
    }
}

impl LocalSteps {
    pub(super) async fn back_up_etcd(&self, to: &BackupPlace, members: &[String]) -> Result<String, Report> {
        let saving = Saving::new(self.vault(&to.store, true).await.map_err(failed)?, &to.name, "snapshot");
        self.snapshot_from_any(members, &saving).await?.map_err(failed)?;
        saving.prune().await
    }

    pub(super) async fn save_etcd(
        &self,
        to: &BackupName,
        members: &[String],
        required: bool,
    ) -> Result<String, Report> {
        let saving = Saving::new(
            BackupStore::local(&self.snapshot_folder, true).await.map_err(failed)?,
            to,
            "snapshot",
        );
        if !saving.is_there().await? {
            self.check_room(members).await?;
        }
        match self.snapshot_from_any(members, &saving).await? {
            Ok(()) => saving.prune().await,
            Err(why) if required => Err(failed(why)),
            Err(why) => Ok(format!("there was nothing to save: {why}")),
        }
    }

    async fn check_room(&self, members: &[String]) -> Result<(), Report> {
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
        Err(failed(format_args!("a snapshot of etcd needs {} MiB free in {folder}", needed >> 20)))
    }

    /// The inner error is that no member gave one, the outer that it could not be stored.
    async fn snapshot_from_any(
        &self,
        members: &[String],
        saving: &Saving<'_>,
    ) -> Result<Result<(), String>, Report> {
        if saving.is_there().await? {
            return Ok(Ok(()));
        }
        let mut why = "no member of etcd is healthy".to_owned();
        for member in members {
            let mut upload = saving.vault.upload(&saving.name).await.map_err(failed)?;
            match self.copy_snapshot(member, &mut upload).await {
                Ok(Ok(())) => return upload.finish().await.map(Ok).map_err(failed),
                copied => {
                    upload.abort().await;
                    why = copied?.err().unwrap_or(why);
                }
            }
        }
        Ok(Err(why))
    }

    async fn copy_snapshot(
        &self,
        member: &str,
        upload: &mut Upload<'_>,
    ) -> Result<Result<(), String>, Report> {
        let begin = |node: Node| async move {
            tokio::time::timeout(LONGEST_SILENCE, node.etcd_snapshot())
                .await
                .unwrap_or(Err(CallError::TimedOut))
        };
        let stream = self.talos.read(Some(member), begin).await;
        let (mut stream, mut checksum) = match stream {
            Ok(stream) => (stream, Checksum::default()),
            Err(outage) => return Ok(Err(format!("{member}: {outage}"))),
        };
        loop {
            let data = match tokio::time::timeout(LONGEST_SILENCE, stream.message()).await {
                Ok(Ok(Some(data))) => data,
                Ok(Ok(None)) => break,
                Ok(Err(status)) => return Ok(Err(status.message().to_owned())),
                Err(_) => return Ok(Err(format!("{member} stopped sending its snapshot"))),
            };
            checksum.add(&data.bytes);
            upload.write(&data.bytes).await.map_err(failed)?;
        }
        Ok(checksum.verify().map(drop).map_err(|why| format!("the snapshot from {member} {why}")))
    }

    pub(super) async fn back_up_configs(
        &self,
        to: &BackupPlace,
        nodes: &BTreeMap<String, String>,
    ) -> Result<String, Report> {
        self.archive_configs(self.vault(&to.store, true).await.map_err(failed)?, &to.name, nodes).await
    }

    pub(super) async fn save_config(
        &self,
        to: &BackupName,
        node: &str,
        address: &str,
    ) -> Result<String, Report> {
        let vault = BackupStore::local(&self.snapshot_folder, true).await.map_err(failed)?;
        self.archive_configs(vault, to, &[(node.to_owned(), address.to_owned())].into()).await
    }

    async fn archive_configs(
        &self,
        vault: BackupStore,
        to: &BackupName,
        nodes: &BTreeMap<String, String>,
    ) -> Result<String, Report> {
        let saving = Saving::new(vault, to, "tar");
        if !saving.is_there().await? {
            let read = async |(name, address): (String, String)| {
                let raw = self
                    .talos
                    .read(Some(&address), |node| async move { live_config::read(&node).await })
                    .await;
                raw.map(|raw| (Slot::Node(name.clone()), raw.active))
                    .map_err(|outage| failed(format_args!("{name}: {outage}")))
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
            let mut upload = saving.vault.upload(&saving.name).await.map_err(failed)?;
            upload.write(&archive.into_inner().map_err(failed)?).await.map_err(failed)?;
            upload.finish().await.map_err(failed)?;
        }
        saving.prune().await
    }

    pub(super) async fn saved_configs(&self, store: &Store, name: &str) -> Result<ConfigSources, String> {
        let mut bytes = Vec::new();
        self.vault(store, false)
            .await?
            .download(name, MOST_CONFIG_BYTES)
            .await?
            .read_to_end(&mut bytes)
            .map_err(|error| error.to_string())?;
        // The reader's own errors quote what it read, and it takes a missing end for an end.
        unpack(name, &bytes)
            .filter(|sources| !sources.is_empty() && bytes.ends_with(&[0; 1024]))
            .ok_or_else(|| format!("{name} is cut off, or is no backup of machine configs"))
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
