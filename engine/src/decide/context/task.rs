//! The work that a decision asks for. Handlers run it and decide nothing. A task runs for as long as decisions list
//! it. It may be stopped at any moment and run again later, so it checks the state of things before it acts.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::BackupName;
use crate::{
    config::Config,
    log::{Blocker, DeletionStage, PastOperation, StepId},
    model::{Component, NodeId, Span, Time, Version, clip},
    spec::{ConfigInput, Credential, Hook, RebootMode, Store},
    talos::LogMark,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Talos(TalosStep),
    Kubernetes(KubernetesAction),
    Hook(HookStep),
    Local(LocalStep),
    /// Reads the configs that an operation supplies, and keeps them current in the readings.
    Fetch(ConfigInput),
    /// Deletes the Jobs, Secrets or other objects that the daemon keeps for a deleted cluster.
    CleanUp(DeletionStage),
}

/// One call on one machine. It does nothing if the machine's identity or boot id differs, or after `not_after`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TalosStep {
    pub id: StepId,
    pub name: String,
    pub address: String,
    pub boot_id: String,
    pub not_after: Time,
    pub action: TalosAction,
    /// The call may be sent while the node boots. A repair needs that, since the boot may be what is stuck.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub while_booting: bool,
    #[serde(skip)]
    pub placement: Placement,
}

impl TalosStep {
    /// A config in a Job's spec would expose the cluster's secrets, and applying it could cut off the Job itself.
    pub fn may_run_as_a_job(&self) -> bool {
        use TalosAction::*;
        match self.action {
            Configure { .. } | DryRun { .. } | Revert { .. } => false,
            // A Job needs the Kubernetes API, which may be down until the change has been put back.
            Reboot { .. } => !self.id.step.only_backs_out(),
            Pull { .. }
            | PullComponents { .. }
            | ForfeitLeadership
            | Install { .. }
            | Upgrade { .. }
            | Rollback
            | LeaveEtcd
            | Defragment
            | Shutdown
            | Reset { .. } => true,
        }
    }

    /// Shortens the deadline of a reboot. If the operator dies, nobody can delete its Job, and the Job must not
    /// reboot the node long after that was judged safe.
    pub fn for_a_job_made_at(&self, now: Time) -> Self {
        let soon = self.not_after.min(now + Span::seconds(120));
        Self { not_after: if self.id.step.takes_down() { soon } else { self.not_after }, ..self.clone() }
    }
}

