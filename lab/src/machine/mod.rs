//! One simulated Talos machine.

pub(crate) mod catalog;
pub(crate) mod component;
pub(crate) mod config;
mod configs;
pub(crate) mod disk;
pub(crate) mod image;
pub(crate) mod installer;
pub(crate) mod instances;
pub(crate) mod journal;
mod kubernetes_specs;
pub(crate) mod power;
pub(crate) mod release;
pub(crate) mod resources;
pub(crate) mod sequence;
pub(crate) mod specs;
pub(crate) mod static_pods;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

pub(crate) use driftlog_proto::machine::machine_status_event::MachineStage as Stage;
use driftlog_proto::talos::resource::definitions::cluster::MemberSpec;
use semver::Version;

use self::{
    component::Component,
    config::{ClusterIdentity, Config, Manifests},
    configs::Configs,
    disk::{Disk, System},
    instances::{Installed, Instance},
    journal::Journal,
    resources::Resources,
    sequence::Sequence,
};
use crate::{Error, Fault, NodeTruth, Scenario, scenario::NodePlan, tasks::Life};

pub(crate) struct Machine {
    pub plan: NodePlan,
    /// Also the name of its Node.
    pub hostname: String,
    /// Nodes under its former names that still look alive.
    pub abandoned_nodes: Vec<String>,
    pub cluster_id: String,
    pub node_id: String,
    pub etcd_id: u64,
    pub configs: Configs,
    pub faults: BTreeSet<Fault>,
    pub disk: Disk,
    /// The components of its role.
    pub installed: BTreeMap<Component, Installed>,

    pub powered: bool,
    /// Ends whenever the power goes on or off.
    pub life: Life,
    /// It runs, but its config has taken it off the network.
    pub isolated: bool,
    /// What connections last for: it ends with `life`, and whenever `isolated` changes.
    pub link: Life,
    /// The fault that keeps it from booting.
    pub held_down_by: Option<Fault>,
    /// The current boot, or while it is off the last one.
    pub boot: Boot,
    pub leads_etcd: bool,

    /// What discovery knows of it, which outlasts a reboot.
    pub member: Option<MemberSpec>,
    pub membership_changed: bool,
    /// Its Node has existed.
    pub registered: bool,
    /// The newest resourceVersion seen of its Node.
    pub node_revision: u64,

    pub record: NodeTruth,
    pub counts_as_down: bool,
    /// Not yet on the timeline.
    pub happenings: Vec<&'static str>,
    /// Not yet in the account.
    pub violations: Vec<String>,
}

/// What a reboot wipes.
pub(crate) struct Boot {
    pub id: String,
    pub system: System,
    /// The label of the slot that it started from.
    pub slot: &'static str,
    pub stage: Stage,
    pub sequence: Option<(Sequence, Life)>,
    /// Whether etcd and the kubelet run. apid starts before them and stops after them.
    pub services_run: bool,
    /// Its Node is Ready, under this boot's id.
    pub node_ready: bool,
    /// The slot that META key 0x06 names, as machined last read it.
    pub fallback_key: Option<&'static str>,
    pub lifecycle_busy: bool,
    pub finished_installs: u32,
    /// Alive while an ApplyConfiguration call is.
    pub applying: Weak<()>,
    pub rebooting_for_config: bool,
    /// The timer of a config that is being tried.
    pub pending_revert: Option<Life>,
    pub instances: BTreeMap<Component, Instance>,
    /// Its static pods have been mirrored at least once.
    pub mirrored: bool,
    /// Replaced only when they change.
    pub manifests: Arc<Manifests>,
    pub manifests_tried: bool,
    pub journal: Journal,
    pub resources: Resources,
}

impl Boot {
    fn of(disk: &Disk) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            system: disk.default.clone(),
            slot: disk.default_label(),
            stage: Stage::Booting,
            sequence: None,
            services_run: false,
            node_ready: false,
            fallback_key: disk.fallback_armed.then(|| disk.other_label()),
            lifecycle_busy: false,
            finished_installs: 0,
            applying: Weak::new(),
            rebooting_for_config: false,
            pending_revert: None,
            instances: BTreeMap::new(),
            mirrored: false,
            manifests: Arc::default(),
            manifests_tried: false,
            journal: Journal::default(),
            resources: Resources::default(),
        }
    }
}

impl Machine {
    /// A machine that is installed, and switched off.
    pub fn new(plan: &NodePlan, cluster: &ClusterIdentity, scenario: &Scenario) -> Result<Self, Error> {
        let config = Config::generate(plan, cluster, scenario)?;
        let installed =
            instances::preinstalled(&config, plan.control_plane, &plan.talos, &scenario.kubernetes);
        let disk = Disk::holding(System {
            version: plan.talos.clone(),
            flavour: plan.flavour.clone(),
            broken: false,
        });
        let record = NodeTruth { address: plan.address.to_string(), ..NodeTruth::default() };
        let mut machine = Self {
            plan: plan.clone(),
            hostname: config.hostname().unwrap_or_else(|| plan.name.clone()),
            abandoned_nodes: Vec::new(),
            cluster_id: cluster.id.clone(),
            node_id: std::iter::repeat_with(fastrand::alphanumeric).take(43).collect(),
            etcd_id: fastrand::u64(1..),
            configs: Configs::all(Arc::new(config)),
            faults: plan.faults.iter().copied().collect(),
            boot: Boot::of(&disk),
            disk,
            installed,
            powered: false,
            life: Life::default(),
            isolated: false,
            link: Life::default(),
            held_down_by: None,
            leads_etcd: false,
            member: None,
            membership_changed: false,
            registered: false,
            node_revision: 0,
            record,
            counts_as_down: true,
            happenings: Vec::new(),
            violations: Vec::new(),
        };
        machine.record_boot();
        machine.record_configs();
        machine.record_components();
        Ok(machine)
    }

    pub fn version(&self) -> &Version {
        &self.boot.system.version
    }

    pub fn operating_system(&self) -> String {
        format!("Talos (v{})", self.version())
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Uses up a fault that strikes only once.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        self.faults.remove(&fault)
    }

    pub fn etcd_runs(&self) -> bool {
        self.plan.control_plane && self.boot.services_run && !self.isolated && !self.has(Fault::EtcdDown)
    }

    fn record_boot(&mut self) {
        let System { version, flavour, .. } = &self.boot.system;
        self.record.talos = format!("v{version}");
        if self.record.talos_history.last() != Some(&self.record.talos) {
            self.record.talos_history.push(self.record.talos.clone());
        }
        self.record.schematic.clone_from(&flavour.schematic);
        self.record.platform.clone_from(&flavour.platform);
        self.record.secure_boot = flavour.secure_boot;
        self.record.boot_id.clone_from(&self.boot.id);
    }
}
