//! Compares declared machine configs with live ones. Both hold secrets, so they stay out of the log.

use std::{collections::BTreeMap, sync::Arc};

use super::{DeclaredConfig, LiveConfig, Machine};
use crate::{
    config::{self, Change, Config, Impact},
    model::Version,
};

/// One node's declared config against its live one.
#[derive(Debug)]
pub(crate) struct Compared {
    /// The declared config with the node's present versions in it, since only an upgrade changes those.
    pub wanted: Arc<Config>,
    pub wanted_hash: String,
    pub changes: Vec<Change>,
    pub impact: Impact,
    /// Talos would refuse to take it without a reboot.
    pub must_stage: bool,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    inputs: (Arc<DeclaredConfig>, Arc<LiveConfig>, String, Version),
    /// `Ok(None)` if nothing is declared for the node.
    pub(crate) result: Result<Option<Arc<Compared>>, String>,
}

impl Comparison {
    pub(super) fn new(declared: &Arc<DeclaredConfig>, live: &Arc<LiveConfig>, machine: &Machine) -> Self {
        let talos = &machine.build.talos;
        let compare = |rendered: Config| {
            let wanted = rendered.with_versions_of(&live.active);
            let wanted_hash = wanted.hash();
            Arc::new(Compared {
                changes: live.active.diff(&wanted),
                impact: config::impact(&live.active, &wanted, talos),
                must_stage: config::refused_without_reboot(&live.active, &wanted, talos),
                // Share the live config if it is the same. Configs take most of the memory of a large fleet.
                wanted: if wanted_hash == live.active_hash { live.active.clone() } else { Arc::new(wanted) },
                wanted_hash,
            })
        };
        let result = declared
            .render_over(&live.active, &machine.name, machine.role)
            .map(|rendered| rendered.map(compare))
            .and_then(|compared| {
                // Only a config that differs is validated, since Talos has already accepted the one that the node
                // runs.
                let differing = compared.as_ref().filter(|compared| compared.wanted_hash != live.active_hash);
                let refusal = differing.and_then(|new| {
                    declared.refusal(&new.wanted, &live.active, &machine.name, machine.role, &machine.build)
                });
                refusal.map_or(Ok(compared), Err)
            });
        Self { inputs: (declared.clone(), live.clone(), machine.name.clone(), talos.clone()), result }
    }

    pub(super) fn is_of(
        &self,
        declared: &Arc<DeclaredConfig>,
        live: &Arc<LiveConfig>,
        machine: &Machine,
    ) -> bool {
        let (was_declared, was_live, name, talos) = &self.inputs;
        Arc::ptr_eq(was_declared, declared)
            && Arc::ptr_eq(was_live, live)
            && (name, talos) == (&machine.name, &machine.build.talos)
    }
}

/// The configs that a patch or a restore supplies, and how they compare with the live ones.
#[derive(Clone, Debug)]
pub struct SuppliedConfig {
    pub(crate) config: Result<Arc<DeclaredConfig>, String>,
    pub(crate) comparisons: BTreeMap<String, Comparison>,
}

impl SuppliedConfig {
    pub fn new(config: Result<DeclaredConfig, String>) -> Self {
        Self { config: config.map(Arc::new), comparisons: BTreeMap::new() }
    }
}
