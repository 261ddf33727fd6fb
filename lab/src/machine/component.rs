//! The five Kubernetes programs whose versions a machine config sets.

use semver::Version;
use serde_json::Value;

use super::config::spelling;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Kubelet,
}

impl Component {
    pub const ALL: [Self; 5] =
        [Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Proxy, Self::Kubelet];

    pub const STATIC_PODS: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Proxy => "kube-proxy",
            Self::Kubelet => "kubelet",
        }
    }

    /// Its section of v1alpha1.
    pub fn section(self) -> [&'static str; 2] {
        match self {
            Self::ApiServer => ["cluster", "apiServer"],
            Self::ControllerManager => ["cluster", "controllerManager"],
            Self::Scheduler => ["cluster", "scheduler"],
            Self::Proxy => ["cluster", "proxy"],
            Self::Kubelet => ["machine", "kubelet"],
        }
    }

    /// The document that can take that section's place from Talos 1.14.
    pub fn kind(self) -> &'static str {
        match self {
            Self::ApiServer => "KubeAPIServerConfig",
            Self::ControllerManager => "KubeControllerManagerConfig",
            Self::Scheduler => "KubeSchedulerConfig",
            Self::Proxy => "KubeProxyConfig",
            Self::Kubelet => "KubeletConfig",
        }
    }

    pub fn official_image(self, version: impl std::fmt::Display) -> String {
        let registry = if self == Self::Kubelet { "ghcr.io/siderolabs" } else { "registry.k8s.io" };
        format!("{registry}/{}:v{version}", self.name())
    }
}

/// The version in an image's tag. A digest after it is ignored.
pub(crate) fn tagged_version(image: &str) -> Option<Version> {
    let (_, tag) = image.split('@').next()?.rsplit_once(":v")?;
    Version::parse(tag.trim_end_matches("-fat").trim_end_matches("-slim")).ok()
}

/// The `extraArgs` among a component's settings, as flags. From Talos 1.13 a value may be a list.
pub(crate) fn extra_arguments(settings: &Value) -> Vec<String> {
    let mut flags = Vec::new();
    for (name, value) in settings["extraArgs"].as_object().into_iter().flatten() {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        flags.extend(values.iter().map(|value| format!("--{name}={}", spelling(value))));
    }
    flags
}
