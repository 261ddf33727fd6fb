//! Seeded runs of the engine against a model cluster, with no I/O.
//!
//! `DRIFTLOG_SEEDS=417` repeats one seed, and `DRIFTLOG_SEEDS=0..100000` runs more.

mod care;
pub mod configs;
mod daemon;
mod day_two;
mod effects;
mod judge;
mod model;
mod node;
mod released;
mod slips;
mod steered;
mod streams;
mod together;
mod upgrades;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

pub use configs::{AT_BOOT, NETWORK, text as config_text};
pub use daemon::CLUSTER;
use daemon::Daemon;
use driftlog_engine::spec::{ClusterSpec, Declaration, parse_file};

use crate::prelude::*;
use fastrand::Rng;
pub use model::Model;
pub use node::{Fault, Node, Power};
pub use together::eventful_log;

pub struct Simulation {
    pub model: Model,
    pub daemons: Vec<Daemon>,
    rng: Rng,
    /// What was done to the model, and when, for a failure's history.
    story: Vec<String>,
}

pub fn declaration(spec: &str, more_documents: &str) -> Declaration {
    let rollout = "rollout: {retryDelay: 500ms, settle: 500ms, drainTimeout: 5s, nodeTimeout: 15s}, health: {recoverAfter: 2s}";
    let file = format!(
        "apiVersion: driftlog.dev/v1alpha1\nkind: TalosCluster\nmetadata: {{name: {CLUSTER}}}\nspec: {{{rollout}, {spec}}}\n---\n{more_documents}"
    );
    parse_file(file.as_bytes()).unwrap().clusters.remove(CLUSTER).unwrap()
}

pub fn asked(name: &str, kind: &str, spec: &str) -> String {
    format!(
        "{{apiVersion: driftlog.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {{clusterRef: {{name: {CLUSTER}}}, {spec}}}}}"
    )
}

