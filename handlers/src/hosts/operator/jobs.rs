//! Runs one step as one Job, which reports through its pod's termination message.

use std::time::Duration;

use driftlog_engine::{
    decide::Report,
    report::operator::{Kind, Meta, split_key},
};
use k8s_openapi::api::batch::v1::Job;
use kube::{Api, Client, ResourceExt, api::PostParams};

use super::{
    cache::{Cache, of_cluster},
    job_status,
    objects::to_meta,
};
use crate::{backoff::Backoff, clients::kubernetes::call};

/// Creates the Job, or takes up the one that is there from before a restart, and waits for its end.
pub(super) async fn run(
    client: &Client,
    cache: &Cache,
    key: &str,
    wanted: Job,
    progress: &(dyn Fn(Report) + Sync),
) -> Report {
    let ((namespace, cluster), name) = (split_key(key), wanted.name_any());
    let interrupted = |why: &str| Report::Interrupted(format!("Job {name} {why}"));
    let Some(stores) = cache.stores(namespace) else { return interrupted("cannot be read by the operator") };
    let api = Api::<Job>::namespaced(client.clone(), namespace);
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(3));
    let created = loop {
        let created = match call(api.create(&PostParams::default(), &wanted)).await {
            Err(error) if error.code() == Some(409) => call(api.get(&name)).await,
            created => created,
        };
        match created {
            Ok(job) => break job,
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                return interrupted(&format!("is refused: {error}"));
            }
            Err(error) => progress(Report::Waiting(format!("Job {name} cannot be created: {error}"))),
        }
        backoff.wait().await;
    };
    // Only the cache's status counts, so that a Job which has ended is not judged before its pods are known.
    let created = Job { status: None, ..created };
    let (mut changes, mut last) = (cache.changes.subscribe(), None);
    loop {
        changes.mark_unchanged();
        let cached = stores.jobs.find(|job| job.metadata.uid == created.metadata.uid);
        let pods = of_cluster(&stores.pods, Kind::Pod, cluster);
        let report = job_status::report(cached.as_deref().unwrap_or(&created), &pods);
        if report.is_final() {
            return report;
        }
        if last.replace(report.clone()) != last {
            progress(report);
        }
        // A Job that the cache lacks is either too new for it or gone, and only the API server knows which.
        if tokio::time::timeout(Duration::from_secs(1), changes.changed()).await.is_err() && cached.is_none()
        {
            match call(api.get_opt(&name)).await {
                Ok(found) if found.as_ref().is_none_or(|job| job.uid() != created.uid()) => {
                    return interrupted("was deleted");
                }
                Err(error) if error.code() == Some(403) => {
                    return interrupted("cannot be read by the operator");
                }
                Ok(_) | Err(_) => {}
            }
        }
    }
}

/// The cluster's Jobs that could still run their step. There are none until its pods are known.
pub(super) fn live(cache: &Cache, key: &str) -> Vec<Meta> {
    let (namespace, cluster) = split_key(key);
    let Some(stores) = cache.stores(namespace) else { return Vec::new() };
    if cache.unlisted(namespace).contains(&Kind::Pod) {
        return Vec::new();
    }
    let (jobs, pods) =
        (of_cluster(&stores.jobs, Kind::Job, cluster), of_cluster(&stores.pods, Kind::Pod, cluster));
    let live = jobs.iter().filter(|job| job_status::is_live(job, &pods));
    live.map(|job| to_meta(Kind::Job, &job.metadata)).collect()
}
