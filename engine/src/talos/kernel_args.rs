//! Works out which of a node's kernel arguments survive an install.
//!
//! Talos writes a new command line at each install. Arguments can hold tokens, so only their names are recorded.

use std::collections::BTreeSet;

use super::Refusal;
use crate::{
    config::Config,
    model::{Build, EMPTY_SCHEMATIC, clip},
};

/// Talos and its platforms set these with any value, and each installer chooses them anew.
const OWN_NAMES: [&str; 14] = [
    "BOOT_IMAGE",
    "initrd",
    "console",
    "earlycon",
    "earlyprintk",
    "rootdelay",
    "sysctl.kernel.kexec_load_disabled",
    "talos.platform",
    "talos.board",
    "talos.halt_if_installed",
    "talos.experimental.wipe",
    "ima_template",
    "ima_appraise",
    "ima_hash",
];

/// Talos's defaults. The same name with another value is a person's choice.
const DEFAULTS: [&str; 17] = [
    "init_on_alloc=1",
    "slab_nomerge",
    "slab_nomerge=",
    "pti=on",
    "consoleblank=0",
    "nvme_core.io_timeout=4294967295",
    "printk.devkmsg=on",
    "selinux=1",
    "lockdown=confidentiality",
    "proc_mem.force_override=never",
    "module.sig_enforce=1",
    "talos.dashboard.disabled=1",
    "talos.config=none",
    "talos.config=guestinfo",
    // These are from the overlays of Rockchip boards.
    "cma=128MB",
    "ttyS2,115200n8",
    "usb-storage.quirks=0x2537:0x1066:u,0x2537:0x1068:u",
];

/// Talos passes these from the running command line to the installer, which uses them only for GRUB's own command line.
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

/// The first Talos that no longer serves MachineService/Upgrade.
const DROPS_UPGRADE_CALL: (u64, u64) = (1, 18);

/// How a node was booted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelCmdline {
    pub args: Vec<String>,
    /// It booted a unified kernel image, whose command line is part of the image.
    pub is_uki: bool,
    /// The arguments in its schematic, if the Image Factory put that into the image.
    pub in_schematic: Option<Vec<String>>,
}

/// What an install must do so that the command line stays as it is.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct KeptArgs {
    /// The names to look for after the boot.
    pub names: BTreeSet<String>,
    /// Only MachineService/Upgrade gives `machine.install.extraKernelArgs` to the installer.
    pub needs_upgrade_call: bool,
}

fn name(arg: &str) -> &str {
    arg.split('=').next().unwrap_or(arg)
}

/// One entry of a list of arguments may hold several.
fn words(entries: &[String]) -> impl Iterator<Item = &str> {
    entries.iter().flat_map(|entry| entry.split_whitespace())
}

impl KernelCmdline {
    /// `may_drop` has the names that a person lets go.
    pub(crate) fn keep(
        &self,
        config: &Config,
        from: &Build,
        to: &Build,
        may_drop: &[String],
    ) -> Result<KeptArgs, Refusal> {
        let from_image = self.is_uki || from.secure_boot || config.takes_cmdline_from_image(&to.talos);
        let configured = if from_image { Vec::new() } else { config.kernel_args() };
        let is_configured = |arg: &str| words(&configured).any(|word| word == arg);
        // A new value for a name, or `-name`, is a person's wish to change that argument.
        let is_replaced = |arg: &str| {
            words(&configured).any(|word| name(word).trim_start_matches('-') == name(arg))
                && !is_configured(arg)
        };
        let is_stock = from.schematic.as_deref() == Some(EMPTY_SCHEMATIC);
        let in_image = self.in_schematic.as_deref().or(is_stock.then_some(&[]));
        let may_be_in_image = |arg: &str| in_image.is_none_or(|args| words(args).any(|word| word == arg));
        let changes_schematic = from.schematic_or_empty() != to.schematic_or_empty();

        let (mut names, mut lost) = (BTreeSet::new(), BTreeSet::new());
        for arg in &self.args {
            let is_talos_own = OWN_NAMES.contains(&name(arg))
                || (!from_image && CARRIED_OVER.contains(&name(arg)))
                || (arg == "net.ifnames=0" && from.platform != "metal")
                || DEFAULTS.contains(&arg.as_str());
            let is_let_go = may_drop.iter().any(|dropped| dropped == name(arg))
                || is_replaced(arg)
                || (from_image && changes_schematic && may_be_in_image(arg));
            if is_configured(arg) || !(is_talos_own || is_let_go) {
                let survives = if from_image { may_be_in_image(arg) } else { is_configured(arg) };
                if survives { &mut names } else { &mut lost }.insert(clip(name(arg)));
            }
        }
        let needs_upgrade_call = !configured.is_empty() && from.talos.has_lifecycle_api();
        if needs_upgrade_call && from.talos.minor() >= DROPS_UPGRADE_CALL {
            return Err(Refusal::DropsKernelArgs {
                names: names.into_iter().chain(lost).collect(),
                from_image: true,
            });
        }
        if lost.is_empty() {
            Ok(KeptArgs { names, needs_upgrade_call })
        } else {
            Err(Refusal::DropsKernelArgs { names: lost.into_iter().collect(), from_image })
        }
    }

