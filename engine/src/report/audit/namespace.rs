//! An operator's log as someone sees it who has rights in only one namespace.
//!
//! Every query reads the log through [`IndexedLog`], so hiding the other namespaces here hides them from all queries.

use std::rc::Rc;

use super::{Error, Gap, IndexedLog, Position, SegmentSummary, segment};
use crate::{
    log::{Event, Hold, Record},
    model::{Seq, name_for_namespace, split_key},
    state::State,
};

pub struct NamespaceLog<'a> {
    pub whole: &'a dyn IndexedLog,
    pub namespace: &'a str,
}

impl NamespaceLog<'_> {
    fn shows(&self, record: &Record) -> bool {
        segment::namespace_of(record).is_none_or(|namespace| namespace == self.namespace)
    }

    /// Older releases recorded the name of a twin in another namespace.
    fn hide_twin(&self, hold: &mut Hold) {
        if let Hold::DeclaredTwice { other: name } | Hold::Renaming { former: name } = hold {
            *name = name_for_namespace(name, self.namespace);
        }
    }
}

impl IndexedLog for NamespaceLog<'_> {
    fn segments(&self) -> &[SegmentSummary] {
        self.whole.segments()
    }

    fn records_with(&self, segment: usize, key: &str) -> Result<Rc<[Seq]>, Error> {
        let all = self.whole.records_with(segment, key)?;
        if all.is_empty() {
            return Ok(all);
        }
        let [own, common] = [Some(self.namespace), None]
            .map(|namespace| self.whole.records_with(segment, &segment::namespace(namespace)));
        let shown = [own?, common?];
        Ok(all
            .iter()
            .copied()
            .filter(|seq| shown.iter().any(|seqs| seqs.binary_search(seq).is_ok()))
            .collect())
    }

    fn record(&self, seq: Seq) -> Result<Record, Error> {
        let mut record = self.whole.record(seq)?;
        if !self.shows(&record) {
            return Err(Error::Invalid(format!(
                "record {seq} is not about the namespace {}",
                self.namespace
            )));
        }
        match &mut record.event {
            Event::HoldStarted { hold } | Event::HoldOverdue { hold } | Event::HoldEnded { hold } => {
                self.hide_twin(hold)
            }
            // A cluster that has moved here has the only kind of record whose cause is in another namespace.
            Event::ClusterRecognized { former, .. } if split_key(former).0 != self.namespace => {
                *former = name_for_namespace(former, self.namespace);
                record.cause = None;
            }
            _ => {}
        }
        Ok(record)
    }

    fn position(&self, seq: Seq) -> Result<Position, Error> {
        self.whole.position(seq)
    }

    fn state_at(&self, seq: Seq) -> Result<State, Error> {
        let mut state = self.whole.state_at(seq)?;
        let is_own = |key: &str| split_key(key).0 == self.namespace;
        state.clusters.retain(|key, _| is_own(key));
        state.retired.retain(|(key, _)| is_own(key));
        state.fleets.retain(|key, _| is_own(key));
        for cluster in state.clusters.values_mut() {
            cluster.holds.values_mut().for_each(|recorded| self.hide_twin(&mut recorded.hold));
            // A cluster that has moved here remembers records from its old namespace, which `why` would follow.
            let arrival = cluster.first_declared;
            cluster.config.iter_mut().for_each(|config| config.seq = config.seq.max(arrival));
            for node in cluster.nodes.values_mut() {
                node.versions_seen = node.versions_seen.max(arrival);
                node.config.iter_mut().for_each(|config| config.observed = config.observed.max(arrival));
            }
        }
        Ok(state)
    }

    fn open_gap(&self) -> Option<Gap> {
        self.whole.open_gap()
    }
}
