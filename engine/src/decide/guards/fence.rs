//! Lets only the holder of the Lease act, and stops a log that has lost records from acting at all.

use crate::{
    decide::context::{Decision, View},
    log::{Anchor, Hold, Step},
    spec::LeaseNeed,
    state::{Attempt, NodeRun, Operation},
};

pub fn check_status_anchor(view: &View, decision: &mut Decision) {
    let behind = view.readings.status_anchor.as_ref().filter(|status| status.log_is_behind);
    check_anchor(view, behind.and_then(|status| status.anchor.clone()), decision);
    decision.anchor_in_dispute = decision.halted;
}

pub fn check_lease_anchor(view: &View, decision: &mut Decision) {
    check_anchor(
        view,
        view.lease().filter(|lease| lease.log_is_behind).and_then(|lease| lease.anchor.clone()),
        decision,
    );
}

fn check_anchor(view: &View, ahead_of_the_log: Option<Anchor>, decision: &mut Decision) {
    let Some(anchor) = ahead_of_the_log else { return };
    let accepted_with_the_log = anchor.seq <= view.state.accepted_loss.max(view.cluster.accepted_up_to);
    let hold = Hold::LogBehind { anchor };
    if !accepted_with_the_log && !is_accepted(view, &hold) {
        decision.halt(hold);
    }
}

pub fn is_accepted(view: &View, hold: &Hold) -> bool {
    hold.loss().is_some_and(|loss| view.cluster.accepted_losses.contains(&loss))
}

pub fn needs_lease(view: &View, operation: &Operation) -> bool {
    !view.without_kubernetes && operation.request.policy().lease != LeaseNeed::Never
}

/// Whether the task of this attempt may start. For a disruptive step, the cluster must first know the record
/// that ordered it, so that a driftlog with an older copy of the log cannot order it again.
pub fn allows(view: &View, operation: &Operation, run: &NodeRun, step: Step, attempt: &Attempt) -> bool {
    // A pause releases the Lease, and an image pull that has begun must not time out because of that.
    if !needs_lease(view, operation) || step.prepares() {
        return true;
    }
    // What is being put back may be why the API server is down, and then no Lease can be written.
    if step.only_backs_out() && view.kubernetes.is_none() {
        return true;
    }
    let Some(lease) = view.own_lease() else { return false };
    let has_the_attempt = |anchor: &Option<Anchor>, log_is_behind: bool| {
        !log_is_behind
            && anchor
                .as_ref()
                .is_some_and(|anchor| anchor.log_id == view.state.log_id && anchor.seq >= attempt.seq)
    };
    let status = view.readings.status_anchor.as_ref();
    !step.disrupts()
        || (lease.nodes.contains(&run.plan.name)
            && has_the_attempt(&lease.anchor, lease.log_is_behind)
            && status.is_none_or(|status| has_the_attempt(&status.anchor, status.log_is_behind)))
}
