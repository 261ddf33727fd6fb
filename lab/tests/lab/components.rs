//! Kubernetes versions follow the config.

use driftlog_lab::Fault;
use driftlog_proto::{
    common::ContainerdNamespace,
    machine::{ImagePullRequest, apply_configuration_request::Mode},
};
use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{ConfigMap, Node, Pod},
};
use kube::{
    Api,
    api::{ListParams, Patch, WatchParams},
};
use serde_json::{Value, json};
use tonic::Code;

use crate::support::{HOUR, Rig, Talos, eventually, plain, soon};

pub async fn set(rig: &Rig, node: &str, path: &str, value: impl Into<Value>) {
    rig.talos(node).await.apply(&rig.with(node, path, value.into()), Mode::NoReboot).await.unwrap();
}

async fn runs(rig: &Rig, node: &str, component: &str, version: &str) {
    rig.until(|truth| truth.nodes[node].components[component] == version).await;
}

async fn move_api_server(rig: &Rig, node: &str, version: &str) {
    set(rig, node, "cluster/apiServer/image", format!("registry.k8s.io/kube-apiserver:{version}")).await;
}

/// Its image, config version and readiness.
async fn mirror(rig: &Rig, name: &str) -> Value {
    let pod = json!(Api::<Pod>::namespaced(rig.lab.admin(), "kube-system").get_opt(name).await.unwrap());
    let config_version = &pod["metadata"]["annotations"]["talos.dev/config-version"];
    json!([
        pod["spec"]["containers"][0]["image"],
        config_version,
        pod["status"]["containerStatuses"][0]["ready"]
    ])
}

pub async fn a_mirror_pod_follows_its_image(rig: &Rig) {
    let pods = Api::<Pod>::namespaced(rig.lab.admin(), "kube-system");
    let selector =
        ListParams::default().labels("tier=control-plane,k8s-app in (kube-apiserver,kube-scheduler)");
    assert_eq!(pods.list(&selector).await.unwrap().items.len(), 6);
    assert_eq!(
        mirror(rig, "kube-apiserver-cp-2").await,
        json!(["registry.k8s.io/kube-apiserver:v1.34.3", "1", true])
    );

    let watch = Api::<Node>::all(rig.kube().await).watch(&WatchParams::default(), "0").await.unwrap();
    rig.lab.add_fault("cp-2", Fault::ComponentFails).unwrap();
    move_api_server(rig, "cp-2", "v1.35.0").await;
    soon(watch.try_collect::<Vec<_>>()).await.ok();
    let wanted = |ready| json!(["registry.k8s.io/kube-apiserver:v1.35.0", "2", ready]);
    eventually(async || mirror(rig, "kube-apiserver-cp-2").await == wanted(false)).await;
    let talos = rig.talos("cp-2").await;
    let unmet = json!([{"name": "staticPods", "reason": "kube-system/kube-apiserver-cp-2 not ready"}]);
    eventually(async || talos.status().await["status"]["unmetConditions"] == unmet).await;
    assert_eq!(rig.node("cp-2").components["kube-apiserver"], "v1.34.3");

    rig.lab.clear_fault("cp-2", Fault::ComponentFails).unwrap();
    eventually(async || mirror(rig, "kube-apiserver-cp-2").await == wanted(true)).await;
    assert_eq!(rig.timeline("cp-2"), ["apply", "kube-apiserver"]);
    let uid = async || pods.get_opt("kube-apiserver-cp-2").await.unwrap().and_then(|pod| pod.metadata.uid);
    let deleted = uid().await;
    pods.delete("kube-apiserver-cp-2", &Default::default()).await.unwrap();
    eventually(async || uid().await != deleted && mirror(rig, "kube-apiserver-cp-2").await == wanted(true))
        .await;
    assert_eq!(rig.lab.truth().violations, [""; 0]);
}

/// On the real Kubernetes.
pub async fn manifests_are_created_and_never_updated(rig: &Rig) {
    let pods = Api::<Pod>::namespaced(rig.lab.admin(), "kube-system");
    let running =
        ListParams::default().labels("k8s-app in (kube-proxy,kube-dns)").fields("status.phase=Running");
    eventually(async || pods.list(&running).await.unwrap().items.len() == 5 + 2).await;

    set(rig, "cp-1", "cluster/proxy/image", "registry.k8s.io/kube-proxy:v1.34.4").await;
    let contents = "{apiVersion: v1, kind: ConfigMap, metadata: {name: note, namespace: extra}}\n---\n\
        {apiVersion: v1, kind: Namespace, metadata: {name: extra}}";
    set(rig, "cp-1", "cluster/inlineManifests", json!([{"name": "extra", "contents": contents}])).await;
    let maps = Api::<ConfigMap>::namespaced(rig.lab.admin(), "extra");
    eventually(async || maps.get_opt("note").await.unwrap().is_some()).await;
    let truth = rig.lab.truth();
    assert_eq!((truth.kube_proxy.unwrap(), truth.core_dns.unwrap()), ("v1.34.3".into(), "v1.13.2".into()));

    let talos = rig.talos("cp-1").await;
    let rendered =
        talos.get("controlplane", "Manifests.kubernetes.talos.dev", "10-kube-proxy").await.unwrap();
    let sets = Api::<DaemonSet>::namespaced(rig.lab.admin(), "kube-system");
    sets.patch("kube-proxy", &Default::default(), &Patch::Merge(&rendered[1])).await.unwrap();
    rig.until(|truth| truth.kube_proxy.as_deref() == Some("v1.34.4")).await;
}

#[tokio::test]
async fn the_built_in_kubernetes_has_mirror_pods_too() {
    let rig = Rig::start("workers: 1").await;
    a_mirror_pod_follows_its_image(&rig).await;
    rig.talos("cp-3").await.reboot().await.unwrap();
    assert_eq!(rig.back("cp-3", 1).await.pods_at_reboot, [""; 0]);
}