impl Simulation {
    pub fn new(control_planes: usize, workers: usize, talos: &str, spec: &str) -> Self {
        let nodes = |role, prefix: &'static str, count| {
            (1..=count).map(move |number| Node::new(format!("{prefix}-{number}"), role, talos, None))
        };
        let nodes = nodes(Role::ControlPlane, "cp", control_planes)
            .chain(nodes(Role::Worker, "worker", workers))
            .collect();
        let model = Model {
            tick: 0,
            nodes,
            leader: 0,
            lease: None,
            api_outage: false,
            swapped: false,
            id: "ours".into(),
            max_unavailable: 1,
            excluded: Vec::new(),
            reboot_order: Vec::new(),
            care: Default::default(),
            clock_error: Default::default(),
            mischance: 0,
        };
        Self {
            model,
            daemons: vec![Daemon::new("first", declaration(spec, ""))],
            rng: Rng::with_seed(0),
            story: Vec::new(),
        }
    }

    pub fn spec(&mut self) -> &mut ClusterSpec {
        &mut self.daemons[0].declaration.as_mut().unwrap().spec
    }

    /// In the spec, and in the model that judges it.
    pub fn allow_unavailable(&mut self, workers: usize) {
        self.model.max_unavailable = workers;
        self.spec().rollout.max_unavailable = spec::MaxUnavailable::Nodes(workers as u32);
    }

    pub fn verdict(&self) -> Verdict {
        self.daemons[0].decision.verdict
    }

    pub fn status(&self) -> ClusterStatus {
        self.daemons[0].state.cluster_status(CLUSTER, Some(&self.daemons[0].decision)).unwrap()
    }

    pub fn needs_person(&self) -> Option<String> {
        self.status()
            .condition(HUMAN_INTERVENTION_REQUIRED)
            .filter(|found| found.status == Truth::True)
            .map(|found| found.reason.clone())
    }

    pub fn order(&mut self, order: Order) {
        self.order_with(order, OrderDetails::default());
    }

    pub fn order_with(&mut self, order: Order, details: OrderDetails) {
        // Whoever says `retry` after a fallback asks for that very thing.
        let allows = order == Order::Retry
            && self.daemons.iter().any(|daemon| {
                daemon.log.iter().any(|record| matches!(record.event, Event::NodeFellBack { .. }))
            });
        self.model.nodes.iter_mut().filter(|_| allows).for_each(|node| node.barred.clear());
        self.daemons
            .iter_mut()
            .for_each(|daemon| daemon.order(OrderRequest { order, details: details.clone() }, &self.model));
    }

    pub fn tick(&mut self) {
        self.advance();
        self.daemons.iter_mut().for_each(|daemon| daemon.tick(&mut self.model, &mut self.rng));
        for node in &self.model.nodes {
            assert!(
                node.registered.cordoned || !node.cordoned_by_person,
                "a person's cordon of {} is lifted",
                node.name
            );
        }
    }

    pub fn run_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        for _ in 0..20_000 {
            self.tick();
            if done(self) {
                return;
            }
        }
        println!("{}", self.history());
        panic!(
            "never {what}: {:?}",
            Vec::from_iter(self.daemons.iter().map(|daemon| &daemon.decision.holds))
        );
    }

    pub fn wait(&mut self, seconds: u64) {
        (0..seconds * 4).for_each(|_| self.tick());
    }

    /// Runs until every daemon has stayed in sync or stuck for long enough to have seen any change.
    pub fn come_to_rest(&mut self) -> Verdict {
        let resting = std::cell::Cell::new(0);
        self.run_until("in sync or stuck", |sim| {
            let rests = sim.daemons.iter().all(|daemon| daemon.decision.verdict != Verdict::Working);
            resting.replace(if rests { resting.get() + 1 } else { 0 }) > 10 && rests
        });
        self.verdict()
    }

    pub fn history(&self) -> String {
        let tell = |daemon: &Daemon| {
            let mut state = State::default();
            let lines = daemon.log.iter().filter_map(|record| {
                let line = format!(
                    "{:>4} {} {}\n",
                    record.seq,
                    record.time.format("%M:%S%.3f"),
                    narrate(&state, record)
                );
                state.apply(record);
                record.cluster.is_some().then_some(line)
            });
            lines.collect::<String>()
        };
        self.daemons.iter().map(tell).chain(self.story.iter().cloned()).collect::<Vec<_>>().join("\n")
    }

    fn add_fault(&mut self) {
        let (fault, index) = (self.rng.choice(Fault::ALL).unwrap(), self.rng.usize(..self.model.nodes.len()));
        let node = &mut self.model.nodes[index];
        // A daemon whose own node stays down can ask nobody.
        if (fault != Fault::EtcdDown || node.role == Role::ControlPlane)
            && (fault != Fault::NeverReturns || self.daemons[0].own_node != Some(index))
        {
            node.faults.push(fault);
        }
    }

    fn for_a_while(&mut self, set: fn(&mut Model, bool)) {
        set(&mut self.model, true);
        let seconds = self.rng.u64(1..20);
        self.wait(seconds);
        set(&mut self.model, false);
    }

    /// The daemon is off, for longer than any deadline and than its Lease.
    pub fn switch_off(&mut self) {
        self.daemons.iter_mut().for_each(Daemon::crash);
        (0..300).for_each(|_| self.advance());
    }

    fn advance(&mut self) {
        self.model.advance();
        self.daemons.iter_mut().for_each(|daemon| daemon.run_duplicates(&mut self.model));
    }

    fn check_that_nothing_is_left(&self) {
        for node in self.model.nodes.iter().filter(|node| !node.life.is_deleted) {
            assert_eq!(node.registered.cordoned, node.cordoned_by_person, "{} is left cordoned", node.name);
        }
        assert!(self.model.lease.as_ref().is_none_or(|lease| lease.holder.is_none()), "the Lease is kept");
        for daemon in &self.daemons {
            let snapshot: State =
                serde_json::from_str(&serde_json::to_string(&daemon.state).unwrap()).unwrap();
            assert!(
                snapshot == daemon.state && daemon.replayed == daemon.state,
                "replay or a snapshot gives another state"
            );
        }
    }
}

/// Runs the first `usual` seeds, or those that are asked for, until ten have failed.
fn for_each_seed(usual: u64, start: fn(u64) -> Simulation, play: fn(&mut Simulation, u64)) {
    let wanted = std::env::var("DRIFTLOG_SEEDS").unwrap_or_else(|_| format!("0..{usual}"));
    let number = |text: &str| text.parse::<u64>().expect("DRIFTLOG_SEEDS is N or N..M");
    let (first, end) = wanted
        .split_once("..")
        .map_or_else(|| (number(&wanted), number(&wanted) + 1), |(from, to)| (number(from), number(to)));
    let (next, failures) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < end
            && failures.lock().unwrap().len() < 10
        {
            streams::name_this_run(format!("{test}.{seed}"));
            let mut simulation = start(seed);
            let Err(panic) = catch_unwind(AssertUnwindSafe(|| play(&mut simulation, seed))) else { continue };
            let why =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let mut failures = failures.lock().unwrap();
            if failures.is_empty() {
                println!("{}", simulation.history());
            }
            failures.push(format!("DRIFTLOG_SEEDS={seed} fails: {}", why.unwrap_or_default()));
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}
