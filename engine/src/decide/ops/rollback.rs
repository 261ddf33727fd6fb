//! NodeOperation `rollback`: boots the previous image of each of the named nodes.

use super::{
    plan::{PlanInput, StagePlan, drained, node_plan},
    upgrade::boot_checks,
};
use crate::{
    decide::context::View,
    log::{StageId, Step},
    model::{NodeId, list},
    state::Node,
};

pub fn plan(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("rollback");
    for (id, node) in input.targets(view) {
        plan.refuse(refusal(node).or_else(|| would_not_boot(view, id, node)));
        plan.nodes.push(node_plan(id, node, drained(view, node, &[], &[Step::Rollback])));
    }
}

/// Talos's rollback only switches boot slots, so it is refused if the other slot does not hold the previous image.
fn refusal(node: &Node) -> Option<String> {
    let name = &node.facts.name;
    let failed = node.barred_versions().find(|barred| **barred > node.facts.build.talos);
    if let Some(bad) = node.left_behind().map(|left| &left.talos).or(failed) {
        return Some(format!(
            "{name} has already gone back from {bad}, and a rollback would boot that version again"
        ));
    }
    let pending = node.install.as_ref().filter(|install| install.boot_id == node.facts.boot_id)?;
    Some(format!("{name} has {} installed, but has not booted it yet", pending.version))
}

/// If this log has not seen what the other slot holds, it is taken to be the minor before.
fn would_not_boot(view: &View, id: &NodeId, node: &Node) -> Option<String> {
    let previous = node.previous_build.as_ref().map(|build| &build.talos);
    let (major, minor) = node.facts.build.talos.minor();
    let minor = previous.map_or((major, minor.saturating_sub(1)), |talos| talos.minor());
    if let Some(refusal) = boot_checks::etcd_downgrade(view, id, node, minor) {
        return Some(refusal.to_string());
    }
    let found = boot_checks::obstacles_in_config(view, id, node, previous?, false);
    (!found.is_empty())
        .then(|| format!("the config of {} must change first: {}", node.facts.name, list(&found)))
}
