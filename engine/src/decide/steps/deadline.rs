//! How long an attempt at a step may take.

use super::StepContext;
use crate::{
    decide::context::Decision,
    log::Step,
    model::{Span, Time},
    state::Attempt,
};

/// Talos reports that it is rebooting well within this time after it accepts the call.
pub const REBOOT_SHOWS_WITHIN: Span = Span::seconds(3);

impl StepContext<'_> {
    /// The attempt's deadline. Its call must not be sent after this.
    pub fn not_after(&self, attempt: &Attempt) -> Option<Time> {
        let limit = self.view.cluster.step_limit(&self.run.plan, self.step);
        self.view.deadline(attempt.started, limit.timeout, limit.grace)
    }

    pub fn check_deadline(&self, attempt: &Attempt, decision: &mut Decision) -> bool {
        let extra = if self.step == Step::Settle {
            self.view.rollout().settle
        } else if self.step.reboots() && self.is_still_up(attempt) {
            // This leaves time to see the effect of a call that was cut off at the last moment.
            REBOOT_SHOWS_WITHIN.times(2)
        } else {
            Span::default()
        };
        // In a restore no control plane can get ready before etcd is back, so the latest attempt sets the deadline.
        let others = self
            .operation
            .runs
            .iter()
            .filter(|_| self.step == Step::Verify && self.operation.part_spec.restore().is_some());
        let attempts = others.filter_map(|run| run.attempt.as_ref()).chain([attempt]);
        let last = attempts.max_by_key(|attempt| attempt.started).unwrap_or(attempt);
        let Some(deadline) = self.not_after(last).map(|end| end + extra) else { return false };
        // A daemon that was frozen wakes with old readings, and must not judge the node by them.
        let machine = self.view.readings.machines.get(&self.node.facts.address).map(|sample| sample.at);
        let kubernetes = self
            .view
            .readings
            .kubernetes
            .as_ref()
            .map(|sample| sample.at)
            .filter(|_| self.step == Step::Verify);
        let has_looked = self.step == Step::Drain
            || self.step.is_hook()
            || self.run.plan.absent
            || machine.into_iter().chain(kubernetes).all(|at| at >= deadline);
        let is_late = decision.wait_until(self.view.now, deadline);
        if let Some(watch) = decision.machines.get_mut(&self.node.facts.address) {
            watch.closely |= is_late;
        }
        is_late && has_looked
    }
}
