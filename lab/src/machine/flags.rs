//! The arguments that pass validation and then keep a component or etcd from running.

use semver::Version;
use serde_json::Value;

use super::{
    component::{Component, extra_arguments, tagged_version},
    config::Config,
};
use crate::{etcd::Program, scenario::NodePlan};

/// By the minor of Kubernetes that no longer knows them. This is a sample, and not every removal.
const REMOVED_FLAGS: [(u64, Component, &str); 7] = [
    (27, Component::ControllerManager, "enable-taint-manager pod-eviction-timeout"),
    (27, Component::Kubelet, "master-service-namespace"),
    (31, Component::ControllerManager, "volume-host-cidr-denylist volume-host-allow-local-loopback"),
    (31, Component::Kubelet, "keep-terminated-pod-volumes iptables-drop-bit iptables-masquerade-bit"),
    (33, Component::ApiServer, "cloud-config"),
    (34, Component::Kubelet, "cloud-config"),
    (35, Component::Kubelet, "pod-infra-container-image"),
];
const REMOVED_GATES: [(u64, &str); 7] = [
    (27, "EphemeralContainers CSIMigration"),
    (30, "RemoveSelfLink ExpandedDNSConfig"),
    (31, "APIPriorityAndFairness"),
    (32, "ServerSideApply ValidatingAdmissionPolicy KMSv2"),
    (33, "AppArmor CPUManager DisableCloudProviders"),
    (34, "DevicePluginCDIDevices PodDisruptionConditions"),
    (35, "UserNamespacesPodSecurityStandards SizeMemoryBackedVolumes"),
];
const REMOVED_PLUGINS: [(u64, &str); 2] = [(25, "PodSecurityPolicy"), (30, "SecurityContextDeny")];

fn has(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

fn first_among(settings: &Value, reserved: &[(bool, &str)]) -> Option<String> {
    let mut keys = settings["extraArgs"].as_object()?.keys();
    let key = keys.find(|key| reserved.iter().any(|(applies, words)| *applies && has(words, key)))?;
    Some(format!("extra arg {key:?} is not allowed"))
}

/// Why Talos's controller renders nothing from these settings: it sets that argument itself.
pub(super) fn reserved(component: Component, settings: &Value, talos: &Version) -> Option<String> {
    let is_document = settings.get("kind").is_some();
    let reserved: &[_] = match component {
        Component::Kubelet => &[(
            true,
            "bootstrap-kubeconfig kubeconfig container-runtime container-runtime-endpoint config cert-dir",
        )],
        Component::ApiServer => &[
            (
                true,
                "etcd-servers client-ca-file requestheader-client-ca-file proxy-client-cert-file \
                 proxy-client-key-file encryption-provider-config etcd-cafile etcd-certfile etcd-keyfile \
                 kubelet-client-certificate kubelet-client-key service-account-key-file \
                 service-account-signing-key-file tls-cert-file tls-private-key-file",
            ),
            (talos.minor >= 9, "authorization-config"),
            (talos.minor >= 14, "tls-min-version"),
        ],
        Component::ControllerManager => &[(
            true,
            "cluster-signing-cert-file cluster-signing-key-file authentication-kubeconfig \
             authorization-kubeconfig root-ca-file service-account-private-key-file",
        )],
        Component::Scheduler => {
            &[(true, "kubeconfig authentication-kubeconfig authorization-kubeconfig config")]
        }
        Component::Proxy => &[(!is_document, "kubeconfig"), (is_document, "config")],
    };
    first_among(settings, reserved)
}

/// The same for etcd.
pub(crate) fn reserved_for_etcd(settings: &Value, talos: &Version) -> Option<String> {
    first_among(
        settings,
        &[
            (
                true,
                "name data-dir auto-tls peer-auto-tls listen-peer-urls listen-client-urls client-cert-auth \
                 cert-file key-file trusted-ca-file peer-client-cert-auth peer-cert-file peer-key-file \
                 peer-trusted-ca-file",
            ),
            (
                talos.minor < 14,
                "experimental-initial-corrupt-check experimental-watch-progress-notify-interval \
                 experimental-compact-hash-check-enabled",
            ),
            (
                talos.minor >= 14,
                "listen-client-http-urls feature-gates watch-progress-notify-interval tls-min-version",
            ),
        ],
    )
}

/// Why the component exits as it starts. The lab does not list the valid names, so it takes those that begin
/// with `no-such-` or `NoSuch` as unknown.
pub(super) fn rejected(component: Component, settings: &Value, image: &str) -> Option<String> {
    let minor = tagged_version(image)?.minor;
    let is_unknown = |removed: &[(u64, &str)], name: &str| {
        name.starts_with("NoSuch") || removed.iter().any(|(since, names)| minor >= *since && has(names, name))
    };
    let arguments = extra_arguments(settings);
    let in_file = ["extraConfig", "config"].map(|key| settings[key]["featureGates"].as_object());
    let mut gates: Vec<_> =
        in_file.into_iter().flatten().flat_map(|gates| gates.keys().map(String::as_str)).collect();
    for (flag, value) in arguments.iter().filter_map(|argument| argument.strip_prefix("--")?.split_once('='))
    {
        let mut removed =
            REMOVED_FLAGS.iter().filter(|(since, owner, _)| minor >= *since && *owner == component);
        if flag.starts_with("no-such-") || removed.any(|(.., flags)| has(flags, flag)) {
            return Some(format!("unknown flag: --{flag}"));
        }
        let mut names = value.split(',').filter_map(|item| item.trim().split('=').next());
        if flag == "feature-gates" {
            gates.extend(names);
        } else if flag.ends_with("-admission-plugins")
            && let Some(plugin) = names.find(|name| is_unknown(&REMOVED_PLUGINS, name))
        {
            return Some(format!("{flag} plugin {plugin:?} is unknown"));
        }
    }
    let gate = gates.into_iter().find(|gate| is_unknown(&REMOVED_GATES, gate))?;
    Some(format!("unrecognized feature gate: {gate}"))
}

/// A lab starts as a cluster that works, so it refuses a config with which a node would not come up.
pub(super) fn check_first_config(config: &Config, plan: &NodePlan) -> Result<(), String> {
    if plan.maintenance {
        return Ok(());
    }
    for component in
        Component::ALL.into_iter().filter(|component| plan.control_plane || *component == Component::Kubelet)
    {
        let (settings, image) = (config.settings(component), config.image(component, &plan.talos));
        if let Some(why) =
            reserved(component, settings, &plan.talos).or_else(|| rejected(component, settings, &image))
        {
            return Err(format!("{} would not start: {why}", component.name()));
        }
    }
    match Program::of(config, &plan.talos).refusal {
        Some(why) if plan.control_plane => Err(format!("etcd would not start: {why}")),
        _ => Ok(()),
    }
}
