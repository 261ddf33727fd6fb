//! Durable appends: the log against bare sled and a plain file, each with one fdatasync a commit, on the disk that holds `target`.

use std::{fs::File, io::Write, path::Path, time::Instant};

use driftlog_engine::{
    log::{Event, Step},
    model::NodeId,
};
use driftlog_handlers::now;
use driftlog_store::Log;
use tempfile::TempDir;

use crate::median;

const ROUNDS: usize = 5;

pub fn run() {
    println!(
        "\n| events a commit | plain file, events/s | bare sled | log | of the plain file | of bare sled |\n|---|---|---|---|---|---|"
    );
    for (batch, commits) in [(1, 2000), (100, 200)] {
        let (mut plain, mut bare, mut logged) = (Vec::new(), Vec::new(), Vec::new());
        // In turns, so that a disk that speeds up or slows down does so for both.
        for _ in 0..ROUNDS {
            let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
            let (rate, line) = log(dir.path(), batch, commits);
            logged.push(rate);
            bare.push(bare_sled(dir.path(), &line, batch, commits));
            plain.push(plain_file(dir.path(), &line.repeat(batch), commits) * batch as f64);
        }
        let (plain, bare, logged) = (median(plain), median(bare), median(logged));
        println!(
            "| {batch} | {plain:.0} | {bare:.0} | {logged:.0} | {:.2} | {:.2} |",
            logged / plain,
            logged / bare
        );
    }
}

/// Events a second, and one of the lines that they became.
fn log(dir: &Path, batch: usize, commits: usize) -> (f64, Vec<u8>) {
    let mut log = Log::open(&dir.join("log"), now()).unwrap();
    let event = Event::StepSucceeded {
        operation: "home-upgrade-0a1b2c3d".into(),
        node: NodeId("7x1SuC8Ege5BGXdAfTEff5iQnlWZLfv9h1LGMxA2pYkC".into()),
        step: Step::Verify,
        evidence: "it runs v1.13.9 on metal and is ready".into(),
    };
    let started = Instant::now();
    for _ in 0..commits {
        (0..batch).for_each(|_| log.stage(Some("home"), event.clone().because(1), now(), |_, _| ()));
        log.commit().unwrap();
    }
    let rate = (batch * commits) as f64 / started.elapsed().as_secs_f64();
    let line = log.reader().lines_after(1).next().unwrap().unwrap();
    (rate, [line, vec![b'\n']].concat())
}

/// Events a second.
fn bare_sled(dir: &Path, line: &[u8], batch: usize, commits: usize) -> f64 {
    let db = sled::Config::new().path(dir.join("bare")).flush_every_ms(None).open().unwrap();
    let (file, started) = (File::open(dir.join("bare/db")).unwrap(), Instant::now());
    for commit in 0..commits {
        let mut lines = sled::Batch::default();
        (0..batch).for_each(|index| lines.insert(&(commit * batch + index).to_be_bytes(), line));
        db.apply_batch(lines).unwrap();
        db.flush().unwrap();
        file.sync_data().unwrap();
    }
    (batch * commits) as f64 / started.elapsed().as_secs_f64()
}

/// Commits a second.
fn plain_file(dir: &Path, lines: &[u8], commits: usize) -> f64 {
    let mut file = File::create(dir.join("plain")).unwrap();
    let started = Instant::now();
    for _ in 0..commits {
        file.write_all(lines).unwrap();
        file.sync_data().unwrap();
    }
    commits as f64 / started.elapsed().as_secs_f64()
}
