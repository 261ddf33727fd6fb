//! Leaving etcd, and restoring it.

use crate::prelude::*;

use super::{cluster, machine, outdate, quiet, step_of};
use crate::simulation::{Fault, Simulation};

impl Simulation {
    pub(super) fn restore(&mut self, more: &str) {
        self.ask(
            "EtcdMaintenance",
            &format!("operation: restore, source: {{path: b}}, confirm: home, {more}"),
        );
    }
}

fn leaves_etcd(task: &Task) -> bool {
    matches!(task, Task::Talos(TalosStep { action: TalosAction::LeaveEtcd, .. }))
}

fn removes_cp_3(task: &Task) -> bool {
    matches!(task, Task::Local(LocalStep { action: LocalAction::RemoveMember { peer, member: 3, .. }, .. }) if peer == "cp-1.address")
}

#[test]
fn a_member_leaves_by_itself_if_it_can_and_never_at_the_cost_of_the_quorum() {
    for (down, leaves, is_removed) in [(None, true, false), (Some(2), false, true), (Some(1), false, false)] {
        let mut sim = quiet(3, 0, "paused: false");
        down.into_iter().for_each(|index| sim.model.nodes[index].faults.push(Fault::EtcdDown));
        sim.wait(5);
        sim.ask("NodeOperation", "operation: decommission, targetNodes: [cp-3]");
        sim.wait(30);
        let tasks = &sim.daemons[0].started;
        assert_eq!((tasks.iter().any(leaves_etcd), tasks.iter().any(removes_cp_3)), (leaves, is_removed));
        let steps = sim.count(started(Step::CheckEtcd)) + sim.count(started(Step::LeaveEtcd));
        assert_eq!(
            (sim.model.members().count(), steps > 0),
            if leaves || is_removed { (2, true) } else { (3, false) }
        );
    }

    // Of five, a dead one may go while two others are healthy, but not while one is.
    for (ill, goes) in [(1, true), (2, false)] {
        let mut sim = quiet(5, 0, "paused: false");
        sim.model.nodes[4].faults.push(Fault::Unreachable);
        sim.distort(if ill == 1 { ill_members::<1> } else { ill_members::<2> });
        sim.wait(5);
        sim.ask("NodeOperation", "operation: decommission, targetNodes: [cp-5]");
        sim.wait(10);
        assert_eq!(
            (sim.model.nodes[4].life.has_left, sim.has_hold(hold!(EtcdUnhealthy { node } if node == "cp-5"))),
            (goes, !goes)
        );
    }
}

pub(super) fn ill_members<const COUNT: usize>(seen: &mut Readings) {
    for number in 1..=COUNT {
        machine(seen, &format!("cp-{number}"))
            .into_iter()
            .for_each(|machine| machine.etcd = Some(Err(std::io::Error::other("alarm").into())));
    }
}

#[test]
fn a_member_that_etcd_still_lists_is_not_shut_down() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.intercept(|task| (step_of(task)? == Step::LeaveEtcd).then(|| Report::Done("left".into())));
    sim.ask("NodeOperation", "operation: decommission, targetNodes: [cp-3]");
    sim.assert_stops("RetriesExhausted");
    let timeouts = sim.count(event!(StepFailed { step: Step::LeaveEtcd, failure: Failure::TimedOut { .. } }));
    assert!(sim.model.nodes[2].answers() && timeouts > 0);
}

#[test]
fn a_control_plane_that_still_votes_is_repaired_only_while_the_others_do() {
    let mut sim = quiet(3, 0, "paused: false");
    (sim.model.nodes[2].reboots, sim.model.nodes[2].faults) = (1, vec![Fault::NotReady]);
    sim.model.nodes[1].faults.push(Fault::EtcdDown);
    sim.wait(5);
    sim.ask("NodeOperation", "operation: reboot, targetNodes: [cp-3]");
    sim.wait(30);
    assert!(sim.model.reboot_order.is_empty());
    sim.assert_holds(hold!(EtcdUnhealthy { node } if node == "cp-2"));
    sim.ask_as("other", "NodeOperation", "operation: reboot, targetNodes: [cp-2]");
    sim.until(on("cp-2", succeeded(Step::Reboot)));
    sim.model.nodes[1].faults.clear();
    sim.run_until("both reboots", |sim| {
        assert!(sim.model.nodes.iter().filter(|node| !node.serves()).count() <= 1);
        sim.model.reboot_order == [1, 2]
    });
}

