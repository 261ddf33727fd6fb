//! Questions about the past, answered from the log alone. The answers' JSON keys are a promise.

mod diff;
mod history;
mod moment;
mod notice;
mod replay;
mod search;
mod segment;
mod timeline;
mod why;

pub use diff::{Diff, Difference};
pub use history::{DescribedRecord, Filter, History};
pub use moment::{Moment, Position};
pub use notice::headline;
pub use replay::Replay;
pub use segment::{NOTICE, Segment, SegmentSummary};

use serde::{Deserialize, Serialize};

use crate::{
    log::Record,
    model::{Seq, Time},
    state::State,
};

pub use why::Why;

/// A log up to some record, cut into segments.
pub trait IndexedLog {
    /// Oldest first, and never empty.
    fn segments(&self) -> &[SegmentSummary];

    /// The records of one segment that have `key`, in order.
    fn having(&self, segment: usize, key: &str) -> Result<std::rc::Rc<[Seq]>, Error>;

    /// The event that the record at `seq` holds, or is a part of.
    fn record(&self, seq: Seq) -> Result<Record, Error>;

    /// The `seq` and the time of each event of one segment.
    fn times(&self, segment: usize) -> Result<Vec<(Seq, Time)>, Error>;

    fn state_at(&self, seq: Seq) -> Result<State, Error>;

    /// `None` while a daemon is watching.
    fn open_gap(&self) -> Option<Gap>;

    fn head(&self) -> Position {
        self.segments().last().map(|segment| segment.last).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The question is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unreadable(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "route", content = "query", rename_all = "camelCase", deny_unknown_fields)]
pub enum Query {
    History(Filter),
    Replay { at: Option<Moment>, cluster: Option<String> },
    Diff { from: Moment, to: Option<Moment>, cluster: Option<String> },
    Why { about: String, cluster: Option<String> },
    Timeline { cluster: String, since: Option<Moment>, until: Option<Moment> },
}

impl Query {
    /// As JSON.
    pub fn answer(&self, past: &dyn IndexedLog) -> Result<String, Error> {
        fn json(answer: impl Serialize) -> Result<String, Error> {
            serde_json::to_string(&answer).map_err(|error| Error::Unreadable(error.to_string()))
        }
        match self {
            Self::History(filter) => json(filter.apply(past)?),
            Self::Replay { at, cluster } => json(replay::replay(past, *at, cluster.as_deref())?),
            Self::Diff { from, to, cluster } => json(diff::diff(past, *from, *to, cluster.as_deref())?),
            Self::Why { about, cluster } => json(why::why(past, about, cluster.as_deref())?),
            Self::Timeline { cluster, since, until } => {
                json(timeline::timeline(past, cluster, *since, *until)?)
            }
        }
    }
}

/// Time in which no daemon was watching.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    pub from: Time,
    pub to: Option<Time>,
    pub why: String,
}
