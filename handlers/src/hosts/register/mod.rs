//! Adds a cluster to an operator's fleet, and takes it out again.

mod account;
mod error;
mod objects;

use std::{path::PathBuf, time::Duration};

use driftlog_engine::{
    model::Version,
    spec::{Identity, Labels, SecretRef, SecretSource},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
    config::Kubeconfig,
};
use objects::{RegisteredSpec, TalosCluster, apply, registered_metadata};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    backoff::Backoff,
    clients::{
        credentials::Credentials,
        kubernetes::{self, call},
    },
    hosts::file,
};

pub use error::{Error, Refusal};
pub use objects::REGISTERED_LABEL;

/// Where a TalosCluster is, or is to be.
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
    /// What a dry run would apply to the management cluster, in order. They hold credentials.
    #[serde(skip)]
    pub manifests: Vec<Value>,
}

pub async fn register(request: &Request) -> Result<Registered, Error> {
    let given = request.context.as_deref().map(credentials_of).transpose()?;
    let (talosconfig, state, link) = file::probe_undeclared(request.talosconfig.as_deref(), given.clone())
        .await
        .map_err(Error::connect)?;
    let identity = state.identity("").ok_or(Refusal::WrongKubernetes)?;
    let nodes = state.cluster_status("", None).map(|status| status.nodes).unwrap_or_default();
    let mut registered = Registered {
        name: request.place.name.clone(),
        namespace: request.place.namespace.clone(),
        identity,
        talos_version: nodes.values().filter_map(|node| node.talos.clone()).max(),
        kubernetes_version: nodes.values().filter_map(|node| node.kubelet.clone()).max(),
        manifests: Vec::new(),
    };
    let talosconfig = file::current_context(&talosconfig).await.map_err(Error::connect)?;
    let reached_by = kubernetes::config_of(given, link.talos.clone()).await.map_err(Error::connect)?;
    let admin = kubernetes::client(reached_by.clone()).map_err(Error::connect)?;
    if request.is_dry_run {
        let kubeconfig = account::kubeconfig(&admin, &reached_by).await?;
        let (cluster, secret) = manifests(request, &registered, talosconfig, kubeconfig);
        registered.manifests = vec![json!(cluster), json!(secret)];
        return Ok(registered);
    }

    let (management, namespace) = request.place.connect().await?;
    refuse_conflicts(&management, &namespace, &registered).await?;
    let kubeconfig = account::create(&admin, &reached_by).await?;
    let candidate = Credentials::Candidate {
        bytes: kubeconfig.clone().into_bytes(),
        in_place_of: Box::new(Credentials::ServiceAccount),
    };
    kubernetes::prove(candidate, link.talos.clone())
        .await
        .map_err(|why| Error::AccountUnusable(why.into()))?;
    registered.namespace = Some(namespace);
    let (cluster, secret) = manifests(request, &registered, talosconfig, Some(kubeconfig));
    // The TalosCluster goes first. Its identity is immutable, so a mix-up fails before the Secret is replaced.
    apply(&management, &cluster).await?;
    apply(&management, &secret).await?;
    Ok(registered)
}

/// Says whether there was anything to remove.
pub async fn unregister(place: &Place, timeout: Duration) -> Result<bool, Error> {
    let (client, namespace) = place.connect().await?;
    let clusters = Api::<TalosCluster>::namespaced(client.clone(), &namespace);
    let secrets = Api::<Secret>::namespaced(client, &namespace);
    let (name, key) = (&place.name, format!("{namespace}/{}", place.name));
    let failed = |error| Error::api(&key, error);
    let existed = call(clusters.delete_opt(name, &DeleteParams::default())).await.map_err(failed)?.is_some();
    // The operator needs the credentials until it has released its cordons.
    let gone = async {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        while !matches!(call(clusters.get_opt(name)).await, Ok(None)) {
            backoff.wait().await;
        }
    };
    tokio::time::timeout(timeout, gone).await.map_err(|_| Refusal::StillDeleting(key.clone()))?;
    let ours = call(secrets.get_opt(&secret_name(name))).await.map_err(failed)?.filter(is_registered);
    if let Some(secret) = &ours {
        call(secrets.delete_opt(&secret.name_any(), &DeleteParams::default())).await.map_err(failed)?;
    }
    Ok(existed || ours.is_some())
}

