//! Records which values driftlog sets on a node that has patches and no base.
//!
//! This rule comes before the runner, so the record is on disk before the config is sent.

use crate::{
    config::OwnedValues,
    decide::context::{Decision, View},
    log::Event,
    model::NodeId,
    state::Node,
};

pub fn record(view: &View, decision: &mut Decision) {
    if view.cluster.deletion.is_some() {
        return;
    }
    let nothing = OwnedValues::new();
    for (id, node) in &view.cluster.nodes {
        let Some(owned) = to_record(view, id, node, &nothing) else { continue };
        let changed = owned.iter().filter(|(place, value)| node.owned.get(*place) != Some(value));
        let changed = changed.map(|(place, value)| (place.clone(), value.clone())).collect();
        let released = node.owned.keys().filter(|place| !owned.contains_key(*place)).cloned().collect();
        let cause = view.cluster.config.as_ref().map(|declared| declared.seq);
        decision.record(Event::ConfigOwnershipChanged { node: id.clone(), changed, released }, cause);
    }
}

/// The node's owned values, if they differ from the recorded ones.
fn to_record<'a>(
    view: &View<'a>,
    id: &NodeId,
    node: &Node,
    nothing: &'a OwnedValues,
) -> Option<&'a OwnedValues> {
    // Whoever takes `patches` out of the spec no longer wants driftlog to touch those values.
    let forget_all = (!node.owned.is_empty()).then_some(nothing);
    if view.cluster.spec.machine_config.patches.is_none() {
        return forget_all;
    }
    let (compared, held) = (view.compared(id)?, node.config.as_ref()?);
    let Some(patched) = &compared.patched else { return forget_all };
    if patched.owned_at != node.owned_at {
        return None;
    }
    if view.is_in_flight(id) {
        let planned = view.in_flight().find(|run| run.plan.node == *id)?.plan.config.as_ref()?;
        return patched.before_sending.as_ref().filter(|_| planned.to == compared.wanted_hash);
    }
    // A config that is tried or staged may still be undone.
    patched.at_rest.as_ref().filter(|_| held.active == held.saved)
}
