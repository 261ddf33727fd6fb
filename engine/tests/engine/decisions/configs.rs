//! How a declared machine config reaches a node, and when it must not.

use crate::prelude::*;

use super::{CORRECT, cluster, machine, quiet, step_of};
use crate::simulation::{AT_BOOT, Fault, NETWORK, Power, Simulation, config_text};

const LABEL: &str = "nodeLabels: {a: b}";
const STRAY: &str = "machine: {nodeLabels: {stray: x}}";
const TRY: ApplyMode = ApplyMode::Try { timeout: Span::seconds(20), dwell: Span::seconds(1) };

impl Simulation {
    pub fn declare_patches(&mut self, patches: &[(&str, &str)]) {
        let source = |origin: &str, text: &str| ConfigSource { origin: origin.into(), bytes: text.into() };
        let bases = [Role::ControlPlane, Role::Worker]
            .map(|role| (Slot::Class(role), source("base", &config_text(role, ""))));
        let patches = patches.iter().map(|(node, text)| (Slot::Node((*node).into()), source(node, text)));
        self.model.care.declared =
            Some(DeclaredConfig::parse(&bases.into_iter().chain(patches).collect()).map(Into::into));
    }

    fn applies(&self) -> Vec<ApplyMode> {
        let modes = self.daemons[0].started.iter().filter_map(|task| match task {
            Task::Talos(TalosStep { action: TalosAction::Configure { mode, .. }, .. }) => Some(*mode),
            _ => None,
        });
        modes.collect()
    }
}

#[test]
fn each_kind_of_change_has_its_own_steps() {
    let tried = ApplyMode::Try { timeout: Span::millis(7500), dwell: Span::seconds(1) };
    for (fields, steps, modes) in [
        (LABEL, "apply verify heartbeat settle", vec![ApplyMode::NoReboot]),
        (NETWORK, "try heartbeat apply verify settle", vec![tried, ApplyMode::NoReboot]),
        (
            AT_BOOT,
            "dryRun checkEtcd cordon drain stage reboot verify uncordon settle",
            vec![ApplyMode::Staged],
        ),
    ] {
        let mut sim = quiet(1, 0, CORRECT);
        sim.model.care.declare(fields);
        sim.wait(1);
        sim.assert_converges();
        assert_eq!((sim.steps_of("cp-1"), sim.applies()), (steps.into(), modes));
    }
}

#[test]
fn a_guarded_change_waits_for_a_sync_that_names_it() {
    let address = "machine: {network: {interfaces: [{interface: eth0, addresses: [192.0.2.7/24]}]}}";
    let both = "machine: {env: {GODEBUG: x}, network: {nameservers: [192.0.2.53]}}";
    for (patches, is_guarded, allow) in [
        (vec![("worker-1", "machine: {install: {disk: /dev/sdb}}")], true, "machine.install.disk"),
        (vec![("worker-1", "machine: {network: {hostname: db-1}}")], true, "hostname"),
        (vec![("worker-1", "machine: {network: {hostname: worker-2}}")], true, "hostname, hostname=worker-2"),
        (vec![("worker-1", address), ("worker-2", address)], true, "address=192.0.2.7"),
        (vec![("worker-1", both)], false, "machine.network.nameservers"),
    ] {
        let mut sim = quiet(1, 2, CORRECT);
        sim.declare_patches(&patches);
        let is_allowed = |changes: &[String]| allow.split(", ").all(|one| changes.contains(&one.into()));
        match is_guarded {
            true => sim.assert_refused(hold!(GuardedChange { changes } if is_allowed(changes))),
            false => sim.assert_refused(hold!(CannotTry { changes } if is_allowed(changes))),
        }
        sim.ask("MachineConfigSync", &format!("allow: [{allow}]"));
        sim.until(on("worker-1", event!(NodeStarted)));
    }
    for patch in [
        "machine: {network: {hostname: worker-1.example}}",
        "machine: {network: {hostname: worker-1}}",
        address,
    ] {
        let mut sim = quiet(1, 2, CORRECT);
        sim.declare_patches(&[("worker-1", patch)]);
        sim.until(on("worker-1", event!(NodeFinished)));
    }
}

