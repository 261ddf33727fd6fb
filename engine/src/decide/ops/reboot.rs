//! NodeOperation `reboot`: drains and reboots each of the named nodes.

use super::plan::{PlanInput, StagePlan, drained, node_plan};
use crate::{
    decide::context::View,
    log::{StageId, Step},
};

pub fn plan(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan.stage = StageId::named("reboot");
    for (id, node) in input.targets(view) {
        plan.nodes.push(node_plan(id, node, drained(view, node, &[], &[Step::Reboot])));
    }
}
