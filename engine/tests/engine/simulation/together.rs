//! Every kind of operation at once, on a cluster where anything can happen meanwhile.

use std::fmt::Write;

use chrono::TimeDelta;
use driftlog_engine::spec::DriftMode;

use crate::prelude::*;
use fastrand::Rng;

use super::{
    Simulation, asked,
    care::NEWCOMER,
    configs::{AT_BOOT, NETWORK, SECRET},
    daemon::CLUSTER,
    declaration, for_each_seed,
    node::{Node, Power},
};

/// `NODE` and `OTHER` stand for any two nodes.
const REQUESTS: [(&str, &str); 17] = [
    ("NodeOperation", "operation: reboot, targetNodes: [NODE]"),
    ("NodeOperation", "operation: reboot, targetNodes: [NODE, OTHER]"),
    ("NodeOperation", "operation: rollback, targetNodes: [NODE]"),
    ("NodeOperation", "operation: decommission, targetNodes: [NODE]"),
    ("NodeOperation", "operation: decommission, targetNodes: [NODE], performWipe: true"),
    ("NodeOperation", "operation: scale-up, targetNodeIP: 192.0.2.9, nodeRole: worker, insecure: true"),
    ("NodeMaintenance", "operation: drain, targetNodes: [NODE]"),
    ("NodeMaintenance", "operation: patch, patch: {path: p}"),
    ("MachineConfigSync", "forceApply: false"),
    ("UpgradePolicy", "targetTalosVersion: 1.13.8"),
    ("EtcdMaintenance", "operation: defrag"),
    ("EtcdMaintenance", "operation: backup, destination: {path: b}, beforeUpgrade: true"),
    ("EtcdMaintenance", "operation: restore, source: {path: b}, backup: s, confirm: home"),
    ("MachineConfigBackup", "destination: {path: b}"),
    ("MachineConfigRestore", "source: {path: b}, backup: c"),
    ("PKIRotation", "credentials: [talosconfig]"),
    (
        "MaintenanceBundle",
        "operations: [{etcdMaintenance: {operation: backup, destination: {path: b}}}, {nodeOperation: {operation: reboot, targetNodes: [NODE]}}, {etcdMaintenance: {operation: defrag}}]",
    ),
];

const STATIC_PODS: [Component; 3] =
    [Component::ApiServer, Component::ControllerManager, Component::Scheduler];

fn start(seed: u64) -> Simulation {
    let mut rng = Rng::with_seed(seed);
    let (control_planes, workers) = (rng.choice([1, 1, 2, 3, 3]).unwrap(), rng.usize(1..=3));
    let spec = "talosVersion: 1.13.8, kubernetesVersion: 1.33.1, renewCredentials: [talosconfig], machineConfig: {coalesce: 1s}";
    let mut sim = Simulation::new(control_planes, workers, "1.13.8", spec);
    sim.model.leader = rng.usize(..control_planes);
    sim.allow_unavailable(rng.usize(1..=2));
    sim.spec().drift.config = if rng.bool() { DriftMode::Correct } else { DriftMode::Ignore };
    sim.model.mischance = rng.choice([0, 5, 20]).unwrap();
    sim.model.care.declare("");
    let is_behind = rng.u8(..3) == 0;
    for node in &mut sim.model.nodes {
        node.previous = Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() });
        if is_behind {
            node.build.talos = rng.choice(["1.12.6", "1.13.2", "1.13.8"]).unwrap().parse().unwrap();
        }
        node.run_pods(&[Component::Proxy]);
        if node.role == Role::ControlPlane {
            node.run_pods(&STATIC_PODS);
        }
    }
    sim.daemons[0].own_node = (rng.u8(..5) == 0).then(|| rng.usize(..sim.model.nodes.len()));
    sim.daemons[0].crash_rate = rng.choice([50, 10, 2, 2, 0]).unwrap();
    Simulation { rng, ..sim }
}

impl Simulation {
    fn tell(&mut self, what: std::fmt::Arguments) {
        let mut line =
            format!("after {}, at {}: ", self.daemons[0].state.seq(), self.model.now().format("%M:%S%.3f"));
        line.write_fmt(what).unwrap();
        self.story.push(line);
    }

