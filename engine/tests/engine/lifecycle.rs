//! Signals, operations and orders over time, on the simulation's model.

use crate::prelude::*;

use crate::simulation::{Fault, Simulation, declaration};

const REQUEST: &str = "apiVersion: driftlog.dev/v1alpha1\nkind: UpgradePolicy\nmetadata: {name: mine}\n\
                         spec: {clusterRef: {name: home}, targetTalosVersion: 1.13.9}";

fn drifted() -> Simulation {
    Simulation::new(3, 2, "1.12.6", "talosVersion: 1.13.9")
}

fn installs(sim: &Simulation) -> Vec<u32> {
    sim.model.nodes.iter().map(|node| node.installs).collect()
}

fn phases(sim: &Simulation) -> Vec<Phase> {
    let mut operations: Vec<_> = sim.status().operations.into_values().collect();
    operations.sort_by_key(|operation| operation.created);
    operations.iter().map(|operation| operation.phase).collect()
}

fn hold_reasons(sim: &Simulation) -> Vec<String> {
    sim.status().holds.iter().map(|status| status.hold.reason()).collect()
}

fn signal_states(sim: &Simulation) -> Vec<SignalState> {
    sim.status().signals.values().map(|signal| signal.state).collect()
}

#[test]
fn a_signal_is_pending_then_queued_then_confirmed_then_deleted_with_its_operation() {
    let mut sim = Simulation::new(1, 1, "1.12.6", "talosVersion: 1.13.9, paused: true, operationTTL: 1m");
    assert_eq!(sim.come_to_rest(), Verdict::Stuck);
    assert_eq!((signal_states(&sim), phases(&sim)), (vec![SignalState::Pending], vec![]));
    sim.spec().paused = false;
    sim.wait(1);
    assert_eq!((signal_states(&sim), phases(&sim)), (vec![SignalState::Queued], vec![Phase::Running]));
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
    sim.daemons[0].crash();
    sim.wait(50);
    assert_eq!((signal_states(&sim), phases(&sim)), (vec![SignalState::Confirmed], vec![Phase::Succeeded]));
    sim.wait(10);
    assert_eq!((signal_states(&sim), phases(&sim)), (vec![], vec![]));
}

#[test]
fn each_relapse_gets_its_own_correction_until_the_third_asks_a_person() {
    let mut sim = Simulation::new(1, 1, "1.13.8", "drift: {config: correct}, machineConfig: {coalesce: 0s}");
    sim.model.care.declare("");
    let edit = driftlog_engine::config::Patch::parse(b"machine: {nodeLabels: {a: b}}").unwrap();
    for corrections in 0..=3 {
        assert_eq!(sim.come_to_rest(), Verdict::InSync);
        assert_eq!(phases(&sim), vec![Phase::Succeeded; corrections]);
        let configs = &mut sim.model.nodes[1].configs;
        configs.apply(&configs.live.active.patched(&edit).unwrap(), ApplyMode::NoReboot, sim.model.tick);
    }
    assert_eq!((sim.come_to_rest(), sim.needs_person().as_deref()), (Verdict::Stuck, Some("KeepsDrifting")));
    assert_eq!(sim.status().signals.values().map(|signal| signal.escalation_counter).max(), Some(3));
    sim.order(Order::Retry);
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
}

#[test]
fn running_out_of_retries_is_final_across_restarts_and_the_ttl() {
    let mut sim = Simulation::new(1, 1, "1.13.2", "talosVersion: 1.13.9, operationTTL: 1s");
    sim.model.nodes[0].faults.push(Fault::InstallFails);
    sim.come_to_rest();
    sim.model.nodes[0].faults.clear();
    sim.daemons[0].crash();
    sim.wait(120);
    assert_eq!(
        (sim.needs_person().as_deref(), phases(&sim), installs(&sim)),
        (Some("RetriesExhausted"), vec![Phase::Failed], vec![3, 0])
    );
    assert!(!sim.model.nodes[0].registered.cordoned);
    let delays = sim.daemons[0].log.iter().filter_map(|record| match &record.event {
        Event::StepFailed { retry_at, .. } => Some(retry_at.map(|at| (at - record.time).num_milliseconds())),
        _ => None,
    });
    assert_eq!(delays.collect::<Vec<_>>(), [Some(500), Some(1000), None]);
}

