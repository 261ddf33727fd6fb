//! The routes that only read: the page's files, `/healthz` and the JSON API.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use driftlog_engine::{
    decide::OrderError,
    log::Anchor,
    model::{Seq, clip},
    report::audit,
};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use crate::{
    client::{
        Error, LogClient,
        protocol::{ANCHOR_HEADER, API},
    },
    daemon::Unavailable,
};

static PAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/web");

pub(super) type Parameters = BTreeMap<String, String>;

/// Each listener has its own limits, so that callers on the port cannot hold up a command on the socket.
#[derive(Clone)]
struct Api {
    log: Arc<LogClient>,
    /// Each answer can hold a few copies of the state, and the daemon's own work comes first.
    queries: Arc<Semaphore>,
    exports: Arc<Semaphore>,
}

pub(super) fn router(log: LogClient) -> Router {
    let api = Router::new()
        .route("/head", get(async |api: State<Api>| api.read(LogClient::head).await.map(Json)))
        .route("/status", get(async |api: State<Api>| api.read(LogClient::status).await.map(Json)))
        .route("/export", get(export))
        .route("/{route}", get(query));
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/healthz", get(healthz))
        .route("/{name}", get(async |Path(name): Path<String>| file(&name)))
        .nest(API, api)
        .fallback(async || Rejection::not_found())
        .with_state(Api {
            log: log.into(),
            queries: Semaphore::new(2).into(),
            exports: Semaphore::new(4).into(),
        })
}

pub(crate) async fn healthz() -> (StatusCode, String) {
    match crate::health::problems().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

fn file(name: &str) -> Result<Response, Rejection> {
    let kind = match name.rsplit_once('.') {
        Some((_, "html")) => "text/html; charset=utf-8",
        Some((_, "css")) => "text/css",
        Some((_, "js")) => "text/javascript",
        Some((_, "svg")) => "image/svg+xml",
        _ => return Err(Rejection::not_found()),
    };
    let file = PAGE.get_file(name).ok_or_else(Rejection::not_found)?;
    Ok(([(header::CONTENT_TYPE, kind)], file.contents()).into_response())
}

impl Api {
    /// Reading the log blocks, so it gets a thread of its own.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&LogClient) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Rejection> {
        let log = self.log.clone();
        match tokio::task::spawn_blocking(move || read(&log)).await.map_err(|_| Unavailable::Stopping)? {
            Ok(answer) => Ok(answer),
            Err(Error::Audit(audit::Error::Invalid(why))) => Err(Rejection::bad_request(why)),
            Err(Error::Unavailable(why)) => Err(why.into()),
            Err(error) => Err(Rejection::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
        }
    }
}

async fn query(
    api: State<Api>,
    Path(route): Path<String>,
    Query(given): Query<Parameters>,
) -> Result<Response, Rejection> {
    let query = parse_query(&route, given)?;
    // The permit moves to the thread, because that goes on working even if the caller hangs up.
    let permit = api.queries.clone().acquire_owned().await;
    let json = api.read(move |log| log.answer(&query).inspect(|_| drop(permit))).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

fn parse_query(route: &str, given: Parameters) -> Result<audit::Query, Rejection> {
    if !audit::Query::ROUTES.contains(&route) {
        return Err(Rejection::not_found());
    }
    let mut query = serde_json::Map::new();
    for (name, text) in given.into_iter().filter(|(_, text)| !text.is_empty()) {
        let value = match name.as_str() {
            "at" | "from" | "to" | "since" | "until" => {
                json!(
                    crate::typed_moment(&text)
                        .map_err(|why| Rejection::bad_request(format!("{name}: {why}")))?
                )
            }
            "after" | "limit" | "last" | "count" => text.parse().unwrap_or(Value::String(text)),
            _ => Value::String(text),
        };
        query.insert(name, value);
    }
    serde_json::from_value(json!({"route": route, "query": query}))
        .map_err(|error| Rejection::bad_request(clip(&error.to_string())))
}

async fn export(api: State<Api>, Query(given): Query<Parameters>) -> Result<Response, Rejection> {
    let from = first_seq(&given)?;
    let busy = |_| Rejection::new(StatusCode::TOO_MANY_REQUESTS, "too many exports are running");
    let permit = api.exports.clone().try_acquire_owned().map_err(busy)?;
    let mut records = api.read(move |log| log.records(from)).await?;
    let anchor = records.chain.anchor().cloned();
    let lines = std::iter::from_fn(move || {
        let (_kept_until_dropped, records) = (&permit, &mut records);
        records.chain.next_line().transpose()
    });
    Ok(stream_lines(anchor, lines))
}

pub(super) fn first_seq(given: &Parameters) -> Result<Seq, Rejection> {
    given
        .get("from")
        .map_or(Ok(1), |from| from.parse())
        .map_err(|_| Rejection::bad_request("`from` must be a record number (seq)"))
}

/// Sends the lines as JSON Lines. An error among them breaks the connection off, after all lines before it.
pub(super) fn stream_lines(
    anchor: Option<Anchor>,
    lines: impl Iterator<Item = Result<Vec<u8>, driftlog_store::Error>> + Send + 'static,
) -> Response {
    const CHUNK_BYTES: usize = 1 << 16;
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let new_chunk = || Vec::with_capacity(CHUNK_BYTES + driftlog_store::MAX_RECORD_BYTES + 1);
        let mut chunk = new_chunk();
        for line in lines {
            match line {
                Ok(line) => {
                    chunk.extend_from_slice(&line);
                    chunk.push(b'\n');
                }
                Err(error) => {
                    return sender.blocking_send(Ok(chunk)).and(sender.blocking_send(Err(error))).ok();
                }
            }
            if chunk.len() > CHUNK_BYTES {
                sender.blocking_send(Ok(std::mem::replace(&mut chunk, new_chunk()))).ok()?;
            }
        }
        sender.blocking_send(Ok(chunk)).ok()
    });
    let body = Body::from_stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)));
    ([("content-type", "application/jsonl"), (ANCHOR_HEADER, &json!(anchor).to_string())], body)
        .into_response()
}

