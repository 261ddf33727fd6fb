//! One seeded run of one day-2 operation, which must do its work exactly once.

use crate::prelude::*;
use fastrand::Rng;

use super::{Fault, Simulation, asked, declaration, for_each_seed, model::Model, node::Node};

const NAME: &str = "asked";

type Case = (&'static str, &'static str, fn(&mut Model), fn(&Model) -> bool);

fn has_marker_once(node: &Node) -> bool {
    node.configs.live.active.to_yaml().matches("marker").count() == 1
}

/// A kind, its spec, the state of the cluster before, and what must be true after. Node 3 is worker-1.
const CASES: [Case; 15] = [
    (
        "NodeOperation",
        "operation: reboot, targetNodes: [cp-1, worker-1, worker-2]",
        |_| (),
        |model| model.reboot_order == [0, 3, 4],
    ),
    (
        "NodeOperation",
        "operation: rollback, targetNodes: [cp-2, worker-1]",
        |_| (),
        |model| [1, 3].iter().all(|index| model.nodes[*index].build.talos.to_string() == "v1.13.1"),
    ),
    (
        "NodeOperation",
        "operation: decommission, targetNodes: [cp-1, worker-1]",
        |_| (),
        |model| {
            [0, 3]
                .iter()
                .all(|index| model.nodes[*index].life.is_deleted && !model.nodes[*index].life.was_wiped)
        },
    ),
    (
        "NodeOperation",
        "operation: decommission, targetNodes: [worker-2], performWipe: true",
        |_| (),
        |model| model.nodes[4].life.is_deleted && model.nodes[4].life.was_wiped,
    ),
    (
        "NodeOperation",
        "operation: decommission, targetNodes: [cp-3]",
        |model| model.nodes[2].faults.push(Fault::Unreachable),
        |model| model.nodes[2].life.is_deleted && model.members().count() == 2,
    ),
    (
        "NodeOperation",
        "operation: scale-up, targetNodeIP: 192.0.2.9, nodeRole: worker, insecure: true",
        Model::add_newcomer,
        |model| model.nodes[5].answers() && model.nodes[5].build.talos.to_string() == "v1.13.8",
    ),
    (
        "NodeMaintenance",
        "operation: drain, targetNodes: [worker-1]",
        |_| (),
        |model| model.nodes[3].drained && model.reboot_order.is_empty(),
    ),
    (
        "NodeMaintenance",
        "operation: patch, patch: {path: p}",
        |_| (),
        |model| model.nodes.iter().all(has_marker_once),
    ),
    (
        "EtcdMaintenance",
        "operation: defrag",
        |_| (),
        |model| {
            model.members().all(|index| model.care.defrag_order.contains(&index))
                && model.care.defrag_order.last() == Some(&model.leader)
        },
    ),
    (
        "EtcdMaintenance",
        "operation: backup, destination: {path: b}",
        |_| (),
        |model| model.care.backups.len() == 1,
    ),
    (
        "EtcdMaintenance",
        "operation: restore, source: {path: b}, backup: s, confirm: home",
        |model| (0..2).for_each(|index| model.nodes[index].faults.push(Fault::EtcdDown)),
        |model| model.care.restores == 1 && model.api_is_up(),
    ),
    ("MachineConfigBackup", "destination: {path: b}", |_| (), |model| model.care.backups.len() == 1),
    (
        "MachineConfigRestore",
        "source: {path: b}, backup: c",
        |_| (),
        |model| has_marker_once(&model.nodes[3]) && !has_marker_once(&model.nodes[4]),
    ),
    ("PKIRotation", "credentials: [talosconfig]", |_| (), |model| model.care.renewals > 0),
    (
        "MaintenanceBundle",
        "operations: [{etcdMaintenance: {operation: backup, destination: {path: b}}}, {nodeOperation: {operation: reboot, targetNodes: [worker-1]}}, {nodeOperation: {operation: reboot, targetNodes: [worker-1, cp-2]}}]",
        |_| (),
        |model| model.care.backups.len() == 1 && model.reboot_order == [3, 1, 3],
    ),
];

fn start(seed: u64) -> Simulation {
    let mut sim = Simulation::new(3, 2, "1.13.8", "talosVersion: 1.13.8, drift: {config: ignore}");
    sim.rng = Rng::with_seed(seed);
    sim.model.leader = sim.rng.usize(..3);
    sim.model.care.declare("");
    sim.model.nodes[..3].iter_mut().for_each(|node| node.run_pods(&[Component::ApiServer]));
    sim.daemons[0].crash_rate = sim.rng.choice([100, 20, 2]).unwrap();
    for node in &mut sim.model.nodes {
        node.previous = Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() });
        node.faults
            .extend(sim.rng.choice([None, None, Some(Fault::ReplyLost), Some(Fault::SlowBoot)]).flatten());
    }
    sim
}

fn play(sim: &mut Simulation, seed: u64) {
    let (kind, spec, before, is_done) = CASES[seed as usize % CASES.len()];
    sim.come_to_rest();
    before(&mut sim.model);
    sim.wait(3);
    let document = asked(NAME, kind, spec);
    sim.model.note_request(spec);
    let renews = if kind == "PKIRotation" { ", renewCredentials: [talosconfig]" } else { "" };
    sim.daemons[0].declaration =
        Some(declaration(&format!("talosVersion: 1.13.8, drift: {{config: ignore}}{renews}"), &document));

    let seconds = sim.rng.u64(0..12);
    sim.wait(seconds);
    let trouble = sim.rng.u8(..4);
    match trouble {
        0 => sim.for_a_while(|model, out| model.api_outage = out),
        1 => {
            sim.order(Order::Pause);
            sim.wait(seconds);
            sim.order(Order::Resume);
        }
        _ => {}
    }
    let is_drain = spec.contains("drain");
    for round in 0.. {
        let phase = |sim: &Simulation| sim.status().operations.get(NAME).map(|operation| operation.phase);
        let is_held = |sim: &Simulation| {
            sim.daemons[0].decision.holds.iter().any(|hold| matches!(hold, Hold::Drained { .. }))
        };
        sim.run_until("it ends or stops", |sim| {
            matches!(phase(sim), Some(Phase::Succeeded | Phase::Failed)) || is_held(sim)
        });
        if phase(sim) != Some(Phase::Failed) {
            break;
        }
        // A rollback that was cut off asks for a person, who then has it sent without a crash. So does a
        // Kubernetes API that stays away after a control plane's reboot or new config, since that node may be the cause.
        let reason = sim.needs_person().unwrap_or_default();
        assert!(
            round < 4
                && (reason == "RollbackUnknown"
                    || (matches!(reason.as_str(), "NeverReady" | "DidNotComeUp") && trouble == 0)),
            "{reason}"
        );
        sim.daemons[0].crash_rate = 0;
        sim.order(Order::Retry);
    }
    sim.wait(20);
    assert!(is_done(&sim.model), "{kind} {spec} is called done");
    if is_drain {
        sim.order(Order::Cancel);
        sim.wait(20);
    }
    sim.check_that_nothing_is_left();
}

#[test]
fn every_day_two_operation_does_its_work_once_through_crashes_outages_and_pauses() {
    for_each_seed(80, start, play);
}
