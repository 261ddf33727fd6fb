//! Who gets which access, and that one bad object holds up no other.

use driftlog_engine::model::yaml;
use serde_json::{Value, json};

use crate::{
    operator_rig::waits_for,
    rig::{OLD_API, Rig, condition},
};

pub fn cluster(namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn secret(namespace: &str, name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "stringData": data})
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_named_cluster_gets_the_operators_access_and_the_others_problems_are_their_own() {
    let rig = Rig::with_operator(
        &format!("{OLD_API}, controlPlanes: 1, workers: 0"),
        json!({"watchNamespaces": ["team"]}),
    )
    .await;
    let from = |name: &str| json!({"secretRef": {"name": name}});
    let mut kubeconfig: Value = yaml::documents(rig.read("kubeconfig").as_bytes()).unwrap().remove(0);
    kubeconfig["users"][0]["user"] =
        json!({"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"});
    let target = "v1.13.9";
    rig.apply(&[
        cluster("team", "lab", json!({"talosVersion": target})),
        cluster("driftlog", "bare", json!({"talosVersion": target})),
        cluster("driftlog", "borrower", json!({"talosVersion": target, "talosconfig": from("driftlog-talos")})),
        cluster("team", "no-secret", json!({"talosVersion": target, "talosconfig": from("driftlog-talos")})),
        secret("team", "files", json!({"config": rig.read("talosconfig"), "kubeconfig": kubeconfig.to_string()})),
        cluster("team", "reads-files", json!({"talosVersion": target, "talosconfig": from("files"), "kubeconfig": from("files")})),
        json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "UpgradePolicy", "metadata": {"namespace": "team", "name": "orphan"}, "spec": {"clusterRef": {"name": "none"}}}),
    ])
    .await;
    for (object, reason) in [
        ("-n team tcl lab", "InvalidSpec"),
        ("tcl bare", "InvalidSpec"),
        ("tcl borrower", "InvalidSpec"),
        ("-n team tcl no-secret", "Credentials"),
        ("-n team tcl reads-files", "Credentials"),
        ("-n team upol orphan", "ClusterNotFound"),
    ] {
        let has_it =
            |status: &Value| condition(status, "Ready")["reason"] == reason || waits_for(status, reason);
        let found = rig.get_once(object, |found| has_it(&found["status"])).await;
        assert_ne!(condition(&found["status"], "Ready")["status"], "True");
    }
    rig.assert_untouched();

    for (spec, field) in [
        (json!({"talosVersion": "1.13"}), "spec.talosVersion"),
        (json!({"rollout": {"maxUnavailable": 0}}), "maxUnavailable"),
        (json!({"rollout": {"settle": "soon"}}), "spec.rollout.settle"),
        (json!({"talosconfig": {"path": "/etc/passwd"}}), "path"),
        (json!({"overrides": [{"selector": {"role": "worker"}}]}), "spec.overrides"),
    ] {
        rig.write("bad.json", &cluster("team", "bad", spec).to_string());
        rig.kubectl("apply -f bad.json").await.exits(1).says(&[field]);
    }

    rig.kubectl("-n team delete tcl reads-files --timeout 100s").await.exits(0);
    // Credentials from a Secret, with the kubeconfig asked from Talos, and Jobs in the cluster's namespace.
    rig.apply(&[cluster(
        "team",
        "good",
        json!({"talosVersion": target, "talosconfig": from("files"), "rollout": {"settle": "0s"}}),
    )])
    .await;
    rig.get_once("-n team tcl good", |found| {
        found["status"]["observedTalosVersion"] == target
            && condition(&found["status"], "Ready")["status"] == "True"
    })
    .await;
    rig.assert_rolled_once(target);
    assert!(rig.lab.truth().pod_runs.iter().all(|run| run.namespace == "team" || run.name == "driftlog-0"));
    rig.assert_never_denied();
}
