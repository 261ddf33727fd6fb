//! The answers from which the page draws an operation, and a cluster's list of operations.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    memory_log::{MemoryLog, columns, items},
    prelude::{
        audit::{Error, Query},
        *,
    },
    simulation::eventful_log,
};

fn plan(name: &str, steps: &[&str]) -> Value {
    let build = json!({"talos": "v1.13.2", "schematic": null, "platform": "metal", "secureBoot": false});
    json!({"node": name, "name": name, "role": "worker", "goal": "", "from": build, "to": build, "steps": steps})
}

#[test]
fn an_operation_keeps_every_stage_and_attempt_after_it_is_deleted_and_its_name_is_used_again() {
    let mut log = MemoryLog::default();
    let spec = json!({"clusterRef": {"name": "home"}, "targetTalosVersion": "v1.13.9"});
    let request = json!({"request": {"kind": "UpgradePolicy", "spec": spec}, "by": "ann"});
    let start = |attempt: u32| json!({"node": "a", "step": "drain", "attempt": attempt, "bootId": "1"});
    log.add("ClusterDeclared", json!({"spec": {}, "by": "ann"}));
    let created = log.add("OperationCreated", request.clone());
    let nodes = [plan("a", &["drain", "reboot"]), plan("b", &["cordon", "drain", "install", "reboot"])];
    log.add("OperationPlanned", json!({"stage": "first", "withHooks": false, "nodes": nodes}));
    let began = log.add("NodeStarted", json!({"node": "a"}));
    log.add("StepStarted", start(1));
    log.add(
        "StepFailed",
        json!({"node": "a", "step": "drain", "failure": {"reason": "Failed", "why": "refused"}}),
    );
    log.add("StepStarted", start(2));
    log.add("StepStarted", start(3));

    let running = &log.operation("home", "roll", None)["stages"][0]["nodes"];
    assert_eq!(
        columns(running, &["/phase", "/attempts/2/result", "/ended"]),
        json!([["Running", "running", null], ["Pending", null, null]])
    );

    log.add("StepSucceeded", json!({"node": "a", "step": "drain", "evidence": "empty"}));
    log.add("StepSkipped", json!({"node": "a", "step": "reboot", "why": "needless"}));
    let ended = log.add("NodeFinished", json!({"node": "a"}));
    log.add(
        "OperationPlanned",
        json!({"stage": "second", "withHooks": false, "nodes": [plan("a", &["drain"])]}),
    );
    log.add("NodeStarted", json!({"node": "a"}));
    log.add("StepStarted", start(1));
    log.add("HumanInterventionRequired", json!({"node": "a", "problem": {"reason": "LostExtensions"}}));

    let stopped = &log.operation("home", "roll", None)["stages"][1]["nodes"];
    assert_eq!(columns(stopped, &["/phase", "/notes/0/category"]), json!([["Failed", "failure"]]));

    let finished = log.add("OperationFinished", json!({"outcome": "Cancelled"}));
    let deleted = log.add("OperationDeleted", json!({}));
    let again = log.add("OperationCreated", request);
    log.add("OperationAlreadyRan", json!({"outcome": "Succeeded", "ended": Time::UNIX_EPOCH}));

    let view = log.operation("home", "roll", Some(began));
    assert_eq!(columns(&view["uses"], &["/seq"]), json!([[created], [again]]));
    assert_eq!((&view["status"]["phase"], &view["deleted"]["seq"]), (&json!("Cancelled"), &json!(deleted)));
    let [first, second] = items(&view["stages"]) else { panic!("{view:#}") };
    assert_eq!(first["steps"], json!(["cordon", "drain", "install", "reboot"]));
    assert_eq!(
        columns(&first["nodes"], &["/name", "/phase", "/began/seq", "/ended/seq"]),
        json!([["a", "Succeeded", began, ended], ["b", "Superseded", null, null]])
    );
    assert_eq!(
        columns(
            &first["nodes"][0]["attempts"],
            &["/step", "/number", "/start/seq", "/end/seq", "/result", "/detail"]
        ),
        json!([
            ["drain", 1, 5, 6, "failed", "refused"],
            ["drain", 2, 7, 8, "interrupted", ""],
            ["drain", 3, 8, 9, "succeeded", "empty"],
            ["reboot", null, 10, 10, "skipped", "needless"],
        ])
    );
    assert_eq!(
        columns(&second["nodes"], &["/phase", "/attempts/0/result", "/ended/seq"]),
        json!([["Cancelled", "interrupted", finished]])
    );

    let newest = log.operation("home", "roll", None);
    assert_eq!((&newest["seq"], &newest["stages"]), (&json!(again), &json!([])));
    let list = log.ask(Query::Operations { cluster: "home".into() });
    assert_eq!(
        columns(&list["operations"], &["/seq", "/by", "/outcome"]),
        json!([[created, "ann", "Cancelled"], [again, "ann", "Succeeded"]])
    );
    let unknown = Query::Operation { cluster: "home".into(), name: "other".into(), at: None };
    assert!(matches!(unknown.answer(&log), Err(Error::Invalid(_))));
}

/// The view replays only the operation's own records, which must be enough.
#[test]
fn the_view_of_an_operation_agrees_with_the_status_that_the_whole_log_gives() {
    let mut phases = BTreeSet::new();
    for seed in 0..8 {
        let (mut log, mut was_set_back) = (MemoryLog::default(), false);
        for record in eventful_log(seed) {
            was_set_back |= matches!(record.event, Event::ClockSetBack { .. });
            let is_checked = record.seq % 25 == 0 || record.event.is_bad_news();
            log.push(record);
            if !is_checked {
                continue;
            }
            for (cluster, status) in log.state.overview().clusters {
                for (name, operation) in status.operations {
                    let view = log.operation(&cluster, &name, None);
                    // Only the status estimates, because that takes the timings of other operations.
                    let operation = OperationStatus { progress: None, estimated_end: None, ..operation };
                    // A clock that is set back moves the end in the state, since the TTL counts from it. The view keeps the recorded one.
                    let recorded = serde_json::from_value(view["status"]["finished"].clone()).unwrap();
                    let finished =
                        if was_set_back { operation.finished.and(recorded) } else { operation.finished };
                    assert_eq!(
                        view["status"],
                        json!(OperationStatus { finished, ..operation.clone() }),
                        "seed {seed}, seq {}",
                        log.state.seq()
                    );
                    phases.insert(format!("{:?}", operation.phase));
                }
            }
        }
    }
    assert!(["Running", "Failed", "Succeeded"].iter().all(|phase| phases.contains(*phase)), "{phases:?}");
}
