//! Shuts down or wipes a node that leaves the cluster, and deletes its Node.

use super::{Precondition, Progress, StepContext, context::watching, dispatch::DispatchGuard};
use crate::{
    decide::{
        context::{Decision, KubernetesAction, MachineStage, Report, TalosAction},
        observe::health,
    },
    log::{Failure, Hold, Step, Target},
    model::{Health, Role},
    state::Attempt,
};

impl StepContext<'_> {
    pub fn may_retire(&self, decision: &mut Decision) -> Precondition {
        // A wipe that was asked for and never sent must not be skipped in silence.
        let owes_a_wipe = self.step.wipes() && self.run.attempts_at(self.step) == 0;
        if let Some(hold) = self.still_alive() {
            Precondition::Held(vec![hold])
        } else if self.node.health == Health::Unreachable && !owes_a_wipe {
            Precondition::Skip("the node does not answer")
        } else if self.machine().is_none() {
            Precondition::Held(vec![health::down(self.node)])
        } else if self.run.plan.role == Role::ControlPlane {
            // It has left etcd by now, so quorum no longer depends on it.
            Precondition::GO
        } else {
            self.may_take_down(decision)
        }
    }

    /// The hold for a node that is to be removed as dead, but shows signs of life.
    pub fn still_alive(&self) -> Option<Hold> {
        let was_shut_down = [Step::Shutdown, Step::Reset].iter().any(|step| self.run.attempts_at(*step) > 0);
        if self.machine().is_some() || (was_shut_down && self.step == Step::DeleteNode) {
            return None;
        }
        let node = self.run.plan.name.clone();
        health::sign_of_life(self.view, &node).map(|why| Hold::StillAlive { node, why: why.into() })
    }

    pub fn retire(&self, attempt: &Attempt) -> Progress {
        // A control plane that has left etcd cannot stay, even after a cancel. It then keeps its data.
        let action = if self.step.wipes() && self.operation.cancelled.is_none() {
            let data = self.node.facts.build.talos.data_volumes(&["ETCD", "CRI", "KUBELET", "LOG"]);
            // It is powered off, because its platform could give it its first config again at the next boot.
            TalosAction::Reset { partitions: [vec!["STATE".into()], data].concat(), reboot: false }
        } else {
            TalosAction::Shutdown
        };
        match (self.machine(), self.report(attempt)) {
            (_, Some((_, Report::Failed(why)))) => Progress::Fail(Failure::Failed { why: why.clone() }),
            (None, report) if self.node.health == Health::Unreachable => {
                let was_accepted = matches!(report, Some((_, Report::Done(_))));
                match (self.still_alive().filter(|_| !was_accepted), self.run.plan.wipe_notice()) {
                    (Some(hold), _) => Progress::Held(vec![hold]),
                    (None, Some(notice)) if self.operation.cancelled.is_none() => {
                        Progress::Done(format!("the machine no longer answers. {notice}"))
                    }
                    (None, _) => Progress::Done("the machine no longer answers".into()),
                }
            }
            (Some(machine), _) if machine.boot_id != attempt.boot_id => Progress::Fail(Failure::Failed {
                why: "the node booted again instead of staying down".into(),
            }),
            (Some(machine), report)
                if machine.stage != MachineStage::Leaving
                    && report.is_none_or(|(_, report)| !report.is_final()) =>
            {
                self.call_unless(self.retire_guard(), attempt, action, "sending the request to Talos")
            }
            _ => watching("waiting for the node to stop answering"),
        }
    }

    fn retire_guard(&self) -> DispatchGuard {
        let is_cordoned = || self.view.kubernetes_node(&self.run.plan.name).is_some_and(|node| node.cordoned);
        match (self.why_in_service(), self.run.plan.role) {
            (Some(why), Role::Worker) => DispatchGuard::InService(why),
            // It has left etcd by now, so it cannot start over.
            (Some(_), Role::ControlPlane) if !is_cordoned() && !self.operation.is_repair => {
                DispatchGuard::Refusal(
                    "someone uncordoned it after it had left etcd, so it must be drained by hand",
                )
            }
            _ => DispatchGuard::None,
        }
    }

    pub fn delete_node(&self) -> Progress {
        // The machine was only briefly away when it should have been shut down, so its Node must stay.
        if self.machine().is_some_and(|machine| machine.stage != MachineStage::Leaving) {
            return Progress::BackOut("the machine answers again");
        }
        let node = self.run.plan.name.clone();
        match self.view.kubernetes.map(|kubernetes| kubernetes.nodes.contains_key(&node)) {
            Some(true) => self.ensure(KubernetesAction::DeleteNode { node }, "deleting"),
            // For an identified machine, the step ends when `NodeRemoved` is recorded.
            Some(false) if self.run.plan.target() == Target::Unidentified => {
                Progress::Done("the Node is gone".into())
            }
            Some(false) => watching("the machine still answers"),
            None => watching("Kubernetes does not answer"),
        }
    }
}
