//! Turns the state into the specs and statuses of Kubernetes objects.

use std::collections::{BTreeMap, BTreeSet};

use chrono::SubsecRound;

use super::{
    ClusterStatus, Condition, DriftSignalSpec, DriftSignalStatus, HUMAN_INTERVENTION_REQUIRED, NodeEntry,
    NodeProgress, NodeStep, OperationResourceStatus, OperationStatus, Phase, RollProgress, RolloutPhase,
    RolloutStatus, SignalState, StampedCondition, TalosClusterStatus, Truth, Wait, WaitStatus,
};
use crate::{
    config::Slot,
    decide::Decision,
    log::{Drift, Hold, PastOperation},
    model::{Health, Seq, Time, Version},
    spec::{ClusterRef, DriftKind, DriftMode, OperationSpec},
    state::{Cluster, State},
};

/// Flux and other tools that follow kstatus stop waiting when this is true.
const STALLED: &str = "Stalled";

/// Everything that the operator shows of one cluster.
pub struct Projection {
    pub status: TalosClusterStatus,
    /// The newest record about the cluster. An anchor that reaches it need not be rewritten.
    pub last_seq: Seq,
    pub signals: BTreeMap<String, (DriftSignalSpec, DriftSignalStatus)>,
    pub operations: BTreeMap<String, ProjectedOperation>,
    /// The `sync-status` of the config in each slot that has nodes.
    pub config_states: BTreeMap<Slot, ConfigState>,
    past: Vec<PastOperation>,
}

/// How the nodes stand against a declared machine config, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ConfigState {
    Decommissioned,
    Drift,
    Pending,
    Synced,
}

pub struct ProjectedOperation {
    pub request: OperationSpec,
    /// Whether driftlog began it. Otherwise the object is a person's, and driftlog writes only its status.
    pub is_correction: bool,
    pub status: OperationResourceStatus,
}

impl Condition {
    pub(super) fn stamp(
        &self,
        observed_generation: i64,
        earlier: &[StampedCondition],
        now: Time,
    ) -> StampedCondition {
        let Self { kind, status, reason, message } = self.clone();
        let unchanged = earlier.iter().find(|old| old.kind == kind && old.status == status);
        let last_transition_time = unchanged.map_or(now.trunc_subsecs(0), |old| old.last_transition_time);
        StampedCondition { kind, status, reason, message, observed_generation, last_transition_time }
    }
}

fn condition(kind: &str, is_true: bool, reason: &str, message: &str) -> Condition {
    let status = if is_true { Truth::True } else { Truth::False };
    Condition { kind: kind.into(), status, reason: reason.into(), message: message.into() }
}

/// The conditions of an object that driftlog cannot use.
pub(super) fn refusal(reason: &str, message: &str) -> Vec<Condition> {
    vec![condition("Ready", false, reason, message), condition(STALLED, true, reason, message)]
}

pub(super) fn rollout_conditions(status: &RolloutStatus) -> Vec<Condition> {
    use RolloutPhase::{Complete, Stopped};
    let reason = format!("{:?}", status.phase);
    [("Ready", Complete), (STALLED, Stopped)]
        .map(|(kind, phase)| condition(kind, status.phase == phase, &reason, &status.message))
        .into()
}

/// Kubernetes limits the size of an object. The log has all that these limits leave out.
const MAX_WAITS: usize = 20;
const MAX_PATHS: usize = 50;

fn shortened(drift: &Drift) -> Drift {
    let mut short = drift.clone();
    short.changes.truncate(MAX_PATHS);
    if drift.paths.len() > MAX_PATHS {
        short.paths.truncate(MAX_PATHS);
        short.paths.push(format!("(and {} more)", drift.paths.len() - MAX_PATHS));
    }
    short
}

