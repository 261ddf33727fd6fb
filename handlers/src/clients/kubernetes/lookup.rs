//! Lookups that both the observers and the executor make.

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, GroupVersionKind, ListParams},
    discovery::{Scope, pinned_kind},
};

use super::{ApiError, call};

/// Pods that have ended are left out: they block no drain, and a node can have thousands of them.
pub(crate) async fn pods_on(client: &Client, node: &str) -> Result<Vec<Pod>, ApiError> {
    let fields = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
    Ok(call(Api::<Pod>::all(client.clone()).list(&ListParams::default().fields(&fields))).await?.items)
}

/// `None` if the cluster does not serve that kind.
pub(crate) async fn api_for(
    client: &Client,
    api_version: &str,
    kind: &str,
    namespace: Option<&str>,
) -> Result<Option<Api<DynamicObject>>, ApiError> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    match (call(pinned_kind(client, &GroupVersionKind::gvk(group, version, kind))).await, namespace) {
        (Ok((resource, capabilities)), Some(namespace)) if capabilities.scope == Scope::Namespaced => {
            Ok(Some(Api::namespaced_with(client.clone(), namespace, &resource)))
        }
        (Ok((resource, _)), _) => Ok(Some(Api::all_with(client.clone(), &resource))),
        (Err(ApiError::Lost(error)), _) if matches!(*error, kube::Error::Discovery(_)) => Ok(None),
        (Err(error), _) if error.code() == Some(404) => Ok(None),
        (Err(error), _) => Err(error),
    }
}

pub(crate) fn is_managed_by_helm(object: &impl ResourceExt) -> bool {
    object.labels().get("app.kubernetes.io/managed-by").is_some_and(|manager| manager == "Helm")
}

/// Whether a Kubernetes upgrade would leave kube-proxy as it is, because its DaemonSet is gone or belongs to Helm.
/// False if that cannot be read. The upgrade then finds out before kube-proxy would fall too far behind.
pub(crate) async fn proxy_stays(client: &Client) -> bool {
    let sets = Api::<DaemonSet>::namespaced(client.clone(), "kube-system");
    call(sets.get_opt("kube-proxy")).await.is_ok_and(|found| found.is_none_or(|set| is_managed_by_helm(&set)))
}
