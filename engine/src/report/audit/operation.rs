//! One operation from start to end: its stages, each stage's nodes, and each node's attempts at its steps.
//!
//! The state keeps only the last stage and the running attempt. So this replays the operation's records through
//! [`State::apply`](crate::state::State::apply), and keeps what the state forgets.

use std::{collections::BTreeMap, mem::take};

use serde::Serialize;

use super::{
    DescribedRecord, Error, IndexedLog, Moment, Position, history::Narrator, search::Search, segment,
};
use crate::{
    log::{Event, Record, Step},
    model::{NodeId, Seq, clip},
    report::status::{NodeProgress, OperationStatus, Phase},
    state::{Cluster, NodeRun, Operation},
};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct OperationView {
    /// Where it was created.
    seq: Seq,
    /// Where each operation of this name was created, since a name can be used again.
    uses: Vec<Position>,
    status: OperationStatus,
    deleted: Option<Position>,
    stages: Vec<StageView>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct StageView {
    title: String,
    /// The steps of all its nodes, in an order that agrees with each node's own.
    steps: Vec<Step>,
    nodes: Vec<NodeView>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct NodeView {
    #[serde(flatten)]
    progress: NodeProgress,
    plan: Vec<Step>,
    #[serde(flatten)]
    history: NodeHistory,
}

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct NodeHistory {
    began: Option<Position>,
    ended: Option<Position>,
    attempts: Vec<AttemptView>,
    /// What happened to the node besides its steps, such as being skipped or needing a person.
    notes: Vec<DescribedRecord>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct AttemptView {
    step: Step,
    /// `None` if the step ended without being started, as a skipped one does.
    number: Option<u32>,
    start: Position,
    end: Option<Position>,
    result: AttemptResult,
    /// The evidence of a success, or the reason for anything else.
    detail: String,
    /// The node was put back into service and has begun again since, so the step must be done again.
    outdated: bool,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
enum AttemptResult {
    Running,
    Succeeded,
    Failed,
    Skipped,
    Postponed,
    Interrupted,
}

/// Of the operations called `name`, this shows the last that was created by `at`, or else the newest.
pub(super) fn operation(
    log: &dyn IndexedLog,
    cluster: &str,
    name: &str,
    at: Option<Moment>,
) -> Result<OperationView, Error> {
    let unknown = || Error::Invalid(format!("that cluster has never had an operation `{}`", clip(name)));
    let in_cluster = Search::in_cluster(log, Some(cluster))?;
    let named = in_cluster.clone().key(segment::operation(name));
    let uses = named.clone().kinds(&["OperationCreated"]).all()?;
    let at = at.map_or(Ok(Seq::MAX), |at| at.find(log))?;
    let created = *uses.iter().rfind(|seq| **seq <= at).or(uses.last()).ok_or_else(unknown)?;
    // A change of the spec can end the wait for a person. That record names no operation.
    let mut seqs = in_cluster.kinds(&["InterventionObsolete"]).from(created).all()?;
    seqs.extend(named.from(created + 1).all()?);
    seqs.sort_unstable();
    seqs.dedup();

    let (mut state, mut narrator) = (log.state_at(created)?, Narrator::new(log));
    let (mut stages, mut histories) = (Vec::new(), BTreeMap::<NodeId, NodeHistory>::new());
    let (mut finished, mut deleted) = (None, None);
    for seq in seqs.into_iter().take_while(|seq| !uses.contains(seq)) {
        let record = log.record(seq)?;
        let here = Some(Position::of(&record));
        let (known, operation) = find(&state.clusters, cluster, name).ok_or_else(unknown)?;
        match record.event {
            Event::OperationPlanned { .. } => {
                stages.extend(stage(known, operation, take(&mut histories), here))
            }
            Event::OperationFinished { .. } => finished = here,
            Event::OperationDeleted { .. } => {
                deleted = here;
                break;
            }
            _ => {}
        }
        state.apply(&record);
        if let Some((Some(_), node)) = record.event.subject()
            && let Some(run) = find(&state.clusters, cluster, name).and_then(|(_, found)| found.run(node))
        {
            histories.entry(node.clone()).or_default().add(record, run, &mut narrator)?;
        }
    }
    let (known, operation) = find(&state.clusters, cluster, name).ok_or_else(unknown)?;
    stages.extend(stage(known, operation, histories, finished));
    let uses = uses.into_iter().map(|seq| Ok(Position::of(&log.record(seq)?))).collect::<Result<_, _>>()?;
    Ok(OperationView { seq: created, uses, status: known.operation_status(operation), deleted, stages })
}

fn find<'a>(
    all: &'a BTreeMap<String, Cluster>,
    cluster: &str,
    name: &str,
) -> Option<(&'a Cluster, &'a Operation)> {
    let cluster = all.get(cluster)?;
    Some((cluster, cluster.operations.get(name)?))
}

/// The operation's latest stage, if it has one. `end` is the record that ends the stage.
fn stage(
    cluster: &Cluster,
    operation: &Operation,
    mut histories: BTreeMap<NodeId, NodeHistory>,
    end: Option<Position>,
) -> Option<StageView> {
    let status = cluster.operation_status(operation);
    let mut stage = StageView { title: status.stages.last()?.clone(), steps: Vec::new(), nodes: Vec::new() };
    for (run, mut progress) in operation.runs.iter().zip(status.nodes) {
        let mut history = histories.remove(&run.plan.node).unwrap_or_default();
        if let Some(end) = end {
            history.end_attempt(end, AttemptResult::Interrupted, String::new());
            history.ended = history.ended.or(history.began.and(Some(end)));
            if matches!(progress.phase, Phase::Pending | Phase::Running) {
                progress.phase = Phase::Superseded;
            }
        }
        let mut next = 0;
        for step in &run.plan.steps {
            let known = stage.steps.iter().position(|other| other == step);
            if known.is_none() {
                stage.steps.insert(next, *step);
            }
            next = known.unwrap_or(next) + 1;
        }
        stage.nodes.push(NodeView { progress, plan: run.plan.steps.clone(), history });
    }
    Some(stage)
}

impl NodeHistory {
    /// `run` is the node's state after the record.
    fn add(&mut self, record: Record, run: &NodeRun, narrator: &mut Narrator) -> Result<(), Error> {
        let here = Position::of(&record);
        if run.is_in_flight() {
            self.began.get_or_insert(here);
            self.ended = None;
        } else if self.began.is_some() {
            self.ended.get_or_insert(here);
        }
        if let Event::NodeStarted { .. } = record.event {
            self.attempts.iter_mut().for_each(|attempt| attempt.outdated = !attempt.step.prepares());
        }
        let (step, result, detail) = match record.event {
            Event::StepSucceeded { step, evidence, .. } => (step, AttemptResult::Succeeded, evidence),
            Event::StepFailed { step, failure, .. } => (step, AttemptResult::Failed, failure.to_string()),
            Event::StepSkipped { step, why, .. } => (step, AttemptResult::Skipped, why),
            Event::StepPostponed { step, .. } => (step, AttemptResult::Postponed, String::new()),
            Event::StepStarted { step, attempt, .. } => {
                self.start_attempt(here, step, Some(attempt));
                return Ok(());
            }
            _ => {
                if run.attempt.is_none() {
                    self.end_attempt(here, AttemptResult::Interrupted, String::new());
                }
                if !matches!(record.event, Event::NodeStarted { .. } | Event::NodeFinished { .. }) {
                    self.notes.push(narrator.describe(record, None)?);
                }
                return Ok(());
            }
        };
        if self.attempts.last().is_none_or(|last| last.end.is_some() || last.step != step) {
            self.start_attempt(here, step, None);
        }
        self.end_attempt(here, result, detail);
        Ok(())
    }

    fn start_attempt(&mut self, start: Position, step: Step, number: Option<u32>) {
        self.end_attempt(start, AttemptResult::Interrupted, String::new());
        let (result, detail) = (AttemptResult::Running, String::new());
        self.attempts.push(AttemptView { step, number, start, end: None, result, detail, outdated: false });
    }

    /// Does nothing unless an attempt is running.
    fn end_attempt(&mut self, end: Position, result: AttemptResult, detail: String) {
        if let Some(open) = self.attempts.last_mut().filter(|last| last.end.is_none()) {
            *open = AttemptView { end: Some(end), result, detail, ..*open };
        }
    }
}
