//! Ordinary slips with files, names and the clock.

use std::{fs, io::Write, os::unix::fs::symlink, time::Duration};

use driftlog_lab::Fault;
use serde_json::{Value, json};
use tokio::{process::Child, time::sleep};

use crate::{
    config::FILE,
    rig::{NEW_API, OLD_API, Rig, command, condition, eventually, finish, is_held, names_all, terminate},
};

impl Rig {
    /// A daemon whose wall clock `set_clock` moves.
    pub async fn daemon_with_clock(&self) -> Child {
        let preload = finish(&mut command("faketime", self.dir.path(), "-m -f +0 printenv LD_PRELOAD")).await;
        self.set_clock("+0");
        let mut daemon = self.daemon_command("--log log");
        daemon
            .env("LD_PRELOAD", preload.exits(0).stdout.trim())
            .env("FAKETIME_TIMESTAMP_FILE", self.path("clock"));
        let settings =
            ["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"];
        daemon.envs(settings.map(|name| (name, "1"))).spawn().unwrap()
    }

    pub fn set_clock(&self, offset: &str) {
        self.write("clock", offset);
    }

    pub async fn declare_its_configs(&self) {
        self.cli("import --talosconfig talosconfig --dir imported").await.exits(0);
        fs::create_dir_all(self.path("imported/machineconfig/nodes")).unwrap();
        let machine_config = json!({"path": "imported/machineconfig", "coalesce": "300ms"});
        self.declare(json!({"machineConfig": machine_config, "drift": {"config": "correct"}}));
    }

