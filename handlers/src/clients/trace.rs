//! The debug line for each call to Talos, Kubernetes and S3. It never holds a request's headers, or any body.

use std::{
    error::Error,
    sync::{Arc, Mutex},
    time::Instant,
};

use driftlog_engine::model::clip;
use http::{HeaderMap, Request, Response, header::CONTENT_TYPE};
use http_body::Body;
use http_body_util::BodyExt;
use tonic::{Code, Status};

use crate::files::lock;

/// Writes its line when it is dropped, so that a call that times out or is cancelled gets one too.
pub(super) struct CallTrace {
    call: String,
    server: String,
    node: Option<String>,
    started: Instant,
    span: tracing::Span,
    result: Mutex<String>,
}

impl CallTrace {
    pub fn start(call: String, server: String, node: Option<String>) -> Arc<Self> {
        let result = Mutex::new("no answer before driftlog stopped waiting".into());
        Arc::new(Self { call, server, node, started: Instant::now(), span: tracing::Span::current(), result })
    }

    /// The URL's user and password are left out.
    pub fn start_http<B>(api: &str, request: &Request<B>) -> Arc<Self> {
        let path = request.uri().path_and_query().map_or("", |path| path.as_str());
        let server = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
        Self::start(format!("{api} {} {path}", request.method()), server.unwrap_or_default().into(), None)
    }

    pub fn set_result(&self, result: String) {
        *lock(&self.result) = result;
    }

    pub fn fail(&self, error: &(dyn Error + 'static)) {
        let mut chain: Vec<String> = super::causes(error).map(|cause| clip(&cause.to_string())).collect();
        chain.dedup();
        self.set_result(chain.join(": "));
    }

    /// Keeps the trace until the body is dropped, because a stream can fail late and gRPC sends its status last.
    pub fn follow<B: Body<Error: Error + 'static>>(
        self: Arc<Self>,
        response: Response<B>,
    ) -> Response<impl Body<Data = B::Data, Error = B::Error>> {
        let content_type = response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes());
        let is_grpc = content_type.is_some_and(|value| value.starts_with(b"application/grpc"));
        let so_far = if is_grpc { "closed by driftlog".into() } else { response.status().to_string() };
        let refusal = grpc_result(response.headers());
        let is_watch = self.call.contains("watch=true") || self.call.contains("/Watch ");
        if is_watch && refusal.is_none() && response.status().is_success() {
            self.write("watching");
        }
        self.set_result(refusal.unwrap_or(so_far));
        let for_errors = self.clone();
        response.map(|body| {
            body.inspect_err(move |error| for_errors.fail(error)).inspect_frame(move |frame| {
                if let Some(result) = frame.trailers_ref().and_then(grpc_result) {
                    self.set_result(result);
                }
            })
        })
    }

    fn write(&self, result: &str) {
        let (server, node, ms) =
            (&self.server, self.node.as_deref(), self.started.elapsed().as_millis() as u64);
        self.span.in_scope(|| tracing::debug!(server, node, ms, result, "{}", self.call));
    }
}

impl Drop for CallTrace {
    fn drop(&mut self) {
        self.write(&lock(&self.result));
    }
}

/// Talos's error text can quote a config. It is kept only for the codes that mean the call was never handled.
fn grpc_result(headers: &HeaderMap) -> Option<String> {
    let status = Status::from_header_map(headers)?;
    Some(match status.code() {
        code @ (Code::Unavailable | Code::PermissionDenied | Code::Unauthenticated | Code::Unimplemented) => {
            format!("{code:?}: {}", clip(status.message()))
        }
        code => format!("{code:?}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_text_of_a_call_that_was_never_handled_is_traced() {
        let traced = |code| grpc_result(Status::new(code, "hunter2").into_http::<()>().headers()).unwrap();
        assert_eq!([Code::InvalidArgument, Code::Unknown].map(traced), ["InvalidArgument", "Unknown"]);
        assert_eq!(traced(Code::Unavailable), "Unavailable: hunter2");
    }

    #[test]
    fn a_password_in_a_url_is_not_traced() {
        let request = Request::get("https://ann:hunter2@api.test:6443/api?limit=1").body(()).unwrap();
        let trace = CallTrace::start_http("Kubernetes", &request);
        assert_eq!([&trace.call, &trace.server], ["Kubernetes GET /api?limit=1", "api.test:6443"]);
    }

    #[test]
    fn a_failure_is_traced_with_all_its_causes() {
        let trace = CallTrace::start(String::new(), String::new(), None);
        trace.fail(&kube::Error::Service(std::io::Error::other("no route").into()));
        assert!(
            lock(&trace.result).starts_with("ServiceError") && lock(&trace.result).ends_with(": no route")
        );
    }
}
