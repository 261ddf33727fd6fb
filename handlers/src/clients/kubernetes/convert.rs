//! Converts between Kubernetes objects and the engine's values, and names the annotations that driftlog writes.

use std::collections::BTreeMap;

use driftlog_engine::{
    self as engine,
    decide::{ComponentPod, KubernetesNode, LeaseWrite},
    log::Anchor,
    model::{Component, Concern, NodeId, Role, Time, Version, clip},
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
    let list = annotations.get(key).map_or("", String::as_str);
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// `None` for a Node that is not a Talos machine.
pub(crate) fn node(node: &Node) -> Option<KubernetesNode> {
    let status = node.status.as_ref();
    let info = status.and_then(|status| status.node_info.as_ref());
    if info.is_none_or(|info| !info.os_image.contains("Talos")) {
        return None;
    }
    let addresses = || status.and_then(|status| status.addresses.as_ref()).into_iter().flatten();
    let address =
        |kind: &str| addresses().find(|address| address.type_ == kind).map(|found| clip(&found.address));
    let conditions = || status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    let is = |kind: &str| conditions().any(|condition| condition.type_ == kind && condition.status == "True");
    let is_control_plane = node.labels().contains_key("node-role.kubernetes.io/control-plane");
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
        role: if is_control_plane { Role::ControlPlane } else { Role::Worker },
        labels: node.labels().clone(),
        ready: is("Ready"),
        pressures: pressures.into_iter().filter(|(kind, _)| is(kind)).map(|(_, concern)| concern).collect(),
        boot_id: info.map(|info| clip(&info.boot_id)).unwrap_or_default(),
        kubelet: kubelet_version(node),
        is_tainted: node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| {
            // Kubernetes's own taints come and go with the Node's conditions.
            taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/")
        }),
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

/// `None` for a virtual node, which names no operating system and may report any version.
pub(crate) fn kubelet_version(node: &Node) -> Option<Version> {
    let info = node.status.as_ref()?.node_info.as_ref().filter(|info| !info.os_image.is_empty())?;
    info.kubelet_version.split('+').next()?.parse().ok()
}

/// Whether someone else has cordoned the Node since driftlog did. `kubectl uncordon` leaves driftlog's annotation
/// in place, but the next cordon has another field manager.
pub(crate) fn is_recordoned(node: &Node) -> bool {
    // driftlog's manager is known by the annotation that it owns, because the API server renames old managers.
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
    let (app, spec) = (pod.labels().get("k8s-app")?, pod.spec.as_ref()?);
    let component = Component::ALL.into_iter().find(|component| component.to_string() == *app)?;
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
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
    let renewed = spec.renew_time.and_then(|time| Time::from_timestamp_millis(time.0.as_millisecond()));
    engine::decide::Lease {
        resource_version: lease.resource_version().unwrap_or_default(),
        holder: spec.holder_identity.as_deref().map(clip).filter(|holder| !holder.is_empty()),
        renewed: renewed.unwrap_or_default(),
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn convert(metadata: Value, status: Value) -> Option<KubernetesNode> {
        node(&from_value(json!({"metadata": metadata, "status": status})).unwrap())
    }

    #[test]
    fn a_node_is_read_with_its_address_conditions_and_annotations() {
        let annotations =
            json!({FELL_BACK_FROM: "v1.13.2, junk,v1.12.6,v1.13.2", INSTALLED: "v1.13.9 on abc"});
        let status = json!({
            "addresses": [{"type": "ExternalIP", "address": "192.0.2.9"}, {"type": "InternalIP", "address": "192.0.2.1"}],
            "conditions": [{"type": "Ready", "status": "Unknown"}, {"type": "DiskPressure", "status": "True"}],
            "nodeInfo": {"osImage": "Talos (v1.13.2)", "kubeletVersion": "v1.35.0+build"},
        });
        let found = convert(json!({"annotations": annotations}), status).unwrap();
        assert_eq!(
            (found.address.as_deref(), found.role, found.ready),
            (Some("192.0.2.1"), Role::Worker, false)
        );
        assert_eq!(Vec::from_iter(found.pressures), [Concern::Disk]);
        assert_eq!(found.kubelet, "v1.35.0".parse().ok());
        assert_eq!(found.fell_back_from, ["v1.12.6", "v1.13.2"].map(|version| version.parse().unwrap()));
        assert_eq!(found.installed, Some((NodeId("abc".into()), "v1.13.9".parse().unwrap())));
    }

    #[test]
    fn a_node_is_left_out_unless_it_reports_talos() {
        assert!(convert(json!({}), json!({"nodeInfo": {"osImage": "Ubuntu"}})).is_none());
        assert!(convert(json!({}), json!({"nodeInfo": {"osImage": ""}})).is_none());
    }

    #[test]
    fn a_cordon_is_someone_elses_if_its_manager_does_not_own_the_annotation() {
        let cordoned_by = |fields: Value| {
            let metadata =
                json!({"annotations": {CORDONED: "true"}, "managedFields": [{"fieldsV1": fields}]});
            convert(metadata, json!({"nodeInfo": {"osImage": "Talos"}})).unwrap().recordoned
        };
        let (spec, annotations) = (json!({"f:unschedulable": {}}), json!({format!("f:{CORDONED}"): {}}));
        assert!(cordoned_by(json!({"f:spec": spec})));
        assert!(!cordoned_by(json!({"f:spec": spec, "f:metadata": {"f:annotations": annotations}})));
    }

    #[test]
    fn a_lease_reads_back_as_it_was_written() {
        let nodes = vec!["cp-1".into(), "worker-1".into()];
        let write =
            LeaseWrite { replaces: Some("7".into()), holder: Some("me".into()), nodes, past: Vec::new() };
        let anchor = Anchor { log_id: "log".into(), seq: 3, hash: "abc".into() };
        let time = Time::from_timestamp_millis(1_234_567).unwrap();
        let read = read_lease(&write_lease(&write, &anchor, time));
        assert_eq!((read.holder, read.nodes, read.anchor), (write.holder, write.nodes, Some(anchor)));
        assert_eq!((read.resource_version.as_str(), read.renewed), ("7", time));
    }
}
