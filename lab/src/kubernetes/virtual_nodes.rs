//! Nodes that are not Talos machines, and name no operating system, as those of a virtual kubelet.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{kubelet::conditions, persist, tolerating, typed};
use crate::world::World;

/// Well within the time after which Kubernetes calls a silent Node lost.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Returns once each is Ready, and keeps it so.
pub(crate) async fn start(world: &Arc<World>, names: &[String]) {
    for name in names {
        let name = name.clone();
        let nodes = Api::<Node>::all(world.client.clone());
        let taint = json!({"key": "virtual-kubelet.io/provider", "value": "lab", "effect": "NoSchedule"});
        let node = json!({"metadata": {"name": name, "labels": {"type": "virtual-kubelet"}}, "spec": {"taints": [taint]}});
        persist("create a virtual node", || async {
            tolerating(&[409], nodes.create(&PostParams::default(), &typed(node.clone())?).await)
        })
        .await;
        report(&nodes, &name).await;
        world.tasks.spawn(async move {
            loop {
                tokio::time::sleep(REPORT_INTERVAL).await;
                report(&nodes, &name).await;
            }
        });
    }
}

async fn report(nodes: &Api<Node>, name: &str) {
    persist("report a virtual node's status", || async {
        let ready = conditions(&BTreeSet::new(), "True", "KubeletReady", "kubelet is ready");
        let patch = Patch::Merge(json!({"status": {"conditions": ready}}));
        tolerating(&[404], nodes.patch_status(name, &PatchParams::default(), &patch).await)
    })
    .await;
}
