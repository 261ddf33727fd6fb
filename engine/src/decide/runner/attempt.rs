//! Takes one node through its steps: attempts, deadlines, retries, backing out and giving up.

use crate::{
    decide::{
        context::{Decision, Task, View},
        guards::fence,
        steps::{Precondition, Progress, StepContext},
    },
    log::{Event, Failure, Hold, Problem, Target},
    model::Span,
    state::{Attempt, LastFailure, NodeRun, Operation, RunPhase},
};

/// The delay between attempts doubles up to this, so that a registry that is back is noticed the same night.
const MAX_BACKOFF: Span = Span::seconds(600);

pub fn advance(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) {
    let node = match run.plan.target() {
        Target::Node => view.node(&run.plan.node),
        // These steps read nothing from their node, so any known node can fill its place.
        Target::Unidentified | Target::Cluster => {
            view.node(&run.plan.node).or(view.cluster.nodes.values().next())
        }
    };
    let Some(node) = node else { return };
    let (name, id) = (|| operation.name.clone(), &run.plan.node);
    let Some(step) = run.step() else {
        let end = if run.phase == RunPhase::BackingOut {
            Event::NodeBackedOut { operation: name(), node: id.clone() }
        } else {
            Event::NodeFinished { operation: name(), node: id.clone() }
        };
        return decision.record(end, run.since);
    };
    let context = &StepContext { view, operation, run, node, step };

    let needs_person = view.cluster.stop_at(operation, id).is_some();
    if run.phase == RunPhase::InFlight {
        if let Some(problem) = context.fallback() {
            return fail(context, Failure::Fatal { problem }, decision);
        }
        if let Some(why) = context.reason_to_back_out(needs_person) {
            return back_out(context, why, decision);
        }
    }

    // A node that needs a person stays as it is. Only clean-up steps and after-hooks still run.
    let is_cleaning_up = run.phase == RunPhase::BackingOut
        || run.set_aside_at.is_some()
        || (step.is_operation_hook() && step.cleans_up());
    if needs_person && !is_cleaning_up {
        if run.owes_after_hook() {
            decision.record(Event::NodeSetAside { operation: name(), node: id.clone() }, run.since);
        }
        return;
    }

    if let Some(attempt) = &run.attempt {
        return follow(context, attempt, decision);
    }
    let is_a_retry = run.last_failure.as_ref().is_some_and(|last| last.step == step);
    if !(is_a_retry && hold_for_backoff(view, run, decision)) {
        begin(context, decision);
    }
}

/// Holds a node until the delay after its last failure is over. Returns whether it is held.
pub fn hold_for_backoff(view: &View, run: &NodeRun, decision: &mut Decision) -> bool {
    let Some(LastFailure { step, failure, retry_at: Some(until) }) = &run.last_failure else { return false };
    let is_early = !decision.wait_until(view.now, *until);
    if is_early {
        decision.hold(Hold::Backoff {
            node: run.plan.name.clone(),
            step: *step,
            until: *until,
            failure: failure.to_string(),
        });
    }
    is_early
}

/// Records a new attempt if the step's precondition allows it. Its task starts only once that record is on disk.
fn begin(context: &StepContext, decision: &mut Decision) {
    let StepContext { run, step, .. } = *context;
    let (operation, node) = (context.operation.name.clone(), run.plan.node.clone());
    match context.precondition(decision) {
        Precondition::Go { log_mark } => {
            let (attempt, boot_id) = (run.attempts_at(step) + 1, context.node.facts.boot_id.clone());
            decision
                .record(Event::StepStarted { operation, node, step, attempt, boot_id, log_mark }, run.since);
        }
        Precondition::Skip(why) => {
            decision.record(Event::StepSkipped { operation, node, step, why: why.into() }, run.since)
        }
        Precondition::Held(holds) => wait(context, holds, decision),
        Precondition::Fail(failure) => fail(context, failure, decision),
        Precondition::BackOut(why) => back_out(context, why, decision),
    }
}

