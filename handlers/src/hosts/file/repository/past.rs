//! Reads from a log which values its daemon has set, for a command that has no log of its own.

use std::{collections::BTreeMap, path::Path};

use driftlog_engine::{
    log::Event,
    report::audit::{Filter, History, Query},
};
use tower::BoxError;

use crate::{
    client::LogClient,
    daemon::{PastOwnership, read_ownership_key},
};

/// Blocks the calling thread.
pub(super) fn read(log: &Path) -> Result<PastOwnership, BoxError> {
    let mut past = PastOwnership { key: read_ownership_key(log)?, nodes: BTreeMap::new() };
    let (client, mut after) = (LogClient::folder(log), None);
    loop {
        let filter = Filter { kind: Some("ConfigOwnershipChanged".into()), after, ..Filter::default() };
        let page: History = client.query(&Query::History(filter))?;
        for described in page.records {
            after = Some(described.record.seq);
            if let Event::ConfigOwnershipChanged { node, changed, released } = described.record.event {
                let owned = past.nodes.entry(node).or_default();
                released.iter().for_each(|place| _ = owned.remove(place));
                owned.extend(changed);
            }
        }
        if !page.more {
            return Ok(past);
        }
    }
}
