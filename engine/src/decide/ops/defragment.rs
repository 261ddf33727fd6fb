//! EtcdMaintenance `defrag`: defragments each etcd member in turn.

use super::plan::{PlanInput, StagePlan, node_plan};
use crate::{
    decide::context::View,
    log::{StageId, Step},
    model::Role,
};

pub fn plan(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("defragment");
    for (id, node) in view.nodes_of(Role::ControlPlane).filter(|(id, _)| !input.covered.contains(id)) {
        plan.nodes.push(node_plan(id, node, vec![Step::Defragment, Step::Settle]));
    }
}
