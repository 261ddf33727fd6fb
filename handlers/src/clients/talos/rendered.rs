//! Reads the Kubernetes objects that a control plane renders: bootstrap manifests and static pods.

use std::{collections::BTreeMap, time::Duration};

use driftlog_engine::model::{clip, yaml};
use driftlog_proto::{cosi::resource::Resource, talos::resource::definitions::k8s::StaticPodSpec};
use prost_types::{Struct, value::Kind as Field};
use serde_json::Value;

use super::{CallError, Node, node::Kind};

const MANIFESTS: Kind = Kind("controlplane", "Manifests.kubernetes.talos.dev");
const STATIC_PODS: Kind = Kind("k8s", "StaticPods.kubernetes.talos.dev");

/// An inline manifest can hold megabytes of CRDs, which a small control plane is slow to encode.
const MANIFEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Each is parsed only when it is needed, so that one that cannot be parsed holds up no other.
pub(crate) struct Manifest(String);

impl Manifest {
    fn of(resource: Resource) -> (String, Self) {
        (clip(&resource.metadata.unwrap_or_default().id), Self(resource.spec.unwrap_or_default().yaml_spec))
    }

    pub fn objects(&self) -> Result<Vec<Value>, yaml::YamlError> {
        Ok(yaml::secret_documents::<Vec<Value>>(self.0.as_bytes())?.concat())
    }
}

/// By name. Without `names` it gives all. A name that Talos does not render is left out.
pub(crate) async fn manifests(
    node: &Node,
    names: Option<&[String]>,
) -> Result<BTreeMap<String, Manifest>, CallError> {
    let read = async {
        let Some(names) = names else { return node.list_undecoded(MANIFESTS).await };
        futures::future::try_join_all(names.iter().map(|name| node.get_undecoded(MANIFESTS, name))).await
    };
    let found = tokio::time::timeout(MANIFEST_TIMEOUT, read).await.map_err(|_| CallError::TimedOut)??;
    Ok(found.into_iter().flatten().map(Manifest::of).collect())
}

/// Each static pod's annotations, by its name. Talos changes them whenever the pod must restart.
pub(crate) async fn static_pod_annotations(
    node: &Node,
) -> Result<BTreeMap<String, BTreeMap<String, String>>, CallError> {
    let child = |mut parent: Struct, key: &str| match parent.fields.remove(key)?.kind? {
        Field::StructValue(child) => Some(child),
        _ => None,
    };
    let annotations = |spec: StaticPodSpec| {
        let fields =
            spec.pod.and_then(|pod| child(child(pod, "metadata")?, "annotations")).unwrap_or_default().fields;
        let text = |(key, value): (_, prost_types::Value)| match value.kind? {
            Field::StringValue(text) => Some((key, text)),
            _ => None,
        };
        fields.into_iter().filter_map(text).collect()
    };
    let pods = node.list::<StaticPodSpec>(STATIC_PODS).await?;
    Ok(pods.into_iter().map(|(metadata, spec)| (metadata.id, annotations(spec))).collect())
}
