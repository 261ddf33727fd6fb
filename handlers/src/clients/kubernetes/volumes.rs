//! Finds the volumes that a drain waits for, and those whose data is stored on a node.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};

use super::{ApiError, call, lookup::pods_on};

/// The attached volumes that no `staying` pod uses.
pub(crate) async fn still_attached(
    client: &Client,
    node: &str,
    staying: impl Iterator<Item = &Pod>,
) -> Result<Vec<String>, ApiError> {
    let mut attached = attached_to(client, node).await?;
    for pod in staying {
        if !attached.is_empty() {
            let used = used_by(client, pod).await?;
            attached.retain(|volume, _| !used.contains(volume));
        }
    }
    // A released volume is unmounted. Only a CSI attacher can detach it, and the drain may have left no node for one.
    let is_released = |attachment: &VolumeAttachment| attachment.metadata.deletion_timestamp.is_some();
    if attached.values().any(is_released) && !another_node_takes_pods(client, node).await? {
        attached.retain(|_, attachment| !is_released(attachment));
    }
    Ok(attached.into_keys().collect())
}

/// The node's attachments, by the name of their PersistentVolume.
pub(crate) async fn attached_to(
    client: &Client,
    node: &str,
) -> Result<BTreeMap<String, VolumeAttachment>, ApiError> {
    let attachments = call(Api::<VolumeAttachment>::all(client.clone()).list(&ListParams::default())).await?;
    let on_node = attachments.into_iter().filter(|attachment| attachment.spec.node_name == node);
    Ok(on_node
        .filter_map(|attachment| Some((attachment.spec.source.persistent_volume_name.clone()?, attachment)))
        .collect())
}

pub(crate) async fn used_by(client: &Client, pod: &Pod) -> Result<BTreeSet<String>, ApiError> {
    let claims =
        Api::<PersistentVolumeClaim>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let mut used = BTreeSet::new();
    for volume in pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()) {
        let generated = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        let named = volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
        if let Some(claim) = named.or(generated) {
            used.extend(call(claims.get_opt(&claim)).await?.and_then(|claim| claim.spec?.volume_name));
        }
    }
    Ok(used)
}

/// Taints are enough to go by, because Kubernetes taints both a cordoned node and one that is down.
pub(crate) async fn another_node_takes_pods(client: &Client, node: &str) -> Result<bool, ApiError> {
    let nodes = call(Api::<Node>::all(client.clone()).list(&ListParams::default())).await?;
    let others = nodes.into_iter().filter(|other| other.name_any() != node);
    let mut taints = others.map(|other| other.spec.and_then(|spec| spec.taints).unwrap_or_default());
    Ok(taints.any(|taints| taints.iter().all(|taint| taint.effect == "PreferNoSchedule")))
}

/// The volumes that keep their data in a folder of this node: what each is called, and that folder.
pub(crate) async fn stored_on(client: &Client, node: &str) -> Result<Vec<(String, String)>, ApiError> {
    let mut used = BTreeSet::new();
    for pod in pods_on(client, node).await? {
        used.extend(used_by(client, &pod).await?);
    }
    let found = call(Api::<Node>::all(client.clone()).get_opt(node)).await?;
    let hostname = found.and_then(|found| found.labels().get("kubernetes.io/hostname").cloned());
    let mut stored = Vec::new();
    for volume in call(Api::<PersistentVolume>::all(client.clone()).list(&ListParams::default())).await? {
        let (name, spec) = (volume.name_any(), volume.spec.unwrap_or_default());
        let Some(folder) = spec.local.map(|local| local.path).or(spec.host_path.map(|host| host.path)) else {
            continue;
        };
        let terms =
            spec.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default().node_selector_terms;
        let rules = terms.into_iter().flat_map(|term| [term.match_expressions, term.match_fields]).flatten();
        let mut named =
            rules.flatten().filter(|rule| rule.operator == "In").filter_map(|rule| rule.values).flatten();
        if used.contains(&name) || named.any(|value| value == node || Some(&value) == hostname.as_ref()) {
            let claim =
                spec.claim_ref.and_then(|claim| Some(format!(" ({}/{})", claim.namespace?, claim.name?)));
            stored.push((format!("the volume {name}{}", claim.unwrap_or_default()), folder));
        }
    }
    let replicas = ApiResource::from_gvk(&GroupVersionKind::gvk("longhorn.io", "v1beta2", "Replica"));
    let replicas = Api::<DynamicObject>::all_with(client.clone(), &replicas);
    let replicas = match call(replicas.list(&ListParams::default())).await {
        Err(error) if error.code() == Some(404) => Vec::new(),
        listed => listed?.items,
    };
    for replica in replicas.iter().filter(|replica| replica.data["spec"]["nodeID"] == node) {
        let folder = replica.data["spec"]["diskPath"].as_str().unwrap_or_default();
        stored.push((format!("the Longhorn replica {}", replica.name_any()), folder.to_owned()));
    }
    Ok(stored)
}
