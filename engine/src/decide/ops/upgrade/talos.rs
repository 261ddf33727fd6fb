//! One Talos hop: the nodes whose next release is of the lowest minor.

use super::{boot_checks, kubernetes, route::Route};
use crate::{
    decide::{
        context::View,
        observe::warnings,
        ops::plan::{PlanInput, StagePlan, drained, node_plan},
    },
    log::{Hold, InstallPlan, NodePlan, Problem, StageKind, Step},
    talos::{Wanted, installer, path},
};

pub fn hop(view: &View, route: &Route, plan: &mut StagePlan) {
    let moves = route.nodes.iter().filter_map(|(id, (wanted, hops))| {
        let node = view.cluster.nodes.get(*id)?;
        let running = &node.facts.build;
        let next = hops.first().map_or(&running.talos, |hop| &hop.talos);
        // A new schematic comes with the next release, unless there is none to come.
        let is_last = hops.iter().all(|hop| hop.talos == running.talos);
        (*next != running.talos || (is_last && !wanted.is_met_by(running)))
            .then_some((*id, node, wanted, next))
    });
    let moves: Vec<_> = moves.collect();
    if let Some(hold) = warnings::unknown_overrides(view).filter(|_| !moves.is_empty()) {
        return plan.block(hold);
    }
    let lowest = moves.iter().map(|(.., next)| next.minor()).min();
    let moves = || moves.iter().filter(|(.., next)| Some(next.minor()) == lowest);
    plan.stage = moves()
        .map(|(.., next)| *next)
        .max()
        .map(|version| StageKind::Talos(version.clone()).into())
        .unwrap_or_default();
    for (id, node, wanted, next) in moves().copied() {
        let (facts, name) = (&node.facts, node.facts.name.clone());
        // The route is checked for the API server's version, and this node's own components may be older.
        let mut own = facts.kubernetes().filter(|(_, version)| version.minor() != route.kubernetes.minor());
        if let Some(refusal) =
            own.find_map(|(_, version)| path::supports(next, version, &view.cluster.spec.compatibility).err())
        {
            plan.block(Hold::UnsafeMove { node: name, refusal });
            continue;
        }
        let chosen = installer::choose(facts, &Wanted { talos: Some(next.clone()), ..wanted.clone() });
        let ((image, to), images) = match (chosen, kubernetes::pins(view, id, node)) {
            (Ok(chosen), Ok(pins)) => (chosen, pins),
            (Err(why), _) => {
                plan.block(Hold::NoInstaller { node: name, why: why.to_string() });
                continue;
            }
            (_, Err(hold)) => {
                plan.block(hold);
                continue;
            }
        };
        let kept = match boot_checks::check_install(view, id, node, &to) {
            Ok(kept) => kept,
            Err(hold) => {
                plan.block(hold);
                continue;
            }
        };
        if node.fell_back_from(&to.talos) {
            plan.problems.push((id.clone(), Problem::FellBack { from: to.talos.clone() }));
        }
        let pin: &[Step] = if images.is_empty() { &[] } else { &[Step::Patch] };
        let install: &[Step] = if facts.build.talos.has_lifecycle_api()
            && !kept.needs_upgrade_call
            && !view.rollout().staged_install
        {
            &[Step::Install, Step::Reboot]
        } else {
            &[Step::Upgrade]
        };
        let steps = [vec![Step::Pull], drained(view, node, pin, install)].concat();
        let keeps_extensions = facts.has_extensions && to.schematic.is_none() && wanted.installer.is_none();
        let goal = format!("Talos {} {}", to.talos, to.schematic_or_empty());
        let install =
            Some(InstallPlan { wanted: wanted.clone(), image, keeps_extensions, kernel_args: kept.names });
        plan.nodes.push(NodePlan { to, install, images, goal, ..node_plan(id, node, steps) });
    }
}

/// A correction must not undo a person's rollback.
pub fn spare_rolled_back(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.nodes.retain(|planned| {
        let left = view.cluster.nodes.get(&planned.node).and_then(|node| node.left_behind());
        let undone = left.filter(|left| {
            input.requested_as.is_none() && planned.install.is_some() && left.same_image(&planned.to)
        });
        plan.holds.extend(
            undone.map(|left| Hold::RolledBack { node: planned.name.clone(), from: left.talos.clone() }),
        );
        undone.is_none()
    });
    // Drop the problems of the nodes that were just left out, since nothing will be tried on them.
    plan.problems.retain(|(id, _)| plan.nodes.iter().any(|planned| planned.node == *id));
}
