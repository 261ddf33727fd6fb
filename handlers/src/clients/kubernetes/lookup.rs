//! Lookups that both the observers and the executor make.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DynamicObject, GroupVersionKind, ListParams},
    discovery::{Scope, pinned_kind},
};

use super::{ApiError, call};

/// Without those that have ended: they stand in no drain's way, and a node can have thousands.
pub(crate) async fn pods_on(client: &Client, node: &str) -> Result<Vec<Pod>, ApiError> {
    let on_node = ListParams::default()
        .fields(&format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"));
    let pods = call(Api::<Pod>::all(client.clone()).list(&on_node)).await?;
    Ok(pods.items)
}

/// `None` if the cluster does not serve that kind.
pub(crate) async fn api_for(
    client: &Client,
    api_version: &str,
    kind: &str,
    namespace: Option<&str>,
) -> Result<Option<Api<DynamicObject>>, ApiError> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    match call(pinned_kind(client, &GroupVersionKind::gvk(group, version, kind))).await {
        Ok((resource, capabilities)) => {
            Ok(Some(match namespace.filter(|_| capabilities.scope == Scope::Namespaced) {
                Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
                None => Api::all_with(client.clone(), &resource),
            }))
        }
        Err(ApiError::Lost(error)) if matches!(*error, kube::Error::Discovery(_)) => Ok(None),
        Err(error) if error.code() == Some(404) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(crate) fn is_helms(object: &impl kube::ResourceExt) -> bool {
    object.labels().get("app.kubernetes.io/managed-by").is_some_and(|manager| manager == "Helm")
}

/// False if it cannot be read: then the upgrade finds out before the hop that would outrun it.
pub(crate) async fn proxy_stays(client: &Client) -> bool {
    let sets = Api::<k8s_openapi::api::apps::v1::DaemonSet>::namespaced(client.clone(), "kube-system");
    call(sets.get_opt("kube-proxy")).await.is_ok_and(|found| found.is_none_or(|set| is_helms(&set)))
}
