//! Puts back what a node had before a config or a component image that did not come up.
//!
//! The steps go through Talos alone, since the change may have stopped the Kubernetes API.

use std::sync::Arc;

use super::{
    Precondition, Progress, StepContext,
    context::{fatal, watching},
};
use crate::{
    config::Config,
    decide::{
        context::{ApplyMode, Decision, LiveConfig, Payload, Report, TalosAction},
        guards::takedown,
    },
    log::{Problem, Step},
    model::{Component, Health, version_of},
    state::Attempt,
};

impl StepContext<'_> {
    /// The end of a wait for a node that answers, but has not become ready.
    pub fn never_ready(&self, why: String) -> Progress {
        let reverts = self.run.plan.steps.contains(&Step::Revert)
            && self.live_config().is_some_and(|live| self.runs_the_change(live))
            && self.run.plan.images.iter().all(|(component, image)| self.has_failed(*component, image));
        fatal(if reverts { Problem::DidNotComeUp { why } } else { Problem::NeverReady { why } })
    }

    /// A component that works on its new version may have stored data that the old one cannot read, so it stays.
    fn has_failed(&self, component: Component, image: &str) -> bool {
        let Some(machine) = self.machine().filter(|machine| !matches!(machine.etcd, Some(Err(_)))) else {
            return false;
        };
        let Some(kubernetes) = self.view.kubernetes else { return !machine.ready };
        let (name, version) = (&self.run.plan.name, version_of(image));
        if component == Component::Kubelet {
            return kubernetes.nodes.get(name).is_none_or(|node| !node.ready || node.kubelet != version);
        }
        let pod = kubernetes.components.get(name).and_then(|pods| pods.get(&component));
        pod.is_none_or(|pod| !pod.ready || Some(&pod.version) != version.as_ref())
    }

    fn live_config(&self) -> Option<&Arc<LiveConfig>> {
        self.machine()?.config.as_ref().ok()
    }

    fn runs_the_change(&self, live: &LiveConfig) -> bool {
        let plan = &self.run.plan;
        plan.config.as_ref().is_none_or(|config| live.active_hash == config.to)
            && plan.images.iter().all(|(component, image)| live.active.image(*component) == Some(image))
    }

    /// A node is also backed out for other reasons. And once a revert has failed for good, that is its problem.
    pub fn may_revert(&self) -> Precondition {
        let stop = self.view.cluster.stop_at(self.operation, &self.run.plan.node);
        if !stop.is_some_and(|stop| matches!(stop.problem, Problem::DidNotComeUp { .. })) {
            Precondition::Skip("there is no config to revert")
        } else if self.live_config().is_some_and(|live| !self.runs_the_change(live)) {
            Precondition::Skip("the node no longer runs the changed config")
        } else {
            Precondition::GO
        }
    }

    pub fn revert(&self, attempt: &Attempt) -> Progress {
        let plan = &self.run.plan;
        if let Some((_, Report::Refused(why))) = self.report(attempt) {
            return self.refused(why);
        }
        let Some(live) = self.live_config() else { return watching("waiting for it to answer") };
        if !self.runs_the_change(live) {
            return Progress::Done("the node no longer runs the changed config".into());
        }
        let replaces = live.active_hash.clone();
        let action = match &plan.config {
            Some(config) => {
                let mode = if plan.reboots() { ApplyMode::Staged } else { ApplyMode::NoReboot };
                TalosAction::Revert { mode, replaces, to: config.from.clone() }
            }
            None => {
                let images = plan.previous_images.iter();
                let config = images
                    .fold(Config::clone(&live.active), |config, (of, image)| config.with_image(*of, image));
                let (mode, config) = (ApplyMode::NoReboot, Payload(config.into()));
                TalosAction::Configure { mode, replaces, force: false, config, previous: None }
            }
        };
        self.call(attempt, action, "sending its previous config".into())
    }

    pub fn may_reboot_back(&self, decision: &mut Decision) -> Precondition {
        let may_revert = self.may_revert();
        if !matches!(may_revert, Precondition::Go { .. }) {
            return may_revert;
        }
        if self.why_in_service().is_some() {
            return Precondition::Skip(
                "someone uncordoned it, so its previous config waits for its next boot",
            );
        }
        let holds = if self.node.health == Health::Ready {
            takedown::holds_in_a_roll
        } else {
            takedown::holds_in_a_repair
        };
        Precondition::go_unless(holds(self.view, self.run, self.run.since, decision))
    }

    pub fn reboot_back(&self, attempt: &Attempt, expired: bool) -> Progress {
        if self.node.facts.boot_id != attempt.boot_id {
            Progress::Done("the node has booted its previous config".into())
        } else if self.is_still_up(attempt) {
            self.call(
                attempt,
                TalosAction::Reboot { mode: self.reboot_mode() },
                "sending the request to Talos".into(),
            )
            .then_watch("Talos accepted the request")
        } else if expired {
            self.lost()
        } else {
            watching("waiting for it to come back")
        }
    }
}
