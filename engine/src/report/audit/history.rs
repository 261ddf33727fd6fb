//! Records that pass a filter, each with its sentence.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Error, Gap, IndexedLog, Moment, dating, machine::Machine, search::Search, segment};
use crate::{
    log::{Event, Record},
    model::{NodeFacts, NodeId, Seq, Time, clip},
    report::sentences::describe,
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
    /// For paging backwards: the first record of the page before.
    pub before: Option<Moment>,
    pub limit: Option<usize>,
    /// Whether to give the newest records instead of the oldest, if not all fit in `limit`.
    pub last: bool,
    /// Whether to count the records that do not fit, which reads the whole index.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub count: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct History {
    pub records: Vec<DescribedRecord>,
    pub more: bool,
    /// How many more there are, if the filter asked for a count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remaining: Option<usize>,
    pub head: Seq,
    /// The time since the daemon stopped, if it is not running.
    pub gap: Option<Gap>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct DescribedRecord {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "crate::report::stored_schemas::StoredRecord"))]
    pub record: Record,
    pub message: String,
    #[serde(default)]
    pub category: Category,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// For a change that was made while driftlog could not see it: it happened between this time and `time`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub not_before: Option<Time>,
}

/// How a record stands out in a list.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Category {
    #[default]
    Ordinary,
    Hold,
    Failure,
    Outside,
    Gap,
}

impl Category {
    fn of(event: &Event) -> Self {
        match event {
            _ if event.is_outside() => Self::Outside,
            Event::NotWatched { .. } => Self::Gap,
            Event::HoldStarted { .. } => Self::Hold,
            Event::HumanInterventionRequired { .. }
            | Event::NodeFellBack { .. }
            | Event::StepFailed { .. }
            | Event::HoldOverdue { .. } => Self::Failure,
            _ => Self::Ordinary,
        }
    }
}

impl Filter {
    pub const MAX_LIMIT: usize = 10_000;
    const DEFAULT_LIMIT: usize = 1000;

    pub fn apply(&self, log: &dyn IndexedLog) -> Result<History, Error> {
        let limit = self.limit.unwrap_or(Self::DEFAULT_LIMIT);
        if limit > Self::MAX_LIMIT {
            return Err(Error::Invalid(format!("limit may be {} at most", Self::MAX_LIMIT)));
        }
        let in_cluster = Search::in_cluster(log, self.cluster.as_deref())?;
        let machine =
            self.node.as_ref().map(|name| Machine::named(log, self.cluster.as_deref(), name)).transpose()?;
        let search = in_cluster.naming("an operation", self.operation.as_deref(), segment::operation)?;
        // A gap belongs to no cluster or node. It concerns each of them, from its first record on.
        let search = match &machine {
            Some(machine) => {
                let own = machine.narrow(search);
                let first = own.first(1)?.pop();
                own.from(first.unwrap_or(Seq::MAX))
            }
            None => search,
        };
        let search = search
            .from(self.after.unwrap_or_default().saturating_add(1))
            .from(self.since.map_or(Ok(0), |since| since.start(log))?)
            .up_to(self.until.map_or(Ok(Seq::MAX), |until| until.find(log))?)
            .up_to(self.before.map_or(Ok(Seq::MAX), |before| before.start(log))?.saturating_sub(1));
        let kinds = self.kind.as_deref().map(kinds_named).transpose()?;
        let has_gaps =
            self.operation.is_none() && kinds.as_ref().is_none_or(|kinds| kinds.contains(&"NotWatched"));
        let search = kinds.iter().fold(search, |search, kinds| search.kinds(kinds));
        let search = if has_gaps { search.with_gaps() } else { search };
        let mut seqs = if self.last { search.last(limit + 1)? } else { search.first(limit + 1)? };
        let more = seqs.len() > limit;
        if more {
            seqs.remove(if self.last { 0 } else { limit });
        }
        let records = Narrator::new(log).describe_all(seqs, machine.as_ref())?;
        let remaining = self.count.then(|| search.count()).transpose()?.map(|all| all - records.len());
        Ok(History { records, more, remaining, head: log.head().seq, gap: log.open_gap() })
    }
}

