//! Why a machine config cannot be used.

/// Why a config or patch cannot be used. Names the place and the cause, and never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }

    pub(super) fn at(path: &impl std::fmt::Display, cause: &str) -> Self {
        Self(format!("{path}: {cause}"))
    }

    pub(super) fn on_line(self, line: usize) -> Self {
        Self(format!("line {line}: {self}"))
    }
}
