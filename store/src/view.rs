//! Reads a log at any place, from any thread, while it is being written.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use driftlog_engine::{
    log::{Anchor, Record},
    model::{Seq, Time},
    report::audit::{self, Gap, IndexedLog, SegmentSummary},
    state::State,
};
use serde::Deserialize;

use crate::{Chain, Error, Lines, index::Index, line::Part, source::RecordSource};

/// Searches walk from segment to segment, and look back a little.
const SEGMENTS_KEPT: usize = 8;

/// Leads to a log as far as it is on disk.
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

/// A log up to one record.
pub struct LogView {
    source: RecordSource,
    index: Index,
    segments: Vec<SegmentSummary>,
    gap: Option<Gap>,
    keys: RefCell<VecDeque<Consulted>>,
}

/// One segment's keys, and those of them that have been asked for.
struct Consulted {
    segment: usize,
    text: String,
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
        (shared.durable, shared.head) = (shared.index.open.summary, head);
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
        let (index, durable) = {
            let shared = self.shared();
            (shared.index.clone(), shared.durable)
        };
        let segments = index.closed.iter().map(|closed| closed.summary).chain([durable]).collect();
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

impl IndexedLog for LogView {
    fn segments(&self) -> &[SegmentSummary] {
        &self.segments
    }

    fn having(&self, segment: usize, key: &str) -> Result<Rc<[Seq]>, audit::Error> {
        let (closed, mut kept) = (self.index.closed.get(segment), self.keys.borrow_mut());
        let mut consulted =
            match kept.iter().position(|other| other.segment == segment).and_then(|at| kept.remove(at)) {
                Some(consulted) => consulted,
                None => {
                    let text = closed.map_or(Some(String::new()), |closed| closed.keys());
                    let text = text.ok_or_else(|| {
                        audit::Error::Unreadable(
                            "the log's index is damaged; the next start rebuilds it".into(),
                        )
                    })?;
                    Consulted { segment, text, found: HashMap::new() }
                }
            };
        let having = consulted
            .found
            .entry(key.to_owned())
            .or_insert_with(|| match closed {
                Some(closed) => closed.having(&consulted.text, key).into(),
                None => self.index.open.keys.get(key).map_or(&[][..], Vec::as_slice).into(),
            })
            .clone();
        kept.push_front(consulted);
        kept.truncate(SEGMENTS_KEPT);
        Ok(having)
    }

    fn record(&self, seq: Seq) -> Result<Record, audit::Error> {
        let missing = || Error::BadRecord { seq, why: "it is missing".into() };
        let line = self.source.line(seq)?.ok_or_else(missing)?;
        if let Ok(record) = serde_json::from_slice::<Record>(&line)
            && record.seq == seq
        {
            return Ok(record);
        }
        let first = serde_json::from_slice::<Part>(&line)
            .map_or(seq, |part| (seq + 1).saturating_sub(part.part as Seq).max(1));
        Ok(Chain::starting_at(self.source.lines_after(first - 1), first, None)
            .next()
            .ok_or_else(missing)??)
    }

    fn times(&self, segment: usize) -> Result<Vec<(Seq, Time)>, audit::Error> {
        #[derive(Deserialize)]
        struct Stamp {
            seq: Seq,
            time: Time,
        }
        let SegmentSummary { after, last, .. } = self.segments[segment];
        let stamps = self.source.lines_after(after.seq).zip(after.seq + 1..=last.seq).map(|(line, seq)| {
            let stamp: Stamp = serde_json::from_slice(&line?)
                .map_err(|_| Error::BadRecord { seq, why: "it is not a record".into() })?;
            Ok((stamp.seq, stamp.time))
        });
        stamps.collect()
    }

    fn state_at(&self, seq: Seq) -> Result<State, audit::Error> {
        let earlier = self.index.closed.iter().rev().filter(|closed| closed.head.seq <= seq);
        let mut state = earlier.into_iter().find_map(|closed| closed.state()).unwrap_or_default();
        let mut chain = Chain::starting_at(self.source.lines_after(state.seq()), state.seq() + 1, None);
        while state.seq() < seq
            && let Some(record) = chain.next().transpose()?.filter(|record| record.seq <= seq)
        {
            state.apply(&record);
        }
        Ok(state)
    }

    fn open_gap(&self) -> Option<Gap> {
        self.gap.clone()
    }
}
