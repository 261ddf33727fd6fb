//! Empties a node through the Eviction API, and says what stands in the way.

use std::{collections::BTreeSet, time::Instant};

use driftlog_engine::{
    decide::Report,
    log::Blocker,
    model::{Span, clip},
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget, storage::v1::VolumeAttachment};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
    core::{Selector, SelectorExt},
};

use crate::clients::kubernetes::{ApiError, OwnPod, call, convert::is_ready, lookup::pods_on, volumes};

const EVICTIONS_AT_ONCE: usize = 8;

/// Enough to act on, and it keeps the log's records small.
const MAX_BLOCKERS: usize = 20;

pub(crate) struct Drain {
    own_pod: Option<OwnPod>,
    /// The pods that the first round found.
    first: Option<BTreeSet<String>>,
    /// The volumes of the pods that it has evicted. `None` until it begins to evict.
    evicted_volumes: Option<BTreeSet<String>>,
    empty_since: Option<Instant>,
}

impl Drain {
    pub fn new(own_pod: Option<OwnPod>) -> Self {
        Self { own_pod, first: None, evicted_volumes: None, empty_since: None }
    }

    /// Evicts what has not been evicted yet. Done when no such pod is left and their volumes are detached.
    pub async fn round(
        &mut self,
        client: &Client,
        node: &str,
        evict_unowned: bool,
        budgets_first: bool,
        stale_volume_after: Span,
    ) -> Result<Report, ApiError> {
        let pods = pods_on(client, node).await?;
        let first = self.first.get_or_insert_with(|| pods.iter().filter_map(Pod::uid).collect());
        // A replacement that the cordon does not keep off can land on the node again, for ever.
        let is_back = |pod: &Pod| {
            pod.uid().is_some_and(|uid| !first.contains(&uid))
                && (tolerates_cordon(pod) || names_its_node(pod))
        };
        let own = staying_pods(client, node, &pods, self.own_pod.as_ref()).await?;
        let (leaving, staying): (Vec<Pod>, Vec<Pod>) =
            pods.into_iter().partition(|pod| must_leave(pod, &own) && !is_back(pod));
        // Such a pod can have come after the check before the cordon.
        let mut blockers = if evict_unowned { Vec::new() } else { unowned(&leaving) };
        if blockers.is_empty() && budgets_first && self.evicted_volumes.is_none() {
            // Longhorn lifts its budget only once the other pods are gone, so that one cannot be waited for.
            let others: Vec<Pod> = leaving.iter().filter(|pod| !is_longhorn_manager(pod)).cloned().collect();
            blockers = budget_blockers(client, &others).await?;
        }
        if !blockers.is_empty() {
            return Ok(Report::Blocked(blockers));
        }
        if self.evicted_volumes.is_none() {
            let mut used = BTreeSet::new();
            for pod in &leaving {
                used.extend(volumes::used_by(client, pod).await?);
            }
            self.evicted_volumes = Some(used);
        }
        if !leaving.is_empty() {
            let evictions = stream::iter(leaving).map(|pod| evict(client, pod)).buffered(EVICTIONS_AT_ONCE);
            return Ok(Report::Blocked(shortened(evictions.try_collect().await?)));
        }
        // After a restart driftlog does not know which pods it has evicted, so any volume is waited for at first.
        let waits_for_all =
            self.empty_since.get_or_insert_with(Instant::now).elapsed() < stale_volume_after.duration();
        let mut attached = volumes::still_attached(client, node, staying.iter()).await?;
        attached
            .retain(|volume| waits_for_all || self.evicted_volumes.iter().any(|used| used.contains(volume)));
        Ok(if attached.is_empty() {
            Report::Done("the pods have left, and their volumes are detached".into())
        } else {
            Report::Blocked(shortened(
                attached.iter().map(|volume| Blocker::Volume { volume: clip(volume) }).collect(),
            ))
        })
    }
}

