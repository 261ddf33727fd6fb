//! What `why`, `history` and `report` say about situations that the engine has really been through.

use serde_json::json;

use super::*;
use crate::{
    memory_log::MemoryLog,
    prelude::audit::{DocumentFormat, Filter, History, Moment, Query, Report, RowOutcome, Why},
    simulation::Fault,
};

const REPORT: &str = "drift: {config: report}, machineConfig: {coalesce: 0s}";

impl Simulation {
    fn answer<T: serde::de::DeserializeOwned>(&self, query: Query) -> T {
        serde_json::from_value(MemoryLog::of(&self.daemons[0].log).ask(query)).unwrap()
    }

    fn why(&self, about: impl ToString) -> Why {
        self.answer(Query::Why { about: about.to_string(), cluster: None })
    }

    fn report(&self, since: Option<Seq>) -> Report {
        let since = since.map(Moment::Seq);
        self.answer(Query::Report { cluster: None, since, until: None, format: None, zone: None })
    }

    fn last_hold(&self, reason: &str) -> Seq {
        let is_it = |record: &&Record| matches!(&record.event, Event::HoldStarted { hold } if hold.reason() == reason);
        self.daemons[0].log.iter().rfind(is_it).unwrap_or_else(|| panic!("{}", self.history())).seq
    }
}

fn kinds(why: &Why) -> Vec<&'static str> {
    why.records.iter().map(|entry| entry.record.event.kind()).collect()
}

fn label(key: &str) -> String {
    format!("machine: {{nodeLabels: {{{key}: a}}}}")
}

#[test]
fn a_hold_is_explained_by_the_outside_reboot_and_not_by_the_upgrade_that_is_open() {
    let mut sim = workers(2);
    sim.model.nodes[1].faults.push(Fault::Fallback);
    sim.assert_stops("FellBack");
    sim.model.nodes[2].faults.push(Fault::Unreachable);
    sim.run_until("held", |sim| sim.holds().iter().any(|hold| hold.reason() == "NodeDown"));
    sim.wait(1);
    sim.model.nodes[2].faults.clear();
    let tick = sim.model.tick;
    sim.model.nodes[2].boot_into("1.13.2", tick);
    sim.wait(60);
    let why = sim.why(sim.last_hold("NodeDown"));
    assert!(why.records.iter().any(|entry| entry.record.event.is_outside()), "{:#?}", kinds(&why));
    assert!(why.records.iter().all(|entry| entry.record.event.operation().is_none()), "{:#?}", kinds(&why));
    assert_eq!(why.summary.len(), 2, "the reboot and the hold: {:?}", why.summary);

    let report = sim.report(None);
    let outcomes = Vec::from_iter(report.rows.iter().map(|row| (row.outcome, row.nodes.join(" "))));
    assert_eq!(outcomes, [(RowOutcome::Failed, "worker-1".into()), (RowOutcome::NoDrift, "worker-2".into())]);
    assert_eq!(
        Vec::from_iter(report.rows[0].holds.iter().map(|held| &held.reason)).last().unwrap().as_str(),
        "FellBack"
    );
    assert_eq!(
        sim.report(Some(report.rows[1].seq)).rows.len(),
        2,
        "an operation that is open in the period counts"
    );
}