/// A name also stands for every type that begins with it, such as `hold` or `step`.
fn kinds_named(list: &str) -> Result<Vec<&'static str>, Error> {
    let all = [Event::KINDS, &[segment::OUTSIDE, segment::NOTICE]].concat();
    let mut kinds = Vec::new();
    for name in list.split(',').map(str::trim) {
        let is_named = |kind: &&str| kind.to_lowercase().starts_with(&name.to_lowercase());
        if name.is_empty() || !all.iter().any(is_named) {
            return Err(Error::Invalid(format!(
                "there is no kind `{}`, only {}",
                clip(name),
                all.join(", ")
            )));
        }
        kinds.extend(all.iter().copied().filter(is_named));
    }
    Ok(kinds)
}

/// Gives records their sentences. A sentence needs only the facts of its nodes, so this looks those up in the
/// index instead of folding the log. It is fastest if it gets the records oldest first.
pub(super) struct Narrator<'a> {
    log: &'a dyn IndexedLog,
    /// For a node's index key: the record up to which it has been looked up, and its facts then.
    known: BTreeMap<String, (Seq, Option<NodeFacts>)>,
}

impl<'a> Narrator<'a> {
    pub fn new(log: &'a dyn IndexedLog) -> Self {
        Self { log, known: BTreeMap::new() }
    }

    pub fn describe_all(
        &mut self,
        seqs: impl IntoIterator<Item = Seq>,
        node: Option<&Machine>,
    ) -> Result<Vec<DescribedRecord>, Error> {
        seqs.into_iter().map(|seq| self.describe(self.log.record(seq)?, node)).collect()
    }

    /// With `node`, a signal's record is cut down to that node.
    pub fn describe(&mut self, mut record: Record, node: Option<&Machine>) -> Result<DescribedRecord, Error> {
        if let Event::DriftDetected { nodes, .. } | Event::DriftChanged { changed: nodes, .. } =
            &mut record.event
            && let Some(node) = node.filter(|node| nodes.iter().any(|(id, drift)| node.is(id, &drift.name)))
        {
            nodes.retain(|id, drift| node.is(id, &drift.name));
        }
        let (event, cluster) = (&record.event, record.cluster.as_deref().unwrap_or_default());
        let subject = event.subject().map(|(_, id)| id);
        let cleared = if let Event::DriftChanged { cleared, .. } = event { &cleared[..] } else { &[] };
        for id in subject.into_iter().chain(cleared) {
            self.look_up(segment::facts(cluster, id), record.seq - 1)?;
        }
        let known = |id: &NodeId| self.known.get(&segment::facts(cluster, id))?.1.as_ref();
        let before = subject.and_then(known);
        let message = describe(event, before, |id| known(id).map_or(&id.0, |facts| &facts.name).clone());
        let held = event.hold().and_then(|hold| hold.node()).map(str::to_owned);
        let mut node_name = before.map(|facts| facts.name.clone()).or(held);
        if let Event::NodeObserved { node, facts, .. } = event {
            self.known.insert(segment::facts(cluster, node), (record.seq, Some(facts.clone())));
            node_name = Some(facts.name.clone());
        }
        let not_before = dating::unseen_since(self.log, &record)?.map(|unseen| unseen.time);
        Ok(DescribedRecord { category: Category::of(event), record, message, node_name, not_before })
    }

    fn look_up(&mut self, key: String, as_of: Seq) -> Result<(), Error> {
        let (checked, earlier) =
            self.known.remove(&key).filter(|(checked, _)| *checked <= as_of).unwrap_or_default();
        let facts = match Search::new(self.log).key(key.clone()).from(checked + 1).up_to(as_of).latest()? {
            Some(Record { event: Event::NodeObserved { facts, .. }, .. }) => Some(facts),
            _ => earlier,
        };
        self.known.insert(key, (as_of, facts));
        Ok(())
    }
}