    pub async fn daemon_status_once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let look = async || {
            serde_json::from_str(&self.cli("status --log log -o json").await.stdout).ok().filter(&holds)
        };
        eventually(what, look).await
    }

    async fn is_ready(&self) {
        self.status_once("ready", |status| condition(status, "Ready")["status"] == "True").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_the_main_job_completes_while_its_files_slip_and_its_clock_jumps() {
    let rig = Rig::imported("talos: v1.13.2, kubernetes: v1.33.1, controlPlanes: 3, workers: 1").await;
    rig.edit_base("worker", "machine: {nodeLabels: {rack: a}}").await;
    rig.declare(
        json!({"talosVersion": "v1.13.9", "kubernetesVersion": "v1.34.3", "rollout": {"settle": "1s"}}),
    );
    let _daemon = rig.daemon_with_clock().await;
    rig.status_once("it runs", |_| true).await;
    let files =
        ["cluster.yaml", "imported/machineconfig/worker.yaml", "imported/machineconfig/controlplane.yaml"];
    let seed = fastrand::u64(..);
    println!("the slips' seed is {seed}");
    let (mut rng, mut slips) = (fastrand::Rng::with_seed(seed), 0);
    let is_done = || {
        rig.runs("worker-1", "rack") && rig.lab.truth().nodes.values().all(|node| node.kubelet == "v1.34.3")
    };
    while !is_done() {
        let (file, a_while) = (rng.choice(files).unwrap(), Duration::from_millis(rng.u64(200..1500)));
        let text = rig.read(file);
        match slips % 4 {
            0 => fs::write(rig.path(file), &text[..rng.usize(..text.len())]).unwrap(),
            1 => rig.set_clock(rng.choice(["+2h", "-2h", "+30d", "-1m"]).unwrap()),
            2 => fs::rename(rig.path(file), rig.path(&format!("{file}.bak"))).unwrap(),
            _ => fs::write(rig.path(file), "").unwrap(),
        }
        sleep(a_while).await;
        rig.write(file, &text);
        rig.set_clock(rng.choice(["+0", "+0", "+10m"]).unwrap());
        sleep(a_while).await;
        slips += 1;
        assert!(slips < 150, "it does not end");
    }
    rig.in_sync_on("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
    assert!(slips >= 4 && rig.lab.truth().violations.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_counts_only_when_it_is_whole_and_a_pause_counts_at_once() {
    let labelled = "nodes: {worker-1: {patch: {machine: {nodeLabels: {rack: aaa}}}}}";
    let rig = Rig::light(&format!("controlPlanes: 1, workers: 2, {labelled}")).await;
    rig.declare_its_configs().await;
    fs::rename(rig.path("imported/machineconfig"), rig.path("imported/one")).unwrap();
    symlink("one", rig.path("imported/machineconfig")).unwrap();
    let _daemon = rig.daemon();
    rig.is_ready().await;

    let whole = rig.read("cluster.yaml");
    let mut writer = fs::File::create(rig.path("cluster.yaml")).unwrap();
    writer.write_all(whole.replace("v1.12.6", "v1.13.9").as_bytes()).unwrap();
    let names = |file: &'static str| {
        move |status: &Value| {
            names_all(&json!([status["specError"], status["clusters"]["lab"]["holds"]]), &[file])
        }
    };
    rig.daemon_status_once("the writer is named", names("cluster.yaml")).await;
    rig.write("cluster.yaml", &whole);
    drop(writer);

    let patch = rig.read("imported/one/nodes/worker-1.yaml");
    rig.write("imported/one/nodes/worker-1.yaml", "");
    rig.daemon_status_once("the empty file is named", names("worker-1.yaml")).await;
    rig.write("imported/one/nodes/worker-1.yaml", &patch);
    rig.is_ready().await;
    assert!(rig.lab.truth().timeline.is_empty());

    // As Nix swaps it: other contents, with the same sizes and times.
    let swap = "cd imported && cp -r one two && sed -i s/aaa/bbb/ two/nodes/* && find one two -exec touch -d @1 {} + \
                && ln -s two next && mv -T next machineconfig";
    finish(command("sh", rig.dir.path(), "-c").arg(swap)).await.exits(0);
    eventually("the new label", async || rig.runs("worker-1", "bbb").then_some(())).await;

    rig.declare(json!({"paused": true, "misspelt": 1}));
    rig.daemon_status_once("paused", |status| status["clusters"]["lab"]["paused"] == true).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_node_begins_while_the_file_has_a_mistake() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    rig.declare(json!({"talosVersion": "v1.13.9", "rollout": {"approval": "operation"}}));
    let _daemon = rig.daemon();
    rig.held("AwaitingApproval").await;
    rig.declare(json!({"rollout": {"exclude": ["worker-1"]}}));
    rig.held("EditRefused").await;
    let status = rig.cli("status --log log").await.says(&["no node begins"]);
    assert!(status.stdout.lines().nth(1).unwrap().contains("spec.rollout.exclude[0]"), "{}", status.stdout);
    rig.cli("node reboot worker-1 --log log").await.exits(3).says(&["nothing is done", "EditRefused"]);
    rig.cli("pause --log log").await.exits(0);
    rig.cli("resume --log log").await.exits(0).says(&[
        "resumed",
        "no node begins",
        "spec.rollout.exclude[0]",
    ]);
    // An editor that saves by renaming takes the file away for a moment, which must not end the hold.
    fs::rename(rig.path("cluster.yaml"), rig.path("away.yaml")).unwrap();
    let is_missed = |status: &Value| names_all(&status["specError"], &["No such file"]);
    let status = rig.daemon_status_once("the file is missed", is_missed).await;
    assert!(is_held(&status["clusters"]["lab"], "EditRefused", &[]) && status["specRefused"] == true);
    fs::rename(rig.path("away.yaml"), rig.path("cluster.yaml")).unwrap();
    rig.assert_untouched();

    rig.declare(json!({"rollout": {"approval": "none", "exclude": [{"names": ["worker-1"]}]}}));
    rig.truth_once("cp-1 is upgraded", |truth| truth.nodes["cp-1"].talos == "v1.13.9").await;
    assert_eq!(rig.installs(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_is_known_of_a_cluster_outlasts_its_name_and_what_has_run_outlasts_its_log() {
    let rig = Rig::light(&format!("{NEW_API}, controlPlanes: 2, workers: 1")).await;
    rig.once().await.exits(0);
    rig.declare(json!({"talosVersion": null}));
    rig.request("NodeOperation", "back", json!({"operation": "rollback", "targetNodes": ["worker-1"]}));
    rig.request("NodeOperation", "once", json!({"operation": "reboot", "targetNodes": ["cp-1"]}));
    rig.once().await.exits(0);
    let (reboots, original) = (rig.lab.truth().reboot_order, rig.read("cluster.yaml"));
    rig.cli("run -f cluster.yaml --log fresh --once").await.exits(0);

    rig.order("pause").await;
    rig.write(
        "cluster.yaml",
        &original.replace(r#""lab""#, r#""renamed""#).replace(r#""back""#, r#""again""#),
    );
    let status = rig.cli("run -f cluster.yaml --log log --once -o json").await.json();
    assert_eq!(status["clusters"]["renamed"]["paused"], true, "{status}");
    rig.order("resume").await;
    rig.once().await;
    rig.write("cluster.yaml", &original);
    rig.once().await.exits(0);
    assert_eq!(rig.lab.truth().reboot_order, reboots);
}

#[tokio::test(flavor = "multi_thread")]
async fn input_that_would_be_skipped_or_refused_is_named_before_any_cordon() {
    let rig = Rig::light(&format!("{OLD_API}, controlPlanes: 1, workers: 1")).await;
    rig.declare(json!({"overrides": [{"selector": {"names": ["worker1"]}, "talosVersion": "v1.12.6"}]}));
    let plan = rig.plan().await;
    assert!(
        plan["reached"]["name"] == "lab" && is_held(&plan, "OverrideNamesNoNode", &["worker1"]),
        "{plan}"
    );
    rig.once_held("OverrideNamesNoNode", &["worker1"]).await;

    rig.declare(json!({"overrides": null, "talosVersion": "v1.12.6"}));
    rig.declare_its_configs().await;
    let file = "imported/machineconfig/nodes/worker-1.yaml";
    let imported = rig.read(file);
    rig.write(file, "machine:\n  sysctl: {vm.swappiness: '7'}");
    for command in ["check", "plan"] {
        let place = ["worker-1.yaml", "line 2", "machine.sysctl"];
        rig.cli(&format!("{command} -f cluster.yaml")).await.exits(3).says(&place);
    }

    rig.write(file, &imported);
    rig.edit_base("worker", FILE).await;
    rig.lab.add_fault("worker-1", Fault::RejectsConfig).unwrap();
    let ran = rig.once_stopped("ConfigRefused", &["invalid machine token"]).await;
    rig.assert_no_secret_in(&(ran.stderr + &ran.stdout + &rig.cli("export --log log").await.stdout));
    assert_eq!(rig.lab.truth().nodes["worker-1"].dry_runs, 1);
    rig.assert_untouched();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_stopped_or_cannot_read_its_file_is_not_in_sync() {
    let rig = Rig::light(&format!("{NEW_API}, controlPlanes: 2, workers: 0, timing: {{boot: 2s}}")).await;
    let mut run = rig.daemon_command("--log log --once").spawn().unwrap();
    rig.truth_once("a reboot", |truth| !truth.reboot_order.is_empty()).await;
    assert_eq!(terminate(&mut run).await, Some(3));
    let mut run = rig.daemon_command("--log log --once").spawn().unwrap();
    rig.status_once("it runs", |_| true).await;
    rig.declare(json!({"talosVersion": "latest"}));
    assert_eq!(run.wait().await.unwrap().code(), Some(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_that_starts_while_its_file_is_being_written_waits_for_the_rest() {
    let rig = Rig::light("controlPlanes: 1, workers: 0").await;
    let whole = rig.read("cluster.yaml");
    fs::write(rig.path("cluster.yaml"), whole.replace("v1.12.6", "v1.13.9")).unwrap();
    let _daemon = rig.daemon();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    rig.write("cluster.yaml", &whole);
    rig.is_ready().await;
    assert!(!rig.cli("history --log log -o json").await.exits(0).stdout.contains("NodeStarted"));
}
