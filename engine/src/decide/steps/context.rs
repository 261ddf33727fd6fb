//! What a step is given, and what it can answer.

use crate::{
    decide::{
        context::{Etcd, Machine, MachineStage, Report, Task, View},
        observe::health,
    },
    log::{Failure, Hold, Problem, Step},
    model::Health,
    spec::RebootMode,
    state::{Attempt, Node, NodeRun, Operation},
    talos::LogMark,
};

/// One node at one step.
pub struct StepContext<'a> {
    pub view: &'a View<'a>,
    pub operation: &'a Operation,
    pub run: &'a NodeRun,
    pub node: &'a Node,
    pub step: Step,
}

pub enum Precondition {
    Go { log_mark: Option<LogMark> },
    Skip(&'static str),
    Held(Vec<Hold>),
    Fail(Failure),
    BackOut(&'static str),
}

#[allow(clippy::large_enum_variant, reason = "it lives for one call")]
pub enum Progress {
    Done(String),
    Working {
        task: Option<Task>,
        detail: String,
    },
    /// Waits for the rest of the cluster, so the step's deadline does not count against the node.
    Held(Vec<Hold>),
    /// Its deadline has passed, but giving up would do more harm than going on.
    Overdue {
        task: Option<Task>,
        hold: Hold,
    },
    Fail(Failure),
    /// The node goes back into service, and starts its steps again when its turn comes.
    BackOut(&'static str),
}

pub fn watching(detail: impl Into<String>) -> Progress {
    Progress::Working { task: None, detail: detail.into() }
}

/// The progress that a task's final report means, or `None` if the task is still working.
pub fn ended(report: &Report) -> Option<Progress> {
    Some(match report.clone() {
        Report::Done(evidence) => Progress::Done(evidence),
        Report::Failed(why) => Progress::Fail(Failure::Failed { why }),
        Report::Interrupted(why) => Progress::Fail(Failure::Interrupted { why }),
        Report::Unsettled(why) => fatal(Problem::InstallUnknown { why }),
        Report::Refused(why) => fatal(Problem::ConfigRefused { why }),
        Report::Expired => Progress::Fail(Failure::Interrupted { why: "the step timed out".into() }),
        Report::Waiting(_) | Report::Blocked(_) => return None,
    })
}

pub fn fatal(problem: Problem) -> Progress {
    Progress::Fail(Failure::Fatal { problem })
}

impl Precondition {
    pub const GO: Self = Self::Go { log_mark: None };

    pub fn go_unless(holds: Vec<Hold>) -> Self {
        if holds.is_empty() { Self::GO } else { Self::Held(holds) }
    }
}

impl StepContext<'_> {
    pub fn machine(&self) -> Option<&Machine> {
        self.view.machine(&self.run.plan.node)
    }

    pub fn has_rebooted(&self) -> bool {
        self.run.ended_boot.as_ref().is_some_and(|ended| *ended != self.node.facts.boot_id)
    }

    pub fn is_still_up(&self, attempt: &Attempt) -> bool {
        self.machine().is_some_and(|machine| self.takes_calls(machine) && machine.boot_id == attempt.boot_id)
    }

    pub fn takes_calls(&self, machine: &Machine) -> bool {
        machine.stage == MachineStage::Running
            || (machine.stage == MachineStage::Booting && self.may_call_while_booting())
    }

    /// The boot itself may be what is stuck.
    pub fn may_call_while_booting(&self) -> bool {
        self.operation.is_repair
            || (matches!(self.step, Step::Revert | Step::RevertReboot) && self.node.health != Health::Ready)
    }

    pub fn reboot_mode(&self) -> RebootMode {
        let plan = &self.run.plan;
        self.view.cluster.spec.reboot_mode(
            &plan.name,
            plan.role,
            self.view.kubernetes_node(&plan.name).map(|node| &node.labels),
        )
    }

    pub fn was_uncordoned(&self) -> bool {
        self.view.kubernetes_node(&self.run.plan.name).is_some_and(|node| !node.cordoned || node.recordoned)
    }

    pub fn lost(&self) -> Progress {
        fatal(Problem::NodeLost { why: health::health(self.view, &self.run.plan.node, self.node).1 })
    }

    pub fn etcd(&self) -> Option<&Etcd> {
        self.machine()?.healthy_etcd()
    }
}

impl Progress {
    /// For a call whose success proves nothing: the step goes on until a reading shows its effect.
    pub fn then_watch(self, detail: &str) -> Self {
        if let Self::Done(_) = self { watching(detail) } else { self }
    }
}
