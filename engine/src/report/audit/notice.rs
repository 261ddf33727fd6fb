//! Which events the webhook sends to a person, and under which headline.

use crate::{log::Event, state::Cluster};

pub(super) fn is_notice(known: &Cluster, event: &Event) -> bool {
    match event {
        Event::OperationPlanned { operation, .. } => {
            known.operations.get(operation).is_some_and(|open| open.stages.is_empty())
        }
        Event::AccessObserved { access } => {
            access.warnings().any(|warning| known.access.warnings().all(|old| old != warning))
        }
        Event::HoldStarted { hold } => hold.needs_person() && !hold.is_chosen(),
        Event::OperationFinished { .. }
        | Event::HoldOverdue { .. }
        | Event::HumanInterventionRequired { .. } => true,
        _ => false,
    }
}

/// For an event of the kind [`super::NOTICE`]: the webhook's `event` value, and the same in words.
pub fn headline(event: &Event) -> (&'static str, &'static str) {
    match event {
        Event::OperationPlanned { .. } => ("started", "started"),
        Event::OperationFinished { .. } => ("finished", "finished"),
        Event::HoldOverdue { .. } => ("heldTooLong", "is held too long"),
        _ => ("needsPerson", "needs a person"),
    }
}
