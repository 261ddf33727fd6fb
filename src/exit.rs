//! How a command ends: its exit code, and which error leads to which code.

use std::{io, process::ExitCode};

use driftlog_engine::{decide::OrderError, report::audit};
use driftlog_handlers::{
    client,
    hosts::{file, register},
};

use crate::output::printable;

/// The command did its job, and this is what it found.
#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Yes,
    /// Something differs, is refused, is held or needs a person.
    No,
}

#[derive(Debug)]
pub enum Error {
    CouldNot(String),
    Invalid(String),
    Refused(String),
    /// Whoever read the output has seen enough, as `head` does.
    OutputClosed,
}

pub type Outcome = Result<Answer, Error>;

impl From<bool> for Answer {
    fn from(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

impl From<Answer> for ExitCode {
    fn from(answer: Answer) -> Self {
        Self::from(if answer == Answer::Yes { 0 } else { 3 })
    }
}

impl Error {
    pub fn could_not(why: impl ToString) -> Self {
        Self::CouldNot(why.to_string())
    }

    pub fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }

    pub fn report(self) -> ExitCode {
        let (code, message) = match self {
            Self::OutputClosed => return ExitCode::SUCCESS,
            Self::CouldNot(message) => (1, message),
            Self::Invalid(message) => (2, message),
            Self::Refused(message) => (3, message),
        };
        let message = driftlog_handlers::suggestions::complete(None, &message);
        crate::output::note(&format!("error: {}", printable(&message)));
        ExitCode::from(code)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::OutputClosed } else { Self::could_not(error) }
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Order(
                OrderError::UnknownCluster(_) | OrderError::UnknownOperation { .. } | OrderError::Invalid(_),
            )
            | client::Error::Operator(
                client::OperatorError::Kubeconfig(_) | client::OperatorError::SeveralOperators(_),
            )
            | client::Error::Audit(audit::Error::Invalid(_)) => Self::Invalid(error.to_string()),
            client::Error::Order(_) => Self::Refused(error.to_string()),
            _ => Self::CouldNot(error.to_string()),
        }
    }
}

impl From<driftlog_store::Error> for Error {
    fn from(error: driftlog_store::Error) -> Self {
        match error {
            driftlog_store::Error::Exists(_) | driftlog_store::Error::InTheWay(_) => {
                Self::Refused(error.to_string())
            }
            _ => Self::CouldNot(error.to_string()),
        }
    }
}

impl From<register::Error> for Error {
    fn from(error: register::Error) -> Self {
        match error {
            register::Error::Refused(why) => Self::Refused(why.to_string()),
            failure => Self::CouldNot(failure.to_string()),
        }
    }
}

impl From<file::InputError> for Error {
    fn from(error: file::InputError) -> Self {
        Self::Invalid(error.to_string())
    }
}

#[cfg(feature = "lab")]
impl From<driftlog_lab::Error> for Error {
    fn from(error: driftlog_lab::Error) -> Self {
        if error.is_invalid_input() { Self::invalid(error) } else { Self::could_not(error) }
    }
}
