//! Orders, edits and signals while the daemon runs.

use std::time::Instant;

use driftlog_engine::model::Time;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::{BINARY, NEW_API, OLD_API, Ran, Rig, command, condition, finish, terminate};

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_and_an_edit_take_effect_after_the_node_in_flight() {
    let rig = Rig::start(
        "talos: v1.12.6, target: {talos: v1.13.8}, controlPlanes: 1, workers: 2, timing: {boot: 2s}",
    )
    .await;
    let _daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["cp-1"].installs.is_empty()).await;
    rig.order("pause").await;
    rig.status_once("paused at rest", |status| {
        status["holds"].as_array().unwrap().iter().map(|hold| &hold["reason"]).eq(["Paused"])
    })
    .await;
    let truth = rig.lab.truth();
    assert_eq!(
        (truth.nodes["cp-1"].talos.as_str(), truth.nodes["cp-1"].cordoned, rig.installs()),
        ("v1.13.8", false, 1)
    );
    assert_eq!(rig.records("OrderGiven").await[0]["by"], "ann");

    // A broken edit changes nothing.
    let good = rig.read("cluster.yaml");
    rig.write("cluster.yaml", &good.replace("v1.13.8", "1.13"));
    crate::rig::eventually("the error is shown", async || {
        rig.cli("status --log log -o json").await.stdout.contains("`1.13`").then_some(())
    })
    .await;
    rig.write("cluster.yaml", &good);

    rig.order("resume").await;
    rig.truth_once("the next install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.declare(json!({"talosVersion": "v1.13.9"}));
    let truth = rig.in_sync_on("v1.13.9").await;
    assert_eq!(truth.reboot_order, ["cp-1", "worker-1", "cp-1", "worker-1", "worker-2"]);
    assert_eq!(rig.records("OperationFinished").await[0]["outcome"], "Superseded");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_during_the_drain_puts_the_node_back_and_sigterm_stops_cleanly() {
    let rig =
        Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"))
            .await;
    rig.protect_a_pod_on("worker-1").await;
    rig.declare(json!({"rollout": {"drainTimeout": "5m"}}));
    let mut daemon = rig.daemon();
    rig.truth_once("a cordon", |truth| truth.nodes["worker-1"].cordoned).await;
    rig.cli("run -f cluster.yaml --log log --once").await.exits(1);
    rig.cli("verify --log log").await.exits(0);
    assert_eq!(terminate(&mut daemon).await, Some(0));
    assert_eq!(rig.records("DaemonStopped").await.len(), 1);

    rig.order("cancel").await;
    rig.once_held("Cancelled", &[]).await;
    assert!(!rig.lab.truth().nodes["worker-1"].cordoned && rig.installs() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn taking_a_request_out_of_the_file_lets_the_reboot_settle_and_begins_nothing_new() {
    let rig = Rig::start(&format!("{OLD_API}, controlPlanes: 1, workers: 2, timing: {{boot: 2s}}")).await;
    rig.declare(json!({"drift": {"versions": "report"}}));
    rig.once_held("ReportOnly", &["talosVersion"]).await;
    rig.assert_untouched();
    rig.request("UpgradePolicy", "tonight", json!({"targetTalosVersion": "v1.13.9"}));
    let _daemon = rig.daemon();
    rig.truth_once("a worker's install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.write_documents(&rig.documents()[..1]);
    rig.status_once("cancelled", |status| status["operations"]["tonight"]["phase"] == "Cancelled").await;
    let worker = &rig.lab.truth().nodes["worker-1"];
    assert_eq!((worker.talos.as_str(), worker.cordoned, rig.installs()), ("v1.13.9", false, 2));
}

impl Rig {
    /// Pastes the command that `message` suggests into a shell, in another folder than the daemon's.
    async fn paste(&self, message: &Value) -> Ran {
        let suggested =
            message.as_str().unwrap().split('`').find_map(|quoted| quoted.strip_prefix("driftlog "));
        let line = format!("{BINARY} {}", suggested.unwrap_or_else(|| panic!("no command in {message}")));
        finish(command("sh", "/".as_ref(), "-c").arg(line)).await.exits(0)
    }

    async fn approve(&self, node: &str) {
        let is_it = |hold: &&Value| hold["reason"] == "AwaitingApproval" && hold["node"] == node;
        let find = |status: &Value| status["holds"].as_array()?.iter().find(is_it).cloned();
        let hold = find(&self.status_once(node, |status| find(status).is_some()).await).unwrap();
        assert!(self.lab.truth().nodes[node].installs.is_empty());
        self.paste(&hold["message"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_canary_then_an_approval_for_each_node_with_one_excluded_and_one_stopped_in_its_drain() {
    let rig = Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 3")).await;
    rig.protect_a_pod_on("worker-1").await;
    let closed = json!([{"name": "rare", "start": "0 0 29 2 *", "durationMinutes": 1}]);
    rig.declare(json!({"windows": closed, "rollout": {"drainTimeout": "5m"}}));
    rig.once_held("OutsideWindow", &[]).await;
    rig.order("retry").await.says(&["upgrade --now -f /"]);
    rig.order("upgrade --nodes worker-2 --now -f cluster.yaml").await;
    assert_eq!(rig.lab.truth().reboot_order, ["worker-2"]);

    rig.declare(
        json!({"windows": null, "rollout": {"approval": "node", "exclude": [{"names": ["worker-3"]}]}}),
    );
    let _daemon = rig.daemon();
    let after_canary = rig.held("AfterCanary").await;
    rig.cli("plan -f cluster.yaml --log log").await.exits(3).says(&["the running daemon waits"]);
    rig.paste(&after_canary["message"]).await;
    rig.approve("cp-1").await;
    rig.approve("worker-1").await;
    rig.truth_once("a cordon", |truth| truth.nodes["worker-1"].cordoned).await;
    rig.order("pause --now --reason incident").await;
    rig.kubectl("delete pdb keep-db").await.exits(0);
    let paused = rig.held("Paused").await;
    rig.truth_once("an uncordon", |truth| !truth.nodes["worker-1"].cordoned).await;
    assert_eq!(rig.installs(), 2);
    rig.assert_recorded(json!({"order": "pause", "now": true, "reason": "incident", "by": "ann"})).await;
    rig.cli("plan -f cluster.yaml --log log").await.exits(3).says(&["would wait", "paused"]);
    rig.cli("cancel misspelt --log log").await.exits(2).says(&["lab-upgrade-"]);

    rig.paste(&paused["message"]).await;
    let status = rig.status_once("in sync", |status| condition(status, "Ready")["status"] == "True").await;
    assert_eq!(status["nodes"]["worker-3"]["excluded"], true);
    rig.order("status").await.says(&["worker-3", "rollout.exclude"]);
    assert_eq!(rig.lab.truth().reboot_order, ["worker-2", "cp-1", "worker-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_second_roll_has_an_estimate_and_nodes_are_chosen_by_role() {
    let rig = Rig::start("talos: v1.12.5, target: {talos: v1.12.6}, controlPlanes: 1, workers: 2").await;
    rig.once().await.exits(0);
    rig.declare(json!({"talosVersion": "v1.12.7"}));
    let plan = async |log: &str| {
        let plan = rig.cli(&format!("plan -f cluster.yaml --log {log} -o json")).await.exits(3).json();
        plan["clusters"]["lab"]["estimatedSeconds"].as_u64()
    };
    assert!(plan("log").await.is_some() && plan("none").await.is_none());

    let _daemon = rig.daemon();
    rig.status_once("running", |_| true).await;
    let mut watch = command(BINARY, rig.dir.path(), "status --watch --log log -o json");
    let mut watch = watch.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let (mut lines, mut ends) = (BufReader::new(watch.stdout.take().unwrap()).lines(), Vec::new());
    let began = Instant::now();
    while rig.lab.truth().nodes.values().any(|node| node.talos != "v1.12.7")
        && began.elapsed().as_secs() < 120
    {
        let status: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
        let operations = status["clusters"]["lab"]["operations"].as_object().unwrap().values();
        ends.extend(operations.filter_map(|open| open["estimatedEnd"].as_str()?.parse::<Time>().ok()));
    }
    assert!(!ends.is_empty());

    rig.in_sync_on("v1.12.7").await;
    rig.declare(json!({"rollout": {"exclude": [{"names": ["worker-1"]}]}}));
    rig.status_once("excluded", |status| status["nodes"]["worker-1"]["excluded"] == true).await;
    rig.order("node reboot --role worker").await.says(&["worker-1"]);
    rig.order("node rollback --all").await;
    assert_eq!(rig.lab.truth().reboot_order[6..], ["worker-2", "cp-1", "worker-2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wipe_asks_on_a_terminal() {
    let rig = Rig::light("controlPlanes: 1, workers: 1").await;
    let answer = async |answer: &str, arguments: &str| {
        rig.write("answer", answer);
        let mut terminal = command("script", rig.dir.path(), "--quiet --return /dev/null --command");
        terminal.arg(format!("{BINARY} {arguments} -f cluster.yaml --log log"));
        finish(terminal.stdin(std::fs::File::open(rig.path("answer")).unwrap())).await
    };
    answer("\n", "node decommission worker-1 --wipe").await.exits(3).says(&["/var on worker-1"]);
    answer("no\n", "etcd restore --from snapshot --confirm lab")
        .await
        .exits(3)
        .says(&["every control plane"]);
    assert!(!rig.path("log").exists());
    answer("yes\n", "node decommission worker-1 --wipe").await.exits(0);
    rig.assert_recorded(json!({"type": "StepSucceeded", "step": "reset"})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_for_sixty_nodes_is_short() {
    let scenario = format!("{}, controlPlanes: 3, workers: 57", OLD_API.replace("v1.12.6", "v1.11.5"));
    let rig = Rig::light(&scenario).await;
    let plan = rig.cli("plan -f cluster.yaml").await.exits(3).says(&["180 reboots", "v1.13.9"]).stdout;
    assert!(plan.lines().count() < 30, "{plan}");
}
