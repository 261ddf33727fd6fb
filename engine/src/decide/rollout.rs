//! The running operation: which node begins next, and when it is over.

use super::{
    Decision, KubernetesAction, MachineStage, Report, Task, View, machine, observe, operations, permission,
    plan, repair, safety, vitals,
};
use crate::{
    log::{Blocker, Event, Failure, Hold, NodePlan, Outcome, Problem, Step},
    model::{Health, NodeId, Role, Seq, version_of},
    spec::{DriftKind, DriftMode},
    state::{Node, NodeRun, Operation, RunPhase},
};

/// Keeps a large cluster from asking its registry for every image at once.
const MAX_PREPARING: usize = 16;

pub(super) fn advance(view: &View, operation: &Operation, decision: &mut Decision) {
    skip_needless(view, operation, decision);
    // One node's events at a time, since each changes what the others may do.
    for run in operation
        .runs
        .iter()
        .filter(|run| run.is_in_flight() || run.attempt.is_some() || (run.step().is_none() && !run.is_over()))
    {
        if !decision.events.is_empty() {
            return;
        }
        machine::advance(view, operation, run, decision);
    }
    if !decision.events.is_empty() {
        return;
    }
    let stopped = view.cluster.has_stopped(operation);
    if !stopped
        && operation.cancelled.is_none()
        && let Some((node, problem)) = taken_back(view, operation)
    {
        let name = Some(operation.name.clone());
        return decision
            .record(Event::HumanInterventionRequired { operation: name, node, problem }, operation.since);
    }
    let (outcome, held) = match view.cancellation(operation) {
        Some(order) => (Some((Outcome::Cancelled, order)), false),
        None if stopped => (None, true),
        None if operation.runs.iter().all(NodeRun::is_over) => (next_stage(view, operation, decision), true),
        None if targets_changed(view, operation) => {
            (Some((Outcome::Superseded, view.cluster.declared)), false)
        }
        None => match changed_behind_our_back(view, operation).or(repair::recovered(view, operation)) {
            // Beginning afresh would reboot again the nodes that it is done with.
            Some(_) if operation.by.is_some() && operation.request.upgrade().is_none() => (
                operation
                    .in_flight()
                    .next()
                    .is_none()
                    .then(|| next_stage(view, operation, decision))
                    .flatten(),
                true,
            ),
            changed => (changed.map(|observed| (Outcome::Superseded, observed)), false),
        },
    };
    // A node that is down does not wait for a window.
    let rest = if operation.runs_concurrently() {
        view.cluster.pause().filter(|_| operation.is_repair)
    } else {
        permission::rest(view)
    };
    let rest = rest.filter(|_| outcome.is_none() && !stopped);
    decision.hold_all(rest.clone());
    if !decision.events.is_empty() {
        return;
    }
    if outcome.is_some() || held || rest.is_some() {
        return wind_down(view, operation, outcome, decision);
    }
    let is_fenced =
        view.own_lease().is_some() || view.without_kubernetes || operation.request.is_non_disruptive();
    if !is_fenced || !prepare(view, operation, decision) {
        return;
    }
    if operation.runs_concurrently() {
        return repair::begin_next(view, operation, decision);
    }
    if view.cluster.repairs().any(|repair| repair.in_flight().next().is_some()) {
        return;
    }
    // An after-hook that has begun is finished, and then the before-hook runs again.
    match operation.hooks.as_ref().filter(|hooks| hooks.cursor == 0 || hooks.attempt.is_some()) {
        Some(hooks) => machine::advance(view, operation, hooks, decision),
        None => begin_next(view, operation, decision),
    }
}

/// Plans it, or gives the outcome if there is none. While it cannot be planned, the holds say why.
fn next_stage(view: &View, operation: &Operation, decision: &mut Decision) -> Option<(Outcome, Seq)> {
    let requested_as = operation.by.as_ref().map(|_| operation.name.as_str());
    let plan =
        view.can_plan().then(|| plan::plan(view, &operation.request, requested_as, &operation.stages))?;
    if plan.nodes.is_empty() && !plan.blocked {
        return Some((Outcome::Succeeded, operation.since));
    }
    if targets_changed(view, operation) {
        return Some((Outcome::Superseded, view.cluster.declared));
    }
    // What a repair has left to do on nodes in service takes its turn like any other operation.
    let is_its_turn = plan.repair
        || !operation.is_repair
        || (view.kubernetes.is_some()
            && view.cluster.running().is_none()
            && view.cluster.blocking_stop().is_none());
    if operations::is_sound(&plan, Some(operation), decision) && is_its_turn {
        decision.record(operations::planned(view, &operation.name, plan), operation.since);
    }
    None
}

