//! The Kubernetes objects that driftlog writes. The doc comments here are what `kubectl explain` shows.
//!
//! `conditions` are not serialized here, because each gets a time and a generation when the status is written.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Phase, SignalState, Truth};
use crate::{
    log::{Anchor, DeletionStage, Drift},
    model::{Health, Role, Time},
    spec::{ClusterRef, DriftKind},
    state::NodeState,
};

/// What driftlog has seen and is doing.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TalosClusterStatus {
    /// The Talos cluster id, pinned at first contact.
    #[serde(rename = "clusterID", skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The Talos releases that the nodes run, oldest first.
    pub observed_talos_version: String,
    /// The Kubernetes releases that the nodes' components run, oldest first.
    pub observed_kubernetes_version: String,
    /// The machines, by name.
    pub nodes: Vec<NodeEntry>,
    /// The names of nodes that have left.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub decommissioned: Vec<String>,
    /// When the first of driftlog's client certificates expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub pki_expiry_date: Option<Time>,
    /// Why something waits.
    pub waiting_for: Vec<Wait>,
    /// The window that is open, or else the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<String>,
    /// The log's head, so that a log that has gone back is noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<Anchor>,
    /// How far the deletion has come: operations, jobs, nodes, secrets or complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_stage: Option<DeletionStage>,
    /// What the deletion could not release.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<String>,
    /// Ready, Drifted, Progressing, HumanInterventionRequired and Stalled.
    #[serde(skip)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NodeEntry {
    /// The name of its Kubernetes Node.
    pub name: String,
    /// controlplane or worker.
    pub role: Role,
    /// ready, notReady, unreachable or unknown.
    pub health: Health,
    /// healthy, degraded, unreachable or unknown.
    pub state: NodeState,
    /// Where its Talos API is asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The Talos release that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talos: Option<String>,
    /// The kubelet release that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<String>,
    /// The Image Factory schematic that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schematic: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Wait {
    /// Its name in the runbook.
    pub reason: String,
    /// What is awaited, and what ends the wait.
    pub message: String,
    /// Whether it has outlasted rollout.nodeTimeout.
    pub overdue: bool,
    /// When it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Time>,
    /// How or when it ends.
    #[serde(default)]
    pub ends: String,
    /// What a person can do about it.
    #[serde(default)]
    pub remedy: String,
}

/// A difference between what is declared and what runs. driftlog makes these, and undoes edits to them.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftSignalSpec {
    /// The cluster that has drifted.
    pub cluster_ref: ClusterRef,
    /// What has drifted.
    pub drift: DriftKind,
    /// The nodes that differ or did.
    pub nodes: Vec<Drift>,
    /// Unique to this signal, here and in the log.
    #[serde(rename = "correlationID")]
    pub correlation_id: String,
}

/// What has been done about the drift.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DriftSignalStatus {
    /// pending; queued once an operation has it; confirmed once the drift is seen to be gone.
    pub state: SignalState,
    /// Corrections after which the drift stayed or was back within 24 hours. At 3 a person is needed.
    pub escalation_counter: u32,
    /// The operation that corrects it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The nodes that still differ.
    pub remaining_nodes: Vec<String>,
    #[serde(skip)]
    pub conditions: Vec<Condition>,
}

/// How far the operation has come.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationResourceStatus {
    /// Pending, Scheduled, Running, Failed (waits for a person), Succeeded, Cancelled or Superseded.
    pub phase: Phase,
    /// Failed attempts, over all nodes and steps.
    pub retry_count: u32,
    /// The Job of the latest Talos step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_name: Option<String>,
    /// The roll in short.
    pub progress: RollProgress,
    /// Its stages so far. progress and nodes are about the last.
    pub stages: Vec<String>,
    /// Of a MachineConfigSync: the hash of the config on the node that was synced last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_hash: Option<String>,
    /// Each node, in the order of the roll.
    pub nodes: Vec<NodeStep>,
    /// Why it waits.
    pub waiting_for: Vec<Wait>,
    /// When it ended. It deletes itself operationTTL later.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Time>,
    /// When its schedule is next due.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub next_run: Option<Time>,
    /// What its last step found or made, such as a backup's name or a new expiry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// An operation of this name and spec has run before, so this one does nothing and is not deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    #[serde(skip)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollProgress {
    /// The nodes that are done.
    pub completed_nodes: Vec<String>,
    /// The node in flight, or the first of several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_node: Option<String>,
    /// The node that a person must look at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_node: Option<String>,
    /// The step that the current node is at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// Nodes done, out of all.
    pub summary: String,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NodeStep {
    /// The node's name.
    pub name: String,
    /// Pending, Running, Failed, Succeeded or Skipped.
    pub phase: Phase,
    /// The step that is running or next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// The attempts at that step so far.
    pub attempt: u32,
}

/// A standard condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StampedCondition {
    /// What it is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: Truth,
    /// The cause, as one word.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// The generation of the object that it was judged for.
    pub observed_generation: i64,
    /// When the status last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Time,
}
