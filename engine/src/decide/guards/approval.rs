//! `rollout.approval`: an operation or a node begins only once a person has approved the plan that was shown.
//!
//! A plan's id is a hash that includes `Operation::revised`, so it changes whenever the operation's target does.

use super::{order, repair};
use crate::{
    decide::context::View,
    log::{Hold, Outline, StageOutline, Target},
    model::{clip, sha256_hex},
    spec::{Approval, Start},
    state::{NodeRun, Operation},
};

/// The hold while nothing of the operation may begin for lack of an approval.
pub fn hold(view: &View, operation: &Operation) -> Option<Hold> {
    if operation.is_stage_over() {
        return None;
    }
    match scope(view, operation) {
        Approval::None => None,
        Approval::Operation => {
            let plan = id(view, operation, "");
            (!operation.approved.contains(&plan))
                .then(|| awaiting(operation, None, plan, whole_plan(operation)))
        }
        Approval::Node => {
            // The next node is offered only when the last is done, so that the person can check that one first.
            if operation.in_flight().next().is_some() {
                return None;
            }
            let first = operation.waiting().next()?;
            let group = || operation.waiting().filter(|run| run.plan.role == first.plan.role);
            if group().any(|run| allows(view, operation, run)) {
                return None;
            }
            let can_begin = |run: &NodeRun| {
                repair::is_ready(view, &run.plan.node) || order::fixes_unready_node(view, &run.plan)
            };
            let next = group().find(|run| !operation.is_repair && can_begin(run)).unwrap_or(first);
            let reboot = if next.plan.reboots() { "with a reboot" } else { "with no reboot" };
            let summary = format!("{}, {reboot}", work(operation));
            Some(awaiting(operation, Some(next), node_id(view, operation, next), summary))
        }
    }
}

/// Whether this very node may begin. [`hold`] has already said that some node may.
pub fn allows(view: &View, operation: &Operation, run: &NodeRun) -> bool {
    scope(view, operation) != Approval::Node || operation.approved.contains(&node_id(view, operation, run))
}

/// What needs an approval in the operation's current stage.
fn scope(view: &View, operation: &Operation) -> Approval {
    let asked = view.rollout().approval;
    if asked == Approval::None || operation.request.is_non_disruptive() {
        return Approval::None;
    }
    if asked == Approval::Operation || operation.part_spec.policy().start == Start::AllAtOnce {
        return Approval::Operation;
    }
    let plans = || operation.runs.iter().map(|run| &run.plan);
    if plans().any(|plan| plan.steps.iter().any(|step| !step.prepares())) {
        Approval::Node
    } else if plans().any(|plan| plan.target() == Target::Cluster) && operation.approved.is_empty() {
        // A backup that was taken before the wait would be old by the time that it is needed.
        Approval::Operation
    } else {
        Approval::None
    }
}

fn awaiting(operation: &Operation, run: Option<&NodeRun>, plan: String, summary: String) -> Hold {
    let node = run.map(|run| run.plan.name.clone());
    Hold::AwaitingApproval { operation: operation.name.clone(), node, plan, summary: clip(&summary) }
}

fn whole_plan(operation: &Operation) -> String {
    let left = operation.runs.iter().filter(|run| !run.is_over()).map(|run| &run.plan);
    let current = operation.stages.last().map(|stage| StageOutline::new(stage, left));
    let ahead = operation.stages_ahead().unwrap_or_default().iter().cloned();
    Outline(current.into_iter().chain(ahead).collect()).to_string()
}

/// One approval covers a node for all stages of a Kubernetes hop.
fn work(operation: &Operation) -> String {
    operation.stages.last().map(|stage| stage.hop().unwrap_or_else(|| stage.to_string())).unwrap_or_default()
}

fn node_id(view: &View, operation: &Operation, run: &NodeRun) -> String {
    id(view, operation, &format!("{}/{}", run.plan.node.0, work(operation)))
}

fn id(view: &View, operation: &Operation, part: &str) -> String {
    let hash = sha256_hex(format!("{}/{}/{}/{part}", view.state.log_id, operation.name, operation.revised));
    hash[..8].to_owned()
}
