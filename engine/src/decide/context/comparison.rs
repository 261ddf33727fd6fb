//! Declared machine configs beside live ones. Both hold secrets, so they stay in readings and out of the log.

use std::{collections::BTreeMap, sync::Arc};

use super::{DeclaredConfig, LiveConfig, Machine};
use crate::{
    config::{self, Change, Config, Impact},
    model::Version,
};

/// One node's declared config against its live one.
#[derive(Debug)]
pub(crate) struct Compared {
    /// With the node's own versions, since only upgrades move those.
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
                // Most nodes are in sync, and a fleet's configs are most of its memory.
                wanted: if wanted_hash == live.active_hash { live.active.clone() } else { Arc::new(wanted) },
                wanted_hash,
            })
        };
        let result = declared
            .render_over(&live.active, &machine.name, machine.role)
            .map(|rendered| rendered.map(compare))
            .and_then(|compared| {
                // What a node already runs, it has accepted.
                let differing = compared.as_ref().filter(|compared| compared.wanted_hash != live.active_hash);
                let refusal = differing
                    .and_then(|new| declared.refusal(&new.wanted, &machine.name, machine.role, talos));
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

/// Configs that an operation brings, beside the live ones.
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
