//! A pretend Deployment with two pods for each worker, so that a drain has something to move.

use serde_json::{Value, json};

use super::store::{ACCOUNTS, NAMESPACES, NODES, PODS, Refusal, Store};
use crate::{Fault, Scenario, machine::config::random_word};

const PODS_PER_WORKER: usize = 2;
const OWNER: &str = "web";

pub(super) struct Workload {
    replicas: usize,
}

impl Workload {
    /// Fills a new store with what a cluster starts with.
    pub fn seed(store: &mut Store, scenario: &Scenario) -> Result<Self, Refusal> {
        for name in ["default", "kube-node-lease", "kube-system"] {
            store.create(
                NAMESPACES,
                "",
                json!({"metadata": {"name": name}, "status": {"phase": "Active"}}),
            )?;
        }
        store.create(ACCOUNTS, "default", json!({"metadata": {"name": "default"}}))?;
        let hosts = scenario
            .nodes
            .iter()
            .filter(|node| !node.control_plane && !node.faults.contains(&Fault::Unreachable));
        for host in hosts.flat_map(|host| [host; PODS_PER_WORKER]) {
            add_pod(store, &host.name)?;
        }
        Ok(Self { replicas: store.all(PODS).count() })
    }

    /// Replaces evicted pods, as soon as some node can take them.
    pub fn reconcile(&self, store: &mut Store) -> Result<(), Refusal> {
        let is_ours = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["name"] == OWNER;
        let living =
            store.all(PODS).filter(is_ours).filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        for _ in living.count()..self.replicas {
            let load = |name: &&str| store.all(PODS).filter(|pod| pod["spec"]["nodeName"] == *name).count();
            let candidates = store.all(NODES).filter(|node| takes_pods(node));
            let emptiest = candidates.filter_map(|node| node["metadata"]["name"].as_str()).min_by_key(load);
            let Some(host) = emptiest.map(String::from) else { break };
            add_pod(store, &host)?;
        }
        Ok(())
    }
}

fn takes_pods(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    node["spec"]["unschedulable"] != true
        && node["spec"]["taints"].is_null()
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn add_pod(store: &mut Store, host: &str) -> Result<(), Refusal> {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": OWNER, "uid": OWNER, "controller": true});
    let pod = json!({
        "metadata": {"name": format!("{OWNER}-{}", random_word(8)), "labels": {"app": OWNER}, "ownerReferences": [owner]},
        "spec": {"nodeName": host, "containers": [{"name": OWNER, "image": "registry.example/web:v1"}]},
        "status": {"phase": "Pending"},
    });
    store.create(PODS, "default", pod).map(drop)
}
