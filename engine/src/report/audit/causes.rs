//! Finds the records that caused a record: for a step its operation, for a signal the change that raised it, and for
//! a hold whatever it waits on.

use std::collections::BTreeSet;

use super::{
    Error, IndexedLog, cluster_state::cluster_at, course::Course, machine::Machine, search::Search, segment,
};
use crate::{
    log::{Event, Hold, Order, Record},
    model::{Health, Seq, Span},
    spec::DriftKind,
    state::{Cluster, Node, Signal},
};

/// A longer chain of causes only leads from one step to the step before.
const MAX_CHAIN: usize = 8;
/// A quick reboot is seen as a new boot first, and as a node that is not ready within this time.
const BOOT_EXPLAINS: Span = Span::seconds(60);

/// The record and its causes, as far as the first that names an operation.
pub(super) fn chain(log: &dyn IndexedLog, record: &Record) -> Result<Vec<Record>, Error> {
    let mut chain = vec![record.clone()];
    while let Some(last) = chain.last()
        && last.event.operation().is_none()
        && chain.len() < MAX_CHAIN
        && let Some(cause) = last.cause.filter(|cause| (1..last.seq).contains(cause))
    {
        chain.push(log.record(cause)?);
    }
    Ok(chain)
}

/// The record that created the operation which `record` belongs to, or which caused it.
pub(super) fn creation(log: &dyn IndexedLog, record: &Record) -> Result<Option<Record>, Error> {
    let chain = chain(log, record)?;
    let last = chain.last().unwrap_or(record);
    let Some(name) = last.event.operation() else { return Ok(None) };
    let search = Search::new(log).key(last.cluster.as_deref().map(segment::cluster));
    search.kinds(&["OperationCreated"]).key(segment::operation(name)).up_to(last.seq).latest()
}

/// The declaration that a signal compares with, and the observations that raised it. Without a `machine`, only
/// outside changes count as observations.
pub(super) fn origins(
    log: &dyn IndexedLog,
    known: &Cluster,
    signal: &Signal,
    machine: Option<&Machine>,
) -> Result<Vec<Seq>, Error> {
    let is_config = signal.kind == DriftKind::MachineConfig;
    let mut seqs = match &known.config {
        Some(config) if is_config => vec![config.seq],
        _ => vec![known.targets_declared],
    };
    let observed = |found: &Node| match &found.config {
        Some(config) if is_config => config.observed,
        _ => found.versions_seen,
    };
    let nodes = signal.open.iter().filter_map(|id| known.nodes.get_key_value(id));
    let nodes = nodes.filter(|(id, found)| machine.is_none_or(|machine| machine.is(id, &found.facts.name)));
    for seq in BTreeSet::from_iter(nodes.map(|(_, found)| observed(found))) {
        if machine.is_some() || log.record(seq)?.event.is_outside() {
            seqs.push(seq);
        }
    }
    Ok(seqs)
}

/// The signals that an operation was created to correct, each with its origins.
pub(super) fn corrected_signals(
    log: &dyn IndexedLog,
    course: &Course,
    machine: Option<&Machine>,
) -> Result<Vec<(String, Vec<Seq>)>, Error> {
    let Event::OperationCreated { request, .. } = &course.created.event else { return Ok(Vec::new()) };
    let has_node = |signal: &Signal| {
        machine.is_none_or(|machine| signal.nodes.iter().any(|(id, drift)| machine.is(id, &drift.name)))
    };
    let known = &course.cluster;
    let signals =
        known.open_signals().filter(|(_, signal)| request.corrects(signal.kind) && has_node(signal));
    signals.map(|(name, signal)| Ok((name.clone(), origins(log, known, signal, machine)?))).collect()
}

/// The records that raised a signal, or added a node to one, because of `origin`.
pub(super) fn signals_raised(
    log: &dyn IndexedLog,
    origin: &Record,
    machine: Option<&Machine>,
) -> Result<Vec<Record>, Error> {
    let Some(cluster) = &origin.cluster else { return Ok(Vec::new()) };
    let search = Search::new(log).key(segment::cluster(cluster)).from(origin.seq);
    let search = machine.into_iter().fold(search, |search, machine| machine.narrow(search));
    let mut raised = Vec::new();
    for seq in search.kinds(&["DriftDetected", "DriftChanged"]).first(DriftKind::ALL.len())? {
        let record = log.record(seq)?;
        if let Some(known) = &cluster_at(log, cluster, seq)?
            && let Some(signal) = record.event.signal().and_then(|name| known.signals.get(name))
            && origins(log, known, signal, machine)?.contains(&origin.seq)
        {
            raised.push(record);
        }
    }
    Ok(raised)
}

/// Whether a hold comes from the work of the running operation, and not from the state of the cluster.
pub(super) fn is_part_of_the_work(hold: &Hold) -> bool {
    matches!(
        hold,
        Hold::DrainBlocked { .. }
            | Hold::UncordonPending { .. }
            | Hold::Drained { .. }
            | Hold::UnownedPods { .. }
    )
}

