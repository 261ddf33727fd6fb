//! Between Kubernetes objects and the engine's values. What driftlog writes into a cluster is named here.

use std::collections::BTreeMap;

use driftlog_engine::{
    self as engine,
    decide::{ComponentPod, KubernetesNode, LeaseWrite},
    log::Anchor,
    model::{Component, Concern, NodeId, Role, Time, clip},
};
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{ResourceExt, api::ObjectMeta};

pub(crate) const LEASE_NAMESPACE: &str = "kube-system";
pub(crate) const LEASE_NAME: &str = "driftlog";
pub(crate) const CORDONED: &str = "driftlog.dev/cordoned";
pub(crate) const FELL_BACK_FROM: &str = "driftlog.dev/fell-back-from";
pub(crate) const INSTALLED: &str = "driftlog.dev/installed";
const OPERATIONS: &str = "driftlog.dev/operations";
const NODES_IN_FLIGHT: &str = "driftlog.dev/nodes-in-flight";
const ANCHOR: &str = "driftlog.dev/anchor";

fn items<'a>(annotations: &'a BTreeMap<String, String>, key: &str) -> impl Iterator<Item = &'a str> {
    annotations
        .get(key)
        .into_iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// `None` for a Node that is not a Talos machine.
pub(crate) fn node(node: &Node) -> Option<KubernetesNode> {
    let status = node.status.as_ref();
    let info = status.and_then(|status| status.node_info.as_ref());
    if info.is_some_and(|info| !info.os_image.is_empty() && !info.os_image.contains("Talos")) {
        return None;
    }
    let addresses = || status.and_then(|status| status.addresses.as_ref()).into_iter().flatten();
    let address =
        |kind: &str| addresses().find(|address| address.type_ == kind).map(|found| clip(&found.address));
    let is = |kind: &str| {
        status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten())
            .any(|condition| condition.type_ == kind && condition.status == "True")
    };
    let pressures = [
        ("MemoryPressure", Concern::Memory),
        ("DiskPressure", Concern::Disk),
        ("PIDPressure", Concern::Processes),
    ];
    let mut fell_back_from: Vec<_> =
        items(node.annotations(), FELL_BACK_FROM).filter_map(|version| version.parse().ok()).collect();
    fell_back_from.sort();
    fell_back_from.dedup();
    Some(KubernetesNode {
        address: address("InternalIP").or_else(|| address("ExternalIP")),
        role: if node.labels().contains_key("node-role.kubernetes.io/control-plane") {
            Role::ControlPlane
        } else {
            Role::Worker
        },
        labels: node.labels().clone(),
        ready: is("Ready"),
        pressures: pressures.into_iter().filter(|(kind, _)| is(kind)).map(|(_, concern)| concern).collect(),
        boot_id: info.map(|info| clip(&info.boot_id)).unwrap_or_default(),
        kubelet: info.and_then(|info| info.kubelet_version.split('+').next()?.parse().ok()),
        cordoned: is_cordoned(node),
        cordon_is_ours: node.annotations().contains_key(CORDONED),
        recordoned: is_recordoned(node),
        fell_back_from,
        installed: node.annotations().get(INSTALLED).and_then(|note| {
            let (version, machine) = note.split_once(" on ")?;
            Some((NodeId(clip(machine)), version.parse().ok()?))
        }),
    })
}

/// `kubectl uncordon` leaves driftlog's note in place, but the next cordon has another field manager.
pub(crate) fn is_recordoned(node: &Node) -> bool {
    // The API server renames an old manager, which then still owns the note.
    let note = format!("f:{CORDONED}");
    let mut owned = node.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    node.annotations().contains_key(CORDONED)
        && owned.any(|fields| {
            fields.0["f:spec"].get("f:unschedulable").is_some()
                && fields.0["f:metadata"]["f:annotations"].get(&note).is_none()
        })
}

/// The pods in kube-system that show which Kubernetes a node runs.
pub(crate) const COMPONENT_PODS: &str =
    "k8s-app in (kube-apiserver,kube-controller-manager,kube-scheduler,kube-proxy)";

/// The pod's node and component, and what it runs.
pub(crate) fn component(pod: &Pod) -> Option<(String, Component, ComponentPod)> {
    let component = Component::ALL
        .into_iter()
        .find(|component| Some(&component.to_string()) == pod.labels().get("k8s-app"))?;
    let spec = pod.spec.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?;
    let version = engine::model::version_of(spec.containers.first()?.image.as_ref()?)?;
    Some((spec.node_name.clone()?, component, ComponentPod { version, ready: is_ready(pod) }))
}

pub(crate) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(crate) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

pub(crate) fn read_lease(lease: &Lease) -> engine::decide::Lease {
    let spec = lease.spec.clone().unwrap_or_default();
    engine::decide::Lease {
        resource_version: lease.resource_version().unwrap_or_default(),
        holder: spec.holder_identity.as_deref().map(clip).filter(|holder| !holder.is_empty()),
        renewed: spec
            .renew_time
            .and_then(|time| Time::from_timestamp_millis(time.0.as_millisecond()))
            .unwrap_or_default(),
        nodes: items(lease.annotations(), NODES_IN_FLIGHT).map(clip).collect(),
        anchor: lease.annotations().get(ANCHOR).and_then(|anchor| serde_json::from_str(anchor).ok()),
        past: read_operations(lease.annotations().get(OPERATIONS)),
        log_is_behind: false,
    }
}

/// One entry that cannot be read must not hide the others.
fn read_operations(note: Option<&String>) -> Vec<engine::log::PastOperation> {
    let entries: Vec<serde_json::Value> =
        note.and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default();
    entries.into_iter().filter_map(|entry| serde_json::from_value(entry).ok()).collect()
}

pub(crate) fn write_lease(write: &LeaseWrite, anchor: &Anchor, now: Time) -> Lease {
    let anchor = serde_json::to_string(anchor).expect("an anchor is plain data");
    let past = serde_json::to_string(&write.past).expect("operations are plain data");
    let annotations = [(NODES_IN_FLIGHT, write.nodes.join(",")), (ANCHOR, anchor), (OPERATIONS, past)];
    Lease {
        metadata: ObjectMeta {
            name: Some(LEASE_NAME.into()),
            namespace: Some(LEASE_NAMESPACE.into()),
            resource_version: write.replaces.clone(),
            annotations: Some(annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: write.holder.clone(),
            lease_duration_seconds: LeaseWrite::DURATION.duration().as_secs().try_into().ok(),
            renew_time: Timestamp::from_millisecond(now.timestamp_millis()).ok().map(MicroTime),
            ..LeaseSpec::default()
        }),
    }
}
