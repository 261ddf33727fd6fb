//! Whether a wipe may have reached its node, which decides whether it can still be called off.

use super::{MachineStage, View};
use crate::{
    log::Step,
    state::{NodeRun, Operation},
};

impl View<'_> {
    /// Whether a call to wipe has reached one of the operation's nodes, or may be on its way there.
    pub fn may_have_wiped(&self, operation: &Operation) -> bool {
        operation
            .runs
            .iter()
            .any(|run| run.is_over() && run.plan.steps.contains(&Step::Wipe) || self.is_wiping(run))
    }

    pub fn is_wiping(&self, run: &NodeRun) -> bool {
        let Some(attempt) = run.attempt.as_ref().filter(|_| run.step().is_some_and(Step::wipes)) else {
            let has_rebooted = self.node(&run.plan.node).zip(run.ended_boot.as_ref());
            return run.has_begun(Step::wipes)
                || has_rebooted.is_some_and(|(node, ended)| node.facts.boot_id != *ended);
        };
        let is_untouched = self.machine(&run.plan.node).is_some_and(|machine| {
            machine.boot_id == attempt.boot_id && machine.stage != MachineStage::Leaving
        });
        // The call is unsent if the attempt is from before this process started, or if the Lease does not have it
        // yet.
        let is_unsent = attempt.seq <= self.readings.unbroken_since || self.lease_lacks(attempt);
        !(is_untouched && is_unsent)
    }
}
