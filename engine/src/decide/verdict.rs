//! Records when a wait begins, becomes overdue and ends, and sums up how the cluster is doing.

use std::collections::BTreeMap;

use super::{Decision, KubernetesAction, Task, Verdict, View};
use crate::{
    log::{Event, Hold},
    state::RecordedHold,
};

pub fn record(view: &View, decision: &mut Decision) {
    // A daemon that has only just started has not read enough to say that a wait is over.
    if decision.halted && decision.holds.iter().all(Hold::is_routine) {
        return decision.hold(Hold::Looking);
    }
    let notable = decision.holds.iter().filter(|hold| !hold.is_routine());
    let current: BTreeMap<String, Hold> = notable.map(|hold| (hold.key(), hold.clone())).collect();
    // A refusal can be judged again only once everything has been read.
    let is_unjudged = |hold: &Hold| {
        matches!(hold, Hold::Refused { .. } | Hold::UnownedPods { .. })
            && (decision.holds.contains(&Hold::Looking)
                || view.readings.offers.len()
                    < decision.tasks.iter().filter(|task| matches!(task, Task::Fetch(_))).count())
    };
    let ended: Vec<_> = view
        .cluster
        .holds
        .iter()
        .filter(|(key, held)| !current.contains_key(*key) && !is_unjudged(&held.hold))
        .collect();
    for (_, ended) in ended {
        decision.record(Event::HoldEnded { hold: ended.hold.clone() }, ended.seq);
    }
    for (key, hold) in current {
        match view.cluster.holds.get(&key) {
            Some(recorded)
                if recorded.hold.loss() == hold.loss() && !refused_an_older_request(view, recorded) =>
            {
                let due = recorded.since + view.rollout().node_timeout;
                let has_its_own_end = matches!(hold, Hold::OutsideWindow { .. });
                if !recorded.overdue
                    && !hold.needs_person()
                    && !has_its_own_end
                    && decision.wait_until(view.now, due)
                {
                    decision.record(Event::HoldOverdue { hold }, recorded.seq);
                }
            }
            _ => decision
                .record(Event::HoldStarted { hold }, view.cluster.running().map(|operation| operation.since)),
        }
    }
    decision.verdict = verdict(view, decision);
}

/// An edited request that is refused for the same reason needs a record of its own, to stay refused too.
fn refused_an_older_request(view: &View, recorded: &RecordedHold) -> bool {
    let Hold::Refused { operation, is_final: true, .. } = &recorded.hold else { return false };
    view.cluster.operations.get(operation).is_some_and(|request| request.created > recorded.seq)
}

fn verdict(view: &View, decision: &Decision) -> Verdict {
    let cluster = view.cluster;
    let acts = |task: &Task| {
        !matches!(
            task,
            Task::Kubernetes(KubernetesAction::AwaitBudgets { .. } | KubernetesAction::AwaitOwnedPods { .. })
                | Task::Fetch(_)
        )
    };
    let failing = !view.readings.errors.is_empty();
    let busy = decision.holds.iter().any(Hold::is_routine) || (decision.tasks.iter().any(acts) && !failing);
    // While the cluster cannot be seen, steps have no deadline, so a waiting step does not count as progress.
    let long_blackout =
        cluster.holds.values().any(|recorded| recorded.overdue && recorded.hold.is_blackout());
    if (busy && !long_blackout) || cluster.deletion.is_some() {
        return Verdict::Working;
    }
    let rolling =
        cluster.active().any(|operation| !operation.is_stage_over() && !cluster.has_stopped(operation));
    let may_go_on = rolling && cluster.pause().is_none() && !decision.holds.iter().all(Hold::needs_person);
    let stopped = cluster.blocking_stop().is_some() || (!cluster.interventions.is_empty() && !may_go_on);
    let needs_person = decision.holds.iter().any(|hold| {
        hold.is_alarm()
            || (hold.needs_person() && !may_go_on)
            || matches!(hold, Hold::OutsideWindow { .. } | Hold::Drained { .. })
    });
    // After a restart, a hold counts as overdue only once the task that could end it has reported.
    let overdue = cluster.holds.values().any(|recorded| recorded.overdue)
        && !decision
            .tasks
            .iter()
            .any(|task| !acts(task) && task.step().is_some() && !has_reported(view, task));
    let open = cluster.open_signals().next().is_some()
        || cluster.operations.values().any(|operation| operation.has_work());
    if stopped || needs_person || overdue {
        Verdict::Stuck
    } else if decision.holds.is_empty() && !open {
        Verdict::InSync
    } else {
        Verdict::Working
    }
}

fn has_reported(view: &View, task: &Task) -> bool {
    task.step().is_some_and(|id| view.readings.reports.contains_key(id))
}
