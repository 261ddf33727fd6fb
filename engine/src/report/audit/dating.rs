//! Dates an outside change that was made while driftlog could not see the cluster.

use super::{Error, IndexedLog, Position, search::Search, segment};
use crate::{
    log::{Absence, Event, Record},
    model::{Span, Time},
};

/// Once driftlog can see a cluster again, it has read every node within this time.
const FIRST_LOOK: Span = Span::seconds(60);

/// When the time without sight began in which the change may have been made, and the record that tells of that
/// time. `None` if driftlog saw the change as it happened.
pub(super) fn unseen_since(log: &dyn IndexedLog, record: &Record) -> Result<Option<Position>, Error> {
    let (true, Some(cluster), Some((_, node))) =
        (record.event.is_outside(), &record.cluster, record.event.subject())
    else {
        return Ok(None);
    };
    let alike = Search::new(log).key(segment::machine(cluster, node)).kinds(&[record.event.kind()]);
    let last_seen = alike.up_to(record.seq - 1).last(1)?.pop().unwrap_or_default();
    let unseen = Search::new(log).any_key([segment::kind("NotWatched"), segment::blackout(cluster)]);

    // Changed paths are known only if the same process read the config before, so the change is after its start.
    let is_after_start =
        matches!(&record.event, Event::ConfigObserved { changes, .. } if !changes.is_empty());
    // A daemon can start into a blackout, and be restarted in one, so such times are joined.
    let (mut found, mut next) = (None::<Position>, Position::of(record));
    let blackout =
        Search::new(log).key(segment::blackout(cluster)).from(last_seen + 1).up_to(record.seq).latest()?;
    let mut is_joined = blackout.is_some_and(|last| matches!(last.event, Event::HoldStarted { .. }));
    while let Some(earlier) = unseen.clone().from(last_seen + 1).up_to(next.seq - 1).latest()? {
        let is_near = is_joined || next.time <= earlier.time + FIRST_LOOK;
        let since: Option<Time> = match earlier.event {
            Event::HoldStarted { .. } => Some(earlier.time),
            Event::NotWatched { why, .. } if is_after_start && why != Absence::Frozen => break,
            Event::NotWatched { since, .. } if is_near => Some(since),
            Event::HoldEnded { .. } if is_near => None,
            _ => break,
        };
        is_joined = since.is_none() || (is_joined && matches!(earlier.event, Event::NotWatched { .. }));
        next = Position { seq: earlier.seq, time: since.unwrap_or(earlier.time) };
        found = since.map(|_| next).or(found);
    }
    Ok(found)
}
