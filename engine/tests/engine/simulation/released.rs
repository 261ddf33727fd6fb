//! Operations that driftlog 0.1.0 left in the middle are finished by this build.

use driftlog_engine::spec::Declaration;

use crate::prelude::*;
use driftlog_store::{Chain, Log};

use super::{AT_BOOT, Simulation, daemon::CLUSTER};

const FIXTURE: &[u8] = include_bytes!("../../../../tests/fixtures/logs/format-1-operations/log.tar.gz");

fn released_records() -> Vec<Record> {
    let dir = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(FIXTURE)).unpack(&dir).unwrap();
    let log = Log::open_existing(&dir.path().join("log"), Time::UNIX_EPOCH).unwrap();
    Chain::new(log.reader().lines_after(0), None).map(Result::unwrap).collect()
}

/// The model as the old daemon left it, and a new daemon with that one's records.
fn taken_over(records: &[Record], case: &str) -> Simulation {
    let mut sim = Simulation::new(3, 2, "1.13.2", "paused: false");
    for node in &mut sim.model.nodes {
        node.previous = Some(Build { talos: "1.13.1".parse().unwrap(), ..node.build.clone() });
        node.run_pods(&[Component::Proxy]);
        if node.role == Role::ControlPlane {
            node.run_pods(&[Component::ApiServer, Component::ControllerManager, Component::Scheduler]);
        }
    }
    sim.model.care.declare(if case == "sync" { AT_BOOT } else { "" });
    if case == "scale-up" {
        sim.model.add_newcomer();
    }
    let (mut declaration, mut plans) = (Declaration::default(), &Vec::new());
    for record in records.iter().filter(|record| record.cluster == Some(format!("{case}/{CLUSTER}"))) {
        match &record.event {
            Event::ClusterDeclared { spec, .. } => declaration.spec = (**spec).clone(),
            Event::OperationCreated { operation, request, by: Some(_), .. } => {
                sim.model.note_request(&serde_json::to_string(request).unwrap());
                declaration.operations.insert(operation.clone(), (**request).clone());
            }
            Event::OperationPlanned { nodes, .. } => plans = nodes,
            Event::StepSucceeded { node, step, .. } => plans
                .iter()
                .filter(|plan| plan.node == *node)
                .for_each(|plan| repeat_effect(&mut sim, plan, *step)),
            _ => {}
        }
        sim.model.tick = record.time.timestamp_millis() as u64 / 250;
        sim.daemons[0].inherit(Record { cluster: Some(CLUSTER.into()), ..record.clone() });
    }
    sim.daemons[0].declaration = Some(declaration);
    sim
}

fn repeat_effect(sim: &mut Simulation, plan: &NodePlan, step: Step) {
    sim.model.care.is_checked |= step == Step::CheckSnapshot;
    let Some(node) = sim.model.nodes.iter_mut().find(|node| node.name == plan.name) else {
        return;
    };
    match step {
        Step::Pull => node.pulled.extend(plan.install.iter().map(|install| install.image.clone())),
        Step::Patch => {
            let live = config::Config::clone(&node.configs.live.active);
            let pinned = plan.images.iter().fold(live, |config, (of, image)| config.with_image(*of, image));
            node.configs.apply(&pinned, ApplyMode::NoReboot, 0);
        }
        Step::Cordon => (node.registered.cordoned, node.registered.cordon_is_ours) = (true, true),
        Step::Drain => node.drained = true,
        _ => {}
    }
}

#[test]
fn every_kind_of_operation_that_the_release_left_open_is_finished() {
    let records = released_records();
    for (case, reboots) in [
        ("talos", 5),
        ("kubernetes", 0),
        ("sync", 5),
        ("reboot", 2),
        ("rollback", 1),
        ("decommission", 0),
        ("wipe", 0),
        ("scale-up", 0),
        ("drain", 0),
        ("patch", 0),
        ("defrag", 0),
        ("backup", 0),
        ("restore", 3),
        ("config-backup", 0),
        ("config-restore", 0),
        ("renewal", 0),
        ("bundle", 1),
    ] {
        let mut sim = taken_over(&records, case);
        let (name, open) = sim.status().operations.pop_first().unwrap();
        assert_eq!(open.phase, Phase::Running, "{case}");
        if case == "drain" {
            sim.run_until("drained", |sim| sim.model.nodes[3].drained && sim.verdict() == Verdict::Stuck);
            sim.model.nodes[3].registered.cordoned = false;
        }
        sim.run_until(case, |sim| sim.status().operations[&name].finished.is_some());
        assert_eq!(sim.status().operations[&name].phase, Phase::Succeeded, "{case}");
        assert_eq!(sim.come_to_rest(), Verdict::InSync, "{case}");
        assert_eq!(sim.model.nodes.iter().map(|node| node.reboots).sum::<u32>(), reboots, "{case}");
        sim.check_that_nothing_is_left();
    }
}

/// A snapshot from an older fold would give another state than its log does.
#[test]
fn the_fold_changes_only_together_with_the_shape() {
    let (mut state, mut digest) = (State::default(), String::new());
    for record in released_records() {
        state.apply(&record);
        digest = sha256_hex(digest + &serde_json::to_string(&state).unwrap());
    }
    assert_eq!(
        (State::SHAPE, &digest[..16]),
        (15, "dfd708c8cd0ddcb2"),
        "raise State::SHAPE, then put both new values here"
    );
}

#[test]
fn a_hold_that_the_release_left_open_is_the_same_hold_now() {
    let mut sim = taken_over(&released_records(), "refused");
    let inherited = sim.daemons[0].log.len();
    assert_eq!(sim.come_to_rest(), Verdict::Stuck);
    assert!(matches!(sim.daemons[0].decision.holds[..], [Hold::Refused { .. }]));
    assert!(sim.daemons[0].log.len() < inherited + 10);
}
