//! Records as lines of JSON. An event that does not fit one line is cut into `Part` records.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use driftlog_engine::{
    log::Record,
    model::{Seq, Time, sha256_hex},
};
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use crate::{Damage, Error, MAX_RECORD_BYTES};

/// Stored records, in order and not yet checked.
pub type Lines = Box<dyn Iterator<Item = Result<Vec<u8>, Error>> + Send>;

pub(crate) const FIRST_PREV: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// What a part's text may take once escaped. The rest is for the other fields and a long cluster name.
const PART_TEXT_BYTES: usize = MAX_RECORD_BYTES - 768;

/// Most lines are shorter than this, so their buffer never has to grow.
const USUAL_LINE_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
pub(crate) struct Part {
    pub seq: Seq,
    pub time: Time,
    pub prev: String,
    pub cluster: Option<String>,
    pub cause: Option<Seq>,
    /// Counts from 1.
    pub part: usize,
    pub of: usize,
    /// The parts' texts, joined, are the event's JSON.
    pub text: String,
}

/// The fields that link any line to the one before it.
#[derive(Deserialize)]
pub(crate) struct Link<'a> {
    pub seq: Seq,
    #[serde(borrow)]
    pub prev: Cow<'a, str>,
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
}

/// The lines of `record`. If there are several, `record.seq` becomes that of the last.
pub(crate) fn encode(record: &mut Record) -> Vec<(Seq, Vec<u8>)> {
    let line = json(record);
    if line.len() <= MAX_RECORD_BYTES {
        return vec![(record.seq, line)];
    }
    let texts = cut(&String::from_utf8_lossy(&json(&record.event)));
    let (first, of) = (record.seq, texts.len());
    let mut lines: Vec<(Seq, Vec<u8>)> = Vec::new();
    for (index, text) in texts.into_iter().enumerate() {
        if let Some((_, before)) = lines.last() {
            record.prev = sha256_hex(before);
        }
        record.seq = first + index as Seq;
        let Record { seq, time, cause, .. } = *record;
        let (prev, cluster) = (record.prev.clone(), record.cluster.clone());
        let part = Part { seq, time, prev, cluster, cause, part: index + 1, of, text };
        lines.push((seq, json(&part)));
    }
    lines
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(line: &'a [u8], seq: Seq) -> Result<T, Error> {
    serde_json::from_slice(line).map_err(|error| Damage::NotARecord(error).at(seq))
}

fn json(value: &impl Serialize) -> Vec<u8> {
    let mut line = LineBuffer(Vec::with_capacity(USUAL_LINE_BYTES));
    serde_json::to_writer(&mut line, value).expect("records are plain data with text keys");
    line.0
}

/// Most of what serde_json writes is one quote, colon or comma at a time. A plain `Vec` would call `memcpy` for each,
/// and musl's is slow to start.
struct LineBuffer(Vec<u8>);

impl Write for LineBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn cut(json: &str) -> Vec<String> {
    let mut texts = Vec::new();
    let (mut text, mut escaped) = (String::new(), 0);
    for c in json.chars() {
        // JSON has no control characters left, so only these two grow when they are escaped.
        let size = c.len_utf8() + usize::from(matches!(c, '"' | '\\'));
        if escaped + size > PART_TEXT_BYTES {
            texts.push(std::mem::take(&mut text));
            escaped = 0;
        }
        text.push(c);
        escaped += size;
    }
    texts.push(text);
    texts
}

/// The lines of an export that is plain, gzipped, or several gzipped parts end to end.
pub fn open_export(path: &Path) -> Result<Lines, Error> {
    let mut file = BufReader::new(File::open(path).map_err(Error::io(path))?);
    match file.fill_buf().map_err(Error::io(path))? {
        [0x1f, 0x8b, ..] => Ok(export_lines(BufReader::new(MultiGzDecoder::new(file)), path.to_owned())),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(Damage::Utf16.in_file(path)),
        _ => Ok(export_lines(file, path.to_owned())),
    }
}

/// The records of an export. A byte order mark, CRLF and blank lines are not part of any record.
pub fn export_lines(mut export: impl BufRead + Send + 'static, path: PathBuf) -> Lines {
    let garbled = [ErrorKind::UnexpectedEof, ErrorKind::InvalidInput, ErrorKind::InvalidData];
    let mut line = Vec::new();
    Box::new(std::iter::from_fn(move || {
        loop {
            line.clear();
            // A line that is too long comes out cut, and fails as a record.
            match export.by_ref().take(2 * MAX_RECORD_BYTES as u64).read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(error) if garbled.contains(&error.kind()) => {
                    return Some(Err(Damage::Garbled(error).in_file(&path)));
                }
                Err(error) => return Some(Err(Error::io(&path)(error))),
            }
            let record = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&line).trim_ascii();
            if !record.is_empty() {
                return Some(Ok(record.to_vec()));
            }
        }
    }))
}