    fn ask_for_an_operation(&mut self) {
        let (kind, spec) = self.rng.choice(REQUESTS).unwrap();
        let (count, first) = (self.model.nodes.len(), self.rng.usize(..1000));
        let name = |offset: usize| &self.model.nodes[(first + offset) % count].name;
        let spec = spec.replace("NODE", name(0)).replace("OTHER", name(1));
        if spec.contains("scale-up") {
            if self.model.index_at(NEWCOMER).is_some() {
                return;
            }
            self.model.add_newcomer();
        }
        self.model.note_request(&spec);
        let document = asked(&format!("asked-{}", self.story.len()), kind, &spec);
        let operations = declaration("renewCredentials: [talosconfig]", &document).operations;
        self.daemons[0].declaration.as_mut().unwrap().operations.extend(operations);
        self.tell(format_args!("asks for {kind} {spec}"));
    }

    fn edit_the_spec(&mut self) {
        let edit = self.rng.u8(..8);
        match edit {
            0 | 1 => self.spec().talos_version = "1.13.9".parse().ok(),
            2 => self.spec().kubernetes_version = "1.34.1".parse().ok(),
            3 => _ = self.daemons[0].declaration.as_mut().unwrap().operations.pop_first(),
            _ => self.model.care.declare(["", "nodeLabels: {a: b}", AT_BOOT, NETWORK][usize::from(edit) - 4]),
        }
        self.tell(format_args!("edit {edit} of the spec"));
    }

    /// As with talosctl and kubectl.
    fn act_behind_its_back(&mut self) {
        let (index, deed, tick) =
            (self.rng.usize(..self.model.nodes.len()), self.rng.u8(..6), self.model.tick);
        let is_own = self.daemons[0].own_node == Some(index);
        let node = &mut self.model.nodes[index];
        if !node.is_ready() || node.installer.is_some() {
            return;
        }
        node.unmeddled_ticks = 0;
        match deed {
            0 => node.power = Power::Leaving { until: tick + 1 },
            1 if node.installed.is_none() => node.boot_into("1.13.8", tick),
            2 => {
                // kubectl leaves driftlog's note.
                (node.registered.cordoned, node.registered.recordoned, node.cordoned_by_person) =
                    (false, false, false)
            }
            3 if !node.registered.cordoned => {
                (node.registered.cordoned, node.cordoned_by_person, node.drained) = (true, true, false);
                node.registered.recordoned = node.registered.cordon_is_ours;
            }
            4 if node.role == Role::Worker && !is_own => {
                (node.life.is_outside, node.life.is_deleted) = (true, true)
            }
            _ => {
                let patch = format!("machine: {{kubelet: {{extraArgs: {{stray: {SECRET}{tick}}}}}}}");
                let edited = node
                    .configs
                    .live
                    .active
                    .patched(&config::Patch::parse(patch.as_bytes()).unwrap())
                    .unwrap();
                node.configs.apply(&edited, ApplyMode::NoReboot, tick);
            }
        }
        self.tell(format_args!("deed {deed} on node {index}"));
    }

    fn disturb(&mut self) {
        let kind = self.rng.u8(..16);
        match kind {
            0..5 => return self.ask_for_an_operation(),
            5..8 => return self.edit_the_spec(),
            8..10 => return self.act_behind_its_back(),
            10 | 11 => self.add_fault(),
            12 => {
                let order =
                    self.rng.choice([Order::Pause, Order::Resume, Order::Cancel, Order::Retry]).unwrap();
                self.order(order);
            }
            13 => {
                self.model.clock_error +=
                    TimeDelta::seconds(self.rng.choice([-60, -5, 5, 3600, 200_000]).unwrap())
            }
            14 if self.rng.bool() => self.switch_off(),
            14 => self.for_a_while(|model, out| model.api_outage = out),
            _ => {
                let mut node =
                    Node::new(format!("joiner-{}", self.model.nodes.len()), Role::Worker, "1.13.2", None);
                node.run_pods(&[Component::Proxy]);
                self.model.nodes.push(node);
            }
        }
        let faults: Vec<_> = self.model.nodes.iter().map(|node| node.faults.clone()).collect();
        self.tell(format_args!("disturbance {kind}; the faults are {faults:?}"));
    }

