//! The step machine: attempts, deadlines, retries, backing out and giving up, for every kind of step.

use super::{
    Decision, MachineStage, Task, View, plan,
    steps::{Precondition, Progress, StepContext},
};
use crate::{
    log::{Anchor, Event, Failure, Hold, Problem, Step},
    model::Span,
    state::{Attempt, NodeRun, Operation, RunPhase},
};

/// Doubling stops here, so that a registry that is back is noticed the same night.
const MAX_BACKOFF: Span = Span::seconds(600);

pub(super) fn advance(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) {
    // Such steps ask nothing of the node that stands in.
    let stand_in = view.cluster.nodes.values().next().filter(|_| run.plan.absent);
    let Some(node) = view.cluster.nodes.get(&run.plan.node).or(stand_in) else { return };
    let (name, id) = (operation.name.clone(), run.plan.node.clone());
    let Some(step) = run.step() else {
        let done = match run.phase {
            RunPhase::BackingOut => Event::NodeBackedOut { operation: name, node: id },
            _ => Event::NodeFinished { operation: name, node: id },
        };
        return decision.record(done, run.since);
    };
    let turn = StepContext { view, operation, run, node, step };
    let stopped = view.cluster.stop_at(operation, &id).is_some();
    if run.phase == RunPhase::InFlight {
        if run.plan.install.is_some() && node.fell_back_from(&run.plan.to.talos) {
            return turn.fail(
                Failure::Fatal { problem: Problem::FellBack { from: run.plan.to.talos.clone() } },
                decision,
            );
        }
        if view.cancellation(operation).is_some()
            && (stopped || !turn.is_committed() || turn.can_skip_its_wipe())
        {
            return turn.back_out("the operation was cancelled", decision);
        }
        if !stopped && view.cluster.has_stopped(operation) && !turn.is_committed() {
            return turn.back_out("another node needs a person", decision);
        }
        if !turn.is_committed() && !run.plan.absent && node.facts.build != run.plan.from {
            return turn.back_out("someone else changed what it runs", decision);
        }
        // By the time of the `retry` it could be cordoned again, with new pods on it.
        if stopped
            && turn.awaits_its_reboot()
            && let Some(why) = turn.is_in_service()
        {
            return turn.back_out(why, decision);
        }
    }
    if stopped
        && run.phase != RunPhase::BackingOut
        && run.set_aside_at.is_none()
        && step != Step::AfterOperation
    {
        let owes_hook =
            run.plan.steps.contains(&Step::AfterNode) && !run.has_reached(Step::Settle) && !run.was_set_aside;
        if run.phase == RunPhase::InFlight && owes_hook {
            decision.record(Event::NodeSetAside { operation: name, node: id }, run.since);
        }
        return;
    }
    match &run.attempt {
        Some(attempt) => turn.follow(attempt, decision),
        None if run.last_failure.as_ref().is_some_and(|last_failure| last_failure.step == step)
            && backs_off(view, run, decision) => {}
        None => turn.begin(decision),
    }
}

pub(super) fn backs_off(view: &View, run: &NodeRun, decision: &mut Decision) -> bool {
    let Some((last_failure, until)) =
        run.last_failure.as_ref().and_then(|last_failure| Some((last_failure, last_failure.retry_at?)))
    else {
        return false;
    };
    let early = !decision.reached(view.now, until);
    if early {
        let (node, failure) = (run.plan.name.clone(), last_failure.failure.to_string());
        decision.hold(Hold::Backoff { node, step: last_failure.step, until, failure });
    }
    early
}

