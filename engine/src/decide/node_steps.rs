//! The steps that roll a node back, hold it out of service, add it or remove it, and renew credentials.

use super::{
    Decision, KubernetesAction, LocalAction, MachineStage, Payload, Report, TalosAction,
    calls::DispatchGuard,
    observe, plan, safety,
    steps::{Precondition, Progress, REBOOT_SHOWS_WITHIN, StepContext, fatal, watching},
};
use crate::{
    log::{Failure, Hold, Problem, Step},
    model::{Health, Role, Span},
    spec::OperationSpec,
    state::Attempt,
};

/// How long a rollback that may have been sent gets to show. A Job may still be starting.
const ROLLBACK_SHOWS_WITHIN: Span = Span::seconds(120);
const YEAR: Span = Span::seconds(365 * 86_400);

impl StepContext<'_> {
    /// `None` for a step that begins like any other.
    pub fn day_two_entry(&self, decision: &mut Decision) -> Option<Precondition> {
        let has_left_etcd = self.run.plan.role == Role::ControlPlane;
        let holds = match self.step {
            Step::Stay if self.was_uncordoned() => return Some(Precondition::Skip("someone uncordoned it")),
            Step::Stay => vec![Hold::Drained { node: self.run.plan.name.clone() }],
            Step::Shutdown | Step::Reset | Step::DeleteNode if let Some(hold) = self.still_alive() => {
                vec![hold]
            }
            Step::Wipe
                if self
                    .view
                    .machine(&self.run.plan.node)
                    .is_some_and(|machine| machine.etcd_service == "Preparing") =>
            {
                return Some(Precondition::Skip("its etcd is empty already"));
            }
            Step::Shutdown | Step::Reset
                if self.node.health == Health::Unreachable && !self.wipes_later() =>
            {
                return Some(Precondition::Skip("it does not answer"));
            }
            Step::Shutdown | Step::Reset if self.view.machine(&self.run.plan.node).is_none() => {
                vec![observe::down(self.node)]
            }
            Step::Shutdown | Step::Reset if has_left_etcd => Vec::new(),
            Step::DeleteNode | Step::Join => Vec::new(),
            Step::Defragment => safety::control_plane_holds(self.view),
            Step::LeaveEtcd => return self.may_leave_etcd(decision),
            Step::Recover => self.awaits_the_other_wipes(),
            _ => return None,
        };
        Some(if holds.is_empty() { Precondition::Go { log_mark: None } } else { Precondition::Held(holds) })
    }

    /// The hold for a node that is to be removed as dead, but shows signs of life.
    pub fn still_alive(&self) -> Option<Hold> {
        let was_shut_down = [Step::Shutdown, Step::Reset].iter().any(|step| self.run.attempts_at(*step) > 0);
        if self.view.machine(&self.run.plan.node).is_some()
            || (was_shut_down && self.step == Step::DeleteNode)
        {
            return None;
        }
        let node = self.run.plan.name.clone();
        observe::sign_of_life(self.view, &node).map(|why| Hold::StillAlive { node, why: why.into() })
    }

    /// A wipe that was never sent must not be passed over in silence.
    fn wipes_later(&self) -> bool {
        self.step == Step::Reset && self.run.attempts_at(self.step) == 0
    }

    /// It is sent once, by the process that recorded the attempt. If that is cut off, only a reboot shows that it was.
    pub fn roll_back(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        if self.node.facts.boot_id != attempt.boot_id {
            return Progress::Done(format!("it booted {}", self.node.facts.build));
        }
        let Some(seen) = self.view.seen(&self.run.plan.node).filter(|_| self.is_still_up(attempt)) else {
            return if expired { self.lost() } else { watching("waiting for it to come back") };
        };
        let shows_by = match self.report(attempt) {
            Some((_, Report::Failed(why))) => return self.refused(why),
            Some((at, Report::Interrupted(_))) => *at + REBOOT_SHOWS_WITHIN,
            Some((_, Report::Done(_))) if !expired => return watching("it accepted the call"),
            _ if expired => attempt.started,
            _ if attempt.seq > self.view.readings.unbroken_since => {
                let objection = self
                    .is_in_service()
                    .map_or_else(|| self.takedown_holds(0, decision).into(), DispatchGuard::InService);
                return self.call_unless(objection, attempt, TalosAction::Rollback, "asking it to");
            }
            _ => {
                attempt.started.max(self.view.watching_since())
                    + ROLLBACK_SHOWS_WITHIN.min(self.view.rollout().node_timeout.half())
            }
        };
        if decision.reached(self.view.now, shows_by) && seen.sample.at >= shows_by {
            fatal(Problem::RollbackUnknown)
        } else {
            watching("the call may have been sent")
        }
    }

    pub fn retire(&self, attempt: &Attempt) -> Progress {
        let action = match self.step {
            // A control plane that has left etcd cannot stay. Without the confirmation it keeps its data.
            Step::Reset if self.operation.cancelled.is_none() => {
                let data = self.node.facts.build.talos.data_volumes(&["ETCD", "CRI", "KUBELET", "LOG"]);
                TalosAction::Reset { partitions: [vec!["STATE".into()], data].concat() }
            }
            _ => TalosAction::Shutdown,
        };
        match (self.view.machine(&self.run.plan.node), self.report(attempt)) {
            (_, Some((_, Report::Failed(why)))) => Progress::Fail(Failure::Failed { why: why.clone() }),
            (None, report) if self.node.health == Health::Unreachable => {
                let was_accepted = matches!(report, Some((_, Report::Done(_))));
                match (self.still_alive().filter(|_| !was_accepted), self.run.plan.wipe_notice()) {
                    (Some(hold), _) => Progress::Held(vec![hold]),
                    (None, Some(notice)) if self.operation.cancelled.is_none() => {
                        Progress::Done(format!("it no longer answers. {notice}"))
                    }
                    (None, _) => Progress::Done("it no longer answers".into()),
                }
            }
            (Some(machine), _) if machine.boot_id != attempt.boot_id => {
                Progress::Fail(Failure::Failed { why: "it came back as it was".into() })
            }
            (Some(machine), report)
                if machine.stage != MachineStage::Leaving
                    && report.is_none_or(|(_, report)| !report.is_final()) =>
            {
                self.call_unless(self.objection_to_retiring(), attempt, action, "asking it to")
            }
            _ => watching("waiting for it to go"),
        }
    }

    fn objection_to_retiring(&self) -> DispatchGuard {
        let is_cordoned = || self.view.kubernetes_node(&self.run.plan.name).is_some_and(|node| node.cordoned);
        match (self.is_in_service(), self.run.plan.role) {
            (Some(why), Role::Worker) => DispatchGuard::InService(why),
            // It has left etcd by now, so it cannot start over.
            (Some(_), Role::ControlPlane) if !is_cordoned() && !self.operation.is_repair => {
                DispatchGuard::Refusal(
                    "someone uncordoned it after it had left etcd, so it needs a `kubectl drain`",
                )
            }
            _ => DispatchGuard::None,
        }
    }

    pub fn delete_node(&self) -> Progress {
        // It was only away when its turn to be shut down came.
        if self
            .view
            .machine(&self.run.plan.node)
            .is_some_and(|machine| machine.stage != MachineStage::Leaving)
        {
            return Progress::BackOut("its machine answers again");
        }
        let node = self.run.plan.name.clone();
        match self.view.kubernetes.map(|kubernetes| kubernetes.nodes.contains_key(&node)) {
            Some(true) => self.ensure(KubernetesAction::DeleteNode { node }, "deleting"),
            // For a known machine, its leaving the roster ends the step.
            Some(false) if self.run.plan.absent => Progress::Done("the Node is gone".into()),
            Some(false) => watching("its machine still answers"),
            None => watching("Kubernetes does not answer"),
        }
    }

    pub fn join(&self, attempt: &Attempt, expired: bool) -> Progress {
        let (Some(wanted), OperationSpec::NodeOperation(spec)) =
            (&self.run.plan.join, &self.operation.action)
        else {
            return self.refused("it was not planned");
        };
        let mut new =
            self.view.cluster.nodes.values().filter(|node| node.first_seen > self.operation.planned);
        let joined = new.find(|node| {
            wanted.addresses.contains(&node.facts.address)
                || wanted.hostname.as_ref() == Some(&node.facts.name)
        });
        let why = match (self.step, joined, spec.target_node_ip) {
            (Step::Join, Some(node), _) => {
                return Progress::Done(format!("it answers as {}", node.facts.name));
            }
            (Step::Join, None, Some(address)) => {
                return match plan::joining_config(self.view, spec) {
                    Ok(config) => self.chore(
                        attempt,
                        LocalAction::Join {
                            address,
                            fingerprint: spec.cert_fingerprint.clone(),
                            insecure: spec.insecure,
                            config: Payload(config.into()),
                        },
                        "sending its config",
                    ),
                    Err(why) => self.refused(&why),
                };
            }
            (_, Some(node), _) if node.health == Health::Ready => {
                return Progress::Done(format!("{} runs {} and is ready", node.facts.name, node.facts.build));
            }
            (_, Some(node), _) => node.health_why.clone(),
            (_, None, _) => "it has not shown up in the cluster".into(),
        };
        if expired { fatal(Problem::NeverReady { why }) } else { watching(why) }
    }

    pub fn renew(&self, attempt: &Attempt) -> Progress {
        let OperationSpec::PKIRotation(spec) = &self.operation.action else {
            return self.refused("it was not planned");
        };
        // The permission may have been taken back since the plan.
        let mut credentials = self.view.cluster.spec.renew_credentials.clone();
        credentials.retain(|which| spec.credentials.is_empty() || spec.credentials.contains(which));
        if credentials.is_empty() {
            return self.refused("renewCredentials no longer names them");
        }
        self.chore(
            attempt,
            LocalAction::Renew { credentials, valid_for: spec.valid_for.unwrap_or(YEAR) },
            "renewing",
        )
    }
}
