//! Finds what Talos would reject in a config, or would accept and then fail to boot with.
//!
//! The rules are in `data/machine-config-effects.yaml`. They are not all of Talos's: its dry run has the last word.

use std::{fmt, path::Path};

use ipnet::IpNet;

use super::{
    Config,
    effects::{Condition, Failure, Rule, TABLE},
    field::Field,
    node::Node,
};
use crate::model::{Build, Role, Version, parse_minor, version_of};

/// Talos gives this file to containerd instead of writing it.
const CRI_CUSTOMIZATION: &str = "/etc/cri/conf.d/20-customization.part";
const STATIC_POD_FOLDER: &str = "/etc/kubernetes/manifests";
/// On other platforms Talos comes as a disk image, and the installer ignores `machine.install`.
const PLATFORMS_THAT_INSTALL: [&str; 2] = ["metal", "equinixMetal"];

/// What is known of the node that a config is for. A rule that depends on something unknown is not applied.
#[derive(Clone, Copy, Default)]
pub struct Host<'a> {
    pub talos: Option<&'a Version>,
    pub role: Option<Role>,
    pub platform: Option<&'a str>,
}

impl<'a> Host<'a> {
    pub fn new(build: &'a Build, role: Role) -> Self {
        Self { talos: Some(&build.talos), role: Some(role), platform: Some(&build.platform) }
    }

    fn is_subject_to(&self, rule: &Rule) -> bool {
        let minor = self.talos.map(Version::minor);
        let limit = |limit: &str| minor.zip(parse_minor(limit));
        let installs = self.platform.is_some_and(|platform| PLATFORMS_THAT_INSTALL.contains(&platform));
        rule.since.as_deref().is_none_or(|since| limit(since).is_some_and(|(own, since)| own >= since))
            && rule.until.as_deref().is_none_or(|until| limit(until).is_some_and(|(own, until)| own <= until))
            && (rule.role.is_none() || rule.role == self.role)
            && (rule.fails != Failure::Install || installs)
    }
}

/// One refused setting. It holds no value from the config, so it is safe to print and to record.
#[derive(Clone, Debug)]
pub struct Fault {
    path: String,
    why: String,
    fails: Failure,
    /// Whether the fault is that something is not set.
    pub(crate) is_omission: bool,
}

