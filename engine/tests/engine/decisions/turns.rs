//! Which operation and which node go next, and on what evidence.

use driftlog_engine::spec::DriftMode;

use crate::prelude::*;

use super::{NODE, cluster, etcd::ill_members, kubernetes, machine, outdate, quiet, step_of, workers};
use crate::simulation::{AT_BOOT, Fault, Power, Simulation};

impl Simulation {
    fn has_planned_a_repair(&self) -> bool {
        self.count(event!(OperationPlanned { repair: true })) > 0
    }
}

#[test]
fn no_node_begins_on_an_old_look_at_a_node_that_counts_as_up() {
    let cases: [fn(&mut Readings); 3] =
        [|seen| outdate(seen, "cp-1"), |seen| outdate(seen, "worker-1"), |seen| outdate(seen, "worker-2")];
    for distort in cases {
        let mut sim = quiet(1, 2, "paused: false");
        sim.distort(distort);
        sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
        sim.assert_refused(hold!(Looking));
    }
}

#[test]
fn a_dead_member_is_removed_only_on_a_fresh_look_at_a_quorum() {
    type Case = (fn(&mut Readings), IsHold);
    let no_quorum: IsHold = hold!(EtcdUnhealthy { node } if node == "cp-3");
    let cases: [Case; 3] = [
        (|seen| outdate(seen, "cp-2"), hold!(Looking)),
        (ill_members::<2>, no_quorum),
        (ill_members::<1>, no_quorum),
    ];
    for (distort, is_wanted) in cases {
        let mut sim = quiet(3, 0, "paused: false");
        sim.model.nodes[2].faults.push(Fault::Unreachable);
        sim.wait(5);
        sim.distort(distort);
        sim.ask(NODE, "operation: decommission, targetNodes: [cp-3]");
        sim.wait(8);
        sim.assert_holds(is_wanted);
        assert!(sim.steps().is_empty(), "{}", sim.history());
    }
}

#[test]
fn nothing_is_planned_while_kubernetes_does_not_answer() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.model.api_outage = true;
    sim.wait(2);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.wait(10);
    assert!(sim.records("OperationPlanned").is_empty());
}

#[test]
fn a_config_is_proved_on_one_worker_although_the_control_plane_has_it() {
    let mut sim = quiet(1, 3, "machineConfig: {coalesce: 1s}");
    sim.spec().drift.config = DriftMode::Correct;
    sim.allow_unavailable(2);
    sim.model.care.declare(AT_BOOT);
    sim.assert_converges();
    let turns = sim.daemons[0].log.iter().filter_map(|record| match record.event {
        Event::NodeStarted { .. } => Some('('),
        Event::NodeFinished { .. } => Some(')'),
        _ => None,
    });
    assert_eq!(String::from_iter(turns), "()()(())");
}

#[test]
fn a_persons_reboot_does_not_start_over_when_a_waiting_node_changes() {
    let mut sim = quiet(1, 2, "paused: false");
    sim.spec().rollout.settle = Span::seconds(10);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1, worker-2]");
    sim.until(on("worker-1", started(Step::Settle)));
    let tick = sim.model.tick;
    sim.model.nodes[2].boot_into("1.13.8", tick);
    sim.assert_converges();
    assert_eq!((sim.phase("asked"), &sim.model.reboot_order[..]), (Phase::Succeeded, &[1, 2][..]));
}

#[test]
fn a_repair_waits_out_a_pause() {
    let mut sim = quiet(1, 2, "paused: false");
    for node in &mut sim.model.nodes[1..] {
        (node.reboots, node.faults) = (1, vec![Fault::NotReady]);
    }
    sim.wait(5);
    sim.order(Order::Pause);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1, worker-2]");
    sim.assert_refused(hold!(Paused));
    sim.order(Order::Resume);
    sim.until(on("worker-1", succeeded(Step::Reboot)));
    sim.order(Order::Pause);
    sim.model.nodes[1].faults.clear();
    sim.wait(20);
    assert_eq!(sim.begun(), ["worker-1"]);
}

#[test]
fn a_node_that_a_roll_has_taken_down_is_not_in_need_of_repair() {
    let mut sim = workers(1);
    sim.until(started(Step::Reboot));
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.assert_converges();
    assert_eq!((sim.model.nodes[1].reboots, sim.count(succeeded(Step::Drain))), (2, 2));
    assert!(!sim.has_planned_a_repair());
}

