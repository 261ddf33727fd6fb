//! Runs the commands that a cluster declares for before and after an operation or a node.

use super::{Progress, StepContext, context::ended};
use crate::{
    decide::context::{HookStep, Report, Task},
    state::Attempt,
};

impl StepContext<'_> {
    pub fn hook(&self, attempt: &Attempt) -> Progress {
        let Some(hook) = self.view.cluster.spec.hooks.at(self.step) else {
            return Progress::Done("the hook is no longer declared".into());
        };
        let detail = match self.report(attempt) {
            Some((_, Report::Waiting(why))) => why.clone(),
            Some((_, report)) if let Some(ended) = ended(report) => return ended,
            _ => "the hook is running".into(),
        };
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        let mut env = vec![
            ("DRIFTLOG_CLUSTER", self.view.short_name().to_owned()),
            ("DRIFTLOG_OPERATION", self.operation.name.clone()),
        ];
        if !self.step.is_operation_hook() {
            env.extend([
                ("DRIFTLOG_NODE", self.run.plan.name.clone()),
                ("DRIFTLOG_NODE_ADDRESS", self.node.facts.address.clone()),
            ]);
        }
        let placement = self.placement(&id);
        Progress::Working {
            task: Some(Task::Hook(HookStep { id, hook: hook.clone(), env, placement })),
            detail,
        }
    }
}
