//! Builds a log folder from an export, line for line.

use std::{fs, os::unix::fs::DirBuilderExt, path::Path};

use driftlog_engine::{log::Anchor, state::State};

use crate::{
    Chain, Database, Error,
    folder::{Folder, StoredAnchor},
    index::Index,
    source::RecordSource,
};

const BATCH: usize = 1000;

/// Gives the new log's head. Until all of the export has been checked, `path` holds no log.
pub fn restore(mut export: Chain, path: &Path) -> Result<Anchor, Error> {
    let folder = Folder::new(path);
    let lock = folder.lock()?;
    if folder.exists() {
        return Err(Error::Exists(path.to_owned()));
    }
    let draft = path.join("sled.restoring");
    _ = fs::remove_dir_all(&draft);
    fs::DirBuilder::new().mode(0o700).create(&draft).map_err(Error::io(&draft))?;
    let filled = Database::open(&draft, &draft).and_then(|reader| {
        let mut batch = Vec::new();
        while let Some(line) = export.next_line()? {
            batch.push((export.head().0, line));
            if batch.len() == BATCH {
                folder.ensure_room(&lock, (BATCH * crate::MAX_RECORD_BYTES) as u64)?;
                reader.append(&std::mem::take(&mut batch))?;
            }
        }
        reader.append(&batch)?;
        // Reading it back also proves that every line is an event that this release knows.
        let (mut index, mut state) = (Index::empty(folder.index()), State::default());
        let (seq, hash) = export.head();
        let head = Anchor { log_id: String::new(), seq, hash: hash.to_owned() };
        index.fold(&mut index.rest(&RecordSource::Database(reader), Some(head.clone())), &mut state)?;
        if state.log_id().is_empty() {
            Err(Error::Empty)
        } else {
            Ok(Anchor { log_id: state.log_id().to_owned(), ..head })
        }
    });
    let anchor = filled.inspect_err(|_| {
        [&draft, &folder.index()].into_iter().for_each(|made| _ = fs::remove_dir_all(made))
    })?;
    // The old daemon may still be alive, so this one is someone else in the Lease.
    _ = fs::remove_file(path.join("holder"));
    fs::rename(&draft, folder.database()).map_err(Error::io(&draft))?;
    folder.make_private()?;
    folder.sync_tree()?;
    folder.initialize_at(&StoredAnchor { anchor: anchor.clone(), database_bytes: 0 })?;
    Ok(anchor)
}
