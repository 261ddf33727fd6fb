//! NodeOperation `rollback`: boots the previous image of each of the named nodes.

use super::plan::{PlanInput, StagePlan, drained, node_plan};
use crate::{
    decide::context::View,
    log::{StageId, Step},
    state::Node,
};

pub fn plan(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("rollback");
    for (id, node) in input.targets(view) {
        plan.refuse(refusal(node));
        plan.nodes.push(node_plan(id, node, drained(view, node, &[], &[Step::Rollback])));
    }
}

/// Talos's rollback only switches boot slots, so it is refused if the other slot does not hold the previous image.
fn refusal(node: &Node) -> Option<String> {
    let name = &node.facts.name;
    let failed = node.barred_versions().find(|barred| **barred > node.facts.build.talos);
    if let Some(bad) = node.left_behind().map(|left| &left.talos).or(failed) {
        return Some(format!("{name} has just come off {bad}, and a rollback would boot that again"));
    }
    let pending = node.install.as_ref().filter(|install| install.boot_id == node.facts.boot_id)?;
    Some(format!("{name} has been given {} and has not booted it", pending.version))
}
