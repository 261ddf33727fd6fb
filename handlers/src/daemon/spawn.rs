//! Runs observers and the engine's tasks on tokio, each in its tracing span, and contains their panics.

use std::{panic::AssertUnwindSafe, time::Duration};

use driftlog_engine::{
    decide::{Report, Task, Watch},
    runtime::node_name,
    state::State,
};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span, debug_span};

use crate::observers::{PollSchedule, WatchRequest};

/// Keeps a task that panics every time from spinning.
const RESTART_AFTER: Duration = Duration::from_secs(1);

/// A running observer. Dropping it stops the observer.
pub(super) struct Observer {
    requests: watch::Sender<WatchRequest>,
    pub span: Span,
    _task: AbortOnDropHandle<()>,
}

impl Observer {
    /// `close_poll` is its interval while the engine asks to watch closely. After a panic it starts again.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        span: &Span,
        close_poll: Duration,
        observe: impl Fn(PollSchedule) -> F + Send + 'static,
    ) -> Self {
        let (requests, schedule) = PollSchedule::new(close_poll);
        let task = async move {
            while AssertUnwindSafe(observe(schedule.clone())).catch_unwind().await.is_err() {
                tokio::time::sleep(RESTART_AFTER).await;
            }
        };
        Self {
            requests,
            span: span.clone(),
            _task: AbortOnDropHandle::new(tokio::spawn(task.instrument(span.clone()))),
        }
    }

    pub fn request(&self, new: Watch) {
        self.requests.send_if_modified(|(watch, _)| std::mem::replace(watch, new) != new);
    }

    /// Makes the observer read now, and not at its next poll.
    pub fn trigger(&self) {
        self.requests.send_modify(|(_, triggers)| *triggers += 1);
    }
}

/// A running task. Dropping it stops the task.
pub(super) struct TaskHandle {
    span: Span,
    task: AbortOnDropHandle<()>,
}

impl TaskHandle {
    pub fn spawn(
        task: &Task,
        span: Span,
        work: BoxFuture<'static, ()>,
        report: impl Fn(Report) + Send + 'static,
    ) -> Self {
        let after_panic = task.report_after_panic();
        let work = async move {
            tracing::debug!("task started");
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                tokio::time::sleep(RESTART_AFTER).await;
                report(after_panic);
            }
        };
        Self { task: AbortOnDropHandle::new(tokio::spawn(work.instrument(span.clone()))), span }
    }
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        self.span.in_scope(|| tracing::debug!(had_finished = self.task.is_finished(), "task stopped"));
    }
}

/// Most tasks are never printed whole, because they can hold a machine config or a hook's environment.
pub(super) fn task_span(parent: &Span, task: &Task, state: &State, cluster: &str) -> Span {
    match (task.step(), task) {
        (Some(id), _) => {
            let operation = debug_span!(parent: parent, "operation", id = %id.operation);
            let node = debug_span!(parent: &operation, "node", id = %node_name(state, cluster, &id.node));
            debug_span!(parent: &node, "step", id = %id.step, attempt = id.attempt)
        }
        (None, Task::Kubernetes(action)) => debug_span!(parent: parent, "task", ?action),
        (None, Task::CleanUp(stage)) => debug_span!(parent: parent, "task", clean_up = ?stage),
        (None, _) => debug_span!(parent: parent, "task", action = %"FetchConfigs"),
    }
}
