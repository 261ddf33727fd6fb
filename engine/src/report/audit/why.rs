//! The chain of causes: who declared what or what was seen, the signal, the operation, and the evidence.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{DescribedRecord, Error, IndexedLog, Moment, history::Narrator, search::Search, segment};
use crate::{
    log::{Event, Record},
    model::{Seq, list},
    spec::DriftKind,
    state::{Cluster, Signal},
};

/// An operation on a large cluster has far more records than anyone reads.
const MOST_TOLD: usize = 200;
/// IndexedLog this, causes only lead from one step to the one before.
const LONGEST_WALK: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Why {
    /// What is explained.
    pub about: String,
    pub records: Vec<DescribedRecord>,
}

struct Story<'a> {
    past: &'a dyn IndexedLog,
    cluster: String,
    node: Option<String>,
    seqs: BTreeSet<Seq>,
}

pub(super) fn why(past: &dyn IndexedLog, about: &str, cluster: Option<&str>) -> Result<Why, Error> {
    let (record, named) = match about.parse() {
        Ok(seq) => (past.record(Moment::Seq(seq).seq(past)?)?, None),
        Err(_) => (latest_news(past, about, cluster)?, Some(about.to_owned())),
    };
    let DescribedRecord { record, message, node_name } =
        Narrator::new(past).tell(record, named.as_deref())?;
    let mut story = Story {
        past,
        cluster: record.cluster.clone().unwrap_or_default(),
        node: named.clone().or(node_name),
        seqs: BTreeSet::new(),
    };
    story.tell(record)?;
    for kind in ["NodeObserved", "NodeHealthChanged"].into_iter().filter(|_| named.is_some()) {
        story.seqs.extend(story.about_the_node().kinds(&[kind]).last(1)?);
    }
    if let Some((first, last)) = story.seqs.first().zip(story.seqs.last()) {
        story
            .seqs
            .extend(Search::new(past).kinds(&["NotWatched"]).from(*first).up_to(*last).last(LONGEST_WALK)?);
    }
    let about = named.map_or(message, |node| format!("the last thing that happened to {node}"));
    Ok(Why { about, records: Narrator::new(past).tell_all(story.seqs, story.node.as_deref())? })
}

fn latest_news(past: &dyn IndexedLog, node: &str, cluster: Option<&str>) -> Result<Record, Error> {
    const NEWS: &[&str] = &[
        "NodeStarted",
        "DriftDetected",
        "HumanInterventionRequired",
        "HoldStarted",
        "NodeRemoved",
        segment::OUTSIDE,
    ];
    let search = Search::in_cluster(past, cluster)?.naming("a node", Some(node), segment::node)?;
    if cluster.is_none() {
        let state = past.state_at(past.head().seq)?;
        let having = state
            .clusters
            .iter()
            .filter(|(_, known)| known.nodes.values().any(|found| found.facts.name == node));
        if let names @ [_, _, ..] = &having.map(|(name, _)| name).collect::<Vec<_>>()[..] {
            return Err(Error::Invalid(format!(
                "several clusters have a node {node}; say which with --cluster: {}",
                list(names)
            )));
        }
    }
    let found =
        search.clone().kinds(NEWS).latest()?.map_or_else(|| search.earliest(), |news| Ok(Some(news)))?;
    found.ok_or_else(|| Error::Invalid(format!("that cluster has never had a node `{node}`")))
}

/// The record that created the operation that `record` belongs to or was led to by.
pub(super) fn creation(past: &dyn IndexedLog, record: &Record) -> Result<Option<Record>, Error> {
    let Some(step) = causes(past, record.clone())?.pop().filter(|last| last.event.operation().is_some())
    else {
        return Ok(None);
    };
    let search =
        Search::new(past).key(step.cluster.as_deref().map(segment::cluster)).kinds(&["OperationCreated"]);
    search.key(step.event.operation().map(segment::operation)).up_to(step.seq).latest()
}

/// The record and its causes, as far as the first that names an operation.
fn causes(past: &dyn IndexedLog, record: Record) -> Result<Vec<Record>, Error> {
    let mut walked = vec![record];
    while let Some(cause) = walked
        .last()
        .filter(|last| last.event.operation().is_none() && walked.len() < LONGEST_WALK)
        .and_then(|last| last.cause.filter(|cause| (1..last.seq).contains(cause)))
    {
        walked.push(past.record(cause)?);
    }
    Ok(walked)
}

/// The declaration and the sightings that a signal rests on.
fn origins(
    past: &dyn IndexedLog,
    known: &Cluster,
    signal: &Signal,
    node: Option<&str>,
) -> Result<Vec<Seq>, Error> {
    let is_config = signal.kind == DriftKind::MachineConfig;
    let mut seqs =
        vec![known.config.as_ref().filter(|_| is_config).map_or(known.targets_declared, |config| config.seq)];
    let nodes = signal
        .open
        .iter()
        .filter_map(|id| known.nodes.get(id))
        .filter(|found| node.is_none_or(|name| name == found.facts.name));
    let mut seen: Vec<Seq> = nodes
        .map(|found| {
            found.config.as_ref().filter(|_| is_config).map_or(found.versions_seen, |held| held.observed)
        })
        .collect();
    seen.sort_unstable();
    for seq in seen.into_iter().rev().take(LONGEST_WALK) {
        if node.is_some() || past.record(seq)?.event.is_outside() {
            seqs.push(seq);
        }
    }
    Ok(seqs)
}