impl StepContext<'_> {
    /// Whether the node has been changed, or may have been, so that the only way out is forward.
    fn is_committed(&self) -> bool {
        // A call that is still on its way could land after the config was unstaged.
        let is_staged = self.run.has_begun(|step| step == Step::Stage);
        // Someone may have the machine open.
        let is_handed_over = self.run.has_reached(Step::Stay);
        let is_installed =
            self.node.install.is_some() && self.run.plan.install.is_some() && self.step.commits();
        let is_changed =
            self.run.has_begun(Step::commits) || self.run.has_reached(Step::Verify) || self.has_rebooted();
        is_changed || is_installed || is_staged || is_handed_over
    }

    /// A wipe that is recorded but has reached no node can still be called off.
    fn can_skip_its_wipe(&self) -> bool {
        self.step.wipes()
            && !self.run.has_begun(|step| step == Step::LeaveEtcd)
            && !self.view.is_wiping(self.run)
            && (self.step == Step::Reset || !self.view.may_have_wiped(self.operation))
    }

    /// Whether it is drained for an install or a reboot, and still runs as it did before.
    fn awaits_its_reboot(&self) -> bool {
        let runs = self
            .view
            .machine(&self.run.plan.node)
            .is_some_and(|machine| machine.stage == MachineStage::Running);
        let has_booted_it =
            self.node.install.as_ref().is_some_and(|install| install.boot_id != self.node.facts.boot_id);
        let due =
            self.run.set_aside_at.and_then(|cursor| self.run.plan.steps.get(cursor)).unwrap_or(&self.step);
        (due.installs() || due.reboots())
            && self.run.plan.steps.contains(&Step::Drain)
            && runs
            && !self.has_rebooted()
            && !has_booted_it
    }

    fn begin(&self, decision: &mut Decision) {
        let (operation, node, step) = (self.operation.name.clone(), self.run.plan.node.clone(), self.step);
        match self.entry(decision) {
            Precondition::Go { log_mark } => {
                let (attempt, boot_id) = (self.run.attempts_at(step) + 1, self.node.facts.boot_id.clone());
                decision.record(
                    Event::StepStarted { operation, node, step, attempt, boot_id, log_mark },
                    self.run.since,
                );
            }
            Precondition::Skip(why) => {
                decision.record(Event::StepSkipped { operation, node, step, why: why.into() }, self.run.since)
            }
            Precondition::Held(holds) => self.wait(holds, decision),
            Precondition::Fail(failure) => self.fail(failure, decision),
            Precondition::BackOut(why) => self.back_out(why, decision),
        }
    }

    fn follow(&self, attempt: &Attempt, decision: &mut Decision) {
        let expired = self.has_expired(attempt, decision);
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        match self.progress(attempt, expired, decision) {
            Progress::Done(evidence) => {
                let (operation, node) = (id.operation, id.node);
                decision
                    .record(Event::StepSucceeded { operation, node, step: self.step, evidence }, attempt.seq);
            }
            Progress::Fail(failure) => self.fail(failure, decision),
            // The wait is no fault of the node's, so it must not use up the attempt's time.
            Progress::Held(holds)
                if holds.iter().any(|hold| !hold.is_routine() && !hold.is_blackout())
                    && decision.reached(
                        self.view.now,
                        attempt.started + self.view.rollout().node_timeout.half(),
                    ) =>
            {
                decision.record(
                    Event::StepPostponed { operation: id.operation, node: id.node, step: self.step },
                    attempt.seq,
                );
            }
            Progress::Held(holds) => self.wait(holds, decision),
            Progress::BackOut(why) => self.back_out(why, decision),
            Progress::Working { detail, .. } if expired && self.step != Step::Uncordon => {
                self.fail(Failure::TimedOut { why: detail }, decision);
            }
            Progress::Working { task, detail } => {
                let node = self.run.plan.name.clone();
                decision.hold(match expired {
                    true => Hold::UncordonPending { node, why: detail },
                    false => Hold::Step { node, step: self.step, detail },
                });
                let allowed = task.as_ref().is_none_or(|task| self.is_fenced_for(task, attempt));
                // A reboot that is no longer allowed must be called off. Anything else may finish.
                // A rollback is not, since nobody could then tell whether it was sent.
                if allowed || !self.step.takes_down() || self.step.is_unrepeatable() {
                    decision.spared.insert(id);
                }
                decision.tasks.extend(task.filter(|_| allowed));
            }
        }
    }

    fn is_fenced_for(&self, task: &Task, attempt: &Attempt) -> bool {
        let reachable = !matches!(task, Task::Talos(_)) || self.view.machine(&self.run.plan.node).is_some();
        // A pause lets go of the Lease, and a pull that has begun must not run out of time for want of it.
        if self.view.without_kubernetes || self.operation.request.is_non_disruptive() || self.step.prepares()
        {
            return reachable;
        }
        self.view.own_lease().is_some_and(|lease| {
            let reaches = |anchor: Option<&Anchor>| {
                anchor.is_some_and(|anchor| {
                    anchor.log_id == self.view.state.log_id && anchor.seq >= attempt.seq
                })
            };
            let in_status = self
                .view
                .readings
                .status_anchor
                .as_ref()
                .is_none_or(|status| !status.log_is_behind && reaches(status.anchor.as_ref()));
            let anchored = reaches(lease.anchor.as_ref()) && in_status;
            reachable
                && (!self.step.disrupts()
                    || (anchored && !lease.log_is_behind && lease.nodes.contains(&self.run.plan.name)))
        })
    }

    /// A node that is held goes back into service if it is cancelled, or if the wait is overdue and
    /// nothing is installed yet. One under repair has no service to go back to, and would begin again at once.
    fn wait(&self, holds: Vec<Hold>, decision: &mut Decision) {
        let real: Vec<&Hold> =
            holds.iter().filter(|hold| !hold.is_routine() && !hold.is_blackout()).collect();
        let overdue =
            real.iter().any(|hold| self.view.cluster.holds.get(&hold.key()).is_some_and(|held| held.overdue));
        let cancelled = self.view.cancellation(self.operation).is_some() && !real.is_empty();
        let is_under_repair = self.operation.is_repair || plan::fixes_unready_node(self.view, &self.run.plan);
        if self.run.phase == RunPhase::InFlight
            && !self.run.has_reached(Step::Verify)
            && !self.run.has_begun(|step| step == Step::LeaveEtcd)
            && (cancelled || (overdue && !self.is_committed() && !is_under_repair))
        {
            return self.back_out("it cannot safely go on just now", decision);
        }
        decision.hold_all(holds);
    }

    fn fail(&self, failure: Failure, decision: &mut Decision) {
        let (operation, node, step) = (self.operation.name.clone(), self.run.plan.node.clone(), self.step);
        let rollout = self.view.rollout();
        let attempts = self.run.failures.get(&step).copied().unwrap_or_default() + 1;
        let problem = match &failure {
            Failure::Fatal { problem } => Some(problem.clone()),
            _ if attempts
                < self
                    .operation
                    .action
                    .max_retry()
                    .or(self.operation.request.max_retry())
                    .unwrap_or(rollout.max_retry) =>
            {
                None
            }
            _ => Some(Problem::RetriesExhausted { step, attempts, last: failure.to_string() }),
        };
        let delay =
            rollout.retry_delay.times(1 << (attempts - 1).min(20)).min(MAX_BACKOFF.max(rollout.retry_delay));
        let retry_at = problem.is_none().then(|| self.view.now + delay);
        // A node goes back into service whenever it is known to be whole and will be left alone for a while.
        let is_whole = match (&problem, &failure) {
            (Some(Problem::FellBack { .. }), _) => true,
            _ if step.cleans_up() => false,
            (Some(Problem::Renamed { .. } | Problem::ConfigRefused { .. } | Problem::ConfigUndone), _) => {
                true
            }
            (Some(Problem::StepRefused { .. }), _) => step == Step::Rollback,
            // It may have left etcd, or been wiped, before this step.
            _ if self.run.plan.steps.iter().any(|step| matches!(step, Step::DeleteNode | Step::Wipe)) => {
                !self.is_committed()
            }
            (Some(_), Failure::Failed { .. }) if step.commits() => true,
            (_, Failure::Fatal { .. }) => false,
            _ => !self.is_committed() && !step.commits(),
        };
        let why = failure.to_string();
        let failed =
            Event::StepFailed { operation: operation.clone(), node: node.clone(), step, failure, retry_at };
        decision.record(failed, self.run.since);
        if let Some(problem) = problem {
            // An after-hook that fails must neither hide the node's own problem nor hold up its release.
            let gives_way = step.is_hook() && step.cleans_up() && !is_whole;
            if !gives_way || !self.view.cluster.interventions.contains_key(&node) {
                decision.record(
                    Event::HumanInterventionRequired {
                        operation: Some(operation.clone()),
                        node: node.clone(),
                        problem,
                    },
                    self.run.since,
                );
            }
            if gives_way {
                decision.record(
                    Event::StepSkipped { operation, node, step, why: "its attempts are used up".into() },
                    self.run.since,
                );
            }
        }
        if is_whole && self.run.phase == RunPhase::InFlight {
            self.back_out(&why, decision);
        }
    }

    fn back_out(&self, why: &str, decision: &mut Decision) {
        let (operation, node) = (self.operation.name.clone(), self.run.plan.node.clone());
        let cause = self.operation.cancelled.unwrap_or(self.run.since);
        decision.record(Event::NodeBackingOut { operation, node, why: why.to_owned() }, cause);
    }
}
