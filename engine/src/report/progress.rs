//! How far an open operation has come, and how long it has left.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    log::hops,
    model::{Span, Time},
    state::{Cluster, NodeRun, Operation, RunPhase},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The hop that is under way or next, from 1. It is 0 if there are no hops.
    pub hop: usize,
    pub hops: usize,
    /// The reboot that is under way or next, from 1. It is 0 if there are no reboots.
    pub reboot: usize,
    pub reboots: usize,
    /// Without waits for windows and people. `None` while the log has nothing to estimate from.
    pub seconds_left: Option<u64>,
}

impl Progress {
    pub fn without_time(self) -> Self {
        Self { seconds_left: None, ..self }
    }
}

impl Cluster {
    /// The progress and the estimated end of an operation that has a plan and has not ended.
    pub(super) fn progress(&self, operation: &Operation, now: Time) -> (Option<Progress>, Option<Time>) {
        if !operation.is_open() || operation.stages.is_empty() {
            return (None, None);
        }
        let ahead = operation.stages_ahead().unwrap_or_default();
        let all_hops =
            hops(operation.stages.iter().chain(ahead.iter().map(|outlined| &outlined.stage))).len();
        let rebooting =
            || operation.runs.iter().filter(|run| run.plan.reboots() && run.phase != RunPhase::Skipped);
        let in_flight = rebooting().filter(|run| NodeRun::is_in_flight(run)).count();
        let later: usize = ahead.iter().map(|outlined| outlined.reboots).sum();
        let reboots = operation.earlier_reboots + rebooting().count() + later;
        let left = self.estimator().time_left(operation, now);
        let progress = Progress {
            hop: hops(operation.stages.iter()).len().max(1).min(all_hops),
            hops: all_hops,
            reboot: (operation.earlier_reboots + operation.reboots_done() + in_flight.max(1)).min(reboots),
            reboots,
            seconds_left: left.map(|left| left.duration().as_secs_f64().round() as u64),
        };
        (Some(progress), left.map(|left| now + left))
    }
}

/// Such as `3 of 4 nodes done, 1 skipped`. `all` includes the skipped nodes.
pub fn nodes_done(done: usize, skipped: usize, all: usize) -> String {
    let text = format!("{done} of {} nodes done", all - skipped);
    if skipped == 0 { text } else { format!("{text}, {skipped} skipped") }
}

/// A time that is only an estimate, such as `about 50 min`.
pub fn roughly(span: Span) -> String {
    let seconds = span.duration().as_secs();
    match (seconds + 30) / 60 {
        _ if seconds < 120 => format!("about {} s", seconds.max(1)),
        minutes @ ..120 => format!("about {minutes} min"),
        minutes => format!("about {} h {} min", minutes / 60, minutes % 60),
    }
}

/// Such as `hop 2 of 5, reboot 4 of 13, about 50 min left`. It is empty if there is nothing to say.
impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            (self.hops > 0).then(|| format!("hop {} of {}", self.hop, self.hops)),
            (self.reboots > 0).then(|| format!("reboot {} of {}", self.reboot, self.reboots)),
            self.seconds_left.map(|seconds| format!("{} left", roughly(Span::seconds(seconds)))),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_skipped_node_does_not_count_as_done() {
        assert_eq!(super::nodes_done(3, 0, 5), "3 of 5 nodes done");
        assert_eq!(super::nodes_done(3, 1, 5), "3 of 4 nodes done, 1 skipped");
    }
}
