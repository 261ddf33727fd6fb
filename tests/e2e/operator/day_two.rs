//! Day-2 operations as custom resources, under the chart's RBAC.

use std::time::Duration;

use driftlog_lab::S3;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::waits_for;
use crate::{backups::s3_keys, rig::Rig};

fn object(kind: &str, name: &str, cluster: &str, mut spec: Value) -> Value {
    spec["clusterRef"] = json!({"name": cluster});
    json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": "driftlog"}, "spec": spec})
}

fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "driftlog"}, "stringData": data})
}

impl Rig {
    async fn object_reaches(&self, what: &str, phase: &str) -> Value {
        self.get_once(what, |found| found["status"]["phase"] == phase).await["status"].take()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_the_operator_runs_a_bundle_on_its_own_cluster_and_refuses_to_restore_it() {
    let dir = TempDir::new().unwrap();
    let (rig, s3) =
        tokio::join!(Rig::with_operator("controlPlanes: 1, workers: 2", json!({})), S3::start(dir.path()));
    let s3 = s3.unwrap();
    rig.deploy(json!({})).await;
    rig.operated_to("v1.12.6").await;
    let own = rig.in_namespace("get pod driftlog-0 -o jsonpath={.spec.nodeName}").await.stdout;
    let other = if own == "worker-1" { "worker-2" } else { "worker-1" };
    let store = json!({"s3": {"bucket": s3.bucket(), "endpoint": s3.endpoint(), "credentials": {"secretRef": {"name": "s3"}}}});
    let in_clear = json!({"s3": store["s3"], "unencrypted": true});
    let parts = json!([
        {"etcdMaintenance": {"operation": "backup", "destination": in_clear}},
        {"machineConfigBackup": {"destination": in_clear}},
        {"nodeMaintenance": {"operation": "patch", "patch": {"secretRef": {"name": "s3"}}, "targetNodes": [other]}},
        {"etcdMaintenance": {"operation": "defrag"}},
        {"nodeOperation": {"operation": "reboot", "targetNodes": [other]}},
        {"nodeOperation": {"operation": "decommission", "targetNodes": [other]}},
    ]);
    rig.apply(&[
        secret("s3", json!({"credentials": s3_keys(&s3), "patch": "machine: {sysctls: {vm.swappiness: '9'}}"})),
        object("MaintenanceBundle", "night", "lab", json!({"operations": parts})),
        object("EtcdMaintenance", "back", "lab", json!({"operation": "restore", "source": store, "backup": "any", "confirm": "lab"})),
        object("EtcdMaintenance", "nightly", "lab", json!({"operation": "backup", "destination": in_clear, "schedule": "0 3 1 1 *", "timezone": "Europe/Berlin"})),
        object("EtcdMaintenance", "leaky", "lab", json!({"operation": "backup", "destination": store, "schedule": "@daily"})),
    ]).await;
    assert_eq!(rig.object_reaches("bundle night", "Succeeded").await["stages"].as_array().unwrap().len(), 6);
    assert!(
        rig.object_reaches("etcdmaint nightly", "Scheduled").await["nextRun"]
            .as_str()
            .unwrap()
            .ends_with("-01-01T02:00:00Z")
    );
    rig.get_once("etcdmaint back", |found| waits_for(&found["status"], "Refused")).await;
    rig.cluster_once(|cluster| crate::rig::condition(cluster, "ScheduleRefused")["status"] == "True").await;
    for refused in ["back", "leaky"] {
        rig.operator_records("HoldStarted", |record| {
            record["hold"]["reason"] == "Refused" && record["hold"]["operation"] == refused
        })
        .await;
    }
    let steps: Vec<Value> =
        rig.job_runs().into_iter().map(|(order, _)| order["id"]["step"].clone()).collect();
    assert_eq!(
        (steps, s3.keys().await.unwrap().len()),
        (vec![json!("defragment"), json!("reboot"), json!("shutdown")], 2)
    );
    assert!(rig.runs(other, "swappiness") && rig.story_of(other).contains(&"delete-node".into()));

    rig.in_namespace("annotate taloscluster lab driftlog.dev/refresh-node-roster=now").await.exits(0);
    rig.operator_records("OrderGiven", |record| record["order"] == "refresh").await;
    rig.event_on("driftlog", "TalosCluster", "OrderGiven").await;
    let cluster = rig
        .get_once("taloscluster lab", |cluster| {
            cluster["metadata"]["annotations"]["driftlog.dev/refresh-node-roster"].is_null()
        })
        .await;
    assert!(
        cluster["status"]["decommissioned"] == json!([other])
            && cluster["status"]["pkiExpiryDate"].is_string()
    );
    rig.assert_never_denied();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_renews_a_talosconfig_in_its_secret() {
    let rig = Rig::with_operator("controlPlanes: 1, workers: 0", json!({})).await;
    let short = rig.lab.talosconfig_valid_for(Duration::from_secs(86_400)).unwrap();
    rig.apply(&[secret("login", json!({"config": short}))]).await;
    rig.deploy(json!({"talosconfig": {"secretRef": {"name": "login"}}, "renewCredentials": ["talosconfig"]}))
        .await;
    rig.get_once("pkirot", |list| {
        list["items"][0]["status"]["phase"] == "Succeeded" && list["items"][0]["status"]["result"].is_string()
    })
    .await;
    let renewed = rig
        .in_namespace("get secret login -o go-template={{.data.config|base64decode}}")
        .await
        .exits(0)
        .stdout;
    assert_ne!(renewed, short);
    rig.write("talosconfig", &renewed);
    rig.talosctl("-n cp-1 get machineconfig").await;
}
