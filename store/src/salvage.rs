//! Finds the records of a damaged log in the bytes of its database, without sled.
//!
//! sled gives up on a whole page or a whole database for one bad byte. It stores values as they are, though, and
//! the hash chain says which of the texts that look like records belong together.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use driftlog_engine::{
    log::Anchor,
    model::{Seq, sha256_hex},
};

use crate::{
    Error, Lines, MAX_RECORD_BYTES,
    line::{FIRST_PREV, Link},
};

const BEGINNINGS: [&[u8]; 2] = [br#"{"seq":"#, br#"{"type":"Part","seq":"#];
const CHUNK_BYTES: usize = 1 << 20;

/// Half of a SHA-256 tells records apart, and halves the memory. The whole hashes are checked afterwards.
type Hash = u128;

/// A line that looks like a record, and where it lies.
struct Found {
    seq: Seq,
    prev: Hash,
    file: usize,
    offset: u64,
    bytes: usize,
}

fn short(hex: &str) -> Option<Hash> {
    Hash::from_str_radix(hex.get(..32)?, 16).ok()
}

/// The longest chain from record 1 that these databases hold. Where it forks, the anchor decides.
pub(crate) fn lines(databases: &[PathBuf], anchor: Option<&Anchor>) -> Lines {
    let blobs =
        databases.iter().flat_map(|database| fs::read_dir(database.join("blobs")).into_iter().flatten());
    let mut paths: Vec<PathBuf> = databases.iter().map(|database| database.join("db")).collect();
    paths.extend(blobs.flatten().map(|blob| blob.path()));
    let mut found = HashMap::new();
    for (index, path) in paths.iter().enumerate() {
        // What was found before a read failed is still good.
        _ = File::open(path).and_then(|file| scan(file, index, &mut found));
    }
    let chain = longest_chain(found, anchor);
    Box::new(chain.into_iter().map(move |Found { file, offset, bytes, .. }| {
        let mut line = vec![0; bytes];
        let read = File::open(&paths[file]).and_then(|file| file.read_exact_at(&mut line, offset));
        read.map(|()| line).map_err(Error::io(&paths[file]))
    }))
}

fn scan(mut file: File, index: usize, found: &mut HashMap<Hash, Found>) -> io::Result<()> {
    let (mut window, mut window_start) = (Vec::new(), 0);
    loop {
        let is_last = file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut window)? == 0;
        // A record that begins near the end may go on in the next chunk.
        let searched = if is_last { window.len() } else { window.len().saturating_sub(MAX_RECORD_BYTES) };
        for start in (0..searched).filter(|start| window[*start] == b'{') {
            found.extend(record_at(&window[start..], index, window_start + start as u64));
        }
        if is_last {
            return Ok(());
        }
        window.drain(..searched);
        window_start += searched as u64;
    }
}

fn record_at(bytes: &[u8], file: usize, offset: u64) -> Option<(Hash, Found)> {
    BEGINNINGS.iter().find(|beginning| bytes.starts_with(beginning))?;
    let mut values =
        serde_json::Deserializer::from_slice(&bytes[..bytes.len().min(MAX_RECORD_BYTES)]).into_iter();
    let Link { seq, prev, .. } = values.next()?.ok()?;
    let line = &bytes[..values.byte_offset()];
    Some((short(&sha256_hex(line))?, Found { seq, prev: short(&prev)?, file, offset, bytes: line.len() }))
}

fn longest_chain(mut found: HashMap<Hash, Found>, anchor: Option<&Anchor>) -> Vec<Found> {
    let mut in_order: Vec<(Seq, Hash)> = found.iter().map(|(hash, record)| (record.seq, *hash)).collect();
    in_order.sort_unstable();
    // In this order a record's predecessor has been judged before the record is.
    for (seq, hash) in &in_order {
        let prev = found[hash].prev;
        let is_linked = match seq {
            1 => Some(prev) == short(FIRST_PREV),
            _ => found.get(&prev).is_some_and(|before| before.seq + 1 == *seq),
        };
        if !is_linked || anchor.is_some_and(|anchor| anchor.seq == *seq && short(&anchor.hash) != Some(*hash))
        {
            found.remove(hash);
        }
    }
    let Some((last, hash)) = in_order.iter().rfind(|(_, hash)| found.contains_key(hash)) else {
        return Vec::new();
    };
    let mut chain: Vec<Found> = Vec::new();
    while let Some(record) = found.remove(chain.last().map_or(hash, |later| &later.prev)) {
        chain.push(record);
    }
    chain.reverse();
    // If the next record is there and does not link to it, the last one may be the one that was changed.
    if in_order.iter().any(|(seq, _)| *seq == last + 1) && anchor.is_none_or(|anchor| anchor.seq != *last) {
        chain.pop();
    }
    chain
}
