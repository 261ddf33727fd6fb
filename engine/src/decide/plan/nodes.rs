//! Reboots, rollbacks, drains, removals and defragmenting: the same steps for each of some nodes.

use super::{Asked, Plan, absent_plan, drained, node_plan, user_volumes};
use crate::{
    decide::{context::View, observe},
    log::{NodePlan, Step},
    model::{Health, Role, list},
    spec::{NodeAction, OperationSpec},
    state::Node,
};

pub(super) fn unknown_target(view: &View, request: &OperationSpec, may_have_left: bool) -> Option<String> {
    let action = request.node_action();
    let may_be_silent = action == Some(NodeAction::Decommission);
    let is_known = |name: &String| {
        view.node_named(name).is_some()
            || (may_have_left && view.cluster.departed.contains(name))
            || (may_be_silent && view.cluster.unidentified.contains_key(name))
    };
    let is_exempt = action == Some(NodeAction::ScaleUp) || request.restore().is_some();
    let unknown = request.target_nodes().iter().find(|name| !is_exempt && !is_known(name))?;
    let mut names: Vec<&String> = view.cluster.nodes.values().map(|node| &node.facts.name).collect();
    names.sort();
    Some(format!("there is no node `{unknown:.100}`, only {}", list(&names)))
}

pub(super) fn each(view: &View, request: &OperationSpec, asked: Asked, plan: &mut Plan) {
    let (targets, action) = (request.target_nodes(), request.node_action());
    let wipes = matches!(request, OperationSpec::NodeOperation(spec) if spec.perform_wipe);
    let is_selected = |node: &Node| {
        if targets.is_empty() {
            node.facts.role == Role::ControlPlane
        } else {
            targets.contains(&node.facts.name)
        }
    };
    let hook = |step: Step| Vec::from_iter(view.cluster.spec.hooks.at(step).map(|_| step));
    let stage = match action {
        Some(NodeAction::Rollback) => "rollback",
        Some(NodeAction::Decommission) => "decommission",
        Some(_) => "reboot",
        None if request.is_drain() => "drain",
        None => "defragment",
    };
    plan.stage = stage.into();
    for (id, node) in
        view.cluster.nodes.iter().filter(|(id, node)| is_selected(node) && !asked.covered.contains(id))
    {
        let of_etcd = |step: Step| Vec::from_iter((node.facts.role == Role::ControlPlane).then_some(step));
        let out_of_service =
            [hook(Step::BeforeNode), of_etcd(Step::CheckEtcd), vec![Step::Cordon, Step::Drain]].concat();
        let steps = match action {
            Some(NodeAction::Rollback) => drained(view, node, &[], &[Step::Rollback]),
            // The last step runs only if it is backed out.
            Some(NodeAction::Decommission) => [
                Vec::from_iter(wipes.then_some(Step::SaveConfig)),
                out_of_service,
                of_etcd(Step::LeaveEtcd),
                vec![if wipes { Step::Reset } else { Step::Shutdown }],
                hook(Step::AfterNode),
                vec![Step::DeleteNode, Step::Uncordon],
            ]
            .concat(),
            Some(_) => drained(view, node, &[], &[Step::Reboot]),
            None if request.is_drain() => {
                [out_of_service, vec![Step::Stay, Step::Uncordon], hook(Step::AfterNode)].concat()
            }
            None => vec![Step::Defragment, Step::Settle],
        };
        plan.refuse(asked.name, refusal(view, node, action, wipes));
        let kept_volumes = if wipes { user_volumes(view, id) } else { Vec::new() };
        plan.nodes.push(NodePlan { kept_volumes, ..node_plan(id, node, String::new(), steps) });
    }
    if action != Some(NodeAction::Decommission) {
        return;
    }
    for (name, role) in view.cluster.unidentified.iter().filter(|(name, _)| targets.contains(name)) {
        let steps = (*role == Role::ControlPlane)
            .then_some(Step::LeaveEtcd)
            .into_iter()
            .chain([Step::DeleteNode])
            .collect();
        plan.refuse(asked.name, wipes.then(|| cannot_wipe(name)).or_else(|| is_not_dead(view, name)));
        plan.nodes.extend(absent_plan(view, name, steps).map(|planned| NodePlan { role: *role, ..planned }));
    }
    let leaves_none = view.nodes_of(Role::ControlPlane).all(|(_, node)| targets.contains(&node.facts.name));
    plan.refuse(asked.name, leaves_none.then(|| "it would remove the last control plane".to_owned()));
}

fn cannot_wipe(name: &str) -> String {
    format!("{name} does not answer, so it cannot be wiped; leave out performWipe")
}

fn refusal(view: &View, node: &Node, action: Option<NodeAction>, wipes: bool) -> Option<String> {
    let name = &node.facts.name;
    match action? {
        NodeAction::Rollback => {
            let bad = node
                .left_behind()
                .map(|left| &left.talos)
                .or(node.barred_versions().find(|barred| **barred > node.facts.build.talos));
            let pending = node.install.as_ref().filter(|install| install.boot_id == node.facts.boot_id);
            bad.map(|bad| format!("{name} has just come off {bad}, and a rollback would boot that again")).or(
                pending.map(|install| {
                    format!("{name} has been given {} and has not booted it", install.version)
                }),
            )
        }
        NodeAction::Decommission if view.readings.own_node.as_ref() == Some(name) => {
            Some(format!("driftlog itself runs on {name}; move it first"))
        }
        NodeAction::Decommission if wipes && node.health == Health::Unreachable => Some(cannot_wipe(name)),
        NodeAction::Decommission if node.health == Health::Unreachable => is_not_dead(view, name),
        _ => None,
    }
}

fn is_not_dead(view: &View, name: &str) -> Option<String> {
    let sign = observe::sign_of_life(view, name)?;
    Some(format!(
        "{name} does not answer the Talos API, but {sign}, so its pods may still run. Repair the way to its \
         API, or power it off and wait until its Node is NotReady"
    ))
}