/// No further node begins. Those in flight finish, then the after-hook runs, then the operation may end.
fn wind_down(view: &View, operation: &Operation, outcome: Option<(Outcome, Seq)>, decision: &mut Decision) {
    let waits_for_person = |run: &NodeRun| {
        view.cluster.stop_at(operation, &run.plan.node).is_some()
            && run.phase == RunPhase::InFlight
            && run.attempt.is_none()
            && run.set_aside_at.is_none()
    };
    let is_between_stages =
        outcome.is_none() && !view.can_plan() && operation.runs.iter().all(NodeRun::is_over);
    if is_between_stages || !operation.in_flight().all(|run| outcome.is_none() && waits_for_person(run)) {
        return;
    }
    match (operation.armed_hooks(), outcome) {
        (Some(hooks), _) if hooks.cursor == 0 && hooks.attempt.is_none() => {
            let (operation, node, why) =
                (operation.name.clone(), hooks.plan.node.clone(), "the after-hook is due".into());
            decision.record(
                Event::StepSkipped { operation, node, step: Step::BeforeOperation, why },
                hooks.since,
            );
        }
        (Some(hooks), _) => machine::advance(view, operation, hooks, decision),
        (None, Some((outcome, cause))) => {
            decision.record(Event::OperationFinished { operation: operation.name.clone(), outcome }, cause)
        }
        (None, None) => {}
    }
}

fn waiting(operation: &Operation) -> impl Iterator<Item = &NodeRun> {
    operation.runs.iter().filter(|run| run.phase == RunPhase::Waiting)
}

fn skip_needless(view: &View, operation: &Operation, decision: &mut Decision) {
    for run in operation.runs.iter().filter(|run| !run.is_over() && !run.plan.absent) {
        let (name, node) = (|| operation.name.clone(), || run.plan.node.clone());
        let why = match view.node(&run.plan.node) {
            None if run.has_reached(Step::DeleteNode) => {
                let (step, evidence) = (Step::DeleteNode, "the Node is gone".into());
                decision.record(
                    Event::StepSucceeded { operation: name(), node: node(), step, evidence },
                    run.since,
                );
                decision.record(Event::NodeFinished { operation: name(), node: node() }, run.since);
                continue;
            }
            None => "it has left the cluster",
            Some(node) if !run.is_in_flight() && is_already_there(&run.plan, node) => "it is already there",
            Some(_) => continue,
        };
        decision.record(Event::NodeSkipped { operation: name(), node: node(), why: why.into() }, run.since);
    }
}

fn is_already_there(plan: &NodePlan, node: &Node) -> bool {
    let build = &node.facts.build;
    let installed = plan.install.as_ref().is_some_and(|install| {
        install.wanted.is_met_by(build) || (!plan.from.same_image(build) && plan.to.same_image(build))
    });
    let is_rolled_back = node.left_behind() == Some(&plan.from) && plan.steps.contains(&Step::Rollback);
    installed
        || is_rolled_back
        || plan
            .config
            .as_ref()
            .zip(node.config.as_ref())
            .is_some_and(|(config, held)| !config.force && held.is_at(&config.to))
}

pub(super) fn targets_changed(view: &View, operation: &Operation) -> bool {
    let (spec, request) = (&view.cluster.spec, &operation.request);
    if !DriftKind::ALL.into_iter().any(|kind| request.corrects(kind)) {
        return false;
    }
    let allowed = match (&operation.by, request.upgrade()) {
        (Some(_), _) => request.tug_of_war(&operation.name, spec).is_none(),
        (None, None) => spec.drift.config == DriftMode::Correct,
        (None, Some(upgrade)) => {
            spec.drift.versions == DriftMode::Correct
                && (!upgrade.moves_talos() || upgrade.target_talos_version == spec.talos_version)
                && (!upgrade.moves_kubernetes()
                    || upgrade.target_kubernetes_version == spec.kubernetes_version)
        }
    };
    let is_outdated = |run: &NodeRun| {
        let wanted = view.node(&run.plan.node).and_then(|node| view.wanted(node, request.target_talos()));
        let config = run
            .plan
            .config
            .as_ref()
            .filter(|_| !run.is_over())
            .and_then(|planned| Some((planned, view.compared(&run.plan.node)?)));
        run.plan.install.as_ref().zip(wanted).is_some_and(|(install, wanted)| wanted != install.wanted)
            || config.is_some_and(|(planned, compared)| planned.to != compared.wanted_hash)
    };
    let is_redeclared = view.cluster.config.as_ref().is_none_or(|config| config.seq > operation.planned)
        || view.config_error().is_some();
    !allowed || (request.upgrade().is_none() && is_redeclared) || operation.runs.iter().any(is_outdated)
}

