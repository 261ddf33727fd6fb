//! Catches a command whose cluster file and log do not belong together.
//!
//! With a forgotten `--log`, it would begin a second log, which knows nothing of a pause in the first. With the log of
//! another file's daemon, it would act on that daemon's cluster.
//!
//! A daemon holds a shared lock on the folder of its cluster file. The file itself would not do, since editors replace it.

use std::{
    fs::{File, TryLockError},
    path::Path,
};

use driftlog_handlers::suggestions::last_cluster_file;

use crate::exit::Error;

fn folder_of(cluster_file: &Path) -> Option<File> {
    File::open(cluster_file.with_file_name(".")).ok()
}

/// The mark lasts until the result is dropped. Some file systems have no locks, and a daemon runs there without one.
pub fn mark_folder(cluster_file: &Path) -> Option<File> {
    folder_of(cluster_file).filter(|folder| folder.try_lock_shared().is_ok())
}

/// For a command that was given no log, and has found no daemon on the default one.
pub fn refuse_second_log(cluster_file: &Path, default_log: &Path) -> Result<(), Error> {
    if !folder_of(cluster_file)
        .is_some_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
    {
        return Ok(());
    }
    let (file, log) = (cluster_file.display(), default_log.display());
    Err(Error::Invalid(format!(
        "driftlog is running on a cluster file in the folder of {file}, with another log than {log}. \
         If it runs on {file} itself, give the --log that it uses. If it runs on another file, give `--log {log}`"
    )))
}

/// For a command that has found a daemon on `log`. That daemon does the work, and does not read `cluster_file`.
pub fn refuse_other_daemon(cluster_file: &Path, log: &Path) -> Result<(), Error> {
    let is_the_same = |own: &Path| own.canonicalize().ok() == cluster_file.canonicalize().ok();
    match last_cluster_file(log) {
        Some(own) if !is_the_same(&own) => Err(Error::Invalid(format!(
            "the daemon on {} runs on {}, not on {}. Nothing was done. Each cluster file needs its own --log",
            log.display(),
            own.display(),
            cluster_file.display()
        ))),
        _ => Ok(()),
    }
}
