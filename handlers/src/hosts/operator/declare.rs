//! Reads what people have declared about one cluster out of its objects.

use std::{collections::BTreeMap, sync::Arc};

use driftlog_engine::{
    log::{Order, Warning},
    model::clip,
    spec::{ClusterSpec, Declaration, OperationSpec},
};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{
    cache::Cache,
    claim::Claim,
    kinds::{FINALIZER, Kind, ORDER_ANNOTATION, is_deleting, is_ours, split_key},
    settings::Settings,
};
use crate::daemon::Declared;

/// One cluster's objects at one moment, and what they say.
pub(super) struct Stated {
    pub cluster: Option<Arc<DynamicObject>>,
    pub claim: Claim,
    pub spec: Result<ClusterSpec, String>,
    /// People's operations and driftlog's own.
    pub operations: Vec<StatedOperation>,
    pub secrets: super::cache::Objects,
    /// Whether its operations and its Secrets have been listed.
    complete: bool,
}

pub(super) struct StatedOperation {
    pub kind: Kind,
    pub object: Arc<DynamicObject>,
    pub request: Result<OperationSpec, String>,
}

impl Stated {
    pub fn read(cache: &Cache, settings: &Settings, key: &str) -> Self {
        let (namespace, name) = split_key(key);
        let cluster = cache.get(namespace, Kind::TalosCluster, name);
        let spec = cluster.as_ref().ok_or_else(String::new).and_then(|cluster| {
            let spec: ClusterSpec = serde_json::from_value(cluster.data["spec"].clone())
                .map_err(|error| clip(&format!("spec: {error}")))?;
            spec.validate().map_err(|error| error.to_string())?;
            settings.check_access(key, &spec).map(|()| spec)
        });
        let mut operations = Vec::<StatedOperation>::new();
        let lists =
            Vec::from_iter(Kind::operations().map(|kind| (kind, cache.of_cluster(namespace, kind, name))));
        let secrets = cache.of_cluster(namespace, Kind::Secret, name);
        let complete = secrets.is_some() && lists.iter().all(|(_, objects)| objects.is_some());
        for (kind, objects) in lists {
            for (name, object) in objects.unwrap_or_default() {
                let request = match operations.iter().find(|other| other.object.name_any() == name) {
                    Some(other) => Err(format!("a {} of this cluster has the same name", other.kind.name())),
                    None => request(kind, &object),
                };
                operations.push(StatedOperation { kind, object, request });
            }
        }
        let claim = cluster.as_ref().map(|cluster| Claim::of(cluster, settings)).unwrap_or_default();
        Self { cluster, claim, spec, operations, secrets: secrets.unwrap_or_default(), complete }
    }

    /// A list that is missing must not be taken for an empty one, unless the cluster is going anyway.
    pub fn is_known(&self) -> bool {
        self.complete || self.cluster.as_deref().is_none_or(is_deleting)
    }

    /// `None` if the cluster is deleted, on its way, or another operator's.
    pub fn declared(&self) -> Option<Declared> {
        let cluster =
            self.cluster.as_ref().filter(|cluster| !is_deleting(cluster) && !self.claim.is_foreign())?;
        // Nothing begins before the finalizer is there to see it ended.
        let ready =
            self.claim == Claim::Ours && cluster.finalizers().iter().any(|finalizer| finalizer == FINALIZER);
        let asked = || {
            self.operations
                .iter()
                .filter(|operation| !is_ours(&operation.object) && !is_deleting(&operation.object))
        };
        let operations = asked()
            .filter(|operation| !has_ended(&operation.object))
            .filter_map(|operation| Some((operation.object.name_any(), operation.request.clone().ok()?)))
            .collect();
        Some(Declared {
            declaration: self
                .spec
                .clone()
                .ok()
                .filter(|_| ready)
                .map(|spec| Declaration { spec, operations }),
            labels: cluster.labels().clone(),
            config: super::config_secrets::sources(&self.secrets).map(|sources| sources.map(Arc::new)),
            by: author([&**cluster]),
            config_by: author(self.secrets.values().map(|secret| &**secret)),
            authors: asked()
                .map(|operation| (operation.object.name_any(), author([&*operation.object])))
                .collect::<BTreeMap<_, _>>(),
            anchor: Some(serde_json::from_value(cluster.data["status"]["log"].clone()).ok()),
            warnings: unknown_order(cluster)
                .into_iter()
                .chain(super::config_secrets::unread(&self.secrets))
                .collect(),
        })
    }
}

fn unknown_order(cluster: &DynamicObject) -> Option<Warning> {
    let value = cluster.annotations().get(ORDER_ANNOTATION)?;
    serde_json::from_value::<Order>(json!(value.trim()))
        .is_err()
        .then(|| Warning::UnknownOrder { value: clip(value) })
}

/// By its own status, which outlives a lost log. Running it again could undo a rollback, or restore etcd twice.
fn has_ended(object: &DynamicObject) -> bool {
    let status = &object.data["status"];
    status["observedGeneration"] == json!(object.metadata.generation)
        && matches!(status["phase"].as_str(), Some("Succeeded" | "Cancelled"))
}

fn request(kind: Kind, object: &DynamicObject) -> Result<OperationSpec, String> {
    let tagged = json!({"kind": kind.name(), "spec": object.data["spec"]});
    let request: OperationSpec =
        serde_json::from_value(tagged).map_err(|error| clip(&format!("spec: {error}")))?;
    request.validate().map(|()| request).map_err(|error| error.to_string())
}

/// The field manager that last wrote to a spec, or to a Secret's data.
pub(super) fn author<'a>(objects: impl IntoIterator<Item = &'a DynamicObject>) -> String {
    let last = objects
        .into_iter()
        .flat_map(|object| object.managed_fields())
        .max_by_key(|entry| entry.time.as_ref().map(|time| time.0));
    last.and_then(|entry| entry.manager.as_deref()).map_or_else(|| "Kubernetes".into(), clip)
}
