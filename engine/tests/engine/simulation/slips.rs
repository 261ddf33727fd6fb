//! The main job while the cluster file is cut, emptied and swapped, the clock jumps and the log is lost.

use std::time::Duration;

use chrono::TimeDelta;
use driftlog_engine::spec::parse_file;

use crate::prelude::*;
use fastrand::Rng;

use super::{
    AT_BOOT, Simulation, asked,
    configs::REFUSED,
    daemon::{CLUSTER, Daemon},
    for_each_seed,
};

/// Each may happen once, however often its document comes and goes.
const ONCE: [(&str, &str); 3] = [
    ("EtcdMaintenance", "operation: restore, source: {path: b}, backup: s, confirm: home"),
    ("NodeOperation", "operation: rollback, targetNodes: [worker-1]"),
    ("NodeOperation", "operation: reboot, targetNodes: [worker-1]"),
];

/// The lines that forbid an upgrade come last, where a file that is cut lacks them.
const SAFEGUARDS: [&str; 3] = [
    "paused: true",
    "windows: [{name: never, start: '0 0 29 2 *', durationMinutes: 1}]",
    "overrides: [{selector: {names: [worker1]}, talosVersion: 1.13.2}]",
];

/// A person at the cluster file, and the daemon's reader of it.
struct Desk<'a> {
    sim: &'a mut Simulation,
    intake: Intake,
    /// What the person means the file to say.
    meant: String,
    is_open_for_writing: bool,
}

fn file(name: &str, lines: &[&str], operation: &str) -> String {
    let usual = [
        "rollout: {retryDelay: 500ms, settle: 500ms, drainTimeout: 5s, nodeTimeout: 15s}",
        "health: {recoverAfter: 2s}",
        "machineConfig: {coalesce: 1s}",
        "drift: {config: correct}",
    ];
    let spec = String::from_iter(usual.iter().chain(lines).map(|line| format!("  {line}\n")));
    format!(
        "{operation}\n---\napiVersion: driftlog.dev/v1alpha1\nkind: TalosCluster\nmetadata: {{name: {name}}}\nspec:\n{spec}"
    )
}

fn read(text: &str) -> Result<Files, driftlog_engine::model::Cause> {
    let documents = parse_file(text.as_bytes())?;
    Ok(Files { documents, ..Files::default() })
}

