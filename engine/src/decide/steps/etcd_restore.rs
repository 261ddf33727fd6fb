//! Wipes the control planes, and starts etcd again from a snapshot.

use super::{Precondition, Progress, StepContext, context::watching};
use crate::{
    decide::context::{Decision, LocalAction, Machine, TalosAction},
    log::{Hold, Step},
    model::Role,
    state::Attempt,
};

/// If a wiped node gets data again this often, it is joining a member that driftlog does not know.
const MOST_WIPES: u32 = 3;

impl StepContext<'_> {
    pub fn check_volumes(&self, attempt: &Attempt) -> Progress {
        let lost = self.operation.part_spec.target_nodes();
        let nodes =
            self.addresses_of(|facts| facts.role == Role::ControlPlane && !lost.contains(&facts.name));
        self.run_locally(attempt, LocalAction::CheckVolumes { nodes }, "looking for volumes")
    }

    pub fn may_wipe(&self, decision: &mut Decision) -> Precondition {
        if self.machine().is_some_and(Machine::etcd_awaits_data) {
            return Precondition::Skip("the node's etcd is already empty");
        }
        self.may_take_down(decision)
    }

    pub fn wipe(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        let partitions = self.node.facts.build.talos.data_volumes(&["ETCD"]);
        self.reboot(attempt, TalosAction::Reset { partitions, reboot: true }, expired, decision)
    }

    pub fn await_empty(&self, attempt: &Attempt) -> Progress {
        let Some(seen) = self.view.seen(&self.run.plan.node).filter(|seen| seen.sample.at >= attempt.started)
        else {
            return watching("reading the state of its etcd");
        };
        let has_begun_again = self.operation.runs.iter().any(|run| run.attempts_at(Step::Recover) > 0);
        match seen.machine.etcd_service.as_str() {
            "Preparing" => Progress::Done("the node's etcd is empty, and waits for the restore".into()),
            "Running" if has_begun_again => Progress::Done("the node has joined the restored etcd".into()),
            "Running" if self.run.attempts_at(Step::Wipe) >= MOST_WIPES => {
                self.refused("the node keeps joining an etcd member that has not been wiped")
            }
            "Running" => Progress::BackOut("the node joined an etcd member that was not wiped yet"),
            state => watching(format!("the node's etcd service is `{state}`")),
        }
    }

    /// Holds the restore until every other member is empty. One that kept its data would go on as a second cluster.
    pub fn other_wipes_pending(&self) -> Vec<Hold> {
        let is_empty = |id| self.view.machine(id).is_some_and(|machine| machine.etcd_awaits_data());
        let others =
            self.operation.runs.iter().filter(|run| run.plan.node != self.run.plan.node && !run.is_over());
        let unready = others.filter(|run| {
            !run.has_reached(Step::Verify)
                || (self.run.attempts_at(Step::Recover) == 0 && !is_empty(&run.plan.node))
        });
        unready
            .map(|run| Hold::EtcdUnhealthy {
                node: run.plan.name.clone(),
                why: "this member has not been wiped yet".into(),
            })
            .collect()
    }

    pub fn recover(&self, attempt: &Attempt) -> Progress {
        let restore = self.operation.part_spec.restore();
        let Some((store, name)) = restore.and_then(|spec| spec.source.clone().zip(spec.backup.clone()))
        else {
            return self.refused("the operation's plan does not have this step");
        };
        if self.step == Step::CheckSnapshot {
            return self.run_locally(attempt, LocalAction::CheckSnapshot { store, name }, "reading it");
        }
        if self.etcd().is_some() {
            return Progress::Done(format!("etcd runs on {name}"));
        }
        if self.machine().is_some_and(|machine| machine.etcd_service == "Failed") {
            return self.refused("etcd does not start on the snapshot; read the log of its etcd service, and restore again from the start");
        }
        let action = LocalAction::Recover { store, name, address: self.node.facts.address.clone() };
        self.run_locally(attempt, action, "uploading the snapshot").then_watch("waiting for etcd to start")
    }
}
