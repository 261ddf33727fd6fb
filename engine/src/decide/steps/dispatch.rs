//! Hands a step's work to a task, and reads the task's report.

use super::{
    Progress, StepContext,
    context::{ended, fatal, watching},
};
use crate::{
    decide::context::{
        KubernetesAction, LocalAction, LocalStep, Placement, Report, TalosAction, TalosStep, Task,
    },
    log::{Hold, Problem, Step, StepId},
    model::Time,
    state::Attempt,
};

/// A last check before a call is sent. The call waits for the Lease, and the cluster can change meanwhile.
pub enum DispatchGuard {
    None,
    InService(&'static str),
    Holds(Vec<Hold>),
    /// The call cannot be made until a person has acted.
    Refusal(&'static str),
}

impl From<Vec<Hold>> for DispatchGuard {
    fn from(holds: Vec<Hold>) -> Self {
        if holds.is_empty() { Self::None } else { Self::Holds(holds) }
    }
}

impl StepContext<'_> {
    pub fn report(&self, attempt: &Attempt) -> Option<&(Time, Report)> {
        self.view.readings.reports.get(&self.operation.step_id(self.run, self.step, attempt.number))
    }

    pub fn placement(&self, id: &StepId) -> Placement {
        Placement {
            job_name: self.view.state.job_name(self.view.cluster, id),
            keep_off: self.view.nodes_to_keep_off(&self.run.plan.name),
            runs_in_its_cluster: self.view.readings.own_node.is_some(),
        }
    }

    /// Runs a Talos call until it has reported, and takes the report as the step's progress.
    pub fn call(&self, attempt: &Attempt, action: TalosAction, doing: String) -> Progress {
        self.run_task(attempt, doing, |id, not_after| {
            Task::Talos(TalosStep {
                placement: self.placement(&id),
                name: self.run.plan.name.clone(),
                address: self.node.facts.address.clone(),
                boot_id: attempt.boot_id.clone(),
                id,
                not_after,
                while_booting: self.may_call_while_booting(),
                action,
            })
        })
    }

    pub fn run_locally(&self, attempt: &Attempt, action: LocalAction, doing: &str) -> Progress {
        self.run_task(attempt, doing.to_owned(), |id, not_after| {
            Task::Local(LocalStep { id, not_after, action })
        })
    }

    fn run_task(
        &self,
        attempt: &Attempt,
        doing: String,
        task: impl FnOnce(StepId, Time) -> Task,
    ) -> Progress {
        let detail = match self.report(attempt) {
            Some((_, Report::Refused(why))) if !self.step.configures() && self.step != Step::DryRun => {
                return self.refused(why);
            }
            Some((_, report)) if let Some(ended) = ended(report) => return ended,
            Some((_, Report::Waiting(why))) => why.clone(),
            _ => doing,
        };
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        Progress::Working { task: self.not_after(attempt).map(|not_after| task(id, not_after)), detail }
    }

    pub fn refused(&self, why: &str) -> Progress {
        fatal(Problem::StepRefused { step: self.step, why: why.to_owned() })
    }

    pub fn ensure(&self, action: KubernetesAction, doing: &str) -> Progress {
        let detail = self.view.readings.errors.get(&action).map_or(doing, String::as_str).to_owned();
        Progress::Working { task: Some(Task::Kubernetes(action)), detail }
    }

    /// Like `call`, but sends nothing if the guard objects. A call that may already be on its way is left to finish.
    pub fn call_unless(
        &self,
        guard: DispatchGuard,
        attempt: &Attempt,
        action: TalosAction,
        doing: &str,
    ) -> Progress {
        let has_ended = self.report(attempt).is_some_and(|(_, report)| report.is_final());
        match guard {
            DispatchGuard::None => self.call(attempt, action, doing.into()),
            DispatchGuard::InService(why) if self.is_unsent(attempt) => Progress::BackOut(why),
            DispatchGuard::Holds(holds) if self.is_unsent(attempt) => Progress::Held(holds),
            DispatchGuard::Refusal(why) if self.is_unsent(attempt) => self.refused(why),
            DispatchGuard::InService(_) | DispatchGuard::Holds(_) | DispatchGuard::Refusal(_) => {
                if has_ended {
                    self.call(attempt, action, doing.into())
                } else {
                    watching("the call may have been sent")
                }
            }
        }
    }

    fn is_unsent(&self, attempt: &Attempt) -> bool {
        self.step.disrupts() && self.view.lease_lacks(attempt)
    }
}
