//! Damaged copies of good input, for everything that the engine parses. Each is refused or works, and none panics.
//!
//! `DRIFTLOG_FUZZ=100` tries a hundred times as many.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
};

use driftlog_engine::{
    config::{Config, impact},
    spec::{
        parse_file,
        window::{Window, open_at, openings},
    },
};

use crate::prelude::{
    audit::{Moment, Position, Segment},
    config::Patch,
    *,
};
use fastrand::Rng;

use crate::simulation::{Simulation, eventful_log};

const WORDS: &str = "0 -1 255 65536 4294967296 9223372036854775807 18446744073709551615 1e999 .nan ~ null [] {} '' \"\" \
    &a *a <<: !!binary $patch:delete --- ? | > # : , - / * @ . \\ ü 😀 \u{0} \u{feff} \r\n \n \t v1.13.9 v2.0.0 v1.18446744073709551615.0 \
    0s 99999y +262142-12-31T23:59:59Z -262143-01-01T00:00:00Z";

fn damage(rng: &mut Rng, samples: &[String]) -> String {
    let mut text: Vec<char> = rng.choice(samples).unwrap().chars().collect();
    let words: Vec<&str> = WORDS.split(' ').collect();
    for _ in 0..rng.choice([1, 1, 1, 2, 4]).unwrap() {
        let mut start = rng.usize(..=text.len());
        let mut end = (start + rng.usize(..8)).min(text.len());
        // Mostly a whole value, so that the damage gets past the syntax.
        if rng.u8(..4) > 0 {
            let is_part = |letter: &&char| letter.is_alphanumeric() || ".-".contains(**letter);
            end = start + text[start..].iter().take_while(is_part).count();
            start -= text[..start].iter().rev().take_while(is_part).count();
        }
        let other = rng.choice(samples).unwrap();
        let borrowed: Vec<&str> = other.split(|letter: char| " \n\",:/".contains(letter)).collect();
        let new = match rng.u8(..4) {
            0 => "",
            1 => rng.choice(borrowed).unwrap(),
            _ => rng.choice(&words).unwrap(),
        };
        text.splice(start..end, new.chars());
    }
    text.into_iter().collect()
}

/// `accepts` says whether the input got past its parser.
fn fuzz(usual: u64, samples: &[impl AsRef<str>], mut accepts: impl FnMut(&str, &mut Rng) -> bool) {
    let rounds = usual * std::env::var("DRIFTLOG_FUZZ").map_or(1, |times| times.parse().unwrap());
    let samples: Vec<String> = samples.iter().map(|sample| sample.as_ref().to_owned()).collect();
    let mut accepted = 0;
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        let input = damage(&mut rng, &samples);
        let result = catch_unwind(AssertUnwindSafe(|| accepts(&input, &mut rng)));
        accepted += u64::from(result.unwrap_or_else(|_| panic!("seed {seed}: {input:?}")));
    }
    assert!(accepted > rounds / 50 && accepted < rounds, "{accepted} of {rounds} were accepted");
}

fn files_under(folder: &str) -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: std::path::PathBuf| match path.is_dir() {
        true => files_under(path.to_str().unwrap()),
        false => vec![fs::read_to_string(path).unwrap()],
    };
    paths.into_iter().flat_map(read).collect()
}

#[test]
fn configs_and_patches() {
    let samples: Vec<String> =
        files_under("tests/config/render-cases").into_iter().filter(|text| text.len() < 3000).collect();
    let base = Config::parse(&fs::read("tests/config/render-cases/worker.yaml").unwrap()).unwrap();
    fuzz(1500, &samples, |text, _| {
        let merged = Patch::parse(text.as_bytes()).and_then(|patch| base.patched(&patch));
        let Ok(config) = Config::parse(text.as_bytes()).or(merged) else { return false };
        assert_eq!(Config::parse(config.to_yaml().as_bytes()).unwrap().hash(), config.hash());
        assert_eq!(base.diff(&config).is_empty(), base.hash() == config.hash());
        impact(&base, &config.with_versions_of(&base), &"1.13.9".parse().unwrap());
        config.identity();
        config.admits(50000, [10, 0, 0, 1].into());
        true
    });
}

