//! Works out how long a roll has left from the times that this cluster's nodes took before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cluster, NodeRun, Operation, RunPhase, Timing, Timings, work};
use crate::{
    log::{NodePlan, StageId, StageOutline},
    model::{NodeId, Role, Span, Time},
    spec::{Approval, RolloutPolicy, Staging, Start},
};

/// What one node still needs, in milliseconds.
#[derive(Clone, Copy)]
struct Remaining {
    role: Role,
    preparing: i64,
    turn: i64,
    /// Whether other workers can be in flight at the same time.
    overlaps: bool,
}

impl Operation {
    /// The stages after the current one, or `None` if they are not known.
    pub fn stages_ahead(&self) -> Option<&[StageOutline]> {
        let outline = &self.outline.0;
        if matches!(self.request.policy().staging, Staging::Single | Staging::Rounds) {
            return Some(&[]);
        }
        let reached = outline.iter().rposition(|outlined| self.stages.contains(&outlined.stage))?;
        Some(&outline[reached + 1..])
    }
}

/// All that an estimate is made from.
#[derive(Clone, Copy)]
pub(crate) struct Estimator<'a> {
    pub timings: &'a Timings,
    pub rollout: &'a RolloutPolicy,
    pub workers: usize,
}

impl Cluster {
    pub fn estimator(&self) -> Estimator<'_> {
        let workers = self.included_nodes().filter(|(_, node)| node.facts.role == Role::Worker).count();
        Estimator { timings: &self.timings, rollout: &self.spec.rollout, workers }
    }

    pub fn typical_times(&self) -> TypicalTimes {
        let by_role = |timed| {
            let means =
                [Role::ControlPlane, Role::Worker].into_iter().filter_map(|role| typical(timed, role));
            means.map(|mean| (NodeId(mean.role.to_string()), mean)).collect()
        };
        TypicalTimes(self.timings.iter().map(|(work, timed)| (work.clone(), by_role(timed))).collect())
    }
}

/// The timings with one mean for each role in place of the nodes, so that their size does not grow with the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TypicalTimes(pub(crate) Timings);

impl Estimator<'_> {
    /// Without waits for windows and people. `None` if any of the work has never been timed here.
    pub fn time_left(&self, operation: &Operation, now: Time) -> Option<Span> {
        let stage = operation.stages.last()?;
        let mut open: Vec<&NodeRun> = operation.runs.iter().filter(|run| !run.is_over()).collect();
        open.sort_by_key(|run| run.phase == RunPhase::Waiting);
        let since = |start: Time| (now - start).num_milliseconds().max(0);
        let watch = &operation.stopwatch;
        let current = open.into_iter().map(|run| {
            let whole = self.remaining(stage, &run.plan)?;
            let spent = watch.turns.get(&run.plan.node).map_or(0, |(began, _)| since(*began));
            let preparing = match (run.is_preparing(), &run.attempt) {
                (false, _) => 0,
                (true, None) => whole.preparing,
                (true, Some(_)) => (whole.preparing - since(watch.released)).max(0),
            };
            Some(Remaining { preparing, turn: (whole.turn - spent).max(0), ..whole })
        });
        let mut total = self.stage_time(operation.part_spec.policy().start, current.collect::<Option<_>>()?);
        for ahead in operation.stages_ahead()? {
            total += self.stage_time(operation.request.policy().start, self.outlined(ahead)?);
        }
        Some(Span::millis(total as u64))
    }

    /// The time for a stage that has not begun.
    pub fn time_for(&self, start: Start, stage: &StageOutline) -> Option<Span> {
        Some(Span::millis(self.stage_time(start, self.outlined(stage)?) as u64))
    }

    fn remaining(&self, stage: &StageId, plan: &NodePlan) -> Option<Remaining> {
        let timed = self.timings.get(&work(stage, plan.reboots()))?;
        let timing = timed.get(&plan.node).copied().or_else(|| typical(timed, plan.role))?;
        Some(self.with_settle(timing, plan.role, plan.reboots() || plan.config.is_some()))
    }

    fn outlined(&self, stage: &StageOutline) -> Option<Vec<Remaining>> {
        let timed = self.timings.get(&work(&stage.stage, stage.reboots > 0))?;
        let mut nodes = Vec::new();
        for (role, count) in [(Role::ControlPlane, stage.control_planes), (Role::Worker, stage.workers)] {
            nodes.extend(std::iter::repeat_n(
                self.with_settle(typical(timed, role)?, role, stage.reboots > 0),
                count,
            ));
        }
        Some(nodes)
    }

    fn with_settle(&self, timing: Timing, role: Role, overlaps: bool) -> Remaining {
        let settle = if timing.settles { self.rollout.settle.duration().as_millis() as i64 } else { 0 };
        Remaining { role, preparing: timing.preparing, turn: timing.turn + settle, overlaps }
    }

    /// Control planes go one after another. Each worker then takes the first free place in the budget.
    fn stage_time(&self, start: Start, nodes: Vec<Remaining>) -> i64 {
        let Self { rollout, workers, .. } = *self;
        let is_serial = start == Start::OneAtATime || rollout.approval == Approval::Node;
        let width =
            if is_serial { 1 } else { rollout.max_unavailable.of(workers).clamp(1, nodes.len().max(1)) };
        let (mut serial, mut places) = (0, vec![0; width]);
        for node in &nodes {
            match places.iter_mut().min().filter(|_| node.role == Role::Worker && node.overlaps) {
                Some(place) => *place += node.turn,
                None => serial += node.turn,
            }
        }
        let preparing = nodes.iter().map(|node| node.preparing).max();
        preparing.unwrap_or_default() + serial + places.into_iter().max().unwrap_or_default()
    }
}

/// The mean of the nodes of this role, or of the others if none of this role has been timed.
fn typical(timed: &BTreeMap<NodeId, Timing>, role: Role) -> Option<Timing> {
    let has_role = timed.values().any(|timing| timing.role == role);
    let alike = || timed.values().filter(|timing| !has_role || timing.role == role);
    let (first, count) = (alike().next()?, alike().count() as i64);
    let preparing = alike().map(|timing| timing.preparing).max()?;
    Some(Timing { preparing, turn: alike().map(|timing| timing.turn).sum::<i64>() / count, ..*first })
}
