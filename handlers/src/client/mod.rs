//! How commands read and steer a log: through a daemon's socket or port, through Kubernetes, or in the log's files.

mod control;
mod endpoint;
mod operator;
pub(crate) mod protocol;
mod reads;
pub(crate) mod relay;

use std::sync::Arc;

use driftlog_engine::{decide::OrderError, model::clip, report::audit};
use driftlog_store as store;
use reqwest::StatusCode;

use crate::{clients::root_cause, daemon::Unavailable};

pub use control::{ControlClient, Submitted};
pub use operator::{OperatorAddress, OperatorError};
pub use reads::{LogClient, Records};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Damaged(Arc<store::Error>),
    #[error(transparent)]
    Order(#[from] OrderError),
    #[error(transparent)]
    Audit(#[from] audit::Error),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Operator(#[from] OperatorError),
    #[error("this log can only be read")]
    ReadOnly,
    #[error("the operator cannot use its log: {0}")]
    OperatorLogShortened(String),
    #[error("{}", root_cause(.0))]
    Http(#[from] reqwest::Error),
    #[error("{peer} does not answer: {}", root_cause(.source))]
    NoAnswer { peer: String, source: reqwest::Error },
    #[error("{}", clip(&format!("{peer} answers {status}: {why}")))]
    Rejected { peer: String, status: StatusCode, why: String },
    /// The local daemon's own account of why it could not answer.
    #[error("{0}")]
    Failed(String),
    #[error("{}", clip(&format!("the answer is cut off, or from another release of driftlog: {}", .0)))]
    BadAnswer(#[from] serde_json::Error),
}
