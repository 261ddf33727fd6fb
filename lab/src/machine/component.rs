//! The five Kubernetes programs whose versions a machine config sets.

use semver::Version;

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