#[test]
fn a_restore_waits_for_a_control_plane_that_is_being_installed() {
    let mut sim = cluster(3, 0, super::UPGRADE);
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Install);
    sim.until_sent(Step::Install);
    sim.restore("backup: s");
    sim.wait(8);
    sim.assert_holds(hold!(EtcdUnhealthy { node } if *node == sim.begun()[0]));
    assert_eq!(sim.begun().len(), 1);
}

#[test]
fn the_snapshot_is_not_uploaded_while_another_member_has_data() {
    fn show(seen: &mut Readings, name: &str, state: &str) {
        machine(seen, name).into_iter().for_each(|machine| machine.etcd_service = state.into());
    }
    let mut sim = quiet(3, 0, "paused: false");
    sim.restore("backup: s");
    sim.distort(|seen| show(seen, "cp-1", "Waiting"));
    sim.until(on("cp-2", started(Step::Verify)));
    sim.until(on("cp-3", started(Step::Verify)));
    sim.distort(|seen| show(seen, "cp-3", "Running"));
    sim.wait(5);
    sim.assert_holds(hold!(EtcdUnhealthy { node } if node == "cp-3"));
    assert_eq!(sim.count(started(Step::Recover)), 0);
}

#[test]
fn a_daemon_that_runs_only_a_command_starts_neither_a_schedule_nor_a_declared_operation() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.distort(|seen| seen.commands_only = true);
    sim.ask("EtcdMaintenance", "operation: backup, destination: {path: b}, schedule: '* * * * *'");
    sim.ask_as("other", NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.wait(90);
    assert_eq!((sim.records("OperationCreated").len(), sim.records("OperationPlanned").len()), (2, 0));
}

#[test]
fn a_cordon_is_left_to_the_driftlog_that_holds_the_lease_until_that_expires() {
    let mut sim = quiet(1, 1, "talosVersion: 1.13.2");
    let (holder, renewed) = (Some("another".into()), sim.model.now());
    let (resource_version, nodes, anchor, log_is_behind) = Default::default();
    sim.model.lease =
        Some(Lease { past: Vec::new(), resource_version, holder, renewed, nodes, anchor, log_is_behind });
    let registered = &mut sim.model.nodes[1].registered;
    (registered.cordoned, registered.cordon_is_ours) = (true, true);
    sim.wait(30);
    assert!(sim.model.nodes[1].registered.cordoned && sim.holds().is_empty(), "{:?}", sim.holds());
    sim.wait(90);
    assert!(!sim.model.nodes[1].registered.cordoned);
}

#[test]
fn in_a_large_cluster_only_the_node_and_the_control_planes_are_asked_again() {
    type Case = (fn(&mut Readings), bool);
    let cases: [Case; 3] = [
        (|seen| outdate(seen, "cp-1"), false),
        (|seen| outdate(seen, "worker-1"), false),
        (|seen| outdate(seen, "worker-2"), true),
    ];
    for (distort, begins) in cases {
        let mut sim = quiet(1, 50, "paused: false");
        sim.distort(distort);
        sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
        sim.wait(3);
        assert_eq!(sim.begun().len(), usize::from(begins));
    }
}

#[test]
fn a_node_that_is_down_while_the_only_control_plane_reboots_is_not_yet_in_need_of_repair() {
    for (rebooting, is_repair) in [(0, false), (1, true)] {
        let mut sim = quiet(1, 2, "paused: false");
        let name = sim.model.nodes[rebooting].name.clone();
        sim.ask_as("first", NODE, &format!("operation: reboot, targetNodes: [{name}]"));
        sim.run_until("the reboot", |sim| sim.model.nodes[rebooting].reboots == 1);
        for index in [rebooting, 2] {
            sim.model.nodes[index].power = Power::Booting { until: sim.model.tick + 40 };
        }
        sim.model.nodes[rebooting].boot += 1;
        sim.wait(3);
        sim.ask(NODE, "operation: reboot, targetNodes: [worker-2]");
        sim.wait(3);
        assert_eq!(sim.has_planned_a_repair(), is_repair, "{}", sim.history());
    }
}

#[test]
fn a_node_that_does_not_get_ready_can_be_rebooted_before_the_roll_gives_up() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::NotReady);
    sim.until(started(Step::Verify));
    sim.wait(2);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.wait(4);
    assert!(sim.has_planned_a_repair() && sim.model.nodes[1].reboots == 2);
}

