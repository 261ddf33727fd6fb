//! Checks a node's pods before it is cordoned.
//!
//! The checks are read-only tasks. They report under attempt number 0, which no step has, since attempts count from 1.

use crate::{
    decide::context::{Decision, KubernetesAction, Report, Task, View},
    log::{Blocker, Failure, Hold, Step},
    state::{LastFailure, NodeRun, Operation},
};

/// Returns whether the node may be drained. A drain would delete a pod that has no owner for good.
pub fn require_owned_pods(
    view: &View,
    operation: &Operation,
    run: &NodeRun,
    decision: &mut Decision,
) -> bool {
    if !run.plan.drains() || view.rollout().evict_unowned_pods {
        return true;
    }
    let (id, node) = (operation.step_id(run, Step::Cordon, 0), run.plan.name.clone());
    let hold = match view.readings.reports.get(&id) {
        Some((_, Report::Done(_))) => {
            decision.spared.insert(id);
            return true;
        }
        Some((_, Report::Blocked(blockers))) => {
            let pods = blockers.iter().filter_map(|blocker| match blocker {
                Blocker::Unowned { pod } => Some(pod.clone()),
                Blocker::Budget { .. } | Blocker::Pod { .. } | Blocker::Volume { .. } => None,
            });
            Hold::UnownedPods { node: node.clone(), pods: pods.collect() }
        }
        Some((_, Report::Waiting(why))) => Hold::KubernetesUnreachable { why: why.clone() },
        _ => Hold::Looking,
    };
    decision.hold(hold);
    decision.tasks.insert(Task::Kubernetes(KubernetesAction::AwaitOwnedPods { id, node }));
    false
}

/// Holds a node whose drain timed out for as long as a disruption budget still refuses. Draining it again would
/// only evict its other pods once more. Returns whether it is held.
pub fn hold_for_budgets(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) -> bool {
    let Some(LastFailure { step, failure: Failure::DrainTimedOut { blockers }, .. }) = &run.last_failure
    else {
        return false;
    };
    if !blockers.iter().any(|blocker| matches!(blocker, Blocker::Budget { .. })) {
        return false;
    }
    let id = operation.step_id(run, *step, 0);
    if let Some((_, Report::Done(_))) = view.readings.reports.get(&id) {
        decision.spared.insert(id);
        return false;
    }
    let node = run.plan.name.clone();
    decision.hold(Hold::DrainBlocked { node: node.clone(), blockers: blockers.clone() });
    decision.tasks.insert(Task::Kubernetes(KubernetesAction::AwaitBudgets { id, node }));
    true
}
