use std::time::Duration;

/// Delays that grow by half each time, with jitter so that many clients do not ask in step.
pub(crate) struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    pub fn delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = delay.mul_f32(1.5).min(self.longest);
        delay.mul_f32(0.8 + 0.2 * fastrand::f32())
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.delay()).await;
    }
}
