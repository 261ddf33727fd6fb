//! When an observer polls, in addition to what its watch tells it.

use std::time::Duration;

use driftlog_engine::{decide::Watch, model::Seq};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// What the engine wants of an observer, and how often it has been triggered.
pub(crate) type WatchRequest = (Watch, u64);

#[derive(Clone)]
pub(crate) struct PollSchedule {
    requests: watch::Receiver<WatchRequest>,
    /// The poll while a roll depends on the reading.
    close: Duration,
    triggers_answered: u64,
    unwell_since: Option<Instant>,
}

impl PollSchedule {
    /// The poll behind a watch, for a connection that died without a word.
    pub const SLOW: Duration = Duration::from_secs(25);
    pub const FIRST_RETRY: Duration = Duration::from_millis(15);

    pub(crate) fn new(close: Duration) -> (watch::Sender<WatchRequest>, Self) {
        let (sender, requests) = watch::channel(WatchRequest::default());
        (sender, Self { requests, close, triggers_answered: 0, unwell_since: None })
    }

    /// Call before each probe.
    pub fn begin(&mut self) -> Watch {
        let (watch, triggers) = *self.requests.borrow_and_update();
        self.triggers_answered = triggers;
        watch
    }

    /// `after` and `log_mark` describe the last probe. True if nobody waits for the next, and only the slow poll is due.
    pub async fn next_poll(&mut self, well: bool, after: Seq, log_mark: bool) -> bool {
        let looked = Instant::now();
        self.unwell_since = self.unwell_since.or(Some(looked)).filter(|_| !well);
        loop {
            let (watch, triggers) = *self.requests.borrow_and_update();
            if triggers != self.triggers_answered || watch.after > after || (watch.log_mark && !log_mark) {
                return false;
            }
            // Nothing announces a return. Polling at a share of the time that it has been away finds it
            // with a delay that is small against that time.
            let delay = match (self.unwell_since.map(|since| looked - since), watch.closely) {
                (None, false) => Self::SLOW,
                (None, true) => self.close,
                (Some(away), true) => (away / 40).clamp(Self::FIRST_RETRY, self.close),
                (Some(away), false) => (away / 4).clamp(Self::FIRST_RETRY * 4, Self::SLOW / 5),
            };
            let delay = watch.vitals_every.map_or(delay, |every| delay.min(every.duration()));
            tokio::select! {
                () = sleep_until(looked + delay) => return delay == Self::SLOW,
                Ok(()) = self.requests.changed() => {}
            }
        }
    }
}
