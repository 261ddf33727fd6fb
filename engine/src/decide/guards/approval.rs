//! `rollout.approval`: an operation or a node begins only once a person has approved the plan that was shown.
//!
//! A plan's id is a hash that includes `Operation::revised`, so it changes whenever the operation's target does.

use super::{order, repair};
use crate::{
    decide::context::View,
    log::{Hold, Outline, StageId, StageOutline, Target},
    model::{clip, sha256_hex},
    spec::{Approval, Staging, Start},
    state::{NodeRun, Operation},
};

/// The hold while nothing of the operation may begin for lack of an approval.
pub fn hold(view: &View, operation: &Operation) -> Option<Hold> {
    let stage = operation.stages.last().filter(|_| !operation.is_stage_over())?;
    let (node, plan, summary) = match scope(view, operation) {
        Approval::None => return None,
        Approval::Operation => (None, id(view, operation, ""), whole_plan(operation, stage)),
        Approval::Node => {
            let (name, stage, reboots) = next_node(view, operation, stage)?;
            let summary = format!("{}, with {} reboot", work(stage), if reboots { "a" } else { "no" });
            (Some(name.clone()), node_id(view, operation, name, stage), summary)
        }
    };
    let is_approved = operation.approved.contains(&plan);
    (!is_approved).then(|| Hold::AwaitingApproval {
        operation: operation.name.clone(),
        node,
        plan,
        summary: clip(&summary),
    })
}

/// Whether this very node may begin. [`hold`] has already said that some node may.
pub fn allows(view: &View, operation: &Operation, run: &NodeRun) -> bool {
    let is_approved = |stage| operation.approved.contains(&node_id(view, operation, &run.plan.name, stage));
    scope(view, operation) != Approval::Node || operation.stages.last().is_some_and(is_approved)
}

/// Whether the target has changed since the path was rehearsed, so that nobody could be shown what they approve.
pub fn is_outdated(view: &View, operation: &Operation) -> bool {
    scope(view, operation) != Approval::None
        && operation.request.policy().staging == Staging::Rehearsed
        && operation.revised > operation.created
        && operation.outline.is_empty()
}

fn scope(view: &View, operation: &Operation) -> Approval {
    match view.rollout().approval {
        Approval::None => Approval::None,
        _ if operation.request.is_non_disruptive() => Approval::None,
        Approval::Node if operation.part_spec.policy().start != Start::AllAtOnce => Approval::Node,
        Approval::Node | Approval::Operation => Approval::Operation,
    }
}

/// The node whose approval the stage needs now, the stage that changes it, and whether that reboots it.
fn next_node<'a>(
    view: &View,
    operation: &'a Operation,
    stage: &'a StageId,
) -> Option<(&'a String, &'a StageId, bool)> {
    // The next node is offered only when the last is done, so that the person can check that one first.
    if operation.in_flight().next().is_some() {
        return None;
    }
    let first = operation.waiting().next()?;
    if first.plan.steps.iter().all(|step| step.prepares()) {
        // Checks and pulls need no approval. A backup waits for the next node's, or it would be old by then.
        let ahead = operation.stages_ahead().filter(|_| first.plan.target() == Target::Cluster)?;
        return ahead
            .iter()
            .find_map(|next| Some((next.first_node.as_ref()?, &next.stage, next.reboots > 0)));
    }
    let group = || operation.waiting().filter(|run| run.plan.role == first.plan.role && !operation.is_repair);
    let can_begin =
        |run: &&NodeRun| repair::is_ready(view, &run.plan.node) || order::fixes_unready_node(view, &run.plan);
    let next = group().find(|run| allows(view, operation, run)).or(group().find(can_begin)).unwrap_or(first);
    Some((&next.plan.name, stage, next.plan.reboots()))
}

fn whole_plan(operation: &Operation, stage: &StageId) -> String {
    let left = operation.runs.iter().filter(|run| !run.is_over()).map(|run| &run.plan);
    let current = vec![StageOutline::new(stage, left)];
    match operation.stages_ahead() {
        Some(ahead) => Outline([&current, ahead].concat()).to_string(),
        None => format!("{}, and then its later stages, which cannot be planned yet", Outline(current)),
    }
}

/// One approval covers a node for all stages of a Kubernetes hop.
fn work(stage: &StageId) -> String {
    stage.hop().unwrap_or_else(|| stage.to_string())
}

fn node_id(view: &View, operation: &Operation, node: &str, stage: &StageId) -> String {
    id(view, operation, &format!("{node}/{}", work(stage)))
}

fn id(view: &View, operation: &Operation, part: &str) -> String {
    let hash = sha256_hex(format!("{}/{}/{}/{part}", view.state.log_id, operation.name, operation.revised));
    hash[..8].to_owned()
}