impl Place {
    async fn connect(&self) -> Result<(Client, String), Error> {
        let config = kubernetes::connect::settings_of_caller(None, self.management_context.clone()).await;
        let config = config.map_err(|error| Error::ManagementKubeconfig(error.into()))?;
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok((kubernetes::client(config).map_err(Error::connect)?, namespace))
    }
}

fn credentials_of(context: &str) -> Result<Credentials, Error> {
    let kubeconfig =
        kubernetes::kubeconfig::of_caller(None).map_err(|error| Error::Kubeconfig(error.into()))?;
    let bytes = json!(Kubeconfig { current_context: Some(context.into()), ..kubeconfig }).to_string().into();
    Ok(Credentials::Candidate { bytes, in_place_of: Box::new(Credentials::File("kubeconfig".into())) })
}

fn secret_name(cluster: &str) -> String {
    format!("{cluster}-credentials")
}

fn is_registered(secret: &Secret) -> bool {
    secret.labels().contains_key(REGISTERED_LABEL)
}

/// Refuses a second name for one cluster, a second cluster for one name, and a Secret that is someone else's.
async fn refuse_conflicts(client: &Client, namespace: &str, new: &Registered) -> Result<(), Error> {
    let list = |api: Api<TalosCluster>| async move { call(api.list(&ListParams::default())).await };
    let clusters = match list(Api::all(client.clone())).await {
        Err(error) if error.code() == Some(403) => list(Api::namespaced(client.clone(), namespace)).await,
        listed => listed,
    };
    for other in clusters.map_err(|error| Error::List(error.into()))? {
        let key = format!("{}/{}", other.namespace().unwrap_or_default(), other.name_any());
        let has_same_name = key == format!("{namespace}/{}", new.name);
        match other.is_cluster(&new.identity) {
            Some(true) if !has_same_name => return Err(Refusal::AlreadyRegistered(key).into()),
            Some(false) if has_same_name => return Err(Refusal::NameTaken(key).into()),
            _ => {}
        }
    }
    let name = secret_name(&new.name);
    match call(Api::<Secret>::namespaced(client.clone(), namespace).get_opt(&name)).await {
        Ok(Some(secret)) if !is_registered(&secret) => {
            Err(Refusal::SecretTaken(format!("{namespace}/{name}")).into())
        }
        Ok(_) => Ok(()),
        Err(error) => Err(Error::api(format!("the Secret {name}"), error)),
    }
}

fn manifests(
    request: &Request,
    registered: &Registered,
    talosconfig: String,
    kubeconfig: Option<String>,
) -> (TalosCluster, Secret) {
    let name = secret_name(&registered.name);
    let source = SecretSource { path: None, secret_ref: Some(SecretRef { name: name.clone(), key: None }) };
    let mut spec = RegisteredSpec {
        identity: Some(registered.identity.clone()),
        talosconfig: Some(source.clone()),
        kubeconfig: kubeconfig.is_some().then_some(source),
        ..Default::default()
    };
    if request.declares_versions {
        spec.talos_version = registered.talos_version.as_ref().map(Version::to_string);
        spec.kubernetes_version = registered.kubernetes_version.as_ref().map(Version::to_string);
    }
    let mut cluster = TalosCluster::new(&registered.name, spec);
    cluster.metadata.namespace = registered.namespace.clone();
    cluster.metadata.labels = (!request.labels.is_empty()).then(|| request.labels.clone());
    let entries = [("config", Some(talosconfig)), ("kubeconfig", kubeconfig)];
    let data = entries.into_iter().filter_map(|(key, text)| Some((key.into(), ByteString(text?.into()))));
    let metadata = registered_metadata(&name, registered.namespace.as_deref());
    (cluster, Secret { metadata, data: Some(data.collect()), ..Default::default() })
}
