//! When a correction of drift makes way for what a person asks for.

use super::rehearsal;
use crate::{
    decide::{context::View, guards::approval},
    log::Hold,
    spec::{Lane, OperationSpec},
    state::{Operation, OperationPhase},
};

/// The queued operation for which a running correction ends. What the correction leaves is planned again later.
///
/// A canary or an upgrade outside the windows would come too late after the correction. And a correction that nobody
/// has approved must not keep everything else waiting, nor one that no daemon carries on keep an upgrade waiting.
pub fn gives_way_to<'a>(view: &View<'a>, running: &Operation) -> Option<&'a Operation> {
    if running.by.is_some() || running.runs_concurrently() || !view.can_plan() {
        return None;
    }
    let mut queued = view.cluster.operations.values().filter(|next| {
        next.phase == OperationPhase::Queued
            && next.has_work()
            && next.cancelled.is_none()
            && matches!(next.request.policy().lane, Lane::Exclusive | Lane::ExclusiveOrRepair)
    });
    queued.find(|next| {
        let goes_first = next.request.is_canary()
            || next.request.ignores_windows()
            || (next.request.upgrade().is_some() && !view.may_advance(running))
            || (running.approved.is_empty() && approval::hold(view, running).is_some());
        // If it could not begin, the correction would be created and ended again and again.
        goes_first && view.may_advance(next) && {
            let plan = rehearsal::first_stage(view, &next.request, Some(&next.name));
            plan.may_begin() && !plan.nodes.is_empty()
        }
    })
}

/// The hold if this correction would upgrade the nodes that wait for a canary to be judged.
pub fn after_canary(view: &View, correction: &OperationSpec) -> Option<Hold> {
    correction.upgrade()?;
    view.cluster.canary.clone().map(|nodes| Hold::AfterCanary { nodes })
}
