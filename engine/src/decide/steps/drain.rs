//! Takes a node out of service in Kubernetes, and puts it back.

use super::{Precondition, Progress, StepContext, context::watching};
use crate::{
    decide::{
        context::{Decision, KubernetesAction, Report, Task},
        guards::pods,
    },
    log::{Failure, Hold, Step},
    model::{Span, list},
    spec::OnDrainTimeout,
    state::Attempt,
};

/// An attachment that no pod uses, and that is still there after this time, is left over from something else.
const DETACHES_WITHIN: Span = Span::seconds(120);

impl StepContext<'_> {
    pub fn cordon(&self) -> Progress {
        match self.view.kubernetes_node(&self.run.plan.name) {
            Some(node) if node.recordoned => self.ensure(
                KubernetesAction::Uncordon { node: self.run.plan.name.clone() },
                "removing driftlog's old cordon annotation from the Node",
            ),
            Some(node) if node.cordoned && node.cordon_is_ours => {
                Progress::Done("the Node is cordoned".into())
            }
            Some(node) if node.cordoned => {
                Progress::Done("someone else cordoned it, so it will stay cordoned".into())
            }
            _ => self.ensure(KubernetesAction::Cordon { node: self.run.plan.name.clone() }, "cordoning"),
        }
    }

    pub fn drain(&self, attempt: &Attempt, expired: bool) -> Progress {
        if self.was_uncordoned() {
            return Progress::Fail(Failure::Failed { why: "someone uncordoned it".into() });
        }
        let proceed = self.view.rollout().on_drain_timeout == OnDrainTimeout::Proceed;
        let detail = match self.report(attempt) {
            Some((_, Report::Done(evidence))) => return Progress::Done(evidence.clone()),
            Some((_, Report::Blocked(blockers))) if expired && proceed => {
                return Progress::Done(format!(
                    "the drain timed out, and onDrainTimeout is proceed: {}",
                    list(blockers)
                ));
            }
            Some((_, Report::Blocked(blockers))) if expired => {
                return Progress::Fail(Failure::DrainTimedOut { blockers: blockers.clone() });
            }
            Some((_, Report::Blocked(blockers))) => list(blockers),
            Some((_, Report::Waiting(why))) => why.clone(),
            _ => "evicting pods".into(),
        };
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        let task = Task::Kubernetes(KubernetesAction::Drain {
            id,
            node: self.run.plan.name.clone(),
            evict_unowned: self.view.rollout().evict_unowned_pods,
            budgets_first: pods::must_ask_budgets_first(self.view, self.run),
            stale_volume_after: self.view.rollout().drain_timeout.half().min(DETACHES_WITHIN),
        });
        Progress::Working { task: Some(task), detail }
    }

    /// This step never begins. It holds the node until a person uncordons it or ends the operation.
    pub fn stay_drained(&self) -> Precondition {
        if self.was_uncordoned() {
            Precondition::Skip("someone uncordoned it")
        } else {
            Precondition::Held(vec![Hold::Drained { node: self.run.plan.name.clone() }])
        }
    }

    /// Pods may come back from here on, so it waits until nothing else would hold the reboot.
    pub fn may_uncordon_early(&self, decision: &mut Decision) -> Precondition {
        if self.view.readings.own_node.as_ref() == Some(&self.run.plan.name) {
            self.may_take_down(decision)
        } else {
            Precondition::Skip("driftlog does not run on this node")
        }
    }

    pub fn has_uncordoned_early(&self) -> bool {
        self.run.attempts_at(Step::UncordonEarly) > 0
            && self.run.has_begun(|step| step == Step::UncordonEarly)
    }

    pub fn uncordon(&self, expired: bool) -> Progress {
        let name = &self.run.plan.name;
        let progress = match self.view.kubernetes.map(|kubernetes| kubernetes.nodes.get(name)) {
            None => watching("Kubernetes does not answer"),
            Some(Some(node)) if node.cordon_is_ours => {
                self.ensure(KubernetesAction::Uncordon { node: name.clone() }, "uncordoning")
            }
            Some(Some(node)) if node.cordoned => {
                Progress::Done("someone else cordoned the node, so it stays cordoned".into())
            }
            Some(_) => Progress::Done("the Node is schedulable".into()),
        };
        // Giving up would leave a healthy node cordoned.
        if expired && let Progress::Working { task, detail } = progress {
            return Progress::Overdue {
                task,
                hold: Hold::UncordonPending { node: name.clone(), why: detail },
            };
        }
        progress
    }
}
