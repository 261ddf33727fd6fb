//! The routes for commands. `access` allows them only on the socket.

use std::{convert::Infallible, task::Poll};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, Query, State},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use driftlog_engine::{log::OrderRequest, model::clip, spec::OperationSpec};

use super::routes::{Parameters, Rejection, first_seq, stream_lines};
use crate::{
    client::protocol::{CONTROL, Command, OPERATION_HEADER},
    daemon::DaemonHandle,
};

const MAX_BODY_BYTES: usize = 1 << 20;

type Daemon = State<DaemonHandle>;

pub(super) fn router(daemon: DaemonHandle) -> Router {
    let routes = Router::new()
        .route("/order", post(order))
        .route("/submit", post(submit))
        .route("/withdraw", post(withdraw))
        .route("/records", get(records));
    Router::new().nest(CONTROL, routes).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(daemon)
}

async fn order(daemon: Daemon, Json(command): Json<Command<OrderRequest>>) -> Result<Json<bool>, Rejection> {
    Ok(Json(daemon.order(command.cluster, command.what, clip(&command.by)).await??))
}

async fn withdraw(daemon: Daemon, Json(command): Json<Command<String>>) -> Result<Json<bool>, Rejection> {
    Ok(Json(daemon.withdraw(command.cluster, command.what).await??))
}

/// The response's body never ends. It is dropped when the command closes its connection or dies, and that
/// tells the daemon that nobody follows the operation any more.
async fn submit(daemon: Daemon, Json(command): Json<Command<OperationSpec>>) -> Result<Response, Rejection> {
    let attendance = daemon.submit(command.cluster, command.what, clip(&command.by)).await??;
    let headers = [(OPERATION_HEADER, attendance.operation.clone())];
    let endless = futures::stream::poll_fn(move |_| {
        let _kept_until_dropped = &attendance;
        Poll::<Option<Result<Bytes, Infallible>>>::Pending
    });
    Ok((headers, Body::from_stream(endless)).into_response())
}

/// Unlike an export, this sends damaged lines too. The command checks them, and can then name the damaged record.
async fn records(daemon: Daemon, Query(given): Query<Parameters>) -> Result<Response, Rejection> {
    let (anchor, lines) = daemon.log.lines_from(first_seq(&given)?);
    Ok(stream_lines(Some(anchor), lines.map(|line| line.or_else(|_| Ok(b"unreadable".to_vec())))))
}
