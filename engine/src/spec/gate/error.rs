//! Why a gate in a spec is invalid.

use super::{expression::CompileError, query::QueryError};
use crate::model::InvalidName;

pub(super) const EXACTLY_ONE: &str = "give exactly one of cel and argoCD";

/// The message starts with the field that it is about, if it is about one.
#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("{EXACTLY_ONE}")]
    NotExactlyOne,
    #[error("{0}.{1}")]
    Within(&'static str, #[source] Box<Self>),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error("{0}: {1}")]
    Expression(&'static str, #[source] CompileError),
    #[error("revision: give a full commit hash or a chart version, or leave it out")]
    Revision,
}
