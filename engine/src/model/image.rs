//! The parts of a container image's name, and Image Factory schematic ids.

use std::{fmt, str::FromStr};

use super::{clip, serde_as_text};

/// `REPOSITORY[:TAG[FLAVOUR]][@DIGEST]`
pub(crate) struct Image<'a> {
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    /// Empty, unless it has been split off the tag.
    pub flavour: &'a str,
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    pub fn parse(image: &'a str) -> Self {
        let (tagged, digest) =
            image.split_once('@').map_or((image, None), |(tagged, digest)| (tagged, Some(digest)));
        // A colon before the last slash belongs to a registry's port.
        let split = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = split.map_or((tagged, None), |(repository, tag)| (repository, Some(tag)));
        Self { repository, tag, flavour: "", digest }
    }

    /// The kubelet comes in flavours, named at the end of its tag.
    pub fn with_flavour_apart(self) -> Self {
        let split = ["-fat", "-slim"]
            .into_iter()
            .find_map(|flavour| Some((self.tag?.strip_suffix(flavour)?, flavour)));
        match split {
            Some((tag, flavour)) => Self { tag: Some(tag), flavour, ..self },
            None => self,
        }
    }
}

pub(crate) const EMPTY_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

/// An Image Factory schematic id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schematic(pub(crate) String);

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a schematic id, which has 64 hex digits")]
pub struct NotASchematic(String);

impl Schematic {
    pub(crate) fn is_id(text: &str) -> bool {
        text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

impl FromStr for Schematic {
    type Err = NotASchematic;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.trim();
        if Self::is_id(id) { Ok(Self(id.to_ascii_lowercase())) } else { Err(NotASchematic(clip(text))) }
    }
}

impl fmt::Display for Schematic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Schematic, {"type": "string", "maxLength": 64, "pattern": "^[0-9a-fA-F]{64}$"});
