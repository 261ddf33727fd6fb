//! The effects that the state calls for. Handlers run them and decide nothing.
//!
//! A task runs for as long as decisions keep listing it. Any task may be dropped at any moment and
//! run again later, so each looks before it acts.

use serde::{Deserialize, Serialize};

use crate::{Blocker, DeletionStage, LogMark, StepId, Time, Version};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Talos(TalosStep),
    Kubernetes(KubernetesAction),
    /// Removes what the daemon keeps for a deleted cluster outside that cluster.
    CleanUp(DeletionStage),
}

/// One bounded call on one machine. On another machine, in another boot or too late, it does nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TalosStep {
    pub id: StepId,
    pub name: String,
    pub address: String,
    pub boot_id: String,
    pub not_after: Time,
    pub action: TalosAction,
    // The rest is for whoever runs it as a Job.
    #[serde(skip)]
    pub job_name: String,
    #[serde(skip)]
    pub runs_in_its_cluster: bool,
    #[serde(skip)]
    pub keep_off: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TalosAction {
    Pull {
        image: String,
    },
    ForfeitLeadership,
    Install {
        image: String,
        log_mark: LogMark,
    },
    Reboot,
    /// `force` is for two-member etcd, which Talos refuses even when both are healthy.
    Upgrade {
        image: String,
        force: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KubernetesAction {
    /// Leaves a cordon that is already there to its owner.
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
    WriteLease(LeaseWrite),
}

/// A compare-and-swap of the cluster's Lease. It also anchors the log's head.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseWrite {
    /// The resource version to replace, or `None` to create the Lease.
    pub replaces: Option<String>,
    /// `None` releases it.
    pub holder: Option<String>,
    pub nodes: Vec<String>,
}

impl LeaseWrite {
    pub const DURATION: crate::Span = crate::Span::seconds(60);
}

/// What a task says of its step. Where the node can show the result, only the node is believed.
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
}

impl Report {
    /// For a report that comes from outside the process.
    pub fn clipped(mut self) -> Self {
        if let Self::Waiting(text)
        | Self::Done(text)
        | Self::Failed(text)
        | Self::Interrupted(text)
        | Self::Unsettled(text) = &mut self
        {
            *text = crate::clip(text);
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
            | Self::Kubernetes(
                KubernetesAction::Drain { id, .. } | KubernetesAction::AwaitBudgets { id, .. },
            ) => Some(id),
            Self::Kubernetes(_) | Self::CleanUp(_) => None,
        }
    }
}