#[test]
fn the_second_edited_node_has_its_own_signal_record_and_the_reason_why_nothing_corrects_it() {
    let mut sim = quiet(1, 3, REPORT);
    for node in [1, 2] {
        sim.edit_config(node, &label(&format!("n{node}")), ApplyMode::NoReboot);
        sim.come_to_rest();
    }
    sim.model.nodes[3].faults.push(Fault::Unreachable);
    sim.wait(60);
    let why = sim.why("worker-2");
    let events = Vec::from_iter(why.records.iter().map(|entry| &entry.record.event));
    let holds = events.iter().filter_map(|event| match event {
        Event::HoldStarted { hold } => Some(hold.reason()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(holds), ["ReportOnly"]);
    assert!(kinds(&why).contains(&"DriftChanged") && !kinds(&why).contains(&"DriftDetected"), "{events:#?}");
    assert!(why.records.iter().all(|entry| entry.node_name.as_deref().is_none_or(|name| name == "worker-2")));
    let at = Some(Moment::Seq(sim.report(None).rows[0].seq));
    let then: Overview = sim.answer(Query::Replay { at, cluster: None });
    assert!(then.clusters.values().all(|cluster| cluster.summary.state == ClusterState::Drifted));
    assert!(sim.report(None).rows.iter().all(|row| row.outcome == RowOutcome::Drifted));
}

#[test]
fn a_renamed_machine_keeps_its_past() {
    let mut sim = workers(1);
    sim.assert_converges();
    let mut log = MemoryLog::of(&sim.daemons[0].log);
    let mut renamed = sim.records("NodeObserved").pop().unwrap().clone();
    let Event::NodeObserved { facts, outside, .. } = &mut renamed.event else { unreachable!() };
    (facts.name, *outside) = ("storage-1".into(), true);
    log.push(Record { seq: log.state.seq() + 1, cause: None, ..renamed });

    let why = log.ask(Query::Why { about: "storage-1".into(), cluster: None });
    assert!(kinds(&serde_json::from_value(why).unwrap()).contains(&"NodeFinished"));
    let history =
        |node: &str| log.ask(Query::History(Filter { node: Some(node.into()), ..Filter::default() }));
    assert_eq!(history("storage-1")["records"], history("worker-1")["records"]);
}

#[test]
fn every_changed_path_is_recorded_and_a_staged_one_is_called_staged() {
    let mut sim = quiet(1, 2, REPORT);
    let labels = Vec::from_iter((0..70).map(|number| format!("l{number}: a"))).join(", ");
    let patch = format!(
        "machine: {{nodeLabels: {{{labels}}}, registries: {{config: {{r: {{auth: {{password: p}}}}}}}}}}"
    );
    sim.edit_config(1, &patch, ApplyMode::NoReboot);
    sim.edit_config(2, &label("later"), ApplyMode::Staged);
    sim.come_to_rest();
    let signal = sim.status().signals.pop_first().unwrap().1;
    let Drift { paths, changes, .. } = &signal.nodes[0];
    assert!(changes.len() == 71 && changes.iter().all(|change| paths.contains(&change.path)), "{signal:?}");
    assert!(signal.nodes[1].paths.contains(&"machine.nodeLabels.later (staged)".into()), "{signal:?}");
    let rows = sim.report(None).rows;
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.changes.len())), [71, 1]);
}

#[test]
fn a_change_in_a_gap_is_dated_as_a_range_and_filters_combine_with_gaps_and_pages() {
    let mut sim = quiet(1, 2, REPORT);
    sim.wait(5);
    let mut log = MemoryLog::of(&sim.daemons[0].log);
    let template = sim.records("ConfigObserved").pop().unwrap().clone();
    let (stopped, cluster) = (template.time + Span::seconds(10), template.cluster.clone());
    let mut edit = template.clone();
    let Event::ConfigObserved { outside, .. } = &mut edit.event else { unreachable!() };
    *outside = true;
    let gap = Record {
        cluster: None,
        event: Event::NotWatched { since: stopped, why: Absence::Stopped },
        ..template
    };
    for (record, seconds) in [(&gap, 3600), (&edit, 3601), (&edit, 3602)] {
        log.push(Record {
            seq: log.state.seq() + 1,
            time: stopped + Span::seconds(seconds),
            ..record.clone()
        });
    }
    let history = |filter: Filter| -> History {
        serde_json::from_value(log.ask(Query::History(Filter { cluster: cluster.clone(), ..filter })))
            .unwrap()
    };
    let outside = history(Filter { kind: Some("outside".into()), ..Filter::default() }).records;
    assert_eq!(Vec::from_iter(outside.iter().map(|entry| entry.not_before)), [Some(stopped), None]);

    let filter = Filter {
        kind: Some("NotWatched,outside".into()),
        node: outside[0].node_name.clone(),
        limit: Some(1),
        last: true,
        count: true,
        ..Filter::default()
    };
    assert_eq!(history(filter.clone()).remaining, Some(2));
    let oldest = history(Filter { before: Some(Moment::Seq(outside[0].record.seq)), ..filter });
    assert_eq!((oldest.records[0].record.event.kind(), oldest.remaining), ("NotWatched", Some(0)));

    let report = log.ask(Query::Report { cluster, since: None, until: None, format: None, zone: None });
    assert_eq!(
        (&report["rows"][0]["started"], &report["rows"][0]["gaps"]),
        (&json!(stopped), &report["gaps"])
    );
}