    /// Those of `names` that the command line lacks.
    pub(crate) fn lacks(&self, names: &BTreeSet<String>) -> Vec<String> {
        names
            .iter()
            .filter(|wanted| !self.args.iter().any(|arg| clip(name(arg)) == **wanted))
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOCK: &str = "BOOT_IMAGE=/A/vmlinuz talos.platform=metal console=tty0 pti=on slab_nomerge";

    fn build(talos: &str, schematic: char) -> Build {
        let schematic = Some(schematic.to_string().repeat(64));
        Build { talos: talos.parse().unwrap(), schematic, platform: "metal".into(), secure_boot: false }
    }

    /// The names that are kept and whether the older call is needed, or the names that would be lost.
    fn keep(
        running: &str,
        install: &str,
        in_schematic: Option<&str>,
        to: char,
    ) -> Result<(String, bool), Vec<String>> {
        let config =
            Config::parse(format!("version: v1alpha1\nmachine: {{install: {{{install}}}}}").as_bytes())
                .unwrap();
        let args = format!("{STOCK} {running}").split_whitespace().map(Into::into).collect();
        let cmdline =
            KernelCmdline { args, is_uki: false, in_schematic: in_schematic.map(|arg| vec![arg.into()]) };
        match cmdline.keep(&config, &build("1.13.2", 'a'), &build("1.13.9", to), &["spare".into()]) {
            Ok(kept) => Ok((Vec::from_iter(kept.names).join(" "), kept.needs_upgrade_call)),
            Err(Refusal::DropsKernelArgs { names, .. }) => Err(names),
            Err(other) => panic!("{other}"),
        }
    }

    #[test]
    fn under_grub_an_argument_survives_only_through_the_config_and_the_older_call() {
        assert_eq!(keep("spare=1 net.ifnames=0", "", None, 'a'), Ok((String::new(), false)));
        assert_eq!(
            keep("ip=dhcp console=ttyS1", "extraKernelArgs: ['ip=dhcp console=ttyS1']", None, 'a'),
            Ok(("console ip".into(), true))
        );
        assert_eq!(keep("ip=dhcp pti=off", "", Some("ip=dhcp"), 'b'), Err(vec!["ip".into(), "pti".into()]));
        assert_eq!(keep("ip=dhcp a=1", "extraKernelArgs: [-ip, a=2]", None, 'a'), Ok((String::new(), true)));
    }

    #[test]
    fn with_the_command_line_of_the_image_an_argument_survives_only_in_the_schematic() {
        let uki = "grubUseUKICmdline: true";
        assert_eq!(keep("a=1", uki, Some("a=1"), 'a'), Ok(("a".into(), false)));
        assert_eq!(keep("a=1", uki, None, 'a'), Ok(("a".into(), false)));
        assert_eq!(keep("net.ifnames=0 cma=128MB", uki, Some("a=1"), 'a'), Err(vec!["net.ifnames".into()]));
        assert_eq!(keep("a=1 b=2", uki, Some("a=1"), 'a'), Err(vec!["b".into()]));
        assert_eq!(keep("a=1", uki, Some("a=1"), 'b'), Ok((String::new(), false)));
    }
}
