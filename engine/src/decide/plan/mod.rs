//! Plans an operation's next stage: which nodes, in what order, with which steps.
//!
//! Each stage is planned from what the nodes run when the one before it has ended, and is then recorded.

mod config;
mod etcd;
mod join;
mod kubernetes;
mod nodes;
mod rehearsal;
mod talos;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};

use super::{View, repair, warnings};
use crate::{
    log::{Hold, NodePlan, Problem, Step},
    model::{Health, NodeId, Role, clip},
    spec::{
        ClusterRef, DriftKind, NodeAction, OperationSpec, RollingStrategy, SyncSpec, UpgradeSpec, UpgradeType,
    },
    state::Node,
};

pub(super) use etcd::backup_stem;
pub(super) use join::joining_config;
pub(super) use rehearsal::{first_stage, rehearse};
pub(super) use upgrade::route;

/// After this many corrections of one node to one target, something else is changing it.
const ESCALATE_AT: u32 = 3;

#[derive(Default)]
pub(super) struct Plan {
    pub stage: String,
    pub nodes: Vec<NodePlan>,
    /// Why some node is left out, or why nothing may begin.
    pub holds: Vec<Hold>,
    pub blocked: bool,
    pub repair: bool,
    pub part: usize,
    pub problems: Vec<(NodeId, Problem)>,
}

/// The operations that would correct these kinds of drift, in the order in which they are tried.
pub(super) fn corrections(view: &View, drift: &[DriftKind]) -> Vec<OperationSpec> {
    let (spec, cluster_ref) = (&view.cluster.spec, ClusterRef { name: view.short_name().to_owned() });
    let talos = drift.contains(&DriftKind::TalosVersion) || drift.contains(&DriftKind::Schematic);
    let kubernetes = drift.contains(&DriftKind::KubernetesVersion);
    let upgrade = (talos || kubernetes).then(|| UpgradeSpec {
        cluster_ref: cluster_ref.clone(),
        upgrade_type: Some(match (talos, kubernetes) {
            (true, true) => UpgradeType::Stack,
            (true, false) => UpgradeType::Talos,
            (false, _) => UpgradeType::Kubernetes,
        }),
        target_talos_version: spec.talos_version.clone().filter(|_| talos),
        target_kubernetes_version: spec.kubernetes_version.clone().filter(|_| kubernetes),
        rolling_strategy: RollingStrategy::Parallel,
        allow_downgrade: false,
        apply_manifests: Vec::new(),
        max_retry: None,
    });
    let sync = SyncSpec {
        cluster_ref,
        node_class: None,
        node_ref: None,
        force_apply: false,
        allow: Vec::new(),
        reason: None,
        max_retry: None,
    };
    let sync = drift.contains(&DriftKind::MachineConfig).then_some(sync);
    upgrade
        .map(OperationSpec::UpgradePolicy)
        .into_iter()
        .chain(sync.map(OperationSpec::MachineConfigSync))
        .collect()
}

/// `requested_as` is the name of a person's operation, and `done` has the stages that it is past.
pub(super) fn plan(
    view: &View,
    request: &OperationSpec,
    requested_as: Option<&str>,
    done: &[String],
) -> Plan {
    let OperationSpec::MaintenanceBundle(_) = request else {
        return plan_part(&view.with_input(request), request, requested_as, done);
    };
    let (parts, number) = (request.parts(), |stage: &String| {
        stage.split_once(". ").and_then(|(number, _)| number.parse::<usize>().ok())
    });
    let mut plan = Plan::default();
    // Until a node is added, every name must be there now.
    for part in
        parts.iter().take_while(|part| done.is_empty() && part.node_action() != Some(NodeAction::ScaleUp))
    {
        plan.refuse(requested_as, nodes::unknown_target(view, part, false));
    }
    for (index, part) in
        parts.iter().enumerate().skip(done.last().and_then(number).map_or(0, |number| number - 1))
    {
        if plan.blocked || !plan.nodes.is_empty() {
            break;
        }
        let prefix = format!("{}. ", index + 1);
        let own: Vec<String> =
            done.iter().filter_map(|stage| stage.strip_prefix(&prefix)).map(str::to_owned).collect();
        plan = plan_part(&view.with_input(part), part, requested_as, &own);
        (plan.stage, plan.part) = (prefix + &plan.stage, index);
    }
    plan
}

/// What is asked of the planner of one kind.
#[derive(Clone, Copy)]
struct Asked<'a> {
    /// `None` for a correction.
    name: Option<&'a str>,
    done: &'a [String],
    /// The nodes that it is done with.
    covered: &'a BTreeSet<NodeId>,
}

