//! One Talos step as one Job, which reports through its pod's termination message.

use std::time::Duration;

use driftlog_engine::{decide::Report, model::clip};
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta, PostParams},
};
use serde_json::{Value, json};

use super::{
    cache::Objects,
    host::InCluster,
    kinds::{CLUSTER_LABEL, Kind, MADE_BY_LABEL},
};
use crate::{backoff::Backoff, clients::kubernetes::call};

/// Creates the Job, or takes up the one that is there from before a restart, and waits for its end.
pub(super) async fn run(
    host: &InCluster,
    namespace: &str,
    manifest: Value,
    progress: &(dyn Fn(Report) + Sync),
) -> Report {
    let Ok(wanted) = serde_json::from_value::<DynamicObject>(manifest) else {
        return Report::Interrupted("its Job is malformed".into());
    };
    let (jobs, name, mut changes) =
        (Kind::Job.api(&host.client, namespace), wanted.name_any(), host.cache.changes());
    let cluster = wanted.labels().get(CLUSTER_LABEL).cloned().unwrap_or_default();
    let of_job = |what: &str| format!("Job {name} {what}");
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
    let uid = loop {
        let made = match call(jobs.create(&PostParams::default(), &wanted)).await {
            Err(error) if error.code() == Some(409) => call(jobs.get(&name)).await,
            made => made,
        };
        match made {
            Ok(job) => break job.uid(),
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                return Report::Interrupted(of_job(&format!("is refused: {error}")));
            }
            Err(error) => progress(Report::Waiting(of_job(&format!("cannot be created: {error}")))),
        }
        backoff.wait().await;
    };
    let mut last = None;
    loop {
        changes.mark_unchanged();
        let cached = host.cache.get(namespace, Kind::Job, &name).filter(|job| job.uid() == uid);
        let pods = host.cache.of_cluster(namespace, Kind::Pod, &cluster).unwrap_or_default();
        let report = outcome(uid.as_deref(), cached.as_deref(), &pods).map_detail(|detail| of_job(&detail));
        match report {
            Seen::Reported(report) => return report,
            Seen::Ended(why) => return Report::Interrupted(why),
            Seen::Going(why) if last.as_ref() != Some(&why) => {
                progress(Report::Waiting(last.insert(why).clone()))
            }
            Seen::Going(_) => {}
        }
        // A Job that the cache lacks is either too new for it or gone, and only the API server knows which.
        if tokio::time::timeout(Duration::from_secs(1), changes.changed()).await.is_err() && cached.is_none()
        {
            match call(jobs.get_opt(&name)).await {
                Ok(found) if found.as_ref().is_none_or(|job| job.uid() != uid) => {
                    return Report::Interrupted(of_job("was deleted"));
                }
                Err(error) if error.code() == Some(403) => {
                    return Report::Interrupted(of_job("is out of reach"));
                }
                Ok(_) | Err(_) => {}
            }
        }
    }
}

enum Seen {
    Reported(Report),
    /// Without a word from the step.
    Ended(String),
    Going(String),
}

impl Seen {
    fn map_detail(self, map: impl Fn(String) -> String) -> Self {
        match self {
            Self::Ended(why) => Self::Ended(map(why)),
            Self::Going(why) => Self::Going(map(why)),
            reported => reported,
        }
    }
}

/// All that may be read of a cached Job or pod. A roll leaves several for each node, for minutes.
pub(super) fn essentials(object: DynamicObject) -> DynamicObject {
    let ObjectMeta { name, uid, mut labels, owner_references, deletion_timestamp, .. } = object.metadata;
    if let Some(labels) = &mut labels {
        labels.retain(|label, _| [CLUSTER_LABEL, MADE_BY_LABEL].contains(&label.as_str()));
    }
    let status = &object.data["status"];
    let conditions = [("Complete", "True"), ("Failed", "True"), ("PodScheduled", "False")]
        .into_iter()
        .filter_map(|(kind, wanted)| condition(status, &[kind], wanted));
    let state = status.pointer("/containerStatuses/0/state");
    let status = json!({
        "phase": status["phase"],
        "reason": status["reason"],
        "message": status["message"],
        "conditions": Vec::from_iter(conditions),
        "containerStatuses": Vec::from_iter(state.map(|state| json!({"state": state}))),
    });
    DynamicObject {
        types: None,
        metadata: ObjectMeta {
            name,
            uid,
            labels,
            owner_references,
            deletion_timestamp,
            ..Default::default()
        },
        data: json!({"status": status}),
    }
}

