//! What ends a step of a roll, and where a node is left when one fails.

use crate::prelude::*;

use super::{UPGRADE, cluster, kubernetes, machine, quiet, step_of, workers};
use crate::simulation::{Fault, Simulation};

/// Changes worker-1 as it is seen after its reboot.
fn rebooted(seen: &mut Readings, change: fn(&mut Machine)) {
    machine(seen, "worker-1").into_iter().filter(|machine| machine.boot_id != "worker-1-0").for_each(change);
}

#[test]
fn each_failure_has_its_reason_and_leaves_the_node_as_the_runbook_says() {
    type Case = (fn(&mut Simulation), &'static str, bool, u32);
    let cases: [Case; 10] = [
        (|sim| sim.model.nodes[1].faults.push(Fault::NeverReturns), "NodeLost", true, 1),
        (|sim| sim.model.nodes[1].faults.push(Fault::NotReady), "NeverReady", true, 1),
        (|sim| sim.model.nodes[1].faults.push(Fault::Fallback), "FellBack", false, 1),
        (
            |sim| {
                sim.intercept(|task| {
                    (step_of(task)? == Step::Install).then(|| Report::Unsettled("rotated".into()))
                })
            },
            "InstallUnknown",
            true,
            0,
        ),
        (
            |sim| {
                sim.intercept(|task| {
                    (step_of(task)? == Step::Install).then(|| Report::Waiting("slow".into()))
                })
            },
            "RetriesExhausted",
            true,
            0,
        ),
        (
            |sim| {
                sim.intercept(|task| (step_of(task)? == Step::Pull).then(|| Report::Refused("denied".into())))
            },
            "StepRefused",
            false,
            0,
        ),
        (
            |sim| sim.distort(|seen| rebooted(seen, |machine| machine.build.secure_boot = true)),
            "WrongBuild",
            true,
            1,
        ),
        (
            |sim| {
                sim.model.nodes[1].install_image = "r.example/own:v1.13.2".into();
                sim.distort(|seen| {
                    _ = machine(seen, "worker-1")
                        .map(|machine| machine.has_extensions = machine.boot_id == "worker-1-0")
                })
            },
            "LostExtensions",
            true,
            1,
        ),
        (
            |sim| sim.distort(|seen| rebooted(seen, |machine| machine.name = "db-1".into())),
            "Renamed",
            false,
            1,
        ),
        (
            |sim| {
                sim.until(started(Step::Install));
                sim.model.nodes[1].faults.push(Fault::Unreachable);
            },
            "NodeLost",
            true,
            0,
        ),
    ];
    for (flaw, reason, is_cordoned, reboots) in cases {
        let mut sim = workers(2);
        flaw(&mut sim);
        sim.assert_stops(reason);
        let node = &sim.model.nodes[1];
        assert_eq!(
            (node.registered.cordoned, node.reboots, sim.count(on("worker-2", event!(NodeStarted)))),
            (is_cordoned, reboots, 0),
            "{reason}"
        );
        assert!(!sim.daemons[0].decision.kubernetes.closely);
    }
}

#[test]
fn an_unknown_install_is_settled_by_a_reboot_and_only_then_made_again() {
    let mut sim = workers(1);
    sim.intercept(|task| (step_of(task)? == Step::Install).then(|| Report::Unsettled("rotated".into())));
    sim.assert_stops("InstallUnknown");
    sim.intercept(|_| None);
    sim.order(Order::Retry);
    sim.come_to_rest();
    assert_eq!((sim.model.nodes[1].reboots, sim.steps_of("worker-1").matches("install").count()), (1, 1));
}

#[test]
fn an_install_that_was_not_booted_is_neither_repeated_nor_overwritten() {
    for (target, is_same) in [("1.13.9", true), ("1.13.10", false)] {
        let mut sim = workers(2);
        sim.until(started(Step::Install));
        sim.model.nodes[2].faults.push(Fault::Unreachable);
        sim.wait(5);
        sim.order(Order::Cancel);
        sim.wait(5);
        assert!(sim.model.nodes[1].installed.is_some() && !sim.model.nodes[1].registered.cordoned);
        sim.model.nodes[2].faults.clear();
        sim.ask("NodeOperation", "operation: rollback, targetNodes: [worker-1]");
        sim.wait(3);
        sim.assert_holds(refusal_naming("v1.13.9"));
        sim.spec().talos_version = target.parse().ok();
        sim.order(Order::Retry);
        sim.come_to_rest();
        assert_eq!(
            (sim.model.nodes[1].installs, sim.needs_person().as_deref()),
            (1, (!is_same).then_some("InstallUnknown"))
        );
        assert_eq!(sim.count(event!(StepSkipped { step: Step::Install })), usize::from(is_same));
    }
}

#[test]
fn a_blocked_drain_gives_the_node_back_and_waits_for_the_budget_unless_told_to_proceed() {
    let mut sim = workers(2);
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.until(started(Step::Drain));
    sim.wait(4);
    sim.assert_holds(hold!(Step { step: Step::Drain, detail } if detail.contains("db/main")));
    sim.wait(6);
    sim.assert_holds(hold!(DrainBlocked));
    assert_eq!(
        (sim.begun().len(), sim.model.nodes[1].registered.cordoned, sim.verdict()),
        (1, false, Verdict::Working)
    );
    sim.model.nodes[1].faults.clear();
    sim.wait(2);
    sim.assert_converges();
    assert_eq!(sim.model.reboot_order, [1, 2]);

    let mut sim = workers(1);
    sim.spec().rollout.on_drain_timeout = spec::OnDrainTimeout::Proceed;
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.until(started(Step::Drain));
    sim.wait(4);
    assert_eq!(sim.count(succeeded(Step::Drain)), 0);
    sim.model.nodes[1].drained = true;
    sim.assert_converges();
    let proceeded =
        event!(StepSucceeded { step: Step::Drain, evidence } if evidence.contains("onDrainTimeout"));
    assert_eq!((sim.count(proceeded), sim.begun().len()), (1, 1));
}

#[test]
fn a_node_that_is_uncordoned_and_cordoned_again_is_drained_again_and_keeps_that_cordon() {
    for (is_watching, was_theirs) in [(true, false), (false, false), (true, true)] {
        let mut sim = workers(1);
        (sim.model.nodes[1].registered.cordoned, sim.model.nodes[1].cordoned_by_person) =
            (was_theirs, was_theirs);
        sim.intercept(|task| (step_of(task)? == Step::Reboot).then(|| Report::Waiting("pending".into())));
        sim.assert_stops("RetriesExhausted");
        let node = &mut sim.model.nodes[1];
        (node.registered.cordoned, node.cordoned_by_person, node.drained) = (false, false, false);
        sim.wait(if is_watching { 3 } else { 0 });
        let node = &mut sim.model.nodes[1];
        (node.registered.cordoned, node.cordoned_by_person, node.registered.recordoned) =
            (true, true, node.registered.cordon_is_ours);
        sim.wait(3);
        sim.intercept(|_| None);
        sim.order(Order::Retry);
        sim.assert_converges();
        assert_eq!(
            (sim.count(succeeded(Step::Drain)), sim.model.nodes[1].installs, sim.model.nodes[1].reboots),
            (2, 1, 1)
        );
    }
}

#[test]
fn a_reboot_whose_call_got_no_answer_is_sent_again_only_once_it_would_have_shown() {
    let mut sim = workers(1);
    sim.intercept(|task| {
        task.step()
            .filter(|id| id.step == Step::Reboot && id.attempt == 1)
            .map(|_| Report::Interrupted("cut".into()))
    });
    sim.assert_converges();
    let waited = sim.records("StepFailed")[0].time - sim.records("StepStarted")[4].time;
    assert!((3..6).contains(&waited.num_seconds()) && sim.model.nodes[1].reboots == 1, "{}", sim.history());
}

#[test]
fn an_uncordon_is_never_given_up() {
    let mut sim = workers(2);
    sim.daemons[0].is_mute = |task| matches!(task, Task::Kubernetes(KubernetesAction::Uncordon { .. }));
    sim.wait(60);
    sim.assert_holds(hold!(UncordonPending));
    assert_eq!((sim.needs_person(), sim.begun().len()), (None, 1));
    sim.daemons[0].is_mute = |_| false;
    sim.wait(2);
    sim.assert_converges();
}

#[test]
fn the_leader_goes_last_and_hands_over_first() {
    let mut sim = cluster(3, 0, UPGRADE);
    sim.intercept(|task| (step_of(task)? == Step::CheckEtcd).then(|| Report::Done("handed over".into())));
    sim.assert_stops("RetriesExhausted");
    let cordons = sim.count(on("cp-1", started(Step::Cordon)));
    assert_eq!((sim.model.reboot_order.clone(), cordons), (vec![1, 2], 0));
    sim.intercept(|_| None);
    sim.order(Order::Retry);
    sim.assert_converges();
    assert_ne!(sim.model.leader, 0);
}

#[test]
fn no_node_is_blamed_for_a_blackout_and_a_control_planes_own_reboot_is_none() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::NotReady);
    sim.until(started(Step::Verify));
    sim.model.api_outage = true;
    sim.wait(60);
    assert_eq!((sim.needs_person(), sim.verdict()), (None, Verdict::Stuck));
    sim.model.api_outage = false;
    sim.wait(10);
    sim.model.nodes[1].faults.clear();
    sim.assert_converges();

    let mut alone = cluster(1, 1, &format!("{UPGRADE}, kubernetesVersion: 1.33.2"));
    alone.assert_converges();
    assert_eq!(alone.records("HoldStarted").len(), 0, "{}", alone.history());
}

