//! Canaries, approvals, exclusions, `pause --now`, and the time left.

use driftlog_engine::spec::{Approval, DriftMode, Selector};

use crate::prelude::*;

use super::{CORRECT, NODE, UPGRADE, cluster, quiet, workers};
use crate::simulation::{AT_BOOT, Fault, Simulation};

const CLOSED: &str = "windows: [{name: w, start: '0 12 * * *', durationMinutes: 1}]";

impl Simulation {
    fn try_order(&self, order: Order, details: OrderDetails) -> Result<Vec<Proposal>, OrderError> {
        give_order(&self.daemons[0].state, "home", OrderRequest { order, details }, "ann")
    }

    /// Comes to rest, and returns the node and the plan that wait for approval.
    #[track_caller]
    fn awaited(&mut self) -> (Option<String>, String) {
        assert_eq!(self.come_to_rest(), Verdict::Stuck);
        let found = self.holds().iter().find_map(|hold| match hold {
            Hold::AwaitingApproval { node, plan, .. } => Some((node.clone(), plan.clone())),
            _ => None,
        });
        found.unwrap_or_else(|| panic!("{:?}\n{}", self.holds(), self.history()))
    }

    fn exclude(&mut self, name: &str) {
        self.spec().rollout.exclude = vec![Selector { names: vec![name.into()], ..Selector::default() }];
        self.model.excluded = vec![name.into()];
    }

    fn talos(&self) -> Vec<String> {
        self.model.nodes.iter().map(|node| node.build.talos.to_string()).collect()
    }

    fn open_operation(&self) -> OperationStatus {
        self.status().operations.into_values().find(|open| open.finished.is_none()).unwrap()
    }
}

#[test]
fn a_canary_goes_ahead_of_the_correction_and_outside_the_window_and_the_rest_waits() {
    let mut sim = cluster(1, 2, &format!("{UPGRADE}, {CLOSED}"));
    sim.assert_refused(hold!(OutsideWindow));
    sim.ask("UpgradePolicy", "targetNodes: [worker-2], ignoreWindows: true");
    sim.wait(40);
    assert_eq!((sim.phase("asked"), sim.begun()), (Phase::Succeeded, vec!["worker-2".into()]));

    sim.spec().windows.clear();
    sim.wait(20);
    sim.assert_holds(hold!(AfterCanary { nodes } if *nodes == ["worker-2"]));
    assert_eq!(sim.talos(), ["v1.13.2", "v1.13.2", "v1.13.9"]);
    sim.order(Order::Approve);
    sim.assert_converges();
    assert_eq!(sim.begun(), ["worker-2", "cp-1", "worker-1"]);
}

#[test]
fn a_whole_upgrade_ends_the_canary_and_the_next_version_is_corrected_again() {
    let mut sim = cluster(1, 1, UPGRADE);
    sim.ask("UpgradePolicy", "targetNodes: [cp-1]");
    assert_eq!(sim.come_to_rest(), Verdict::Stuck);
    sim.ask_as("rest", "UpgradePolicy", "reason: the canary is well");
    sim.assert_converges();
    sim.spec().talos_version = "1.13.10".parse().ok();
    sim.wait(2);
    sim.assert_converges();
    assert_eq!(sim.talos(), ["v1.13.10"; 2]);
}

#[test]
fn a_canary_is_refused_if_it_is_misspelt_or_would_get_two_minors_ahead() {
    for (node, named) in [("worker-9", "worker-9"), ("worker-1", "cp-1")] {
        let mut sim = Simulation::new(1, 1, "1.11.5", "talosVersion: 1.13.9, drift: {versions: report}");
        sim.ask("UpgradePolicy", &format!("targetNodes: [{node}]"));
        sim.assert_refused(refusal_naming(named));
    }
}

#[test]
fn an_approval_is_for_the_plan_that_was_shown() {
    let mut sim = cluster(1, 1, &format!("{UPGRADE}, {CLOSED}"));
    sim.spec().rollout.approval = Approval::Operation;
    let (node, shown) = sim.awaited();
    assert!(node.is_none() && sim.steps().is_empty() && sim.model.lease.is_none());
    sim.order(Order::Approve);
    sim.assert_refused(hold!(OutsideWindow));

    sim.spec().talos_version = "1.13.10".parse().ok();
    sim.spec().windows.clear();
    sim.wait(2);
    let (_, changed) = sim.awaited();
    assert!(changed != shown && sim.steps().is_empty());
    let stale =
        sim.try_order(Order::Approve, OrderDetails { plan: Some("0badc0de".into()), ..Default::default() });
    assert!(matches!(stale, Err(OrderError::PlanChanged(_))));
    let stale = sim.try_order(Order::Approve, OrderDetails { plan: Some(shown), ..Default::default() });
    assert!(matches!(stale, Err(OrderError::PlanChanged(_))));
    sim.order(Order::Approve);
    sim.assert_converges();
    assert_eq!(sim.talos(), ["v1.13.10"; 2]);
}

