//! The sled database that holds the records by sequence number. sled's panics and errors are reported as damage.

use std::{
    fs, io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    time::Duration,
};

use driftlog_engine::{
    log::Anchor,
    model::{Seq, sha256_hex},
};

use crate::{Damage, Error, Lines};

/// sled uses several times this much memory. A larger cache gains little, since few records are read twice.
const CACHE_BYTES: u64 = 2 << 20;

/// The records that are on disk. Any thread can read them.
#[derive(Clone)]
pub struct Database {
    pub(crate) db: sled::Db,
    /// The path that errors name. If this is a copy, it is the path of the original.
    path: PathBuf,
}

impl Database {
    pub(crate) fn open(path: &Path, named: &Path) -> Result<Self, Error> {
        forget_interrupted_work(path).map_err(Error::io(named))?;
        let open = || guarded(named, || sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open());
        let mut result = open();
        // sled's threads hold its lock for a moment after a database is dropped. sled reports that as `Other`.
        for _ in 0..200 {
            if !matches!(&result, Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::Other) {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
            result = open();
        }
        Ok(Self { db: result?, path: named.to_owned() })
    }

    pub(crate) fn append(&self, lines: &[(Seq, Vec<u8>)]) -> Result<(), Error> {
        guarded(&self.path, || {
            if let [(seq, line)] = lines {
                self.db.insert(seq.to_be_bytes(), line.as_slice())?;
            } else {
                let mut batch = sled::Batch::default();
                lines.iter().for_each(|(seq, line)| batch.insert(&seq.to_be_bytes(), line.as_slice()));
                self.db.apply_batch(batch)?;
            }
            self.db.flush().map(drop)
        })
    }

    /// Whether the record that `anchor` names is here, unchanged.
    pub fn has(&self, anchor: &Anchor) -> Result<bool, Error> {
        Ok(anchor.seq == 0 || self.line(anchor.seq)?.is_some_and(|line| sha256_hex(line) == anchor.hash))
    }

    pub(crate) fn line(&self, seq: Seq) -> Result<Option<Vec<u8>>, Error> {
        Ok(guarded(&self.path, || self.db.get(seq.to_be_bytes()))?.map(|line| line.to_vec()))
    }

    /// This asks for each record by its key, which takes less memory than sled's iterator and no more time. sled's
    /// cache has 256 shards, and each evicts pages only after 64 accesses to it. The iterator accesses a page once, so up
    /// to 16,384 pages would stay in memory whatever `CACHE_BYTES` says.
    pub fn lines_after(&self, seq: Seq) -> Lines {
        let (database, mut last) = (self.clone(), Some(seq));
        Box::new(std::iter::from_fn(move || {
            let wanted = last.take()?.checked_add(1)?;
            let next = || match database.db.get(wanted.to_be_bytes())? {
                Some(line) => Ok(Some((Some(wanted), line))),
                // A record may be missing. The chain notices that only if it gets the one after the gap.
                None => {
                    let found = database.db.range(wanted.to_be_bytes()..).next().transpose()?;
                    Ok(found.map(|(key, line)| ((*key).try_into().ok().map(Seq::from_be_bytes), line)))
                }
            };
            let found = guarded(&database.path, next).transpose()?;
            Some(found.map(|(seq, line)| {
                last = seq;
                line.to_vec()
            }))
        }))
    }
}

/// sled would take a snapshot that it did not finish for its newest, and call the database corrupt.
fn forget_interrupted_work(database: &Path) -> io::Result<()> {
    for entry in fs::read_dir(database).into_iter().flatten() {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn guarded<T>(path: &Path, call: impl FnOnce() -> sled::Result<T>) -> Result<T, Error> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(source)))
            if !matches!(source.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData) =>
        {
            Err(Error::io(path)(source))
        }
        Ok(Err(sled::Error::Corruption { .. })) | Err(_) => Err(Damage::Corrupt.in_file(path)),
        Ok(Err(error)) => Err(Damage::Sled(error).in_file(path)),
    }
}
