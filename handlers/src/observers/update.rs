//! What observers and tasks send to the daemon.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use driftlog_engine::{
    decide::{
        AccessReading, GateReading, KubernetesReading, Machine, Outage, Report, Sample, SuppliedConfig,
        TalosReading,
    },
    log::DeletionStage,
    model::Seq,
    spec::ConfigInput,
};
use tokio::sync::mpsc;

use super::kubernetes::Connection;
use crate::daemon::Input;

#[allow(clippy::large_enum_variant, reason = "it only passes through a channel")]
pub(crate) enum Update {
    Talos(Result<TalosReading, Outage>),
    Machine(String, Box<Sample<Machine>>),
    Kubernetes(Box<Sample<KubernetesReading>>, Option<Connection>),
    /// From the task that was started under this number.
    Report(u64, Report),
    Gates(GateReading),
    Access(AccessReading),
    Offer(ConfigInput, SuppliedConfig),
    CleanedUp(DeletionStage),
    KubernetesSeemsStale,
}

/// An observer's or a task's way back to the daemon.
#[derive(Clone)]
pub(crate) struct UpdateSender {
    pub cluster: String,
    /// Tells this link from an earlier one for the same cluster.
    pub link: u64,
    pub head: Arc<AtomicU64>,
    pub inbox: mpsc::UnboundedSender<Input>,
}

impl UpdateSender {
    pub fn head(&self) -> Seq {
        self.head.load(Ordering::Acquire)
    }

    pub fn send(&self, update: Update) {
        _ = self.inbox.send(Input::Update { cluster: self.cluster.clone(), link: self.link, update });
    }
}
