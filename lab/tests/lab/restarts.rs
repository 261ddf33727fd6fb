//! How components restart for a new config, and when they do not come up.

use driftlog_proto::machine::apply_configuration_request::Mode;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use serde_json::{Value, json};

use crate::{
    components::set,
    support::{Rig, eventually},
};

/// The config, secrets and config file version of a pod.
fn versions(pod: &Value) -> Value {
    let version = |name| pod["metadata"]["annotations"][format!("talos.dev/{name}-version")].clone();
    json!(["config", "secrets", "config-file"].map(version))
}

async fn rendered(rig: &Rig, name: &str) -> Value {
    versions(&rig.talos("cp-1").await.get("k8s", "StaticPods.kubernetes.talos.dev", name).await.unwrap())
}

async fn mirrored(rig: &Rig, name: &str) -> Value {
    let pods = Api::<Pod>::namespaced(rig.lab.admin(), "kube-system");
    versions(&json!(pods.get_opt(&format!("{name}-cp-1")).await.unwrap()))
}

async fn answers(rig: &Rig) -> bool {
    Api::<Node>::all(rig.kube().await).get("cp-1").await.is_ok()
}

async fn fails_with(rig: &Rig, node: &str, component: &str, words: &str) {
    rig.until(|truth| {
        truth.nodes[node].component_failures.get(component).is_some_and(|why| why.contains(words))
    })
    .await;
}

#[tokio::test]
async fn each_kind_of_setting_moves_its_own_annotation() {
    let rig = Rig::start("controlPlanes: 1, workers: 0").await;
    set(&rig, "cp-1", "cluster/apiServer/certSANs", json!(["lb.example"])).await;
    set(&rig, "cp-1", "cluster/scheduler/extraArgs/v", "2").await;
    for (name, expected) in
        [("kube-apiserver", json!(["1", "2", "2"])), ("kube-scheduler", json!(["2", "2", null]))]
    {
        assert_eq!(rendered(&rig, name).await, expected);
        eventually(async || mirrored(&rig, name).await == expected).await;
    }
}

#[tokio::test]
async fn the_kubelet_and_talos_learn_late() {
    let unfetched = Rig::start("controlPlanes: 1, workers: 0, timing: {profile: real, fetch: 1h}").await;
    assert!(!unfetched.file("cluster.yaml").contains("rollout"));
    set(&unfetched, "cp-1", "cluster/apiServer/extraArgs/no-such-flag", "1").await;
    assert_eq!(rendered(&unfetched, "kube-apiserver").await[0], "2");

    let unread = Rig::start("controlPlanes: 1, workers: 0, timing: {status: 1h}").await;
    set(&unread, "cp-1", "cluster/apiServer/extraArgs/no-such-flag", "1").await;
    fails_with(&unread, "cp-1", "kube-apiserver", "unknown flag").await;
    assert!(!answers(&unread).await);
    assert_eq!(unread.talos("cp-1").await.status().await["status"]["ready"], true);
    assert!(answers(&unfetched).await && mirrored(&unfetched, "kube-apiserver").await[0] == "1");
}

#[tokio::test]
async fn a_component_stays_down_until_its_config_is_put_back() {
    let gate =
        "{cluster: {apiServer: {extraArgs: {feature-gates: UserNamespacesPodSecurityStandards=true}}}}";
    let rig = Rig::start(&format!("controlPlanes: 1, workers: 0, nodes: {{cp-1: {{patch: {gate}}}}}")).await;
    let (talos, good) = (rig.talos("cp-1").await, rig.lab.active_config("cp-1").unwrap());
    rig.lab.set_image_crashes("ghcr.io/siderolabs/kubelet:v1.34.9", true);
    for (component, path, value, words) in [
        (
            "kube-apiserver",
            "cluster/apiServer/image",
            "registry.k8s.io/kube-apiserver:v1.35.0",
            "unrecognized feature gate",
        ),
        (
            "kube-apiserver",
            "cluster/apiServer/extraArgs/enable-admission-plugins",
            "SecurityContextDeny",
            "is unknown",
        ),
        ("kubelet", "machine/kubelet/image", "ghcr.io/siderolabs/kubelet:v1.34.9", "crashes"),
    ] {
        set(&rig, "cp-1", path, value).await;
        fails_with(&rig, "cp-1", component, words).await;
        assert_eq!(answers(&rig).await, component == "kubelet");
        talos.apply(&good, Mode::NoReboot).await.unwrap();
        rig.until(|truth| truth.nodes["cp-1"].component_failures.is_empty()).await;
        eventually(async || answers(&rig).await && talos.status().await["status"]["ready"] == true).await;
    }
}

#[tokio::test]
async fn a_reserved_argument_shows_only_at_the_next_boot() {
    let rig = Rig::start("controlPlanes: 1, workers: 1").await;
    let (worker, good) = (rig.talos("worker-1").await, rig.lab.active_config("worker-1").unwrap());
    set(&rig, "worker-1", "machine/kubelet/extraArgs/cert-dir", "/var/certs").await;
    let spec = worker.get("k8s", "KubeletSpecs.kubernetes.talos.dev", "kubelet").await.unwrap();
    assert!(!spec.to_string().contains("cert-dir"));
    worker.reboot().await.unwrap();
    rig.until(|truth| {
        truth.nodes["worker-1"].boot_failure.as_deref() == Some("the service kubelet is not up")
    })
    .await;
    worker.apply(&good, Mode::NoReboot).await.unwrap();
    eventually(async || worker.status().await["stage"] == "running").await;

    set(&rig, "cp-1", "cluster/apiServer/extraArgs/etcd-servers", "https://etcd.example").await;
    assert!(rendered(&rig, "kube-apiserver").await[0] == "1" && answers(&rig).await);
    rig.talos("cp-1").await.reboot().await.unwrap();
    rig.until(|truth| truth.nodes["cp-1"].reboots == 1 && truth.etcd_leader.is_some()).await;
    assert!(!answers(&rig).await);
}