/// Whoever rolls back a node that has just been upgraded has probably found a fault that the others would get too.
fn taken_back(view: &View, operation: &Operation) -> Option<(NodeId, Problem)> {
    waiting(operation).next()?;
    operation.runs.iter().filter(|run| run.phase == RunPhase::Done).find_map(
        |NodeRun { plan, since, .. }| {
            // A `retry` moves `since` on, so each rollback stops the operation once.
            let node = view.node(&plan.node).filter(|node| node.versions_seen > *since)?;
            let from = match plan.install {
                Some(_) => node.left_behind().filter(|left| left.same_image(&plan.to))?.talos.clone(),
                None => {
                    let left = node.kubernetes_rolled_back_from.as_ref()?;
                    plan.images.values().filter_map(|image| version_of(image)).find(|moved| moved == left)?
                }
            };
            Some((plan.node.clone(), Problem::TakenBack { from }))
        },
    )
}

/// The record that shows a waiting node to be other than it was planned for.
fn changed_behind_our_back(view: &View, operation: &Operation) -> Option<Seq> {
    waiting(operation).find_map(|run| {
        let (plan, node) = (&run.plan, view.node(&run.plan.node)?);
        let changed = node.facts.build != plan.from || node.facts.name != plan.name;
        let reconfigured = plan
            .config
            .as_ref()
            .zip(node.config.as_ref())
            .is_some_and(|(planned, held)| held.active != planned.from && held.active != planned.to);
        let is_offered_another =
            plan.config.as_ref().zip(node.config.as_ref()).is_some_and(|(planned, held)| {
                held.active != planned.to
                    && view.compared(&plan.node).is_some_and(|compared| compared.wanted_hash != planned.to)
            });
        (changed
            || reconfigured
            || is_offered_another
            || (plan.install.is_some() && node.fell_back_from(&plan.to.talos)))
        .then_some(node.observed)
    })
}

/// Whether every node that can be reached is prepared. One that is down prepares when it is back.
fn prepare(view: &View, operation: &Operation, decision: &mut Decision) -> bool {
    let running = |run: &NodeRun| {
        run.plan.absent
            || view.machine(&run.plan.node).is_some_and(|machine| machine.stage == MachineStage::Running)
    };
    let mut ready = true;
    let mut room =
        MAX_PREPARING.saturating_sub(waiting(operation).filter(|run| run.attempt.is_some()).count());
    for run in waiting(operation).filter(|run| run.is_preparing() && (run.attempt.is_some() || running(run)))
    {
        ready = false;
        if run.attempt.is_none() && room > 0 {
            room -= 1;
            machine::advance(view, operation, run, decision);
        }
    }
    ready
}

