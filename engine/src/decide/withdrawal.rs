//! A command's confirmation of a wipe lasts only as long as the command does.

use super::{Decision, View};
use crate::{
    Event, Origin, Stage, Step,
    state::{NodeRun, Operation},
};

/// Takes back each restore and each wipe whose command is gone, unless a restore has begun to wipe.
pub(super) fn withdraw_unattended_wipes(view: &View, decision: &mut Decision) {
    for operation in view.cluster.operations.values() {
        let is_armed = operation.is_open() && operation.cancelled.is_none() && operation.request.wipes();
        let is_unattended =
            operation.origin == Origin::Command && !view.readings.attended.contains(&operation.name);
        if is_armed
            && is_unattended
            && !(operation.request.restore().is_some() && may_have_wiped(view, operation))
        {
            decision
                .record(Event::OperationWithdrawn { operation: operation.name.clone() }, operation.created);
        }
    }
}

/// Whether a call to wipe has reached one of the operation's nodes, or may be on its way there.
pub(super) fn may_have_wiped(view: &View, operation: &Operation) -> bool {
    operation
        .runs
        .iter()
        .any(|run| run.is_over() && run.plan.steps.contains(&Step::Wipe) || is_wiping(view, run))
}

pub(super) fn is_wiping(view: &View, run: &NodeRun) -> bool {
    let Some(attempt) = run.attempt.as_ref().filter(|_| run.step().is_some_and(Step::wipes)) else {
        let has_rebooted = view.node(&run.plan.node).zip(run.ended_boot.as_ref());
        return run.has_begun(Step::wipes)
            || has_rebooted.is_some_and(|(node, ended)| node.facts.boot_id != *ended);
    };
    let is_untouched = view
        .machine(&run.plan.node)
        .is_some_and(|machine| machine.boot_id == attempt.boot_id && machine.stage != Stage::Leaving);
    // This process has had no task for an attempt from before its start, and sends none before the Lease has it.
    let is_unsent = attempt.seq <= view.readings.unbroken_since || view.lease_lacks(attempt);
    !(is_untouched && is_unsent)
}
