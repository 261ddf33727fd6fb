//! The connection to one node, which traces every call, and reading the node's COSI resources.

use std::{
    error::Error,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use driftlog_engine::model::{NotAVersion, clip, yaml::YamlError};
use driftlog_proto::cosi::resource::{self as cosi, state_client::StateClient};
use futures::{TryStreamExt, future::BoxFuture};
use prost::Message;
use tonic::{Code, Response, Status, Streaming, body::Body, transport::Channel};
use tower::ServiceExt;

use crate::clients::{root_cause, trace::CallTrace};

/// For calls that a healthy node answers at once. Calls that do real work run under their step's deadline.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);

/// The largest message that apid allows.
pub(super) const MAX_MESSAGE_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("{}", .0.source().map_or_else(|| clip(.0.message()), root_cause))]
    Status(#[from] Status),
    #[error("no answer in time")]
    TimedOut,
    #[error("{0} cannot be decoded")]
    Decode(String, #[source] prost::DecodeError),
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error(transparent)]
    Version(#[from] NotAVersion),
    /// The request or the reply lacks something that it must have.
    #[error("{0}")]
    Incomplete(&'static str),
    #[error("it has no {0} yet")]
    Missing(&'static str),
    /// What Talos or etcd says is wrong with the member.
    #[error("{0}")]
    EtcdUnhealthy(String),
}

impl CallError {
    /// The code, if the server sent one. A status that has a source was made up by the client.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Status(status) if status.source().is_none() => Some(status.code()),
            _ => None,
        }
    }

    /// Talos's whole error text. It can quote a config, so redact it before it is shown.
    pub fn message(&self) -> &str {
        if let Self::Status(status) = self { status.message() } else { "" }
    }

    /// Whether the node itself refused the call, as opposed to the call or its answer getting lost.
    pub fn is_refusal(&self) -> bool {
        !matches!(self.code(), None | Some(Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled))
    }
}

/// A kind of COSI resource: its namespace and its type.
#[derive(Clone, Copy)]
pub(crate) struct Kind(pub &'static str, pub &'static str);

#[derive(Clone)]
pub(crate) struct Node {
    channel: Arc<Channel>,
    endpoint: String,
    /// The node that the endpoint passes calls on to. `None` is the endpoint itself.
    address: Option<String>,
    /// The COSI resource that the call is about, for the trace.
    resource: String,
}

/// Every Talos call passes through here.
impl tower::Service<http::Request<Body>> for Node {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Self::Response, Status>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Self { channel, endpoint, address, resource } = self.clone();
        let method = request.uri().path().rsplit('.').next().unwrap_or_default();
        let trace = CallTrace::start(
            format!("Talos {method} {resource}").trim_end().into(),
            endpoint,
            address.clone(),
        );
        Box::pin(async move {
            let fail = |error: tower::BoxError| {
                trace.fail(&*error);
                Status::from_error(error)
            };
            // Not the `nodes` header: COSI and the newer services refuse it, and it hides errors inside replies.
            if let Some(address) = address {
                let invalid = |_| fail(format!("`{}` is not an address", clip(&address)).into());
                request.headers_mut().insert("node", address.parse().map_err(invalid)?);
            }
            let response = (*channel).clone().oneshot(request).await.map_err(|error| fail(error.into()))?;
            Ok(trace.follow(response).map(Body::new))
        })
    }
}

pub(super) async fn with_timeout<T>(
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or(Err(CallError::TimedOut))
}

/// The reply to a call that a healthy node answers at once.
pub(super) async fn reply<T>(call: impl Future<Output = tonic::Result<Response<T>>>) -> Result<T, CallError> {
    with_timeout(async { Ok(call.await?.into_inner()) }).await
}

