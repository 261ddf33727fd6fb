//! Node health and the roster.

use driftlog_lab::Fault;
use serde_json::{Value, json};

use crate::rig::{Rig, condition, eventually};

impl Rig {
    async fn condition_once(&self, kind: &str, truth: &str) -> Value {
        condition(
            &self
                .status_once(&format!("{kind} is {truth}"), |status| {
                    condition(status, kind)["status"] == truth
                })
                .await,
            kind,
        )
        .clone()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_degraded_node_shows_in_the_conditions_and_holds_a_roll_until_it_is_well_below_the_threshold() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    rig.declare(json!({"health": {"interval": "100ms", "recoverAfter": "0s", "diskPercent": 80}}));
    let _daemon = rig.daemon();
    rig.condition_once("NodeHealthSummary", "True").await;
    rig.lab.set_usage("worker-1", 97, 81).unwrap();
    assert!(
        rig.condition_once("DiskPressure", "True").await["message"].as_str().unwrap().contains("worker-1")
    );
    rig.condition_once("CapacitySaturation", "True").await;
    rig.declare(json!({"talosVersion": "v1.12.7"}));
    assert_eq!(rig.held("NodeDegraded").await["node"], "worker-1");

    rig.lab.set_usage("worker-1", 30, 77).unwrap();
    rig.condition_once("CapacitySaturation", "False").await;
    let status = rig
        .status_once("within the margin", |status| condition(status, "DiskPressure")["status"] == "True")
        .await;
    assert_eq!((&status["nodes"]["worker-1"]["state"], rig.installs()), (&json!("degraded"), 0));
    rig.lab.set_usage("worker-1", 30, 70).unwrap();
    rig.in_sync_on("v1.12.7").await;

    rig.lab.set_node_condition("cp-1", "MemoryPressure", true).unwrap();
    assert!(
        rig.condition_once("CapacitySaturation", "True").await["message"]
            .as_str()
            .unwrap()
            .starts_with("cp-1")
    );
    rig.lab.set_service_health("worker-1", "kubelet", false).unwrap();
    rig.status_once("the service", |status| status["nodes"]["worker-1"]["state"] == "degraded").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flapping_node_cannot_flood_the_log_and_one_that_stays_away_needs_a_person() {
    let rig = Rig::start("controlPlanes: 1, workers: 2").await;
    rig.declare(json!({"health": {"interval": "100ms", "unreachableAfter": "2s"}}));
    let _daemon = rig.daemon();
    rig.condition_once("NodeInfrastructureReady", "True").await;
    for flap in 0..12 {
        let is_well = flap % 2 == 1;
        rig.lab.set_service_health("worker-1", "kubelet", is_well).unwrap();
        rig.lab.set_usage("cp-1", if is_well { 30 } else { 99 }, 30).unwrap();
        // A config edit is recorded at once, which shows that the daemon has looked.
        rig.edit_by_hand("worker-1", "no-reboot", &format!("machine: {{nodeLabels: {{flap: n{flap}}}}}"))
            .await;
        eventually("a look", async || (rig.records("ConfigObserved").await.len() > 3 + flap).then_some(()))
            .await;
    }
    assert_eq!(rig.records("NodeHealthChanged").await.len(), 3 + 5);
    // The worker's service is a concern only if it is read while the node counts as ready.
    assert!((1..=2).contains(&rig.records("NodeConcernsChanged").await.len()));

    rig.lab.add_fault("worker-2", Fault::Unreachable).unwrap();
    assert_eq!(rig.condition_once("HumanInterventionRequired", "True").await["reason"], "NodeGone");
    assert_eq!(rig.held("NodeGone").await["node"], "worker-2");
    assert_eq!(rig.condition_once("NodeHealthSummary", "False").await["reason"], "Unreachable");
    rig.lab.clear_fault("worker-2", Fault::Unreachable).unwrap();
    rig.condition_once("HumanInterventionRequired", "False").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn machines_are_followed_by_identity_and_an_endpoint_that_is_gone_is_named() {
    let rig = Rig::start("workers: 2").await;
    let _daemon = rig.daemon();
    rig.in_sync_on("v1.12.6").await;
    let before = rig.status_once("the roster", |_| true).await["nodes"].take();
    rig.lab.move_node("worker-1", [127, 0, 2, 77].into()).unwrap();
    rig.lab.replace_node("worker-2").unwrap();
    let after = rig
        .status_once("both", |status| {
            let nodes = &status["nodes"];
            nodes["worker-1"]["address"] == "127.0.2.77"
                && nodes["worker-2"]["id"] != before["worker-2"]["id"]
                && condition(status, "Ready")["status"] == "True"
        })
        .await;
    assert_eq!(
        (&after["nodes"]["worker-1"]["id"], &after["decommissioned"]),
        (&before["worker-1"]["id"], &json!([]))
    );
    assert_eq!(rig.records("NodeRemoved").await[0]["node"], before["worker-2"]["id"]);

    rig.short("node decommission cp-3").await.exits(0);
    rig.condition_once("NodeInfrastructureReady", "False").await;
    assert!(rig.records("AccessObserved").await.pop().unwrap()["access"]["staleEndpoints"][0].is_string());
}
