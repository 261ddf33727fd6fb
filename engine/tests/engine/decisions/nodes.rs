//! Reboots, rollbacks, drains, removals and new nodes, when they are refused or go wrong.

use crate::prelude::*;

use super::{NODE, UPGRADE, cluster, quiet, step_of};
use crate::simulation::{Fault, Simulation};

const SCALE_UP: &str = "operation: scale-up, targetNodeIP: 192.0.2.9, nodeRole: worker";

#[test]
fn what_cannot_be_done_to_a_node_is_refused_with_the_reason() {
    type Case = (fn(&mut Simulation), &'static str, &'static str);
    let unreachable: fn(&mut Simulation) = |sim| sim.model.nodes[1].faults.push(Fault::Unreachable);
    let cases: [Case; 8] = [
        (|_| {}, "operation: reboot, targetNodes: [worker-1, worker-9]", "worker-9"),
        (|_| {}, "operation: decommission, targetNodes: [cp-1]", ""),
        (
            |sim| sim.distort(|seen| seen.own_node = Some("worker-1".into())),
            "operation: decommission, targetNodes: [worker-1]",
            "worker-1",
        ),
        (unreachable, "operation: decommission, targetNodes: [worker-1], performWipe: true", "performWipe"),
        (
            |sim| sim.model.nodes[1].registered.fell_back_from = vec!["1.13.9".parse().unwrap()],
            "operation: rollback, targetNodes: [worker-1]",
            "v1.13.9",
        ),
        (
            |sim| sim.model.nodes[1].registered.address = Some("192.0.2.9".into()),
            SCALE_UP,
            "address=192.0.2.9",
        ),
        (
            |_| {},
            "operation: scale-up, targetNodeIP: 192.0.2.9, nodeRole: worker, targetNodes: [db-1]",
            "db-1",
        ),
        (
            |sim| {
                sim.model.care.declared =
                    Some(Err(driftlog_engine::model::Cause::from(std::io::Error::other("torn")).into()))
            },
            SCALE_UP,
            "torn",
        ),
    ];
    for (before, spec, data) in cases {
        let mut sim = quiet(1, 1, "paused: false");
        before(&mut sim);
        sim.wait(3);
        sim.ask(NODE, spec);
        sim.assert_refused(refusal_naming(data));
        sim.daemons[0].crash();
        sim.wait(3);
        assert_eq!(sim.count(event!(HoldEnded { hold: Hold::Refused { .. } })), 0);
    }
    let mut sim = quiet(1, 1, "paused: false");
    let reboot = |node: &str| format!("{{nodeOperation: {{operation: reboot, targetNodes: [{node}]}}}}");
    sim.ask("MaintenanceBundle", &format!("operations: [{}, {}]", reboot("worker-1"), reboot("newcomer")));
    sim.assert_refused(refusal_naming("newcomer"));
    sim.model.add_newcomer();
    sim.ask(
        "MaintenanceBundle",
        &format!("operations: [{{nodeOperation: {{{SCALE_UP}}}}}, {}]", reboot("newcomer")),
    );
    sim.assert_converges();
    assert_eq!(sim.model.reboot_order, [2]);
}

#[test]
fn a_machine_that_has_never_answered_can_be_removed_but_not_wiped_or_rebooted() {
    for (spec, refusal) in [
        ("decommission", None),
        ("decommission, performWipe: true", Some("performWipe")),
        ("reboot", Some("cp-3")),
    ] {
        let mut sim = cluster(3, 0, "paused: false");
        sim.model.nodes[2].faults.push(Fault::Unreachable);
        sim.model.nodes[2].registered.ready = false;
        sim.ask(NODE, &format!("targetNodes: [cp-3], operation: {spec}"));
        match refusal {
            Some(data) => sim.assert_refused(refusal_naming(data)),
            None => sim.assert_converges(),
        }
        assert_eq!(
            (sim.model.nodes[2].life.is_deleted, sim.model.nodes[2].life.has_left),
            (refusal.is_none(), refusal.is_none())
        );
    }
}

