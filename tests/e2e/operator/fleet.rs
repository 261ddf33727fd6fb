//! A management cluster with two operators, and three clusters of their own.

use driftlog_engine::model::yaml;
use driftlog_lab::Fault;
use serde_json::{Value, json};

use super::{credentials::secret, helm, items, waits_for};
use crate::{
    fleet::{SMALL, rollout},
    rig::{BINARY, Ran, Rig, command, condition, finish},
};

const ACCOUNT: &str = "system:serviceaccount:kube-system:driftlog-fleet";

impl Rig {
    async fn manage(&self, args: &str) -> Ran {
        finish(command(BINARY, self.dir.path(), args).env("KUBECONFIG", "kubeconfig")).await
    }

    async fn register(&self, cluster: &Rig, args: &str) -> Ran {
        self.manage(&format!("register {args} --talosconfig {}", cluster.path("talosconfig").display())).await
    }

    async fn patch(&self, object: &str, patch: Value) -> Ran {
        self.kubectl(&format!("patch {object} --type merge --patch {patch}")).await
    }

    /// In the cluster that it keeps, so without those to driftlog's own resources.
    async fn rights_of(&self, account: &str, namespace: &str) -> Vec<String> {
        let table =
            self.kubectl(&format!("auth can-i --list --as {account} -n {namespace}")).await.exits(0).stdout;
        table
            .lines()
            .filter(|row| !row.contains(".driftlog.dev"))
            .map(|row| row.split_whitespace().collect())
            .collect()
    }

    /// Waits until the rollout in `team` gives a cluster this standing, and returns the rollout's status.
    async fn rollout_shows(&self, cluster: &str, standing: &str) -> Value {
        let shows = |rollout: &Value| {
            members(rollout).any(|member| member["name"] == cluster && member["standing"] == standing)
        };
        self.get_once("-n team fleet spring", shows).await["status"].take()
    }

    async fn ready_reason_is(&self, object: &str, reason: &str) -> Value {
        self.get_once(object, |found| condition(&found["status"], "Ready")["reason"] == reason).await
    }
}

fn members(rollout: &Value) -> impl Iterator<Item = &Value> {
    let waves = rollout["status"]["waves"].as_array().into_iter().flatten();
    waves.flat_map(|wave| wave["clusters"].as_array().into_iter().flatten())
}

