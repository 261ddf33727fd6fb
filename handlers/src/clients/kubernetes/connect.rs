//! Builds a Kubernetes client from a kubeconfig, which is either given or fetched from Talos.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{
    decide::Outage,
    model::{Cause, clip, yaml},
};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config,
    api::ListParams,
    client::ConfigExt,
    config::{InClusterError, Kubeconfig, KubeconfigError},
};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{ApiError, PLUGIN_FAILS, call, is_plugin_error};
use crate::clients::{credentials::Credentials, talos::TalosClient, trace::CallTrace};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Yaml(#[from] yaml::YamlError),
    #[error("it is not a valid kubeconfig; try it with kubectl")]
    Malformed,
    #[error("it is empty")]
    Empty,
    #[error("{}", clip(&.0.to_string()))]
    Kubeconfig(#[from] Box<KubeconfigError>),
    #[error(transparent)]
    InCluster(#[from] InClusterError),
    #[error("it has a `proxy-url`, and driftlog connects only directly")]
    Proxy,
    #[error("it runs a command or reads a file, which only a kubeconfig on your own disk may do")]
    NotOnDisk,
    #[error("its credential plugin does not finish")]
    PluginHangs,
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Outage(#[from] Outage),
}

impl ConnectError {
    /// A parser's message can quote the file, and so a credential.
    fn unreadable(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath => Box::new(error).into(),
            _ => Self::Malformed,
        }
    }
}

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
        let Some(given) = &self.given else { return false };
        given.read().await.ok() != self.used
    }

    /// Talos issues a new certificate with each kubeconfig. So after a failure, the last one is reused unless it was
    /// refused, or is old enough that the API server's address may have changed.
    pub fn record_failure(&mut self, outage: &Outage) {
        if matches!(outage, Outage::Credentials(_)) || self.read_at.elapsed() > ASK_AGAIN_AFTER {
            self.used = None;
        }
    }

    pub async fn connect(&mut self) -> Result<(Client, Config), Outage> {
        let bytes = match (&self.given, self.used.take()) {
            (Some(given), _) => given.read().await?,
            (None, Some(kept)) => kept,
            (None, None) => {
                self.read_at = Instant::now();
                self.talos.read(None, |node| async move { node.kubeconfig().await }).await?
            }
        };
        let built = self.build(&bytes).await;
        self.used = Some(bytes);
        built.map_err(|why| match &self.given {
            Some(given) => given.unusable(why),
            None => Outage::Credentials(Cause::at("the kubeconfig from Talos", why)),
        })
    }

    async fn build(&self, bytes: &[u8]) -> Result<(Client, Config), ConnectError> {
        let config = if self.given == Some(Credentials::ServiceAccount) {
            Config::incluster()?
        } else {
            let kubeconfig = parse(bytes, self.given.as_ref().and_then(Credentials::file))?;
            Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.map_err(Box::new)?
        };
        // Building the client runs the kubeconfig's credential plugin, if it has one, and that can hang.
        let building = tokio::task::spawn_blocking(|| Ok((client(config.clone())?, config)));
        let built = tokio::time::timeout(PLUGIN_TIMEOUT, building).await;
        built.ok().and_then(Result::ok).unwrap_or(Err(ConnectError::PluginHangs))
    }
}

/// `path` is where the kubeconfig is on disk. One from anywhere else may not run commands or read files.
fn parse(bytes: &[u8], path: Option<&Path>) -> Result<Kubeconfig, ConnectError> {
    let mut documents = yaml::secret_documents::<Kubeconfig>(bytes)?.into_iter();
    let first = documents.next().ok_or(ConnectError::Empty)?;
    let mut config = documents.try_fold(first, Kubeconfig::merge).map_err(Box::new)?;
    let context = config.contexts.iter().find(|named| Some(&named.name) == config.current_context.as_ref());
    let current = context.and_then(|named| named.context.as_ref()).map(|context| &context.cluster);
    let mut files = Vec::new();
    for named in &mut config.clusters {
        let Some(cluster) = &mut named.cluster else { continue };
        if Some(&named.name) == current && cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty()) {
            return Err(ConnectError::Proxy);
        }
        files.push(&mut cluster.certificate_authority);
    }
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        if path.is_none() && (user.exec.is_some() || user.auth_provider.is_some()) {
            return Err(ConnectError::NotOnDisk);
        }
        files.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
    }
    for file in files.into_iter().flatten() {
        *file = path.ok_or(ConnectError::NotOnDisk)?.with_file_name("").join(&file).to_string_lossy().into();
    }
    Ok(config)
}