/// An HTTP error with its JSON body.
pub(super) struct Rejection(StatusCode, Value);

impl Rejection {
    pub fn new(status: StatusCode, why: impl ToString) -> Self {
        Self(status, json!({"error": why.to_string()}))
    }

    pub fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such route")
    }

    fn bad_request(why: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }
}

impl From<Unavailable> for Rejection {
    fn from(why: Unavailable) -> Self {
        match why {
            Unavailable::Stuck => Self::new(StatusCode::INTERNAL_SERVER_ERROR, why),
            Unavailable::Stopping => Self::new(StatusCode::SERVICE_UNAVAILABLE, why),
        }
    }
}

impl From<OrderError> for Rejection {
    fn from(refusal: OrderError) -> Self {
        Self(StatusCode::CONFLICT, json!({"error": refusal.to_string(), "refusal": refusal}))
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_is_typed_from_its_parameters_or_rejected() {
        let parse = |route, name: &str, text: &str| parse_query(route, [(name.into(), text.into())].into());
        assert!(
            matches!(parse("history", "limit", "5"), Ok(audit::Query::History(filter)) if filter.limit == Some(5))
        );
        assert!(matches!(
            parse("replay", "at", "7"),
            Ok(audit::Query::Replay { at: Some(audit::Moment::Seq(7)), .. })
        ));
        assert!(matches!(parse("replay", "at", "soon"), Err(Rejection(StatusCode::BAD_REQUEST, _))));
        assert!(matches!(parse("history", "nod", "a"), Err(Rejection(StatusCode::BAD_REQUEST, _))));
        assert!(matches!(parse("order", "order", "pause"), Err(Rejection(StatusCode::NOT_FOUND, _))));
    }
}
