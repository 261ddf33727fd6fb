//! How far an operation has come, and each node's run through its steps.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Stopwatch;
use crate::{
    log::{Event, Failure, NodePlan, Origin, Outcome, Outline, Problem, Record, StageId, Step, StepId},
    model::{NodeId, Seq, Time},
    spec::OperationSpec,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Operation {
    pub name: String,
    pub phase: OperationPhase,
    pub request: OperationSpec,
    /// The spec that the current stage belongs to. It differs from `request` only in a bundle.
    pub part_spec: OperationSpec,
    pub part: usize,
    pub fingerprint: String,
    /// The stages of the operation that it resumes, if any.
    pub inherited: Vec<StageId>,
    /// The restores, wipes and rollbacks that it has begun.
    pub irreversible: BTreeSet<String>,
    /// `None` if driftlog itself asked for it.
    pub by: Option<String>,
    pub origin: Origin,
    /// For a schedule: when it last created a run.
    pub last_run: Time,
    pub result: Option<String>,
    pub created: Seq,
    pub created_at: Time,
    /// Its stages so far. `runs` belongs to the last one.
    pub stages: Vec<StageId>,
    pub planned: Seq,
    /// Whether the current stage is a repair.
    pub is_repair: bool,
    /// The nodes that `part_spec` is done with.
    pub covered: BTreeSet<NodeId>,
    /// The operation's before-hook (cursor 0) and after-hook (cursor 1). They run again around each pause.
    pub hooks: Option<NodeRun>,
    /// In the order of the roll.
    pub runs: Vec<NodeRun>,
    /// The last record about it. The next node begins only on readings from after that.
    pub since: Seq,
    /// The record that asked it to stop.
    pub cancelled: Option<Seq>,
    pub withdrawn: bool,
    /// It has had a final refusal.
    pub stays_refused: bool,
    pub retry_count: u32,
    /// The newest attempt at a step that always calls Talos.
    pub latest_call: Option<StepId>,
    pub outline: Outline,
    /// The reboots of the stages before this one.
    pub earlier_reboots: usize,
    /// The last record that changed what it is to do. An approval from before that record does not count.
    pub revised: Seq,
    /// The ids of the plans that a person has approved.
    pub approved: BTreeSet<String>,
    pub stopwatch: Stopwatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum OperationPhase {
    /// It has no plan yet. A schedule stays in this phase, and creates other operations.
    Queued,
    Running,
    Ended(Outcome, Time),
}

/// One node's way through its steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRun {
    pub plan: NodePlan,
    pub phase: RunPhase,
    pub cursor: usize,
    pub attempt: Option<Attempt>,
    /// The last record about it.
    pub since: Seq,
    /// How many attempts each step has had. It is never reset, so that no two attempts share a number.
    pub attempts: BTreeMap<Step, u32>,
    /// The failures that count against `maxRetry`. A person's `retry` resets them.
    pub failures: BTreeMap<Step, u32>,
    pub last_failure: Option<LastFailure>,
    /// When an attempt last failed.
    pub failed_at: Option<Time>,
    /// Where the cursor returns to once the after-hook of a stopped node has run.
    pub set_aside_at: Option<usize>,
    pub was_set_aside: bool,
    /// The id of the boot that a reboot call may have ended. It is kept after an attempt times out.
    pub ended_boot: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RunPhase {
    Waiting,
    InFlight,
    BackingOut,
    Done,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub number: u32,
    pub seq: Seq,
    pub started: Time,
    pub boot_id: String,
}

/// The failure that the node has yet to get past.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastFailure {
    pub step: Step,
    pub failure: Failure,
    pub retry_at: Option<Time>,
}

impl Operation {
    pub fn is_open(&self) -> bool {
        self.ended().is_none()
    }

    pub fn ended(&self) -> Option<(Outcome, Time)> {
        if let OperationPhase::Ended(outcome, time) = self.phase { Some((outcome, time)) } else { None }
    }

    /// Whether driftlog created it by itself.
    pub fn is_automatic(&self) -> bool {
        self.by.is_none()
    }

    pub fn has_work(&self) -> bool {
        self.is_open() && !self.request.is_standing()
    }

    /// Whether it comes from a person's document or object, and not from a command or from driftlog.
    pub fn is_declared(&self) -> bool {
        self.by.is_some() && self.origin.is_spec()
    }

    /// Whether it takes no node out of service, and so runs at the same time as any other operation.
    pub fn runs_concurrently(&self) -> bool {
        self.is_repair || self.request.is_non_disruptive()
    }

    pub fn stages_done(&self) -> &[StageId] {
        if self.stages.is_empty() { &self.inherited } else { &self.stages }
    }

    pub fn begin_part(&mut self, part: usize) {
        if std::mem::replace(&mut self.part, part) != part {
            self.covered.clear();
        }
        if let Some(action) = self.request.parts().into_iter().nth(part) {
            self.part_spec = action;
        }
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &NodeRun> {
        self.runs.iter().filter(|run| run.is_in_flight())
    }

    pub fn waiting(&self) -> impl Iterator<Item = &NodeRun> {
        self.runs.iter().filter(|run| run.phase == RunPhase::Waiting)
    }

    /// In the current stage.
    pub fn reboots_done(&self) -> usize {
        self.runs.iter().filter(|run| run.phase == RunPhase::Done && run.plan.reboots()).count()
    }

    pub fn is_stage_over(&self) -> bool {
        self.runs.iter().all(NodeRun::is_over)
    }

    pub fn run(&self, node: &NodeId) -> Option<&NodeRun> {
        self.runs.iter().chain(&self.hooks).find(|run| run.plan.node == *node)
    }

    /// The hooks, if the before-hook has begun and the after-hook has not ended.
    pub fn armed_hooks(&self) -> Option<&NodeRun> {
        self.hooks
            .as_ref()
            .filter(|hooks| hooks.cursor > 0 || hooks.attempt.is_some() || hooks.last_failure.is_some())
    }

    pub fn plan(&mut self, stage: &StageId, with_hooks: bool, nodes: &[NodePlan], seq: Seq) {
        self.stages = [self.stages_done(), std::slice::from_ref(stage)].concat();
        if self.is_open() {
            self.phase = OperationPhase::Running;
        }

        self.earlier_reboots += self.reboots_done();
        self.runs = nodes.iter().map(|plan| NodeRun::new(plan.clone(), seq)).collect();
        (self.planned, self.since) = (seq, seq);
        if let (None, true, Some(first)) = (&self.hooks, with_hooks, nodes.first()) {
            let (name, steps) = ("operation".to_owned(), vec![Step::BeforeOperation, Step::AfterOperation]);
            self.hooks = Some(NodeRun::new(
                NodePlan {
                    node: NodeId(name.clone()),
                    name,
                    steps,
                    install: None,
                    config: None,
                    absent: true,
                    backup: None,
                    join: None,
                    kept_volumes: Vec::new(),
                    ..first.clone()
                },
                seq,
            ));
        }
    }

    pub fn step_id(&self, run: &NodeRun, step: Step, attempt: u32) -> StepId {
        StepId {
            operation: self.name.clone(),
            planned: self.planned,
            node: run.plan.node.clone(),
            step,
            attempt,
        }
    }

    pub fn apply_to_run(&mut self, node: &NodeId, record: &Record) {
        if let (Event::StepStarted { step, attempt, .. }, Some(run)) = (&record.event, self.run(node))
            && (matches!(step, Step::Pull | Step::Defragment)
                || step.installs()
                || step.takes_down()
                || step.is_hook())
        {
            self.latest_call = Some(self.step_id(run, *step, *attempt));
        }
        self.since = record.seq;
        match &record.event {
            Event::NodeFinished { .. } | Event::NodeSkipped { .. } => _ = self.covered.insert(node.clone()),
            Event::StepSucceeded {
                step: Step::BackUpEtcd | Step::BackUpConfigs | Step::Renew | Step::Reset,
                evidence,
                ..
            } => self.result = Some(evidence.clone()),
            _ => {}
        }
        self.retry_count += u32::from(matches!(record.event, Event::StepFailed { .. }));
        if let Some(run) = self.runs.iter_mut().chain(&mut self.hooks).find(|run| run.plan.node == *node) {
            run.apply(record);
        }
    }
}

impl NodeRun {
    pub fn new(plan: NodePlan, since: Seq) -> Self {
        let (attempts, failures) = Default::default();
        Self {
            plan,
            phase: RunPhase::Waiting,
            cursor: 0,
            attempt: None,
            since,
            attempts,
            failures,
            last_failure: None,
            failed_at: None,
            set_aside_at: None,
            was_set_aside: false,
            ended_boot: None,
        }
    }

    /// The step that is running or next.
    pub fn step(&self) -> Option<Step> {
        self.plan.steps.get(self.cursor).copied()
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.phase, RunPhase::InFlight | RunPhase::BackingOut)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, RunPhase::Done | RunPhase::Skipped)
    }

    /// For the run that holds an operation's two hooks: whether the before-hook has yet to end.
    pub fn is_at_before_hook(&self) -> bool {
        self.step() == Some(Step::BeforeOperation)
    }

    pub fn is_preparing(&self) -> bool {
        self.phase == RunPhase::Waiting && self.step().is_some_and(Step::prepares)
    }

    /// Whether a step that passes `test` is running or behind it.
    pub fn has_begun(&self, test: fn(Step) -> bool) -> bool {
        let begun = self.cursor + usize::from(self.attempt.is_some());
        self.phase == RunPhase::InFlight && self.plan.steps.iter().take(begun).any(|step| test(*step))
    }

    /// Whether `step` is next, running or behind it.
    pub fn has_reached(&self, step: Step) -> bool {
        self.phase == RunPhase::InFlight
            && self
                .plan
                .steps
                .iter()
                .take(self.set_aside_at.unwrap_or(self.cursor) + 1)
                .any(|other| *other == step)
    }

    /// Whether the node has been verified, and is only being put back into service.
    pub fn is_back(&self) -> bool {
        [Step::Uncordon, Step::AfterNode, Step::Settle].into_iter().any(|step| self.has_reached(step))
    }

    /// Whether the node is in flight, and its after-hook has yet to run.
    pub fn owes_after_hook(&self) -> bool {
        self.phase == RunPhase::InFlight
            && self.plan.steps.contains(&Step::AfterNode)
            && !self.has_reached(Step::Settle)
            && !self.was_set_aside
    }

    pub fn attempts_at(&self, step: Step) -> u32 {
        self.attempts.get(&step).copied().unwrap_or_default()
    }

    /// A person said to try again.
    pub fn retry(&mut self, problem: Option<&Problem>, seq: Seq) {
        self.failures.clear();
        self.last_failure = None;
        self.since = seq;
        self.was_set_aside = false;
        // After these two problems a retry skips the step: only a reboot can show whether an install took place, and
        // only a person can say that a removed API is no longer used.
        let cursor = self.set_aside_at.as_mut().unwrap_or(&mut self.cursor);
        *cursor += usize::from(matches!(
            (problem, self.plan.steps.get(*cursor)),
            (Some(Problem::InstallUnknown { .. }), Some(Step::Install))
                | (Some(Problem::RemovedApis { .. }), Some(Step::CheckApis))
        ));
    }

    fn seek(&mut self, from: usize, test: fn(Step) -> bool) {
        let steps = &self.plan.steps;
        self.cursor = (from..steps.len()).find(|index| test(steps[*index])).unwrap_or(steps.len());
    }

    fn apply(&mut self, record: &Record) {
        self.since = record.seq;
        self.attempt = None;
        match &record.event {
            Event::NodeStarted { .. } => self.phase = RunPhase::InFlight,
            Event::NodeBackingOut { .. } => {
                (self.phase, self.set_aside_at) = (RunPhase::BackingOut, None);
                self.seek(0, Step::cleans_up);
            }
            Event::NodeBackedOut { .. } => {
                (self.phase, self.ended_boot) = (RunPhase::Waiting, None);
                self.seek(0, |step| !step.prepares());
            }
            Event::NodeSetAside { .. } => {
                (self.set_aside_at, self.was_set_aside) = (Some(self.cursor), true);
                self.seek(0, |step| step == Step::AfterNode);
            }
            Event::NodeSkipped { .. } => self.phase = RunPhase::Skipped,
            Event::NodeFinished { .. } => self.phase = RunPhase::Done,
            Event::StepStarted { step, attempt, boot_id, .. } => {
                self.attempts.insert(*step, *attempt);
                if step.reboots() {
                    self.ended_boot = Some(boot_id.clone());
                }
                let (seq, started) = (record.seq, record.time);
                self.attempt = Some(Attempt { number: *attempt, seq, started, boot_id: boot_id.clone() });
            }
            Event::StepSucceeded { .. } | Event::StepSkipped { .. } if self.phase == RunPhase::BackingOut => {
                self.seek(self.cursor + 1, Step::cleans_up);
            }
            Event::StepSucceeded { step, .. } | Event::StepSkipped { step, .. } => {
                self.last_failure.take_if(|last_failure| last_failure.step == *step);
                self.cursor = match step {
                    Step::AfterOperation => 0,
                    _ => self.set_aside_at.take().unwrap_or(self.cursor + 1),
                };
                self.seek(self.cursor, |step| !step.only_backs_out());
                if step.is_operation_hook() {
                    self.failures.clear();
                }
            }
            Event::StepFailed { step, failure, retry_at, .. } => {
                *self.failures.entry(*step).or_default() += 1;
                self.failed_at = Some(record.time);
                self.ended_boot.take_if(|_| matches!(failure, Failure::Failed { .. }));
                self.last_failure =
                    Some(LastFailure { step: *step, failure: failure.clone(), retry_at: *retry_at });
            }
            _ => {}
        }
    }
}
