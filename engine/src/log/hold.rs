//! The reasons why something waits.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Anchor, Step};
use crate::{
    model::{Health, Time, Version, list, sha256_hex, utc},
    spec::{ClusterSpec, DriftKind, DriftMode, OperationSpec, gate::Closed},
    talos::Refusal,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
#[rustfmt::skip] // Each variant stays on one line, so that the list can be read at a glance.
pub enum Hold {
    // The ordinary course of a roll. Shown, but not recorded.
    Looking,
    TakingLease,
    Step { node: String, step: Step, detail: String },
    Backoff { node: String, step: Step, until: Time, failure: String },
    Coalescing { until: Time, removal: Option<Removal> },
    GateSettling { gate: String, until: Time },
    // Waits that end by themselves when the cluster gets better.
    Renaming { former: String },
    StillAlive { node: String, why: String },
    Credentials { why: String },
    TalosUnreachable { why: String },
    KubernetesUnreachable { why: String },
    NodeDown { node: String, health: Health, why: String },
    EtcdUnhealthy { node: String, why: String },
    BudgetSpent { down: Vec<String>, max_unavailable: usize },
    DrainBlocked { node: String, blockers: Vec<Blocker> },
    UncordonPending { node: String, why: String },
    LeaseNotWritten { why: String },
    Fenced { holder: String, nodes: Vec<String> },
    OutsideWindow { window: Option<String>, opens: Option<Time> },
    GateClosed { gate: String, why: Closed },
    ConfigPending { node: String, trying: bool },
    NodeDegraded { node: String, why: String },
    NodeGone { node: String, unreachable_since: Time },
    // Waits that only a person can end.
    ConfigInvalid { why: String },
    ConfigUnreadable { node: String, why: String },
    GuardedChange { node: String, changes: Vec<String> },
    CannotTry { node: String, changes: Vec<String> },
    ClosesPort { node: String, from: String, changes: Vec<String> },
    RemovedSettings { node: String, found: Vec<String> },
    KubernetesAhead { node: String, running: Version, declared: Version },
    // If it `is_final`, the request stays refused after the reason has gone.
    Refused { operation: String, why: String, #[serde(default, skip_serializing_if = "is_false")] is_final: bool },
    Drained { node: String },
    UnownedPods { node: String, pods: Vec<String> },
    OverrideNamesNoNode { names: Vec<String> },
    OtherOperation { operation: String },
    DeclaredTwice { other: String },
    DecisionLoop,
    EditPending,
    EditRefused,
    RolledBack { node: String, from: Version },
    Paused { by_spec: bool },
    Cancelled,
    ReportOnly { drift: DriftKind },
    AwaitingApproval { operation: String, node: Option<String>, plan: String, summary: String },
    AfterCanary { nodes: Vec<String> },
    ExclusionNamesNoNode { names: Vec<String> },
    ExcludedNodeBehind { node: String, of: String, running: Version, target: Version },
    UnsafeMove { node: String, refusal: Refusal },
    NoInstaller { node: String, why: String },
    TargetNotDeclared { operation: String, target: Version, declared: Version },
    WrongCluster { api: String, pinned: String, found: String },
    LogBehind { anchor: Anchor },
    HolderGone { holder: String, nodes: Vec<String> },
}

fn is_false(value: &bool) -> bool {
    !value
}

/// What an edit of the declared configs takes away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// The files or objects that are gone.
    pub sources: Vec<String>,
    /// The settings that the sync will remove from `nodes`.
    pub paths: Vec<String>,
    pub nodes: Vec<String>,
}

/// What keeps a drain from finishing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Blocker {
    Budget {
        pod: String,
        budget: String,
    },
    Pod {
        pod: String,
        why: String,
    },
    Volume {
        volume: String,
    },
    Unowned {
        pod: String,
    },
    /// Ends a list that was shortened.
    More {
        count: usize,
    },
}

impl Hold {
    /// The variant's name, as in JSON and in conditions.
    pub fn reason(&self) -> String {
        <&str>::from(self).to_owned()
    }

