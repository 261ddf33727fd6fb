//! The state as `driftlog status` and the page show it. These JSON keys are a public interface.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Progress, RolloutStatus, Summary};
use crate::{
    decide::Decision,
    log::{DeletionStage, Drift, Hold, Outcome, Step, Warning},
    model::{Component, Health, NodeId, Role, Seq, Time, Version},
    spec::{
        DriftKind, DriftMode, OperationSpec,
        window::{self, Opening},
    },
    state::{Cluster, Node, NodeRun, NodeState, Operation, Pause, RunPhase, Signal, State, TypicalTimes},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Overview {
    pub seq: Seq,
    #[cfg_attr(test, schemars(with = "String"))]
    pub time: Time,
    pub clusters: BTreeMap<String, ClusterStatus>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rollouts: BTreeMap<String, RolloutStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    #[serde(default)]
    pub summary: Summary,
    pub id: Option<String>,
    pub talos_version: Option<Version>,
    pub kubernetes_version: Option<Version>,
    pub paused: bool,
    pub paused_by_spec: bool,
    /// The order that paused it.
    pub pause: Option<Pause>,
    pub nodes: BTreeMap<String, NodeStatus>,
    pub signals: BTreeMap<String, SignalStatus>,
    pub operations: BTreeMap<String, OperationStatus>,
    pub holds: Vec<HoldStatus>,
    pub conditions: Vec<Condition>,
    /// Input that is not used, and what is not being checked.
    #[serde(default)]
    pub warnings: Vec<WarningStatus>,
    /// The maintenance window that is open, or else the next.
    pub next_window: Option<Opening>,
    pub deletion_stage: Option<DeletionStage>,
    pub left_behind: Vec<String>,
    /// The names of nodes that have left.
    pub decommissioned: Vec<String>,
    /// What `plan` estimates from. Its shape is no public interface.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "serde_json::Value"))]
    pub typical_times: TypicalTimes,
    /// When the first of driftlog's client certificates expires.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub pki_expiry_date: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    /// `None`, like most of the rest, for a node that has never answered.
    pub id: Option<NodeId>,
    pub role: Role,
    pub health: Health,
    pub state: NodeState,
    /// Why it is not healthy.
    pub concerns: Vec<String>,
    pub address: Option<String>,
    pub talos: Option<Version>,
    pub kubelet: Option<Version>,
    pub components: BTreeMap<Component, Version>,
    pub config_hash: Option<String>,
    pub schematic: Option<String>,
    pub platform: Option<String>,
    pub secure_boot: Option<bool>,
    pub boot_id: Option<String>,
    pub fell_back_from: Vec<Version>,
    /// Whether `rollout.exclude` matches it.
    #[serde(default)]
    pub excluded: bool,
    #[serde(default)]
    pub config: ConfigVerdict,
}

/// How a node's machine config compares with the declared one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ConfigVerdict {
    /// None is declared for it, drift is ignored, or one of the two cannot be read.
    #[default]
    NotChecked,
    InSync,
    Differs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct SignalStatus {
    pub drift: DriftKind,
    #[serde(rename = "correlationID")]
    pub correlation_id: String,
    pub state: SignalState,
    #[cfg_attr(test, schemars(with = "String"))]
    pub detected: Time,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub confirmed: Option<Time>,
    pub nodes: Vec<Drift>,
    /// The nodes that still differ.
    pub remaining: Vec<String>,
    pub escalation_counter: u32,
    pub operation: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SignalState {
    Pending,
    Queued,
    Confirmed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct OperationStatus {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "super::stored_schemas::StoredRequest"))]
    pub request: OperationSpec,
    /// `None` if driftlog created it, for example to correct drift.
    pub requested_by: Option<String>,
    pub phase: Phase,
    #[cfg_attr(test, schemars(with = "String"))]
    pub created: Time,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub finished: Option<Time>,
    /// `None` until it has a plan, and once it has ended.
    pub progress: Option<Progress>,
    /// When it should end if nothing holds it. `None` while the log has nothing to estimate from.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub estimated_end: Option<Time>,
    /// Only an operation with a schedule has it.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub next_run: Option<Time>,
    /// The evidence of the last step that saved or renewed something.
    pub result: Option<String>,
    /// Failed attempts, over all nodes and steps.
    pub retry_count: u32,
    /// Its stages so far. `nodes` is the last one's.
    pub stages: Vec<String>,
    pub nodes: Vec<NodeProgress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    /// It has others run, by its schedule or before upgrades.
    Scheduled,
    Running,
    /// Waits for a person, and stays until then.
    Failed,
    Succeeded,
    Cancelled,
    Superseded,
    /// Only of a node: it needed nothing, or left the cluster.
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct NodeProgress {
    pub name: String,
    pub phase: Phase,
    /// What the operation changes on the node, in a few words.
    pub change: String,
    /// The step that is running or next.
    pub step: Option<Step>,
    pub attempt: u32,
    pub steps_done: usize,
    pub steps: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HoldStatus {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "super::stored_schemas::StoredReason"))]
    pub hold: Hold,
    pub message: String,
    /// `None` for a routine wait, such as for a running step, which the log does not record.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub since: Option<Time>,
    pub overdue: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WarningStatus {
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "super::stored_schemas::StoredReason"))]
    pub warning: Warning,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