#[tokio::test]
async fn a_single_api_server_that_fails_is_an_outage_until_its_image_is_back() {
    let rig = Rig::start("controlPlanes: 1, workers: 0, nodes: {cp-1: {faults: [component-fails]}}").await;
    let answers = async || Api::<Node>::all(rig.kube().await).get("cp-1").await.is_ok();
    move_api_server(&rig, "cp-1", "v1.35.0").await;
    eventually(async || !answers().await).await;
    let (talos, id) = (rig.talos("cp-1").await, "kube-system/kube-apiserver-cp-1");
    let status = async || talos.get("k8s", "StaticPodStatuses.kubernetes.talos.dev", id).await.unwrap();
    eventually(async || status().await["containerStatuses"][0]["ready"] == false).await;
    move_api_server(&rig, "cp-1", "v1.34.3").await;
    eventually(answers).await;
    assert!(!rig.lab.truth().quorum_lost);
}

#[tokio::test]
async fn a_kubelet_restarts_on_the_image_of_the_document_that_owns_it() {
    let rig = Rig::start("talos: v1.14.0, controlPlanes: 1, workers: 1").await;
    let (talos, image) = (rig.talos("worker-1").await, "registry.example/kubelet:v1.34.5-slim");
    let both = rig.with("worker-1", "machine/kubelet/image", image.into());
    assert_eq!(talos.apply(&both, Mode::Auto).await.unwrap_err().code(), Code::InvalidArgument);
    let config = rig.edited("worker-1", |documents| {
        documents.iter_mut().find(|document| document["kind"] == "KubeletConfig").unwrap()["image"] =
            image.into();
    });
    talos.apply(&config, Mode::Auto).await.unwrap();
    let nodes = Api::<Node>::all(rig.lab.admin());
    eventually(async || {
        json!(nodes.get("worker-1").await.unwrap())["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.5"
    })
    .await;
    assert_eq!(
        (rig.node("worker-1").kubelet, rig.timeline("worker-1")),
        ("v1.34.5".into(), vec!["apply".into(), "kubelet".into()])
    );

    let spec = async |talos: Talos| talos.get("k8s", "KubeletSpecs.kubernetes.talos.dev", "kubelet").await;
    assert_eq!(spec(talos).await.unwrap()["image"], image);
    let reader =
        Talos::connect(&rig.lab.talosconfig(&["os:reader"], HOUR).unwrap(), 0, "worker-1").await.unwrap();
    assert_eq!(spec(reader).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn kubernetes_images_can_be_pulled_if_their_minor_exists() {
    let rig = Rig::start("talos: v1.13.9, controlPlanes: 1, workers: 0").await;
    let talos = rig.talos("cp-1").await;
    let pinned = talos.pull("ghcr.io/siderolabs/kubelet:v1.35.1-fat").await.unwrap();
    assert!(pinned.starts_with("ghcr.io/siderolabs/kubelet@sha256:"));
    for (version, failure) in
        [("v1.35.1", None), ("v1.99.0", Some(Code::NotFound)), ("v1.13.9", Some(Code::NotFound))]
    {
        let reference = format!("registry.k8s.io/kube-apiserver:{version}");
        let request = ImagePullRequest { namespace: ContainerdNamespace::NsCri.into(), reference };
        assert_eq!(talos.machine().image_pull(request).await.err().map(|status| status.code()), failure);
    }
    assert_eq!(rig.node("cp-1").pulls.len(), 2);
}

#[tokio::test]
async fn an_os_upgrade_moves_unpinned_components() {
    let rig = Rig::start("talos: v1.11.6, unpinned: true, controlPlanes: 1, workers: 1").await;
    assert!(!rig.lab.active_config("cp-1").unwrap().contains("v1.34"));
    rig.talos("worker-1").await.upgrade(&plain("v1.13.9")).await.unwrap();
    let node = rig.back("worker-1", 1).await;
    assert_eq!(
        (node.kubelet, node.talos_history),
        ("v1.36.3".into(), vec!["v1.11.6".into(), "v1.13.9".into()])
    );
    assert_eq!(
        rig.lab.truth().violations,
        [
            "worker-1: Talos skipped a minor from v1.11.6 to v1.13.9",
            "worker-1: kubelet v1.36.3 is newer than kube-apiserver v1.34.1",
        ]
    );
}

#[tokio::test]
async fn skew_and_unsupported_versions_are_noted() {
    let rig = Rig::start("talos: v1.10.9, kubernetes: v1.30.0, controlPlanes: 1, workers: 0").await;
    move_api_server(&rig, "cp-1", "v1.31.0").await;
    runs(&rig, "cp-1", "kube-apiserver", "v1.31.0").await;
    assert_eq!(rig.lab.truth().violations, [""; 0]);
    // Talos 1.10 takes any image.
    move_api_server(&rig, "cp-1", "v1.34.0").await;
    runs(&rig, "cp-1", "kube-apiserver", "v1.34.0").await;
    assert_eq!(
        rig.lab.truth().violations,
        [
            "cp-1: kube-apiserver v1.34.0 is not supported by Talos v1.10.9",
            "cp-1: kube-controller-manager v1.30.0 is too far behind kube-apiserver v1.34.0",
            "cp-1: kube-scheduler v1.30.0 is too far behind kube-apiserver v1.34.0",
            "cp-1: kubelet v1.30.0 is too far behind kube-apiserver v1.34.0",
            "cp-1: kube-proxy v1.30.0 is too far behind kube-apiserver v1.34.0",
            "cp-1: kube-apiserver skipped a minor from v1.31.0 to v1.34.0",
        ]
    );
}