fn quick() -> Value {
    json!({"spec": {"rollout": {"settle": "0s", "retryDelay": "100ms"}}})
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_registered_clusters_roll_in_waves_stop_at_a_bad_canary_and_can_change_operators() {
    let home = Rig::with_operator(SMALL, json!({"watchNamespaces": ["team", "edge"]}));
    let (home, canary, a, b) = tokio::join!(home, Rig::start(SMALL), Rig::start(SMALL), Rig::start(SMALL));
    let second = "install second CHART --namespace second --create-namespace --set watchNamespaces={edge}";
    helm(home.dir.path(), second).await.exits(0);

    let preview = home.register(&a, "a -n team --dry-run --declare-versions").await.exits(0);
    let preview: Vec<Value> = yaml::documents(preview.stdout.as_bytes()).unwrap();
    assert!(preview[0]["spec"]["talosVersion"] == "v1.13.2" && preview[1]["kind"] == "Secret");
    assert!(a.kubectl("get serviceaccount -n kube-system driftlog-fleet").await.code != 0);
    for (cluster, name, ring) in [(&canary, "canary", "canary"), (&a, "a", "prod"), (&b, "b", "prod")] {
        let registered =
            home.register(cluster, &format!("{name} -n team --label ring={ring} --output json")).await;
        assert_eq!(registered.exits(0).json()["talosVersion"], "v1.13.2");
        home.patch(&format!("-n team tcl {name}"), quick()).await.exits(0);
    }
    let versions = "get -n team tcl/a secret/a-credentials -o jsonpath={..generation}/{.items[1].metadata.resourceVersion}";
    let before = home.kubectl(versions).await.exits(0).stdout;
    home.register(&a, "a -n team --label ring=prod").await.exits(0);
    home.register(&a, "again -n edge").await.exits(3).says(&["team/a"]);
    home.register(&home, "a -n team").await.exits(3).says(&["team/a"]);
    assert_eq!(home.kubectl(versions).await.stdout, before);
    for identity in [json!({"kubernetes": "other"}), Value::Null] {
        home.patch("-n team tcl a", json!({"spec": {"identity": identity}}))
            .await
            .exits(1)
            .says(&["identity"]);
    }
    let may = async |what: &str| a.kubectl(&format!("auth can-i --as {ACCOUNT} {what}")).await.code == 0;
    assert!(
        may("patch nodes").await && !may("get secrets -n kube-system").await && !may("create pods").await
    );

    for namespace in ["kube-system", "kube-node-lease"] {
        assert_eq!(a.rights_of(ACCOUNT, namespace).await, home.rights_of(super::OPERATOR, namespace).await);
    }

    // A rollout reaches only its own namespace.
    canary.lab.add_fault("cp-1", Fault::Fallback).unwrap();
    let in_namespace = |namespace: &str, talos: &str| {
        let mut rollout = rollout(json!({"targetTalosVersion": talos}));
        rollout["metadata"]["namespace"] = json!(namespace);
        rollout
    };
    home.apply(&[in_namespace("driftlog", "v1.13.5"), in_namespace("team", "v1.13.8")]).await;
    let stopped = home.rollout_shows("team/canary", "failed").await;
    assert_eq!(condition(&stopped, "Stalled")["status"], "True");
    assert_eq!(members(&home.ready_reason_is("fleet spring", "Progressing").await).count(), 0);
    [&a, &b].into_iter().for_each(Rig::assert_untouched);

    canary.lab.clear_fault("cp-1", Fault::Fallback).unwrap();
    home.patch("-n team fleet spring", json!({"spec": {"targetTalosVersion": "v1.13.9"}})).await.exits(0);
    home.get_once("-n team drift", |list| {
        items(list).iter().any(|signal| signal["spec"].to_string().contains("v1.13.9"))
    })
    .await;
    home.kubectl("annotate -n team tcl canary driftlog.dev/order=retry").await.exits(0);
    a.truth_once("the wave begins", |truth| truth.nodes["cp-1"].cordoned || truth.nodes["cp-1"].reboots > 0)
        .await;
    assert!(canary.lab.truth().nodes["cp-1"].talos == "v1.13.9" && b.installs() == 0);
    home.kill_operator().await;
    assert_eq!(members(&home.ready_reason_is("-n team fleet spring", "Complete").await).count(), 3);
    [&a, &b].into_iter().for_each(|cluster| cluster.assert_rolled_once("v1.13.9"));
    assert!(home.kubectl("get -n team tcl a -o jsonpath={.spec.talosVersion}").await.stdout.is_empty());
    home.patch("-n team tcl a", json!({"spec": {"talosVersion": "v1.13.9"}})).await.exits(0);
    home.rollout_shows("team/a", "refused").await;

    let stolen = json!({"config": home.read("talosconfig"), "kubeconfig": home.read("kubeconfig")});
    home.apply(&[secret("team", "a-credentials", stolen)]).await;
    home.get_once("-n team tcl a", |found| waits_for(&found["status"], "WrongCluster")).await;
    home.assert_untouched();

    let unregister = async || home.manage("unregister b -n team --output json").await.exits(0).json();
    assert_eq!(unregister().await["removed"], true);
    home.kubectl("get -n team secret b-credentials").await.exits(1).says(&["NotFound"]);
    assert_eq!(unregister().await["removed"], false);
    hand_over(&home, &b).await;
    home.assert_never_denied();
    assert_eq!(
        [
            home.lab.api_denials("system:serviceaccount:second:"),
            canary.lab.api_denials(ACCOUNT),
            b.lab.api_denials(ACCOUNT)
        ]
        .concat(),
        [""; 0]
    );
}

/// Both operators watch `edge`.
async fn hand_over(home: &Rig, cluster: &Rig) {
    let both = format!("kubeconfig:{}", cluster.path("own-context").display());
    let mut admin: Value = yaml::documents(cluster.read("kubeconfig").as_bytes()).unwrap().remove(0);
    for (list, name) in [("clusters", "b"), ("users", "b"), ("contexts", "b-admin")] {
        admin[list][0]["name"] = json!(name);
    }
    admin["contexts"][0]["context"] = json!({"cluster": "b", "user": "b"});
    cluster.write("own-context", &admin.to_string());
    let register = format!(
        "register b -n edge --context b-admin --talosconfig {}",
        cluster.path("talosconfig").display()
    );
    finish(command(BINARY, home.dir.path(), &register).env("KUBECONFIG", both)).await.exits(0);
    let first = home.ready_reason_is("-n edge tcl b", "InSync").await;
    home.event_on("edge", "TalosCluster", "AnotherOperator").await;
    let operators =
        [("driftlog/driftlog", "driftlog", "driftlog-0"), ("second/second", "second", "second-driftlog-0")];
    let (old, new): (Vec<_>, Vec<_>) = operators
        .into_iter()
        .partition(|(name, ..)| first["metadata"]["annotations"]["driftlog.dev/operator"] == *name);
    let told = |(_, namespace, pod): (&str, &str, &str), event: &str| {
        home.lab.pod_logs(namespace, pod).lines().any(|line| line.contains("edge/b") && line.contains(event))
    };
    assert!(told(old[0], "ClusterPinned") && !told(new[0], "ClusterDeclared"));

    let (server, user) = (&admin["clusters"][0]["cluster"], &admin["users"][0]["user"]);
    let argo = |name: &str, mut config: Value| {
        config["tlsClientConfig"]["caData"] = server["certificate-authority-data"].clone();
        secret("edge", name, json!({"server": server["server"], "config": config.to_string()}))
    };
    let token = cluster.kubectl("create token -n kube-system driftlog-fleet").await.exits(0).stdout;
    let certificate =
        json!({"certData": user["client-certificate-data"], "keyData": user["client-key-data"]});
    home.apply(&[
        argo("argo", json!({"bearerToken": token.trim()})),
        argo("argo-tls", json!({"tlsClientConfig": certificate})),
    ])
    .await;
    home.kubectl(&format!("annotate -n edge tcl b --overwrite driftlog.dev/operator={}", new[0].0))
        .await
        .exits(0);
    crate::rig::eventually("it is let go", async || told(old[0], "ClusterDeleted").then_some(())).await;

    let mut edit = quick();
    edit["spec"]["talosVersion"] = json!("v1.13.10");
    edit["spec"]["kubeconfig"] = json!({"secretRef": {"name": "argo"}});
    home.patch("-n edge tcl b", edit).await.exits(0);
    home.get_once("-n edge tcl b", |found| {
        found["status"]["observedTalosVersion"] == "v1.13.10"
            && condition(&found["status"], "Ready")["status"] == "True"
    })
    .await;
    assert!(cluster.installs() == 2 && told(new[0], "NodeFinished") && !told(old[0], "NodeStarted"));

    let back = json!({"metadata": {"annotations": {"driftlog.dev/operator": old[0].0}}, "spec": {"kubeconfig": {"secretRef": {"name": "argo-tls"}}}});
    home.patch("-n edge tcl b", back).await.exits(0);
    home.get_once("-n edge tcl b", |found| {
        let status = &found["status"];
        status["log"]["logId"] == first["status"]["log"]["logId"]
            && status["observedGeneration"] == found["metadata"]["generation"]
            && condition(status, "Ready")["status"] == "True"
    })
    .await;
}
