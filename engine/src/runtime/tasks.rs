//! Keeps the set of running tasks equal to what the latest decision asks for, and files their reports.

use std::collections::BTreeMap;

use crate::{
    decide::{Decision, Readings, Report, Task},
    log::StepId,
    model::{NodeId, Seq, Time},
    state::State,
};

/// Names one run of a task. It is never used twice, so a late report from a stopped task is recognised.
pub type TaskId = u64;

/// One cluster's running tasks. Dropping a task's `Handle` must stop that task.
///
/// A task that has finished stays in the set for as long as decisions ask for it, so it is not run again.
pub struct TaskSet<Handle> {
    running: BTreeMap<TaskId, (Task, Handle)>,
    last_id: TaskId,
}

impl State {
    /// Whether a config that was kept for putting back can still be needed.
    pub fn may_revert(&self, cluster: &str) -> bool {
        let operations = self.clusters.get(cluster).into_iter().flat_map(|cluster| cluster.active());
        operations.flat_map(|operation| operation.in_flight()).any(|run| run.plan.config.is_some())
    }
}

impl<Handle> Default for TaskSet<Handle> {
    fn default() -> Self {
        Self { running: BTreeMap::new(), last_id: 0 }
    }
}

impl Decision {
    /// Whether a task that is already running for this step may go on.
    pub fn keeps_running(&self, step: &StepId) -> bool {
        self.spared.contains(step) || self.tasks.iter().any(|task| task.step() == Some(step))
    }
}

impl Task {
    /// A step may have had its effect before the panic, so only a new attempt may run it again.
    pub fn report_after_panic(&self) -> Report {
        match self.step() {
            Some(_) => {
                Report::Interrupted("driftlog hit a bug in this step. Its output has the place".into())
            }
            None => Report::Expired,
        }
    }
}

/// The name of the node that a task works on.
pub fn node_name<'a>(state: &'a State, cluster: &str, node: &'a NodeId) -> &'a str {
    state.clusters.get(cluster).map_or(&node.0, |cluster| cluster.name_of(node))
}

impl<Handle> TaskSet<Handle> {
    /// Stops the tasks that `decision` no longer asks for, and removes what they reported from `readings`.
    /// `head` is the log's last record.
    pub fn stop_unwanted(&mut self, decision: &Decision, readings: &mut Readings, head: Seq) {
        self.running.retain(|_, (task, _)| {
            let Some(id) = task.step() else { return decision.tasks.contains(task) };
            let is_wanted = decision.keeps_running(id);
            // The stopped task may already have had its effect, and a second rollback would undo the first.
            // Moving this mark tells the engine not to give the same attempt another task.
            if !is_wanted && id.step.is_unrepeatable() {
                readings.unbroken_since = head;
            }
            is_wanted
        });
        readings.reports.retain(|id, _| decision.keeps_running(id));
        readings.errors.retain(|action, _| decision.tasks.contains(&Task::Kubernetes(action.clone())));
        readings.offers.retain(|input, _| decision.tasks.contains(&Task::Fetch(input.clone())));
    }

    /// Calls `start` for each task of `decision` that is not running. One attempt at a step gets one task,
    /// even if the task's details change. If `start` returns `None`, the next call offers that task again.
    pub fn start_missing(
        &mut self,
        decision: &Decision,
        mut start: impl FnMut(TaskId, &Task) -> Option<Handle>,
    ) {
        for task in &decision.tasks {
            let is_same =
                |other: &Task| other == task || (task.step().is_some() && other.step() == task.step());
            if !self.running.values().any(|(other, _)| is_same(other)) {
                self.last_id += 1;
                if let Some(handle) = start(self.last_id, task) {
                    self.running.insert(self.last_id, (task.clone(), handle));
                }
            }
        }
    }

    /// Puts a task's report into `readings`, and returns the task if it is still in the set.
    pub fn report(
        &mut self,
        id: TaskId,
        report: Report,
        readings: &mut Readings,
        now: Time,
    ) -> Option<&Task> {
        // An expired task did nothing. The next decision either asks for it again or ends its step.
        if report == Report::Expired {
            self.running.remove(&id);
        }
        let (task, _) = self.running.get(&id)?;
        if let Some(step) = task.step() {
            readings.reports.insert(step.clone(), (now, report));
        } else if let (Task::Kubernetes(action), Report::Waiting(error)) = (task, report) {
            readings.errors.insert(action.clone(), error);
        }
        Some(task)
    }