#[test]
fn a_new_target_after_a_failed_pull_needs_no_retry_but_after_a_fallback_it_does() {
    for (fault, verdict) in [(Fault::PullFails, Verdict::InSync), (Fault::Fallback, Verdict::Stuck)] {
        let mut sim = Simulation::new(1, 0, "1.12.6", "talosVersion: 1.13.8");
        sim.model.nodes[0].faults.push(fault);
        assert_eq!(sim.come_to_rest(), Verdict::Stuck);
        sim.model.nodes[0].faults.clear();
        sim.spec().talos_version = "1.13.9".parse().ok();
        assert_eq!(sim.come_to_rest(), verdict);
    }
}

#[test]
fn a_retry_towards_another_version_does_not_clear_a_fallback() {
    let mut sim = Simulation::new(1, 0, "1.12.6", "talosVersion: 1.13.8");
    sim.model.nodes[0].faults.push(Fault::Fallback);
    sim.come_to_rest();
    sim.model.nodes[0].faults.clear();
    sim.spec().talos_version = "1.13.7".parse().ok();
    sim.wait(1);
    sim.order(Order::Retry);
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
    sim.spec().talos_version = "1.13.8".parse().ok();
    assert_eq!((sim.come_to_rest(), sim.needs_person().as_deref()), (Verdict::Stuck, Some("FellBack")));
    sim.spec().talos_version = "1.13.7".parse().ok();
    assert_eq!((sim.come_to_rest(), installs(&sim)), (Verdict::InSync, vec![2]));
}

#[test]
fn a_node_that_returns_too_late_is_not_rebooted_or_rolled_back_again_on_retry() {
    for operation in ["reboot", "rollback"] {
        let mut sim = Simulation::new(1, 1, "1.13.8", "drift: {versions: ignore}");
        let spec = format!("operation: {operation}, targetNodes: [worker-1]");
        sim.daemons[0].declaration = Some(declaration(
            "drift: {versions: ignore}",
            &crate::simulation::asked("once", "NodeOperation", &spec),
        ));
        sim.model.note_request(&spec);
        let node = &mut sim.model.nodes[1];
        (node.previous, node.faults) = (
            Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() }),
            vec![Fault::NeverReturns],
        );
        assert_eq!((sim.come_to_rest(), sim.needs_person().as_deref()), (Verdict::Stuck, Some("NodeLost")));
        sim.model.nodes[1].faults.clear();
        sim.wait(10);
        sim.order(Order::Retry);
        assert_eq!(
            (sim.come_to_rest(), phases(&sim), sim.model.nodes[1].reboots),
            (Verdict::InSync, vec![Phase::Succeeded], 1)
        );
    }
}

#[test]
fn one_of_two_control_planes_is_not_taken_for_broken_while_the_other_reboots() {
    let mut sim = Simulation::new(2, 0, "1.13.2", "talosVersion: 1.13.8");
    sim.model.nodes[1].faults.push(Fault::SlowBoot);
    sim.run_until("the first is down", |sim| sim.model.nodes[1].reboots == 1);
    let reboot = crate::simulation::asked("other", "NodeOperation", "operation: reboot, targetNodes: [cp-1]");
    sim.daemons[0].declaration = Some(declaration("talosVersion: 1.13.8", &reboot));
    sim.run_until("it is back", |sim| sim.model.nodes[1].boot == 1);
    assert_eq!((sim.model.reboot_order.clone(), sim.come_to_rest()), (vec![1], Verdict::InSync));
}

#[test]
fn cancelling_a_drain_leaves_drift_correction_on() {
    let mut sim = Simulation::new(1, 1, "1.13.8", "talosVersion: 1.13.8");
    let drain =
        crate::simulation::asked("out", "NodeMaintenance", "operation: drain, targetNodes: [worker-1]");
    sim.daemons[0].declaration = Some(declaration("talosVersion: 1.13.8", &drain));
    assert_eq!(sim.come_to_rest(), Verdict::Stuck);
    sim.order(Order::Cancel);
    sim.model.nodes.push(crate::simulation::Node::new("joiner".into(), Role::Worker, "1.13.2", None));
    assert_eq!((sim.come_to_rest(), installs(&sim)), (Verdict::InSync, vec![0, 0, 1]));
}

#[test]
fn a_try_that_runs_out_while_the_daemon_is_off_is_made_again() {
    let mut sim = Simulation::new(1, 0, "1.13.8", "drift: {config: correct}, machineConfig: {coalesce: 0s}");

    sim.model.care.declare(crate::simulation::NETWORK);
    let has_begun = |sim: &Simulation| {
        matches!(sim.daemons[0].log.last().unwrap().event, Event::StepStarted { step: Step::Heartbeat, .. })
    };
    sim.daemons[0].crash_rate = 100;
    sim.run_until("it awaits the heartbeat", has_begun);
    sim.daemons[0].crash_rate = 0;
    sim.switch_off();
    assert_eq!((sim.come_to_rest(), sim.needs_person()), (Verdict::InSync, None));
}

