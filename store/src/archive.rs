//! Reads a log that no daemon serves: a log's folder, or an export.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path};

use driftlog_engine::{
    log::Anchor,
    model::{Seq, shell_word},
    report::audit::Gap,
    state::State,
};
use tempfile::TempDir;

use crate::{
    Chain, Damage, Database, Error, Lines, LogHandle,
    folder::{Folder, copy_tree},
    index::{Index, StoredIndex},
    open_export, salvage,
    source::RecordSource,
};

/// It reads a private copy, because opening sled takes its lock, writes, and cuts off whatever looks torn.
pub struct Archive {
    source: RecordSource,
    /// `None` for an export.
    original: Option<(Folder, Anchor)>,
    scratch: TempDir,
}

fn scratch() -> Result<TempDir, Error> {
    let made =
        tempfile::Builder::new().prefix("driftlog-").permissions(Permissions::from_mode(0o700)).tempdir();
    made.map_err(Error::io(&std::env::temp_dir()))
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let folder = Folder::existing(path)?;
        // The anchor is read first, so that it cannot be ahead of the copy.
        let (anchor, scratch) = (folder.read_anchor()?.anchor, scratch()?);
        let copy = scratch.path().join("sled");
        if folder.database().exists() {
            copy_tree(&folder.database(), &copy)?;
        }
        let source = RecordSource::Database(Database::open(&copy, &folder.database())?);
        Ok(Self { source, original: Some((folder, anchor)), scratch })
    }

    pub fn of_export(path: &Path) -> Result<Self, Error> {
        let (source, ended) = RecordSource::of_export(Chain::new(open_export(path)?, None))?;
        ended.and_then(|()| Self::of_lines(source))
    }

    fn of_lines(source: RecordSource) -> Result<Self, Error> {
        Ok(Self { source, original: None, scratch: scratch()? })
    }

    /// What can still be read of a log's folder or an export, after reading it failed with `cause`. The error
    /// that comes with it says how far that is, and how to rebuild a log from it.
    pub fn salvage(path: &Path, cause: Error) -> Result<(Self, Error), Error> {
        let (lines, flag) = if path.is_dir() {
            let folder = Folder::new(path);
            (salvage::lines(&[folder.database(), folder.suspect()], folder.anchor_alone().as_ref()), "--log")
        } else if let Error::BadRecord { seq: 1, source: Damage::OutOfOrder(first @ 2..) } = cause {
            return Err(Error::NoStart { first });
        } else {
            (open_export(path)?, "--file")
        };
        let (source, _) = RecordSource::of_export(Chain::new(lines, None))?;
        let source_flag = format!("{flag} {}", shell_word(&path.to_string_lossy()));
        let damage = Error::Salvaged { source: Box::new(cause), readable: source.line_count(), source_flag };
        if source.line_count() == 0 { Err(damage) } else { Ok((Self::of_lines(source)?, damage)) }
    }

    /// Whether the folder has been written to since it was copied.
    pub fn is_outdated(&self) -> bool {
        let Some((folder, anchor)) = &self.original else { return false };
        !folder.read_anchor().is_ok_and(|now| now.anchor == *anchor)
    }

    /// The anchor, and the lines from `first` on. They are valid while the archive lives.
    pub fn lines_from(&self, first: Seq) -> (Option<Anchor>, Lines) {
        (self.anchor(), self.source.lines_after(first.saturating_sub(1)))
    }

    fn anchor(&self) -> Option<Anchor> {
        self.original.as_ref().map(|(_, anchor)| anchor.clone())
    }

    /// Folds whatever the folder's own index lacks. The handle is valid while the archive lives.
    pub fn index(&self) -> Result<(LogHandle, State), Error> {
        let new_segments = self.scratch.path().join("index");
        let (mut index, mut state) = match (&self.source, &self.original) {
            (RecordSource::Database(reader), Some((folder, anchor))) => {
                Index::load(StoredIndex::read(&folder.index()), new_segments, reader, anchor.seq)
            }
            _ => (Index::empty(new_segments), State::default()),
        };
        let mut chain = index.rest(&self.source, self.anchor());
        index.fold(&mut chain, &mut state)?;
        let (seq, hash) = chain.head();
        if seq == 0 {
            return Err(Error::Empty);
        }
        let absence =
            self.original.as_ref().and_then(|(folder, _)| state.absence(folder.last_sign_of_life()));
        let (from, why) = match absence {
            Some((since, why)) => (since, why.to_string()),
            None => (index.open.summary.last.time, "the records end here".to_owned()),
        };
        let head = Anchor { log_id: state.log_id().to_owned(), seq, hash: hash.to_owned() };
        Ok((LogHandle::new(self.source.clone(), index, head, Some(Gap { from, to: None, why })), state))
    }
}
