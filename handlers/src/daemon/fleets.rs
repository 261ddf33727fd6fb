//! FleetRollouts are decided on after the clusters, whose decisions are their evidence.

use driftlog_engine::{
    fleet::{Candidate, decide_fleets},
    model::Time,
};
use driftlog_store as store;

use super::Daemon;

/// A turn takes a few rounds for each wave that begins or ends in it.
const MAX_ROUNDS: usize = 200;

impl Daemon {
    pub(super) fn decide_fleets(&mut self, now: Time) -> Result<(), store::Error> {
        if self.only_for.is_some() || self.rollouts.is_empty() {
            return Ok(());
        }
        for _ in 0..MAX_ROUNDS {
            let clusters = self.declared.iter().map(|(name, declared)| {
                let candidate = declared.as_ref().map(|declared| Candidate {
                    labels: &declared.labels,
                    own: declared.declaration.as_ref().map(|declaration| &declaration.spec),
                    decision: self.decisions.get(name),
                });
                (name.as_str(), candidate)
            });
            let decision = decide_fleets(self.log.state(), &self.rollouts, &clusters.collect(), now);
            self.fleet_wake = decision.wake;
            if decision.events.is_empty() {
                self.rollouts.retain(|_, declared| declared.is_some());
                return Ok(());
            }
            let before = self.log.state().fleet_marks();
            for (cluster, proposal) in decision.events {
                self.stage(cluster.as_deref(), vec![proposal], now);
            }
            let after = self.log.state().fleet_marks();
            for cluster in before
                .keys()
                .chain(after.keys())
                .filter(|cluster| before.get(*cluster) != after.get(*cluster))
            {
                self.decide(cluster, now)?;
                self.turn.clusters.insert(cluster.clone());
            }
        }
        // The rest waits for the next turn, so that the clusters and the commands get theirs.
        crate::health::report("the decisions about the FleetRollouts do not come to an end".into());
        Ok(())
    }
}
