//! Why a lab cannot start, or cannot do what a test asks.

use std::fmt::Display;

/// Why the lab could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    invalid_input: bool,
}

impl Error {
    /// Whether the request was at fault, such as a bad scenario, and not the machine that the lab runs on.
    pub fn is_invalid_input(&self) -> bool {
        self.invalid_input
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { message: message.into(), invalid_input: true }
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self { message: message.into(), invalid_input: false }
    }
}

pub(crate) trait Context<T> {
    /// Completes the sentence "cannot …".
    fn cannot(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T, Error> {
        self.map_err(|cause| Error::failed(format!("cannot {action}: {cause}")))
    }
}
