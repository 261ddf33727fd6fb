//! What applying a config would do to a node. Places are written as `Path::is_within` reads them.

use super::{
    Config,
    diff::{Difference, for_each_difference},
    document::{LINK_KINDS, VIP_KINDS},
    path::Path,
    scalar::Value,
};
use crate::model::{Minor, Version};

/// The first Talos that accepts every change without a reboot, whether or not it takes effect.
const ACCEPTS_EVERYTHING: Minor = (1, 14);

/// The places in v1alpha1 that Talos changes while it runs, by the release that began to.
const IMMEDIATE_SINCE: &[(Minor, &[&str])] = &[
    (
        (0, 0),
        &[
            "debug",
            "cluster",
            "machine.acceptedCAs",
            "machine.ca",
            "machine.certSANs",
            "machine.controlPlane",
            "machine.features.hostDNS",
            "machine.features.kubePrism",
            "machine.features.kubernetesTalosAPIAccess",
            "machine.install",
            "machine.kernel",
            "machine.kubelet",
            "machine.logging",
            "machine.network",
            "machine.nodeAnnotations",
            "machine.nodeLabels",
            "machine.nodeTaints",
            "machine.pods",
            "machine.registries",
            "machine.seccompProfiles",
            "machine.sysctls",
            "machine.sysfs",
            "machine.time",
        ],
    ),
    ((1, 9), &["machine.features.imageCache", "machine.features.nodeAddressSortAlgorithm"]),
    ((1, 14), &["machine.baseRuntimeSpecOverrides", "machine.udev"]),
];

/// Accepted by a running node, but read only when it boots.
const READ_AT_BOOT: &[&str] = &[
    "cluster.etcd.advertisedSubnets",
    "cluster.etcd.extraArgs",
    "cluster.etcd.image",
    "cluster.etcd.listenSubnets",
    "cluster.etcd.subnet",
    "machine.registries.config.*.auth",
    "EnvironmentConfig",
    "RegistryAuthConfig",
    "SecurityProfileConfig",
    "RawVolumeConfig.encryption",
    "SwapVolumeConfig.encryption",
    "UserVolumeConfig.encryption",
    "VolumeConfig.encryption",
];

/// Besides the kinds for links and virtual IPs.
const CAN_CUT_OFF: &[&str] = &[
    "machine.acceptedCAs",
    "machine.ca",
    "machine.certSANs",
    "machine.features.hostDNS",
    "machine.features.kubePrism",
    "machine.features.nodeAddressSortAlgorithm",
    "machine.kubelet.nodeIP",
    "machine.network",
    "machine.sysctls.net*",
    "machine.sysfs.class*",
    "machine.token",
    "cluster.acceptedCAs",
    "cluster.apiServer.certSANs",
    "cluster.ca",
    "cluster.controlPlane",
    // KubeSpan finds its peers through discovery.
    "cluster.discovery",
    "BGP*",
    "BlackholeRouteConfig",
    "DHCP*",
    "Discovery*",
    "EthernetConfig",
    "HostnameConfig",
    "KubeAPIServerCAConfig",
    "KubeAPIServerConfig.apiPort",
    "KubeAPIServerConfig.certExtraSANs",
    "KubeClusterConfig.endpoint",
    "KubeNodeConfig.nodeIP",
    "KubePrismConfig",
    "KubeSpan*",
    "LinkAliasConfig",
    "Network*",
    "PCIDriverRebindConfig",
    "ResolverConfig",
    "RoutingRuleConfig",
    "SideroLinkConfig",
    "StaticHostConfig",
    "SysctlConfig.params.net*",
    "SysfsConfig.params.class*",
];

