//! Finds out when a recorded plan no longer fits the cluster or what is declared.

use super::upgrade::boot_checks;
use crate::{
    decide::{
        context::{Decision, View},
        guards::repair,
        observe::drift,
    },
    log::{Event, Failure, NodePlan, Order, Problem, Step, Target},
    model::{NodeId, Seq, version_of},
    spec::{DriftKind, DriftMode, Lane, OnDrainTimeout},
    state::{Intervention, Node, NodeRun, Operation, RunPhase},
};

pub fn skip_needless(view: &View, operation: &Operation, decision: &mut Decision) {
    for run in operation.runs.iter().filter(|run| !run.is_over() && run.plan.target() == Target::Node) {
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
            None => "the node has left the cluster",
            Some(node) if !run.is_in_flight() && is_already_there(&run.plan, node) => {
                "the node already runs the target"
            }
            Some(_)
                if view.cluster.leaves_alone(operation, &run.plan) && can_be_left(view, operation, run) =>
            {
                if view.cluster.stop_at(operation, &run.plan.node).is_some() {
                    decision.record(Event::InterventionObsolete { node: node() }, view.cluster.declared);
                }
                "`rollout.exclude` matches it"
            }
            Some(_) => continue,
        };
        decision.record(Event::NodeSkipped { operation: name(), node: node(), why: why.into() }, run.since);
    }
}

