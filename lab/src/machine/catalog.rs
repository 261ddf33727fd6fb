//! The COSI resource types that the lab serves.

use driftlog_proto::cosi::resource::meta::{
    ResourceDefinitionSpec,
    resource_definition_spec::{PrintColumn, Sensitivity},
};
use semver::Version;

use super::release;

pub(crate) const NAMESPACES: [&str; 12] = [
    "cluster",
    "cluster-raw",
    "config",
    "controlplane",
    "cri",
    "etcd",
    "hardware",
    "k8s",
    "meta",
    "network",
    "runtime",
    "secrets",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind {
    pub name: &'static str,
    pub namespace: &'static str,
    singular: &'static str,
    /// The first minor release that has it.
    since: u64,
    sensitive: bool,
    aliases: &'static [&'static str],
    columns: &'static [(&'static str, &'static str)],
}

const fn kind(name: &'static str, singular: &'static str, namespace: &'static str) -> Kind {
    Kind { name, namespace, singular, since: 0, sensitive: false, aliases: &[], columns: &[] }
}

pub(crate) const BOOT_ID: Kind = Kind { since: 14, ..kind("BootIDs.runtime.talos.dev", "BootID", "runtime") };
pub(crate) const DEFINITION: Kind = Kind {
    aliases: &["api-resources"],
    ..kind("ResourceDefinitions.meta.cosi.dev", "ResourceDefinition", "meta")
};
pub(crate) const ETCD_MEMBER: Kind = Kind {
    columns: &[("Member ID", "{.memberID}")],
    ..kind("EtcdMembers.etcd.talos.dev", "EtcdMember", "etcd")
};
pub(crate) const EXTENSION: Kind = Kind {
    aliases: &["extensions"],
    columns: &[("Name", "{.metadata.name}"), ("Version", "{.metadata.version}")],
    ..kind("ExtensionStatuses.runtime.talos.dev", "ExtensionStatus", "runtime")
};
pub(crate) const IDENTITY: Kind =
    Kind { columns: &[("ID", "{.nodeId}")], ..kind("Identities.cluster.talos.dev", "Identity", "cluster") };
pub(crate) const INFO: Kind = Kind {
    columns: &[("Cluster ID", "{.clusterId}"), ("Cluster Name", "{.clusterName}")],
    ..kind("Infos.cluster.talos.dev", "Info", "cluster")
};
pub(crate) const KERNEL_CMDLINE: Kind = Kind {
    since: 11,
    aliases: &["cmdline"],
    columns: &[("Cmdline", "{.cmdline}")],
    ..kind("KernelCmdlines.runtime.talos.dev", "KernelCmdline", "runtime")
};
pub(crate) const KUBELET_SPEC: Kind = kind("KubeletSpecs.kubernetes.talos.dev", "KubeletSpec", "k8s");
pub(crate) const MACHINE_CONFIG: Kind =
    Kind { sensitive: true, ..kind("MachineConfigs.config.talos.dev", "MachineConfig", "config") };
pub(crate) const MACHINE_STATUS: Kind = Kind {
    columns: &[("Stage", "{.stage}"), ("Ready", "{.status.ready}")],
    ..kind("MachineStatuses.runtime.talos.dev", "MachineStatus", "runtime")
};
pub(crate) const MACHINE_TYPE: Kind =
    Kind { columns: &[("Type", "{@}")], ..kind("MachineTypes.config.talos.dev", "MachineType", "config") };
pub(crate) const MANIFEST: Kind = kind("Manifests.kubernetes.talos.dev", "Manifest", "controlplane");
pub(crate) const MEMBER: Kind = Kind {
    columns: &[
        ("Hostname", "{.hostname}"),
        ("Machine Type", "{.machineType}"),
        ("OS", "{.operatingSystem}"),
        ("Addresses", "{.addresses}"),
    ],
    ..kind("Members.cluster.talos.dev", "Member", "cluster")
};
pub(crate) const META_KEY: Kind = Kind {
    aliases: &["meta"],
    columns: &[("Value", "{.value}")],
    ..kind("MetaKeys.runtime.talos.dev", "MetaKey", "runtime")
};
pub(crate) const NODENAME: Kind = Kind {
    columns: &[("Nodename", "{.nodename}")],
    ..kind("Nodenames.kubernetes.talos.dev", "Nodename", "k8s")
};
pub(crate) const OS_ROOT: Kind =
    Kind { sensitive: true, ..kind("OSRootSecrets.secrets.talos.dev", "OSRootSecret", "secrets") };
