//! Builds a Kubernetes client from a kubeconfig, given or asked from Talos.

use std::{sync::Arc, time::Duration};

use driftlog_engine::{Outage, clip, yaml};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioExecutor};
use kube::{
    Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{credentials::Credentials, root_cause, talos::TalosClient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TCP_KEEPALIVE: Duration = Duration::from_secs(10);

pub(super) struct Connector {
    given: Option<Credentials>,
    talos: Arc<TalosClient>,
    /// The kubeconfig that the last client was made from.
    used: Option<Vec<u8>>,
}

impl Connector {
    pub fn new(given: Option<Credentials>, talos: Arc<TalosClient>) -> Self {
        Self { given, talos, used: None }
    }

    pub async fn has_new_credentials(&self) -> bool {
        match &self.given {
            Some(given) => given.read().await.ok() != self.used,
            None => false,
        }
    }

    /// Talos issues a certificate each time it is asked, so its answer is kept until it stops working.
    pub fn forget_credentials(&mut self) {
        self.used = None;
    }

    pub async fn connect(&mut self) -> Result<Client, Outage> {
        let bytes = match (&self.given, self.used.take()) {
            (Some(given), _) => given.read().await?,
            (None, Some(kept)) => kept,
            (None, None) => self.talos.read(None, |node| async move { node.kubeconfig().await }).await?,
        };
        let client = async { client(self.config(&bytes).await?) }.await;
        self.used = Some(bytes);
        client.map_err(|why| match &self.given {
            Some(given) => given.unusable(why),
            None => Outage::Credentials(format!("the kubeconfig from Talos: {why}")),
        })
    }

    async fn config(&self, bytes: &[u8]) -> Result<Config, String> {
        let mut documents =
            yaml::secret_documents::<Kubeconfig>(bytes).map_err(|error| error.to_string())?.into_iter();
        let first = documents.next().ok_or("it is empty")?;
        let mut kubeconfig =
            documents.try_fold(first, Kubeconfig::merge).map_err(|error| clip(&error.to_string()))?;
        if let Some(Credentials::File(path)) = &self.given {
            let authorities = kubeconfig
                .clusters
                .iter_mut()
                .filter_map(|named| named.cluster.as_mut())
                .map(|cluster| &mut cluster.certificate_authority);
            let users = kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut());
            for file in authorities
                .chain(users.flat_map(|user| {
                    [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
                }))
                .flatten()
            {
                *file = path.with_file_name("").join(&file).to_string_lossy().into_owned();
            }
        }
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .map_err(|error| clip(&error.to_string()))
    }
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
    build().map_err(|error| root_cause(&error))
}
