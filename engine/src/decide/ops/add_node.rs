//! NodeOperation `scale-up`: gives a new machine its config, then upgrades it if it runs an older Talos.

use super::{
    config, corrections,
    plan::{PlanInput, StagePlan, absent_plan},
    upgrade,
};
use crate::{
    decide::{context::View, steps::join::joining_config},
    log::{JoinPlan, NodePlan, StageId, Step},
    spec::{DriftKind, NodeOperationSpec, OperationSpec},
};

pub fn plan(view: &View, spec: &NodeOperationSpec, input: PlanInput, plan: &mut StagePlan) {
    if !input.done.is_empty() {
        return catch_up(view, input, plan);
    }
    let Some((address, role)) = spec.target_node_ip.map(|ip| ip.to_string()).zip(spec.node_role) else {
        return;
    };
    let identity = match joining_config(view, spec) {
        Ok(config) => config.identity(),
        Err(why) => return plan.refuse(why.to_string()),
    };
    let join = JoinPlan {
        addresses: identity.addresses.into_iter().chain([address.clone()]).collect(),
        hostname: identity.hostname,
    };
    let taken = config::claims(view);
    let addresses = join.addresses.iter().map(|address| format!("address={address}"));
    let hostname = join.hostname.iter().map(|name| format!("hostname={name}"));
    if let Some(claim) = addresses.chain(hostname).find(|claim| taken.contains_key(claim)) {
        plan.refuse(format!("a node of the cluster already has {claim}"));
    }
    plan.stage = StageId::named("join");
    plan.nodes.extend(
        absent_plan(view, &address, vec![Step::Join, Step::AwaitJoin]).map(|planned| NodePlan {
            role,
            join: Some(Box::new(join)),
            ..planned
        }),
    );
}

/// Plans the Talos upgrade of the new node. A machine that was installed before boots the version on its disk.
fn catch_up(view: &View, input: PlanInput, plan: &mut StagePlan) {
    let Some(operation) =
        input.requested_as.and_then(|name| view.cluster.operations.get(name)).filter(|_| !view.is_rehearsal)
    else {
        return;
    };
    let Some(OperationSpec::UpgradePolicy(upgrade)) =
        corrections::corrections(view, &[DriftKind::TalosVersion]).pop()
    else {
        return;
    };
    let is_new = |id: &_| view.cluster.nodes.get(id).is_some_and(|node| node.first_seen > operation.created);
    let Some(mut route) = upgrade::route::route(view, &upgrade, plan) else { return };
    route.nodes.retain(|id, _| is_new(id));
    upgrade::talos::hop(view, &route, plan);
}