#[test]
fn image_names() {
    let schematic = "a".repeat(64);
    let samples = [
        "ghcr.io/siderolabs/installer:v1.13.2".to_owned(),
        format!("factory.talos.dev/metal-installer-secureboot/{schematic}:v1.13.2@sha256:{schematic}"),
        "mirror.example:5000/siderolabs/kubelet:v1.33.1-fat".into(),
    ];
    let base = Config::parse(b"version: v1alpha1\nmachine: {kubelet: {image: 'k:v1.33.1'}}").unwrap();
    fuzz(1500, &samples, |image, rng| {
        let config = base.with_image(Component::Kubelet, image);
        config.with_versions_of(&base);
        base.with_versions_of(&config);
        let mut sim = Simulation::new(1, 0, "1.13.2", "talosVersion: 1.13.9");
        sim.model.nodes[0].install_image = image.into();
        sim.model.nodes[0].build.schematic = rng.bool().then(|| schematic.clone());
        sim.run_until("it has a plan or a reason", |sim| {
            !sim.status().operations.is_empty()
                || sim.status().holds.iter().any(|hold| hold.hold.needs_person())
        });
        version_of(image).is_some()
    });
}

#[test]
fn crontabs() {
    let now: Time = "2026-10-25T00:30:00Z".parse().unwrap();
    fuzz(
        3000,
        &["30 2 * * sun", "*/15 1-5 1,15 jan-mar 1-5/2", "@weekly", "0 0 29 2 *", "59 23 31 12 7"],
        |start, rng| {
            let Ok(start) = start.parse() else { return false };
            let timezone =
                rng.choice(["UTC", "Europe/Berlin", "Australia/Lord_Howe"]).unwrap().parse().unwrap();
            let windows = [Window { name: "w".into(), start, duration_minutes: 60, timezone }];
            for opening in openings(&windows, now).take(2) {
                assert!(opening.opens >= now && open_at(&windows, opening.opens).is_some());
            }
            true
        },
    );
}

#[test]
fn times_and_durations() {
    let now = "2026-10-25T10:00:00Z".parse::<Time>().unwrap();
    let samples = [
        "1d 30m ago",
        "yesterday 23:30",
        "2026-01-31 02:15:07",
        "2026-10-25T02:30:00+02:00",
        "1h30m",
        "200ms",
        "42",
    ];
    fuzz(20_000, &samples, |text, _| {
        if let Ok(span) = text.parse::<Span>() {
            assert!(span.to_string().parse().ok() == Some(span) && now + span >= now);
        }
        Moment::typed(text, &now.with_timezone(&chrono_tz::Europe::Berlin)).is_ok()
    });
}

#[test]
fn cluster_files() {
    let blocks = |page: String| {
        page.split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let pages = [
        "reference/cluster-file",
        "how-to/windows-gates-and-hooks",
        "how-to/manage-nodes",
        "how-to/back-up-and-restore",
        "how-to/go-back-after-a-bad-release",
        "how-to/upgrade-a-fleet",
    ]
    .map(|page| fs::read_to_string(format!("../docs/{page}.md")).unwrap());
    let samples: Vec<String> = pages
        .into_iter()
        .flat_map(blocks)
        .chain(files_under("../examples/gates"))
        .filter(|text| parse_file(text.as_bytes()).is_ok())
        .collect();
    fuzz(1500, &samples, |text, _| {
        let Ok(file) = parse_file(text.as_bytes()) else { return false };
        let mut sim = Simulation::new(1, 1, "1.13.2", "talosVersion: 1.13.2");
        sim.daemons[0].declaration = file.clusters.into_values().next();
        sim.wait(1);
        true
    });
}

/// An export's hashes can be made again by anyone, so its records are input like any other.
#[test]
fn log_records() {
    let log: Vec<Record> = (0..6).map(eventful_log).max_by_key(Vec::len).unwrap();
    let lines: Vec<String> = log.iter().map(|record| serde_json::to_string(record).unwrap()).collect();
    let mut states = vec![State::default()];
    for record in &log {
        let mut next = states.last().unwrap().clone();
        next.apply(record);
        states.push(next);
    }
    fuzz(6000, &lines, |line, rng| {
        let Ok(damaged) = serde_json::from_str::<Record>(line) else { return false };
        let at =
            if rng.bool() && damaged.seq > 0 { damaged.seq as usize - 1 } else { rng.usize(..log.len()) }
                .min(log.len() - 1);
        let (mut state, mut segment) = (states[at].clone(), Segment::after(Position::default()));
        // The chain has checked its place.
        for record in
            [&Record { seq: at as Seq + 1, ..damaged }].into_iter().chain(log[at + 1..].iter().take(8))
        {
            narrate(&state, record);
            segment.add(&state, record);
            state.apply(record);
        }
        state.overview();
        for cluster in state.cluster_names() {
            state.project(
                cluster,
                &decide(&state, cluster, &Readings::default(), log[at].time),
                log[at].time,
            );
        }
        true
    });
}