/// Budgets come first, since a person can do most about those.
fn shortened(mut blockers: Vec<Blocker>) -> Vec<Blocker> {
    blockers.sort_by_key(|blocker| !matches!(blocker, Blocker::Budget { .. }));
    if blockers.len() > MAX_BLOCKERS {
        let count = blockers.split_off(MAX_BLOCKERS).len();
        blockers.push(Blocker::More { count });
    }
    blockers
}

fn is_longhorn_manager(pod: &Pod) -> bool {
    pod.labels().get("longhorn.io/component").is_some_and(|part| part == "instance-manager")
}

/// Whether the pod's operator will lift its budget once the node is cordoned, although that refuses now.
pub(crate) async fn yields_to_cordon(client: &Client, pod: &Pod) -> Result<bool, ApiError> {
    let label = |key: &str| pod.labels().get(key).map(String::as_str);
    let is_primary = label("cnpg.io/instanceRole").or(label("role")) == Some("primary");
    let Some(database) = label("cnpg.io/cluster").filter(|_| is_primary) else {
        return Ok(is_longhorn_manager(pod));
    };
    // CloudNativePG moves its primary only if a replica on another node is ready to take over.
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let instances =
        call(pods.list(&ListParams::default().labels(&format!("cnpg.io/cluster={database}")))).await?;
    let node_of = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
    Ok(instances.iter().any(|other| is_ready(other) && node_of(other) != node_of(pod)))
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

/// The uids of driftlog's pod, and of Longhorn's instance managers if they cannot leave. Longhorn protects those
/// while one of its volumes is attached to the node, and while the node has a volume's last replica.
async fn staying_pods(
    client: &Client,
    node: &str,
    pods: &[Pod],
    own_pod: Option<&OwnPod>,
) -> Result<Vec<String>, ApiError> {
    let own = pods.iter().find(|pod| own_pod.is_some_and(|own| pod.metadata.uid.as_ref() == Some(&own.uid)));
    let mut managers: Vec<&Pod> = pods.iter().filter(|pod| is_longhorn_manager(pod)).collect();
    if !managers.is_empty() && volumes::another_node_takes_pods(client, node).await? {
        let mut serve_driftlog = false;
        if let Some(own) = own {
            let (attached, used) =
                (volumes::attached_to(client, node).await?, volumes::used_by(client, own).await?);
            let is_longhorns =
                |attachment: &VolumeAttachment| attachment.spec.attacher == "driver.longhorn.io";
            serve_driftlog =
                attached.iter().any(|(volume, attachment)| used.contains(volume) && is_longhorns(attachment));
        }
        managers.retain(|_| serve_driftlog);
    }
    Ok(managers.into_iter().chain(own).filter_map(Pod::uid).collect())
}

fn must_leave(pod: &Pod, own_pods: &[String]) -> bool {
    let of_the_node = pod.annotations().contains_key("kubernetes.io/config.mirror")
        || pod
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true));
    let is_own = pod.uid().is_some_and(|uid| own_pods.contains(&uid));
    !of_the_node && !is_own
}

fn tolerates_cordon(pod: &Pod) -> bool {
    pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten()).any(|toleration| {
        matches!(toleration.key.as_deref(), None | Some("" | "node.kubernetes.io/unschedulable"))
            && matches!(toleration.effect.as_deref(), None | Some("" | "NoSchedule"))
    })
}

/// Such a pod passes by the scheduler, whose binding leaves no managed field.
fn names_its_node(pod: &Pod) -> bool {
    let mut fields = pod.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|fields| fields.0["f:spec"].get("f:nodeName").is_some())
}

pub(crate) fn qualified(object: &impl ResourceExt) -> String {
    clip(&format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any()))
}

