//! How each record changes a cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Cluster, ConfigDeclared, Deletion, Install, Intervention, Node, NodeConfig, Operation, OperationPhase,
    Pause, RecordedHold, Signal, StoppedWork, Stopwatch,
};
use crate::{
    log::{
        Drift, Event, Failure, Hold, Order, OrderDetails, Origin, Outcome, Outline, Problem, Record, Step,
        remember_past,
    },
    model::{Health, NodeId, Role, Seq, Time},
    spec::DriftKind,
};

impl Cluster {
    pub fn apply(&mut self, record: &Record) {
        self.last_seq = record.seq;
        let is_control_plane =
            |id| self.nodes.get(id).is_some_and(|node: &Node| node.facts.role == Role::ControlPlane);
        if match &record.event {
            Event::NodeHealthChanged { node, health: Health::Ready, .. } | Event::NodeRemoved { node } => {
                is_control_plane(node)
            }
            event => matches!(
                event,
                Event::StepSucceeded { step: Step::Renew, .. }
                    | Event::OrderGiven { order: Order::Refresh, .. }
            ),
        } {
            self.access_changed = record.seq;
        }
        self.revise_plans(record);
        self.time_nodes(record);
        self.apply_to_cluster(record);
        self.apply_to_nodes(record);
        self.apply_to_signals(record);
        self.apply_to_operations(record);
        self.remember_operation(record);
        self.paused_since = self.pause().and(self.paused_since.or(Some(record.time)));
    }

    fn apply_to_cluster(&mut self, record: &Record) {
        let (seq, since) = (record.seq, record.time);
        match &record.event {
            Event::ClusterDeclared { spec, .. } => {
                if self.declared == 0 || !self.spec.has_targets_of(spec) {
                    self.targets_declared = seq;
                }
                if self.declared == 0 {
                    self.first_declared = seq;
                }
                self.shorten_backoffs(spec.rollout.retry_delay, since);
                (self.spec, self.declared, self.last_steered) = ((**spec).clone(), seq, seq);
            }
            Event::ConfigDeclared { hash, documents, removed_sources, .. } => {
                let coalesce = self.spec.machine_config.coalesce;
                let same_burst = self.config.take().filter(|earlier| since < earlier.changed + coalesce);
                let earlier = same_burst.into_iter().flat_map(|earlier| earlier.removed_sources);
                let removed_sources = earlier.chain(removed_sources.iter().cloned()).collect();
                let documents = documents.clone();
                self.config = hash.clone().map(|hash| ConfigDeclared {
                    hash,
                    seq,
                    changed: since,
                    documents,
                    removed_sources,
                });
            }
            Event::OperationsRecalled { operations } => {
                operations.iter().for_each(|entry| remember_past(&mut self.past, entry.clone()))
            }
            Event::ExcludedNodesChanged { names } => self.excluded.clone_from(names),
            Event::WarningsChanged { warnings } => self.warnings.clone_from(warnings),
            Event::StepSucceeded { step: Step::Verify, .. } | Event::NodeBackedOut { .. } => {
                self.last_disruption = Some(since)
            }
            Event::AccessObserved { access } => self.access = access.clone(),
            Event::OperationCreated { origin: Origin::Expiry, .. } => self.last_renewal = Some(since),
            Event::ClusterPinned { talos_id, .. } => self.talos_id = Some(talos_id.clone()),
            Event::KubernetesPinned { kubernetes_id } => self.kubernetes_id = Some(kubernetes_id.clone()),
            Event::ClusterDeleting { stage, left_behind } => {
                let earlier = self.deletion.take().map(|deletion| deletion.left_behind).unwrap_or_default();
                let left_behind = earlier.into_iter().chain(left_behind.iter().cloned()).collect();
                self.deletion = Some(Deletion { stage: *stage, seq, since, left_behind });
                for operation in
                    self.operations.values_mut().filter(|open| open.is_open() && open.cancelled.is_none())
                {
                    (operation.cancelled, operation.withdrawn) = (Some(seq), true);
                }
            }
            Event::OrderGiven { order, id, by, details } => {
                self.last_order_id = id.clone().or(self.last_order_id.take());
                self.obey(*order, by, details, seq);
            }
            Event::OrderRefused { id, .. } => self.last_order_id = Some(id.clone()),
            Event::HoldStarted { hold } => {
                if let Hold::Refused { operation, is_final: true, .. } = hold
                    && let Some(refused) = self.operations.get_mut(operation)
                {
                    refused.stays_refused = true;
                }
                self.holds
                    .insert(hold.key(), RecordedHold { hold: hold.clone(), seq, since, overdue: false });
            }
            Event::HoldOverdue { hold } => {
                if let Some(recorded) = self.holds.get_mut(&hold.key()) {
                    (recorded.hold, recorded.overdue) = (hold.clone(), true);
                }
            }
            Event::HoldEnded { hold } => {
                self.holds.remove(&hold.key());
                if hold.is_blackout() {
                    self.blackout_ended = since;
                }
            }
            Event::HumanInterventionRequired { operation, node, problem } => {
                let (operation, name) = (operation.clone(), self.name_of(node).to_owned());
                let earlier = self.interventions.remove(node).and_then(|earlier| {
                    match earlier.operation == operation {
                        true => earlier.earlier,
                        false => Some(Box::new(earlier)),
                    }
                });
                let stopped = operation.as_ref().and_then(|name| self.operations.get(name));
                let blocks_others = stopped.is_none_or(|stopped| !stopped.request.is_non_disruptive());
                let (problem, targets) = (problem.clone(), self.targets());
                self.dormant_stops.retain(|dormant| (&dormant.node, &dormant.problem) != (node, &problem));
                self.interventions.insert(
                    node.clone(),
                    Intervention { seq, since, operation, name, problem, targets, blocks_others, earlier },
                );
            }
            Event::InterventionObsolete { node } => {
                self.interventions.remove(node).iter().for_each(|stop| self.put_to_sleep(node, stop))
            }
            _ => {}
        }
    }

