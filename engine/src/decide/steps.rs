//! What a step needs before it begins, how long it may take, and which rule follows it.

use super::{
    Decision, Etcd, Machine, MachineStage, Report, TalosAction, Task, View, observe, plan, repair, safety,
};
use crate::{
    log::{Failure, Hold, Problem, Step},
    model::{Health, Seq, Span, Time},
    state::{Attempt, Node, NodeRun, Operation, RunPhase},
    talos::LogMark,
};

/// What a drain gets after a restart or a blackout, if its one deadline passed in the meantime.
const DRAIN_GRACE: Span = Span::seconds(30);

/// A node that accepted a reboot shows it in its stage well within this time.
pub(super) const REBOOT_SHOWS_WITHIN: Span = Span::seconds(3);

/// One node at one step.
pub(super) struct StepContext<'a> {
    pub view: &'a View<'a>,
    pub operation: &'a Operation,
    pub run: &'a NodeRun,
    pub node: &'a Node,
    pub step: Step,
}

pub(super) enum Precondition {
    Go { log_mark: Option<LogMark> },
    Skip(&'static str),
    Held(Vec<Hold>),
    Fail(Failure),
    BackOut(&'static str),
}

#[expect(clippy::large_enum_variant, reason = "it lives for one call")]
pub(super) enum Progress {
    Done(String),
    Working {
        task: Option<Task>,
        detail: String,
    },
    /// Waits for the rest of the cluster, so the step's deadline does not count against the node.
    Held(Vec<Hold>),
    Fail(Failure),
    /// The node is whole, but has to start over.
    BackOut(&'static str),
}

pub(super) fn watching(detail: impl Into<String>) -> Progress {
    Progress::Working { task: None, detail: detail.into() }
}

/// What a task's last word means for its step.
pub(super) fn ended(report: &Report) -> Option<Progress> {
    Some(match report.clone() {
        Report::Done(evidence) => Progress::Done(evidence),
        Report::Failed(why) => Progress::Fail(Failure::Failed { why }),
        Report::Interrupted(why) => Progress::Fail(Failure::Interrupted { why }),
        Report::Unsettled(why) => fatal(Problem::InstallUnknown { why }),
        Report::Refused(why) => fatal(Problem::ConfigRefused { why }),
        Report::Expired => Progress::Fail(Failure::Interrupted { why: "its time ran out".into() }),
        Report::Waiting(_) | Report::Blocked(_) => return None,
    })
}

pub(super) fn fatal(problem: Problem) -> Progress {
    Progress::Fail(Failure::Fatal { problem })
}

impl StepContext<'_> {
    pub fn entry(&self, decision: &mut Decision) -> Precondition {
        if self.step.is_hook() && self.view.cluster.spec.hooks.at(self.step).is_none() {
            return Precondition::Skip("there is no such hook");
        }
        if let Some(entry) = self.day_two_entry(decision) {
            return entry;
        }
        if self.step == Step::DryRun {
            return self.dry_run_config().map_or_else(|entry| entry, |_| Precondition::Go { log_mark: None });
        }
        if self.step.configures() {
            return self.config_to_send().map_or_else(|entry| entry, |_| Precondition::Go { log_mark: None });
        }
        if self.step == Step::Reboot && self.config_is_withdrawn() {
            return Precondition::BackOut("the declared config has changed");
        }
        if self.step == Step::Settle && self.another_awaits_its_cure() {
            return Precondition::Skip("the cluster cannot be calm until another node has had its config");
        }
        if !self.step.commits() {
            let needs_etcd =
                matches!(self.step, Step::CheckEtcd | Step::Settle) && self.node.health == Health::Ready;
            let holds = if needs_etcd { safety::control_plane_holds(self.view) } else { Vec::new() };
            return if holds.is_empty() {
                Precondition::Go { log_mark: None }
            } else {
                Precondition::Held(holds)
            };
        }
        if self.step.reboots() && self.has_rebooted() {
            return Precondition::Skip("it has rebooted since it was asked to");
        }
        let earlier = self.node.install.as_ref().filter(|_| self.run.plan.install.is_some());
        match earlier {
            Some(install) if install.boot_id != self.node.facts.boot_id => {
                return Precondition::Skip("it has rebooted since the install");
            }
            Some(install) if self.step == Step::Install && install.image != self.run.plan.installer() => {
                let why = format!("{} was already given to it in this boot", install.image);
                return Precondition::Fail(Failure::Fatal { problem: Problem::InstallUnknown { why } });
            }
            Some(install) if self.step == Step::Install && install.finished => {
                return Precondition::Skip("it is already installed");
            }
            _ => {}
        }
        if let Some(why) = self.is_in_service() {
            return Precondition::BackOut(why);
        }
        let holds = self.takedown_holds(self.run.since, decision);
        if !holds.is_empty() {
            return Precondition::Held(holds);
        }
        if self.step != Step::Install {
            return Precondition::Go { log_mark: None };
        }
        // After an attempt that was cut off, only the first mark can show whether it got anywhere.
        let fresh = self.view.machine(&self.run.plan.node).and_then(|machine| machine.log_mark.as_ref());
        match earlier.and_then(|install| install.log_mark.as_ref()).or(fresh) {
            Some(mark) => Precondition::Go { log_mark: Some(mark.clone()) },
            None => Precondition::Held(vec![Hold::Looking]),
        }
    }

    /// When the attempt's call must have been made.
    pub fn not_after(&self, attempt: &Attempt) -> Option<Time> {
        let rollout = self.view.rollout();
        let usual = if self.step == Step::Drain { rollout.drain_timeout } else { rollout.node_timeout };
        let timeout = self.view.cluster.spec.hooks.at(self.step).map_or(usual, |hook| hook.timeout);
        self.view.deadline(
            attempt.started,
            timeout,
            if self.step == Step::Drain { timeout.min(DRAIN_GRACE) } else { timeout },
        )
    }

    pub fn has_expired(&self, attempt: &Attempt, decision: &mut Decision) -> bool {
        let extra = match self.step {
            Step::Settle => self.view.rollout().settle,
            // Time to see what became of a call that was cut off at the last moment.
            step if step.reboots() && self.is_still_up(attempt) => REBOOT_SHOWS_WITHIN.times(2),
            _ => Span::default(),
        };
        // In a restore no control plane can get ready before etcd is back, however long the others take.
        let others = self
            .operation
            .runs
            .iter()
            .filter(|_| self.step == Step::Verify && self.operation.action.restore().is_some());
        let attempts = others.filter_map(|run| run.attempt.as_ref()).chain([attempt]);
        let last = attempts.max_by_key(|attempt| attempt.started).unwrap_or(attempt);
        let Some(deadline) = self.not_after(last).map(|end| end + extra) else { return false };
        // A daemon that was frozen wakes with old readings, and must not judge the node by them.
        let machine = self.view.readings.machines.get(&self.node.facts.address).map(|sample| sample.at);
        let kubernetes = self
            .view
            .readings
            .kubernetes
            .as_ref()
            .map(|sample| sample.at)
            .filter(|_| self.step == Step::Verify);
        let has_looked = self.step == Step::Drain
            || self.step.is_hook()
            || self.run.plan.absent
            || machine.into_iter().chain(kubernetes).all(|at| at >= deadline);
        let is_late = decision.reached(self.view.now, deadline);
        if let Some(watch) = decision.machines.get_mut(&self.node.facts.address) {
            watch.closely |= is_late;
        }
        is_late && has_looked
    }

    pub fn has_rebooted(&self) -> bool {
        self.run.ended_boot.as_ref().is_some_and(|ended| *ended != self.node.facts.boot_id)
    }

    pub fn is_still_up(&self, attempt: &Attempt) -> bool {
        self.view
            .machine(&self.run.plan.node)
            .is_some_and(|machine| self.takes_calls(machine) && machine.boot_id == attempt.boot_id)
    }

    pub fn progress(&self, attempt: &Attempt, expired: bool, decision: &mut Decision) -> Progress {
        let image = || self.run.plan.installer().to_owned();
        // Waiting for a node to get well on a config that has been withdrawn would keep its cure from it.
        if self.step.only_watches()
            && (self.node.health == Health::NotReady || !self.holds_planned_config())
            && self.config_is_withdrawn()
        {
            return Progress::BackOut("the declared config has changed");
        }
        match self.step {
            Step::BeforeOperation | Step::AfterOperation | Step::BeforeNode | Step::AfterNode => {
                self.hook(attempt)
            }
            Step::CheckApis | Step::CheckManifests | Step::Manifests => self.through_kubernetes(attempt),
            Step::Heartbeat => self.heartbeat(attempt, expired),
            Step::Try | Step::Apply | Step::Stage | Step::Unstage | Step::Patch => self.configure(attempt),
            Step::Pull if self.run.plan.install.is_none() => self.call(
                attempt,
                TalosAction::PullComponents { images: self.run.plan.images.clone() },
                "pulling".into(),
            ),
            Step::Pull => {
                self.call(attempt, TalosAction::Pull { image: image() }, format!("pulling {}", image()))
            }
            Step::CheckEtcd => self.check_etcd(attempt),
            Step::Cordon => self.cordon(),
            Step::Drain => self.drain(attempt, expired),
            Step::Install => self.install(attempt, expired),
            Step::Reboot => self.reboot(attempt, TalosAction::Reboot, expired, decision),
            Step::Upgrade => {
                let force = self.etcd().is_some_and(|etcd| etcd.members.len() == 2);
                self.reboot(attempt, TalosAction::Upgrade { image: image(), force }, expired, decision)
            }
            Step::Verify => self.verify(attempt, expired, decision),
            Step::Uncordon => self.uncordon(),
            Step::Settle => self.settle(attempt, decision),
            Step::Rollback => self.roll_back(attempt, expired, decision),
            Step::Stay => watching("it is drained"),
            Step::Shutdown | Step::Reset => self.retire(attempt),
            Step::DeleteNode => self.delete_node(),
            Step::Join | Step::AwaitJoin => self.join(attempt, expired),
            Step::Renew => self.renew(attempt),
            Step::LeaveEtcd => self.leave_etcd(attempt, decision),
            Step::Defragment => {
                let objection = safety::control_plane_holds(self.view).into();
                self.call_unless(objection, attempt, TalosAction::Defragment, "defragmenting")
            }
            Step::BackUpEtcd | Step::BackUpConfigs => self.back_up(attempt),
            Step::DryRun => self.dry_run(attempt),
            Step::SaveEtcd => self.save_etcd(attempt),
            Step::SaveConfig => self.save_config(attempt),
            Step::CheckVolumes => self.check_volumes(attempt),
            Step::CheckSnapshot | Step::Recover => self.recover(attempt),
            Step::Wipe => self.reboot(
                attempt,
                TalosAction::Reset { partitions: self.node.facts.build.talos.data_volumes(&["ETCD"]) },
                expired,
                decision,
            ),
            Step::AwaitEmpty => self.await_empty(attempt),
        }
    }

    pub fn takes_calls(&self, machine: &Machine) -> bool {
        machine.stage == MachineStage::Running
            || (machine.stage == MachineStage::Booting && self.operation.is_repair)
    }

    pub fn takedown_holds(&self, after: Seq, decision: &mut Decision) -> Vec<Hold> {
        if self.step == Step::Wipe {
            return Vec::new();
        }
        let holds = if self.operation.is_repair { repair::takedown_holds } else { safety::takedown_holds };
        holds(self.view, self.run, after, decision)
    }

    /// Why the node may have pods that a reboot would hit.
    pub fn is_in_service(&self) -> Option<&'static str> {
        match self.operation.is_repair {
            _ if self.step == Step::Wipe => None,
            true => repair::is_ready(self.view, &self.run.plan.node)
                .then_some("it is ready again, so it must be drained"),
            false => self.was_uncordoned().then_some("someone uncordoned it, so it must be drained again"),
        }
    }

    fn another_awaits_its_cure(&self) -> bool {
        let mut waiting = self.operation.runs.iter().filter(|run| run.phase == RunPhase::Waiting);
        waiting.any(|run| plan::fixes_unready_node(self.view, &run.plan))
    }

    pub fn was_uncordoned(&self) -> bool {
        self.view.kubernetes_node(&self.run.plan.name).is_some_and(|node| !node.cordoned || node.recordoned)
    }

    pub fn lost(&self) -> Progress {
        fatal(Problem::NodeLost { why: observe::health(self.view, &self.run.plan.node, self.node).1 })
    }

    pub fn etcd(&self) -> Option<&Etcd> {
        self.view.machine(&self.run.plan.node)?.etcd.as_ref()?.as_ref().ok()
    }
}
