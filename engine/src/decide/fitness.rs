//! What a FleetRollout needs to know of one cluster: whether it could begin, and how it is doing.

use super::{Decision, Fitness, View, guards::permission};
use crate::{log::Hold, model::list, spec::DriftKind, state::NodeState};

pub fn assess(view: &View, cluster: &str, decision: &mut Decision) {
    if view.state.memberships(cluster).next().is_none() {
        return;
    }
    let rest = view.cluster.pause().or_else(|| permission::closed_window(view));
    if let Some(Hold::OutsideWindow { opens: Some(opens), .. }) = rest {
        decision.wait_until(view.now, opens);
    }
    decision.unavailable = blackout(decision).or(rest.map(|hold| hold.to_string()));
    if view.state.is_judged(cluster) {
        decision.fitness = fitness(view, decision);
    }
}

/// Gives only the hold's reason, because its message changes with every attempt to connect.
fn blackout(decision: &Decision) -> Option<String> {
    decision
        .holds
        .iter()
        .find(|hold| hold.is_blackout())
        .map(|hold| format!("driftlog cannot reach the cluster ({})", hold.reason()))
}

fn fitness(view: &View, decision: &mut Decision) -> Fitness {
    let cluster = view.cluster;
    let bars_the_target = |hold: &&Hold| {
        hold.is_alarm()
            || matches!(
                hold,
                Hold::UnsafeMove { .. }
                    | Hold::RemovedSettings { .. }
                    | Hold::KubernetesAhead { .. }
                    | Hold::NoInstaller { .. }
                    | Hold::OverrideNamesNoNode { .. }
                    | Hold::ExcludedNodeBehind { .. }
            )
    };
    let stop = cluster.blocking_stop().map(|stop| stop.problem.explain(&stop.name));
    if let Some(why) = stop.or_else(|| decision.holds.iter().find(bars_the_target).map(Hold::to_string)) {
        return Fitness::Failed(why);
    }
    // Cancelling a failed upgrade lifts its stop, but the cluster is no nearer to its versions.
    let is_off_target = cluster.open_signals().any(|(_, signal)| signal.kind != DriftKind::MachineConfig);
    if cluster.is_declined() && is_off_target && cluster.running().is_none_or(|open| open.cancelled.is_some())
    {
        return Fitness::Failed(Hold::Cancelled.to_string());
    }
    if cluster.running().is_some() {
        return Fitness::Busy;
    }
    if let Some(why) = blackout(decision) {
        return Fitness::Unwell(why);
    }
    if !decision.has_seen_all {
        return Fitness::Unknown;
    }
    let ailing = cluster
        .included_nodes()
        .filter(|(_, node)| node.state() != NodeState::Healthy)
        .map(|(_, node)| &node.facts.name);
    let ailing: Vec<_> =
        ailing.chain(cluster.unidentified.keys().filter(|name| !cluster.excluded.contains(*name))).collect();
    if !ailing.is_empty() {
        return Fitness::Unwell(format!("not healthy: {}", list(&ailing)));
    }
    decision.gates = Some(permission::watch_gates(view)).filter(|watch| !watch.gates.is_empty());
    if permission::require_open_gates(view, cluster.declared, decision) {
        return Fitness::Fit;
    }
    let closed = decision
        .holds
        .iter()
        .find_map(|hold| if let Hold::GateClosed { gate, .. } = hold { Some(gate) } else { None });
    closed.map_or(Fitness::Unknown, |gate| Fitness::Unwell(format!("the gate {gate} is closed")))
}
