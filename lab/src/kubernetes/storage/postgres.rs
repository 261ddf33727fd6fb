//! CloudNativePG: one cluster whose primary cannot be evicted, and moves when its node is cordoned.

use serde_json::{Value, json};

use super::view::{Host, View, budget, is_ready, name_of, owners, pods_path};
use crate::StorageTruth;

pub(super) const NAMESPACE: &str = "postgres";
const CLUSTER: &str = "db";
const ROLE: &str = "cnpg.io/instanceRole";

pub(super) struct Postgres {
    instances: usize,
    /// The position of the primary among the instances.
    primary: usize,
    switchovers: u32,
    failovers: u32,
}

fn labels(role: &str) -> Value {
    json!({"cnpg.io/cluster": CLUSTER, ROLE: role})
}

fn instance_name(position: usize) -> String {
    format!("{CLUSTER}-{}", position + 1)
}

/// Its data is on a local disk, so it can run only on that node.
fn instance(name: &str, role: &str, host: &Host) -> Value {
    json!({
        "metadata": {"name": name, "labels": labels(role), "ownerReferences": owners("postgresql.cnpg.io/v1", "Cluster", CLUSTER)},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": host.name},
            "containers": [{"name": "postgres", "image": "ghcr.io/cloudnative-pg/postgresql"}],
        },
    })
}

impl Postgres {
    pub fn new(instances: usize) -> Self {
        Self { instances, primary: 0, switchovers: 0, failovers: 0 }
    }

    /// Tells whether every instance that can run is Ready.
    pub async fn reconcile(&mut self, view: &View, truth: &mut StorageTruth) -> kube::Result<bool> {
        let hosts: Vec<_> = view.storage_hosts().take(self.instances).collect();
        let pod_of = |position| view.pods_in(NAMESPACE).find(|pod| name_of(pod) == instance_name(position));
        let is_up: Vec<_> = (0..hosts.len())
            .map(|position| hosts[position].runs && pod_of(position).is_some_and(is_ready))
            .collect();
        let is_complete = hosts.iter().zip(&is_up).all(|(host, is_up)| *is_up || !host.takes_pods());
        let successor = (0..hosts.len()).find(|position| is_up[*position] && hosts[*position].takes_pods());
        let must_move = !is_up[self.primary] || hosts[self.primary].is_cordoned;
        if let Some(successor) = successor
            && must_move
            && (view.has_settled || is_complete)
        {
            if view.has_settled {
                let moves = if is_up[self.primary] { &mut self.switchovers } else { &mut self.failovers };
                *moves += 1;
            }
            self.primary = successor;
        }
        view.ensure_budget(
            NAMESPACE,
            &budget(&format!("{CLUSTER}-primary"), &labels("primary"), "minAvailable", 1),
        )
        .await?;
        if self.instances >= 3 {
            view.ensure_budget(
                NAMESPACE,
                &budget(CLUSTER, &labels("replica"), "minAvailable", self.instances - 2),
            )
            .await?;
        }
        for (position, host) in hosts.iter().enumerate() {
            let (name, role) =
                (instance_name(position), if position == self.primary { "primary" } else { "replica" });
            match pod_of(position) {
                None => view.create(&pods_path(NAMESPACE), &instance(&name, role, host)).await?,
                Some(pod) if pod["metadata"]["labels"][ROLE] != role => {
                    let patch = json!({"metadata": {"labels": labels(role)}});
                    view.patch(&format!("{}/{name}", pods_path(NAMESPACE)), &patch).await?;
                }
                Some(_) => {}
            }
        }
        truth.postgres_primary = Some(hosts[self.primary].name.clone());
        truth.postgres_switchovers = self.switchovers;
        truth.postgres_failovers = self.failovers;
        Ok(is_complete)
    }
}
