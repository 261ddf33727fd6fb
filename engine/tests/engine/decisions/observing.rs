//! What is recorded of nodes: who they are, how they are, and who changed them.

use driftlog_engine::spec::DriftMode;

use crate::prelude::*;

use super::{UPGRADE, cluster, kubernetes, machine, quiet};
use crate::simulation::{AT_BOOT, Fault, NETWORK, Power, Simulation};

fn using<const MEMORY: u8, const DISK: u8>(seen: &mut Readings) {
    if let Some(machine) = machine(seen, "worker-1") {
        machine.vitals = Some(Vitals {
            memory_percent: Some(MEMORY),
            disk_percent: Some(DISK),
            failing_services: vec!["etcd".into()],
        });
    }
}

impl Simulation {
    /// worker-1 has just this concern, whose text names the given data, or has none.
    #[track_caller]
    fn assert_concern(&self, wanted: Option<(Concern, &str)>) {
        let shown = &self.status().nodes["worker-1"].concerns;
        assert_eq!(shown.len(), usize::from(wanted.is_some()), "{shown:?}");
        let Some((concern, data)) = wanted else { return };
        let last = &self.records("NodeConcernsChanged").pop().unwrap().event;
        assert!(
            event!(NodeConcernsChanged { concerns } if concerns[&concern].contains(data))(last),
            "{last:?}"
        );
    }

    fn outside(&self) -> usize {
        self.daemons[0].log.iter().filter(|record| record.event.is_outside()).count()
    }

    fn health(&self, node: &str) -> Health {
        self.status().nodes[node].health
    }
}

#[test]
fn a_concern_is_raised_at_once_and_dropped_with_a_margin_and_after_a_time() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.spec().health.recover_after = Span::seconds(10);
    type Case = (fn(&mut Readings), u64, Option<(Concern, &'static str)>);
    let cases: [Case; 8] = [
        (using::<94, 89>, 2, None),
        (using::<95, 89>, 2, Some((Concern::Memory, "95%"))),
        (using::<50, 50>, 2, Some((Concern::Memory, "95%"))),
        (using::<90, 50>, 12, Some((Concern::Memory, "95%"))),
        (using::<89, 90>, 2, Some((Concern::Disk, "90%"))),
        (using::<0, 84>, 12, None),
        (
            |seen| {
                _ = machine(seen, "worker-1").map(|machine| {
                    machine.vitals =
                        Some(Vitals { failing_services: vec!["cri".into()], ..Vitals::default() })
                })
            },
            2,
            Some((Concern::Services, "cri")),
        ),
        (using::<0, 0>, 12, None),
    ];
    for (distort, seconds, concern) in cases {
        sim.distort(distort);
        sim.wait(seconds);
        sim.assert_concern(concern);
    }
    sim.model.nodes[1].registered.pressures.push(Concern::Disk);
    sim.wait(2);
    sim.assert_concern(Some((Concern::Disk, "kubelet")));
    assert_eq!(sim.records("NodeConcernsChanged").len(), 6);
}

#[test]
fn a_degraded_node_holds_an_upgrade_but_not_its_own_reboot() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.distort(using::<99, 0>);
    sim.ask("NodeOperation", "operation: reboot, targetNodes: [worker-1]");
    sim.assert_converges();
    sim.spec().talos_version = "1.13.9".parse().ok();
    sim.wait(8);
    sim.assert_holds(hold!(NodeDegraded));
    assert_eq!(sim.begun(), ["worker-1"]);
    sim.distort(using::<0, 0>);
    sim.assert_converges();
}

#[test]
fn a_node_that_flaps_cannot_flood_the_log_and_is_never_called_ready_too_soon() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.spec().health.recover_after = Span::seconds(30);
    for _ in 0..10 {
        sim.model.nodes[1].faults.clear();
        sim.wait(2);
        sim.model.nodes[1].faults.push(Fault::Unreachable);
        sim.wait(2);
        assert_eq!(sim.health("worker-1"), Health::Unreachable);
    }
    assert_eq!(sim.records("NodeHealthChanged").len(), 2 + 5);
    sim.model.nodes[1].faults.clear();
    sim.wait(31);
    assert_eq!(sim.health("worker-1"), Health::Ready);
}

