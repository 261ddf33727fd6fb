//! The plain files beside the database: format, anchor, holder and lock.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use driftlog_engine::{
    log::Anchor,
    model::{Seq, Time, bounded_name, clip},
};
use serde::{Deserialize, Serialize};

use crate::{
    Damage, Error, FORMAT, MAX_RECORD_BYTES,
    disk::{Disk, RealDisk},
    line::FIRST_PREV,
};

/// Less than a sector, so that rewriting it in place cannot tear.
const ANCHOR_BYTES: usize = 256;

/// sled cannot even open on a full disk. Stopping early keeps the log readable.
const RESERVE_BYTES: u64 = 4 << 20;

/// What the store keeps in a log's folder, and what the daemon and the file system add to it.
const STORE_ENTRIES: [&str; 8] =
    ["alive", "anchor", "format", "holder", "index", "lock", "sled", "snapshots"];
const OTHER_ENTRIES: [&str; 5] = [".gitignore", "control.sock", "lost+found", "token", "webhook-cursor"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StoredAnchor {
    #[serde(flatten)]
    pub anchor: Anchor,
    /// A database file that is shorter than this may have been cut.
    pub database_bytes: u64,
}

pub(crate) struct Folder {
    pub path: PathBuf,
    pub disk: Arc<dyn Disk>,
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), disk: Arc::new(RealDisk) }
    }

    pub fn existing(path: &Path) -> Result<Self, Error> {
        Some(Self::new(path)).filter(Self::exists).ok_or_else(|| Error::NotFound(path.to_owned()))
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("sled")
    }

    pub fn index(&self) -> PathBuf {
        self.path.join("index")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.path.join("snapshots")
    }

    /// Closes the folder to other users. If a person keeps other files in it too, it keeps its mode, and only the
    /// database and the index are closed.
    pub fn make_private(&self) -> Result<(), Error> {
        let close = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        let is_ours = |entry: fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            let stem = name.trim_end_matches(".new");
            name.starts_with("sled.") || STORE_ENTRIES.contains(&stem) || OTHER_ENTRIES.contains(&stem)
        };
        // A mounted volume can belong to another user.
        if fs::read_dir(&self.path).map_err(Error::io(&self.path))?.flatten().all(is_ours)
            && close(&self.path).is_ok()
        {
            return Ok(());
        }
        for part in [self.database(), self.index()] {
            fs::create_dir_all(&part).map_err(Error::io(&part))?;
            match close(&part) {
                // Some volumes have no modes, or give every file to one owner.
                Err(error)
                    if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {}
                closed => closed.map_err(Error::io(&part))?,
            }
        }
        Ok(())
    }

    /// Whether the folder still has these very files, and the anchor that was last written.
    pub fn still_holds(&self, database: &File, anchor_file: &File, anchor: &Anchor) -> bool {
        let identity = |file: &fs::Metadata| (file.dev(), file.ino());
        let is_at = |file: &fs::Metadata, path| {
            fs::metadata(path).is_ok_and(|found| identity(&found) == identity(file))
        };
        let check = || -> io::Result<bool> {
            let anchor_metadata = anchor_file.metadata()?;
            let mut bytes = vec![0; anchor_metadata.len().min(MAX_RECORD_BYTES as u64) as usize];
            anchor_file.read_exact_at(&mut bytes, 0)?;
            Ok(is_at(&database.metadata()?, self.database().join("db"))
                && is_at(&anchor_metadata, self.path.join("anchor"))
                && serde_json::from_slice::<Anchor>(&bytes)? == *anchor)
        };
        check().unwrap_or(false)
    }

    /// Reads the anchor without checking the format file.
    pub fn anchor_alone(&self) -> Option<Anchor> {
        self.read("anchor", |text| serde_json::from_str(text).ok()).ok()
    }

    pub fn exists(&self) -> bool {
        self.path.join("anchor").exists() || self.database().exists()
    }

    /// Waits a moment, because a command that gives an order holds the lock briefly.
    pub fn lock(&self) -> Result<File, Error> {
        create_private(&self.path)?;
        let path = self.path.join("lock");
        let file = File::options().create(true).append(true).open(&path).map_err(Error::io(&path))?;
        for _ in 0..50 {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(source)) => return Err(Error::io(&path)(source)),
            }
        }
        Err(Error::Locked(self.path.clone()))
    }

    /// The anchor is written before the database is created, so a database without an anchor always means damage.
    pub fn initialize(&self) -> Result<(), Error> {
        self.refuse_foreign_files()?;
        let anchor = Anchor { log_id: uuid::Uuid::new_v4().to_string(), seq: 0, hash: FIRST_PREV.to_owned() };
        self.initialize_at(&StoredAnchor { anchor, database_bytes: 0 })
    }

    pub fn initialize_at(&self, anchor: &StoredAnchor) -> Result<(), Error> {
        self.replace("format", format!("{FORMAT}\n").as_bytes())?;
        self.replace("anchor", &anchor_bytes(anchor))
    }

    /// A new log overwrites or deletes these. What a lost log or an interrupted restore left may go, a person's files not.
    pub fn refuse_foreign_files(&self) -> Result<(), Error> {
        let is_foreign = |name, is_ours: fn(&str) -> bool| {
            fs::read(self.path.join(name))
                .is_ok_and(|bytes| !bytes.is_empty() && !is_ours(String::from_utf8_lossy(&bytes).trim()))
        };
        let files = [
            ("alive", is_foreign("alive", |text| text.parse::<Time>().is_ok())),
            ("format", is_foreign("format", |text| text.parse::<u32>().is_ok())),
            ("holder", is_foreign("holder", |text| text.rsplit('-').next().is_some_and(|id| id.len() == 12))),
        ];
        let files =
            files.into_iter().filter(|(_, is_foreign)| *is_foreign).map(|(name, _)| self.path.join(name));
        // The index names its files by sequence number.
        let is_numbered = |name: &str| {
            name.split('.').next().is_some_and(|seq| seq.len() == 12 && seq.parse::<Seq>().is_ok())
        };
        let in_index = fs::read_dir(self.index()).into_iter().flatten().flatten();
        let in_index = in_index.filter(|entry| !is_numbered(&entry.file_name().to_string_lossy()));
        files
            .chain(in_index.map(|entry| entry.path()))
            .next()
            .map_or(Ok(()), |path| Err(Error::InTheWay(path)))
    }

    /// Notes that the daemon runs at `now`. It is not synced: if it is lost, a gap only looks longer than it was.
    pub fn give_sign_of_life(&self, now: Time) {
        let file = File::options().write(true).create(true).truncate(false).open(self.path.join("alive"));
        _ = file.and_then(|file| file.write_all_at(format!("{:<40}\n", now.to_rfc3339()).as_bytes(), 0));
    }

    pub fn last_sign_of_life(&self) -> Option<Time> {
        self.read("alive", |text| text.trim().parse().ok()).ok()
    }

    /// Checks the format first: a newer release may have changed everything else.
    pub fn read_anchor(&self) -> Result<StoredAnchor, Error> {
        let found = self.read("format", |text| text.trim().parse().ok())?;
        if found > FORMAT {
            return Err(Error::NewerFormat { found });
        }
        self.read("anchor", |text| serde_json::from_str(text).ok())
    }

    pub fn open_anchor(&self) -> Result<File, Error> {
        let path = self.path.join("anchor");
        let file = File::options().read(true).write(true).open(&path).map_err(Error::io(&path))?;
        // Every commit reads this file. Noting each time of access would make the syncs slower.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::NOATIME);
        Ok(file)
    }

    pub fn write_anchor(&self, file: &File, anchor: &StoredAnchor) -> Result<(), Error> {
        let path = self.path.join("anchor");
        file.write_all_at(&anchor_bytes(anchor), 0).map_err(Error::io(&path))?;
        self.disk.sync(file, &path).map_err(Error::io(&path))
    }

    /// The name under which this log's daemon holds a cluster's Lease.
    pub fn holder(&self) -> Result<String, Error> {
        if !self.path.join("holder").exists() {
            let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
            let id = bounded_name(&host, &uuid::Uuid::new_v4().simple().to_string()[..12]);
            self.replace("holder", format!("{id}\n").as_bytes())?;
        }
        self.read("holder", |text| Some(clip(text)).filter(|id| !id.is_empty()))
    }

    pub fn ensure_room(&self, on_this_disk: &File, bytes: u64) -> Result<(), Error> {
        let free = self.disk.free_bytes(on_this_disk).map_err(Error::io(&self.path))?;
        if free < RESERVE_BYTES + bytes { Err(Error::DiskFull(self.path.clone())) } else { Ok(()) }
    }

    pub fn suspect(&self) -> PathBuf {
        self.path.join("sled.suspect")
    }

    /// Keeps a copy of a database that may be damaged. Returns false if an earlier start has kept one already.
    pub fn set_aside(&self, on_this_disk: &File, bytes: u64) -> Result<bool, Error> {
        if self.suspect().exists() {
            return Ok(false);
        }
        let draft = self.path.join("sled.suspect.new");
        _ = fs::remove_dir_all(&draft);
        self.ensure_room(on_this_disk, bytes)?;
        copy_tree(&self.database(), &draft).inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
        self.sync_path(&draft.join("db"))?;
        fs::rename(&draft, self.suspect()).map_err(Error::io(&draft))?;
        Ok(true)
    }

    /// Once the log has opened, the copy from `set_aside` is deleted if nothing was wrong, and renamed otherwise.
    pub fn settle_suspect(&self, was_needless: bool, seq: Seq) -> Result<(), Error> {
        let suspect = self.suspect();
        let kept_as = format!("sled.suspect-{seq}-{:.8}", uuid::Uuid::new_v4().to_string());
        let settled = match (suspect.exists(), was_needless) {
            (false, _) => Ok(()),
            (true, true) => fs::remove_dir_all(&suspect),
            (true, false) => fs::rename(&suspect, self.path.join(kept_as)),
        };
        settled.map_err(Error::io(&suspect))
    }

    /// After a failed sync Linux keeps the lost pages in its cache as if they were written.
    pub fn read_from_the_disk_itself(&self, path: &Path) {
        if let Ok(file) = File::open(path)
            && self.disk.sync(&file, path).is_ok()
        {
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }

    pub fn replace(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        let (draft, path) = (self.path.join(format!("{name}.new")), self.path.join(name));
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(bytes)?;
            self.disk.sync(&file, &draft)?;
            fs::rename(&draft, &path)
        };
        write().map_err(Error::io(&path))?;
        self.sync_path(&self.path)
    }

    /// sled syncs neither its `conf` file nor any directory.
    pub fn sync_tree(&self) -> Result<(), Error> {
        let database = self.database();
        for entry in fs::read_dir(&database).map_err(Error::io(&database))? {
            self.sync_path(&entry.map_err(Error::io(&database))?.path())?;
        }
        self.sync_path(&database)?;
        self.sync_path(&self.path)?;
        match self.sync_path(&self.path.join("..")) {
            // Then driftlog did not create the folder either.
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::PermissionDenied => Ok(()),
            result => result,
        }
    }

    fn sync_path(&self, path: &Path) -> Result<(), Error> {
        File::open(path).and_then(|file| self.disk.sync(&file, path)).map_err(Error::io(path))
    }

    fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Error> {
        let path = self.path.join(name);
        match fs::read(&path) {
            Ok(bytes) => parse(&String::from_utf8_lossy(&bytes)).ok_or(Damage::UnreadableFile.in_file(&path)),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Damage::MissingFile.in_file(&path)),
            Err(error) => Err(Error::io(&path)(error)),
        }
    }
}

fn anchor_bytes(anchor: &StoredAnchor) -> Vec<u8> {
    let json = serde_json::to_string(anchor).expect("an anchor is plain data");
    let mut bytes = json.into_bytes();
    bytes.resize(bytes.len().max(ANCHOR_BYTES - 1), b' ');
    bytes.push(b'\n');
    bytes
}

pub(crate) fn create_private(path: &Path) -> Result<(), Error> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::io(path))
}

pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<(), Error> {
    create_private(to)?;
    for entry in fs::read_dir(from).map_err(Error::io(from))? {
        let entry = entry.map_err(Error::io(from))?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy_tree(&source, &target)?;
        } else {
            // Not `fs::copy`, which would carry over a read-only mode that sled cannot work with.
            let mut original = File::open(&source).map_err(Error::io(&source))?;
            let mut copy = File::create(&target).map_err(Error::io(&target))?;
            io::copy(&mut original, &mut copy).map_err(Error::io(&target))?;
        }
    }
    Ok(())
}
