//! The keys and documents that each Talos release knows.

use semver::Version;

const TOP_KEYS: &str = "version debug persist machine cluster";
const MACHINE_KEYS: &str = "type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install files env \
    time sysctls sysfs registries systemDiskEncryption features udev logging kernel seccompProfiles nodeLabels \
    nodeAnnotations nodeTaints";
const CLUSTER_KEYS: &str = "id secret controlPlane clusterName network token aescbcEncryptionSecret \
    secretboxEncryptionSecret ca acceptedCAs aggregatorCA serviceAccount apiServer controllerManager proxy scheduler \
    discovery etcd coreDNS externalCloudProvider extraManifests extraManifestHeaders inlineManifests adminKubeconfig \
    allowSchedulingOnMasters allowSchedulingOnControlPlanes";

/// Kinds without their ending `Config`, by the minor release that brought them.
const KINDS: [(u64, &str); 6] = [
    (
        8,
        "EventSink ExtensionService KmsgLog KubeSpanEndpoints NetworkDefaultAction NetworkRule SideroLink TrustedRoots \
         Volume WatchdogTimer",
    ),
    (10, "Ethernet PCIDriverRebind UserVolume"),
    (11, "ExistingVolume RawVolume SwapVolume Zswap"),
    (
        12,
        "Bond Bridge DHCPv4 DHCPv6 DummyLink HCloudVIP Hostname Layer2VIP Link LinkAlias OOM RegistryAuth \
          RegistryMirror RegistryTLS Resolver StaticHost TimeSync VLAN Wireguard",
    ),
    (13, "BlackholeRoute Environment ExternalVolume ImageVerification KubeSpan RoutingRule TCPProbe VRF"),
    (
        14,
        "BGPInstance CRIBaseRuntimeSpec CRICustomization Container DiscoveryIdentity DiscoveryService EtcFile \
          FilesystemScrub FilesystemTrim HTTPProbe ImageCache KernelModule KubeAPIServer KubeAPIServerCA \
          KubeAdmissionControl KubeAggregatorCA KubeAuditPolicy KubeAuthentication KubeAuthorizer KubeCluster \
          KubeControllerManager KubeCoreDNS KubeCredentialProvider KubeEtcdEncryption KubeExternalManifest \
          KubeFlannelCNI KubeInlineManifest KubeNetwork KubeNode KubePrism KubeProxy KubeScheduler KubeServiceAccount \
          KubeStaticPod KubeTalosAPIAccess Kubelet LVMLogicalVolume LVMVolumeGroup RAIDArray SecurityProfile Sysctl \
          Sysfs UdevRules UnattendedInstall Veth",
    ),
];

const LIVE_MACHINE_KEYS: &str = "ca acceptedCAs certSANs time install network sysfs sysctls logging controlPlane kubelet \
    kernel registries pods seccompProfiles nodeAnnotations nodeLabels nodeTaints";

fn has(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// `section` is `machine`, `cluster`, or empty for the top of v1alpha1.
pub(super) fn knows_key(talos: &Version, section: &str, key: &str) -> bool {
    match section {
        "machine" => has(MACHINE_KEYS, key) || (key == "baseRuntimeSpecOverrides" && talos.minor >= 9),
        "cluster" => has(CLUSTER_KEYS, key),
        _ => has(TOP_KEYS, key),
    }
}

pub(super) fn knows_kind(talos: &Version, kind: &str) -> bool {
    let stem = kind.strip_suffix("Config");
    stem.is_some_and(|stem| KINDS.iter().any(|(since, stems)| talos.minor >= *since && has(stems, stem)))
}

/// Whether this key of `machine` can change without a reboot.
pub(super) fn is_live(key: &str) -> bool {
    has(LIVE_MACHINE_KEYS, key)
}

/// The same for `machine.features`.
pub(super) fn is_live_feature(talos: &Version, key: &str) -> bool {
    has("kubernetesTalosAPIAccess kubePrism hostDNS", key)
        || (talos.minor >= 9 && has("imageCache nodeAddressSortAlgorithm", key))
}