impl State {
    pub fn project(&self, name: &str, live: &Decision, now: Time) -> Option<Projection> {
        let (cluster, status) = (self.clusters.get(name)?, self.cluster_status(name, Some(live))?);
        let is_blind = live.holds.iter().any(Hold::is_blackout);
        let waits = status.holds.iter().map(|held| {
            let WaitStatus { reason, message, since, ends, remedy, .. } =
                self.hold_wait(cluster, &held.hold, Some(live), is_blind);
            Wait { reason, message, overdue: held.overdue, since, ends, remedy }
        });
        let mut waiting_for: Vec<Wait> = waits.take(MAX_WAITS).collect();
        if let rest @ 1.. = status.holds.len() - waiting_for.len() {
            let message = format!("and {rest} more, which `driftlog status` lists");
            waiting_for.push(Wait { reason: "More".into(), message, ..Wait::default() });
        }
        let cluster_ref = ClusterRef { name: name.rsplit('/').next().unwrap_or(name).to_owned() };
        let signals = status.signals.iter().map(|(name, signal)| {
            let spec = DriftSignalSpec {
                cluster_ref: cluster_ref.clone(),
                drift: signal.drift,
                nodes: signal.nodes.iter().map(shortened).collect(),
                correlation_id: signal.correlation_id.clone(),
            };
            let reason = format!("{:?}", signal.state);
            let status = DriftSignalStatus {
                state: signal.state,
                escalation_counter: signal.escalation_counter,
                operation: signal.operation.clone(),
                remaining_nodes: signal.remaining.clone(),
                conditions: vec![condition("Ready", signal.state == SignalState::Confirmed, &reason, "")],
            };
            (name.clone(), (spec, status))
        });
        let operations = status.operations.iter().map(|(name, operation)| {
            let mut projected = operation_status(name, operation, &status, &waiting_for);
            projected.job_name = self.latest_job(cluster, name);
            let request = operation.request.clone();
            let is_correction = cluster.operations.get(name).is_some_and(|known| !known.is_declared());
            (name.clone(), ProjectedOperation { request, is_correction, status: projected })
        });
        let next_window =
            cluster.next_window(now).map(|next| format!("{}: {} to {}", next.name, next.opens, next.closes));
        Some(Projection {
            signals: signals.collect(),
            operations: operations.collect(),
            status: TalosClusterStatus { next_window, ..cluster_status(&status, waiting_for.clone()) },
            config_states: config_states(cluster),
            last_seq: cluster.last_seq,
            past: cluster.past.clone(),
        })
    }

    fn latest_job(&self, cluster: &Cluster, operation: &str) -> Option<String> {
        Some(self.job_name(cluster, cluster.operations.get(operation)?.latest_call.as_ref()?))
    }

    /// The Jobs that may be running, or `None` if it is too early to say.
    pub fn allowed_jobs(&self, cluster: &str, decision: &Decision) -> Option<BTreeSet<String>> {
        let cluster = self.clusters.get(cluster)?;
        Some(decision.open_attempts()?.map(|id| self.job_name(cluster, id)).collect())
    }
}

impl Projection {
    /// The status for a request that has ended before and has since left the state.
    pub(super) fn repeat_of(&self, name: &str, request: &OperationSpec) -> Option<OperationResourceStatus> {
        let fingerprint = request.fingerprint();
        let past = self.past.iter().find(|past| past.is(name, &fingerprint))?;
        let phase = Phase::from(past.outcome?);
        let message = "an operation of this name and spec has run before; rename it to run it again";
        let conditions = vec![condition("Ready", phase == Phase::Succeeded, "AlreadyRan", message)];
        Some(OperationResourceStatus {
            phase,
            finished_at: Some(past.time),
            repeat: true,
            conditions,
            ..Default::default()
        })
    }
}

fn config_states(cluster: &Cluster) -> BTreeMap<Slot, ConfigState> {
    let signal = cluster
        .open_signals()
        .map(|(_, signal)| signal)
        .find(|signal| signal.kind == DriftKind::MachineConfig);
    let is_compared = cluster.config.is_some()
        && cluster.spec.drift.config != DriftMode::Ignore
        && !cluster.holds.values().any(|held| matches!(held.hold, Hold::ConfigInvalid { .. }));
    let mut states: BTreeMap<Slot, ConfigState> =
        cluster.departed.iter().map(|name| (Slot::Node(name.clone()), ConfigState::Decommissioned)).collect();
    for (id, node) in &cluster.nodes {
        let state = match signal.filter(|signal| signal.open.contains(id)) {
            Some(signal) if signal.operation.is_none() => ConfigState::Drift,
            None if is_compared && matches!(node.health, Health::Ready | Health::NotReady) => {
                ConfigState::Synced
            }
            _ => ConfigState::Pending,
        };
        // A class shows its worst node.
        for slot in [Slot::Class(node.facts.role), Slot::Node(node.facts.name.clone())] {
            states.entry(slot).and_modify(|worst| *worst = state.min(*worst)).or_insert(state);
        }
    }
    states
}