/// The signals that an operation was created for, each with its origins.
pub(super) fn motives(
    past: &dyn IndexedLog,
    created: &Record,
    node: Option<&str>,
) -> Result<Vec<(String, Vec<Seq>)>, Error> {
    let (Event::OperationCreated { request, .. }, Some(cluster)) = (&created.event, &created.cluster) else {
        return Ok(Vec::new());
    };
    let Some(known) = past.state_at(created.seq)?.clusters.remove(cluster) else { return Ok(Vec::new()) };
    let has_node =
        |signal: &Signal| node.is_none_or(|name| signal.nodes.values().any(|drift| drift.name == name));
    let signals =
        known.open_signals().filter(|(_, signal)| request.corrects(signal.kind) && has_node(signal));
    signals.map(|(name, signal)| Ok((name.clone(), origins(past, &known, signal, node)?))).collect()
}

impl<'a> Story<'a> {
    fn search(&self) -> Search<'a> {
        Search::new(self.past).key(segment::cluster(&self.cluster))
    }

    fn about_the_node(&self) -> Search<'a> {
        self.search().key(self.node.as_deref().map(segment::node))
    }

    fn tell(&mut self, record: Record) -> Result<(), Error> {
        self.seqs.extend(causes(self.past, record.clone())?.iter().map(|cause| cause.seq));
        if let Some(created) = creation(self.past, &record)? {
            return self.operation(&created);
        }

        // A record that no operation led to may have led to one.
        let is_signal = record.event.signal().is_some();
        let raised = self.about_the_node().kinds(&["DriftDetected", "DriftChanged"]).from(record.seq);
        for seq in if is_signal { vec![record.seq] } else { raised.first(DriftKind::ALL.len())? } {
            let (raised, state) = (
                self.past.record(seq)?,
                self.past.state_at(
                    seq - u64::from(matches!(
                        record.event,
                        Event::DriftConfirmed { .. } | Event::SignalDeleted { .. }
                    )),
                )?,
            );
            let Some((name, known)) = raised.event.signal().zip(state.clusters.get(&self.cluster)) else {
                continue;
            };
            let Some(signal) = known.signals.get(name) else { continue };
            let origins = origins(self.past, known, signal, self.node.as_deref())?;
            if is_signal || origins.contains(&record.seq) {
                self.seqs.insert(seq);
                self.signal(name, origins)?;
                let own = self.search().key(segment::operation(name));
                match own.kinds(&["OperationCreated"]).latest()? {
                    Some(created) => self.operation(&created)?,
                    // What keeps it from being corrected.
                    None if seq
                        >= self
                            .search()
                            .key(segment::operation(name))
                            .kinds(&["DriftConfirmed"])
                            .last(1)?
                            .pop()
                            .unwrap_or_default() =>
                    {
                        self.seqs.extend(self.search().kinds(&["HoldStarted"]).from(seq).first(1)?);
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }

    fn signal(&mut self, name: &str, origins: Vec<Seq>) -> Result<(), Error> {
        self.seqs.extend(origins);
        self.seqs.extend(
            self.search().kinds(&["DriftDetected", "DriftConfirmed"]).key(segment::operation(name)).all()?,
        );
        Ok(())
    }

    fn operation(&mut self, created: &Record) -> Result<(), Error> {
        const COURSE: &[&str] = &[
            "OperationCreated",
            "OperationPlanned",
            "OperationWithdrawn",
            "OperationFinished",
            "HoldStarted",
            "HoldOverdue",
            "HoldEnded",
            "OrderGiven",
            "HumanInterventionRequired",
        ];
        for (name, origins) in motives(self.past, created, self.node.as_deref())? {
            self.signal(&name, origins)?;
        }
        let own = self.search().key(created.event.operation().map(segment::operation)).from(created.seq);
        let end = own.clone().kinds(&["OperationFinished"]).first(1)?.pop().unwrap_or(Seq::MAX);
        let own = own.up_to(end);
        self.seqs.insert(created.seq);
        self.seqs.extend(own.clone().kinds(COURSE).last(MOST_TOLD)?);
        let Some(node) = &self.node else {
            self.seqs.extend(own.kinds(&["StepFailed", "NodeFinished"]).last(MOST_TOLD)?);
            return Ok(());
        };
        for seq in own.key(segment::node(node)).last(MOST_TOLD)? {
            let record = self.past.record(seq)?;
            // A step's end says that it began, unless it has yet to end.
            let is_implied = matches!(record.event, Event::StepStarted { attempt: 1, .. })
                && self.about_the_node().kinds(&["StepSucceeded", "StepFailed"]).from(seq).first(1)?.len()
                    == 1;
            self.seqs.extend((!is_implied).then_some(seq));
        }
        Ok(())
    }
}
