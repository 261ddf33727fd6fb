//! The index of one segment of the log: for each key, such as a node's name, the records that have it.

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Position, notice::is_notice};
use crate::{
    log::{Event, Hold, Record},
    model::{NodeId, Seq, Time, split_key},
    state::{Cluster, NodeRun, Operation, State},
};

/// The kind of the changes that driftlog did not make.
pub(super) const OUTSIDE: &str = "outside";
/// The kind of the records that the webhook sends.
pub const NOTICE: &str = "notice";
/// The kind of the records in which a known machine gets another name.
pub(super) const RENAME: &str = "rename";
/// The key that every record has.
pub(super) const ANY: &str = "*";

pub(super) fn cluster(name: &str) -> String {
    ["c ", name].concat()
}

/// `None` for the records about the daemon itself, which the people of every namespace may see.
pub(super) fn namespace(name: Option<&str>) -> String {
    name.map_or("s".into(), |name| ["s ", name].concat())
}

pub(super) fn namespace_of(record: &Record) -> Option<&str> {
    let key = match &record.event {
        Event::RolloutDeclared { rollout, .. } | Event::RolloutDeleted { rollout } => rollout,
        _ => record.cluster.as_ref()?,
    };
    Some(split_key(key).0)
}

pub(super) fn node(name: &str) -> String {
    ["n ", name].concat()
}

/// The records about a machine, under any of its names.
pub(super) fn machine(cluster: &str, id: &NodeId) -> String {
    ["m ", cluster, " ", &id.0].concat()
}

/// The records in which a machine takes this name.
pub(super) fn named(name: &str) -> String {
    ["a ", name].concat()
}

/// The records of the holds that have this `Hold::key`.
pub(super) fn hold(key: &str) -> String {
    ["h ", key].concat()
}

/// The starts and ends of the times in which a cluster's Talos API could not be read.
pub(super) fn blackout(cluster: &str) -> String {
    ["b ", cluster].concat()
}

/// A signal's name has this key too.
pub(super) fn operation(name: &str) -> String {
    ["o ", name].concat()
}

pub(super) fn kind(name: &str) -> String {
    ["k ", name].concat()
}

pub(super) fn facts(cluster: &str, id: &NodeId) -> String {
    ["f ", cluster, " ", &id.0].concat()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SegmentSummary {
    /// The last record of the segment before.
    pub after: Position,
    pub last: Position,
    /// The range of the times of its records and `after`. A clock can step back, so these need not be the ends.
    pub earliest: Time,
    pub latest: Time,
    /// Whether some record has an earlier time than the one before it.
    pub steps_back: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Segment {
    pub summary: SegmentSummary,
    pub keys: IndexMap<String, Vec<Seq>, FixedState>,
}

impl Segment {
    pub fn after(last: Position) -> Self {
        let summary =
            SegmentSummary { after: last, last, earliest: last.time, latest: last.time, steps_back: false };
        Self { summary, keys: IndexMap::default() }
    }

    /// `before` is the state just before the record. Raise [`State::SHAPE`] when the keys change.
    pub fn add(&mut self, before: &State, record: &Record) {
        let SegmentSummary { last, earliest, latest, steps_back, .. } = &mut self.summary;
        *steps_back |= record.time < last.time;
        *earliest = if last.seq == 0 { record.time } else { record.time.min(*earliest) };
        *latest = record.time.max(*latest);
        *last = Position::of(record);

        let mut keys = Vec::with_capacity(8);
        keys.extend([ANY.to_owned(), kind(record.event.kind())]);
        // A cluster file has no namespaces.
        if namespace_of(record) != Some("") {
            keys.push(namespace(namespace_of(record)));
        }
        if let Some(name) = &record.cluster {
            keys.push(cluster(name));
            if let Event::NodeObserved { node: id, facts: now, .. } = &record.event {
                keys.extend([facts(name, id), node(&now.name)]);
            }
            before
                .clusters
                .get(name)
                .into_iter()
                .for_each(|known| keys_within(name, known, record, &mut keys));
        }
        for key in keys {
            let seqs = self.keys.entry(key).or_default();
            if seqs.last() != Some(&record.seq) {
                seqs.push(record.seq);
            }
        }
    }
}

fn keys_within(cluster: &str, known: &Cluster, record: &Record, keys: &mut Vec<String>) {
    let event = &record.event;
    keys.extend(event.operation().into_iter().chain(event.signal()).map(operation));
    let of_node = |id: &NodeId| [node(known.name_of(id)), machine(cluster, id)];
    keys.extend(event.hold().map(|held| hold(&held.key())));
    if let Some(name) = event.hold().and_then(Hold::node) {
        let ids = known.nodes.iter().filter(|(_, found)| found.facts.name == name);
        keys.extend(ids.map(|(id, _)| machine(cluster, id)).chain([node(name)]));
    }
    if let Event::HoldStarted { hold } | Event::HoldEnded { hold } = event
        && matches!(hold, Hold::TalosUnreachable { .. } | Hold::Credentials { .. })
    {
        keys.push(blackout(cluster));
    }
    keys.extend(event.is_outside().then(|| kind(OUTSIDE)));
    keys.extend(is_notice(known, event).then(|| kind(NOTICE)));
    if let Some((named, id)) = event.subject() {
        keys.extend(of_node(id));
        // An observation of a node counts as a record of the operation that is working on the node.
        let is_working =
            |open: &&Operation| named.is_none() && open.run(id).is_some_and(NodeRun::is_in_flight);
        keys.extend(known.active().filter(is_working).map(|open| operation(&open.name)));
    }
    match event {
        Event::NodeObserved { node: id, facts, .. } => {
            let former = known.nodes.get(id).map(|found| &found.facts.name);
            if former != Some(&facts.name) {
                keys.extend([named(&facts.name)].into_iter().chain(former.map(|_| kind(RENAME))));
            }
        }
        Event::DriftDetected { nodes, .. } => {
            keys.extend(nodes.iter().flat_map(|(id, drift)| [node(&drift.name), machine(cluster, id)]))
        }
        Event::DriftChanged { changed, cleared, .. } => {
            keys.extend(changed.keys().chain(cleared).flat_map(of_node))
        }
        Event::DriftConfirmed { signal } => {
            let nodes = known.signals.get(signal).into_iter().flat_map(|signal| &signal.open);
            keys.extend(nodes.flat_map(of_node));
        }
        Event::OperationCreated { request, .. } => {
            let corrected = known.open_signals().filter(|(_, signal)| request.corrects(signal.kind));
            keys.extend(corrected.map(|(name, _)| operation(name)));
        }
        _ if event.hold().is_some() || matches!(event, Event::OrderGiven { .. }) => {
            let open = known.operations.values().filter(|operation| operation.is_open());
            keys.extend(open.map(|open| operation(&open.name)));
        }
        _ => {}
    }
}
