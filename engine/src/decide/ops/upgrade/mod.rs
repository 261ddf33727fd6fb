//! UpgradePolicy: moves Talos and Kubernetes to their targets, one supported hop at a time.

pub mod boot_checks;
pub mod kubernetes;
mod left_behind;
pub mod route;
pub mod talos;

use super::{
    backup,
    plan::{PlanInput, StagePlan},
};
use crate::{decide::context::View, log::StageId, spec::UpgradeSpec};

pub fn plan(view: &View, spec: &UpgradeSpec, input: PlanInput, plan: &mut StagePlan) {
    plan_next_hop(view, spec, input.done, plan);
    talos::spare_rolled_back(view, input, plan);
    kubernetes::spare_rolled_back(view, input, plan);
    backup::before_upgrade(view, input.done, plan);
}

/// Tries each kind of stage in order, and stops at the first that has work or is blocked.
fn plan_next_hop(view: &View, spec: &UpgradeSpec, done: &[StageId], plan: &mut StagePlan) {
    let Some(route) = route::route(view, spec, plan) else { return };
    let applies_manifests = !spec.apply_manifests.is_empty();
    if applies_manifests {
        kubernetes::check_manifests(view, done, plan);
    }
    if !plan.is_decided()
        && let Some(goal) = &route.kubernetes_goal
    {
        kubernetes::check(view, &route.kubernetes, goal, done, plan);
        // A Kubernetes hop that was begun is finished before any other.
        if !plan.is_decided() {
            kubernetes::hop(view, goal.min(&route.kubernetes), done, plan);
        }
    }
    if !plan.is_decided() {
        talos::hop(view, &route, plan);
        left_behind::check_talos(view, spec, plan);
    }
    let next = route.nodes.values().filter_map(|(_, hops)| hops.first()).map(|hop| &hop.kubernetes).min();
    if !plan.is_decided()
        && let Some(version) = next.filter(|version| **version > route.kubernetes)
    {
        kubernetes::hop(view, version, done, plan);
    }
    if !plan.is_decided() && applies_manifests {
        kubernetes::manifests_alone(view, &route.kubernetes, done, plan);
    }
}
