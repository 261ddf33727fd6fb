//! The Kubernetes components that driftlog upgrades, and their images.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Image, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "kebab-case")]
pub enum Component {
    Installer,
    Kubelet,
    #[strum(to_string = "kube-apiserver")]
    ApiServer,
    #[strum(to_string = "kube-controller-manager")]
    ControllerManager,
    #[strum(to_string = "kube-scheduler")]
    Scheduler,
    #[strum(to_string = "kube-proxy")]
    Proxy,
}

impl Component {
    pub const STATIC_PODS: [Self; 3] = [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub const ALL: [Self; 6] = [
        Self::Installer,
        Self::Kubelet,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::Proxy,
    ];
}

pub fn version_of(image: &str) -> Option<Version> {
    Image::parse(image).with_flavour_apart().tag?.parse().ok()
}

/// The `configured` image at another version. A digest is dropped, because it would still select the old one.
pub(crate) fn image_at(component: Component, configured: Option<&str>, version: &Version) -> String {
    match configured.map(|image| Image::parse(image).with_flavour_apart()) {
        Some(Image { repository, flavour, .. }) => format!("{repository}:{version}{flavour}"),
        None if component == Component::Kubelet => format!("ghcr.io/siderolabs/kubelet:{version}"),
        None => format!("registry.k8s.io/{component}:{version}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_version_in_an_image_changes() {
        let version = "1.35.2".parse().unwrap();
        for (configured, moved) in [
            (
                Some("mirror.example:5000/k8s/kubelet:v1.34.3-slim@sha256:00"),
                "mirror.example:5000/k8s/kubelet:v1.35.2-slim",
            ),
            (Some("mirror.example:5000/kubelet"), "mirror.example:5000/kubelet:v1.35.2"),
            (None, "ghcr.io/siderolabs/kubelet:v1.35.2"),
        ] {
            assert_eq!(image_at(Component::Kubelet, configured, &version), moved);
            assert_eq!(version_of(moved).as_ref(), Some(&version));
        }
        assert_eq!(image_at(Component::Proxy, None, &version), "registry.k8s.io/kube-proxy:v1.35.2");
    }
}
