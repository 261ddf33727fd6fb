//! The kinds of object that the operator watches, and the names that it puts on them.

use driftlog_engine::spec::{API_VERSION, OperationKind};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

pub(super) const GROUP: &str = "driftlog.dev";
pub(super) const VERSION: &str = "v1alpha1";
pub(super) const FINALIZER: &str = "driftlog.dev/release";
pub(super) const CLUSTER_LABEL: &str = "driftlog.dev/cluster";
pub(super) const ORDER_ANNOTATION: &str = "driftlog.dev/order";
pub(super) const REFRESH_ANNOTATION: &str = "driftlog.dev/refresh-node-roster";
/// Marks what driftlog made. Not `managed-by`, which tools that manage a person's objects also set.
pub(super) const MADE_BY_LABEL: &str = "driftlog.dev/made-by";
pub(super) const MADE_BY: &str = "driftlog";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    TalosCluster,
    FleetRollout,
    DriftSignal,
    Operation(OperationKind),
    Job,
    Pod,
    Secret,
}

impl Kind {
    pub fn operations() -> impl Iterator<Item = Self> {
        OperationKind::all().map(Self::Operation)
    }

    pub fn watched() -> impl Iterator<Item = Self> {
        [Self::TalosCluster, Self::FleetRollout, Self::DriftSignal, Self::Job, Self::Pod, Self::Secret]
            .into_iter()
            .chain(Self::operations())
    }

    pub fn name(self) -> String {
        if let Self::Operation(kind) = self { kind.name().to_owned() } else { format!("{self:?}") }
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Job => ApiResource::erase::<Job>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            _ => ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, &self.name())),
        }
    }

    pub fn api(self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        Api::namespaced_with(client.clone(), namespace, &self.resource())
    }

    /// The label selector for the objects of this kind that concern driftlog.
    pub fn selector(self) -> String {
        match self {
            Self::Job | Self::Pod => format!("{MADE_BY_LABEL}={MADE_BY}"),
            Self::Secret => CLUSTER_LABEL.to_owned(),
            _ => String::new(),
        }
    }

    /// The name of the TalosCluster that an object belongs to.
    pub fn cluster_of(self, object: &DynamicObject) -> Option<&str> {
        let label = object.labels().get(CLUSTER_LABEL).map(String::as_str);
        match self {
            Self::TalosCluster => object.metadata.name.as_deref(),
            Self::FleetRollout => None,
            _ if is_ours(object) => label,
            _ => object.data["spec"]["clusterRef"]["name"].as_str().or(label),
        }
    }
}

pub(super) fn is_ours(object: &DynamicObject) -> bool {
    object.labels().get(MADE_BY_LABEL).is_some_and(|maker| maker == MADE_BY)
}

pub(super) fn is_deleting(object: &DynamicObject) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

/// The log knows a cluster as `namespace/name`.
pub(super) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

/// The labels and the owner of an object that driftlog makes for `cluster`.
pub(super) fn metadata_under(cluster: &DynamicObject, name: &str) -> serde_json::Value {
    let owner = serde_json::json!({
        "apiVersion": API_VERSION,
        "kind": Kind::TalosCluster.name(),
        "name": cluster.name_any(),
        "uid": cluster.uid(),
        "controller": true,
    });
    serde_json::json!({"name": name, "labels": {MADE_BY_LABEL: MADE_BY, CLUSTER_LABEL: cluster.name_any()}, "ownerReferences": [owner]})
}
