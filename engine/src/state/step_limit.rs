//! How long an attempt at a step may take. Decisions enforce it, and the status shows it.

use super::Cluster;
use crate::{
    log::{NodePlan, Step},
    model::{Span, Time},
};

/// The time that a drain still gets if its deadline passed while driftlog was down or could not see the cluster.
const DRAIN_GRACE: Span = Span::seconds(30);

/// The kubelet fetches static pods every 20 seconds, and Talos reads their status every 15. This leaves time for an
/// image pull as well. It is kept short because the API server may be down until the change is put back.
pub(crate) const COMPONENTS_RESTART_WITHIN: Span = Span::seconds(300);

pub(crate) struct StepLimit {
    pub timeout: Span,
    /// The least time that the attempt gets once driftlog can see the cluster again.
    pub grace: Span,
}

impl StepLimit {
    pub fn end(&self, started: Time, watching_since: Time) -> Time {
        (started + self.timeout).max(watching_since + self.grace)
    }
}

impl Cluster {
    pub fn step_limit(&self, plan: &NodePlan, step: Step) -> StepLimit {
        let rollout = &self.spec.rollout;
        let usual = if step == Step::Drain {
            rollout.drain_timeout
        } else if matches!(step, Step::Verify | Step::Heartbeat)
            && plan.steps.contains(&Step::Revert)
            && !plan.reboots()
        {
            rollout.node_timeout.min(COMPONENTS_RESTART_WITHIN)
        } else {
            rollout.node_timeout
        };
        let timeout = self.spec.hooks.at(step).map_or(usual, |hook| hook.timeout);
        StepLimit { timeout, grace: if step == Step::Drain { timeout.min(DRAIN_GRACE) } else { timeout } }
    }
}
