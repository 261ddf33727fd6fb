//! Chooses the installer image for a node, changing only what was asked.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::model::{Build, Image, NodeFacts, Schematic, Version, clip, serde_as_text};

const PUBLIC_FACTORY: &str = "factory.talos.dev";
const STOCK_INSTALLER: &str = "ghcr.io/siderolabs/installer";
const METAL: &str = "metal";

/// An installer's repository: its image name without tag or digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installer(String);

/// Why an installer's name is invalid, or no installer can be chosen for a node.
#[derive(Debug, thiserror::Error)]
pub enum InstallerError {
    #[error("installer `{0}` needs a registry and a path, as in factory.talos.dev/metal-installer/SCHEMATIC")]
    NoRegistry(String),
    #[error("installer `{0}` must come without tag or digest: the tag is the declared Talos version")]
    HasTag(String),
    #[error("installer `{0}` is not an image name")]
    NotAnImage(String),
    #[error("{0} is not an Image Factory installer, so it cannot carry a schematic")]
    NoSchematic(Installer),
    #[error("{0} is not published for {1}")]
    NotPublished(Installer, Version),
    #[error("the node uses Secure Boot, and {0} is not signed for that")]
    NotSigned(Installer),
    #[error("the node's config names no installer")]
    NotConfigured,
    #[error(
        "the node uses Secure Boot and its image was built by {factory}, but its config names {registry}, which may sign with another key"
    )]
    OtherSigner { factory: String, registry: String },
    #[error("the node uses Secure Boot, and driftlog cannot tell which Image Factory signed its image")]
    UnknownSigner,
    #[error("the node has extensions but no schematic, and its config names no image that holds them")]
    UnknownExtensions,
    #[error("the Image Factory has no installer name for platform {0}")]
    UnknownPlatform(String),
    #[error(
        "{0} does not have the image that the node needs, and driftlog does not switch to another registry by itself"
    )]
    OtherRegistry(Installer),
}

/// What a name of the form `PREFIX/[PLATFORM-]installer[-secureboot]/SCHEMATIC` says.
struct FactoryName<'a> {
    stem: &'a str,
    platform: &'a str,
    secure_boot: bool,
    schematic: &'a str,
}

impl<'a> FactoryName<'a> {
    fn of(repository: &'a str) -> Option<Self> {
        let (stem, schematic) = repository.rsplit_once('/').filter(|(_, id)| Schematic::is_id(id))?;
        let (_, flavour) = stem.rsplit_once('/')?;
        let unsigned = flavour.strip_suffix("-secureboot");
        let platform = match unsigned.unwrap_or(flavour) {
            "installer" => METAL,
            other => other.strip_suffix("-installer")?,
        };
        Some(Self { stem, platform, secure_boot: unsigned.is_some(), schematic })
    }
}

impl Installer {
    pub(crate) fn of_image(image: &str) -> Option<Self> {
        Image::parse(image).repository.parse().ok()
    }

    pub(crate) fn schematic_in(image: &str) -> Option<&str> {
        FactoryName::of(Image::parse(image).repository).map(|name| name.schematic)
    }

    fn factory(&self) -> Option<FactoryName<'_>> {
        FactoryName::of(&self.0)
    }

    pub(crate) fn schematic(&self) -> Option<&str> {
        self.factory().map(|name| name.schematic)
    }

    fn registry(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// Sidero's own plain installer, wherever it is mirrored.
    fn is_plain(&self) -> bool {
        self.0.ends_with("/installer")
    }

    pub(crate) fn is_published_for(&self, talos: &Version) -> bool {
        self.0 != STOCK_INSTALLER || talos.minor() < (1, 14)
    }

    /// This repository with the wanted schematic in its name, if it has an image for `talos`.
    fn adapted(mut self, wanted: &Wanted, talos: &Version) -> Result<Self, InstallerError> {
        if let Some(schematic) = &wanted.schematic {
            let Some(name) = self.factory() else { return Err(InstallerError::NoSchematic(self)) };
            self = Self(format!("{}/{schematic}", name.stem));
        }
        if self.is_published_for(talos) {
            Ok(self)
        } else {
            Err(InstallerError::NotPublished(self, talos.clone()))
        }
    }
}