#[test]
fn a_node_that_stays_away_needs_a_person_until_its_node_is_deleted() {
    let mut sim = quiet(1, 1, "paused: false");
    sim.spec().health.unreachable_after = Span::seconds(20);
    sim.model.nodes[1].faults.push(Fault::Unreachable);
    sim.assert_refused(hold!(NodeDown));
    sim.wait(14);
    assert!(sim.has_hold(hold!(NodeGone)) && sim.verdict() == Verdict::Stuck);
    sim.model.nodes[1].life.is_deleted = true;
    sim.assert_converges();
    assert_eq!(sim.status().decommissioned, ["worker-1"]);
}

#[test]
fn each_reason_not_to_be_ready_is_given() {
    type Case = (fn(&mut Readings), IsEvent);
    let not_ready: IsEvent = event!(NodeHealthChanged { health: Health::NotReady });
    let cases: [Case; 6] = [
        (|seen| _ = kubernetes(seen).map(|found| found.nodes.remove("worker-1")), not_ready),
        (
            |seen| _ = kubernetes(seen).map(|found| found.nodes.get_mut("worker-1").unwrap().ready = false),
            not_ready,
        ),
        (
            |seen| _ = kubernetes(seen).map(|found| found.nodes.get_mut("worker-1").unwrap().boot_id.clear()),
            not_ready,
        ),
        (
            |seen| {
                _ = machine(seen, "worker-1")
                    .map(|machine| (machine.ready, machine.unmet) = (false, vec!["time".into()]))
            },
            event!(NodeHealthChanged { health: Health::NotReady, why } if why.contains("time")),
        ),
        (
            |seen| _ = machine(seen, "worker-1").map(|machine| machine.id = NodeId("id-new".into())),
            event!(NodeRemoved),
        ),
        (
            |seen| {
                seen.machines.values_mut().for_each(|sample| {
                    sample.result = Err(Outage::Credentials(std::io::Error::other("expired").into()))
                })
            },
            event!(NodeHealthChanged { health: Health::Unknown, why } if why.contains("expired")),
        ),
    ];
    let mut events = Vec::new();
    for (number, (distort, is_wanted)) in cases.into_iter().enumerate() {
        let mut sim = quiet(1, 1, "paused: false");
        sim.distort(distort);
        sim.wait(3);
        assert_eq!(sim.count(on("worker-1", is_wanted)), 1, "{}", sim.history());
        assert_eq!(sim.has_hold(hold!(Credentials)), number == 5);
        let event = sim.daemons[0].log.iter().map(|record| record.event.clone()).find(is_wanted);
        assert!(!events.contains(&event), "two causes are given the same reason: {event:?}");
        events.push(event);
    }
}

#[test]
fn a_machine_is_followed_to_a_new_address_and_name_but_a_booting_name_counts_for_nothing() {
    let mut sim = quiet(1, 1, "paused: false");
    for unsettled in [
        |seen: &mut Readings| {
            _ = machine(seen, "worker-1")
                .map(|machine| (machine.name, machine.stage) = ("talos-abc".into(), MachineStage::Booting))
        },
        |seen: &mut Readings| {
            _ = machine(seen, "worker-1")
                .map(|machine| (machine.name, machine.ready) = ("talos-abc".into(), false))
        },
    ] {
        sim.distort(unsettled);
        sim.wait(2);
        assert_eq!(sim.outside(), 0);
    }
    sim.distort(|seen| _ = machine(seen, "worker-1").map(|machine| machine.name = "db-1".into()));
    sim.wait(2);
    // The Node that it left behind is no second machine.
    assert_eq!(
        (Vec::from_iter(sim.status().nodes.into_keys()), sim.outside()),
        (vec!["cp-1".into(), "db-1".to_owned()], 1)
    );
    sim.distort(|_| {});
    sim.wait(2);
    sim.model.nodes[1].registered.address = Some("moved".into());
    sim.assert_converges();
    assert_eq!((sim.status().nodes["worker-1"].address.as_deref(), sim.outside()), (Some("moved"), 3));
}

