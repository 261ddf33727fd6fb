//! Decides whether a node in flight can be put back into service without finishing its steps.

use super::StepContext;
use crate::{
    decide::{context::MachineStage, guards::order},
    log::{Failure, Hold, Problem, Step, Target},
    state::RunPhase,
};

impl StepContext<'_> {
    /// The problem, if the node has booted its old image after the install.
    pub fn fallback(&self) -> Option<Problem> {
        let (plan, target) = (&self.run.plan, &self.run.plan.to.talos);
        (plan.install.is_some() && self.node.fell_back_from(target))
            .then(|| Problem::FellBack { from: target.clone() })
    }

    /// `needs_person` says that the operation has stopped at this very node.
    pub fn reason_to_back_out(&self, needs_person: bool) -> Option<&'static str> {
        let (view, plan, is_committed) = (self.view, &self.run.plan, self.is_committed());
        if view.cancellation(self.operation).is_some()
            && (needs_person || !is_committed || self.can_skip_its_wipe())
        {
            Some("the operation was cancelled")
        } else if !is_committed && self.is_paused_at_once() {
            Some("the operation was paused with `--now`")
        } else if !is_committed && self.is_excluded() {
            Some("`rollout.exclude` matches it")
        } else if !is_committed && !needs_person && view.cluster.has_stopped(self.operation) {
            Some("another node needs a person")
        } else if !is_committed && plan.target() == Target::Node && self.node.facts.build != plan.from {
            Some("someone else changed the node's Talos image")
        } else if needs_person && self.awaits_its_reboot() {
            // Someone may uncordon it now and cordon it again before `retry`. The reboot would then hit new pods.
            self.why_in_service()
        } else {
            None
        }
    }

    /// A restore that has wiped one control plane must wipe the others too.
    fn is_paused_at_once(&self) -> bool {
        let is_ordered = self.view.cluster.paused.as_ref().is_some_and(|pause| pause.now);
        let must_go_on =
            self.operation.part_spec.restore().is_some() && self.view.may_have_wiped(self.operation);
        is_ordered && !must_go_on
    }

    fn is_excluded(&self) -> bool {
        self.view.cluster.leaves_alone(self.operation, &self.run.plan)
    }

    /// Whether a node that is held by the rest of the cluster should stop waiting and go back into service.
    pub fn gives_up_waiting(&self, holds: &[Hold]) -> bool {
        let mut real = holds.iter().filter(|hold| !hold.is_routine() && !hold.is_blackout()).peekable();
        let is_cancelled = self.view.cancellation(self.operation).is_some() && real.peek().is_some();
        let is_overdue =
            real.any(|hold| self.view.cluster.holds.get(&hold.key()).is_some_and(|held| held.overdue));
        // A node under repair has no service to go back to, and would begin again at once.
        let is_under_repair =
            self.operation.is_repair || order::fixes_unready_node(self.view, &self.run.plan);
        self.run.phase == RunPhase::InFlight
            && !self.run.has_reached(Step::Verify)
            && !self.run.has_begun(|step| step == Step::LeaveEtcd)
            && (is_cancelled || (is_overdue && !self.is_committed() && !is_under_repair))
    }

    /// Whether the node is known to be fit for pods after this failure. `problem` is set if no attempt follows.
    pub fn is_safe_to_uncordon(&self, failure: &Failure, problem: Option<&Problem>) -> bool {
        let (step, steps) = (self.step, &self.run.plan.steps);
        match (problem, failure) {
            (Some(Problem::FellBack { .. } | Problem::DidNotComeUp { .. }), _) => true,
            _ if step.cleans_up() => false,
            (Some(Problem::Renamed { .. } | Problem::ConfigRefused { .. } | Problem::ConfigUndone), _) => {
                true
            }
            (Some(Problem::StepRefused { .. }), _) => step == Step::Rollback,
            // An earlier step may have taken it out of etcd, or wiped it.
            _ if steps.contains(&Step::DeleteNode) || steps.contains(&Step::Wipe) => !self.is_committed(),
            (Some(_), Failure::Failed { .. }) if step.commits() => true,
            (_, Failure::Fatal { .. }) => false,
            _ => !self.is_committed() && !step.commits(),
        }
    }

    /// Whether the node has been changed, or may have been, so that the only way out is forward.
    fn is_committed(&self) -> bool {
        // A call that stages a config may still be on its way, and could arrive after the config is unstaged.
        let is_staged = self.run.has_begun(|step| step == Step::Stage);
        // A person may be working on the drained machine, so it must not get pods again by itself.
        let is_handed_over = self.run.has_reached(Step::Stay);
        let is_installed =
            self.node.install.is_some() && self.run.plan.install.is_some() && self.step.commits();
        let is_changed =
            self.run.has_begun(Step::commits) || self.run.has_reached(Step::Verify) || self.has_rebooted();
        is_changed || is_installed || is_staged || is_handed_over
    }

    /// A wipe that is recorded but has reached no node can still be called off.
    fn can_skip_its_wipe(&self) -> bool {
        self.step.wipes()
            && !self.run.has_begun(|step| step == Step::LeaveEtcd)
            && !self.view.is_wiping(self.run)
            && (self.step == Step::Reset || !self.view.may_have_wiped(self.operation))
    }

    /// Whether it is drained for an install or a reboot, and still runs as it did before.
    fn awaits_its_reboot(&self) -> bool {
        let runs = self.machine().is_some_and(|machine| machine.stage == MachineStage::Running);
        let has_booted_it =
            self.node.install.as_ref().is_some_and(|install| install.boot_id != self.node.facts.boot_id);
        let due =
            self.run.set_aside_at.and_then(|cursor| self.run.plan.steps.get(cursor)).unwrap_or(&self.step);
        (due.installs() || due.reboots())
            && self.run.plan.drains()
            && runs
            && !self.has_rebooted()
            && !has_booted_it
    }
}
