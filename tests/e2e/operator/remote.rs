//! The commands against an operator, by people who have only a kubeconfig and one of the chart's roles.

use std::fs;

use serde_json::{Value, json};

use super::{credentials::secret, items};
use crate::{
    fleet::rollout,
    prometheus::{AlertCase, assert_alerts, http},
    rig::{BINARY, NEW_API, Ran, Rig, command, condition, eventually, finish, has_fields, is_held},
};

/// Someone with one role in one namespace. They have a token of their own, and no other right.
pub struct Person<'a> {
    rig: &'a Rig,
    name: String,
    pub flags: String,
}

impl Rig {
    pub async fn person(&self, namespace: &str, role: &str) -> Person<'_> {
        let account = format!("{namespace}-{role}");
        self.kubectl(&format!("create serviceaccount {account}")).await.exits(0);
        let binding = format!("{role} --role driftlog-{role} --serviceaccount default:{account}");
        self.kubectl(&format!("--namespace {namespace} create rolebinding {binding}")).await.exits(0);
        let token = self.kubectl(&format!("create token {account}")).await.exits(0).stdout;
        let mut kubeconfig = self.kubectl("config view --raw --flatten -o json").await.exits(0).json();
        kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
        let context = kubeconfig["current-context"].take();
        self.write(&account, &kubeconfig.to_string());
        let flags =
            format!("--namespace {namespace} --kubeconfig {account} --context {}", context.as_str().unwrap());
        Person { rig: self, name: format!("system:serviceaccount:default:{account}"), flags }
    }

    pub async fn scale_operator(&self, replicas: u32) {
        self.in_namespace(&format!("scale statefulset driftlog --replicas {replicas}")).await.exits(0);
        self.get_once("pods driftlog-0", |pod| pod.is_null() == (replicas == 0)).await;
    }
}

