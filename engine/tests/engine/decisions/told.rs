//! What people are told: which records are notices, and what one namespace sees of an operator's log.

use serde_json::{Value, json};

use crate::prelude::{
    audit::{IndexedLog, NamespaceLog, NoticeKind, Query, notices_after},
    *,
};

use super::{cluster, quiet, workers};
use crate::{
    memory_log::MemoryLog,
    simulation::{Fault, Simulation},
};

impl Simulation {
    /// Every notice so far, with its message.
    fn notices(&self) -> (Vec<NoticeKind>, Vec<String>) {
        let (log, mut after, mut all) = (MemoryLog::of(&self.daemons[0].log), 0, Vec::new());
        while after < log.head().seq {
            let (notices, read_up_to) = notices_after(&log, after).unwrap();
            all.extend(notices.into_iter().map(|notice| (notice.event, notice.message)));
            after = read_up_to;
        }
        all.into_iter().unzip()
    }
}

#[test]
fn the_start_notice_has_every_hop_although_only_the_first_stage_is_planned() {
    let mut sim = cluster(3, 1, "talosVersion: v1.13.9, kubernetesVersion: v1.35.9");
    sim.assert_converges();
    let (kinds, messages) = sim.notices();
    assert_eq!(kinds, [NoticeKind::Started, NoticeKind::Finished]);
    assert!(
        ["v1.13.9", "v1.35.9", "4 reboots"].iter().all(|part| messages[0].contains(part)),
        "{messages:?}"
    );
}

#[test]
fn a_blocked_drain_and_a_pause_in_the_spec_are_notices() {
    let mut sim = workers(1);
    sim.model.nodes[1].faults.push(Fault::BudgetBlocks);
    sim.wait(15);
    sim.spec().paused = true;
    sim.wait(2);
    assert_eq!(sim.notices().0, [NoticeKind::Started, NoticeKind::DrainBlocked, NoticeKind::Paused]);
}

#[test]
fn a_scheduled_backup_is_told_only_on_request_unless_it_fails() {
    let mut sim = quiet(1, 0, "paused: false");
    // The simulation begins in the first second of 1970, where a schedule finds no run for a day.
    sim.jump(10 * 86_400);
    sim.ask("EtcdMaintenance", "operation: backup, destination: {path: b}, schedule: '@hourly'");
    sim.wait(5);
    for _ in 0..25 {
        sim.jump(3600);
        sim.wait(5);
    }
    assert_eq!(sim.notices().0, [NoticeKind::Backup; 25], "{}", sim.history());
    assert!(!NoticeKind::usual().contains(&NoticeKind::Backup));
    sim.intercept(|task| super::step_of(task).map(|_| Report::Failed("no bucket".into())));
    sim.jump(3600);
    sim.wait(10);
    sim.assert_stops("RetriesExhausted");
    assert_eq!(sim.notices().0[25..], [NoticeKind::NeedsPerson]);
}

#[test]
fn every_query_works_in_a_namespace_and_shows_nothing_of_another() {
    let mut sim = workers(1);
    sim.assert_converges();
    // The same roll happens in two namespaces, record by record. The other one has the log's last record.
    let mut log = MemoryLog::default();
    for record in &sim.daemons[0].log {
        for (key, before) in [("team/home", 1), ("other/hidden", 0)] {
            let (seq, cause) = (2 * record.seq - before, record.cause.map(|cause| 2 * cause - before));
            log.push(Record {
                seq,
                cause,
                cluster: record.cluster.as_ref().map(|_| key.into()),
                ..record.clone()
            });
        }
    }
    // As an older release recorded it.
    let twin = Event::HoldStarted { hold: Hold::DeclaredTwice { other: "other/hidden".into() } };
    for (key, event) in [("team/home", twin), ("other/hidden", Event::ClusterDeleted)] {
        let last = log.record(log.head().seq).unwrap();
        log.push(Record { seq: last.seq + 1, cluster: Some(key.into()), cause: None, event, ..last });
    }

    let team = NamespaceLog { whole: &log, namespace: "team" };
    let ask = |route: &str, query: Value| {
        serde_json::from_value::<Query>(json!({"route": route, "query": query})).unwrap().answer(&team)
    };
    let operation = sim.records("OperationCreated")[0].event.operation().unwrap().to_owned();
    let (cluster, head) = ("team/home", log.head().seq.to_string());
    let questions = [
        ("history", json!({})),
        ("replay", json!({})),
        ("replay", json!({"at": "20"})),
        ("diff", json!({"from": "1"})),
        ("diff", json!({"from": "1", "to": head})),
        ("why", json!({"about": "worker-1"})),
        ("timeline", json!({"cluster": cluster})),
        ("operations", json!({"cluster": cluster})),
        ("operation", json!({"cluster": cluster, "name": operation})),
        ("report", json!({})),
        ("report", json!({"since": "2", "until": head})),
    ];
    for route in Query::ROUTES {
        assert!(questions.iter().any(|(asked, _)| asked == route), "add a question for {route}");
    }
    for (route, query) in questions {
        let answer = ask(route, query.clone()).unwrap_or_else(|error| panic!("{route} {query}: {error}"));
        assert!(answer.contains("home") && !answer.contains("hidden"), "{route}: {answer}");
    }
    for route in ["history", "replay", "timeline", "operations", "report"] {
        assert!(ask(route, json!({"cluster": "other/hidden"})).is_err(), "{route}");
    }
    assert!(ask("why", json!({"about": head})).is_err());
}
