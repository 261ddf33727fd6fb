//! The patches that a spec lists, parsed.

use super::{Audience, DeclaredError, PatchText, Subject, declared_error::blame};
use crate::config::{Config, ConfigSource, Outline, Overlay, Patch, refuse_template};

#[derive(Debug)]
pub(crate) struct ListedPatch {
    pub origin: String,
    pub audience: Audience,
    pub patch: Patch,
    pub outline: Outline,
}

impl ListedPatch {
    pub fn parse(PatchText { source, audience }: &PatchText) -> Result<Self, DeclaredError> {
        let ConfigSource { origin, bytes } = source;
        let name = origin.rsplit('/').next().unwrap_or(origin);
        let parsed = refuse_template(name, bytes)
            .and_then(|()| Ok((Outline::read_patch(bytes)?, Patch::parse(bytes)?)));
        let (outline, patch) = parsed.map_err(|error| blame(origin, error))?;
        Ok(Self { origin: origin.clone(), audience: audience.clone(), patch, outline })
    }

    pub fn is_for(&self, subject: &Subject) -> Result<bool, DeclaredError> {
        self.audience.includes(subject).ok_or_else(|| DeclaredError::UnknownLabels {
            origin: self.origin.clone(),
            node: subject.name.into(),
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
    pub(super) fn add(&mut self, origin: &str, patch: &Patch) -> Result<(), DeclaredError> {
        match self {
            Self::Whole(config) => config.patched(patch).map(|patched| *config = patched),
            Self::Patches(overlay) => overlay.add(patch),
        }
        .map_err(|error| blame(origin, error))
    }
}