fn plan_part(view: &View, request: &OperationSpec, requested_as: Option<&str>, done: &[String]) -> Plan {
    let mut plan = Plan::default();
    let operation = requested_as
        .and_then(|name| view.cluster.operations.get(name))
        .filter(|_| !done.is_empty() && !view.is_rehearsal);
    let (none, is_first) = (BTreeSet::new(), done.is_empty());
    let is_resumed = operation.is_some_and(|operation| operation.stages.is_empty());
    let asked =
        Asked { name: requested_as, done, covered: operation.map_or(&none, |operation| &operation.covered) };
    // A person's operation is not over while a node is left out. A correction leaves that to the next one.
    let goes_by_node = is_first || operation.is_some();
    match request {
        _ if let Some(hold) = requested_as.and_then(|name| request.tug_of_war(name, &view.cluster.spec)) => {
            plan.block(hold)
        }
        _ if (is_first || is_resumed)
            && let Some(why) = nodes::unknown_target(view, request, is_resumed) =>
        {
            plan.refuse(requested_as, why)
        }
        _ if is_first && let Some(why) = request.destination().and_then(|store| store.refusal()) => {
            plan.refuse(requested_as, why.to_owned())
        }
        OperationSpec::UpgradePolicy(upgrade) => {
            upgrade::next_stage(view, upgrade, done, &mut plan);
            talos::spare_rolled_back(view, asked, &mut plan);
            kubernetes::spare_rolled_back(view, asked, &mut plan);
            etcd::back_up_first(view, done, &mut plan);
        }
        OperationSpec::NodeOperation(spec) if spec.operation == NodeAction::ScaleUp => {
            join::next_stage(view, spec, asked, &mut plan)
        }
        _ if request.restore().is_some() => etcd::restore(view, request, asked, &mut plan),
        _ if request.is_non_disruptive() && is_first => etcd::harmless(view, request, asked, &mut plan),
        _ if request.is_non_disruptive() || !goes_by_node => {}
        _ => {
            match request {
                _ if request.corrects(DriftKind::MachineConfig) || request.config_input().is_some() => {
                    config::sync(view, request, asked, &mut plan)
                }
                _ => nodes::each(view, request, asked, &mut plan),
            }
            if let Some(name) = requested_as {
                if request.can_repair() {
                    plan.narrow_to_repair(view, name);
                }
                plan.blocked |= plan.nodes.is_empty() && !plan.holds.is_empty();
            }
            if !is_first {
                plan.stage = format!("{}, round {}", plan.stage, done.len() + 1);
            }
        }
    }
    // What is undone behind an operation is a new drift, with its own correction and its own count.
    if done.contains(&plan.stage) {
        return Plan::default();
    }
    plan.refuse(requested_as, requested_as.and_then(|name| repeated_effect(view, request, name, &plan)));
    for planned in plan.nodes.iter().filter(|_| requested_as.is_none()) {
        let corrections = view
            .cluster
            .nodes
            .get(&planned.node)
            .map_or(0, |node| node.corrections(|goal| goal == planned.goal, view.now));
        if corrections >= ESCALATE_AT {
            plan.problems.push((planned.node.clone(), Problem::KeepsDrifting { corrections }));
        }
    }
    // The etcd leader goes late, so that leadership moves only once.
    plan.nodes.sort_by_cached_key(|node| {
        let etcd = view.machine(&node.node).and_then(|machine| machine.etcd.as_ref()?.as_ref().ok());
        let leads = etcd.is_some_and(|etcd| etcd.leader == etcd.member);
        (
            !fixes_unready_node(view, node),
            node.role,
            goes_last(view, node),
            leads,
            node.name.len(),
            node.name.clone(),
        )
    });
    plan
}

/// Why the plan is refused, if it would repeat a restore, wipe or rollback of an earlier document.
fn repeated_effect(view: &View, request: &OperationSpec, name: &str, plan: &Plan) -> Option<String> {
    let operation = view.cluster.operations.get(name).filter(|asked| asked.is_declared())?;
    let steps = plan.nodes.iter().flat_map(|planned| planned.steps.iter().map(|step| (*step, &planned.name)));
    // A restore is refused at its check, so that it saves no snapshot in vain.
    let steps = steps.map(|(step, node)| (if step == Step::CheckSnapshot { Step::Wipe } else { step }, node));
    let mut effects = steps.filter_map(|(step, node)| request.irreversible_effect(step, node));
    effects.find_map(|effect| {
        let mut earlier = view.cluster.past.iter().filter(|past| past.irreversible.contains(&effect));
if operation.irreversible.contains(&effect) {
return None;
}
// `runAgain` counts once, or any later edit of the document would set it off.
if request.runs_again() {
return earlier.any(|past| past.name == name && past.ran_again).then(|| format!("the {effect} was already done again, by this document. To do it once more, rename the document"));
}
match earlier.next() {
            Some(earlier) => Some(format!(
                "the {effect} was already begun, by {}. To do it again, set `runAgain: true`",
                earlier.name
            )),
            // The cluster's own note of past operations is in Kubernetes, which this log has never seen.
            None if view.cluster.kubernetes_id.is_none() => Some(format!(
                "Kubernetes does not answer, so this log cannot tell whether the {effect} was already done. Use \
                 `driftlog etcd restore`, or set `runAgain: true`"
            )),
            None => None,
        }
    })
}

