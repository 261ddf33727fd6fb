//! Explains a record or a node by its causes: the declaration or outside change behind it, the signal, the
//! operation with its waits, and the evidence. What merely happened at the same time is left out.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    DescribedRecord, Error, IndexedLog, Moment, causes,
    cluster_state::cluster_at,
    course::{Course, Wait},
    dating,
    history::Narrator,
    machine::Machine,
    search::Search,
    segment, story,
};
use crate::{
    log::{Event, Hold, Order, Record},
    model::{Seq, list},
    state::{Cluster, Signal},
};

/// An operation on a large cluster has far more records than anyone reads.
const MAX_RECORDS: usize = 200;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Why {
    /// What is explained.
    pub about: String,
    /// The answer in a few sentences.
    #[serde(default)]
    pub summary: Vec<String>,
    pub records: Vec<DescribedRecord>,
    /// The operations and signals that have more records than are given here. `history` lists them all.
    #[serde(default)]
    pub omitted: Vec<Omitted>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Omitted {
    pub cluster: String,
    pub operation: String,
    pub records: usize,
}

/// Collects the records that make up an answer.
struct Explanation<'a> {
    log: &'a dyn IndexedLog,
    cluster: String,
    machine: Option<Machine>,
    seqs: BTreeSet<Seq>,
    /// The operations that have been added, by the record that created them.
    operations: BTreeSet<Seq>,
    omitted: Vec<Omitted>,
}

/// `about` is a sequence number or a node's name.
pub(super) fn why(log: &dyn IndexedLog, about: &str, cluster: Option<&str>) -> Result<Why, Error> {
    let (records, named) = match about.parse() {
        Ok(seq) => (vec![log.record(Moment::Seq(seq).seq(log)?)?], None),
        Err(_) => {
            let machine = Machine::named(log, cluster, about)?;
            (last_changes(log, &machine, cluster)?, Some(machine))
        }
    };
    let subject = Narrator::new(log).describe(records[0].clone(), named.as_ref())?;
    let cluster = subject.record.cluster.clone().unwrap_or_default();
    let machine = match (&named, subject.record.event.subject(), &subject.node_name) {
        (Some(machine), ..) => Some(machine.clone()),
        (None, Some((_, id)), Some(name)) => Some(Machine::identified(&cluster, id, name)),
        (None, None, Some(name)) => Some(Machine::named(log, Some(&cluster), name)?),
        (None, _, None) => None,
    };
    let (seqs, operations, omitted) = Default::default();
    let mut found = Explanation { log, cluster, machine, seqs, operations, omitted };
    records.iter().try_for_each(|record| found.explain(record))?;
    if named.is_some() {
        found.add_starting_point(&records[0])?;
    }
    for seq in found.seqs.clone() {
        found.seqs.extend(dating::unseen_since(log, &log.record(seq)?)?.map(|unseen| unseen.seq));
    }
    let records = Narrator::new(log).describe_all(found.seqs, found.machine.as_ref())?;
    let summary = story::summary(&subject, &records);
    let about =
        named.map_or(subject.message, |node| format!("the last thing that happened to {}", node.name));
    Ok(Why { about, summary, records, omitted: found.omitted })
}

/// The newest record about a node that is worth explaining, or else its first. A rename changes nothing that the
/// node runs, so the change before it is explained too. Newest first.
fn last_changes(
    log: &dyn IndexedLog,
    machine: &Machine,
    cluster: Option<&str>,
) -> Result<Vec<Record>, Error> {
    let (node, search) = (&machine.name, machine.narrow(Search::in_cluster(log, cluster)?));
    if cluster.is_none() {
        let mut clusters = log.state_at(log.head().seq)?.clusters;
        clusters.retain(|_, known| known.nodes.values().any(|found| found.facts.name == *node));
        if clusters.len() > 1 {
            let names = list(&Vec::from_iter(clusters.keys()));
            let why = format!("several clusters have a node {node}; say which with --cluster: {names}");
            return Err(Error::Invalid(why));
        }
    }
    let trouble = ["DriftDetected", "HumanInterventionRequired", "HoldStarted", segment::OUTSIDE];
    let changes = search.clone().kinds(&[&trouble[..], &["NodeStarted", "NodeRemoved"]].concat());
    let renames = search.clone().kinds(&[segment::RENAME]).all()?;
    let mut found = Vec::new();
    let mut before = Seq::MAX;
    while let Some(record) = changes.clone().up_to(before).latest()? {
        let is_rename = renames.contains(&record.seq);
        before = record.seq - 1;
        found.push(record);
        if !is_rename {
            break;
        }
    }
    if found.is_empty() {
        let never = || Error::Invalid(format!("that cluster has never had a node `{node}`"));
        found.push(log.record(search.first(1)?.pop().ok_or_else(never)?)?);
    }
    // Older records have the old name, so the answer must show how it changed.
    let oldest = found.last().map_or(0, |record| record.seq);
    for seq in renames.into_iter().filter(|seq| *seq > oldest) {
        if found.iter().all(|record| record.seq != seq) {
            found.push(log.record(seq)?);
        }
    }
    Ok(found)
}

