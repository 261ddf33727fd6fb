//! What the log holds. Stored events must stay readable for good: add to them, never change them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AccessFacts, Anchor, Checkpoint, Drift, Failure, Hold, Membership, NodePlan, Order, OrderDetails,
    Outcome, Outline, PastOperation, Problem, SpecChange, StageId, Step, Warning,
};
use crate::{
    config::{Change, OwnedValues},
    model::{Build, Concern, Health, NodeFacts, NodeId, Role, Seq, Time, Version},
    spec::{ClusterSpec, DriftKind, FleetSpec, OperationSpec},
    talos::LogMark,
};

/// An event that is yet to be recorded.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    pub cause: Option<Seq>,
    pub event: Event,
}

impl Event {
    pub fn because(self, cause: impl Into<Option<Seq>>) -> Proposal {
        Proposal { cause: cause.into(), event: self }
    }

    /// Its `type` in the log.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// Every `type`.
    pub const KINDS: &[&str] = <Self as strum::VariantNames>::VARIANTS;

    /// A change that driftlog did not make.
    pub fn is_outside(&self) -> bool {
        matches!(self, Self::NodeObserved { outside: true, .. } | Self::ConfigObserved { outside: true, .. })
    }

    pub fn operation(&self) -> Option<&str> {
        match self {
            Self::OperationCreated { operation, .. }
            | Self::OperationPlanned { operation, .. }
            | Self::OperationWithdrawn { operation }
            | Self::OperationResumed { operation, .. }
            | Self::OperationAlreadyRan { operation, .. }
            | Self::OperationFinished { operation, .. }
            | Self::OperationDeleted { operation } => Some(operation),
            Self::OrderGiven { details, .. } => details.operation.as_deref(),
            _ => self.subject()?.0,
        }
    }

    pub(crate) fn signal(&self) -> Option<&str> {
        match self {
            Self::DriftDetected { signal, .. }
            | Self::DriftChanged { signal, .. }
            | Self::DriftConfirmed { signal }
            | Self::SignalDeleted { signal } => Some(signal),
            _ => None,
        }
    }

    pub(crate) fn hold(&self) -> Option<&Hold> {
        match self {
            Self::HoldStarted { hold } | Self::HoldOverdue { hold } | Self::HoldEnded { hold } => Some(hold),
            _ => None,
        }
    }

    pub fn is_bad_news(&self) -> bool {
        matches!(
            self,
            Self::HumanInterventionRequired { .. }
                | Self::NodeFellBack { .. }
                | Self::OrderRefused { .. }
                | Self::StepFailed { .. }
                | Self::HoldStarted { .. }
                | Self::HoldOverdue { .. }
                | Self::NodeRolledBack { .. }
        ) || matches!(self, Self::WarningsChanged { warnings } if !warnings.is_empty())
            || matches!(self, Self::ConfigDeclared { lost, removed_sources, .. } if !lost.is_empty() || !removed_sources.is_empty())
            || matches!(self, Self::NodeConcernsChanged { concerns, .. } if !concerns.is_empty())
            || matches!(self, Self::AccessObserved { access } if access.warnings().next().is_some())
    }

