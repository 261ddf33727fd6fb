//! What must not be forgotten, done twice or passed over, whatever happens to documents and to the clock.

use crate::prelude::*;

use super::*;
use crate::simulation::{Fault, config_text};

const BACKUP: &str = "operation: backup, destination: {path: b}";

/// Logs and Leases hold fingerprints, so a change to them would run finished restores again.
#[test]
fn a_fingerprint_is_the_same_in_every_release() {
    let document =
        asked("a", "EtcdMaintenance", "operation: restore, source: {path: b}, backup: s, confirm: home");
    assert_eq!(declaration("paused: false", &document).operations["a"].fingerprint(), "2191aa11dfc61f85");
}

#[test]
fn a_reboot_that_is_renamed_halfway_goes_on_with_the_nodes_that_are_left() {
    let (mut sim, spec) =
        (quiet(1, 3, "paused: false"), "operation: reboot, targetNodes: [worker-1, worker-2, worker-3]");
    sim.ask(NODE, spec);
    sim.run_until("two reboots", |sim| sim.model.reboot_order.len() == 2);
    sim.daemons[0].declaration.as_mut().unwrap().operations.clear();
    sim.ask_as("renamed", NODE, spec);
    sim.assert_converges();
    assert_eq!(sim.model.reboot_order, [1, 2, 3]);
}

#[test]
fn a_stop_comes_back_with_its_cluster() {
    let mut sim = workers(2);
    sim.model.nodes[1].faults.push(Fault::InstallFails);
    sim.assert_stops("RetriesExhausted");
    let (declared, installs) = (sim.daemons[0].declaration.take(), sim.model.nodes[1].installs);
    sim.run_until("it is deleted", |sim| !sim.records("ClusterDeleted").is_empty());
    sim.daemons[0].declaration = declared;
    sim.assert_stops("RetriesExhausted");
    assert_eq!((sim.model.nodes[1].installs, sim.model.nodes[2].installs), (installs, 0));
}

#[test]
fn a_second_restore_needs_run_again() {
    let restore = "operation: restore, source: {path: b}, backup: s, confirm: home";
    let mut sim = quiet(1, 0, "paused: false");
    for (name, more, restores) in [("first", "", 1), ("second", "", 1), ("third", ", runAgain: true", 2)] {
        sim.daemons[0].declaration.as_mut().unwrap().operations.clear();
        sim.ask_as(name, "EtcdMaintenance", &format!("{restore}{more}"));
        sim.come_to_rest();
        assert_eq!((sim.model.care.restores, sim.model.care.is_etcd_saved), (restores, true), "{name}");
    }
}

#[test]
fn a_member_that_is_already_empty_is_not_wiped() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.model.nodes[2].life.is_empty = true;
    sim.wait(3);
    sim.ask("EtcdMaintenance", "operation: restore, source: {path: b}, backup: s, confirm: home");
    sim.assert_converges();
    assert_eq!(Vec::from_iter(sim.model.nodes.iter().map(|node| node.reboots)), [1, 1, 0]);
}

#[test]
fn a_node_is_not_taken_for_dead_while_kubernetes_says_that_it_is_ready() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.distort(|seen| {
        _ = kubernetes(seen).map(|found| found.nodes.values_mut().for_each(|node| node.ready = true))
    });
    sim.wait(3);
    sim.ask(NODE, "operation: decommission, targetNodes: [worker-1]");
    sim.wait(30);
    assert!(!sim.model.nodes[1].life.is_deleted && sim.begun().is_empty());
}

#[test]
fn a_schedule_goes_on_after_the_clock_was_ahead_or_behind() {
    for jump in [30 * 86_400, -86_400] {
        let mut sim = quiet(1, 0, "paused: false");
        sim.jump(10 * 86_400);
        sim.ask("EtcdMaintenance", &format!("{BACKUP}, schedule: '* * * * *'"));
        for seconds in [0, jump, -jump] {
            sim.jump(seconds);
            sim.wait(2);
            let before = sim.model.care.backups.len();
            sim.wait(65);
            assert!(sim.model.care.backups.len() > before, "{jump} {seconds}");
        }
    }
}

#[test]
fn a_failed_backup_holds_an_upgrade_only_if_that_asked_for_it() {
    for (more, reboots) in [("", 3), (", beforeUpgrade: true", 0)] {
        let mut sim = quiet(3, 0, "paused: false");
        sim.intercept(|task| {
            (step_of(task)? == Step::BackUpEtcd).then(|| Report::Failed("no bucket".into()))
        });
        sim.ask("EtcdMaintenance", &format!("{BACKUP}{more}"));
        sim.come_to_rest();
        sim.spec().talos_version = "1.13.9".parse().ok();
        sim.wait(120);
        assert_eq!(sim.model.reboot_order.len(), reboots);
    }
}