const GUARDED: &[&str] = &[
    "machine.type",
    "machine.install.disk",
    "machine.install.diskSelector",
    "UnattendedInstallConfig.provisioning.diskSelector",
    "machine.acceptedCAs",
    "machine.ca",
    "machine.token",
    "cluster.acceptedCAs",
    "cluster.aescbcEncryptionSecret",
    "cluster.aggregatorCA",
    "cluster.ca",
    "cluster.clusterName",
    "cluster.controlPlane.endpoint",
    "cluster.etcd.ca",
    "cluster.id",
    "cluster.network.dnsDomain",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "cluster.secret",
    "cluster.secretboxEncryptionSecret",
    "cluster.serviceAccount",
    "cluster.token",
    "DiscoveryIdentityConfig",
    "KubeAPIServerCAConfig",
    "KubeAggregatorCAConfig",
    "KubeClusterConfig",
    "KubeEtcdEncryptionConfig",
    "KubeNetworkConfig.dnsDomain",
    "KubeNetworkConfig.podSubnets",
    "KubeNetworkConfig.serviceSubnets",
    "KubeServiceAccountConfig",
];

/// The changed paths that call for care, spelled as [`Config::diff`] spells them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Impact {
    /// Take effect only after a reboot.
    pub reboot: Vec<String>,
    /// Could cut the node off.
    pub network: Vec<String>,
    /// Change the node's type or install disk, or the cluster's secrets or identity.
    pub guarded: Vec<String>,
}

pub fn impact(live: &Config, wanted: &Config, talos: &Version) -> Impact {
    // Up to 1.13, even the features that can change at once cannot if only one side has the section.
    let features_appear = talos.minor() < ACCEPTS_EVERYTHING && has_features(live) != has_features(wanted);
    let mut impact = Impact::default();
    for_each_difference(live, wanted, &mut |difference| {
        let path = &difference.path;
        if !is_immediate(path, talos)
            || features_appear && path.is_within(&["machine.features"])
            || path.is_within(READ_AT_BOOT)
            || changes_loaded_module(&difference, live)
        {
            impact.reboot.push(path.to_string());
        }
        if [CAN_CUT_OFF, LINK_KINDS, VIP_KINDS].iter().any(|places| path.is_within(places)) {
            impact.network.push(path.to_string());
        }
        if path.is_within(GUARDED) {
            impact.guarded.push(path.to_string());
        }
    });
    impact
}

/// Whether Talos would answer NO_REBOOT and TRY with InvalidArgument.
///
/// Talos compares more strictly than [`Config::diff`]: to it, `files: []` differs from no `files`. So
/// this can be true although [`impact`] finds nothing that needs a reboot.
pub fn refused_without_reboot(live: &Config, wanted: &Config, talos: &Version) -> bool {
    let fixed_part = |config: &Config| {
        let mut body = config.v1alpha1.body.clone();
        for place in immediate_places(talos).flatten() {
            body.remove_at(place);
        }
        Value::with_empties(&body, config.v1alpha1.id.schema())
    };
    talos.minor() < ACCEPTS_EVERYTHING && fixed_part(live) != fixed_part(wanted)
}

fn immediate_places(talos: &Version) -> impl Iterator<Item = &'static [&'static str]> {
    IMMEDIATE_SINCE.iter().filter(|(since, _)| *since <= talos.minor()).map(|(_, places)| *places)
}

fn is_immediate(path: &Path, talos: &Version) -> bool {
    !path.is_in_v1alpha1() || immediate_places(talos).any(|places| path.is_within(places))
}

fn has_features(config: &Config) -> bool {
    config.v1alpha1.body.at("machine.features").is_some_and(|features| !features.is_null())
}

/// Talos loads a new kernel module at once, but never unloads one or gives it new parameters.
fn changes_loaded_module(difference: &Difference, live: &Config) -> bool {
    let Difference { path, from, to, .. } = difference;
    if path.is_one_of(&["machine.kernel.modules"]) {
        let wanted = to.map_or(&[][..], Value::items);
        return from.is_some_and(|loaded| loaded.items().iter().any(|module| !wanted.contains(module)));
    }
    path.is_within(&["KernelModuleConfig"]) && live.document(path.document()).is_some()
}
