//! Longhorn: an instance manager on each node, under a budget that only a cordon lifts.

use std::time::Instant;

use serde_json::{Value, json};

use super::view::{Host, View, budget, budgets_path, is_ready, name_of, owners, pods_path};
use crate::{
    StorageTruth,
    scenario::{DrainPolicy, LonghornPlan},
};

pub(super) const NAMESPACE: &str = "longhorn-system";
pub(super) const CLASS: &str = "longhorn";
pub(super) const DRIVER: &str = "driver.longhorn.io";
/// The boot in which the pod was made. It has `restartPolicy: Never`, so it does not outlive that boot.
const BOOT: &str = "lab.driftlog.dev/boot-id";

pub(super) struct Longhorn {
    plan: LonghornPlan,
    rebuilds_until: Instant,
}

fn manager_name(host: &Host) -> String {
    format!("instance-manager-{}", host.name)
}

fn labels(host: &Host) -> Value {
    json!({
        "longhorn.io/component": "instance-manager",
        "longhorn.io/instance-manager-type": "aio",
        "longhorn.io/managed-by": "longhorn-manager",
        "longhorn.io/node": host.name,
    })
}

fn manager(host: &Host) -> Value {
    let name = manager_name(host);
    let container = json!({
        "name": "instance-manager",
        "image": "longhornio/longhorn-instance-manager",
        "resources": {"requests": {"cpu": "480m"}},
    });
    json!({
        "metadata": {
            "name": name,
            "labels": labels(host),
            "annotations": {BOOT: host.boot_id},
            "ownerReferences": owners("longhorn.io/v1beta2", "InstanceManager", &name),
        },
        "spec": {"nodeName": host.name, "restartPolicy": "Never", "containers": [container]},
    })
}

impl Longhorn {
    pub fn new(plan: LonghornPlan) -> Self {
        Self { plan, rebuilds_until: Instant::now() }
    }

    /// Tells whether every node that takes pods has its instance manager and budget.
    pub async fn reconcile(&mut self, view: &View, truth: &mut StorageTruth) -> kube::Result<bool> {
        let (mut running, mut is_complete) = (Vec::new(), true);
        for host in view.hosts.iter().filter(|host| host.stores && host.runs).collect::<Vec<_>>() {
            let name = manager_name(host);
            let pod = view.pods_in(NAMESPACE).find(|pod| name_of(pod) == name);
            match pod {
                Some(pod) if pod["metadata"]["annotations"][BOOT] != host.boot_id => {
                    view.delete(&pods_path(NAMESPACE), &name).await?
                }
                Some(pod) if is_ready(pod) => running.push(host),
                None if !host.is_cordoned => {
                    view.create(&pods_path(NAMESPACE), &manager(host)).await?;
                    if view.has_settled {
                        self.rebuilds_until = Instant::now() + self.plan.rebuild;
                    }
                }
                _ => {}
            }
            is_complete &= host.is_cordoned || view.has_budget(NAMESPACE, &name);
        }
        truth.longhorn_rebuilding = view.holds.rebuild || Instant::now() < self.rebuilds_until;
        truth.instance_managers = running.iter().map(|host| host.name.clone()).collect();
        let has_volumes = view.volumes.iter().any(|volume| volume.driver == DRIVER);
        let has_other_replica = running.iter().any(|host| !host.is_cordoned);
        let data_is_safe = self.plan.drain_policy == DrainPolicy::AlwaysAllow
            || (!truth.longhorn_rebuilding && (has_other_replica || !has_volumes));
        for host in running {
            let name = manager_name(host);
            let has_attachments = view.attachments.iter().any(|attachment| {
                attachment["spec"]["attacher"] == DRIVER && attachment["spec"]["nodeName"] == host.name
            });
            if !host.is_cordoned {
                view.ensure_budget(NAMESPACE, &budget(&name, &labels(host), "minAvailable", 1)).await?;
            } else if data_is_safe && !has_attachments && view.has_budget(NAMESPACE, &name) {
                view.delete(&budgets_path(NAMESPACE), &name).await?;
            }
        }
        Ok(is_complete)
    }
}
