//! What an operation does, and how it is scheduled.
//!
//! One kind of document can ask for several things: a NodeOperation reboots, rolls back, adds or removes nodes.
//! [`Action`] tells them apart. The matches here have no default arm, so a new operation does not compile until
//! it has a policy.

use super::{
    ConfigBackupSpec, ConfigRestoreSpec, EtcdAction, EtcdSpec, MaintenanceAction, NodeAction,
    NodeMaintenanceSpec, NodeOperationSpec, OperationSpec, PkiSpec, RollingStrategy, SyncSpec, UpgradeSpec,
};

#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    Upgrade(&'a UpgradeSpec),
    SyncConfig(&'a SyncSpec),
    PatchConfig(&'a NodeMaintenanceSpec),
    RestoreConfig(&'a ConfigRestoreSpec),
    BackUpConfigs(&'a ConfigBackupSpec),
    AddNode(&'a NodeOperationSpec),
    Decommission(&'a NodeOperationSpec),
    Reboot,
    Rollback,
    Drain,
    BackUpEtcd(&'a EtcdSpec),
    RestoreEtcd(&'a EtcdSpec),
    Defragment,
    RenewCredentials(&'a PkiSpec),
    Bundle,
}

/// All that the runner knows about a kind of operation.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub lane: Lane,
    pub staging: Staging,
    pub start: Start,
    pub lease: LeaseNeed,
}

/// Which other operations may run at the same time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    /// Waits in the queue. A cluster runs one such operation at a time.
    Exclusive,
    /// Like `Exclusive`, but nodes that are already down are handled at once, as a repair.
    ExclusiveOrRepair,
    /// Never waits in the queue, because the running operation may be stuck on the fault that this one repairs.
    Repair,
    /// Runs at any time. It is only for plans whose steps all have the effect `Prepares`, as a backup's do.
    Background,
}

/// When the operation's planner is called.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Staging {
    /// Once.
    Single,
    /// Again for the nodes that are left, until there are none.
    Rounds,
    /// After each stage, until it plans no node.
    Sequence,
    /// Like `Sequence`, but the whole path is rehearsed first. If a node changes outside driftlog, the path is
    /// no longer known to be safe, so the operation is superseded.
    Rehearsed,
}

/// How the nodes of a stage begin.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Start {
    /// Control planes one at a time, then workers up to `maxUnavailable`.
    Rolling,
    OneAtATime,
    /// Only for the lane `Repair`, since it ignores quorum and `maxUnavailable`.
    AllAtOnce,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LeaseNeed {
    Always,
    /// A person has confirmed the operation, so it may repair a cluster whose Lease cannot be read.
    WhileKubernetesAnswers,
    Never,
}

impl OperationSpec {
    pub(crate) fn action(&self) -> Action<'_> {
        match self {
            Self::UpgradePolicy(spec) => Action::Upgrade(spec),
            Self::MachineConfigSync(spec) => Action::SyncConfig(spec),
            Self::NodeOperation(spec) => match spec.operation {
                NodeAction::ScaleUp => Action::AddNode(spec),
                NodeAction::Decommission => Action::Decommission(spec),
                NodeAction::Reboot => Action::Reboot,
                NodeAction::Rollback => Action::Rollback,
            },
            Self::NodeMaintenance(spec) => match spec.operation {
                MaintenanceAction::Patch => Action::PatchConfig(spec),
                MaintenanceAction::Drain => Action::Drain,
            },
            Self::EtcdMaintenance(spec) => match spec.operation {
                EtcdAction::Backup => Action::BackUpEtcd(spec),
                EtcdAction::Restore => Action::RestoreEtcd(spec),
                EtcdAction::Defrag => Action::Defragment,
            },
            Self::MachineConfigBackup(spec) => Action::BackUpConfigs(spec),
            Self::MachineConfigRestore(spec) => Action::RestoreConfig(spec),
            Self::PKIRotation(spec) => Action::RenewCredentials(spec),
            Self::MaintenanceBundle(_) => Action::Bundle,
        }
    }

    pub(crate) fn policy(&self) -> Policy {
        use {Lane::*, LeaseNeed::*, Staging::*, Start::*};
        let (lane, staging, start, lease) = match self.action() {
            Action::Upgrade(spec) => match spec.rolling_strategy {
                RollingStrategy::Parallel => (Exclusive, Rehearsed, Rolling, Always),
                RollingStrategy::Sequential => (Exclusive, Rehearsed, OneAtATime, Always),
            },
            Action::SyncConfig(spec) if spec.force_apply => {
                (ExclusiveOrRepair, Rounds, Rolling, WhileKubernetesAnswers)
            }
            Action::SyncConfig(_)
            | Action::PatchConfig(_)
            | Action::RestoreConfig(_)
            | Action::Decommission(_)
            | Action::Reboot
            | Action::Rollback => (ExclusiveOrRepair, Rounds, Rolling, Always),
            Action::AddNode(_) | Action::Bundle => (ExclusiveOrRepair, Sequence, Rolling, Always),
            Action::Drain | Action::Defragment => (Exclusive, Rounds, Rolling, Always),
            // A control plane that was wiped alone would only join the others again.
            Action::RestoreEtcd(_) => (Repair, Sequence, AllAtOnce, WhileKubernetesAnswers),
            Action::BackUpEtcd(_) | Action::BackUpConfigs(_) | Action::RenewCredentials(_) => {
                (Background, Single, OneAtATime, Never)
            }
        };
        Policy { lane, staging, start, lease }
    }

    pub(crate) fn restore(&self) -> Option<&EtcdSpec> {
        if let Action::RestoreEtcd(spec) = self.action() { Some(spec) } else { None }
    }

    /// Whether it adds a node of this name.
    pub(crate) fn adds_node(&self, name: &String) -> bool {
        self.parts()
            .iter()
            .any(|part| matches!(part.action(), Action::AddNode(spec) if spec.target_nodes.contains(name)))
    }

    /// Whether it changes no node, as a backup does.
    pub(crate) fn is_non_disruptive(&self) -> bool {
        self.policy().lane == Lane::Background
    }

    /// Whether it may be what a node that is down needs.
    pub(crate) fn can_repair(&self) -> bool {
        matches!(self.policy().lane, Lane::ExclusiveOrRepair | Lane::Repair)
    }
}
