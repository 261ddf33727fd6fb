//! One cluster's past as spans and marks, with a lane for each node.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    DescribedRecord, Error, Gap, IndexedLog, Moment, Position, history::Narrator, replay, search::Search,
};
use crate::{
    log::{Event, Hold, Outcome},
    model::{Health, NodeFacts, NodeId, Role, Seq, Time, Version},
    state::Cluster,
};

/// Bounds the memory and the time of one answer. Older records are left out.
const MOST_RECORDS: usize = 50_000;
const DRAWN: &[&str] = &[
    "NodeObserved",
    "ConfigObserved",
    "NodeHealthChanged",
    "NodeRemoved",
    "NodeStarted",
    "NodeFinished",
    "NodeBackedOut",
    "NodeSkipped",
    "NodeFellBack",
    "StepFailed",
    "HumanInterventionRequired",
    "HoldStarted",
    "HoldEnded",
    "OperationCreated",
    "OperationFinished",
    "ClusterDeleted",
];

#[derive(Serialize)]
pub(super) struct Timeline {
    cluster: String,
    from: Position,
    to: Position,
    truncated: bool,
    nodes: Vec<Lane>,
    holds: Vec<Spanned<Wait>>,
    operations: Vec<Spanned<Work>>,
    gaps: Vec<Gap>,
}

#[derive(Serialize)]
struct Spanned<T> {
    from: Time,
    to: Option<Time>,
    #[serde(flatten)]
    what: T,
}

#[derive(Serialize)]
struct Lane {
    name: String,
    role: Role,
    versions: Vec<Spanned<Versions>>,
    down: Vec<Spanned<Down>>,
    work: Vec<Spanned<InFlight>>,
    marks: Vec<Mark>,
    #[serde(skip)]
    boot_id: String,
}

#[derive(PartialEq, Serialize)]
struct Versions {
    talos: Version,
    kubelet: Option<Version>,
}

#[derive(PartialEq, Serialize)]
struct Down {
    health: Health,
}

#[derive(PartialEq, Serialize)]
struct InFlight {
    operation: String,
}

#[derive(Serialize)]
struct Mark {
    seq: Seq,
    time: Time,
    kind: &'static str,
    outside: bool,
    message: String,
}

#[derive(Serialize)]
struct Wait {
    seq: Seq,
    reason: String,
    message: String,
    node: Option<String>,
    #[serde(skip)]
    key: String,
}

#[derive(Serialize)]
struct Work {
    seq: Seq,
    name: String,
    kind: &'static str,
    outcome: Option<Outcome>,
}

#[derive(Default)]
struct Drawing {
    lanes: BTreeMap<NodeId, Lane>,
    holds: Vec<Spanned<Wait>>,
    operations: Vec<Spanned<Work>>,
}

pub(super) fn timeline(
    past: &dyn IndexedLog,
    cluster: &str,
    since: Option<Moment>,
    until: Option<Moment>,
) -> Result<Timeline, Error> {
    let (own, (end, until)) = (Search::in_cluster(past, Some(cluster))?, replay::end(past, until)?);
    let first = own.first(1)?.pop().unwrap_or(1);
    let asked = since.map_or(Ok(first), |since| since.find(past))?.max(first);
    let seqs = own.kinds(DRAWN).from(asked + 1).up_to(end).last(MOST_RECORDS)?;
    let truncated = seqs.len() == MOST_RECORDS;
    let state = past.state_at(if truncated { seqs[0] - 1 } else { asked.min(end).max(1) })?;
    let from = Position {
        seq: state.seq,
        time: match since {
            Some(Moment::Time(since)) => since.max(state.time),
            _ => state.time,
        },
    };

    let (mut drawing, mut narrator) = (Drawing::default(), Narrator::new(past));
    state.clusters.get(cluster).into_iter().for_each(|known| drawing.begin(known, from.time));
    for seq in seqs {
        drawing.add(narrator.tell(past.record(seq)?, None)?);
    }
    let mut nodes: Vec<Lane> = drawing.lanes.into_values().collect();
    nodes.sort_by_cached_key(|lane| (lane.role, lane.name.len(), lane.name.clone()));
    Ok(Timeline {
        cluster: cluster.to_owned(),
        from,
        to: Position::of(&past.record(end.max(1))?),
        truncated,
        nodes,
        holds: drawing.holds,
        operations: drawing.operations,
        gaps: replay::gaps(past, from.seq, end, until)?,
    })
}

/// Ends the open span and begins the next, unless nothing changes.
fn turn<T: PartialEq>(spans: &mut Vec<Spanned<T>>, next: Option<T>, time: Time) {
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
        turn(&mut self.down, (health != Health::Ready).then_some(Down { health }), time);
    }

    fn end(&mut self, time: Time) {
        turn(&mut self.versions, None, time);
        turn(&mut self.down, None, time);
        turn(&mut self.work, None, time);
    }
}