#[test]
fn a_rollback_is_not_undone_by_a_correction_nor_by_a_second_one() {
    let mut sim = cluster(1, 1, UPGRADE);
    sim.assert_converges();
    sim.ask(NODE, "operation: rollback, targetNodes: [worker-1]");
    sim.come_to_rest();
    sim.assert_holds(hold!(RolledBack));
    sim.ask_as("again", NODE, "operation: rollback, targetNodes: [worker-1]");
    sim.wait(8);
    sim.assert_holds(refusal_naming("v1.13.9"));
    assert_eq!((sim.model.nodes[1].installs, sim.model.nodes[1].reboots), (1, 2));
    sim.daemons[0].declaration.as_mut().unwrap().operations.remove("again");
    sim.ask_as("forward", "UpgradePolicy", "targetTalosVersion: 1.13.9");
    sim.assert_converges();
}

#[test]
fn a_rollback_that_is_refused_or_may_have_been_lost_is_not_sent_again() {
    type Case = (fn(&Task) -> Option<Report>, &'static str, i64, bool);
    let cases: [Case; 4] = [
        (
            |task| (step_of(task)? == Step::Rollback).then(|| Report::Failed("no other slot".into())),
            "StepRefused",
            0,
            false,
        ),
        (
            |task| (step_of(task)? == Step::Rollback).then(|| Report::Interrupted("cut".into())),
            "RollbackUnknown",
            3,
            true,
        ),
        (
            |task| (step_of(task)? == Step::Rollback).then(|| Report::Done("accepted".into())),
            "RollbackUnknown",
            21,
            true,
        ),
        (
            |task| (step_of(task)? == Step::Rollback).then(|| Report::Waiting("pending".into())),
            "RollbackUnknown",
            21,
            true,
        ),
    ];
    for (intercept, reason, seconds, stays_cordoned) in cases {
        let mut sim = quiet(1, 1, "paused: false");
        sim.ask(NODE, "operation: rollback, targetNodes: [worker-1]");
        sim.intercept(intercept);
        sim.assert_stops(reason);
        let waited = sim.records("StepFailed")[0].time - sim.records("StepStarted")[2].time;
        assert!((seconds..seconds + 3).contains(&waited.num_seconds()), "{waited}");
        assert_eq!(
            (sim.count(started(Step::Rollback)), sim.model.nodes[1].registered.cordoned),
            (1, stays_cordoned)
        );
    }
}

#[test]
fn a_call_that_waits_for_the_lease_is_called_off_by_what_happens_meanwhile() {
    for (spec, step) in
        [("rollback", Step::Rollback), ("reboot", Step::Reboot), ("decommission", Step::Shutdown)]
    {
        for is_uncordoned in
            [true, false].into_iter().filter(|is_uncordoned| *is_uncordoned || spec != "decommission")
        {
            let mut sim = quiet(1, 2, "paused: false");
            sim.ask(NODE, &format!("operation: {spec}, targetNodes: [worker-1]"));
            sim.until(started(Step::Drain));
            sim.run_until("the drain", |sim| sim.model.nodes[1].drained);
            sim.daemons[0].is_mute = |task| matches!(task, Task::Kubernetes(KubernetesAction::WriteLease(_)));
            sim.until(started(step));
            match is_uncordoned {
                true => sim.model.nodes[1].registered.cordoned = false,
                false => sim.model.nodes[2].faults.push(Fault::Unreachable),
            }
            sim.wait(2);
            assert!(
                if is_uncordoned {
                    sim.count(event!(NodeBackingOut)) == 1
                } else {
                    sim.has_hold(hold!(BudgetSpent))
                },
                "{}",
                sim.history()
            );
            sim.daemons[0].is_mute = |_| false;
            sim.wait(2);
            sim.model.nodes[2].faults.clear();
            sim.assert_converges();
            assert_eq!(sim.count(succeeded(Step::Drain)), 1 + usize::from(is_uncordoned));
        }
    }
}

#[test]
fn a_drained_node_stays_out_until_someone_uncordons_it() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.ask("NodeMaintenance", "operation: drain, targetNodes: [worker-1]");
    sim.wait(60);
    sim.assert_holds(hold!(Drained));
    assert!(sim.model.nodes[1].is_drained() && sim.verdict() == Verdict::Stuck);
    sim.model.nodes[1].registered.cordoned = false;
    sim.wait(2);
    sim.assert_converges();
    assert!(sim.phase("asked") == Phase::Succeeded && !sim.model.nodes[1].registered.cordon_is_ours);
}

