//! From the start of an edit to its DriftSignal on disk, against the time that the edit itself takes.

use std::{fs, process::Stdio, time::Instant};

use driftlog_lab::{Kubernetes, Lab, Scenario};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::median;

const ROUNDS: usize = 20;
const BINARY: &str = env!("CARGO_BIN_EXE_driftlog");

/// Each sample is the delay and the edit's own time.
pub fn print(rows: &[(&str, Vec<(f64, f64)>)]) {
    println!(
        "\n| edit of | the edit, ms | median to the signal, ms | ratio | slowest, ms |\n|---|---|---|---|---|"
    );
    for (what, samples) in rows {
        let (delays, edits): (Vec<f64>, Vec<f64>) =
            samples.iter().map(|(delay, edit)| (delay * 1000.0, edit * 1000.0)).unzip();
        let (slowest, delay, edit) =
            (delays.iter().copied().fold(0.0, f64::max), median(delays), median(edits));
        println!("| {what} | {edit:.0} | {delay:.0} | {:.1} | {slowest:.0} |", delay / edit);
    }
}

#[tokio::main]
pub async fn run() {
    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let lab = Lab::start(&Scenario::parse("{}").unwrap(), dir.path(), Kubernetes::Real).await.unwrap();
    let command = |program: &str, line: &str| {
        let mut command = Command::new(program);
        command
            .args(line.split(' '))
            .current_dir(&dir)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        command
    };
    // `import` keeps a cluster file that exists, and the lab's declares no machine config.
    fs::remove_file(dir.path().join("cluster.yaml")).unwrap();
    assert!(
        command(BINARY, "import --talosconfig talosconfig --dir . --force").status().await.unwrap().success()
    );
    let mut daemon = command(BINARY, "run -f cluster.yaml --log log").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(daemon.stderr.take().unwrap()).lines();
    let mut until = async |event: &str| while !lines.next_line().await.unwrap().unwrap().contains(event) {};
    until("ConfigDeclared").await;

    let live = lab.active_config("worker-1").unwrap();
    let base = fs::read_to_string(dir.path().join("machineconfig/worker.yaml")).unwrap();
    let mut rows = Vec::new();
    for (what, original, program, line) in [
        (
            "a node, with `talosctl apply-config`",
            live,
            "talosctl",
            "--talosconfig talosconfig -n worker-1 apply-config --mode no-reboot --file edit.yaml",
        ),
        ("a file, with `cp`", base, "cp", "edit.yaml machineconfig/worker.yaml"),
    ] {
        let mut samples = Vec::new();
        for _ in 0..ROUNDS {
            for (text, event) in [
                (original.replace("/dev/sda", "/dev/sdb"), "DriftDetected"),
                (original.clone(), "DriftConfirmed"),
            ] {
                fs::write(dir.path().join("edit.yaml"), text).unwrap();
                let started = Instant::now();
                let edit = async {
                    assert!(command(program, line).status().await.unwrap().success());
                    started.elapsed().as_secs_f64()
                };
                let sample = tokio::join!(
                    async {
                        until(event).await;
                        started.elapsed().as_secs_f64()
                    },
                    edit
                );
                samples.extend((event == "DriftDetected").then_some(sample));
            }
        }
        rows.push((what, samples));
    }
    print(&rows);
    lab.stop().await;
}
