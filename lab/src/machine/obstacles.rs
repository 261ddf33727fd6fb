//! What keeps a boot from ending: firmware, encrypted volumes, files and services that do not come up.

use super::{Machine, component::Component, config::Keys, instances::Health};

/// The keys that the system volumes were formatted with, or None while a volume is empty. Talos never
/// encrypts or decrypts a volume in place.
#[derive(Default)]
pub(crate) struct Volumes {
    pub state: Option<Keys>,
    /// The config is inside STATE, so a boot opens that volume with this copy of the settings in META.
    pub state_in_meta: Keys,
    pub ephemeral: Option<Keys>,
}

/// Why a volume that was formatted with `actual` does not open with `wanted`.
fn volume_error(name: &str, actual: Option<&Keys>, wanted: &Keys) -> Option<String> {
    let actual = actual?;
    let why = match (actual.is_empty(), wanted.is_empty()) {
        (true, true) => return None,
        (true, false) => "block dev type mismatch: xfs != luks",
        (false, true) => "volume is encrypted, but no encryption config provided",
        (false, false) if wanted.iter().any(|key| actual.contains(key)) => return None,
        (false, false) => "no key opens the volume",
    };
    Some(format!("volume {name} failed: {why}"))
}

impl Machine {
    /// Why the next boot would never get as far as the Talos API. None of these leads to a fallback.
    pub(super) fn dead_end(&self) -> Option<String> {
        let next = &self.disk.default;
        let (signer, enforces) = (next.flavour.registry(), self.plan.flavour.secure_boot);
        if enforces
            && next.flavour.secure_boot
            && !self.plan.trusted_signers.iter().any(|trusted| trusted == signer)
        {
            return Some(format!("the firmware does not trust the boot loader that {signer} signed"));
        }
        if !self.configured {
            return None;
        }
        volume_error("STATE", self.volumes.state.as_ref(), &self.volumes.state_in_meta).or_else(|| {
            let invalid = self.configs.saved.validate(&next.version).is_err();
            invalid.then(|| format!("Talos v{} cannot load the saved config", next.version))
        })
    }

    /// Why this boot starts no services, although the Talos API answers.
    pub(super) fn early_failure(&self) -> Option<String> {
        let wanted = self.configs.active.encryption_keys("EPHEMERAL");
        volume_error("EPHEMERAL", self.volumes.ephemeral.as_ref(), &wanted)
            .or_else(|| self.configs.booted.file_error(self.version()))
    }

    /// The stage stays `booting` until every service is up, also those of extensions.
    pub(super) fn awaited_service(&self) -> Option<String> {
        if self.health_of(Component::Kubelet) != Some(Health::Up) {
            return Some("kubelet".into());
        }
        if self.etcd_refusal().is_some() {
            return Some("etcd".into());
        }
        self.extension_services().find(|(_, runs)| !runs).map(|(id, _)| id)
    }

    /// The id of each, and whether it runs. A service waits until it has an ExtensionServiceConfig.
    pub fn extension_services(&self) -> impl Iterator<Item = (String, bool)> {
        self.plan.extension_services.iter().map(|name| {
            let runs = self.boot.services_run && self.configs.active.configures_extension_service(name);
            (format!("ext-{name}"), runs)
        })
    }

    /// For the account, while the machine is on.
    pub(super) fn boot_failure(&self) -> Option<String> {
        if self.boot.stage != super::Stage::Booting || self.boot.unconfigured {
            return None;
        }
        if !self.boot.services_run {
            return self.early_failure();
        }
        self.awaited_service().map(|id| format!("the service {id} is not up"))
    }
}
