//! A model machine: two boot slots, its configs, its Node and its Kubernetes components.

use std::collections::BTreeMap;

use crate::prelude::*;

use super::{
    care::Life,
    configs::{self, Configs},
};

const INSTALL_TICKS: u64 = 3;

/// How long a node must have been down by itself before driftlog is blamed for not noticing.
pub const NOTICE_TICKS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Fallback,
    NeverReturns,
    PullFails,
    InstallFails,
    InstallFailsOnce,
    ReplyLost,
    SlowBoot,
    NotReady,
    EtcdDown,
    Unreachable,
    BudgetBlocks,
    LogLost,
    /// A network change takes it off the network.
    CutOff,
    UnownedPod,
    /// No static pod comes up on a new version.
    NewPodCrashes,
}

impl Fault {
    pub const ALL: [Self; 14] = [
        Self::Fallback,
        Self::NeverReturns,
        Self::PullFails,
        Self::InstallFails,
        Self::InstallFailsOnce,
        Self::ReplyLost,
        Self::SlowBoot,
        Self::NotReady,
        Self::EtcdDown,
        Self::Unreachable,
        Self::BudgetBlocks,
        Self::LogLost,
        Self::CutOff,
        Self::UnownedPod,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    Running,
    Leaving { until: u64 },
    Off { until: u64 },
    Booting { until: u64 },
}

pub struct Node {
    pub name: String,
    pub role: Role,
    pub build: Build,
    pub power: Power,
    pub boot: u32,
    /// What the next boot will run.
    pub installed: Option<Build>,
    is_installed_by_hand: bool,
    pub installer: Option<(u64, String)>,
    pub log: String,
    pub faults: Vec<Fault>,
    pub registered: KubernetesNode,
    pub cordoned_by_person: bool,
    pub drained: bool,
    pub pulled: Vec<String>,
    pub installs: u32,
    pub reboots: u32,
    /// Versions that it fell back from, until a person says to try again.
    pub barred: Vec<Version>,
    /// From the call that takes it down until it is ready again.
    pub taken_down: bool,
    pub unwell_ticks: u64,
    pub well_ticks: u64,
    /// Since a person last did something to it.
    pub unmeddled_ticks: u64,
    /// What is in the other boot slot.
    pub previous: Option<Build>,
    pub configs: Configs,
    pub install_image: String,
    pub kernel: std::sync::Arc<driftlog_engine::talos::KernelCmdline>,
    /// The config that driftlog has kept on its disk for putting back.
    pub kept_config: Option<std::sync::Arc<config::Config>>,
    /// The static pods and kube-proxy. A cluster that needs no more than a Talos upgrade has none.
    pub pods: BTreeMap<Component, ComponentPod>,
    /// The config that its components run on, and the ticks until those that restarted are ready.
    followed: (String, u8),
    pub life: Life,
}

impl Node {
    pub fn new(name: String, role: Role, talos: &str, schematic: Option<String>) -> Self {
        let registered = KubernetesNode {
            address: Some(format!("{name}.address")),
            role,
            labels: BTreeMap::new(),
            ready: true,
            pressures: Vec::new(),
            boot_id: format!("{name}-0"),
            kubelet: "1.33.1".parse().ok(),
            is_tainted: false,
            cordoned: false,
            cordon_is_ours: false,
            recordoned: false,
            fell_back_from: Vec::new(),
            installed: None,
        };
        Self {
            build: Build {
                talos: talos.parse().unwrap(),
                schematic,
                platform: "metal".into(),
                secure_boot: false,
            },
            power: Power::Running,
            boot: 0,
            installed: None,
            is_installed_by_hand: false,
            installer: None,
            log: "boot\n".into(),
            faults: Vec::new(),
            cordoned_by_person: false,
            drained: false,
            pulled: Vec::new(),
            installs: 0,
            reboots: 0,
            barred: Vec::new(),
            taken_down: false,
            unwell_ticks: 0,
            well_ticks: 0,
            unmeddled_ticks: NOTICE_TICKS + 1,
            previous: None,
            install_image: "ghcr.io/siderolabs/installer:v1.11.0".into(),
            configs: Configs::plain(role, &talos.parse().unwrap()),
            kernel: Default::default(),
            kept_config: None,
            pods: BTreeMap::new(),
            followed: Default::default(),
            life: Default::default(),
            name,
            role,
            registered,
        }
    }