    /// For when the connection that these tasks use has failed. Those still wanted start again on a new one.
    pub fn stop_kubernetes_tasks(&mut self) {
        self.running.retain(|_, (task, _)| !matches!(task, Task::Kubernetes(_)));
    }

    /// In the order in which they were started.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (TaskId, &Task, &mut Handle)> {
        self.running.iter_mut().map(|(id, (task, handle))| (*id, &*task, handle))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::KubernetesAction, log::Step};

    const NOW: Time = Time::UNIX_EPOCH;

    fn step_id(step: Step) -> StepId {
        StepId { operation: "roll".into(), planned: 1, node: NodeId("a".into()), step, attempt: 1 }
    }

    fn task_for(step: Step, node: &str) -> Task {
        Task::Kubernetes(KubernetesAction::AwaitBudgets { id: step_id(step), node: node.into() })
    }

    fn asking_for<const N: usize>(tasks: [Task; N]) -> Decision {
        Decision { tasks: tasks.into(), ..Decision::default() }
    }

    /// Returns the ids of the tasks that were started. The log's head is record 7.
    fn reconcile(tasks: &mut TaskSet<()>, decision: &Decision, readings: &mut Readings) -> Vec<TaskId> {
        let mut started = Vec::new();
        tasks.stop_unwanted(decision, readings, 7);
        tasks.start_missing(decision, |id, _| {
            started.push(id);
            Some(())
        });
        started
    }

    #[test]
    fn an_attempt_gets_one_task_unless_that_expires() {
        let (mut tasks, mut readings) = Default::default();
        assert_eq!(reconcile(&mut tasks, &asking_for([task_for(Step::Drain, "a")]), &mut readings), [1]);
        let changed = asking_for([task_for(Step::Drain, "renamed")]);
        assert!(reconcile(&mut tasks, &changed, &mut readings).is_empty());
        assert_eq!(tasks.report(1, Report::Expired, &mut readings, NOW), None);
        assert!(readings.reports.is_empty());
        assert_eq!(reconcile(&mut tasks, &changed, &mut readings), [2]);
    }

    #[test]
    fn a_stopped_task_leaves_no_report_and_cannot_add_one() {
        let (mut tasks, mut readings) = Default::default();
        let cordon = Task::Kubernetes(KubernetesAction::Cordon { node: "a".into() });
        let started = reconcile(&mut tasks, &asking_for([cordon, task_for(Step::Drain, "a")]), &mut readings);
        for expected in [1, 0] {
            for id in &started {
                tasks.report(*id, Report::Waiting("busy".into()), &mut readings, NOW);
            }
            assert_eq!((readings.reports.len(), readings.errors.len()), (expected, expected));
            reconcile(&mut tasks, &asking_for([]), &mut readings);
        }
        assert_eq!(readings.unbroken_since, 0);
    }

    #[test]
    fn a_rollback_that_is_cut_off_is_marked_and_one_that_is_spared_is_not() {
        let (mut tasks, mut readings) = Default::default();
        reconcile(&mut tasks, &asking_for([task_for(Step::Rollback, "a")]), &mut readings);
        let sparing = Decision { spared: [step_id(Step::Rollback)].into(), ..Decision::default() };
        reconcile(&mut tasks, &sparing, &mut readings);
        assert_eq!((tasks.iter_mut().count(), readings.unbroken_since), (1, 0));
        reconcile(&mut tasks, &asking_for([]), &mut readings);
        assert_eq!((tasks.iter_mut().count(), readings.unbroken_since), (0, 7));
    }

    #[test]
    fn a_task_that_could_not_start_or_lost_its_connection_starts_again() {
        let (mut tasks, mut readings) = (TaskSet::default(), Readings::default());
        let decision = asking_for([task_for(Step::Drain, "a")]);
        tasks.start_missing(&decision, |_, _| None);
        assert_eq!(reconcile(&mut tasks, &decision, &mut readings).len(), 1);
        tasks.stop_kubernetes_tasks();
        assert_eq!(reconcile(&mut tasks, &decision, &mut readings).len(), 1);
    }
}
