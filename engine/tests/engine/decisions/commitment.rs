//! When a node in flight goes back into service, and when the only way is forward.

use crate::prelude::*;

use super::{NODE, etcd::ill_members, quiet, step_of, workers};
use crate::simulation::{Fault, Power, Simulation};

fn is_for(task: &Task, step: Step, node: &str) -> bool {
    task.step().is_some_and(|id| id.step == step && id.node.0.ends_with(node))
}

#[test]
fn a_call_that_may_be_on_its_way_is_left_to_finish() {
    for (operation, step) in [("rollback", Step::Rollback), ("decommission", Step::Shutdown)] {
        let mut sim = quiet(1, 1, "paused: false");
        sim.ask(NODE, &format!("operation: {operation}, targetNodes: [worker-1]"));
        sim.daemons[0].is_mute = |task| matches!(task, Task::Talos(_));
        sim.until_sent(step);
        sim.model.nodes[1].registered.cordoned = false;
        sim.wait(2);
        sim.assert_holds(hold!(Step { step: awaited } if *awaited == step));
        assert!(sim.daemons[0].decision.tasks.iter().all(|task| step_of(task) != Some(step)));
        assert!(sim.records("NodeBackingOut").is_empty());
    }
}

#[test]
fn a_defragmentation_that_ends_while_etcd_is_unwell_is_done_but_the_next_waits() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.ask("EtcdMaintenance", "operation: defrag");
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Defragment);
    sim.until_sent(Step::Defragment);
    sim.distort(ill_members::<1>);
    sim.wait(2);
    let done = sim.records("StepSucceeded").len();
    sim.daemons[0].is_mute = |_| false;
    sim.wait(5);
    assert_eq!((sim.records("StepSucceeded").len() - done, sim.begun().len()), (1, 1));
}

#[test]
fn a_rollback_is_not_sent_by_a_daemon_that_found_it_in_the_log() {
    for was_handed_on in [false, true] {
        let mut sim = quiet(1, 1, "paused: false");
        sim.ask(NODE, "operation: rollback, targetNodes: [worker-1]");
        sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Rollback);
        sim.until(started(Step::Rollback));
        if was_handed_on {
            sim.until_sent(Step::Rollback);
        }
        sim.daemons[0].crash();
        sim.daemons[0].is_mute = |_| false;
        sim.assert_stops("RollbackUnknown");
        assert_eq!(sim.model.nodes[1].reboots, 0);
    }
}

#[test]
fn when_one_node_needs_a_person_the_untouched_go_back_and_the_changed_go_on() {
    let mut sim = workers(3);
    sim.allow_unavailable(3);
    (sim.spec().rollout.drain_timeout, sim.spec().rollout.node_timeout) =
        (Span::seconds(99), Span::seconds(99));
    sim.model.nodes[1].faults.push(Fault::Fallback);
    sim.daemons[0].is_mute =
        |task| is_for(task, Step::Drain, "worker-2") || is_for(task, Step::Install, "worker-3");
    sim.until(on("worker-2", event!(NodeBackingOut)));
    sim.wait(3);
    sim.daemons[0].is_mute = |_| false;
    sim.assert_stops("FellBack");
    let outcome =
        Vec::from_iter(sim.model.nodes[2..].iter().map(|node| (node.reboots, node.registered.cordoned)));
    assert_eq!(outcome, [(0, false), (1, false)]);
}

#[test]
fn a_node_that_someone_upgrades_during_its_drain_is_planned_afresh() {
    let mut sim = workers(1);
    sim.spec().rollout.drain_timeout = Span::seconds(99);
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Drain);
    sim.until_sent(Step::Drain);
    let tick = sim.model.tick;
    sim.model.nodes[1].boot_into("1.13.9", tick);
    sim.until(event!(NodeBackingOut));
    sim.assert_converges();
    assert_eq!(sim.model.nodes[1].installs, 0);
}

