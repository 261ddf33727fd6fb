//! Each reading that must keep a roll from beginning, on its own.

use crate::prelude::*;

use crate::simulation::{Fault, Simulation};

fn drifted() -> Simulation {
    Simulation::new(3, 2, "1.13.2", "talosVersion: 1.13.9")
}

#[track_caller]
fn assert_goes_on(sim: &mut Simulation) {
    sim.run_until("an install", |sim| sim.model.nodes.iter().any(|node| node.installs > 0));
}

fn each_etcd(readings: &mut Readings, change: fn(&mut Etcd)) {
    let machines = readings.machines.values_mut().filter_map(|sample| sample.result.as_mut().ok());
    machines.filter_map(|machine| machine.etcd.as_mut()?.as_mut().ok()).for_each(change);
}

fn each_machine(readings: &mut Readings, prefix: &str, change: fn(&mut Sample<Machine>)) {
    let named = readings.machines.iter_mut().filter(|(address, _)| address.starts_with(prefix));
    named.for_each(|(_, sample)| change(sample));
}

const LONG_AGO: Time = Time::from_timestamp(-60, 0).unwrap();

#[test]
fn no_node_begins_on_a_flawed_etcd_or_a_stale_reading() {
    type Flaw = (IsHold, fn(&mut Readings));
    let flaws: [Flaw; 10] = [
        (hold!(EtcdUnhealthy { node, why } if node == "cp-1" && why.contains("corrupt")), |seen| {
            each_machine(seen, "cp-1", |sample| {
                sample
                    .result
                    .iter_mut()
                    .for_each(|machine| machine.etcd = Some(Err(std::io::Error::other("corrupt").into())))
            })
        }),
        (hold!(NodeDown), |seen| {
            each_machine(seen, "cp-1", |sample| {
                sample.result.iter_mut().for_each(|machine| machine.ready = false)
            })
        }),
        (hold!(EtcdUnhealthy), |seen| each_etcd(seen, |etcd| etcd.members[0].id = 99)),
        (hold!(EtcdUnhealthy { node } if node == "CP_1"), |seen| {
            each_etcd(seen, |etcd| etcd.members[0].learner = true)
        }),
        (hold!(EtcdUnhealthy), |seen| each_etcd(seen, |etcd| etcd.members.truncate(2))),
        (hold!(EtcdUnhealthy), |seen| each_etcd(seen, |etcd| etcd.leader = 99)),
        (hold!(Looking), |seen| each_machine(seen, "cp-1", |sample| sample.at = LONG_AGO)),
        (hold!(Looking), |seen| each_machine(seen, "cp-1", |sample| sample.after = 0)),
        (hold!(Looking), |seen| each_machine(seen, "worker-2", |sample| sample.after = 0)),
        (hold!(Looking), |seen| seen.kubernetes.iter_mut().for_each(|sample| sample.at = LONG_AGO)),
    ];
    for (is_wanted, flaw) in flaws {
        let mut sim = drifted();
        sim.daemons[0].distort = flaw;
        sim.assert_refused(is_wanted);
        sim.daemons[0].distort = |_| {};
        assert_goes_on(&mut sim);
    }
}

#[test]
fn a_node_that_has_never_answered_counts_as_down() {
    let cases: [(usize, &str, IsHold); 2] =
        [(1, "1.13.2", hold!(NodeDown)), (4, "1.13.9", hold!(BudgetSpent))];
    for (index, talos, is_wanted) in cases {
        let mut sim = drifted();
        sim.model.nodes[..3].iter_mut().for_each(|node| node.build.talos = talos.parse().unwrap());
        sim.model.nodes[index].faults.push(Fault::Unreachable);
        sim.assert_refused(is_wanted);
        sim.model.nodes[index].faults.clear();
        assert_goes_on(&mut sim);
    }
}

#[test]
fn a_worker_that_has_never_answered_holds_no_control_plane() {
    let mut sim = drifted();
    sim.model.nodes[4].faults.push(Fault::Unreachable);
    assert_goes_on(&mut sim);
}

