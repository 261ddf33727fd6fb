//! The course of one operation: where it began and ended, and which waits held it.

use std::collections::BTreeMap;

use super::{Error, IndexedLog, Position, cluster_state::cluster_at, search::Search, segment};
use crate::{
    log::{Event, Hold, Order, Record},
    model::Seq,
    state::Cluster,
};

pub(super) struct Course<'a> {
    pub created: Record,
    /// The record that ended it.
    pub ended: Option<Record>,
    /// The cluster as it was when the operation was created.
    pub cluster: Cluster,
    /// All of its records.
    pub records: Search<'a>,
}

/// A hold or a stop, from the record that began it to the one that ended it.
pub(super) struct Wait {
    pub began: Record,
    pub overdue: Option<Seq>,
    pub ended: Option<Position>,
}

impl<'a> Course<'a> {
    /// `created` is an `OperationCreated`.
    pub fn of(log: &'a dyn IndexedLog, created: Record) -> Result<Self, Error> {
        let name = created.cluster.clone().unwrap_or_default();
        let in_cluster = Search::new(log).key(segment::cluster(&name)).from(created.seq);
        let own = in_cluster.clone().key(created.event.operation().map(segment::operation));
        let finished = own.clone().kinds(&["OperationFinished", "OperationAlreadyRan"]).first(1)?.pop();
        let end = finished.into_iter().chain(in_cluster.kinds(&["ClusterDeleted"]).first(1)?).min();
        Ok(Self {
            ended: end.map(|seq| log.record(seq)).transpose()?,
            cluster: cluster_at(log, &name, created.seq)?.unwrap_or_default(),
            records: own.up_to(end.unwrap_or(Seq::MAX)),
            created,
        })
    }

    /// The stops that waited for a person, and the holds that kept the operation from going on. Oldest first.
    pub fn waits(&self, log: &dyn IndexedLog) -> Result<Vec<Wait>, Error> {
        let begin = |began| Wait { began, overdue: None, ended: None };
        let mut holds = BTreeMap::new();
        for held in self.cluster.holds.values() {
            holds.insert(held.seq, begin(log.record(held.seq)?));
        }
        let mut stops: Vec<Wait> = Vec::new();
        let kinds = ["HoldStarted", "HoldOverdue", "HoldEnded", "OrderGiven", "HumanInterventionRequired"];
        for seq in self.records.clone().kinds(&kinds).all()? {
            let record = log.record(seq)?;
            let here = Position::of(&record);
            let key = record.event.hold().map(Hold::key);
            let is_same = |wait: &&mut Wait| wait.began.event.hold().map(Hold::key) == key;
            let open = holds.values_mut().rev().filter(|wait| wait.ended.is_none()).find(is_same);
            match (&record.event, open) {
                (Event::HoldStarted { .. }, open) => {
                    open.into_iter().for_each(|wait| wait.ended = Some(here));
                    holds.insert(seq, begin(record));
                }
                (Event::HoldOverdue { .. }, Some(wait)) => wait.overdue = Some(seq),
                (Event::HoldEnded { .. }, Some(wait)) => wait.ended = Some(here),
                (Event::HumanInterventionRequired { .. }, _) => stops.push(begin(record)),
                (Event::OrderGiven { order: Order::Retry | Order::Cancel, .. }, _) => {
                    stops.iter_mut().for_each(|stop| _ = stop.ended.get_or_insert(here));
                }
                _ => {}
            }
        }
        // A hold that comes and goes while the operation is stopped anyway has not held it.
        let end = |wait: &Wait| wait.ended.map_or(Seq::MAX, |ended| ended.seq);
        let is_within_a_stop =
            |wait: &Wait| stops.iter().any(|stop| stop.began.seq < wait.began.seq && end(wait) <= end(stop));
        holds.retain(|_, wait| {
            wait.began.event.hold().is_some_and(|hold| self.is_held_by(hold)) && !is_within_a_stop(wait)
        });
        let mut waits = Vec::from_iter(holds.into_values().chain(stops));
        waits.sort_by_key(|wait| wait.began.seq);
        Ok(waits)
    }

    fn is_held_by(&self, hold: &Hold) -> bool {
        let Event::OperationCreated { operation: own, request, .. } = &self.created.event else {
            return false;
        };
        let request_of = |name: &str| self.cluster.operations.get(name).map(|other| &other.request);
        hold.can_delay(own, request, request_of)
    }
}
