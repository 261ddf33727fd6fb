//! Which moves between Talos releases are safe.

use std::{collections::BTreeSet, sync::LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Minor, Version, clip, list, parse_minor};

const MAX_ENTRIES: usize = 100;

/// One Talos minor and the Kubernetes minors that it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Release {
    /// The Talos minor, such as "1.15".
    #[schemars(length(max = 16), regex(pattern = r"^[0-9]+\.[0-9]+$"))]
    pub talos: String,
    /// Its newest patch. An upgrade that passes through this minor stops there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_patch: Option<Version>,
    /// The oldest Kubernetes minor that it supports, such as "1.33".
    #[schemars(length(max = 16), regex(pattern = r"^[0-9]+\.[0-9]+$"))]
    pub kubernetes_min: String,
    /// The newest Kubernetes minor that it supports, such as "1.38".
    #[schemars(length(max = 16), regex(pattern = r"^[0-9]+\.[0-9]+$"))]
    pub kubernetes_max: String,
}

/// Releases to add to the built-in table. An entry for a minor that is already there wins over it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Compatibility {
    /// Talos minors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES))]
    pub talos: Vec<Release>,
    /// The newest patch of Kubernetes minors. An upgrade that passes through a minor stops there.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_ENTRIES))]
    pub kubernetes: Vec<Version>,
}

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("{0}: give at most {MAX_ENTRIES} entries")]
    TooMany(&'static str),
    #[error("talos[{0}].{1}")]
    InRelease(usize, #[source] Box<Self>),
    #[error("{0}: `{1}` is not a minor; write two numbers in quotes, as in \"1.15\"")]
    NotAMinor(&'static str, String),
    #[error("kubernetesMin: it is above kubernetesMax")]
    Backwards,
    #[error("latestPatch: {0} is not a patch of Talos {1}")]
    OtherMinor(Version, String),
    #[error("talos[{0}]: {1} is listed twice; keep one")]
    TalosTwice(usize, String),
    #[error("kubernetes: {0} is the second patch of its minor; keep one")]
    KubernetesTwice(Version),
}

static BUILT_IN: LazyLock<Compatibility> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../data/compatibility.json")).expect("the built-in table is valid")
});

impl Release {
    pub(crate) fn runs(&self, kubernetes: &Version) -> bool {
        let range = parse_minor(&self.kubernetes_min).zip(parse_minor(&self.kubernetes_max));
        range.is_some_and(|(oldest, newest)| (oldest..=newest).contains(&kubernetes.minor()))
    }

    pub(crate) fn check(&self, talos: &Version, kubernetes: &Version) -> Result<(), Refusal> {
        if self.runs(kubernetes) {
            return Ok(());
        }
        Err(Refusal::KubernetesUnsupported {
            talos: talos.clone(),
            kubernetes: kubernetes.clone(),
            supported: format!("{} to {}", self.kubernetes_min, self.kubernetes_max),
        })
    }

    fn validate(&self) -> Result<Minor, TableError> {
        let read = |field, text: &str| {
            parse_minor(text)
                .filter(|_| text.len() <= 16)
                .ok_or_else(|| TableError::NotAMinor(field, clip(text)))
        };
        let talos = read("talos", &self.talos)?;
        if read("kubernetesMin", &self.kubernetes_min)? > read("kubernetesMax", &self.kubernetes_max)? {
            return Err(TableError::Backwards);
        }
        match &self.latest_patch {
            Some(patch) if patch.minor() != talos => {
                Err(TableError::OtherMinor(patch.clone(), self.talos.clone()))
            }
            _ => Ok(talos),
        }
    }
}

