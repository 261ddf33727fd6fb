//! Queries about the past, answered from the log alone. The JSON keys of the answers are a public interface.

mod causes;
mod cluster_state;
mod course;
mod dating;
mod diff;
mod document;
mod history;
mod machine;
mod moment;
mod namespace;
mod notice;
mod operation;
mod outbox;
mod replay;
mod report;
#[cfg(test)]
mod schema_tests;
mod search;
mod segment;
mod story;
mod timeline;
mod why;

use serde::{Deserialize, Serialize};

use crate::{
    log::Record,
    model::{Seq, clip},
    state::State,
};

pub use diff::{Diff, Difference};
pub use document::DocumentFormat;
pub use history::{Category, DescribedRecord, Filter, History};
pub use moment::{Moment, MomentError, Position};
pub use namespace::NamespaceLog;
pub use notice::NoticeKind;
pub use outbox::{Notice, notices_after};
pub use replay::{Gap, Replay};
pub use report::{Report, Row, RowOutcome};
pub use segment::{NOTICE, Segment, SegmentSummary};
pub use why::{Omitted, Why};

/// A log that is cut into segments, each with an index. The store implements it, so the engine does no I/O.
pub trait IndexedLog {
    /// Oldest first, and never empty.
    fn segments(&self) -> &[SegmentSummary];

    /// The records of one segment that have the index key `key`, in order.
    fn records_with(&self, segment: usize, key: &str) -> Result<std::rc::Rc<[Seq]>, Error>;

    /// The event that the record at `seq` holds, or is a part of.
    fn record(&self, seq: Seq) -> Result<Record, Error>;

    /// The number and time of one line. Unlike [`Self::record`], this also works for one that the reader may not see.
    fn position(&self, seq: Seq) -> Result<Position, Error>;

    fn state_at(&self, seq: Seq) -> Result<State, Error>;

    /// The time since the daemon stopped, or `None` while it runs.
    fn open_gap(&self) -> Option<Gap>;

    fn head(&self) -> Position {
        self.segments().last().map(|segment| segment.last).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    /// The query is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Unreadable(String),
}

/// Each variant is a route of the HTTP API, and its fields are the route's parameters.
#[derive(Clone, Debug, Serialize, Deserialize, strum::VariantNames)]
#[strum(serialize_all = "camelCase")]
#[serde(tag = "route", content = "query", rename_all = "camelCase", deny_unknown_fields)]
pub enum Query {
    History(Filter),
    Replay {
        at: Option<Moment>,
        cluster: Option<String>,
    },
    Diff {
        from: Moment,
        to: Option<Moment>,
        cluster: Option<String>,
    },
    Why {
        about: String,
        cluster: Option<String>,
    },
    Timeline {
        cluster: String,
        since: Option<Moment>,
        until: Option<Moment>,
    },
    Operations {
        cluster: String,
    },
    Operation {
        cluster: String,
        name: String,
        at: Option<Moment>,
    },
    Report {
        cluster: Option<String>,
        since: Option<Moment>,
        until: Option<Moment>,
        format: Option<DocumentFormat>,
        /// The IANA time zone of the document's times. By default UTC.
        zone: Option<String>,
    },
}

impl Query {
    pub const ROUTES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    /// Returns the answer as JSON.
    pub fn answer(&self, log: &dyn IndexedLog) -> Result<String, Error> {
        fn json(answer: impl Serialize) -> Result<String, Error> {
            serde_json::to_string(&answer).map_err(|error| Error::Unreadable(error.to_string()))
        }
        match self {
            Self::History(filter) => json(filter.apply(log)?),
            Self::Replay { at, cluster } => json(replay::replay(log, *at, cluster.as_deref())?),
            Self::Diff { from, to, cluster } => json(diff::diff(log, *from, *to, cluster.as_deref())?),
            Self::Why { about, cluster } => json(why::why(log, about, cluster.as_deref())?),
            Self::Timeline { cluster, since, until } => {
                json(timeline::timeline(log, cluster, *since, *until)?)
            }
            Self::Operations { cluster } => json(timeline::operations(log, cluster)?),
            Self::Operation { cluster, name, at } => json(operation::operation(log, cluster, name, *at)?),
            Self::Report { cluster, since, until, format, zone } => {
                let zone = zone.as_deref().unwrap_or("UTC");
                let unknown = |_| Error::Invalid(format!("there is no time zone `{}`", clip(zone)));
                let zone: chrono_tz::Tz = zone.parse().map_err(unknown)?;
                let report = report::report(log, cluster.as_deref(), *since, *until)?;
                json(Report { document: format.map(|format| report.write(format, &zone)), ..report })
            }
        }
    }
}
