//! Limits how far an upgrade may get ahead of a control plane that it leaves alone, as a canary or an exclusion does.

use crate::{
    decide::{context::View, ops::plan::StagePlan},
    log::Hold,
    model::{Component, Role, Version},
    spec::UpgradeSpec,
};

/// Kubernetes allows no kubelet, controller manager or scheduler of a newer minor than the oldest API server.
pub fn excluded_api_server(view: &View, target: &Version) -> Option<Hold> {
    view.nodes_of(Role::ControlPlane).find_map(|(_, node)| {
        let (node, running) = (&node.facts.name, node.facts.components.get(&Component::ApiServer)?);
        (view.cluster.excluded.contains(node) && running.minor() < target.minor()).then(|| {
            Hold::ExcludedNodeBehind {
                node: node.clone(),
                of: "Kubernetes".into(),
                running: running.clone(),
                target: target.clone(),
            }
        })
    })
}

/// Talos is upgraded one minor at a time, so in an ordinary roll no node is further ahead of a control plane than that.
pub fn check_talos(view: &View, upgrade: &UpgradeSpec, plan: &mut StagePlan) {
    let is_excluded = |name| view.cluster.excluded.contains(name);
    let stays =
        |name| is_excluded(name) || !(upgrade.target_nodes.is_empty() || upgrade.target_nodes.contains(name));
    let staying =
        view.nodes_of(Role::ControlPlane).map(|(_, node)| &node.facts).filter(|facts| stays(&facts.name));
    let Some(oldest) = staying.min_by_key(|facts| &facts.build.talos) else { return };
    let (node, running) = (oldest.name.clone(), oldest.build.talos.clone());
    let rises = plan.nodes.iter().filter(|planned| planned.to.talos.minor() > planned.from.talos.minor());
    let Some(target) = rises.map(|planned| planned.to.talos.clone()).max() else { return };
    if target.minor().1 <= running.minor().1.saturating_add(1) {
        return;
    }
    if is_excluded(&oldest.name) {
        plan.block(Hold::ExcludedNodeBehind { node, of: "Talos".into(), running, target });
    } else {
        plan.refuse(format!(
            "Talos {target} is more than one minor ahead of the control plane {node}, which stays at {running}. \
             Declare the next minor first"
        ));
    }
}
