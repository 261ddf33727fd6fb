//! Kubernetes upgrades, alone and with Talos. The lab checks compatibility and skew at every change.

use driftlog_lab::Fault;
use serde_json::json;

use crate::{
    crashes::run_under_fire,
    rig::{Rig, names_all, planned_reboots},
};

const FAR: &str = "talos: v1.10.9, kubernetes: v1.32.4, target: {talos: v1.13.9, kubernetes: v1.36.1}, timing: {install: 50ms, boot: 200ms}";

impl Rig {
    #[track_caller]
    pub fn assert_kubernetes(&self, version: &str) {
        let truth = self.lab.truth();
        assert_eq!((&truth.violations[..], truth.kube_proxy.as_deref()), (&[][..], Some(version)));
        assert!(
            truth
                .nodes
                .values()
                .all(|node| node.kubelet == version
                    && node.components.values().all(|running| running == version)),
            "{truth:#?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_one_edit_moves_three_talos_and_four_kubernetes_minors_through_random_kills() {
    for nodes in ["workers: 1", "controlPlanes: 1, workers: 0"] {
        let rig = Rig::start(&format!("{FAR}, {nodes}")).await;
        let stages = ["Talos v1.11.6", "Talos v1.12.11", "Kubernetes v1.36.1: kubelet", "installer:v1.13.9"];
        assert!(names_all(&rig.plan().await["stages"], &stages));
        run_under_fire(&rig).await;
        rig.assert_kubernetes("v1.36.1");
        let truth = rig.lab.truth();
        for node in truth.nodes.values() {
            assert!(
                node.talos_history == ["v1.10.9", "v1.11.6", "v1.12.11", "v1.13.9"]
                    && node.reboots == 3
                    && !node.cordoned,
                "{node:#?}"
            );
        }
        assert_eq!((truth.max_control_planes_down, rig.records("OperationCreated").await.len()), (1, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn slow_components_move_in_order_keep_their_image_names_and_leave_other_manifests_alone() {
    let cni = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cni", "namespace": "kube-system"}, "data": {"version": "old"}});
    let inline = json!({"cluster": {"inlineManifests": [{"name": "cni", "contents": cni.to_string()}]}});
    let private = json!({"machine": {"kubelet": {"image": "registry.example/kubelet:v1.34.3-slim"}}});
    let rig = Rig::start(&format!("workers: 1, target: {{kubernetes: v1.35.2}}, nodes: {{cp-1: {{patch: {inline}}}, cp-2: {{patch: {inline}}}, cp-3: {{patch: {inline}}}, worker-1: {{patch: {private}}}}}")).await;
    let cni_version =
        async || rig.kubectl("get configmap -n kube-system cni -o jsonpath={.data.version}").await.stdout;
    crate::rig::eventually("the manifest exists", async || (cni_version().await == "old").then_some(()))
        .await;
    rig.kubectl(r#"patch configmap -n kube-system cni -p {"data":{"version":"helm"}}"#).await.exits(0);
    // An upgrade that was cut off after the first API server.
    rig.edit_by_hand(
        "cp-1",
        "no-reboot",
        "cluster: {apiServer: {image: 'registry.k8s.io/kube-apiserver:v1.35.2'}}",
    )
    .await;
    rig.truth_once("it runs", |truth| truth.nodes["cp-1"].components["kube-apiserver"] == "v1.35.2").await;
    rig.cli("import --talosconfig talosconfig --dir imported").await.exits(0);
    rig.declare(json!({"machineConfig": {"path": "imported/machineconfig"}, "drift": {"config": "correct"}}));
    rig.write("before.yaml", &rig.lab.active_config("worker-1").unwrap());

    let plan = rig.plan().await;
    assert!(
        names_all(&plan["manifests"]["99-cni"], &["ConfigMap", "cni"]) && planned_reboots(&plan) == 0,
        "{plan}"
    );
    rig.once().await.exits(0);
    rig.assert_kubernetes("v1.35.2");
    let truth = rig.lab.truth();
    let mut order: Vec<&str> = truth
        .timeline
        .iter()
        .map(|happening| happening.what.as_str())
        .filter(|what| what.starts_with("kube"))
        .collect();
    order.dedup();
    assert_eq!(
        (order, truth.reboot_order.len()),
        (vec!["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"], 0)
    );
    rig.write("after.yaml", &rig.lab.active_config("worker-1").unwrap());
    assert_eq!(
        rig.cli("config diff before.yaml after.yaml -o json").await.exits(3).json()["changes"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(rig.runs("worker-1", "registry.example/kubelet:v1.35.2-slim") && cni_version().await == "helm");
    assert_eq!(rig.records("OperationCreated").await.len(), 1, "no config sync undoes it");

    rig.declare(json!({"kubernetesVersion": "v1.35.3"}));
    rig.request(
        "UpgradePolicy",
        "with-cni",
        json!({"targetKubernetesVersion": "v1.35.3", "applyManifests": ["99-cni"]}),
    );
    rig.once().await.exits(0);
    assert_eq!(cni_version().await, "old");

    // With no version left to move.
    rig.kubectl(r#"patch configmap -n kube-system cni -p {"data":{"version":"helm"}}"#).await.exits(0);
    rig.request(
        "UpgradePolicy",
        "only-cni",
        json!({"targetKubernetesVersion": "v1.35.3", "applyManifests": ["99-cni"]}),
    );
    rig.once().await.exits(0);
    assert_eq!(cni_version().await, "old");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kubernetes_that_talos_cannot_run_waits_for_talos_and_then_edits_the_1_14_documents() {
    let rig = Rig::start("talos: v1.13.9, kubernetes: v1.36.1, controlPlanes: 1, workers: 1, nodes: {worker-1: {talos: v1.14.0}}").await;
    rig.declare(json!({"talosVersion": null, "kubernetesVersion": "v1.37.0"}));
    let _daemon = rig.daemon();
    assert_eq!(rig.held("UnsafeMove").await["refusal"]["needed"], "1.14");
    assert!(rig.lab.truth().timeline.is_empty());
    rig.declare(json!({"talosVersion": "v1.14.0"}));
    rig.truth_once("the kubelets", |truth| truth.nodes.values().all(|node| node.kubelet == "v1.37.0")).await;
    rig.in_sync_on("v1.14.0").await;
    rig.assert_kubernetes("v1.37.0");
    let config = rig.lab.active_config("worker-1").unwrap();
    assert!(
        config
            .split("\n---")
            .any(|document| document.contains("KubeletConfig") && document.contains("kubelet:v1.37.0")),
        "{config}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_os_upgrade_does_not_move_components_that_the_config_leaves_unset() {
    let rig =
        Rig::start("talos: v1.12.6, unpinned: true, controlPlanes: 1, workers: 1, target: {talos: v1.13.9}")
            .await;
    let before = rig.lab.truth().nodes["cp-1"].kubelet.clone();
    rig.declare(json!({"kubernetesVersion": null}));
    rig.once().await.exits(0);
    rig.assert_rolled_once("v1.13.9");
    rig.assert_kubernetes(&before);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_target_removes_is_found_before_any_node_is_touched_and_a_failing_component_stops_the_rest()
{
    let flag = "{machine: {kubelet: {extraArgs: {pod-infra-container-image: pause}}}}";
    let rig = Rig::start(&format!(
        "workers: 1, target: {{talos: v1.13.9, kubernetes: v1.35.2}}, nodes: {{worker-1: {{patch: {flag}}}}}"
    ))
    .await;
    rig.once_held("RemovedSettings", &["worker-1", "pod-infra-container-image"]).await;
    assert!(rig.lab.truth().timeline.is_empty());

    rig.edit_by_hand("worker-1", "no-reboot", "machine: {kubelet: {extraArgs: {$patch: delete}}}").await;
    rig.lab.add_fault("cp-2", Fault::ComponentFails).unwrap();
    rig.declare(json!({"talosVersion": "v1.12.6", "rollout": {"nodeTimeout": "4s"}}));
    rig.once_stopped("DidNotComeUp", &["cp-2"]).await;
    assert!(rig.applies("cp-1").is_empty() && rig.applies("cp-3").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_api_that_is_in_use_and_will_be_removed_stops_the_upgrade_until_a_person_has_looked() {
    let rig = Rig::start(
        "talos: v1.14.0, kubernetes: v1.36.1, controlPlanes: 1, workers: 0, target: {kubernetes: v1.37.0}",
    )
    .await;
    rig.kubectl("get --raw /apis/networking.k8s.io/v1beta1/servicecidrs").await.exits(0);
    rig.once_stopped("RemovedApis", &["servicecidrs"]).await;
    assert!(rig.lab.truth().timeline.is_empty());
    rig.order("retry").await;
    rig.once().await.exits(0);
    rig.assert_kubernetes("v1.37.0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_would_outrun_a_kube_proxy_that_helm_owns_is_refused_before_the_first_hop() {
    let versions = "talos: v1.13.9, kubernetes: v1.32.4, target: {kubernetes: v1.36.1}";
    let rig = Rig::start(&format!("{versions}, controlPlanes: 1, workers: 0")).await;
    let hand_over = "label daemonset -n kube-system kube-proxy app.kubernetes.io/managed-by=Helm";
    rig.kubectl(hand_over).await.exits(0);
    let _daemon = rig.daemon();
    assert_eq!(rig.held("UnsafeMove").await["refusal"]["kind"], "ProxyTooOld");
    assert!(rig.lab.truth().timeline.is_empty() && rig.records("OperationCreated").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_misspelt_manifest_stops_the_upgrade_before_it_begins_and_workers_pull_the_control_planes_proxy() {
    let mirror = "{cluster: {proxy: {image: 'registry.example/kube-proxy:v1.34.3'}}}";
    let rig = Rig::start(&format!(
        "controlPlanes: 1, workers: 1, target: {{kubernetes: v1.35.2}}, nodes: {{cp-1: {{patch: {mirror}}}}}"
    ))
    .await;
    rig.request("UpgradePolicy", "up", json!({"applyManifests": ["11-coredns"]}));
    assert!(names_all(&rig.plan().await["notes"], &["11-coredns", "11-core-dns"]));
    rig.once_stopped("UnknownManifest", &["11-coredns", "11-core-dns"]).await;
    assert!(rig.lab.truth().timeline.is_empty());
    rig.write("cluster.yaml", &rig.read("cluster.yaml").replace("11-coredns", "11-core-dns"));
    rig.once().await.exits(0);
    rig.assert_kubernetes("v1.35.2");
    assert!(rig.lab.truth().nodes["worker-1"].pulls.contains(&"registry.example/kube-proxy:v1.35.2".into()));
}