#[test]
fn a_firewall_may_close_only_the_ports_that_no_node_needs() {
    for (node, port, admitted, is_needed) in [
        ("worker-1", 50000, "9", true),
        ("worker-1", 50000, "0", false),
        ("worker-1", 6443, "9", false),
        ("cp-1", 6443, "0", true),
        ("cp-1", 2380, "9", false),
    ] {
        let mut sim = cluster(1, 2, CORRECT);
        for (index, node) in sim.model.nodes.iter_mut().enumerate() {
            node.registered.address = Some(format!("192.0.2.{index}"));
        }
        let rule = format!(
            "{{apiVersion: v1alpha1, kind: NetworkRuleConfig, name: r, portSelector: {{ports: [{port}], protocol: tcp}}, ingress: [{{subnet: 192.0.2.{admitted}/32}}]}}"
        );
        sim.declare_patches(&[(node, &rule)]);
        if is_needed {
            sim.assert_refused(hold!(ClosesPort { changes } if *changes == [format!("port={port}")]));
            sim.ask("MachineConfigSync", &format!("allow: [port={port}]"));
        }
        sim.until(on(node, event!(NodeFinished)));
    }
}

#[test]
fn a_config_that_cannot_be_used_changes_no_node() {
    type Case = (fn(&mut Simulation), IsHold);
    let cases: [Case; 5] = [
        (
            |sim| {
                sim.model.care.declared =
                    Some(Err(driftlog_engine::model::Cause::from(std::io::Error::other("torn")).into()))
            },
            hold!(ConfigInvalid { why } if why == "torn"),
        ),
        (
            |sim| sim.declare_patches(&[("worker-1", STRAY), ("wroker-2", STRAY)]),
            hold!(ConfigInvalid { why } if why.contains("wroker-2")),
        ),
        (
            |sim| {
                sim.distort(|seen| {
                    _ = machine(seen, "worker-1")
                        .map(|machine| machine.config = Err(driftlog_engine::config::ConfigError::EndsEarly))
                })
            },
            hold!(ConfigUnreadable { node } if node == "worker-1"),
        ),
        (
            |sim| sim.ask("MachineConfigSync", "nodeRef: {name: worker-9}"),
            hold!(Refused { why } if why.contains("worker-9")),
        ),
        (
            |sim| sim.ask("MachineConfigRestore", "source: {path: b}, backup: c, targetNodes: [cp-1]"),
            hold!(Refused { why } if why.contains("cp-1")),
        ),
    ];
    for (flaw, is_wanted) in cases {
        let mut sim = quiet(1, 1, CORRECT);
        flaw(&mut sim);
        sim.assert_refused(is_wanted);
    }
    let mut sim = quiet(1, 1, CORRECT);
    sim.ask("NodeMaintenance", "operation: patch, patch: {path: p}");
    sim.assert_refused(refusal_naming("drift.config"));
    let mut sim = cluster(1, 1, CORRECT);
    sim.ask("MachineConfigSync", "forceApply: true");
    sim.assert_refused(hold!(ConfigInvalid));
    let mut sim = quiet(1, 1, "drift: {config: ignore}");
    sim.model.care.declared =
        Some(Err(driftlog_engine::model::Cause::from(std::io::Error::other("torn")).into()));
    sim.wait(1);
    sim.assert_converges();
}

#[test]
fn a_sync_touches_the_nodes_that_it_selects_and_only_force_sends_what_they_have() {
    for (spec, fields, begun) in [
        ("nodeClass: worker", LABEL, "worker-1 worker-2"),
        ("nodeRef: {name: worker-2}", LABEL, "worker-2"),
        ("nodeClass: controlplane, forceApply: true", "", "cp-1"),
        ("forceApply: false", "", ""),
    ] {
        let mut sim = quiet(1, 2, "drift: {config: ignore}");
        sim.model.care.declare(fields);
        sim.ask("MachineConfigSync", spec);
        sim.assert_converges();
        assert_eq!((sim.begun().join(" "), sim.phase("asked")), (begun.into(), Phase::Succeeded));
    }
}