#[test]
fn a_cancelled_correction_stays_cancelled_until_the_target_changes() {
    let mut sim = drifted();
    sim.run_until("cordoned", |sim| sim.model.nodes[1].registered.cordoned);
    sim.order(Order::Cancel);
    sim.come_to_rest();
    sim.spec().rollout.max_retry = 5;
    sim.wait(60);
    assert_eq!(
        (phases(&sim), hold_reasons(&sim), installs(&sim)),
        (vec![Phase::Cancelled], vec!["Cancelled".to_owned()], vec![0; 5])
    );
    assert!(!sim.model.nodes[1].registered.cordoned);
    sim.spec().talos_version = "1.13.8".parse().ok();
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
}

#[test]
fn report_only_waits_for_a_persons_upgrade_which_runs_once_per_name_and_spec() {
    let spec = "talosVersion: 1.13.9, drift: {versions: report}, operationTTL: 1s";
    let mut sim = Simulation::new(1, 1, "1.12.6", spec);
    sim.come_to_rest();
    assert_eq!((hold_reasons(&sim), installs(&sim)), (vec!["ReportOnly".to_owned()], vec![0, 0]));
    sim.daemons[0].declaration = Some(declaration(spec, REQUEST));
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
    sim.model.nodes[1].boot_into("1.12.6", sim.model.tick);
    sim.wait(60);
    assert_eq!((phases(&sim), installs(&sim)), (vec![], vec![1, 1]));
}

#[test]
fn an_upgrade_that_correction_would_undo_is_held() {
    let mut sim = Simulation::new(1, 0, "1.12.6", "");
    sim.daemons[0].declaration = Some(declaration("talosVersion: 1.12.6", REQUEST));
    sim.come_to_rest();
    assert_eq!(
        (phases(&sim), hold_reasons(&sim), installs(&sim)),
        (vec![Phase::Pending], vec!["TargetNotDeclared".to_owned()], vec![0])
    );
}

#[test]
fn ignored_or_undeclared_versions_raise_no_signal() {
    for spec in ["", "talosVersion: 1.13.9, drift: {versions: ignore}"] {
        let mut sim = Simulation::new(1, 1, "1.12.6", spec);
        assert_eq!((sim.come_to_rest(), signal_states(&sim)), (Verdict::InSync, vec![]));
        assert_eq!(sim.status().nodes["worker-1"].talos, "1.12.6".parse().ok());
    }
}

#[test]
fn a_quiet_cluster_and_a_harmless_edit_record_no_action() {
    let mut sim = Simulation::new(3, 2, "1.13.9", "talosVersion: 1.13.9");
    sim.come_to_rest();
    let before = sim.daemons[0].log.len();
    sim.wait(600);
    sim.spec().rollout.max_retry = 9;
    sim.wait(10);
    let added: Vec<String> =
        sim.daemons[0].log[before..].iter().map(|record| record.event.kind().to_owned()).collect();
    assert_eq!((added, sim.model.lease.is_none()), (vec!["ClusterDeclared".to_owned()], true));
}

#[test]
fn a_flapping_worker_restarts_the_settle_time() {
    let mut sim = drifted();
    sim.spec().rollout.settle = Span::seconds(10);
    sim.run_until("uncordoned", |sim| {
        sim.model.nodes[1].reboots == 1 && !sim.model.nodes[1].registered.cordoned
    });
    sim.wait(8);
    sim.model.nodes[4].faults.push(Fault::Unreachable);
    sim.wait(1);
    sim.model.nodes[4].faults.clear();
    sim.wait(9);
    assert!(sim.model.nodes.iter().all(|node| !node.registered.cordoned) && sim.model.reboot_order == [1]);
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
}

#[test]
fn a_percentage_of_workers_rounds_down_but_not_to_none() {
    for (percent, at_once) in [(10, 1), (50, 2), (100, 5)] {
        let mut sim = Simulation::new(1, 5, "1.13.2", "talosVersion: 1.13.9");
        sim.spec().rollout.max_unavailable = spec::MaxUnavailable::Percent(percent);
        sim.model.max_unavailable = at_once;
        sim.model.nodes.iter_mut().for_each(|node| node.faults.push(Fault::SlowBoot));
        let most = std::cell::Cell::new(0);
        sim.run_until("in sync", |sim| {
            most.set(most.get().max(sim.model.nodes.iter().filter(|node| node.registered.cordoned).count()));
            sim.verdict() == Verdict::InSync
        });
        assert_eq!(most.get(), at_once);
    }
}

