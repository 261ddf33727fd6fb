//! The disruption budget: how many workers may be out of service, and whether the others have room for their pods.

use std::collections::BTreeSet;

use crate::{
    decide::{context::View, observe::warnings},
    log::{Hold, NodePlan},
    model::{Health, NodeId, Role},
    state::NodeRun,
};

/// The hold if one more worker would exceed `maxUnavailable`. Workers whose run passes `is_out` count,
/// and so does every worker that is not known to be ready, unless it is excluded.
pub fn budget_hold(view: &View, besides: Option<&NodeId>, is_out: fn(&NodeRun) -> bool) -> Option<Hold> {
    let out: BTreeSet<&NodeId> =
        view.in_flight().filter(|run| is_out(run)).map(|run| &run.plan.node).collect();
    let counts = |name: &String| !view.cluster.excluded.contains(name);
    let unidentified = || {
        let workers = view.cluster.unidentified.iter().filter(|(_, role)| **role == Role::Worker);
        workers.map(|(name, _)| name).filter(|name| counts(name))
    };
    let workers =
        || view.nodes_of(Role::Worker).filter(|(id, node)| counts(&node.facts.name) || out.contains(id));
    let down: Vec<String> = workers()
        .filter(|(id, node)| Some(*id) != besides && (node.health != Health::Ready || out.contains(id)))
        .map(|(_, node)| &node.facts.name)
        .chain(unidentified())
        .cloned()
        .collect();
    let max_unavailable = view.rollout().max_unavailable.of(workers().count() + unidentified().count());
    (down.len() >= max_unavailable && view.blackouts().is_empty())
        .then_some(Hold::BudgetSpent { down, max_unavailable })
}

/// Why no node may begin with a plan like this one.
pub fn plan_holds(view: &View, plan: &NodePlan) -> Vec<Hold> {
    let mut holds = Vec::new();
    // A drain needs room on the other nodes, and an install needs room on this one. A person's plain reboot or
    // decommission is not held, because it may be what a degraded node needs.
    if plan.drains() && (plan.install.is_some() || plan.config.is_some()) {
        let degraded = view
            .cluster
            .nodes
            .values()
            .filter(|node| {
                node.facts.role == Role::ControlPlane || !view.cluster.excluded.contains(&node.facts.name)
            })
            .filter(|node| node.health == Health::Ready && !node.concerns.is_empty());
        holds.extend(degraded.map(|node| Hold::NodeDegraded {
            node: node.facts.name.clone(),
            why: node.ailments().join(", "),
        }));
    }
    if plan.install.is_some() {
        holds.extend(warnings::unknown_overrides(view));
    }
    holds
}