    /// What the runbook has a person do: mend the machines and retry, and in the end call everything off.
    fn cure(&mut self, round: u32) {
        self.tell(format_args!("cure {round}"));
        self.model.mischance = 0;
        self.model.nodes.iter_mut().for_each(|node| node.faults.clear());
        self.wait(5);
        // Only a retry settles an unknown install. After a cancel the next operation would meet it again.
        let settles = round % 2 == 1 && self.needs_person().as_deref() == Some("InstallUnknown");
        if round >= 2 && !settles {
            self.daemons[0].declaration.as_mut().unwrap().operations.clear();
            self.order(Order::Cancel);
            self.wait(5);
            // A change of the network that also needs a reboot cannot be tried.
            self.model.care.declare("");
            let (target, tick) = (self.spec().talos_version.clone().unwrap().to_string(), self.model.tick);
            let holds = &self.daemons[0].decision.holds;
            for node in &mut self.model.nodes {
                node.life.is_empty = false;
                node.life.is_outside |= node.life.has_left;
                node.life.is_deleted |= node.life.is_outside;
                node.start_kubelet();
                if holds
                    .iter()
                    .any(|hold| matches!(hold, Hold::RolledBack { node: name, .. } if *name == node.name))
                {
                    node.boot_into(&target, tick);
                    node.unmeddled_ticks = 0;
                }
            }
        }
        [Order::Resume, Order::Retry].into_iter().for_each(|order| self.order(order));
    }
}

fn play(sim: &mut Simulation, _: u64) {
    sim.wait(2);
    for _ in 0..sim.rng.u8(2..8) {
        sim.disturb();
        (0..sim.rng.choice([1, 4, 12, 30, 80]).unwrap()).for_each(|_| sim.tick());
    }
    for round in 0.. {
        if sim.come_to_rest() == Verdict::InSync {
            break;
        }
        let status = sim.daemons[0].state.cluster_status(CLUSTER, None).unwrap();
        let has_a_word = |hold: &HoldStatus| hold.overdue || hold.hold.needs_person();
        assert!(sim.needs_person().is_some() || status.holds.iter().any(has_a_word), "stuck without a word");
        assert!(round < 8, "still stuck after every cure: {:?}", sim.daemons[0].decision.holds);
        sim.cure(round);
    }
    let spec = sim.spec().clone();
    for node in sim.model.nodes.iter().filter(|node| !node.life.is_deleted) {
        let versions = node.pods.values().map(|pod| &pod.version).chain(&node.registered.kubelet);
        let has_versions = Some(&node.build.talos) == spec.talos_version.as_ref()
            && versions.into_iter().all(|version| Some(version) == spec.kubernetes_version.as_ref());
        let has_config = spec.drift.config == DriftMode::Ignore
            || (node.configs.is_settled() && sim.model.care.is_declared(node));
        assert!(has_versions && has_config, "{} is called in sync", node.name);
    }
    sim.check_that_nothing_is_left();
}

pub fn eventful_log(seed: u64) -> Vec<Record> {
    let mut sim = start(seed);
    play(&mut sim, seed);
    std::mem::take(&mut sim.daemons[0].log)
}

#[test]
fn all_operations_together_keep_the_rules_and_converge_once_a_person_has_helped() {
    for_each_seed(100, start, play);
}

#[test]
fn a_fallback_counts_although_a_person_installs_another_version_before_that_boot_ends() {
    let log = eventful_log(47_094);
    assert!(log.iter().any(|record| matches!(record.event, Event::NodeFellBack { .. })));
}

#[test]
fn a_drained_control_plane_is_rebooted_to_its_previous_config_while_kubernetes_is_away() {
    let log = eventful_log(91_579);
    let is_back =
        |record: &Record| matches!(record.event, Event::StepSucceeded { step: Step::RevertReboot, .. });
    assert!(log.iter().any(is_back));
}
