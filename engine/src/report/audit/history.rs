//! Records that pass a filter, each with its sentence.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Error, Gap, IndexedLog, Moment, search::Search, segment};
use crate::{
    log::{Event, Record},
    model::{NodeFacts, NodeId, Seq, clip},
    report::sentences::tell,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub cluster: Option<String>,
    pub node: Option<String>,
    /// Types of event, with commas between them.
    pub kind: Option<String>,
    /// An operation's name, or a signal's.
    pub operation: Option<String>,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// The last record of the page before.
    pub after: Option<Seq>,
    pub limit: Option<usize>,
    /// The newest records, where not all fit.
    pub last: bool,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub records: Vec<DescribedRecord>,
    pub more: bool,
    pub head: Seq,
    /// The one that still lasts.
    pub gap: Option<Gap>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DescribedRecord {
    #[serde(flatten)]
    pub record: Record,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
}

impl Filter {
    pub const MAX_LIMIT: usize = 10_000;
    const USUAL_LIMIT: usize = 1000;

    pub fn apply(&self, past: &dyn IndexedLog) -> Result<History, Error> {
        let limit = self.limit.unwrap_or(Self::USUAL_LIMIT);
        if limit > Self::MAX_LIMIT {
            return Err(Error::Invalid(format!("limit may be {} at most", Self::MAX_LIMIT)));
        }
        let search = Search::in_cluster(past, self.cluster.as_deref())?
            .naming("an operation", self.operation.as_deref(), segment::operation)?
            .naming("a node", self.node.as_deref(), segment::node)?
            .from(self.after.unwrap_or_default().saturating_add(1))
            .from(self.since.map_or(Ok(0), |since| since.start(past))?)
            .up_to(self.until.map_or(Ok(Seq::MAX), |until| until.find(past))?);
        let search = match (&self.kind, &self.operation) {
            (Some(kinds), _) => search.kinds(&kinds_named(kinds)?),
            (None, Some(_)) => search,
            (None, None) => search.with_gaps(),
        };
        let mut seqs = if self.last { search.last(limit + 1)? } else { search.first(limit + 1)? };
        let more = seqs.len() > limit;
        if more {
            seqs.remove(if self.last { 0 } else { limit });
        }
        Ok(History {
            records: Narrator::new(past).tell_all(seqs, self.node.as_deref())?,
            more,
            head: past.head().seq,
            gap: past.open_gap(),
        })
    }
}

/// A name also stands for every type that begins with it, such as `hold` or `step`.
fn kinds_named(list: &str) -> Result<Vec<&'static str>, Error> {
    let all = || Event::KINDS.iter().copied().chain([segment::OUTSIDE, segment::NOTICE]);
    let mut kinds = Vec::new();
    for name in list.split(',').map(str::trim) {
        let named: Vec<_> = all()
            .filter(|kind| !name.is_empty() && kind.to_lowercase().starts_with(&name.to_lowercase()))
            .collect();
        if named.is_empty() {
            return Err(Error::Invalid(format!(
                "there is no kind `{}`, only {}",
                clip(name),
                all().collect::<Vec<_>>().join(", ")
            )));
        }
        kinds.extend(named);
    }
    Ok(kinds)
}

/// Words records, oldest first, without folding the log: of the state, it looks up only the nodes' facts.
pub(super) struct Narrator<'a> {
    past: &'a dyn IndexedLog,
    /// By key: the facts as of some record.
    known: BTreeMap<String, (Seq, Option<NodeFacts>)>,
}

impl<'a> Narrator<'a> {
    pub fn new(past: &'a dyn IndexedLog) -> Self {
        Self { past, known: BTreeMap::new() }
    }

    pub fn tell_all(
        &mut self,
        seqs: impl IntoIterator<Item = Seq>,
        node: Option<&str>,
    ) -> Result<Vec<DescribedRecord>, Error> {
        seqs.into_iter().map(|seq| self.tell(self.past.record(seq)?, node)).collect()
    }

    /// With `node`, a signal's record is cut down to that node.
    pub fn tell(&mut self, mut record: Record, node: Option<&str>) -> Result<DescribedRecord, Error> {
        if let (Some(node), Event::DriftDetected { nodes, .. } | Event::DriftChanged { changed: nodes, .. }) =
            (node, &mut record.event)
        {
            nodes.retain(|_, drift| drift.name == node);
        }
        let (cluster, subject) =
            (record.cluster.as_deref().unwrap_or_default(), record.event.subject().map(|(_, id)| id));
        let cleared =
            if let Event::DriftChanged { cleared, .. } = &record.event { &cleared[..] } else { &[] };
        for id in subject.into_iter().chain(cleared) {
            self.look_up(segment::facts(cluster, id), record.seq - 1)?;
        }
        let known = |id: &NodeId| self.known.get(&segment::facts(cluster, id))?.1.as_ref();
        let message = tell(&record.event, known);
        let node_name = match &record.event {
            Event::NodeObserved { node, facts, .. } => {
                self.known.insert(segment::facts(cluster, node), (record.seq, Some(facts.clone())));
                Some(facts.name.clone())
            }
            event => subject
                .and_then(known)
                .map(|facts| facts.name.as_str())
                .or(event.hold().and_then(|hold| hold.node()))
                .map(str::to_owned),
        };
        Ok(DescribedRecord { record, message, node_name })
    }

    fn look_up(&mut self, key: String, as_of: Seq) -> Result<(), Error> {
        let (checked, earlier) =
            self.known.remove(&key).filter(|(checked, _)| *checked <= as_of).unwrap_or_default();
        let facts = match Search::new(self.past).key(key.clone()).from(checked + 1).up_to(as_of).latest()? {
            Some(Record { event: Event::NodeObserved { facts, .. }, .. }) => Some(facts),
            _ => earlier,
        };
        self.known.insert(key, (as_of, facts));
        Ok(())
    }
}