#[test]
fn no_correction_is_planned_during_a_repair() {
    let mut sim = quiet(1, 2, "talosVersion: 1.13.2");
    (sim.model.nodes[1].reboots, sim.model.nodes[1].faults) = (1, vec![Fault::NotReady]);
    sim.wait(5);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.until_sent(Step::Reboot);
    sim.spec().talos_version = "1.13.9".parse().ok();
    sim.wait(8);
    assert_eq!(sim.records("OperationPlanned").len(), 1);
}

#[test]
fn a_restore_wipes_nothing_if_a_control_plane_goes_silent_after_its_plan() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.restore("backup: s");
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::CheckSnapshot);
    sim.until_sent(Step::CheckSnapshot);
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    sim.wait(3);
    sim.daemons[0].is_mute = |_| false;
    sim.assert_refused(hold!(NodeDown));
}

#[test]
fn a_waiting_node_that_is_found_to_have_fallen_back_is_not_given_that_version() {
    let mut sim = workers(2);
    sim.until(on("worker-1", started(Step::Install)));
    sim.model.nodes[2].registered.fell_back_from = vec!["1.13.9".parse().unwrap()];
    sim.assert_stops("FellBack");
    assert_eq!(sim.begun(), ["worker-1"]);
}

#[test]
fn each_release_on_the_way_is_installed_with_its_own_image() {
    let mut sim = Simulation::new(1, 0, "1.11.2", super::UPGRADE);
    sim.assert_converges();
    let minors = sim.model.nodes[0].pulled.iter().filter_map(|image| Some(version_of(image)?.to_string()));
    assert_eq!(Vec::from_iter(minors.map(|version| version[..5].to_owned())), ["v1.11", "v1.12", "v1.13"]);
}

#[test]
fn a_node_whose_own_kubelet_is_too_old_for_the_release_is_not_given_it() {
    let mut sim = Simulation::new(1, 1, "1.12.6", super::UPGRADE);
    sim.distort(|seen| {
        _ = kubernetes(seen)
            .map(|found| found.nodes.get_mut("worker-1").unwrap().kubelet = "1.30.1".parse().ok())
    });
    sim.assert_refused(hold!(UnsafeMove { node } if node == "worker-1"));
}

#[test]
fn a_roll_does_not_install_a_control_plane_while_a_repair_reboots_another() {
    let mut sim = cluster(3, 0, super::UPGRADE);
    (sim.spec().rollout.drain_timeout, sim.spec().rollout.node_timeout) =
        (Span::seconds(99), Span::seconds(99));
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Drain);
    sim.until_sent(Step::Drain);
    (sim.model.nodes[2].reboots, sim.model.nodes[2].faults) = (1, vec![Fault::NotReady]);
    sim.wait(3);
    sim.daemons[0].is_mute = |task| matches!(step_of(task), Some(Step::Drain | Step::Reboot));
    sim.ask(NODE, "operation: rollback, targetNodes: [cp-3]");
    sim.intercept(|task| (step_of(task)? == Step::Rollback).then(|| Report::Done("accepted".into())));
    sim.until_sent(Step::Rollback);
    // The node looks well again, but the call may still take it down.
    sim.model.nodes[2].faults.clear();
    sim.daemons[0].is_mute = |_| false;
    sim.wait(10);
    assert!(sim.model.nodes[1].drained && sim.model.nodes[1].installs == 0, "{}", sim.history());
}

#[test]
fn a_config_for_a_node_that_is_not_ready_is_not_backed_out_and_begun_again_for_ever() {
    let mut sim = quiet(1, 1, super::CORRECT);
    (sim.model.nodes[1].reboots, sim.model.nodes[1].faults) = (1, vec![Fault::NotReady]);
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Try);
    sim.wait(2);
    sim.model.care.declare(crate::simulation::NETWORK);
    sim.until_sent(Step::Try);
    sim.intercept(|task| (step_of(task)? == Step::Try).then(|| Report::Interrupted("cut".into())));
    sim.daemons[0].is_mute = |_| false;
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.wait(60);
    assert!(sim.begun().len() <= 3, "{}", sim.history());
}

#[test]
fn the_lease_is_kept_until_a_fallback_is_noted_on_the_node() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::Fallback);
    sim.daemons[0].is_mute = |task| matches!(task, Task::Kubernetes(KubernetesAction::NoteFallbacks { .. }));
    for is_held in [true, false] {
        sim.wait(30);
        assert_eq!(sim.model.lease.as_ref().unwrap().holder.is_some(), is_held);
        sim.daemons[0].is_mute = |_| false;
    }
}
