//! The file that lists a segment's records by key.
//!
//! It has a checksum, a header, and then a line for each key, in the order of the keys. A key's line has the distance of
//! each of its records from the one before.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use driftlog_engine::{model::Seq, report::audit::Segment};
use flate2::Crc;

/// A question can ask every segment for a key. Reading one block of each is far quicker than reading whole files.
const BLOCK_BYTES: usize = 4096;

/// Where in the file to look for a key.
#[derive(Clone, Default)]
pub(crate) struct KeyFile {
    blocks: Vec<Block>,
}

/// Some whole lines of keys.
#[derive(Clone)]
struct Block {
    first_key: Box<str>,
    place: Range<usize>,
    checksum: u32,
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

fn without_separators(key: &str) -> String {
    key.replace(['\n', '\t'], " ")
}

impl KeyFile {
    /// `header` is one line.
    pub fn write(path: &Path, header: &str, segment: &Segment) -> io::Result<Self> {
        let mut body = header.to_owned();
        let sorted =
            BTreeMap::from_iter(segment.keys.iter().map(|(key, seqs)| (without_separators(key), seqs)));
        for (key, seqs) in sorted {
            _ = write!(body, "\n{key}\t");
            let befores = std::iter::once(&segment.summary.after.seq).chain(seqs);
            seqs.iter().zip(befores).for_each(|(seq, before)| _ = write!(body, "{},", seq - before));
        }
        let text = format!("{:08x}\n{body}", checksum(body.as_bytes()));
        fs::write(path, &text)?;
        Ok(Self::of(&text))
    }

    /// The header and the rest, or `None` if the file is damaged.
    pub fn read(path: &Path) -> Option<(String, Self)> {
        let text = fs::read_to_string(path).ok()?;
        let (sum, body) = text.split_once('\n')?;
        let header = body.lines().next()?;
        (sum == format!("{:08x}", checksum(body.as_bytes()))).then(|| (header.to_owned(), Self::of(&text)))
    }

    fn of(text: &str) -> Self {
        let (mut blocks, mut rest) = (Vec::new(), text.splitn(3, '\n').nth(2).unwrap_or_default());
        while let Some((first_key, _)) = rest.split_once('\t') {
            let least = rest.floor_char_boundary(BLOCK_BYTES);
            let length = rest[least..].find('\n').map_or(rest.len(), |more| least + more + 1);
            let (start, (lines, after)) = (text.len() - rest.len(), rest.split_at(length));
            let checksum = checksum(lines.as_bytes());
            blocks.push(Block { first_key: first_key.into(), place: start..start + length, checksum });
            rest = after;
        }
        Self { blocks }
    }

    /// `after` is the last record before the segment. `None` if the file has been damaged since it was first read.
    pub fn records_with(&self, path: &Path, key: &str, after: Seq) -> Option<Vec<Seq>> {
        let key = without_separators(key);
        let up_to_key = self.blocks.partition_point(|block| *block.first_key <= *key);
        let Some(block) = self.blocks[..up_to_key].last() else { return Some(Vec::new()) };
        let mut bytes = vec![0; block.place.len()];
        File::open(path).ok()?.read_exact_at(&mut bytes, block.place.start as u64).ok()?;
        let lines = str::from_utf8(&bytes).ok().filter(|_| checksum(&bytes) == block.checksum)?;
        let steps = lines.lines().find_map(|line| line.strip_prefix(&key)?.strip_prefix('\t'));
        // A common key has thousands of steps, for which `split` and `parse` would be slow.
        let (mut seqs, mut seq, mut step) = (Vec::new(), after, Seq::default());
        for byte in steps.unwrap_or_default().bytes() {
            if byte == b',' {
                seq = seq.checked_add(std::mem::take(&mut step))?;
                seqs.push(seq);
            } else {
                step = step.checked_mul(10)?.checked_add(byte.checked_sub(b'0')?.into())?;
            }
        }
        Some(seqs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_found_in_its_block_and_damage_is_noticed() {
        let (dir, mut segment) = (tempfile::tempdir().unwrap(), Segment::default());
        let path = dir.path().join("keys");
        segment.keys.extend((1..2000).map(|number| (format!("n é{number}"), vec![number, 3 * number])));
        segment.keys.extend([("n\té5x".into(), vec![9]), ("k long".into(), (1..9000).collect())]);
        let written = KeyFile::write(&path, "header", &segment).unwrap();
        let (header, read) = KeyFile::read(&path).unwrap();
        assert!(header == "header" && read.blocks.len() > 5);
        for file in [&written, &read] {
            for (key, seqs) in &segment.keys {
                assert_eq!(file.records_with(&path, key, 0).as_ref(), Some(seqs), "{key}");
            }
            for absent in ["", "a", "n é", "n é10000", "z"] {
                assert_eq!(file.records_with(&path, absent, 0), Some(Vec::new()), "{absent}");
            }
        }
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("é77\t77,", "é77\t78,")).unwrap();
        assert!(read.records_with(&path, "n é77", 0).is_none() && KeyFile::read(&path).is_none());
    }
}
