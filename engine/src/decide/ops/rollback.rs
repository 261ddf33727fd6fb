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
        plan.refuse(
            refusal(node).or_else(|| wrong_node(view, node)).or_else(|| would_not_boot(view, id, node)),
        );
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

/// After a bad release, only the nodes that are ahead of the spec have to go back. Any other node has no previous image,
/// which Talos would say only after the drain, or has one that is older than the spec.
fn wrong_node(view: &View, node: &Node) -> Option<String> {
    let is_ahead = |node: &Node| {
        let declared = view.wanted(node, None).and_then(|wanted| wanted.talos);
        declared.is_some_and(|declared| node.facts.build.talos > declared)
    };
    let ahead = view.cluster.nodes.values().filter(|other| is_ahead(other)).map(|other| &other.facts.name);
    let mut ahead = Vec::from_iter(ahead.filter(|name| !view.cluster.excluded.contains(*name)));
    ahead.sort();
    (!ahead.is_empty() && !is_ahead(node)).then(|| {
        let (name, ahead) = (&node.facts.name, list(&ahead));
        format!("{name} does not run a newer Talos than the spec declares. Roll back only the nodes that do: {ahead}")
    })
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
