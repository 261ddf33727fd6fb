//! One decision at a time, in the situation that calls for it. The seeds find what nobody thought of.

mod audit;
mod commitment;
mod configs;
mod deletion;
mod etcd;
mod fleet;
mod kubernetes;
mod memory;
mod nodes;
mod observing;
mod permission;
mod real_talos;
mod steering;
mod steps;
mod summaries;
mod told;
mod turns;
mod upkeep;
mod verdicts;

use crate::prelude::*;

use crate::simulation::{Simulation, asked, declaration};

/// Nodes on Talos v1.13.2 with their components, and `spec` declared.
fn cluster(control_planes: usize, workers: usize, spec: &str) -> Simulation {
    let mut sim = Simulation::new(control_planes, workers, "1.13.2", spec);
    for node in &mut sim.model.nodes {
        node.previous = Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() });
        node.run_pods(&[Component::Proxy]);
        if node.role == Role::ControlPlane {
            node.run_pods(&[Component::ApiServer, Component::ControllerManager, Component::Scheduler]);
        }
    }
    sim
}

/// The same, once driftlog has seen it in sync.
fn quiet(control_planes: usize, workers: usize, spec: &str) -> Simulation {
    let mut sim = cluster(control_planes, workers, spec);
    sim.model.care.declare("");
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
    sim
}

/// Only the workers differ.
fn workers(count: usize) -> Simulation {
    let mut sim = cluster(1, count, UPGRADE);
    sim.model.nodes[0].build.talos = "1.13.9".parse().unwrap();
    sim
}

const CORRECT: &str = "drift: {config: correct}, machineConfig: {coalesce: 0s}";
const NODE: &str = "NodeOperation";
const UPGRADE: &str = "talosVersion: 1.13.9";

fn step_of(task: &Task) -> Option<Step> {
    task.step().map(|id| id.step)
}

fn machine<'a>(readings: &'a mut Readings, name: &str) -> Option<&'a mut Machine> {
    readings.machines.get_mut(&format!("{name}.address"))?.result.as_mut().ok()
}

/// Makes the last look at a machine one from before any record.
fn outdate(seen: &mut Readings, name: &str) {
    seen.machines.get_mut(&format!("{name}.address")).into_iter().for_each(|sample| sample.after = 0);
}

fn kubernetes(readings: &mut Readings) -> Option<&mut KubernetesReading> {
    readings.kubernetes.as_mut()?.result.as_mut().ok()
}

impl Simulation {
    fn ask_as(&mut self, name: &str, kind: &str, spec: &str) {
        self.model.note_request(spec);
        let operations = declaration("renewCredentials: [talosconfig]", &asked(name, kind, spec)).operations;
        self.daemons[0].declaration.as_mut().unwrap().operations.extend(operations);
    }

    fn ask(&mut self, kind: &str, spec: &str) {
        self.ask_as("asked", kind, spec);
    }

    fn distort(&mut self, distort: fn(&mut Readings)) {
        (self.daemons[0].distort, self.daemons[0].has_news) = (distort, true);
    }

    fn intercept(&mut self, intercept: fn(&Task) -> Option<Report>) {
        self.daemons[0].intercept = intercept;
    }

    fn until_sent(&mut self, step: Step) {
        self.run_until("the call", |sim| {
            sim.daemons[0].started.iter().any(|task| step_of(task) == Some(step))
        });
    }

    fn jump(&mut self, seconds: i64) {
        self.model.clock_error += chrono::TimeDelta::seconds(seconds);
    }

    fn records(&self, kind: &str) -> Vec<&Record> {
        assert!(Event::KINDS.contains(&kind), "no event has the type {kind}");
        self.daemons[0].log.iter().filter(|record| record.event.kind() == kind).collect()
    }

    fn begun(&self) -> Vec<String> {
        let name = |record: &Record| record.event.subject().unwrap().1.0.replace("id-", "");
        self.records("NodeStarted").into_iter().map(name).collect()
    }

    /// The steps that were started, as `node step`.
    fn steps(&self) -> Vec<String> {
        let started = self.daemons[0].log.iter().filter_map(|record| match &record.event {
            Event::StepStarted { node, step, .. } => {
                Some(format!("{} {}", node.0.replace("id-", ""), step.name()))
            }
            _ => None,
        });
        started.collect()
    }

    fn steps_of(&self, node: &str) -> String {
        Vec::from_iter(self.steps().iter().filter_map(|step| step.strip_prefix(&format!("{node} "))))
            .join(" ")
    }

    fn phase(&self, operation: &str) -> Phase {
        self.status().operations[operation].phase
    }

    #[track_caller]
    fn assert_stops(&mut self, reason: &str) {
        self.come_to_rest();
        assert_eq!(self.needs_person().as_deref(), Some(reason), "{}", self.history());
    }

    #[track_caller]
    fn assert_converges(&mut self) {
        assert_eq!(self.come_to_rest(), Verdict::InSync, "{:?}\n{}", self.holds(), self.history());
    }

    fn edit_config(&mut self, index: usize, patch: &str, mode: ApplyMode) {
        let (node, patch) = (&mut self.model.nodes[index], config::Patch::parse(patch.as_bytes()).unwrap());
        let edited = node.configs.live.active.patched(&patch).unwrap();
        node.configs.apply(&edited, mode, self.model.tick);
    }
}
