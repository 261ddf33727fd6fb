//! Follows the records that end an approval, begin or end a canary, or shorten a wait.

use super::{Cluster, Operation};
use crate::{
    log::{Event, NodePlan, Outline, Record},
    model::{Span, Time},
    spec::DriftKind,
};

impl Cluster {
    /// A node that waits for its next attempt waits no longer than a shorter `retryDelay` that is declared now.
    pub(super) fn shorten_backoffs(&mut self, delay: Span, now: Time) {
        if delay >= self.spec.rollout.retry_delay {
            return;
        }
        let runs = self.operations.values_mut().flat_map(|open| open.runs.iter_mut().chain(&mut open.hooks));
        for retry_at in runs.filter_map(|run| run.last_failure.as_mut()?.retry_at.as_mut()) {
            *retry_at = (now + delay).min(*retry_at);
        }
    }

    /// Call it before the record is applied, since it compares the record with the state before.
    pub(super) fn revise_plans(&mut self, record: &Record) {
        let mut revise = |is_changed: &dyn Fn(&Operation) -> bool| {
            for operation in self.operations.values_mut().filter(|open| open.is_open() && is_changed(open)) {
                operation.revised = record.seq;
                operation.approved.clear();
                operation.outline = Outline::default();
            }
        };
        match &record.event {
            Event::ClusterDeclared { spec, .. } if !self.spec.has_targets_of(spec) => {
                revise(&|open| open.request.parts().iter().any(|part| part.upgrade().is_some()));
                // The canary stays. Otherwise a fix for what it found would go to all nodes untried.
            }
            Event::ConfigDeclared { .. } => revise(&|open| open.request.corrects(DriftKind::MachineConfig)),
            // A node that is no longer excluded was not in the plan that was shown.
            Event::ExcludedNodesChanged { names } if !names.is_superset(&self.excluded) => revise(&|_| true),
            Event::OperationPlanned { operation, part, nodes, .. } => {
                revise(&|open| {
                    open.name == *operation && open.part == *part && sends_other_configs(open, nodes)
                });
                if let Some(planned) = self.operations.get(operation).filter(|_| !nodes.is_empty()) {
                    if planned.request.is_canary() {
                        self.canary = Some(planned.request.target_nodes().to_vec());
                    } else if planned.request.corrects(DriftKind::TalosVersion) && planned.by.is_some() {
                        self.canary = None;
                    }
                }
            }
            // No node is left to wait.
            Event::DriftConfirmed { signal } => {
                let is_talos = |kind| matches!(kind, DriftKind::TalosVersion | DriftKind::Schematic);
                let is_last = self.open_signals().all(|(name, open)| is_talos(open.kind) == (name == signal));
                self.canary.take_if(|_| is_last);
            }
            _ => {}
        }
    }
}

/// A patch or a backup is read from a file, which can change while the operation is open.
fn sends_other_configs(operation: &Operation, nodes: &[NodePlan]) -> bool {
    let sent = |plan: &NodePlan| plan.config.as_ref().map(|config| config.to.clone());
    nodes.iter().any(|plan| operation.run(&plan.node).is_some_and(|run| sent(&run.plan) != sent(plan)))
}