    fn obey(&mut self, order: Order, by: &str, details: &OrderDetails, seq: Seq) {
        self.last_steered = seq;
        match order {
            Order::Refresh => {}
            Order::Pause => {
                self.paused =
                    Some(Pause { by: by.to_owned(), reason: details.reason.clone(), now: details.now })
            }
            Order::Approve => match details.operation.as_ref().and_then(|name| self.operations.get_mut(name))
            {
                Some(operation) => operation.approved.extend(details.plan.clone()),
                None => self.canary = None,
            },
            Order::Resume => (self.paused, self.declined) = (None, None),
            Order::Cancel => {
                // A schedule has no work, and stays for as long as it is declared.
                let is_meant = |open: &Operation| {
                    open.has_work() && details.operation.as_ref().is_none_or(|name| *name == open.name)
                };
                let corrects = |open: &Operation| {
                    is_meant(open) && DriftKind::ALL.into_iter().any(|kind| open.request.corrects(kind))
                };
                if self.operations.values().any(corrects) {
                    self.declined = Some(self.targets());
                }
                self.cancel_operations(seq, is_meant);
            }
            Order::Retry => {
                self.declined = None;
                let interventions = std::mem::take(&mut self.interventions);
                let accepts_mass_drift =
                    interventions.values().any(|open| matches!(open.problem, Problem::MassDrift { .. }));
                for (id, node) in &mut self.nodes {
                    if interventions
                        .get(id)
                        .is_some_and(|open| matches!(open.problem, Problem::KeepsDrifting { .. }))
                    {
                        node.corrected.clear();
                    }
                    node.config
                        .iter_mut()
                        .filter(|_| accepts_mass_drift)
                        .for_each(|held| held.stray_edit = None);
                }
                for operation in self.operations.values_mut().filter(|operation| operation.is_open()) {
                    operation.since = seq;
                    for run in operation.runs.iter_mut().chain(&mut operation.hooks) {
                        let mut stops =
                            interventions.get(&run.plan.node).into_iter().flat_map(Intervention::layers);
                        run.retry(
                            stops.find(|stop| stop.is_of(&operation.name)).map(|stop| &stop.problem),
                            seq,
                        );
                    }
                }
            }
            Order::AcceptLoss => {
                for RecordedHold { hold, .. } in self.holds.values() {
                    self.accepted_losses.extend(hold.loss());
                    if let Hold::LogBehind { anchor } = hold {
                        self.accepted_up_to = anchor.seq;
                    }
                }
            }
        }
    }

    fn cancel_operations(&mut self, seq: Seq, which: impl Fn(&Operation) -> bool) {
        for operation in self.operations.values_mut().filter(|operation| which(operation)) {
            operation.cancelled.get_or_insert(seq);
        }
    }

