//! The patches that a spec lists, parsed.

use std::fmt;

use super::{Audience, PatchText, Subject};
use crate::{
    config::{Config, ConfigSource, Outline, Overlay, Patch, refuse_template},
    model::clip,
};

#[derive(Debug)]
pub(crate) struct ListedPatch {
    pub origin: String,
    pub audience: Audience,
    pub patch: Patch,
    pub outline: Outline,
}

/// An error that names the file or the object.
pub(super) fn blame(origin: &str, why: impl fmt::Display) -> String {
    clip(&format!("{origin}: {why}"))
}

impl ListedPatch {
    pub fn parse(PatchText { source, audience }: &PatchText) -> Result<Self, String> {
        let ConfigSource { origin, bytes } = source;
        let name = origin.rsplit('/').next().unwrap_or(origin);
        let parsed = refuse_template(name, bytes)
            .and_then(|()| Ok((Outline::read_patch(bytes)?, Patch::parse(bytes)?)));
        let (outline, patch) = parsed.map_err(|error| blame(origin, error))?;
        Ok(Self { origin: origin.clone(), audience: audience.clone(), patch, outline })
    }

    pub fn is_for(&self, subject: &Subject) -> Result<bool, String> {
        self.audience.includes(subject).ok_or_else(|| {
            let why =
                format!("it selects nodes by their labels, and those of {} cannot be read", subject.name);
            blame(&self.origin, why)
        })
    }
}

/// What is declared for one node.
pub enum NodeDeclaration {
    /// Its whole config: a base with the patches on top.
    Whole(Config),
    /// Only patches. The rest of its config is left alone.
    Patches(Overlay),
}

impl NodeDeclaration {
    pub(super) fn add(&mut self, origin: &str, patch: &Patch) -> Result<(), String> {
        match self {
            Self::Whole(config) => config.patched(patch).map(|patched| *config = patched),
            Self::Patches(overlay) => overlay.add(patch),
        }
        .map_err(|error| blame(origin, error))
    }
}