#[test]
fn a_machine_that_will_not_go_keeps_its_node() {
    type Intercept = fn(&Task) -> Option<Report>;
    let intercepts: [Intercept; 2] = [
        |task| (step_of(task)? == Step::Reset).then(|| Report::Failed("locked".into())),
        |task| (step_of(task)? == Step::Reset).then(|| Report::Done("accepted".into())),
    ];
    for intercept in intercepts {
        let mut sim = quiet(1, 1, "paused: false");
        sim.ask(NODE, "operation: decommission, targetNodes: [worker-1], performWipe: true");
        sim.intercept(intercept);
        sim.assert_stops("RetriesExhausted");
        assert!(!sim.model.nodes[1].life.is_deleted);
    }
}

#[test]
fn a_machine_that_goes_silent_before_its_wipe_is_waited_for() {
    let mut sim = quiet(1, 1, "hooks: {afterNode: {command: [d]}}");
    sim.ask(NODE, "operation: decommission, targetNodes: [worker-1], performWipe: true");
    sim.until(started(Step::Drain));
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.wait(10);
    assert!(sim.has_hold(hold!(StillAlive)) && !sim.model.nodes[1].life.is_deleted, "{}", sim.history());
    sim.model.nodes[1].faults.clear();
    sim.assert_converges();
    assert!(sim.model.nodes[1].life.was_wiped && sim.model.nodes[1].life.is_deleted);
}

#[test]
fn a_new_node_gets_the_clusters_versions_and_is_awaited() {
    for role in ["worker", "controlplane"] {
        let mut sim = quiet(1, 0, "talosVersion: 1.13.2");
        sim.ask(NODE, &SCALE_UP.replace("worker", role));
        sim.intercept(|task| step_of(task).map(|_| Report::Done("sent".into())));
        sim.assert_stops("NeverReady");
        let Some(Task::Local(LocalStep { action: LocalAction::Join { config, .. }, .. })) =
            sim.daemons[0].started.iter().find(|task| task.step().is_some())
        else {
            panic!()
        };
        let versions = Component::ALL
            .into_iter()
            .filter_map(|of| Some(format!("{of} {}", version_of(config.0.image(of)?)?)));
        let versions = Vec::from_iter(versions);
        assert_eq!(versions.len(), if role == "worker" { 2 } else { 6 });
        assert!(versions.iter().all(|found| found.ends_with(if found.contains("installer") {
            "v1.13.2"
        } else {
            "v1.33.1"
        })));
    }
    let mut sim = quiet(1, 1, UPGRADE.replace("1.13.9", "1.13.2, drift: {versions: ignore}").as_str());
    sim.spec().talos_version = "1.13.9".parse().ok();
    sim.model.add_newcomer();
    (sim.model.nodes[2].reboots, sim.model.nodes[2].faults) = (1, vec![Fault::NotReady]);
    sim.ask(NODE, SCALE_UP);
    sim.until(started(Step::AwaitJoin));
    // It was installed before, and boots what it has.
    sim.model.nodes[2].build.talos = "1.13.2".parse().unwrap();
    sim.wait(5);
    assert_eq!(sim.count(succeeded(Step::AwaitJoin)), 0);
    sim.model.nodes[2].faults.clear();
    sim.assert_converges();
    assert_eq!(sim.model.reboot_order, [2]);
}

