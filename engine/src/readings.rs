//! The latest look at a cluster. Readings are not stored: a restarted daemon looks again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    Build, Comparison, Concern, ConfigInput, DeclaredConfig, DeletionStage, KubernetesAction, LiveConfig,
    LogMark, NodeId, Offer, Report, Role, Seq, StepId, Time, Version,
    config::Component,
    gate::{Closed, Gate},
};

#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// Who this daemon is in the cluster's Lease.
    pub holder: String,
    /// The Kubernetes Node that this daemon runs on, if that is in this cluster.
    pub own_node: Option<String>,
    pub talos: Option<Result<TalosReading, Outage>>,
    /// By the address that was asked.
    pub machines: BTreeMap<String, Sample<Machine>>,
    pub kubernetes: Option<Sample<KubernetesReading>>,
    /// `None` if the cluster declares none.
    pub declared_config: Option<Result<Arc<DeclaredConfig>, String>>,
    /// Who last wrote it.
    pub config_author: String,
    /// By address. [`Readings::compare_configs`] keeps them current.
    pub comparisons: BTreeMap<String, Comparison>,
    /// What operations bring in place of the declared config.
    pub offers: BTreeMap<ConfigInput, Offer>,
    pub access: Option<AccessReading>,
    /// An attempt that began after this record has had one task, in this process, and no other.
    pub unbroken_since: Seq,
    /// This daemon runs for the sake of one command, and begins nothing of its own accord.
    pub commands_only: bool,
    /// The files have been edited, and that does not count yet.
    pub edit_pending: bool,
    /// The operations whose command is still running and following them.
    pub attended: BTreeSet<String>,
    /// What the host found in its own input.
    pub warnings: Vec<crate::Warning>,
    pub gates: Option<GateReading>,
    /// `None` where the cluster has no status to be anchored in.
    pub status_anchor: Option<StatusAnchor>,
    /// What running tasks last said, and when.
    pub reports: BTreeMap<StepId, (Time, Report)>,
    /// Why a task that has no step to report on keeps failing.
    pub errors: BTreeMap<KubernetesAction, String>,
    /// The stage of a deletion whose clean-up task has finished.
    pub cleaned_up: Option<DeletionStage>,
}

impl Readings {
    /// Takes a look at Kubernetes. The Lease counts as renewed no later than when this version of it was first
    /// seen, so that a holder whose clock is ahead cannot keep it for longer than any other.
    pub fn set_kubernetes(&mut self, mut sample: Sample<KubernetesReading>, now: Time) {
        let known = self.kubernetes.as_ref().and_then(|known| known.result.as_ref().ok()?.lease.as_ref());
        if let Some(lease) = sample.result.as_mut().ok().and_then(|reading| reading.lease.as_mut()) {
            let same = known.filter(|known| known.resource_version == lease.resource_version);
            lease.renewed = same.map_or(lease.renewed, |same| same.renewed).min(now);
        }
        self.kubernetes = Some(sample);
    }

    /// Call when the clock has been set back to `now`, so that nothing seems to be from the future.
    pub fn set_clock_back(&mut self, now: Time) {
        let samples = self.machines.values_mut().map(|sample| &mut sample.at);
        let times = samples.chain(self.kubernetes.as_mut().map(|sample| &mut sample.at));
        times.chain(self.reports.values_mut().map(|(at, _)| at)).for_each(|time| *time = now.min(*time));
    }
}

