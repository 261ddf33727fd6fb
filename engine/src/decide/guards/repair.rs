//! Decides which nodes count as already down.
//!
//! A person's operation on such nodes is a repair. It needs no disruption budget and runs while another operation
//! is stuck, because that operation may be waiting for this very node.

use crate::{
    decide::{context::View, observe::health},
    log::{Hold, Step},
    model::{Health, NodeId, Role},
    state::{NodeRun, Operation},
};

/// Whether the node is out of service, and not merely because an operation other than `asking` is working on it.
pub fn is_down(view: &View, id: &NodeId, asking: &str) -> bool {
    let is_out = view.cluster.nodes.get(id).is_some_and(|node| match node.health {
        Health::Ready => false,
        Health::NotReady | Health::Unreachable => true,
        Health::Unknown => view.without_kubernetes && node.facts.role == Role::ControlPlane,
    });
    let asked = view.cluster.operations.get(asking).map(|operation| operation.created);
    let is_explained = |(other, run): (&Operation, &NodeRun)| {
        let in_a_roll = !other.runs_concurrently();
        match run.plan.node == *id {
            // An operation that was queued before a roll rebooted the node was not meant as a repair of that boot.
            true => {
                acts(run)
                    || (in_a_roll
                        && run.step() == Some(Step::Verify)
                        && asked.is_some_and(|asked| asked < run.since))
            }
            // With one or two control planes, a reboot stops the API, and healthy nodes then look as if they were
            // down.
            false => {
                in_a_roll
                    && run.plan.role == Role::ControlPlane
                    && run.has_begun(Step::reboots)
                    && !run.is_back()
            }
        }
    };
    (is_out || view.cluster.unidentified.contains_key(&id.0))
        && !others_at_work(view, asking).any(is_explained)
}

/// The nodes that operations other than `asking` have in flight, and have not stopped at.
fn others_at_work<'a>(view: &'a View, asking: &'a str) -> impl Iterator<Item = (&'a Operation, &'a NodeRun)> {
    let others = view.cluster.active().filter(move |other| other.name != asking);
    let runs = others.flat_map(|other| other.in_flight().map(move |run| (other, run)));
    runs.filter(|(other, run)| view.cluster.stop_at(other, &run.plan.node).is_none())
}

fn acts(run: &NodeRun) -> bool {
    !run.step().is_some_and(|step| step.only_watches() || step.hands_over())
}

pub fn has_work(view: &View, repair: &Operation) -> bool {
    view.may_advance(repair) && !view.cluster.has_stopped(repair) && !repair.is_stage_over()
}

pub fn is_ready(view: &View, id: &NodeId) -> bool {
    view.cluster.nodes.get(id).is_some_and(|node| node.health == Health::Ready)
}

/// The hold if the node does not answer, or an operation other than `asking` is changing it right now.
pub fn unavailable(view: &View, id: &NodeId, asking: &str) -> Option<Hold> {
    let node = view.node(id)?;
    if view.machine(id).is_none() {
        return Some(health::down(node));
    }
    let is_busy = others_at_work(view, asking).any(|(_, run)| run.plan.node == *id && acts(run));
    is_busy.then(|| Hold::EtcdUnhealthy {
        node: node.facts.name.clone(),
        why: "another operation is working on it".into(),
    })
}
