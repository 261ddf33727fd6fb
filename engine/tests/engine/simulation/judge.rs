//! The rules that show in what a daemon records and starts. Those that show on a node are the model's.

use std::collections::{BTreeMap, BTreeSet};

use crate::prelude::*;

use super::{daemon::CLUSTER, model::Model};

/// It keeps its own account of the log, so that it shares no mistake with the engine's state.
#[derive(Default)]
pub struct Judge {
    /// By operation and node.
    plans: BTreeMap<(String, NodeId), NodePlan>,
    open_steps: BTreeMap<(String, NodeId), (Step, Seq)>,
    repairs: BTreeSet<String>,
    backups: BTreeSet<String>,
    stops: BTreeSet<(Option<String>, NodeId)>,
    is_paused: bool,
    stages: u32,
    warnings: Vec<Warning>,
}

impl Judge {
    pub fn note(&mut self, event: &Event, seq: Seq) {
        match event {
            // A backup that has failed stops nothing but itself.
            Event::HumanInterventionRequired { operation: Some(operation), .. }
                if self.backups.contains(operation) => {}
            Event::OperationCreated { operation, request, .. } => {
                let spec = serde_json::to_value(request).unwrap();
                self.backups.extend(spec["spec"]["destination"].is_object().then(|| operation.clone()));
            }
            Event::HumanInterventionRequired { operation, node, .. } => {
                _ = self.stops.insert((operation.clone(), node.clone()))
            }
            Event::OrderGiven { order: Order::Retry, .. } => self.stops.clear(),
            Event::OrderGiven { order: order @ (Order::Pause | Order::Resume), .. } => {
                self.is_paused = *order == Order::Pause
            }
            Event::WarningsChanged { warnings } => self.warnings.clone_from(warnings),
            Event::InterventionObsolete { node } => self.stops.retain(|(_, at)| at != node),
            Event::OperationFinished { operation, .. } => {
                self.stops.retain(|(of, _)| of.as_ref() != Some(operation))
            }
            Event::OperationPlanned { operation, repair, nodes, .. } => {
                self.stages += 1;
                assert!(self.stages < 100, "it goes in circles");
                self.plans
                    .extend(nodes.iter().map(|plan| ((operation.clone(), plan.node.clone()), plan.clone())));
                self.repairs.remove(operation);
                self.repairs.extend(repair.then(|| operation.clone()));
            }
            Event::StepStarted { operation, node, step, .. } => {
                _ = self.open_steps.insert((operation.clone(), node.clone()), (*step, seq))
            }
            _ => {
                if let Some((Some(operation), node)) = event.subject() {
                    self.open_steps.remove(&(operation.to_owned(), node.clone()));
                }
            }
        }
    }

    /// Record first; and for a disruption, a Lease that names the node and anchors that record.
    pub fn check_task(&self, task: &Task, readings: &Readings, model: &Model) {
        let (name, step) = match task {
            Task::Talos(step) => (&step.name, step.id.step),
            Task::Kubernetes(KubernetesAction::Cordon { node }) => (node, Step::Cordon),
            Task::Kubernetes(KubernetesAction::Drain { node, .. }) => (node, Step::Drain),
            _ => return,
        };
        let id = NodeId(format!("id-{name}"));
        let open = self.open_steps.iter().filter(|((_, node), (open, _))| *node == id && *open == step);
        let ordered =
            open.map(|(_, (_, seq))| *seq).min().unwrap_or_else(|| panic!("{task:?} was never recorded"));
        // A restore goes on without Kubernetes, and so without the Lease, which it then takes away. So does
        // putting back a change that has stopped the API server.
        let is_blind = readings.kubernetes.iter().any(|sample| sample.result.is_err());
        let needs_no_lease = matches!(step, Step::Pull | Step::DryRun)
            || ((step == Step::Wipe || step.only_backs_out()) && is_blind);
        if !needs_no_lease && !model.was_just_restored() {
            let lease = model.lease.as_ref().filter(|lease| {
                lease.holder.as_ref() == Some(&readings.holder) && lease.nodes.contains(name)
            });
            assert!(
                lease.and_then(|lease| lease.anchor.as_ref()).is_some_and(|anchor| anchor.seq >= ordered),
                "{task:?} is not fenced"
            );
        }
    }

