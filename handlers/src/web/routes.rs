use std::{collections::BTreeMap, io, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use driftlog_engine::{
    model::{Seq, clip},
    report::audit,
};
use include_dir::{Dir, include_dir};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use crate::api::{Error, Source};

/// Carries the head that an export must reach.
pub(crate) const ANCHOR_HEADER: &str = "driftlog-anchor";

static PAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/web");
/// Each answer can hold a few copies of the state, and the daemon's own work comes first.
static QUESTIONS: Semaphore = Semaphore::const_new(2);
static EXPORTS: Semaphore = Semaphore::const_new(4);

type Parameters = Query<BTreeMap<String, String>>;

pub(super) fn router(source: Arc<Source>) -> Router {
    Router::new()
        .route("/", get(async || file("index.html")))
        .route("/healthz", get(healthz))
        .route("/{name}", get(async |Path(name): Path<String>| file(&name)))
        .route(
            "/api/v1/head",
            get(async |State(source)| read(source, |source| Ok(json!(source.head()?).to_string())).await),
        )
        .route(
            "/api/v1/status",
            get(async |State(source)| read(source, |source| Ok(json!(source.status()?).to_string())).await),
        )
        .route("/api/v1/export", get(export))
        .route("/api/v1/{route}", get(question))
        .fallback(async || not_found())
        .with_state(source)
}

pub(crate) async fn healthz() -> (StatusCode, String) {
    match crate::health::problems().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

pub(super) fn refusal(status: StatusCode, why: &str) -> Response {
    (status, Json(json!({"error": why}))).into_response()
}

fn not_found() -> Response {
    refusal(StatusCode::NOT_FOUND, "there is no such route")
}

fn file(name: &str) -> Response {
    let kind = match name.rsplit_once('.') {
        Some((_, "html")) => "text/html; charset=utf-8",
        Some((_, "css")) => "text/css",
        Some((_, "js")) => "text/javascript",
        Some((_, "svg")) => "image/svg+xml",
        _ => return not_found(),
    };
    PAGE.get_file(name)
        .map_or_else(not_found, |file| ([(header::CONTENT_TYPE, kind)], file.contents()).into_response())
}

async fn blocking<T: Send + 'static>(
    source: Arc<Source>,
    ask: impl FnOnce(&Source) -> Result<T, Error> + Send + 'static,
) -> Result<T, Response> {
    match tokio::task::spawn_blocking(move || ask(&source)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(Error::Audit(audit::Error::Invalid(why)))) => Err(refusal(StatusCode::BAD_REQUEST, &why)),
        Ok(Err(error)) => Err(refusal(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())),
        Err(_) => Err(refusal(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping")),
    }
}

async fn read(
    source: Arc<Source>,
    ask: impl FnOnce(&Source) -> Result<String, Error> + Send + 'static,
) -> Response {
    blocking(source, ask)
        .await
        .map(|json| ([(header::CONTENT_TYPE, "application/json")], json))
        .into_response()
}

async fn question(
    State(source): State<Arc<Source>>,
    Path(route): Path<String>,
    Query(given): Parameters,
) -> Response {
    let typed = |(name, text): (String, String)| {
        let value = match name.as_str() {
            "at" | "from" | "to" | "since" | "until" => {
                json!(crate::typed_moment(&text).map_err(|why| format!("{name}: {why}"))?)
            }
            "after" | "limit" | "last" => text.parse().unwrap_or(Value::String(text)),
            _ => Value::String(text),
        };
        Ok((name, value))
    };
    let query: Result<serde_json::Map<_, _>, String> =
        given.into_iter().filter(|(_, text)| !text.is_empty()).map(typed).collect();
    let question = query.and_then(|query| {
        serde_json::from_value::<audit::Query>(json!({"route": route, "query": query}))
            .map_err(|error| clip(&error.to_string()))
    });
    match question {
        Ok(question) => {
            // It goes with the work, which a caller that hangs up does not stop.
            let turn = QUESTIONS.acquire().await;
            read(source, move |source| source.answer(&question).inspect(|_| drop(turn))).await
        }
        Err(why) if why.starts_with("unknown variant") => not_found(),
        Err(why) => refusal(StatusCode::BAD_REQUEST, &why),
    }
}

async fn export(State(source): State<Arc<Source>>, Query(given): Parameters) -> Result<Response, Response> {
    let from: Seq = given
        .get("from")
        .map_or(Ok(1), |from| from.parse())
        .map_err(|_| refusal(StatusCode::BAD_REQUEST, "from must be a seq"))?;
    let turn = EXPORTS
        .try_acquire()
        .map_err(|_| refusal(StatusCode::TOO_MANY_REQUESTS, "too many exports are running"))?;
    let mut records = blocking(source, move |source| source.records(from)).await?;
    let anchor = json!(records.chain.anchor()).to_string();
    let (sender, mut chunks) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let (_turn, records) = (turn, &mut records);
        let mut chunk = Vec::new();
        let ended = loop {
            match records.chain.next_line() {
                Ok(Some(line)) => chunk.extend(line.into_iter().chain([b'\n'])),
                ended => break ended,
            }
            if chunk.len() > 1 << 16 && sender.blocking_send(Ok(std::mem::take(&mut chunk))).is_err() {
                return;
            }
        };
        _ = sender.blocking_send(Ok(chunk));
        _ = sender.blocking_send(ended.map(|_| Vec::new()).map_err(io::Error::other));
    });
    let body = Body::from_stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)));
    Ok(([("content-type", "application/jsonl"), (ANCHOR_HEADER, &anchor)], body).into_response())
}
