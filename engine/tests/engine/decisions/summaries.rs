//! A cluster's state, headline and waits, and that they agree with its conditions.

use std::collections::BTreeSet;

use super::*;
use crate::simulation::{CLUSTER, Fault, eventful_log};

#[track_caller]
fn assert_agrees(status: &ClusterStatus) {
    use ClusterState::*;
    let Summary { state, headline, remedy, waits, .. } = &status.summary;
    let condition = |kind| status.condition(kind).unwrap();
    let holds = |kind| condition(kind).status == Truth::True;
    assert_eq!(*state == NeedsPerson, holds(HUMAN_INTERVENTION_REQUIRED), "{status:#?}");
    let source = match state {
        NeedsPerson => Some(HUMAN_INTERVENTION_REQUIRED),
        Rolling | Waiting | Unreachable | Overdue => Some("Progressing"),
        WaitsForPerson | Paused if status.holds.iter().any(|held| held.hold.to_string() == *headline) => {
            Some("Progressing")
        }
        Drifted => Some("Drifted"),
        NotReady | Unknown | Deleting => Some("Ready"),
        _ => None,
    };
    assert!(source.is_none_or(|kind| condition(kind).message.contains(headline)), "{status:#?}");
    assert!(*state != InSync || holds("Ready"), "{status:#?}");
    assert!(*state != Rolling || holds("Progressing"), "{status:#?}");
    assert!(remedy.is_some() || *state == Deleting || *state >= Rolling, "{status:#?}");
    for wait in waits {
        assert!(wait.since.is_some() && !wait.ends.is_empty() && !wait.remedy.is_empty(), "{wait:?}");
    }
}

#[test]
fn the_summary_and_the_conditions_agree_at_every_record() {
    let mut states = BTreeSet::new();
    for seed in 0..4 {
        let mut state = State::default();
        for record in eventful_log(seed) {
            state.apply(&record);
            for status in state.overview().clusters.values() {
                assert_agrees(status);
                states.insert(status.summary.state);
            }
        }
    }
    assert!(states.len() >= 6 && states.contains(&ClusterState::NeedsPerson), "{states:?}");
}

#[test]
fn a_blocked_drain_has_a_start_and_a_deadline_long_before_it_times_out() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.until_sent(Step::Drain);
    sim.wait(1);
    let status = sim.status();
    assert_agrees(&status);
    let started = sim.records("StepStarted").pop().unwrap().time;
    let [wait] = &status.summary.waits[..] else { panic!("{status:#?}") };
    assert_eq!((wait.since, wait.until), (Some(started), Some(started + sim.spec().rollout.drain_timeout)));

    sim.come_to_rest();
    let status = sim.status();
    assert_agrees(&status);
    assert_eq!(status.summary.held_operations, Vec::from_iter(status.operations.into_keys()));
}

#[test]
fn a_pause_is_a_wait_even_with_nothing_to_do_and_a_silent_cluster_is_unreachable() {
    let mut sim = quiet(1, 1, "talosVersion: 1.13.2");
    sim.order(Order::Pause);
    sim.wait(2);
    let (summary, ordered) = (sim.status().summary, sim.records("OrderGiven")[0].time);
    assert_eq!((summary.state, summary.waits[0].since), (ClusterState::Paused, Some(ordered)));

    sim.model.nodes.iter_mut().for_each(|node| node.faults.push(Fault::Unreachable));
    sim.run_until("unreachable", |sim| sim.status().summary.state == ClusterState::Unreachable);
    assert_agrees(&sim.status());
}

#[test]
fn a_node_that_an_override_holds_back_is_named() {
    let held_back =
        "talosVersion: 1.13.9, overrides: [{selector: {names: [worker-2]}, talosVersion: 1.13.2}]";
    let mut sim = cluster(1, 2, held_back);
    sim.assert_converges();
    let summary = sim.status().summary;
    assert!(summary.state == ClusterState::InSync && summary.notes.len() == 1, "{summary:?}");
    assert!(summary.notes[0].contains("worker-2") && !summary.notes[0].contains("worker-1"), "{summary:?}");
}

#[test]
fn of_two_holds_the_conditions_name_the_one_that_the_headline_names() {
    let mut sim = quiet(1, 1, "talosVersion: 1.13.2");
    sim.wait(2);
    let (state, report_only) = (&sim.daemons[0].state, Hold::ReportOnly { drift: DriftKind::MachineConfig });
    let closed = Hold::UncordonPending { node: "worker-1".into(), why: "no".into() };
    // The most urgent first.
    let ranked = [Hold::TalosUnreachable { why: "no".into() }, Hold::Cancelled, closed, report_only];
    for (place, urgent) in ranked.iter().enumerate() {
        for other in &ranked[place + 1..] {
            let mut decision = Decision::default();
            decision.holds = vec![other.clone(), urgent.clone()];
            let status = state.cluster_status(CLUSTER, Some(&decision)).unwrap();
            assert_eq!(status.summary.headline, urgent.to_string());
            assert_eq!(status.condition("Progressing").unwrap().reason, urgent.reason());
        }
    }
}

#[test]
fn a_wait_that_the_log_does_not_record_has_a_start_too() {
    let (mut sim, mut seen) = (workers(1), BTreeSet::new());
    while sim.records("OperationFinished").is_empty() {
        sim.tick();
        let Some(status) = sim.daemons[0].state.cluster_status(CLUSTER, Some(&sim.daemons[0].decision))
        else {
            continue;
        };
        assert_agrees(&status);
        seen.extend(status.summary.waits.into_iter().map(|wait| wait.reason));
    }
    assert!(seen.contains("Looking") && seen.contains("TakingLease"), "{seen:?}");
}

#[test]
fn a_pause_hides_neither_a_node_in_flight_nor_that_resuming_ends_a_cancel() {
    let mut sim = workers(2);
    sim.run_until("a node begins", |sim| !sim.records("NodeStarted").is_empty());
    sim.order(Order::Pause);
    let is_noted = |sim: &Simulation, text| sim.status().summary.notes.iter().any(|note| note.contains(text));
    assert!(is_noted(&sim, "is not over yet") && !is_noted(&sim, "cancel"));
    sim.order(Order::Cancel);
    sim.run_until("cancelled", |sim| !sim.records("OperationFinished").is_empty());
    assert!(is_noted(&sim, "ends the cancel") && !is_noted(&sim, "is not over yet"));
    sim.order(Order::Resume);
    assert!(sim.status().summary.notes.is_empty());
}

#[test]
fn a_roll_that_goes_on_past_a_dead_worker_is_not_called_held() {
    let spec = "talosVersion: 1.13.2";
    // In the second cluster, the worker has never answered.
    for mut sim in [quiet(3, 2, spec), cluster(3, 2, spec)] {
        sim.model.nodes[4].faults.push(Fault::Unreachable);
        sim.wait(5);
        sim.spec().talos_version = "1.13.9".parse().ok();
        sim.until_sent(Step::Drain);
        sim.assert_holds(hold!(NodeDown { node } if node == "worker-2"));
        let status = sim.status();
        assert_agrees(&status);
        assert_eq!((status.summary.state, status.summary.held_operations.len()), (ClusterState::Rolling, 0));

        // Once the control planes are done, the dead worker has spent the budget.
        sim.run_until("the roll waits", |sim| sim.has_hold(hold!(BudgetSpent)));
        let status = sim.status();
        assert_agrees(&status);
        assert!(status.summary.state != ClusterState::Rolling, "{status:#?}");
        assert_eq!(status.summary.held_operations.len(), 1, "{status:#?}");
    }
}