fn decode<T: Message + Default>(resource: Option<cosi::Resource>) -> Result<(cosi::Metadata, T), CallError> {
    let cosi::Resource { metadata, spec } = resource.unwrap_or_default();
    let metadata = metadata.unwrap_or_default();
    let decoded = T::decode(spec.unwrap_or_default().proto_spec.as_slice());
    let decoded = decoded.map_err(|error| CallError::Decode(clip(&metadata.r#type), error))?;
    Ok((metadata, decoded))
}

impl Node {
    pub(super) fn new(channel: Channel, endpoint: String) -> Self {
        Self { channel: Arc::new(channel), endpoint, address: None, resource: String::new() }
    }

    /// The node at `address`, or the endpoint itself, over the same connection.
    pub(super) fn at(&self, address: Option<&str>) -> Self {
        Self { address: address.map(str::to_owned), ..self.clone() }
    }

    pub fn shares_connection_with(&self, other: &Node) -> bool {
        Arc::ptr_eq(&self.channel, &other.channel)
    }

    fn state(&self, kind: &str, id: Option<&str>) -> StateClient<Self> {
        let resource = format!("{kind} {}", id.unwrap_or_default());
        StateClient::new(Self { resource, ..self.clone() }).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn get<T: Message + Default>(&self, kind: Kind, id: &str) -> Result<Option<T>, CallError> {
        let found = with_timeout(self.get_undecoded(kind, id)).await?;
        found.map(|resource| Ok(decode(Some(resource))?.1)).transpose()
    }

    pub async fn list<T: Message + Default>(
        &self,
        kind: Kind,
    ) -> Result<Vec<(cosi::Metadata, T)>, CallError> {
        with_timeout(self.list_undecoded(kind)).await?.into_iter().map(decode).collect()
    }

    /// The caller sets the timeout.
    pub(super) async fn get_undecoded(
        &self,
        kind: Kind,
        id: &str,
    ) -> Result<Option<cosi::Resource>, CallError> {
        let (namespace, r#type, options) = (kind.0.into(), kind.1.into(), Some(Default::default()));
        let request = cosi::GetRequest { namespace, r#type, id: id.into(), options };
        match self.state(kind.1, Some(id)).get(request).await.map_err(CallError::from) {
            Err(error) if error.code() == Some(Code::NotFound) => Ok(None),
            found => Ok(found?.into_inner().resource),
        }
    }

    /// The caller sets the timeout.
    pub(super) async fn list_undecoded(&self, kind: Kind) -> Result<Vec<Option<cosi::Resource>>, CallError> {
        let (namespace, r#type, options) = (kind.0.into(), kind.1.into(), Some(Default::default()));
        let stream = self.state(kind.1, None).list(cosi::ListRequest { namespace, r#type, options }).await?;
        Ok(stream.into_inner().map_ok(|item| item.resource).try_collect().await?)
    }

    /// The stream yields at once, and then on every change.
    pub async fn watch(
        &self,
        kind: Kind,
        id: Option<&str>,
    ) -> Result<Streaming<cosi::WatchResponse>, CallError> {
        let (namespace, r#type, options) = (kind.0.into(), kind.1.into(), Some(Default::default()));
        let request =
            cosi::WatchRequest { namespace, r#type, id: id.map(Into::into), options, api_version: 1 };
        reply(self.state(kind.1, id).watch(request)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_from_the_node_counts_as_a_refusal() {
        let is_refusal = |code| CallError::from(Status::new(code, "")).is_refusal();
        assert_eq!([Code::InvalidArgument, Code::PermissionDenied, Code::Unknown].map(is_refusal), [true; 3]);
        assert_eq!([Code::Unavailable, Code::DeadlineExceeded, Code::Cancelled].map(is_refusal), [false; 3]);
        let lost = CallError::from(Status::from_error(std::io::Error::other("reset").into()));
        assert_eq!((lost.is_refusal(), lost.code(), lost.to_string().as_str()), (false, None, "reset"));
        assert!(!CallError::TimedOut.is_refusal());
    }
}
