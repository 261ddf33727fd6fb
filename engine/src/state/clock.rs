//! After the clock is set back, no stored time may lie in the future: its timer would wait until then.

use super::{Cluster, OperationPhase, State};
use crate::model::Time;

impl State {
    pub(super) fn set_clock_back(&mut self, now: Time) {
        // Restart the watch time too, since after a clock jump nothing is known about how much time has passed.
        self.watching_since = now;
        self.clusters.values_mut().for_each(|cluster| cluster.disturb_stopwatches(now));
        let members = self.fleets.values_mut().flat_map(|fleet| fleet.members.values_mut());
        let clusters = self.clusters.values_mut().chain(self.retired.iter_mut().map(|(_, cluster)| cluster));
        for time in members.map(|member| &mut member.since).chain(clusters.flat_map(Cluster::timers)) {
            *time = now.min(*time);
        }
    }
}

impl Cluster {
    /// Every time that a wait, a deadline or a schedule counts from.
    fn timers(&mut self) -> Vec<&mut Time> {
        let mut times = vec![&mut self.blackout_ended];
        times.extend(self.last_disruption.iter_mut().chain(&mut self.last_renewal));
        times.extend(self.config.as_mut().map(|config| &mut config.changed));
        times.extend(self.deletion.as_mut().map(|deletion| &mut deletion.since));
        times.extend(self.holds.values_mut().map(|hold| &mut hold.since));
        times.extend(self.signals.values_mut().filter_map(|signal| signal.confirmed.as_mut()));
        for node in self.nodes.values_mut() {
            times.push(&mut node.health_since);
            times.extend(&mut node.falls);
            times.extend(node.corrected.values_mut().map(|(_, last)| last));
            times.extend(node.concerns.values_mut().map(|(_, raised)| raised));
            times.extend(
                node.config.as_mut().and_then(|held| held.stray_edit.as_mut()).map(|(_, edited)| edited),
            );
        }
        for operation in self.operations.values_mut() {
            times.push(&mut operation.last_run);
            if let OperationPhase::Ended(_, ended) = &mut operation.phase {
                times.push(ended);
            }
            for run in operation.runs.iter_mut().chain(&mut operation.hooks) {
                times.extend(run.attempt.as_mut().map(|attempt| &mut attempt.started));
                times.extend(
                    run.last_failure.as_mut().and_then(|last_failure| last_failure.retry_at.as_mut()),
                );
            }
        }
        times
    }
}
