//! Reads how a step stands from its Job and that Job's pods.

use std::{mem::take, sync::Arc};

use driftlog_engine::{decide::Report, model::clip, report::operator::CLUSTER_LABEL};
use k8s_openapi::api::{
    batch::v1::{Job, JobCondition},
    core::v1::{ContainerState, ContainerStateTerminated, ContainerStatus, Pod, PodCondition, PodStatus},
};
use kube::{ResourceExt, api::ObjectMeta};

use super::watch::Watched;

// A roll leaves several Jobs and pods for each node, for minutes. So the cache keeps only what this file reads.

impl Watched for Job {
    fn slim(&mut self) {
        *self = Self {
            metadata: slim_metadata(take(&mut self.metadata)),
            spec: None,
            status: self.status.take(),
        };
    }
}

impl Watched for Pod {
    fn slim(&mut self) {
        let container = ContainerStatus { state: container_state(self).cloned(), ..Default::default() };
        let conditions = unscheduled(self).map(|condition| vec![condition.clone()]);
        let PodStatus { phase, reason, message, .. } = self.status.take().unwrap_or_default();
        let container_statuses = Some(vec![container]);
        let status =
            PodStatus { phase, reason, message, conditions, container_statuses, ..Default::default() };
        *self = Self { metadata: slim_metadata(take(&mut self.metadata)), spec: None, status: Some(status) };
    }
}

fn slim_metadata(metadata: ObjectMeta) -> ObjectMeta {
    let ObjectMeta { name, namespace, uid, labels, owner_references, deletion_timestamp, .. } = metadata;
    let labels = labels.and_then(|mut labels| Some([labels.remove_entry(CLUSTER_LABEL)?].into()));
    ObjectMeta { name, namespace, uid, labels, owner_references, deletion_timestamp, ..Default::default() }
}

fn container_state(pod: &Pod) -> Option<&ContainerState> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()?.state.as_ref()
}

fn termination(pod: &Pod) -> Option<&ContainerStateTerminated> {
    container_state(pod)?.terminated.as_ref()
}

fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    termination(pod).is_some() || matches!(phase, Some("Succeeded" | "Failed"))
}

fn unscheduled(pod: &Pod) -> Option<&PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
}

fn true_condition<'a>(job: &'a Job, kind: &str) -> Option<&'a JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == kind && condition.status == "True")
}

fn pods_of<'a>(job: &Job, pods: &'a [Arc<Pod>]) -> Vec<&'a Pod> {
    let is_its =
        |pod: &&Pod| pod.owner_references().iter().any(|owner| Some(&owner.uid) == job.metadata.uid.as_ref());
    pods.iter().map(Arc::as_ref).filter(is_its).collect()
}

/// Whether the Job could still run its step.
pub(super) fn is_live(job: &Job, pods: &[Arc<Pod>]) -> bool {
    let pods = pods_of(job, pods);
    let is_over = true_condition(job, "Complete").or(true_condition(job, "Failed")).is_some();
    !is_over && (pods.is_empty() || !pods.into_iter().all(has_ended))
}

