//! One cluster's history as spans of time and marks, with a lane for each node.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    DescribedRecord, Error, Gap, IndexedLog, Moment, Position, history::Narrator, replay, search::Search,
};
use crate::{
    log::{Event, Hold, Outcome, Record},
    model::{Health, NodeFacts, NodeId, Role, Seq, Time, Version},
    state::Cluster,
};

/// These bound the memory and the time that one answer takes. Older records are left out.
const MAX_RECORDS: usize = 50_000;
const MAX_OPERATION_RECORDS: usize = 1000;

const OBSERVATIONS: &[&str] = &["NodeObserved", "ConfigObserved", "NodeHealthChanged", "NodeRemoved"];
const WORK: &[&str] = &["NodeStarted", "NodeFinished", "NodeBackedOut", "NodeSkipped"];
const FAILURES: &[&str] = &["NodeFellBack", "StepFailed", "HumanInterventionRequired"];
const HOLDS: &[&str] = &["HoldStarted", "HoldEnded", "ClusterDeleted"];
const OPERATIONS: &[&str] = &["OperationCreated", "OperationFinished", "OperationAlreadyRan"];

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Timeline {
    cluster: String,
    from: Position,
    to: Position,
    truncated: bool,
    /// How many records at the start of the range are left out.
    omitted: usize,
    nodes: Vec<Lane>,
    holds: Vec<Spanned<Wait>>,
    operations: Vec<Spanned<OperationEntry>>,
    gaps: Vec<Gap>,
    /// The lanes while they are being built.
    #[serde(skip)]
    lanes: BTreeMap<NodeId, Lane>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Operations {
    operations: Vec<Spanned<OperationEntry>>,
    truncated: bool,
    /// How many older operations are left out.
    omitted: usize,
}

/// `to` is `None` while the span lasts.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "{T}Span"))]
struct Spanned<T> {
    #[cfg_attr(test, schemars(with = "String"))]
    from: Time,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    to: Option<Time>,
    #[serde(flatten)]
    what: T,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Lane {
    name: String,
    role: Role,
    versions: Vec<Spanned<Versions>>,
    down: Vec<Spanned<Down>>,
    work: Vec<Spanned<Work>>,
    marks: Vec<Mark>,
    #[serde(skip)]
    boot_id: String,
}

#[derive(PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Versions {
    talos: Version,
    kubelet: Option<Version>,
}

#[derive(PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Down {
    health: Health,
}

