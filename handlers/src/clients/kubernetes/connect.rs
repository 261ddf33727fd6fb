//! Builds a Kubernetes client from a kubeconfig, which is either given or fetched from Talos.

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use driftlog_engine::{decide::Outage, model::Cause};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Config,
    api::ListParams,
    client::ConfigExt,
    config::{InClusterError, Kubeconfig},
};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{
    ApiError, PLUGIN_FAILS, call, is_plugin_error,
    kubeconfig::{self, KubeconfigError},
};
use crate::clients::{credentials::Credentials, talos::TalosClient, trace::CallTrace};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);
const TCP_KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    InCluster(#[from] InClusterError),
    #[error("its credential plugin does not finish")]
    PluginHangs,
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Outage(#[from] Outage),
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
            settings(kubeconfig::parse(bytes, self.given.as_ref().and_then(Credentials::file))?).await?
        };
        // Building the client runs the kubeconfig's credential plugin, if it has one, and that can hang.
        let building = tokio::task::spawn_blocking(|| Ok((client(config.clone())?, config)));
        let built = tokio::time::timeout(PLUGIN_TIMEOUT, building).await;
        built.ok().and_then(Result::ok).unwrap_or(Err(ConnectError::PluginHangs))
    }
}

async fn settings(kubeconfig: Kubeconfig) -> Result<Config, ConnectError> {
    kubeconfig::refuse_proxy(&kubeconfig)?;
    Ok(Config::from_custom_kubeconfig(kubeconfig, &Default::default())
        .await
        .map_err(KubeconfigError::from)?)
}

/// The client's settings for `given`, or else for the kubeconfig that Talos hands out.
pub(crate) async fn config_of(given: Option<Credentials>, talos: Arc<TalosClient>) -> Result<Config, Outage> {
    Ok(Connector::new(given, talos).connect().await?.1)
}

/// The settings in this process's own kubeconfig, which is found as kubectl finds it.
pub(crate) async fn settings_of_caller(
    path: Option<&Path>,
    context: Option<String>,
) -> Result<Config, ConnectError> {
    match kubeconfig::of_caller(path) {
        Ok(mut kubeconfig) => {
            kubeconfig.current_context = context.or(kubeconfig.current_context);
            settings(kubeconfig).await
        }
        // A pod has a ServiceAccount in its place.
        Err(KubeconfigError::NotFound)
            if context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() =>
        {
            Ok(Config::incluster()?)
        }
        Err(error) => Err(error.into()),
    }
}

pub(crate) async fn as_caller(path: Option<&Path>, context: Option<String>) -> Result<Client, ConnectError> {
    let config = settings_of_caller(path, context).await?;
    // The credential plugin runs now. It may ask the person to log in, so it gets no time limit.
    Ok(tokio::task::block_in_place(|| client(config))?)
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