impl Drawing {
    fn begin(&mut self, known: &Cluster, time: Time) {
        for (id, node) in &known.nodes {
            self.see(id, &node.facts, time).set_health(node.health, time);
        }
        known.holds.values().for_each(|held| self.hold(held.seq, &held.hold, time));
        for open in known.operations.values().filter(|operation| operation.is_open()) {
            let what =
                Work { seq: open.created, name: open.name.clone(), kind: open.request.kind(), outcome: None };
            self.operations.push(Spanned { from: time, to: None, what });
            for run in open.in_flight() {
                self.lanes.entry(run.plan.node.clone()).and_modify(|lane| {
                    turn(&mut lane.work, Some(InFlight { operation: open.name.clone() }), time)
                });
            }
        }
    }

    fn see(&mut self, id: &NodeId, facts: &NodeFacts, time: Time) -> &mut Lane {
        let (versions, down, work, marks, name, boot_id) = Default::default();
        let lane = self.lanes.entry(id.clone()).or_insert(Lane {
            name,
            role: facts.role,
            versions,
            down,
            work,
            marks,
            boot_id,
        });
        (lane.name, lane.boot_id) = (facts.name.clone(), facts.boot_id.clone());
        turn(
            &mut lane.versions,
            Some(Versions { talos: facts.build.talos.clone(), kubelet: facts.kubelet.clone() }),
            time,
        );
        lane
    }

    fn hold(&mut self, seq: Seq, hold: &Hold, time: Time) {
        self.release(hold, time);
        let what = Wait {
            seq,
            reason: hold.reason(),
            message: hold.to_string(),
            node: hold.node().map(str::to_owned),
            key: hold.key(),
        };
        self.holds.push(Spanned { from: time, to: None, what });
    }

    fn release(&mut self, hold: &Hold, time: Time) {
        let key = hold.key();
        self.holds.iter_mut().rfind(|held| held.what.key == key).into_iter().for_each(|held| held.end(time));
    }

    fn add(&mut self, DescribedRecord { record, message, .. }: DescribedRecord) {
        let (seq, time, event) = (record.seq, record.time, &record.event);
        let lane = event.subject().and_then(|(_, id)| self.lanes.get_mut(id));
        let mark = |kind| Mark { seq, time, kind, outside: event.is_outside(), message };
        match (event, lane) {
            (Event::NodeObserved { node, facts, outside }, lane) => {
                let kind = lane
                    .filter(|lane| lane.boot_id != facts.boot_id)
                    .map(|_| "reboot")
                    .or(outside.then_some("config"));
                self.see(node, facts, time).marks.extend(kind.map(mark));
            }
            (Event::ConfigObserved { outside, .. }, Some(lane)) if *outside || record.cause.is_some() => {
                lane.marks.push(mark("config"))
            }
            (
                Event::NodeFellBack { .. }
                | Event::StepFailed { .. }
                | Event::HumanInterventionRequired { .. },
                Some(lane),
            ) => lane.marks.push(mark("failure")),
            (Event::NodeHealthChanged { health, .. }, Some(lane)) => lane.set_health(*health, time),
            (Event::NodeStarted { operation, .. }, Some(lane)) => {
                turn(&mut lane.work, Some(InFlight { operation: operation.clone() }), time)
            }
            (
                Event::NodeFinished { .. } | Event::NodeBackedOut { .. } | Event::NodeSkipped { .. },
                Some(lane),
            ) => turn(&mut lane.work, None, time),
            (Event::NodeRemoved { .. }, Some(lane)) => lane.end(time),
            (Event::HoldStarted { hold }, _) => self.hold(seq, hold, time),
            (Event::HoldEnded { hold }, _) => self.release(hold, time),
            (Event::OperationCreated { operation, request, .. }, _) => {
                let what = Work { seq, name: operation.clone(), kind: request.kind(), outcome: None };
                self.operations.push(Spanned { from: time, to: None, what });
            }
            (Event::OperationFinished { operation, outcome }, _) => {
                let spans = self.lanes.values_mut().filter_map(|lane| lane.work.last_mut());
                spans.filter(|span| span.what.operation == *operation).for_each(|span| span.end(time));
                if let Some(open) = self.operations.iter_mut().rfind(|open| open.what.name == *operation) {
                    open.what.outcome = Some(*outcome);
                    open.end(time);
                }
            }
            (Event::ClusterDeleted, _) => {
                self.lanes.values_mut().for_each(|lane| lane.end(time));
                self.holds.iter_mut().for_each(|held| held.end(time));
            }
            _ => {}
        }
    }
}
