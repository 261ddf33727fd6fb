//! The order of a stage's nodes, and which of them may be in flight together.

use std::collections::BTreeSet;

use crate::{
    decide::context::View,
    log::{NodePlan, Step},
    model::{Health, Role},
    spec::Start,
    state::{Operation, RunPhase},
};

pub fn sort(view: &View, nodes: &mut [NodePlan]) {
    nodes.sort_by_cached_key(|node| {
        let etcd = view.machine(&node.node).and_then(|machine| machine.healthy_etcd());
        // The etcd leader goes late, so that leadership moves only once.
        let leads = etcd.is_some_and(|etcd| etcd.leader == etcd.member);
        (
            !fixes_unready_node(view, node),
            node.role,
            goes_last(view, node),
            leads,
            node.name.len(),
            node.name.clone(),
        )
    });
    let repairs = nodes.iter().take_while(|node| fixes_unready_node(view, node)).count();
    if let Some(position) = first_to_try_config(view, &nodes[repairs..]) {
        nodes[repairs..=repairs + position].rotate_right(1);
    }
}

/// A worker that gets one of the control planes' config changes too. A mistake costs less there, so it goes first.
fn first_to_try_config(view: &View, nodes: &[NodePlan]) -> Option<usize> {
    let paths = |plan: &NodePlan| plan.config.as_ref().map(|config| config.paths.clone()).unwrap_or_default();
    let control_planes = nodes.iter().filter(|plan| plan.role == Role::ControlPlane);
    let shared = BTreeSet::from_iter(control_planes.flat_map(paths));
    nodes.iter().position(|plan| {
        plan.role == Role::Worker
            && view.node(&plan.node).is_some_and(|node| node.health == Health::Ready)
            && paths(plan).iter().any(|path| shared.contains(path))
    })
}

/// Whether a node with this plan may begin while others are in flight.
pub fn may_overlap(operation: &Operation, plan: &NodePlan) -> bool {
    if plan.role == Role::ControlPlane || operation.request.policy().start == Start::OneAtATime {
        false
    } else if plan.config.is_some() {
        // A config must work on one node of a role before a second node gets it.
        operation.runs.iter().any(|run| run.plan.role == plan.role && run.phase == RunPhase::Done)
    } else {
        plan.reboots()
    }
}

/// Whether the daemon runs on this node, and the plan could stop the daemon.
pub fn goes_last(view: &View, plan: &NodePlan) -> bool {
    view.readings.own_node.as_ref() == Some(&plan.name) && !plan.steps.contains(&Step::Defragment)
}

/// Whether the plan only sends a config to a node that is not ready. That disrupts nothing, and may repair it.
pub fn fixes_unready_node(view: &View, plan: &NodePlan) -> bool {
    let is_unwell = view.cluster.nodes.get(&plan.node).is_some_and(|node| node.health == Health::NotReady);
    is_unwell && plan.config.is_some() && !plan.reboots()
}
