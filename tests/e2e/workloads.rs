//! Things to drain.

use serde_json::{Value, json};

use crate::rig::{Rig, merge};

impl Rig {
    pub async fn apply(&self, objects: &[Value]) {
        self.write(
            "objects.json",
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        self.kubectl("apply -f objects.json").await.exits(0);
    }

    /// One ready pod of a Deployment `db` on `node`, which the budget `keep-db` does not let go.
    pub async fn protect_a_pod_on(&self, node: &str) {
        let budget = json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep-db"},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
        });
        self.apply(&[
            workload("Deployment", "db", json!({"nodeSelector": {"kubernetes.io/hostname": node}})),
            budget,
        ])
        .await;
        self.kubectl("wait pdb/keep-db --for jsonpath={.status.currentHealthy}=1 --timeout 100s")
            .await
            .exits(0);
    }
}

pub fn pod_spec(more: Value) -> Value {
    let mut spec = json!({"containers": [{"name": "main", "image": "registry.example/app"}]});
    merge(&mut spec, &more);
    spec
}

pub fn workload(kind: &str, name: &str, more: Value) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec(more)},
        },
    })
}
