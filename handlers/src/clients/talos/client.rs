//! Reaches a node through whichever endpoint answers, with the newest credentials.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use driftlog_engine::{
    decide::Outage,
    model::{Cause, Time},
};
use tokio::sync::OnceCell;
use tonic::{Code, Status, transport::Channel};

use super::{CallError, Node, Talosconfig, config::Endpoint};
use crate::{
    clients::{credentials::Credentials, is_certificate_error, root_cause, trace::CallTrace},
    files::lock,
    now,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// For looking up a host's name and connecting, together. A lookup takes 5 s if the first name server is down.
const CONNECT_DEADLINE: Duration = Duration::from_secs(12);

/// Finds a peer that vanished without closing its sockets, as after a kexec.
const TCP_KEEPALIVE: Duration = Duration::from_secs(10);

/// apid hangs up on clients that ping a quiet connection more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(330);

#[derive(Debug, thiserror::Error)]
enum ClientError {
    #[error("there is no endpoint")]
    NoEndpoint,
    #[error("TLS with {0} failed: {1}")]
    Tls(Endpoint, #[source] CallError),
    #[error("{0} says `{1}`; driftlog needs the role os:admin, and an endpoint that is a control plane")]
    Denied(Endpoint, #[source] CallError),
    #[error(
        "its certificate expired at {0}. Nothing begins until it is replaced: run `talosctl config new` \
         with one that still works, or `talosctl gen config --with-secrets`"
    )]
    Expired(Time),
    #[error("it is being replaced")]
    Replaced,
    #[error("{}", root_cause(.0))]
    TlsConfig(#[source] tonic::transport::Error),
}

pub(crate) struct TalosClient {
    credentials: Credentials,
    session: Mutex<Option<Session>>,
    control_planes: Mutex<Vec<String>>,
    /// The one configured endpoint to use, if the others are to be left out.
    only: Option<Endpoint>,
}

/// What belongs to one version of the talosconfig, and is dropped when that changes.
struct Session {
    read_from: Vec<u8>,
    config: Talosconfig,
    connections: BTreeMap<Endpoint, Arc<ConnectAttempt>>,
    last_good: Option<Endpoint>,
}

/// Every call that needs a new connection while this attempt runs shares its result. Otherwise each call to each node
/// would make its own attempt on an endpoint that is down.
type ConnectAttempt = OnceCell<Result<Node, Outage>>;

impl TalosClient {
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, session: Mutex::default(), control_planes: Mutex::default(), only: None }
    }

    /// Addresses to try after the configured endpoints, which may all be one virtual IP.
    pub(crate) fn fall_back_on(&self, control_planes: &[String]) {
        control_planes.clone_into(&mut lock(&self.control_planes));
    }

    pub(crate) fn with_new_connections(&self) -> Self {
        self.with_credentials(self.credentials.clone())
    }

    /// Each configured endpoint, with a client that uses only that one.
    pub(crate) async fn per_endpoint(&self) -> Vec<(Endpoint, Self)> {
        let (configured, _) = self.endpoints().await.unwrap_or_default();
        let alone = |only| Self { only, ..Self::new(self.credentials.clone()) };
        configured.into_iter().map(|endpoint| (endpoint.clone(), alone(Some(endpoint)))).collect()
    }

    /// A client for the same endpoints, with other credentials.
    pub(crate) fn with_credentials(&self, credentials: Credentials) -> Self {
        let control_planes = Mutex::new(self.spare_endpoints());
        Self { control_planes, only: self.only.clone(), ..Self::new(credentials) }
    }

    /// The ports to try on a machine that is not a configured endpoint.
    pub(crate) async fn ports_of(&self, host: &str) -> Result<Vec<u16>, Outage> {
        Ok(self.endpoints().await?.0[0].on_machine(host).iter().map(|endpoint| endpoint.port).collect())
    }

    pub(crate) fn spare_endpoints(&self) -> Vec<String> {
        lock(&self.control_planes).clone()
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub(crate) fn certificate_expiry(&self) -> Option<Time> {
        lock(&self.session).as_ref().map(|session| session.config.certificate.expires)
    }

    /// Runs `read` on the node at `address`, or on an endpoint itself, until some endpoint delivers.
    ///
    /// It may run several times, so it must change nothing. For a change, keep the `Node` that it is
    /// given and make one call on that.
    pub async fn read<T, F>(&self, address: Option<&str>, read: impl Fn(Node) -> F) -> Result<T, Outage>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let (configured, spare) = self.endpoints().await?;
        let mut failures = Vec::new();
        for endpoint in self.last_good_first(&configured, &spare) {
            // Spare endpoints are for when no configured one answers.
            if spare.contains(endpoint) && failures.iter().any(|failure| matches!(failure, Outage::Node(_))) {
                continue;
            }
            let connection = match self.connection(endpoint).await {
                Ok(connection) => connection,
                Err(failure) => {
                    failures.extend(configured.contains(endpoint).then_some(failure));
                    continue;
                }
            };
            // Boxed, so that a call which waits for a connection takes no memory for its work yet.
            let error = match Box::pin(read(connection.at(address))).await {
                Ok(value) => {
                    if let Some(session) = lock(&self.session).as_mut() {
                        session.last_good = Some(endpoint.clone());
                    }
                    return Ok(value);
                }
                Err(error) => error,
            };
            let timed_out = matches!(error, CallError::TimedOut);
            let failure = Box::pin(self.classify(endpoint, &connection, address.is_some(), error)).await;
            // Asking every endpoint to wait for the same silent node would only multiply the wait.
            if timed_out && matches!(failure, Outage::Node(_)) {
                return Err(failure);
            }
            if configured.contains(endpoint) || matches!(failure, Outage::Node(_)) {
                failures.push(failure);
            }
        }
        let most_telling = failures.into_iter().min_by_key(|failure| match failure {
            Outage::Node(_) => 0,
            Outage::Credentials(_) => 1,
            Outage::Endpoint(_) => 2,
        });
        Err(most_telling.unwrap_or_else(|| Outage::Endpoint(ClientError::NoEndpoint.into())))
    }

    fn last_good_first<'a>(&self, configured: &'a [Endpoint], spare: &'a [Endpoint]) -> Vec<&'a Endpoint> {
        let last_good = lock(&self.session).as_ref().and_then(|session| session.last_good.clone());
        let mut endpoints: Vec<&Endpoint> = configured.iter().chain(spare).collect();
        endpoints.sort_by_key(|endpoint| Some(*endpoint) != last_good.as_ref());
        endpoints
    }

    /// Finds what is at fault. apid reports a dead node like a dead connection, so the endpoint is asked directly.
    async fn classify(&self, endpoint: &Endpoint, via: &Node, proxied: bool, error: CallError) -> Outage {
        let error = match self.blame_credentials(endpoint, error) {
            Ok(outage) => return outage,
            Err(error) => error,
        };
        if proxied && via.version().await.is_ok() {
            return Outage::Node(error.into());
        }
        // The connection may be half open. The next call gets a new one.
        self.forget(
            endpoint,
            |kept| matches!(kept.get(), Some(Ok(kept)) if kept.shares_connection_with(via)),
        );
        Outage::Endpoint(Cause::at(endpoint, error))
    }

    /// The outage if the credentials are at fault. Otherwise it gives the error back.
    fn blame_credentials(&self, endpoint: &Endpoint, error: CallError) -> Result<Outage, CallError> {
        if is_certificate_error(&error) {
            Ok(self.credentials.unusable(ClientError::Tls(endpoint.clone(), error)))
        } else if matches!(error.code(), Some(Code::PermissionDenied | Code::Unauthenticated)) {
            Ok(self.credentials.unusable(ClientError::Denied(endpoint.clone(), error)))
        } else {
            Err(error)
        }
    }

    /// Stops preferring `endpoint`, and drops the connection that `has_failed`. A newer one from another call is kept.
    fn forget(&self, endpoint: &Endpoint, has_failed: impl Fn(&Arc<ConnectAttempt>) -> bool) {
        if let Some(session) = lock(&self.session).as_mut() {
            session.connections.retain(|_, kept| !has_failed(kept));
            session.last_good.take_if(|good| good == endpoint);
        }
    }

    /// The configured endpoints and the spare ones.
    async fn endpoints(&self) -> Result<(Vec<Endpoint>, Vec<Endpoint>), Outage> {
        let bytes = self.credentials.read().await?;
        let mut slot = lock(&self.session);
        let session = match slot.take().filter(|session| session.read_from == bytes) {
            Some(unchanged) => slot.insert(unchanged),
            None => {
                let config = Talosconfig::parse(&bytes).map_err(|why| self.credentials.unusable(why))?;
                slot.insert(Session {
                    read_from: bytes,
                    config,
                    connections: BTreeMap::new(),
                    last_good: None,
                })
            }
        };
        let (endpoints, expires) = (&session.config.endpoints, &session.config.certificate.expires);
        if now() > *expires {
            return Err(self.credentials.unusable(ClientError::Expired(*expires)));
        }
        if let Some(only) = &self.only {
            return Ok((vec![only.clone()], Vec::new()));
        }
        let spare = self.spare_endpoints().into_iter().flat_map(|host| endpoints[0].on_machine(&host));
        Ok((endpoints.clone(), spare.filter(|endpoint| !endpoints.contains(endpoint)).collect()))
    }

    fn with_session<T>(&self, action: impl FnOnce(&mut Session) -> T) -> Result<T, Outage> {
        lock(&self.session)
            .as_mut()
            .map(action)
            .ok_or_else(|| self.credentials.unusable(ClientError::Replaced))
    }

    async fn connection(&self, endpoint: &Endpoint) -> Result<Node, Outage> {
        let attempt =
            self.with_session(|session| session.connections.entry(endpoint.clone()).or_default().clone())?;
        let connected = attempt.get_or_init(|| Box::pin(self.connect(endpoint))).await;
        if let Err(failure) = connected {
            // The attempt's own line may be under another node or step than this caller's.
            tracing::debug!(result = %failure, "no connection to Talos");
            self.forget(endpoint, |kept| Arc::ptr_eq(kept, &attempt));
        }
        connected.clone()
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Node, Outage> {
        let tls = self.with_session(|session| session.config.tls.clone())?;
        let settings = Channel::from_shared(format!("https://{endpoint}"))
            .map_err(|error| self.credentials.unusable(error))?
            .tls_config(tls.domain_name(&endpoint.host).timeout(CONNECT_TIMEOUT))
            .map_err(|error| self.credentials.unusable(ClientError::TlsConfig(error)))?
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .tcp_keepalive(Some(TCP_KEEPALIVE))
            .tcp_keepalive_interval(Some(TCP_KEEPALIVE))
            .tcp_keepalive_retries(Some(3))
            .http2_keep_alive_interval(PING_INTERVAL);
        let trace = CallTrace::start("Talos connect".into(), endpoint.to_string(), None);
        let connect =
            async { Ok(settings.connect().await.map_err(|error| Status::from_error(error.into()))?) };
        match tokio::time::timeout(CONNECT_DEADLINE, connect).await.unwrap_or(Err(CallError::TimedOut)) {
            Ok(channel) => {
                trace.set_result("connected".into());
                Ok(Node::new(channel, endpoint.to_string()))
            }
            Err(error) => {
                trace.fail(&error);
                let outage = self.blame_credentials(endpoint, error);
                Err(outage.unwrap_or_else(|error| Outage::Endpoint(Cause::at(endpoint, error))))
            }
        }
    }
}
