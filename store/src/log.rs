//! Opens a log for writing, and appends to it durably. Only one process can do so at a time.

use std::{
    fs::{self, File},
    path::Path,
};

use driftlog_engine::{
    log::{Anchor, Event, Proposal, Record},
    model::{Seq, Time, sha256_hex},
    state::State,
};

use crate::{
    Chain, Database, Error, FORMAT, LogHandle,
    folder::{Folder, StoredAnchor},
    index::{Index, StoredIndex},
    line,
    source::RecordSource,
};

pub struct Log {
    folder: Folder,
    reader: Database,
    /// sled's `flush` syncs only a range, and neither metadata nor the drive's cache.
    database_file: File,
    anchor_file: File,
    holder: String,
    /// Includes what is staged.
    state: State,
    head: Anchor,
    anchored: Anchor,
    staged: Vec<(Seq, Vec<u8>)>,
    handle: LogHandle,
    started_from_snapshot: bool,
    /// After a failed write or sync, what is on disk is unknown.
    stopped: bool,
    _lock: File,
}

impl Log {
    /// Opens the log in `path`, or starts one. A log that is damaged or behind its anchor is refused.
    pub fn open(path: &Path, now: Time) -> Result<Self, Error> {
        Self::open_folder(Folder::new(path), now, None)
    }

    /// Like `open`, but the log must exist.
    pub fn open_existing(path: &Path, now: Time) -> Result<Self, Error> {
        Self::open_folder(Folder::existing(path)?, now, None)
    }

    /// Like `open_existing`, but goes on with a shortened log and records who said so.
    pub fn open_accepting_loss(path: &Path, now: Time, by: &str) -> Result<Self, Error> {
        Self::open_folder(Folder::existing(path)?, now, Some(by))
    }

    pub(crate) fn open_folder(folder: Folder, now: Time, loss_by: Option<&str>) -> Result<Self, Error> {
        let lock = folder.lock()?;
        folder.ensure_room(&lock, 0)?;
        if !folder.exists() {
            folder.initialize()?;
        }
        let StoredAnchor { anchor, database_bytes } = folder.read_anchor()?;
        folder.make_private()?;
        // The index of a long log is slow to read, so that is done while the database opens.
        let index_folder = folder.index();
        let stored_index = std::thread::spawn(move || StoredIndex::read(&index_folder));
        let database = folder.database();
        let database_path = database.join("db");
        // Opening a cut database can make sled throw away most of what is left of it.
        let shrunk_to =
            fs::metadata(&database_path).map(|file| file.len()).ok().filter(|bytes| *bytes < database_bytes);
        let set_aside = shrunk_to.map_or(Ok(false), |bytes| folder.set_aside(&lock, bytes))?;
        folder.read_from_the_disk_itself(&database_path);
        let reader = match Database::open(&database, &database) {
            // Killed while the database was being created: it never held anything.
            Err(Error::Damaged { .. }) if anchor.seq == 0 => {
                fs::remove_dir_all(&database).map_err(Error::io(&database))?;
                Database::open(&database, &database)?
            }
            opened => opened?,
        };
        let source = RecordSource::Database(reader.clone());
        let stored_index = stored_index.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let (mut index, mut state) = Index::load(stored_index, folder.index(), &reader, anchor.seq);
        index.sweep();
        let (started_from_snapshot, mut chain) = (state.seq() > 0, index.rest(&source, Some(anchor.clone())));
        let accepted_by = match index.fold(&mut chain, &mut state) {
            Err(Error::Shortened { .. }) if loss_by.is_some() => loss_by,
            folded => folded.map(|()| None)?,
        };
        folder.settle_suspect(set_aside && accepted_by.is_none(), anchor.seq)?;
        reader.append(&[])?;
        folder.sync_tree()?;
        let (seq, hash) = chain.head();
        let mut log = Self {
            database_file: File::open(&database_path).map_err(Error::io(&database_path))?,
            anchor_file: folder.open_anchor()?,
            holder: folder.holder()?,
            head: Anchor { log_id: anchor.log_id.clone(), seq, hash: hash.to_owned() },
            anchored: anchor.clone(),
            staged: Vec::new(),
            handle: LogHandle::new(source, index, anchor.clone(), None),
            started_from_snapshot,
            stopped: false,
            _lock: lock,
            folder,
            reader,
            state,
        };
        let created = (seq == 0).then(|| Event::LogCreated { format: FORMAT, log_id: anchor.log_id.clone() });
        let accepted = accepted_by.map(|by| Event::LogLossAccepted { anchor, by: by.to_owned() });
        for event in created.into_iter().chain(accepted) {
            log.stage(None, event.because(None), now, |_, _| ());
        }
        log.commit()?;
        Ok(log)
    }