pub const HUMAN_INTERVENTION_REQUIRED: &str = "HumanInterventionRequired";

impl State {
    /// The state by the log alone.
    pub fn overview(&self) -> Overview {
        self.live_overview(self.time, |_| None)
    }

    /// The state with the holds of a running daemon's latest decisions.
    pub fn live_overview<'a>(&self, now: Time, live: impl Fn(&str) -> Option<&'a Decision>) -> Overview {
        let clusters = self
            .clusters
            .iter()
            .map(|(name, cluster)| (name.clone(), cluster.status(self, name, live(name), now)));
        Overview { seq: self.seq, time: self.time, clusters: clusters.collect(), rollouts: self.rollouts() }
    }

    pub fn cluster_status(&self, name: &str, live: Option<&Decision>) -> Option<ClusterStatus> {
        self.clusters.get(name).map(|cluster| cluster.status(self, name, live, self.time))
    }
}

impl ClusterStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn refusal_of(&self, name: &str) -> Option<&str> {
        let is_it =
            |held: &&HoldStatus| matches!(&held.hold, Hold::Refused { operation, .. } if operation == name);
        self.holds.iter().find(is_it).map(|held| held.message.as_str())
    }
}

impl Cluster {
    fn status(&self, state: &State, name: &str, live: Option<&Decision>, now: Time) -> ClusterStatus {
        let recorded: Vec<Hold> = self.holds.values().map(|recorded| recorded.hold.clone()).collect();
        let holds = live.map_or(&recorded, |decision| &decision.holds);
        let known = self.nodes.iter().map(|(id, node)| (&node.facts.name, node.facts.role, Some((id, node))));
        let nodes = known.chain(self.unidentified.iter().map(|(name, role)| (name, *role, None)));
        let operation = |(name, operation): (&String, _)| {
            let (progress, estimated_end) = self.progress(operation, now);
            (name.clone(), OperationStatus { progress, estimated_end, ..self.operation_status(operation) })
        };
        let warning =
            |warning: &Warning| WarningStatus { warning: warning.clone(), message: warning.message() };
        ClusterStatus {
            summary: state.summary(name, self, holds, live),
            id: self.talos_id.clone(),
            talos_version: self.spec.talos_version.clone(),
            kubernetes_version: self.spec.kubernetes_version.clone(),
            paused: self.pause().is_some(),
            paused_by_spec: self.spec.paused,
            pause: self.paused.clone(),
            nodes: nodes
                .map(|(name, role, known)| (name.clone(), self.node_status(name, role, known, holds)))
                .collect(),
            signals: self.signals.iter().map(|(name, signal)| (name.clone(), signal.status())).collect(),
            operations: self.operations.iter().map(operation).collect(),
            holds: holds.iter().map(|hold| self.hold_status(hold)).collect(),
            conditions: self.conditions(holds),
            warnings: self.warnings.iter().map(warning).collect(),
            next_window: self.next_window(now),
            decommissioned: self.departed.iter().cloned().collect(),
            typical_times: self.typical_times(),
            pki_expiry_date: self.access.expiry(),
            deletion_stage: self.deletion.as_ref().map(|deletion| deletion.stage),
            left_behind: self.deletion.iter().flat_map(|deletion| deletion.left_behind.clone()).collect(),
        }
    }

    pub(crate) fn next_window(&self, now: Time) -> Option<Opening> {
        window::open_at(&self.spec.windows, now).or_else(|| window::openings(&self.spec.windows, now).next())
    }

    fn hold_status(&self, hold: &Hold) -> HoldStatus {
        let recorded = self.holds.get(&hold.key());
        let (since, overdue) = (recorded.map(|held| held.since), recorded.is_some_and(|held| held.overdue));
        HoldStatus { hold: hold.clone(), message: hold.message(), since, overdue }
    }

