//! Waits for evidence that a changed node, and the cluster around it, are healthy.

use super::{
    Precondition, Progress, StepContext,
    context::{ended, fatal, watching},
};
use crate::{
    decide::{
        context::{Decision, KubernetesAction, MachineStage, Report, Task},
        guards::{freshness, order, quorum},
        observe::health,
    },
    log::{Problem, Step},
    model::{Component, Health, Role, Time, version_of},
    state::Attempt,
};

impl StepContext<'_> {
    pub fn verify(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        let (plan, facts) = (&self.run.plan, &self.node.facts);
        let machine = self.view.machine(&plan.node);
        let running = machine.is_some_and(|machine| machine.stage == MachineStage::Running);
        let (health, why) = health::health(self.view, &plan.node, self.node);
        // After a plain reboot or a rollback, any Talos version is accepted.
        let delivered = plan.to.is_delivered_by(&facts.build)
            || (plan.install.is_none() && plan.config.is_none() && plan.images.is_empty());
        let was_given_it = self.run.attempts.keys().any(|step| step.installs());
        if health == Health::Ready && !delivered && !was_given_it {
            Progress::BackOut("the reboot only completed an earlier install, and this upgrade is still to do")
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
        } else if let (Some(machine), Some(install)) = (machine, &plan.install)
            && running
            && was_given_it
            && let names = machine.kernel.lacks(&install.kernel_args)
            && !names.is_empty()
        {
            fatal(Problem::LostKernelArgs { names })
        } else if facts.name != plan.name && plan.config.is_none() {
            fatal(Problem::Renamed { from: plan.name.clone(), to: facts.name.clone() })
        } else if health == Health::Ready {
            match self.unverified(attempt, decision) {
                Some(Progress::Working { detail, .. }) if expired => self.never_ready(detail),
                Some(unverified) => unverified,
                None if plan.config.is_none() && (plan.install.is_some() || plan.images.is_empty()) => {
                    Progress::Done(format!("the node runs {} and is ready", facts.build))
                }
                None => Progress::Done("the node has the change, and is ready".into()),
            }
        } else if !expired {
            watching(why)
        } else if machine.is_some() {
            self.never_ready(why)
        } else {
            self.lost()
        }
    }

    /// Checks that a ready node also runs the planned config and components. `None` means that it does.
    pub fn unverified(&self, attempt: &Attempt, decision: &mut Decision) -> Option<Progress> {
        let plan = &self.run.plan;
        if plan.install.is_none()
            && !freshness::require_fresh_around(self.view, self.run, attempt.seq, decision)
        {
            return Some(watching("reading the node again to confirm the change"));
        }
        if !self.holds_planned_config() {
            return Some(fatal(Problem::ConfigUndone));
        }
        let running = self.view.kubernetes.and_then(|kubernetes| kubernetes.components.get(&plan.name));
        let lags = |(component, image): &(&Component, &String)| {
            let facts = &self.node.facts;
            let found = if **component == Component::Kubelet {
                facts.kubelet.as_ref()
            } else if facts.is_unregistered {
                facts.components.get(component)
            } else {
                running
                    .and_then(|running| running.get(component))
                    .filter(|pod| pod.ready)
                    .map(|pod| &pod.version)
            };
            found != version_of(image).as_ref()
        };
        let lagging = plan.images.iter().filter(|_| plan.install.is_none()).find(lags);
        lagging.map(|(component, image)| watching(format!("{component} is not ready on {image}")))
    }

    pub fn heartbeat(&self, attempt: &Attempt, expired: bool) -> Progress {
        let detail = match self.report(attempt) {
            Some((_, Report::Waiting(why))) => why.clone(),
            Some((_, report)) if let Some(ended) = ended(report) => return ended,
            _ => "the kubelet has not renewed its Lease".into(),
        };
        if !self.holds_planned_config() && self.run.plan.steps.contains(&Step::Try) {
            return self.try_failed(format!("{detail}, and Talos has reverted the config"));
        } else if expired {
            return self.never_ready(detail);
        }
        let id = self.operation.step_id(self.run, self.step, attempt.number);
        let facts = &self.node.facts;
        let control_plane = (facts.role == Role::ControlPlane).then(|| facts.address.clone());
        let task = KubernetesAction::AwaitHeartbeat { id, node: facts.name.clone(), control_plane };
        Progress::Working { task: Some(Task::Kubernetes(task)), detail }
    }

    pub fn may_settle(&self) -> Precondition {
        if self.operation.waiting().any(|run| order::fixes_unready_node(self.view, &run.plan)) {
            return Precondition::Skip(
                "the cluster cannot become healthy until another node gets its new config",
            );
        }
        self.await_healthy_etcd()
    }

    pub fn settle(&self, attempt: &Attempt, decision: &mut Decision) -> Progress {
        let (view, id) = (self.view, &self.run.plan.node);
        if self.node.health != Health::Ready && view.blackouts().is_empty() {
            return watching(format!("the node is {}: {}", self.node.health, self.node.health_why));
        }
        let holds = quorum::control_plane_holds(view);
        if !holds.is_empty() {
            return Progress::Held(holds);
        }
        let settle = view.rollout().settle;
        let at_rest =
            view.cluster.nodes.iter().filter(|(other, _)| *other == id || !view.is_in_flight(other));
        let calm_since = at_rest
            .map(|(_, node)| node.health_since)
            .fold(attempt.started.max(view.watching_since()), Time::max);
        if decision.wait_until(view.now, calm_since + settle) {
            Progress::Done(format!("the cluster stayed healthy for {settle}"))
        } else {
            watching(format!("the cluster must stay healthy for {settle}"))
        }
    }
}
