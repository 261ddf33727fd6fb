//! The fold of the log. Nothing else writes state.

mod clock;
mod cluster;
mod estimate;
mod fleet;
mod fold;
mod measure;
mod memory;
mod node;
mod operation;
mod steering;
mod step_limit;
mod timings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    log::{Absence, Event, Hold, Record, StepId},
    model::{Seq, Time, bounded_name, sha256_hex},
    spec::{ClusterSpec, Identity},
};

pub use cluster::Pause;
pub(crate) use cluster::*;
pub(crate) use estimate::Estimator;
pub use estimate::TypicalTimes;
pub(crate) use fleet::*;
pub use node::*;
pub(crate) use operation::*;
pub(crate) use step_limit::*;
pub(crate) use timings::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub(crate) seq: Seq,
    pub(crate) time: Time,
    pub(crate) log_id: String,
    /// When the daemon last started or woke up. It saw nothing before that.
    pub(crate) watching_since: Time,
    /// The record of that start.
    pub(crate) started: Seq,
    /// When the daemon was stopped, until it starts again.
    pub(crate) stopped: Option<Time>,
    /// Anchors up to here belong to records whose loss a person accepted.
    pub(crate) accepted_loss: Seq,
    pub(crate) clusters: BTreeMap<String, Cluster>,
    /// Deleted clusters with their names, in case they are declared again.
    pub(crate) retired: Vec<(String, Cluster)>,
    pub(crate) fleets: BTreeMap<String, Fleet>,
}

impl State {
    /// Raise this whenever the state's shape or the fold changes: older snapshots are then ignored.
    pub const SHAPE: u32 = 15;

    pub fn apply(&mut self, record: &Record) {
        (self.seq, self.time) = (record.seq, record.time);
        self.apply_to_fleets(record);
        match (&record.event, &record.cluster) {
            (Event::LogCreated { log_id, .. }, _) => self.log_id = log_id.clone(),
            (Event::LogLossAccepted { anchor, .. }, _) => self.accepted_loss = anchor.seq,
            (Event::DaemonStarted { .. } | Event::NotWatched { .. }, _) => {
                (self.watching_since, self.started, self.stopped) = (record.time, record.seq, None);
                self.clusters.values_mut().for_each(|cluster| cluster.disturb_stopwatches(record.time));
            }
            (Event::ClockSetBack { .. }, _) => self.set_clock_back(record.time),
            (Event::ClusterRecognized { deleted, .. }, Some(name)) => {
                self.recognize(name, *deleted, record.seq)
            }
            (Event::DaemonStopped, _) => self.stopped = Some(record.time),
            (Event::ClusterDeclared { .. }, Some(name)) => {
                self.clusters.entry(name.clone()).or_default().apply(record)
            }
            (Event::ClusterDeleted, Some(name)) => self.retire(name, record.seq),
            (_, Some(name)) => _ = self.clusters.get_mut(name).map(|cluster| cluster.apply(record)),
            (_, None) => {}
        }
    }

    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// Since when and why no daemon has been watching. Call it only if none is. `None` if none ever was.
    pub fn absence(&self, last_sign_of_life: Option<Time>) -> Option<(Time, Absence)> {
        let died = (last_sign_of_life.unwrap_or(self.time).max(self.watching_since), Absence::Died);
        (self.watching_since != Time::default())
            .then(|| self.stopped.map_or(died, |stopped| (stopped, Absence::Stopped)))
    }

    pub fn log_id(&self) -> &str {
        &self.log_id
    }

    pub fn cluster_names(&self) -> impl Iterator<Item = &str> {
        self.clusters.keys().map(String::as_str)
    }

    /// Whether the cluster has the hold `DecisionLoop`, and nobody has steered it or restarted the daemon since.
    pub(crate) fn is_looping(&self, cluster: &str) -> bool {
        self.clusters.get(cluster).is_some_and(|cluster| {
            let hold = cluster.holds.get(&Hold::DecisionLoop.key());
            hold.is_some_and(|hold| hold.seq > cluster.last_steered.max(self.started))
        })
    }

    /// Whether an operation has a plan there and has not ended.
    pub fn has_active_operation(&self, cluster: &str) -> bool {
        self.clusters.get(cluster).is_some_and(|cluster| cluster.active().next().is_some())
    }

    pub fn has_node_in_flight(&self, cluster: &str) -> bool {
        self.clusters
            .get(cluster)
            .is_some_and(|cluster| cluster.active().any(|operation| operation.in_flight().next().is_some()))
    }

    /// `None` until both APIs have been seen, and belong together.
    pub fn identity(&self, cluster: &str) -> Option<Identity> {
        let cluster = self.clusters.get(cluster)?;
        Some(Identity { talos: cluster.talos_id.clone()?, kubernetes: cluster.kubernetes_id.clone()? })
    }

    /// The same for one attempt after any restart, and different for any other attempt in any log.
    pub(crate) fn job_name(&self, cluster: &Cluster, id: &StepId) -> String {
        let run = cluster.operations.get(&id.operation).and_then(|operation| operation.run(&id.node));
        let hash =
            sha256_hex([&self.log_id, &id.planned.to_string(), &id.node.0].map(String::as_str).join("/"));
        let operation = &id.operation[..id.operation.floor_char_boundary(22)];
        let stem = [operation, run.map_or("", |run| &run.plan.name)].join("-");
        let mut suffix = [id.step.into(), id.attempt.to_string().as_str(), &hash[..8]].join("-");
        suffix.make_ascii_lowercase();
        bounded_name(&stem, &suffix)
    }

    pub fn spec(&self, cluster: &str) -> Option<&ClusterSpec> {
        self.clusters.get(cluster).map(|cluster| &cluster.spec)
    }
}