/// Even a pod that was evicted blocks, until a later round finds it gone.
async fn evict(client: &Client, pod: Pod) -> Result<Blocker, ApiError> {
    let because = |why: &str| Blocker::Pod { pod: qualified(&pod), why: why.to_owned() };
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(because("is still terminating"));
    }
    // A StatefulSet's next pod has the same name, and may be on another node.
    let preconditions = Some(Preconditions { uid: pod.uid(), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { preconditions, ..DeleteParams::default() }),
        ..EvictParams::default()
    };
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    match call(pods.evict(&pod.name_any(), &params)).await {
        Ok(_) => Ok(because("is still terminating")),
        Err(error) => match error.code() {
            None => Err(error),
            Some(404 | 409) => Ok(because("is still terminating")),
            // 500 is the answer for a pod that more than one budget covers.
            Some(429 | 500) if let Some(blocker) = blocker(&pod, &budgets_of(client, &pod).await?) => {
                Ok(blocker)
            }
            Some(_) => Ok(because(&format!("cannot be evicted: {error}"))),
        },
    }
}

async fn budgets_of(client: &Client, pod: &Pod) -> Result<Vec<PodDisruptionBudget>, ApiError> {
    let budgets =
        Api::<PodDisruptionBudget>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let covers = |budget: &PodDisruptionBudget| {
        let selector = budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
        selector.is_some_and(|selector| selector.matches(pod.labels()))
    };
    Ok(call(budgets.list(&ListParams::default())).await?.into_iter().filter(covers).collect())
}

fn blocker(pod: &Pod, budgets: &[PodDisruptionBudget]) -> Option<Blocker> {
    let names: Vec<String> = budgets.iter().map(qualified).collect();
    (!names.is_empty()).then(|| Blocker::Budget { pod: qualified(pod), budget: names.join(" and ") })
}

/// The pods that a drain of the node would evict.
pub(crate) async fn leaving_pods(
    client: &Client,
    node: &str,
    own_pod: Option<&OwnPod>,
) -> Result<Vec<Pod>, ApiError> {
    let mut pods = pods_on(client, node).await?;
    let own = staying_pods(client, node, &pods, own_pod).await?;
    pods.retain(|pod| must_leave(pod, &own) && pod.metadata.deletion_timestamp.is_none());
    Ok(pods)
}

/// Any owner counts, since some operators bring their pods back without marking themselves as the controller.
pub(crate) fn unowned(pods: &[Pod]) -> Vec<Blocker> {
    let is_unowned =
        |pod: &&Pod| pod.owner_references().is_empty() && pod.metadata.deletion_timestamp.is_none();
    shortened(pods.iter().filter(is_unowned).map(|pod| Blocker::Unowned { pod: qualified(pod) }).collect())
}

pub(crate) fn with_empty_dirs(pods: &[Pod]) -> Vec<String> {
    let has_one = |pod: &&Pod| {
        pod.spec
            .iter()
            .flat_map(|spec| spec.volumes.iter().flatten())
            .any(|volume| volume.empty_dir.is_some())
    };
    pods.iter().filter(has_one).map(qualified).collect()
}

/// The ones that a disruption budget would keep in place right now. It evicts nothing.
pub(crate) async fn budget_blockers(client: &Client, pods: &[Pod]) -> Result<Vec<Blocker>, ApiError> {
    let mut blockers = Vec::new();
    for pod in pods.iter().filter(|pod| phase(pod) != "Pending") {
        let budgets = budgets_of(client, pod).await?;
        let refused = budgets.len() > 1 || budgets.iter().any(|budget| refuses(budget, pod));
        blockers.extend(blocker(pod, &budgets).filter(|_| refused));
    }
    Ok(shortened(blockers))
}

/// The API server's rule, by which a pod that is not ready can go even when none that is may.
fn refuses(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let status = budget.status.clone().unwrap_or_default();
    let ready = is_ready(pod);
    let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
    let spare = policy == Some("AlwaysAllow")
        || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy);
    status.disruptions_allowed <= 0 && (ready || !spare)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pods_without_any_owner_are_named_and_a_long_list_says_how_many_more_there_are() {
        let pod = |owners| {
            serde_json::from_value::<Pod>(json!({"metadata": {"name": "p", "ownerReferences": owners}}))
                .unwrap()
        };
        assert_eq!(unowned(&[pod(json!([{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "1"}]))]), []);
        assert_eq!(
            unowned(&vec![pod(json!([])); MAX_BLOCKERS + 3]).last(),
            Some(&Blocker::More { count: 3 })
        );
    }
}
