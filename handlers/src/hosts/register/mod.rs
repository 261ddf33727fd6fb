//! Adds a cluster to an operator's fleet, and takes it out again.

mod account;

use std::{path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::{
    model::Version,
    spec::{API_VERSION, Identity, Labels},
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    backoff::Backoff,
    clients::{
        credentials::Credentials,
        kubernetes::{self, call},
    },
    hosts::{file, operator::kinds::Kind},
};

/// On all that `register` makes besides the TalosCluster.
pub const REGISTERED_LABEL: &str = "driftlog.dev/registered";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

/// A TalosCluster's place.
pub struct Place {
    pub name: String,
    /// The context's by default.
    pub namespace: Option<String>,
    /// The management cluster's kubeconfig context; the current one by default.
    pub management_context: Option<String>,
}

pub struct Request {
    pub place: Place,
    pub talosconfig: Option<PathBuf>,
    /// The cluster's own kubeconfig context. Without one, Talos is asked.
    pub context: Option<String>,
    pub labels: Labels,
    pub declares_versions: bool,
    pub is_dry_run: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Registered {
    pub name: String,
    pub namespace: Option<String>,
    pub identity: Identity,
    /// The newest that a node runs.
    pub talos_version: Option<Version>,
    pub kubernetes_version: Option<Version>,
    /// For the management cluster, in order. They hold credentials.
    #[serde(skip)]
    pub manifests: Vec<Value>,
}

pub async fn register(request: &Request) -> Result<Registered, Error> {
    let given = request.context.as_deref().map(credentials_of).transpose()?;
    let (talosconfig, state, link) = file::probe_undeclared(request.talosconfig.as_deref(), given.clone())
        .await
        .map_err(|error| error.to_string())?;
    let identity = state.identity("").ok_or_else(|| {
        Error::Refused("that Kubernetes is not the one that these Talos nodes are in".into())
    })?;
    let nodes = state.cluster_status("", None).map(|status| status.nodes).unwrap_or_default();
    let mut registered = Registered {
        name: request.place.name.clone(),
        namespace: request.place.namespace.clone(),
        identity,
        talos_version: nodes.values().filter_map(|node| node.talos.clone()).max(),
        kubernetes_version: nodes.values().filter_map(|node| node.kubelet.clone()).max(),
        manifests: Vec::new(),
    };
    let talosconfig = file::current_context(&talosconfig)?;
    let reached_by = kubernetes::config_of(given, link.talos.clone()).await?;
    let admin = kubernetes::client(reached_by.clone())?;
    if request.is_dry_run {
        let kubeconfig = account::kubeconfig(&admin, &reached_by).await?;
        registered.manifests = manifests(request, &registered, &talosconfig, kubeconfig.as_deref());
        return Ok(registered);
    }

    let (management, namespace) = request.place.connect().await?;
    refuse_a_mix_up(&management, &namespace, &registered).await?;
    let kubeconfig = account::create(&admin, &reached_by).await?;
    let candidate = Credentials::Candidate {
        bytes: kubeconfig.clone().into_bytes(),
        in_place_of: Box::new(Credentials::ServiceAccount),
    };
    kubernetes::prove(candidate, link.talos.clone())
        .await
        .map_err(|why| format!("the new ServiceAccount does not work: {why}"))?;
    registered.namespace = Some(namespace);
    registered.manifests = manifests(request, &registered, &talosconfig, Some(&kubeconfig));
    // The object goes first: its identity cannot change, so the API server refuses before any credentials are replaced.
    for object in &registered.manifests {
        apply(&management, object).await?;
    }
    Ok(registered)
}

/// Says whether there was anything to remove.
pub async fn unregister(place: &Place, timeout: Duration) -> Result<bool, Error> {
    let (client, namespace) = place.connect().await?;
    let (clusters, secrets, name) =
        (Kind::TalosCluster.api(&client, &namespace), Kind::Secret.api(&client, &namespace), &place.name);
    let failed = |error| format!("{namespace}/{name}: {error}");
    let existed = call(clusters.delete_opt(name, &DeleteParams::default())).await.map_err(failed)?.is_some();
    // The operator needs the credentials until it has released its cordons.
    let gone = async {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        while !matches!(call(clusters.get_opt(name)).await, Ok(None)) {
            backoff.wait().await;
        }
    };
    tokio::time::timeout(timeout, gone).await.map_err(|_| {
        Error::Refused(format!("the operator has not let go of {namespace}/{name} yet, so its credentials stay. See its status.deletionStage, and run this again"))
    })?;
    let ours = call(secrets.get_opt(&secret_name(name))).await.map_err(failed)?.filter(is_registered);
    if let Some(secret) = &ours {
        call(secrets.delete_opt(&secret.name_any(), &DeleteParams::default())).await.map_err(failed)?;
    }
    Ok(existed || ours.is_some())
}

impl Place {
    async fn connect(&self) -> Result<(Client, String), String> {
        let options = KubeConfigOptions { context: self.management_context.clone(), ..Default::default() };
        let config = Config::from_kubeconfig(&options)
            .await
            .map_err(|error| format!("the management cluster's kubeconfig: {error}"))?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok((kubernetes::client(config)?, namespace))
    }
}

fn credentials_of(context: &str) -> Result<Credentials, String> {
    let kubeconfig = Kubeconfig::read().map_err(|error| format!("the kubeconfig: {error}"))?;
    let bytes = json!(Kubeconfig { current_context: Some(context.to_owned()), ..kubeconfig })
        .to_string()
        .into_bytes();
    Ok(Credentials::Candidate { bytes, in_place_of: Box::new(Credentials::File("kubeconfig".into())) })
}

fn secret_name(cluster: &str) -> String {
    format!("{cluster}-credentials")
}

fn is_registered(object: &DynamicObject) -> bool {
    object.labels().contains_key(REGISTERED_LABEL)
}

async fn refuse_a_mix_up(client: &Client, namespace: &str, new: &Registered) -> Result<(), Error> {
    let (everywhere, all) = (
        Api::<DynamicObject>::all_with(client.clone(), &Kind::TalosCluster.resource()),
        ListParams::default(),
    );
    let clusters = match call(everywhere.list(&all)).await {
        Err(error) if error.code() == Some(403) => {
            call(Kind::TalosCluster.api(client, namespace).list(&all)).await
        }
        listed => listed,
    };
    for other in
        clusters.map_err(|error| format!("cannot list TalosClusters; is the chart installed? {error}"))?
    {
        let key = format!("{}/{}", other.namespace().unwrap_or_default(), other.name_any());
        let by_identity =
            other.data["spec"]["identity"]["kubernetes"].as_str().map(|id| id == new.identity.kubernetes);
        let by_status = other.data["status"]["clusterID"]
            .as_str()
            .filter(|id| !id.is_empty())
            .map(|id| id == new.identity.talos);
        match (by_identity.or(by_status), key == format!("{namespace}/{}", new.name)) {
            (Some(true), false) => {
                return Err(Error::Refused(format!("this cluster is registered already, as {key}")));
            }
            (Some(false), true) => {
                return Err(Error::Refused(format!(
                    "{key} is another cluster. Choose another name, or unregister it first"
                )));
            }
            _ => {}
        }
    }
    let name = secret_name(&new.name);
    let secret = call(Kind::Secret.api(client, namespace).get_opt(&name))
        .await
        .map_err(|error| format!("the Secret {name}: {error}"))?;
    match secret.filter(|secret| !is_registered(secret)) {
        Some(_) => Err(Error::Refused(format!(
            "the Secret {namespace}/{name} exists, and `register` did not make it"
        ))),
        None => Ok(()),
    }
}

fn manifests(
    request: &Request,
    registered: &Registered,
    talosconfig: &str,
    kubeconfig: Option<&str>,
) -> Vec<Value> {
    let (name, secret) = (&registered.name, secret_name(&registered.name));
    let metadata = |name: &str, labels: Value| {
        without_nulls(json!({"name": name, "namespace": registered.namespace, "labels": labels}))
    };
    let source = json!({"secretRef": {"name": secret}});
    let declared = |version: &Option<Version>| version.clone().filter(|_| request.declares_versions);
    let spec = json!({
        "identity": registered.identity,
        "talosconfig": source,
        "kubeconfig": kubeconfig.map(|_| &source),
        "talosVersion": declared(&registered.talos_version),
        "kubernetesVersion": declared(&registered.kubernetes_version),
    });
    let data = json!({"config": BASE64_STANDARD.encode(talosconfig), "kubeconfig": kubeconfig.map(|text| BASE64_STANDARD.encode(text))});
    let labels = json!(Some(&request.labels).filter(|labels| !labels.is_empty()));
    vec![
        json!({"apiVersion": API_VERSION, "kind": "TalosCluster", "metadata": metadata(name, labels), "spec": without_nulls(spec)}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(&secret, json!({REGISTERED_LABEL: "true"})), "data": without_nulls(data)}),
    ]
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

/// Server-side and unforced, so that a field which another tool owns is a conflict and no tug of war.
async fn apply(client: &Client, object: &Value) -> Result<(), String> {
    let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str);
    let [version, kind, name] =
        ["/apiVersion", "/kind", "/metadata/name"].map(|pointer| text(pointer).unwrap_or_default());
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    let api: Api<DynamicObject> = match text("/metadata/namespace") {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    call(api.patch(name, &PatchParams::apply("driftlog-register"), &Patch::Apply(object)))
        .await
        .map(drop)
        .map_err(|error| format!("{kind} {name}: {error}"))
}
