//! Upgrades by the operator, through kills, failures and a lost log.

use std::time::Duration;

use driftlog_lab::Fault;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{OPERATOR, items};
use crate::rig::{NEW_API, OLD_API, Rig, condition, eventually};

async fn metrics(rig: &Rig) -> String {
    let pod =
        rig.get_once("pod driftlog-0", |pod| condition(&pod["status"], "Ready")["status"] == "True").await;
    let mut stream =
        tokio::net::TcpStream::connect((pod["status"]["podIP"].as_str().unwrap(), 8080)).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn a_whole_roll_is_made_of_jobs_and_told_in_objects_events_and_metrics() {
    let on_first_worker = json!({"nodeSelector": {"kubernetes.io/hostname": "worker-1"}});
    let rig = Rig::with_operator(
        &format!("{NEW_API}, workers: 2, nodes: {{cp-3: {{talos: v1.12.6}}}}"),
        on_first_worker,
    )
    .await;
    rig.deploy(json!({"paused": true})).await;
    rig.in_namespace("wait taloscluster/lab --for condition=Drifted --timeout 100s").await.exits(0);
    assert!(
        metrics(&rig)
            .await
            .contains(r#"driftlog_drifted_nodes{namespace="driftlog",cluster="lab",kind="talosVersion"} 5"#)
    );
    rig.deploy(json!({"paused": false})).await;
    rig.operated_to("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
    rig.assert_never_denied();
    assert_eq!(
        rig.lab.truth().reboot_order,
        ["cp-2", "cp-3", "cp-1", "worker-2", "worker-1"],
        "its own node goes last"
    );

    // Five pulls, a handover, one call on the old API and four installs with their reboots.
    let runs = rig.job_runs();
    assert!(runs.len() == 15 && runs.iter().all(|(order, node)| order["name"] != *node), "{runs:#?}");
    let job = &rig.get_once("jobs", |jobs| !items(jobs).is_empty()).await["items"][0];
    assert_eq!([&job["spec"]["backoffLimit"], &job["spec"]["ttlSecondsAfterFinished"]], [0, 600]);
    assert!(
        job["spec"]["activeDeadlineSeconds"].is_u64()
            && job["metadata"]["ownerReferences"][0]["name"] == "lab"
    );
    assert_eq!(job["spec"]["template"]["spec"]["serviceAccountName"], "driftlog-step");

    rig.in_namespace("wait upgradepolicy --all --for condition=Ready --timeout 100s").await.exits(0);
    rig.in_namespace("get tcl,drift,upol").await.exits(0).says(&["InSync", "confirmed", "Succeeded", "5/5"]);
    rig.in_namespace("describe taloscluster lab").await.exits(0).says(&["DriftDetected"]);
    // Each node has its own event, though they all have one reason.
    for kind in ["TalosCluster", "UpgradePolicy"] {
        let is_it =
            |event: &&Value| event["involvedObject"]["kind"] == kind && event["reason"] == "NodeFinished";
        rig.get_once("events", |events| items(events).iter().filter(is_it).count() == 5).await;
    }
    let explained = rig.kubectl("explain taloscluster.spec.rollout.settle").await.exits(0).stdout;
    assert!(explained.contains("DESCRIPTION") && !explained.contains("<empty>"), "{explained}");
    let text = metrics(&rig).await;
    for series in
        ["driftlog_up 1", "driftlog_certificate_expiry_timestamp_seconds{", r#"cluster="lab",step="verify"}"#]
    {
        assert!(text.contains(series), "no {series} in {text}");
    }

    // Projections come back, and once they have, nothing more is written.
    let snapshot = |list: &Value| {
        items(list)
            .iter()
            .map(|object| {
                (object["spec"].clone(), object["status"]["phase"].clone(), object["status"]["state"].clone())
            })
            .collect::<Vec<_>>()
    };
    let before = snapshot(&rig.get_once("drift,upol", |_| true).await);
    let policy = rig.in_namespace("get upol -o name").await.stdout;
    rig.in_namespace("delete driftsignals --all").await.exits(0);
    rig.in_namespace(&format!(r#"patch {policy} --type merge -p {{"spec":{{"allowDowngrade":true}}}}"#))
        .await
        .exits(0);
    rig.in_namespace(&format!(
        r#"patch {policy} --subresource status --type merge -p {{"status":{{"phase":"Failed"}}}}"#
    ))
    .await
    .exits(0);
    rig.get_once("drift,upol", |list| {
        snapshot(list) == before
            && items(list)
                .iter()
                .all(|object| object["status"]["observedGeneration"] == object["metadata"]["generation"])
    })
    .await;
    let writes = rig.lab.api_writes(OPERATOR);
    rig.lab.renew_service_accounts().await;
    let expiry = |text: &str| {
        text.lines().find(|line| line.starts_with("driftlog_certificate_expiry")).map(str::to_owned)
    };
    // The slow poll is what picks the new certificate up, so this also spans a whole quiet round.
    eventually("the renewed certificate is in use", async || {
        (expiry(&metrics(&rig).await) != expiry(&text)).then_some(())
    })
    .await;
    let since = rig.lab.api_writes(OPERATOR).split_off(writes.len());
    // At most the new pkiExpiryDate.
    assert!(since.is_empty() || since == ["patch talosclusters/status driftlog/lab 200"], "{since:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_one_node_cluster_is_upgraded_by_the_operator_that_it_runs() {
    let rig = Rig::with_operator(
        "talos: v1.12.6, target: {talos: v1.13.8}, controlPlanes: 1, workers: 0",
        json!({}),
    )
    .await;
    rig.deploy(json!({})).await;
    rig.operated_to("v1.13.8").await;
    rig.assert_rolled_once("v1.13.8");
    rig.deploy(json!({"talosVersion": "v1.13.9"})).await;
    rig.operated_to("v1.13.9").await;
    let node = &rig.lab.truth().nodes["cp-1"];
    assert_eq!((node.installs.len(), node.reboots, node.cordoned), (2, 2, false));
    assert!(node.pods_at_reboot.iter().any(|pod| pod.contains("driftlog-0")), "it does not evict itself");
    rig.assert_never_denied();
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_an_operator_that_is_killed_at_random_moments_upgrades_each_node_once() {
    let rig =
        Rig::with_operator(&format!("{NEW_API}, workers: 1, nodes: {{cp-2: {{talos: v1.12.6}}}}"), json!({}))
            .await;
    rig.deploy(json!({"rollout": {"drainTimeout": "1m"}})).await;
    let mut kills = 0;
    let killing = async {
        while kills < 15 {
            rig.kill_operator().await;
            kills += 1;
            tokio::time::sleep(Duration::from_millis(fastrand::u64(200..2500 + 100 * kills))).await;
        }
    };
    tokio::select! {
        () = killing => {}
        () = rig.operated_to("v1.13.9") => {}
    }
    assert!(kills >= 5);
    rig.operated_to("v1.13.9").await;
    rig.assert_rolled_once("v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn attempts_are_counted_across_restarts_until_they_succeed_or_are_used_up() {
    let faults = "nodes: {cp-1: {faults: [install-fails-once]}, worker-1: {faults: [install-fails]}}";
    let rig =
        Rig::with_operator(&format!("{NEW_API}, controlPlanes: 1, workers: 1, {faults}"), json!({})).await;
    rig.deploy(json!({})).await;
    rig.truth_once("a second failure", |truth| truth.nodes["worker-1"].installs.len() == 2).await;
    rig.kill_operator().await;
    let policy = &rig.get_once("upol", |list| list["items"][0]["status"]["phase"] == "Failed").await["items"]
        [0]["status"];
    assert_eq!((&policy["retryCount"], &policy["progress"]["failedNode"]), (&json!(4), &json!("worker-1")));
    assert!(policy["jobName"].as_str().unwrap().contains("-worker-1-install-3-"));
    rig.cluster_once(|status| condition(status, "Stalled")["reason"] == "RetriesExhausted").await;
    let nodes =
        rig.truth_once("it is back in service", |truth| !truth.nodes["worker-1"].cordoned).await.nodes;
    assert_eq!(
        ["cp-1", "worker-1"].map(|name| (nodes[name].installs.len(), nodes[name].reboots)),
        [(2, 1), (3, 0)]
    );

    rig.lab.clear_fault("worker-1", Fault::InstallFails).unwrap();
    rig.in_namespace("annotate taloscluster lab driftlog.dev/order=retry").await.exits(0);
    rig.operated_to("v1.13.9").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_finished_operation_deletes_itself_and_one_that_is_created_again_does_nothing() {
    let rig = Rig::with_operator(
        &format!("{OLD_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"),
        json!({}),
    )
    .await;
    rig.request("UpgradePolicy", "tonight", json!({"targetTalosVersion": "v1.13.9"}));
    rig.deploy(json!({"drift": {"versions": "report"}, "operationTTL": "5s"})).await;
    rig.get_once("upol tonight", |policy| policy["status"]["phase"] == "Succeeded").await;
    rig.kill_operator().await;
    rig.get_once("upol,drift", |list| list["items"] == json!([])).await;

    rig.talosctl("-n worker-1 rollback").await;
    rig.cluster_once(|status| condition(status, "Drifted")["status"] == "True").await;
    rig.deploy(json!({"operationTTL": "0s"})).await;
    let policy = rig.get_once("upol tonight", |policy| policy["status"]["repeat"] == true).await;
    assert_eq!(condition(&policy["status"], "Ready")["reason"], "AlreadyRan");
    rig.kill_operator().await;
    rig.deploy(json!({"operationTTL": "1s"})).await;
    rig.cluster_once(|status| status["waitingFor"][0]["reason"] == "ReportOnly").await;
    assert_eq!(
        (&rig.get_once("upol tonight", |_| true).await["metadata"]["uid"], rig.installs()),
        (&policy["metadata"]["uid"], 1)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standalone_daemon_is_fenced_out_and_a_lost_log_is_fenced_until_its_loss_is_accepted() {
    let on_control_plane = json!({"nodeSelector": {"kubernetes.io/hostname": "cp-1"}});
    let rig = Rig::with_operator(
        &format!("{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}"),
        on_control_plane,
    )
    .await;
    rig.protect_a_pod_on("worker-1").await;
    rig.deploy(json!({"rollout": {"drainTimeout": "5m"}})).await;
    rig.truth_once("a cordon", |truth| truth.nodes["worker-1"].cordoned).await;

    rig.declare(json!({"talosconfig": {"path": "talosconfig"}}));
    let laptop = rig.daemon();
    assert_eq!(rig.held("Fenced").await["nodes"], json!(["worker-1"]));
    assert!(rig.records("StepStarted").await.is_empty());
    drop(laptop);

    let old = rig.cluster_once(|_| true).await["log"]["logId"].take();
    rig.in_namespace("delete pvc/log-driftlog-0 pod/driftlog-0").await.exits(0);
    rig.cluster_once(|status| status["log"]["logId"] != old && status["waitingFor"][0]["reason"] == "Fenced")
        .await;
    rig.kubectl("delete pdb keep-db").await.exits(0);
    rig.kubectl(r#"patch lease -n kube-system driftlog --type merge -p {"spec":{"renewTime":"2020-01-01T00:00:00.000000Z"}}"#).await.exits(0);
    rig.cluster_once(|status| condition(status, "HumanInterventionRequired")["reason"] == "HolderGone").await;
    assert_eq!(rig.installs(), 0);
    rig.in_namespace("annotate taloscluster lab driftlog.dev/order=accept-loss").await.exits(0);
    rig.operated_to("v1.13.9").await;
    assert!(rig.installs() == 1 && !rig.lab.truth().nodes["worker-1"].cordoned);
    rig.get_once("upol", |list| items(list).len() == 1).await;

    // A status that has seen more of this log than the log has is not overwritten.
    rig.in_namespace(r#"patch tcl lab --subresource status --type merge -p {"status":{"log":{"seq":9999}}}"#)
        .await
        .exits(0);
    let status = rig
        .cluster_once(|status| condition(status, "HumanInterventionRequired")["reason"] == "LogBehind")
        .await;
    assert_eq!(status["log"]["seq"], 9999);
    rig.in_namespace("annotate taloscluster lab driftlog.dev/order=accept-loss").await.exits(0);
    rig.cluster_once(|status| status["log"]["seq"] != 9999 && condition(status, "Ready")["status"] == "True")
        .await;
}
