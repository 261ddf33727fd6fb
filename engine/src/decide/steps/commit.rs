//! The precondition of the steps that install, reboot or remove a node.

use super::{Precondition, StepContext};
use crate::decide::guards::takedown;
use crate::{
    decide::{context::Decision, guards::repair},
    log::{Hold, Step},
    model::Seq,
    state::Install,
};

impl StepContext<'_> {
    pub fn may_take_down(&self, decision: &mut Decision) -> Precondition {
        if self.step.reboots() && self.has_rebooted() {
            Precondition::Skip("the node has already rebooted")
        } else if self.earlier_install().is_some_and(|install| install.boot_id != self.node.facts.boot_id) {
            Precondition::Skip("the node has rebooted since the install")
        } else if let Some(why) = self.why_in_service() {
            Precondition::BackOut(why)
        } else {
            Precondition::go_unless(self.takedown_holds(self.run.since, decision))
        }
    }

    /// An install that may have taken place on a node whose plan has one.
    pub fn earlier_install(&self) -> Option<&Install> {
        self.run.plan.install.as_ref().and(self.node.install.as_ref())
    }

    pub fn takedown_holds(&self, after: Seq, decision: &mut Decision) -> Vec<Hold> {
        if self.step == Step::Wipe {
            return Vec::new();
        }
        let holds =
            if self.operation.is_repair { takedown::holds_in_a_repair } else { takedown::holds_in_a_roll };
        holds(self.view, self.run, after, decision)
    }

    /// Why the node may have pods that a reboot would hit.
    pub fn why_in_service(&self) -> Option<&'static str> {
        match self.operation.is_repair {
            _ if self.step == Step::Wipe => None,
            true => repair::is_ready(self.view, &self.run.plan.node)
                .then_some("the node is ready again, so it must be drained first"),
            // driftlog itself has left it uncordoned, for the sake of its own storage.
            false if !self.run.plan.drains() || self.has_uncordoned_early() => None,
            false => self.was_uncordoned().then_some("someone uncordoned it, so it must be drained again"),
        }
    }
}
