//! Records which nodes are degraded. A concern is raised at once, and cleared only after a margin and a delay.

use std::collections::BTreeMap;

use crate::{
    decide::context::{Decision, KnownNode, MachineStage, View, Vitals},
    log::Event,
    model::{Concern, Health, clip},
    state::Node,
};

pub fn record(view: &View, decision: &mut Decision) {
    if view.kubernetes.is_none() {
        return;
    }
    // Nodes in flight are skipped, because their readings during a reboot say nothing about how they run.
    for known @ &KnownNode { id, node, .. } in view.known_nodes().filter(|known| !view.is_in_flight(known.id))
    {
        let running = known.machine().filter(|machine| machine.stage == MachineStage::Running);
        let Some(vitals) = running.and_then(|machine| machine.vitals.as_ref()) else { continue };
        let mut concerns = found(view, known, vitals);
        if concerns.is_empty() && node.concerns.is_empty() {
            continue;
        }
        for (concern, (why, since)) in &node.concerns {
            if concerns.contains_key(concern)
                || !decision.wait_until(view.now, *since + view.cluster.spec.health.recover_after)
            {
                concerns.insert(*concern, why.clone());
            }
        }
        if !concerns.keys().eq(node.concerns.keys()) {
            decision.record(Event::NodeConcernsChanged { node: id.clone(), concerns }, None);
        }
    }
}

fn found(
    view: &View,
    &KnownNode { node, registered, .. }: &KnownNode,
    vitals: &Vitals,
) -> BTreeMap<Concern, String> {
    let (policy, mut concerns) = (&view.cluster.spec.health, BTreeMap::new());
    for concern in registered.map_or(&[][..], |found| &found.pressures) {
        concerns.insert(*concern, format!("the kubelet reports pressure on {concern:?}").to_lowercase());
    }
    for (concern, what, used, threshold) in [
        (Concern::Memory, "its memory", vitals.memory_percent, policy.memory_percent),
        (Concern::Disk, "/var", vitals.disk_percent, policy.disk_percent),
    ] {
        let margin = if node.concerns.contains_key(&concern) { policy.hysteresis_percent } else { 0 };
        if let Some(used) = used.filter(|used| *used >= threshold.saturating_sub(margin)) {
            concerns.insert(concern, format!("{used}% of {what} is in use"));
        }
    }
    // A node that is not ready is reported as such already. etcd is asked directly, because Talos's view of it lags.
    let failing: Vec<&str> =
        vitals.failing_services.iter().map(String::as_str).filter(|service| *service != "etcd").collect();
    if node.health == Health::Ready && !failing.is_empty() {
        concerns.insert(Concern::Services, clip(&format!("failing: {}", failing.join(", "))));
    }
    concerns
}

/// Whether to delay recording that a flapping node has recovered. A node that goes down is recorded at once.
pub fn check_damping(view: &View, node: &Node, now: Health, decision: &mut Decision) -> bool {
    let is_down = |health| matches!(health, Health::NotReady | Health::Unreachable);
    is_down(node.health)
        && now != Health::Unknown
        && node.is_flapping(view.now)
        && !decision.wait_until(view.now, node.health_since + view.cluster.spec.health.recover_after)
}