#[test]
fn a_deleted_cluster_is_let_go_from_any_moment_of_a_roll() {
    for moment in (0..120).step_by(3) {
        let mut sim = drifted();
        sim.daemons[0].crash_rate = 30;
        (0..moment).for_each(|_| sim.tick());
        sim.daemons[0].declaration = None;
        sim.run_until("deleted", |sim| sim.daemons[0].state.cluster_names().next().is_none());
        assert!(
            sim.model.nodes.iter().all(|node| !node.registered.cordoned && node.installs == node.reboots),
            "{}",
            sim.history()
        );
        assert!(sim.model.lease.is_none_or(|lease| lease.holder.is_none()));
    }
}

#[test]
fn a_fallback_sends_back_the_workers_that_are_still_draining() {
    let mut sim = Simulation::new(1, 2, "1.12.6", "talosVersion: 1.13.9");
    sim.allow_unavailable(2);
    sim.spec().rollout.drain_timeout = Span::seconds(600);
    sim.model.nodes[1].faults.push(Fault::Fallback);
    sim.model.nodes[2].faults.push(Fault::BudgetBlocks);
    sim.run_until("stopped", |sim| sim.needs_person().is_some());
    sim.model.nodes[2].faults.clear();
    sim.come_to_rest();
    assert_eq!((installs(&sim), sim.model.nodes[2].registered.cordoned), (vec![1, 1, 0], false));
}

#[test]
fn a_long_wait_for_etcd_uses_up_no_attempt() {
    let mut sim = drifted();
    sim.spec().rollout.max_retry = 1;
    sim.spec().rollout.settle = Span::seconds(5);
    sim.run_until("uncordoned", |sim| {
        sim.model.nodes[1].reboots == 1 && !sim.model.nodes[1].registered.cordoned
    });
    sim.wait(2);
    sim.model.nodes[2].faults.push(Fault::EtcdDown);
    sim.wait(120);
    sim.model.nodes[2].faults.clear();
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
}

#[test]
fn a_daemon_that_was_frozen_past_the_deadline_looks_before_it_judges() {
    let mut sim = drifted();
    sim.wait(1);
    sim.run_until("down", |sim| {
        sim.status().nodes.get("cp-2").is_some_and(|node| node.health == Health::Unreachable)
    });
    (0..400).for_each(|_| sim.model.advance());
    sim.daemons[0].decide_without_looking(&sim.model);
    assert_eq!(sim.come_to_rest(), Verdict::InSync);
}

#[test]
fn a_node_that_recovers_while_its_repair_waits_for_the_lease_is_drained_first() {
    for operation in ["rollback", "decommission"] {
        let mut sim = Simulation::new(1, 1, "1.13.8", "drift: {versions: ignore}");
        let node = &mut sim.model.nodes[1];
        node.previous = Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() });
        node.faults.push(Fault::NotReady);
        node.reboots = 1;
        sim.wait(10);
        let spec = format!("operation: {operation}, targetNodes: [worker-1]");
        let request = crate::simulation::asked("cure", "NodeOperation", &spec);
        sim.daemons[0].declaration = Some(declaration("drift: {versions: ignore}", &request));
        sim.model.note_request(&spec);
        sim.until(event!(StepStarted { step: Step::Rollback | Step::Shutdown }));
        sim.model.api_outage = true;
        sim.model.nodes[1].faults.clear();
        sim.wait(6);
        sim.model.api_outage = false;
        if sim.come_to_rest() == Verdict::Stuck {
            sim.order(Order::Retry);
        }
        assert_eq!(
            (sim.come_to_rest(), phases(&sim)),
            (Verdict::InSync, vec![Phase::Succeeded]),
            "{}",
            sim.history()
        );
        assert!(sim.count(succeeded(Step::Drain)) > 0, "{}", sim.history());
    }
}

#[test]
fn a_reboot_that_waits_for_its_turn_does_not_take_an_upgrades_boot_for_a_fault() {
    let mut sim = Simulation::new(1, 1, "1.13.2", "talosVersion: 1.13.8");
    sim.model.nodes[1].faults.push(Fault::NotReady);
    sim.run_until("its install", |sim| sim.model.nodes[1].installs == 1);
    let reboot =
        crate::simulation::asked("next", "NodeOperation", "operation: reboot, targetNodes: [worker-1]");
    sim.daemons[0].declaration = Some(declaration("talosVersion: 1.13.8", &reboot));
    sim.wait(12);
    assert_eq!((sim.model.nodes[1].reboots, phases(&sim)), (1, vec![Phase::Running, Phase::Pending]));
}
