//! The stand-ins for Longhorn, CloudNativePG and Rook, on the real Kubernetes.

use driftlog_lab::Kubernetes;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams},
};
use serde_json::json;

use crate::{
    kubernetes::create,
    support::{Rig, eventually},
};

const SHELL: &str = "ghcr.io/driftlog/shell:v1";

fn pods(rig: &Rig, namespace: &str) -> Api<Pod> {
    Api::namespaced(rig.lab.admin(), namespace)
}

async fn set_cordoned(rig: &Rig, node: &str, cordoned: bool) {
    let nodes = Api::<Node>::all(rig.lab.admin());
    if cordoned { nodes.cordon(node).await } else { nodes.uncordon(node).await }.unwrap();
    rig.until(|truth| truth.nodes[node].cordoned == cordoned).await;
}

async fn evicts(rig: &Rig, namespace: &str, name: &str) -> bool {
    pods(rig, namespace).evict(name, &Default::default()).await.is_ok()
}

/// Waits until Kubernetes has counted the budget's pods, and gives how many of them may go.
async fn allowed(rig: &Rig, namespace: &str, name: &str) -> i32 {
    let budgets = Api::<PodDisruptionBudget>::namespaced(rig.lab.admin(), namespace);
    let status = async || budgets.get_opt(name).await.unwrap().and_then(|budget| budget.status);
    eventually(async || {
        status().await.is_some_and(|status| {
            status.current_healthy > 0 && status.current_healthy == status.expected_pods
        })
    })
    .await;
    status().await.unwrap().disruptions_allowed
}

/// A pod that tolerates a cordon, with a volume of that class.
async fn start_with_volume(rig: &Rig, name: &str, class: &str, node: Option<&str>) {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claims = Api::<PersistentVolumeClaim>::default_namespaced(rig.lab.admin());
    create(&claims, json!({"metadata": {"name": name}, "spec": spec})).await;
    let container = json!({
        "name": "main",
        "image": SHELL,
        "args": ["-c", "echo idle; read -r _ </dev/ptmx"],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let spec = json!({
        "nodeName": node,
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    });
    create(&pods(rig, "default"), json!({"metadata": {"name": name}, "spec": spec})).await;
}

async fn starts(rig: &Rig, name: &str) {
    eventually(async || rig.lab.pod_logs("default", name).contains("idle")).await;
}

/// One lab for all of these, since it takes seconds to start.
#[tokio::test]
async fn budgets_yield_to_a_cordon_and_volumes_need_their_pods() {
    let standins = "longhorn: {}, cloudNativePG: {}, rook: {}";
    let rig = Rig::on(
        Kubernetes::Real,
        &format!("controlPlanes: 1, workers: 2, {standins}, images: {{'{SHELL}': /bin/sh}}"),
    )
    .await;
    the_primary_moves_for_a_cordon(&rig).await;
    longhorn_serves_no_drained_node(&rig).await;
    ceph_hangs_without_its_mon_and_recovers(&rig).await;
}

async fn the_primary_moves_for_a_cordon(rig: &Rig) {
    assert_eq!(rig.lab.truth().storage.postgres_primary.unwrap(), "worker-1");
    assert_eq!(allowed(rig, "postgres", "db-primary").await, 0);
    set_cordoned(rig, "worker-1", true).await;
    let storage = rig.until(|truth| truth.storage.postgres_switchovers == 1).await.storage;
    assert_eq!(storage.postgres_primary.unwrap(), "worker-2");
    assert!(evicts(rig, "postgres", "db-1").await);
    set_cordoned(rig, "worker-1", false).await;
}

/// The primary is on worker-2, so worker-1 is the emptiest node once its instance manager has gone.
async fn longhorn_serves_no_drained_node(rig: &Rig) {
    let (namespace, manager) = ("longhorn-system", "instance-manager-worker-1");
    let budgets = Api::<PodDisruptionBudget>::namespaced(rig.lab.admin(), namespace);
    rig.lab.set_longhorn_rebuilding(true);
    rig.until(|truth| truth.storage.longhorn_rebuilding).await;
    assert_eq!(allowed(rig, namespace, manager).await, 0);
    set_cordoned(rig, "worker-1", true).await;
    // The stand-ins have seen the cordon once the evicted replica is made anew and waits for this node.
    eventually(async || evicts(rig, "postgres", "db-1").await).await;
    eventually(async || {
        json!(pods(rig, "postgres").get_opt("db-1").await.unwrap())["status"]["conditions"][0]["reason"]
            == "Unschedulable"
    })
    .await;
    assert!(budgets.get_opt(manager).await.unwrap().is_some());
    rig.lab.set_longhorn_rebuilding(false);
    eventually(async || budgets.get_opt(manager).await.unwrap().is_none()).await;
    assert!(evicts(rig, namespace, manager).await);
    rig.until(|truth| truth.storage.instance_managers == ["worker-2"]).await;

    start_with_volume(rig, "log", "longhorn", None).await;
    rig.until(|truth| truth.storage.stuck_claims == ["default/log"]).await;
    assert_eq!(rig.lab.pod_logs("default", "log"), "");
    set_cordoned(rig, "worker-1", false).await;
    starts(rig, "log").await;
    let attachments = Api::<VolumeAttachment>::all(rig.lab.admin());
    let attached = async || attachments.list(&ListParams::default()).await.unwrap().items;
    assert_eq!(attached().await[0].spec.node_name, "worker-1");
    pods(rig, "default").delete("log", &DeleteParams::default().grace_period(0)).await.unwrap();
    eventually(async || attached().await.is_empty()).await;
}

async fn ceph_hangs_without_its_mon_and_recovers(rig: &Rig) {
    let daemon = async |app: &str| {
        let selector = ListParams::default().labels(&format!("app={app},topology-location-host=worker-1"));
        pods(rig, "rook-ceph").list(&selector).await.unwrap().items[0].name_any()
    };
    start_with_volume(rig, "data", "rook-ceph-block", Some("worker-2")).await;
    starts(rig, "data").await;
    let status = format!("/proc/{}/status", rig.lab.pod_pid("default", "data").unwrap());
    let is_frozen = || std::fs::read_to_string(&status).unwrap().contains("T (stopped)");
    assert_eq!(allowed(rig, "rook-ceph", "rook-ceph-osd").await, 1);

    set_cordoned(rig, "worker-1", true).await;
    assert!(evicts(rig, "rook-ceph", &daemon("rook-ceph-osd").await).await);
    assert!(rig.until(|truth| truth.storage.ceph_recovering).await.storage.ceph_serves);
    rig.lab.set_ceph_recovering(true);
    assert!(evicts(rig, "rook-ceph", &daemon("rook-ceph-mon").await).await);
    eventually(async || is_frozen()).await;
    set_cordoned(rig, "worker-1", false).await;
    eventually(async || !is_frozen()).await;
    assert_eq!(allowed(rig, "rook-ceph", "rook-ceph-osd-host-worker-2").await, 0);
    rig.lab.set_ceph_recovering(false);
    assert_eq!(allowed(rig, "rook-ceph", "rook-ceph-osd").await, 1);
    assert_eq!(rig.lab.truth().storage.max_osds_down, 1);
}