#[test]
fn discovery_finds_only_the_machines_that_kubernetes_does_not_name() {
    let mut sim = cluster(1, 2, "paused: false");
    sim.model.nodes[2].life.is_deleted = true;
    sim.distort(|seen| {
        let member = |name: &str, address: &str| Member {
            id: NodeId(format!("id-{name}")),
            name: name.into(),
            address: address.into(),
            is_control_plane: false,
        };
        seen.talos.iter_mut().flatten().for_each(|talos| {
            talos.members = vec![member("cp-1", "virtual"), member("worker-2", "worker-2.address")]
        });
    });
    sim.wait(3);
    assert!(sim.daemons[0].decision.machines.keys().eq([
        "cp-1.address",
        "worker-1.address",
        "worker-2.address"
    ]));
    assert_eq!(
        (sim.health("worker-2"), &sim.daemons[0].decision.control_planes),
        (Health::NotReady, &vec!["cp-1.address".to_owned()])
    );
}

#[test]
fn its_own_work_is_never_taken_for_someone_elses() {
    let mut sim = quiet(1, 1, "drift: {config: correct}, machineConfig: {coalesce: 0s}");
    let known = sim.daemons[0].log.len();
    (sim.spec().talos_version, sim.spec().kubernetes_version) =
        ("1.13.9".parse().ok(), "1.34.1".parse().ok());
    sim.assert_converges();
    for fields in [NETWORK, "", AT_BOOT] {
        sim.model.care.declare(fields);
        sim.wait(1);
        sim.assert_converges();
    }
    sim.model.nodes[1].faults = vec![Fault::CutOff, Fault::Fallback];
    sim.model.care.declare("env: {GODEBUG: x}, network: {nameservers: [192.0.2.53]}");
    sim.wait(60);
    sim.model.care.declare(AT_BOOT);
    sim.spec().talos_version = "1.13.10".parse().ok();
    sim.order(Order::Retry);
    sim.wait(40);
    sim.assert_stops("FellBack");
    assert_eq!(sim.outside(), 0, "{}", sim.history());
    let changes = |record: &&Record| matches!(&record.event, Event::ConfigObserved { changes, .. } if !changes.is_empty());
    assert!(
        sim.daemons[0].log[known..].iter().filter(changes).all(|record| record.cause.is_some()),
        "{}",
        sim.history()
    );
    let boots = sim.records("NodeObserved").into_iter().filter(|record| record.cause.is_some()).count();
    assert!(boots >= sim.model.reboot_order.len() + 5, "{}", sim.history());
}

#[test]
fn what_people_do_to_a_node_is_recorded_as_theirs_even_after_driftlogs_own_work() {
    let mut sim = cluster(1, 1, &format!("{UPGRADE}, kubernetesVersion: 1.34.1"));
    sim.model.care.declare("");
    sim.assert_converges();
    (sim.spec().drift.versions, sim.spec().drift.config) = (DriftMode::Ignore, DriftMode::Ignore);
    type Deed = (fn(&mut Simulation), usize);
    let deeds: [Deed; 6] = [
        (|sim| sim.model.nodes[1].power = Power::Leaving { until: 0 }, 1),
        (|sim| sim.model.nodes[1].boot_into("1.13.2", 0), 1),
        (|sim| sim.edit_config(1, "machine: {nodeLabels: {a: b}}", ApplyMode::NoReboot), 1),
        (|sim| sim.edit_config(1, "machine: {nodeLabels: {a: c}}", ApplyMode::Staged), 1),
        (|sim| sim.model.nodes[1].registered.kubelet = "1.34.0".parse().ok(), 1),
        (|sim| sim.model.nodes[1].build.schematic = Some("a".repeat(64)), 1),
    ];
    for (number, (deed, records)) in deeds.into_iter().enumerate() {
        let before = sim.outside();
        deed(&mut sim);
        sim.wait(8);
        assert_eq!(sim.outside() - before, records, "deed {number}: {}", sim.history());
    }
}

