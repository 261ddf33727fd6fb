//! Opens the operator's log. A pod that kept crashing would leave no way to say why, or to accept a loss, so it stays
//! up but not ready until the log opens.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{Json, Router, http::StatusCode, routing::post};
use driftlog_engine::model::clip;
use driftlog_store::Log;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::watch;

use super::probes::Probes;
use crate::{
    client::{protocol::Command, relay::accept_shortened_path},
    now,
};

#[derive(Clone, Default)]
struct Failure {
    why: String,
    is_shortened: bool,
}

pub(super) struct LogOpener {
    path: PathBuf,
    failure: watch::Sender<Failure>,
}

impl LogOpener {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), failure: watch::Sender::default() }
    }

    /// What commands are told until the log is open.
    pub fn router(&self) -> Router {
        let (path, failure) = (self.path.clone(), self.failure.subscribe());
        let accept = async move |Json(command): Json<Command<IgnoredAny>>| {
            let accept = move || Log::open_accepting_loss(&path, now(), &clip(&command.by)).map(drop);
            match tokio::task::block_in_place(accept) {
                Ok(()) => (StatusCode::OK, Json(json!(true))),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"error": error.to_string()}))),
            }
        };
        let refuse = async move || {
            let Failure { why, is_shortened } = failure.borrow().clone();
            (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"error": why, "shortened": is_shortened})))
        };
        Router::new().route(&accept_shortened_path(), post(accept)).fallback(refuse)
    }

    pub async fn open(&self, probes: &Probes, mut on_failure: impl FnMut()) -> Log {
        loop {
            let error = match Log::open(&self.path, now()) {
                Ok(log) => return log,
                Err(error) => error,
            };
            let why = error.to_string();
            if self.failure.send_replace(Failure { why: why.clone(), is_shortened: error.is_shortened() }).why
                != why
            {
                tracing::error!("{why}");
            }
            probes.heartbeat(Some(why));
            on_failure();
            tokio::time::sleep(Duration::from_secs(3)).await;
        }
    }
}