/// Kubernetes may run a Job's pod twice. Each run checks the node before it acts, so a success of either counts.
pub(super) fn report(job: &Job, pods: &[Arc<Pod>]) -> Report {
    let (name, pods) = (job.name_any(), pods_of(job, pods));
    let cause = |reason: &Option<String>, message: &Option<String>| {
        clip(&[reason, message].map(|text| text.as_deref().unwrap_or_default()).join(": "))
    };
    let reports =
        pods.iter().filter_map(|pod| serde_json::from_str(termination(pod)?.message.as_ref()?).ok());
    let best = reports.filter(Report::is_final).min_by_key(|report| !matches!(report, Report::Done(_)));
    let running = pods.iter().find(|pod| !has_ended(pod));
    if let Some(report) = best
        && (running.is_none() || matches!(report, Report::Done(_)))
    {
        return report.clipped();
    }
    if let (None, Some(pod)) = (running, pods.first()) {
        let status = pod.status.clone().unwrap_or_default();
        return match termination(pod).map(|end| end.exit_code) {
            // A hook writes no report, and has only its exit code.
            Some(0) => Report::Done("its Job succeeded".into()),
            Some(code) => Report::Interrupted(format!(
                "Job {name} exited with {code}; `kubectl logs` on that Job shows its output"
            )),
            None => Report::Interrupted(format!(
                "Job {name} lost its pod ({})",
                cause(&status.reason, &status.message)
            )),
        };
    }
    if let Some(failed) = true_condition(job, "Failed") {
        return Report::Interrupted(format!(
            "Job {name} failed ({})",
            cause(&failed.reason, &failed.message)
        ));
    }
    Report::Waiting(match running {
        None => format!("Job {name} has no pod yet"),
        Some(pod) if let Some(why) = unscheduled(pod) => {
            format!("Job {name} is not scheduled ({})", cause(&why.reason, &why.message))
        }
        Some(pod) if let Some(ContainerState { waiting: Some(why), .. }) = container_state(pod) => {
            format!("Job {name} cannot start yet ({})", cause(&why.reason, &why.message))
        }
        Some(_) => format!("Job {name} is running"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn job(status: Value) -> Job {
        let mut job: Job =
            from_value(json!({"metadata": {"name": "j", "uid": "u"}, "status": status})).unwrap();
        job.slim();
        job
    }

    fn pod(owner: &str, status: Value) -> Arc<Pod> {
        let metadata = json!({"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": owner}]});
        let mut pod: Pod =
            from_value(json!({"metadata": metadata, "spec": {"containers": []}, "status": status})).unwrap();
        pod.slim();
        assert!(pod.spec.is_none());
        Arc::new(pod)
    }

    fn ended(owner: &str, code: i32, report: Option<Report>) -> Arc<Pod> {
        let message = report.map(|report| json!(report).to_string());
        pod(
            owner,
            json!({"containerStatuses": [{"state": {"terminated": {"exitCode": code, "message": message}}}]}),
        )
    }

    #[test]
    fn of_two_pods_a_success_counts_at_once_and_a_failure_only_when_both_have_ended() {
        let (done, failed) = (Report::Done("a".into()), Report::Failed("b".into()));
        let [good, bad] =
            [(0, &done), (1, &failed)].map(|(code, report)| ended("u", code, Some(report.clone())));
        let (job, running) = (job(json!({})), pod("u", json!({"phase": "Running"})));
        assert_eq!(report(&job, &[bad.clone(), running.clone(), good]), done);
        assert!(matches!(report(&job, &[bad.clone(), running.clone()]), Report::Waiting(_)));
        assert!(is_live(&job, &[bad.clone(), running]) && !is_live(&job, std::slice::from_ref(&bad)));
        assert_eq!(report(&job, &[bad]), failed);
    }

    #[test]
    fn without_a_report_the_exit_code_counts_and_another_jobs_pod_does_not() {
        let open = job(json!({}));
        assert!(matches!(report(&open, &[ended("u", 0, None)]), Report::Done(_)));
        assert!(matches!(report(&open, &[ended("u", 137, None)]), Report::Interrupted(_)));
        assert!(matches!(report(&open, &[pod("u", json!({"phase": "Failed"}))]), Report::Interrupted(_)));
        assert!(matches!(report(&open, &[ended("older", 0, None)]), Report::Waiting(_)));
        let failed = job(json!({"conditions": [{"type": "Failed", "status": "True"}]}));
        assert!(matches!(report(&failed, &[]), Report::Interrupted(_)));
        assert!(is_live(&open, &[]) && !is_live(&failed, &[]));
    }

    #[test]
    fn a_pod_that_cannot_start_passes_on_the_reason_that_kubernetes_gives() {
        for status in [
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Because"}]}),
            json!({"containerStatuses": [{"state": {"waiting": {"reason": "Because"}}}]}),
        ] {
            assert!(
                matches!(report(&job(json!({})), &[pod("u", status)]), Report::Waiting(why) if why.contains("Because"))
            );
        }
    }
}