    /// Two holds with one key are the same wait, though their details may change.
    pub(crate) fn key(&self) -> String {
        let subject = match self {
            Self::NodeDown { node, .. }
            | Self::EtcdUnhealthy { node, .. }
            | Self::DrainBlocked { node, .. } => node.clone(),
            Self::GateClosed { gate, why } => format!("{gate}/{}", <&str>::from(why)),
            Self::OutsideWindow { opens, .. } => format!("{opens:?}"),
            Self::Refused { .. }
            | Self::ConfigInvalid { .. }
            | Self::GuardedChange { .. }
            | Self::CannotTry { .. }
            | Self::ClosesPort { .. }
            | Self::RemovedSettings { .. } => digest(self),
            Self::ConfigPending { node, .. }
            | Self::ConfigUnreadable { node, .. }
            | Self::NoInstaller { node, .. }
            | Self::NodeDegraded { node, .. }
            | Self::NodeGone { node, .. }
            | Self::Drained { node }
            | Self::UnownedPods { node, .. }
            | Self::StillAlive { node, .. }
            | Self::RolledBack { node, .. }
            | Self::UncordonPending { node, .. } => node.clone(),
            Self::UnsafeMove { node, refusal } => {
                format!("{node}/{}", digest(refusal))
            }
            Self::Fenced { holder, .. } | Self::HolderGone { holder, .. } => holder.clone(),
            Self::TargetNotDeclared { operation, .. } => operation.clone(),
            Self::ReportOnly { drift } => drift.to_string(),
            Self::AwaitingApproval { plan, .. } => plan.clone(),
            Self::ExcludedNodeBehind { node, target, .. } => format!("{node}/{target}"),
            Self::LogBehind { anchor } => anchor.hash.clone(),
            Self::Paused { by_spec } => by_spec.to_string(),
            _ => return self.reason(),
        };
        format!("{}/{subject}", self.reason())
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Step { node, .. }
            | Self::Backoff { node, .. }
            | Self::NodeDown { node, .. }
            | Self::EtcdUnhealthy { node, .. }
            | Self::DrainBlocked { node, .. }
            | Self::UncordonPending { node, .. }
            | Self::ConfigPending { node, .. }
            | Self::ConfigUnreadable { node, .. }
            | Self::GuardedChange { node, .. }
            | Self::CannotTry { node, .. }
            | Self::ClosesPort { node, .. }
            | Self::RemovedSettings { node, .. }
            | Self::KubernetesAhead { node, .. }
            | Self::UnsafeMove { node, .. }
            | Self::NodeDegraded { node, .. }
            | Self::NodeGone { node, .. }
            | Self::Drained { node }
            | Self::UnownedPods { node, .. }
            | Self::StillAlive { node, .. }
            | Self::RolledBack { node, .. }
            | Self::ExcludedNodeBehind { node, .. }
            | Self::NoInstaller { node, .. } => Some(node),
            Self::AwaitingApproval { node, .. } => node.as_deref(),
            _ => None,
        }
    }

    /// Whether a person asked for this wait, as with a pause.
    pub(crate) fn is_chosen(&self) -> bool {
        matches!(
            self,
            Self::Paused { .. }
                | Self::Cancelled
                | Self::ReportOnly { .. }
                | Self::AwaitingApproval { .. }
                | Self::AfterCanary { .. }
                | Self::Drained { .. }
                | Self::RolledBack { .. }
        )
    }

    /// Identifies the lost records or lost holder that `accept-loss` would accept for this hold.
    pub(crate) fn loss(&self) -> Option<String> {
        match self {
            Self::LogBehind { anchor } => Some(anchor.hash.clone()),
            Self::Fenced { holder, nodes } | Self::HolderGone { holder, nodes } if !nodes.is_empty() => {
                Some(format!("{holder}/{}", nodes.join(",")))
            }
            _ => None,
        }
    }

    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::Looking
                | Self::TakingLease
                | Self::Step { .. }
                | Self::Backoff { .. }
                | Self::Coalescing { .. }
                | Self::GateSettling { .. }
        )
    }

    pub fn needs_person(&self) -> bool {
        self.is_alarm()
            || matches!(
                self,
                Self::Paused { .. }
                    | Self::Cancelled
                    | Self::EditRefused
                    | Self::ConfigInvalid { .. }
                    | Self::ConfigUnreadable { .. }
                    | Self::GuardedChange { .. }
                    | Self::CannotTry { .. }
                    | Self::ClosesPort { .. }
                    | Self::RemovedSettings { .. }
                    | Self::KubernetesAhead { .. }
                    | Self::ReportOnly { .. }
                    | Self::AwaitingApproval { .. }
                    | Self::AfterCanary { .. }
                    | Self::ExcludedNodeBehind { .. }
                    | Self::ExclusionNamesNoNode { .. }
                    | Self::UnsafeMove { .. }
                    | Self::NoInstaller { .. }
                    | Self::TargetNotDeclared { .. }
                    | Self::Refused { .. }
                    | Self::UnownedPods { .. }
                    | Self::OverrideNamesNoNode { .. }
                    | Self::OtherOperation { .. }
                    | Self::Drained { .. }
                    | Self::RolledBack { .. }
            )
    }

    /// Whether the hold is a fault that only a person can clear.
    pub(crate) fn is_alarm(&self) -> bool {
        matches!(
            self,
            Self::WrongCluster { .. }
                | Self::LogBehind { .. }
                | Self::HolderGone { .. }
                | Self::NodeGone { .. }
                | Self::DeclaredTwice { .. }
                | Self::DecisionLoop
        )
    }

    /// driftlog cannot see or reach the cluster, so no node is to blame for the time that passes.
    pub fn is_blackout(&self) -> bool {
        matches!(
            self,
            Self::Credentials { .. } | Self::TalosUnreachable { .. } | Self::KubernetesUnreachable { .. }
        )
    }
}

