//! A saved fold, to speed up the start. It can be thrown away, so anything odd about it means "none".

use std::fs;

use driftlog_engine::{Anchor, State, sha256_hex};

use crate::{Error, Reader, folder::Folder};

const FILE: &str = "snapshot";

/// A checksum that also ties the snapshot to the fold that made it.
fn seal(body: &str) -> String {
    sha256_hex(format!("{}/{}/{body}", env!("CARGO_PKG_VERSION"), State::SHAPE))
}

pub(crate) fn save(folder: &Folder, head: &Anchor, state: &State) -> Result<(), Error> {
    let body = serde_json::to_string(&(head, state)).expect("the state is plain data with text keys");
    folder.replace(FILE, format!("{}\n{body}", seal(&body)).as_bytes())
}

pub(crate) fn load(folder: &Folder, reader: &Reader) -> Option<(Anchor, State)> {
    let text = fs::read_to_string(folder.path.join(FILE)).ok()?;
    let (_, body) = text.split_once('\n').filter(|(sealed, body)| *sealed == seal(body))?;
    let (head, state): (Anchor, State) = serde_json::from_str(body).ok()?;
    reader.has(&head).ok()?.then_some((head, state))
}
