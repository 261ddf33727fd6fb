//! The YAML file that describes a lab.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use semver::Version;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    Error, Fault,
    factory::{self, Factory},
    machine::{
        image::{EMPTY_SCHEMATIC, Flavour, PLAIN_INSTALLER},
        release::{self, Release},
    },
};

const MAX_CONTROL_PLANES: u32 = 9;
const MAX_WORKERS: u32 = 100;
const MAX_DURATION: Duration = Duration::from_secs(3600);
const LOG_BYTES: usize = 1 << 20;
const DEFAULT_TALOS: Version = Version::new(1, 12, 6);

/// A checked description of a lab: its nodes, what they run, and how they misbehave.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) kubernetes: Version,
    /// The configs name no Kubernetes images.
    pub(crate) unpinned: bool,
    pub(crate) target_talos: Version,
    pub(crate) target_kubernetes: Version,
    pub(crate) timing: Timing,
    /// Control planes first.
    pub(crate) nodes: Vec<NodePlan>,
    pub(crate) images: BTreeMap<String, PathBuf>,
    pub(crate) talos_api_access: Option<TalosApiAccess>,
    /// Nodes listen on Talos's own port, and the only endpoint is a load balancer on another.
    pub(crate) load_balancer: bool,
    pub(crate) log_bytes: usize,
    pub(crate) schematics: BTreeMap<String, Schematic>,
    /// The lab runs an Image Factory, and every node starts from this schematic in it.
    pub(crate) factory: Option<factory::Schematic>,
    /// That factory, once it runs.
    pub(crate) running_factory: Option<Factory>,
    pub(crate) crashing_images: BTreeSet<String>,
    pub(crate) virtual_nodes: Vec<String>,
    pub(crate) storage: StoragePlan,
}

/// What a factory knows about a schematic id.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Schematic {
    pub extra_kernel_args: Vec<String>,
    pub author: Option<String>,
}

/// Which stand-ins for storage systems and databases are installed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoragePlan {
    pub longhorn: Option<LonghornPlan>,
    pub postgres_instances: Option<usize>,
    pub rook_recovery: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LonghornPlan {
    pub rebuild: Duration,
    pub drain_policy: DrainPolicy,
}

/// Longhorn's setting `node-drain-policy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DrainPolicy {
    #[default]
    BlockIfContainsLastReplica,
    AlwaysAllow,
}

impl StoragePlan {
    pub fn is_empty(&self) -> bool {
        self.longhorn.is_none() && self.postgres_instances.is_none() && self.rook_recovery.is_none()
    }
}

/// What Talos's own ServiceAccounts may ask for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TalosApiAccess {
    pub namespaces: Vec<String>,
    pub roles: Vec<String>,
}