    /// The node that the event is about, with the operation that has it, if any.
    pub fn subject(&self) -> Option<(Option<&str>, &NodeId)> {
        match self {
            Self::NodeObserved { node, .. }
            | Self::NodeHealthChanged { node, .. }
            | Self::NodeRemoved { node }
            | Self::NodeConcernsChanged { node, .. }
            | Self::ConfigObserved { node, .. }
            | Self::ConfigOwnershipChanged { node, .. }
            | Self::NodeFellBack { node, .. }
            | Self::FallbackCleared { node, .. }
            | Self::NodeRolledBack { node, .. }
            | Self::InstallConfirmed { node }
            | Self::StrayCordonFound { node }
            | Self::StrayCordonLifted { node }
            | Self::InterventionObsolete { node } => Some((None, node)),
            Self::NodeStarted { operation, node }
            | Self::NodeBackingOut { operation, node, .. }
            | Self::NodeBackedOut { operation, node }
            | Self::NodeSetAside { operation, node }
            | Self::NodeSkipped { operation, node, .. }
            | Self::NodeFinished { operation, node }
            | Self::StepStarted { operation, node, .. }
            | Self::StepSucceeded { operation, node, .. }
            | Self::StepSkipped { operation, node, .. }
            | Self::StepPostponed { operation, node, .. }
            | Self::StepFailed { operation, node, .. } => Some((Some(operation), node)),
            Self::HumanInterventionRequired { operation, node, .. } => Some((operation.as_deref(), node)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Event {
    LogCreated {
        format: u32,
        log_id: String,
    },
    /// A person chose to go on with a log that lacks records which its anchor file names.
    LogLossAccepted {
        anchor: Anchor,
        by: String,
    },
    DaemonStarted {
        version: String,
    },
    DaemonStopped,
    /// Nothing was seen from `since` until this record.
    NotWatched {
        since: Time,
        why: Absence,
    },
    /// The clock now reads earlier than it did at the record before. Every timer starts again.
    ClockSetBack {
        from: Time,
    },

    ClusterDeclared {
        spec: Box<ClusterSpec>,
        by: String,
        /// The Git revision that it came from, if that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        revision: Option<String>,
        /// From the declaration before, if there was one.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<SpecChange>,
    },
    ClusterPinned {
        talos_id: String,
        talos_name: String,
    },
    KubernetesPinned {
        kubernetes_id: String,
    },
    /// It is the cluster that was deleted under the name `former` by the record `deleted`, and keeps all
    /// that was known about it.
    ClusterRecognized {
        former: String,
        deleted: Seq,
    },
    /// Operations that the cluster's Lease tells of, and this log did not know.
    OperationsRecalled {
        operations: Vec<PastOperation>,
    },
    WarningsChanged {
        warnings: Vec<Warning>,
    },
    ClusterDeleting {
        stage: DeletionStage,
        left_behind: Vec<String>,
    },
    ClusterDeleted,

    RolloutDeclared {
        rollout: String,
        spec: Box<FleetSpec>,
        by: String,
    },
    RolloutDeleted {
        rollout: String,
    },
    StandingChanged {
        rollout: String,
        #[serde(flatten)]
        membership: Box<Membership>,
    },
    RolloutLeft {
        rollout: String,
    },

    OrderGiven {
        order: Order,
        by: String,
        /// Set if the order can arrive twice, as an annotation can. The second arrival is then ignored.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        id: Option<String>,
        #[serde(flatten)]
        details: OrderDetails,
    },
    /// An order by annotation had nothing to act on. A command would have printed `why`.
    OrderRefused {
        order: Order,
        by: String,
        id: String,
        why: String,
    },
    HoldStarted {
        hold: Hold,
    },
    HoldOverdue {
        hold: Hold,
    },
    HoldEnded {
        hold: Hold,
    },

    NodeObserved {
        node: NodeId,
        facts: NodeFacts,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        outside: bool,
    },
    /// `saved_hash` is empty if it is not known. `reboot_pending` has the paths that await a boot.
    ConfigObserved {
        node: NodeId,
        hash: String,
        saved_hash: String,
        trying: bool,
        reboot_pending: Vec<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        outside: bool,
        /// From the config that it ran before, if the daemon saw that one.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        changes: Vec<Change>,
        /// From the config that it runs to the one that is staged for its next boot.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        staged: Vec<Change>,
    },
    /// Which values driftlog has set on a node that has patches and no base. Both fields have keyed hashes of places.
    ConfigOwnershipChanged {
        node: NodeId,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        changed: OwnedValues,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        released: Vec<String>,
    },
    /// A hash over all of the cluster's declared configs, or `None` once it has none.
    ConfigDeclared {
        hash: Option<String>,
        #[serde(default)]
        by: String,
        /// Each file's documents, such as `worker-1: UserVolumeConfig/data`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        documents: Vec<String>,
        /// The documents that the declaration before had, and this one lacks.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        lost: Vec<String>,
        /// The files or objects that went away while the daemon ran.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        removed_sources: Vec<String>,
        /// The Git revision that they came from, if that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        revision: Option<String>,
    },
    NodeHealthChanged {
        node: NodeId,
        health: Health,
        why: String,
    },
    /// All that is wrong with a node besides its readiness.
    NodeConcernsChanged {
        node: NodeId,
        concerns: BTreeMap<Concern, String>,
    },
    AccessObserved {
        access: AccessFacts,
    },
    NodeRemoved {
        node: NodeId,
    },
    /// Kubernetes Nodes whose machines have never answered.
    UnidentifiedNodesChanged {
        names: BTreeMap<String, Role>,
    },
    /// The names of all nodes that `rollout.exclude` matches.
    ExcludedNodesChanged {
        names: BTreeSet<String>,
    },
    NodeFellBack {
        node: NodeId,
        from: Version,
    },
    FallbackCleared {
        node: NodeId,
        from: Version,
    },
    /// Someone else took the node back from this Talos build, or from this Kubernetes version.
    NodeRolledBack {
        node: NodeId,
        talos: Option<Build>,
        kubernetes: Option<Version>,
    },
    InstallConfirmed {
        node: NodeId,
    },
    /// A node has a cordon that a driftlog set, but is not in flight.
    StrayCordonFound {
        node: NodeId,
    },
    StrayCordonLifted {
        node: NodeId,
    },

    DriftDetected {
        signal: String,
        kind: DriftKind,
        #[serde(rename = "correlationID")]
        correlation_id: String,
        nodes: BTreeMap<NodeId, Drift>,
    },
    DriftChanged {
        signal: String,
        changed: BTreeMap<NodeId, Drift>,
        cleared: Vec<NodeId>,
    },
    DriftConfirmed {
        signal: String,
    },
    SignalDeleted {
        signal: String,
    },

    /// `by` is `None` if driftlog itself asks for it.
    OperationCreated {
        operation: String,
        request: Box<OperationSpec>,
        by: Option<String>,
        #[serde(default, skip_serializing_if = "Origin::is_spec")]
        origin: Origin,
        /// The Git revision of the document that asks for it, if that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        revision: Option<String>,
    },
    /// The operation's next stage is planned. The one before, if any, has ended.
    OperationPlanned {
        operation: String,
        stage: StageId,
        with_hooks: bool,
        /// The stage's nodes are already down, so it runs at the same time as any other operation.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        repair: bool,
        /// Which of a bundle's operations the stage belongs to, from 0.
        #[serde(default)]
        part: usize,
        nodes: Vec<NodePlan>,
        /// Only an operation's first stage has it.
        #[serde(default, skip_serializing_if = "Outline::is_empty")]
        outline: Outline,
    },
    /// The operation goes on from the checkpoint of `former`, which had the same spec and was removed.
    OperationResumed {
        operation: String,
        former: String,
        checkpoint: Checkpoint,
    },
    /// It ends without doing anything, because it ran before under another log or cluster name.
    OperationAlreadyRan {
        operation: String,
        outcome: Outcome,
        ended: Time,
    },
    /// The person who asked for it took the request away or changed it.
    OperationWithdrawn {
        operation: String,
    },
    OperationFinished {
        operation: String,
        outcome: Outcome,
    },
    OperationDeleted {
        operation: String,
    },

    NodeStarted {
        operation: String,
        node: NodeId,
    },
    /// Only the node's clean-up steps are left to run.
    NodeBackingOut {
        operation: String,
        node: NodeId,
        why: String,
    },
    /// The node stays in flight and waits for a person, but its after-hook runs now.
    NodeSetAside {
        operation: String,
        node: NodeId,
    },
    NodeBackedOut {
        operation: String,
        node: NodeId,
    },
    NodeSkipped {
        operation: String,
        node: NodeId,
        why: String,
    },
    NodeFinished {
        operation: String,
        node: NodeId,
    },
    StepStarted {
        operation: String,
        node: NodeId,
        step: Step,
        attempt: u32,
        boot_id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        log_mark: Option<LogMark>,
    },
    StepSucceeded {
        operation: String,
        node: NodeId,
        step: Step,
        evidence: String,
    },
    StepSkipped {
        operation: String,
        node: NodeId,
        step: Step,
        why: String,
    },
    /// The attempt is given up without counting, because the rest of the cluster made it wait.
    StepPostponed {
        operation: String,
        node: NodeId,
        step: Step,
    },
    StepFailed {
        operation: String,
        node: NodeId,
        step: Step,
        failure: Failure,
        retry_at: Option<Time>,
    },

    HumanInterventionRequired {
        operation: Option<String>,
        node: NodeId,
        problem: Problem,
    },
    /// The stop is lifted, because the work that it stopped is no longer asked for.
    InterventionObsolete {
        node: NodeId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Absence {
    Stopped,
    Died,
    Frozen,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Stopped => "the daemon was stopped",
            Self::Died => "the daemon died",
            Self::Frozen => "the daemon was frozen or asleep, or the clock jumped",
        })
    }
}

/// What an operation comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    /// It is declared, or corrects drift from what is.
    #[default]
    Spec,
    Command,
    /// A run of the schedule of this name.
    Schedule(String),
    Expiry,
}

impl Origin {
    pub(crate) fn is_spec(&self) -> bool {
        *self == Self::Spec
    }
}

/// In the order in which a deletion walks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeletionStage {
    Operations,
    Jobs,
    Nodes,
    Secrets,
    Complete,
}

/// The reasons in `NodeHealthChanged` that only say that a node is rebooting. Decisions recognize them in stored
/// records, so their text is part of the log format and may not be reworded.
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
pub(crate) enum BootReason {
    #[strum(serialize = "it is on its way down")]
    Leaving,
    #[strum(serialize = "it is booting")]
    Booting,
    #[strum(serialize = "its kubelet has not reported since the boot")]
    KubeletSilent,
}