/// The client's settings for `given`, or else for the kubeconfig that Talos hands out.
pub(crate) async fn config_of(given: Option<Credentials>, talos: Arc<TalosClient>) -> Result<Config, Outage> {
    Ok(Connector::new(given, talos).connect().await?.1)
}

/// A client with a person's own kubeconfig, found as kubectl finds it.
pub(crate) async fn as_caller(path: Option<&Path>, context: Option<String>) -> Result<Client, ConnectError> {
    let kubeconfig = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let config = match kubeconfig {
        Ok(mut kubeconfig) => {
            kubeconfig.current_context = context.or(kubeconfig.current_context);
            let kubeconfig =
                parse(serde_json::json!(kubeconfig).to_string().as_bytes(), Some(Path::new("")))?;
            Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.map_err(Box::new)?
        }
        // A pod has a ServiceAccount in its place.
        Err(error) => {
            let in_pod = Config::incluster().ok().filter(|_| path.is_none() && context.is_none());
            in_pod.ok_or(ConnectError::unreadable(error))?
        }
    };
    // The credential plugin runs now. It may ask the person to log in, so it gets no time limit.
    Ok(tokio::task::block_in_place(|| client(config))?)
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

/// Checks that these credentials can list Nodes, as the observer must.
pub(crate) async fn prove(credentials: Credentials, talos: Arc<TalosClient>) -> Result<(), ConnectError> {
    let (client, _) = Connector::new(Some(credentials), talos).connect().await?;
    call(Api::<Node>::all(client).list_metadata(&ListParams::default().limit(1))).await?;
    Ok(())
}

/// Every Kubernetes client is made here, so that all calls are traced. kube's default client is not used: it has no
/// TCP keepalive, and it retries a 429, which a drain must see.
pub(crate) fn client(config: Config) -> Result<Client, ApiError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    let https = config.rustls_https_connector_with_connector(tcp)?;
    let authenticated = ServiceBuilder::new()
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(https))
        .boxed_clone();
    let traced = move |request: http::Request<kube::client::Body>| {
        let trace = CallTrace::start_http("Kubernetes", &request);
        futures::FutureExt::map(authenticated.clone().oneshot(request), |response| match response {
            Ok(response) => Ok(trace.follow(response)),
            Err(error) => {
                if is_plugin_error(&*error) {
                    trace.set_result(PLUGIN_FAILS.into())
                } else {
                    trace.fail(&*error)
                }
                Err(error)
            }
        })
    };
    let service = ServiceBuilder::new().layer(config.base_uri_layer()).service_fn(traced);
    Ok(Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_kubeconfig_on_disk_may_run_commands_or_read_files() {
        let on_disk = Some(Path::new("/home/ann/kubeconfig"));
        for user in
            [json!({"exec": {"command": "id"}}), json!({"tokenFile": "token"}), json!({"client-key": "key"})]
        {
            let text = kubeconfig(json!({}), user);
            assert!(matches!(parse(text.as_bytes(), None), Err(ConnectError::NotOnDisk)), "{text}");
            assert!(parse(text.as_bytes(), on_disk).is_ok(), "{text}");
        }
        let text = kubeconfig(json!({"certificate-authority": "ca.crt"}), json!({}));
        let cluster = parse(text.as_bytes(), on_disk).unwrap().clusters.remove(0).cluster.unwrap();
        assert_eq!(cluster.certificate_authority.unwrap(), "/home/ann/ca.crt");
    }

    #[test]
    fn a_proxy_is_refused_rather_than_ignored() {
        let text = kubeconfig(json!({"proxy-url": "socks5://proxy.test"}), json!({}));
        assert!(matches!(parse(text.as_bytes(), None), Err(ConnectError::Proxy)));
    }
}