#[test]
fn cancel_finishes_a_node_from_its_install_on_and_gives_it_back_before() {
    for (step, reboots) in [(Step::Drain, 0), (Step::Install, 1), (Step::Reboot, 1), (Step::Verify, 1)] {
        let mut sim = workers(2);
        sim.until(on("worker-1", started(step)));
        sim.order(Order::Cancel);
        sim.come_to_rest();
        let [_, first, second] = &sim.model.nodes[..] else { panic!() };
        assert_eq!((first.reboots, first.registered.cordoned, second.reboots), (reboots, false, 0));
        assert_eq!(sim.records("NodeBackingOut").len(), usize::from(reboots == 0));
    }
}

#[test]
fn the_delay_before_another_attempt_doubles() {
    for (fault, step) in [(Fault::PullFails, Step::Pull), (Fault::InstallFails, Step::Install)] {
        let mut sim = workers(1);
        sim.spec().rollout.retry_delay = Span::seconds(10);
        sim.model.nodes[1].faults.push(fault);
        sim.assert_stops("RetriesExhausted");
        let starts = sim.records("StepStarted").into_iter().filter(|record| started(step)(&record.event));
        let failures = sim.records("StepFailed");
        let waits =
            failures.iter().zip(starts.skip(1)).map(|(failed, next)| (next.time - failed.time).num_seconds());
        assert_eq!(Vec::from_iter(waits), [10, 20]);
    }
}

#[test]
fn losing_the_lease_calls_off_a_reboot_but_not_an_install() {
    for (step, is_spared) in [(Step::Install, true), (Step::Reboot, false)] {
        let mut sim = workers(1);
        sim.daemons[0].is_mute = match step {
            Step::Install => |task| step_of(task) == Some(Step::Install),
            _ => |task| step_of(task) == Some(Step::Reboot),
        };
        sim.until_sent(step);
        sim.wait(1);
        assert!(sim.daemons[0].decision.spared.iter().any(|id| id.step == step));
        sim.model.lease.as_mut().unwrap().holder = Some("another".into());
        sim.wait(2);
        let decision = &sim.daemons[0].decision;
        assert!(decision.tasks.iter().all(|task| task.step().is_none()));
        assert_eq!(decision.spared.iter().any(|id| id.step == step), is_spared);
    }
}

#[test]
fn the_node_of_a_machine_that_was_only_away_is_not_deleted() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.wait(5);
    sim.ask(NODE, "operation: decommission, targetNodes: [worker-1]");
    sim.daemons[0].is_mute = |task| matches!(task, Task::Kubernetes(KubernetesAction::DeleteNode { .. }));
    sim.run_until("the deletion", |sim| sim.daemons[0].started.iter().any(sim.daemons[0].is_mute));
    sim.model.nodes[1].faults.clear();
    sim.wait(3);
    assert_eq!((sim.count(event!(NodeBackingOut)), sim.model.nodes[1].life.is_deleted), (1, false));
}