pub(super) fn unknown_overrides(view: &View) -> Option<Hold> {
    let names = warnings::unknown_override_names(view);
    (!names.is_empty()).then_some(Hold::OverrideNamesNoNode { names })
}

/// The daemon runs on it, and the plan could take the daemon away.
pub(super) fn goes_last(view: &View, plan: &NodePlan) -> bool {
    view.readings.own_node.as_ref() == Some(&plan.name) && !plan.steps.contains(&Step::Defragment)
}

/// A config for a node that is already out of service takes nothing more away, and may be what it needs.
pub(super) fn fixes_unready_node(view: &View, plan: &NodePlan) -> bool {
    let is_unwell = view.cluster.nodes.get(&plan.node).is_some_and(|node| node.health == Health::NotReady);
    is_unwell && plan.config.is_some() && !plan.steps.iter().any(|step| step.reboots())
}

impl Plan {
    /// Nodes that are down go first, in a stage of their own.
    fn narrow_to_repair(&mut self, view: &View, operation: &str) {
        let is_down = |node: &NodePlan| repair::is_down(view, &node.node, operation);
        self.repair = self.nodes.iter().any(is_down);
        if self.repair {
            self.nodes.retain(is_down);
            self.nodes.iter_mut().for_each(|node| node.steps.retain(|step| !step.is_courtesy()));
        }
    }

    fn refuse(&mut self, operation: Option<&str>, why: impl Into<Option<String>>) {
        if let Some(why) = why.into() {
            self.block(Hold::Refused {
                operation: operation.unwrap_or_default().to_owned(),
                why: clip(&why),
            });
        }
    }

    fn block(&mut self, hold: Hold) {
        self.holds.push(hold);
        self.blocked = true;
    }
}

/// A node's plan that leaves its build as it is. `goal` is what its corrections are counted by.
fn node_plan(id: &NodeId, node: &Node, goal: String, steps: Vec<Step>) -> NodePlan {
    let (facts, images) = (&node.facts, BTreeMap::new());
    let (name, from, to) = (facts.name.clone(), facts.build.clone(), facts.build.clone());
    NodePlan {
        node: id.clone(),
        name,
        role: facts.role,
        goal,
        from,
        to,
        install: None,
        config: None,
        images,
        steps,
        absent: false,
        backup: None,
        join: None,
        kept_volumes: Vec::new(),
    }
}

/// The volumes in a node's config that are not on EPHEMERAL.
fn user_volumes(view: &View, id: &NodeId) -> Vec<String> {
    let live = view.machine(id).and_then(|machine| machine.config.as_ref().ok());
    live.map(|live| live.active.user_volumes()).unwrap_or_default()
}

/// A plan that is about no known machine. `None` until some node is known.
fn absent_plan(view: &View, name: &str, steps: Vec<Step>) -> Option<NodePlan> {
    let (_, stand_in) = view.nodes_of(Role::ControlPlane).next()?;
    Some(NodePlan {
        name: name.to_owned(),
        absent: true,
        ..node_plan(&NodeId(name.to_owned()), stand_in, String::new(), steps)
    })
}

/// `work`, then the evidence and the wait for calm, between the node's hooks.
fn verified(view: &View, work: &[Step], after_verify: &[Step]) -> Vec<Step> {
    let hook = |step: Step| view.cluster.spec.hooks.at(step).map(|_| step);
    let middle = work.iter().chain(&[Step::Verify]).chain(after_verify).copied();
    hook(Step::BeforeNode)
        .into_iter()
        .chain(middle)
        .chain(hook(Step::AfterNode))
        .chain([Step::Settle])
        .collect()
}

/// The same around a reboot, with the node drained. `first` comes before the cordon.
fn drained(view: &View, node: &Node, first: &[Step], work: &[Step]) -> Vec<Step> {
    let etcd: &[Step] = if node.facts.role == Role::ControlPlane { &[Step::CheckEtcd] } else { &[] };
    verified(view, &[first, etcd, &[Step::Cordon, Step::Drain], work].concat(), &[Step::Uncordon])
}