impl<'a> Explanation<'a> {
    fn of_cluster(&self) -> Search<'a> {
        Search::new(self.log).key(segment::cluster(&self.cluster))
    }

    fn cluster_at(&self, seq: Seq) -> Result<Cluster, Error> {
        Ok(cluster_at(self.log, &self.cluster, seq)?.unwrap_or_default())
    }

    fn on_node(&self, search: Search<'a>) -> Search<'a> {
        self.machine.iter().fold(search, |search, machine| machine.narrow(search))
    }

    fn explain(&mut self, record: &Record) -> Result<(), Error> {
        self.seqs.insert(record.seq);
        if record.event.hold().is_some() {
            return self.explain_hold(record);
        }
        if record.event.signal().is_some() {
            return self.follow_signal(record);
        }
        if let Some(created) = causes::creation(self.log, record)? {
            self.add_with_causes(record.seq)?;
            return self.add_operation(created);
        }
        if let (Event::NodeHealthChanged { .. }, Some(machine)) = (&record.event, &self.machine) {
            self.seqs.extend(causes::outage(self.log, &self.cluster, &machine.name, record)?);
            return Ok(());
        }
        if let Event::NodeObserved { node, facts, .. } = &record.event {
            // A boot puts a staged config into effect.
            let before = self.cluster_at(record.seq - 1)?;
            let was = before.nodes.get(node);
            let held =
                was.filter(|was| was.facts.boot_id != facts.boot_id).and_then(|was| was.config.as_ref());
            self.seqs.extend(held.filter(|held| held.active != held.saved).map(|held| held.observed));
        }
        self.add_with_causes(record.seq)?;
        // No operation caused the record, but the record may have raised a signal.
        let raised = causes::signals_raised(self.log, record, self.machine.as_ref())?;
        raised.iter().try_for_each(|raised| self.follow_signal(raised))
    }

    /// Work that a person asked for has no drift to show what the node ran and how it was, so both are added.
    fn add_starting_point(&mut self, record: &Record) -> Result<(), Error> {
        let Event::NodeStarted { .. } = record.event else { return Ok(()) };
        let before = self.on_node(self.of_cluster()).up_to(record.seq);
        if before.clone().kinds(&["NodeObserved"]).all()?.iter().any(|seq| self.seqs.contains(seq)) {
            return Ok(());
        }
        for kind in ["NodeObserved", "NodeHealthChanged"] {
            self.seqs.extend(before.clone().kinds(&[kind]).last(1)?);
        }
        Ok(())
    }

    /// A declaration can come from a FleetRollout, and an observation from a step.
    fn add_with_causes(&mut self, seq: Seq) -> Result<(), Error> {
        self.seqs.extend(causes::chain(self.log, &self.log.record(seq)?)?.iter().map(|cause| cause.seq));
        Ok(())
    }

    fn explain_hold(&mut self, record: &Record) -> Result<(), Error> {
        let own = self.of_cluster().key(record.event.hold().map(|hold| segment::hold(&hold.key())));
        let Some(started) = own.clone().kinds(&["HoldStarted"]).up_to(record.seq).latest()? else {
            return Ok(());
        };
        let end = causes::end_of_hold(self.log, &started)?.unwrap_or(Seq::MAX);
        self.seqs.extend(own.from(started.seq).up_to(end).all()?);
        match started.event.hold() {
            Some(hold) if causes::is_part_of_the_work(hold) => {
                causes::creation(self.log, &started)?.map_or(Ok(()), |created| self.add_operation(created))?
            }
            Some(Hold::ReportOnly { drift }) => {
                let known = self.cluster_at(started.seq)?;
                for (name, signal) in known.open_signals().filter(|(_, signal)| signal.kind == *drift) {
                    self.add_signal(name, causes::origins(self.log, &known, signal, None)?)?;
                }
            }
            _ => {}
        }
        for seq in causes::of_hold(self.log, &started)? {
            let cause = self.log.record(seq)?;
            self.seqs.insert(seq);
            // A node can be down because an operation took it down.
            if cause.event.subject().is_some()
                && let Some(created) = causes::creation(self.log, &cause)?
            {
                self.add_operation(created)?;
            }
        }
        Ok(())
    }

    /// Adds the signal that `record` is about, what raised it, and what came of it.
    fn follow_signal(&mut self, record: &Record) -> Result<(), Error> {
        let Some(name) = record.event.signal() else { return Ok(()) };
        let own = self.of_cluster().key(segment::operation(name));
        // A record that takes nodes off the signal leaves no trace in the state of why they were on it.
        let adds = match &record.event {
            Event::DriftChanged { changed, .. } => !changed.is_empty(),
            event => matches!(event, Event::DriftDetected { .. }),
        };
        let known = self.cluster_at(record.seq - u64::from(!adds))?;
        let Some(signal) = known.signals.get(name) else { return Ok(()) };
        self.seqs.insert(record.seq);
        self.add_signal(name, causes::origins(self.log, &known, signal, self.machine.as_ref())?)?;

        let closed = own.clone().kinds(&["DriftConfirmed", "SignalDeleted"]).first(1)?.pop();
        let mut is_taken_up = false;
        for seq in own.kinds(&["OperationCreated"]).last(MAX_RECORDS)? {
            let course = Course::of(self.log, self.log.record(seq)?)?;
            let is_for_the_node =
                !self.on_node(course.records.clone()).kinds(&["NodeStarted"]).first(1)?.is_empty();
            if is_for_the_node || course.ended.is_none() {
                is_taken_up = course.ended.is_none() || closed.is_some();
                self.add_course(course)?;
            }
        }
        if is_taken_up { Ok(()) } else { self.add_obstacles(signal, closed) }
    }

    /// Adds the holds that say why nothing corrects the signal, as they are now or were when it `closed`.
    fn add_obstacles(&mut self, signal: &Signal, closed: Option<Seq>) -> Result<(), Error> {
        let holds = self.cluster_at(closed.map_or(self.log.head().seq, |seq| seq - 1))?.holds;
        let is_reported = holds.values().any(|held| held.hold == Hold::ReportOnly { drift: signal.kind });
        let is_obstacle = |hold: &Hold| match (hold, hold.node(), &self.machine) {
            (Hold::ReportOnly { drift }, ..) => *drift == signal.kind,
            _ if is_reported => false,
            (_, Some(node), Some(machine)) => node == machine.name,
            _ => true,
        };
        for seq in Vec::from_iter(holds.values().filter(|held| is_obstacle(&held.hold)).map(|held| held.seq))
        {
            self.seqs.insert(seq);
            self.seqs.extend(causes::of_hold(self.log, &self.log.record(seq)?)?);
        }
        Ok(())
    }

    fn add_signal(&mut self, name: &str, mut origins: Vec<Seq>) -> Result<(), Error> {
        let own = self.of_cluster().key(segment::operation(name));
        let kinds: &[_] =
            if self.machine.is_some() { &["DriftDetected", "DriftChanged"] } else { &["DriftDetected"] };
        let mut seqs = self.on_node(own.clone()).kinds(kinds).all()?;
        seqs.extend(own.kinds(&["DriftConfirmed"]).all()?);
        let observations = origins.split_off(1);
        origins.into_iter().try_for_each(|declaration| self.add_with_causes(declaration))?;
        self.add_newest(name, [observations, seqs].concat());
        Ok(())
    }

    fn add_newest(&mut self, operation: &str, seqs: Vec<Seq>) {
        let (older, newest) = seqs.split_at(seqs.len().saturating_sub(MAX_RECORDS));
        self.seqs.extend(newest);
        if !older.is_empty() {
            self.omitted.retain(|other| other.operation != operation);
            let (cluster, operation) = (self.cluster.clone(), operation.to_owned());
            self.omitted.push(Omitted { cluster, operation, records: older.len() });
        }
    }

    fn add_operation(&mut self, created: Record) -> Result<(), Error> {
        if self.operations.contains(&created.seq) {
            Ok(())
        } else {
            self.add_course(Course::of(self.log, created)?)
        }
    }

    fn add_course(&mut self, course: Course<'a>) -> Result<(), Error> {
        if !self.operations.insert(course.created.seq) {
            return Ok(());
        }
        for (name, origins) in causes::corrected_signals(self.log, &course, self.machine.as_ref())? {
            self.add_signal(&name, origins)?;
        }
        let own = || course.records.clone();
        let milestones = ["OperationCreated", "OperationPlanned", "OperationWithdrawn", "OperationFinished"];
        self.seqs.extend(own().kinds(&milestones).all()?);

        // What holds the operation after the node is done has no bearing on the node.
        let last = self.on_node(own()).kinds(&["NodeStarted", "NodeFinished", "NodeSkipped"]).latest()?;
        let began = last.as_ref().map_or(Seq::MAX, |last| last.seq);
        let done =
            last.filter(|last| self.machine.is_some() && !matches!(last.event, Event::NodeStarted { .. }));
        let end = done.or(course.ended.clone()).map_or(Seq::MAX, |record| record.seq);
        let mut seqs =
            Search::new(self.log).kinds(&["NotWatched"]).from(course.created.seq).up_to(end).all()?;
        // Once the node has begun, the turn of another node no longer holds it.
        let is_anothers = |wait: &Wait| match (wait.began.event.hold(), &self.machine) {
            (Some(hold), Some(machine)) if wait.began.seq > began => {
                let is_a_turn =
                    causes::is_part_of_the_work(hold) || matches!(hold, Hold::AwaitingApproval { .. });
                is_a_turn && hold.node() != Some(&machine.name)
            }
            _ => false,
        };
        for wait in
            course.waits(self.log)?.into_iter().filter(|wait| wait.began.seq < end && !is_anothers(wait))
        {
            seqs.extend(
                [Some(wait.began.seq), wait.overdue, wait.ended.map(|ended| ended.seq)].into_iter().flatten(),
            );
            for seq in causes::of_hold(self.log, &wait.began)? {
                seqs.extend(self.log.record(seq)?.event.is_outside().then_some(seq));
            }
        }
        for seq in own().kinds(&["OrderGiven"]).up_to(end).all()? {
            let is_idle =
                matches!(self.log.record(seq)?.event, Event::OrderGiven { order: Order::Refresh, .. });
            seqs.extend((!is_idle).then_some(seq));
        }
        seqs.extend(self.work(own())?);
        seqs.sort_unstable();
        seqs.dedup();
        self.add_newest(course.created.event.operation().unwrap_or_default(), seqs);
        Ok(())
    }

    /// The node's steps among an operation's records. Without a node, the failures and the end of each node.
    fn work(&self, own: Search<'a>) -> Result<Vec<Seq>, Error> {
        if self.machine.is_none() {
            return own.kinds(&["StepFailed", "NodeFinished"]).all();
        }
        let (own, mut seqs) = (self.on_node(own), Vec::new());
        let last_result =
            own.clone().kinds(&["StepSucceeded", "StepFailed"]).last(1)?.pop().unwrap_or_default();
        for seq in own.all()? {
            let event = self.log.record(seq)?.event;
            // The start of a first attempt is left out once it has ended, because its end says as much.
            let is_implied = matches!(event, Event::StepStarted { attempt: 1, .. }) && seq < last_result;
            seqs.extend((!is_implied && event.hold().is_none()).then_some(seq));
        }
        Ok(seqs)
    }
}