#[derive(Clone, Debug)]
pub struct Sample<T> {
    /// The log's head when the look began: it saw the effects of everything up to there.
    pub after: Seq,
    pub at: Time,
    pub result: Result<T, Outage>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// Missing, expired or refused. It says nothing about the machines.
    #[error("{0}")]
    Credentials(String),
    /// No endpoint answered.
    #[error("{0}")]
    Endpoint(String),
    /// An endpoint answered, but the node did not.
    #[error("{0}")]
    Node(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TalosReading {
    pub cluster_id: String,
    pub cluster_name: String,
    /// Empty where discovery is off.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub name: String,
    pub address: String,
    pub is_control_plane: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub id: NodeId,
    pub cluster_id: String,
    pub name: String,
    pub role: Role,
    pub build: Build,
    pub boot_id: String,
    pub install_image: Option<String>,
    pub has_extensions: bool,
    pub config: Result<Arc<LiveConfig>, String>,
    pub stage: Stage,
    /// Talos's own verdict. It means something only in the stage `Running`.
    pub ready: bool,
    pub unmet: Vec<String>,
    /// Control planes only.
    pub etcd: Option<Result<Etcd, String>>,
    /// Control planes only: the state of the service, which is `Preparing` while it waits for data.
    pub etcd_service: String,
    pub vitals: Option<Vitals>,
    /// Read only for a node in flight.
    pub log_mark: Option<LogMark>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vitals {
    pub memory_percent: Option<u8>,
    pub disk_percent: Option<u8>,
    pub failing_services: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessReading {
    pub after: Seq,
    /// From when until when each client certificate is valid.
    pub certificates: BTreeMap<crate::spec::Credential, (Time, Time)>,
    pub silent_endpoints: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Booting,
    Running,
    /// Upgrading, rebooting, resetting or shutting down.
    Leaving,
}

/// A healthy member's view of etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Etcd {
    pub member: u64,
    pub leader: u64,
    pub members: Vec<EtcdMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EtcdMember {
    pub id: u64,
    pub name: String,
    pub learner: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KubernetesReading {
    /// The uid of the namespace kube-system.
    pub cluster_id: String,
    pub nodes: BTreeMap<String, KubernetesNode>,
    /// The Nodes that run another operating system.
    pub foreign_nodes: BTreeSet<String>,
    /// The pods of the control plane and of kube-proxy, by node.
    pub components: BTreeMap<String, BTreeMap<Component, ComponentPod>>,
    /// The DaemonSet kube-proxy is gone or is Helm's, so no upgrade moves what runs under that name.
    pub proxy_stays: bool,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesNode {
    pub address: Option<String>,
    pub role: Role,
    pub labels: BTreeMap<String, String>,
    pub ready: bool,
    /// What its conditions say that it is short of.
    pub pressures: Vec<Concern>,
    /// Ready outlives a reboot for a while. This tells which boot it is about.
    pub boot_id: String,
    pub kubelet: Option<Version>,
    pub cordoned: bool,
    /// The Node carries driftlog's note that the cordon is its own.
    pub cordon_is_ours: bool,
    /// The note is out of date: someone lifted that cordon, and has set another.
    pub recordoned: bool,
    pub fell_back_from: Vec<Version>,
    /// The Talos version that a driftlog last installed, and on which machine.
    pub installed: Option<(NodeId, Version)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub resource_version: String,
    pub holder: Option<String>,
    pub renewed: Time,
    /// In flight under the holder.
    pub nodes: Vec<String>,
    pub anchor: Option<Anchor>,
    pub past: Vec<crate::PastOperation>,
    /// The anchor is of this log, but this log does not have that record.
    pub log_is_behind: bool,
}

/// A log's head, as kept outside that log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Anchor {
    /// The log's id.
    pub log_id: String,
    /// The sequence number of its newest record.
    pub seq: Seq,
    /// That record's SHA-256.
    pub hash: String,
}

/// The anchor in a TalosCluster's status.
#[derive(Clone, Debug)]
pub struct StatusAnchor {
    pub anchor: Option<Anchor>,
    pub log_is_behind: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComponentPod {
    pub version: Version,
    pub ready: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateWatch {
    pub gates: Vec<Gate>,
    /// Evidence from before this does not count.
    pub last_disruption: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct GateReading {
    pub of: GateWatch,
    pub after: Seq,
    pub at: Time,
    /// For each gate, since when it has been seen open without a break.
    pub verdicts: Vec<Result<Time, Closed>>,
}
