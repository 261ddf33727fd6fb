//! The nodes as kubelets of a real control plane.

use std::process::Command;

use driftlog_lab::{Fault, Kubernetes};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{Api, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{Rig, eventually, plain};

pub fn readiness(node: &Node) -> String {
    let conditions = node.status.clone().unwrap().conditions.unwrap();
    conditions.into_iter().find(|condition| condition.type_ == "Ready").unwrap().status
}

pub async fn create<K>(api: &Api<K>, object: Value)
where
    K: Clone + DeserializeOwned + serde::Serialize + std::fmt::Debug,
{
    api.create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap();
}

/// One lab for all of these, since it takes seconds to start.
#[tokio::test]
async fn a_real_control_plane_sees_kubelets() {
    let nodes = "nodes: {worker-1: {labels: {zone: a}}, worker-3: {faults: [unreachable]}}";
    let rig = Rig::on(Kubernetes::Real, nodes).await;
    rbac_is_enforced(&rig).await;
    crate::components::manifests_are_created_and_never_updated(&rig).await;
    crate::components::a_mirror_pod_follows_its_image(&rig).await;
    let pod = a_budget_protects_a_running_pod(&rig).await;
    a_node_that_is_down_looks_ready_and_keeps_its_pods(&rig, &pod).await;
    the_old_upgrade_drains(&rig).await;

    let log = rig.file("logs/etcd.log");
    let suffix = log.split_once("driftlog-lab-").unwrap().1.split('/').next().unwrap();
    let home = std::env::temp_dir().join(format!("driftlog-lab-{suffix}"));
    let programs = || {
        let all = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().unwrap().stdout;
        String::from_utf8_lossy(&all).lines().filter(|line| line.contains(home.to_str().unwrap())).count()
    };
    assert!(programs() >= 4);
    rig.lab.stop().await;
    assert!(programs() == 0 && !home.exists() && !rig.dir.path().join("ready").exists());
}

async fn rbac_is_enforced(rig: &Rig) {
    let mut kubectl = tokio::process::Command::new("kubectl");
    kubectl.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", rig.dir.path());
    kubectl.env("KUBECONFIG", rig.dir.path().join("kubeconfig"));
    kubectl.args(["get", "nodes", "--as", "system:serviceaccount:default:default"]);
    let output = kubectl.output().await.expect("kubectl must be on PATH; scripts/tools installs it");
    assert!(String::from_utf8_lossy(&output.stderr).contains("Forbidden"), "{output:?}");
}

async fn a_budget_protects_a_running_pod(rig: &Rig) -> String {
    let client = rig.kube().await;
    let selector = json!({"matchLabels": {"app": "db"}});
    let template = json!({
        "metadata": {"labels": {"app": "db"}},
        "spec": {"nodeSelector": {"zone": "a"}, "containers": [{"name": "db", "image": "db"}]},
    });
    let deployment =
        json!({"metadata": {"name": "db"}, "spec": {"selector": selector, "template": template}});
    create(&Api::<Deployment>::default_namespaced(client.clone()), deployment).await;
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(client.clone());
    create(&budgets, json!({"metadata": {"name": "db"}, "spec": {"selector": selector, "minAvailable": 1}}))
        .await;
    eventually(async || {
        budgets.get("db").await.unwrap().status.is_some_and(|status| status.current_healthy == 1)
    })
    .await;

    let pods = Api::<Pod>::default_namespaced(client);
    let pod = pods.list(&ListParams::default()).await.unwrap().items[0].name_any();
    let refusal = pods.evict(&pod, &Default::default()).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 429), "{refusal}");
    budgets.delete("db", &Default::default()).await.unwrap();
    pod
}

async fn a_node_that_is_down_looks_ready_and_keeps_its_pods(rig: &Rig, pod: &str) {
    let client = rig.lab.admin();
    let spec = json!({"attacher": "csi.example", "nodeName": "worker-1", "source": {"persistentVolumeName": "data"}});
    create(
        &Api::<VolumeAttachment>::all(client.clone()),
        json!({"metadata": {"name": "disk"}, "spec": spec}),
    )
    .await;
    let (nodes, pods) = (Api::<Node>::all(client.clone()), Api::<Pod>::default_namespaced(client));
    let seen = async || {
        let node = nodes.get("worker-1").await.unwrap();
        (readiness(&node), node.status.unwrap().node_info.unwrap().boot_id)
    };
    let before = seen().await;

    rig.lab.add_fault("worker-1", Fault::NeverReturns).unwrap();
    rig.talos("worker-1").await.reboot().await.unwrap();
    let truth = rig.until(|truth| truth.nodes["worker-1"].reboots == 1).await;
    assert_eq!(truth.nodes["worker-1"].pods_at_reboot, [pod]);
    assert_eq!(truth.nodes["worker-1"].attachments_at_reboot, ["disk"]);
    pods.evict(pod, &Default::default()).await.unwrap();
    eventually(async || pods.list(&ListParams::default()).await.unwrap().items.len() == 2).await;
    assert_eq!(seen().await, before);

    rig.lab.clear_fault("worker-1", Fault::NeverReturns).unwrap();
    let node = rig.back("worker-1", 1).await;
    assert_eq!(seen().await, ("True".into(), node.boot_id));
    eventually(async || pods.get_opt(pod).await.unwrap().is_none()).await;
}

async fn the_old_upgrade_drains(rig: &Rig) {
    let pods = Api::<Pod>::default_namespaced(rig.lab.admin());
    let spec = json!({"nodeName": "worker-1", "containers": [{"name": "loner", "image": "loner"}]});
    create(&pods, json!({"metadata": {"name": "loner"}, "spec": spec})).await;
    let running = ListParams::default().fields("spec.nodeName=worker-1,status.phase=Running");
    eventually(async || pods.list(&running).await.unwrap().items.len() == 2).await;

    rig.talos("worker-1").await.upgrade(&plain("v1.13.9")).await.unwrap();
    let node = rig.back("worker-1", 2).await;
    assert_eq!(node.pods_at_reboot, ["loner"]);
    assert!(node.cordoned_at_reboot && !node.cordoned);
    let info =
        Api::<Node>::all(rig.lab.admin()).get("worker-1").await.unwrap().status.unwrap().node_info.unwrap();
    assert_eq!((&*info.os_image, &*info.kubelet_version), ("Talos (v1.13.9)", "v1.34.3"));
}
