//! Which images exist, and what system each installer installs.

use semver::Version;
use sha2::{Digest, Sha256};

use super::{
    component::{Component, tagged_version},
    release::{self, RELEASES, Release},
};

pub(crate) const PLAIN_INSTALLER: &str = "ghcr.io/siderolabs/installer";
pub(crate) const EMPTY_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
pub(crate) const METAL: &str = "metal";
/// A bare digest is traced back to its tag by trying every patch release up to this one.
const LAST_PATCH: u64 = 99;

/// What a repository's name says about the system in it.
#[derive(Clone, Debug)]
pub(crate) struct Flavour {
    pub repository: String,
    pub platform: String,
    pub secure_boot: bool,
    pub schematic: Option<String>,
}

impl Flavour {
    /// Each registry signs its Secure Boot images with a key of its own.
    pub fn registry(&self) -> &str {
        self.repository.split('/').next().unwrap_or_default()
    }

    pub fn of(repository: &str) -> Result<Self, &'static str> {
        let (parent, last) = repository.rsplit_once('/').unwrap_or(("", repository));
        if last.contains([':', '@']) {
            return Err("give the repository without a tag or digest");
        }
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-/:[]".contains(c);
        let is_well_formed = repository.chars().all(is_allowed) && !repository.split('/').any(str::is_empty);
        let is_schematic = last.len() == 64 && last.bytes().all(|byte| byte.is_ascii_hexdigit());
        if repository.starts_with("factory.talos.dev/") && !is_schematic {
            return Err("an Image Factory repository ends in a schematic id of 64 hex digits");
        }
        if !is_well_formed {
            return Err("not an image repository such as ghcr.io/siderolabs/installer");
        }
        let kind = if is_schematic { parent.rsplit('/').next().unwrap_or(parent) } else { last };
        let platform =
            kind.trim_end_matches("-secureboot").strip_suffix("-installer").filter(|_| is_schematic);
        Ok(Self {
            repository: repository.into(),
            platform: platform.unwrap_or(METAL).into(),
            secure_boot: kind.ends_with("-secureboot"),
            schematic: is_schematic.then(|| last.into()),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Installer {
    /// The name that it was pulled by.
    pub reference: String,
    /// `repository@digest`
    pub pinned: String,
    pub version: Version,
    pub flavour: Flavour,
}

impl Installer {
    /// Every registry is taken to hold every release that the lab simulates, and nothing else.
    pub fn find(reference: &str) -> Option<Self> {
        let (name, digest) = reference.split_once('@').map_or((reference, None), |(a, b)| (a, Some(b)));
        let (repository, tag) = match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, tag),
            _ => (name, "latest"),
        };
        let tagged = tag.strip_prefix('v').and_then(|version| Version::parse(version).ok());
        let version = match digest {
            // The digest wins over the tag.
            Some(digest) => {
                let patches = |minor| (0..=LAST_PATCH).map(move |patch| Version::new(1, minor, patch));
                let mut known =
                    tagged.into_iter().chain(RELEASES.iter().flat_map(|release| patches(release.minor)));
                known.find(|version| digest_of(repository, version) == digest)?
            }
            None => tagged?,
        };
        Release::of(&version)?;
        if repository == PLAIN_INSTALLER && !release::has_plain_installer(&version) {
            return None;
        }
        Some(Self {
            reference: reference.into(),
            pinned: format!("{repository}@{}", digest_of(repository, &version)),
            flavour: Flavour::of(repository).ok()?,
            version,
        })
    }
}

/// Whether the tag is a Kubernetes release that some simulated Talos supports, in a registry that answers.
pub(crate) fn holds_kubernetes(reference: &str) -> bool {
    let is_released = |version| RELEASES.iter().any(|release| release.supports(&version));
    !reference.starts_with("missing.example/") && tagged_version(reference).is_some_and(is_released)
}

/// The repository of an image that is named after a Kubernetes component.
pub(crate) fn kubernetes_repository(reference: &str) -> Option<&str> {
    let name = reference.split('@').next()?;
    let repository = name
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or(name, |(repository, _)| repository);
    let last = repository.rsplit('/').next()?;
    Component::ALL.iter().any(|component| last.starts_with(component.name())).then_some(repository)
}

/// `repository@digest`, if that Kubernetes image exists.
pub(crate) fn pin_kubernetes(reference: &str) -> Option<String> {
    let (repository, version) = (kubernetes_repository(reference)?, tagged_version(reference)?);
    let digest = reference
        .split_once('@')
        .map_or_else(|| digest_of(repository, &version), |(_, digest)| digest.into());
    holds_kubernetes(reference).then(|| format!("{repository}@{digest}"))
}

fn digest_of(repository: &str, version: &Version) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(format!("{repository}:v{version}"))))
}
