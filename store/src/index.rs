//! The index on disk: for each segment of the log, its keys and the state at its end.
//!
//! The index can always be rebuilt, so a file that is damaged or from another release counts as missing.

use std::{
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
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::{Chain, Database, Error, key_file::KeyFile, line::FIRST_PREV, source::RecordSource};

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
    #[serde(skip)]
    keys: KeyFile,
}

fn maker() -> String {
    format!("{}/{}", env!("CARGO_PKG_VERSION"), State::SHAPE)
}

impl ClosedSegment {
    /// `None` if the segment's file has been damaged since it was first read.
    pub fn records_with(&self, key: &str) -> Option<Vec<Seq>> {
        self.keys.records_with(&self.path, key, self.summary.after.seq)
    }

    pub fn state(&self) -> Option<State> {
        let packed = fs::File::open(self.path.with_extension("state.gz")).ok()?;
        let json = io::read_to_string(GzDecoder::new(packed)).ok()?;
        serde_json::from_str(&json).ok().filter(|state: &State| state.seq() == self.head.seq)
    }

    fn read(path: PathBuf) -> Option<Self> {
        let (header, keys) = KeyFile::read(&path)?;
        let closed: Self = serde_json::from_str(&header).ok()?;
        (closed.made_by == maker()).then_some(Self { path, keys, ..closed })
    }
}

/// The whole segments in a folder, not yet checked against any log.
pub(crate) struct StoredIndex {
    found: Vec<ClosedSegment>,
    newest_state: Option<State>,
}

impl StoredIndex {
    pub fn read(folder: &Path) -> Self {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "keys"));
        let mut found = Vec::from_iter(paths.filter_map(ClosedSegment::read));
        found.sort_by_key(|segment| segment.head.seq);
        Self { newest_state: found.last().and_then(ClosedSegment::state), found }
    }
}

impl Index {
    pub fn empty(folder: PathBuf) -> Self {
        Self { folder, closed: Arc::default(), open: Arc::default() }
    }

    /// The segments in `stored` that are of this log, and the state after the last of them.
    pub fn load(stored: StoredIndex, folder: PathBuf, reader: &Database, up_to: Seq) -> (Self, State) {
        let StoredIndex { found, mut newest_state } = stored;
        let newest = found.last().map(|segment| segment.path.clone());
        let mut closed = Vec::<ClosedSegment>::new();
        for next in found {
            let follows = next.summary.after.seq == closed.last().map_or(0, |last| last.head.seq);
            if follows && next.head.seq <= up_to && reader.has(&next.head).unwrap_or(false) {
                closed.push(next);
            }
        }
        while let Some(last) = closed.last() {
            if let Some(state) =
                newest_state.take().filter(|_| Some(&last.path) == newest.as_ref()).or_else(|| last.state())
            {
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
        let mut closed = ClosedSegment { made_by: maker(), head, summary, path, keys: KeyFile::default() };
        let write = || {
            let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
            packed.write_all(&serde_json::to_vec(state)?)?;
            fs::create_dir_all(&self.folder)?;
            fs::write(closed.path.with_extension("state.gz"), packed.finish()?)?;
            KeyFile::write(&closed.path, &serde_json::to_string(&closed)?, &self.open)
        };
        closed.keys = write().map_err(Error::io(&self.folder))?;
        Arc::make_mut(&mut self.closed).push(closed);
        self.open = Arc::new(Segment::after(summary.last));
        Ok(())
    }
}