#[test]
fn edits_on_most_nodes_ask_a_person_and_on_half_of_them_do_not() {
    for (workers, edited, is_mass) in [(0, 1, false), (3, 2, false), (2, 2, true), (4, 3, true)] {
        let mut sim = quiet(1, workers, "drift: {config: correct}");
        for index in 0..edited {
            sim.edit_config(index, STRAY, ApplyMode::NoReboot);
            sim.wait(3);
        }
        sim.assert_holds(hold!(Coalescing));
        if is_mass {
            sim.assert_stops("MassDrift");
            assert!(sim.begun().is_empty());
            sim.model.care.declare("nodeLabels: {stray: x}");
            sim.ask("MachineConfigSync", "forceApply: false");
            sim.order(Order::Retry);
        }
        sim.assert_converges();
    }
}

#[test]
fn a_burst_of_declared_changes_is_one_sync_and_what_was_there_at_the_start_is_no_burst() {
    let mut sim = cluster(1, 0, "drift: {config: correct}, machineConfig: {coalesce: 20s}");
    sim.model.care.declare(LABEL);
    sim.wait(8);
    assert_eq!(sim.applies().len(), 1);
    for fields in ["nodeLabels: {a: c}", "nodeLabels: {a: d}"] {
        sim.model.care.declare(fields);
        sim.wait(15);
        sim.assert_holds(hold!(Coalescing));
    }
    sim.assert_converges();
    assert_eq!(sim.applies().len(), 2);
}

#[test]
fn someones_try_is_left_to_run_out_and_a_staged_config_holds_an_upgrade() {
    let mut sim = quiet(1, 0, CORRECT);
    sim.edit_config(0, STRAY, TRY);
    sim.assert_refused(hold!(ConfigPending { trying: true }));
    let signals = sim.count(event!(DriftDetected { kind: DriftKind::MachineConfig }));
    assert_eq!((sim.count(event!(ConfigObserved { trying: true })), signals), (1, 1), "{}", sim.history());
    sim.wait(15);
    sim.assert_converges();
    assert!(sim.applies().is_empty());

    for target in ["talosVersion: 1.13.9", "kubernetesVersion: 1.34.1", "kubernetesVersion: 1.33.2"] {
        let mut sim = cluster(1, 0, target);
        sim.edit_config(0, STRAY, ApplyMode::Staged);
        sim.assert_refused(hold!(ConfigPending { trying: false }));
        assert!(sim.steps().is_empty());
    }

    // A try that began before driftlog did, and one that had been undone by then.
    for (seconds, is_trying) in [(0, true), (25, false)] {
        let mut sim = cluster(1, 0, CORRECT);
        sim.model.care.declare("");
        sim.edit_config(0, STRAY, TRY);
        (0..seconds * 4).for_each(|_| sim.model.advance());
        sim.wait(3);
        assert_eq!(sim.has_hold(hold!(ConfigPending { trying: true })), is_trying);
    }
}

#[test]
fn a_boot_time_setting_that_someone_applied_is_drift_until_the_reboot() {
    let mut sim = quiet(1, 0, "paused: false");
    sim.model.care.declare(AT_BOOT);
    sim.edit_config(0, "machine: {env: {GODEBUG: x}}", ApplyMode::NoReboot);
    sim.assert_refused(hold!(ReportOnly));
    sim.ask("MachineConfigSync", "forceApply: false");
    sim.assert_converges();
    assert_eq!(sim.model.reboot_order, [0]);
}

