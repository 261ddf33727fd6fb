//! Catches a forgotten `--log`. A command would otherwise begin a second log, which knows nothing of a pause in the first.
//!
//! A daemon holds a shared lock on the folder of its cluster file. The file itself would not do, since editors replace it.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use crate::exit::Error;

fn folder_of(cluster_file: &Path) -> Option<File> {
    File::open(cluster_file.with_file_name(".")).ok()
}

/// The mark lasts until the result is dropped. Some file systems have no locks, and a daemon runs there without one.
pub fn set(cluster_file: &Path) -> Option<File> {
    folder_of(cluster_file).filter(|folder| folder.try_lock_shared().is_ok())
}

/// For a command that was given no log, and has found no daemon on the default one.
pub fn refuse_if_set(cluster_file: &Path, default_log: &Path) -> Result<(), Error> {
    if !folder_of(cluster_file)
        .is_some_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
    {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "driftlog is running on {} or on a file beside it, but its log is not {}. Give --log with the folder that it uses",
        cluster_file.display(),
        default_log.display()
    )))
}
