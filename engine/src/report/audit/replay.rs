//! The clusters as they were at one moment, and whether anything was watching then.

use serde::{Deserialize, Serialize};

use super::{Error, Filter, Gap, IndexedLog, Moment, search::Search};
use crate::{
    log::Event,
    model::{Seq, Time},
    report::status::{Overview, Truth},
};

#[derive(Serialize, Deserialize)]
pub struct Replay {
    #[serde(flatten)]
    pub overview: Overview,
    /// The one that the moment falls in.
    pub gap: Option<Gap>,
}

pub(super) fn replay(
    past: &dyn IndexedLog,
    at: Option<Moment>,
    cluster: Option<&str>,
) -> Result<Replay, Error> {
    Search::in_cluster(past, cluster)?;
    let seq = at.map_or(Ok(past.head().seq), |at| at.seq(past))?;
    let mut state = past.state_at(seq)?;
    state.clusters.retain(|name, _| cluster.is_none_or(|only| only == name));
    let (mut overview, mut gap) = (state.overview(), None);
    if let Some(Moment::Time(time)) = at {
        gap = gaps(past, seq, seq, time)?.pop();
    }
    for (gap, cluster) in gap.iter().cycle().zip(overview.clusters.values_mut()) {
        let is_calm =
            |kind: &str, status| matches!((kind, status), ("Ready", Truth::True) | ("Drifted", Truth::False));
        for calm in
            cluster.conditions.iter_mut().filter(|condition| is_calm(&condition.kind, condition.status))
        {
            (calm.status, calm.reason, calm.message) = (Truth::Unknown, "NotWatched".into(), gap.why.clone());
        }
    }
    Ok(Replay { overview, gap })
}

/// Those between two records, and the one that had begun by `until` if the later record is the last before it.
pub(super) fn gaps(past: &dyn IndexedLog, after: Seq, up_to: Seq, until: Time) -> Result<Vec<Gap>, Error> {
    let search = Search::new(past).kinds(&["NotWatched"]);
    let gap = |seq: Seq| {
        let record = past.record(seq)?;
        let Event::NotWatched { since, why } = record.event else { return Ok(None) };
        Ok(Some(Gap { from: since, to: Some(record.time), why: why.to_string() }))
    };
    let next = search.clone().from(up_to + 1).first(1)?.pop().map_or(Ok(past.open_gap()), gap)?;
    let within = search.from(after + 1).up_to(up_to).last(Filter::MAX_LIMIT)?;
    let mut gaps =
        within.into_iter().filter_map(|seq| gap(seq).transpose()).collect::<Result<Vec<_>, _>>()?;
    gaps.extend(next.filter(|next| next.from < until));
    Ok(gaps)
}

/// The last record at `moment`, and the time that it stands for. With no moment, that is the end of time.
pub(super) fn end(past: &dyn IndexedLog, moment: Option<Moment>) -> Result<(Seq, Time), Error> {
    let seq = moment.map_or(Ok(past.head().seq), |moment| {
        moment
            .seq(past)
            .or_else(|error| if matches!(moment, Moment::Time(_)) { moment.find(past) } else { Err(error) })
    })?;
    Ok((
        seq,
        match moment {
            Some(Moment::Time(time)) => time,
            Some(Moment::Seq(_)) => past.record(seq)?.time,
            None => Time::MAX_UTC,
        },
    ))
}
