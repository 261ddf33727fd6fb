//! NodeMaintenance `drain`: keeps a node out of service until a person is done with it.

use super::plan::{PlanInput, StagePlan, cordon_and_drain, hook, node_plan};
use crate::{
    decide::context::View,
    log::{StageId, Step},
};

pub fn plan(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("drain");
    let (before, after) = (hook(view, Step::BeforeNode), hook(view, Step::AfterNode));
    for (id, node) in input.targets(view) {
        let steps = [&before, cordon_and_drain(node), &[Step::Stay, Step::Uncordon], &after].concat();
        plan.nodes.push(node_plan(id, node, steps));
    }
}