/// Keeps the load on the API server the same in a cluster of any size.
const HEARTBEAT_PER_NODE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub install: Duration,
    pub boot: Duration,
    pub component: Duration,
    pub heartbeat: Duration,
    /// From a change of a static pod until the kubelet has fetched it.
    pub fetch: Duration,
    /// From then until the new pod has started.
    pub pod_restart: Duration,
    /// From a change of a static pod's status until Talos has read it.
    pub status: Duration,
    pub manifest_per_mib: Duration,
    pub profile: Profile,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Profile {
    #[default]
    Fast,
    Real,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Bootloader {
    Grub,
    Uki,
}

#[derive(Clone, Debug)]
pub(crate) struct NodePlan {
    pub name: String,
    pub address: Ipv4Addr,
    pub control_plane: bool,
    /// Whether its cluster has any.
    pub has_workers: bool,
    /// No DHCP gives it an address.
    pub static_network: bool,
    pub talos: Version,
    /// A repository, without a tag.
    pub installer: String,
    pub flavour: Flavour,
    pub cordoned: bool,
    /// It starts from install media, without a config.
    pub maintenance: bool,
    pub labels: BTreeMap<String, String>,
    pub patch: Map<String, Value>,
    pub faults: Vec<Fault>,
    /// It boots a unified kernel image through systemd-boot, and has no GRUB.
    pub boots_uki: bool,
    /// What its first system was given beyond the arguments in its schematic and its config.
    pub kernel_args: Vec<String>,
    /// The registries whose Secure Boot images its firmware accepts.
    pub trusted_signers: Vec<String>,
    /// Its platform holds its first config as user data.
    pub user_data: bool,
    pub extension_services: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    talos: Option<String>,
    kubernetes: Option<String>,
    control_planes: Option<u32>,
    workers: Option<u32>,
    static_network: Option<bool>,
    unpinned: Option<bool>,
    target: Option<TargetFields>,
    timing: Option<TimingFields>,
    nodes: Option<BTreeMap<String, Option<NodeFields>>>,
    images: Option<BTreeMap<String, PathBuf>>,
    #[serde(rename = "talosAPIAccess")]
    talos_api_access: Option<TalosApiAccess>,
    load_balancer: Option<bool>,
    log_bytes: Option<usize>,
    schematics: Option<BTreeMap<String, Schematic>>,
    factory: Option<factory::Schematic>,
    crashing_images: Option<BTreeSet<String>>,
    virtual_nodes: Option<Vec<String>>,
    longhorn: Option<LonghornFields>,
    #[serde(rename = "cloudNativePG")]
    postgres: Option<PostgresFields>,
    rook: Option<RookFields>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct LonghornFields {
    rebuild: Option<String>,
    drain_policy: Option<DrainPolicy>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PostgresFields {
    instances: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RookFields {
    recovery: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct TargetFields {
    talos: Option<String>,
    kubernetes: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TimingFields {
    profile: Option<Profile>,
    fetch: Option<String>,
    pod_restart: Option<String>,
    status: Option<String>,
    #[serde(rename = "manifestPerMiB")]
    manifest_per_mib: Option<String>,
    install: Option<String>,
    boot: Option<String>,
    component: Option<String>,
    heartbeat: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct NodeFields {
    bootloader: Option<Bootloader>,
    kernel_args: Option<Vec<String>>,
    secure_boot: Option<bool>,
    trusted_signers: Option<Vec<String>>,
    user_data: Option<bool>,
    extension_services: Option<Vec<String>>,
    talos: Option<String>,
    installer: Option<String>,
    cordoned: Option<bool>,
    maintenance: Option<bool>,
    labels: Option<BTreeMap<String, String>>,
    patch: Option<Map<String, Value>>,
    faults: Option<Vec<Fault>>,
}

impl Scenario {
    /// Reads a scenario. Every field is optional; anything unknown is refused.
    pub fn parse(yaml: &str) -> Result<Scenario, Error> {
        let file: Option<File> = serde_saphyr::from_str(yaml.trim_start_matches('\u{feff}'))
            .map_err(|error| Error::invalid(error.to_string()))?;
        let file = file.unwrap_or_default();
        let talos = running_talos("talos", file.talos)?.unwrap_or(DEFAULT_TALOS);
        let control_planes = count("controlPlanes", file.control_planes, 1, MAX_CONTROL_PLANES)?;
        let workers = count("workers", file.workers, 0, MAX_WORKERS)?;

        let mut listed = file.nodes.unwrap_or_default();
        let mut nodes = Vec::new();
        for (prefix, subnet, size) in [("cp", 1, control_planes), ("worker", 2, workers)] {
            for number in 1..=size {
                let name = format!("{prefix}-{number}");
                let fields = listed.remove(&name).flatten().unwrap_or_default();
                nodes.push(fields.plan(
                    name,
                    Ipv4Addr::new(127, 0, subnet, number),
                    subnet == 1,
                    workers > 0,
                    file.static_network.unwrap_or(false),
                    &talos,
                )?);
            }
        }
        if let Some(name) = listed.keys().next() {
            return Err(Error::invalid(format!(
                "nodes.{name}: no such node; this lab has {control_planes} named cp-1, cp-2… and {workers} \
                 named worker-1, worker-2…"
            )));
        }

        if nodes.iter().all(|node| node.maintenance || !node.control_plane) {
            return Err(Error::invalid(
                "nodes: at least one control plane must start outside maintenance mode",
            ));
        }

        let oldest = nodes.iter().map(|node| &node.talos).min().unwrap_or(&talos);
        let (given, unpinned) = (version("kubernetes", file.kubernetes)?, file.unpinned.unwrap_or(false));
        let implied =
            version("unpinned", unpinned.then(|| Release::nearest(oldest).default_kubernetes.into()))?;
        if let Some(implied) =
            implied.as_ref().filter(|implied| given.as_ref().is_some_and(|given| given != *implied))
        {
            return Err(Error::invalid(format!(
                "kubernetes: with unpinned, Talos v{oldest} runs v{implied}"
            )));
        }
        let kubernetes = given.or(implied).unwrap_or_else(|| release::default_kubernetes(oldest));
        let target = file.target.unwrap_or_default();
        let virtual_nodes = file.virtual_nodes.unwrap_or_default();
        let is_taken = |name: &String| nodes.iter().any(|node| node.name == *name);
        if let Some(name) =
            virtual_nodes.iter().find(|name| is_taken(name) || !is_label(&format!("{name}/name"), ""))
        {
            return Err(Error::invalid(format!("virtualNodes: {name:?} is not a free and valid Node name")));
        }
        let hosts = u32::from(if workers > 0 { workers } else { control_planes });
        let instances = |fields: PostgresFields| {
            count("cloudNativePG.instances", fields.instances.or(Some(hosts.min(3))), 1, hosts)
                .map(usize::from)
        };
        let recovery =
            |fields: RookFields| duration("rook.recovery", fields.recovery).map(Option::unwrap_or_default);
        let storage = StoragePlan {
            longhorn: file.longhorn.map(LonghornFields::plan).transpose()?,
            postgres_instances: file.postgres.map(instances).transpose()?,
            rook_recovery: file.rook.map(recovery).transpose()?,
        };
        Ok(Scenario {
            target_talos: version("target.talos", target.talos)?.unwrap_or(talos),
            target_kubernetes: version("target.kubernetes", target.kubernetes)?.unwrap_or(kubernetes.clone()),
            timing: file.timing.unwrap_or_default().plan(nodes.len() as u32)?,
            kubernetes,
            unpinned,
            nodes,
            images: file.images.unwrap_or_default(),
            talos_api_access: file.talos_api_access,
            load_balancer: file.load_balancer.unwrap_or(false),
            log_bytes: file.log_bytes.unwrap_or(LOG_BYTES),
            schematics: file.schematics.unwrap_or_default(),
            factory: file.factory,
            running_factory: None,
            crashing_images: file.crashing_images.unwrap_or_default(),
            virtual_nodes,
            storage,
        })
    }
}

impl LonghornFields {
    fn plan(self) -> Result<LonghornPlan, Error> {
        let rebuild = duration("longhorn.rebuild", self.rebuild)?.unwrap_or_default();
        Ok(LonghornPlan { rebuild, drain_policy: self.drain_policy.unwrap_or_default() })
    }
}

impl TimingFields {
    fn plan(self, nodes: u32) -> Result<Timing, Error> {
        let profile = self.profile.unwrap_or_default();
        let read = |field: &str, given, fast: Duration, real_seconds| {
            let default = if profile == Profile::Real { Duration::from_secs(real_seconds) } else { fast };
            duration(&format!("timing.{field}"), given).map(|given| given.unwrap_or(default))
        };
        let component = read("component", self.component, Duration::from_millis(100), 10)?;
        Ok(Timing {
            install: read("install", self.install, Duration::from_millis(200), 30)?,
            boot: read("boot", self.boot, Duration::from_millis(500), 60)?,
            heartbeat: read("heartbeat", self.heartbeat, HEARTBEAT_PER_NODE * nodes, 10)?
                .max(HEARTBEAT_PER_NODE),
            fetch: read("fetch", self.fetch, component / 2, 20)?,
            pod_restart: read("podRestart", self.pod_restart, component / 2, 30)?,
            status: read("status", self.status, component / 2, 15)?,
            manifest_per_mib: read("manifestPerMiB", self.manifest_per_mib, Duration::from_secs(2), 2)?,
            component,
            profile,
        })
    }
}

impl NodeFields {
    fn plan(
        self,
        name: String,
        address: Ipv4Addr,
        control_plane: bool,
        has_workers: bool,
        static_network: bool,
        talos: &Version,
    ) -> Result<NodePlan, Error> {
        let refuse = |field: &str, why: &str| Error::invalid(format!("nodes.{name}.{field}: {why}"));
        let talos = running_talos(&format!("nodes.{name}.talos"), self.talos)?.unwrap_or(talos.clone());
        let installer = self.installer.unwrap_or_else(|| {
            if release::has_plain_installer(&talos) {
                PLAIN_INSTALLER.into()
            } else {
                format!("factory.talos.dev/metal-installer/{EMPTY_SCHEMATIC}")
            }
        });
        let mut flavour = Flavour::of(&installer).map_err(|why| refuse("installer", why))?;
        if flavour.secure_boot && self.secure_boot == Some(false) {
            return Err(refuse("secureBoot", "its installer is a Secure Boot image"));
        }
        flavour.secure_boot |= self.secure_boot == Some(true);
        if flavour.secure_boot && self.bootloader == Some(Bootloader::Grub) {
            return Err(refuse("bootloader", "Secure Boot needs uki"));
        }
        let faults = self.faults.unwrap_or_default();
        if !control_plane && faults.contains(&Fault::EtcdDown) {
            return Err(refuse("faults", "etcd-down needs a control plane; a worker runs no etcd"));
        }
        if !control_plane && faults.contains(&Fault::ComponentFails) {
            return Err(refuse(
                "faults",
                "component-fails needs a control plane; a worker runs no API server",
            ));
        }
        let labels = self.labels.unwrap_or_default();
        if let Some((key, value)) = labels.iter().find(|(key, value)| !is_label(key, value)) {
            return Err(refuse("labels", &format!("{key:?}: {value:?} is not a valid Kubernetes label")));
        }
        let (cordoned, patch) = (self.cordoned.unwrap_or(false), self.patch.unwrap_or_default());
        Ok(NodePlan {
            boots_uki: flavour.secure_boot || self.bootloader == Some(Bootloader::Uki),
            kernel_args: self.kernel_args.unwrap_or_default(),
            trusted_signers: self.trusted_signers.unwrap_or_else(|| vec![flavour.registry().into()]),
            user_data: self.user_data.unwrap_or(false),
            extension_services: self.extension_services.unwrap_or_default(),
            name,
            address,
            control_plane,
            has_workers,
            static_network,
            talos,
            installer,
            flavour,
            cordoned,
            maintenance: self.maintenance.unwrap_or(false),
            labels,
            patch,
            faults,
        })
    }
}

fn count(field: &str, given: Option<u32>, least: u32, most: u32) -> Result<u8, Error> {
    let count = given.unwrap_or(3);
    u8::try_from(count)
        .ok()
        .filter(|_| (least..=most).contains(&count))
        .ok_or_else(|| Error::invalid(format!("{field}: must be from {least} to {most}, not {count}")))
}

fn version(field: &str, given: Option<String>) -> Result<Option<Version>, Error> {
    let parse = |text: String| {
        Version::parse(text.trim().trim_start_matches('v'))
            .map_err(|_| Error::invalid(format!("{field}: {text:?} is not a full version such as v1.12.6")))
    };
    given.map(parse).transpose()
}

fn running_talos(field: &str, given: Option<String>) -> Result<Option<Version>, Error> {
    match version(field, given)? {
        Some(talos) if Release::of(&talos).is_none() => {
            Err(Error::invalid(format!("{field}: the lab simulates Talos 1.8 to 1.14, not v{talos}")))
        }
        talos => Ok(talos),
    }
}

fn duration(field: &str, given: Option<String>) -> Result<Option<Duration>, Error> {
    let parse = |text: String| {
        humantime::parse_duration(&text).ok().filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
            Error::invalid(format!("{field}: {text:?} is not a duration of at most 1h, such as 200ms"))
        })
    };
    given.map(parse).transpose()
}

pub(crate) fn is_label(key: &str, value: &str) -> bool {
    let is_word = |text: &str, inner: &str| {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        text.len() <= 63
            && text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || inner.contains(c))
    };
    let is_domain = |text: &str| {
        text.len() <= 253 && text == text.to_lowercase() && text.split('.').all(|part| is_word(part, "-"))
    };
    let key_is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_domain(prefix) && is_word(name, "-_."),
        None => is_word(key, "-_."),
    };
    key_is_valid && (value.is_empty() || is_word(value, "-_."))
}
