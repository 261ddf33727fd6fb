//! The steps that operations are made of. `step_traits` says what kind of effect each has.

use serde::{Deserialize, Serialize};

use crate::{
    model::{NodeId, Seq},
    spec::{Hook, Hooks},
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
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
    /// Puts back the config or the images that a node had before a change that did not come up.
    Revert,
    /// Reboots a node into the config that `Revert` has staged.
    RevertReboot,
    /// Uncordons driftlog's own node just before it reboots, so that the storage under the log can start there again.
    UncordonEarly,
    /// Done when the kubelet renews its Lease, and a control plane's static pods run their current settings.
    /// A Node stays Ready for most of a minute after its kubelet stops.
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
    /// Saves a snapshot of etcd in the log's folder, before a step that could lose its data.
    SaveEtcd,
    /// Saves a node's config in the log's folder, before the node is wiped.
    SaveConfig,
    /// Erases a control plane's data and reboots it. Its config stays.
    Wipe,
    AwaitEmpty,
    Recover,
    Renew,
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