#[test]
fn an_upgrade_to_whatever_is_declared_needs_a_new_approval_when_that_changes() {
    let mut sim = cluster(1, 0, &format!("kubernetesVersion: 1.33.5, drift: {{versions: report}}, {CLOSED}"));
    sim.spec().rollout.approval = Approval::Operation;
    sim.ask("UpgradePolicy", "upgradeType: kubernetes");
    sim.awaited();
    sim.order(Order::Approve);
    sim.assert_refused(hold!(OutsideWindow));
    sim.spec().kubernetes_version = "1.33.6".parse().ok();
    sim.spec().windows.clear();
    sim.assert_refused(hold!(AwaitingApproval { summary } if summary.contains("v1.33.6")));
}

#[test]
fn each_node_waits_for_its_own_approval_once_in_each_hop() {
    let mut sim = cluster(1, 2, &format!("{UPGRADE}, kubernetesVersion: 1.33.5"));
    sim.allow_unavailable(2);
    sim.spec().rollout.approval = Approval::Node;
    let mut approved = Vec::new();
    for _ in 0..6 {
        let node = sim.awaited().0.unwrap();
        let begun = sim.begun().len();
        sim.order(Order::Approve);
        assert!(sim.try_order(Order::Approve, OrderDetails::default()).unwrap().is_empty());
        sim.come_to_rest();
        assert!(sim.begun().len() > begun && sim.begun()[begun..].iter().all(|name| *name == node));
        approved.push(node);
    }
    assert_eq!(approved, ["cp-1", "worker-1", "worker-2"].repeat(2));
    sim.assert_converges();
}

#[test]
fn a_correction_that_nobody_approves_keeps_no_other_operation_waiting() {
    let mut sim = cluster(1, 1, UPGRADE);
    sim.spec().rollout.approval = Approval::Operation;
    sim.awaited();
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.assert_refused(hold!(AwaitingApproval { operation } if operation == "asked"));
    sim.order(Order::Approve);
    sim.awaited();
    assert_eq!((sim.phase("asked"), sim.talos()), (Phase::Succeeded, vec!["v1.13.2".into(); 2]));
}

#[test]
fn an_excluded_worker_that_is_down_is_named_and_spends_no_budget() {
    let mut sim = quiet(1, 2, CORRECT);
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.wait(5);
    sim.exclude("worker-1");
    sim.spec().talos_version = "1.13.9".parse().ok();
    sim.spec().kubernetes_version = "1.34.1".parse().ok();
    sim.model.care.declare(AT_BOOT);
    sim.wait(2);
    sim.assert_converges();
    assert_eq!(sim.talos(), ["v1.13.9", "v1.13.2", "v1.13.9"]);
    let status = sim.status();
    assert!(sim.steps_of("worker-1").is_empty() && status.nodes["worker-1"].excluded);
    assert_eq!(status.warnings[0].warning, Warning::Excluded { nodes: vec!["worker-1".into()] });
    let configs = Vec::from_iter(status.nodes.values().map(|node| node.config));
    assert_eq!(configs, [ConfigVerdict::InSync, ConfigVerdict::NotChecked, ConfigVerdict::InSync]);
    assert_eq!(status.summary.state, ClusterState::InSync);
    assert_eq!(status.summary.headline, "driftlog does not check worker-1 (excluded)");
    assert_eq!(status.condition("Ready").unwrap().status, Truth::True);
    assert_eq!(status.condition("NodeHealthSummary").unwrap().status, Truth::False);

    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.wait(3);
    sim.assert_holds(refusal_naming("worker-1"));
}

#[test]
fn an_excluded_control_plane_counts_for_quorum_and_skew() {
    let mut sim = quiet(3, 0, "");
    sim.exclude("cp-3");
    sim.spec().kubernetes_version = "1.34.1".parse().ok();
    sim.assert_refused(hold!(ExcludedNodeBehind { node } if node == "cp-3"));

    sim.spec().kubernetes_version = None;
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    sim.wait(5);
    sim.spec().talos_version = "1.13.9".parse().ok();
    sim.assert_refused(hold!(NodeDown { node } if node == "cp-3"));
    sim.model.nodes[2].faults.clear();
    sim.wait(5);
    sim.assert_converges();
    assert_eq!(sim.talos(), ["v1.13.9", "v1.13.9", "v1.13.2"]);
}

