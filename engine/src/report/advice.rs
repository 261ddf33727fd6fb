//! Tells someone whose order had nothing to act on what would have an effect.

use super::{ClusterStatus, HUMAN_INTERVENTION_REQUIRED, Phase, Truth};
use crate::{
    log::{Hold, before_pointer},
    spec::DriftKind,
};

impl ClusterStatus {
    pub fn what_would_act(&self) -> Vec<String> {
        let stop = self.condition(HUMAN_INTERVENTION_REQUIRED).filter(|stop| stop.status == Truth::True);
        let mut advice = Vec::from_iter(stop.map(|stop| stop.message.clone()));
        for held in self.holds.iter().filter(|held| !held.hold.is_routine()) {
            let upgrade_waits = || {
                self.operations
                    .values()
                    .any(|open| open.finished.is_none() && open.request.upgrade().is_some())
                    || self
                        .signals
                        .values()
                        .any(|open| open.confirmed.is_none() && open.drift != DriftKind::MachineConfig)
            };
            advice.push(match &held.hold {
                Hold::OutsideWindow { .. } if upgrade_waits() => {
                    before_pointer(&held.message, ". To upgrade now, run `driftlog upgrade --now`")
                }
                Hold::ReportOnly { drift } if *drift != DriftKind::MachineConfig => {
                    before_pointer(&held.message, ". To correct it once, run `driftlog upgrade`")
                }
                _ => held.message.clone(),
            });
        }
        if self.paused && !self.holds.iter().any(|held| matches!(held.hold, Hold::Paused { .. })) {
            advice.push(Hold::Paused { by_spec: self.paused_by_spec }.message());
        }
        advice.dedup();
        if advice.is_empty() {
            advice.push(match self.operations.iter().find(|(_, open)| open.phase == Phase::Running) {
                Some((name, _)) => format!(
                    "{name} is running. To stop it, run `driftlog pause --now` or `driftlog cancel {name}`"
                ),
                None => "Nothing runs or waits. To keep new work from beginning, run `driftlog pause`".into(),
            });
        }
        advice
    }
}
