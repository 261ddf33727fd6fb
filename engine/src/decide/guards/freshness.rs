//! Requires readings that were taken after driftlog's last action.
//!
//! Each function here also asks the observers for the readings that it lacks.

use crate::{
    decide::context::{Decision, Sample, View},
    log::Hold,
    model::{Health, NodeId, Role, Seq, Span},
    state::NodeRun,
};

/// A reading older than this may be from before the daemon was frozen or its network went away.
pub const MAX_AGE: Span = Span::seconds(30);

/// Up to this many nodes, all are read again before each one begins. In a larger cluster the calls would grow with
/// the square of its size, so there driftlog relies on the other workers' watches.
const ASK_ALL_UP_TO: usize = 50;

/// Whether the node, and for a control plane its peers, were looked at after the record `after`.
pub fn require_fresh_around(view: &View, run: &NodeRun, after: Seq, decision: &mut Decision) -> bool {
    let peers =
        view.nodes_of(Role::ControlPlane).map(|(id, _)| id).filter(|_| run.plan.role == Role::ControlPlane);
    require_fresh(view, peers.chain([&run.plan.node]), after, decision)
}

pub fn require_fresh_for_start(view: &View, id: &NodeId, after: Seq, decision: &mut Decision) -> bool {
    let small = view.cluster.nodes.len() <= ASK_ALL_UP_TO;
    let asked = view.cluster.nodes.iter().filter(|(other, node)| {
        let counted_as_up = node.health == Health::Ready && !view.is_in_flight(other);
        *other == id || node.facts.role == Role::ControlPlane || (small && counted_as_up)
    });
    // Kubernetes need not be read again: Talos's readiness includes the Node's, and the cordon step waits for the
    // watch.
    let kubernetes = view.readings.kubernetes.as_ref().is_some_and(|sample| is_fresh(view, sample, 0));
    let fresh =
        require_fresh(view, asked.map(|(id, _)| id), after, decision) && kubernetes && view.is_complete();
    if !fresh {
        decision.hold(Hold::Looking);
    }
    fresh
}

pub fn require_fresh<'a>(
    view: &View,
    nodes: impl Iterator<Item = &'a NodeId>,
    after: Seq,
    decision: &mut Decision,
) -> bool {
    let mut fresh = true;
    for id in nodes {
        let seen = view.seen(id);
        fresh &= seen.is_some_and(|seen| is_fresh(view, seen.sample, after));
        if let Some(seen) = seen {
            let watch = decision.machines.entry(seen.address.to_owned()).or_default();
            watch.after = watch.after.max(after);
            watch.closely |= view.now >= seen.sample.at + MAX_AGE;
        }
    }
    fresh
}

fn is_fresh<T>(view: &View, sample: &Sample<T>, after: Seq) -> bool {
    sample.after >= after && sample.result.is_ok() && view.now < sample.at + MAX_AGE
}
