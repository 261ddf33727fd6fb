//! Which moves between Talos releases are safe.

use std::{fmt, sync::LazyLock};

use serde::{Deserialize, Serialize};

use crate::{Version, version::Minor};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Release {
    talos: String,
    latest_patch: Option<Version>,
    kubernetes_min: String,
    kubernetes_max: String,
}

static RELEASES: LazyLock<Vec<Release>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../data/compatibility.json")).expect("the built-in table is valid")
});

fn minor(text: &str) -> Option<Minor> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn release(of: Minor) -> Option<&'static Release> {
    RELEASES.iter().find(|release| minor(&release.talos) == Some(of))
}

/// Why a move is not made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Refusal {
    UnknownRelease { version: Version },
    Downgrade { from: Version, to: Version },
    SkipsMinor { from: Version, to: Version, next: String },
    KubernetesUnsupported { talos: Version, kubernetes: Version, supported: String },
}

/// Checks that `talos` is a release that driftlog knows, and that it can run `kubernetes`.
pub(crate) fn check_pair(talos: &Version, kubernetes: Option<&Version>) -> Result<(), Refusal> {
    let known = release(talos.minor()).ok_or_else(|| Refusal::UnknownRelease { version: talos.clone() })?;
    let range = minor(&known.kubernetes_min)..=minor(&known.kubernetes_max);
    match kubernetes {
        Some(kubernetes) if !range.contains(&Some(kubernetes.minor())) => {
            Err(Refusal::KubernetesUnsupported {
                talos: talos.clone(),
                kubernetes: kubernetes.clone(),
                supported: format!("{} to {}", known.kubernetes_min, known.kubernetes_max),
            })
        }
        _ => Ok(()),
    }
}

/// Checks one node's move from one Talos release to another while it runs `kubernetes`.
pub(crate) fn check_move(
    from: &Version,
    to: &Version,
    kubernetes: Option<&Version>,
    allow_downgrade: bool,
) -> Result<(), Refusal> {
    if to < from && !allow_downgrade {
        return Err(Refusal::Downgrade { from: from.clone(), to: to.clone() });
    }
    check_pair(from, None)?;
    check_pair(to, None)?;
    // Talos tests only moves between adjacent minors.
    let ((major, from_minor), (_, to_minor)) = (from.minor(), to.minor());
    if from_minor.abs_diff(to_minor) > 1 {
        let step = if to > from { from_minor + 1 } else { from_minor - 1 };
        let patch = release((major, step)).and_then(|release| release.latest_patch.as_ref());
        let next = patch.map_or_else(|| format!("v{major}.{step}"), Version::to_string);
        return Err(Refusal::SkipsMinor { from: from.clone(), to: to.clone(), next });
    }
    check_pair(to, kubernetes)
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UnknownRelease { version } => {
                let known = |release: Option<&'static Release>| release.map_or("", |release| &release.talos);
                let (oldest, newest) = (known(RELEASES.first()), known(RELEASES.last()));
                write!(f, "this driftlog knows Talos {oldest} to {newest}, and {version} is not among them")
            }
            Self::Downgrade { from, to } => write!(
                f,
                "{from} is ahead of {to}. Raise talosVersion, or add an UpgradePolicy with `allowDowngrade: true`"
            ),
            Self::SkipsMinor { from, to, next } => {
                write!(f, "{from} to {to} is more than one minor. Declare {next} first")
            }
            Self::KubernetesUnsupported { talos, kubernetes, supported } => {
                write!(f, "Talos {talos} supports Kubernetes {supported}, not {kubernetes}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(from: &str, to: &str, kubernetes: &str) -> Result<(), String> {
        check_move(&from.parse().unwrap(), &to.parse().unwrap(), Some(&kubernetes.parse().unwrap()), false)
            .map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn only_a_supported_move_to_the_same_or_next_minor_passes() {
        assert_eq!(check("1.12.6", "1.13.9", "1.34.3"), Ok(()));
        assert_eq!(check("1.13.9", "1.14.0-rc.1", "1.36.0"), Ok(()));
        assert!(check("1.10.2", "1.13.9", "1.33.0").unwrap_err().contains("Declare v1.11.6 first"));
        assert!(check("1.12.6", "1.12.5", "1.34.3").unwrap_err().contains("allowDowngrade"));
        assert!(check("1.12.6", "1.13.9", "1.30.1").unwrap_err().contains("1.31 to 1.36"));
        assert!(check("1.7.7", "1.8.4", "1.30.1").unwrap_err().contains("1.8 to 1.14"));
        assert!(check("1.14.0", "1.15.0", "1.36.1").unwrap_err().contains("v1.15.0 is not among"));
    }
}