impl Desk<'_> {
    fn uptime(&self) -> Duration {
        Duration::from_millis(250 * self.sim.model.tick)
    }

    fn put(&mut self, text: &str) {
        self.intake.changed(read(text), Some(text.as_bytes()), self.uptime());
    }

    fn mean(&mut self, text: String) {
        self.put(&text);
        self.meant = text;
    }

    fn pass(&mut self, ticks: u64) {
        for _ in 0..ticks {
            self.intake.advance(self.uptime(), self.is_open_for_writing.then(|| "a writer".into()));
            self.sim.daemons[0].declaration = self.intake.in_force().documents.clusters.get(CLUSTER).cloned();
            let files = self.intake.file_state();
            let (is_pending, is_refused) = (files.is_edit_pending(), files.is_refused);
            let daemon = &mut self.sim.daemons[0];
            daemon.has_news |= std::mem::replace(&mut daemon.readings.edit_pending, is_pending) != is_pending;
            daemon.has_news |= std::mem::replace(&mut daemon.readings.edit_refused, is_refused) != is_refused;
            let was_busy = daemon.state.has_node_in_flight(CLUSTER);
            self.sim.tick();
            let has_begun = !was_busy && self.sim.daemons[0].state.has_node_in_flight(CLUSTER);
            assert!(!(is_refused && has_begun), "a node began while an edit was refused");
        }
    }

    fn come_to_rest(&mut self) -> Verdict {
        self.pass(24);
        self.sim.come_to_rest()
    }

    fn slip(&mut self) {
        let (meant, kind) = (self.meant.clone(), self.sim.rng.u8(..5));
        let lines: Vec<&str> = meant.lines().collect();
        let cut = lines[..lines.len() - self.sim.rng.usize(1..=3)].join("\n");
        let (briefly, long) = (self.sim.rng.u64(1..18), self.sim.rng.u64(20..80));
        self.sim.story.push(format!("after {}: slip {kind}", self.sim.daemons[0].state.seq()));
        let ticks = match kind {
            0 => {
                self.put(&cut);
                briefly
            }
            1 => {
                self.is_open_for_writing = true;
                self.put(&cut);
                long
            }
            2 => {
                self.put("");
                long
            }
            3 => {
                self.put(&file("staging", &[], ""));
                self.sim.rng.choice([briefly, long]).unwrap()
            }
            _ => {
                let jump = TimeDelta::seconds(self.sim.rng.choice([-86_400, -30, 30, 2_600_000]).unwrap());
                self.sim.model.clock_error += jump;
                self.pass(briefly);
                self.sim.model.clock_error -= if self.sim.rng.bool() { jump } else { TimeDelta::zero() };
                0
            }
        };
        self.pass(ticks);
        self.is_open_for_writing = false;
        self.put(&meant);
    }

    fn slip_a_few_times(&mut self) {
        for _ in 0..self.sim.rng.u8(1..5) {
            let ticks = self.sim.rng.choice([1, 8, 30, 60]).unwrap();
            self.pass(ticks);
            self.slip();
        }
    }

    fn reboots(&self) -> Vec<u32> {
        self.sim.model.nodes.iter().map(|node| node.reboots).collect()
    }

    fn do_something_once(&mut self) {
        let (kind, spec) = self.sim.rng.choice(ONCE).unwrap();
        self.sim.model.note_request(spec);
        self.mean(file(CLUSTER, &[], &asked("once", kind, spec)));
        assert_eq!(self.come_to_rest(), Verdict::InSync);
        let reboots = self.reboots();
        self.slip_a_few_times();
        self.come_to_rest();
        if self.sim.rng.bool() {
            self.sim.daemons[0] = Daemon::new("second", self.sim.daemons[0].declaration.clone().unwrap());
        }
        // Only what cannot be undone is known by its content. A reboot under a new name is a new request.
        if !spec.contains("reboot") && self.sim.rng.bool() {
            self.mean(file(CLUSTER, &[], &asked("renamed", kind, spec)));
        }
        self.come_to_rest();
        assert_eq!(self.reboots(), reboots, "{spec} runs again");
    }

    fn keep_a_safeguard(&mut self) {
        let (reboots, safeguard) = (self.reboots(), self.sim.rng.choice(SAFEGUARDS).unwrap());
        let is_by_order = self.sim.rng.u8(..4) == 0;
        if is_by_order {
            self.sim.order(Order::Pause);
        }
        self.mean(file(CLUSTER, &["talosVersion: 1.13.9", if is_by_order { "" } else { safeguard }], ""));
        self.pass(24);
        self.slip_a_few_times();
        // The wrong branch stays checked out until the cluster counts as deleted.
        self.put(&file("staging", &[], ""));
        self.pass(80);
        self.put(&self.meant.clone());
        self.pass(80);
        assert_eq!(self.reboots(), reboots, "a safeguard is lifted");
        self.mean(file(CLUSTER, &[], ""));
        self.pass(24);
        self.sim.order(Order::Resume);
    }

    fn declare_a_config_that_talos_refuses(&mut self) {
        self.sim.model.care.declare(REFUSED);
        assert_eq!(self.come_to_rest(), Verdict::Stuck);
        self.sim.model.care.declare("");
        self.pass(8);
        self.sim.order(Order::Retry);
    }

    fn do_the_main_job(&mut self) {
        self.mean(file(CLUSTER, &[], ""));
        self.come_to_rest();
        let reboots = self.reboots();
        self.sim.model.care.declare(AT_BOOT);
        self.mean(file(CLUSTER, &["talosVersion: 1.13.9", "kubernetesVersion: 1.34.1"], ""));
        self.pass(24);
        self.slip_a_few_times();
        assert_eq!(self.come_to_rest(), Verdict::InSync);
        for (node, before) in self.sim.model.nodes.iter().zip(reboots) {
            assert_eq!(node.build.talos.to_string(), "v1.13.9");
            assert!(self.sim.model.care.is_declared(node), "{} is called in sync", node.name);
            assert_eq!(node.registered.kubelet, "1.34.1".parse().ok());
            assert!(
                node.reboots - before <= 2,
                "{} has more reboots than the upgrade and the sync need",
                node.name
            );
        }
    }
}

fn start(seed: u64) -> Simulation {
    let mut rng = Rng::with_seed(seed);
    let mut sim = Simulation::new(rng.choice([1, 3]).unwrap(), 2, "1.13.8", "paused: false");
    // No real clock reads earlier than 1970, however far it is set back.
    sim.model.clock_error = TimeDelta::days(30);
    sim.model.care.declare("");
    for node in &mut sim.model.nodes {
        node.previous = Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() });
        node.run_pods(&[Component::Proxy]);
        if node.role == Role::ControlPlane {
            node.run_pods(&[Component::ApiServer, Component::ControllerManager, Component::Scheduler]);
        }
    }
    Simulation { rng, ..sim }
}

fn play(sim: &mut Simulation, seed: u64) {
    let meant = file(CLUSTER, &[], "");
    let mut desk =
        Desk { sim, intake: Intake::new(read(&meant).unwrap()), meant, is_open_for_writing: false };
    desk.come_to_rest();
    match seed % 4 {
        0 => desk.do_something_once(),
        1 => desk.keep_a_safeguard(),
        2 => desk.declare_a_config_that_talos_refuses(),
        _ => desk.sim.daemons[0].crash_rate = 5,
    }
    desk.do_the_main_job();
    sim.check_that_nothing_is_left();
}

#[test]
fn no_slip_starts_a_disruption_lifts_a_safeguard_or_stops_the_main_job() {
    for_each_seed(30, start, play);
}
