//! The steps that operations are made of, and what the step machine must know about each.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    model::{NodeId, Seq},
    spec::{Hook, Hooks},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Step {
    BeforeOperation,
    AfterOperation,
    BeforeNode,
    AfterNode,
    CheckApis,
    CheckManifests,
    /// Asks Talos whether it would take the config, before the node is drained for it.
    DryRun,
    /// Activates a config without saving it, so that Talos undoes it if the node is cut off.
    Try,
    Apply,
    /// Saves a config for the next boot.
    Stage,
    /// Saves the running config again. Only a node that is backed out runs it.
    Unstage,
    /// Done when the kubelet renews its Lease. A Node stays Ready for most of a minute without.
    Heartbeat,
    /// Sets the images of Kubernetes components in the live config.
    Patch,
    Manifests,
    Pull,
    /// Done when etcd is healthy and led by another member, if there is one.
    CheckEtcd,
    Cordon,
    Drain,
    /// Talos 1.13 and later: writes the other boot slot while the node runs.
    Install,
    Reboot,
    /// Talos up to 1.12: install and reboot in one call.
    Upgrade,
    Verify,
    Uncordon,
    Settle,
    /// Boots the other slot. A second call would switch back.
    Rollback,
    /// Keeps a drained node out of service.
    Stay,
    LeaveEtcd,
    Shutdown,
    /// Erases config and data, and boots into maintenance mode.
    Reset,
    DeleteNode,
    /// Gives a machine in maintenance mode its config.
    Join,
    AwaitJoin,
    Defragment,
    BackUpEtcd,
    BackUpConfigs,
    CheckSnapshot,
    /// Refused if workloads keep data on a control plane that is about to be wiped.
    CheckVolumes,
    /// Keeps a snapshot of etcd beside the log, before a step that could lose it.
    SaveEtcd,
    /// Keeps a node's config beside the log, before it is wiped.
    SaveConfig,
    /// Erases a control plane's data and reboots it. Its config stays.
    Wipe,
    AwaitEmpty,
    Recover,
    Renew,
}

impl Step {
    /// As in JSON.
    pub fn name(self) -> String {
        serde_json::to_value(self).unwrap_or_default().as_str().unwrap_or_default().to_owned()
    }

    /// Runs on every node before the first one begins, and takes nothing from the budget.
    pub(crate) fn prepares(self) -> bool {
        matches!(
            self,
            Self::Pull
                | Self::CheckApis
                | Self::CheckManifests
                | Self::BackUpEtcd
                | Self::BackUpConfigs
                | Self::CheckSnapshot
                | Self::CheckVolumes
                | Self::SaveEtcd
                | Self::SaveConfig
                | Self::DryRun
                | Self::Renew
        )
    }

    /// Its effect waits until the Lease names the node and anchors the record that ordered it.
    pub(crate) fn disrupts(self) -> bool {
        matches!(self, Self::CheckEtcd | Self::Cordon | Self::Drain | Self::Manifests | Self::Defragment)
            || self.commits()
            || self.configures()
    }

    /// From its first attempt on, the only way out for the node is forward.
    pub(crate) fn commits(self) -> bool {
        self.installs()
            || self.reboots()
            || matches!(
                self,
                Self::LeaveEtcd
                    | Self::Shutdown
                    | Self::Reset
                    | Self::DeleteNode
                    | Self::Join
                    | Self::Recover
            )
    }

    pub(crate) fn installs(self) -> bool {
        matches!(self, Self::Install | Self::Upgrade)
    }

    pub fn reboots(self) -> bool {
        matches!(self, Self::Reboot | Self::Upgrade | Self::Rollback | Self::Wipe)
    }

    pub fn wipes(self) -> bool {
        matches!(self, Self::Reset | Self::Wipe)
    }

    /// A second call would undo the first.
    pub fn is_unrepeatable(self) -> bool {
        self == Self::Rollback
    }

