//! Sends HTTP requests to an operator through the caller's kubeconfig. `relay` describes how.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use driftlog_engine::{
    model::{clip, list},
    report::operator::{CLAIM_ANNOTATION, Kind, UserRole},
};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch},
};
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Runtime;

use super::relay::{Answer, Request, api_resource, unpack};
use crate::{
    backoff::Backoff,
    clients::kubernetes::{self, ApiError, call, connect::ConnectError},
    files::lock,
    local_user,
};

/// An operator that runs answers within a second.
const FIRST_ANSWER: Duration = Duration::from_secs(20);
/// A command that follows an operation must outlast the reboot of the operator's node or of the API server.
const OUTAGE: Duration = Duration::from_secs(20 * 60);
/// Each request is three writes to etcd, so a command that polls a route is slowed down to this.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Where an operator is asked.
pub struct OperatorAddress {
    pub namespace: String,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The TalosCluster that the command is about. It decides between operators that watch the same namespace.
    pub cluster: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum OperatorError {
    #[error("the kubeconfig cannot be used: {0}")]
    Kubeconfig(String),
    #[error("Kubernetes: {0}")]
    Api(#[from] ApiError),
    #[error("this needs driftlog's {role} role in the namespace {namespace}: {why}")]
    Forbidden { role: UserRole, namespace: String, why: ApiError },
    #[error(
        "Kubernetes has no namespace {0}, or lacks driftlog's CRDs. After an upgrade, run `driftlog crds | kubectl apply -f -`"
    )]
    NotInstalled(String),
    #[error("several operators have clusters in this namespace ({}); say which cluster with --cluster", list(.0))]
    SeveralOperators(Vec<String>),
    #[error(
        "no operator answers in the namespace {0}, and nothing was done. Check that its pod runs, and that it watches this namespace"
    )]
    NoAnswer(String),
    #[error("the operator stopped answering half way. See `driftlog history` for what it did")]
    Interrupted,
    #[error("the operator's answer cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

/// Every call blocks.
pub(super) struct OperatorClient {
    link: Arc<Link>,
    /// Commands call from plain threads and from their own runtime, so this has another.
    runtime: Option<Runtime>,
    /// When each route last answered.
    answered: Mutex<BTreeMap<String, Instant>>,
}

struct Link {
    client: Client,
    namespace: String,
    operator: Option<String>,
}

/// One request object.
struct Exchange {
    api: Api<DynamicObject>,
    name: String,
    part: u32,
}

impl OperatorClient {
    pub fn connect(address: OperatorAddress) -> Result<Self, OperatorError> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        match wait_for(&runtime, Link::open(address)) {
            Ok(link) => Ok(Self { link: link.into(), runtime: Some(runtime), answered: Mutex::default() }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    pub fn namespace(&self) -> &str {
        &self.link.namespace
    }

    /// The caller's name in Kubernetes.
    pub fn user(&self) -> String {
        let reviews = Api::<SelfSubjectReview>::all(self.link.client.clone());
        let review = self
            .run(async move { Ok(call(reviews.create(&Default::default(), &Default::default())).await?) });
        let name = review.ok().and_then(|review| review.status?.user_info?.username);
        name.map_or_else(local_user, |name| clip(&name))
    }

    pub fn send(
        &self,
        path: &str,
        body: Option<String>,
    ) -> Result<http::Response<reqwest::Body>, OperatorError> {
        let route = path.split('?').next().unwrap_or_default().to_owned();
        let last = lock(&self.answered).get(&route).copied();
        std::thread::sleep(last.map_or(Duration::ZERO, |last| POLL_INTERVAL.saturating_sub(last.elapsed())));
        // Only a read is safe to send again.
        let is_patient = body.is_none() && !lock(&self.answered).is_empty();
        let (began, mut has_warned) = (Instant::now(), false);
        loop {
            let request = Request {
                operator: self.link.operator.clone(),
                path: path.into(),
                body: body.clone(),
                part: 0,
            };
            match self.run(self.link.clone().send(request)) {
                Err(error) if is_patient && error.may_pass() && began.elapsed() < OUTAGE => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            "the operator cannot be reached, as when its node reboots. Still waiting"
                        );
                    }
                    std::thread::sleep(POLL_INTERVAL);
                }
                sent => return sent.inspect(|_| _ = lock(&self.answered).insert(route, Instant::now())),
            }
        }
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, OperatorError>> + Send + 'static,
    ) -> Result<T, OperatorError> {
        wait_for(self.runtime.as_ref().ok_or(OperatorError::Interrupted)?, work)
    }
}

impl Drop for OperatorClient {
    /// Dropping a runtime the usual way panics inside another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn wait_for<T: Send + 'static>(
    runtime: &Runtime,
    work: impl Future<Output = Result<T, OperatorError>> + Send + 'static,
) -> Result<T, OperatorError> {
    let (sender, result) = mpsc::channel();
    runtime.spawn(async move { _ = sender.send(work.await) });
    result.recv().map_err(|_| OperatorError::Interrupted)?
}

impl OperatorError {
    fn may_pass(&self) -> bool {
        match self {
            Self::Api(error) => is_outage(error),
            Self::NoAnswer(_) | Self::Interrupted => true,
            _ => false,
        }
    }
}