impl Compatibility {
    /// The table that this driftlog was built with.
    pub fn built_in() -> &'static Self {
        &BUILT_IN
    }

    pub fn validate(&self) -> Result<(), TableError> {
        for (field, entries) in [("talos", self.talos.len()), ("kubernetes", self.kubernetes.len())] {
            if entries > MAX_ENTRIES {
                return Err(TableError::TooMany(field));
            }
        }
        let mut seen = BTreeSet::new();
        for (index, release) in self.talos.iter().enumerate() {
            if !seen.insert(release.validate().map_err(|why| TableError::InRelease(index, why.into()))?) {
                return Err(TableError::TalosTwice(index, release.talos.clone()));
            }
        }
        seen.clear();
        match self.kubernetes.iter().find(|patch| !seen.insert(patch.minor())) {
            Some(patch) => Err(TableError::KubernetesTwice(patch.clone())),
            None => Ok(()),
        }
    }

    /// These entries, then the built-in ones.
    fn releases(&self) -> impl Iterator<Item = &Release> {
        self.talos.iter().chain(&BUILT_IN.talos)
    }

    pub(crate) fn release(&self, of: Minor) -> Option<&Release> {
        self.releases().find(|release| parse_minor(&release.talos) == Some(of))
    }

    pub(crate) fn talos_minors(&self) -> BTreeSet<Minor> {
        self.releases().filter_map(|release| parse_minor(&release.talos)).collect()
    }

    pub(crate) fn talos_patch(&self, of: Minor) -> Option<&Version> {
        self.releases().filter_map(|release| release.latest_patch.as_ref()).find(|patch| patch.minor() == of)
    }

    pub(crate) fn kubernetes_patch(&self, of: Minor) -> Option<&Version> {
        self.kubernetes.iter().chain(&BUILT_IN.kubernetes).find(|patch| patch.minor() == of)
    }
}

/// Why driftlog refuses to go from one version to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Refusal {
    #[error("this driftlog knows Talos {}, and {version} is not among them", built_in_range())]
    UnknownRelease { version: Version },
    #[error(
        "Talos {from} is newer than the target {to}. driftlog downgrades only for an UpgradePolicy with `allowDowngrade: true`"
    )]
    Downgrade { from: Version, to: Version },
    #[error("{from} to {to} is more than one minor. Declare {next} first")]
    SkipsMinor { from: Version, to: Version, next: String },
    #[error("Talos {talos} supports Kubernetes {supported}, not {kubernetes}")]
    KubernetesUnsupported { talos: Version, kubernetes: Version, supported: String },
    #[error(
        "this driftlog does not know Talos {minor}. Update driftlog, or add that release to \
         `spec.compatibility.talos`"
    )]
    UnknownTalos { minor: String },
    #[error(
        "this driftlog knows no Talos that supports Kubernetes {version}. Update driftlog, or add such a \
         release to `spec.compatibility.talos`"
    )]
    UnknownKubernetes { version: Version },
    #[error(
        "the path leads through Talos {minor}, whose newest patch this driftlog does not know. Give it as \
         `latestPatch` in `spec.compatibility.talos`"
    )]
    UnknownTalosPatch { minor: String },
    #[error(
        "the path leads through Kubernetes {minor}, whose newest patch this driftlog does not know. Add it \
         to `spec.compatibility.kubernetes`"
    )]
    UnknownKubernetesPatch { minor: String },
    #[error("Kubernetes {from} is ahead of {to} and is not downgraded. Raise kubernetesVersion")]
    KubernetesDowngrade { from: Version, to: Version },
    #[error(
        "Talos {talos} cannot run Kubernetes {kubernetes}, which needs Talos {needed}. Raise talosVersion too"
    )]
    NeedsTalos { talos: Version, kubernetes: Version, needed: String },
    #[error(
        "from Talos {talos} with Kubernetes {kubernetes}, no path to the target keeps to supported pairs. \
         If one is supported after all, say so in `spec.compatibility`"
    )]
    NoPath { talos: Version, kubernetes: Version },
    #[error("its kube-proxy {proxy} would be too old for Kubernetes {kubernetes}; upgrade kube-proxy first")]
    ProxyTooOld { proxy: Version, kubernetes: Version },
    #[error("its kubelet {kubelet} would be too old for Kubernetes {kubernetes}; upgrade that kubelet first")]
    KubeletTooOld { kubelet: Version, kubernetes: Version },
    #[error(
        "an install would drop its kernel arguments {}. To keep them, add them to {}. To let them go, name them in \
         `spec.dropKernelArgs`",
        list(names),
        if *from_image { "its schematic" } else { "`machine.install.extraKernelArgs`" }
    )]
    DropsKernelArgs { names: Vec<String>, from_image: bool },
    #[error(
        "etcd's data needs etcd {data}, and Talos {talos} may run an older etcd that cannot start on it. First set \
         `cluster.etcd.image` to the running version, or run `talosctl etcd downgrade`"
    )]
    EtcdDowngrade { data: String, talos: String },
    #[error(
        "etcd on Talos {talos} is two minor versions ahead of etcd on {other}, so they cannot run together. \
         Upgrade {other} first"
    )]
    EtcdSkipsMinor { talos: Version, other: String },
    #[error(
        "its declared config names the schematic {configured:.12}, but its target is {target:.12}. A config does not \
         change what is installed. Set `spec.schematic` to the one that you want, and name the same in the config"
    )]
    SchematicConflict { configured: String, target: String },
}