#[test]
fn a_restore_that_would_split_or_empty_etcd_is_refused() {
    type Case = (fn(&mut Simulation), &'static str, &'static str);
    let cases: [Case; 7] = [
        (|sim| sim.daemons[0].own_node = Some(0), "backup: s", "driftlog etcd restore"),
        (
            |sim| sim.edit_config(0, "machine: {type: init}", ApplyMode::NoReboot),
            "backup: s",
            "machine.type: init",
        ),
        (|_| {}, "backup: home-abc123-etcd-20260101T000000000Z.snapshot", "home-abc123"),
        (|_| {}, "backup: s, lostNodes: [cp-3]", "cp-3"),
        (|sim| sim.model.nodes[2].faults.push(Fault::Unreachable), "backup: s", "cp-3"),
        (
            |sim| {
                sim.wait(3);
                sim.model.nodes[2].faults.push(Fault::Unreachable);
            },
            "backup: s",
            "cp-3",
        ),
        (
            |sim| {
                sim.distort(|seen| {
                    let gone = Member {
                        id: NodeId("gone".into()),
                        name: "cp-9".into(),
                        address: "nowhere".into(),
                        is_control_plane: true,
                    };
                    seen.talos.iter_mut().flatten().for_each(|talos| talos.members = vec![gone.clone()]);
                })
            },
            "backup: s",
            "cp-9",
        ),
    ];
    for (before, more, data) in cases {
        let mut sim = cluster(3, 0, "paused: false");
        before(&mut sim);
        sim.wait(3);
        sim.restore(more);
        sim.assert_refused(refusal_naming(data));
        assert!(sim.steps().is_empty());
    }
    for backup in [
        format!("home-{:.6}-etcd-2026.snapshot", sha256_hex("ours")),
        "my-weekly-etcd-2026.db".into(),
        "my-abc-etcd-2026.db".into(),
    ] {
        let mut sim = cluster(1, 2, "paused: false");
        sim.model.nodes[2].faults.push(Fault::Unreachable);
        sim.restore(&format!("backup: {backup}"));
        sim.run_until("the restore", |sim| sim.model.care.restores == 1);
    }
}

#[test]
fn a_restore_stops_at_a_bad_snapshot_or_a_member_that_keeps_its_data() {
    type Case = (fn(&mut Simulation), Step, usize);
    let cases: [Case; 3] = [
        (
            |sim| {
                sim.intercept(|task| {
                    (step_of(task)? == Step::CheckSnapshot).then(|| Report::Refused("cut".into()))
                })
            },
            Step::CheckSnapshot,
            0,
        ),
        (
            |sim| {
                sim.distort(|seen| {
                    _ = machine(seen, "cp-1").map(|machine| machine.etcd_service = "Running".into())
                })
            },
            Step::AwaitEmpty,
            3,
        ),
        (
            |sim| {
                sim.intercept(|task| (step_of(task)? == Step::Recover).then(|| Report::Done("sent".into())));
                sim.until(started(Step::Recover));
                sim.distort(|seen| {
                    _ = machine(seen, "cp-1").map(|machine| machine.etcd_service = "Failed".into())
                });
            },
            Step::Recover,
            1,
        ),
    ];
    for (flaw, refused, wipes) in cases {
        let mut sim = quiet(1, 0, "paused: false");
        sim.restore("backup: s");
        flaw(&mut sim);
        sim.assert_stops("StepRefused");
        let stops = sim.count(event!(HumanInterventionRequired { problem: Problem::StepRefused { step, .. } } if *step == refused));
        assert!(
            stops > 0 && sim.count(started(Step::Wipe)) == wipes && sim.model.care.restores == 0,
            "{}",
            sim.history()
        );
    }
}

