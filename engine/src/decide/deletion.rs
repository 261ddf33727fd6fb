//! Releases a cluster that is no longer declared. Its machines are not touched, and its history stays.

use super::{Decision, Task, View};
use crate::{
    log::{DeletionStage, Event, Outcome},
    model::Span,
    state::Deletion,
};

/// How long a stage waits for a cluster that does not answer, unless a node may be rebooting.
const SHORT_WAIT: Span = Span::seconds(30);

pub fn advance(view: &View, decision: &mut Decision) {
    let Some(deletion) = &view.cluster.deletion else { return };
    let (next, left_behind) = match deletion.stage {
        DeletionStage::Operations => (DeletionStage::Jobs, operations(view, deletion, decision)),
        DeletionStage::Jobs => (DeletionStage::Nodes, clean_up(view, deletion, decision)),
        DeletionStage::Nodes => (DeletionStage::Secrets, nodes(view, deletion, decision)),
        DeletionStage::Secrets => (DeletionStage::Complete, clean_up(view, deletion, decision)),
        DeletionStage::Complete => {
            if clean_up(view, deletion, decision).is_some() {
                decision.record(Event::ClusterDeleted, deletion.seq);
            }
            return;
        }
    };
    if let Some(left_behind) = left_behind {
        decision.record(Event::ClusterDeleting { stage: next, left_behind }, deletion.seq);
    }
}

fn check_timeout(view: &View, deletion: &Deletion, limit: Span, decision: &mut Decision) -> bool {
    decision.wait_until(view.now, deletion.since.max(view.state.watching_since) + limit)
}

fn short_wait(view: &View) -> Span {
    SHORT_WAIT.min(view.rollout().node_timeout)
}

/// The open operations are cancelled already. A node in flight gets the time that its steps may take.
fn operations(view: &View, deletion: &Deletion, decision: &mut Decision) -> Option<Vec<String>> {
    let open: Vec<_> = view.cluster.open_operations().collect();
    let can_act = !view.cluster.holds.values().any(|recorded| {
        recorded.hold.is_blackout() || (recorded.hold.is_alarm() && recorded.hold.node().is_none())
    });
    let limit = if can_act {
        view.rollout().node_timeout.times(3).max(view.rollout().settle.times(2))
    } else {
        short_wait(view)
    };
    if view.in_flight().next().is_some() && !check_timeout(view, deletion, limit, decision) {
        return None;
    }
    for operation in open {
        decision.record(
            Event::OperationFinished { operation: operation.name.clone(), outcome: Outcome::Cancelled },
            deletion.seq,
        );
    }
    Some(
        view.in_flight()
            .map(|run| format!("driftlog was still working on {}, which may be cordoned", run.plan.name))
            .collect(),
    )
}

fn nodes(view: &View, deletion: &Deletion, decision: &mut Decision) -> Option<Vec<String>> {
    let kubernetes =
        view.kubernetes.filter(|found| Some(&found.cluster_id) == view.cluster.kubernetes_id.as_ref());
    let mut left = Vec::new();
    match kubernetes {
        None if view.cluster.kubernetes_id.is_none() => {}
        None => left.push(
            "Kubernetes did not answer, so driftlog's Lease and cordons, if any, are still there".to_owned(),
        ),
        Some(found) => {
            let holder = found.lease.as_ref().and_then(|lease| lease.holder.as_ref());
            if holder == Some(&view.readings.holder) {
                left.push("the Lease kube-system/driftlog could not be released".to_owned());
            }
            let ours = holder.is_none_or(|holder| *holder == view.readings.holder);
            let cordoned = found.nodes.iter().filter(|(_, node)| ours && node.cordon_is_ours);
            left.extend(cordoned.map(|(name, _)| format!("{name} is still cordoned")));
        }
    }
    (left.is_empty() || check_timeout(view, deletion, short_wait(view), decision)).then_some(left)
}

fn clean_up(view: &View, deletion: &Deletion, decision: &mut Decision) -> Option<Vec<String>> {
    decision.tasks.insert(Task::CleanUp(deletion.stage));
    if view.readings.cleaned_up == Some(deletion.stage) {
        return Some(Vec::new());
    }
    // Giving up on the last stage would leave the object waiting for a finalizer that nobody removes.
    let gives_up =
        deletion.stage != DeletionStage::Complete && check_timeout(view, deletion, SHORT_WAIT, decision);
    gives_up.then(|| vec![format!("some objects of the deletion stage {:?} still exist", deletion.stage)])
}