fn built_in_range() -> String {
    let minor = |release: Option<&'static Release>| release.map_or("", |release| &release.talos);
    format!("{} to {}", minor(BUILT_IN.talos.first()), minor(BUILT_IN.talos.last()))
}

/// Checks a downgrade of Talos on one node, which runs the Kubernetes version `kubernetes`.
pub(crate) fn check_downgrade(
    from: &Version,
    to: &Version,
    kubernetes: Option<&Version>,
    table: &Compatibility,
) -> Result<(), Refusal> {
    let known = |talos: &Version| {
        table.release(talos.minor()).ok_or_else(|| Refusal::UnknownRelease { version: talos.clone() })
    };
    let (_, target) = (known(from)?, known(to)?);
    // Talos tests only moves between adjacent minors.
    let ((major, from_minor), (_, to_minor)) = (from.minor(), to.minor());
    if from_minor.saturating_sub(to_minor) > 1 {
        let step = from_minor - 1;
        let next =
            table.talos_patch((major, step)).map_or_else(|| format!("v{major}.{step}"), Version::to_string);
        return Err(Refusal::SkipsMinor { from: from.clone(), to: to.clone(), next });
    }
    kubernetes.map_or(Ok(()), |kubernetes| target.check(to, kubernetes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_supported_move_to_the_minor_before_passes() {
        let check = |from: &str, to: &str, kubernetes: &str, table: &Compatibility| {
            check_downgrade(
                &from.parse().unwrap(),
                &to.parse().unwrap(),
                Some(&kubernetes.parse().unwrap()),
                table,
            )
            .map_err(|refusal| refusal.to_string())
        };
        let mut table = Compatibility::default();
        assert_eq!(check("1.13.9", "1.12.6", "1.34.3", &table), Ok(()));
        for (from, to, kubernetes, why) in [
            ("1.12.6", "1.10.2", "1.33.0", "Declare v1.11.6 first"),
            ("1.14.0", "1.13.9", "1.30.1", "1.31 to 1.36"),
            ("1.8.4", "1.7.7", "1.30.1", "1.8 to 1.14"),
            ("1.15.0", "1.14.0", "1.36.1", "v1.15.0 is not among"),
        ] {
            assert!(check(from, to, kubernetes, &table).unwrap_err().contains(why), "{why}");
        }
        table.talos.push(Release { talos: "1.15".into(), ..BUILT_IN.talos.last().unwrap().clone() });
        assert_eq!(check("1.15.0", "1.14.0", "1.36.1", &table), Ok(()));
    }
}
