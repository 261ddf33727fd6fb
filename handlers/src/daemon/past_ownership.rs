//! Reads from a log which values its daemon has set, for a command that has no log of its own.

use std::{collections::BTreeMap, path::Path};

use driftlog_engine::{
    config::{OwnedValues, OwnershipKey},
    log::Event,
    model::NodeId,
    report::audit::{Filter, History, Query},
};
use tower::BoxError;

use super::config_loader::read_ownership_key;
use crate::client::LogClient;

#[derive(Default)]
pub(crate) struct PastOwnership {
    pub key: OwnershipKey,
    pub nodes: BTreeMap<NodeId, OwnedValues>,
}

impl PastOwnership {
    /// Blocks the calling thread.
    pub fn read(log: &Path) -> Result<Self, BoxError> {
        let mut past = Self { key: read_ownership_key(log)?, nodes: BTreeMap::new() };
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
}
