//! All that the log says about one cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Node, NodeRun, Operation, OperationPhase, Timings};
use crate::{
    log::{AccessFacts, DeletionStage, Drift, Hold, NodePlan, PastOperation, Problem, Step, Warning},
    model::{NodeId, Role, Seq, Time},
    spec::{ClusterSpec, DriftKind},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub spec: ClusterSpec,
    pub first_declared: Seq,
    pub declared: Seq,
    /// The declaration that last changed a version, a schematic or an installer.
    pub targets_declared: Seq,
    pub talos_id: Option<String>,
    pub kubernetes_id: Option<String>,
    pub nodes: BTreeMap<NodeId, Node>,
    pub unidentified: BTreeMap<String, Role>,
    /// The names of nodes that have left.
    pub departed: BTreeSet<String>,
    pub config: Option<ConfigDeclared>,
    pub last_disruption: Option<Time>,
    pub access: AccessFacts,
    /// The last record after which credentials or endpoints may look different.
    pub access_changed: Seq,
    /// When driftlog last asked for a renewal itself.
    pub last_renewal: Option<Time>,
    pub signals: BTreeMap<String, Signal>,
    pub operations: BTreeMap<String, Operation>,
    /// Declared operations that have run. This outlives the TTL, so that the same document does not run again.
    pub past: Vec<PastOperation>,
    /// Stops that were lifted only because their work was no longer declared. They return if it is declared again.
    pub dormant_stops: Vec<DormantStop>,
    pub warnings: Vec<Warning>,
    /// The last record in which a person declared or ordered something.
    pub last_steered: Seq,
    pub interventions: BTreeMap<NodeId, Intervention>,
    pub holds: BTreeMap<String, RecordedHold>,
    pub blackout_ended: Time,
    /// The order that paused it.
    pub paused: Option<Pause>,
    /// The names of the nodes that `rollout.exclude` matches.
    pub excluded: BTreeSet<String>,
    /// The nodes of a canary upgrade. Talos and Kubernetes are not corrected until a person lets the others follow.
    pub canary: Option<Vec<String>>,
    pub timings: Timings,
    /// When a pause of either kind began.
    pub paused_since: Option<Time>,
    /// The id of the last order that had one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_order_id: Option<String>,
    /// The targets whose correction a person cancelled. See [`Cluster::targets`].
    pub declined: Option<String>,
    pub accepted_losses: BTreeSet<String>,
    /// Lost records up to here are accepted, wherever they are anchored.
    pub accepted_up_to: Seq,
    pub deletion: Option<Deletion>,
    pub last_seq: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pause {
    pub by: String,
    pub reason: Option<String>,
    /// Nodes that can still go back into service do so.
    pub now: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConfigDeclared {
    pub hash: String,
    pub seq: Seq,
    pub changed: Time,
    pub documents: Vec<String>,
    /// The files or objects that went away since the configs were last left alone for `coalesce`.
    pub removed_sources: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signal {
    pub kind: DriftKind,
    pub correlation_id: String,
    pub detected: Seq,
    pub detected_at: Time,
    /// Every node that it has covered.
    pub nodes: BTreeMap<NodeId, Drift>,
    /// Those that still differ.
    pub open: BTreeSet<NodeId>,
    pub operation: Option<String>,
    pub escalation: u32,
    pub confirmed: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DormantStop {
    pub node: NodeId,
    pub problem: Problem,
    pub returns_with: StoppedWork,
}

/// What was being asked for when driftlog stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StoppedWork {
    /// A correction towards these [`Cluster::targets`].
    Targets(String),
    /// A declared operation with this fingerprint.
    Operation(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intervention {
    pub seq: Seq,
    pub since: Time,
    pub operation: Option<String>,
    pub name: String,
    pub problem: Problem,
    /// See [`Cluster::targets`].
    pub targets: String,
    /// False for a failed backup or renewal, which keeps no other operation waiting.
    pub blocks_others: bool,
    /// An earlier stop at this node, if a repair of the node then failed too.
    pub earlier: Option<Box<Intervention>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RecordedHold {
    pub hold: Hold,
    pub seq: Seq,
    pub since: Time,
    pub overdue: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Deletion {
    pub stage: DeletionStage,
    pub seq: Seq,
    pub since: Time,
    pub left_behind: Vec<String>,
}

impl Cluster {
    /// The operations that have a plan and have not ended.
    pub fn active(&self) -> impl Iterator<Item = &Operation> {
        self.operations.values().filter(|operation| operation.phase == OperationPhase::Running)
    }

    /// The one of them that may take nodes out of service.
    pub fn running(&self) -> Option<&Operation> {
        self.active().find(|operation| !operation.runs_concurrently())
    }

    /// The nodes that `rollout.exclude` does not match.
    pub fn included_nodes(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.nodes.iter().filter(|(_, node)| !self.excluded.contains(&node.facts.name))
    }

    /// Whether the node's health matters to the cluster's. An excluded control plane still has a vote in etcd.
    pub fn is_watched(&self, name: &str, role: Role) -> bool {
        role == Role::ControlPlane || !self.excluded.contains(name)
    }

    /// Whether the node was excluded after the operation planned it. A restore needs every control plane.
    pub fn leaves_alone(&self, operation: &Operation, plan: &NodePlan) -> bool {
        self.excluded.contains(&plan.name)
            && plan.steps.iter().any(|step| step.disrupts() || *step == Step::Pull)
            && operation.part_spec.restore().is_none()
    }

    pub fn open_operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations.values().filter(|operation| operation.is_open())
    }

    /// Whether an open operation adds a node of this name. Such a name is not a misspelling.
    pub(crate) fn is_adding(&self, name: &String) -> bool {
        self.open_operations().any(|open| open.request.adds_node(name))
    }

    pub fn repairs(&self) -> impl Iterator<Item = &Operation> {
        self.active().filter(|operation| operation.is_repair)
    }

    /// The stop that keeps `operation` from `node`. A repair or a backup is stopped only by its own failure.
    pub fn stop_at(&self, operation: &Operation, node: &NodeId) -> Option<&Intervention> {
        self.interventions.get(node)?.layers().find(|stop| {
            stop.is_of(&operation.name) || (stop.blocks_others && !operation.runs_concurrently())
        })
    }

    pub fn blocking_stop(&self) -> Option<&Intervention> {
        self.interventions.values().flat_map(Intervention::layers).find(|stop| stop.blocks_others)
    }

    /// Identifies the declared versions and configs, so that driftlog notices when earlier ones are declared again.
    pub fn targets(&self) -> String {
        let config = self.config.as_ref().map_or("", |config| &config.hash);
        format!("{:.16}/{config:.16}", self.spec.hash_of_targets())
    }

    pub fn is_declined(&self) -> bool {
        self.declined.as_ref().is_some_and(|declined| *declined == self.targets())
    }

    /// Two clusters that were made from the same secrets share a Talos id, so Kubernetes must agree too.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        let Some(talos_id) = self.talos_id.as_ref().filter(|id| Some(*id) == other.talos_id.as_ref()) else {
            return false;
        };
        match (&self.kubernetes_id, &other.kubernetes_id) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => !talos_id.is_empty(),
        }
    }

    /// How an operation of this name and spec ended, if it has.
    pub fn ended_before(&self, name: &str, fingerprint: &str) -> Option<&PastOperation> {
        self.past.iter().find(|past| past.is(name, fingerprint) && past.outcome.is_some())
    }

    pub fn has_stopped(&self, operation: &Operation) -> bool {
        self.interventions.keys().any(|node| self.stop_at(operation, node).is_some())
    }

    pub fn is_in_flight(&self, node: &NodeId) -> bool {
        self.run_in_flight(node).is_some()
    }

    pub fn run_in_flight(&self, node: &NodeId) -> Option<&NodeRun> {
        self.repairs()
            .chain(self.running())
            .find_map(|operation| operation.run(node).filter(|run| run.is_in_flight()))
    }

    pub fn open_signals(&self) -> impl Iterator<Item = (&String, &Signal)> {
        self.signals.iter().filter(|(_, signal)| signal.confirmed.is_none())
    }

    /// Whether someone else changed the node's config after the declared one last changed.
    pub fn has_stray_edit(&self, node: &Node) -> bool {
        let edit = node.config.as_ref().and_then(|held| held.stray_edit);
        edit.zip(self.config.as_ref()).is_some_and(|((edited, _), declared)| edited > declared.seq)
    }

    pub fn pause(&self) -> Option<Hold> {
        (self.spec.paused || self.paused.is_some()).then_some(Hold::Paused { by_spec: self.spec.paused })
    }

    pub fn name_of<'a>(&'a self, id: &'a NodeId) -> &'a str {
        let planned =
            || self.active().find_map(|operation| operation.run(id)).map(|run| run.plan.name.as_str());
        self.nodes.get(id).map(|node| node.facts.name.as_str()).or_else(planned).unwrap_or(&id.0)
    }
}

impl Intervention {
    pub fn is_of(&self, operation: &str) -> bool {
        self.operation.as_deref() == Some(operation)
    }

    pub fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |stop| stop.earlier.as_deref())
    }

    pub fn without(mut self, operation: &str) -> Option<Self> {
        let earlier = self.earlier.take().and_then(|earlier| earlier.without(operation));
        if self.is_of(operation) { earlier } else { Some(Self { earlier: earlier.map(Box::new), ..self }) }
    }
}