    fn apply_to_nodes(&mut self, record: &Record) {
        match &record.event {
            Event::NodeObserved { node, facts, .. } => {
                let new = || Node::new(facts.clone(), record.seq, record.time);
                let node = self.nodes.entry(node.clone()).or_insert_with(new);
                // After a boot, the node runs the config that was saved.
                if let Some(held) = node
                    .config
                    .as_mut()
                    .filter(|held| node.facts.boot_id != facts.boot_id && !held.saved.is_empty())
                {
                    (held.active, held.trying, held.reboot_pending) = (held.saved.clone(), false, Vec::new());
                }
                if node.facts.build != facts.build || !node.facts.kubernetes().eq(facts.kubernetes()) {
                    node.versions_seen = record.seq;
                }
                if !node.facts.build.same_image(&facts.build) {
                    node.previous_build = Some(node.facts.build.clone());
                }
                node.kubernetes_rolled_back_from
                    .take_if(|left| facts.kubernetes().all(|(_, running)| running >= left));
                (node.facts, node.observed) = (facts.clone(), record.seq);
                self.departed.remove(&facts.name);
            }
            Event::NodeRemoved { node } => {
                let name = self.nodes.remove(node).map(|node| node.facts.name);
                // Another machine may have taken its place.
                self.departed
                    .extend(name.filter(|name| self.nodes.values().all(|other| other.facts.name != *name)));
            }
            Event::UnidentifiedNodesChanged { names } => {
                let before = std::mem::replace(&mut self.unidentified, names.clone());
                let is_here = |name: &String| {
                    names.contains_key(name) || self.nodes.values().any(|node| node.facts.name == *name)
                };
                self.departed.retain(|name| !names.contains_key(name));
                self.departed.extend(before.into_keys().filter(|name| !is_here(name)));
            }
            _ => {}
        }
        let Some((operation, id)) = record.event.subject() else { return };
        if let Event::StepSucceeded { step: Step::DeleteNode, .. } = record.event
            && self.unidentified.contains_key(&id.0)
        {
            self.departed.insert(id.0.clone());
        }
        let plan = operation.and_then(|name| Some(&self.operations.get(name)?.run(id)?.plan));
        let is_in_flight = self.is_in_flight(id);
        // Only a sync replaces a person's edit. An upgrade also patches the config, but leaves the edit in it.
        let is_synced = self.run_in_flight(id).is_some_and(|run| run.plan.config.is_some());
        if let (Event::StepStarted { step, boot_id, .. }, Some(plan)) = (&record.event, plan) {
            // kube-proxy moves on every node at once.
            let reached = if *step == Step::Manifests {
                self.nodes.range_mut::<NodeId, _>(..)
            } else {
                self.nodes.range_mut::<NodeId, _>(id..=id)
            };
            for (_, node) in reached {
                node.ordered.note(*step, plan, boot_id, record.seq);
            }
        }
        let Some(node) = self.nodes.get_mut(id) else { return };
        match (&record.event, plan) {
            (Event::NodeHealthChanged { health, why, .. }, _) => {
                if node.health == Health::Ready && *health != Health::Unknown && !is_in_flight {
                    node.count_fall(record.time);
                }
                (node.health, node.health_why, node.health_since) = (*health, why.clone(), record.time);
            }
            (Event::ConfigObserved { hash, saved_hash, trying, reboot_pending, .. }, _) => {
                let is_stray = !is_in_flight
                    && node
                        .config
                        .as_ref()
                        .is_some_and(|held| (&held.active, &held.saved) != (hash, saved_hash));
                let earlier = node.config.as_ref().and_then(|held| held.stray_edit).filter(|_| !is_synced);
                node.config = Some(NodeConfig {
                    active: hash.clone(),
                    saved: saved_hash.clone(),
                    trying: *trying,
                    reboot_pending: reboot_pending.clone(),
                    observed: record.seq,
                    ordered: record.cause,
                    stray_edit: is_stray.then_some((record.seq, record.time)).or(earlier),
                });
            }
            (Event::ConfigOwnershipChanged { changed, released, .. }, _) => {
                released.iter().for_each(|place| _ = node.owned.remove(place));
                node.owned.extend(changed.clone());
                node.owned_at = Some(record.seq);
            }
            (Event::NodeFellBack { from, .. }, _) => {
                node.fallbacks.insert(from.clone(), false);
                node.witnessed_fallbacks.extend(node.install.take().map(|_| from.clone()));
            }
            (Event::NodeConcernsChanged { concerns, .. }, _) => {
                let raised = |concern| node.concerns.get(concern).map_or(record.time, |(_, since)| *since);
                node.concerns = concerns
                    .iter()
                    .map(|(concern, why)| (*concern, (why.clone(), raised(concern))))
                    .collect();
            }
            (Event::StepStarted { step: Step::Rollback, .. }, _) => {
                node.rolled_back_from = Some(node.facts.build.clone())
            }
            (Event::FallbackCleared { from, .. }, _) => _ = node.fallbacks.insert(from.clone(), true),
            (Event::InstallConfirmed { .. }, _) => {
                node.installed = node.install.take().map(|install| install.version)
            }
            (Event::NodeRolledBack { talos, kubernetes, .. }, _) => {
                node.rolled_back_from = talos.clone().or(node.rolled_back_from.take());
                node.kubernetes_rolled_back_from =
                    kubernetes.clone().or(node.kubernetes_rolled_back_from.take());
            }
            (Event::StrayCordonFound { .. }, _) => node.stray_cordon = true,
            (Event::StrayCordonLifted { .. } | Event::NodeStarted { .. }, _) => node.stray_cordon = false,
            (Event::NodeFinished { .. }, Some(plan)) => {
                node.count_correction(&plan.goal, record.time);
                node.ordered.config = None;
            }
            (Event::StepStarted { step, boot_id, log_mark, .. }, Some(plan)) if step.installs() => {
                node.rolled_back_from = None;
                node.install = Some(Install {
                    ordered: record.seq,
                    boot_id: boot_id.clone(),
                    image: plan.installer().to_owned(),
                    version: plan.to.talos.clone(),
                    from: node.facts.build.clone(),
                    log_mark: log_mark.clone(),
                    finished: false,
                });
            }
            (Event::StepSucceeded { step: Step::Install, .. }, _) => {
                node.install.iter_mut().for_each(|install| install.finished = true);
            }
            (Event::StepFailed { step, failure: Failure::Failed { .. }, .. }, _) => {
                node.install.take_if(|_| step.installs());
                node.ordered.reboot.take_if(|_| step.reboots());
            }
            _ => {}
        }
    }

