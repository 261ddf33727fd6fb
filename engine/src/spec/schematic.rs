//! `schematicFrom`: a schematic given as the Image Factory's file, in place of its id.

use std::collections::BTreeMap;

use super::{ClusterSpec, SchematicSource, SpecError, ensure};
use crate::{config::SchematicFile, model::Cause, talos::InstallerError};

/// By id.
pub type Schematics = BTreeMap<String, SchematicFile>;

impl ClusterSpec {
    /// Each `schematicFrom`, with its field.
    pub fn schematic_sources(&self) -> impl Iterator<Item = (String, &SchematicSource)> {
        let sources =
            [&self.schematic_from].into_iter().chain(self.overrides.iter().map(|rule| &rule.schematic_from));
        sources.enumerate().filter_map(|(position, source)| Some((field_at(position), source.as_ref()?)))
    }

    pub(super) fn validate_schematic_sources(&self) -> Result<(), SpecError> {
        let overrides = self.overrides.iter().map(|rule| (&rule.schematic_from, &rule.schematic));
        for (position, (source, id)) in
            [(&self.schematic_from, &self.schematic)].into_iter().chain(overrides).enumerate()
        {
            let (Some(source), field) = (source, field_at(position)) else { continue };
            ensure(id.is_none(), &field, "and schematic say the same thing; give only one of the two")?;
            ensure(
                source.path.is_some() != source.config_map_ref.is_some(),
                &field,
                "needs either a path or a configMapRef",
            )?;
        }
        Ok(())
    }

    /// Sets `schematic` beside each `schematicFrom`. `read` gives the file, or `None` if it cannot be known here.
    pub fn resolve_schematics(
        &mut self,
        mut read: impl FnMut(&SchematicSource) -> Result<Option<Vec<u8>>, Cause>,
    ) -> Result<Schematics, SpecError> {
        let overrides = self
            .overrides
            .iter_mut()
            .map(|rule| (&rule.schematic_from, &mut rule.schematic, &rule.installer));
        let places =
            [(&self.schematic_from, &mut self.schematic, &self.installer)].into_iter().chain(overrides);
        let mut files = Schematics::new();
        for (position, (source, id, installer)) in places.enumerate() {
            let Some(source) = source else { continue };
            let refuse = |why: Cause| SpecError::at(field_at(position))(Cause::at(source.origin(), why));
            let Some(bytes) = read(source).map_err(refuse)? else { continue };
            let file = SchematicFile::parse(&bytes).map_err(|error| refuse(error.into()))?;
            // An installer beside it names the factory and the platform. Its own schematic is replaced.
            if let Some(installer) = installer.as_ref().filter(|installer| installer.schematic().is_none()) {
                return Err(refuse(InstallerError::NoSchematic(installer.clone()).into()));
            }
            files.insert(id.insert(file.id()).to_string(), file);
        }
        Ok(files)
    }
}

/// The cluster's own comes first, and then those of the overrides.
fn field_at(position: usize) -> String {
    position
        .checked_sub(1)
        .map_or_else(|| "schematicFrom".into(), |index| format!("overrides[{index}].schematicFrom"))
}