fn pods_of<'a>(uid: Option<&'a str>, pods: &'a Objects) -> impl Iterator<Item = &'a Value> {
    let owned = pods
        .values()
        .filter(move |pod| pod.owner_references().iter().any(|owner| Some(owner.uid.as_str()) == uid));
    owned.map(|pod| &pod.data["status"])
}

fn has_ended(pod: &Value) -> bool {
    pod["containerStatuses"][0]["state"]["terminated"].is_object()
        || matches!(pod["phase"].as_str(), Some("Succeeded" | "Failed"))
}

fn condition<'a>(status: &'a Value, kinds: &[&str], wanted: &str) -> Option<&'a Value> {
    let mut conditions = status["conditions"].as_array()?.iter();
    conditions.find(|condition| {
        kinds.iter().any(|kind| condition["type"] == *kind) && condition["status"] == wanted
    })
}

/// Whether the Job could still run its step.
pub(super) fn is_live(job: &DynamicObject, pods: &Objects) -> bool {
    let uid = job.uid();
    let mut its_pods = pods_of(uid.as_deref(), pods).peekable();
    condition(&job.data["status"], &["Complete", "Failed"], "True").is_none()
        && (its_pods.peek().is_none() || !its_pods.all(has_ended))
}

/// Kubernetes may run a Job's pod twice. Each looks before it acts, so a success of either counts.
fn outcome(uid: Option<&str>, job: Option<&DynamicObject>, pods: &Objects) -> Seen {
    let said = |value: &Value| {
        clip(&["reason", "message"].map(|key| value[key].as_str().unwrap_or_default()).join(": "))
    };
    let state = |pod: &'_ Value| pod["containerStatuses"][0]["state"].clone();
    let reports = pods_of(uid, pods)
        .filter_map(|pod| serde_json::from_str::<Report>(state(pod)["terminated"]["message"].as_str()?).ok());
    let best = reports.filter(Report::is_final).min_by_key(|report| !matches!(report, Report::Done(_)));
    let ended = job.and_then(|job| condition(&job.data["status"], &["Failed"], "True"));
    match (best, pods_of(uid, pods).find(|pod| !has_ended(pod)), pods_of(uid, pods).next()) {
        (Some(report @ Report::Done(_)), ..) | (Some(report), None, _) => Seen::Reported(report.clipped()),
        // A hook says nothing but its exit code.
        (None, None, Some(pod)) if state(pod)["terminated"]["exitCode"] == 0 => {
            Seen::Reported(Report::Done("its Job succeeded".into()))
        }
        (None, None, Some(pod)) => Seen::Ended(match state(pod)["terminated"]["exitCode"].as_i64() {
            Some(code) => format!("exited with {code}; `kubectl logs` on that Job shows its output"),
            None => format!("lost its pod ({})", said(pod)),
        }),
        _ if let Some(failed) = ended => Seen::Ended(format!("failed ({})", said(failed))),
        (_, Some(pod), _) if let Some(unscheduled) = condition(pod, &["PodScheduled"], "False") => {
            Seen::Going(format!("is not scheduled ({})", said(unscheduled)))
        }
        (_, Some(pod), _) if state(pod)["waiting"].is_object() => {
            Seen::Going(format!("cannot start yet ({})", said(&state(pod)["waiting"])))
        }
        (_, Some(_), _) => Seen::Going("is running".into()),
        (None, None, None) => Seen::Going("has no pod yet".into()),
    }
}
