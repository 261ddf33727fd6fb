//! Explains a record or a node: the declaration or observation behind it, the signal, the operation and the evidence.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{DescribedRecord, Error, IndexedLog, Moment, history::Narrator, search::Search, segment};
use crate::{
    log::{Event, Record},
    model::{Seq, list},
    spec::DriftKind,
    state::{Cluster, Node, Signal},
};

/// An operation on a large cluster has far more records than anyone reads.
const MAX_RECORDS: usize = 200;
/// A longer chain of causes only leads from one step to the step before.
const MAX_CAUSES: usize = 8;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Why {
    /// What is explained.
    pub about: String,
    pub records: Vec<DescribedRecord>,
}

/// Collects the records that make up an answer.
struct Explanation<'a> {
    log: &'a dyn IndexedLog,
    cluster: String,
    node: Option<String>,
    seqs: BTreeSet<Seq>,
}

/// `about` is a sequence number or a node's name.
pub(super) fn why(log: &dyn IndexedLog, about: &str, cluster: Option<&str>) -> Result<Why, Error> {
    let (record, named) = match about.parse() {
        Ok(seq) => (log.record(Moment::Seq(seq).seq(log)?)?, None),
        Err(_) => (last_change(log, about, cluster)?, Some(about)),
    };
    let DescribedRecord { record, message, node_name, .. } = Narrator::new(log).describe(record, named)?;
    let (cluster, node) =
        (record.cluster.clone().unwrap_or_default(), named.map(str::to_owned).or(node_name));
    let mut found = Explanation { log, cluster, node, seqs: BTreeSet::new() };
    found.explain(&record)?;
    if named.is_some() {
        found.seqs.extend(found.of_node().kinds(&["NodeObserved"]).last(1)?);
        found.seqs.extend(found.of_node().kinds(&["NodeHealthChanged"]).last(1)?);
    }
    if let Some((&first, &last)) = found.seqs.first().zip(found.seqs.last()) {
        found.seqs.extend(Search::new(log).kinds(&["NotWatched"]).from(first).up_to(last).last(MAX_CAUSES)?);
    }
    let about = named.map_or(message, |node| format!("the last thing that happened to {node}"));
    Ok(Why { about, records: Narrator::new(log).describe_all(found.seqs, found.node.as_deref())? })
}

/// The newest record about `node` that is worth explaining, or else its first.
fn last_change(log: &dyn IndexedLog, node: &str, cluster: Option<&str>) -> Result<Record, Error> {
    let search = Search::in_cluster(log, cluster)?.naming("a node", Some(node), segment::node)?;
    if cluster.is_none() {
        let mut clusters = log.state_at(log.head().seq)?.clusters;
        clusters.retain(|_, known| known.nodes.values().any(|found| found.facts.name == node));
        if clusters.len() > 1 {
            let names = list(&Vec::from_iter(clusters.keys()));
            let why = format!("several clusters have a node {node}; say which with --cluster: {names}");
            return Err(Error::Invalid(why));
        }
    }
    let trouble = ["DriftDetected", "HumanInterventionRequired", "HoldStarted", segment::OUTSIDE];
    let changes = search.clone().kinds(&[&trouble[..], &["NodeStarted", "NodeRemoved"]].concat());
    let seq = changes.last(1)?.pop().or(search.first(1)?.pop());
    log.record(seq.ok_or_else(|| Error::Invalid(format!("that cluster has never had a node `{node}`")))?)
}

/// The record that created the operation which `record` belongs to, or which caused it.
pub(super) fn creation(log: &dyn IndexedLog, record: &Record) -> Result<Option<Record>, Error> {
    let chain = causes(log, record)?;
    let last = chain.last().unwrap_or(record);
    let Some(name) = last.event.operation() else { return Ok(None) };
    let search = Search::new(log).key(last.cluster.as_deref().map(segment::cluster));
    search.kinds(&["OperationCreated"]).key(segment::operation(name)).up_to(last.seq).latest()
}

/// The record and its causes, as far as the first that names an operation.
fn causes(log: &dyn IndexedLog, record: &Record) -> Result<Vec<Record>, Error> {
    let mut chain = vec![record.clone()];
    while let Some(last) = chain.last()
        && last.event.operation().is_none()
        && chain.len() < MAX_CAUSES
        && let Some(cause) = last.cause.filter(|cause| (1..last.seq).contains(cause))
    {
        chain.push(log.record(cause)?);
    }
    Ok(chain)
}

/// The declaration and the observations that raised a signal.
fn origins(
    log: &dyn IndexedLog,
    known: &Cluster,
    signal: &Signal,
    node: Option<&str>,
) -> Result<Vec<Seq>, Error> {
    let is_config = signal.kind == DriftKind::MachineConfig;
    let mut seqs = match &known.config {
        Some(config) if is_config => vec![config.seq],
        _ => vec![known.targets_declared],
    };
    let observed = |found: &Node| match &found.config {
        Some(config) if is_config => config.observed,
        _ => found.versions_seen,
    };
    let nodes = signal.open.iter().filter_map(|id| known.nodes.get(id));
    let nodes = nodes.filter(|found| node.is_none_or(|name| name == found.facts.name));
    for seq in BTreeSet::from_iter(nodes.map(observed)).into_iter().rev().take(MAX_CAUSES) {
        if node.is_some() || log.record(seq)?.event.is_outside() {
            seqs.push(seq);
        }
    }
    Ok(seqs)
}

