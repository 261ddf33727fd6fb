//! What is remembered about a cluster or a document that is removed, renamed or put back.

use super::{Cluster, DormantStop, Intervention, Operation, State, StoppedWork};
use crate::{
    log::{Checkpoint, Event, Outcome, PastOperation, Record, Step, remember_past},
    model::{NodeId, Seq},
    spec::DriftKind,
};

impl State {
    pub(super) fn retire(&mut self, name: &str, seq: Seq) {
        let Some(mut cluster) = self.clusters.remove(name).filter(|cluster| cluster.talos_id.is_some())
        else {
            return;
        };
        cluster.operations.clear();
        cluster.signals.clear();
        cluster.holds.clear();
        cluster.last_seq = seq;
        self.retired.push((name.to_owned(), cluster));
    }

    pub(super) fn recognize(&mut self, name: &str, deleted: Seq, seq: Seq) {
        let found = self.retired.iter().position(|(_, retired)| retired.last_seq == deleted);
        let (Some(cluster), Some(found)) = (self.clusters.get_mut(name), found) else { return };
        let (_, former) = self.retired.remove(found);
        cluster.last_seq = seq;
        cluster.nodes.extend(former.nodes);
        cluster.departed.extend(former.departed);
        cluster.dormant_stops.extend(former.dormant_stops);
        cluster.interventions.extend(former.interventions);
        former.past.into_iter().for_each(|entry| remember_past(&mut cluster.past, entry));
        cluster.paused = cluster.paused.take().or(former.paused);
        cluster.canary = cluster.canary.take().or(former.canary);
        cluster.timings.extend(former.timings);
        cluster.declined = cluster.declined.take().or(former.declined);
        cluster.config = cluster.config.take().or(former.config);
        cluster.kubernetes_id = cluster.kubernetes_id.take().or(former.kubernetes_id);
        cluster.last_renewal = cluster.last_renewal.max(former.last_renewal);
        cluster.accepted_up_to = cluster.accepted_up_to.max(former.accepted_up_to);
    }
}

impl Cluster {
    /// Keeps `past` up to date with a record that has been applied to its operation.
    pub(super) fn remember_operation(&mut self, record: &Record) {
        let name = record.event.operation();
        let Some(operation) = name.and_then(|name| self.operations.get_mut(name)) else { return };
        if let Event::StepStarted { node, step, .. } = &record.event {
            let effect = operation
                .run(node)
                .and_then(|run| operation.part_spec.irreversible_effect(*step, &run.plan.name));
            operation.irreversible.extend(effect);
        }
        if !operation.is_declared() {
            return;
        }
        let known = self.past.iter().find(|past| past.is(&operation.name, &operation.fingerprint));
        let mut entry = known.cloned().unwrap_or_else(|| PastOperation {
            name: operation.name.clone(),
            fingerprint: operation.fingerprint.clone(),
            action: operation.request.fingerprint_without_nodes(),
            ran_again: operation.request.runs_again(),
            ..PastOperation::default()
        });
        match &record.event {
            Event::StepStarted { .. } if !operation.irreversible.is_subset(&entry.irreversible) => {
                entry.irreversible.extend(operation.irreversible.iter().cloned())
            }
            Event::NodeFinished { node, .. } if operation.has_changed(node) => {
                entry.checkpoint = Some(operation.checkpoint())
            }
            Event::OperationFinished { outcome, .. }
                if *outcome == Outcome::Succeeded
                    || (*outcome == Outcome::Cancelled && !operation.withdrawn) =>
            {
                // Also close the entries under an earlier name or node list, so that none resumes from its own
                // checkpoint.
                for past in self.past.iter_mut().filter(|past| past.outcome.is_none()) {
                    if past.fingerprint == entry.fingerprint
                        || past.is_edited_to(&operation.name, &entry.action)
                    {
                        (past.outcome, past.checkpoint) = (Some(*outcome), None);
                    }
                }
                (entry.outcome, entry.checkpoint) = (Some(*outcome), None);
            }
            // A deletion that runs out of time leaves nodes in flight, and those may have been rebooted.
            Event::OperationFinished { .. } => {
                let begun = operation.in_flight().filter(|run| run.has_begun(Step::commits));
                let mut begun =
                    begun.map(|run| &run.plan.node).filter(|node| operation.has_changed(node)).peekable();
                if begun.peek().is_none() {
                    return;
                }
                let checkpoint = entry.checkpoint.insert(operation.checkpoint());
                checkpoint.nodes.extend(begun.cloned());
            }
            _ => return,
        }
        entry.time = record.time;
        remember_past(&mut self.past, entry);
    }

    /// Remembers a stop that is lifted without a person, so that it can return with its work.
    pub(super) fn put_to_sleep(&mut self, node: &NodeId, stop: &Intervention) {
        let operation = stop.operation.as_ref().and_then(|name| self.operations.get(name));
        let returns_with = match operation {
            Some(operation) if operation.is_declared() => {
                StoppedWork::Operation(operation.fingerprint.clone())
            }
            // A command or a schedule does not come back.
            Some(operation) if !operation.origin.is_spec() => return,
            _ => StoppedWork::Targets(stop.targets.clone()),
        };
        self.dormant_stops.retain(|other| (&other.node, &other.returns_with) != (node, &returns_with));
        self.dormant_stops.push(DormantStop {
            node: node.clone(),
            problem: stop.problem.clone(),
            returns_with,
        });
    }
}

impl Operation {
    /// Whether running this node's steps again would repeat a disruption. Upgrades and syncs need no memory of that,
    /// because the nodes show what is left to do.
    fn has_changed(&self, node: &NodeId) -> bool {
        !DriftKind::ALL.into_iter().any(|kind| self.request.corrects(kind))
            && self.run(node).is_some_and(|run| !run.plan.steps.iter().all(|step| step.prepares()))
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { part: self.part, stages: self.stages.clone(), nodes: self.covered.clone() }
    }
}
