//! What the runner and the fold must know about each step, as one table.
//!
//! The table has no default row, so a new step does not compile until someone has said how dangerous it is.

use std::fmt;

use super::Step;

struct Traits {
    /// The step's name in messages.
    label: &'static str,
    effect: Effect,
    power: Power,
    in_repair: InRepair,
    on_back_out: OnBackOut,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Changes no node. It runs for every node before the first one begins, outside the disruption budget.
    Prepares,
    /// Changes nothing, and waits for the node to be healthy.
    Watches,
    /// Finishes what an earlier step began, and cannot disturb a workload.
    Completes,
    /// Leaves the node to a person.
    HandsOver,
    OperationHook,
    NodeHook,
    /// Can disturb workloads, so it needs the Lease. The node can still be backed out afterwards.
    Disrupts,
    /// Like `Disrupts`, by sending a machine config.
    Configures,
    /// Cannot be undone. From its first attempt on, the node can only go forward.
    Commits,
    /// Like `Commits`, by writing the other boot slot.
    Installs,
    /// Like `Commits`, by erasing data.
    Wipes,
    /// Like `Commits`, and a second call would undo the first, so it is never sent twice.
    Toggles,
}

/// What happens to the machine.
#[derive(Clone, Copy, PartialEq)]
enum Power {
    StaysUp,
    /// It stays up, but its etcd member stops answering, so the Kubernetes API may too.
    PausesEtcd,
    Reboots,
    /// It goes down and is not expected back.
    Leaves,
}

/// A step that only protects a node in service is skipped in a repair, where the node is already down.
#[derive(Clone, Copy, PartialEq)]
enum InRepair {
    Run,
    Skip,
}

/// Whether the step runs when a node is backed out, which means put back into service without finishing.
#[derive(Clone, Copy, PartialEq)]
enum OnBackOut {
    Skip,
    Run,
    RunOnlyThen,
}