#[test]
fn a_blackout_dates_only_the_first_change_after_it() {
    let mut sim = quiet(1, 2, REPORT);
    sim.wait(5);
    let mut log = MemoryLog::of(&sim.daemons[0].log);
    let mut edit = sim.records("ConfigObserved").pop().unwrap().clone();
    let Event::ConfigObserved { outside, .. } = &mut edit.event else { unreachable!() };
    *outside = true;
    let after = |seconds| edit.time + Span::seconds(seconds);
    let blackout = Event::HoldStarted { hold: Hold::TalosUnreachable { why: "timed out".into() } };
    let gap = Event::NotWatched { since: after(4000), why: Absence::Stopped };
    // The last edit is long after the gap. The blackout would join the two, but the node has been seen since.
    for (event, seconds) in [(&blackout, 10), (&edit.event, 3600), (&gap, 5000), (&edit.event, 9000)] {
        log.push(Record {
            seq: log.state.seq() + 1,
            time: after(seconds),
            event: event.clone(),
            ..edit.clone()
        });
    }
    let filter = Filter { kind: Some("outside".into()), ..Filter::default() };
    let history: History = serde_json::from_value(log.ask(Query::History(filter))).unwrap();
    assert_eq!(Vec::from_iter(history.records.iter().map(|entry| entry.not_before)), [Some(after(10)), None]);
}

#[test]
fn a_report_says_who_moved_which_nodes_and_what_held_them_and_its_cells_stay_text() {
    let mut sim = workers(2);
    sim.until_sent(Step::Drain);
    sim.order(Order::Pause);
    sim.come_to_rest();
    sim.order(Order::Resume);
    sim.assert_converges();
    let mut report = sim.report(None);
    let [row] = &mut report.rows[..] else { panic!("{}", sim.history()) };
    let Event::ClusterDeclared { by, .. } = &sim.records("ClusterDeclared")[0].event else { unreachable!() };
    assert_eq!(
        (row.outcome, row.by.as_ref(), row.nodes.len(), row.orders.len()),
        (RowOutcome::Succeeded, Some(by), 2, 2)
    );
    assert_eq!(json!(row.changes), json!([{"what": "Talos", "from": "v1.13.2", "to": "v1.13.9"}]));
    assert!(row.holds.iter().any(|held| held.reason == "Paused" && held.to.is_some()));

    row.by = Some(" =cmd|' /C calc'!A0;@SUM(1)\n\"<b>".into());
    let csv = report.write(DocumentFormat::Csv, &chrono_tz::Asia::Tokyo);
    assert!(csv.contains(r#","' =cmd|' /C calc'!A0;'@SUM(1) ""<b>","#) && csv.contains("+09:00"), "{csv}");
    let markdown = report.write(DocumentFormat::Markdown, &chrono::Utc);
    let columns = Vec::from_iter(markdown.lines().map(|line| line.replace("\\|", "").matches('|').count()));
    assert!(columns == [15; 3] && !markdown.contains("<b>"), "{markdown}");
}

#[test]
fn a_cluster_is_explained_alike_whether_or_not_other_clusters_fill_the_log() {
    const SPREAD: Seq = 6;
    let mut sim = cluster(1, 1, UPGRADE);
    sim.assert_converges();
    sim.model.nodes[1].boot_into("1.13.2", 0);
    sim.come_to_rest();
    // The filler changes nothing. Under no cluster's name, it makes every answer replay the whole log.
    let [in_a_fleet, alone] = [Some("other"), None].map(|filled_by| {
        let mut log = MemoryLog::default();
        for own in &sim.daemons[0].log {
            for seq in log.state.seq() + 1..own.seq * SPREAD {
                let event = Event::OperationDeleted { operation: "filler".into() };
                log.push(Record {
                    seq,
                    cluster: filled_by.map(Into::into),
                    cause: None,
                    event,
                    ..own.clone()
                });
            }
            log.push(Record {
                seq: own.seq * SPREAD,
                cause: own.cause.map(|seq| seq * SPREAD),
                ..own.clone()
            });
        }
        log
    });
    for own in &sim.daemons[0].log {
        let why = Query::Why { about: (own.seq * SPREAD).to_string(), cluster: None };
        assert_eq!(in_a_fleet.ask(why.clone()), alone.ask(why), "{own:?}");
    }
}