#[test]
fn a_percentage_counts_the_workers_that_have_never_answered() {
    let mut sim = Simulation::new(1, 4, "1.13.2", "talosVersion: 1.13.9");
    (sim.spec().rollout.max_unavailable, sim.model.max_unavailable) = (spec::MaxUnavailable::Percent(50), 2);
    sim.model.nodes[4].faults.push(Fault::Unreachable);
    sim.run_until("a worker's install", |sim| sim.model.nodes[1..].iter().any(|node| node.installs > 0));
}

#[test]
fn what_breaks_during_a_drain_holds_the_install() {
    type Case = (usize, IsHold, fn(&mut Readings));
    let cases: [Case; 5] = [
        (1, hold!(EtcdUnhealthy { node } if node == "CP_1"), |seen| {
            each_etcd(seen, |etcd| etcd.members[0].learner = true)
        }),
        (1, hold!(Looking), |seen| each_machine(seen, "cp-1", |sample| sample.at = LONG_AGO)),
        (3, hold!(Looking), |seen| each_machine(seen, "worker-1", |sample| sample.after = 0)),
        (3, hold!(BudgetSpent), |seen| {
            each_machine(seen, "worker-2", |sample| {
                sample.result = Err(Outage::Node(std::io::Error::other("gone").into()))
            })
        }),
        (3, hold!(NodeDown), |seen| {
            each_machine(seen, "worker-1", |sample| {
                sample.result.iter_mut().for_each(|machine| machine.stage = MachineStage::Booting)
            })
        }),
    ];
    for (index, is_wanted, flaw) in cases {
        let mut sim = drifted();
        sim.model.nodes[..index].iter_mut().for_each(|node| node.build.talos = "1.13.9".parse().unwrap());
        sim.model.nodes[index].faults.push(Fault::BudgetBlocks);
        sim.until(started(Step::Drain));
        sim.daemons[0].distort = flaw;
        sim.model.nodes[index].faults.clear();
        sim.wait(8);
        sim.assert_holds(is_wanted);
        assert_eq!(sim.model.nodes[index].installs, 0);
        sim.daemons[0].distort = |_| {};
        assert_goes_on(&mut sim);
    }
}

#[test]
fn workers_that_drain_together_do_not_wait_for_each_other() {
    let mut sim = Simulation::new(1, 3, "1.13.2", "talosVersion: 1.13.9");
    sim.allow_unavailable(2);
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.spec().rollout.drain_timeout = Span::seconds(600);
    sim.model.nodes[2].faults.push(Fault::BudgetBlocks);
    sim.run_until("two cordons", |sim| sim.model.nodes[1..3].iter().all(|node| node.registered.cordoned));
    // With a third down, there is room for only one of them at a time.
    sim.model.nodes[3].faults.push(Fault::Unreachable);
    sim.wait(4);
    sim.model.nodes[1].faults.clear();
    sim.wait(12);
    assert_eq!(sim.model.nodes[1].reboots, 1);
}

#[test]
fn the_lease_is_let_go_while_a_person_is_needed() {
    let mut sim = drifted();
    sim.model.nodes[1].faults.push(Fault::PullFails);
    assert_eq!(
        (sim.come_to_rest(), sim.needs_person().as_deref()),
        (Verdict::Stuck, Some("RetriesExhausted"))
    );
    assert_eq!(sim.model.lease.unwrap().holder, None);
}

fn lease(holder: Option<&str>, nodes: &[&str]) -> Lease {
    Lease {
        past: Vec::new(),
        resource_version: "1".into(),
        holder: holder.map(str::to_owned),
        renewed: Time::UNIX_EPOCH,
        nodes: nodes.iter().map(|name| (*name).to_owned()).collect(),
        anchor: None,
        log_is_behind: false,
    }
}

fn lost_record() -> Option<Anchor> {
    Some(Anchor { log_id: "first".into(), seq: 5000, hash: "lost".into() })
}

