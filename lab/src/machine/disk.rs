//! What survives a reboot: the two boot slots, the META keys and pulled images.

use std::collections::BTreeMap;

use driftlog_proto::common::{ContainerDriver, ContainerdNamespace};
use semver::Version;

use super::image::{Flavour, Installer};

/// An installed Talos.
#[derive(Clone)]
pub(crate) struct System {
    pub version: Version,
    pub flavour: Flavour,
    /// Its kubelet never gets Ready.
    pub broken: bool,
    /// As the installer wrote them, but for the platform.
    pub kernel_args: Vec<String>,
}

/// A containerd and one of its namespaces. An image pulled into one is unknown to the others.
pub(crate) type ImageStore = (ContainerDriver, ContainerdNamespace);

pub(crate) struct Disk {
    /// Nothing is installed, and `default` is what the install media hold.
    pub is_blank: bool,
    /// The slot that the next boot starts.
    pub default: System,
    pub other: Option<System>,
    /// Whether the default is slot B.
    default_is_b: bool,
    /// META key 0x06: a failed boot goes back to the other slot.
    pub fallback_armed: bool,
    /// META key 0x07: an image to install during the next boot.
    pub staged: Option<Installer>,
    /// By pinned name.
    pub images: BTreeMap<(ImageStore, String), Installer>,
}

impl Disk {
    pub fn holding(system: System) -> Self {
        Self {
            is_blank: false,
            default: system,
            other: None,
            default_is_b: false,
            fallback_armed: false,
            staged: None,
            images: BTreeMap::new(),
        }
    }

    pub fn blank(media: System) -> Self {
        Self { is_blank: true, ..Self::holding(media) }
    }

    /// Overwrites the slot that is not the default, even if that is the one running, and makes it the default.
    pub fn install(&mut self, system: System) {
        self.other = Some(system);
        self.switch();
        self.fallback_armed = true;
    }

    /// Makes the other slot the default. False if it is empty.
    pub fn switch(&mut self) -> bool {
        let Some(other) = &mut self.other else { return false };
        std::mem::swap(&mut self.default, other);
        self.default_is_b = !self.default_is_b;
        self.fallback_armed = false;
        true
    }

    pub fn default_label(&self) -> &'static str {
        if self.default_is_b { "B" } else { "A" }
    }

    pub fn other_label(&self) -> &'static str {
        if self.default_is_b { "A" } else { "B" }
    }
}