/// The signals that an operation was created to correct, each with its origins.
pub(super) fn corrected_signals(
    log: &dyn IndexedLog,
    created: &Record,
    node: Option<&str>,
) -> Result<Vec<(String, Vec<Seq>)>, Error> {
    let (Event::OperationCreated { request, .. }, Some(cluster)) = (&created.event, &created.cluster) else {
        return Ok(Vec::new());
    };
    let Some(known) = log.state_at(created.seq)?.clusters.remove(cluster) else { return Ok(Vec::new()) };
    let has_node =
        |signal: &Signal| node.is_none_or(|name| signal.nodes.values().any(|drift| drift.name == name));
    let signals =
        known.open_signals().filter(|(_, signal)| request.corrects(signal.kind) && has_node(signal));
    signals.map(|(name, signal)| Ok((name.clone(), origins(log, &known, signal, node)?))).collect()
}

impl<'a> Explanation<'a> {
    fn of_cluster(&self) -> Search<'a> {
        Search::new(self.log).key(segment::cluster(&self.cluster))
    }

    fn of_node(&self) -> Search<'a> {
        self.of_cluster().key(self.node.as_deref().map(segment::node))
    }

    fn explain(&mut self, record: &Record) -> Result<(), Error> {
        self.seqs.extend(causes(self.log, record)?.iter().map(|cause| cause.seq));
        if let Some(created) = creation(self.log, record)? {
            return self.add_operation(&created);
        }
        if record.event.signal().is_some() {
            return self.follow_signal(record, None);
        }
        // No operation caused the record, but the record may have raised a signal.
        let raised = self.of_node().kinds(&["DriftDetected", "DriftChanged"]).from(record.seq);
        for seq in raised.first(DriftKind::ALL.len())? {
            self.follow_signal(&self.log.record(seq)?, Some(record.seq))?;
        }
        Ok(())
    }

    /// Adds the signal that `record` is about, and what came of it. With `origin`, only if that record raised it.
    fn follow_signal(&mut self, record: &Record, origin: Option<Seq>) -> Result<(), Error> {
        // After these two, the state no longer says which nodes differed.
        let closes = matches!(record.event, Event::DriftConfirmed { .. } | Event::SignalDeleted { .. });
        let state = self.log.state_at(record.seq - u64::from(closes))?;
        let Some((name, known)) = record.event.signal().zip(state.clusters.get(&self.cluster)) else {
            return Ok(());
        };
        let Some(signal) = known.signals.get(name) else { return Ok(()) };
        let origins = origins(self.log, known, signal, self.node.as_deref())?;
        if origin.is_some_and(|origin| !origins.contains(&origin)) {
            return Ok(());
        }
        self.seqs.insert(record.seq);
        self.add_signal(name, origins)?;
        let own = self.of_cluster().key(segment::operation(name));
        if let Some(created) = own.clone().kinds(&["OperationCreated"]).latest()? {
            self.add_operation(&created)?;
        } else if own.kinds(&["DriftConfirmed"]).from(record.seq + 1).first(1)?.is_empty() {
            // The drift is still there, and the next hold says why nothing corrects it.
            self.seqs.extend(self.of_cluster().kinds(&["HoldStarted"]).from(record.seq).first(1)?);
        }
        Ok(())
    }

    fn add_signal(&mut self, name: &str, origins: Vec<Seq>) -> Result<(), Error> {
        let own = self.of_cluster().kinds(&["DriftDetected", "DriftConfirmed"]).key(segment::operation(name));
        self.seqs.extend(own.all()?.into_iter().chain(origins));
        Ok(())
    }

    fn add_operation(&mut self, created: &Record) -> Result<(), Error> {
        let course = ["OperationCreated", "OperationPlanned", "OperationWithdrawn", "OperationFinished"];
        let waits = ["HoldStarted", "HoldOverdue", "HoldEnded", "OrderGiven", "HumanInterventionRequired"];
        for (name, origins) in corrected_signals(self.log, created, self.node.as_deref())? {
            self.add_signal(&name, origins)?;
        }
        let own = self.of_cluster().key(created.event.operation().map(segment::operation)).from(created.seq);
        let end = own.clone().kinds(&["OperationFinished"]).first(1)?.pop().unwrap_or(Seq::MAX);
        let own = own.up_to(end);
        self.seqs.insert(created.seq);
        self.seqs.extend(own.clone().kinds(&[&course[..], &waits].concat()).last(MAX_RECORDS)?);
        let Some(node) = &self.node else {
            self.seqs.extend(own.kinds(&["StepFailed", "NodeFinished"]).last(MAX_RECORDS)?);
            return Ok(());
        };
        for seq in own.key(segment::node(node)).last(MAX_RECORDS)? {
            // The start of a first attempt is left out once it has ended, because its end says as much.
            let is_implied = matches!(self.log.record(seq)?.event, Event::StepStarted { attempt: 1, .. })
                && !self.of_node().kinds(&["StepSucceeded", "StepFailed"]).from(seq).first(1)?.is_empty();
            self.seqs.extend((!is_implied).then_some(seq));
        }
        Ok(())
    }
}