#[test]
fn credentials_that_lead_elsewhere_stop_everything() {
    type Case = (&'static str, fn(&mut Readings), Option<&'static str>);
    let unchanged = |_: &mut Readings| {};
    let at_first: [Case; 5] = [
        ("identity: {talos: ours, kubernetes: ours}", unchanged, None),
        ("identity: {talos: theirs, kubernetes: ours}", unchanged, Some("Talos")),
        ("identity: {talos: '', kubernetes: theirs}", unchanged, Some("Kubernetes")),
        (
            "paused: false",
            |seen| {
                _ = kubernetes(seen)
                    .map(|found| found.nodes.values_mut().for_each(|node| node.boot_id.clear()))
            },
            Some("Kubernetes"),
        ),
        ("paused: false", anonymous, None),
    ];
    for (spec, distort, wrong) in at_first {
        let mut sim = cluster(1, 1, &format!("{UPGRADE}, {spec}"));
        sim.distort(distort);
        match wrong {
            Some(wrong) => sim.assert_refused(hold!(WrongCluster { api } if api == wrong)),
            None => sim.assert_converges(),
        }
    }
    let later: [Case; 4] = [
        ("", |seen| _ = kubernetes(seen).map(|found| found.cluster_id = "theirs".into()), Some("Kubernetes")),
        (
            "",
            |seen| _ = machine(seen, "worker-1").map(|machine| machine.cluster_id = "theirs".into()),
            Some("Talos"),
        ),
        ("", anonymous, None),
        (
            "",
            |seen| {
                anonymous(seen);
                seen.machines
                    .values_mut()
                    .flat_map(|sample| &mut sample.result)
                    .for_each(|machine| machine.id.0 = format!("other-{}", machine.name));
            },
            Some("Talos"),
        ),
    ];
    for (_, distort, wrong) in later {
        let mut sim = quiet(1, 1, "paused: false");
        sim.distort(distort);
        sim.spec().talos_version = "1.13.9".parse().ok();
        match wrong {
            Some(wrong) => sim.assert_refused(hold!(WrongCluster { api } if api == wrong)),
            None => sim.assert_converges(),
        }
        assert_eq!(sim.daemons[0].decision.has_seen_all, wrong.is_none());
    }
}

fn anonymous(seen: &mut Readings) {
    seen.talos.iter_mut().flatten().for_each(|talos| talos.cluster_id.clear());
    seen.machines
        .values_mut()
        .flat_map(|sample| &mut sample.result)
        .for_each(|machine| machine.cluster_id.clear());
}

#[test]
fn a_signal_follows_the_nodes_that_differ_and_names_what_caused_it() {
    let mut sim = quiet(1, 2, "talosVersion: 1.13.2, drift: {versions: report}");
    for (index, talos, remaining) in [
        (2, "1.13.1", "worker-2"),
        (1, "1.13.1", "worker-1 worker-2"),
        (1, "1.13.0", "worker-1 worker-2"),
        (1, "1.13.2", "worker-2"),
        (0, "1.13.1", "cp-1 worker-2"),
        (2, "1.13.2", "cp-1"),
    ] {
        sim.model.nodes[index].build.talos = talos.parse().unwrap();
        sim.wait(2);
        let signal = sim.status().signals.into_values().next().unwrap();
        assert_eq!(signal.remaining.join(" "), remaining);
        assert!(talos == "1.13.2" || signal.nodes.iter().any(|drift| drift.observed[1..] == *talos));
        let last =
            sim.daemons[0].log.iter().rfind(|record| record.event.kind().starts_with("Drift")).unwrap();
        assert_eq!(last.cause, sim.records("NodeObserved").last().map(|record| record.seq));
    }
    assert!(sim.status().signals.keys().all(|name| name.starts_with("home-talos-")));
    sim.assert_refused(hold!(ReportOnly));
}
