//! Recognizes a cluster or an operation that returns under any name, so that nothing is done twice.

use super::drift;
use crate::{
    decide::context::{Decision, View},
    log::{Event, Hold, PastOperation},
    model::{Span, name_for_namespace, split_key},
    state::{Operation, StoppedWork},
};

/// A document with the same spec and another name counts as renamed only within this time. Later it is a new request,
/// which must not skip the nodes that an abandoned one has done.
const RENAMED_WITHIN: Span = Span::seconds(24 * 3600);

pub fn recognize_cluster(view: &View, decision: &mut Decision) {
    if view.cluster.deletion.is_some() {
        return;
    }
    // The holds and the record are shown in this cluster's namespace, which must learn nothing of another.
    let named = |other: &str| name_for_namespace(other, split_key(view.name).0);
    let mut twins = view.state.clusters.iter().filter(|(name, other)| {
        let came_first = other.deletion.is_some() || other.first_declared < view.cluster.first_declared;
        *name != view.name && came_first && other.is_same_cluster(view.cluster)
    });
    if let Some((name, twin)) = twins.next() {
        // Nothing else wakes this cluster when the other one is gone.
        decision.wait_until(view.now, view.now + Span::seconds(1));
        return decision.halt(match twin.deletion {
            Some(_) => Hold::Renaming { former: named(name) },
            None => Hold::DeclaredTwice { other: named(name) },
        });
    }
    if let Some((former, retired)) =
        view.state.retired.iter().rfind(|(_, old)| old.is_same_cluster(view.cluster))
    {
        let deleted = retired.last_seq;
        decision.record(Event::ClusterRecognized { former: named(former), deleted }, deleted);
    }
}

pub fn recall_operations(view: &View, decision: &mut Decision) {
    if view.cluster.deletion.is_some() {
        return;
    }
    let noted = view.lease().into_iter().flat_map(|lease| &lease.past);
    let operations: Vec<PastOperation> =
        noted.filter(|past| past.is_news_to(&view.cluster.past)).cloned().collect();
    if !operations.is_empty() {
        return decision.record(Event::OperationsRecalled { operations }, None);
    }
    let declared = view.cluster.operations.values().filter(|open| open.is_declared() && open.has_work());
    for pending in declared.filter(|open| open.stages.is_empty() && open.cancelled.is_none()) {
        recall(view, pending, decision);
    }
    let targets =
        (!view.cluster.dormant_stops.is_empty()).then(|| StoppedWork::Targets(view.cluster.targets()));
    if let Some(targets) = targets.filter(|_| view.can_plan() && drift::has_drift_to_correct(view)) {
        wake_stops(view, &targets, None, decision);
    }
}

fn recall(view: &View, pending: &Operation, decision: &mut Decision) {
    let operation = pending.name.clone();
    if let Some(PastOperation { outcome: Some(outcome), time, .. }) =
        view.cluster.ended_before(&pending.name, &pending.fingerprint)
    {
        let event = Event::OperationAlreadyRan { operation, outcome: *outcome, ended: *time };
        return decision.record(event, pending.created);
    }
    let action = pending.request.fingerprint_without_nodes();
    let unfinished = view.cluster.past.iter().filter(|past| {
        let is_renamed = past.fingerprint == pending.fingerprint && view.now < past.time + RENAMED_WITHIN;
        past.checkpoint.is_some() && (is_renamed || past.is_edited_to(&pending.name, &action))
    });
    // An operation under the old name may still be finishing a node, so the checkpoint can move once more.
    let furthest = unfinished.max_by_key(|past| past.checkpoint.as_ref().map(|at| (at.part, at.nodes.len())));
    if let Some(PastOperation { name, checkpoint: Some(checkpoint), .. }) = furthest
        && (checkpoint.part, checkpoint.nodes.len()) > (pending.part, pending.covered.len())
    {
        let event =
            Event::OperationResumed { operation, former: name.clone(), checkpoint: checkpoint.clone() };
        return decision.record(event, pending.created);
    }
    wake_stops(view, &StoppedWork::Operation(pending.fingerprint.clone()), Some(pending), decision);
}

fn wake_stops(view: &View, work: &StoppedWork, operation: Option<&Operation>, decision: &mut Decision) {
    // A stop at an excluded node sleeps until the node is included again.
    let is_included = |node| !view.cluster.excluded.contains(view.cluster.name_of(node));
    for stop in
        view.cluster.dormant_stops.iter().filter(|stop| stop.returns_with == *work && is_included(&stop.node))
    {
        let (node, problem) = (stop.node.clone(), stop.problem.clone());
        let operation = operation.map(|operation| operation.name.clone());
        decision.record(Event::HumanInterventionRequired { operation, node, problem }, view.cluster.declared);
    }
}
