//! Evictions, disruption budgets and volumes.

use driftlog_lab::Fault;
use serde_json::json;

use crate::{
    rig::{NEW_API, OLD_API, Rig, is_held, names_all},
    workloads::{pod_spec, workload},
};

async fn one_worker_to_go(api: &str) -> Rig {
    Rig::start(&format!("{api}, controlPlanes: 1, workers: 1, nodes: {{cp-1: {{talos: v1.13.9}}}}")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budget_that_is_never_met_is_named_and_the_node_uncordoned_after_each_try() {
    let rig = one_worker_to_go(OLD_API).await;
    rig.protect_a_pod_on("worker-1").await;
    let blockers = ["default/db-", "default/keep-db"];
    assert!(names_all(&rig.plan().await["drainBlockers"]["worker-1"], &blockers));
    rig.declare(json!({"rollout": {"drainTimeout": "1s", "maxRetry": 2}}));
    rig.once_stopped("RetriesExhausted", &["worker-1", blockers[0], blockers[1]]).await;
    let story: Vec<String> = rig.lab.truth().timeline.into_iter().map(|happening| happening.what).collect();
    assert_eq!(story, ["pull", "cordon", "uncordon", "cordon", "uncordon"]);

    rig.order("retry").await;
    rig.declare(json!({"rollout": {"drainTimeout": "1m"}}));
    rig.kubectl("delete pdb keep-db").await.exits(0);
    rig.once().await.exits(0);
    assert_eq!((rig.installs(), rig.lab.truth().nodes["worker-1"].pods_at_reboot.len()), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_eviction_is_tried_again_within_the_one_deadline() {
    let rig = one_worker_to_go(NEW_API).await;
    rig.protect_a_pod_on("worker-1").await;
    let anywhere = json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"kubernetes.io/hostname": "worker-1"}});
    rig.apply(&[
        workload("DaemonSet", "agent", json!({})),
        workload("Deployment", "comes-back", anywhere),
        workload("Deployment", "comes-back-by-name", json!({"nodeName": "worker-1"})),
    ])
    .await;
    rig.kubectl("rollout status daemonset/agent").await.exits(0);
    let agent = rig.kubectl("get pods -l app=agent -o name").await.stdout;
    rig.declare(json!({"rollout": {"drainTimeout": "5m"}}));
    let _daemon = rig.daemon();
    rig.status_once("the budget is named", |status| status["holds"].to_string().contains("default/keep-db"))
        .await;
    rig.kubectl("delete pdb keep-db").await.exits(0);
    let truth = rig.in_sync_on("v1.13.9").await;
    assert!(truth.nodes["worker-1"].pods_at_reboot.iter().all(|pod| pod.contains("comes-back")));
    assert_eq!(rig.kubectl("get pods -l app=agent -o name").await.stdout, agent);
    assert!(rig.records("StepFailed").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_without_an_owner_is_evicted_only_if_allowed_and_those_that_have_ended_stay() {
    let rig = one_worker_to_go(NEW_API).await;
    let spec = pod_spec(
        json!({"nodeName": "worker-1", "restartPolicy": "Never", "volumes": [{"name": "work", "emptyDir": {}}]}),
    );
    let pod = |name| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec});
    rig.apply(&["failed", "running", "succeeded"].map(pod)).await;
    rig.kubectl("wait pods --all --for condition=Ready --timeout 100s").await.exits(0);
    for (name, phase) in [("failed", "Failed"), ("succeeded", "Succeeded")] {
        let patch = json!({"status": {"phase": phase}});
        rig.kubectl(&format!("patch pod {name} --subresource status --type merge -p {patch}")).await.exits(0);
    }
    rig.declare(json!({"rollout": {"nodeTimeout": "2s"}}));
    assert!(names_all(&rig.plan().await["drainBlockers"]["worker-1"], &["default/running"]));
    rig.once_held("UnownedPods", &["default/running"]).await;
    rig.assert_untouched();
    rig.declare(json!({"rollout": {"nodeTimeout": "1m", "evictUnownedPods": true}}));
    rig.cli("plan -v -f cluster.yaml").await.exits(3).says(&["emptyDir", "default/running"]);
    rig.once().await.exits(0);
    let left = rig.kubectl("get pods -o name").await.exits(0).stdout;
    assert_eq!((rig.installs(), left.as_str()), (1, "pod/failed\npod/succeeded\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_an_explicit_policy_reboots_past_a_budget() {
    let rig = one_worker_to_go(NEW_API).await;
    rig.protect_a_pod_on("worker-1").await;
    rig.declare(json!({"rollout": {"drainTimeout": "2s", "onDrainTimeout": "proceed"}}));
    rig.once().await.exits(0).says(&["onDrainTimeout"]);
    assert_eq!(rig.lab.truth().nodes["worker-1"].pods_at_reboot.len(), 1);
}

fn volume(name: &str, node: &str) -> [serde_json::Value; 3] {
    let size = json!({"storage": "1Gi"});
    [
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
               "spec": {"capacity": size, "accessModes": ["ReadWriteOnce"], "csi": {"driver": "disks.example", "volumeHandle": name}}}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
               "spec": {"volumeName": name, "storageClassName": "", "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": name},
               "spec": {"attacher": "driver.longhorn.io", "nodeName": node, "source": {"persistentVolumeName": name}}}),
    ]
}

