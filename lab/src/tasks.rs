//! Who ends a task: the lab when it stops, or a node when it loses power.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::runtime::Handle;
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFutureOwned},
    task::TaskTracker,
};

/// Every task of one lab. It spawns from any thread, and is hyper's executor too.
#[derive(Clone)]
pub(crate) struct Tasks {
    runtime: Handle,
    tracker: TaskTracker,
    stopped: CancellationToken,
}

impl Tasks {
    pub fn on_current_runtime() -> Self {
        Self { runtime: Handle::current(), tracker: TaskTracker::new(), stopped: CancellationToken::new() }
    }

    pub fn spawn(&self, task: impl Future + Send + 'static) {
        let (stopped, task) = (self.stopped.clone(), Box::pin(task));
        let until_stopped = async move {
            tokio::select! {
                biased;
                () = stopped.cancelled() => {}
                _ = task => {}
            }
        };
        self.tracker.spawn_on(until_stopped, &self.runtime);
    }

    pub fn stop(&self) {
        self.stopped.cancel();
        self.tracker.close();
    }

    pub async fn ended(&self) {
        self.tracker.wait().await;
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}

/// A stretch of time, such as one boot, that connections and tasks do not outlast.
#[derive(Clone, Default)]
pub(crate) struct Life {
    over: CancellationToken,
    silent: Arc<AtomicBool>,
}

impl Life {
    pub fn end(&self) {
        self.over.cancel();
    }

    /// Ends it without telling any peer.
    pub fn end_silently(&self) {
        self.silent.store(true, Ordering::SeqCst);
        self.end();
    }

    pub fn is_over(&self) -> bool {
        self.over.is_cancelled()
    }

    pub fn ended_silently(&self) -> bool {
        self.silent.load(Ordering::SeqCst)
    }

    pub fn ended(&self) -> WaitForCancellationFutureOwned {
        self.over.clone().cancelled_owned()
    }

    /// Runs `work`, unless this ends first.
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.over.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }
}