#[test]
fn a_log_that_is_behind_either_anchor_waits_until_the_loss_is_accepted() {
    let (mut by_lease, mut by_status) = (drifted(), drifted());
    by_lease.model.lease =
        Some(Lease { past: Vec::new(), anchor: lost_record(), log_is_behind: true, ..lease(None, &[]) });
    by_status.daemons[0].distort =
        |seen| seen.status_anchor = Some(StatusAnchor { anchor: lost_record(), log_is_behind: true });
    for (sim, is_disputed) in [(&mut by_lease, false), (&mut by_status, true)] {
        sim.assert_refused(hold!(LogBehind));
        assert_eq!(sim.daemons[0].decision.anchor_in_dispute, is_disputed);
        sim.order(Order::AcceptLoss);
        sim.daemons[0].distort = |seen| seen.status_anchor = None;
        assert_goes_on(sim);
    }
}

#[test]
fn an_accepted_loss_is_anchored_at_once_and_no_lease_is_taken_for_it() {
    let mut sim = Simulation::new(1, 0, "1.13.9", "talosVersion: 1.13.9");
    sim.model.lease =
        Some(Lease { past: Vec::new(), anchor: lost_record(), log_is_behind: true, ..lease(None, &[]) });
    sim.assert_refused(hold!(LogBehind));
    sim.order(Order::AcceptLoss);
    sim.wait(2);
    assert!(sim.model.lease.is_some_and(|lease| !lease.log_is_behind && lease.holder.is_none()));
}

#[test]
fn anothers_lease_ends_by_itself_only_if_it_names_no_node() {
    let (mut idle, mut busy) = (drifted(), drifted());
    (idle.model.lease, busy.model.lease) =
        (Some(lease(Some("other"), &[])), Some(lease(Some("other"), &["cp-1"])));
    idle.assert_refused(hold!(Fenced));
    assert_goes_on(&mut idle);
    busy.wait(90);
    busy.assert_refused(hold!(HolderGone));
    busy.order(Order::AcceptLoss);
    assert_goes_on(&mut busy);
}

#[test]
fn the_lease_is_renewed_through_a_long_wait_and_after_the_clock_went_back() {
    let mut sim = Simulation::new(1, 1, "1.13.2", "talosVersion: 1.13.9");
    sim.spec().rollout.drain_timeout = Span::seconds(600);
    sim.model.nodes[0].faults.push(Fault::BudgetBlocks);
    for jump in [0, -3600] {
        sim.model.clock_error = chrono::TimeDelta::seconds(jump);
        sim.wait(70);
        let age = sim.model.now() - sim.model.lease.as_ref().unwrap().renewed;
        assert!((0..25).contains(&age.num_seconds()), "{age}");
    }
}

#[test]
fn a_boot_that_has_ended_is_not_given_as_the_reason_for_ever() {
    let mut sim = Simulation::new(1, 1, "1.13.9", "talosVersion: 1.13.9");
    sim.wait(2);
    sim.model.nodes[1].faults.push(Fault::NotReady);
    sim.model.nodes[1].boot_into("1.13.9", sim.model.tick);
    sim.daemons[0].distort = |seen| {
        each_machine(seen, "worker-1", |sample| {
            sample.result.iter_mut().for_each(|machine| machine.stage = MachineStage::Booting)
        })
    };
    let last_reason = |sim: &Simulation| {
        sim.daemons[0].log.iter().rev().find_map(|record| match &record.event {
            Event::NodeHealthChanged { health: Health::NotReady, why, .. } => Some(why.clone()),
            _ => None,
        })
    };
    sim.wait(10);
    let while_booting = last_reason(&sim).unwrap();
    sim.daemons[0].distort = |_| {};
    sim.wait(200);
    assert_ne!(last_reason(&sim).unwrap(), while_booting, "{}", sim.history());
}

#[test]
fn nodes_that_are_all_out_of_reach_are_not_taken_for_another_cluster() {
    let mut sim = drifted();
    sim.daemons[0].distort = |seen| {
        each_machine(seen, "", |sample| {
            sample.result = Err(Outage::Node(std::io::Error::other("no route").into()))
        })
    };
    sim.assert_refused(
        hold!(TalosUnreachable { why } if why.contains("cp-1.address") && why.contains("no route")),
    );
    sim.daemons[0].distort = |_| {};
    assert_goes_on(&mut sim);
}
