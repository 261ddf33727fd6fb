//! NodeOperation `rollback`: boots the previous image of each of the named nodes.

use super::{
    plan::{PlanInput, StagePlan, drained, node_plan},
    upgrade::boot_checks,
};
use crate::{
    decide::context::View,
    log::{StageId, Step},
    model::{Health, NodeId, list},
    state::Node,
};

pub fn plan(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("rollback");
    for (id, node) in input.targets(view) {
        match (refusal(node), wrong_node(view, node)) {
            (None, Some(why)) => plan.refuse_for_good(&why),
            (why, _) => plan.refuse(why.or_else(|| would_not_boot(view, id, node))),
        }
        plan.nodes.push(node_plan(id, node, drained(view, node, &[], &[Step::Rollback])));
    }
    if !plan.blocked {
        plan.refuse(earlier_refusal(view, input));
    }
}

/// Otherwise a request for the wrong node would begin as soon as the right ones have gone back.
fn earlier_refusal(view: &View, input: PlanInput) -> Option<String> {
    view.cluster.operations.get(input.requested_as?)?.stays_refused.then(|| {
        "this rollback named a node that was not ahead of the spec, so it does not begin by itself. To run it now, give it a new name".into()
    })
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

/// After a bad release, only the nodes that are ahead of the spec have to go back. Another node that works has either
/// no previous image, which Talos would say only after the drain, or one that is older than the spec.
fn wrong_node(view: &View, node: &Node) -> Option<String> {
    let declared = |node: &Node| view.wanted(node, None)?.talos;
    let is_ahead = |node: &Node| declared(node).is_some_and(|declared| node.facts.build.talos > declared);
    let own = declared(node)?;
    let goes_back_to_the_spec = node.previous_build.as_ref().is_some_and(|previous| previous.talos == own);
    if is_ahead(node) || goes_back_to_the_spec || node.health != Health::Ready {
        return None;
    }
    let ahead = view.cluster.nodes.values().filter(|other| is_ahead(other)).map(|other| &other.facts.name);
    let mut ahead = Vec::from_iter(ahead.filter(|name| !view.cluster.excluded.contains(*name)));
    ahead.sort();
    (!ahead.is_empty()).then(|| {
        format!(
            "{} does not run a newer Talos than the declared {own}, so take it out of this request. These nodes do: {}",
            node.facts.name,
            list(&ahead)
        )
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