    pub fn check_event(&self, event: &Event, state: &State, model: &Model, own_node: Option<usize>) {
        let (Event::NodeStarted { operation, node: id }
        | Event::StepSucceeded { operation, node: id, step: Step::Verify, .. }) = event
        else {
            return;
        };
        let Some(index) = model.nodes.iter().position(|node| id.0.strip_prefix("id-") == Some(&node.name))
        else {
            return;
        };
        let (node, plan) = (&model.nodes[index], &self.plans[&(operation.clone(), id.clone())]);
        if !matches!(event, Event::NodeStarted { .. }) {
            let runs = |(of, image): (&Component, &String)| match of {
                Component::Kubelet => node.registered.kubelet == version_of(image),
                _ => {
                    node.pods.get(of).filter(|pod| pod.ready).map(|pod| &pod.version)
                        == version_of(image).as_ref()
                }
            };
            let shows_it = match (&plan.install, &plan.config) {
                (Some(_), _) => node.build.talos == plan.to.talos,
                (None, Some(config)) => node.configs.live.active_hash == config.to,
                (None, None) => plan.images.iter().all(runs),
            };
            return assert!(
                shows_it || node.was_just_meddled_with(),
                "{} is called done without evidence",
                node.name
            );
        }
        assert!(!self.is_paused, "{} begins during a pause", node.name);
        assert!(
            self.stops.is_empty() || self.repairs.contains(operation),
            "{} begins although a person is needed",
            node.name
        );
        if plan.install.is_none() {
            return;
        }
        let status = state.cluster_status(CLUSTER, None).unwrap();
        let left = status.operations[operation].nodes.iter().filter(|other| {
            other.name != plan.name && !matches!(other.phase, Phase::Succeeded | Phase::Skipped)
        });
        for other in left {
            let seen = &status.nodes[&other.name];
            assert!(seen.role >= node.role, "{} begins before {}", node.name, other.name);
            let could_go = seen.health == Health::Ready;
            assert!(
                !could_go || other.steps_done > 0,
                "{} begins before {} has pulled",
                node.name,
                other.name
            );
            assert!(
                !could_go || seen.role != node.role || own_node != Some(index),
                "driftlog's own node does not go last"
            );
        }
    }

    /// A name that matches no node is never passed over in silence.
    pub fn check_overrides(&self, decision: &Decision, declared: Option<&spec::Declaration>, model: &Model) {
        let overrides = declared.into_iter().flat_map(|declared| &declared.spec.overrides);
        for name in overrides.flat_map(|rule| &rule.selector.names) {
            let is_named = |warning: &Warning| matches!(warning, Warning::UnknownNode { name: said, .. } if said == name);
            let is_known =
                model.nodes.iter().any(|node| node.name == *name) || self.warnings.iter().any(is_named);
            assert!(
                is_known || decision.verdict == Verdict::Working || !decision.has_seen_all,
                "nothing says that {name} is no node"
            );
        }
    }

    pub fn check_decision(&self, decision: &Decision, readings: &Readings, is_deleting: bool) {
        let Decision { verdict, holds, tasks, .. } = decision;
        assert!(!holds.contains(&Hold::DecisionLoop), "its decisions panic or do not end");
        let silent = *verdict == Verdict::Working && holds.is_empty() && tasks.is_empty() && !is_deleting;
        assert!(!silent || readings.commands_only, "it waits without a reason");
        let misled =
            readings.talos.iter().flatten().any(|talos| !["ours", ""].contains(&talos.cluster_id.as_str()));
        assert!(!misled || tasks.is_empty(), "it acts on another cluster");
    }
}
