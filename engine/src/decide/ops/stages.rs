//! Plans an operation's next stage, with the rules that hold for every kind of operation.
//!
//! Each stage is planned from what the nodes run once the stage before it has ended, and is then recorded.

use std::collections::BTreeSet;

use super::{
    plan::{PlanInput, StagePlan},
    plan_action,
};
use crate::{
    decide::{
        context::View,
        guards::{order, repair},
    },
    log::{NodePlan, Problem, StageId, Step},
    model::{Role, list},
    spec::{Action, OperationSpec, Staging},
};

/// If a node needs the same correction this often, something else keeps changing it.
const ESCALATE_AT: u32 = 3;

/// `requested_as` is the name of a person's operation, and `done` has the stages that it is past.
pub fn next_stage(
    view: &View,
    request: &OperationSpec,
    requested_as: Option<&str>,
    done: &[StageId],
) -> StagePlan {
    let Action::Bundle = request.action() else {
        return plan_part(view, request, requested_as, done);
    };
    let parts = request.parts();
    let mut plan = if done.is_empty() {
        check_targets(view, request, requested_as)
    } else {
        StagePlan::new(requested_as)
    };
    let current = done.last().and_then(|stage| stage.part).unwrap_or_default();
    for (index, part) in parts.iter().enumerate().skip(current) {
        if plan.is_decided() {
            break;
        }
        let own = done.iter().filter(|stage| stage.part == Some(index));
        let own: Vec<StageId> = own.map(|stage| StageId { part: None, ..stage.clone() }).collect();
        plan = plan_part(view, part, requested_as, &own);
        plan.stage.part = Some(index);
    }
    plan
}

/// An empty plan, which is refused if a node's name is misspelt. That must be found before the first part runs.
pub fn check_targets(view: &View, request: &OperationSpec, requested_as: Option<&str>) -> StagePlan {
    let mut plan = StagePlan::new(requested_as);
    // After a part that adds a node, a name may be that node's.
    for part in request.parts().iter().take_while(|part| !matches!(part.action(), Action::AddNode(_))) {
        plan.refuse(unknown_target(view, part, false));
    }
    plan
}

fn plan_part(
    view: &View,
    request: &OperationSpec,
    requested_as: Option<&str>,
    done: &[StageId],
) -> StagePlan {
    let (view, is_first) = (&view.with_input(request), done.is_empty());
    // A person's operation that has finished a stage knows which nodes it is done with.
    let under_way = requested_as
        .filter(|_| !is_first && !view.is_rehearsal)
        .and_then(|name| view.cluster.operations.get(name));
    let is_resumed = under_way.is_some_and(|operation| operation.stages.is_empty());
    let none = BTreeSet::new();
    let input = PlanInput {
        request,
        requested_as,
        done,
        covered: under_way.map_or(&none, |operation| &operation.covered),
    };

    let mut plan = StagePlan::new(requested_as);
    if let Some(hold) = requested_as.and_then(|name| request.conflict_with_declared(name, &view.cluster.spec))
    {
        plan.block(hold);
    } else if (is_first || is_resumed)
        && let Some(why) = unknown_target(view, request, is_resumed)
    {
        plan.refuse(why);
    } else if is_first && let Some(why) = excluded_target(view, request) {
        plan.refuse(why);
    } else if is_first && let Some(why) = request.destination().and_then(|store| store.refusal()) {
        plan.refuse(why.to_owned());
    } else {
        match request.policy().staging {
            Staging::Sequence | Staging::Rehearsed => plan_action(view, input, &mut plan),
            Staging::Single if is_first => plan_action(view, input, &mut plan),
            // A person's operation goes on while a node is left. A correction leaves that node to the next one.
            Staging::Rounds if is_first || under_way.is_some() => plan_round(view, input, &mut plan),
            Staging::Single | Staging::Rounds => {}
        }
    }

    // If someone undoes a finished stage, that is new drift, which gets its own correction and is counted.
    if done.contains(&plan.stage) {
        return StagePlan::default();
    }
    match requested_as {
        Some(name) => plan.refuse(repeated_effect(view, request, name, &plan)),
        None => stop_if_it_keeps_drifting(view, &mut plan),
    }
    order::sort(view, &mut plan.nodes);
    plan
}

fn plan_round(view: &View, input: PlanInput, plan: &mut StagePlan) {
    plan_action(view, input, plan);
    leave_out_excluded(view, plan);
    if let Some(name) = input.requested_as {
        // Nodes that are down go first, in a stage of their own.
        let is_down = |node: &NodePlan| repair::is_down(view, &node.node, name);
        plan.repair = input.request.can_repair() && plan.nodes.iter().any(is_down);
        if plan.repair {
            plan.nodes.retain(is_down);
            plan.nodes.iter_mut().for_each(|node| node.steps.retain(|step| step.runs_in_repair()));
        }
        plan.blocked |= plan.nodes.is_empty() && !plan.holds.is_empty();
    }
    plan.stage.round = (!input.done.is_empty()).then_some(input.done.len() + 1);
}

