//! Tells a command that waits for the daemon when to stop waiting.

use std::collections::BTreeMap;

use super::{ClusterStatus, HUMAN_INTERVENTION_REQUIRED, OperationStatus, Phase, RolloutPhase, Truth};
use crate::{
    decide::{Decision, Verdict},
    log::{Hold, Standing, Step},
    model::Time,
    state::State,
};

/// Why an operation cannot begin. The command withdraws it then, so that it does not start later as a surprise.
pub enum Obstacle<'a> {
    Refused(&'a str),
    Stopped(&'a str),
    /// The cluster does not answer, which may pass in a moment.
    Unreachable(&'a str),
}

impl State {
    /// Whether everything is in sync, or `None` while more can be done before `deadline`.
    /// A cluster that `never_answered` is not waited for, unless a node is in flight there.
    pub fn settled(
        &self,
        decisions: &BTreeMap<String, Decision>,
        deadline: Option<Time>,
        never_answered: impl Fn(&str) -> bool,
    ) -> Option<bool> {
        let opens_in_time = |hold: &Hold| match (hold, deadline) {
            (Hold::OutsideWindow { opens: Some(opens), .. }, Some(deadline)) => *opens < deadline,
            _ => false,
        };
        let verdict = |decision: &Decision| {
            if decision.holds.iter().any(opens_in_time) { Verdict::Working } else { decision.verdict }
        };
        let is_awaited = |(name, decision): (&String, &Decision)| {
            verdict(decision) == Verdict::Working && (!never_answered(name) || self.has_node_in_flight(name))
        };
        if decisions.is_empty() || decisions.iter().any(is_awaited) {
            return None;
        }
        let rollouts = self.rollouts();
        let mut moving = rollouts.values().filter(|rollout| rollout.phase == RolloutPhase::Progressing);
        if moving.any(|rollout| rollout.members().any(|member| member.standing == Standing::Soaking)) {
            return None;
        }
        let are_complete = rollouts.values().all(|rollout| rollout.phase == RolloutPhase::Complete);
        Some(are_complete && decisions.values().all(|decision| verdict(decision) == Verdict::InSync))
    }
}

impl ClusterStatus {
    pub fn obstacle_to(&self, name: &str) -> Option<Obstacle<'_>> {
        let held = |is_it: fn(&Hold) -> bool| {
            self.holds.iter().find(|held| is_it(&held.hold)).map(|held| held.message.as_str())
        };
        if let Some(why) = self.refusal_of(name) {
            return Some(Obstacle::Refused(why));
        }
        let stop = held(|hold| {
            matches!(hold, Hold::Paused { .. } | Hold::EditRefused | Hold::OtherOperation { .. })
        });
        // Until the daemon has looked at the cluster, what stopped it before may be over.
        let is_looking = held(|hold| *hold == Hold::Looking).is_some();
        match stop.or(self.blocking_stop()) {
            Some(why) if !is_looking => Some(Obstacle::Stopped(why)),
            _ => held(Hold::is_blackout).map(Obstacle::Unreachable),
        }
    }

    /// Why a person is needed, unless that is only for a backup, or for a dead node that a command may remove.
    fn blocking_stop(&self) -> Option<&str> {
        let call = self.condition(HUMAN_INTERVENTION_REQUIRED).filter(|call| call.status == Truth::True)?;
        let mut failed =
            self.operations.values().filter(|operation| operation.phase == Phase::Failed).peekable();
        let only_backups =
            failed.peek().is_some() && failed.all(|operation| operation.request.is_non_disruptive());
        let mut dead_nodes = self.holds.iter().filter(|held| matches!(held.hold, Hold::NodeGone { .. }));
        let is_dead_node = dead_nodes.any(|held| held.hold.reason() == call.reason);
        (!only_backups && !is_dead_node).then_some(&call.message)
    }
}

impl OperationStatus {
    /// Whether it has failed without changing the cluster, as a backup or a check does. A command then takes it
    /// back, so that it keeps nothing waiting and the same command can be tried again.
    pub fn has_failed_harmlessly(&self) -> bool {
        let mut failed = self.nodes.iter().filter(|node| node.phase == Phase::Failed);
        let is_check = |step| matches!(step, Step::CheckSnapshot | Step::CheckVolumes | Step::Join);
        failed.any(|node| self.request.is_non_disruptive() || node.step.is_some_and(is_check))
    }
}
