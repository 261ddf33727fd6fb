//! NodeOperation `decommission`: takes nodes out of the cluster for good.

use super::plan::{PlanInput, StagePlan, absent_plan, cordon_and_drain, hook, node_plan, user_volumes};
use crate::{
    decide::{context::View, observe::health},
    log::{NodePlan, StageId, Step},
    model::{Health, Role},
    spec::NodeOperationSpec,
};

pub fn plan(view: &View, spec: &NodeOperationSpec, input: PlanInput, plan: &mut StagePlan) {
    let (targets, wipes) = (&spec.target_nodes, spec.perform_wipe);
    let leave_etcd = |role: Role| Vec::from_iter((role == Role::ControlPlane).then_some(Step::LeaveEtcd));
    plan.stage = StageId::named("decommission");
    for (id, node) in input.targets(view) {
        let name = &node.facts.name;
        if view.readings.own_node.as_ref() == Some(name) {
            plan.refuse(format!("driftlog itself runs on {name}; move it first"));
        } else if node.health == Health::Unreachable {
            plan.refuse(refusal_if_unreachable(view, name, wipes));
        }
        let steps = [
            Vec::from_iter(wipes.then_some(Step::SaveConfig)),
            hook(view, Step::BeforeNode),
            cordon_and_drain(node).to_vec(),
            leave_etcd(node.facts.role),
            vec![if wipes { Step::Reset } else { Step::Shutdown }],
            hook(view, Step::AfterNode),
            // The run ends with the Node, so the uncordon runs only if the node is backed out.
            vec![Step::DeleteNode, Step::Uncordon],
        ];
        let kept_volumes = if wipes { user_volumes(view, id) } else { Vec::new() };
        plan.nodes.push(NodePlan { kept_volumes, ..node_plan(id, node, steps.concat()) });
    }
    for (name, role) in view.cluster.unidentified.iter().filter(|(name, _)| targets.contains(name)) {
        plan.refuse(refusal_if_unreachable(view, name, wipes));
        let steps = [leave_etcd(*role), vec![Step::DeleteNode]].concat();
        plan.nodes.extend(absent_plan(view, name, steps).map(|planned| NodePlan { role: *role, ..planned }));
    }
    if view.nodes_of(Role::ControlPlane).all(|(_, node)| targets.contains(&node.facts.name)) {
        plan.refuse("the decommission would remove the last control plane".to_owned());
    }
}

fn refusal_if_unreachable(view: &View, name: &str, wipes: bool) -> Option<String> {
    if wipes {
        return Some(format!("{name} does not answer, so it cannot be wiped; leave out performWipe"));
    }
    let sign = health::sign_of_life(view, name)?;
    Some(format!(
        "{name} does not answer the Talos API, but {sign}, so its pods may still run. Make its Talos API reachable again, or power it off and wait until its Node is NotReady"
    ))
}
