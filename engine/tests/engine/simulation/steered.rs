//! Seeded upgrades that a person steers with approvals, canaries, exclusions and emergency stops.

use std::collections::{BTreeMap, BTreeSet};

use driftlog_engine::spec::{Approval, ClusterSpec, Selector};
use fastrand::Rng;

use super::{Simulation, asked, declaration, for_each_seed};
use crate::prelude::*;

fn start(seed: u64) -> Simulation {
    let mut rng = Rng::with_seed(seed);
    let (control_planes, workers) = (rng.choice([1, 3]).unwrap(), rng.usize(1..=3));
    let mut sim = Simulation::new(
        control_planes,
        workers,
        rng.choice(["1.12.6", "1.13.2"]).unwrap(),
        "talosVersion: 1.13.8",
    );
    sim.allow_unavailable(rng.usize(1..=2));
    sim.spec().rollout.approval = rng.choice([Approval::None, Approval::Operation, Approval::Node]).unwrap();
    sim.daemons[0].crash_rate = rng.choice([50, 10, 0]).unwrap();
    sim.model.mischance = rng.choice([0, 10]).unwrap();
    Simulation { rng, ..sim }
}

impl Simulation {
    fn steer(&mut self) {
        let name = self.model.nodes[self.rng.usize(..self.model.nodes.len())].name.clone();
        let kind = self.rng.u8(..12);
        self.story.push(format!("after {}: steering {kind}, {name}", self.daemons[0].state.seq()));
        match kind {
            0..4 => self.order(Order::Approve),
            4 => {
                self.order_with(Order::Pause, OrderDetails { now: true, ..Default::default() });
                let seconds = self.rng.u64(..10);
                self.wait(seconds);
                self.order(Order::Resume);
            }
            5 => self.order_with(Order::Pause, OrderDetails { now: true, ..Default::default() }),
            6 => {
                let open = self.status().operations.into_iter().filter(|(_, open)| open.finished.is_none());
                let operation = self.rng.choice(Vec::from_iter(open)).map(|(name, _)| name);
                self.order_with(Order::Cancel, OrderDetails { operation, ..Default::default() });
            }
            7 => {
                let document = asked(
                    &format!("canary-{}", self.story.len()),
                    "UpgradePolicy",
                    &format!("targetNodes: [{name}]"),
                );
                let operations = declaration("paused: false", &document).operations;
                self.daemons[0].declaration.as_mut().unwrap().operations.extend(operations);
            }
            8 => {
                self.model.excluded.push(name.clone());
                self.spec().rollout.exclude.push(Selector { names: vec![name], ..Selector::default() });
            }
            9 => self.spec().talos_version = "1.13.9".parse().ok(),
            10 => self.switch_off(),
            _ => self.add_fault(),
        }
    }
}

fn play(sim: &mut Simulation, _: u64) {
    sim.wait(2);
    for _ in 0..sim.rng.u8(3..12) {
        sim.steer();
        (0..sim.rng.choice([1, 2, 4, 8, 20, 50]).unwrap()).for_each(|_| sim.tick());
    }
    for round in 0.. {
        if sim.come_to_rest() == Verdict::InSync {
            break;
        }
        let has_a_word = |hold: &HoldStatus| hold.overdue || hold.hold.needs_person();
        assert!(
            sim.needs_person().is_some() || sim.status().holds.iter().any(has_a_word),
            "stuck without a word"
        );
        assert!(round < 30, "still stuck after every cure: {:?}", sim.holds());
        sim.model.nodes.iter_mut().for_each(|node| node.faults.clear());
        sim.wait(5);
        if sim.has_hold(hold!(Refused)) {
            sim.daemons[0].declaration.as_mut().unwrap().operations.clear();
        }
        [Order::Resume, Order::Retry, Order::Approve].into_iter().for_each(|order| sim.order(order));
    }
    let target = sim.spec().talos_version.clone().unwrap();
    for node in sim.model.nodes.iter().filter(|node| !sim.model.excluded.contains(&node.name)) {
        assert!(node.build.talos == target && !node.registered.cordoned, "{} is called in sync", node.name);
    }
    check_obedience(&sim.daemons[0].log);
}

/// Reads the log by itself, so that it shares no mistake with the engine's state.
fn check_obedience(log: &[Record]) {
    let (mut spec, mut is_stopped, mut rest_waits) = (ClusterSpec::default(), false, false);
    let mut canaries = BTreeMap::<&String, Vec<String>>::new();
    let (mut shown, mut approved, mut installing) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for Record { seq, event, .. } in log {
        let name = event.subject().map(|(_, id)| id.0.replace("id-", "")).unwrap_or_default();
        let is_excluded = spec.rollout.exclude.iter().any(|selector| selector.names.contains(&name));
        match event {
            Event::ClusterDeclared { spec: new, .. } => {
                if new.talos_version != spec.talos_version {
                    approved.clear();
                }
                spec = (**new).clone();
            }
            Event::OperationCreated { operation, request, by: Some(_), .. } => {
                let nodes = serde_json::json!(request)["spec"]["targetNodes"].take();
                canaries.insert(operation, serde_json::from_value(nodes).unwrap());
            }
            Event::HoldStarted { hold: Hold::AwaitingApproval { operation, node, plan, .. } } => {
                shown.insert(plan, (operation, node.clone()));
            }
            Event::OrderGiven { order, details, .. } => match (order, &details.plan) {
                (Order::Pause | Order::Resume, _) => is_stopped = details.now,
                (Order::Approve, Some(plan)) => _ = approved.insert(shown[plan].clone()),
                (Order::Approve, None) => rest_waits = false,
                _ => {}
            },
            Event::DriftConfirmed { .. } => rest_waits = false,
            Event::NodeStarted { operation, .. } => {
                let is_approved = match spec.rollout.approval {
                    Approval::None => true,
                    Approval::Operation => approved.contains(&(operation, None)),
                    Approval::Node => approved.contains(&(operation, Some(name.clone()))),
                };
                assert!(is_approved, "{seq}: {name} begins without an approval");
                assert!(!is_excluded, "{seq}: {name} begins although it is excluded");
                let may_go = canaries.get(operation).map_or(!rest_waits, |nodes| nodes.contains(&name));
                assert!(may_go, "{seq}: {name} does not wait for the canary");
                rest_waits |= canaries.contains_key(operation);
            }
            Event::StepStarted { step: Step::Install | Step::Upgrade | Step::Reboot, .. } => {
                let is_first = installing.insert(name.clone());
                assert!(
                    !is_first || !(is_stopped || is_excluded),
                    "{seq}: {name} is installed against an order"
                );
            }
            Event::NodeFinished { .. } => _ = installing.remove(&name),
            _ => {}
        }
    }
}

#[test]
fn every_order_is_obeyed_and_the_roll_converges_once_a_person_lets_it() {
    for_each_seed(60, start, play);
}
