//! What one look at Talos or Kubernetes returns.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    config::{Change, Config, ConfigError},
    log::{Anchor, PastOperation},
    model::{Build, Cause, Component, Concern, NodeId, Role, Seq, Time, Version},
    spec::{
        Credential,
        gate::{Closed, Gate},
    },
    talos::{KernelCmdline, LogMark},
};

#[derive(Clone, Debug)]
pub struct Sample<T> {
    /// The log's newest record when the reading began. The reading shows the effects of all records up to it.
    pub after: Seq,
    pub at: Time,
    pub result: Result<T, Outage>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Outage {
    /// The credentials are missing, expired or refused. The machines may be healthy.
    #[error("{0}")]
    Credentials(#[source] Cause),
    /// No endpoint answered.
    #[error("{0}")]
    Endpoint(#[source] Cause),
    /// An endpoint answered, but the node did not.
    #[error("{0}")]
    Node(#[source] Cause),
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
    pub factory: Option<String>,
    pub kernel: Arc<KernelCmdline>,
    /// Its kubelet registers no Node.
    pub is_unregistered: bool,
    pub config: Result<Arc<LiveConfig>, ConfigError>,
    pub stage: MachineStage,
    /// Whether Talos reports the machine as ready. It is meaningful only in the stage `Running`.
    pub ready: bool,
    pub unmet: Vec<String>,
    /// Control planes only.
    pub etcd: Option<Result<Etcd, Cause>>,
    /// Control planes only: the state of the service, which is `Preparing` while it waits for data.
    pub etcd_service: String,
    pub vitals: Option<Vitals>,
    /// Read only for a node in flight.
    pub log_mark: Option<LogMark>,
}

impl Machine {
    pub(crate) fn healthy_etcd(&self) -> Option<&Etcd> {
        self.etcd.as_ref()?.as_ref().ok()
    }

    /// Whether its etcd has no data, and waits to join a cluster or to be given a snapshot.
    pub(crate) fn etcd_awaits_data(&self) -> bool {
        self.etcd_service == "Preparing"
    }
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
    pub certificates: BTreeMap<Credential, (Time, Time)>,
    pub silent_endpoints: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineStage {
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
    /// The oldest etcd that can read its data. etcd reports that from 3.6.
    pub storage_version: Option<Version>,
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
    /// The Nodes that run another operating system, each with its kubelet's version.
    pub foreign_nodes: BTreeMap<String, Option<Version>>,
    /// The pods of the control plane and of kube-proxy, by node.
    pub components: BTreeMap<String, BTreeMap<Component, ComponentPod>>,
    /// The kube-proxy DaemonSet is gone or belongs to Helm, so an upgrade does not change it.
    pub proxy_stays: bool,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesNode {
    pub address: Option<String>,
    pub role: Role,
    pub labels: BTreeMap<String, String>,
    pub ready: bool,
    /// The resources that the Node's pressure conditions report as short.
    pub pressures: Vec<Concern>,
    /// A Node stays Ready for a while after a reboot. The boot id tells which boot its status is about.
    pub boot_id: String,
    pub kubelet: Option<Version>,
    /// It has a lasting taint that keeps ordinary pods off.
    pub is_tainted: bool,
    pub cordoned: bool,
    /// The Node has the annotation that says that driftlog cordoned it.
    pub cordon_is_ours: bool,
    /// Someone uncordoned the Node and cordoned it again, so driftlog's annotation is out of date.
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
    /// The nodes that the holder has in flight.
    pub nodes: Vec<String>,
    pub anchor: Option<Anchor>,
    pub past: Vec<PastOperation>,
    /// The Lease names a record of this log that this copy of the log does not have.
    pub log_is_behind: bool,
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
    /// A gate counts as open only on evidence from after this time.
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

/// A node's config as Talos shows it.
#[derive(Debug, PartialEq, Eq)]
pub struct LiveConfig {
    pub active: Arc<Config>,
    pub active_hash: String,
    /// What the next boot will use. Talos shows it from 1.10, and only once something is saved in this boot.
    pub saved_hash: Option<String>,
    pub saved_is_newer: bool,
    /// How often the active config has been replaced in this boot.
    pub replacements: u64,
    /// Boot-time settings that have changed since the first look in this boot.
    pub boot_changes: Vec<String>,
    /// The hash of the config that was seen before this one, and what changed from it.
    pub replaced: Option<(String, Vec<Change>)>,
    /// What the next boot will change, if a config is staged.
    pub staged: Vec<Change>,
}