    /// Takes the machine away, for a while or for good.
    pub fn takes_down(self) -> bool {
        self.reboots() || matches!(self, Self::Shutdown | Self::Reset)
    }

    /// Also runs when a node is backed out.
    pub(crate) fn cleans_up(self) -> bool {
        matches!(self, Self::Unstage | Self::Uncordon | Self::AfterNode | Self::AfterOperation)
    }

    pub fn only_backs_out(self) -> bool {
        self == Self::Unstage
    }

    /// Spares a node that is in service. One that is down has nothing to be spared.
    pub(crate) fn is_courtesy(self) -> bool {
        matches!(
            self,
            Self::DryRun | Self::CheckEtcd | Self::Cordon | Self::Drain | Self::Uncordon | Self::Settle
        ) || self.is_hook()
    }

    /// Changes nothing, and waits for the node to be well.
    pub(crate) fn only_watches(self) -> bool {
        matches!(self, Self::Verify | Self::Heartbeat | Self::Settle)
    }

    pub(crate) fn configures(self) -> bool {
        matches!(self, Self::Try | Self::Apply | Self::Stage | Self::Unstage | Self::Patch)
    }

    pub(crate) fn is_of_the_operation(self) -> bool {
        matches!(self, Self::BeforeOperation | Self::AfterOperation)
    }

    pub(crate) fn is_hook(self) -> bool {
        self.is_of_the_operation() || matches!(self, Self::BeforeNode | Self::AfterNode)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::BeforeOperation | Self::BeforeNode => "before-hook",
            Self::AfterOperation | Self::AfterNode => "after-hook",
            Self::CheckApis => "check APIs",
            Self::CheckManifests => "check manifests",
            Self::Unstage => "unstage config",
            Self::Heartbeat => "await heartbeat",
            Self::Try => "try config",
            Self::Apply => "apply config",
            Self::Stage => "stage config",
            Self::Patch => "set images",
            Self::Manifests => "update manifests",
            Self::Pull => "pull",
            Self::CheckEtcd => "check etcd",
            Self::Cordon => "cordon",
            Self::Drain => "drain",
            Self::Install => "install",
            Self::Reboot => "reboot",
            Self::Upgrade => "install and reboot",
            Self::Verify => "verify",
            Self::Uncordon => "uncordon",
            Self::Settle => "settle",
            Self::Rollback => "roll back",
            Self::Stay => "stay drained",
            Self::LeaveEtcd => "leave etcd",
            Self::Shutdown => "shut down",
            Self::Reset => "wipe and reset",
            Self::DeleteNode => "delete the Node",
            Self::Join => "send its config",
            Self::AwaitJoin => "await the node",
            Self::Defragment => "defragment",
            Self::BackUpEtcd => "back up etcd",
            Self::BackUpConfigs => "back up configs",
            Self::CheckSnapshot => "check the snapshot",
            Self::CheckVolumes => "check for workloads' data",
            Self::SaveEtcd => "save etcd",
            Self::SaveConfig => "save its config",
            Self::DryRun => "dry run",
            Self::Wipe => "wipe EPHEMERAL",
            Self::AwaitEmpty => "await an empty etcd",
            Self::Recover => "restore etcd",
            Self::Renew => "renew credentials",
        })
    }
}

/// One attempt at one step. No two attempts in a cluster's life share an id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepId {
    pub operation: String,
    /// The record that planned the stage, since an operation has several and its name can be used again.
    pub planned: Seq,
    pub node: NodeId,
    pub step: Step,
    pub attempt: u32,
}

impl Hooks {
    /// The hook that `step` runs, if it is a hook's step and that hook is declared.
    pub(crate) fn at(&self, step: Step) -> Option<&Hook> {
        match step {
            Step::BeforeOperation => self.before_operation.as_ref(),
            Step::AfterOperation => self.after_operation.as_ref(),
            Step::BeforeNode => self.before_node.as_ref(),
            Step::AfterNode => self.after_node.as_ref(),
            _ => None,
        }
    }
}
