//! driftlog's ServiceAccount in a registered cluster.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use super::{REGISTERED_LABEL, apply};
use crate::{backoff::Backoff, clients::kubernetes::call};

const NAME: &str = "driftlog-fleet";
const HOME: &str = "kube-system";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);

/// The same rights as the chart gives the operator in its own cluster, by namespace.
fn rights() -> [(Option<&'static str>, Value); 3] {
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let only = |names: &[&str], mut rule: Value| {
        rule["resourceNames"] = json!(names);
        rule
    };
    let leases = |verbs: &[&str]| rule("coordination.k8s.io", &["leases"], verbs);
    let everywhere = json!([
        rule("", &["nodes"], &["get", "list", "watch", "patch", "delete"]),
        only(&[HOME], rule("", &["namespaces"], &["get"])),
        rule("", &["pods"], &["get", "list"]),
        rule("", &["pods/eviction"], &["create"]),
        rule("", &["persistentvolumeclaims"], &["get"]),
        rule("", &["persistentvolumes"], &["list"]),
        rule("longhorn.io", &["replicas"], &["list"]),
        rule("policy", &["poddisruptionbudgets"], &["list"]),
        rule("storage.k8s.io", &["volumeattachments"], &["list"]),
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]);
    let at_home = json!([
        leases(&["create"]),
        only(&["driftlog"], leases(&["list", "watch", "update"])),
        rule("", &["pods"], &["watch"]),
        only(&["kube-proxy", "coredns"], rule("apps", &["daemonsets", "deployments"], &["get", "patch"])),
    ]);
    [(None, everywhere), (Some("kube-node-lease"), json!([leases(&["get"])])), (Some(HOME), at_home)]
}

fn manifests() -> Vec<Value> {
    let object = |version: &str, kind: &str, namespace: Option<&str>, mut rest: Value| {
        (rest["apiVersion"], rest["kind"]) = (json!(version), json!(kind));
        rest["metadata"]["name"] = json!(NAME);
        rest["metadata"]["labels"] = json!({REGISTERED_LABEL: "true"});
        namespace.into_iter().for_each(|namespace| rest["metadata"]["namespace"] = json!(namespace));
        rest
    };
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": NAME}}});
    let mut objects = vec![
        object("v1", "ServiceAccount", Some(HOME), json!({})),
        object("v1", "Secret", Some(HOME), token),
    ];
    for (namespace, rules) in rights() {
        let (version, kind) =
            ("rbac.authorization.k8s.io/v1", if namespace.is_some() { "Role" } else { "ClusterRole" });
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": HOME}],
        });
        objects.push(object(version, kind, namespace, json!({"rules": rules})));
        objects.push(object(version, &format!("{kind}Binding"), namespace, binding));
    }
    objects
}

/// Creates the account or puts it right, and gives its kubeconfig.
pub(super) async fn create(admin: &Client, reached_by: &Config) -> Result<String, String> {
    for object in manifests() {
        apply(admin, &object).await?;
    }
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    let issued = async {
        loop {
            match kubeconfig(admin, reached_by).await.transpose() {
                Some(result) => return result,
                None => backoff.wait().await,
            }
        }
    };
    tokio::time::timeout(TOKEN_TIMEOUT, issued)
        .await
        .map_err(|_| format!("the controller manager has put no token into the Secret {HOME}/{NAME}"))?
}

/// `None` while the account has no token.
pub(super) async fn kubeconfig(admin: &Client, reached_by: &Config) -> Result<Option<String>, String> {
    let secret = call(Api::<Secret>::namespaced(admin.clone(), HOME).get_opt(NAME))
        .await
        .map_err(|error| format!("the Secret {HOME}/{NAME}: {error}"))?;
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
    Ok(Some(crate::clients::kubernetes::kubeconfig(cluster, json!({"token": token}))))
}
