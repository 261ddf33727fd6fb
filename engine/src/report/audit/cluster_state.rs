//! One cluster as it was at a record, without replaying the other clusters of a fleet.

use super::{Error, IndexedLog, search::Search, segment};
use crate::{model::Seq, state::Cluster};

/// Reading records one by one is slower than reading them in order, so it pays only for a small share of them.
const SMALL_SHARE: Seq = 4;

/// The same as the cluster in [`IndexedLog::state_at`]. `None` if it is not declared then.
pub(super) fn cluster_at(log: &dyn IndexedLog, name: &str, seq: Seq) -> Result<Option<Cluster>, Error> {
    // The state at the start of a segment is stored, so it needs no replay.
    let starts = log.segments().iter().map(|segment| segment.after.seq);
    let start = starts.take_while(|start| *start <= seq).last().unwrap_or_default();
    let since = Search::new(log).from(start + 1).up_to(seq);
    let own = since.clone().any_key([segment::cluster(name), segment::namespace(None)]).all()?;
    // A cluster that is recognized takes over what was known of it under another name.
    let needs_other_clusters = since.kinds(&["ClusterRecognized"]).count()? > 0;
    if needs_other_clusters || own.len() as Seq > (seq - start) / SMALL_SHARE {
        return Ok(log.state_at(seq)?.clusters.remove(name));
    }
    let mut state = log.state_at(start)?;
    for seq in own {
        state.apply(&log.record(seq)?);
    }
    Ok(state.clusters.remove(name))
}