fn begin_next(view: &View, operation: &Operation, decision: &mut Decision) {
    let Some(first) = operation.runs.iter().find(|run| !run.is_over()) else { return };
    let (role, busy) = (first.plan.role, operation.in_flight().next().is_some());
    // A config is proved on one node of its role before any other gets it.
    let is_proved = first.plan.config.is_some()
        && operation.runs.iter().any(|run| run.plan.role == role && run.phase == RunPhase::Done);
    let one_at_a_time = role == Role::ControlPlane
        || operation.request.is_sequential()
        || !(is_proved
            || (first.plan.config.is_none() && first.plan.steps.iter().any(|step| step.reboots())));
    // A node that was backed out goes again before any other, or the roll would just move past it.
    if (busy && one_at_a_time) || waiting(operation).any(|run| is_set_back(view, operation, run, decision)) {
        return;
    }
    if !busy && plan::fixes_unready_node(view, &first.plan) && view.machine(&first.plan.node).is_some() {
        return decision.record(
            Event::NodeStarted { operation: operation.name.clone(), node: first.plan.node.clone() },
            operation.since,
        );
    }
    let group = || waiting(operation).filter(|run| run.plan.role == role);
    if group().next().is_none() {
        return;
    }
    let mut holds = safety::control_plane_holds(view);
    if first.plan.absent {
        let (operation, node, since) = (operation.name.clone(), first.plan.node.clone(), operation.since);
        return if holds.is_empty() {
            decision.record(Event::NodeStarted { operation, node }, since)
        } else {
            decision.hold_all(holds)
        };
    }
    // A person's reboot or removal of a degraded node may be its cure.
    if first.plan.steps.contains(&Step::Drain)
        && (first.plan.install.is_some() || first.plan.config.is_some())
    {
        holds.extend(vitals::holds(view));
    }
    if first.plan.install.is_some() {
        holds.extend(plan::unknown_overrides(view));
    }
    if role == Role::Worker {
        let spent = safety::budget_hold(view, None, NodeRun::is_in_flight);
        if busy && spent.is_some() {
            return;
        }
        holds.extend(spent);
    }
    let node = |run: &NodeRun| view.node(&run.plan.node);
    let is_own = |run: &NodeRun| plan::goes_last(view, &run.plan);
    let fit = group()
        .filter(|run| !run.is_preparing() && node(run).is_some_and(|node| node.health == Health::Ready));
    let next = fit.min_by_key(|run| (is_own(run), run.last_failure.is_none()));
    if next.is_none() && view.blackouts().is_empty() {
        holds.extend(group().filter_map(node).map(observe::down));
    }
    decision.hold_all(holds.iter().cloned());
    // The daemon dies with its own node, so no other may be in flight then.
    let Some(run) = next.filter(|run| holds.is_empty() && !(busy && is_own(run))) else { return };
    if permission::awaits_an_edit(view, decision) {
        return;
    }
    let gates_are_open = permission::gates_are_open(view, operation.since, decision);
    let is_fresh =
        gates_are_open && safety::is_fresh_for_start(view, &run.plan.node, operation.since, decision);
    if gates_are_open && has_only_owned_pods(view, operation, run, decision) && is_fresh {
        decision.record(
            Event::NodeStarted { operation: operation.name.clone(), node: run.plan.node.clone() },
            operation.since,
        );
    }
}

/// A drain deletes a pod that has no owner for good, so that is found out before the cordon.
fn has_only_owned_pods(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) -> bool {
    if !run.plan.steps.contains(&Step::Drain) || view.rollout().evict_unowned_pods {
        return true;
    }
    // Attempts count from 1, so this is no cordon's id.
    let (id, node) = (operation.step_id(run, Step::Cordon, 0), run.plan.name.clone());
    let hold = match view.readings.reports.get(&id) {
        Some((_, Report::Done(_))) => {
            decision.spared.insert(id);
            return true;
        }
        Some((_, Report::Blocked(blockers))) => {
            let pods = blockers.iter().filter_map(|blocker| match blocker {
                Blocker::Unowned { pod } => Some(pod.clone()),
                _ => None,
            });
            Hold::UnownedPods { node: node.clone(), pods: pods.collect() }
        }
        Some((_, Report::Waiting(why))) => Hold::KubernetesUnreachable { why: why.clone() },
        _ => Hold::Looking,
    };
    decision.hold(hold);
    decision.tasks.insert(Task::Kubernetes(KubernetesAction::AwaitOwnedPods { id, node }));
    false
}

fn is_set_back(view: &View, operation: &Operation, run: &NodeRun, decision: &mut Decision) -> bool {
    let Some(last_failure) = run.last_failure.as_ref().filter(|_| !run.is_preparing()) else { return false };
    if let Failure::DrainTimedOut { blockers } = &last_failure.failure
        && blockers.iter().any(|blocker| matches!(blocker, Blocker::Budget { .. }))
    {
        // Evicting the node's other pods again helps nobody while the budget still says no.
        // Attempts count from 1, so this is no drain's id.
        let id = operation.step_id(run, last_failure.step, 0);
        if !matches!(view.readings.reports.get(&id), Some((_, Report::Done(_)))) {
            let node = run.plan.name.clone();
            decision.hold(Hold::DrainBlocked { node: node.clone(), blockers: blockers.clone() });
            decision.tasks.insert(Task::Kubernetes(KubernetesAction::AwaitBudgets { id, node }));
            return true;
        }
        decision.spared.insert(id);
    }
    machine::backs_off(view, run, decision)
}
