//! Chooses what the observers watch, and what they poll closely because a roll depends on it.

use super::{Decision, View, Watch, guards::permission};
use crate::{log::Step, model::Role, state::Operation};

pub fn choose_watches(view: &View, decision: &mut Decision) {
    decision.machines = view
        .index
        .addresses
        .iter()
        .map(|address| {
            (
                (*address).to_owned(),
                Watch { vitals_every: Some(view.cluster.spec.health.interval), ..Watch::default() },
            )
        })
        .collect();
    decision.control_planes =
        view.nodes_of(Role::ControlPlane).map(|(_, node)| node.facts.address.clone()).collect();
    let is_moving = |operation: &Operation| {
        let rests = !operation.is_repair && permission::hold_on(view, operation).is_some();
        !(rests || view.cluster.has_stopped(operation))
            || operation.in_flight().any(|run| view.cluster.stop_at(operation, &run.plan.node).is_none())
    };
    if !view.cluster.active().filter(|operation| !operation.request.is_non_disruptive()).any(is_moving) {
        return;
    }
    decision.kubernetes.closely = true;
    decision.gates = Some(permission::watch_gates(view)).filter(|watch| !watch.gates.is_empty());
    for address in &decision.control_planes {
        decision.machines.entry(address.clone()).or_default().closely = true;
    }
    for run in view.in_flight() {
        if let Some(node) = view.cluster.nodes.get(&run.plan.node) {
            let watch = decision.machines.entry(node.facts.address.clone()).or_default();
            let installs = run.step() == Some(Step::Install);
            // Every call adds to the node's log, and could push out the mark that shows how the install went.
            watch.closely = !(installs && node.install.is_some());
            watch.log_mark = installs && run.attempt.is_none();
        }
    }
}
