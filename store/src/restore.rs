//! Builds a log folder from an export, line for line.

use std::{fs, path::Path};

use driftlog_engine::{log::Anchor, state::State};

use crate::{
    Chain, Database, Error,
    folder::{Folder, StoredAnchor, create_private},
    index::Index,
    source::RecordSource,
};

const BATCH: usize = 1000;

/// Gives the new log's head. Until all of the export has been checked, `path` holds no log.
pub fn restore(export: Chain, path: &Path) -> Result<Anchor, Error> {
    let folder = Folder::new(path);
    let lock = folder.lock()?;
    if folder.exists() {
        return Err(Error::Exists(path.to_owned()));
    }
    folder.refuse_foreign_files()?;
    let draft = path.join("sled.restoring");
    _ = fs::remove_dir_all(&draft);
    create_private(&draft)?;
    let anchor = fill(&folder, &lock, &draft, export).inspect_err(|_| {
        _ = fs::remove_dir_all(&draft);
        _ = fs::remove_dir_all(folder.index());
    })?;
    // The old daemon may still be alive, so the new one must hold the Lease under another name.
    _ = fs::remove_file(path.join("holder"));
    fs::rename(&draft, folder.database()).map_err(Error::io(&draft))?;
    folder.make_private()?;
    folder.sync_tree()?;
    folder.initialize_at(&StoredAnchor { anchor: anchor.clone(), database_bytes: 0 })?;
    Ok(anchor)
}

/// Copies the export into a new database at `draft`, and indexes it.
fn fill(folder: &Folder, lock: &fs::File, draft: &Path, mut export: Chain) -> Result<Anchor, Error> {
    let (database, mut batch) = (Database::open(draft, draft)?, Vec::new());
    while let Some(line) = export.next_line()? {
        batch.push((export.head().0, line));
        if batch.len() == BATCH {
            folder.ensure_room(lock, (BATCH * crate::MAX_RECORD_BYTES) as u64)?;
            database.append(&std::mem::take(&mut batch))?;
        }
    }
    database.append(&batch)?;
    // Reading it back also proves that every line is an event that this release knows.
    let (mut index, mut state) = (Index::empty(folder.index()), State::default());
    let (seq, hash) = export.head();
    let head = Anchor { log_id: String::new(), seq, hash: hash.to_owned() };
    index.fold(&mut index.rest(&RecordSource::Database(database), Some(head.clone())), &mut state)?;
    let log_id = state.log_id().to_owned();
    if log_id.is_empty() { Err(Error::Empty) } else { Ok(Anchor { log_id, ..head }) }
}
