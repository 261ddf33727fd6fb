//! Sends one HTTP request to a daemon, over its socket, its port or the Kubernetes API.

use std::{path::PathBuf, time::Duration};

use driftlog_engine::report::audit;
use reqwest::{
    StatusCode, Url,
    blocking::{Client, ClientBuilder, RequestBuilder, Response},
};
use serde::Serialize;
use serde_json::Value;

use super::{Error, operator::OperatorClient, protocol::socket_path};
use crate::{clients::http, local_user};

/// These limits apply to each read, so that a long export is not cut off.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(30);
const PORT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Endpoint {
    /// The socket in this log folder.
    Socket(PathBuf),
    Port {
        client: Client,
        base: Url,
        token: Option<String>,
    },
    Operator(OperatorClient),
}

impl Endpoint {
    /// `url` may be the link that `status` prints, which carries the token.
    pub fn port(url: &str, token: Option<String>) -> Result<Self, Error> {
        let (url, in_link) = url.split_once("#token=").map_or((url, None), |(url, token)| (url, Some(token)));
        let base = http::parse_url(url).map_err(|why| audit::Error::Invalid(format!("--server: {why}")))?;
        let client = ClientBuilder::from(http::client_for(&base)).timeout(PORT_TIMEOUT).build()?;
        Ok(Self::Port { client, base, token: token.or(in_link.map(str::to_owned)) })
    }

    /// Returns `None` if no daemon listens on the socket, as `post` does.
    pub fn get(&self, path: &str, query: &impl Serialize) -> Result<Option<Response>, Error> {
        self.send(path, |client, url| client.get(url).query(query))
    }

    pub fn post(&self, path: &str, body: &impl Serialize) -> Result<Option<Response>, Error> {
        self.send(path, |client, url| client.post(url).json(body))
    }

    /// Who answers here, for messages.
    pub fn peer(&self) -> String {
        match self {
            Self::Socket(log) => format!("the daemon on {}", log.display()),
            Self::Port { base, .. } => base.origin().ascii_serialization(),
            Self::Operator(operator) => format!("the operator of the namespace {}", operator.namespace()),
        }
    }

    /// The name under which the caller's orders are recorded.
    pub fn user(&self) -> String {
        if let Self::Operator(operator) = self { operator.user() } else { local_user() }
    }

    fn send(
        &self,
        path: &str,
        request: impl Fn(&Client, String) -> RequestBuilder,
    ) -> Result<Option<Response>, Error> {
        let sent = match self {
            Self::Port { client, base, token } => {
                let request = request(client, format!("{}{path}", base.as_str().trim_end_matches('/')));
                token.iter().fold(request, RequestBuilder::bearer_auth).send()
            }
            Self::Operator(operator) => {
                let url = Url::parse(&format!("http://localhost{path}")).expect("the host is valid");
                // This client only puts the request together.
                let request =
                    request(&ClientBuilder::from(http::client_for(&url)).build()?, url.into()).build()?;
                let body = request.body().and_then(|body| body.as_bytes());
                let query = request.url().query().map(|query| format!("?{query}")).unwrap_or_default();
                let body = body.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
                Ok(operator.send(&format!("{path}{query}"), body)?.into())
            }
            Self::Socket(log) => {
                let Ok((socket, _symlink)) = socket_path(log) else { return Ok(None) };
                let url = Url::parse(&format!("http://localhost{path}")).expect("the host is valid");
                let client = ClientBuilder::from(http::client_for(&url)).unix_socket(socket);
                match request(&client.timeout(SOCKET_TIMEOUT).build()?, url.into()).send() {
                    // No daemon runs, or it is stopping, or this user may not open its socket. The caller then
                    // uses the log's files. That is safe, because an order that is given twice counts once.
                    Err(error) if !error.is_timeout() => return Ok(None),
                    Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => return Ok(None),
                    sent => sent,
                }
            }
        };
        let response = sent.map_err(|source| Error::NoAnswer { peer: self.peer(), source })?;
        if response.status().is_success() {
            return Ok(Some(response));
        }
        Err(self.error(response.status(), &response.json().unwrap_or_default()))
    }

    fn error(&self, status: StatusCode, body: &Value) -> Error {
        if let Ok(refusal) = serde_json::from_value(body["refusal"].clone()) {
            return Error::Order(refusal);
        }
        match (body["error"].as_str(), self) {
            (Some(why), _) if status == StatusCode::BAD_REQUEST => audit::Error::Invalid(why.into()).into(),
            (Some(why), Self::Socket(_)) => Error::Failed(why.into()),
            (Some(why), Self::Operator(_)) if body["shortened"] == true => {
                Error::OperatorLogShortened(why.into())
            }
            (why, _) => {
                Error::Rejected { peer: self.peer(), status, why: why.unwrap_or("is it a driftlog?").into() }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use driftlog_engine::decide::OrderError;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_folder_without_a_daemon_gives_no_answer_and_no_error() {
        let folder = tempfile::tempdir().unwrap();
        assert!(Endpoint::Socket(folder.path().into()).get("/healthz", &()).unwrap().is_none());
    }

    #[test]
    fn an_error_keeps_its_type_on_the_way_from_the_server() {
        let error = |status, body| Endpoint::Socket("log".into()).error(status, &body);
        let paused = error(StatusCode::CONFLICT, json!({"refusal": OrderError::PausedBySpec}));
        assert!(matches!(paused, Error::Order(OrderError::PausedBySpec)));
        let invalid = error(StatusCode::BAD_REQUEST, json!({"error": "no"}));
        assert!(matches!(invalid, Error::Audit(audit::Error::Invalid(_))));
        assert!(matches!(error(StatusCode::BAD_REQUEST, Value::Null), Error::Rejected { .. }));
    }
}
