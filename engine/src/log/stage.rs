//! Identifies a stage of an operation.
//!
//! The log and the Lease store a stage as text, such as `2. reboot, round 3`. That text is part of the log format,
//! so none of it may be reworded. Decisions use the parsed value.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Component, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StageId {
    /// Which of a bundle's operations it belongs to, from 0.
    pub(crate) part: Option<usize>,
    pub(crate) kind: StageKind,
    /// From 2, when the same work is planned again for the nodes that are left.
    pub(crate) round: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StageKind {
    /// Nothing is planned.
    #[default]
    Empty,
    Talos(Version),
    Kubernetes(Version, KubernetesStage),
    CheckManifestNames,
    BackupBeforeUpgrade,
    /// A stage that no decision needs to recognize, such as `reboot`.
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KubernetesStage {
    CheckApis,
    Pull,
    Component(Component),
    ProxyConfig,
    Manifests,
}

impl StageId {
    pub(crate) fn named(name: &str) -> Self {
        StageKind::Named(name.to_owned()).into()
    }

    fn parse(text: &str) -> Self {
        let part = text
            .split_once(". ")
            .and_then(|(number, rest)| Some((number.parse::<usize>().ok()?.checked_sub(1)?, rest)));
        let text = part.map_or(text, |(_, rest)| rest);
        let round =
            text.rsplit_once(", round ").and_then(|(rest, number)| Some((rest, number.parse().ok()?)));
        let text = round.map_or(text, |(rest, _)| rest);

        let mut known = vec![StageKind::Empty, StageKind::CheckManifestNames, StageKind::BackupBeforeUpgrade];
        if let Some(version) = text.split([' ', ':']).nth(1).and_then(|word| word.parse::<Version>().ok()) {
            use KubernetesStage::{CheckApis, Manifests, ProxyConfig, Pull};
            let stages = [CheckApis, Pull, ProxyConfig, Manifests]
                .into_iter()
                .chain(Component::ALL.map(KubernetesStage::Component));
            known.extend(stages.map(|stage| StageKind::Kubernetes(version.clone(), stage)));
            known.push(StageKind::Talos(version));
        }
        let kind = known
            .into_iter()
            .find(|kind| kind.to_string() == text)
            .unwrap_or_else(|| StageKind::Named(text.to_owned()));
        Self { part: part.map(|(part, _)| part), kind, round: round.map(|(_, round)| round) }
    }
}

impl From<StageKind> for StageId {
    fn from(kind: StageKind) -> Self {
        Self { part: None, kind, round: None }
    }
}

impl From<String> for StageId {
    fn from(text: String) -> Self {
        // Text that would not print the same again, such as `01. reboot`, is kept as it is.
        let parsed = Self::parse(&text);
        if parsed.to_string() == text { parsed } else { Self::named(&text) }
    }
}

impl From<StageId> for String {
    fn from(stage: StageId) -> Self {
        stage.to_string()
    }
}

impl fmt::Display for StageId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let part = self.part.map(|part| format!("{}. ", part + 1)).unwrap_or_default();
        let round = self.round.map(|round| format!(", round {round}")).unwrap_or_default();
        write!(f, "{part}{}{round}", self.kind)
    }
}

impl fmt::Display for StageKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Talos(version) => write!(f, "Talos {version}"),
            Self::Kubernetes(version, stage) => {
                write!(f, "Kubernetes {version}: ")?;
                match stage {
                    KubernetesStage::CheckApis => f.write_str("removed APIs"),
                    KubernetesStage::Pull => f.write_str("pull"),
                    KubernetesStage::Component(component) => component.fmt(f),
                    KubernetesStage::ProxyConfig => f.write_str("kube-proxy's config"),
                    KubernetesStage::Manifests => f.write_str("kube-proxy and CoreDNS"),
                }
            }
            Self::CheckManifestNames => f.write_str("the manifests' names"),
            Self::BackupBeforeUpgrade => f.write_str("etcd backup"),
            Self::Named(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stages_that_released_logs_hold_are_recognized() {
        let version: Version = "v1.35.9".parse().unwrap();
        let kubernetes = |stage| StageId::from(StageKind::Kubernetes(version.clone(), stage));
        for (text, stage) in [
            ("Talos v1.35.9", StageKind::Talos(version.clone()).into()),
            ("Kubernetes v1.35.9: removed APIs", kubernetes(KubernetesStage::CheckApis)),
            ("Kubernetes v1.35.9: pull", kubernetes(KubernetesStage::Pull)),
            ("Kubernetes v1.35.9: kubelet", kubernetes(KubernetesStage::Component(Component::Kubelet))),
            ("Kubernetes v1.35.9: kube-proxy's config", kubernetes(KubernetesStage::ProxyConfig)),
            ("Kubernetes v1.35.9: kube-proxy and CoreDNS", kubernetes(KubernetesStage::Manifests)),
            ("the manifests' names", StageKind::CheckManifestNames.into()),
            ("", StageId::default()),
            ("etcd backup", StageKind::BackupBeforeUpgrade.into()),
            ("2. reboot, round 3", StageId { part: Some(1), round: Some(3), ..StageId::named("reboot") }),
        ] {
            assert_eq!(StageId::from(text.to_owned()), stage);
            assert_eq!(stage.to_string(), text);
        }
    }

    #[test]
    fn any_other_text_is_stored_again_unchanged() {
        for text in ["0. reboot", "01. reboot", "x, round +2", "Talos 1.13.9", "Kubernetes v1.35.9: new"] {
            assert_eq!(StageId::from(text.to_owned()).to_string(), text);
        }
    }
}