#[test]
fn a_config_that_has_lost_a_whole_document_says_so_in_the_log_and_the_plan() {
    let mut sim = quiet(1, 0, CORRECT);
    let volume = "\n---\n{apiVersion: v1alpha1, kind: KmsgLogConfig, name: logs, url: 'udp://192.0.2.1:5'}";
    let source =
        ConfigSource { origin: "a".into(), bytes: (config_text(Role::ControlPlane, "") + volume).into() };
    sim.model.care.declared =
        Some(DeclaredConfig::parse(&[(Slot::Class(Role::ControlPlane), source)].into()).map(Into::into));
    sim.wait(1);
    sim.assert_converges();
    sim.spec().drift.config = spec::DriftMode::Report;
    sim.model.care.declare("");
    sim.wait(2);
    let Event::ConfigDeclared { lost, .. } = &sim.records("ConfigDeclared").pop().unwrap().event else {
        panic!()
    };
    assert_eq!(*lost, ["controlplane: KmsgLogConfig/logs"]);
    let plan = preview(&sim.daemons[0].state, "home", &sim.daemons[0].readings, sim.model.now());
    assert!(plan.warnings.iter().any(|warning| warning.contains("KmsgLogConfig/logs")));
}

#[test]
fn a_key_is_judged_by_the_talos_that_is_declared() {
    for (talos, key, refusals, warnings) in [
        ("1.13.9", "sysctl: {a: b}", 1, 0),
        ("1.15.0", "sysctl: {a: b}", 0, 1),
        ("1.8.4", "baseRuntimeSpecOverrides: {a: b}", 1, 0),
        ("1.13.9", "baseRuntimeSpecOverrides: {a: b}", 0, 0),
    ] {
        let source = ConfigSource { origin: "a".into(), bytes: config_text(Role::Worker, key).into() };
        let config = DeclaredConfig::parse(&[(Slot::Class(Role::Worker), source)].into()).unwrap();
        let found = config.check_keys(&declaration(&format!("talosVersion: {talos}"), "").spec);
        assert_eq!((found.0.len(), found.1.len()), (refusals, warnings), "{talos} {key}");
    }
}

#[test]
fn a_selector_that_matches_nothing_and_a_node_that_is_not_checked_are_named() {
    let mut sim = cluster(
        1,
        1,
        &format!("{CORRECT}, overrides: [{{selector: {{matchLabels: {{a: b}}}}, talosVersion: 1.13.2}}]"),
    );
    sim.distort(|seen| {
        _ = kubernetes(seen).map(|found| found.foreign_nodes = [("ubuntu".into(), None)].into())
    });
    sim.come_to_rest();
    let reasons = Vec::from_iter(sim.status().warnings.into_iter().map(|warning| warning.warning.reason()));
    assert_eq!(reasons, ["SelectorMatchesNothing", "NotTalos", "NoConfigDeclared"]);
}

/// It loses what it is told about nodes, so the same decision follows again and again.
struct Forgetful<'a>(&'a mut Simulation, State);

impl Journal for Forgetful<'_> {
    fn state(&self) -> &State {
        &self.1
    }

    fn declarations(&self, cluster: &str) -> Vec<Proposal> {
        declare(&self.1, cluster, self.0.daemons[0].declaration.as_ref(), "ann")
    }

    fn record(&mut self, cluster: &str, events: Vec<Proposal>, time: Time) {
        for Proposal { cause, event } in
            events.into_iter().filter(|proposal| proposal.event.subject().is_none())
        {
            let (seq, cluster) = (self.1.seq() + 1, Some(cluster.to_owned()));
            self.1.apply(&Record { seq, time, prev: String::new(), cluster, cause, event });
        }
    }

    fn inputs(&mut self, _: &str) -> Option<(&State, &Readings)> {
        Some((&self.1, &self.0.daemons[0].readings))
    }
}

#[test]
fn decisions_that_do_not_end_stop_their_cluster_and_not_the_daemon() {
    let mut sim = quiet(1, 1, "paused: false");
    let now = sim.model.now();
    let decision = converge(&mut Forgetful(&mut sim, State::default()), "home", now).unwrap();
    assert_eq!((decision.holds, decision.verdict), (vec![Hold::DecisionLoop], Verdict::Stuck));
}

const RESTORE: &str = "operation: restore, source: {path: b}, backup: s, confirm: home";

