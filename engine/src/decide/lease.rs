//! Takes, renews and releases the cluster's Lease.

use super::{
    Decision, KubernetesAction, Lease, LeaseWrite, Task, View,
    guards::{fence, permission, repair},
    node_notes,
};
use crate::{
    log::{Hold, Step, past_for_the_lease, remember_past},
    model::Span,
};

const RENEW_AFTER: Span = Span::seconds(20);

pub fn keep_lease(view: &View, decision: &mut Decision) {
    if view.kubernetes.is_none() {
        return;
    }
    let (lease, me) = (view.lease(), &view.readings.holder);
    let mut nodes: Vec<String> = view.in_flight().map(|run| run.plan.name.clone()).collect();
    nodes.dedup();
    let may_roll =
        |operation| permission::hold_on(view, operation).is_none() && view.cluster.blocking_stop().is_none();
    let ours = lease.filter(|lease| lease.holder.as_ref() == Some(me));
    // The next holder learns of a fallback only from the Node's annotation, so that is written before the release.
    let owes_a_note = ours.is_some()
        && decision
            .tasks
            .iter()
            .any(|task| matches!(task, Task::Kubernetes(KubernetesAction::NoteFallbacks { .. })));
    let wanted = !nodes.is_empty()
        || owes_a_note
        || view.cluster.running().is_some_and(|operation| {
            (may_roll(operation) && view.may_advance(operation)) || operation.armed_hooks().is_some()
        })
        || view.cluster.repairs().any(|repair| repair::has_work(view, repair))
        || node_notes::stray_cordons(view).next().is_some();
    // After `accept-loss` the Lease still names the lost record, so it is written again.
    let behind = lease.is_some_and(|lease| lease.log_is_behind && (lease.holder.is_none() || ours.is_some()));
    let outdated = match (ours, lease) {
        (Some(lease), _) if wanted => {
            lease.nodes != nodes || !anchors_open_steps(view, lease) || check_renewal(view, lease, decision)
        }
        (Some(_), _) => true,
        (None, Some(lease)) if wanted => try_take_over(view, lease, decision),
        (None, _) => wanted,
    };
    let (noted, past) = (lease.map_or(&[][..], |lease| &lease.past), past_for_the_lease(&view.cluster.past));
    let has_news = past.iter().any(|entry| entry.is_news_to(noted))
        && lease.is_none_or(|lease| lease.holder.is_none() || ours.is_some());
    if !outdated && !behind && !has_news {
        return;
    }
    // Keep the operations that another log wrote into the Lease, even if this log has not recorded them yet.
    let mut past = past;
    for entry in noted {
        if entry.is_news_to(&view.cluster.past) {
            remember_past(&mut past, entry.clone());
        }
    }
    let replaces = lease.map(|lease| lease.resource_version.clone());
    let write = KubernetesAction::WriteLease(LeaseWrite {
        replaces,
        holder: wanted.then(|| me.clone()),
        nodes,
        past,
    });
    let error = view.readings.errors.get(&write).cloned();
    decision.hold(error.map_or(Hold::TakingLease, |why| Hold::LeaseNotWritten { why }));
    decision.tasks.insert(Task::Kubernetes(write));
}

fn anchors_open_steps(view: &View, lease: &Lease) -> bool {
    let open = view
        .in_flight()
        .filter(|run| run.step().is_some_and(Step::disrupts))
        .filter_map(|run| run.attempt.as_ref());
    let newest = open.map(|attempt| attempt.seq).max().unwrap_or_default();
    lease.anchor.as_ref().is_some_and(|anchor| anchor.log_id == view.state.log_id && anchor.seq >= newest)
}

fn check_renewal(view: &View, lease: &Lease, decision: &mut Decision) -> bool {
    let clock_went_back = lease.renewed > view.now + RENEW_AFTER;
    decision.wait_until(view.now, lease.renewed + RENEW_AFTER) || clock_went_back
}

/// Returns whether the Lease can be taken. An expired Lease that names nodes cannot: their state is unknown.
fn try_take_over(view: &View, lease: &Lease, decision: &mut Decision) -> bool {
    let Some(holder) = lease.holder.clone() else { return true };
    let nodes = lease.nodes.clone();
    if !decision.wait_until(view.now, lease.renewed + LeaseWrite::DURATION) {
        decision.hold(Hold::Fenced { holder, nodes });
        return false;
    }
    let gone = Hold::HolderGone { holder, nodes };
    let free = lease.nodes.is_empty() || fence::is_accepted(view, &gone);
    if !free {
        decision.hold(gone);
    }
    free
}