impl Person<'_> {
    pub async fn run(&self, args: &str) -> Ran {
        self.rig.cli(&format!("{args} {}", self.flags)).await
    }

    async fn status_once(&self, key: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let status: Value = serde_json::from_str(&self.run("status -o json").await.stdout).ok()?;
            Some(status["clusters"][key].clone()).filter(&holds)
        })
        .await
    }

    /// Waits until the node waits for approval, sees that it is untouched, and approves the plan that is shown.
    async fn approve(&self, node: &str) {
        let status = self
            .status_once("driftlog/lab", node, |status| is_held(status, "AwaitingApproval", &[node]))
            .await;
        let truth = &self.rig.lab.truth().nodes[node];
        assert!(!truth.cordoned && truth.installs.is_empty(), "{truth:?}");
        let plan = status["holds"].as_array().unwrap().iter().find_map(|hold| hold["plan"].as_str()).unwrap();
        self.run(&format!("approve {plan} --cluster lab")).await.exits(0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_operator_role_steers_a_whole_roll_and_gets_its_report() {
    let on_control_plane = json!({"nodeSelector": {"kubernetes.io/hostname": "cp-1"}});
    let rig = Rig::with_operator(&format!("{NEW_API}, controlPlanes: 1, workers: 3"), on_control_plane).await;
    let rollout = json!({"approval": "node", "exclude": [{"names": ["worker-3"]}], "drainTimeout": "5m", "nodeTimeout": "10m"});
    rig.deploy(json!({"rollout": rollout})).await;
    rig.protect_a_pod_on("worker-2").await;
    let person = rig.person("driftlog", "operator").await;
    let upgraded = || {
        Vec::from_iter(
            rig.lab
                .truth()
                .nodes
                .into_iter()
                .filter(|(_, node)| node.talos == "v1.13.9")
                .map(|(name, _)| name),
        )
    };
    person.status_once("driftlog/lab", "it waits", |status| is_held(status, "AwaitingApproval", &[])).await;

    let plan = person.run("plan -o json").await.exits(3).json();
    let stages = plan["clusters"]["driftlog/lab"]["stages"].as_array().unwrap();
    let planned = stages.last().unwrap()["nodes"].as_array().unwrap();
    assert_eq!(Vec::from_iter(planned.iter().map(|node| &node["name"])), ["cp-1", "worker-1", "worker-2"]);
    person.run("plan --cluster lab").await.exits(3).says(&["3 reboots", "keep-db", "--namespace driftlog"]);
    person.run("plan --cluster other").await.exits(2);
    let keys = [&plan["clusters"]["driftlog/lab"]["rollout"], &stages[0]["outline"]];
    assert!(keys.iter().all(|private| private.is_null()), "{plan:#}");

    // The canary has the operator and the only API server on it, and the command follows it through the reboot.
    let approve_canary = async {
        let has_begun = |status: &Value| {
            let mut operations = status["operations"].as_object().into_iter().flatten();
            let canary = operations.find(|(_, operation)| operation["requestedBy"] == person.name);
            canary.is_some_and(|(name, _)| is_held(status, "AwaitingApproval", &[name]))
        };
        person.status_once("driftlog/lab", "the canary waits", has_begun).await;
        person.approve("cp-1").await;
    };
    tokio::join!(person.run("upgrade --nodes cp-1 --reason canary"), approve_canary).0.exits(0);
    person.status_once("driftlog/lab", "the rest waits", |status| is_held(status, "AfterCanary", &[])).await;
    assert_eq!(upgraded(), ["cp-1"]);
    person.run("approve").await.exits(0);
    person.approve("worker-1").await;
    person.approve("worker-2").await;
    // With files, the operator only lends the times of its earlier rolls.
    let spec = json!({"talosconfig": {"path": "talosconfig"}, "talosVersion": "v1.13.9"});
    let file = json!({"apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": "lab"}, "spec": spec});
    rig.write("proposed.yaml", &file.to_string());
    let plan = person.run("plan -f proposed.yaml -o json").await.exits(3).json();
    assert!(plan["clusters"]["lab"]["estimatedSeconds"].is_u64(), "{plan:#}");

    let is_blocked = |status: &Value| status["holds"].to_string().contains("default/keep-db");
    person.status_once("driftlog/lab", "the drain is blocked", is_blocked).await;
    assert!(rig.lab.truth().nodes["worker-2"].cordoned);
    person.run("pause --now --reason database").await.exits(0);
    let truth = rig.truth_once("worker-2 is in service", |truth| !truth.nodes["worker-2"].cordoned).await;
    assert_eq!(
        (truth.nodes["worker-2"].reboots, upgraded()),
        (0, vec!["cp-1".to_owned(), "worker-1".into()])
    );

    rig.kubectl("delete pdb keep-db").await.exits(0);
    person.run("resume").await.exits(0);
    eventually("the roll ends", async || {
        person.run("approve").await.exits(0);
        let status = person.run("status -o json").await.json();
        let operations = status["clusters"]["driftlog/lab"]["operations"].as_object()?;
        (upgraded().len() == 3 && operations.values().all(|operation| !operation["finished"].is_null()))
            .then_some(())
    })
    .await;
    let reboots = Vec::from_iter(rig.lab.truth().nodes.values().map(|node| node.reboots));
    assert_eq!(reboots, [1, 1, 1, 0]);

    let report = person.run("report -o json").await.exits(0).json();
    let rows = report["rows"].as_array().unwrap();
    let canary = rows.iter().find(|row| row["by"] == person.name).unwrap_or_else(|| panic!("{report:#}"));
    assert_eq!(canary["nodes"], json!(["cp-1"]), "{report:#}");
    assert!(
        crate::rig::names_all(
            rows.last().unwrap(),
            &["worker-1", "worker-2", "AwaitingApproval", "Paused", "database"]
        ),
        "{report:#}"
    );
    let orders = person.run("history --kind OrderGiven -o json").await.exits(0).json();
    let stop = json!({"order": "pause", "now": true, "by": person.name, "reason": "database"});
    assert!(orders.as_array().unwrap().iter().any(|record| has_fields(record, &stop)), "{orders:#}");
    person.run("why worker-2").await.exits(0).says(&["database"]);

    // The role does not reach the spec, the cluster's secrets or a node's data.
    for refused in ["node decommission worker-3", "etcd backup --to s3://mine --unencrypted", "export"] {
        person.run(refused).await.exits(1).says(&["admin"]);
    }
    for right in ["patch talosclusters", "get secrets", "create pods --subresource exec"] {
        rig.in_namespace(&format!("auth can-i {right} --as {}", person.name)).await.exits(1);
    }
    rig.assert_never_denied();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_learns_nothing_of_another_and_a_log_that_will_not_open_is_told() {
    let rig = Rig::with_operator("controlPlanes: 1, workers: 0", json!({"watchNamespaces": ["team"]})).await;
    rig.deploy(json!({"talosVersion": null, "kubernetesVersion": null})).await;
    rig.operated_to("v1.12.6").await;
    let mut spring = rollout(json!({"targetTalosVersion": "v1.13.9", "paused": true}));
    spring["metadata"]["namespace"] = json!("driftlog");
    let twin = json!({
        "apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": "twin", "namespace": "team"},
        "spec": {"talosconfig": {"secretRef": {"name": "access", "key": "config"}}},
    });
    let access = secret("team", "access", json!({"config": rig.read("talosconfig")}));
    rig.apply(&[spring, access, twin]).await;
    let (viewer, team_admin) = (rig.person("team", "viewer").await, rig.person("team", "admin").await);
    let admin = rig.person("driftlog", "admin").await;

    let held =
        rig.get_once("-n team taloscluster twin", |twin| twin.to_string().contains("DeclaredTwice")).await;
    let mut seen = held["status"].to_string() + &rig.kubectl("-n team get events").await.exits(0).stdout;
    for question in
        ["status", "history", "replay", "report", "diff --from 1", "history --cluster twin --kind hold"]
    {
        let answer = viewer.run(&format!("{question} -o json")).await;
        assert!([0, 3].contains(&answer.code), "{question}: {}", answer.stderr);
        seen += &answer.stdout;
    }
    seen += &viewer.run("plan").await.exits(1).stderr;
    viewer.run("plan --cluster driftlog/lab").await.exits(2);
    let refused = json!({
        "apiVersion": "driftlog.dev/v1alpha1", "kind": "TalosCluster", "metadata": {"name": "refused", "namespace": "team"},
        "spec": {"talosconfig": {"secretRef": {"name": "access", "key": "config"}}, "talosVersion": "v1.13.9", "windows": [{"name": "night", "start": "61 2 * * *", "durationMinutes": 60}]},
    });
    rig.apply(&[refused]).await;
    let is_named = async || {
        viewer.run("plan").await.stderr.contains("team/refused: the operator has not accepted").then_some(())
    };
    crate::rig::eventually("the plan names the cluster that it leaves out", is_named).await;
    assert!(seen.contains("team/twin") && seen.contains("DaemonStarted"));
    assert!(["driftlog/lab", "spring", "#token"].iter().all(|other| !seen.contains(other)), "{seen}");
    let declared = admin.run("history --kind ClusterDeclared -o json").await.exits(0).json();
    assert_eq!(declared.as_array().unwrap().len(), 1, "its own namespace is no exception");
    // A cluster that exists elsewhere gets the same answer as one that does not exist.
    let ask = async |name| {
        viewer
            .run(&format!("history --cluster driftlog/{name}"))
            .await
            .exits(2)
            .stderr
            .replace(&format!("driftlog/{name}"), "")
    };
    assert_eq!(ask("lab").await, ask("other").await);
    viewer.run(&format!("why {}", declared[0]["seq"])).await.exits(2);
    viewer.run("pause").await.exits(1).says(&["operator"]);
    team_admin.run("pause --cluster driftlog/lab").await.exits(2);
    team_admin.run("export").await.exits(1).says(&["403"]);
    let elsewhere = viewer.flags.replace("--namespace team", "--namespace driftlog");
    rig.cli(&format!("status {elsewhere}")).await.exits(1).says(&["viewer"]);
    assert!(items(&rig.kubectl("get viewerrequests,adminrequests -A -o json").await.json()).is_empty());

    // The log is made longer than one part of an answer, and then loses its newest record.
    rig.scale_operator(0).await;
    let log = rig.lab.claim_dir("driftlog", "log-driftlog-0").join("log");
    lengthen(&log);
    finish(&mut command("cp", &log, "-a sled ../older")).await.exits(0);
    finish(&mut command(BINARY, &log, "pause --log . --cluster team/twin")).await.exits(0);
    fs::remove_dir_all(log.join("sled")).unwrap();
    fs::rename(log.join("../older"), log.join("sled")).unwrap();
    rig.scale_operator(1).await;
    eventually("the reason", async || admin.run("status").await.stderr.contains("accept-loss").then_some(()))
        .await;
    let pod = rig.get_once("pod driftlog-0", |pod| pod["status"]["podIP"].is_string()).await;
    assert_eq!(condition(&pod["status"], "Ready")["status"], "False");
    let scrape =
        http(&format!("{}:8080", pod["status"]["podIP"].as_str().unwrap()), "GET /metrics", "").await.1;
    assert_alerts(&[AlertCase { scrape: &scrape, rises: false, minutes: 21, firing: &["DriftlogAbsent"] }])
        .await;

    team_admin.run("accept-loss").await.exits(1).says(&["403"]);
    admin.run("accept-loss").await.exits(0);
    admin.status_once("driftlog/lab", "the log is open", Value::is_object).await;
    let export = admin.run("export").await.exits(0).stdout;
    assert!(export.len() > 2 << 20 && rig.operator_log().await.stdout.starts_with(&export));
    assert_eq!(admin.run("verify -o json").await.exits(0).json()["anchored"], true);
    rig.assert_untouched();
}

fn lengthen(folder: &std::path::Path) {
    let now = driftlog_handlers::now();
    let mut log = driftlog_store::Log::open_existing(folder, now).unwrap();
    for number in 0..700 {
        let deleted =
            driftlog_engine::log::Event::RolloutDeleted { rollout: format!("driftlog/{number:03000}") };
        log.stage(None, deleted.because(None), now, |_, _| ());
        log.commit().unwrap();
    }
}
