//! Growing delays for loops that poll, or that try again without end.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub(crate) struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    /// The bounds are halved because backon's jitter can double a delay.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let bounded = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
        let builder = bounded.with_factor(1.5).with_jitter().without_max_times();
        Self { builder, delays: builder.build() }
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }

    pub fn delay(&mut self) -> Duration {
        self.delays.next().expect("the number of delays has no limit")
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }
}