#[test]
fn a_misspelt_exclusion_lets_no_node_begin() {
    let mut sim = workers(1);
    sim.exclude("worker1");
    sim.assert_refused(hold!(ExclusionNamesNoNode));
}

#[test]
fn after_an_edit_that_is_refused_the_node_in_flight_is_finished_and_no_other_begins() {
    let mut sim = workers(2);
    sim.until_sent(Step::Drain);
    sim.distort(|readings| readings.edit_refused = true);
    sim.wait(60);
    sim.assert_holds(hold!(EditRefused));
    assert_eq!(sim.talos(), ["v1.13.9", "v1.13.9", "v1.13.2"]);
    assert!(sim.begun().len() == 1 && sim.steps_of("worker-1").contains("uncordon"), "{}", sim.history());
    sim.distort(|readings| readings.edit_refused = false);
    sim.assert_converges();
}

#[test]
fn a_request_is_not_begun_while_an_edit_is_refused() {
    let mut sim = quiet(1, 1, "");
    sim.distort(|readings| readings.edit_refused = true);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.assert_refused(hold!(EditRefused));
    assert_eq!(sim.phase("asked"), Phase::Pending);
}

#[test]
fn an_upgrade_of_a_misspelt_node_is_refused_before_its_turn() {
    let mut sim = workers(1);
    sim.spec().paused = true;
    sim.ask("UpgradePolicy", "targetTalosVersion: 1.13.9, targetNodes: [worker1]");
    sim.assert_refused(hold!(Refused { why } if why.contains("no node `worker1`")));
}

#[test]
fn excluding_the_node_that_holds_a_roll_lets_the_others_go_on() {
    for fault in
        [Fault::BudgetBlocks, Fault::PullFails, Fault::NeverReturns, Fault::Fallback, Fault::UnownedPod]
    {
        let mut sim = workers(2);
        sim.model.nodes[1].faults.push(fault);
        assert_eq!(sim.come_to_rest(), Verdict::Stuck, "{fault:?}");
        sim.exclude("worker-1");
        sim.wait(2);
        sim.assert_converges();
        assert_eq!(sim.talos()[2], "v1.13.9", "{fault:?}");
    }
}

#[test]
fn pause_now_puts_a_draining_node_back_and_resume_goes_on_from_there() {
    let now = OrderDetails { now: true, reason: Some("incident".into()), ..Default::default() };
    let mut sim = workers(2);
    sim.model.nodes[2].faults.push(Fault::BudgetBlocks);
    sim.until(on("worker-2", started(Step::Drain)));
    sim.order(Order::Pause);
    sim.order_with(Order::Pause, now.clone());
    sim.model.nodes[2].faults.clear();
    assert_eq!(sim.come_to_rest(), Verdict::Stuck);
    let node = &sim.model.nodes[2];
    assert_eq!((node.registered.cordoned, node.installs, node.reboots), (false, 0, 0));
    assert_eq!(sim.status().pause.unwrap().reason.as_deref(), Some("incident"));

    // A node that is being installed can only go forward.
    sim.order(Order::Resume);
    sim.until(on("worker-2", started(Step::Install)));
    sim.order_with(Order::Pause, now);
    sim.wait(30);
    assert_eq!((sim.talos(), sim.model.reboot_order.clone()), (vec!["v1.13.9".into(); 3], vec![1, 2]));
    assert_eq!(sim.count(event!(OperationCreated)), 1);
}

#[test]
fn cancel_ends_only_the_operation_that_it_names() {
    let mut sim = cluster(1, 1, &format!("{UPGRADE}, {CLOSED}"));
    sim.wait(3);
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1]");
    sim.wait(1);
    let named = |name: &str| OrderDetails { operation: Some(name.into()), ..Default::default() };
    let unknown = sim.try_order(Order::Cancel, named("askde"));
    assert!(matches!(unknown, Err(OrderError::UnknownOperation { open, .. }) if open.len() == 2));
    sim.order_with(Order::Cancel, named("asked"));
    sim.spec().windows.clear();
    sim.wait(2);
    sim.assert_converges();
    assert_eq!((sim.phase("asked"), sim.model.reboot_order.clone()), (Phase::Cancelled, vec![0, 1]));
}