#[test]
fn a_renewal_that_is_not_allowed_or_would_be_due_at_once_is_refused() {
    for (cluster_spec, spec, data) in [
        ("paused: false", "credentials: []", "renewCredentials"),
        ("renewCredentials: [talosconfig]", "credentials: [kubeconfig]", "kubeconfig"),
        (
            "renewCredentials: [talosconfig], pkiRotationThresholdDays: 30",
            "validFor: 30d",
            "pkiRotationThresholdDays",
        ),
    ] {
        let mut sim = quiet(1, 0, cluster_spec);
        sim.ask("PKIRotation", spec);
        sim.assert_refused(refusal_naming(data));
    }
}

#[test]
fn a_lost_rollback_that_a_person_finishes_is_done() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.ask(NODE, "operation: rollback, targetNodes: [worker-1]");
    sim.intercept(|task| (step_of(task)? == Step::Rollback).then(|| Report::Interrupted("cut".into())));
    sim.assert_stops("RollbackUnknown");
    sim.model.nodes[1].registered.cordoned = false;
    sim.wait(3);
    sim.model.nodes[1].boot_into("1.13.1", 0);
    sim.wait(5);
    sim.order(Order::Retry);
    sim.assert_converges();
    assert_eq!((sim.phase("asked"), sim.model.nodes[1].reboots), (Phase::Succeeded, 1));
}

#[test]
fn while_some_nodes_are_ahead_of_the_spec_no_other_node_is_rolled_back() {
    let mut sim = quiet(1, 2, "talosVersion: 1.13.2");
    sim.model.nodes[2].boot_into("1.13.9", 0);
    sim.wait(8);
    sim.ask(NODE, "operation: rollback, targetNodes: [worker-1, worker-2]");
    sim.wait(8);
    sim.assert_holds(refusal_naming("worker-1 does not run a newer Talos"));
    assert!(sim.begun().is_empty(), "{}", sim.history());

    // A node that is not ready may need the rollback as a repair.
    sim.daemons[0].declaration.as_mut().unwrap().operations.clear();
    sim.distort(|seen| {
        let found = seen.kubernetes.iter_mut().flat_map(|sample| &mut sample.result);
        found.for_each(|found| found.nodes.get_mut("worker-1").unwrap().ready = false);
    });
    sim.wait(8);
    sim.ask_as("repair", NODE, "operation: rollback, targetNodes: [worker-1]");
    sim.run_until("the repair begins", |sim| !sim.begun().is_empty());
}

#[test]
fn a_rollback_of_the_wrong_node_does_not_begin_once_the_right_one_has_gone_back() {
    // The second request is an edit that is refused for the same reason.
    for requests in [&["worker-1"][..], &["worker-1, worker-2", "worker-1"]] {
        let mut sim = quiet(1, 2, "talosVersion: 1.13.2");
        sim.model.nodes[2].boot_into("1.13.9", 0);
        sim.wait(8);
        for nodes in requests {
            sim.ask(NODE, &format!("operation: rollback, targetNodes: [{nodes}]"));
            sim.wait(8);
            sim.assert_holds(refusal_naming("worker-1 does not run a newer Talos"));
        }
        sim.model.nodes[2].boot_into("1.13.2", 0);
        sim.assert_refused(refusal_naming("does not begin by itself"));

        sim.daemons[0].declaration.as_mut().unwrap().operations.clear();
        sim.ask_as("again", NODE, "operation: rollback, targetNodes: [worker-1]");
        sim.run_until("it begins under a new name", |sim| !sim.begun().is_empty());
    }
}

#[test]
fn a_refused_rollback_begins_once_it_is_corrected() {
    let mut sim = quiet(1, 2, "talosVersion: 1.13.2");
    sim.model.nodes[2].boot_into("1.13.9", 0);
    sim.wait(8);
    sim.ask(NODE, "operation: rollback, targetNodes: [worker-1, worker-2]");
    sim.assert_refused(refusal_naming("worker-1"));
    sim.ask(NODE, "operation: rollback, targetNodes: [worker-2]");
    sim.run_until("it begins", |sim| sim.begun() == ["worker-2"]);
}
