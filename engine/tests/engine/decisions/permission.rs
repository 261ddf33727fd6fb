//! Windows, gates and hooks.

use driftlog_engine::spec::gate::Closed;

use crate::prelude::*;

use super::{UPGRADE, cluster, quiet, step_of};
use crate::simulation::{Fault, Simulation};

const GATE: &str = "gates: [{name: apps, argoCD: {name: root}}]";
const HOOKS: &str = "hooks: {beforeOperation: {command: [a]}, afterOperation: {command: [b]}, beforeNode: {command: [c], timeout: 2s}, afterNode: {command: [d]}}";

impl Simulation {
    /// Each as its command, and the node that it was told of.
    fn hooks(&self) -> String {
        let hooks = self.daemons[0].started.iter().filter_map(|task| match task {
            Task::Hook(HookStep { hook, env, .. }) => {
                let node = env.iter().find(|(name, _)| *name == "DRIFTLOG_NODE");
                Some(format!("{}{}", hook.command[0], node.map_or("", |(_, node)| &node[..1])))
            }
            _ => None,
        });
        Vec::from_iter(hooks).join(" ")
    }
}

#[test]
fn a_node_begins_only_in_a_window_and_is_finished_past_its_end() {
    let mut sim = cluster(
        1,
        1,
        &format!("{UPGRADE}, {HOOKS}, windows: [{{name: w, start: '2 * * * *', durationMinutes: 1}}]"),
    );
    sim.jump(10 * 86_400);
    sim.wait(118);
    sim.assert_holds(hold!(OutsideWindow));
    assert_eq!((sim.verdict(), sim.steps().len(), sim.count(event!(HoldOverdue))), (Verdict::Stuck, 0, 0));
    assert!(sim.model.lease.is_none() && !sim.daemons[0].decision.kubernetes.closely);
    sim.until(on("cp-1", succeeded(Step::Drain)));
    assert!(sim.model.now() < Time::UNIX_EPOCH + Span::seconds(10 * 86_400 + 130));
    sim.jump(60);
    sim.wait(60);
    assert_eq!((sim.model.reboot_order.clone(), sim.hooks()), (vec![0], "a cc dc b".into()));
    assert!(
        sim.model.lease.as_ref().unwrap().holder.is_none() && !sim.daemons[0].decision.kubernetes.closely
    );
    sim.jump(3480);
    sim.wait(30);
    sim.assert_converges();
    assert_eq!(sim.hooks(), "a cc dc b a cw dw b");
}

#[test]
fn a_gate_must_be_read_open_and_stay_so_before_each_node() {
    let mut sim = cluster(1, 1, &format!("{UPGRADE}, {GATE}"));
    sim.spec().rollout.settle = Span::seconds(20);
    sim.assert_refused(hold!(Looking));
    sim.model.care.gate = Some(Err(Closed::OperationRunning { object: "root".into() }));
    sim.assert_refused(hold!(GateClosed));
    let opened = sim.model.now();
    sim.model.care.gate = Some(Ok(opened));
    sim.assert_refused(
        hold!(GateSettling { gate, until } if gate == "apps" && *until == opened + Span::seconds(20)),
    );
    sim.until(on("cp-1", event!(NodeStarted)));
    let late = sim.records("NodeStarted")[0].time - (opened + Span::seconds(20));
    assert!((0..1000).contains(&late.num_milliseconds()), "{late}");

    type Flaw = fn(&mut Readings);
    let flaws: [Flaw; 3] = [
        |seen| seen.gates.iter_mut().for_each(|gates| gates.after = 0),
        |seen| {
            seen.gates.iter_mut().for_each(|gates| {
                (gates.at, gates.verdicts[0]) =
                    (gates.at - chrono::TimeDelta::seconds(30), Ok(Time::UNIX_EPOCH))
            })
        },
        |seen| seen.gates.iter_mut().for_each(|gates| gates.of.last_disruption = None),
    ];
    sim.distort(flaws[0]);
    sim.until(on("cp-1", event!(NodeFinished)));
    for flaw in flaws {
        sim.distort(flaw);
        sim.wait(3);
        assert_eq!((sim.begun().len(), sim.holds()), (1, &[Hold::Looking][..]));
    }
    sim.distort(|_| {});
    sim.assert_converges();
}

