//! The index on disk: for each segment of the log, its keys and the state at its end.
//!
//! The index can always be rebuilt, so a file that is damaged or from another release counts as missing.

use std::{
    fmt::Write as _,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use driftlog_engine::{
    log::{Anchor, Record},
    model::Seq,
    report::audit::{Segment, SegmentSummary},
    state::State,
};
use flate2::{Compression, Crc, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::{Chain, Database, Error, line::FIRST_PREV, source::RecordSource};

/// A log shorter than this has no index, so all of it is checked before anything is done.
pub(crate) const SEGMENT_RECORDS: Seq = 10_000;

#[derive(Clone)]
pub(crate) struct Index {
    /// Where new segments go.
    folder: PathBuf,
    pub closed: Arc<Vec<ClosedSegment>>,
    pub open: Arc<Segment>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClosedSegment {
    /// The release and the fold that made it.
    made_by: String,
    pub head: Anchor,
    pub summary: SegmentSummary,
    #[serde(skip)]
    path: PathBuf,
}

fn maker() -> String {
    format!("{}/{}", env!("CARGO_PKG_VERSION"), State::SHAPE)
}

fn checksum(text: &str) -> String {
    let mut crc = Crc::new();
    crc.update(text.as_bytes());
    format!("{:08x}", crc.sum())
}

fn read_checked(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    text.split_once('\n').is_some_and(|(sum, body)| sum == checksum(body)).then_some(text)
}

impl ClosedSegment {
    /// The text of its file: a checksum, this value as JSON, and a line for each key.
    pub fn keys(&self) -> Option<String> {
        read_checked(&self.path)
    }

    /// A key's line in `keys` has the distance of each record from the one before.
    pub fn records_with(&self, keys: &str, key: &str) -> Vec<Seq> {
        let start = format!("\n{}\t", key.replace(['\n', '\t'], " "));
        let steps = keys.split_once(&start).and_then(|(_, rest)| rest.lines().next()).unwrap_or_default();
        let mut seq = self.summary.after.seq;
        let next = |step: &str| {
            seq = seq.checked_add(step.parse().ok()?)?;
            Some(seq)
        };
        steps.split(',').filter_map(next).collect()
    }

    pub fn state(&self) -> Option<State> {
        let packed = fs::File::open(self.path.with_extension("state.gz")).ok()?;
        let json = io::read_to_string(GzDecoder::new(packed)).ok()?;
        serde_json::from_str(&json).ok().filter(|state: &State| state.seq() == self.head.seq)
    }

    fn read(path: PathBuf) -> Option<Self> {
        let closed: Self = serde_json::from_str(read_checked(&path)?.lines().nth(1)?).ok()?;
        (closed.made_by == maker()).then_some(Self { path, ..closed })
    }
}

impl Index {
    pub fn empty(folder: PathBuf) -> Self {
        Self { folder, closed: Arc::default(), open: Arc::default() }
    }

    /// The segments in `stored` that are whole and of this log, and the state after the last of them.
    pub fn load(stored: &Path, folder: PathBuf, reader: &Database, up_to: Seq) -> (Self, State) {
        let paths = fs::read_dir(stored).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "keys"));
        let mut found = Vec::from_iter(paths.filter_map(ClosedSegment::read));
        found.sort_by_key(|segment| segment.head.seq);
        let mut closed = Vec::<ClosedSegment>::new();
        for next in found {
            let follows = next.summary.after.seq == closed.last().map_or(0, |last| last.head.seq);
            if follows && next.head.seq <= up_to && reader.has(&next.head).unwrap_or(false) {
                closed.push(next);
            }
        }
        while let Some(last) = closed.last() {
            if let Some(state) = last.state() {
                let open = Arc::new(Segment::after(last.summary.last));
                return (Self { folder, open, closed: Arc::new(closed) }, state);
            }
            closed.pop();
        }
        (Self::empty(folder), State::default())
    }

    /// Deletes the files that `load` had no use for.
    pub fn sweep(&self) {
        let files = |closed: &ClosedSegment| [closed.path.clone(), closed.path.with_extension("state.gz")];
        let used = Vec::from_iter(self.closed.iter().flat_map(files));
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| !used.contains(path)).for_each(|path| _ = fs::remove_file(path));
    }

    /// The records after the last closed segment.
    pub fn rest(&self, source: &RecordSource, anchor: Option<Anchor>) -> Chain {
        let (seq, hash) = self.closed.last().map_or((0, FIRST_PREV), |last| (last.head.seq, &last.head.hash));
        Chain::resume(source.lines_after(seq), seq, hash.to_owned(), anchor)
    }

    pub fn fold(&mut self, chain: &mut Chain, state: &mut State) -> Result<(), Error> {
        while let Some(record) = chain.next().transpose()? {
            self.add(state, &record);
            state.apply(&record);
            self.close_if_full(|| chain.head().1.to_owned(), state)?;
        }
        Ok(())
    }

    pub fn add(&mut self, before: &State, record: &Record) {
        Arc::make_mut(&mut self.open).add(before, record);
    }

    /// Writes the open segment to disk if it is full, and begins the next. `hash` is that of the last record.
    pub fn close_if_full(&mut self, hash: impl FnOnce() -> String, state: &State) -> Result<(), Error> {
        let summary = self.open.summary;
        if summary.last.seq < summary.after.seq + SEGMENT_RECORDS {
            return Ok(());
        }
        let head = Anchor { log_id: state.log_id().to_owned(), seq: summary.last.seq, hash: hash() };
        let path = self.folder.join(format!("{:012}.keys", head.seq));
        let closed = ClosedSegment { made_by: maker(), head, summary, path };
        let write = || {
            let mut body = serde_json::to_string(&closed)?;
            for (key, seqs) in &self.open.keys {
                _ = write!(body, "\n{}\t", key.replace(['\n', '\t'], " "));
                let befores = std::iter::once(&summary.after.seq).chain(seqs);
                seqs.iter().zip(befores).for_each(|(seq, before)| _ = write!(body, "{},", seq - before));
            }
            let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
            packed.write_all(&serde_json::to_vec(state)?)?;
            fs::create_dir_all(&self.folder)?;
            fs::write(closed.path.with_extension("state.gz"), packed.finish()?)?;
            fs::write(&closed.path, format!("{}\n{body}", checksum(&body)))
        };
        write().map_err(Error::io(&self.folder))?;
        Arc::make_mut(&mut self.closed).push(closed);
        self.open = Arc::new(Segment::after(summary.last));
        Ok(())
    }
}
