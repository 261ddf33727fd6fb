//! Follows a machine through its renames. People ask by name, but a node is its machine identity.

use std::collections::BTreeMap;

use super::{Error, IndexedLog, search::Search, segment};
use crate::{log::Event, model::NodeId};

/// A node that a question is about.
#[derive(Clone)]
pub(super) struct Machine {
    pub name: String,
    /// Its identity in each cluster that has had a node of this name.
    ids: BTreeMap<String, NodeId>,
}

impl Machine {
    /// The machine that last took this name. A name that the log has never had is an error.
    pub fn named(log: &dyn IndexedLog, cluster: Option<&str>, name: &str) -> Result<Self, Error> {
        Search::new(log).naming("a node", Some(name), segment::node)?;
        let mut ids = BTreeMap::new();
        for seq in Search::in_cluster(log, cluster)?.key(segment::named(name)).all()? {
            let record = log.record(seq)?;
            if let (Some(cluster), Event::NodeObserved { node, .. }) = (record.cluster, record.event) {
                ids.insert(cluster, node);
            }
        }
        Ok(Self { name: name.to_owned(), ids })
    }

    pub fn identified(cluster: &str, id: &NodeId, name: &str) -> Self {
        Self { name: name.to_owned(), ids: [(cluster.to_owned(), id.clone())].into() }
    }

    pub fn is(&self, id: &NodeId, name: &str) -> bool {
        self.name == name || self.ids.values().any(|own| own == id)
    }

    /// Narrows a search to its records. The name also finds a machine that it replaced, or one that never answered.
    pub fn narrow<'a>(&self, search: Search<'a>) -> Search<'a> {
        let ids = self.ids.iter().map(|(cluster, id)| segment::machine(cluster, id));
        search.any_key(ids.chain([segment::node(&self.name)]))
    }
}
