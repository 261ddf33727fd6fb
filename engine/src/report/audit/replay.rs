//! The clusters as they were at one moment, and whether a daemon was watching them then.

use serde::{Deserialize, Serialize};

use super::{Error, IndexedLog, Moment, search::Search};
use crate::{
    log::Event,
    model::{Seq, Span, Time},
    report::{ClusterState, Overview, Truth},
    state::State,
};

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Replay {
    #[serde(flatten)]
    pub overview: Overview,
    /// The gap that the moment falls in, if any.
    pub gap: Option<Gap>,
}

/// Time in which no daemon was watching.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gap {
    #[cfg_attr(test, schemars(with = "String"))]
    pub from: Time,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub to: Option<Time>,
    pub why: String,
}

impl Overview {
    /// For a time at which no daemon was watching, so that no cluster is called in sync.
    pub fn mark_unwatched(&mut self) {
        for summary in self.clusters.values_mut().map(|cluster| &mut cluster.summary) {
            if summary.state == ClusterState::InSync {
                (summary.state, summary.label) =
                    (ClusterState::WasInSync, ClusterState::WasInSync.to_string());
            }
        }
    }
}

pub(super) fn replay(
    log: &dyn IndexedLog,
    at: Option<Moment>,
    cluster: Option<&str>,
) -> Result<Replay, Error> {
    Search::in_cluster(log, cluster)?;
    let seq = at.map_or(Ok(log.head().seq), |at| at.seq(log))?;
    let mut state = log.state_at(seq)?;
    add_drift_about_to_be_detected(log, &mut state)?;
    state.clusters.retain(|name, _| cluster.is_none_or(|only| only == name));
    let mut overview = state.overview();
    let gap = if let Some(Moment::Time(time)) = at { gaps(log, seq, seq, time)?.pop() } else { None };
    // Nothing was checked during a gap, so no cluster may be called in sync.
    for condition in overview.clusters.values_mut().flat_map(|cluster| &mut cluster.conditions) {
        if let Some(gap) = &gap
            && let ("Ready", Truth::True) | ("Drifted", Truth::False) =
                (condition.kind.as_str(), condition.status)
        {
            condition.status = Truth::Unknown;
            condition.reason = "NotWatched".into();
            condition.message = gap.why.clone();
        }
    }
    if gap.is_some() {
        overview.mark_unwatched();
    }
    Ok(Replay { overview, gap })
}

/// Drift is recorded a moment after the change or the declaration that causes it. In between, the cluster is not
/// in sync either.
fn add_drift_about_to_be_detected(log: &dyn IndexedLog, state: &mut State) -> Result<(), Error> {
    const DETECTED_WITHIN: Span = Span::seconds(10);
    let (seq, time) = (state.seq, state.time);
    let mut search = Search::new(log).kinds(&["DriftDetected"]).from(seq + 1);
    while let Some(next) = search.first(1)?.pop() {
        let record = log.record(next)?;
        if record.time > time + DETECTED_WITHIN {
            break;
        }
        if let Some(cause) = record.cause.filter(|cause| (1..=seq).contains(cause))
            && record.time <= log.position(cause)?.time + DETECTED_WITHIN
        {
            state.apply(&record);
        }
        search = search.from(next + 1);
    }
    (state.seq, state.time) = (seq, time);
    Ok(())
}

/// The gaps between two records. A gap is recorded when it ends, so the next one counts too if it began before `until`.
pub(super) fn gaps(log: &dyn IndexedLog, after: Seq, up_to: Seq, until: Time) -> Result<Vec<Gap>, Error> {
    let search = Search::new(log).kinds(&["NotWatched"]);
    let gap = |seq: Seq| {
        let record = log.record(seq)?;
        let Event::NotWatched { since, why } = record.event else { return Ok(None) };
        Ok(Some(Gap { from: since, to: Some(record.time), why: why.to_string() }))
    };
    let next = search.clone().from(up_to + 1).first(1)?.pop().map_or(Ok(log.open_gap()), gap)?;
    let within = search.from(after + 1).up_to(up_to).all()?;
    let next = next.filter(|next| next.from < until).map(Ok);
    within.into_iter().filter_map(|seq| gap(seq).transpose()).chain(next).collect()
}

/// The last record and the time of a range that ends at `moment`. Without one, the range has no end.
pub(super) fn end(log: &dyn IndexedLog, moment: Option<Moment>) -> Result<(Seq, Time), Error> {
    match moment {
        None => Ok((log.head().seq, Time::MAX_UTC)),
        Some(Moment::Time(time)) => Ok((Moment::Time(time).find(log)?, time)),
        Some(Moment::Seq(seq)) => Ok((Moment::Seq(seq).seq(log)?, log.position(seq)?.time)),
    }
}
