//! The lab's own account of what was done to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What `truth.json` holds. Nodes go by the names that they started with, even after a rename.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Truth {
    /// The most that were down at one moment. A node is down from when it stops serving until it is Ready.
    pub max_control_planes_down: u32,
    pub max_workers_down: u32,
    /// Whether etcd was ever without quorum.
    pub quorum_lost: bool,
    /// None while etcd has no quorum.
    pub etcd_leader: Option<String>,
    /// How often the real etcd was restored from a snapshot.
    pub etcd_restores: u32,
    pub reboot_order: Vec<String>,
    pub timeline: Vec<Happening>,
    pub nodes: BTreeMap<String, NodeTruth>,
    /// Every start of a container from a provided image, in order.
    pub pod_runs: Vec<PodRun>,
    /// The version in the DaemonSet, if there is one.
    pub kube_proxy: Option<String>,
    /// The version in the Deployment, if there is one.
    pub core_dns: Option<String>,
    /// A sentence for each unsupported version, skew or skipped minor, and each misuse of etcd, that there ever was.
    pub violations: Vec<String>,
    pub storage: StorageTruth,
}

/// What the stand-ins for Longhorn, CloudNativePG and Rook are doing. Nodes go by their present names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StorageTruth {
    /// The nodes on which a Longhorn instance manager runs.
    pub instance_managers: Vec<String>,
    pub longhorn_rebuilding: bool,
    /// The node of the primary.
    pub postgres_primary: Option<String>,
    /// How often the primary moved because its node was cordoned.
    pub postgres_switchovers: u32,
    /// How often it moved because its pod or its node was lost.
    pub postgres_failovers: u32,
    /// Enough mons and OSDs are up for its volumes to work.
    pub ceph_serves: bool,
    /// An OSD is down, or the recovery after that has not ended.
    pub ceph_recovering: bool,
    pub max_osds_down: u32,
    /// The claims, as `namespace/name`, that a pod on a running node needs and cannot use.
    pub stuck_claims: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRun {
    pub namespace: String,
    pub name: String,
    pub node: String,
    /// With `$(VAR)` expanded.
    pub args: Vec<String>,
    /// None while it runs; 137 after SIGKILL, and 128 if it could not start.
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Happening {
    pub node: String,
    /// Such as `install`, `down` or `leave-etcd`, or a component that came up on a new version.
    pub what: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTruth {
    pub address: String,
    /// The version that it runs, or last ran.
    pub talos: String,
    /// The versions that it has booted, from the first. A reboot into the same one adds none.
    pub talos_history: Vec<String>,
    pub kubelet: String,
    /// The version that each Kubernetes component runs, or last ran, by name. kube-proxy is not among them.
    pub components: BTreeMap<String, String>,
    /// It has booted and its kubelet has reported, Ready or not.
    pub up: bool,
    pub cordoned: bool,
    /// The image of every install that began, under the name that it was pulled by.
    pub installs: Vec<String>,
    /// Counted as it goes down. A fallback is part of the reboot that led to it.
    pub reboots: u32,
    /// `default` or `powercycle`, for each reboot.
    pub reboot_modes: Vec<String>,
    /// The words of the kernel command line that it runs, or last ran, with.
    pub kernel_args: Vec<String>,
    pub booted_with_uki: bool,
    /// Why its present boot has not ended, if only a person or another config can end it.
    pub boot_failure: Option<String>,
    /// By name, why a component or etcd does not run with the settings in the config.
    pub component_failures: BTreeMap<String, String>,
    /// By name, how often a component was restarted for new settings, reboots aside.
    pub component_restarts: BTreeMap<String, u32>,
    /// The version of etcd in this boot, on a control plane.
    pub etcd: Option<String>,
    /// The minor of etcd that its data needs, such as `3.6`.
    pub etcd_storage: Option<String>,
    /// The `machined` log has lost lines in this boot.
    pub log_rolled_over: bool,
    /// The ApplyConfiguration calls that it accepted, dry runs aside.
    pub config_applies: u32,
    /// The mode that each resolved to: `no-reboot`, `reboot`, `staged`, `try` or `maintenance`.
    pub apply_modes: Vec<String>,
    pub dry_runs: u32,
    /// Pending reverts that a dry run or a refused config cancelled.
    pub tries_cancelled: u32,
    pub tries_reverted: u32,
    pub reboots_by_apply: u32,
    /// Its active or saved config differs from the one that it booted with in a boot-time setting.
    pub reboot_pending: bool,
    /// What its active config names, which need not be what it runs.
    pub install_image: Option<String>,
    pub schematic: Option<String>,
    pub platform: String,
    pub secure_boot: bool,
    pub boot_id: String,
    /// Every image that it has pulled, once each.
    pub pulls: Vec<String>,
    /// Two installs succeeded in one boot, so the second overwrote the running version.
    pub way_back_lost: bool,
    /// The unfinished pods, DaemonSet and mirror pods aside, that were on it when it last went down.
    pub pods_at_reboot: Vec<String>,
    /// The VolumeAttachments that named it then.
    pub attachments_at_reboot: Vec<String>,
    pub cordoned_at_reboot: bool,
    /// It led etcd when its services last stopped.
    pub leader_at_reboot: bool,
    /// Upgrade calls with `force`, or with `preserve` on a version where that skips the etcd checks too.
    pub forced_upgrades: u32,
    /// The Reset calls that it accepted.
    pub resets: Vec<Reset>,
    pub shutdowns: u32,
    pub rollbacks: u32,
    pub defrags: u32,
    /// etcd lists a voting member for it, alive or not.
    pub etcd_member: bool,
    /// It waits for a config.
    pub maintenance: bool,
    pub powered: bool,
    /// The identity that it has, or last had.
    pub node_id: String,
}

/// What a Reset call asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reset {
    pub graceful: bool,
    pub reboot: bool,
    /// Partition labels, or `ALL` for the whole system disk.
    pub wiped: Vec<String>,
}
