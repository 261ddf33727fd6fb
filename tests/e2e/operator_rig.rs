//! A lab with the operator in it, installed with Helm and running under the chart's own ServiceAccount.

use std::path::Path;

use serde_json::{Value, json};

use crate::rig::{BINARY, Ran, Rig, command, eventually, finish, merge};

pub const IMAGE: &str = concat!("ghcr.io/driftlog/driftlog:v", env!("CARGO_PKG_VERSION"));
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/chart");
pub const OPERATOR: &str = "system:serviceaccount:driftlog:driftlog";

pub async fn helm(dir: &Path, args: &str) -> Ran {
    finish(
        command("helm", dir, &args.replace("CHART", CHART)).env("HOME", dir).env("KUBECONFIG", "kubeconfig"),
    )
    .await
}

impl Rig {
    /// A lab whose own cluster is the TalosCluster `driftlog/lab`, which is not applied yet.
    pub async fn with_operator(scenario: &str, mut values: Value) -> Self {
        let rig = Self::start(&format!(
            "{scenario}, talosAPIAccess: {{namespaces: [driftlog], roles: ['os:admin']}}"
        ))
        .await;
        // `scripts/try-image` gives the binary of a real image.
        let binary = std::env::var("DRIFTLOG_IMAGE_BINARY").unwrap_or(BINARY.into());
        rig.lab.provide_image(IMAGE, Path::new(&binary));
        merge(&mut values, &json!({"ownCluster": {"name": "lab"}}));
        let names =
            values["watchNamespaces"].as_array().into_iter().flatten().cloned().chain([json!("driftlog")]);
        let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let namespaces = names.map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": restricted}}));
        rig.apply(&namespaces.collect::<Vec<_>>()).await;
        rig.write("values.json", &values.to_string());
        helm(rig.dir.path(), "install driftlog CHART --namespace driftlog --values values.json")
            .await
            .exits(0);
        rig.declare(json!({"talosconfig": null, "kubeconfig": null, "rollout": {"nodeTimeout": "1m"}}));
        rig
    }

    /// Merges `spec` into the cluster's, and applies every document.
    pub async fn deploy(&self, spec: Value) {
        self.declare(spec);
        self.in_namespace("apply -f cluster.yaml").await.exits(0);
    }

    pub async fn in_namespace(&self, args: &str) -> Ran {
        self.kubectl(&format!("--namespace driftlog {args}")).await
    }

    /// `what` is `kubectl get`'s arguments. Nothing, or an error, reads as null.
    pub async fn get_once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || {
            let found = serde_json::from_str(&self.in_namespace(&format!("get {what} -o json")).await.stdout)
                .unwrap_or_default();
            holds(&found).then_some(found)
        })
        .await
    }

    pub async fn cluster_once(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let is_current =
            |cluster: &Value| cluster["status"]["observedGeneration"] == cluster["metadata"]["generation"];
        self.get_once("taloscluster lab", |cluster| is_current(cluster) && holds(&cluster["status"])).await["status"].take()
    }

    pub async fn operated_to(&self, talos: &str) {
        self.truth_once(talos, |truth| truth.nodes.values().all(|node| node.talos == talos && node.up)).await;
        self.cluster_once(|status| crate::rig::condition(status, "Ready")["status"] == "True").await;
    }

    pub async fn kill_operator(&self) {
        eventually("the operator runs", async || self.lab.kill_pod("driftlog", "driftlog-0").then_some(()))
            .await;
    }

    /// The whole log of the operator, as `driftlog export` prints it.
    pub async fn operator_log(&self) -> Ran {
        self.cli(&format!("export --log {}/log", self.lab.claim_dir("driftlog", "log-driftlog-0").display()))
            .await
    }

    /// Waits until the operator's log has a record of this type for which `holds` is true. Returns all such records.
    pub async fn operator_records(&self, kind: &str, holds: impl Fn(&Value) -> bool) -> Vec<Value> {
        eventually(kind, async || {
            let log = self.operator_log().await.stdout;
            let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let found: Vec<Value> =
                records.filter(|record| record["type"] == kind && holds(record)).collect();
            (!found.is_empty()).then_some(found)
        })
        .await
    }

    /// Waits for a Kubernetes event with this reason on an object of this kind.
    pub async fn event_on(&self, namespace: &str, kind: &str, reason: &str) {
        let is_it = |event: &Value| event["reason"] == reason && event["involvedObject"]["kind"] == kind;
        self.get_once(&format!("-n {namespace} events"), |events| items(events).iter().any(is_it)).await;
    }

    /// Replaces one verb of a Role. `path` is a JSON pointer.
    pub async fn set_verb(&self, role: &str, path: &str, verb: &str) {
        let patch = json!([{"op": "replace", "path": path, "value": verb}]);
        self.in_namespace(&format!("patch role {role} --type json -p {patch}")).await.exits(0);
    }

    /// The orders of the Jobs that have run, each with the node that it ran on.
    pub fn job_runs(&self) -> Vec<(Value, String)> {
        let order = |args: &[String]| {
            serde_json::from_str(args.iter().find_map(|arg| arg.strip_prefix("--order="))?).ok()
        };
        self.lab.truth().pod_runs.into_iter().filter_map(|run| Some((order(&run.args)?, run.node))).collect()
    }

    #[track_caller]
    pub fn assert_never_denied(&self) {
        assert_eq!(self.lab.api_denials(OPERATOR), [""; 0]);
    }
}

/// Whether one of a status's `waitingFor` entries has this reason.
pub fn waits_for(status: &Value, reason: &str) -> bool {
    status["waitingFor"].as_array().is_some_and(|waits| waits.iter().any(|wait| wait["reason"] == reason))
}

pub fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}