    /// Adds an event to the state and to the next commit. `witness` sees it with the state before it.
    ///
    /// Nothing may be done on its account until [`Log::commit`] has returned.
    pub fn stage(
        &mut self,
        cluster: Option<&str>,
        proposal: Proposal,
        time: Time,
        witness: impl FnOnce(&State, &Record),
    ) {
        let Proposal { cause, event } = proposal;
        let (seq, prev) = (self.head.seq + 1, self.head.hash.clone());
        let mut record = Record { seq, time, prev, cluster: cluster.map(str::to_owned), cause, event };
        self.staged.extend(line::encode(&mut record));
        if let Some((seq, line)) = self.staged.last() {
            (self.head.seq, self.head.hash) = (*seq, sha256_hex(line));
        }
        witness(&self.state, &record);
        self.handle.shared().index.add(&self.state, &record);
        self.state.apply(&record);
    }

    /// Makes what is staged durable, all or nothing, and then anchors it.
    pub fn commit(&mut self) -> Result<(), Error> {
        if self.stopped {
            return Err(Error::Stopped);
        }
        // This is checked even with nothing staged: the caller acts next, on records that must still be there.
        if !self.folder.still_holds(&self.database_file, &self.anchor_file, &self.anchored) {
            return Err(Error::Replaced(self.folder.path.clone()));
        }
        if self.head == self.anchored {
            return Ok(());
        }
        self.stopped = true;
        let bytes: usize = self.staged.iter().map(|(_, line)| line.len()).sum();
        self.folder.ensure_room(&self.database_file, 4 * bytes as u64)?;
        self.reader.append(&self.staged)?;
        let path = self.folder.database().join("db");
        self.folder.disk.sync(&self.database_file, &path).map_err(Error::io(&path))?;
        let database_bytes = self.database_file.metadata().map_err(Error::io(&path))?.len();
        let stored = StoredAnchor { anchor: self.head.clone(), database_bytes };
        self.folder.write_anchor(&self.anchor_file, &stored)?;
        self.staged.clear();
        self.anchored = self.head.clone();
        self.handle.advance(self.head.clone(), &self.state)?;
        self.stopped = false;
        Ok(())
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// The newest record that is durable.
    pub fn anchor(&self) -> &Anchor {
        &self.anchored
    }

    pub fn holder(&self) -> &str {
        &self.holder
    }

    /// Where driftlog keeps the etcd snapshots that it takes before a risky step.
    pub fn snapshot_folder(&self) -> std::path::PathBuf {
        self.folder.snapshots()
    }

    pub fn handle(&self) -> LogHandle {
        self.handle.clone()
    }

    /// Notes that the daemon runs, so that the next start knows when it died.
    pub fn give_sign_of_life(&self, now: Time) {
        self.folder.give_sign_of_life(now);
    }

    pub fn last_sign_of_life(&self) -> Option<Time> {
        self.folder.last_sign_of_life()
    }

    pub fn reader(&self) -> Database {
        self.reader.clone()
    }

    /// The whole chain, for a background thread to check, if opening checked only what the index lacks.
    pub fn unchecked(&self) -> Option<Chain> {
        self.started_from_snapshot
            .then(|| Chain::new(self.reader.lines_after(0), Some(self.anchored.clone())))
    }
}
