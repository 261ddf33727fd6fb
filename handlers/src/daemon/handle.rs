//! How other tasks and threads of this process talk to the daemon's loop.

use std::{
    sync::{Arc, OnceLock, mpsc::RecvTimeoutError},
    time::Duration,
};

use driftlog_engine::{
    decide::{OrderError, give_order, submit, withdraw},
    log::{Order, OrderRequest, Proposal},
    model::Time,
    report::operator::AnnotatedOrder,
    spec::OperationSpec,
};
use driftlog_store::LogHandle;
use tokio::sync::{mpsc, oneshot};

use super::{Counters, Daemon, Input, Status, input::Reply, pass::LOOP_IS_STUCK, plan::PlanInputs};

const STATUS_TIMEOUT: Duration = Duration::from_secs(8);

/// Longer than the files must hold still for an edit to count.
const EDIT_COUNTS_WITHIN: Duration = Duration::from_secs(8);

/// Asks the reader of the cluster file, if there is one, to answer once the daemon has what is on disk now.
pub(super) type FileReader = Arc<OnceLock<mpsc::UnboundedSender<oneshot::Sender<()>>>>;

/// Why the loop does not answer.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    #[error("{LOOP_IS_STUCK}")]
    Stuck,
    #[error("the daemon is stopping")]
    Stopping,
}

#[derive(Clone)]
pub(crate) struct DaemonHandle {
    pub log: LogHandle,
    pub counters: Counters,
    inbox: mpsc::UnboundedSender<Input>,
    file_reader: FileReader,
}

/// While this lives, the engine is told that a command follows the operation.
pub(crate) struct Attendance {
    daemon: DaemonHandle,
    cluster: String,
    pub operation: String,
}

impl Daemon {
    pub(crate) fn handle(&self) -> DaemonHandle {
        DaemonHandle {
            log: self.log.handle(),
            counters: self.counters.clone(),
            inbox: self.sender.clone(),
            file_reader: self.file_reader.clone(),
        }
    }

    /// Stages a command's events and has the cluster decided again. Returns whether there were any.
    fn stage_command(&mut self, cluster: &str, proposals: Vec<Proposal>, now: Time) -> bool {
        let has_events = !proposals.is_empty();
        self.pass.clusters.insert(cluster.to_owned());
        self.stage(Some(cluster), proposals, now);
        has_events
    }

    fn prepare_order(&self, cluster: &str, order: Order) {
        if order == Order::Refresh {
            self.runtimes.get(cluster).inspect(|runtime| runtime.refresh());
        }
    }

    fn stage_order(
        &mut self,
        cluster: &str,
        request: OrderRequest,
        by: &str,
        now: Time,
    ) -> Result<bool, OrderError> {
        self.prepare_order(cluster, request.order);
        let proposals = give_order(self.state(), cluster, request, by)?;
        Ok(self.stage_command(cluster, proposals, now))
    }
}

impl DaemonHandle {
    pub fn send(&self, input: Input) {
        _ = self.inbox.send(input);
    }

    /// For the reader of the cluster file.
    pub fn requests_to_read_files(&self) -> mpsc::UnboundedReceiver<oneshot::Sender<()>> {
        let (sender, requests) = mpsc::unbounded_channel();
        _ = self.file_reader.set(sender);
        requests
    }

    /// Someone who edits a file and then gives a command means it for the edited file.
    async fn await_edits(&self) {
        let (sender, read) = oneshot::channel();
        if self.file_reader.get().is_some_and(|reader| reader.send(sender).is_ok()) {
            _ = tokio::time::timeout(EDIT_COUNTS_WITHIN, read).await;
        }
    }

    /// Blocks the calling thread.
    pub fn status(&self) -> Result<Status, Unavailable> {
        let (sender, answer) = std::sync::mpsc::channel();
        self.request(|_, _| Box::new(move |daemon| _ = sender.send(daemon.status())));
        answer.recv_timeout(STATUS_TIMEOUT).map_err(|error| match error {
            RecvTimeoutError::Timeout => Unavailable::Stuck,
            RecvTimeoutError::Disconnected => Unavailable::Stopping,
        })
    }

    /// For the clusters of a namespace, or `only` one of them.
    pub async fn plan_inputs(&self, namespace: String, only: Option<String>) -> Answer<PlanInputs> {
        self.call(move |daemon, _| Ok(daemon.plan_inputs(&namespace, only.as_deref()))).await
    }

    /// Returns whether the order changed anything.
    pub async fn order(&self, cluster: String, order: OrderRequest, by: String) -> Answer<bool> {
        // An order to stop must never wait.
        if matches!(order.order, Order::Resume | Order::Retry | Order::Approve) {
            self.await_edits().await;
        }
        self.call(move |daemon, now| daemon.stage_order(&cluster, order, &by, now)).await
    }

    /// For an order that may be sent twice, as an annotation is until it has been removed.
    pub fn order_once(&self, cluster: String, order: OrderRequest, by: String, id: String) {
        self.request(move |daemon, now| {
            daemon.prepare_order(&cluster, order.order);
            let events = AnnotatedOrder { order, by, id }.events(daemon.state(), &cluster);
            daemon.stage_command(&cluster, events, now);
            Box::new(|_| ())
        });
    }

    pub async fn submit(&self, cluster: String, spec: OperationSpec, by: String) -> Answer<Attendance> {
        self.await_edits().await;
        self.call(move |daemon, now| {
            let (operation, proposals) = submit(daemon.state(), &cluster, spec, &by)?;
            daemon.stage_command(&cluster, proposals, now);
            daemon.attended.push((cluster.clone(), operation.clone()));
            Ok(Attendance { daemon: daemon.handle(), cluster, operation })
        })
        .await
    }

    /// Returns whether the operation could still be withdrawn.
    pub async fn withdraw(&self, cluster: String, operation: String) -> Answer<bool> {
        self.call(move |daemon, now| {
            Ok(daemon.stage_command(&cluster, withdraw(daemon.state(), &cluster, &operation), now))
        })
        .await
    }

    /// Runs `work` inside the loop, and returns its result once all that it staged is on disk.
    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Daemon, Time) -> Result<T, OrderError> + Send + 'static,
    ) -> Answer<T> {
        let (sender, answer) = oneshot::channel();
        self.request(|daemon, now| {
            let result = work(daemon, now);
            Box::new(move |_| _ = sender.send(result))
        });
        answer.await.map_err(|_| Unavailable::Stopping)
    }

    fn request(&self, request: impl FnOnce(&mut Daemon, Time) -> Reply + Send + 'static) {
        self.send(Input::Request(Box::new(request)));
    }
}

/// The outer error means that the daemon did not answer, the inner one that the engine refused.
type Answer<T> = Result<Result<T, OrderError>, Unavailable>;

impl Drop for Attendance {
    fn drop(&mut self) {
        let ended = (self.cluster.clone(), self.operation.clone());
        self.daemon.request(move |daemon, _| {
            if let Some(index) = daemon.attended.iter().position(|attended| *attended == ended) {
                daemon.attended.remove(index);
            }
            daemon.pass.clusters.insert(ended.0);
            Box::new(|_| ())
        });
    }
}
