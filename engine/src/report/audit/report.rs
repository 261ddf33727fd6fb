//! The report for a period: a row for each operation and each outside change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    Error, Gap, IndexedLog, Moment, causes, course::Course, dating, diff::fact_fields, history::Narrator,
    machine::Machine, replay, search::Search, segment, story::between,
};
use crate::{
    config::ChangeKind,
    log::{Event, NodePlan, Origin, Outcome, Record, Target},
    model::{Seq, Time, version_of},
};

/// The `kind` of a row that is no operation.
const OUTSIDE_CHANGE: &str = "OutsideChange";

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    /// Oldest first.
    pub rows: Vec<Row>,
    /// Every time in the period in which no daemon was watching.
    pub gaps: Vec<Gap>,
    /// The report as Markdown or CSV, if the query asked for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub document: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The record to ask `why` about.
    pub seq: Seq,
    pub cluster: String,
    /// The kind of operation, or `OutsideChange`.
    pub kind: String,
    pub operation: Option<String>,
    /// For a change that was made while nothing was watched, this is the start of that time.
    #[cfg_attr(test, schemars(with = "String"))]
    pub started: Time,
    /// `None` while an operation is open.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub ended: Option<Time>,
    /// How long an operation took.
    pub seconds: Option<u64>,
    /// Who asked for it, or declared what it corrects. `None` for an outside change, whose author is not known.
    pub by: Option<String>,
    /// The Git revision of that declaration.
    pub revision: Option<String>,
    pub nodes: Vec<String>,
    pub changes: Vec<Moved>,
    pub holds: Vec<Held>,
    /// The sentence of each order that was given while the operation was open.
    pub orders: Vec<String>,
    pub outcome: RowOutcome,
    pub gaps: Vec<Gap>,
}

