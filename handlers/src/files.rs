//! Files that people keep: reading them on a mount that may hang, and writing secrets among them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use driftlog_engine::model::{clip, yaml};

use crate::health::{self, Deadline};

/// A read that takes longer has stalled.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// The file that a path in a spec stands for.
pub(crate) fn resolve(folder: &Path, path: &str) -> PathBuf {
    let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(path))
}

/// Reads one byte more than YAML may have, so that the parser refuses a larger file by its size.
pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let (file, limit) = (File::open(path)?, yaml::MAX_BYTES as u64 + 1);
    // With room for all of it, the file is read in one call.
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file that people type, in any encoding that a cluster file may have.
pub fn read_text(path: &Path) -> io::Result<String> {
    yaml::text(&read_bounded(path)?).map(Into::into).map_err(io::Error::other)
}

/// For a file that is read again and again. Opening a pipe would wait for its writer, perhaps for ever.
pub(crate) fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_file() || kind.is_dir() {
        return read_bounded(path);
    }
    let why = "it is a pipe or a device, and driftlog must be able to read it more than once";
    health::report(format!("{}: {why}", path.display()));
    Err(io::Error::new(io::ErrorKind::TimedOut, why))
}

/// The reads of one path take turns, so that a mount that hangs costs one thread and no more.
#[derive(Default)]
struct Queue {
    turn: Arc<tokio::sync::Mutex<()>>,
    running: Mutex<Option<Deadline>>,
}

/// Runs `read` on another thread. The error has the kind `TimedOut` if the file system does not answer.
pub(crate) async fn without_stalling<T: Send + 'static>(
    path: &Path,
    read: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    static QUEUES: Mutex<BTreeMap<PathBuf, Arc<Queue>>> = Mutex::new(BTreeMap::new());
    let stalled = || io::Error::new(io::ErrorKind::TimedOut, "its file system does not answer");
    let (path, queue) = (path.to_owned(), lock(&QUEUES).entry(path.to_owned()).or_default().clone());
    if lock(&queue.running).as_ref().is_some_and(Deadline::has_passed) {
        return Err(stalled());
    }
    let reading = async move {
        let turn = queue.turn.clone().lock_owned().await;
        *lock(&queue.running) =
            Some(Deadline::new(READ_TIMEOUT, format!("{}: {}", path.display(), stalled())));
        let work = move || {
            let result = read(&path);
            *lock(&queue.running) = None;
            drop(turn);
            result
        };
        tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
    };
    tokio::time::timeout(READ_TIMEOUT, reading).await.unwrap_or_else(|_| Err(stalled()))
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says which of these files some program has open for writing, and which program.
///
/// Only Linux shows this, and only for the processes of this user, unless that is root.
pub(crate) fn find_writer(paths: &[PathBuf]) -> Option<String> {
    let wanted: BTreeMap<PathBuf, &PathBuf> =
        paths.iter().filter_map(|path| Some((path.canonicalize().ok()?, path))).collect();
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    entries("/proc".into()).find_map(|process| {
        entries(process.path().join("fd")).find_map(|descriptor| {
            let path = wanted.get(&fs::read_link(descriptor.path()).ok()?)?;
            // The link's own mode is the mode in which the file was opened.
            let is_for_writing = descriptor.metadata().ok()?.mode() & 0o200 != 0;
            let program = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
            is_for_writing.then(|| {
                let (program, id) = (clip(&program), process.file_name());
                format!("{} is still being written, by {program} (process {})", path.display(), id.display())
            })
        })
    })
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// All or nothing, and readable only by this user from its first byte.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = std::path::absolute(path)?.with_file_name("");
    create_private_folder(&folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

/// All or nothing, with the file's owner and mode, and only if it still holds `old`.
pub(crate) fn replace_file(path: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
    // Replace a symlink's target, not the symlink.
    let path = path.canonicalize()?;
    let (folder, original) = (path.with_file_name(""), path.metadata()?);
    let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
    draft.write_all(new)?;
    std::os::unix::fs::fchown(&draft, Some(original.uid()), Some(original.gid()))?;
    draft.as_file().set_permissions(original.permissions())?;
    draft.as_file().sync_all()?;
    if read_bounded(&path)? != old {
        return Err(io::Error::other("someone has just changed it"));
    }
    draft.persist(&path)?;
    File::open(folder)?.sync_all()
}

/// Adds the patterns that the folder's `.gitignore` lacks. Call it before a secret is written there.
pub fn keep_out_of_git(folder: &Path, patterns: &[&str]) -> io::Result<()> {
    let path = folder.join(".gitignore");
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let is_missing = |pattern: &&str| !text.lines().any(|line| line.trim() == *pattern);
    let missing: Vec<&str> = patterns.iter().copied().filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let gap = if text.is_empty() { "" } else { "\n" };
    writeln!(file, "{gap}# driftlog wrote secrets to these files.\n{}", missing.join("\n"))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_read_that_hangs_is_given_up_and_reported_until_it_ends() {
        let (release, released) = mpsc::channel::<()>();
        let path = Path::new("/mnt/hangs");
        let is_reported = || health::problems().iter().any(|problem| problem.starts_with("/mnt/hangs"));
        let hanging = without_stalling(path, move |_| Ok(released.recv().is_ok())).await;
        assert_eq!(hanging.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(without_stalling(path, |_| Ok(())).await.is_err());
        assert!(is_reported());
        drop(release);
        while without_stalling(path, |_| Ok(())).await.is_err() {
            tokio::task::yield_now().await;
        }
        assert!(!is_reported());
    }

    #[test]
    fn a_gitignore_keeps_what_a_person_wrote_and_gets_each_pattern_once() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(".gitignore"), "notes\r\n/a").unwrap();
        (0..2).for_each(|_| keep_out_of_git(folder.path(), &["/a", "/b"]).unwrap());
        let text = fs::read_to_string(folder.path().join(".gitignore")).unwrap();
        assert_eq!(Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))), ["notes", "/a", "/b"]);
    }
}
