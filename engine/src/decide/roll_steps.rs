//! The steps that take a node out of service, install and reboot it, and bring it back.

use super::{
    Decision, KubernetesAction, MachineStage, Report, TalosAction, Task, observe, safety,
    steps::{Progress, REBOOT_SHOWS_WITHIN, StepContext, fatal, watching},
};
use crate::{
    log::{Failure, Problem},
    model::{Health, Time, list},
    spec::OnDrainTimeout,
    state::Attempt,
};

impl StepContext<'_> {
    pub fn check_etcd(&self, attempt: &Attempt) -> Progress {
        let holds = safety::control_plane_holds(self.view);
        match self.etcd().filter(|_| holds.is_empty()) {
            None => Progress::Held(holds),
            Some(etcd) if etcd.members.len() == 1 => Progress::Done("the only member is healthy".into()),
            Some(etcd) if etcd.leader != etcd.member => {
                Progress::Done(format!("all {} members are healthy and another leads", etcd.members.len()))
            }
            Some(_) => {
                match self.call(attempt, TalosAction::ForfeitLeadership, "handing over leadership".into()) {
                    Progress::Done(_) => watching("it still leads"),
                    other => other,
                }
            }
        }
    }

    pub fn cordon(&self) -> Progress {
        match self.view.kubernetes_node(&self.run.plan.name) {
            Some(node) if node.recordoned => self.ensure(
                KubernetesAction::Uncordon { node: self.run.plan.name.clone() },
                "removing an old note",
            ),
            Some(node) if node.cordoned && node.cordon_is_ours => {
                Progress::Done("the Node is cordoned".into())
            }
            Some(node) if node.cordoned => {
                Progress::Done("someone else cordoned it, so it will stay cordoned".into())
            }
            _ => self.ensure(KubernetesAction::Cordon { node: self.run.plan.name.clone() }, "cordoning"),
        }
    }

    pub fn drain(&self, attempt: &Attempt, expired: bool) -> Progress {
        if self.was_uncordoned() {
            return Progress::Fail(Failure::Failed { why: "someone uncordoned it".into() });
        }
        let proceed = self.view.rollout().on_drain_timeout == OnDrainTimeout::Proceed;
        let detail = match self.report(attempt) {
            Some((_, Report::Done(evidence))) => return Progress::Done(evidence.clone()),
            Some((_, Report::Blocked(blockers))) if expired && proceed => {
                return Progress::Done(format!(
                    "out of time, and onDrainTimeout is proceed: {}",
                    list(blockers)
                ));
            }
            Some((_, Report::Blocked(blockers))) if expired => {
                return Progress::Fail(Failure::DrainTimedOut { blockers: blockers.clone() });
            }
            Some((_, Report::Blocked(blockers))) => list(blockers),
            Some((_, Report::Waiting(why))) => why.clone(),
            _ => "evicting pods".into(),
        };
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        let task = Task::Kubernetes(KubernetesAction::Drain {
            id,
            node: self.run.plan.name.clone(),
            evict_unowned: self.view.rollout().evict_unowned_pods,
        });
        Progress::Working { task: Some(task), detail }
    }

    pub fn install(&self, attempt: &Attempt, expired: bool) -> Progress {
        let log_mark = self.node.install.as_ref().and_then(|install| install.log_mark.clone());
        let Some(log_mark) = log_mark.filter(|_| self.node.facts.boot_id == attempt.boot_id) else {
            return Progress::Done("it rebooted meanwhile".into());
        };
        let image = self.run.plan.installer().to_owned();
        match self.call(
            attempt,
            TalosAction::Install { image: image.clone(), log_mark },
            format!("installing {image}"),
        ) {
            Progress::Working { .. } if expired && self.view.machine(&self.run.plan.node).is_none() => {
                self.lost()
            }
            other => other,
        }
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
            Some((_, Report::Done(_))) => watching("it accepted the call"),
            Some((at, Report::Interrupted(_))) if seen.sample.at < *at + REBOOT_SHOWS_WITHIN => {
                watching("the call got no answer")
            }
            // Any call that took effect would have shown by now.
            Some((_, Report::Interrupted(why))) => Progress::Fail(Failure::Failed { why: why.clone() }),
            Some((_, report)) if report.is_final() => self.call(attempt, action, String::new()),
            _ if let Some(why) = self.is_in_service() => Progress::BackOut(why),
            // The looks that allowed this attempt came just before it. After a restart all are newer.
            _ => match self.takedown_holds(0, decision) {
                holds if holds.is_empty() => self.call(attempt, action, "asking it to".into()),
                holds => Progress::Held(holds),
            },
        }
    }

    pub fn verify(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        let (plan, facts) = (&self.run.plan, &self.node.facts);
        let machine = self.view.machine(&plan.node);
        let running = machine.is_some_and(|machine| machine.stage == MachineStage::Running);
        let (health, why) = observe::health(self.view, &plan.node, self.node);
        // A plain reboot or a rollback promises no build.
        let delivered = plan.to.is_delivered_by(&facts.build)
            || (plan.install.is_none() && plan.config.is_none() && plan.images.is_empty());
        let was_given_it = self.run.attempts.keys().any(|step| step.installs());
        if health == Health::Ready && !delivered && !was_given_it {
            Progress::BackOut("its reboot only settled an earlier install")
        } else if running && !delivered && was_given_it {
            fatal(Problem::WrongBuild {
                expected: Box::new(plan.to.clone()),
                found: Box::new(facts.build.clone()),
            })
        } else if running
            && plan.install.as_ref().is_some_and(|install| install.keeps_extensions)
            && !facts.has_extensions
        {
            fatal(Problem::LostExtensions)
        } else if facts.name != plan.name && plan.config.is_none() {
            fatal(Problem::Renamed { from: plan.name.clone(), to: facts.name.clone() })
        } else if health == Health::Ready {
            match self.unverified(attempt, decision) {
                Some(Progress::Working { detail, .. }) if expired => {
                    fatal(Problem::NeverReady { why: detail })
                }
                Some(unverified) => unverified,
                None if plan.config.is_none() && (plan.install.is_some() || plan.images.is_empty()) => {
                    Progress::Done(format!("it runs {} and is ready", facts.build))
                }
                None => Progress::Done("it shows the change and is ready".into()),
            }
        } else if !expired {
            watching(why)
        } else if machine.is_some() {
            fatal(Problem::NeverReady { why })
        } else {
            self.lost()
        }
    }

    pub fn uncordon(&self) -> Progress {
        let name = &self.run.plan.name;
        match self.view.kubernetes.map(|kubernetes| kubernetes.nodes.get(name)) {
            None => watching("Kubernetes does not answer"),
            Some(Some(node)) if node.cordon_is_ours => {
                self.ensure(KubernetesAction::Uncordon { node: name.clone() }, "uncordoning")
            }
            Some(Some(node)) if node.cordoned => {
                Progress::Done("the cordon is someone else's and stays".into())
            }
            Some(_) => Progress::Done("the Node is schedulable".into()),
        }
    }

    pub fn settle(&self, attempt: &Attempt, decision: &mut Decision) -> Progress {
        let (view, id) = (self.view, &self.run.plan.node);
        if self.node.health != Health::Ready && view.blackouts().is_empty() {
            return watching(format!("it is {}: {}", self.node.health, self.node.health_why));
        }
        let holds = safety::control_plane_holds(view);
        if !holds.is_empty() {
            return Progress::Held(holds);
        }
        let settle = view.rollout().settle;
        let at_rest =
            view.cluster.nodes.iter().filter(|(other, _)| *other == id || !view.is_in_flight(other));
        let calm_since = at_rest
            .map(|(_, node)| node.health_since)
            .fold(attempt.started.max(view.watching_since()), Time::max);
        if decision.reached(view.now, calm_since + settle) {
            Progress::Done(format!("the cluster stayed healthy for {settle}"))
        } else {
            watching(format!("the cluster must stay healthy for {settle}"))
        }
    }
}