/// Asks the step how its attempt is doing, and records the result or keeps its task running.
fn follow(context: &StepContext, attempt: &Attempt, decision: &mut Decision) {
    let StepContext { view, run, step, .. } = *context;
    let (operation, node) = (context.operation.name.clone(), run.plan.node.clone());
    let expired = context.check_deadline(attempt, decision);
    match context.progress(attempt, expired, decision) {
        Progress::Done(evidence) => {
            decision.record(Event::StepSucceeded { operation, node, step, evidence }, attempt.seq)
        }
        Progress::Fail(failure) => fail(context, failure, decision),
        Progress::BackOut(why) => back_out(context, why, decision),
        Progress::Held(holds) => {
            // A long wait for other nodes is not this node's fault, so the attempt ends without counting.
            let waits_for_others = holds.iter().any(|hold| !hold.is_routine() && !hold.is_blackout());
            let half_time = attempt.started + view.rollout().node_timeout.half();
            if waits_for_others && decision.wait_until(view.now, half_time) {
                decision.record(Event::StepPostponed { operation, node, step }, attempt.seq);
            } else {
                wait(context, holds, decision);
            }
        }
        Progress::Working { detail, .. } if expired => {
            fail(context, Failure::TimedOut { why: detail }, decision)
        }
        Progress::Working { task, detail } => {
            decision.hold(Hold::Step { node: run.plan.name.clone(), step, detail });
            keep_running(context, attempt, task, decision);
        }
        Progress::Overdue { task, hold } => {
            decision.hold(hold);
            keep_running(context, attempt, task, decision);
        }
    }
}

fn keep_running(context: &StepContext, attempt: &Attempt, task: Option<Task>, decision: &mut Decision) {
    let StepContext { view, operation, run, step, .. } = *context;
    let is_unreachable = matches!(task, Some(Task::Talos(_))) && context.machine().is_none();
    let may_start = task.is_none() || (!is_unreachable && fence::allows(view, operation, run, step, attempt));
    // A task that may no longer start is left to finish if it already runs, unless it would take the node down.
    // An unrepeatable call is never cut off, because nobody could then tell whether it was sent.
    if may_start || !step.takes_down() || step.is_unrepeatable() {
        decision.spared.insert(operation.step_id(run, step, attempt.number));
    }
    if may_start {
        decision.tasks.extend(task);
    }
}

fn wait(context: &StepContext, holds: Vec<Hold>, decision: &mut Decision) {
    if context.gives_up_waiting(&holds) {
        back_out(context, "taking the node down is no longer safe", decision);
    } else {
        decision.hold_all(holds);
    }
}

/// Records a failed attempt, and either a time for the next one or that a person is needed.
fn fail(context: &StepContext, failure: Failure, decision: &mut Decision) {
    let StepContext { view, operation, run, step, .. } = *context;
    let rollout = view.rollout();
    let attempts = run.failures.get(&step).copied().unwrap_or_default() + 1;
    let max_retry =
        operation.part_spec.max_retry().or(operation.request.max_retry()).unwrap_or(rollout.max_retry);
    let why = failure.to_string();
    let problem = if let Failure::Fatal { problem } = &failure {
        Some(problem.clone())
    } else {
        (attempts >= max_retry).then(|| Problem::RetriesExhausted { step, attempts, last: why.clone() })
    };
    let delay =
        rollout.retry_delay.times(1 << (attempts - 1).min(20)).min(MAX_BACKOFF.max(rollout.retry_delay));
    let retry_at = problem.is_none().then(|| view.now + delay);
    let safe_to_uncordon = context.is_safe_to_uncordon(&failure, problem.as_ref());

    let (name, id) = (&operation.name, &run.plan.node);
    decision.record(
        Event::StepFailed { operation: name.clone(), node: id.clone(), step, failure, retry_at },
        run.since,
    );
    if let Some(problem) = problem {
        // An after-hook that keeps failing is skipped, so that the node's other steps still run. A problem that the
        // node already has matters more, so it is not replaced.
        let is_skipped = step.is_hook() && step.cleans_up() && !safe_to_uncordon;
        if !(is_skipped && view.cluster.interventions.contains_key(id)) {
            let stop =
                Event::HumanInterventionRequired { operation: Some(name.clone()), node: id.clone(), problem };
            decision.record(stop, run.since);
        }
        if is_skipped {
            let why = "the step has failed too many times".into();
            decision.record(
                Event::StepSkipped { operation: name.clone(), node: id.clone(), step, why },
                run.since,
            );
        }
    }
    if safe_to_uncordon && run.phase == RunPhase::InFlight {
        back_out(context, &why, decision);
    }
}

/// From here on the node runs only its clean-up steps, and then waits for its turn again.
fn back_out(context: &StepContext, why: &str, decision: &mut Decision) {
    let (operation, node) = (context.operation.name.clone(), context.run.plan.node.clone());
    let cause = context.operation.cancelled.unwrap_or(context.run.since);
    decision.record(Event::NodeBackingOut { operation, node, why: why.to_owned() }, cause);
}
