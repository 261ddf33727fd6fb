//! Rook: an OSD on each node, of which one may go, and then no other until Ceph has recovered.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::view::{Host, View, budget, budgets_path, is_ready, name_of};
use crate::StorageTruth;

pub(super) const NAMESPACE: &str = "rook-ceph";
pub(super) const CLASS: &str = "rook-ceph-block";
pub(super) const DRIVER: &str = "rook-ceph.rbd.csi.ceph.com";
const OSD: &str = "rook-ceph-osd";
const MON: &str = "rook-ceph-mon";
const HOST_LABEL: &str = "topology-location-host";

pub(super) struct Rook {
    recovery: Duration,
    recovers_until: Instant,
    /// The node whose OSD went down first. Its OSD alone has no budget until Ceph has recovered.
    draining: Option<String>,
    max_osds_down: usize,
}

fn mon_hosts(view: &View) -> Vec<&Host> {
    let count = if view.storage_hosts().count() >= 3 { 3 } else { 1 };
    view.storage_hosts().take(count).collect()
}

fn deployment(app: &str, id: &str, host: &Host) -> Value {
    let labels = json!({"app": app, "rook_cluster": NAMESPACE, "ceph_daemon_id": id, HOST_LABEL: host.name});
    let pod = json!({
        "nodeSelector": {"kubernetes.io/hostname": host.name},
        "containers": [{"name": "ceph", "image": "quay.io/ceph/ceph"}],
    });
    json!({
        "metadata": {"name": format!("{app}-{id}"), "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

pub(super) async fn install(view: &View) -> kube::Result<()> {
    let mut daemons: Vec<_> =
        view.storage_hosts().enumerate().map(|(id, host)| deployment(OSD, &id.to_string(), host)).collect();
    daemons
        .extend(mon_hosts(view).into_iter().zip(["a", "b", "c"]).map(|(host, id)| deployment(MON, id, host)));
    for daemon in daemons {
        view.create(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments"), &daemon).await?;
    }
    Ok(())
}

fn is_up(view: &View, app: &str, host: &Host) -> bool {
    let mut pods = view.pods_in(NAMESPACE);
    host.runs
        && pods.any(|pod| {
            pod["metadata"]["labels"]["app"] == app && pod["spec"]["nodeName"] == host.name && is_ready(pod)
        })
}

impl Rook {
    pub fn new(recovery: Duration) -> Self {
        Self { recovery, recovers_until: Instant::now(), draining: None, max_osds_down: 0 }
    }

    /// Tells whether every daemon that can run is Ready.
    pub async fn reconcile(&mut self, view: &View, truth: &mut StorageTruth) -> kube::Result<bool> {
        let (osds, mons) = (Vec::from_iter(view.storage_hosts()), mon_hosts(view));
        let osds_down: Vec<_> = osds.iter().filter(|host| !is_up(view, OSD, host)).collect();
        let mons_down: Vec<_> = mons.iter().filter(|host| !is_up(view, MON, host)).collect();
        if let Some(host) = osds_down.first()
            && view.has_settled
        {
            self.draining.get_or_insert_with(|| host.name.clone());
            self.recovers_until = Instant::now() + self.recovery;
            self.max_osds_down = self.max_osds_down.max(osds_down.len());
        }
        truth.ceph_recovering =
            !osds_down.is_empty() || view.holds.recovery || Instant::now() < self.recovers_until;
        // A pool has three copies and needs two of them, or on fewer nodes one.
        truth.ceph_serves = 2 * mons_down.len() < mons.len() && osds_down.len() < osds.len().min(2);
        truth.max_osds_down = u32::try_from(self.max_osds_down).unwrap_or(u32::MAX);

        let mut wanted = Vec::new();
        if truth.ceph_recovering {
            for host in osds.iter().filter(|host| self.draining.as_ref() != Some(&host.name)) {
                let name = format!("{OSD}-host-{}", host.name);
                wanted.push(budget(&name, &json!({HOST_LABEL: host.name, "app": OSD}), "maxUnavailable", 0));
            }
        } else {
            self.draining = None;
            wanted.push(budget(OSD, &json!({"app": OSD}), "maxUnavailable", 1));
        }
        // Two mons or fewer get no budget.
        if mons.len() > 2 {
            wanted.push(budget(&format!("{MON}-pdb"), &json!({"app": MON}), "maxUnavailable", 1));
        }
        for budget in &wanted {
            view.ensure_budget(NAMESPACE, budget).await?;
        }
        let stale: Vec<_> = view
            .budgets_in(NAMESPACE)
            .filter(|name| name.starts_with(OSD) && wanted.iter().all(|budget| name_of(budget) != *name))
            .collect();
        for name in stale {
            view.delete(&budgets_path(NAMESPACE), name).await?;
        }
        Ok(osds_down.iter().chain(&mons_down).all(|host| !host.takes_pods()))
    }
}
