//! What goes into a lab, and the files that come out.

use std::os::unix::fs::PermissionsExt;

use driftlog_lab::{Fault, Scenario, Truth};
use serde_json::{Value, json};

use crate::support::Rig;

#[test]
fn accepts_what_editors_and_people_write() {
    for yaml in ["", "# nothing\n", "\u{feff}talos: 1.12.6\r\nworkers: 0\r\n", "nodes:\n  cp-1:\ntarget:\n"] {
        assert!(Scenario::parse(yaml).is_ok(), "{yaml:?}: {:?}", Scenario::parse(yaml));
    }
}

#[test]
fn refusals_name_the_place() {
    for (yaml, expected) in [
        ("wrokers: 3", "wrokers"),
        ("workers: 1\nnodes:\n  cp-1: {faults: [explodes]}", "line 3"),
        ("workers: 101", "workers: must be from 0 to 100"),
        ("controlPlanes: 0", "controlPlanes: must be from 1 to 9"),
        ("talos: 1.12", "talos: \"1.12\" is not a full version"),
        ("nodes: {cp-1: {talos: v1.7.7}}", "nodes.cp-1.talos: the lab simulates Talos 1.8 to 1.14"),
        ("nodes: {worker-4: {}}", "nodes.worker-4: no such node"),
        ("nodes: {worker-1: {faults: [etcd-down]}}", "nodes.worker-1.faults"),
        ("nodes: {cp-1: {installer: 'example.org/installer:v1.12.6'}}", "nodes.cp-1.installer"),
        ("nodes: {cp-1: {labels: {'a b': c}}}", "nodes.cp-1.labels"),
        ("{unpinned: true, kubernetes: v1.34.3}", "with unpinned, Talos v1.12.6 runs v1.35.4"),
        ("nodes: {worker-1: {faults: [component-fails]}}", "nodes.worker-1.faults"),
        ("timing: {boot: 500}", "timing.boot"),
        ("nodes: {cp-1: {secureBoot: true, bootloader: grub}}", "nodes.cp-1.bootloader"),
        ("virtualNodes: [cp-1]", "virtualNodes"),
        ("cloudNativePG: {instances: 4}", "cloudNativePG.instances: must be from 1 to 3"),
    ] {
        let error = Scenario::parse(yaml).unwrap_err();
        assert!(error.is_invalid_input() && error.to_string().contains(expected), "{yaml}: {error}");
    }
}

#[tokio::test]
async fn writes_its_files() {
    let patch = "{machine: {kubelet: {image: 'registry.example/kubelet:v1.33.4-slim'}}}";
    let rig = Rig::start(&format!(
        "target: {{talos: 1.13.9}}, timing: {{}}, nodes: {{worker-2: {{patch: {patch}}}}}"
    ))
    .await;
    let spec = json!({
        "talosVersion": "v1.13.9",
        "kubernetesVersion": "v1.34.3",
        "talosconfig": {"path": "talosconfig"},
        "kubeconfig": {"path": "kubeconfig"},
        "rollout": {"settle": "200ms", "retryDelay": "200ms", "drainTimeout": "15s", "nodeTimeout": "14200ms"},
    });
    assert_eq!(serde_saphyr::from_str::<Value>(&rig.file("cluster.yaml")).unwrap()["spec"], spec);
    for secret in ["talosconfig", "kubeconfig"] {
        assert_eq!(rig.dir.path().join(secret).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(rig.file("ready"), "");

    let truth = rig.lab.truth();
    assert_eq!((truth.max_control_planes_down, truth.max_workers_down, truth.quorum_lost), (0, 0, false));
    assert!(truth.timeline.is_empty() && truth.nodes.values().all(|node| node.up));
    assert_eq!(
        (&*truth.nodes["worker-2"].address, &*truth.nodes["worker-2"].kubelet),
        ("127.0.2.2", "v1.33.4")
    );

    assert!(rig.lab.add_fault("worker-9", Fault::Unreachable).unwrap_err().is_invalid_input());
    rig.lab.add_fault("worker-1", Fault::Unreachable).unwrap();
    assert_eq!(serde_json::from_str::<Truth>(&rig.file("truth.json")).unwrap(), rig.lab.truth());
    assert_eq!(serde_json::from_str::<Value>(&rig.file("truth.json")).unwrap()["maxWorkersDown"], 1);
}