#[derive(PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Work {
    operation: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Mark {
    #[serde(flatten)]
    position: Position,
    kind: &'static str,
    outside: bool,
    message: String,
    /// See [`DescribedRecord::not_before`].
    #[serde(rename = "notBefore", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    not_before: Option<Time>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Wait {
    seq: Seq,
    reason: String,
    message: String,
    remedy: String,
    node: Option<String>,
    #[serde(skip)]
    key: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct OperationEntry {
    seq: Seq,
    name: String,
    kind: &'static str,
    by: Option<String>,
    outcome: Option<Outcome>,
}

pub(super) fn timeline(
    log: &dyn IndexedLog,
    cluster: &str,
    since: Option<Moment>,
    until: Option<Moment>,
) -> Result<Timeline, Error> {
    let search = Search::in_cluster(log, Some(cluster))?;
    let (end, until) = replay::end(log, until)?;
    let first = search.first(1)?.pop().unwrap_or(1);
    let start = since.map_or(Ok(first), |since| since.find(log))?.max(first);
    let kinds = [OBSERVATIONS, WORK, FAILURES, HOLDS, OPERATIONS].concat();
    let search = search.kinds(&kinds).from(start + 1).up_to(end);
    let seqs = search.last(MAX_RECORDS)?;
    let omitted = if seqs.len() == MAX_RECORDS { search.count()? - MAX_RECORDS } else { 0 };
    let truncated = omitted > 0;
    let state = log.state_at(if truncated { seqs[0] - 1 } else { start.min(end).max(1) })?;
    let mut from = Position::of_state(&state);
    if let Some(Moment::Time(since)) = since {
        from.time = from.time.max(since);
    }
    let (to, gaps) = (log.position(end.max(1))?, replay::gaps(log, from.seq, end, until)?);
    let mut timeline =
        Timeline { cluster: cluster.into(), from, to, truncated, omitted, gaps, ..Timeline::default() };
    if let Some(known) = state.clusters.get(cluster) {
        timeline.begin(known, from.time);
    }
    let mut narrator = Narrator::new(log);
    for seq in seqs {
        timeline.add(narrator.describe(log.record(seq)?, None)?);
    }
    timeline.nodes.extend(std::mem::take(&mut timeline.lanes).into_values());
    timeline.nodes.sort_by_cached_key(|lane| (lane.role, lane.name.len(), lane.name.clone()));
    Ok(timeline)
}

/// A cluster's newest operations, including those that the state no longer has.
pub(super) fn operations(log: &dyn IndexedLog, cluster: &str) -> Result<Operations, Error> {
    let search = Search::in_cluster(log, Some(cluster))?;
    let seqs = search.clone().kinds(OPERATIONS).last(MAX_OPERATION_RECORDS)?;
    let mut timeline = Timeline::default();
    for seq in &seqs {
        timeline.add_to_cluster(&log.record(*seq)?);
    }
    let omitted = search.kinds(&["OperationCreated"]).count()? - timeline.operations.len();
    Ok(Operations { operations: timeline.operations, truncated: omitted > 0, omitted })
}

/// Ends the open span and begins `next`, unless they are the same.
fn change<T: PartialEq>(spans: &mut Vec<Spanned<T>>, next: Option<T>, time: Time) {
    let open = spans.last_mut().filter(|last| last.to.is_none());
    if open.as_ref().map(|open| &open.what) != next.as_ref() {
        open.into_iter().for_each(|open| open.end(time));
        spans.extend(next.map(|what| Spanned { from: time, to: None, what }));
    }
}

impl<T> Spanned<T> {
    fn end(&mut self, time: Time) {
        self.to.get_or_insert(time.max(self.from));
    }
}

impl Lane {
    fn set_health(&mut self, health: Health, time: Time) {
        change(&mut self.down, (health != Health::Ready).then_some(Down { health }), time);
    }

    fn set_work(&mut self, operation: Option<&str>, time: Time) {
        change(&mut self.work, operation.map(|name| Work { operation: name.to_owned() }), time);
    }

    fn end(&mut self, time: Time) {
        change(&mut self.versions, None, time);
        change(&mut self.down, None, time);
        change(&mut self.work, None, time);
    }
}

impl Timeline {
    /// Opens a span for everything that is going on when the timeline begins.
    fn begin(&mut self, known: &Cluster, time: Time) {
        for (id, node) in &known.nodes {
            self.observe(id, &node.facts, time).set_health(node.health, time);
        }
        known.holds.values().for_each(|held| self.start_hold(held.seq, &held.hold, time));
        for open in known.operations.values().filter(|operation| operation.is_open()) {
            let (name, by) = (open.name.clone(), open.by.clone());
            let what =
                OperationEntry { seq: open.created, name, kind: open.request.kind(), by, outcome: None };
            self.operations.push(Spanned { from: time, to: None, what });
            for run in open.in_flight() {
                self.lanes
                    .entry(run.plan.node.clone())
                    .and_modify(|lane| lane.set_work(Some(&open.name), time));
            }
        }
    }

    fn observe(&mut self, id: &NodeId, facts: &NodeFacts, time: Time) -> &mut Lane {
        let (name, boot_id, versions, down, work, marks) = Default::default();
        let empty = Lane { name, role: facts.role, versions, down, work, marks, boot_id };
        let lane = self.lanes.entry(id.clone()).or_insert(empty);
        // Holds name their node, and must stay on its lane.
        if lane.name != facts.name {
            let holds = self.holds.iter_mut().filter_map(|held| held.what.node.as_mut());
            holds.filter(|node| **node == lane.name).for_each(|node| node.clone_from(&facts.name));
            lane.name.clone_from(&facts.name);
        }
        lane.boot_id.clone_from(&facts.boot_id);
        let versions = Versions { talos: facts.build.talos.clone(), kubelet: facts.kubelet.clone() };
        change(&mut lane.versions, Some(versions), time);
        lane
    }

    fn start_hold(&mut self, seq: Seq, hold: &Hold, time: Time) {
        self.end_hold(hold, time);
        let node = hold.node().map(str::to_owned);
        let what = Wait {
            seq,
            reason: hold.reason(),
            message: hold.to_string(),
            remedy: hold.remedy(),
            node,
            key: hold.key(),
        };
        self.holds.push(Spanned { from: time, to: None, what });
    }

    fn end_hold(&mut self, hold: &Hold, time: Time) {
        let key = hold.key();
        self.holds.iter_mut().rfind(|held| held.what.key == key).into_iter().for_each(|held| held.end(time));
    }

    fn add(&mut self, DescribedRecord { record, message, not_before, .. }: DescribedRecord) {
        let (time, event, outside) = (record.time, &record.event, record.event.is_outside());
        let mark = |kind| Mark { position: Position::of(&record), kind, outside, message, not_before };
        let lane = event.subject().and_then(|(_, id)| self.lanes.get_mut(id));
        if let Event::NodeObserved { node, facts, .. } = event {
            let rebooted = lane.is_some_and(|lane| lane.boot_id != facts.boot_id);
            let kind = if rebooted { Some("reboot") } else { outside.then_some("config") };
            return self.observe(node, facts, time).marks.extend(kind.map(mark));
        }
        let Some(lane) = lane else { return self.add_to_cluster(&record) };
        match event {
            // The first sight of a node's config is no change, and has no cause.
            Event::ConfigObserved { .. } if outside || record.cause.is_some() => {
                lane.marks.push(mark("config"))
            }
            Event::NodeHealthChanged { health, .. } => lane.set_health(*health, time),
            Event::NodeRemoved { .. } => lane.end(time),
            Event::NodeStarted { operation, .. } => lane.set_work(Some(operation), time),
            _ if WORK.contains(&event.kind()) => lane.set_work(None, time),
            _ if FAILURES.contains(&event.kind()) => lane.marks.push(mark("failure")),
            _ => {}
        }
    }

    /// Adds a record that is about no single node.
    fn add_to_cluster(&mut self, record: &Record) {
        let Record { seq, time, .. } = *record;
        match &record.event {
            Event::HoldStarted { hold } => self.start_hold(seq, hold, time),
            Event::HoldEnded { hold } => self.end_hold(hold, time),
            Event::OperationCreated { operation, request, by, .. } => {
                let (name, by) = (operation.clone(), by.clone());
                let what = OperationEntry { seq, name, kind: request.kind(), by, outcome: None };
                self.operations.push(Spanned { from: time, to: None, what });
            }
            Event::OperationFinished { operation, outcome }
            | Event::OperationAlreadyRan { operation, outcome, .. } => {
                let spans = self.lanes.values_mut().filter_map(|lane| lane.work.last_mut());
                spans.filter(|span| span.what.operation == *operation).for_each(|span| span.end(time));
                if let Some(open) = self.operations.iter_mut().rfind(|open| open.what.name == *operation) {
                    open.what.outcome = Some(*outcome);
                    open.end(time);
                }
            }
            Event::ClusterDeleted => {
                self.lanes.values_mut().for_each(|lane| lane.end(time));
                self.holds.iter_mut().for_each(|held| held.end(time));
            }
            _ => {}
        }
    }
}
