//! Sends a node its machine config.

use std::sync::Arc;

use super::{
    Precondition, Progress, StepContext,
    context::{ended, fatal, watching},
};
use crate::{
    config::Config,
    decide::{
        context::{ApplyMode, LiveConfig, Payload, Report, TalosAction},
        observe::health,
    },
    log::{Failure, Hold, Problem, Step},
    model::{Component, Health, Span},
    state::{Attempt, COMPONENTS_RESTART_WITHIN},
};

/// Talos's own default for try mode. It leaves enough time to confirm the config.
const LONGEST_TRY: Span = Span::seconds(60);

/// A network change takes effect a little after the call has returned.
const SHORTEST_DWELL: Span = Span::seconds(1);

impl StepContext<'_> {
    /// The config to send, if the node and the declaration are still what the plan was made for.
    pub fn config_to_send(&self) -> Result<Arc<Config>, Precondition> {
        let (plan, name) = (&self.run.plan, self.run.plan.name.clone());
        let live = self
            .view
            .machine(&plan.node)
            .filter(|machine| self.takes_calls(machine))
            .and_then(|machine| machine.config.as_ref().ok());
        if self.step == Step::Unstage {
            let live = live.ok_or(Precondition::Skip("the node does not answer"))?;
            return self
                .has_staged()
                .then(|| live.active.clone())
                .ok_or(Precondition::Skip("nothing is staged"));
        }
        let (Some(live), Some(held)) = (live, &self.node.config) else {
            let blackouts = self.view.blackouts();
            return Err(Precondition::Held(if blackouts.is_empty() {
                vec![health::down(self.node)]
            } else {
                blackouts
            }));
        };
        let Some(planned) = &plan.config else {
            // Before a Talos install, only images that the config leaves unset are written.
            let is_due = |of: Component, image: &str| {
                live.active.image(of).is_none_or(|set| plan.install.is_none() && set != image)
            };
            let due: Vec<_> = plan.images.iter().filter(|(of, image)| is_due(**of, image)).collect();
            return match (due.is_empty(), held.active == held.saved) {
                (true, _) => Err(Precondition::Skip("the node's config already has these images")),
                // A patch would stop Talos from undoing a try, and would discard a staged config.
                (false, false) => {
                    Err(Precondition::Held(vec![Hold::ConfigPending { node: name, trying: held.trying }]))
                }
                (false, true) => {
                    Ok(Arc::new(due.into_iter().fold(Config::clone(&live.active), |config, (of, image)| {
                        config.with_image(*of, image)
                    })))
                }
            };
        };
        let was_tried = self.step == Step::Apply && plan.steps.contains(&Step::Try);
        let is_as_planned = held.active == planned.to || (held.active == planned.from && !was_tried);
        match self.view.compared(&plan.node).filter(|compared| compared.wanted_hash == planned.to) {
            // The patch is already applied. Applying it again could add list items twice.
            _ if self.view.input.is_some() && held.active == planned.to => Ok(live.active.clone()),
            None if self.view.input.is_some() && self.view.configs().is_none() => {
                Err(Precondition::Held(vec![Hold::Looking]))
            }
            None => Err(Precondition::BackOut("the declared config has changed")),
            Some(_) if !is_as_planned => {
                Err(Precondition::BackOut("the node's config has changed since the plan was made"))
            }
            Some(compared) => Ok(compared.wanted.clone()),
        }
    }

    pub fn dry_run_config(&self) -> Result<Arc<Config>, Precondition> {
        // The node has not begun, so there is nothing to back out of. The plan is made again instead.
        self.config_to_send().map_err(|entry| {
            if let Precondition::BackOut(why) = entry { Precondition::Skip(why) } else { entry }
        })
    }

    pub fn dry_run(&self, attempt: &Attempt) -> Progress {
        match self.dry_run_config() {
            Ok(config) => {
                self.call(attempt, TalosAction::DryRun { config: Payload(config) }, "asking Talos".into())
            }
            Err(Precondition::Skip(why)) => Progress::Done(why.into()),
            Err(_) => watching(health::health(self.view, &self.run.plan.node, self.node).1),
        }
    }

    fn has_staged(&self) -> bool {
        // A staged config runs only after a reboot. The task finds out whether the call to stage it arrived.
        self.run.attempts_at(Step::Stage) > 0 && !self.holds_planned_config()
    }

    /// Whether the node runs the planned config, or no config is planned.
    pub fn holds_planned_config(&self) -> bool {
        let configs = self.run.plan.config.as_ref().zip(self.node.config.as_ref());
        configs.is_none_or(|(planned, held)| held.active == planned.to)
    }

    /// If driftlog restarted during the try, the config may be fine, so it is tried again. The attempt still counts,
    /// because the config may be what restarted driftlog.
    pub fn try_failed(&self, why: String) -> Progress {
        match self
            .node
            .ordered
            .config
            .as_ref()
            .is_some_and(|(tried, _)| *tried <= self.view.readings.unbroken_since)
        {
            true => Progress::Fail(Failure::Interrupted {
                why: format!("driftlog restarted while the config was in try mode: {why}"),
            }),
            false => fatal(Problem::ConfigRefused { why }),
        }
    }

    pub fn config_is_withdrawn(&self) -> bool {
        let configs = self.run.plan.config.as_ref().zip(self.view.compared(&self.run.plan.node));
        self.view.input.is_none()
            && configs.is_some_and(|(planned, compared)| planned.to != compared.wanted_hash)
    }

    pub fn configure(&self, attempt: &Attempt) -> Progress {
        let plan = &self.run.plan;
        match self.report(attempt) {
            // The config is saved only if the node is ready on it. An answer from Talos is not enough.
            Some((at, Report::Done(_))) if self.step == Step::Try => {
                let has_looked = self.view.seen(&plan.node).is_some_and(|seen| seen.sample.at >= *at);
                return match (has_looked, self.holds_planned_config(), self.node.health) {
                    (true, true, Health::Ready) => Progress::Done("the node still answers, and is ready".into()),
                    (true, false, _) => {
                        self.try_failed("the node did not stay ready with the config in try mode, and Talos has reverted the config".into())
                    }
                    _ => watching("waiting for the node to be ready with the config in try mode"),
                };
            }
            // Read the change back now. If it were first seen after the node is done, it would count as someone
            // else's.
            Some((at, Report::Done(_)))
                if self.step == Step::Patch
                    && self.view.seen(&plan.node).is_some_and(|seen| seen.sample.at < *at)
                    && self.config_to_send().is_ok() =>
            {
                return watching("reading the node again to confirm the change");
            }
            Some((_, Report::Refused(why))) if self.step == Step::Try => return self.try_failed(why.clone()),
            Some((_, report)) if let Some(ended) = ended(report) => return ended,
            _ => {}
        }
        let config = match self.config_to_send() {
            Ok(config) => config,
            Err(Precondition::Skip(evidence)) => return Progress::Done(evidence.into()),
            Err(Precondition::BackOut(why)) => return Progress::BackOut(why),
            // A try may cut the node off for a moment, so a running task is left to go on.
            Err(_) => return watching(health::health(self.view, &plan.node, self.node).1),
        };
        let rollout = self.view.rollout();
        let restarts = plan.config.as_ref().is_some_and(|planned| planned.restarts_components);
        let timeout =
            rollout.node_timeout.half().min(if restarts { COMPONENTS_RESTART_WITHIN } else { LONGEST_TRY });
        let mode = if self.step == Step::Try {
            ApplyMode::Try { timeout, dwell: rollout.settle.min(timeout.half().half()).max(SHORTEST_DWELL) }
        } else if matches!(self.step, Step::Stage | Step::Unstage) {
            ApplyMode::Staged
        } else {
            ApplyMode::NoReboot
        };
        let replaces = self.node.config.as_ref().map(|held| held.active.clone()).unwrap_or_default();
        let force = plan.config.as_ref().is_some_and(|planned| planned.force);
        let live = self.machine().and_then(|machine| machine.config.as_ref().ok());
        let is_previous = |live: &&Arc<LiveConfig>| {
            plan.config.as_ref().is_some_and(|planned| planned.from == live.active_hash)
        };
        let previous = live
            .filter(is_previous)
            .filter(|_| plan.steps.contains(&Step::Revert))
            .map(|live| Payload(live.active.clone()));
        self.call(
            attempt,
            TalosAction::Configure { mode, replaces, force, config: Payload(config), previous },
            "sending its config".into(),
        )
    }
}
