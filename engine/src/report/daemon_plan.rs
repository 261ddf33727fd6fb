//! The plan that a running daemon makes when it is asked. It is made afresh, as `plan` makes one from files, so what
//! only the log knows is added here.

use std::collections::BTreeMap;

use super::{ClusterStatus, Phase, WaitKind};
use crate::{
    config::OwnedValues, decide::Preview, log::Hold, model::NodeId, spec::Declaration, state::State,
};

impl State {
    /// The cluster's spec, with the operations that people have asked for and that are not over. The error is a hold
    /// under which the machines may be another cluster's, so that nothing about them may be shown.
    pub fn declaration_to_plan(&self, name: &str) -> Option<Result<Declaration, Box<Hold>>> {
        let cluster = self.clusters.get(name)?;
        let is_foreign =
            |hold: &&Hold| matches!(hold, Hold::WrongCluster { .. } | Hold::DeclaredTwice { .. });
        if let Some(hold) = cluster.holds.values().map(|held| &held.hold).find(is_foreign) {
            return Some(Err(hold.clone().into()));
        }
        let asked = cluster.operations.values().filter(|open| open.has_work() && open.by.is_some());
        let operations = asked.map(|open| (open.name.clone(), open.request.clone())).collect();
        Some(Ok(Declaration { spec: cluster.spec.clone(), operations }))
    }

    /// The values that the daemon has set on each node.
    pub fn owned_values(&self, name: &str) -> BTreeMap<NodeId, OwnedValues> {
        let nodes = self.clusters.get(name).into_iter().flat_map(|cluster| &cluster.nodes);
        nodes.map(|(id, node)| (id.clone(), node.owned.clone())).collect()
    }
}

impl Preview {
    /// `status` is the daemon's own.
    pub fn add_status(&mut self, status: &ClusterStatus) {
        self.estimate(&status.typical_times);
        self.add_running_work(status);
        let pause = (status.paused && !self.stages.is_empty())
            .then_some(Hold::Paused { by_spec: status.paused_by_spec });
        let held = status.holds.iter().map(|held| held.hold.clone()).filter(|hold| !hold.is_routine());
        for hold in held.chain(pause) {
            if self.holds.iter().all(|known| known.key() != hold.key()) {
                self.holds.push(hold);
            }
        }
        let is_a_hold = |reason: &str| self.holds.iter().any(|hold| hold.reason() == reason);
        let stops = status
            .summary
            .waits
            .iter()
            .filter(|wait| wait.kind == WaitKind::Stop && !is_a_hold(&wait.reason));
        self.stops = stops.map(|stop| format!("{}. {}", stop.message, stop.remedy)).collect();
    }

    /// For a plan from files, which knows nothing of the orders that a running daemon has been given.
    pub fn add_orders(&mut self, status: &ClusterStatus) {
        if status.pause.is_some()
            && !self.stages.is_empty()
            && !self.holds.iter().any(|hold| matches!(hold, Hold::Paused { .. }))
        {
            self.holds.push(Hold::Paused { by_spec: false });
        }
        // An edit in these files may end such a wait, so the plan must not promise it.
        let waits = status
            .holds
            .iter()
            .filter(|held| matches!(held.hold, Hold::AfterCanary { .. } | Hold::Cancelled));
        self.notes.extend(waits.map(|held| format!("the running daemon waits: {}", held.message)));
    }

    /// `status` is that of a daemon which is running on this cluster.
    pub fn add_running_work(&mut self, status: &ClusterStatus) {
        // Seen from outside, the daemon's own Lease is that of another driftlog. The status has any real one.
        let is_about_the_lease = |hold: &Hold| matches!(hold, Hold::Fenced { .. } | Hold::HolderGone { .. });
        self.holds.retain(|hold| !is_about_the_lease(hold));
        self.holds.extend(status.holds.iter().map(|held| held.hold.clone()).filter(is_about_the_lease));
        let running = status.operations.iter().filter(|(_, open)| open.phase == Phase::Running);
        self.notes.extend(
            running.map(|(name, _)| format!("{name} has begun. `driftlog status` shows how far it is")),
        );
    }
}