    fn apply_to_signals(&mut self, record: &Record) {
        match &record.event {
            Event::DriftDetected { signal, kind, correlation_id, nodes } => {
                let detected = Signal {
                    kind: *kind,
                    correlation_id: correlation_id.clone(),
                    detected: record.seq,
                    detected_at: record.time,
                    nodes: BTreeMap::new(),
                    open: BTreeSet::new(),
                    operation: None,
                    escalation: 0,
                    confirmed: None,
                };
                self.signals.entry(signal.clone()).or_insert(detected).add(nodes, &self.nodes, record.time);
            }
            Event::DriftChanged { signal, changed, cleared } => {
                if let Some(signal) = self.signals.get_mut(signal) {
                    signal.add(changed, &self.nodes, record.time);
                    cleared.iter().for_each(|node| _ = signal.open.remove(node));
                }
            }
            Event::DriftConfirmed { signal } => {
                if let Some(signal) = self.signals.get_mut(signal) {
                    signal.open.clear();
                    signal.confirmed = Some(record.time);
                }
            }
            Event::SignalDeleted { signal } => _ = self.signals.remove(signal),
            Event::OperationPlanned { operation, nodes, .. } if !nodes.is_empty() => {
                let corrects = |signal: &&mut Signal| {
                    self.operations.get(operation).is_some_and(|open| open.request.corrects(signal.kind))
                };
                for signal in
                    self.signals.values_mut().filter(|signal| signal.confirmed.is_none()).filter(corrects)
                {
                    signal.operation = Some(operation.clone());
                }
            }
            Event::OperationFinished { operation, .. } => {
                for signal in self.signals.values_mut().filter(|signal| signal.confirmed.is_none()) {
                    signal.operation.take_if(|queued_for| queued_for == operation);
                }
            }
            _ => {}
        }
    }