#[test]
fn a_config_that_a_node_does_not_stand_is_never_saved_nor_given_to_another() {
    type Case = (&'static str, fn(&mut Simulation), &'static str, bool);
    let cases: [Case; 6] = [
        (NETWORK, |sim| sim.model.nodes[1].faults.push(Fault::CutOff), "ConfigRefused", false),
        (
            NETWORK,
            |sim| {
                sim.intercept(|task| {
                    (step_of(task)? == Step::Heartbeat).then(|| Report::Waiting("silent".into()))
                })
            },
            "ConfigRefused",
            false,
        ),
        (
            NETWORK,
            |sim| {
                sim.distort(|seen| {
                    _ = machine(seen, "worker-1")
                        .map(|machine| machine.ready &= machine.config.as_ref().unwrap().replacements != 1)
                })
            },
            "ConfigRefused",
            false,
        ),
        (
            LABEL,
            |sim| {
                sim.intercept(|task| {
                    (step_of(task)? == Step::Apply).then(|| Report::Refused("invalid".into()))
                })
            },
            "ConfigRefused",
            false,
        ),
        (
            LABEL,
            |sim| sim.intercept(|task| (step_of(task)? == Step::Apply).then(|| Report::Done("taken".into()))),
            "ConfigUndone",
            false,
        ),
        (
            LABEL,
            |sim| {
                sim.intercept(|task| {
                    (step_of(task)? == Step::Heartbeat).then(|| Report::Waiting("silent".into()))
                })
            },
            "DidNotComeUp",
            true,
        ),
    ];
    for (fields, flaw, reason, is_saved) in cases {
        let mut sim = quiet(1, 2, CORRECT);
        sim.allow_unavailable(2);
        let patch = format!("machine: {{{fields}}}");
        sim.declare_patches(&[("worker-1", &patch), ("worker-2", &patch)]);
        flaw(&mut sim);
        sim.wait(2);
        sim.assert_stops(reason);
        assert_eq!(
            (sim.begun(), sim.model.nodes[1].configs.live.saved_hash.is_some()),
            (vec!["worker-1".into()], is_saved)
        );
        assert!(!sim.daemons[0].log.iter().any(|record| record.event.is_outside()), "{}", sim.history());
        if reason == "ConfigRefused" {
            sim.model.care.declare("");
            sim.wait(3);
            sim.assert_converges();
        }
    }
}

#[test]
fn a_staged_config_is_taken_back_if_its_reboot_is_called_off() {
    for is_cancelled in [false, true] {
        let mut sim = quiet(1, 2, CORRECT);
        sim.declare_patches(&[("worker-1", "machine: {env: {GODEBUG: x}}")]);
        sim.until(started(Step::Stage));
        sim.model.nodes[2].faults.push(Fault::Unreachable);
        sim.wait(5);
        assert!(!sim.model.nodes[1].configs.is_settled());
        match is_cancelled {
            true => sim.order(Order::Cancel),
            false => sim.model.care.declare(""),
        }
        sim.wait(8);
        let node = &sim.model.nodes[1];
        assert!(
            node.configs.is_settled() && node.reboots == 0 && !node.registered.cordoned,
            "{}",
            sim.history()
        );
        assert!(!sim.daemons[0].log.iter().any(|record| record.event.is_outside()), "{}", sim.history());
    }
}

#[test]
fn an_edit_between_the_plan_and_the_apply_is_looked_at_before_it_is_overwritten() {
    let mut sim = quiet(1, 1, CORRECT);
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.declare_patches(&[("worker-1", "machine: {env: {GODEBUG: x}}")]);
    sim.until(started(Step::Drain));
    sim.edit_config(1, "machine: {install: {disk: /dev/sdb}}", ApplyMode::NoReboot);
    sim.wait(1);
    sim.model.nodes[1].faults.clear();
    sim.wait(10);
    sim.assert_holds(hold!(GuardedChange));
    assert!(sim.applies().is_empty() && !sim.model.nodes[1].registered.cordoned);
}

