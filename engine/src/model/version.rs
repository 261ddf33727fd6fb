//! Talos and Kubernetes version numbers.

use std::{fmt, str::FromStr};

use super::{clip, serde_as_text};

/// A Talos or Kubernetes release. Read with or without its `v`, printed with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(semver::Version);

/// Major and minor number.
pub(crate) type Minor = (u64, u64);

impl Version {
    pub(crate) fn minor(&self) -> Minor {
        (self.0.major, self.0.minor)
    }

    /// The labels of the partitions that hold a node's data: EPHEMERAL, and from Talos 1.14 also `own_from_1_14`.
    /// An older Talos keeps that data inside EPHEMERAL, and refuses those labels.
    pub(crate) fn data_volumes(&self, own_from_1_14: &[&str]) -> Vec<String> {
        let more = own_from_1_14.iter().filter(|_| self.minor() >= (1, 14));
        ["EPHEMERAL"].iter().chain(more).map(|label| (*label).to_owned()).collect()
    }

    /// Whether install and reboot are separate calls on a node that runs this Talos.
    pub fn has_lifecycle_api(&self) -> bool {
        self.minor() >= (1, 13)
            && !matches!(
                (self.minor(), self.0.patch, self.0.pre.as_str()),
                ((1, 13), 0, "alpha.0" | "alpha.1" | "alpha.2")
            )
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a version; give all three numbers, as in v1.13.9")]
pub struct NotAVersion(String, #[source] Option<semver::Error>);

impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.trim().strip_prefix(['v', 'V']).unwrap_or(text.trim());
        match semver::Version::parse(bare) {
            Ok(version) if version.build.is_empty() && bare.len() < 64 => Ok(Self(version)),
            parsed => Err(NotAVersion(clip(text), parsed.err())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

serde_as_text!(Version, {
    "type": "string",
    "maxLength": 63,
    "pattern": "^v?(0|[1-9][0-9]*)\\.(0|[1-9][0-9]*)\\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?$"
});

pub(crate) fn parse_minor(text: &str) -> Option<Minor> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}