fn leave_out_excluded(view: &View, plan: &mut StagePlan) {
    let excluded = &view.cluster.excluded;
    plan.nodes.retain(|node| !excluded.contains(&node.name));
    plan.problems.retain(|(id, _)| !excluded.contains(view.cluster.name_of(id)));
}

/// Why the request is refused, if it would change a node that is excluded.
fn excluded_target(view: &View, request: &OperationSpec) -> Option<String> {
    let is_named = |name: &String| match request.action() {
        Action::SyncConfig(spec) => spec.node_ref.as_ref().is_some_and(|node| node.name == *name),
        // A restore wipes every control plane that it is not told is lost.
        Action::RestoreEtcd(spec) => {
            !spec.lost_nodes.contains(name)
                && view.node_named(name).is_some_and(|(_, node)| node.facts.role == Role::ControlPlane)
        }
        Action::Upgrade(_)
        | Action::PatchConfig(_)
        | Action::RestoreConfig(_)
        | Action::AddNode(_)
        | Action::Decommission(_)
        | Action::Reboot
        | Action::Rollback
        | Action::Drain
        | Action::Defragment => request.target_nodes().contains(name),
        Action::BackUpConfigs(_) | Action::BackUpEtcd(_) | Action::RenewCredentials(_) | Action::Bundle => {
            false
        }
    };
    let name = view.cluster.excluded.iter().find(|name| is_named(name))?;
    Some(format!("`rollout.exclude` matches {name}. Remove it there first"))
}

fn stop_if_it_keeps_drifting(view: &View, plan: &mut StagePlan) {
    for planned in &plan.nodes {
        let node = view.cluster.nodes.get(&planned.node);
        let corrections = node.map_or(0, |node| node.corrections(|goal| goal == planned.goal, view.now));
        if corrections >= ESCALATE_AT {
            plan.problems.push((planned.node.clone(), Problem::KeepsDrifting { corrections }));
        }
    }
}

/// Why the request is refused, if it names a node that the cluster does not have.
fn unknown_target(view: &View, request: &OperationSpec, may_have_left: bool) -> Option<String> {
    let action = request.action();
    let may_be_silent = matches!(action, Action::Decommission(_));
    let is_known = |name: &String| {
        view.node_named(name).is_some()
            || (may_have_left && view.cluster.departed.contains(name))
            || (may_be_silent && view.cluster.unidentified.contains_key(name))
    };
    let is_exempt = matches!(action, Action::AddNode(_) | Action::RestoreEtcd(_));
    let unknown = request.target_nodes().iter().find(|name| !is_exempt && !is_known(name))?;
    let mut names: Vec<&String> = view.cluster.nodes.values().map(|node| &node.facts.name).collect();
    names.sort();
    Some(format!("there is no node `{unknown:.100}`, only {}", list(&names)))
}

/// Why the plan is refused, if it would repeat a restore, wipe or rollback of an earlier document.
fn repeated_effect(view: &View, request: &OperationSpec, name: &str, plan: &StagePlan) -> Option<String> {
    let operation = view.cluster.operations.get(name).filter(|asked| asked.is_declared())?;
    let steps = plan.nodes.iter().flat_map(|planned| planned.steps.iter().map(|step| (*step, &planned.name)));
    // A restore is refused in its first stage, before it saves a snapshot for nothing.
    let steps = steps.map(|(step, node)| (if step == Step::CheckSnapshot { Step::Wipe } else { step }, node));
    let mut effects = steps.filter_map(|(step, node)| request.irreversible_effect(step, node));
    effects.find_map(|effect| {
        let mut earlier = view.cluster.past.iter().filter(|past| past.irreversible.contains(&effect));
if operation.irreversible.contains(&effect) {
return None;
}
// `runAgain` works once. Otherwise any later edit of the document would repeat the operation.
if request.runs_again() {
return earlier.any(|past| past.name == name && past.ran_again).then(|| format!("the {effect} was already repeated once by this document. To do it once more, rename the document"));
}
match earlier.next() {
            Some(earlier) => Some(format!(
                "the {effect} was already begun, by {}. To do it again, set `runAgain: true`",
                earlier.name
            )),
            // Past operations are listed in the cluster's Lease, which this log has never been able to read.
            None if view.cluster.kubernetes_id.is_none() => Some(format!(
                "Kubernetes does not answer, so driftlog cannot tell whether the {effect} was already done. Set \
                 `runAgain: true`, or use the command that `driftlog etcd restore --help` explains"
            )),
            None => None,
        }
    })
}
