//! Converts between kube's objects and the engine's view of them.

use driftlog_engine::{
    config::Slot,
    report::operator::{
        CLUSTER_LABEL, CommonSpec, CommonStatus, Kind, Lenient, MACHINE_CONFIG_KEY, MADE_BY, MADE_BY_LABEL,
        Meta, config_secret_metadata,
    },
    spec::{API_VERSION, Labels},
};
use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{Pod, Secret},
    },
    apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference},
};
use kube::{
    Api, Client,
    api::{ApiResource, GroupVersionKind, Object, ObjectMeta},
};

pub(crate) const GROUP: &str = "driftlog.dev";
pub(crate) const VERSION: &str = "v1alpha1";

/// One type serves all twelve custom kinds, so that kube's watcher is compiled only once for them.
/// The engine parses each spec as its own kind's type.
pub(super) type CustomObject = Object<Lenient<CommonSpec>, Lenient<CommonStatus>>;

pub(super) fn api_resource(kind: Kind) -> ApiResource {
    match kind {
        Kind::Job => ApiResource::erase::<Job>(&()),
        Kind::Pod => ApiResource::erase::<Pod>(&()),
        Kind::Secret => ApiResource::erase::<Secret>(&()),
        _ => ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind.name())),
    }
}

/// It also serves the built-in kinds where only their metadata is read.
pub(super) fn api(client: &Client, namespace: &str, kind: Kind) -> Api<CustomObject> {
    Api::namespaced_with(client.clone(), namespace, &api_resource(kind))
}

pub(super) fn to_meta(kind: Kind, metadata: &ObjectMeta) -> Meta {
    let authors = metadata.managed_fields.iter().flatten().filter(|entry| is_author(entry)).map(|entry| {
        let time = entry.time.as_ref().map_or(0, |time| time.0.as_second());
        (time, entry.manager.clone().unwrap_or_else(|| "Kubernetes".into()))
    });
    Meta {
        kind,
        name: metadata.name.clone().unwrap_or_default(),
        uid: metadata.uid.clone().unwrap_or_default(),
        resource_version: metadata.resource_version.clone().unwrap_or_default(),
        generation: metadata.generation.unwrap_or_default(),
        labels: metadata.labels.clone().unwrap_or_default(),
        annotations: metadata.annotations.clone().unwrap_or_default(),
        finalizers: metadata.finalizers.clone().unwrap_or_default(),
        has_owner: metadata.owner_references.as_ref().is_some_and(|owners| !owners.is_empty()),
        is_deleting: metadata.deletion_timestamp.is_some(),
        authors: authors.collect(),
    }
}

/// Whether a field manager has written to the spec, or to a Secret's data.
pub(super) fn is_author(entry: &ManagedFieldsEntry) -> bool {
    let parts = ["f:spec", "f:data", "f:stringData"];
    entry.fields_v1.as_ref().is_none_or(|fields| parts.iter().any(|part| fields.0.get(part).is_some()))
}

pub(super) fn labelled(name: &str, labels: Labels) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), labels: Some(labels), ..Default::default() }
}

/// The metadata of an object that driftlog makes for `cluster`.
pub(super) fn owned_by(cluster: &Meta, name: &str) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: API_VERSION.into(),
        kind: Kind::TalosCluster.name().into(),
        name: cluster.name.clone(),
        uid: cluster.uid.clone(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    let labels = [(MADE_BY_LABEL.into(), MADE_BY.into()), (CLUSTER_LABEL.into(), cluster.name.clone())];
    ObjectMeta { owner_references: Some(vec![owner]), ..labelled(name, labels.into()) }
}

/// The Secret that holds one of a cluster's machine configs.
pub fn config_secret(cluster: &str, slot: &Slot, machine_config: &str) -> Secret {
    let (name, labels) = config_secret_metadata(cluster, slot);
    secret_with(labelled(&name, labels), machine_config)
}

pub(super) fn secret_with(metadata: ObjectMeta, machine_config: &str) -> Secret {
    let string_data = Some([(MACHINE_CONFIG_KEY.into(), machine_config.into())].into());
    Secret { metadata, string_data, ..Default::default() }
}
