//! What each step needs before it begins, and which evidence shows that it is done.
//!
//! The two matches here have no default arm, so a new step does not compile until it has both.

mod back_out;
pub mod backup;
mod commit;
mod config;
mod context;
mod deadline;
mod defragment;
mod dispatch;
mod drain;
mod etcd;
mod etcd_restore;
mod hooks;
pub mod join;
mod kubernetes;
mod reboot;
mod remove;
mod renew;
mod revert;
mod verify;

use context::watching;

use super::{Decision, TalosAction};
use crate::{log::Step, model::Health, state::Attempt};

pub use context::{Precondition, Progress, StepContext};

impl StepContext<'_> {
    /// Whether the next attempt at the step may begin.
    pub fn precondition(&self, decision: &mut Decision) -> Precondition {
        match self.step {
            Step::BeforeOperation | Step::AfterOperation | Step::BeforeNode | Step::AfterNode => self
                .view
                .cluster
                .spec
                .hooks
                .at(self.step)
                .map_or(Precondition::Skip("there is no such hook"), |_| Precondition::GO),
            Step::DryRun => self.dry_run_config().err().unwrap_or(Precondition::GO),
            Step::Try | Step::Apply | Step::Stage | Step::Unstage | Step::Patch => {
                self.config_to_send().err().unwrap_or(Precondition::GO)
            }
            Step::Revert => self.may_revert(),
            Step::RevertReboot => self.may_reboot_back(decision),
            Step::UncordonEarly => self.may_uncordon_early(decision),
            Step::Cordon | Step::Drain | Step::Heartbeat if self.node.facts.is_unregistered => {
                Precondition::Skip("the machine has no Kubernetes Node")
            }
            Step::CheckEtcd => self.await_healthy_etcd(),
            Step::Install => self.may_install(decision),
            Step::Reboot => self.may_reboot(decision),
            Step::Upgrade | Step::Rollback => self.may_take_down(decision),
            Step::Settle => self.may_settle(),
            Step::Stay => self.stay_drained(),
            Step::LeaveEtcd => self.may_leave_etcd(decision),
            Step::Shutdown | Step::Reset => self.may_retire(decision),
            Step::DeleteNode => Precondition::go_unless(Vec::from_iter(self.still_alive())),
            Step::Defragment => self.may_defragment(),
            Step::Wipe => self.may_wipe(decision),
            Step::Recover => Precondition::go_unless(self.other_wipes_pending()),
            // These change nothing on a node.
            Step::CheckApis
            | Step::CheckManifests
            | Step::Pull
            | Step::Heartbeat
            | Step::Verify
            | Step::AwaitJoin
            | Step::AwaitEmpty => Precondition::GO,
            Step::BackUpEtcd
            | Step::BackUpConfigs
            | Step::SaveEtcd
            | Step::SaveConfig
            | Step::CheckSnapshot
            | Step::CheckVolumes
            | Step::Renew => Precondition::GO,
            // These take no machine down, so the checks at the start of the node's run are enough.
            Step::Cordon | Step::Drain | Step::Uncordon | Step::Manifests | Step::Join => Precondition::GO,
        }
    }

    /// How the running attempt is doing. `expired` says that its deadline has passed.
    pub fn progress(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        // If a bad config has been replaced in the declaration, waiting for the node to recover on the bad one
        // would only keep the new one from it.
        if self.step.only_watches()
            && (self.node.health == Health::NotReady || !self.holds_planned_config())
            && self.config_is_withdrawn()
        {
            return Progress::BackOut("the declared config has changed");
        }
        match self.step {
            Step::BeforeOperation | Step::AfterOperation | Step::BeforeNode | Step::AfterNode => {
                self.hook(attempt)
            }
            Step::CheckApis | Step::CheckManifests | Step::Manifests => self.through_kubernetes(attempt),
            Step::DryRun => self.dry_run(attempt),
            Step::Try | Step::Apply | Step::Stage | Step::Unstage | Step::Patch => self.configure(attempt),
            Step::Revert => self.revert(attempt),
            Step::RevertReboot => self.reboot_back(attempt, expired),
            Step::Heartbeat => self.heartbeat(attempt, expired),
            Step::Pull => self.pull(attempt),
            Step::CheckEtcd => self.check_etcd(attempt),
            Step::Cordon => self.cordon(),
            Step::Drain => self.drain(attempt, expired),
            Step::Install => self.install(attempt, expired),
            Step::Reboot => {
                self.reboot(attempt, TalosAction::Reboot { mode: self.reboot_mode() }, expired, decision)
            }
            Step::Upgrade => self.upgrade(attempt, expired, decision),
            Step::Verify => self.verify(attempt, expired, decision),
            Step::Uncordon | Step::UncordonEarly => self.uncordon(expired),
            Step::Settle => self.settle(attempt, decision),
            Step::Rollback => self.roll_back(attempt, expired, decision),
            Step::Stay => watching("the node is drained"),
            Step::LeaveEtcd => self.leave_etcd(attempt, decision),
            Step::Shutdown | Step::Reset => self.retire(attempt),
            Step::DeleteNode => self.delete_node(),
            Step::Join | Step::AwaitJoin => self.join(attempt, expired),
            Step::Defragment => self.defragment(attempt),
            Step::BackUpEtcd | Step::BackUpConfigs => self.back_up(attempt),
            Step::SaveEtcd => self.save_etcd(attempt),
            Step::SaveConfig => self.save_config(attempt),
            Step::CheckVolumes => self.check_volumes(attempt),
            Step::CheckSnapshot | Step::Recover => self.recover(attempt),
            Step::Wipe => self.wipe(attempt, expired, decision),
            Step::AwaitEmpty => self.await_empty(attempt),
            Step::Renew => self.renew(attempt),
        }
    }
}
