//! Compares declared machine configs with live ones. Both hold secrets, so they stay out of the log.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    DeclaredConfig, DeclaredError, LiveConfig, Machine, NodeDeclaration, NodeInputs, declared_error::blame,
};
use crate::{
    config::{self, Change, Config, Impact, OwnedValues, Ownership, Patch},
    model::{Seq, Version, same_text},
    state::NodeConfig,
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
    /// The paths that `drift.ignore` leaves to someone else.
    ignored: Vec<String>,
    /// `Some` if the node has no base, so that only its patches are enforced.
    pub patched: Option<Patched>,
}

/// What driftlog owns in the config of a node that has only patches.
#[derive(Debug)]
pub(crate) struct Patched {
    paths: Vec<String>,
    /// The record of the node's owned values that this was worked out from.
    pub owned_at: Option<Seq>,
    /// The owned values as they should be recorded, where that differs from what is recorded.
    pub before_sending: Option<OwnedValues>,
    pub at_rest: Option<OwnedValues>,
}

impl Compared {
    /// Whether the node has what is declared. Someone else's staged config is no drift if only patches are declared.
    pub fn is_met_by(&self, held: &NodeConfig) -> bool {
        same_text(&held.active, &self.wanted_hash)
            && (same_text(&held.saved, &held.active) || self.patched.is_some())
            && self.awaiting_reboot(held).next().is_none()
    }

    /// Whether a sync would throw away a config that someone else has staged, although it owns only the patches.
    pub fn would_discard_staged(&self, held: &NodeConfig) -> bool {
        self.patched.is_some() && held.saved != held.active && held.saved != self.wanted_hash
    }

    /// The enforced paths that the node has been given, but that take effect only at its next boot.
    pub fn awaiting_reboot<'a>(&'a self, held: &'a NodeConfig) -> impl Iterator<Item = &'a String> {
        let is_below = |path: &str, above: &str| {
            path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[', '/']))
        };
        held.reboot_pending.iter().filter(move |pending| {
            let overlaps = |path: &String| is_below(path, pending) || is_below(pending, path);
            self.patched.as_ref().is_none_or(|patched| patched.paths.iter().any(overlaps))
                && !self.ignored.iter().any(|ignored| is_below(pending, ignored))
        })
    }
}

#[derive(Clone, Debug)]
pub struct Comparison {
    inputs: (Arc<DeclaredConfig>, Arc<LiveConfig>, String, Version),
    node: Option<Arc<NodeInputs>>,
    /// `Ok(None)` if nothing is declared for the node.
    pub(crate) result: Result<Option<Arc<Compared>>, DeclaredError>,
}

impl Comparison {
    pub(super) fn new(
        declared: &Arc<DeclaredConfig>,
        live: &Arc<LiveConfig>,
        machine: &Machine,
        node: Option<&Arc<NodeInputs>>,
    ) -> Self {
        let inputs = (declared.clone(), live.clone(), machine.name.clone(), machine.build.talos.clone());
        let result = compare(declared, live, machine, node.map_or(&NodeInputs::default(), Arc::as_ref));
        Self { inputs, node: node.cloned(), result }
    }

    pub(super) fn is_of(
        &self,
        declared: &Arc<DeclaredConfig>,
        live: &Arc<LiveConfig>,
        machine: &Machine,
        node: Option<&Arc<NodeInputs>>,
    ) -> bool {
        let (was_declared, was_live, name, talos) = &self.inputs;
        Arc::ptr_eq(was_declared, declared)
            && Arc::ptr_eq(was_live, live)
            && (name, talos) == (&machine.name, &machine.build.talos)
            && self.node.as_ref().map(Arc::as_ptr) == node.map(Arc::as_ptr)
    }
}

fn compare(
    declared: &DeclaredConfig,
    live: &LiveConfig,
    machine: &Machine,
    node: &NodeInputs,
) -> Result<Option<Arc<Compared>>, DeclaredError> {
    let Some((wanted, patched)) = wanted(declared, &live.active, machine, node)? else { return Ok(None) };
    let (talos, wanted_hash) = (&machine.build.talos, wanted.hash());
    let differs = wanted_hash != live.active_hash;
    // Only a config that differs is validated, since Talos has already accepted the one that the node runs.
    if differs
        && let Some(why) =
            declared.refusal(&wanted, &live.active, &machine.name, machine.role, &machine.build)
    {
        return Err(why);
    }
    Ok(Some(Arc::new(Compared {
        changes: live.active.diff(&wanted),
        impact: config::impact(&live.active, &wanted, talos),
        must_stage: config::refused_without_reboot(&live.active, &wanted, talos),
        // Share the live config if it is the same. Configs take most of the memory of a large fleet.
        wanted: if differs { Arc::new(wanted) } else { live.active.clone() },
        wanted_hash,
        ignored: node.ignored_paths(&machine.name, machine.role)?,
        patched,
    })))
}

/// What a machine that runs `live` would be sent.
pub(crate) fn wanted(
    declared: &DeclaredConfig,
    live: &Config,
    machine: &Machine,
    node: &NodeInputs,
) -> Result<Option<(Config, Option<Patched>)>, DeclaredError> {
    let name = &machine.name;
    if let Some(source) = &declared.patch {
        let patched = Patch::parse(&source.bytes).and_then(|patch| live.patched(&patch));
        let patched = patched.map_err(|error| blame(&format!("{} on {name}", source.origin), error))?;
        return Ok(Some((patched.with_versions_of(live), None)));
    }
    let ignored = node.ignored_paths(name, machine.role)?;
    let refuse = |error| blame(&format!("the config for {name}"), error);
    let finish = |config: Config| config.with_versions_of(live).with_values_of(live, &ignored);
    let overlay = match declared.for_node(&node.subject(name, machine.role))? {
        None => return Ok(None),
        Some(NodeDeclaration::Whole(config)) => return Ok(Some((finish(config).map_err(refuse)?, None))),
        Some(NodeDeclaration::Patches(overlay)) => overlay,
    };
    let ownership = Ownership::new(&overlay, live, &node.owned, &declared.key, &ignored);
    let wanted = ownership.wanted().and_then(finish).map_err(refuse)?;
    let if_new = |owned: OwnedValues| (owned != node.owned).then_some(owned);
    let patched = Patched {
        paths: ownership.declared_paths(),
        owned_at: node.owned_at,
        before_sending: if_new(ownership.before_sending(&wanted)),
        at_rest: if_new(ownership.at_rest(&wanted)),
    };
    Ok(Some((wanted, Some(patched))))
}

/// The configs that a patch or a restore supplies, and how they compare with the live ones.
#[derive(Clone, Debug)]
pub struct SuppliedConfig {
    pub(crate) config: Result<Arc<DeclaredConfig>, DeclaredError>,
    pub(crate) comparisons: BTreeMap<String, Comparison>,
}

impl SuppliedConfig {
    pub fn new(config: Result<DeclaredConfig, DeclaredError>) -> Self {
        Self { config: config.map(Arc::new), comparisons: BTreeMap::new() }
    }
}
