//! Reads a log at any place, from any thread, while it is being written.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use driftlog_engine::{
    log::{Anchor, Record},
    model::Seq,
    report::audit::{self, Gap, IndexedLog, Position, SegmentSummary},
    state::State,
};

use crate::{
    Chain, Damage, Error, Lines,
    chain::read_ahead,
    index::Index,
    line::{Part, parse},
    source::RecordSource,
};

/// How many segments keep their keys in memory. A search goes through them in order, and looks back a little.
const SEGMENTS_KEPT: usize = 8;

/// A cheap handle on a log, for other threads. It shows only the records that are on disk.
#[derive(Clone)]
pub struct LogHandle {
    source: RecordSource,
    shared: Arc<Mutex<Shared>>,
    gap: Option<Gap>,
}

pub(crate) struct Shared {
    /// Includes what is staged.
    pub index: Index,
    /// The open segment and the head, as far as they are on disk.
    durable: SegmentSummary,
    head: Anchor,
}

/// A log as it was when [`LogHandle::open`] was called. The engine's queries read it.
pub struct LogView {
    source: RecordSource,
    index: Index,
    segments: Vec<SegmentSummary>,
    gap: Option<Gap>,
    keys: RefCell<VecDeque<LoadedKeys>>,
}

/// The keys that have been looked up in one segment so far.
struct LoadedKeys {
    segment: usize,
    found: HashMap<String, Rc<[Seq]>>,
}

impl LogHandle {
    pub(crate) fn new(source: RecordSource, index: Index, head: Anchor, gap: Option<Gap>) -> Self {
        Self {
            source,
            shared: Arc::new(Mutex::new(Shared { durable: index.open.summary, index, head })),
            gap,
        }
    }

    pub(crate) fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn advance(&self, head: Anchor, state: &State) -> Result<(), Error> {
        let mut shared = self.shared();
        shared.index.close_if_full(|| head.hash.clone(), state)?;
        shared.durable = shared.index.open.summary;
        shared.head = head;
        Ok(())
    }

    pub fn anchor(&self) -> Anchor {
        self.shared().head.clone()
    }

    /// The head, and the lines from `first` up to it.
    pub fn lines_from(&self, first: Seq) -> (Anchor, Lines) {
        let (anchor, after) = (self.anchor(), first.saturating_sub(1));
        let lines = self.source.lines_after(after).take(anchor.seq.saturating_sub(after) as usize);
        (anchor, Box::new(lines))
    }

    pub fn open(&self) -> LogView {
        let shared = self.shared();
        let index = shared.index.clone();
        let segments = index.closed.iter().map(|closed| closed.summary).chain([shared.durable]).collect();
        LogView {
            source: self.source.clone(),
            index,
            segments,
            gap: self.gap.clone(),
            keys: RefCell::default(),
        }
    }
}

impl From<Error> for audit::Error {
    fn from(error: Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl LogView {
    /// The records after `after` and up to `last`. One thread reads them, and another parses them.
    fn records_between(
        &self,
        after: Seq,
        last: Seq,
    ) -> Box<dyn Iterator<Item = Result<Record, Error>> + Send> {
        let lines = read_ahead(self.source.lines_after(after).take(last.saturating_sub(after) as usize));
        // Only the rest of a long event can lie past `last`, and that is read when it is asked for.
        let lines = lines.chain(self.source.lines_after(last));
        let mut chain = Chain::starting_at(Box::new(lines), after + 1, None);
        let records = std::iter::from_fn(move || if chain.head().0 < last { chain.next() } else { None });
        read_ahead(records.take_while(move |record| !record.as_ref().is_ok_and(|record| record.seq > last)))
    }
}

impl IndexedLog for LogView {
    fn segments(&self) -> &[SegmentSummary] {
        &self.segments
    }

    fn records_with(&self, segment: usize, key: &str) -> Result<Rc<[Seq]>, audit::Error> {
        let mut cache = self.keys.borrow_mut();
        let cached = cache.iter().position(|other| other.segment == segment).and_then(|at| cache.remove(at));
        let mut loaded = cached.unwrap_or_else(|| LoadedKeys { segment, found: HashMap::new() });
        if !loaded.found.contains_key(key) {
            let seqs = match self.index.closed.get(segment) {
                Some(closed) => closed.records_with(key).ok_or(Error::BadIndex)?.into(),
                None => self.index.open.keys.get(key).map_or(&[][..], Vec::as_slice).into(),
            };
            loaded.found.insert(key.to_owned(), seqs);
        }
        let seqs = Rc::clone(&loaded.found[key]);
        cache.push_front(loaded);
        cache.truncate(SEGMENTS_KEPT);
        Ok(seqs)
    }

    fn record(&self, seq: Seq) -> Result<Record, audit::Error> {
        let missing = || Damage::Missing.at(seq);
        let line = self.source.line(seq)?.ok_or_else(missing)?;
        if let Ok(record) = serde_json::from_slice::<Record>(&line)
            && record.seq == seq
        {
            return Ok(record);
        }
        // The line is one part of a long event, which is read from its first part on.
        let part = serde_json::from_slice::<Part>(&line).map_or(1, |part| part.part as Seq);
        let first = (seq + 1).saturating_sub(part).max(1);
        let mut chain = Chain::starting_at(self.source.lines_after(first - 1), first, None);
        Ok(chain.next().ok_or_else(missing)??)
    }

    fn position(&self, seq: Seq) -> Result<Position, audit::Error> {
        let Position { time, .. } = parse(&self.source.line(seq)?.ok_or(Damage::Missing.at(seq))?, seq)?;
        Ok(Position { seq, time })
    }

    fn state_at(&self, seq: Seq) -> Result<State, audit::Error> {
        let earlier = self.index.closed.iter().rev().filter(|closed| closed.head.seq <= seq);
        let from_snapshot = earlier.into_iter().find_map(|closed| {
            // The records are asked for first, so that they are read while the snapshot is.
            let records = self.records_between(closed.head.seq, seq);
            Some((closed.state()?, records))
        });
        let (mut state, records) =
            from_snapshot.unwrap_or_else(|| (State::default(), self.records_between(0, seq)));
        for record in records {
            state.apply(&record?);
        }
        Ok(state)
    }

    fn open_gap(&self) -> Option<Gap> {
        self.gap.clone()
    }
}