#[test]
fn a_restore_that_another_overtakes_ends_for_good() {
    let mut sim = quiet(1, 0, "paused: false");
    sim.model.nodes[0].faults.push(Fault::NotReady);
    sim.restore("backup: s");
    sim.until(started(Step::Verify));
    sim.ask_as("again", "EtcdMaintenance", "operation: restore, source: {path: b}, confirm: home, backup: t");
    sim.wait(90);
    assert_eq!((sim.phase("asked"), sim.model.care.restores), (Phase::Cancelled, 2));
}

#[test]
fn a_member_that_votes_leaves_by_itself_whatever_its_name_and_its_nodes_health() {
    let cases: [fn(&mut Simulation); 2] = [
        |sim| (sim.model.nodes[2].reboots, sim.model.nodes[2].faults) = (1, vec![Fault::NotReady]),
        |sim| {
            sim.distort(|seen| {
                let machines = seen.machines.values_mut().flat_map(|sample| &mut sample.result);
                let members = machines
                    .flat_map(|machine| machine.etcd.iter_mut().flatten())
                    .flat_map(|etcd| &mut etcd.members);
                members.for_each(|member| member.name = format!("host-{}", member.id));
            })
        },
    ];
    for before in cases {
        let mut sim = quiet(3, 0, "paused: false");
        before(&mut sim);
        sim.wait(5);
        sim.ask("NodeOperation", "operation: decommission, targetNodes: [cp-3]");
        sim.until_sent(Step::LeaveEtcd);
        sim.assert_converges();
        assert!(sim.daemons[0].started.iter().any(leaves_etcd));
        assert!(sim.model.nodes[2].life.has_left && sim.records("StepFailed").is_empty());
    }
}

#[test]
fn an_old_look_at_a_peer_does_not_prove_that_a_member_has_left() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.ask("NodeOperation", "operation: decommission, targetNodes: [cp-3]");
    sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::LeaveEtcd);
    sim.until_sent(Step::LeaveEtcd);
    sim.distort(|seen| outdate(seen, "cp-2"));
    sim.daemons[0].is_mute = |_| false;
    sim.wait(5);
    assert!(sim.model.nodes[2].life.has_left && sim.steps_of("cp-3").ends_with("leaveEtcd"));
}

#[test]
fn a_control_plane_that_may_have_left_etcd_does_not_go_back_into_service() {
    let mut sim = quiet(3, 0, "paused: false");
    sim.intercept(|task| (step_of(task)? == Step::LeaveEtcd).then(|| Report::Failed("timed out".into())));
    sim.ask("NodeOperation", "operation: decommission, targetNodes: [cp-3]");
    sim.assert_stops("RetriesExhausted");
    assert!(sim.model.nodes[2].registered.cordoned);
}

#[test]
fn a_control_plane_that_is_uncordoned_after_it_has_left_waits_for_a_persons_drain() {
    for wipes in [false, true] {
        let mut sim = quiet(3, 0, "paused: false");
        sim.ask(
            "NodeOperation",
            &format!("operation: decommission, targetNodes: [cp-3], performWipe: {wipes}"),
        );
        sim.daemons[0].is_mute = |task| step_of(task) == Some(Step::LeaveEtcd);
        sim.until_sent(Step::LeaveEtcd);
        let node = &mut sim.model.nodes[2];
        (node.registered.cordoned, node.unmeddled_ticks) = (false, 0);
        sim.wait(1);
        sim.daemons[0].is_mute = |_| false;
        sim.assert_stops("StepRefused");
        let asks_for_a_drain = event!(HumanInterventionRequired {
            problem: Problem::StepRefused { step: Step::Shutdown | Step::Reset, .. }
        });
        assert!(sim.count(asks_for_a_drain) > 0 && !sim.model.nodes[2].life.is_outside);

        let registered = &mut sim.model.nodes[2].registered;
        (registered.cordoned, registered.recordoned) = (true, true);
        sim.wait(1);
        sim.order(Order::Retry);
        sim.assert_converges();
        assert!(sim.model.nodes[2].life.is_deleted);
    }
}
