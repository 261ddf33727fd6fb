//! Plans an operation: which nodes, in what order, with which image and steps.

use super::View;
use crate::{
    Hold, NodeId, NodePlan, Problem, Refusal, Role, Step,
    compatibility::check_move,
    installer,
    spec::{ClusterRef, OperationSpec, RollingStrategy, UpgradeSpec, UpgradeType},
    state::Node,
};

/// After this many corrections of one node to one build, something else is changing it.
const ESCALATE_AT: u32 = 3;

#[derive(Default)]
pub(super) struct Plan {
    pub nodes: Vec<NodePlan>,
    /// Why some node is left out, or why nothing may begin.
    pub holds: Vec<Hold>,
    pub blocked: bool,
    pub problems: Vec<(NodeId, Problem)>,
}

pub(super) fn correction(view: &View) -> OperationSpec {
    OperationSpec::UpgradePolicy(UpgradeSpec {
        cluster_ref: ClusterRef { name: view.short_name().to_owned() },
        upgrade_type: UpgradeType::Talos,
        target_talos_version: view.cluster.spec.talos_version.clone(),
        rolling_strategy: RollingStrategy::Parallel,
        allow_downgrade: false,
        max_retry: None,
    })
}

/// `requested_as` is the name of a person's operation.
pub(super) fn plan(view: &View, request: &OperationSpec, requested_as: Option<&str>) -> Plan {
    let mut plan = Plan::default();
    if let Some(hold) = requested_as.and_then(|name| request.tug_of_war(name, &view.cluster.spec)) {
        plan.block(hold);
        return plan;
    }
    for (id, node) in &view.cluster.nodes {
        let name = node.facts.name.clone();
        let Some(wanted) = view.wanted(node, request.target_talos()) else {
            plan.holds.push(super::observe::down(node));
            continue;
        };
        let from = &node.facts.build;
        if wanted.is_met_by(from) {
            continue;
        }
        let target = wanted.talos.as_ref().unwrap_or(&from.talos);
        let chosen = check_move(&from.talos, target, node.facts.kubelet.as_ref(), request.allows_downgrade())
            .map(|()| installer::choose(&node.facts, &wanted));
        match chosen {
            // A node that is ahead is in nobody's way.
            Err(refusal @ Refusal::Downgrade { .. }) => {
                plan.holds.push(Hold::UnsafeMove { node: name, refusal })
            }
            Err(refusal) => plan.block(Hold::UnsafeMove { node: name, refusal }),
            Ok(Err(why)) => plan.block(Hold::NoInstaller { node: name, why }),
            Ok(Ok((image, to))) => {
                let corrections = node.corrections_to(|earlier| earlier.same_image(&to), view.now);
                if node.fell_back_from(&to.talos) {
                    plan.problems.push((id.clone(), Problem::FellBack { from: to.talos.clone() }));
                } else if requested_as.is_none() && corrections >= ESCALATE_AT {
                    plan.problems.push((id.clone(), Problem::KeepsDrifting { corrections }));
                }
                let (role, from, steps) = (node.facts.role, from.clone(), steps(node));
                let keeps_extensions =
                    node.facts.has_extensions && to.schematic.is_none() && wanted.installer.is_none();
                plan.nodes.push(NodePlan {
                    node: id.clone(),
                    name,
                    role,
                    wanted,
                    from,
                    to,
                    image,
                    keeps_extensions,
                    steps,
                });
            }
        }
    }
    // The etcd leader goes late, so that leadership moves only once.
    plan.nodes.sort_by_cached_key(|node| {
        let etcd = view.machine(&node.node).and_then(|machine| machine.etcd.as_ref()?.as_ref().ok());
        let is_own = view.readings.own_node.as_ref() == Some(&node.name);
        (
            node.role,
            is_own,
            etcd.is_some_and(|etcd| etcd.leader == etcd.member),
            node.name.len(),
            node.name.clone(),
        )
    });
    plan
}

fn steps(node: &Node) -> Vec<Step> {
    let etcd: &[Step] = if node.facts.role == Role::ControlPlane { &[Step::CheckEtcd] } else { &[] };
    let install: &[Step] = if node.facts.build.talos.has_lifecycle_api() {
        &[Step::Install, Step::Reboot]
    } else {
        &[Step::Upgrade]
    };
    [
        &[Step::Pull],
        etcd,
        &[Step::Cordon, Step::Drain],
        install,
        &[Step::Verify, Step::Uncordon, Step::Settle],
    ]
    .concat()
}

impl Plan {
    fn block(&mut self, hold: Hold) {
        self.holds.push(hold);
        self.blocked = true;
    }
}
