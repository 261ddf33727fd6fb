//! What a person can do about each wait.

use crate::{
    log::{Hold, Standing, Step},
    spec::DriftKind,
    talos::Refusal,
};

const NOTHING: &str = "Nothing needs to be done";

impl Hold {
    pub(super) fn remedy(&self) -> String {
        self.point_from(self.action())
    }

    fn action(&self) -> String {
        match self {
            Self::Step { step: Step::Drain, .. } => {
                "If a pod cannot be evicted, scale its workload up or relax its disruption budget"
            }
            Self::Coalescing { removal: Some(_), .. } => {
                "If you did not mean to remove that, run `driftlog pause`, put it back, and run `driftlog resume`"
            }
            Self::Looking
            | Self::TakingLease
            | Self::Step { .. }
            | Self::Coalescing { .. }
            | Self::GateSettling { .. }
            | Self::Renaming { .. }
            | Self::EditPending => NOTHING,
            Self::EditRefused => "Correct the edit, or undo it",
            Self::Backoff { .. } => "Fix the cause of the failure before the next attempt",
            Self::StillAlive { node, .. } => {
                return format!("Power {node} off, or bring its Talos API back");
            }
            Self::Credentials { .. } => "Give the cluster a talosconfig that works",
            Self::TalosUnreachable { .. } => {
                "Check that the control planes are up, and that driftlog can reach their Talos API"
            }
            Self::KubernetesUnreachable { .. } => {
                "Check that the Kubernetes API is up, and that driftlog can reach it"
            }
            Self::NodeDown { node, .. } | Self::NodeGone { node, .. } => {
                return format!(
                    "Bring {node} back. If it will never come back, run `driftlog node decommission {node}`. \
                     To go on without a worker, add it to `rollout.exclude`"
                );
            }
            Self::EtcdUnhealthy { node, .. } => return format!("Read the log of the etcd service on {node}"),
            Self::BudgetSpent { .. } => "Bring those nodes back, or raise `rollout.maxUnavailable`",
            Self::DrainBlocked { .. } => {
                "Scale the workload up, relax its disruption budget, or set `rollout.onDrainTimeout: proceed`"
            }
            Self::UncordonPending { .. } => "Check that driftlog may patch the Node",
            Self::LeaseNotWritten { .. } => "Check that driftlog may write Leases in kube-system",
            Self::Fenced { .. } => "Let the other driftlog finish, or pause it",
            Self::OutsideWindow { .. } => "To begin sooner, change `windows` in the spec",
            Self::GateClosed { gate, .. } => {
                return format!("Fix what the gate {gate} checks, or remove the gate");
            }
            Self::ConfigPending { trying: true, .. } => {
                "Wait until try mode ends and Talos reverts the config"
            }
            Self::ConfigPending { node, trying: false } => {
                return format!("To put the staged config into effect, run `driftlog node reboot {node}`");
            }
            Self::NodeDegraded { node, .. } => return format!("Repair {node}"),
            Self::ConfigInvalid { .. } | Self::RemovedSettings { .. } => "Correct the machine config",
            Self::ConfigUnreadable { .. } => "Check that the talosconfig has the role os:admin",
            Self::GuardedChange { .. } | Self::CannotTry { .. } | Self::ClosesPort { .. } => {
                "Correct the declared config, or name the change in `allow` of a MachineConfigSync"
            }
            Self::KubernetesAhead { running, .. } => return format!("Declare Kubernetes {running} or later"),
            Self::Refused { .. } => "Correct the request, or remove it",
            Self::Drained { node } => return format!("When the work is done, run `kubectl uncordon {node}`"),
            Self::UnownedPods { .. } => "Delete those pods, or set `rollout.evictUnownedPods: true`",
            Self::OverrideNamesNoNode { .. } => "Correct the name in `overrides`, or remove it",
            Self::OtherOperation { .. } => "Finish that operation, or end it with `driftlog cancel`",
            Self::DeclaredTwice { .. } => "Remove one of the two declarations",
            Self::DecisionLoop => "Report the bug, then run `driftlog retry`",
            Self::RolledBack { .. } => "Declare another version, or ask for this one with an UpgradePolicy",
            Self::Paused { by_spec: true } => "Remove `paused: true` from the spec",
            Self::Paused { by_spec: false } => "Run `driftlog resume`",
            Self::Cancelled => "Run `driftlog retry`, or declare another target",
            Self::ReportOnly { drift: DriftKind::MachineConfig } => {
                "To keep a node's change, run `driftlog adopt NODE`. To undo the changes, run `driftlog sync`"
            }
            Self::ReportOnly { .. } => {
                "Declare what the nodes run, or correct them once with `driftlog upgrade`"
            }
            Self::AwaitingApproval { plan, .. } => return format!("Run `driftlog approve {plan}`"),
            Self::AfterCanary { .. } => "If the canary nodes work, run `driftlog approve`",
            Self::ExclusionNamesNoNode { .. } => "Correct the name in `rollout.exclude`, or remove it",
            Self::ExcludedNodeBehind { .. } => {
                "Remove the node from `rollout.exclude`, or declare an older version"
            }
            Self::UnsafeMove { node, refusal: Refusal::Downgrade { .. } } => {
                return format!(
                    "If {node} was just upgraded, run `driftlog node rollback {node}`. To keep its version, raise `talosVersion`"
                );
            }
            Self::UnsafeMove { .. } => "Declare a version that the node can move to",
            Self::NoInstaller { .. } => "Set `installer` or `schematic` in the spec",
            Self::TargetNotDeclared { .. } => "Give the operation and the cluster the same version",
            Self::WrongCluster { .. } => "Put this cluster's own credentials back",
            Self::LogBehind { .. } => {
                "Put the newer log back, or check the nodes and run `driftlog accept-loss`"
            }
            Self::HolderGone { .. } => {
                "Start the other driftlog again, or check the nodes and run `driftlog accept-loss`"
            }
        }
        .into()
    }
}

impl Standing {
    /// `None` if the rollout does not wait for a cluster in this standing, or only for its ordinary work.
    pub(super) fn remedy(self, is_paused: bool) -> Option<&'static str> {
        match self {
            Self::Waiting if is_paused => Some("Remove `paused: true` from the FleetRollout"),
            Self::Waiting => {
                Some("To let it begin sooner, move it to an earlier wave or raise `maxConcurrent`")
            }
            Self::Soaking => Some("To go on sooner, shorten `soak` in the FleetRollout"),
            Self::Unwell => Some("Make the cluster healthy again"),
            Self::Failed => Some("Fix the cluster, or leave it out of the rollout with `pinned: true`"),
            Self::Refused => Some("Declare each version in one place only"),
            Self::Rolling | Self::Done | Self::Pinned => None,
        }
    }
}