#[test]
fn a_shutdown_that_is_refused_or_only_reboots_fails_at_once() {
    type Case = (fn(&mut Simulation), &'static str);
    let cases: [Case; 2] = [
        (|sim| sim.intercept(|task| step_of(task).map(|_| Report::Failed("locked".into()))), "locked"),
        (
            |sim| {
                sim.intercept(|task| step_of(task).map(|_| Report::Done("accepted".into())));
                sim.model.nodes[1].boot += 1;
            },
            "",
        ),
    ];
    for (flaw, reply) in cases {
        let mut sim = quiet(1, 1, "paused: false");
        sim.ask(NODE, "operation: decommission, targetNodes: [worker-1]");
        sim.until(started(Step::Shutdown));
        flaw(&mut sim);
        sim.wait(3);
        let failures = sim.count(event!(StepFailed { step: Step::Shutdown, failure: Failure::Failed { why } } if why.contains(reply)));
        assert!(failures > 0 && !sim.model.nodes[1].life.is_deleted, "{}", sim.history());
    }
}

#[test]
fn an_install_counts_the_workers_that_are_down_or_changed_but_not_those_that_only_drain() {
    type Case = (fn(&Task) -> bool, u32);
    let cases: [Case; 2] = [
        (|task| is_for(task, Step::Drain, "worker-1"), 1),
        (|task| is_for(task, Step::Install, "worker-1"), 0),
    ];
    for (is_mute, installs) in cases {
        let mut sim = workers(3);
        sim.allow_unavailable(2);
        (sim.spec().rollout.drain_timeout, sim.spec().rollout.node_timeout) =
            (Span::seconds(99), Span::seconds(99));
        sim.model.nodes[2].faults.push(Fault::BudgetBlocks);
        sim.daemons[0].is_mute = is_mute;
        sim.wait(10);
        sim.model.nodes[3].faults.push(Fault::Unreachable);
        sim.wait(3);
        sim.model.nodes[2].faults.clear();
        sim.wait(5);
        assert_eq!(sim.model.nodes[2].installs, installs, "{}", sim.history());
    }
}

#[test]
fn settling_starts_over_when_a_node_at_rest_wavers() {
    let mut sim = workers(2);
    sim.spec().rollout.settle = Span::seconds(10);
    sim.until(on("worker-1", started(Step::Settle)));
    sim.wait(5);
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    sim.wait(2);
    sim.model.nodes[2].faults.clear();
    sim.wait(9);
    assert_eq!(sim.count(succeeded(Step::Settle)), 0);
    sim.wait(3);
    assert_eq!(sim.count(succeeded(Step::Settle)), 1);
}

#[test]
fn a_node_that_has_booted_its_install_does_not_start_over_when_someone_uncordons_it() {
    for fault in [Fault::NotReady, Fault::NeverReturns] {
        let mut sim = workers(1);
        sim.model.nodes[1].faults.push(fault);
        assert_eq!(sim.come_to_rest(), Verdict::Stuck);
        sim.model.nodes[1].registered.cordoned = false;
        sim.wait(5);
        assert!(sim.records("NodeBackingOut").is_empty());
    }
}

#[test]
fn a_reboot_that_waits_for_others_gets_its_time_anew_once_half_is_gone() {
    let mut sim = quiet(1, 2, "paused: false");
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Reboot);
    sim.until_sent(Step::Reboot);
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    for postponed in [0, 1] {
        sim.wait(5);
        assert_eq!(sim.records("StepPostponed").len(), postponed);
    }
}

#[test]
fn a_node_that_someone_reboots_after_its_install_is_not_rebooted_again() {
    let mut sim = workers(2);
    sim.until_sent(Step::Install);
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    sim.wait(3);
    (sim.model.nodes[1].power, sim.model.nodes[1].unmeddled_ticks) = (Power::Leaving { until: 0 }, 0);
    sim.wait(5);
    sim.model.nodes[2].faults.clear();
    sim.assert_converges();
    assert_eq!(sim.steps_of("worker-1"), "pull cordon drain install verify uncordon settle");
}

#[test]
fn a_node_that_is_slow_to_go_down_is_neither_called_again_nor_given_up() {
    for (operation, step) in [("reboot", Step::Reboot), ("rollback", Step::Rollback)] {
        let mut sim = quiet(1, 1, "paused: false");
        sim.ask(NODE, &format!("operation: {operation}, targetNodes: [worker-1]"));
        sim.run_until("the call", |sim| sim.model.nodes[1].reboots == 1);
        sim.model.nodes[1].power = Power::Leaving { until: sim.model.tick + 40 };
        sim.daemons[0].crash();
        sim.assert_converges();
        assert_eq!(sim.daemons[0].started.iter().filter(|task| step_of(task) == Some(step)).count(), 1);
    }
}

#[test]
fn a_reboot_whose_job_is_pending_is_called_off_by_an_uncordon() {
    let mut sim = workers(1);
    sim.intercept(|task| (step_of(task)? == Step::Reboot).then(|| Report::Waiting("pending".into())));
    sim.until_sent(Step::Reboot);
    sim.wait(2);
    sim.model.nodes[1].registered.cordoned = false;
    sim.wait(1);
    assert_eq!(sim.count(event!(NodeBackingOut)), 1);
}
