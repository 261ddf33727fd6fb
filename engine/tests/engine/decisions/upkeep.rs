//! Certificates, schedules, retention, and what is left on Nodes.

use driftlog_engine::spec::Credential;

use crate::prelude::*;

use super::{UPGRADE, cluster, quiet, step_of};
use crate::simulation::{Fault, Simulation};

const DAY: i64 = 86_400;

fn day(number: i64) -> Time {
    Time::from_timestamp(number * DAY, 0).unwrap()
}

fn certificate<const EXPIRES: i64>(seen: &mut Readings) {
    let certificates = [(Credential::Talosconfig, (day(0), day(EXPIRES)))].into();
    seen.access = Some(AccessReading { after: Seq::MAX, certificates, silent_endpoints: Vec::new() });
}

impl Simulation {
    fn access(&self) -> AccessFacts {
        let Event::AccessObserved { access } = &self.records("AccessObserved").last().unwrap().event else {
            panic!()
        };
        access.clone()
    }

    fn backups(&self) -> Vec<BackupPlace> {
        let places = self.daemons[0].started.iter().filter_map(|task| match task {
            Task::Local(LocalStep {
                action: LocalAction::BackUpEtcd { to, .. } | LocalAction::BackUpConfigs { to, .. },
                ..
            }) => Some(to.clone()),
            _ => None,
        });
        places.collect()
    }
}

#[test]
fn a_certificate_is_renewed_ahead_of_its_end_and_at_most_once_a_day() {
    let mut sim = cluster(1, 0, "renewCredentials: [talosconfig], pkiRotationThresholdDays: 30");
    sim.assert_refused(hold!(Looking));
    sim.distort(certificate::<100>);
    for (seconds, renewals) in [(70 * DAY - 60, 0), (60, 1), (DAY - 60, 1), (60, 2)] {
        sim.jump(seconds);
        sim.wait(5);
        assert_eq!(sim.model.care.renewals, renewals);
    }
    assert_eq!(
        (
            sim.records("AccessObserved").len(),
            sim.access().certificates[&Credential::Talosconfig].needs_renewal
        ),
        (1, false)
    );
    let Event::OperationCreated { request, .. } = &sim.records("OperationCreated")[0].event else { panic!() };
    assert!(request.cluster() == "home" && format!("{request:?}").contains("[Talosconfig]"));
    let is_for_a_year = |task: &Task| matches!(task, Task::Local(LocalStep { action: LocalAction::Renew { valid_for, .. }, .. }) if *valid_for == Span::seconds(365 * 86_400));
    assert!(sim.daemons[0].started.iter().all(is_for_a_year));
}

#[test]
fn a_renewal_that_has_stopped_is_not_joined_by_another_and_a_command_begins_none() {
    let mut sim = cluster(1, 0, "renewCredentials: [talosconfig]");
    sim.distort(|seen| (seen.commands_only, ()) = (true, certificate::<5>(seen)));
    sim.assert_converges();
    sim.distort(|seen| seen.commands_only = false);
    sim.intercept(|_| Some(Report::Failed("denied".into())));
    sim.assert_stops("RetriesExhausted");
    sim.jump(2 * DAY);
    sim.wait(5);
    assert_eq!(sim.records("OperationCreated").len(), 1);
}

#[test]
fn a_certificate_that_it_may_not_write_gets_a_warning_in_its_last_quarter() {
    for (distort, due) in [(certificate::<400> as fn(&mut Readings), 370), (certificate::<8>, 6)] {
        let mut sim = cluster(1, 0, "pkiRotationThresholdDays: 30");
        sim.distort(distort);
        for (seconds, warns) in [(due * DAY - 60, false), (60, true)] {
            sim.jump(seconds);
            sim.wait(5);
            assert_eq!(sim.access().certificates[&Credential::Talosconfig].needs_renewal, warns);
        }
        assert!(sim.records("OperationCreated").is_empty());
    }
}