    pub(super) fn operation_status(&self, operation: &Operation) -> OperationStatus {
        let mut stops = self.interventions.values().flat_map(|stop| stop.layers());
        let failed = stops.any(|stop| stop.is_of(&operation.name));
        let phase = match operation.ended() {
            Some((outcome, _)) => outcome.into(),
            None if failed => Phase::Failed,
            None if operation.request.is_standing() => Phase::Scheduled,
            None if !operation.stages.is_empty() => Phase::Running,
            None => Phase::Pending,
        };
        let progress = |run: &NodeRun| NodeProgress {
            name: run.plan.name.clone(),
            phase: match run.phase {
                _ if failed && self.interventions.contains_key(&run.plan.node) => Phase::Failed,
                RunPhase::Done => Phase::Succeeded,
                RunPhase::Skipped => Phase::Skipped,
                _ if !operation.is_open() => phase,
                RunPhase::Waiting if run.attempt.is_none() => Phase::Pending,
                RunPhase::Waiting | RunPhase::InFlight | RunPhase::BackingOut => Phase::Running,
            },
            change: run.plan.summary(),
            step: run.step().filter(|_| !run.is_over() && operation.is_open()),
            attempt: run.step().map_or(0, |step| run.attempts_at(step)),
            steps_done: run.cursor,
            steps: run.plan.steps.len(),
        };
        OperationStatus {
            progress: None,
            estimated_end: None,
            request: operation.request.clone(),
            requested_by: operation.by.clone(),
            phase,
            created: operation.created_at,
            finished: operation.ended().map(|(_, time)| time),
            next_run: operation.request.next_run(operation.last_run).filter(|_| operation.is_open()),
            retry_count: operation.retry_count,
            result: operation.result.clone(),
            stages: operation.stages.iter().map(ToString::to_string).collect(),
            nodes: operation.runs.iter().map(progress).collect(),
        }
    }
}

impl From<Outcome> for Phase {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Succeeded,
            Outcome::Cancelled => Self::Cancelled,
            Outcome::Superseded => Self::Superseded,
        }
    }
}

impl Cluster {
    fn config_state(&self, id: &NodeId, node: &Node, holds: &[Hold]) -> ConfigVerdict {
        let name = &node.facts.name;
        let mut signals = self.open_signals().filter(|(_, signal)| signal.kind == DriftKind::MachineConfig);
        let is_unreadable = holds.iter().any(|hold| {
            matches!(hold, Hold::ConfigInvalid { .. })
                || matches!(hold, Hold::ConfigUnreadable { node, .. } if node == name)
        });
        let has_none = |warning: &Warning| matches!(warning, Warning::NoConfigDeclared { nodes } if nodes.contains(name));
        let is_compared = self.config.is_some()
            && node.config.is_some()
            && self.spec.drift.config != DriftMode::Ignore
            && matches!(node.health, Health::Ready | Health::NotReady)
            && !self.excluded.contains(name)
            && !self.warnings.iter().any(has_none);
        if signals.any(|(_, signal)| signal.open.contains(id)) {
            ConfigVerdict::Differs
        } else if is_compared && !is_unreadable {
            ConfigVerdict::InSync
        } else {
            ConfigVerdict::NotChecked
        }
    }

    /// `known` is `None` for a node that has never answered.
    fn node_status(
        &self,
        name: &str,
        role: Role,
        known: Option<(&NodeId, &Node)>,
        holds: &[Hold],
    ) -> NodeStatus {
        let (id, node) = known.unzip();
        let facts = node.map(|node| &node.facts);
        NodeStatus {
            excluded: self.excluded.contains(name),
            config: known.map(|(id, node)| self.config_state(id, node, holds)).unwrap_or_default(),
            id: id.cloned(),
            role,
            health: node.map_or(Health::Unreachable, |node| node.health),
            state: node.map_or(NodeState::Unreachable, Node::state),
            concerns: node.map(Node::ailments).unwrap_or_default(),
            address: facts.map(|facts| facts.address.clone()),
            talos: facts.map(|facts| facts.build.talos.clone()),
            kubelet: facts.and_then(|facts| facts.kubelet.clone()),
            components: facts.map(|facts| facts.components.clone()).unwrap_or_default(),
            config_hash: node.and_then(|node| Some(node.config.as_ref()?.active.clone())),
            schematic: facts.and_then(|facts| facts.build.schematic.clone()),
            platform: facts.map(|facts| facts.build.platform.clone()),
            secure_boot: facts.map(|facts| facts.build.secure_boot),
            boot_id: facts.map(|facts| facts.boot_id.clone()),
            fell_back_from: node.into_iter().flat_map(Node::barred_versions).cloned().collect(),
        }
    }
}

impl Signal {
    pub(super) fn status(&self) -> SignalStatus {
        let mut nodes: Vec<(&NodeId, &Drift)> = self.nodes.iter().collect();
        nodes.sort_by_key(|(_, drift)| &drift.name);
        let remaining = nodes.iter().filter(|(id, _)| self.open.contains(id));
        SignalStatus {
            drift: self.kind,
            correlation_id: self.correlation_id.clone(),
            state: match (self.confirmed, &self.operation) {
                (Some(_), _) => SignalState::Confirmed,
                (None, Some(_)) => SignalState::Queued,
                (None, None) => SignalState::Pending,
            },
            detected: self.detected_at,
            confirmed: self.confirmed,
            remaining: remaining.map(|(_, drift)| drift.name.clone()).collect(),
            nodes: nodes.into_iter().map(|(_, drift)| drift.clone()).collect(),
            escalation_counter: self.escalation,
            operation: self.operation.clone(),
        }
    }
}
