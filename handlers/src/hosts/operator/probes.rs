//! What the operator serves on its pod's port: the answers to the kubelet's probes, and the metrics.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, http::StatusCode, routing::get};

use crate::{files::lock, server::MetricsPage};

/// The daemon has at least two turns in this time, even with nothing to do.
const STUCK_AFTER: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub(super) struct Probes(Arc<Mutex<Heartbeat>>);

struct Heartbeat {
    at: Instant,
    /// Why the log cannot be opened.
    unready: Option<String>,
}

impl Probes {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Heartbeat { at: Instant::now(), unready: Some("starting".into()) })))
    }

    pub fn heartbeat(&self, unready: Option<String>) {
        *lock(&self.0) = Heartbeat { at: Instant::now(), unready };
    }

    pub fn router(&self, metrics: &MetricsPage) -> Router {
        let (alive, ready) = (self.0.clone(), self.0.clone());
        let alive = async move || match lock(&alive).at.elapsed() < STUCK_AFTER {
            true => StatusCode::OK,
            false => StatusCode::SERVICE_UNAVAILABLE,
        };
        let ready = async move || match lock(&ready).unready.clone() {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
            None => (StatusCode::OK, String::new()),
        };
        metrics
            .router()
            .route("/healthz", get(crate::server::healthz))
            // It fails only for what a restart can cure. A restart for one cluster would disturb all the others.
            .route("/livez", get(alive))
            .route("/readyz", get(ready))
    }
}
