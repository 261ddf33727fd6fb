//! The operator, installed from the chart: what its Jobs add to a roll, and its memory at rest.

use std::{fs, path::Path, process::Stdio, time::Instant};

use driftlog_lab::{Kubernetes, Lab, Scenario};
use tempfile::TempDir;
use tokio::process::Command;

use crate::roll;

const NODES: f64 = 10.0;

#[tokio::main]
pub async fn run() {
    let scenario = "{talos: v1.13.2, target: {talos: v1.13.9}, workers: 7, talosAPIAccess: {namespaces: [default], roles: ['os:admin']}}";
    let scenario = Scenario::parse(scenario).unwrap();
    let standalone = roll::roll(&scenario, std::time::Duration::ZERO).await;

    let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let lab = Lab::start(&scenario, dir.path(), Kubernetes::Real).await.unwrap();
    lab.provide_image(
        concat!("ghcr.io/driftlog/driftlog:v", env!("CARGO_PKG_VERSION")),
        Path::new(env!("CARGO_BIN_EXE_driftlog")),
    );
    let run = async |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(&dir)
            .env("HOME", dir.path())
            .env("KUBECONFIG", "kubeconfig")
            .stdout(Stdio::null());
        assert!(command.status().await.unwrap().success(), "{line}");
    };
    run(concat!("helm install driftlog ", env!("CARGO_MANIFEST_DIR"), "/chart --set ownCluster.name=lab"))
        .await;
    run("kubectl rollout status statefulset/driftlog").await;
    let spec = serde_json::json!({"talosVersion": "v1.13.9", "rollout": {"settle": "0s"}});
    let cluster = serde_json::json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": "lab"}, "spec": spec});
    fs::write(dir.path().join("own.json"), cluster.to_string()).unwrap();
    let started = Instant::now();
    run("kubectl apply -f own.json").await;
    run("kubectl wait taloscluster/lab --for condition=Ready --timeout 10m").await;
    let operated = started.elapsed().as_secs_f64();
    assert!(lab.truth().nodes.values().all(|node| node.reboots == 1));

    let resident = crate::memory(lab.pod_pid("default", "driftlog-0").unwrap(), "VmRSS").unwrap();
    println!(
        "\n| standalone, s | operator, s | ratio | added per node, s | resident at rest, MiB |\n|---|---|---|---|---|"
    );
    let added = (operated - standalone) / NODES;
    println!(
        "| {standalone:.1} | {operated:.1} | {:.2} | {added:.2} | {:.1} |",
        operated / standalone,
        resident
    );

    run(concat!(
        env!("CARGO_BIN_EXE_driftlog"),
        " import --talosconfig talosconfig --dir imported --name lab --secrets"
    ))
    .await;
    let (secrets, mut delays) =
        (fs::read_to_string(dir.path().join("imported/secrets.yaml")).unwrap(), Vec::new());
    let seen = || lab.pod_logs("default", "driftlog-0").matches("DriftDetected").count();
    for round in 0..=10 {
        let (before, edited) =
            (seen(), secrets.replace("/dev/sda", if round % 2 == 1 { "/dev/sdb" } else { "/dev/sda" }));
        fs::write(dir.path().join("edited.yaml"), edited).unwrap();
        let started = Instant::now();
        run("kubectl apply -f edited.yaml").await;
        let applied = started.elapsed().as_secs_f64();
        if round % 2 == 1 {
            while seen() == before {
                tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            }
            delays.push((started.elapsed().as_secs_f64(), applied));
        }
        run(&format!(
            "kubectl wait taloscluster/lab --for condition=Drifted={}",
            if round % 2 == 1 { "True" } else { "False" }
        ))
        .await;
    }
    crate::watch::print(&[("a Secret, with `kubectl apply`", delays)]);
    lab.stop().await;
}