impl Step {
    fn traits(self) -> Traits {
        use {Effect::*, Power::*};
        let (label, effect, power, in_repair, on_back_out) = match self {
            Self::BeforeOperation => ("before-hook", OperationHook, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::AfterOperation => ("after-hook", OperationHook, StaysUp, InRepair::Skip, OnBackOut::Run),
            Self::BeforeNode => ("before-hook", NodeHook, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::AfterNode => ("after-hook", NodeHook, StaysUp, InRepair::Skip, OnBackOut::Run),
            Self::CheckApis => ("check APIs", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::CheckManifests => ("check manifests", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::DryRun => ("dry run", Prepares, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::Try => ("try config", Configures, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Apply => ("apply config", Configures, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Stage => ("stage config", Configures, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Unstage => ("unstage config", Configures, StaysUp, InRepair::Run, OnBackOut::RunOnlyThen),
            Self::Revert => ("revert config", Configures, StaysUp, InRepair::Skip, OnBackOut::RunOnlyThen),
            Self::RevertReboot => {
                ("reboot to revert", Commits, Reboots, InRepair::Skip, OnBackOut::RunOnlyThen)
            }
            Self::UncordonEarly => {
                ("uncordon for driftlog's volume", Disrupts, StaysUp, InRepair::Skip, OnBackOut::Skip)
            }
            Self::Heartbeat => ("await heartbeat", Watches, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Patch => ("set images", Configures, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Manifests => ("update manifests", Disrupts, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Pull => ("pull", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::CheckEtcd => ("check etcd", Disrupts, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::Cordon => ("cordon", Disrupts, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::Drain => ("drain", Disrupts, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::Install => ("install", Installs, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Reboot => ("reboot", Commits, Reboots, InRepair::Run, OnBackOut::Skip),
            Self::Upgrade => ("install and reboot", Installs, Reboots, InRepair::Run, OnBackOut::Skip),
            Self::Verify => ("verify", Watches, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Uncordon => ("uncordon", Completes, StaysUp, InRepair::Skip, OnBackOut::Run),
            Self::Settle => ("settle", Watches, StaysUp, InRepair::Skip, OnBackOut::Skip),
            Self::Rollback => ("roll back", Toggles, Reboots, InRepair::Run, OnBackOut::Skip),
            Self::Stay => ("stay drained", HandsOver, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::LeaveEtcd => ("leave etcd", Commits, PausesEtcd, InRepair::Run, OnBackOut::Skip),
            Self::Shutdown => ("shut down", Commits, Leaves, InRepair::Run, OnBackOut::Skip),
            Self::Reset => ("wipe and reset", Wipes, Leaves, InRepair::Run, OnBackOut::Skip),
            Self::DeleteNode => ("delete the Node", Commits, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Join => ("send its config", Commits, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::AwaitJoin => ("await the node", Completes, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Defragment => ("defragment", Disrupts, PausesEtcd, InRepair::Run, OnBackOut::Skip),
            Self::BackUpEtcd => ("back up etcd", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::BackUpConfigs => ("back up configs", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::CheckSnapshot => ("check the snapshot", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::CheckVolumes => {
                ("check for workloads' data", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip)
            }
            Self::SaveEtcd => ("save etcd", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::SaveConfig => ("save its config", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Wipe => ("wipe EPHEMERAL", Wipes, Reboots, InRepair::Run, OnBackOut::Skip),
            Self::AwaitEmpty => ("await an empty etcd", Completes, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Recover => ("restore etcd", Commits, StaysUp, InRepair::Run, OnBackOut::Skip),
            Self::Renew => ("renew credentials", Prepares, StaysUp, InRepair::Run, OnBackOut::Skip),
        };
        Traits { label, effect, power, in_repair, on_back_out }
    }

    /// The step's name in JSON.
    pub fn name(self) -> String {
        <&str>::from(self).to_owned()
    }

    /// Whether its call must wait until the Lease names the node and the record that ordered the step.
    pub(crate) fn disrupts(self) -> bool {
        matches!(self.traits().effect, Effect::Disrupts | Effect::Configures) || self.commits()
    }

    pub(crate) fn commits(self) -> bool {
        matches!(self.traits().effect, Effect::Commits | Effect::Installs | Effect::Wipes | Effect::Toggles)
    }

    pub(crate) fn prepares(self) -> bool {
        self.traits().effect == Effect::Prepares
    }

    pub(crate) fn only_watches(self) -> bool {
        self.traits().effect == Effect::Watches
    }

    pub(crate) fn hands_over(self) -> bool {
        self.traits().effect == Effect::HandsOver
    }

    pub(crate) fn configures(self) -> bool {
        self.traits().effect == Effect::Configures
    }

    pub(crate) fn installs(self) -> bool {
        self.traits().effect == Effect::Installs
    }

    pub fn wipes(self) -> bool {
        self.traits().effect == Effect::Wipes
    }

    pub fn is_unrepeatable(self) -> bool {
        self.traits().effect == Effect::Toggles
    }

    pub(crate) fn is_operation_hook(self) -> bool {
        self.traits().effect == Effect::OperationHook
    }

    pub(crate) fn is_hook(self) -> bool {
        matches!(self.traits().effect, Effect::OperationHook | Effect::NodeHook)
    }

    pub fn reboots(self) -> bool {
        self.traits().power == Power::Reboots
    }

    pub fn takes_down(self) -> bool {
        matches!(self.traits().power, Power::Reboots | Power::Leaves)
    }

    pub(crate) fn interrupts_etcd(self) -> bool {
        self.traits().power != Power::StaysUp
    }

    pub(crate) fn runs_in_repair(self) -> bool {
        self.traits().in_repair == InRepair::Run
    }

    pub(crate) fn cleans_up(self) -> bool {
        self.traits().on_back_out != OnBackOut::Skip
    }

    pub fn only_backs_out(self) -> bool {
        self.traits().on_back_out == OnBackOut::RunOnlyThen
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.traits().label)
    }
}