impl From<ConnectError> for OperatorError {
    fn from(error: ConnectError) -> Self {
        Self::Kubeconfig(error.to_string())
    }
}

fn is_outage(error: &ApiError) -> bool {
    error.code().is_none_or(|code| code == 429 || code >= 500)
}

impl Link {
    async fn open(address: OperatorAddress) -> Result<Self, OperatorError> {
        let client = kubernetes::connect::as_caller(address.kubeconfig.as_deref(), address.context).await?;
        let mut link = Self { client, namespace: address.namespace, operator: None };
        let clusters = link.api(Kind::TalosCluster.name());
        let clusters = call(clusters.list(&Default::default())).await;
        let mut clusters = clusters.map_err(|error| link.explain(error, UserRole::Viewer))?.items;
        let is_named = |found: &DynamicObject| found.metadata.name == address.cluster;
        if clusters.iter().any(is_named) {
            clusters.retain(is_named);
        }
        let claims = clusters.iter().filter_map(|cluster| cluster.annotations().get(CLAIM_ANNOTATION));
        let mut operators = BTreeSet::from_iter(claims.filter(|name| !name.is_empty()).cloned());
        if operators.len() > 1 {
            return Err(OperatorError::SeveralOperators(operators.iter().map(|name| clip(name)).collect()));
        }
        link.operator = operators.pop_first();
        Ok(link)
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &api_resource(kind))
    }

    fn explain(&self, why: ApiError, role: UserRole) -> OperatorError {
        match why.code() {
            Some(403) => OperatorError::Forbidden { role, namespace: self.namespace.clone(), why },
            Some(404) => OperatorError::NotInstalled(self.namespace.clone()),
            _ => why.into(),
        }
    }

    async fn send(self: Arc<Self>, request: Request) -> Result<http::Response<reqwest::Body>, OperatorError> {
        let role = request.needed_role();
        let mut object =
            DynamicObject::new("", &api_resource(role.request_kind())).data(json!({"spec": request}));
        (object.metadata.name, object.metadata.generate_name) = (None, Some("cli-".into()));
        let api = self.api(role.request_kind());
        let created = call(api.create(&Default::default(), &object)).await;
        let mut exchange =
            Exchange { name: created.map_err(|why| self.explain(why, role))?.name_any(), api, part: 0 };
        let first = match exchange.answer().await {
            Ok(ready) if ready.code == 0 => exchange.next().await,
            Err(OperatorError::Interrupted) => Err(OperatorError::NoAnswer(self.namespace.clone())),
            first => first,
        };
        if !first.as_ref().is_ok_and(|first| first.more) {
            exchange.delete().await;
        }
        let first = first?;
        let response = http::Response::builder().status(first.code);
        let response =
            first.headers.iter().fold(response, |response, (name, value)| response.header(name, value));
        let beginning = unpack(&first.data)?;
        let body = if first.more { exchange.stream(beginning) } else { beginning.into() };
        Ok(response.body(body).map_err(io::Error::other)?)
    }
}

impl Exchange {
    /// Waits for the part that was last asked for.
    async fn answer(&self) -> Result<Answer, OperatorError> {
        let began = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(30), Duration::from_secs(1));
        while began.elapsed() < FIRST_ANSWER {
            backoff.wait().await;
            match call(self.api.get(&self.name)).await {
                Ok(object) => {
                    let answer = Answer::deserialize(&object.data["status"]).unwrap_or_default();
                    if !answer.operator.is_empty() && answer.part == self.part {
                        return Ok(answer);
                    }
                }
                // An operator that has restarted deletes the requests that it had begun to answer.
                Err(error) if error.code() == Some(404) => break,
                Err(error) if is_outage(&error) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(OperatorError::Interrupted)
    }

    async fn next(&mut self) -> Result<Answer, OperatorError> {
        self.part += 1;
        let patch = Patch::Merge(json!({"spec": {"part": self.part}}));
        // The patch may have arrived even if its reply has not.
        match call(self.api.patch(&self.name, &Default::default(), &patch)).await {
            Err(error) if error.code() == Some(403) => Err(error.into()),
            _ => self.answer().await,
        }
    }

    /// If this fails, the operator deletes the request a minute later.
    async fn delete(&self) {
        _ = call(self.api.delete(&self.name, &Default::default())).await;
    }

    /// Goes on asking for parts until the answer ends or the body is dropped. Empty parts are asked for even if
    /// nobody reads, which tells the operator that the command still follows its operation.
    fn stream(mut self, beginning: Vec<u8>) -> reqwest::Body {
        let (sender, mut parts) = tokio::sync::mpsc::channel(1);
        tokio::spawn(async move {
            let (mut bytes, mut more) = (Ok(beginning), true);
            loop {
                let is_empty = bytes.as_ref().is_ok_and(Vec::is_empty);
                if !more {
                    self.delete().await;
                    _ = sender.send(bytes).await;
                    return;
                }
                if sender.is_closed() || (!is_empty && sender.send(bytes).await.is_err()) {
                    return self.delete().await;
                }
                let answer = self.next().await;
                more = answer.as_ref().is_ok_and(|answer| answer.more);
                bytes = answer.and_then(|answer| Ok(unpack(&answer.data)?));
            }
        });
        let stream = futures::stream::poll_fn(move |context| parts.poll_recv(context));
        reqwest::Body::wrap_stream(stream)
    }
}