#[test]
fn a_setting_that_removes_the_cause_of_a_hold_lifts_it() {
    type Change = fn(&mut Simulation);
    let cases: [(Change, IsHold, Change); 8] = [
        (
            |sim| sim.model.nodes[1].faults.push(Fault::BudgetBlocks),
            hold!(DrainBlocked),
            |sim| {
                sim.spec().rollout.on_drain_timeout = spec::OnDrainTimeout::Proceed;
            },
        ),
        (
            |sim| sim.model.nodes[1].faults.push(Fault::UnownedPod),
            hold!(UnownedPods),
            |sim| sim.spec().rollout.evict_unowned_pods = true,
        ),
        (
            |sim| sim.model.nodes[2].faults.push(Fault::Unreachable),
            hold!(BudgetSpent),
            |sim| sim.allow_unavailable(2),
        ),
        (
            |sim| sim.spec().rollout.approval = Approval::Node,
            hold!(AwaitingApproval),
            |sim| sim.spec().rollout.approval = Approval::None,
        ),
        (
            |sim| sim.spec().drift.versions = DriftMode::Report,
            hold!(ReportOnly),
            |sim| sim.spec().drift.versions = DriftMode::Correct,
        ),
        (|sim| sim.spec().paused = true, hold!(Paused), |sim| sim.spec().paused = false),
        (|sim| sim.exclude("worker1"), hold!(ExclusionNamesNoNode), |sim| sim.spec().rollout.exclude.clear()),
        (
            |sim| {
                sim.spec().rollout.retry_delay = Span::seconds(3600);
                sim.model.nodes[1].faults.push(Fault::InstallFailsOnce);
            },
            hold!(Backoff),
            |sim| sim.spec().rollout.retry_delay = Span::seconds(1),
        ),
    ];
    for (cause, is_hold, change) in cases {
        let mut sim = workers(2);
        cause(&mut sim);
        sim.run_until("held", |sim| sim.has_hold(is_hold));
        sim.wait(1);
        let steps = sim.steps().len();
        change(&mut sim);
        sim.wait(3);
        assert!(!sim.has_hold(is_hold), "{:?}\n{}", sim.holds(), sim.history());
        assert!(sim.steps().len() > steps, "{}", sim.history());
    }
}

#[test]
fn the_time_left_comes_from_earlier_rolls_and_is_never_guessed() {
    for width in [1, 2] {
        let mut sim = cluster(3, 4, &format!("{UPGRADE}, kubernetesVersion: 1.33.5"));
        sim.allow_unavailable(width);
        sim.until(event!(NodeStarted));
        let first = sim.open_operation();
        let progress = first.progress.unwrap();
        assert_eq!((progress.hop, progress.hops, progress.reboot, progress.reboots), (1, 2, 1, 7));
        assert_eq!((first.estimated_end, progress.seconds_left), (None, None));
        sim.assert_converges();

        sim.spec().talos_version = "1.13.10".parse().ok();
        sim.spec().kubernetes_version = "1.33.6".parse().ok();
        sim.spec().rollout.settle = Span::seconds(3);
        let mut estimates = Vec::new();
        for finished in [0, 4] {
            let wanted = sim.count(event!(NodeStarted)) + finished;
            sim.run_until("the next nodes", |sim| sim.count(event!(NodeStarted)) > wanted);
            estimates.push((sim.model.now(), sim.open_operation().estimated_end.unwrap()));
        }
        sim.assert_converges();
        let end = sim.records("OperationFinished").last().unwrap().time;
        for (at, estimated) in estimates {
            assert!((estimated - end).abs() * 5 <= end - at, "at {at}: {estimated}, but it ended at {end}");
        }
    }
}

#[test]
fn a_declaration_records_what_changed() {
    let mut sim = quiet(1, 0, "");
    sim.allow_unavailable(2);
    sim.spec().talos_version = "1.13.2".parse().ok();
    sim.wait(1);
    let Event::ClusterDeclared { changes, .. } = &sim.records("ClusterDeclared")[1].event else { panic!() };
    let changes = Vec::from_iter(
        changes.iter().map(|change| (change.field.as_str(), change.from.as_deref(), change.to.as_deref())),
    );
    assert_eq!(
        changes,
        [("rollout.maxUnavailable", Some("1"), Some("2")), ("talosVersion", None, Some("v1.13.2"))]
    );
}