fn pod_with_volume(name: &str, node: &str) -> serde_json::Value {
    let spec = pod_spec(
        json!({"nodeName": node, "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}),
    );
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test(flavor = "multi_thread")]
async fn the_reboot_waits_for_evicted_pods_volumes_to_detach() {
    let rig = one_worker_to_go(NEW_API).await;
    rig.apply(&[&volume("ceph", "worker-1")[..], &[pod_with_volume("ceph", "worker-1")]].concat()).await;
    rig.declare(json!({"rollout": {"drainTimeout": "5m", "evictUnownedPods": true}}));
    let _daemon = rig.daemon();
    rig.status_once("the volume is named", |status| is_held(status, "Step", &["drain", "ceph"])).await;
    assert_eq!(rig.installs(), 0);

    // Its attacher has been evicted too, and gets no other node to run on.
    rig.kubectl(r#"patch volumeattachment ceph --type merge -p {"metadata":{"finalizers":["disks.example/attacher"]}}"#).await.exits(0);
    rig.kubectl("taint node cp-1 dedicated=true:NoSchedule").await.exits(0);
    rig.kubectl("delete volumeattachment ceph --wait=false").await.exits(0);
    rig.in_sync_on("v1.13.9").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn driftlog_takes_its_own_node_last_never_evicts_itself_and_finishes_when_it_is_back() {
    let rig =
        Rig::start(&format!("{NEW_API}, controlPlanes: 1, workers: 2, nodes: {{cp-1: {{talos: v1.13.9}}}}"))
            .await;
    rig.apply(&[&volume("self", "worker-1")[..], &[pod_with_volume("self", "worker-1")]].concat()).await;
    rig.protect_a_pod_on("worker-1").await;
    rig.kubectl("label pods --selector app=db longhorn.io/component=instance-manager").await.exits(0);
    let uid = async || rig.kubectl("get pod self -o jsonpath={.metadata.uid}").await.exits(0).stdout;
    let pod = [
        ("DRIFTLOG_POD_NAMESPACE", "default".into()),
        ("DRIFTLOG_POD_NAME", "self".into()),
        ("DRIFTLOG_POD_UID", uid().await),
    ];
    let mut daemon = rig.daemon_command("--log log").envs(pod.clone()).spawn().unwrap();
    rig.truth_once("its node goes down", |truth| truth.nodes["worker-1"].reboots == 1).await;
    daemon.kill().await.unwrap();
    rig.truth_once("its node is back", |truth| truth.nodes["worker-1"].up).await;
    let _daemon = rig.daemon_command("--log log").envs(pod.clone()).spawn().unwrap();
    let truth = rig.in_sync_on("v1.13.9").await;
    assert_eq!(
        (truth.reboot_order, truth.nodes["worker-1"].cordoned, uid().await),
        (vec!["worker-2".into(), "worker-1".into()], false, pod[2].1.clone())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_a_person_uncordoned_is_drained_again_and_their_own_cordon_stays() {
    let rig = one_worker_to_go(NEW_API).await;
    rig.lab.add_fault("worker-1", Fault::LogLost).unwrap();
    rig.once().await.exits(3);
    rig.kubectl("uncordon worker-1").await.exits(0);
    rig.protect_a_pod_on("worker-1").await;
    rig.order("retry").await;
    let daemon = rig.daemon();
    rig.status_once("a new drain", |status| status["holds"].to_string().contains("default/keep-db")).await;
    drop(daemon);
    assert_eq!(rig.lab.truth().nodes["worker-1"].reboots, 0);

    rig.kubectl("uncordon worker-1").await.exits(0);
    rig.kubectl("cordon worker-1").await.exits(0);
    rig.order("cancel").await;
    rig.once().await.exits(3);
    assert!(rig.lab.truth().nodes["worker-1"].cordoned);
}
