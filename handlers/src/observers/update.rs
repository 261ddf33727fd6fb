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

use crate::renderer::Rendered;

/// A Kubernetes client, and what the observer found out about its cluster.
#[derive(Clone)]
pub(crate) struct Connection {
    pub client: kube::Client,
    pub(super) cluster_id: String,
    /// The node that driftlog's own pod runs on, if that pod is in this cluster.
    pub own_node: Option<String>,
    pub own_volume_is_attached: bool,
}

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
    Rendered(Rendered),
    CleanedUp(DeletionStage),
    KubernetesSeemsStale,
}

/// An observer's or a task's way back to the daemon.
#[derive(Clone)]
pub(crate) struct UpdateSender {
    pub cluster: String,
    /// The sequence number of the log's latest record.
    pub head: Arc<AtomicU64>,
    pub deliver: Arc<dyn Fn(Update) + Send + Sync>,
}

impl UpdateSender {
    pub fn head(&self) -> Seq {
        self.head.load(Ordering::Acquire)
    }

    pub fn send(&self, update: Update) {
        (self.deliver)(update);
    }
}