/// What brought about the hold that `started` records. The `cause` of that record names only the operation that
/// was open at the time, so this goes by the kind of hold.
pub(super) fn of_hold(log: &dyn IndexedLog, started: &Record) -> Result<Vec<Seq>, Error> {
    let (Some(hold), Some(cluster)) = (started.event.hold(), &started.cluster) else { return Ok(Vec::new()) };
    let before = Search::new(log).key(segment::cluster(cluster)).up_to(started.seq);
    let latest = |kind: &str| before.clone().kinds(&[kind]).last(1);
    let latest_on = |node: &str, kind: &str| before.clone().key(segment::node(node)).kinds(&[kind]).last(1);
    let order = |is_it: fn(&Event) -> bool| {
        for seq in before.clone().kinds(&["OrderGiven"]).all()?.into_iter().rev() {
            if is_it(&log.record(seq)?.event) {
                return Ok(vec![seq]);
            }
        }
        Ok(Vec::new())
    };
    match hold {
        Hold::NodeDown { node, .. }
        | Hold::EtcdUnhealthy { node, .. }
        | Hold::NodeGone { node, .. }
        | Hold::StillAlive { node, .. } => outage(log, cluster, node, started),
        Hold::BudgetSpent { down, .. } => {
            let outages = down.iter().map(|node| outage(log, cluster, node, started));
            Ok(outages.collect::<Result<Vec<_>, _>>()?.concat())
        }
        Hold::NodeDegraded { node, .. } => latest_on(node, "NodeConcernsChanged"),
        Hold::ConfigPending { node, .. } => latest_on(node, "ConfigObserved"),
        Hold::RolledBack { node, .. } | Hold::KubernetesAhead { node, .. } => latest_on(node, "NodeObserved"),
        Hold::Paused { by_spec: false } => {
            order(|event| matches!(event, Event::OrderGiven { order: Order::Pause, .. }))
        }
        Hold::Cancelled => order(|event| matches!(event, Event::OrderGiven { order: Order::Cancel, .. })),
        Hold::Refused { operation, .. }
        | Hold::TargetNotDeclared { operation, .. }
        | Hold::AwaitingApproval { operation, .. }
        | Hold::OtherOperation { operation } => {
            before.clone().key(segment::operation(operation)).kinds(&["OperationCreated"]).last(1)
        }
        Hold::GuardedChange { .. }
        | Hold::CannotTry { .. }
        | Hold::ClosesPort { .. }
        | Hold::ConfigInvalid { .. } => latest("ConfigDeclared"),
        Hold::Paused { by_spec: true }
        | Hold::ReportOnly { .. }
        | Hold::OutsideWindow { .. }
        | Hold::GateClosed { .. }
        | Hold::UnsafeMove { .. }
        | Hold::NoInstaller { .. }
        | Hold::RemovedSettings { .. }
        | Hold::ExclusionNamesNoNode { .. }
        | Hold::ExcludedNodeBehind { .. }
        | Hold::OverrideNamesNoNode { .. } => latest("ClusterDeclared"),
        _ => Ok(Vec::new()),
    }
}

/// The changes of a node's health around `during`, from when it was last ready until it was ready again, and its
/// boots in that time. A boot is seen only when the node is back, so it comes after the hold that it caused.
pub(super) fn outage(
    log: &dyn IndexedLog,
    cluster: &str,
    node: &str,
    during: &Record,
) -> Result<Vec<Seq>, Error> {
    let own = Search::new(log).key(segment::cluster(cluster)).key(segment::node(node));
    let health = own.clone().kinds(&["NodeHealthChanged"]);
    let is_ready =
        |record: &Record| matches!(record.event, Event::NodeHealthChanged { health: Health::Ready, .. });
    let mut first = during.clone();
    while let Some(earlier) = health.clone().up_to(first.seq - 1).latest()?.filter(|record| !is_ready(record))
    {
        first = earlier;
    }
    // etcd can be down on a node that stays ready. Then only the end of the hold ends the outage.
    let mut end = match during.event.hold() {
        Some(_) => end_of_hold(log, during)?.unwrap_or(Seq::MAX),
        None => during.seq,
    };
    let mut seqs = Vec::new();
    let mut is_down = false;
    for seq in health.from(first.seq).all()? {
        if seq > end && !is_down {
            break;
        }
        is_down = !is_ready(&log.record(seq)?);
        end = end.max(seq);
        seqs.push(seq);
    }
    let observed = own.kinds(&["NodeObserved"]);
    let just_before = observed.clone().up_to(first.seq).latest()?;
    let just_before =
        just_before.filter(|boot| boot.event.is_outside() && first.time <= boot.time + BOOT_EXPLAINS);
    seqs.extend(just_before.map(|boot| boot.seq));
    seqs.extend(observed.from(first.seq).up_to(if is_down { Seq::MAX } else { end }).all()?);
    Ok(seqs)
}

/// The record that ended the hold which `started` began.
pub(super) fn end_of_hold(log: &dyn IndexedLog, started: &Record) -> Result<Option<Seq>, Error> {
    let search = Search::new(log).key(started.cluster.as_deref().map(segment::cluster));
    let key = started.event.hold().map(|hold| segment::hold(&hold.key()));
    Ok(search.key(key).kinds(&["HoldEnded"]).from(started.seq).first(1)?.pop())
}