fn cluster_status(status: &ClusterStatus, waiting_for: Vec<Wait>) -> TalosClusterStatus {
    let text = |version: &Option<Version>| version.as_ref().map(Version::to_string);
    let distinct = |versions: BTreeSet<&Version>| {
        versions.into_iter().map(Version::to_string).collect::<Vec<_>>().join(", ")
    };
    let nodes = status.nodes.iter().map(|(name, node)| NodeEntry {
        name: name.clone(),
        role: node.role,
        health: node.health,
        state: node.state,
        address: node.address.clone(),
        talos: text(&node.talos),
        kubelet: text(&node.kubelet),
        schematic: node.schematic.clone(),
    });
    let stalled = status
        .condition(HUMAN_INTERVENTION_REQUIRED)
        .map(|person| Condition { kind: STALLED.into(), ..person.clone() });
    let kubernetes =
        status.nodes.values().flat_map(|node| node.kubelet.iter().chain(node.components.values()));
    TalosClusterStatus {
        cluster_id: status.id.clone(),
        observed_talos_version: distinct(status.nodes.values().flat_map(|node| &node.talos).collect()),
        observed_kubernetes_version: distinct(kubernetes.collect()),
        nodes: nodes.collect(),
        waiting_for,
        log: None,
        decommissioned: status.decommissioned.clone(),
        pki_expiry_date: status.pki_expiry_date,
        next_window: None,
        deletion_stage: status.deletion_stage,
        left_behind: status.left_behind.clone(),
        conditions: status.conditions.iter().cloned().chain(stalled).collect(),
    }
}

fn operation_status(
    name: &str,
    operation: &OperationStatus,
    cluster: &ClusterStatus,
    waits: &[Wait],
) -> OperationResourceStatus {
    let in_phase =
        |phases: &'static [Phase]| operation.nodes.iter().filter(move |node| phases.contains(&node.phase));
    let completed_nodes: Vec<String> =
        in_phase(&[Phase::Succeeded, Phase::Skipped]).map(|node| node.name.clone()).collect();
    let current = in_phase(&[Phase::Running]).next();
    let progress = RollProgress {
        summary: format!("{}/{}", completed_nodes.len(), operation.nodes.len()),
        current_node: current.map(|node| node.name.clone()),
        failed_node: in_phase(&[Phase::Failed]).next().map(|node| node.name.clone()),
        phase: current.and_then(|node| node.step).map(|step| step.to_string()),
        completed_nodes,
    };
    let (phase, failed) = (operation.phase, operation.phase == Phase::Failed);
    let refusal = cluster.refusal_of(name).filter(|_| phase == Phase::Scheduled);
    let [done, skipped] = [&[Phase::Succeeded], &[Phase::Skipped]].map(|phase| in_phase(phase).count());
    let done = super::nodes_done(done, skipped, operation.nodes.len());
    let (reason, message) = match (cluster.condition(HUMAN_INTERVENTION_REQUIRED).filter(|_| failed), refusal)
    {
        (Some(person), _) => (person.reason.clone(), person.message.clone()),
        (None, Some(why)) => ("Refused".into(), why.to_owned()),
        (None, None) => (format!("{phase:?}"), done),
    };
    let conditions = [
        ("Ready", matches!(phase, Phase::Succeeded | Phase::Scheduled) && refusal.is_none()),
        ("Progressing", phase == Phase::Running),
        (HUMAN_INTERVENTION_REQUIRED, failed),
        (STALLED, failed || refusal.is_some()),
    ];
    let step = |node: &NodeProgress| NodeStep {
        name: node.name.clone(),
        phase: node.phase,
        step: node.step.map(|step| step.to_string()),
        attempt: node.attempt,
    };
    OperationResourceStatus {
        phase,
        retry_count: operation.retry_count,
        job_name: None,
        stages: operation.stages.iter().map(ToString::to_string).collect(),
        observed_hash: in_phase(&[Phase::Succeeded])
            .next_back()
            .filter(|_| operation.request.corrects(DriftKind::MachineConfig))
            .and_then(|node| cluster.nodes.get(&node.name)?.config_hash.clone()),
        progress,
        nodes: operation.nodes.iter().map(step).collect(),
        waiting_for: if operation.finished.is_none() { waits.to_vec() } else { Vec::new() },
        finished_at: operation.finished,
        next_run: operation.next_run,
        result: operation.result.clone(),
        repeat: false,
        conditions: conditions.map(|(kind, is_true)| condition(kind, is_true, &reason, &message)).to_vec(),
    }
}