impl FromStr for Installer {
    type Err = InstallerError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "./-_:[]".contains(c);
        let Some((_, path)) = name.split_once('/') else {
            return Err(InstallerError::NoRegistry(clip(text)));
        };
        if path.contains([':', '@']) {
            Err(InstallerError::HasTag(clip(text)))
        } else if name.len() > 255 || !name.chars().all(allowed) || name.split('/').any(str::is_empty) {
            Err(InstallerError::NotAnImage(clip(text)))
        } else {
            Ok(Self(name.to_owned()))
        }
    }
}

impl fmt::Display for Installer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Installer, {
    "type": "string",
    "maxLength": 255,
    "pattern": "^[A-Za-z0-9._:\\[\\]-]+(/[A-Za-z0-9._-]+)+$"
});

/// The image to install, and what the node must run after booting it.
pub(crate) fn choose(node: &NodeFacts, wanted: &Wanted) -> Result<(String, Build), InstallerError> {
    let mut expected = node.build.clone();
    expected.talos = wanted.talos.clone().unwrap_or(expected.talos);
    let installer = match &wanted.installer {
        Some(declared) => declared.clone(),
        None => inherit(node, wanted, &expected)?,
    };
    let installer = installer.adapted(wanted, &expected.talos)?;
    if node.build.secure_boot
        && (installer.0 == STOCK_INSTALLER || installer.factory().is_some_and(|name| !name.secure_boot))
    {
        return Err(InstallerError::NotSigned(installer));
    }
    expected.schematic = installer.schematic().map(str::to_owned);
    if let Some(name) =
        installer.factory().filter(|name| name.stem.rsplit('/').next().is_some_and(names_platform))
    {
        expected.platform = name.platform.to_owned();
    }
    Ok((format!("{installer}:{}", expected.talos), expected))
}

/// The installer image for a machine that has yet to join, so that only its config is known.
pub(crate) fn for_new_node(
    configured: Option<&str>,
    wanted: &Wanted,
    talos: &Version,
) -> Result<String, InstallerError> {
    let installer = wanted.installer.clone().or(configured.and_then(Installer::of_image));
    Ok(format!("{}:{talos}", installer.ok_or(InstallerError::NotConfigured)?.adapted(wanted, talos)?))
}

fn names_platform(flavour: &str) -> bool {
    !flavour.starts_with("installer")
}

/// The installer in the node's config if it agrees with what the node runs, or else one from the node's own factory.
fn inherit(node: &NodeFacts, wanted: &Wanted, expected: &Build) -> Result<Installer, InstallerError> {
    let running = &node.build;
    let home_built = running.schematic.is_none() && node.has_extensions;
    let agrees = |configured: &Installer| match configured.factory() {
        Some(name) => {
            // A config may already name the declared schematic: that is where the node is going.
            let known = [running.schematic.as_deref(), wanted.schematic.as_ref().map(|id| id.0.as_str())];
            (known.contains(&Some(name.schematic))
                || !home_built && name.schematic == running.schematic_or_empty())
                && name.platform == running.platform
                && name.secure_boot == running.secure_boot
        }
        None if running.schematic.is_some() || wanted.schematic.is_some() => false,
        None if home_built => !configured.0.ends_with("/siderolabs/installer"),
        None if configured.is_plain() => {
            running.platform == METAL && !running.secure_boot && expected.talos.minor() < (1, 14)
        }
        None => true,
    };
    let configured = node.install_image.as_deref().and_then(Installer::of_image);
    if let Some(configured) = configured.clone().filter(agrees) {
        // Firmware trusts one signer. A registry of another name may be a mirror, but only a person can know.
        return match &node.factory {
            Some(factory) if running.secure_boot && configured.registry() != factory => {
                Err(InstallerError::OtherSigner {
                    factory: factory.clone(),
                    registry: configured.registry().into(),
                })
            }
            _ => Ok(configured),
        };
    }
    if home_built && wanted.schematic.is_none() {
        return Err(InstallerError::UnknownExtensions);
    }
    if running.platform == "container"
        || !running.platform.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    {
        return Err(InstallerError::UnknownPlatform(running.platform.clone()));
    }
    let signed = if running.secure_boot { "-secureboot" } else { "" };
    let factory = factory_for(node, configured.as_ref())?;
    format!("{factory}/{}-installer{signed}/{}", running.platform, running.schematic_or_empty()).parse()
}

