//! Builds a Kubernetes client from a kubeconfig, given or asked from Talos.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{
    decide::Outage,
    model::{clip, yaml},
};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::clients::{credentials::Credentials, talos::TalosClient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEPALIVE: Duration = Duration::from_secs(10);

pub(crate) struct Connector {
    given: Option<Credentials>,
    talos: Arc<TalosClient>,
    /// The kubeconfig that the last client was made from.
    used: Option<Vec<u8>>,
    read_at: Instant,
}

impl Connector {
    pub fn new(given: Option<Credentials>, talos: Arc<TalosClient>) -> Self {
        Self { given, talos, used: None, read_at: Instant::now() }
    }

    pub async fn has_new_credentials(&self) -> bool {
        match &self.given {
            Some(given) => given.read().await.ok() != self.used,
            None => false,
        }
    }

    /// Talos issues a certificate each time it is asked, so its answer is kept until it is refused, or
    /// is old enough to name an address that has since moved.
    pub fn failed(&mut self, outage: &Outage) {
        if matches!(outage, Outage::Credentials(_)) || self.read_at.elapsed() > ASK_AGAIN_AFTER {
            self.used = None;
        }
    }

    pub async fn connect(&mut self) -> Result<Client, Outage> {
        let bytes = match (&self.given, self.used.take()) {
            (Some(given), _) => given.read().await?,
            (None, Some(kept)) => kept,
            (None, None) => {
                self.read_at = Instant::now();
                self.talos.read(None, |node| async move { node.kubeconfig().await }).await?
            }
        };
        let client = async {
            // Building the client runs the kubeconfig's plugin, if it has one, and that can hang.
            let config = self.config(&bytes).await?;
            let built =
                tokio::time::timeout(PLUGIN_TIMEOUT, tokio::task::spawn_blocking(|| client(config))).await;
            built
                .ok()
                .and_then(Result::ok)
                .unwrap_or_else(|| Err("its credential plugin does not finish".to_owned()))
        }
        .await;
        self.used = Some(bytes);
        client.map_err(|why| match &self.given {
            Some(given) => given.unusable(why),
            None => Outage::Credentials(format!("the kubeconfig from Talos: {why}")),
        })
    }

    async fn config(&self, bytes: &[u8]) -> Result<Config, String> {
        if self.given == Some(Credentials::ServiceAccount) {
            return Config::incluster().map_err(|error| error.to_string());
        }
        let mut documents =
            yaml::secret_documents::<Kubeconfig>(bytes).map_err(|error| error.to_string())?.into_iter();
        let first = documents.next().ok_or("it is empty")?;
        let mut kubeconfig =
            documents.try_fold(first, Kubeconfig::merge).map_err(|error| clip(&error.to_string()))?;
        let context =
            kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
        let used = context.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
        let mut clusters = kubeconfig
            .clusters
            .iter()
            .filter(|named| Some(&named.name) == used)
            .filter_map(|named| named.cluster.as_ref());
        if clusters.any(|cluster| cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty())) {
            return Err("it has a `proxy-url`, and driftlog connects only directly".into());
        }
        let is_local = self.given.as_ref().and_then(Credentials::file).is_some();
        let refusal = "it runs a command or reads a file, which only a kubeconfig on your own disk may do";
        let users = kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
        let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
        let mut files: Vec<_> = clusters.map(|cluster| &mut cluster.certificate_authority).collect();
        for user in users {
            if !is_local && (user.exec.is_some() || user.auth_provider.is_some()) {
                return Err(refusal.into());
            }
            files.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
        }
        for file in files.into_iter().flatten() {
            let Some(path) = self.given.as_ref().and_then(Credentials::file) else {
                return Err(refusal.into());
            };
            *file = path.with_file_name("").join(&file).to_string_lossy().into_owned();
        }
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .map_err(|error| clip(&error.to_string()))
    }
}

/// Where and how Kubernetes is reached with `given`, or else with what Talos hands out.
pub(crate) async fn config_of(given: Option<Credentials>, talos: Arc<TalosClient>) -> Result<Config, String> {
    let mut connector = Connector::new(given, talos);
    connector.connect().await.map_err(|outage| outage.to_string())?;
    connector.config(connector.used.as_deref().unwrap_or_default()).await
}

/// A kubeconfig with one context.
pub(crate) fn kubeconfig(cluster: serde_json::Value, user: serde_json::Value) -> String {
    let name = "driftlog";
    let kubeconfig = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    });
    kubeconfig.to_string()
}

/// Whether these credentials can do what every look at the cluster does.
pub(crate) async fn prove(credentials: Credentials, talos: Arc<TalosClient>) -> Result<(), String> {
    let client =
        Connector::new(Some(credentials), talos).connect().await.map_err(|outage| outage.to_string())?;
    let nodes = kube::Api::<k8s_openapi::api::core::v1::Node>::all(client);
    super::call(nodes.list_metadata(&kube::api::ListParams::default().limit(1)))
        .await
        .map(drop)
        .map_err(|error| error.to_string())
}

/// kube's own client has no keepalive, and retries a 429, which a drain must see.
pub(crate) fn client(config: Config) -> Result<Client, String> {
    let build = || {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_retries(Some(3));
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(config.rustls_https_connector_with_connector(tcp)?);
        let service = tower::ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(tower::BoxError::from)
            .service(http);
        kube::Result::<Client>::Ok(Client::new(service, &config.default_namespace))
    };
    build().map_err(|error| super::describe(&error))
}
