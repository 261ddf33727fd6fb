//! One simulated Talos machine.

pub(crate) mod catalog;
pub(crate) mod cmdline;
pub(crate) mod component;
pub(crate) mod config;
mod configs;
pub(crate) mod disk;
pub(crate) mod flags;
pub(crate) mod image;
pub(crate) mod installer;
pub(crate) mod instances;
pub(crate) mod journal;
mod kubernetes_specs;
pub(crate) mod maintenance;
mod obstacles;
pub(crate) mod power;
pub(crate) mod release;
pub(crate) mod reset;
pub(crate) mod resources;
pub(crate) mod sequence;
pub(crate) mod specs;
pub(crate) mod static_pods;
mod trust;
pub(crate) mod vitals;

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
    instances::{Installed, Instance, Rendered},
    journal::Journal,
    maintenance::Maintenance,
    obstacles::Volumes,
    resources::Resources,
    sequence::Sequence,
    trust::Trust,
    vitals::Vitals,
};
use crate::{
    Error, Fault, NodeTruth, Scenario,
    etcd::{self, service::Idle},
    factory::Factory,
    scenario::{NodePlan, Schematic},
    tasks::Life,
};

pub(crate) struct Machine {
    pub plan: NodePlan,
    /// Also the name of its Node.
    pub hostname: String,
    /// Nodes under its former names that still look alive.
    pub abandoned_nodes: Vec<String>,
    pub cluster_id: String,
    pub node_id: String,
    pub system_uuid: uuid::Uuid,
    pub etcd: etcd::Storage,
    /// STATE holds a config. Otherwise `configs` are those that it last had, or was meant to have.
    pub configured: bool,
    /// It has been Ready since STATE was last empty.
    pub in_cluster: bool,
    pub configs: Configs,
    /// The config that the lab made for it.
    pub generated: Arc<Config>,
    pub trust: Trust,
    pub vitals: Vitals,
    pub faults: BTreeSet<Fault>,
    pub disk: Disk,
    pub volumes: Volumes,
    pub schematics: BTreeMap<String, Schematic>,
    pub factory: Option<Factory>,
    /// A component exits as soon as it starts from one of these.
    pub crashing_images: BTreeSet<String>,
    pub log_bytes: usize,
    /// It went down by kexec, so the next boot skips the firmware and the boot loader.
    pub kexecs: bool,
    /// The components of its role.
    pub installed: BTreeMap<Component, Installed>,

    pub powered: bool,
    /// It stays off until somebody switches it on.
    pub switched_off: bool,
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
    /// It began without a config, and runs none yet.
    pub unconfigured: bool,
    pub maintenance: Option<Maintenance>,
    pub etcd_idle: Idle,
    /// How many EtcdDefragment calls block its member.
    pub defragmenting: u32,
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
    pub by_kexec: bool,
    pub etcd: etcd::Program,
    /// What Talos has made of the config, which the components follow some time later.
    pub rendered: BTreeMap<Component, Rendered>,
    pub instances: BTreeMap<Component, Instance>,
    /// The instances as Talos last read them from the kubelet.
    pub reported: BTreeMap<Component, Instance>,
    /// Its static pods have been mirrored at least once.
    pub mirrored: bool,
    /// Replaced only when they change.
    pub manifests: Arc<Manifests>,
    pub manifests_tried: bool,
    pub journal: Journal,
    pub resources: Resources,
}

impl Boot {
    fn of(disk: &Disk, config: &Config, log_bytes: usize) -> Self {
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            system: disk.default.clone(),
            slot: disk.default_label(),
            stage: Stage::Booting,
            sequence: None,
            unconfigured: false,
            maintenance: None,
            etcd_idle: Idle::Preparing,
            defragmenting: 0,
            services_run: false,
            node_ready: false,
            fallback_key: disk.fallback_armed.then(|| disk.other_label()),
            lifecycle_busy: false,
            finished_installs: 0,
            applying: Weak::new(),
            rebooting_for_config: false,
            pending_revert: None,
            by_kexec: false,
            etcd: etcd::Program::of(config, &disk.default.version),
            rendered: BTreeMap::new(),
            instances: BTreeMap::new(),
            reported: BTreeMap::new(),
            mirrored: false,
            manifests: Arc::default(),
            manifests_tried: false,
            journal: Journal::holding(log_bytes),
            resources: Resources::default(),
        }
    }
}

impl Machine {
    /// A machine that is off.
    pub fn new(plan: &NodePlan, cluster: &ClusterIdentity, scenario: &Scenario) -> Result<Self, Error> {
        let config = Arc::new(Config::generate(plan, cluster, scenario)?);
        let installed =
            instances::preinstalled(&config, plan.control_plane, &plan.talos, &scenario.kubernetes);
        let system = cmdline::first_system(plan, &config, scenario);
        let configured = !plan.maintenance;
        let disk = if configured { Disk::holding(system) } else { Disk::blank(system) };
        let record = NodeTruth { address: plan.address.to_string(), ..NodeTruth::default() };
        let mut machine = Self {
            plan: plan.clone(),
            hostname: config.hostname().unwrap_or_else(|| plan.name.clone()),
            abandoned_nodes: Vec::new(),
            cluster_id: cluster.id.clone(),
            node_id: String::new(),
            system_uuid: uuid::Uuid::new_v4(),
            etcd: etcd::Storage {
                data: (plan.control_plane && configured).then(etcd::Data::fresh),
                upload: None,
            },
            configured,
            in_cluster: configured,
            configs: Configs::all(config.clone()),
            boot: Boot::of(&disk, &config, scenario.log_bytes),
            generated: config,
            trust: Trust::default(),
            vitals: Vitals::default(),
            faults: plan.faults.iter().copied().collect(),
            volumes: Volumes::default(),
            schematics: scenario.schematics.clone(),
            factory: scenario.running_factory.clone(),
            crashing_images: scenario.crashing_images.clone(),
            log_bytes: scenario.log_bytes,
            kexecs: false,
            disk,
            installed,
            powered: false,
            switched_off: false,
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
        machine.renew_identity();
        machine.record_boot();
        if configured {
            machine.follow_authorities();
            machine.record_configs();
            machine.record_components();
        }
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
        self.etcd_id().is_some()
            && self.boot.services_run
            && !self.isolated
            && !self.has(Fault::EtcdDown)
            && self.etcd_refusal().is_none()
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
        if self.configured {
            self.record.node_id.clone_from(&self.node_id);
        }
        self.record.boot_id.clone_from(&self.boot.id);
        self.record.kernel_args = self.cmdline();
        self.record.booted_with_uki = self.plan.boots_uki;
    }
}
