//! The ConfigMaps and Secrets that a TalosCluster's spec names, and the machine configs that it so declares.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    declare::{ClusterObjects, Parsed},
    objects::{Meta, last_author},
};
use crate::{
    decide::{ConfigTexts, Entries, PatchText},
    model::Cause,
    runtime::DeclaredSources,
    spec::{ClusterSpec, DataObject, Schematics},
};

/// What the operator knows of one such object.
#[derive(Clone)]
pub enum Referenced {
    /// The API server has yet to say whether it exists.
    Awaited,
    Present(Box<Meta>, Entries),
    Unreadable(Cause),
}

#[derive(Debug, thiserror::Error)]
#[error("the spec is invalid, so its patches are not read")]
struct InvalidSpec;

pub type ReferencedObjects = BTreeMap<DataObject, Referenced>;

impl ClusterObjects {
    pub fn valid_spec(&self) -> Option<&ClusterSpec> {
        self.declared_cluster()?.spec.as_ref().ok()
    }

    /// Gives each `schematicFrom` its id. Until all are known, the last declaration stays in force.
    pub fn resolve_schematics(&mut self, referenced: &ReferencedObjects) -> Schematics {
        let Some(Parsed { spec: parsed, .. }) = &mut self.cluster else { return Schematics::new() };
        let Ok(spec) = parsed else { return Schematics::new() };
        let resolved = spec.resolve_schematics(|source| {
            match source.object().and_then(|object| referenced.get(&object)) {
                Some(Referenced::Present(_, entries)) => Ok(Some(source.pick(entries)?)),
                Some(Referenced::Unreadable(why)) => Err(why.clone()),
                Some(Referenced::Awaited) | None => {
                    self.awaits_schematic = true;
                    Ok(None)
                }
            }
        });
        resolved.unwrap_or_else(|error| {
            *parsed = Err(error.into());
            Schematics::new()
        })
    }

    /// The labelled Secrets, and the patches in `referenced`.
    pub fn config_texts(&self, referenced: &ReferencedObjects) -> DeclaredSources {
        let slots = self.machine_configs();
        if self.declared_cluster()?.object.spec.json["machineConfig"]["patches"].is_null() {
            return slots.map(|slots| Ok(Arc::new(slots?.into())));
        }
        let with_patches = || {
            // The bases alone would take every patch off the nodes.
            let spec = self.valid_spec().ok_or(InvalidSpec)?;
            let (mut texts, mut patches) =
                (ConfigTexts::from(slots.transpose()?.unwrap_or_default()), Vec::new());
            for (_, source) in spec.machine_config.patch_sources() {
                let Some(object) = source.object() else { continue };
                match referenced.get(&object).unwrap_or(&Referenced::Awaited) {
                    Referenced::Awaited => texts.is_awaited = true,
                    Referenced::Present(_, entries) => {
                        patches.extend(PatchText::of_entries(source, &object, entries))
                    }
                    Referenced::Unreadable(why) => return Err(Cause::at(object, why.clone())),
                }
            }
            Ok(Arc::new(ConfigTexts { patches: Some(patches), ..texts }))
        };
        Some(with_patches())
    }

    /// Who last wrote one of the machine configs.
    pub fn config_author(&self, referenced: &ReferencedObjects) -> String {
        let patches = referenced.values().filter_map(|object| match object {
            Referenced::Present(meta, _) => Some(&**meta),
            Referenced::Awaited | Referenced::Unreadable(_) => None,
        });
        last_author(self.secrets.iter().map(|secret| &secret.meta).chain(patches))
    }
}