/// Hashes the stored fields and not the message, so that rewording a message changes no key.
fn digest(fields: &impl Serialize) -> String {
    format!("{:.8}", sha256_hex(serde_json::to_vec(fields).unwrap_or_default()))
}

/// Sentences to append to another one.
impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.paths.is_empty() {
            write!(f, ". The sync will then remove {} from {}", list(&self.paths), list(&self.nodes))?;
        }
        if !self.sources.is_empty() {
            write!(f, ". No longer declared: {}", list(&self.sources))?;
        }
        Ok(())
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Budget { pod, budget } => write!(f, "pod {pod} is protected by disruption budget {budget}"),
            Self::Pod { pod, why } => write!(f, "pod {pod} {why}"),
            Self::Unowned { pod } => write!(f, "pod {pod} has no owner, so nothing would create it again"),
            Self::More { count } => write!(f, "{count} more"),
            Self::Volume { volume } => write!(f, "volume {volume} is still attached"),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Looking => f.write_str("reading the cluster's current state"),
            Self::TakingLease => f.write_str("writing the cluster's Lease"),
            Self::Step { node, step, detail } => write!(f, "{node}: {step}: {detail}"),
            Self::Backoff { node, step, until, failure } => {
                write!(
                    f,
                    "{node}: {step} failed ({failure}); trying again at {}", utc(*until)
                )
            }
            Self::Credentials { why } => write!(f, "the credentials do not work: {why}"),
            Self::TalosUnreachable { why } => write!(f, "no Talos endpoint answers: {why}"),
            Self::KubernetesUnreachable { why } => write!(f, "Kubernetes does not answer: {why}"),
            Self::NodeDown { node, health, why } => write!(f, "{node} is {health}: {why}"),
            Self::EtcdUnhealthy { node, why } => {
                write!(f, "etcd on {node} is not healthy ({why}), so no node is taken down")
            }
            Self::BudgetSpent { down, max_unavailable } => {
                write!(f, "no further worker is taken down, because maxUnavailable is {max_unavailable} and these are already down: {}", list(down))
            }
            Self::DrainBlocked { node, blockers } => write!(
                f,
                "{node} could not be drained and is back in service: {}. driftlog drains it again later, \
                 or at once with `driftlog retry`",
                list(blockers)
            ),
            Self::UncordonPending { node, why } => write!(f, "{node} could not be uncordoned yet: {why}"),
            Self::LeaseNotWritten { why } => {
                write!(f, "the Lease kube-system/driftlog cannot be written: {why}")
            }
            Self::Fenced { holder, nodes } if nodes.is_empty() => {
                write!(f, "another driftlog ({holder}) holds the Lease")
            }
            Self::Fenced { holder, nodes } => {
                write!(f, "another driftlog ({holder}) holds the Lease, and is working on {}", list(nodes))
            }
            Self::NodeDegraded { node, why } => {
                write!(f, "{node} is degraded ({why}), so no node is drained")
            }
            Self::NodeGone { node, unreachable_since: since } => write!(
                f,
                "{node} has been unreachable since {since}. Bring it back, or run `driftlog node decommission {node}`"
            ),
            Self::Refused { operation, why, .. } => {
                write!(f, "{operation} is refused: {why}")
            }
            Self::Drained { node } => write!(
                f,
                "{node} stays drained as requested, and no other node begins. To end that, run `kubectl uncordon {node}`"
            ),
            Self::RolledBack { node, from } => write!(
                f,
                "{node} was rolled back from {from}, so driftlog does not upgrade it again until another version is declared or an UpgradePolicy asks for this one"
            ),
            Self::UnownedPods { node, pods } => write!(
                f,
                "draining {node} would delete pods that have no owner, and nothing would create them again: {}. \
                 Delete them yourself, or set `rollout.evictUnownedPods: true`",
                list(pods)
            ),
            Self::OverrideNamesNoNode { names } => write!(
                f,
                "an override names a node that the cluster does not have: {}. The node that was meant could get \
                 the wrong version, so no node is upgraded until the name is corrected or removed",
                list(names)
            ),
            Self::OtherOperation { operation } => write!(
                f,
                "{operation} is open, and this command does not continue it. Finish it with `driftlog run --once`, \
                 or end it with `driftlog cancel`"
            ),
            Self::DeclaredTwice { other } => {
                write!(f, "this is the same cluster as {other}. driftlog does nothing under this name. Remove one of the two TalosClusters")
            }
            Self::Renaming { former } => write!(f, "this cluster is still being released under its old name, {former}"),
            Self::StillAlive { node, why } => {
                write!(f, "{node} does not answer the Talos API, but {why}, so driftlog does not treat it as dead")
            }
            Self::EditPending => f.write_str("the files have just changed, and no node begins until they have stopped changing"),
            Self::EditRefused => f.write_str("the last edit of the spec cannot be used, so no node begins"),
            Self::DecisionLoop => f.write_str(
                "driftlog kept making decisions about this cluster in a loop, which is a bug. It has stopped working on this cluster. Report it with the output of `driftlog history`, then run `driftlog retry`",
            ),
            Self::Paused { by_spec: true } => f.write_str("paused by `paused: true` in the spec"),
            Self::Paused { by_spec: false } => f.write_str("paused; to continue, run `driftlog resume`"),
            Self::AwaitingApproval { operation, node: None, plan, summary } => {
                write!(f, "{operation} waits for approval: {summary}. To let it begin, run `driftlog approve {plan}`")
            }
            Self::AwaitingApproval { node: Some(node), plan, summary, .. } => {
                write!(f, "{node} waits for approval: {summary}. To let it begin, run `driftlog approve {plan}`")
            }
            Self::AfterCanary { nodes } => write!(
                f,
                "a canary upgrade was asked for on {}, so the other nodes wait. To upgrade them, run `driftlog approve`",
                list(nodes)
            ),
            Self::ExcludedNodeBehind { node, of, running, target } => write!(
                f,
                "{node} is excluded and stays at {of} {running}, which is too far behind {target}. Remove it \
                 from `rollout.exclude`, or declare an older version"
            ),
            Self::ExclusionNamesNoNode { names } => write!(
                f,
                "`rollout.exclude` names a node that the cluster does not have: {}. The node that was meant would \
                 be changed, so no node begins until the name is corrected or removed",
                list(names)
            ),
            Self::Cancelled => {
                f.write_str("someone cancelled the correction of the drift. To start another, run `driftlog retry` or declare a new version")
            }
            Self::Coalescing { until, removal } => {
                write!(f, "waiting until {} in case more edits follow", utc(*until))?;
                removal.iter().try_for_each(|removal| removal.fmt(f))
            }
            Self::GateSettling { gate, until } => {
                write!(f, "gate {gate} must stay open until {}", utc(*until))
            }
            Self::OutsideWindow { window: Some(window), opens: Some(opens) } => {
                write!(f, "no maintenance window is open; {window} opens at {opens}")
            }
            Self::OutsideWindow { .. } => f.write_str("no maintenance window is open, and none will open again"),
            Self::GateClosed { gate, why } => write!(f, "gate {gate} is closed: {why}"),
            Self::ConfigPending { node, trying: true } => write!(
                f,
                "{node} runs a config in try mode, and applying a config now would make that one permanent. driftlog waits until Talos reverts it"
            ),
            Self::ConfigPending { node, trying: false } => write!(
                f,
                "{node} has a staged config, which a change by driftlog would discard. Reboot the node, or apply its config again"
            ),
            Self::ConfigInvalid { why } => {
                write!(f, "the declared machine config cannot be used, so no node is changed: {why}")
            }
            Self::ConfigUnreadable { node, why } => write!(f, "the config of {node} cannot be read: {why}"),
            Self::GuardedChange { node, changes } => write!(
                f,
                "the sync would change {node}'s identity, disk or secrets, or give it another node's hostname or address. \
     If you intend that, edit the operation, or create a MachineConfigSync with `allow: {changes:?}`"
            ),
            Self::CannotTry { node, changes } => write!(
                f,
                "the change needs a reboot of {node} and could also cut it off the network, and Talos's try mode cannot test such a config. Declare \
     the two parts one after the other, or create a MachineConfigSync with `allow: {changes:?}`"
            ),
            Self::ClosesPort { node, from, changes } => write!(
                f,
                "the firewall rules would close a port of {node} that {from} needs, and Talos's try mode would not show that, because open connections stay open. If the nodes reach each other another way, create a MachineConfigSync with `allow: {changes:?}`"
            ),
            Self::RemovedSettings { node, found } => {
                write!(f, "the config of {node} must change first: {}", list(found))
            }
            Self::KubernetesAhead { node, running, declared } => write!(
                f,
                "{node} runs Kubernetes {running}, which is ahead of {declared}; driftlog never downgrades Kubernetes"
            ),
            Self::ReportOnly { drift: DriftKind::MachineConfig } => {
                f.write_str("machineConfig differs, and `drift.config` is `report`")
            }
            Self::ReportOnly { drift } => write!(f, "{drift} differs, and `drift.versions` is `report`"),
            Self::UnsafeMove { node, refusal } => write!(f, "{node} is not changed: {refusal}"),
            Self::NoInstaller { node, why } => {
                write!(
                    f,
                    "no installer can be chosen for {node}: {why}. Set `installer` or `schematic` for it"
                )
            }
            Self::TargetNotDeclared { operation, target, declared } => write!(
                f,
                "{operation} asks for {target}, but the cluster declares {declared}, so driftlog would undo the upgrade as drift. Give both the same version"
            ),
            Self::WrongCluster { api, pinned, found } => write!(
                f,
                "the {api} credentials lead to another cluster ({found}, not {pinned}). driftlog does nothing until the credentials are corrected"
            ),
            Self::LogBehind { anchor } => write!(
                f,
                "the cluster has seen record {} of this log, which is not in this copy, so this copy is out of date. Put the newer log back, \
                 or check the nodes and run `driftlog accept-loss`",
                anchor.seq
            ),
            Self::HolderGone { holder, nodes } => write!(
                f,
                "another driftlog ({holder}) stopped while it was working on {}. Start it again, or if its log is lost, \
                 check those nodes and run `driftlog accept-loss`",
                list(nodes)
            ),
        }
    }
}

impl OperationSpec {
    /// The hold if drift correction would undo what this asks for.
    pub(crate) fn conflict_with_declared(&self, name: &str, cluster: &ClusterSpec) -> Option<Hold> {
        let spec = self.upgrade().filter(|_| cluster.drift.versions == DriftMode::Correct)?;
        let pairs = [
            (&spec.target_talos_version, &cluster.talos_version),
            (&spec.target_kubernetes_version, &cluster.kubernetes_version),
        ];
        let mut pairs =
            pairs.into_iter().filter_map(|(target, declared)| target.clone().zip(declared.clone()));
        let (target, declared) = pairs.find(|(target, declared)| target != declared)?;
        Some(Hold::TargetNotDeclared { operation: name.to_owned(), target, declared })
    }
}
