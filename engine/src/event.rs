//! What the log holds. Stored events must stay readable for good: add to them, never change them.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Anchor, Build, DeletionStage, Failure, Health, Hold, LogMark, NodeFacts, NodeId, Order, Problem, Role,
    Seq, Step, Time, Version,
    scalar::variant_name,
    spec::{ClusterSpec, OperationSpec, Wanted},
};

/// An event in its place in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    pub time: Time,
    /// The hex SHA-256 of the record before it.
    pub prev: String,
    pub cluster: Option<String>,
    pub cause: Option<Seq>,
    #[serde(flatten)]
    pub event: Event,
}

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
    pub fn kind(&self) -> String {
        variant_name(self, "type")
    }

    pub fn is_bad_news(&self) -> bool {
        matches!(
            self,
            Self::HumanInterventionRequired { .. }
                | Self::NodeFellBack { .. }
                | Self::StepFailed { .. }
                | Self::HoldStarted { .. }
                | Self::HoldOverdue { .. }
        )
    }

    /// The node that the event is about, with the operation that has it, if any.
    pub fn subject(&self) -> Option<(Option<&str>, &NodeId)> {
        match self {
            Self::NodeObserved { node, .. }
            | Self::NodeHealthChanged { node, .. }
            | Self::NodeRemoved { node }
            | Self::NodeFellBack { node, .. }
            | Self::FallbackCleared { node, .. }
            | Self::InstallConfirmed { node }
            | Self::StrayCordonFound { node }
            | Self::StrayCordonLifted { node }
            | Self::InterventionObsolete { node } => Some((None, node)),
            Self::NodeStarted { operation, node }
            | Self::NodeBackingOut { operation, node, .. }
            | Self::NodeBackedOut { operation, node }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Event {
    LogCreated {
        format: u32,
        log_id: String,
    },
    /// A person went on with a log that is behind the anchor beside it.
    LogLossAccepted {
        anchor: Anchor,
        by: String,
    },
    DaemonStarted {
        version: String,
    },
    DaemonStopped,

    ClusterDeclared {
        spec: Box<ClusterSpec>,
        by: String,
    },
    ClusterPinned {
        talos_id: String,
        talos_name: String,
    },
    KubernetesPinned {
        kubernetes_id: String,
    },
    ClusterDeleting {
        stage: DeletionStage,
        left_behind: Vec<String>,
    },
    ClusterDeleted,
    OrderGiven {
        order: Order,
        by: String,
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
    },
    NodeHealthChanged {
        node: NodeId,
        health: Health,
        why: String,
    },
    NodeRemoved {
        node: NodeId,
    },
    /// Kubernetes Nodes whose machines have never answered.
    UnidentifiedNodesChanged {
        names: BTreeMap<String, Role>,
    },
    NodeFellBack {
        node: NodeId,
        from: Version,
    },
    FallbackCleared {
        node: NodeId,
        from: Version,
    },
    InstallConfirmed {
        node: NodeId,
    },
    /// A cordon of driftlog's that no node in flight accounts for.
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

    /// `by` is `None` for a correction.
    OperationCreated {
        operation: String,
        request: OperationSpec,
        by: Option<String>,
    },
    OperationPlanned {
        operation: String,
        nodes: Vec<NodePlan>,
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
    /// What the problem stood in the way of is no longer asked for.
    InterventionObsolete {
        node: NodeId,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum DriftKind {
    TalosVersion,
    Schematic,
    KubernetesVersion,
}

impl DriftKind {
    pub(crate) const ALL: [Self; 3] = [Self::TalosVersion, Self::Schematic, Self::KubernetesVersion];

    pub(crate) fn is_correctable(self) -> bool {
        self != Self::KubernetesVersion
    }
}

impl fmt::Display for DriftKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::TalosVersion => "talosVersion",
            Self::Schematic => "schematic",
            Self::KubernetesVersion => "kubernetesVersion",
        })
    }
}

/// How one node differs from the spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    /// The node's name.
    pub name: String,
    /// What the spec asks for.
    pub declared: String,
    /// What the node runs.
    pub observed: String,
}

/// One node's part in an operation, recorded so that any later release finishes it unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePlan {
    pub node: NodeId,
    pub name: String,
    pub role: Role,
    pub wanted: Wanted,
    pub from: Build,
    pub to: Build,
    pub image: String,
    /// It has extensions that no schematic vouches for, and nobody asked for another image.
    pub keeps_extensions: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Succeeded,
    Cancelled,
    /// The spec or a node changed under it. What is left is planned afresh.
    Superseded,
}