    pub fn boot_id(&self) -> String {
        format!("{}-{}", self.name, self.boot)
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn take(&mut self, fault: Fault) -> bool {
        let had = self.has(fault);
        self.faults.retain(|other| *other != fault);
        had
    }

    pub fn answers(&self) -> bool {
        !matches!(self.power, Power::Off { .. })
            && !self.has(Fault::Unreachable)
            && !self.life.is_outside
            && !self.is_cut_off()
    }

    fn is_cut_off(&self) -> bool {
        self.has(Fault::CutOff)
            && self.configs.try_ends.is_some()
            && configs::has(&self.configs.live.active, "nameservers")
    }

    /// driftlog cannot be blamed for what it has had no time to see.
    pub fn was_just_meddled_with(&self) -> bool {
        self.unmeddled_ticks <= NOTICE_TICKS
    }

    pub fn is_drained(&self) -> bool {
        (self.registered.cordoned && self.drained) || self.was_just_meddled_with()
    }

    pub fn run_pods(&mut self, components: &[Component]) {
        let pod = ComponentPod { version: "1.33.1".parse().unwrap(), ready: true };
        self.pods.extend(components.iter().map(|component| (*component, pod.clone())));
    }

    /// Whether any version moved.
    fn follow_config(&mut self) -> bool {
        let live = &self.configs.live;
        if self.followed.0 == live.active_hash {
            self.followed.1 = self.followed.1.saturating_sub(1);
            let crashes = |pod: &ComponentPod| {
                self.faults.contains(&Fault::NewPodCrashes) && pod.version.to_string() != "v1.33.1"
            };
            self.pods.values_mut().for_each(|pod| pod.ready |= self.followed.1 == 0 && !crashes(pod));
            return false;
        }
        self.followed = (live.active_hash.clone(), 3);
        let set = |component| live.active.image(component).and_then(version_of);
        let mut moved = false;
        for (component, pod) in self.pods.iter_mut().filter(|(of, _)| **of != Component::Proxy) {
            if let Some(version) = set(*component).filter(|version| *version != pod.version) {
                assert!(
                    version > pod.version || !pod.ready,
                    "a working {component} on {} is downgraded",
                    self.name
                );
                (*pod, moved) = (ComponentPod { version, ready: false }, true);
            }
        }
        let kubelet = set(Component::Kubelet);
        assert!(
            kubelet >= self.registered.kubelet || !self.registered.ready,
            "the kubelet of {} is downgraded",
            self.name
        );
        moved | (std::mem::replace(&mut self.registered.kubelet, kubelet) != self.registered.kubelet)
    }

    pub fn serves(&self) -> bool {
        self.answers() && self.power == Power::Running && !self.life.is_empty
    }

    pub fn is_ready(&self) -> bool {
        let is_ill = self.has(Fault::EtcdDown) || (self.has(Fault::NotReady) && self.reboots > 0);
        self.serves() && !self.life.has_left && !is_ill
    }

    /// As a person's `talosctl rollback` or `upgrade` would.
    pub fn boot_into(&mut self, talos: &str, tick: u64) {
        self.is_installed_by_hand = true;
        self.installed = Some(Build { talos: talos.parse().unwrap(), ..self.build.clone() });
        self.power = Power::Leaving { until: tick + 1 };
    }

    /// It registers a Node, if there is none.
    pub fn start_kubelet(&mut self) {
        if self.life.is_deleted && !self.life.is_outside && !self.life.has_left {
            let Self { registered, .. } = Self::new(self.name.clone(), self.role, "1.13.2", None);
            self.registered = KubernetesNode {
                address: self.registered.address.take(),
                kubelet: self.registered.kubelet.take(),
                ready: false,
                ..registered
            };
            (self.life.is_deleted, self.cordoned_by_person, self.drained) = (false, false, false);
            // The note of a fallback went with the old Node.
            self.barred.clear();
        }
    }

    pub fn begin_install(&mut self, image: &str, tick: u64) {
        assert!(
            self.installed.is_none(),
            "{}: a second install in one boot destroys the way back",
            self.name
        );
        // After a person's uncordon only the reboot must wait for a new drain.
        assert!(
            self.is_drained() || self.unmeddled_ticks < tick,
            "{} is installed without a drain",
            self.name
        );
        self.is_installed_by_hand = false;
        let is_pinned = |of: &Component| *of == Component::Proxy || self.configs.saved.image(*of).is_some();
        assert!(
            self.pods.keys().all(is_pinned) || self.was_just_meddled_with(),
            "{}'s components move with its Talos",
            self.name
        );
        let build = self.build_of(image);
        assert!(build.talos >= self.build.talos, "{} is downgraded", self.name);
        assert!(!self.barred.contains(&build.talos), "{} gets a version that it fell back from", self.name);
        assert_eq!(build.schematic, self.build.schematic, "{} loses its schematic", self.name);
        self.installs += 1;
        self.installer = Some((tick + INSTALL_TICKS, image.to_owned()));
        self.log += &format!("starting upgrade: installer_image={image}, disk=sda\n");
    }

    fn build_of(&self, image: &str) -> Build {
        let (repository, tag) = image.rsplit_once(':').unwrap();
        let schematic = repository.rsplit('/').next().filter(|last| last.len() == 64).map(str::to_owned);
        Build { talos: tag.parse().unwrap(), schematic, ..self.build.clone() }
    }

    /// Whether the version of a component moved.
    pub fn advance(&mut self, tick: u64) -> bool {
        self.configs.advance(tick);
        if let Some((_, image)) = self.installer.take_if(|(until, _)| tick >= *until) {
            let failed = self.take(Fault::InstallFailsOnce) || self.has(Fault::InstallFails);
            self.log += if failed {
                "upgrade failed: exit_code=1\n"
            } else {
                "upgrade completed successfully: exit_code=0\n"
            };
            if self.take(Fault::LogLost) {
                self.log = format!("rotated at {tick}\n");
            }
            match failed {
                false => self.installed = Some(self.build_of(&image)),
                // The old API reboots all the same, which looks just like a fallback.
                true if self.power != Power::Running => self.barred.push(self.build_of(&image).talos),
                true => {}
            }
        }
        self.power = match self.power {
            Power::Leaving { until } if tick >= until && self.installer.is_none() => {
                self.reboots += 1;
                Power::Off { until: tick + if self.has(Fault::SlowBoot) { 20 } else { 4 } }
            }
            Power::Off { until } if tick >= until && !self.has(Fault::NeverReturns) => {
                self.life.boot();
                self.start_kubelet();
                match self.installed.take() {
                    Some(build) if self.has(Fault::Fallback) && !self.is_installed_by_hand => {
                        self.barred.push(build.talos)
                    }
                    Some(build) => self.previous = Some(std::mem::replace(&mut self.build, build)),
                    None => {}
                }
                self.configs.boot(&self.build.talos);
                (self.boot, self.log) = (self.boot + 1, "boot\n".into());
                Power::Booting { until: tick + 1 }
            }
            Power::Booting { until } if tick >= until => Power::Running,
            unchanged => unchanged,
        };
        self.unwell_ticks = if self.is_ready() { 0 } else { self.unwell_ticks + 1 };
        self.well_ticks = if self.is_ready() { self.well_ticks + 1 } else { 0 };
        self.unmeddled_ticks += 1;
        self.taken_down &= !self.is_ready();
        // Like a real Node, it stays Ready for a while after its machine has gone.
        if self.serves() {
            (self.registered.boot_id, self.registered.ready) =
                (self.boot_id(), !(self.has(Fault::NotReady) && self.reboots > 0));
        } else if self.unwell_ticks > 40 {
            self.registered.ready = false;
        }
        self.serves() && self.follow_config()
    }
}
