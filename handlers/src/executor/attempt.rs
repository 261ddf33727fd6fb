//! The retry loop that Talos steps and local steps share.

use std::time::Duration;

use driftlog_engine::{decide::Report, model::Time};

use crate::{backoff::Backoff, clients::talos::CallError, now};

/// Tries again for as long as the attempt only waits.
///
/// It has no timer of its own: one that was set before the clock jumped would end the step at the wrong time.
/// The daemon drops it when the engine says that the step is over.
pub(crate) async fn until_final<F: Future<Output = Report>>(
    not_after: Time,
    progress: &(dyn Fn(Report) + Sync),
    attempt: impl Fn() -> F,
) -> Report {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        let is_late = now() >= not_after;
        if !is_late {
            match attempt().await {
                Report::Waiting(why) => progress(Report::Waiting(why)),
                report => return report,
            }
        }
        backoff.wait().await;
        if is_late {
            return Report::Expired;
        }
    }
}

pub(crate) fn failed_or_cut(error: &CallError) -> Report {
    if error.is_refusal() {
        Report::Failed(error.to_string())
    } else {
        Report::Interrupted(error.to_string())
    }
}
