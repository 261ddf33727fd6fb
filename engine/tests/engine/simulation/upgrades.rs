//! One seeded Talos upgrade, with faults, orders and outages, by one daemon or two.

use crate::prelude::*;
use fastrand::Rng;

use super::{
    Fault, Simulation,
    daemon::{CLUSTER, Daemon},
    for_each_seed,
};

impl Simulation {
    fn from_seed(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (control_planes, workers) = (rng.choice([1, 2, 3, 3, 3, 5]).unwrap(), rng.usize(0..=4));
        let mut sim = Self::new(control_planes, workers, "1.12.6", "talosVersion: 1.13.8");
        sim.model.leader = rng.usize(..control_planes);
        sim.allow_unavailable(rng.usize(1..=3));
        sim.spec().rollout.max_retry = rng.u32(1..=3);
        for node in &mut sim.model.nodes {
            node.build.talos =
                rng.choice(["1.12.6", "1.12.6", "1.13.2", "1.13.2", "1.13.8"]).unwrap().parse().unwrap();
            node.build.schematic = rng.bool().then(|| "a".repeat(64));
            node.cordoned_by_person = rng.u8(..8) == 0;
            node.registered.cordoned = node.cordoned_by_person;
        }
        if rng.u8(..4) == 0 {
            let hook = Some(spec::Hook {
                env: Vec::new(),
                env_from: Vec::new(),
                image: None,
                command: vec!["true".into()],
                service_account_name: None,
                timeout: Span::seconds(15),
            });
            sim.spec().hooks = spec::Hooks {
                before_operation: hook.clone(),
                after_operation: hook.clone(),
                before_node: hook.clone(),
                after_node: hook,
            };
        }
        if rng.u8(..8) == 0 {
            sim.daemons.push(Daemon::new("second", sim.daemons[0].declaration.clone().unwrap()));
        } else if rng.u8(..4) == 0 {
            sim.daemons[0].own_node = Some(rng.usize(..sim.model.nodes.len()));
        }
        // A third of the seeds crash after every single decision that records anything.
        let crash_rate = [100, 20, 2][seed as usize % 3];
        sim.daemons.iter_mut().for_each(|daemon| daemon.crash_rate = crash_rate);
        Self { rng, ..sim }
    }

    fn meddle(&mut self) {
        let pinned =
            self.daemons[0].state.cluster_status(CLUSTER, None).is_some_and(|status| status.id.is_some());
        match self.rng.u8(..9) {
            0 => self.order(Order::Pause),
            1 => self.order(Order::Resume),
            2 => self.order(Order::Cancel),
            3 => self
                .daemons
                .iter_mut()
                .filter_map(|daemon| daemon.declaration.as_mut())
                .for_each(|declared| declared.spec.talos_version = "1.13.9".parse().ok()),
            4 => self.for_a_while(|model, out| model.api_outage = out),
            5 if pinned
                && self.daemons.len() == 1
                && self.status().nodes.values().all(|node| node.health != Health::Unknown) =>
            {
                self.for_a_while(|model, swapped| model.swapped = swapped);
            }
            6 => self.switch_off(),
            _ => self.add_fault(),
        }
    }

    fn play(&mut self) {
        let troubled = self.rng.u8(..3) > 0;
        let before: Vec<Version> = self.model.nodes.iter().map(|node| node.build.talos.clone()).collect();
        if troubled {
            (0..self.rng.u8(..3)).for_each(|_| self.add_fault());
            // Chance alone seldom leaves a worker down for the whole of a roll, which is what the budget is for.
            if self.rng.u8(..6) == 0 {
                self.wait(2);
                self.model.nodes.last_mut().unwrap().faults.push(Fault::Unreachable);
            }
            for _ in 0..self.rng.u8(..4) {
                let seconds = self.rng.u64(1..25);
                self.wait(seconds);
                self.meddle();
            }
        }
        // It converges, or says what a person must do. Once the person has, it converges.
        for round in 0.. {
            self.come_to_rest();
            let stuck = self.daemons.iter().find(|daemon| daemon.decision.verdict == Verdict::Stuck);
            let Some(stuck) = stuck else { break };
            let status = stuck.state.cluster_status(CLUSTER, None).unwrap();
            let asks = status.condition(HUMAN_INTERVENTION_REQUIRED).unwrap().status == Truth::True;
            assert!(
                asks || status.holds.iter().any(|hold| hold.overdue || hold.hold.needs_person()),
                "stuck without a word"
            );
            assert!(troubled || self.daemons.len() > 1, "stuck although nothing went wrong");
            assert!(round < 6, "still stuck after every cure: {:?}", stuck.decision.holds);
            self.model.nodes.iter_mut().for_each(|node| node.faults.clear());
            self.wait(5);
            [Order::Resume, Order::Retry].into_iter().for_each(|order| self.order(order));
        }
        let target = self.spec().talos_version.clone().unwrap();
        for (node, before) in self.model.nodes.iter().zip(before) {
            assert_eq!(node.build.talos, target, "{} is called in sync", node.name);

            let needed = u32::from(before != target);
            assert!(
                troubled || (node.installs, node.reboots) == (needed, needed),
                "{} was not upgraded exactly once",
                node.name
            );
        }
        self.check_that_nothing_is_left();
    }
}

#[test]
fn every_seed_keeps_the_rules_and_converges_or_asks_a_person() {
    for_each_seed(150, Simulation::from_seed, |simulation, _| simulation.play());
}