pub(crate) const PLATFORM: Kind = Kind {
    columns: &[("Platform", "{.platform}")],
    ..kind("PlatformMetadatas.talos.dev", "PlatformMetadata", "runtime")
};
pub(crate) const SCHEMATIC: Kind = Kind {
    since: 14,
    ..kind("ImageFactorySchematics.runtime.talos.dev", "ImageFactorySchematic", "runtime")
};
pub(crate) const SECURITY: Kind = Kind {
    columns: &[("SecureBoot", "{.secureBoot}")],
    ..kind("SecurityStates.talos.dev", "SecurityState", "runtime")
};
pub(crate) const STATIC_POD: Kind = kind("StaticPods.kubernetes.talos.dev", "StaticPod", "k8s");
pub(crate) const STATIC_POD_STATUS: Kind = Kind {
    aliases: &["podstatus"],
    columns: &[("Ready", r#"{.conditions[?(@.type=="Ready")].status}"#)],
    ..kind("StaticPodStatuses.kubernetes.talos.dev", "StaticPodStatus", "k8s")
};
pub(crate) const VERSION: Kind = Kind {
    since: 10,
    columns: &[("Version", "{.version}")],
    ..kind("Versions.runtime.talos.dev", "Version", "runtime")
};

const ALL: [Kind; 22] = [
    BOOT_ID,
    DEFINITION,
    ETCD_MEMBER,
    EXTENSION,
    IDENTITY,
    INFO,
    KERNEL_CMDLINE,
    KUBELET_SPEC,
    MACHINE_CONFIG,
    MACHINE_STATUS,
    MACHINE_TYPE,
    MANIFEST,
    MEMBER,
    META_KEY,
    NODENAME,
    OS_ROOT,
    PLATFORM,
    SCHEMATIC,
    SECURITY,
    STATIC_POD,
    STATIC_POD_STATUS,
    VERSION,
];

impl Kind {
    pub fn all_in(talos: &Version) -> impl Iterator<Item = Kind> {
        ALL.into_iter().filter(|kind| kind.exists_in(talos))
    }

    pub fn exists_in(&self, talos: &Version) -> bool {
        talos.minor >= self.since
    }

    pub fn is_sensitive_in(&self, talos: &Version) -> bool {
        self.sensitive || (*self == KUBELET_SPEC && release::guards_kubelet_spec(talos))
    }

    pub fn definition(&self, talos: &Version) -> ResourceDefinitionSpec {
        let mut aliases: Vec<String> = self.aliases.iter().map(ToString::to_string).collect();
        aliases.push(self.singular.to_lowercase());
        let capitals =
            self.singular.chars().filter(char::is_ascii_uppercase).collect::<String>().to_lowercase();
        if capitals.len() > 1 {
            aliases.extend((!capitals.ends_with('s')).then(|| format!("{capitals}s")));
            aliases.push(capitals);
        }
        let prefixes = self.name.match_indices('.').map(|(dot, _)| self.name[..dot].to_lowercase());
        let column =
            |(name, path): &(&str, &str)| PrintColumn { name: (*name).into(), json_path: (*path).into() };
        ResourceDefinitionSpec {
            resource_type: self.name.into(),
            display_type: self.singular.into(),
            default_namespace: self.namespace.into(),
            all_aliases: aliases.iter().cloned().chain(prefixes).collect(),
            aliases,
            print_columns: self.columns.iter().map(column).collect(),
            sensitivity: if self.is_sensitive_in(talos) {
                Sensitivity::Sensitive
            } else {
                Sensitivity::NonSensitive
            }
            .into(),
        }
    }
}
