//! The configs that a machine holds, and what follows from them.

use std::{net::Ipv4Addr, sync::Arc};

use super::{Machine, component::Component, config::Config, flags, specs};
use crate::{Error, etcd::Program};

pub(crate) struct Configs {
    pub active: Arc<Config>,
    /// The one that the next boot starts with.
    pub saved: Arc<Config>,
    /// The one that this boot started with, whose boot-time settings are in effect.
    pub booted: Arc<Config>,
}

impl Configs {
    pub fn all(config: Arc<Config>) -> Self {
        Self { active: config.clone(), saved: config.clone(), booted: config }
    }
}

impl Machine {
    pub fn save(&mut self, config: Arc<Config>) {
        self.configs.saved = config;
        self.publish_saved_config();
        self.record_configs();
    }

    pub fn activate(&mut self, config: Arc<Config>) {
        let hostname = config.hostname();
        if hostname != self.configs.active.hostname() {
            self.rename(hostname.unwrap_or_else(|| self.plan.name.clone()));
        }
        self.set_isolated(config.isolates(self.plan.address, !self.plan.static_network));
        let renders =
            flags::reserved(Component::Proxy, config.settings(Component::Proxy), self.version()).is_none();
        let manifests = (self.plan.control_plane && renders).then(|| config.manifests(self.version()));
        if let Some(manifests) = manifests.filter(|manifests| *manifests != *self.boot.manifests) {
            self.boot.manifests = Arc::new(manifests);
        }
        self.volumes.state_in_meta = config.encryption_keys("STATE");
        self.volumes.state.get_or_insert_with(|| config.encryption_keys("STATE"));
        self.configs.active = config;
        self.render_components();
        self.follow_authorities();
        self.publish_active_config();
        self.record_configs();
    }

    /// What a boot begins with.
    pub(super) fn load_saved_config(&mut self) {
        self.configs.booted = self.configs.saved.clone();
        self.boot.etcd = Program::of(&self.configs.booted, self.version());
        self.activate(self.configs.saved.clone());
    }

    pub(super) fn record_configs(&mut self) {
        let Configs { active, saved, booted } = &self.configs;
        self.record.reboot_pending =
            [active, saved].iter().any(|config| !booted.boots_like(config, self.version()));
        self.record.install_image = active.install_image().map(Into::into);
    }

    /// Its kubelet will register another Node, and the old one stays behind.
    pub(super) fn rename(&mut self, hostname: String) {
        if hostname == self.hostname {
            return;
        }
        // The old Node keeps its cordon; the record follows the new one.
        self.record.cordoned = false;
        self.boot.node_ready = false;
        self.abandoned_nodes.push(std::mem::replace(&mut self.hostname, hostname));
        if let Some(member) = &mut self.member {
            member.hostname.clone_from(&self.hostname);
            self.membership_changed = true;
        }
    }

    fn set_isolated(&mut self, isolated: bool) {
        if std::mem::replace(&mut self.isolated, isolated) == isolated {
            return;
        }
        std::mem::take(&mut self.link).end();
        if isolated {
            self.boot.node_ready = false;
            self.record.up = false;
            if !std::mem::replace(&mut self.counts_as_down, true) {
                self.happenings.push("down");
            }
        }
    }

    pub fn move_to(&mut self, address: Ipv4Addr) -> Result<(), Error> {
        if self.configured && self.configs.active.isolates(address, !self.plan.static_network) {
            return Err(Error::invalid(format!("{} does not get its address by DHCP", self.plan.name)));
        }
        self.plan.address = address;
        self.record.address = address.to_string();
        std::mem::take(&mut self.link).end();
        if self.member.is_some() {
            self.member = Some(specs::member_of(self));
            self.membership_changed = true;
        }
        Ok(())
    }

    /// Whether its apid answers the cluster.
    pub fn is_reachable(&self) -> bool {
        self.powered && !self.isolated && !self.boot.unconfigured
    }

    /// Whether its kubelet reports NotReady.
    pub fn is_broken(&self) -> bool {
        self.boot.system.broken || self.configs.active.breaks_kubelet() || self.kubelet_is_dead()
    }
}
