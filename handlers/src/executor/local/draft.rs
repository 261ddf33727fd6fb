//! A local backup while it is being written: private from its first byte, and gone unless it is finished.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

use crate::files::keep_out_of_git;

const PREFIX: &str = ".driftlog-";
const SUFFIX: &str = ".partial";

pub(super) struct Draft {
    file: tokio::fs::File,
    path: TempPath,
    target: PathBuf,
}

impl Draft {
    pub async fn create(folder: &Path, name: &str, is_encrypted: bool) -> io::Result<Self> {
        let (folder, target) = (folder.to_owned(), folder.join(name));
        let create = move || {
            remove_abandoned(&folder)?;
            if !is_encrypted {
                keep_out_of_git(
                    &folder,
                    &["/*-etcd-*.snapshot", "/*-configs-*.tar", "/.driftlog-*.partial"],
                )?;
            }
            let (file, path) =
                tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).tempfile_in(folder)?.into_parts();
            // Some network file systems have no locks. Their drafts are then never taken for abandoned.
            _ = file.try_lock();
            Ok(Self { file: file.into(), path, target })
        };
        tokio::task::spawn_blocking(create).await?
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).await
    }

    pub async fn finish(mut self) -> io::Result<()> {
        // Only a flush reports that the last write failed.
        self.file.flush().await?;
        self.file.sync_all().await?;
        let finish = move || {
            self.path.persist(&self.target)?;
            File::open(self.target.with_file_name(""))?.sync_all()
        };
        tokio::task::spawn_blocking(finish).await?
    }
}

/// A draft's lock ends with its process, so one that can be locked is left from a kill.
fn remove_abandoned(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_draft = name.starts_with(PREFIX) && name.ends_with(SUFFIX);
        if is_draft && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()) {
            _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