/// Where to get an image for a node whose config names another image than the node runs.
fn factory_for<'a>(
    node: &'a NodeFacts,
    configured: Option<&'a Installer>,
) -> Result<&'a str, InstallerError> {
    let built_by = node.factory.as_deref();
    if node.build.secure_boot {
        return built_by.ok_or(InstallerError::UnknownSigner);
    }
    let named = configured.and_then(Installer::factory).and_then(|name| Some(name.stem.rsplit_once('/')?.0));
    if let Some(factory) = named.filter(|named| *named != PUBLIC_FACTORY).or(built_by).or(named) {
        return Ok(factory);
    }
    match configured.filter(|configured| configured.0 != STOCK_INSTALLER) {
        Some(own) => Err(InstallerError::OtherRegistry(own.clone())),
        None => Ok(PUBLIC_FACTORY),
    }
}

/// What the spec asks of one node. What is `None` stays as the node has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub talos: Option<Version>,
    pub schematic: Option<Schematic>,
    pub installer: Option<Installer>,
}

impl Wanted {
    pub(crate) fn lay_over(
        &mut self,
        talos: &Option<Version>,
        schematic: &Option<Schematic>,
        installer: &Option<Installer>,
    ) {
        self.talos = talos.clone().or(self.talos.take());
        if let Some(installer) = installer {
            self.schematic = installer.schematic().map(|id| Schematic(id.to_owned()));
            self.installer = Some(installer.clone());
        }
        self.schematic = schematic.clone().or(self.schematic.take());
    }

