//! Pulls and installs Talos, and reboots or rolls back a node.

use super::{
    Precondition, Progress, StepContext,
    context::{fatal, watching},
    deadline::REBOOT_SHOWS_WITHIN,
    dispatch::DispatchGuard,
};
use crate::{
    decide::context::{Decision, Report, TalosAction},
    log::{Failure, Hold, InstallPlan, Problem},
    model::Span,
    state::Attempt,
};

/// How long to wait for a reboot after a rollback that may have been sent. Its Job may still be starting.
const ROLLBACK_SHOWS_WITHIN: Span = Span::seconds(120);

impl StepContext<'_> {
    pub fn pull(&self, attempt: &Attempt) -> Progress {
        let plan = &self.run.plan;
        match &plan.install {
            Some(InstallPlan { image, .. }) => {
                self.call(attempt, TalosAction::Pull { image: image.clone() }, format!("pulling {image}"))
            }
            None => self.call(
                attempt,
                TalosAction::PullComponents { images: plan.images.clone() },
                "pulling".into(),
            ),
        }
    }

    pub fn may_install(&self, decision: &mut Decision) -> Precondition {
        let earlier = self.earlier_install();
        if let Some(install) = earlier.filter(|install| install.boot_id == self.node.facts.boot_id) {
            if install.image != self.run.plan.installer() {
                let why = format!("{} was already installed since the node last booted", install.image);
                return Precondition::Fail(Failure::Fatal { problem: Problem::InstallUnknown { why } });
            } else if install.finished {
                return Precondition::Skip("the image is already installed");
            }
        }
        let precondition = self.may_take_down(decision);
        if !matches!(precondition, Precondition::Go { .. }) {
            return precondition;
        }
        // If an attempt was cut off, only the node's log from that attempt's mark on shows how far it got.
        let fresh = self.machine().and_then(|machine| machine.log_mark.as_ref());
        match earlier.and_then(|install| install.log_mark.as_ref()).or(fresh) {
            Some(mark) => Precondition::Go { log_mark: Some(mark.clone()) },
            None => Precondition::Held(vec![Hold::Looking]),
        }
    }

    pub fn install(&self, attempt: &Attempt, expired: bool) -> Progress {
        let log_mark = self.node.install.as_ref().and_then(|install| install.log_mark.clone());
        let Some(log_mark) = log_mark.filter(|_| self.node.facts.boot_id == attempt.boot_id) else {
            return Progress::Done("the node has already rebooted".into());
        };
        let image = self.run.plan.installer().to_owned();
        let doing = format!("installing {image}");
        let progress = self.call(attempt, TalosAction::Install { image, log_mark }, doing);
        let is_lost = matches!(progress, Progress::Working { .. }) && expired && self.machine().is_none();
        if is_lost { self.lost() } else { progress }
    }

    pub fn upgrade(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        let force = self.etcd().is_some_and(|etcd| etcd.members.len() == 2);
        let image = self.run.plan.installer().to_owned();
        let (mode, stage) = (self.reboot_mode(), self.view.rollout().staged_install);
        self.reboot(attempt, TalosAction::Upgrade { image, force, mode, stage }, expired, decision)
    }

    pub fn may_reboot(&self, decision: &mut Decision) -> Precondition {
        if self.config_is_withdrawn() {
            return Precondition::BackOut("the declared config has changed");
        }
        self.may_take_down(decision)
    }

    pub fn reboot(
        &self,
        attempt: &Attempt,
        action: TalosAction,
        expired: bool,
        decision: &mut Decision,
    ) -> Progress {
        if self.node.facts.boot_id != attempt.boot_id {
            return Progress::Done(format!("new boot id {}", self.node.facts.boot_id));
        }
        let Some(seen) = self.view.seen(&self.run.plan.node).filter(|seen| self.takes_calls(seen.machine))
        else {
            return if expired { self.lost() } else { watching("waiting for it to come back") };
        };
        match self.report(attempt) {
            Some((_, Report::Done(_))) => watching("Talos accepted the request"),
            Some((at, Report::Interrupted(_))) if seen.sample.at < *at + REBOOT_SHOWS_WITHIN => {
                watching("the call got no answer")
            }
            // Any call that took effect would have shown by now.
            Some((_, Report::Interrupted(why))) => Progress::Fail(Failure::Failed { why: why.clone() }),
            Some((_, report)) if report.is_final() => self.call(attempt, action, String::new()),
            _ if let Some(why) = self.why_in_service() => Progress::BackOut(why),
            // No newer readings are needed: those that allowed this attempt were taken just before it, or after a
            // restart.
            _ => match self.takedown_holds(0, decision) {
                holds if holds.is_empty() => {
                    self.call(attempt, action, "sending the request to Talos".into())
                }
                holds => Progress::Held(holds),
            },
        }
    }

    /// A second call would undo the first, so only the process that recorded the attempt sends it, and only once.
    pub fn roll_back(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        if self.node.facts.boot_id != attempt.boot_id {
            return Progress::Done(format!("the node booted {}", self.node.facts.build));
        }
        let Some(seen) = self.view.seen(&self.run.plan.node).filter(|_| self.is_still_up(attempt)) else {
            return if expired { self.lost() } else { watching("waiting for it to come back") };
        };
        let shows_by = match self.report(attempt) {
            Some((_, Report::Failed(why))) => return self.refused(why),
            Some((at, Report::Interrupted(_))) => *at + REBOOT_SHOWS_WITHIN,
            Some((_, Report::Done(_))) if !expired => return watching("Talos accepted the request"),
            _ if expired => attempt.started,
            _ if attempt.seq > self.view.readings.unbroken_since => {
                let guard = self
                    .why_in_service()
                    .map_or_else(|| self.takedown_holds(0, decision).into(), DispatchGuard::InService);
                return self.call_unless(
                    guard,
                    attempt,
                    TalosAction::Rollback,
                    "sending the rollback request",
                );
            }
            _ => {
                attempt.started.max(self.view.watching_since())
                    + ROLLBACK_SHOWS_WITHIN.min(self.view.rollout().node_timeout.half())
            }
        };
        if decision.wait_until(self.view.now, shows_by) && seen.sample.at >= shows_by {
            fatal(Problem::RollbackUnknown)
        } else {
            watching("the call may have been sent")
        }
    }
}