impl Fault {
    /// Whether `others` has this fault too. A list item may have another position there.
    pub(crate) fn is_among(&self, others: &[Fault]) -> bool {
        let list = self.path.split('[').next();
        others.iter().any(|other| other.why == self.why && other.path.split('[').next() == list)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` {}", self.path, self.why)
    }
}

impl Config {
    pub fn faults(&self, host: Host) -> Vec<Fault> {
        let mut faults = Vec::new();
        for rule in TABLE.refused.iter().filter(|rule| host.is_subject_to(rule)) {
            let is_omission = rule.when == Condition::Missing;
            let found = Vec::from_iter(rule.fields.iter().flat_map(|field| self.find(field)));
            let offending = found.iter().flat_map(|field| self.offending(&rule.when, field));
            let mut paths = Vec::from_iter(offending.map(|field| field.path.to_string()));
            if is_omission && found.is_empty() {
                paths.push(rule.fields.join("` or `"));
            }
            let fault = |path| Fault { path, why: rule.why.clone(), fails: rule.fails, is_omission };
            faults.extend(paths.into_iter().map(fault));
        }
        for (document, replaced) in TABLE.replaces.iter().filter(|(document, _)| self.has(document)) {
            faults.extend(replaced.iter().filter(|field| self.has(field)).map(|field| Fault {
                path: field.clone(),
                why: format!("is set beside {document}, which replaces it; keep one"),
                fails: Failure::Validation,
                is_omission: false,
            }));
        }
        faults
    }

    /// Why a node that runs `live` must not be given this config. A fault that the node already has counts only
    /// if it would fail the next boot, so that it does not hold up other changes.
    pub fn faults_after(&self, live: &Config, host: Host) -> Vec<Fault> {
        let existing = live.faults(host);
        let mut faults = self.faults(host);
        faults.retain(|fault| fault.fails == Failure::Boot || !fault.is_among(&existing));
        faults
    }

    /// One sentence for each setting of this live config with which `host` could not boot the Talos `target`.
    /// `installs` is false for a rollback or a reboot, in which no installer runs.
    pub fn obstacles_to(&self, target: &Version, host: Host, installs: bool) -> Vec<String> {
        let existing = self.faults(host);
        let mut faults = self.faults(Host { talos: Some(target), ..host });
        faults.retain(|fault| match fault.fails {
            Failure::Boot => true,
            // The running Talos has accepted the config, so only a rule that is new in the target can matter.
            Failure::Validation => !fault.is_among(&existing),
            Failure::Install => installs,
        });
        let mut obstacles = Vec::from_iter(faults.iter().map(|fault| format!("on Talos {target}, {fault}")));
        // A downgrade keeps the config. A Talos that cannot decode it at boot never starts its API.
        if let Some(running) = host.talos.filter(|running| target.minor() < running.minor()) {
            let lost = self.keys().into_iter().filter(|key| key.is_lost_between(running, target));
            obstacles.extend(lost.map(|key| format!("Talos {target} does not know `{}`", key.path)));
        }
        obstacles
    }

    /// The parts of `field` that meet the condition.
    fn offending<'a>(&self, condition: &Condition, field: &Field<'a>) -> Vec<Field<'a>> {
        let whole = |offends: bool| if offends { vec![field.clone()] } else { Vec::new() };
        let items = |offends: fn(&Node) -> bool| {
            Vec::from_iter(field.items().into_iter().filter(|item| offends(item.node)))
        };
        let text = field.node.text().unwrap_or_default();
        match condition {
            Condition::Present => whole(true),
            Condition::Missing => whole(false),
            Condition::Beside(other) => whole(self.has(other)),
            Condition::HasKey(keys) => {
                let entries = field.entries().filter(|(key, _)| keys.iter().any(|listed| listed == key));
                entries.map(|(_, entry)| entry).collect()
            }
            Condition::HasList => field
                .entries()
                .map(|(_, entry)| entry)
                .filter(|entry| matches!(entry.node, Node::List(_)))
                .collect(),
            Condition::OneOf(values) => whole(values.iter().any(|value| value == text)),
            Condition::Contains(part) => whole(text.contains(part)),
            Condition::OlderThan(oldest) => {
                whole(version_of(text).is_some_and(|own| own.minor() < oldest.minor()))
            }
            Condition::NotASubnet => {
                items(|subnet| subnet.text().is_some_and(|text| text.parse::<IpNet>().is_err()))
            }
            Condition::BadFileOperation => items(|file| {
                !file.is_null() && !matches!(file.text_at("op"), Some("create" | "append" | "overwrite"))
            }),
            Condition::CreatesOutsideVar => items(creates_outside_var),
            Condition::SecondCriCustomization => {
                items(|file| file.text_at("path") == Some(CRI_CUSTOMIZATION)).into_iter().skip(1).collect()
            }
            Condition::NoDefaultAuthorizers => {
                let types = self.find("KubeAuthorizerConfig.type");
                let has = |wanted| types.iter().any(|field| field.node.text() == Some(wanted));
                whole(!has("Node") || !has("RBAC"))
            }
            Condition::AutoAndHostname => whole(
                field.node.text_at("hostname").is_some()
                    && field.node.text_at("auto").is_some_and(|auto| !auto.eq_ignore_ascii_case("off")),
            ),
            Condition::NoInstallDisk => {
                whole(!self.has("machine.install.disk") && !self.has("machine.install.diskSelector"))
            }
        }
    }
}

fn creates_outside_var(file: &Node) -> bool {
    let path = file.text_at("path").unwrap_or_default();
    let is_allowed = path.trim_start_matches('/').split('/').next() == Some("var")
        || Path::new(path).parent() == Some(Path::new(STATIC_POD_FOLDER))
        || path == CRI_CUSTOMIZATION;
    file.text_at("op") == Some("create") && !is_allowed
}
