//! The TalosCluster as `register` writes it, and how its objects are applied.

use std::fmt::Debug;

use driftlog_engine::spec::{API_VERSION, Identity, SecretSource};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, TypeMeta},
};
use serde::{Deserialize, Serialize};

use crate::hosts::operator::objects::{GROUP, VERSION};

use super::error::Error;
use crate::clients::kubernetes::call;

/// It is on every object that `register` makes, except the TalosCluster.
pub const REGISTERED_LABEL: &str = "driftlog.dev/registered";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TalosCluster {
    #[serde(flatten)]
    types: Option<TypeMeta>,
    pub metadata: ObjectMeta,
    pub spec: RegisteredSpec,
    #[serde(skip_serializing)]
    status: Option<PinnedStatus>,
}

// kube's derive macro would write these two, but it takes longer to build than this whole module.
impl k8s_openapi::Resource for TalosCluster {
    const API_VERSION: &str = API_VERSION;
    const GROUP: &str = GROUP;
    const KIND: &str = "TalosCluster";
    const VERSION: &str = VERSION;
    const URL_PATH_SEGMENT: &str = "talosclusters";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for TalosCluster {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Only the fields that `register` owns. The whole spec would also claim every field that has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RegisteredSpec {
    pub identity: Option<Identity>,
    pub talosconfig: Option<SecretSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<SecretSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talos_version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedStatus {
    #[serde(rename = "clusterID", default)]
    cluster_id: String,
}

impl TalosCluster {
    pub fn new(name: &str, spec: RegisteredSpec) -> Self {
        let metadata = ObjectMeta { name: Some(name.into()), ..Default::default() };
        Self { types: Some(TypeMeta::resource::<Self>()), metadata, spec, status: None }
    }

    /// `None` if it declares no identity and the operator has not reached it yet.
    pub fn is_cluster(&self, identity: &Identity) -> Option<bool> {
        match (&self.spec.identity, &self.status) {
            (Some(declared), _) => Some(declared.kubernetes == identity.kubernetes),
            (None, Some(status)) if !status.cluster_id.is_empty() => {
                Some(status.cluster_id == identity.talos)
            }
            (None, _) => None,
        }
    }
}

pub(super) fn registered_metadata(name: &str, namespace: Option<&str>) -> ObjectMeta {
    let labels = Some([(REGISTERED_LABEL.into(), "true".into())].into());
    ObjectMeta { name: Some(name.into()), namespace: namespace.map(Into::into), labels, ..Default::default() }
}

/// It does not force, so a field that another tool owns gives a conflict and is not taken from that tool.
pub(super) async fn apply<K>(client: &Client, object: &K) -> Result<(), Error>
where
    K: Resource<DynamicType = ()> + Serialize + Debug,
{
    // The answer is not read, so one client type serves every kind.
    let (resource, name) = (ApiResource::erase::<K>(&()), object.name_any());
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let applied =
        call(api.patch(&name, &PatchParams::apply("driftlog-register"), &Patch::Apply(object))).await;
    applied.map(drop).map_err(|error| Error::api(format!("{} {name}", resource.kind), error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_is_known_by_its_declared_identity_or_else_by_its_status() {
        let is_it = |spec, status| {
            let cluster: TalosCluster =
                serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap();
            cluster.is_cluster(&Identity { talos: "t".into(), kubernetes: "k".into() })
        };
        assert_eq!(is_it(json!({"paused": true}), json!({"observedGeneration": 0})), None);
        assert_eq!(is_it(json!({}), json!({"clusterID": "t"})), Some(true));
        assert_eq!(
            is_it(json!({"identity": {"talos": "t", "kubernetes": "other"}}), json!({"clusterID": "t"})),
            Some(false)
        );
    }
}
