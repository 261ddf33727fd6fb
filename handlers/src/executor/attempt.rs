//! What Talos steps and local steps share: the ways in which a try can end, and the loop that tries again.

use std::time::Duration;

use driftlog_engine::{decide::Report, model::Time};
use tower::BoxError;

use crate::{backoff::Backoff, clients::talos::CallError, now};

/// Why a try did not finish its step. Each becomes the [`Report`] of the same name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StepError {
    #[error(transparent)]
    Waiting(BoxError),
    #[error(transparent)]
    Interrupted(BoxError),
    #[error(transparent)]
    Failed(BoxError),
    #[error(transparent)]
    Refused(BoxError),
    #[error(transparent)]
    Unsettled(BoxError),
}

pub(crate) fn waiting(cause: impl Into<BoxError>) -> StepError {
    StepError::Waiting(cause.into())
}

pub(crate) fn interrupted(cause: impl Into<BoxError>) -> StepError {
    StepError::Interrupted(cause.into())
}

pub(crate) fn failed(cause: impl Into<BoxError>) -> StepError {
    StepError::Failed(cause.into())
}

pub(crate) fn refused(cause: impl Into<BoxError>) -> StepError {
    StepError::Refused(cause.into())
}

/// For a call that changes the node. If only its answer was lost, the change may have been made.
pub(crate) fn failed_or_cut(error: CallError) -> StepError {
    if error.is_refusal() { failed(error) } else { interrupted(error) }
}

impl From<StepError> for Report {
    fn from(error: StepError) -> Self {
        let why = error.to_string();
        match error {
            StepError::Waiting(_) => Self::Waiting(why),
            StepError::Interrupted(_) => Self::Interrupted(why),
            StepError::Failed(_) => Self::Failed(why),
            StepError::Refused(_) => Self::Refused(why),
            StepError::Unsettled(_) => Self::Unsettled(why),
        }
    }
}

/// Tries again for as long as the try only waits.
///
/// It has no timer of its own: one that was set before the clock jumped would end the step at the wrong time.
/// The daemon drops it when the engine says that the step is over.
pub(crate) async fn until_final<F: Future<Output = Result<String, StepError>>>(
    not_after: Time,
    progress: &(dyn Fn(Report) + Sync),
    try_once: impl Fn() -> F,
) -> Report {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        let is_late = now() >= not_after;
        if !is_late {
            let report = try_once().await.map_or_else(Report::from, Report::Done).clipped();
            tracing::debug!(?report, "try ended");
            if report.is_final() {
                return report;
            }
            progress(report);
        }
        backoff.wait().await;
        if is_late {
            return Report::Expired;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[tokio::test]
    async fn a_step_is_tried_again_only_while_it_waits_and_has_time() {
        let tries = Mutex::new(vec![Ok("too far".to_owned()), Err(refused("no")), Err(waiting("busy"))]);
        let next = || async { tries.lock().unwrap().pop().unwrap() };
        assert_eq!(until_final(now(), &drop, next).await, Report::Expired);
        assert_eq!(until_final(Time::MAX_UTC, &drop, next).await, Report::Refused("no".into()));
    }
}