    pub(crate) fn is_met_by(&self, build: &Build) -> bool {
        self.talos.as_ref().is_none_or(|talos| *talos == build.talos)
            && self.schematic.as_ref().is_none_or(|schematic| schematic.0 == build.schematic_or_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{EMPTY_SCHEMATIC, Role};

    /// `A`, `B` and `EMPTY` stand for schematic ids. `running` is "PLATFORM [A] [signed] [extensions] [by FACTORY]".
    fn image(running: &str, configured: &str, wanted: &str) -> String {
        let ids = [("EMPTY", EMPTY_SCHEMATIC.to_owned()), ("A", "a".repeat(64)), ("B", "b".repeat(64))];
        let expand =
            |text: &str| ids.iter().fold(text.to_owned(), |text, (short, id)| text.replace(short, id));
        let node = NodeFacts {
            name: "n".into(),
            address: String::new(),
            role: Role::Worker,
            build: Build {
                talos: "1.12.6".parse().unwrap(),
                schematic: running.contains('A').then(|| expand("A")),
                platform: running.split(' ').next().unwrap().into(),
                secure_boot: running.contains("signed"),
            },
            boot_id: String::new(),
            kubelet: None,
            components: Default::default(),
            install_image: Some(expand(configured)),
            has_extensions: running.contains("extensions"),
            factory: running.split_once(" by ").map(|(_, factory)| factory.into()),
            is_unregistered: false,
        };
        let wanted = crate::model::yaml::documents(expand(wanted).as_bytes()).unwrap().remove(0);
        let chosen = choose(&node, &wanted).map_or_else(|why| format!("refused: {why}"), |(image, _)| image);
        ids.iter().fold(chosen, |text, (short, id)| text.replace(id, short))
    }

    #[test]
    fn only_the_version_changes_where_the_config_agrees_with_the_node() {
        for (running, repository, suffix) in [
            ("metal", "ghcr.io/siderolabs/installer", ":v1.9.0"),
            ("metal", "mirror.example:5000/siderolabs/installer", "@sha256:00"),
            ("metal A", "factory.talos.dev/installer/A", ":v1.12.6@sha256:00"),
            ("hcloud A", "f.example:8443/talos/hcloud-installer/A", ""),
            ("digital-ocean A signed", "f.example/digital-ocean-installer-secureboot/A", ":v1.12.6"),
            ("metal extensions", "registry.example/my/installer", ":v1.12.6"),
            ("nocloud", "registry.example/talos-pi", ":v1.12.6"),
        ] {
            let chosen = image(running, &format!("{repository}{suffix}"), "talos: 1.13.9");
            assert_eq!(chosen, format!("{repository}:v1.13.9"));
        }
    }

    #[test]
    fn the_running_node_wins_over_a_config_that_disagrees() {
        for (running, configured, chosen) in [
            ("metal A", "ghcr.io/siderolabs/installer:v1", "factory.talos.dev/metal-installer/A"),
            ("metal A by own.example", "ghcr.io/siderolabs/installer:v1", "own.example/metal-installer/A"),
            ("metal A by own.example", "factory.talos.dev/installer/B:v1", "own.example/metal-installer/A"),
            (
                "metal A by factory.talos.dev",
                "f.example/x/metal-installer/B:v1",
                "f.example/x/metal-installer/A",
            ),
            ("hcloud A", "f.example/installer/A:v1", "f.example/hcloud-installer/A"),
            (
                "metal A signed by own.example",
                "f.example/metal-installer/A:v1",
                "own.example/metal-installer-secureboot/A",
            ),
            ("aws", "ghcr.io/siderolabs/installer:v1", "factory.talos.dev/aws-installer/EMPTY"),
            ("metal", "", "factory.talos.dev/metal-installer/EMPTY"),
        ] {
            assert_eq!(image(running, configured, "talos: 1.13.9"), format!("{chosen}:v1.13.9"));
        }
    }

    #[test]
    fn no_registry_or_signer_changes_unasked() {
        for (running, configured) in [
            ("metal signed", "own.example/talos/installer:v1"),
            ("metal A signed", "own.example/metal-installer-secureboot/B:v1"),
            ("metal A signed by own.example", "factory.talos.dev/metal-installer-secureboot/A:v1"),
            ("metal", "mirror.example/siderolabs/installer:v1"),
        ] {
            assert!(
                image(running, configured, "talos: 1.14.0").starts_with("refused"),
                "{running} {configured}"
            );
            let asked = image(running, configured, "{talos: 1.14.0, installer: x.example/y}");
            assert_eq!(asked, "x.example/y:v1.14.0");
        }
    }

    #[test]
    fn a_plain_installer_is_not_used_for_1_14() {
        let plain = "ghcr.io/siderolabs/installer:v1.13.9";
        assert_eq!(image("metal", plain, "talos: 1.14.0"), "factory.talos.dev/metal-installer/EMPTY:v1.14.0");
        let declared = "{talos: 1.14.0, installer: ghcr.io/siderolabs/installer}";
        assert!(image("metal", plain, declared).contains("not published"));
    }

    #[test]
    fn the_spec_overrides_schematic_and_repository() {
        let configured = "f.example/nocloud-installer/A:v1";
        assert_eq!(image("nocloud A", configured, "schematic: B"), "f.example/nocloud-installer/B:v1.12.6");
        assert_eq!(image("nocloud A", configured, "installer: x.example/y"), "x.example/y:v1.12.6");
    }

    #[test]
    fn extensions_and_secure_boot_are_never_dropped() {
        for stock in ["ghcr.io/siderolabs/installer:v1", "mirror.example/siderolabs/installer:v1"] {
            assert!(
                image("metal extensions", stock, "talos: 1.13.9").contains("has extensions but no schematic")
            );
        }
        assert!(image("metal A signed", "", "installer: f.example/metal-installer/A").contains("not signed"));
    }
}
