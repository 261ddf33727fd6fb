//! Notices when a file under the command's folder has been edited.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use driftlog_engine::runtime::HOLD_STILL;

/// Beyond this, an edit is found only by the timer. The files nearest to the top are looked at first.
const MAX_FILES: usize = 20_000;

/// A large folder is looked at less often, so that looking takes at most one part in this many of the time.
const REST: u32 = 50;

/// Each file's inode, size and time of change. No program can set that time back.
type Stamps = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

#[derive(Default)]
pub(super) struct FolderWatch {
    folder: Option<PathBuf>,
    /// The files as the oldest output that is still in use found them.
    rendered: Option<Stamps>,
    at_start: Stamps,
    changed_in_last_run: BTreeSet<PathBuf>,
    /// Files that changed during two runs in a row. The command writes them itself, as talhelper does.
    outputs: BTreeSet<PathBuf>,
}

impl FolderWatch {
    /// With no folder, nothing ever changes.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, ..Self::default() }
    }

    /// Call when every node is about to be rendered again.
    pub fn forget_changes(&mut self) {
        self.rendered = None;
    }

    pub async fn before_run(&mut self) {
        self.at_start = self.look().await;
        self.rendered.get_or_insert_with(|| self.at_start.clone());
    }

    pub async fn after_run(&mut self) {
        let changed = differing(&self.at_start, &self.look().await);
        self.outputs.extend(changed.intersection(&self.changed_in_last_run).cloned());
        self.changed_in_last_run = changed;
    }

    /// Ends once some file has changed and then held still. One that never holds still is somebody's log.
    pub async fn changed(&self) {
        let Some(rendered) = self.rendered.as_ref().filter(|_| self.folder.is_some()) else {
            return std::future::pending().await;
        };
        let (mut last, mut rest) = (rendered.clone(), Duration::ZERO);
        loop {
            tokio::time::sleep(rest.max(HOLD_STILL)).await;
            let began = Instant::now();
            let now = self.look().await;
            let is_an_edit = |path: &PathBuf| !self.outputs.contains(path) && last.get(path) == now.get(path);
            if differing(rendered, &now).iter().any(is_an_edit) {
                return;
            }
            (last, rest) = (now, began.elapsed() * REST);
        }
    }

    async fn look(&self) -> Stamps {
        let Some(folder) = self.folder.clone() else { return Stamps::new() };
        tokio::task::spawn_blocking(move || stamps(&folder)).await.unwrap_or_default()
    }
}

fn differing(old: &Stamps, new: &Stamps) -> BTreeSet<PathBuf> {
    old.keys().chain(new.keys()).filter(|path| old.get(*path) != new.get(*path)).cloned().collect()
}

fn stamps(folder: &Path) -> Stamps {
    let own_output =
        ["/dev/stdout", "/dev/stderr"].map(|path| fs::metadata(path).ok().map(|to| (to.dev(), to.ino())));
    let (mut stamps, mut folders, mut seen) =
        (Stamps::new(), VecDeque::from([folder.to_owned()]), BTreeSet::new());
    while let Some(folder) = folders.pop_front() {
        for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let Ok(file) = fs::metadata(&path) else { continue };
            if stamps.len() + seen.len() >= MAX_FILES {
                return stamps;
            }
            if file.is_file() && !own_output.contains(&Some((file.dev(), file.ino()))) {
                stamps.insert(path, (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
            } else if file.is_dir() && !is_bookkeeping(&path) && seen.insert((file.dev(), file.ino())) {
                folders.push_back(path);
            }
        }
    }
    stamps
}

/// Git's folder, or a log of driftlog's.
fn is_bookkeeping(folder: &Path) -> bool {
    folder.ends_with(".git") || folder.join("sled").is_dir()
}