/// A step that the daemon always runs itself, because it handles secrets or has no one machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalStep {
    pub id: StepId,
    pub not_after: Time,
    pub action: LocalAction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LocalAction {
    /// From the first of these addresses that gives a snapshot.
    BackUpEtcd {
        to: BackupPlace,
        members: Vec<String>,
    },
    /// Each node's address by its name.
    BackUpConfigs {
        to: BackupPlace,
        nodes: BTreeMap<String, String>,
    },
    /// Saves into the log's folder. Unless it is `required`, it succeeds even if no member gives a snapshot.
    SaveEtcd {
        to: BackupName,
        members: Vec<String>,
        required: bool,
    },
    /// Saves into the log's folder.
    SaveConfig {
        to: BackupName,
        node: String,
        address: String,
    },
    /// Refused if workloads keep data on any of these nodes, given by name with their addresses.
    CheckVolumes {
        nodes: BTreeMap<String, String>,
    },
    CheckSnapshot {
        store: Store,
        name: String,
    },
    /// Does nothing unless that machine's etcd waits for data.
    Recover {
        store: Store,
        name: String,
        address: String,
    },
    RemoveMember {
        peer: String,
        member: u64,
    },
    Join {
        address: std::net::IpAddr,
        fingerprint: Option<String>,
        /// The machine's certificate is not checked.
        insecure: bool,
        config: Payload,
    },
    Renew {
        credentials: Vec<Credential>,
        valid_for: Span,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupPlace {
    pub store: Store,
    pub name: BackupName,
}

/// The name of a step's Job, and the nodes that the Job must not run on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Placement {
    pub job_name: String,
    pub runs_in_its_cluster: bool,
    pub keep_off: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HookStep {
    pub id: StepId,
    pub hook: Hook,
    pub env: Vec<(&'static str, String)>,
    pub placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApplyMode {
    NoReboot,
    Staged,
    /// The node must still answer, over a new connection, `dwell` after it took the config.
    Try {
        timeout: Span,
        dwell: Span,
    },
}

/// A config to send to a node. It is ignored when tasks are compared, and is never printed.
#[derive(Clone, Debug)]
pub struct Payload(pub Arc<Config>);

impl Ord for Payload {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl PartialOrd for Payload {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Payload {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Payload {}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TalosAction {
    Pull {
        image: String,
    },
    PullComponents {
        images: BTreeMap<Component, String>,
    },
    /// It sends nothing unless the live config still has the hash `replaces`. No Job can carry it.
    #[serde(skip)]
    Configure {
        mode: ApplyMode,
        replaces: String,
        force: bool,
        config: Payload,
        /// The config that it replaces, to be kept on disk for `Revert` before anything is sent.
        previous: Option<Payload>,
    },
    /// Like `Configure`, with the kept config that has the hash `to`.
    #[serde(skip)]
    Revert {
        mode: ApplyMode,
        replaces: String,
        to: String,
    },
    /// It changes nothing, and leaves a pending try alone.
    #[serde(skip)]
    DryRun {
        config: Payload,
    },
    ForfeitLeadership,
    Install {
        image: String,
        log_mark: LogMark,
    },
    Reboot {
        mode: RebootMode,
    },
    Rollback,
    LeaveEtcd,
    Defragment,
    Shutdown,
    /// Wipes the partitions, then reboots or powers off. Talos is told not to drain the node itself.
    Reset {
        partitions: Vec<String>,
        reboot: bool,
    },
    /// `force` is for two-member etcd, which Talos refuses even when both are healthy.
    Upgrade {
        image: String,
        force: bool,
        mode: RebootMode,
        stage: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KubernetesAction {
    /// If the node is already cordoned, that cordon is not marked as driftlog's.
    Cordon {
        node: String,
    },
    /// Lifts only driftlog's own cordon.
    Uncordon {
        node: String,
    },
    Drain {
        id: StepId,
        node: String,
        evict_unowned: bool,
        /// Nothing is evicted while a disruption budget refuses.
        budgets_first: bool,
        /// How long to wait for an attached volume that none of the evicted pods used.
        stale_volume_after: Span,
    },
    /// Read-only. Done once the node has no pod that a drain would delete for good.
    AwaitOwnedPods {
        id: StepId,
        node: String,
    },
    NoteInstall {
        node: String,
        machine: NodeId,
        version: Version,
    },
    /// Read-only. Done once no disruption budget would refuse to evict a pod of the node.
    AwaitBudgets {
        id: StepId,
        node: String,
    },
    NoteFallbacks {
        node: String,
        versions: Vec<Version>,
    },
    /// Read-only. Refused if an API that `version` removes is in use.
    CheckApis {
        id: StepId,
        version: Version,
    },
    /// Read-only. Refused unless the node at `address` renders every one of `names`.
    CheckManifests {
        id: StepId,
        address: String,
        names: Vec<String>,
    },
    /// Read-only. Done when the node's Lease is renewed after this has begun. With the address of a control
    /// plane, its static pods must also run what Talos has rendered, and stay ready from one renewal to the next.
    AwaitHeartbeat {
        id: StepId,
        node: String,
        control_plane: Option<String>,
    },
    /// Moves kube-proxy and CoreDNS to the images that the node at `address` renders, and applies the
    /// manifests named in `whole`. It deletes nothing.
    SyncManifests {
        id: StepId,
        address: String,
        version: Version,
        whole: Vec<String>,
    },
    DeleteNode {
        node: String,
    },
    WriteLease(LeaseWrite),
}

/// A compare-and-swap of the cluster's Lease. It also writes the log's newest record into the Lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseWrite {
    /// The resource version to replace, or `None` to create the Lease.
    pub replaces: Option<String>,
    /// `None` releases it.
    pub holder: Option<String>,
    pub nodes: Vec<String>,
    pub past: Vec<PastOperation>,
}

impl LeaseWrite {
    pub const DURATION: Span = Span::seconds(60);
}

/// What a task reports about its step. Where a reading can show the result, the reading decides.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", content = "detail", rename_all = "camelCase")]
pub enum Report {
    /// Still at work, and held up by these.
    Blocked(Vec<Blocker>),
    /// Still at work, and this is what it waits for.
    Waiting(String),
    Done(String),
    /// It certainly had no lasting effect.
    Failed(String),
    /// It was cut off. Another attempt can find out how far it got.
    Interrupted(String),
    /// The node itself cannot tell whether an install took place.
    Unsettled(String),
    /// It had no lasting effect, and trying again would not help.
    Refused(String),
    /// It did nothing, because the clock is past the time that its task allowed.
    Expired,
}

impl Report {
    /// Limits the length of the text, for a report that comes from a Job.
    pub fn clipped(mut self) -> Self {
        if let Self::Waiting(text)
        | Self::Done(text)
        | Self::Failed(text)
        | Self::Interrupted(text)
        | Self::Refused(text)
        | Self::Unsettled(text) = &mut self
        {
            *text = clip(text);
        }
        self
    }

    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Blocked(_) | Self::Waiting(_))
    }
}

impl Task {
    /// The step whose report this task gives.
    pub fn step(&self) -> Option<&StepId> {
        match self {
            Self::Talos(TalosStep { id, .. })
            | Self::Hook(HookStep { id, .. })
            | Self::Local(LocalStep { id, .. })
            | Self::Kubernetes(
                KubernetesAction::Drain { id, .. }
                | KubernetesAction::AwaitBudgets { id, .. }
                | KubernetesAction::AwaitOwnedPods { id, .. }
                | KubernetesAction::CheckApis { id, .. }
                | KubernetesAction::CheckManifests { id, .. }
                | KubernetesAction::AwaitHeartbeat { id, .. }
                | KubernetesAction::SyncManifests { id, .. },
            ) => Some(id),
            Self::Kubernetes(_) | Self::CleanUp(_) | Self::Fetch(_) => None,
        }
    }
}

impl TalosAction {
    /// The installer image that the node pulls for it.
    pub fn installer_image(&self) -> Option<&str> {
        if let Self::Pull { image, .. } | Self::Install { image, .. } | Self::Upgrade { image, .. } = self {
            Some(image)
        } else {
            None
        }
    }
}
