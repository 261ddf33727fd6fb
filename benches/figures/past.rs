//! Start, questions and `verify` on a long log, against a bare scan of the same sled database.
//!
//! The log is the demo's own history, told again and again for a fleet of 1,000 nodes. None of them answers,
//! and trying them costs the daemon time and memory too, so it is measured again with all clusters but one deleted.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use driftlog_engine::{
    log::{Event, Record},
    model::{Span, Time},
};
use driftlog_handlers::{client::LogClient, now};
use driftlog_store::Log;
use tempfile::TempDir;

use crate::{median, memory};

const CLUSTERS: usize = 200;
const ROUNDS: usize = 5;

fn driftlog(dir: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_driftlog"));
    command.args(line.split(' ')).current_dir(dir).stdout(Stdio::null());
    command
}

pub fn run() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let dir = dir.path();
    assert!(driftlog(dir, "demo --dir .").status().unwrap().success());
    let story: Vec<Record> =
        LogClient::folder(&dir.join("log")).records(1).unwrap().chain.by_ref().map(Result::unwrap).collect();
    let declared = fs::read_to_string(dir.join("cluster.yaml")).unwrap();
    let fleet = (0..CLUSTERS).map(|number| declared.replace("name: lab", &format!("name: c{number}")));
    fs::write(dir.join("fleet.yaml"), fleet.collect::<Vec<_>>().join("---\n")).unwrap();
    fs::write(dir.join("one.yaml"), declared.replace("name: lab", "name: c0")).unwrap();
    println!("\n| events | what | ms | of a bare scan's time | peak MiB |\n|---|---|---|---|---|");
    let mut sizes = Vec::new();
    for events in [100_000, 1_000_000] {
        let middle = write(&dir.join("long"), &story, events);
        let scan = without_a_daemon(dir, events);
        let exported = std::io::copy(
            &mut driftlog(dir, "export --log long").stdout(Stdio::piped()).spawn().unwrap().stdout.unwrap(),
            &mut std::io::sink(),
        )
        .unwrap();
        sizes.push(format!("{:.2} at {events} events", size(&dir.join("long")) as f64 / exported as f64));
        with_a_daemon(dir, &format!("{events}, {CLUSTERS} clusters watched"), "fleet.yaml", middle, scan);
        let mut log = Log::open(&dir.join("long"), now()).unwrap();
        (1..CLUSTERS).for_each(|cluster| {
            log.stage(Some(&format!("c{cluster}")), Event::ClusterDeleted.because(None), now(), |_, _| ())
        });
        log.commit().unwrap();
        drop(log);
        with_a_daemon(dir, &format!("{events}, 1 cluster watched"), "one.yaml", middle, scan);
        fs::remove_dir_all(dir.join("long")).unwrap();
    }
    println!("\nThe log's folder over its export: {}", sizes.join(", "));
}

fn size(path: &Path) -> u64 {
    fs::read_dir(path).map_or_else(
        |_| fs::metadata(path).unwrap().len(),
        |entries| entries.map(|entry| size(&entry.unwrap().path())).sum(),
    )
}

/// Gives a time late in a segment in the middle of the log, which is the most work to replay.
fn write(path: &Path, story: &[Record], events: u64) -> Time {
    let mut time = now() - chrono::TimeDelta::days(30);
    let (mut log, mut middle) = (Log::open(path, time).unwrap(), time);
    let clean_up = story.iter().filter_map(|record| match &record.event {
        Event::OperationFinished { operation, .. } => {
            Some(Event::OperationDeleted { operation: operation.clone() })
        }
        Event::DriftConfirmed { signal } => Some(Event::SignalDeleted { signal: signal.clone() }),
        _ => None,
    });
    let told: Vec<Event> = story
        .iter()
        .filter(|record| record.cluster.is_some())
        .map(|record| record.event.clone())
        .chain(clean_up)
        .collect();
    for cluster in (0..CLUSTERS).cycle() {
        for event in &told {
            time = time + Span::seconds(1);
            let seq = log.state().seq();
            log.stage(Some(&format!("c{cluster}")), event.clone().because(seq), time, |_, _| ());
            if seq == events / 2 - 500 {
                middle = time;
            }
            if seq % 10 == 0 || seq + 1 == events {
                log.commit().unwrap();
            }
            if seq + 1 == events {
                return middle;
            }
        }
    }
    unreachable!()
}

fn print_row(case: &str, what: &str, seconds: f64, scan: f64, peak: f64) {
    println!("| {case} | {what} | {:.0} | {:.2} | {peak:.0} |", seconds * 1000.0, seconds / scan);
}

/// Gives the time of a bare scan.
fn without_a_daemon(dir: &Path, events: u64) -> f64 {
    let scan = {
        let db = sled::Config::new().path(dir.join("long/sled")).cache_capacity(16 << 20).open().unwrap();
        let once = |_| {
            let started = Instant::now();
            assert_eq!(db.iter().count() as u64, events);
            started.elapsed().as_secs_f64()
        };
        median((0..ROUNDS).map(once).collect())
    };
    println!("| {events} | a bare scan | {:.0} | 1 | |", scan * 1000.0);
    let (seconds, peak) = timed(dir, "verify --log long");
    print_row(&events.to_string(), "`verify` of the folder, with its copy", seconds, scan, peak);
    scan
}

fn with_a_daemon(dir: &Path, case: &str, file: &str, middle: Time, scan: f64) {
    let row = |what: &str, seconds: f64, peak: f64| print_row(case, what, seconds, scan, peak);

    let started = Instant::now();
    let mut daemon =
        driftlog(dir, &format!("run -f {file} --log long")).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(daemon.stderr.take().unwrap()).lines().map_while(Result::ok);
    lines.find(|line| line.contains("DaemonStarted")).unwrap();
    row(
        "start, to its first record on disk",
        started.elapsed().as_secs_f64(),
        memory(daemon.id(), "VmHWM").unwrap(),
    );
    std::thread::spawn(|| lines.count());
    // By then the daemon's own check of the chain is over too.
    timed(dir, "verify --log long");
    for (what, line) in [
        ("`replay --at` a time", format!("replay --log long --at {}", middle.to_rfc3339())),
        ("`history` of one node", "history --log long --cluster c100 --node worker-1".into()),
        ("`why` of one node", "why worker-1 --log long --cluster c100".into()),
        ("`verify`", "verify --log long".into()),
    ] {
        let (seconds, peak) = timed(dir, &line);
        row(what, seconds, peak.max(memory(daemon.id(), "VmHWM").unwrap()));
    }
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}

/// The median time and the highest memory of a whole command.
fn timed(dir: &Path, line: &str) -> (f64, f64) {
    let mut peak = 0f64;
    let once = |_| {
        let (started, mut child) = (Instant::now(), driftlog(dir, line).spawn().unwrap());
        while let Some(high) = memory(child.id(), "VmHWM") {
            peak = peak.max(high);
            std::thread::sleep(Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success());
        started.elapsed().as_secs_f64()
    };
    (median((0..ROUNDS).map(once).collect()), peak)
}