#[test]
fn a_node_that_is_not_ready_gets_its_config_first_and_one_that_is_stuck_booting_on_request() {
    let mut sim = quiet(1, 2, CORRECT);
    (sim.model.nodes[2].reboots, sim.model.nodes[2].faults) = (1, vec![Fault::NotReady]);
    sim.wait(2);
    sim.model.care.declare(LABEL);
    sim.until(succeeded(Step::Apply));
    sim.model.nodes[2].faults.clear();
    sim.assert_converges();
    assert_eq!(sim.begun(), ["worker-2", "worker-1", "cp-1"]);

    let mut sim = quiet(1, 1, CORRECT);
    sim.distort(|seen| {
        _ = machine(seen, "worker-1")
            .filter(|machine| machine.config.as_ref().unwrap().replacements == 0)
            .map(|machine| machine.stage = MachineStage::Booting)
    });
    sim.declare_patches(&[("worker-1", STRAY)]);
    sim.wait(8);
    assert!(sim.applies().is_empty());
    sim.ask("MachineConfigSync", "forceApply: false");
    sim.assert_converges();
    assert_eq!(sim.steps_of("worker-1"), "apply verify heartbeat");
}

#[test]
fn a_try_that_is_undone_blames_the_config_unless_driftlog_was_away() {
    for was_away in [false, true] {
        let mut sim = quiet(1, 0, CORRECT);
        sim.model.care.declare(NETWORK);
        sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Try);
        sim.until_sent(Step::Try);
        if was_away {
            sim.daemons[0].crash();
        }
        sim.intercept(|task| (step_of(task)? == Step::Try).then(|| Report::Refused("undone".into())));
        sim.daemons[0].is_mute = |_| false;
        sim.run_until("the failure", |sim| !sim.records("StepFailed").is_empty());
        assert_eq!(sim.needs_person().as_deref(), (!was_away).then_some("ConfigRefused"));
    }
}

#[test]
fn a_config_that_is_withdrawn_during_the_drain_is_not_staged() {
    let mut sim = quiet(1, 0, CORRECT);
    sim.model.care.declare(AT_BOOT);
    sim.until(started(Step::Drain));
    sim.model.care.declare("");
    sim.wait(5);
    assert_eq!((sim.applies(), sim.model.nodes[0].registered.cordoned), (vec![], false));
}

#[test]
fn cancel_does_not_race_a_config_that_is_being_staged() {
    let mut sim = quiet(1, 0, CORRECT);
    sim.model.care.declare(AT_BOOT);
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::Stage);
    sim.until_sent(Step::Stage);
    sim.order(Order::Cancel);
    sim.wait(3);
    assert!(sim.records("NodeBackingOut").is_empty() && sim.model.nodes[0].registered.cordoned);
}

#[test]
fn what_was_saved_and_booted_while_driftlog_was_away_is_no_try() {
    let mut sim = quiet(1, 1, "drift: {config: report}");
    sim.edit_config(1, STRAY, ApplyMode::NoReboot);
    sim.model.nodes[1].power = Power::Leaving { until: 0 };
    sim.switch_off();
    sim.wait(3);
    let last = &sim.records("ConfigObserved").pop().unwrap().event;
    assert!(matches!(last, Event::ConfigObserved { trying: false, outside: true, .. }), "{last:?}");
}

#[test]
fn a_person_who_puts_back_what_driftlog_applied_is_its_author_and_the_paths_are_recorded() {
    let mut sim = quiet(1, 0, CORRECT);
    sim.model.care.declare(LABEL);
    sim.wait(1);
    sim.assert_converges();
    sim.spec().drift.config = spec::DriftMode::Report;
    for (value, mode, paths) in [
        ("c", ApplyMode::NoReboot, 1),
        ("b", ApplyMode::NoReboot, 1),
        ("c", ApplyMode::Staged, 0),
        ("b", ApplyMode::Staged, 0),
    ] {
        sim.edit_config(0, &format!("machine: {{nodeLabels: {{a: {value}}}}}"), mode);
        sim.wait(3);
        let last = &sim.records("ConfigObserved").pop().unwrap().event;
        assert!(
            matches!(last, Event::ConfigObserved { outside: true, changes, .. } if changes.len() == paths),
            "{last:?}"
        );
    }
}