    fn apply_to_operations(&mut self, record: &Record) {
        match &record.event {
            Event::OperationCreated { operation, request, by, origin, .. } => {
                if let Origin::Schedule(standing) = origin
                    && let Some(standing) = self.operations.get_mut(standing)
                {
                    standing.last_run = record.time;
                }
                let created = Operation {
                    name: operation.clone(),
                    request: (**request).clone(),
                    phase: OperationPhase::Queued,
                    part_spec: (**request).clone(),
                    part: 0,
                    fingerprint: request.fingerprint(),
                    inherited: Vec::new(),
                    irreversible: BTreeSet::new(),
                    by: by.clone(),
                    origin: origin.clone(),
                    last_run: record.time,
                    result: None,
                    created: record.seq,
                    created_at: record.time,
                    stages: Vec::new(),
                    planned: 0,
                    is_repair: false,
                    covered: BTreeSet::new(),
                    hooks: None,
                    runs: Vec::new(),
                    since: record.seq,
                    cancelled: None,
                    withdrawn: false,
                    stays_refused: false,
                    retry_count: 0,
                    latest_call: None,
                    outline: Outline::default(),
                    earlier_reboots: 0,
                    revised: record.seq,
                    approved: BTreeSet::new(),
                    stopwatch: Stopwatch::default(),
                };
                self.operations.insert(operation.clone(), created);
            }
            Event::OperationPlanned { operation, stage, with_hooks, repair, part, nodes, outline } => {
                if let Some(operation) = self.operations.get_mut(operation) {
                    if !outline.is_empty() {
                        operation.outline = outline.clone();
                    }
                    operation.is_repair = *repair;
                    operation.begin_part(*part);
                    operation.plan(stage, *with_hooks, nodes, record.seq);
                }
            }
            Event::OperationResumed { operation, checkpoint, .. } => {
                if let Some(operation) = self.operations.get_mut(operation) {
                    let checkpoint = checkpoint.clone();
                    operation.begin_part(checkpoint.part);
                    (operation.inherited, operation.covered) = (checkpoint.stages, checkpoint.nodes);
                }
            }
            Event::OperationAlreadyRan { operation, outcome, .. } => {
                if let Some(operation) = self.operations.get_mut(operation) {
                    operation.phase = OperationPhase::Ended(*outcome, record.time);
                    operation.result = Some("it ran before, and does not run again".into());
                }
            }
            Event::OperationWithdrawn { operation } => {
                self.cancel_operations(record.seq, |run| {
                    run.is_open() && run.origin == Origin::Schedule(operation.clone())
                });
                if let Some(operation) = self.operations.get_mut(operation) {
                    (operation.cancelled, operation.withdrawn) = (Some(record.seq), true);
                }
            }
            Event::OperationFinished { operation: name, outcome } => {
                let is_withdrawn = self.operations.get(name).is_some_and(|operation| operation.withdrawn);
                for (node, stop) in std::mem::take(&mut self.interventions) {
                    if let Some(own) = stop.layers().find(|layer| is_withdrawn && layer.is_of(name)) {
                        self.put_to_sleep(&node, own);
                    }
                    self.interventions.extend(stop.without(name).map(|rest| (node, rest)));
                }
                self.accepted_losses.clear();
                // Once other targets have been reached, declaring the old ones again is deliberate, so their stops do
                // not return.
                let is_correction = self
                    .operations
                    .get(name)
                    .is_some_and(|ended| ended.by.is_none() && ended.origin.is_spec());
                if is_correction && *outcome == Outcome::Succeeded {
                    self.dormant_stops.retain(|stop| !matches!(stop.returns_with, StoppedWork::Targets(_)));
                    self.declined = None;
                }
                if let Some(operation) = self.operations.get_mut(name) {
                    operation.phase = OperationPhase::Ended(*outcome, record.time);
                }
            }
            Event::OperationDeleted { operation } => _ = self.operations.remove(operation),
            Event::HumanInterventionRequired { .. } => {}
            event => {
                if let Some((Some(name), node)) = event.subject()
                    && let Some(operation) = self.operations.get_mut(name)
                {
                    operation.apply_to_run(node, record);
                }
            }
        }
    }
}

impl Signal {
    fn add(&mut self, drifted: &BTreeMap<NodeId, Drift>, nodes: &BTreeMap<NodeId, Node>, time: Time) {
        for (id, drift) in drifted {
            let is_declared = |goal: &str| goal.split(' ').any(|word| word == drift.declared);
            let relapses = nodes.get(id).map_or(0, |node| node.corrections(is_declared, time));
            self.escalation = self.escalation.max(relapses);
            self.nodes.insert(id.clone(), drift.clone());
            self.open.insert(id.clone());
        }
    }
}