#[test]
fn the_after_hooks_run_when_a_node_fails_or_the_operation_is_cancelled() {
    let hooked = || cluster(1, 1, &format!("{UPGRADE}, {HOOKS}"));
    let mut lost = hooked();
    lost.model.nodes[1].faults.push(Fault::NeverReturns);
    lost.assert_stops("NodeLost");
    lost.wait(5);
    assert_eq!(lost.hooks(), "a cc dc cw dw b");
    lost.model.nodes[1].faults.clear();
    lost.wait(5);
    lost.order(Order::Retry);
    lost.assert_converges();
    assert_eq!(lost.model.reboot_order, [0, 1]);
    assert_eq!(lost.hooks(), "a cc dc cw dw b a dw b");

    let mut cancelled = hooked();
    cancelled.model.nodes[0].faults.push(Fault::BudgetBlocks);
    cancelled.until(started(Step::Drain));
    cancelled.order(Order::Cancel);
    cancelled.come_to_rest();
    assert_eq!(cancelled.hooks(), "a cc dc b");
}

#[test]
fn a_before_hook_that_fails_or_hangs_keeps_its_node_from_being_touched() {
    type Case = (fn(&Task) -> Option<Report>, &'static str, &'static str);
    let cases: [Case; 3] = [
        (
            |task| (step_of(task)? == Step::BeforeOperation).then(|| Report::Failed("exit 7".into())),
            "a a a b",
            "exit 7",
        ),
        (
            |task| (step_of(task)? == Step::BeforeNode).then(|| Report::Failed("exit 7".into())),
            "a cc dc cc dc cc dc b",
            "exit 7",
        ),
        (
            |task| (step_of(task)? == Step::BeforeNode).then(|| Report::Waiting("pending".into())),
            "a cc dc cc dc cc dc b",
            "pending",
        ),
    ];
    for (intercept, hooks, reply) in cases {
        let mut sim = cluster(1, 0, &format!("{UPGRADE}, {HOOKS}"));
        sim.intercept(intercept);
        sim.wait(25);
        sim.assert_stops("RetriesExhausted");
        assert_eq!(sim.hooks(), hooks);
        let failures = sim.count(event!(StepFailed { failure: Failure::Failed { why } | Failure::TimedOut { why } } if why.contains(reply)));
        assert_eq!((failures, sim.count(started(Step::Cordon))), (3, 0), "{}", sim.history());
    }
}

#[test]
fn an_after_hook_that_fails_stops_the_roll_but_hides_no_other_problem() {
    for (fault, reason) in [(None, "RetriesExhausted"), (Some(Fault::NeverReturns), "NodeLost")] {
        let mut sim = cluster(1, 2, &format!("{UPGRADE}, {HOOKS}"));
        sim.model.nodes[0].build.talos = "1.13.9".parse().unwrap();
        sim.model.nodes[1].faults.extend(fault);
        sim.intercept(|task| (step_of(task)? == Step::AfterNode).then(|| Report::Failed("exit 7".into())));
        sim.wait(50);
        sim.assert_stops(reason);
        assert_eq!(
            (sim.hooks(), sim.model.nodes[1].registered.cordoned),
            ("a cw dw dw dw b".into(), fault.is_some())
        );
    }
}

#[test]
fn backups_renewals_and_repairs_run_no_hook_and_wait_for_no_window() {
    let mut sim = quiet(
        1,
        1,
        &format!(
            "{HOOKS}, renewCredentials: [talosconfig], windows: [{{name: w, start: '0 2 * * *', durationMinutes: 1}}]"
        ),
    );
    sim.ask_as("backup", "EtcdMaintenance", "operation: backup, destination: {path: b}");
    sim.ask_as("renew", "PKIRotation", "credentials: [talosconfig]");
    sim.assert_converges();
    assert!(sim.model.lease.iter().all(|lease| lease.holder.is_none()));
    (sim.model.nodes[1].reboots, sim.model.nodes[1].faults) = (1, vec![Fault::NotReady]);
    sim.order(Order::Pause);
    sim.wait(5);
    sim.ask("NodeOperation", "operation: reboot, targetNodes: [worker-1]");
    sim.wait(5);
    assert!(sim.begun().is_empty());
    sim.order(Order::Resume);
    sim.until(on("worker-1", succeeded(Step::Reboot)));
    assert_eq!((sim.hooks(), sim.steps_of("worker-1")), (String::new(), "reboot verify".into()));
}

#[test]
fn either_hook_of_the_operation_is_enough() {
    for (hooks, ran) in [("beforeOperation: {command: [a]}", "a"), ("afterOperation: {command: [b]}", "b")] {
        let mut sim = cluster(1, 0, &format!("{UPGRADE}, hooks: {{{hooks}}}"));
        sim.assert_converges();
        assert_eq!(sim.hooks(), ran);
    }
}
