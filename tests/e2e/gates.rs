//! Windows, gates and hooks.

use chrono::{TimeDelta, Timelike, Utc};
use serde_json::{Value, json};

use crate::rig::{NEW_API, OLD_API, Rig, is_held};

async fn two_workers(more: &str) -> Rig {
    Rig::start(&format!(
        "{OLD_API}, controlPlanes: 1, workers: 2, {more} nodes: {{cp-1: {{talos: v1.13.9}}}}"
    ))
    .await
}

fn window(opens_in_hours: i64) -> Value {
    let opens = Utc::now() + TimeDelta::hours(opens_in_hours);
    json!({"windows": [{"name": "night", "start": format!("{} {} * * *", opens.minute(), opens.hour()), "durationMinutes": 120}]})
}

#[tokio::test(flavor = "multi_thread")]
async fn no_node_begins_outside_a_window_and_one_that_has_begun_is_finished() {
    let rig = two_workers("timing: {boot: 2s},").await;
    rig.declare(window(3));
    let plan = rig.plan().await;
    assert!(plan["nextWindow"]["name"] == "night" && is_held(&plan, "OutsideWindow", &["night"]), "{plan}");
    rig.once_held("OutsideWindow", &["night"]).await;
    assert!(rig.lab.truth().timeline.is_empty());

    rig.declare(window(-1));
    let _daemon = rig.daemon();
    rig.truth_once("an install", |truth| !truth.nodes["worker-1"].installs.is_empty()).await;
    rig.declare(window(3));
    let status = rig
        .status_once("at rest", |status| {
            status["holds"].as_array().unwrap().iter().map(|hold| &hold["reason"]).eq(["OutsideWindow"])
        })
        .await;
    assert_eq!(status["nextWindow"]["opens"], status["holds"][0]["opens"]);
    let worker = &rig.lab.truth().nodes["worker-1"];
    assert_eq!((worker.talos.as_str(), worker.cordoned, rig.installs()), ("v1.13.9", false, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn gates_are_closed_for_each_kind_of_doubt_and_need_fresh_evidence_before_every_node() {
    let rig = two_workers("").await;
    let storage = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "storage", "expression": "object.data.replicas == 'healthy'"});
    rig.declare(json!({"gates": [{"name": "storage", "cel": storage}, {"name": "apps", "argoCD": {"name": "apps", "namespace": "default", "revision": "abc"}}]}));
    let _daemon = rig.daemon();
    let closed = async |gate: &str, words: &str| {
        let says = |hold: &Value| {
            hold["reason"] == "GateClosed"
                && hold["gate"] == gate
                && hold["why"]["kind"].as_str().unwrap().contains(words)
        };
        rig.status_once(words, |status| status["holds"].as_array().unwrap().iter().any(says)).await;
    };
    let set_storage = async |data: Value| {
        rig.apply(&[
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "storage"}, "data": data}),
        ])
        .await
    };
    closed("storage", "Missing").await;
    closed("apps", "UnknownKind").await;
    let plan = rig.plan().await;
    assert!(["storage", "apps"].iter().all(|gate| is_held(&plan, "GateClosed", &[gate])), "{plan}");
    set_storage(json!({"other": ""})).await;
    closed("storage", "Eval").await;
    set_storage(json!({"replicas": "rebuilding"})).await;
    closed("storage", "False").await;

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": "Application", "plural": "applications"},
                      "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}]});
    rig.apply(&[json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "applications.argoproj.io"}, "spec": spec})]).await;
    rig.kubectl("wait crd/applications.argoproj.io --for condition=Established").await.exits(0);
    let reconcile = async |revision: &str| {
        let target = json!({"source": {"repoURL": "https://git.example/apps", "path": "."}, "destination": {"namespace": "default"}});
        let sync = json!({"status": "Synced", "revision": revision, "comparedTo": target});
        let status =
            json!({"sync": sync, "health": {"status": "Healthy"}, "reconciledAt": Utc::now().to_rfc3339()});
        rig.apply(&[json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "apps"}, "spec": target, "status": status})]).await;
    };
    reconcile("older").await;
    set_storage(json!({"replicas": "healthy"})).await;
    closed("apps", "Revision").await;
    rig.assert_untouched();

    reconcile("abc").await;
    closed("apps", "Evidence").await;
    assert_eq!(rig.lab.truth().reboot_order, ["worker-1"]);
    reconcile("abc").await;
    rig.in_sync_on("v1.13.9").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hooks_surround_nodes_and_operations_and_the_after_hooks_also_follow_a_failure() {
    let rig = Rig::start(&format!(
        "{NEW_API}, controlPlanes: 1, workers: 1, nodes: {{worker-1: {{faults: [log-lost]}}}}"
    ))
    .await;
    let hook =
        |name: &str| json!({"command": ["sh", "-c", format!("echo {name} $DRIFTLOG_NODE >> hooks.txt")]});
    let hooks = json!({"beforeOperation": hook("open"), "afterOperation": hook("close"), "beforeNode": {"command": ["sleep", "100"], "timeout": "300ms"}, "afterNode": hook("after")});
    rig.declare(json!({"hooks": hooks, "rollout": {"maxRetry": 1}}));
    let ran = || rig.read("hooks.txt").replace('\n', ", ");
    rig.once_stopped("RetriesExhausted", &["cp-1"]).await;
    rig.assert_recorded(json!({"problem": {"step": "beforeNode"}})).await;
    assert_eq!(ran(), "open, after cp-1, close, ");
    rig.assert_untouched();

    rig.write("hooks.txt", "");
    rig.declare(json!({"hooks": {"beforeNode": {"command": hook("before")["command"], "timeout": "1m"}}}));
    rig.order("retry").await;
    rig.once_stopped("InstallUnknown", &["worker-1"]).await;
    assert_eq!(ran(), "open, before cp-1, after cp-1, before worker-1, after worker-1, close, ");
}
