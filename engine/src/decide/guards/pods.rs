//! Checks a node's pods before it is cordoned.
//!
//! The checks are read-only tasks. They report under attempt number 0, which no step has, since attempts count from 1.

use crate::{
    decide::context::{Decision, KubernetesAction, Report, Task, View},
    log::{Blocker, Failure, Hold, Step},
    spec::OnDrainTimeout,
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
                Blocker::More { .. } => Some(blocker.to_string()),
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

/// Holds a node whose drain timed out on a disruption budget, until the budgets allow it or its backoff is over.
/// The wait needs an end, because some budgets yield only to a cordon. Returns whether the node is held.
pub fn hold_for_budgets(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) -> bool {
    let Some(LastFailure { step, failure: Failure::DrainTimedOut { blockers }, retry_at: Some(retry_at) }) =
        &run.last_failure
    else {
        return false;
    };
    let failures = run.failures.get(step).copied().unwrap_or(1);
    let again = *retry_at + view.rollout().drain_timeout.times(failures.into());
    if !must_ask_budgets_first(view, run) || decision.wait_until(view.now, again) {
        return false;
    }
    let id = operation.step_id(run, *step, 0);
    let blockers = match view.readings.reports.get(&id) {
        Some((_, Report::Done(_))) => {
            decision.spared.insert(id);
            return false;
        }
        Some((_, Report::Blocked(current))) => current,
        _ => blockers,
    };
    let node = run.plan.name.clone();
    decision.hold(Hold::DrainBlocked { node: node.clone(), blockers: blockers.clone() });
    decision.tasks.insert(Task::Kubernetes(KubernetesAction::AwaitBudgets { id, node }));
    true
}

/// After a budget has stopped one drain, the next must not evict the node's other pods once more for nothing.
pub fn must_ask_budgets_first(view: &View, run: &NodeRun) -> bool {
    let Some(LastFailure { failure: Failure::DrainTimedOut { blockers }, .. }) = &run.last_failure else {
        return false;
    };
    view.rollout().on_drain_timeout == OnDrainTimeout::Hold
        && blockers.iter().any(|blocker| matches!(blocker, Blocker::Budget { .. }))
}
