//! When drift counts as gone, and when `run --once` may end.

use crate::prelude::*;

use super::{CORRECT, quiet, step_of, workers};
use crate::simulation::Fault;

#[test]
fn a_paused_roll_is_at_work_until_its_node_is_back() {
    let mut sim = workers(2);
    sim.model.nodes[1].faults.push(Fault::SlowBoot);
    sim.until(started(Step::Install));
    sim.order(Order::Pause);
    sim.run_until("a verdict", |sim| sim.verdict() != Verdict::Working);
    assert_eq!((sim.verdict(), sim.records("NodeFinished").len()), (Verdict::Stuck, 1));
}

#[test]
fn a_step_is_at_work_in_a_short_blackout_and_stuck_in_a_long_one() {
    let mut sim = workers(2);
    sim.until(started(Step::Install));
    sim.order(Order::Pause);
    sim.daemons[0].is_mute = |task| step_of(task).is_some();
    sim.model.api_outage = true;
    for verdict in [Verdict::Working, Verdict::Stuck] {
        sim.wait(10);
        assert_eq!(sim.verdict(), verdict);
    }
}

#[test]
fn a_roll_that_waits_is_stuck_only_once_the_wait_is_overdue() {
    let mut sim = workers(3);
    sim.until(on("worker-1", started(Step::Settle)));
    sim.model.nodes[3].faults.push(Fault::Unreachable);
    for verdict in [Verdict::Working, Verdict::Stuck] {
        sim.wait(10);
        assert_eq!(sim.verdict(), verdict);
    }
}

#[test]
fn a_version_that_a_node_has_not_proved_is_still_drift() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::NotReady);
    sim.assert_stops("NeverReady");
    assert!(sim.records("DriftConfirmed").is_empty() && sim.records("InstallConfirmed").is_empty());
    sim.model.nodes[1].faults.clear();
    sim.order(Order::Retry);
    sim.assert_converges();
    assert_eq!(sim.records("DriftConfirmed").len(), 1);
}

#[test]
fn a_config_that_a_node_has_not_proved_is_still_drift() {
    let mut sim = quiet(1, 0, CORRECT);
    sim.model.care.declare("nodeLabels: {a: b}");
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Heartbeat);
    sim.until_sent(Step::Heartbeat);
    assert!(sim.records("DriftConfirmed").is_empty());
    sim.daemons[0].is_mute = |_| false;
    sim.assert_converges();
    assert_eq!(sim.records("DriftConfirmed").len(), 1);
}