#[test]
fn a_restore_that_has_begun_to_wipe_ends_with_etcd_restored_whatever_is_taken_away() {
    let slips: [fn(&mut Simulation); 3] = [
        |sim| sim.order(Order::Cancel),
        |sim| sim.daemons[0].declaration.as_mut().unwrap().operations.clear(),
        |sim| sim.daemons[0].declaration = None,
    ];
    for slip in slips {
        let mut sim = quiet(3, 0, "paused: false");
        sim.model.nodes[2].faults.push(Fault::SlowBoot);
        sim.ask("EtcdMaintenance", RESTORE);
        sim.run_until("a wipe", |sim| sim.model.nodes[0].reboots == 1);
        let declared = sim.daemons[0].declaration.clone();
        slip(&mut sim);
        sim.wait(30);
        sim.daemons[0].declaration = declared;
        sim.assert_converges();
        assert_eq!((sim.model.care.restores, sim.model.nodes[0].reboots), (1, 1));
    }
}

#[test]
fn run_again_is_not_set_off_by_a_later_edit() {
    let mut sim = quiet(1, 0, "paused: false");
    for (spec, restores) in [(RESTORE, 1), (&format!("{RESTORE}, runAgain: true"), 2)] {
        sim.ask("EtcdMaintenance", spec);
        sim.come_to_rest();
        assert_eq!(sim.model.care.restores, restores);
    }
    sim.ask("EtcdMaintenance", &format!("{RESTORE}, runAgain: true").replace("path: b", "path: ./b"));
    assert_eq!((sim.come_to_rest(), sim.model.care.restores), (Verdict::Stuck, 2));
}

#[test]
fn an_edit_of_the_list_of_nodes_reboots_none_twice() {
    let mut sim = quiet(1, 3, "paused: false");
    sim.ask(NODE, "operation: reboot, targetNodes: [worker-1, worker-2, worker-3]");
    sim.run_until("a reboot", |sim| sim.model.reboot_order.len() == 1);
    for nodes in ["worker-1, worker-2", "worker-2, worker-1"] {
        sim.ask(NODE, &format!("operation: reboot, targetNodes: [{nodes}]"));
        sim.assert_converges();
        assert_eq!(sim.model.reboot_order, [1, 2]);
    }
}

#[test]
fn a_rollback_by_hand_stops_the_upgrade_that_is_running() {
    let mut sim = workers(3);
    sim.spec().rollout.settle = Span::seconds(5);
    sim.run_until("the second reboot", |sim| sim.model.reboot_order.len() == 2);
    sim.model.nodes[1].boot_into("1.13.2", 0);
    sim.assert_stops("TakenBack");
    assert_eq!(sim.model.nodes[3].installs, 0);
    sim.order(Order::Retry);
    sim.come_to_rest();
    assert_eq!((sim.model.nodes[1].installs, sim.model.nodes[3].installs), (1, 1));
}

#[test]
fn a_rollback_by_hand_is_noted_on_a_node_that_has_no_note() {
    let mut sim = quiet(1, 1, "talosVersion: 1.13.2");
    sim.model.nodes[1].boot_into("1.13.1", 0);
    sim.come_to_rest();
    assert_eq!(sim.model.nodes[1].registered.installed.as_ref().unwrap().1.to_string(), "v1.13.2");
}

#[test]
fn a_pause_counts_in_a_file_that_is_not_yaml() {
    let file = "apiVersion: driftlog.dev/v1alpha1\nkind: TalosCluster\nmetadata: {name: home}\nspec:\n  pinned: true\n";
    let files = Files { documents: spec::parse_file(file.as_bytes()).unwrap(), ..Default::default() };
    for (more, is_paused) in
        [("   paused: true", true), ("  paused: true\n---\n[", true), ("  # paused: true\n[", false)]
    {
        let mut intake = Intake::new(files.clone());
        let text = format!("{file}{more}");
        intake.changed(
            Err(std::io::Error::other("broken").into()),
            Some(text.as_bytes()),
            Default::default(),
        );
        assert_eq!(intake.in_force().documents.clusters["home"].spec.paused, is_paused, "{more}");
    }
}

#[test]
fn a_missing_file_is_no_refused_edit_and_does_not_end_one() {
    let (mut intake, mut now) = (Intake::new(Files::default()), std::time::Duration::ZERO);
    let broken = || Err(std::io::Error::other("broken").into());
    for (read, text, is_refused) in [
        (broken(), None, false),
        (broken(), Some("["), true),
        (broken(), None, true),
        (Ok(Files::default()), Some(""), false),
        (broken(), None, false),
    ] {
        intake.changed(read, text.map(str::as_bytes), now);
        now += HOLD_STILL;
        intake.advance(now, None);
        assert_eq!(intake.file_state().is_refused, is_refused, "{text:?} after {now:?}");
    }
}
