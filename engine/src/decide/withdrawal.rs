//! Withdraws a wipe whose command has been stopped, so that it cannot run later by surprise.

use super::{Decision, View};
use crate::log::{Event, Origin};

/// Takes back each restore and each wipe whose command is gone, unless a restore has begun to wipe.
pub fn withdraw_unattended_wipes(view: &View, decision: &mut Decision) {
    for operation in view.cluster.operations.values() {
        let is_armed = operation.is_open() && operation.cancelled.is_none() && operation.request.wipes();
        let is_unattended =
            operation.origin == Origin::Command && !view.readings.attended.contains(&operation.name);
        if is_armed
            && is_unattended
            && !(operation.request.restore().is_some() && view.may_have_wiped(operation))
        {
            decision
                .record(Event::OperationWithdrawn { operation: operation.name.clone() }, operation.created);
        }
    }
}
