//! FleetRollouts in a cluster file.

use driftlog_lab::Fault;
use serde_json::{Value, json};

use crate::rig::{Rig, eventually, merge, names_all};

pub const SMALL: &str = "talos: v1.13.2, controlPlanes: 1, workers: 0";

pub fn rollout(spec: Value) -> Value {
    let waves = json!([{"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}}, {"name": "rest", "selector": {}}]);
    let mut rollout = json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "FleetRollout", "metadata": {"name": "spring"}, "spec": {"soak": "0s", "waves": waves}});
    merge(&mut rollout["spec"], &spec);
    rollout
}

fn member(rig: &Rig, name: &str, ring: &str, spec: Value) -> Value {
    let mut cluster = rig.documents().remove(0);
    cluster["metadata"] = json!({"name": name, "labels": {"ring": ring}});
    let source = |file: &str| json!({"path": rig.path(file)});
    merge(
        &mut cluster["spec"],
        &json!({"talosVersion": null, "talosconfig": source("talosconfig"), "kubeconfig": source("kubeconfig")}),
    );
    merge(&mut cluster["spec"], &spec);
    cluster
}

impl Rig {
    /// The rollout's status, once the cluster has this standing and its message names `data`.
    async fn standing_once(&self, cluster: &str, standing: &str, data: &[&str]) -> Value {
        let is_wanted = |member: &Value| {
            member["name"] == cluster && member["standing"] == standing && names_all(&member["message"], data)
        };
        let has_it = |status: &Value| {
            let waves = status["rollouts"]["spring"]["waves"].as_array().into_iter().flatten();
            status["running"] == true
                && waves.flat_map(|wave| wave["clusters"].as_array().unwrap()).any(is_wanted)
        };
        self.daemon_status_once(&format!("{cluster} is {standing}"), has_it).await["rollouts"]["spring"]
            .take()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_wave_waits_for_a_canary_that_is_on_target_healthy_and_past_its_gates() {
    let (canary, a, b) = tokio::join!(Rig::start(SMALL), Rig::start(SMALL), Rig::start(SMALL));
    let gate = json!({"name": "storage", "cel": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "storage", "expression": "true"}});
    let health = json!({"interval": "100ms", "recoverAfter": "0s"});
    let mut documents = vec![
        rollout(json!({"targetTalosVersion": "v1.13.9", "paused": true})),
        member(&canary, "canary", "canray", json!({"health": health})),
        member(&a, "a", "prod", json!({"talosVersion": "v1.13.2"})),
        member(&b, "b", "prod", json!({})),
    ];
    let mut edit = |index: usize, patch: Value| {
        merge(&mut documents[index], &patch);
        canary.write_documents(&documents);
    };
    edit(0, json!({}));
    canary.cli("check -f cluster.yaml").await.exits(2).says(&["spring", "talosVersion"]);
    edit(2, json!({"spec": {"pinned": true}}));
    canary.cli("check -f cluster.yaml").await.exits(0).says(&["v1.13.2", "v1.13.9"]);

    let mut daemon = canary.daemon();
    assert_eq!(canary.standing_once("b", "waiting", &[]).await["phase"], "Paused");
    edit(0, json!({"spec": {"paused": false, "soak": "1h"}}));
    canary.standing_once("b", "waiting", &["canary"]).await;
    canary.assert_untouched();
    edit(1, json!({"metadata": {"labels": {"ring": "canary"}}}));
    canary.standing_once("canary", "soaking", &[]).await;
    canary.assert_rolled_once("v1.13.9");

    canary.lab.set_usage("cp-1", 99, 30).unwrap();
    canary.standing_once("canary", "unwell", &["cp-1"]).await;
    edit(0, json!({"spec": {"soak": "0s"}}));
    edit(1, json!({"spec": {"gates": [gate]}}));
    canary.lab.set_usage("cp-1", 30, 30).unwrap();
    canary.standing_once("canary", "unwell", &["storage"]).await;
    daemon.kill().await.unwrap();
    b.assert_untouched();

    // `a` is unpinned but cannot be seen, and does not keep `b` from the one place.
    a.lab.add_fault("cp-1", Fault::Unreachable).unwrap();
    edit(2, json!({"spec": {"pinned": false, "talosVersion": null}}));
    canary.kubectl("create configmap storage").await.exits(0);
    let mut daemon = canary.daemon();
    canary.standing_once("b", "done", &[]).await;
    canary.standing_once("a", "waiting", &["Unreachable"]).await;
    b.assert_rolled_once("v1.13.9");
    canary.cli("status --log log").await.says(&["FleetRollout", "spring"]);
    canary.cli("why cp-1 --cluster b --log log").await.exits(0).says(&["spring", "v1.13.9"]);
    daemon.kill().await.unwrap();

    a.lab.clear_fault("cp-1", Fault::Unreachable).unwrap();
    edit(0, json!({"spec": {"soak": "1s"}}));
    let status =
        canary.cli("run -f cluster.yaml --log log --once --timeout 3m -o json").await.exits(0).json();
    assert_eq!(status["rollouts"]["spring"]["phase"], "Complete");
    a.assert_rolled_once("v1.13.9");
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_a_pause_does_not_hide_a_failure_and_an_edit_does_not_exceed_the_limit() {
    let (a, b) = tokio::join!(Rig::start(SMALL), Rig::start(SMALL));
    let one_wave = |talos: &str, limit: u32| {
        rollout(
            json!({"targetTalosVersion": talos, "maxConcurrent": limit, "waves": [{"name": "all", "selector": {}}]}),
        )
    };
    let pair = [member(&a, "a", "", json!({})), member(&b, "b", "", json!({"rollout": {"settle": "1h"}}))];
    let declare = |rollout: Value, paused: [bool; 2]| {
        let mut documents = pair.to_vec();
        documents
            .iter_mut()
            .zip(paused)
            .for_each(|(cluster, paused)| cluster["spec"]["paused"] = json!(paused));
        documents.push(rollout);
        a.write_documents(&documents);
    };
    declare(one_wave("v1.13.1", 2), [false, true]);
    let _daemon = a.daemon();
    a.standing_once("a", "failed", &[]).await;
    declare(one_wave("v1.13.1", 2), [true, false]);
    eventually("both edits", async || (a.records("ClusterDeclared").await.len() == 5).then_some(())).await;
    assert_eq!(a.standing_once("a", "failed", &[]).await["waves"][0]["clusters"][1]["standing"], "waiting");

    // `b` gets the one place and keeps it, settling, through an edit of the target.
    declare(one_wave("v1.13.8", 1), [true, false]);
    b.truth_once("it begins", |truth| truth.nodes["cp-1"].reboots == 1).await;
    declare(one_wave("v1.13.9", 1), [false, false]);
    let status = a
        .daemon_status_once("the edit", |status| status["rollouts"]["spring"]["talosVersion"] == "v1.13.9")
        .await;
    assert_eq!(status["rollouts"]["spring"]["waves"][0]["clusters"][0]["standing"], "waiting");
}
