//! The kernel command line: what an installer writes, and what a boot shows.

use std::collections::BTreeMap;

use semver::Version;

use super::{
    Machine,
    config::Config,
    disk::System,
    image::{Flavour, Installer, METAL},
};
use crate::{
    Scenario,
    scenario::{NodePlan, Schematic},
};

/// Talos copies these from its own command line to the installer's, with either upgrade call.
const CARRIED_OVER: [&str; 9] = [
    "talos.config",
    "siderolink.api",
    "talos.events.sink",
    "talos.logging.kernel",
    "em.events_url",
    "talos.auditd.disabled",
    "talos.dashboard.disabled",
    "net.ifnames",
    "module.sig_enforce",
];

/// Whether the installer is given `machine.install.extraKernelArgs`. It never reads them from the config.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExtraArgs {
    Passed,
    Dropped,
}

fn key_of(argument: &str) -> &str {
    argument.split('=').next().unwrap_or_default()
}

fn defaults(talos: &Version) -> Vec<String> {
    let by_release = [
        (true, "console=tty0 slab_nomerge pti=on consoleblank=0 printk.devkmsg=on"),
        (talos.minor <= 13, "init_on_alloc=1 nvme_core.io_timeout=4294967295"),
        (talos.minor <= 10, "ima_template=ima-ng ima_appraise=fix ima_hash=sha512"),
        (talos.minor >= 10, "selinux=1"),
        (talos.minor >= 12, "module.sig_enforce=1"),
        (talos.minor >= 13, "proc_mem.force_override=never"),
    ];
    by_release
        .iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, words)| words.split(' '))
        .map(Into::into)
        .collect()
}

/// A console among the extras replaces the default one, and `-key` removes an argument.
fn compose(talos: &Version, extras: &[String]) -> Vec<String> {
    let mut arguments = defaults(talos);
    if extras.iter().any(|extra| key_of(extra) == "console") {
        arguments.retain(|argument| key_of(argument) != "console");
    }
    for extra in extras {
        if let Some(removed) = extra.strip_prefix('-') {
            arguments.retain(|argument| key_of(argument) != removed && argument != removed);
        } else if !arguments.contains(extra) {
            arguments.push(extra.clone());
        }
    }
    arguments
}

/// The arguments that the factory built into the image's UKI.
fn built_in<'a>(schematics: &'a BTreeMap<String, Schematic>, flavour: &Flavour) -> &'a [String] {
    let schematic = flavour.schematic.as_ref().and_then(|id| schematics.get(id));
    schematic.map_or(&[], |schematic| &schematic.extra_kernel_args)
}

fn uses_uki_cmdline(plan: &NodePlan, config: &Config, talos: &Version) -> bool {
    plan.boots_uki || config.grub_uses_uki_cmdline(talos)
}

/// What a machine starts the lab with, on its disk or on its install media.
pub(super) fn first_system(plan: &NodePlan, config: &Config, scenario: &Scenario) -> System {
    let mut extras = [built_in(&scenario.schematics, &plan.flavour), &plan.kernel_args].concat();
    if !plan.maintenance && !uses_uki_cmdline(plan, config, &plan.talos) {
        extras.extend(config.extra_kernel_args());
    }
    let kernel_args = compose(&plan.talos, &extras);
    System { version: plan.talos.clone(), flavour: plan.flavour.clone(), broken: false, kernel_args }
}

impl Machine {
    /// The system that this installer writes to the disk.
    pub(super) fn system_from(&self, image: &Installer, config: &Config, extra_args: ExtraArgs) -> System {
        let mut flavour = image.flavour.clone();
        // The name of an image that its owner built need not say that it is signed.
        flavour.secure_boot |= self.plan.flavour.secure_boot && flavour.repository == self.plan.installer;
        let extras = if uses_uki_cmdline(&self.plan, config, &image.version) {
            built_in(&self.schematics, &flavour).to_vec()
        } else {
            self.grub_extras(config, extra_args)
        };
        let kernel_args = compose(&image.version, &extras);
        System { version: image.version.clone(), flavour, broken: false, kernel_args }
    }

    fn grub_extras(&self, config: &Config, extra_args: ExtraArgs) -> Vec<String> {
        let running = &self.boot.system;
        let mut extras =
            if extra_args == ExtraArgs::Passed { config.extra_kernel_args() } else { Vec::new() };
        extras.extend(
            running.kernel_args.iter().filter(|argument| CARRIED_OVER.contains(&key_of(argument))).cloned(),
        );
        let has_serial_console = running.kernel_args.iter().any(|argument| argument == "console=ttyS0");
        let names_console = extras.iter().any(|extra| key_of(extra) == "console");
        if running.flavour.platform == METAL && has_serial_console && !names_console {
            extras.extend(["console=tty0".into(), "console=ttyS0".into()]);
        }
        extras
    }

    /// The words of `/proc/cmdline`. GRUB puts the kernel's path first, and a kexec bypasses GRUB.
    pub fn cmdline(&self) -> Vec<String> {
        let system = &self.boot.system;
        let mut words = Vec::new();
        if !self.plan.boots_uki && !self.boot.by_kexec {
            words.push(format!("BOOT_IMAGE=/{}/vmlinuz", self.boot.slot));
        }
        words.push(format!("talos.platform={}", system.flavour.platform));
        words.extend(system.kernel_args.iter().cloned());
        words
    }

    /// Whether it finds a config by itself when STATE is empty.
    pub(super) fn has_platform_config(&self) -> bool {
        let names_config =
            |argument: &String| key_of(argument) == "talos.config" && argument != "talos.config=none";
        self.plan.user_data || self.boot.system.kernel_args.iter().any(names_config)
    }
}