/// A node in flight is backed out or finished first, unless driftlog has given up on it and run its after-hook.
fn can_be_left(view: &View, operation: &Operation, run: &NodeRun) -> bool {
    let is_given_up = view.cluster.stop_at(operation, &run.plan.node).is_some()
        && run.phase == RunPhase::InFlight
        && run.attempt.is_none()
        && run.set_aside_at.is_none()
        && !run.owes_after_hook();
    !run.is_in_flight() || is_given_up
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

pub fn targets_changed(view: &View, operation: &Operation) -> bool {
    let (spec, request) = (&view.cluster.spec, &operation.request);
    if !DriftKind::ALL.into_iter().any(|kind| request.corrects(kind)) {
        return false;
    }
    let allowed = match (&operation.by, request.upgrade()) {
        (Some(_), _) => request.conflict_with_declared(&operation.name, spec).is_none(),
        (None, None) => spec.drift.config == DriftMode::Correct,
        (None, Some(upgrade)) => {
            spec.drift.versions == DriftMode::Correct
                && (!upgrade.moves_talos() || upgrade.target_talos_version == spec.talos_version)
                && (!upgrade.moves_kubernetes()
                    || upgrade.target_kubernetes_version == spec.kubernetes_version)
        }
    };
    let wanted_for = view.wanted_for_each(request.target_talos());
    let is_outdated = |run: &NodeRun| {
        let wanted = view.node(&run.plan.node).and_then(&wanted_for);
        let config = run
            .plan
            .config
            .as_ref()
            .filter(|_| !run.is_over())
            .and_then(|planned| Some((planned, view.compared(&run.plan.node)?)));
        run.plan.install.as_ref().zip(wanted).is_some_and(|(install, wanted)| *wanted != install.wanted)
            || config.is_some_and(|(planned, compared)| planned.to != compared.wanted_hash)
    };
    let is_redeclared = view.cluster.config.as_ref().is_none_or(|config| config.seq > operation.planned)
        || view.config_error().is_some();
    !allowed || (request.upgrade().is_none() && is_redeclared) || operation.runs.iter().any(is_outdated)
}

/// Whoever rolls back a node that has just been upgraded has probably found a fault that the others would get too.
pub fn taken_back(view: &View, operation: &Operation) -> Option<(NodeId, Problem)> {
    operation.waiting().next()?;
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
pub fn changed_outside(view: &View, operation: &Operation) -> Option<Seq> {
    operation.waiting().find_map(|run| {
        let (plan, known) = (&run.plan, view.known(&run.plan.node)?);
        let node = known.node;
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
        // A node that was down when it was planned, or whose config has changed, may need another kind of install.
        let keeps_other_args = plan.install.as_ref().is_some_and(|install| {
            boot_checks::kept_kernel_args(view, known.machine(), node, &plan.to).is_some_and(|kept| {
                !kept.is_ok_and(|kept| {
                    kept.names.is_subset(&install.kernel_args)
                        && !(kept.needs_upgrade_call && plan.steps.contains(&Step::Install))
                })
            })
        });
        (changed
            || keeps_other_args
            || reconfigured
            || is_offered_another
            || (plan.install.is_some() && node.fell_back_from(&plan.to.talos)))
        .then_some(node.observed)
    })
}

/// The record at which a newer restore began to wipe. If this one went on, it would wipe the restored cluster.
pub fn overtaken(view: &View, restore: &Operation) -> Option<Seq> {
    restore.part_spec.restore()?;
    let last =
        restore.in_flight().filter(|run| run.plan.steps.contains(&Step::Wipe)).map(|run| run.since).max()?;
    let others =
        view.cluster.active().filter(|other| other.name != restore.name).flat_map(Operation::in_flight);
    let wipes = others.filter(|run| run.step() == Some(Step::Wipe)).filter_map(|run| run.attempt.as_ref());
    wipes.map(|attempt| attempt.seq).find(|wipe| *wipe > last)
}

/// Whether a node that waits for its repair is in service again. It must then be drained like any other.
pub fn has_recovered(view: &View, operation: &Operation) -> bool {
    operation.is_repair
        && operation.part_spec.policy().lane != Lane::Repair
        && operation.waiting().any(|run| repair::is_ready(view, &run.plan.node))
}

/// Lifts a stop without a person where that is safe: the targets changed and the node is as it was, what is
/// declared now needs no work, or a drain that timed out may now proceed.
pub fn drop_obsolete_interventions(view: &View, decision: &mut Decision) {
    if view.cluster.interventions.is_empty() || view.in_flight().next().is_some() || !view.can_plan() {
        return;
    }
    let is_a_drain_timeout = |(id, stop): (&NodeId, &Intervention)| {
        let run = stop.operation.as_ref().and_then(|name| view.cluster.operations.get(name)?.run(id));
        let failure = run.and_then(|run| run.last_failure.as_ref());
        stop.earlier.is_none()
            && failure.is_some_and(|last| matches!(last.failure, Failure::DrainTimedOut { .. }))
    };
    if view.rollout().on_drain_timeout == OnDrainTimeout::Proceed
        && view.cluster.interventions.iter().all(is_a_drain_timeout)
    {
        let (order, by) = (Order::Retry, "rollout.onDrainTimeout: proceed".into());
        return decision.record(
            Event::OrderGiven { order, by, id: None, details: Default::default() },
            view.cluster.declared,
        );
    }
    let is_gone = |corrects: &dyn Fn(DriftKind) -> bool| {
        DriftKind::ALL
            .into_iter()
            .filter(|kind| corrects(*kind))
            .all(|kind| drift::drifted(view, kind, None).is_empty())
    };
    for (id, intervention) in &view.cluster.interventions {
        let obsolete =
            match intervention.operation.as_ref().and_then(|name| view.cluster.operations.get(name)) {
                None => {
                    !drift::has_drift_to_correct(view) || view.cluster.excluded.contains(&intervention.name)
                }
                Some(operation) => {
                    let refused = matches!(
                        intervention.problem,
                        Problem::ConfigRefused { .. } | Problem::DidNotComeUp { .. }
                    );
                    let untouched = refused || operation.run(id).is_some_and(|run| run.is_preparing());
                    targets_changed(view, operation)
                        && (untouched || is_gone(&|kind| operation.request.corrects(kind)))
                }
            };
        if obsolete {
            decision.record(Event::InterventionObsolete { node: id.clone() }, view.cluster.declared);
        }
    }
}