/// One thing that changed. A value that may be a secret is not given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Moved {
    pub what: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Held {
    pub reason: String,
    pub message: String,
    #[cfg_attr(test, schemars(with = "String"))]
    pub from: Time,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub to: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[strum(serialize_all = "lowercase")]
pub enum RowOutcome {
    Succeeded,
    Cancelled,
    Superseded,
    Open,
    /// The operation is open, and waits for a person.
    #[strum(serialize = "needs a person")]
    Failed,
    /// The outside change raised no drift.
    #[strum(serialize = "no drift")]
    NoDrift,
    /// The node still differs from its spec.
    Drifted,
    Resolved,
}

pub(super) fn report(
    log: &dyn IndexedLog,
    cluster: Option<&str>,
    since: Option<Moment>,
    until: Option<Moment>,
) -> Result<Report, Error> {
    let search = Search::in_cluster(log, cluster)?;
    let (start, (end, until)) =
        (since.map_or(Ok(1), |since| since.start(log))?.max(1), replay::end(log, until)?);
    if let Some(Moment::Time(since)) =
        since.filter(|since| matches!(since, Moment::Time(since) if *since > until))
    {
        return Err(Error::Invalid(format!("`since` ({since}) must not be later than `until` ({until})")));
    }
    let mut seqs = BTreeSet::from_iter(
        search.kinds(&["OperationCreated", segment::OUTSIDE]).from(start).up_to(end).all()?,
    );
    if (2..=end + 1).contains(&start) {
        let before = log.state_at(start - 1)?.clusters;
        let wanted = before.iter().filter(|(name, _)| cluster.is_none_or(|only| only == *name));
        seqs.extend(wanted.flat_map(|(_, known)| known.open_operations()).map(|open| open.created));
    }
    let mut rows = Vec::new();
    for seq in seqs {
        let record = log.record(seq)?;
        match &record.event {
            // A schedule only creates other operations.
            Event::OperationCreated { request, .. } if request.is_standing() => {}
            Event::OperationCreated { .. } => rows.push(operation(log, Course::of(log, record)?)?),
            _ => rows.push(outside_change(log, record)?),
        }
    }
    Ok(Report { rows, gaps: replay::gaps(log, start - 1, end, until)?, document: None })
}

impl Row {
    fn new(record: &Record, kind: &str, outcome: RowOutcome) -> Self {
        Self {
            seq: record.seq,
            cluster: record.cluster.clone().unwrap_or_default(),
            kind: kind.to_owned(),
            operation: record.event.operation().map(str::to_owned),
            started: record.time,
            ended: None,
            seconds: None,
            by: None,
            revision: None,
            nodes: Vec::new(),
            changes: Vec::new(),
            holds: Vec::new(),
            orders: Vec::new(),
            outcome,
            gaps: Vec::new(),
        }
    }
}

fn operation(log: &dyn IndexedLog, course: Course) -> Result<Row, Error> {
    let created = &course.created;
    let Event::OperationCreated { request, .. } = &created.event else {
        return Err(Error::Unreadable(format!("record {} creates no operation", created.seq)));
    };
    let waits = course.waits(log)?;
    let is_stopped = waits.iter().any(|wait| wait.ended.is_none() && wait.began.event.hold().is_none());
    let outcome = match course.ended.as_ref().map(|ended| &ended.event) {
        Some(Event::OperationFinished { outcome, .. } | Event::OperationAlreadyRan { outcome, .. }) => {
            match outcome {
                Outcome::Succeeded => RowOutcome::Succeeded,
                Outcome::Cancelled => RowOutcome::Cancelled,
                Outcome::Superseded => RowOutcome::Superseded,
            }
        }
        Some(_) => RowOutcome::Cancelled,
        None if is_stopped => RowOutcome::Failed,
        None => RowOutcome::Open,
    };
    let mut row = Row::new(created, request.kind(), outcome);
    row.ended = course.ended.as_ref().map(|ended| ended.time);
    row.seconds = row.ended.map(|ended| between(row.started, ended).duration().as_secs());
    (row.by, row.revision) = author(log, &course)?;
    (row.nodes, row.changes) = work(log, &course)?;
    let mut narrator = Narrator::new(log);
    for wait in waits {
        let (from, to) = (wait.began.time.max(row.started), wait.ended.map(|ended| ended.time).or(row.ended));
        let began = narrator.describe(wait.began, None)?;
        let (reason, message) = match &began.record.event {
            Event::HumanInterventionRequired { problem, .. } => {
                (problem.reason(), format!("{}: {problem}", began.node_name.unwrap_or_default()))
            }
            event => event.hold().map(|hold| (hold.reason(), hold.to_string())).unwrap_or_default(),
        };
        // A report is passed on, so its commands must not be completed with the paths of whoever made it.
        row.holds.push(Held { reason, message: message.replace('`', ""), from, to });
    }
    let orders = narrator.describe_all(course.records.clone().kinds(&["OrderGiven"]).all()?, None)?;
    row.orders = orders.into_iter().map(|order| order.message).collect();
    let end = course.ended.as_ref().map_or(log.head().seq, |ended| ended.seq);
    row.gaps = replay::gaps(log, created.seq, end, row.ended.unwrap_or(Time::MAX_UTC))?;
    Ok(row)
}

/// Who wanted the operation, and in which revision.
fn author(log: &dyn IndexedLog, course: &Course) -> Result<(Option<String>, Option<String>), Error> {
    let Event::OperationCreated { by, origin, revision: own, .. } = &course.created.event else {
        return Ok((None, None));
    };
    let signals = causes::corrected_signals(log, course, None)?;
    let declaration = signals.iter().filter_map(|(_, origins)| origins.first()).max();
    let is_outside = signals.iter().flat_map(|(_, origins)| origins).max() != declaration;
    let (declarer, revision) =
        match declaration.map(|seq| log.record(*seq)).transpose()?.map(|record| record.event) {
            Some(
                Event::ClusterDeclared { by, revision, .. } | Event::ConfigDeclared { by, revision, .. },
            ) => (Some(by), revision),
            _ => (None, None),
        };
    let by = match (by, origin) {
        (_, Origin::Schedule(schedule)) => format!("the schedule {schedule}"),
        (Some(by), _) => by.clone(),
        (None, _) => declarer.filter(|by| !is_outside && !by.is_empty()).unwrap_or("driftlog".into()),
    };
    Ok((Some(by), own.clone().or(revision)))
}

/// The nodes that an operation has begun, and what it planned to change on them. If it has begun none, all that it planned.
fn work(log: &dyn IndexedLog, course: &Course) -> Result<(Vec<String>, Vec<Moved>), Error> {
    let (mut planned, mut stage, mut begun) = (Vec::new(), Vec::new(), Vec::<NodePlan>::new());
    for seq in course.records.clone().kinds(&["OperationPlanned", "NodeStarted"]).all()? {
        match log.record(seq)?.event {
            Event::OperationPlanned { nodes, .. } => {
                stage = nodes.into_iter().filter(|plan| plan.target() != Target::Cluster).collect();
                planned.extend(stage.iter().cloned());
            }
            Event::NodeStarted { node, .. } => {
                begun.extend(stage.iter().find(|plan| plan.node == node).cloned())
            }
            _ => {}
        }
    }
    let (mut seen, mut nodes, mut changes) = (BTreeSet::new(), Vec::new(), Vec::<Moved>::new());
    // The Kubernetes version that each component has reached, since a plan names only the next one.
    let mut reached = std::collections::BTreeMap::new();
    for plan in if begun.is_empty() { &planned } else { &begun } {
        nodes.extend(seen.insert(&plan.name).then(|| plan.name.clone()));
        let moved =
            |what: &str, from: Option<String>, to: Option<String>| Moved { what: what.into(), from, to };
        let mut found = Vec::new();
        if plan.from.talos != plan.to.talos {
            found.push(moved("Talos", Some(plan.from.talos.to_string()), Some(plan.to.talos.to_string())));
        }
        if plan.from.schematic != plan.to.schematic {
            found.push(moved("schematic", plan.from.schematic.clone(), plan.to.schematic.clone()));
        }
        let upgrades = plan.install.is_none() && !plan.steps.iter().all(|step| step.prepares());
        for (component, image) in plan.images.iter().filter(|_| upgrades) {
            let (Some(to), Some(node)) = (version_of(image), course.cluster.nodes.get(&plan.node)) else {
                continue;
            };
            let first =
                node.facts.kubernetes().find(|(other, _)| other == component).map(|(_, was)| was.clone());
            let from = reached.insert((&plan.node, component), to.clone()).or(first);
            if let Some(from) = from.filter(|from| *from != to) {
                found.push(moved("Kubernetes", Some(from.to_string()), Some(to.to_string())));
            }
        }
        found.extend(plan.config.iter().flat_map(|config| &config.paths).map(|path| moved(path, None, None)));
        for change in found {
            changes.extend((!changes.contains(&change)).then_some(change));
        }
    }
    Ok((nodes, changes))
}

fn outside_change(log: &dyn IndexedLog, record: Record) -> Result<Row, Error> {
    let mut row = Row::new(&record, OUTSIDE_CHANGE, RowOutcome::NoDrift);
    let Some((_, id)) = record.event.subject() else { return Ok(row) };
    let name = Narrator::new(log).describe(record.clone(), None)?.node_name.unwrap_or_else(|| id.0.clone());
    let machine = Machine::identified(&row.cluster, id, &name);
    row.ended = Some(record.time);
    if let Some(unseen) = dating::unseen_since(log, &record)? {
        row.started = unseen.time;
        row.gaps = replay::gaps(log, unseen.seq - 1, record.seq, record.time)?;
    }
    for raised in causes::signals_raised(log, &record, Some(&machine))? {
        let own = Search::new(log)
            .key(segment::cluster(&row.cluster))
            .key(raised.event.signal().map(segment::operation));
        let is_gone = match machine.narrow(own).latest()?.map(|last| last.event) {
            Some(Event::DriftChanged { cleared, .. }) => cleared.contains(id),
            last => matches!(last, Some(Event::DriftConfirmed { .. })),
        };
        if row.outcome != RowOutcome::Drifted {
            row.outcome = if is_gone { RowOutcome::Resolved } else { RowOutcome::Drifted };
        }
    }
    row.changes = observed_changes(log, &record)?;
    row.nodes = vec![name];
    Ok(row)
}

fn observed_changes(log: &dyn IndexedLog, record: &Record) -> Result<Vec<Moved>, Error> {
    let bare = |what: &str| Moved { what: what.into(), from: None, to: None };
    match (&record.event, &record.cluster) {
        (Event::NodeObserved { node, facts, .. }, Some(cluster)) => {
            let earlier =
                Search::new(log).key(segment::facts(cluster, node)).up_to(record.seq - 1).latest()?;
            let Some(Event::NodeObserved { facts: was, .. }) = earlier.map(|record| record.event) else {
                return Ok(Vec::new());
            };
            let was = fact_fields(&was);
            let changed = fact_fields(facts).into_iter().filter(|(field, now)| was.get(field) != Some(now));
            let moved = changed.map(|(field, now)| match field.as_str() {
                "bootId" => bare("rebooted"),
                "talos" => Moved { what: "Talos".into(), from: was.get(&field).cloned(), to: Some(now) },
                _ => Moved { from: was.get(&field).cloned(), what: field, to: Some(now) },
            });
            Ok(moved.collect())
        }
        (Event::ConfigObserved { changes, staged, .. }, _) if changes.is_empty() && staged.is_empty() => {
            Ok(vec![bare("machine config")])
        }
        (Event::ConfigObserved { changes, staged, .. }, _) => {
            let all = changes
                .iter()
                .map(|change| (change, ""))
                .chain(staged.iter().map(|change| (change, " (staged)")));
            let moved = all.map(|(change, mode)| {
                let verb = match change.kind {
                    ChangeKind::Added => " added",
                    ChangeKind::Removed => " removed",
                    ChangeKind::Changed => "",
                };
                Moved {
                    what: format!("{}{verb}{mode}", change.path),
                    from: change.from.clone(),
                    to: change.to.clone(),
                }
            });
            Ok(moved.collect())
        }
        _ => Ok(Vec::new()),
    }
}
