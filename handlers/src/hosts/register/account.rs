//! driftlog's ServiceAccount in a registered cluster.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject},
};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;

use super::{
    error::Error,
    objects::{apply, registered_metadata},
};
use crate::{backoff::Backoff, clients::kubernetes::call};

const NAME: &str = "driftlog-fleet";
const HOME: &str = "kube-system";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let (api_groups, resources) = (Some(strings(&[group])), Some(strings(resources)));
    PolicyRule { api_groups, resources, verbs: strings(verbs), ..Default::default() }
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

/// Gives the account the same rights as the chart gives the operator in its own cluster.
async fn grant_rights(admin: &Client) -> Result<(), Error> {
    let only = |names: &[&str], rule| PolicyRule { resource_names: Some(strings(names)), ..rule };
    let leases = |verbs: &[&str]| rule("coordination.k8s.io", &["leases"], verbs);
    let metrics = Some(strings(&["/metrics"]));
    let rules = Some(vec![
        rule("", &["nodes"], &["get", "list", "watch", "patch", "delete"]),
        only(&[HOME], rule("", &["namespaces"], &["get"])),
        rule("", &["pods"], &["get", "list"]),
        rule("", &["pods/eviction"], &["create"]),
        rule("", &["persistentvolumeclaims"], &["get"]),
        rule("", &["persistentvolumes"], &["list"]),
        rule("longhorn.io", &["replicas"], &["list"]),
        rule("policy", &["poddisruptionbudgets"], &["list"]),
        rule("storage.k8s.io", &["volumeattachments"], &["list"]),
        PolicyRule { non_resource_urls: metrics, verbs: strings(&["get"]), ..Default::default() },
    ]);
    let in_kube_system = vec![
        leases(&["create"]),
        only(&["driftlog"], leases(&["list", "watch", "update"])),
        rule("", &["pods"], &["watch"]),
        only(&["kube-proxy", "coredns"], rule("apps", &["daemonsets", "deployments"], &["get", "patch"])),
    ];
    let (kind, namespace) = ("ServiceAccount".into(), Some(HOME.into()));
    let subjects = Some(vec![Subject { kind, name: NAME.into(), namespace, api_group: None }]);
    let role = |kind: &str| RoleRef {
        api_group: "rbac.authorization.k8s.io".into(),
        kind: kind.into(),
        name: NAME.into(),
    };
    let metadata = registered_metadata(NAME, None);
    apply(admin, &ClusterRole { metadata: metadata.clone(), rules, aggregation_rule: None }).await?;
    apply(admin, &ClusterRoleBinding { metadata, role_ref: role("ClusterRole"), subjects: subjects.clone() })
        .await?;
    for (namespace, rules) in [("kube-node-lease", vec![leases(&["get"])]), (HOME, in_kube_system)] {
        let metadata = registered_metadata(NAME, Some(namespace));
        apply(admin, &Role { metadata: metadata.clone(), rules: Some(rules) }).await?;
        apply(admin, &RoleBinding { metadata, role_ref: role("Role"), subjects: subjects.clone() }).await?;
    }
    Ok(())
}

/// Creates or repairs the account, and returns its kubeconfig.
pub(super) async fn create(admin: &Client, reached_by: &Config) -> Result<String, Error> {
    let metadata = registered_metadata(NAME, Some(HOME));
    apply(admin, &ServiceAccount { metadata: metadata.clone(), ..Default::default() }).await?;
    let type_ = Some("kubernetes.io/service-account-token".into());
    let mut token = Secret { metadata, type_, ..Default::default() };
    token.annotations_mut().insert("kubernetes.io/service-account.name".into(), NAME.into());
    apply(admin, &token).await?;
    grant_rights(admin).await?;
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    let issued = async {
        loop {
            match kubeconfig(admin, reached_by).await.transpose() {
                Some(result) => return result,
                None => backoff.wait().await,
            }
        }
    };
    tokio::time::timeout(TOKEN_TIMEOUT, issued).await.map_err(|_| Error::NoToken(format!("{HOME}/{NAME}")))?
}

/// `None` while the account has no token.
pub(super) async fn kubeconfig(admin: &Client, reached_by: &Config) -> Result<Option<String>, Error> {
    let secret = call(Api::<Secret>::namespaced(admin.clone(), HOME).get_opt(NAME))
        .await
        .map_err(|error| Error::api(format!("the Secret {HOME}/{NAME}"), error))?;
    let Some(token) = secret.and_then(|secret| String::from_utf8(secret.data?.remove("token")?.0).ok())
    else {
        return Ok(None);
    };
    let authorities = reached_by.root_cert.as_ref().map(|certificates| {
        let blocks: Vec<_> =
            certificates.iter().map(|der| pem::Pem::new("CERTIFICATE", der.clone())).collect();
        BASE64_STANDARD.encode(pem::encode_many(&blocks))
    });
    let cluster = json!({
        "server": reached_by.cluster_url.to_string().trim_end_matches('/'),
        "certificate-authority-data": authorities,
        "tls-server-name": reached_by.tls_server_name,
    });
    Ok(Some(crate::clients::kubernetes::kubeconfig::with_one_context(cluster, json!({"token": token}))))
}