#[test]
fn a_job_keeps_off_its_target_and_the_nodes_that_cannot_run_it() {
    type Case = (usize, fn(&mut Readings), &'static str);
    let cases: [Case; 4] = [
        (2, |_| {}, "worker-1"),
        (
            2,
            |seen| {
                _ = kubernetes(seen)
                    .map(|found| found.nodes.get_mut("worker-2").unwrap().pressures = vec![Concern::Disk])
            },
            "worker-1 worker-2",
        ),
        (2, |seen| _ = machine(seen, "worker-2").map(|machine| machine.ready = false), "worker-1 worker-2"),
        (
            1,
            |seen| _ = kubernetes(seen).map(|found| found.nodes.get_mut("cp-1").unwrap().ready = false),
            "cp-1",
        ),
    ];
    let first_pull = |sim: &Simulation| {
        sim.daemons[0]
            .started
            .iter()
            .find_map(|task| if let Task::Talos(step) = task { Some(step.placement.clone()) } else { None })
            .unwrap()
    };
    for (count, distort, keep_off) in cases {
        let mut sim = workers(count);
        sim.daemons[0].own_node = Some(0);
        sim.distort(distort);
        sim.wait(5);
        let placement = first_pull(&sim);
        assert!(
            placement.runs_in_its_cluster
                && placement.job_name.starts_with("home-")
                && placement.keep_off.join(" ") == keep_off,
            "{placement:?}"
        );
    }
    let mut elsewhere = workers(1);
    elsewhere.intercept(|task| step_of(task).map(|_| Report::Waiting("pending".into())));
    elsewhere.wait(5);
    elsewhere.assert_holds(hold!(Step { step: Step::Pull, detail } if detail.contains("pending")));
    let (daemon, placement) = (&elsewhere.daemons[0], first_pull(&elsewhere));
    assert!(placement.keep_off.is_empty());
    assert_eq!(daemon.state.allowed_jobs("home", &daemon.decision), Some([placement.job_name].into()));
    // One that has yet to look cannot say, and one that has found another cluster allows none.
    assert_eq!(
        daemon.state.allowed_jobs(
            "home",
            &decide(&daemon.state, "home", &Readings::default(), elsewhere.model.now())
        ),
        None
    );
    elsewhere.model.swapped = true;
    elsewhere.wait(2);
    assert_eq!(
        elsewhere.daemons[0].state.allowed_jobs("home", &elsewhere.daemons[0].decision),
        Some([].into())
    );
}

#[test]
fn images_are_pulled_sixteen_at_a_time_and_workers_go_as_many_at_once_as_the_budget_allows() {
    let mut sim = workers(20);
    sim.intercept(|task| step_of(task).map(|_| Report::Waiting("slow".into())));
    sim.wait(5);
    assert_eq!(sim.steps().len(), 16);

    for (strategy, most) in [("parallel", 2), ("sequential", 1)] {
        let mut sim = quiet(1, 3, "paused: false");
        sim.allow_unavailable(2);
        sim.ask("UpgradePolicy", &format!("targetTalosVersion: 1.13.9, rollingStrategy: {strategy}"));
        let at_once = (0..300).map(|_| {
            sim.tick();
            sim.model.nodes.iter().filter(|node| node.registered.cordoned).count()
        });
        assert_eq!(
            (at_once.max(), sim.count(event!(HoldStarted { hold: Hold::BudgetSpent { .. } }))),
            (Some(most), 0)
        );
    }
}

#[test]
fn a_disruption_waits_until_the_status_anchors_its_record_too() {
    let mut sim = workers(1);
    sim.distort(|seen| {
        seen.status_anchor = Some(StatusAnchor {
            anchor: Some(Anchor { log_id: "first".into(), seq: 1, hash: String::new() }),
            log_is_behind: false,
        })
    });
    sim.wait(8);
    assert!(sim.count(started(Step::Cordon)) == 1 && !sim.model.nodes[1].registered.cordoned);
    sim.distort(|seen| {
        seen.status_anchor = Some(StatusAnchor {
            anchor: Some(Anchor { log_id: "other".into(), seq: Seq::MAX, hash: String::new() }),
            log_is_behind: false,
        })
    });
    sim.wait(3);
    assert!(!sim.model.nodes[1].registered.cordoned);
    sim.distort(|seen| {
        seen.status_anchor = Some(StatusAnchor {
            anchor: Some(Anchor { log_id: "first".into(), seq: Seq::MAX, hash: String::new() }),
            log_is_behind: false,
        })
    });
    sim.assert_converges();
}

#[test]
fn a_new_target_or_an_outside_upgrade_replans_the_nodes_that_have_not_begun() {
    let mut sim = workers(3);
    sim.until(on("worker-1", started(Step::Reboot)));
    sim.model.nodes[2].build.talos = "1.13.9".parse().unwrap();
    sim.model.nodes[3].build.schematic = Some("a".repeat(64));
    sim.assert_converges();
    assert_eq!(
        (sim.model.reboot_order.clone(), sim.count(on("worker-2", event!(NodeSkipped)))),
        (vec![1, 3], 1)
    );

    type Edit = fn(&mut Simulation);
    let edits: [Edit; 3] = [
        |sim| sim.spec().drift.versions = spec::DriftMode::Report,
        |sim| sim.spec().talos_version = None,
        |sim| {
            sim.spec().overrides = crate::simulation::declaration(
                "overrides: [{selector: {names: [worker-2]}, talosVersion: 1.13.2}]",
                "",
            )
            .spec
            .overrides
        },
    ];
    for edit in edits {
        let mut sim = workers(2);
        sim.until(on("worker-1", started(Step::Reboot)));
        edit(&mut sim);
        sim.come_to_rest();
        assert_eq!((sim.begun().len(), sim.count(on("worker-1", event!(NodeFinished)))), (1, 1));
    }
}
