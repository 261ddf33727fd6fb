//! A machine without a config, and its way into the cluster.

use std::sync::Arc;

use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use super::{
    Machine, Stage,
    cmdline::ExtraArgs,
    component::Component,
    config::Config,
    configs::Configs,
    disk::{Disk, System},
    image::{Installer, PLAIN_INSTALLER},
    instances,
    power::{self, RebootMode},
    sequence::{self, Sequence},
    trust::Trust,
};
use crate::{
    Fault,
    pki::Authority,
    world::{Gone, Handle, State},
};

/// The API that waits for a config. Its certificate is new at every boot.
pub(crate) struct Maintenance {
    pub tls: TlsAcceptor,
    pub fingerprint: String,
}

impl Machine {
    pub(super) fn enter_maintenance(&mut self) {
        let opened = Authority::new("talos", &rcgen::PKCS_ED25519)
            .and_then(|authority| authority.open_acceptor(&[&self.plan.address.to_string()], "h2"));
        match opened {
            Ok((tls, fingerprint)) => self.boot.maintenance = Some(Maintenance { tls, fingerprint }),
            Err(error) => tracing::error!(%error, "the lab cannot enter maintenance mode"),
        }
        self.boot.stage = Stage::Maintenance;
        self.boot.sequence = None;
    }

    /// Its components will be those of this config, whatever it ran before.
    fn adopt(&mut self, config: Arc<Config>) {
        let fallback = self.installed.get(&Component::Kubelet).map(|kubelet| kubelet.version.clone());
        let (talos, control_plane) = (&self.disk.default.version, self.plan.control_plane);
        self.installed =
            instances::preinstalled(&config, control_plane, talos, fallback.as_ref().unwrap_or(talos));
        self.installed.values_mut().for_each(instances::Installed::forget_image);
        self.hostname = config.hostname().unwrap_or_else(|| self.plan.name.clone());
        self.configs = Configs::all(config);
        self.trust = Trust::default();
        self.configured = true;
        self.record_boot();
    }

    fn install_afresh(&mut self, image: &Installer, config: &Config) -> Result<(), String> {
        config.validate_for_installer(&image.version)?;
        if self.strikes(Fault::InstallFailsOnce) || self.has(Fault::InstallFails) {
            return Err("failed to install bootloader: input/output error".into());
        }
        let system = self.system_from(image, config, ExtraArgs::Passed);
        self.disk = Disk::holding(System { broken: self.has(Fault::NotReady), ..system });
        Ok(())
    }
}

impl State {
    /// A newcomer needs the secrets of the cluster, if there still is one.
    pub fn lets_in(&self, index: usize) -> bool {
        let machine = &self.machines[index];
        let mut hosts = self.control_planes().filter(|host| host.in_cluster).peekable();
        machine.in_cluster
            || hosts.peek().is_none()
            || hosts.any(|host| host.configs.active.shares_secrets_with(&machine.configs.active))
    }
}

/// Ends maintenance mode. Only a machine with an empty disk installs and reboots.
pub(crate) fn accept(node: &Handle, machine: &mut Machine, config: Arc<Config>) {
    machine.boot.maintenance = None;
    let sequence = if machine.disk.is_blank { Sequence::Install } else { Sequence::Boot };
    sequence::begin(node, machine, sequence, "", |node| async move {
        sleep(power::LEAST_STOPPING).await;
        node.change(|machine| std::mem::take(&mut machine.link).end())?;
        if sequence == Sequence::Install {
            if let Err(why) = install(&node, config).await? {
                node.change(|machine| sequence::fail(machine, sequence, "", &why))?;
            }
            return power::reboot(&node, "", RebootMode::Default).await;
        }
        node.change(|machine| {
            machine.adopt(config);
            machine.boot.unconfigured = false;
            machine.load_saved_config();
            machine.publish_boot_resources();
        })?;
        power::finish_boot(node.clone(), node.world.timing.boot * power::BOOTING / 100).await
    });
}

/// The config is kept only on the disk that this makes, so a failure leads back to maintenance mode.
async fn install(node: &Handle, config: Arc<Config>) -> Result<Result<(), String>, Gone> {
    let pulled = node.change(|machine| {
        let default = format!("{PLAIN_INSTALLER}:v{}", machine.version());
        let image = machine.fetch_installer(config.install_image().unwrap_or(&default))?;
        machine.begin_install(&image);
        Ok::<_, tonic::Status>(image)
    })?;
    let image = match pulled {
        Ok(image) => image,
        Err(status) => return Ok(Err(status.message().into())),
    };
    sleep(node.world.timing.install).await;
    node.change(|machine| machine.install_afresh(&image, &config).map(|()| machine.adopt(config)))
}