#[test]
fn an_endpoint_is_stale_only_while_every_control_plane_answers() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    sim.wait(3);
    sim.distort(|seen| {
        certificate::<400>(seen);
        seen.access.as_mut().unwrap().silent_endpoints.push("old".into());
    });
    sim.wait(3);
    assert!(sim.access().stale_endpoints.is_empty());
    sim.model.nodes[2].faults.clear();
    sim.wait(3);
    assert_eq!(sim.access().stale_endpoints, ["old"]);
}

#[test]
fn a_schedule_makes_up_for_missed_runs_with_one_and_outlives_a_bad_night() {
    let mut sim = quiet(1, 0, "paused: false");
    sim.jump(10 * DAY);
    sim.ask("EtcdMaintenance", "operation: backup, destination: {path: b}, schedule: '@hourly'");
    for (seconds, backups) in [(0, 0), (3600, 1), (600, 1), (5 * 3600, 2)] {
        sim.jump(seconds);
        sim.wait(5);
        assert_eq!(sim.model.care.backups.len(), backups);
    }
    sim.intercept(|task| step_of(task).map(|_| Report::Failed("no bucket".into())));
    sim.jump(3600);
    sim.wait(1);
    sim.assert_stops("RetriesExhausted");
    sim.intercept(|_| Some(Report::Waiting("slow".into())));
    for _ in 0..2 {
        sim.jump(3600);
        sim.wait(1);
    }
    assert_eq!((sim.records("OperationCreated").len(), sim.needs_person()), (5, None));
    sim.intercept(|_| None);
    sim.wait(5);
    sim.distort(|seen| seen.commands_only = true);
    let before = sim.model.care.backups.len();
    sim.jump(3600);
    sim.wait(5);
    assert_eq!((sim.model.care.backups.len(), sim.phase("asked")), (before, Phase::Scheduled));
}

#[test]
fn a_backup_prunes_only_its_own_kind_and_never_a_schedules() {
    for (kind, more, stem) in [
        ("EtcdMaintenance", "operation: backup, ", "-etcd-"),
        ("MachineConfigBackup", "", "-configs-"),
        ("MachineConfigBackup", "targetNodes: [cp-1], ", &format!("-configs-of-{:.6}-", sha256_hex("cp-1"))),
    ] {
        let mut sim = quiet(1, 1, "paused: false");
        sim.jump(10 * 86_400);
        for name in ["one.a", "one-a"] {
            sim.ask_as(
                name,
                kind,
                &format!("{more}schedule: '* * * * *', destination: {{path: b}}, keep: 5"),
            );
        }
        sim.ask(kind, &format!("{more}destination: {{path: b}}, keep: 2"));
        sim.wait(65);
        let names = Vec::from_iter(sim.backups().into_iter().map(|place| place.name));
        assert_eq!(
            Vec::from_iter(names.iter().map(|name| name.keep)),
            [Some(2), Some(5), Some(5)],
            "{}",
            sim.history()
        );
        assert!(names.iter().all(|name| name.stem == format!("home-{:.6}{stem}", sha256_hex("ours"))));
        assert_eq!(std::collections::BTreeSet::from_iter(names.iter().map(|name| &name.owner)).len(), 3);
        let saved = format!("{:?}", sim.daemons[0].started);
        assert_eq!((saved.contains("cp-1.address"), saved.contains("worker-1")), (true, more.is_empty()));
    }
}

#[test]
fn nothing_is_pruned_while_a_backup_may_be_restored() {
    for (kind, spec) in [
        ("MachineConfigRestore", "source: {path: b}, backup: c"),
        ("EtcdMaintenance", "operation: restore, source: {path: b}, backup: s, confirm: home"),
    ] {
        let mut sim = quiet(1, 1, "paused: false");
        sim.order(Order::Pause);
        sim.ask_as("back", kind, spec);
        sim.ask("EtcdMaintenance", "operation: backup, destination: {path: b}, keep: 2");
        sim.wait(3);
        assert_eq!(sim.backups()[0].name.keep, None);
    }
}

#[test]
fn an_upgrade_begins_with_the_backups_that_ask_for_it_and_stops_if_one_fails() {
    for fails in [false, true] {
        let mut sim = quiet(1, 0, "paused: false");
        sim.ask_as(
            "first",
            "EtcdMaintenance",
            "operation: backup, destination: {path: b}, beforeUpgrade: true",
        );
        sim.ask_as(
            "daily",
            "EtcdMaintenance",
            "operation: backup, destination: {path: c}, schedule: '@daily'",
        );
        if fails {
            sim.intercept(|task| {
                (step_of(task)? == Step::BackUpEtcd).then(|| Report::Failed("no bucket".into()))
            });
        }
        sim.spec().talos_version = "1.13.9".parse().ok();
        sim.come_to_rest();
        assert_eq!(
            (sim.steps()[0].as_str(), sim.backups().len(), sim.model.nodes[0].installs),
            ("first backUpEtcd", if fails { 3 } else { 1 }, u32::from(!fails))
        );
    }
}

#[test]
fn a_cordon_that_a_lost_log_left_is_lifted_unless_another_may_still_use_it() {
    let other = |holder: &str| Lease {
        past: Vec::new(),
        resource_version: "1".into(),
        holder: Some(holder.into()),
        renewed: Time::UNIX_EPOCH,
        nodes: Vec::new(),
        anchor: None,
        log_is_behind: false,
    };
    for (spec, lease, is_ready, lifted_after) in [
        ("paused: false", None, true, Some(0)),
        ("paused: false", Some(other("other")), true, Some(60)),
        ("paused: false", None, false, None),
        ("drift: {versions: report}", None, true, None),
    ] {
        let mut sim = cluster(1, 1, spec);
        sim.model.lease = lease;
        let node = &mut sim.model.nodes[1];
        (node.registered.cordoned, node.registered.cordon_is_ours, node.reboots) = (true, true, 1);
        node.faults.extend((!is_ready).then_some(Fault::NotReady));
        sim.wait(90);
        let lifted = sim.records("StrayCordonLifted").first().map(|record| record.time.timestamp() / 30 * 30);
        assert_eq!((lifted, sim.model.nodes[1].registered.cordoned), (lifted_after, lifted_after.is_none()));
        assert_eq!(sim.records("StrayCordonFound").len(), usize::from(lifted.is_some()));
        assert!(sim.model.lease.is_none_or(|lease| lease.holder.is_none()));
    }
}

#[test]
fn a_fallback_is_noted_on_its_node_where_a_new_log_finds_it() {
    let mut sim = cluster(1, 0, UPGRADE);
    sim.model.nodes[0].faults.push(Fault::Fallback);
    sim.assert_stops("FellBack");
    let noted = sim.model.nodes[0].registered.fell_back_from.clone();
    assert_eq!(noted, ["1.13.9".parse().unwrap()]);
    sim.model.nodes[0].registered.fell_back_from.clear();
    sim.wait(3);
    assert_eq!(sim.model.nodes[0].registered.fell_back_from, noted);

    let mut new = cluster(1, 0, UPGRADE);
    new.model.nodes[0].registered.fell_back_from = noted.clone();
    new.assert_stops("FellBack");
    assert_eq!((new.model.nodes[0].installs, &new.model.nodes[0].registered.fell_back_from), (0, &noted));
    // Whoever wrote it has cleared it.
    new.model.nodes[0].registered.fell_back_from.clear();
    new.wait(3);
    assert!(new.model.nodes[0].registered.fell_back_from.is_empty());

    sim.model.nodes[0].faults.clear();
    sim.order(Order::Retry);
    sim.assert_converges();
    assert!(sim.model.nodes[0].registered.fell_back_from.is_empty());
}
