//! Empties a node through the Eviction API, and says what stands in the way.

use std::collections::BTreeSet;

use driftlog_engine::{decide::Report, log::Blocker, model::clip};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget, storage::v1::VolumeAttachment};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Preconditions},
    core::{Selector, SelectorExt},
};

use crate::clients::kubernetes::{ApiError, OwnPod, call, lookup::pods_on, volumes};

const EVICTIONS_AT_ONCE: usize = 8;

/// Enough to act on, and it keeps the log's records small.
const MAX_BLOCKERS: usize = 20;

pub(crate) struct Drain {
    own_pod: Option<OwnPod>,
    /// The pods that the first round found.
    first: Option<BTreeSet<String>>,
}

impl Drain {
    pub fn new(own_pod: Option<OwnPod>) -> Self {
        Self { own_pod, first: None }
    }

    /// Evicts what has not been evicted yet. Done when no such pod is left and their volumes are detached.
    pub async fn round(
        &mut self,
        client: &Client,
        node: &str,
        evict_unowned: bool,
    ) -> Result<Report, ApiError> {
        let pods = pods_on(client, node).await?;
        let first = self.first.get_or_insert_with(|| pods.iter().filter_map(Pod::uid).collect());
        // A replacement that the cordon does not keep off can land on the node again, for ever.
        let is_back = |pod: &Pod| {
            pod.uid().is_some_and(|uid| !first.contains(&uid))
                && (tolerates_cordon(pod) || names_its_node(pod))
        };
        let own = own_pods(client, node, &pods, self.own_pod.as_ref()).await?;
        let (leaving, staying): (Vec<Pod>, Vec<Pod>) =
            pods.into_iter().partition(|pod| must_leave(pod, &own) && !is_back(pod));
        // Such a pod can have come after the check before the cordon.
        let spared = if evict_unowned { Vec::new() } else { unowned(&leaving) };
        let mut blockers: Vec<Blocker> = if !spared.is_empty() {
            spared
        } else if leaving.is_empty() {
            volumes::blockers(client, node, staying.iter()).await?
        } else {
            stream::iter(leaving)
                .map(|pod| evict(client, pod))
                .buffered(EVICTIONS_AT_ONCE)
                .try_collect()
                .await?
        };
        blockers.sort_by_key(|blocker| !matches!(blocker, Blocker::Budget { .. }));
        blockers.truncate(MAX_BLOCKERS);
        Ok(if blockers.is_empty() {
            Report::Done("its pods are gone and their volumes detached".into())
        } else {
            Report::Blocked(blockers)
        })
    }
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

/// The uids of driftlog's pod and of those that cannot leave before it: Longhorn guards its instance managers
/// with a budget for as long as any of its volumes is attached to the node.
async fn own_pods(
    client: &Client,
    node: &str,
    pods: &[Pod],
    own_pod: Option<&OwnPod>,
) -> Result<Vec<String>, ApiError> {
    let Some(own) =
        pods.iter().find(|pod| own_pod.is_some_and(|own| pod.metadata.uid.as_ref() == Some(&own.uid)))
    else {
        return Ok(Vec::new());
    };
    let is_manager =
        |pod: &&Pod| pod.labels().get("longhorn.io/component").is_some_and(|part| part == "instance-manager");
    let mut staying: Vec<&Pod> = pods.iter().filter(is_manager).collect();
    if !staying.is_empty() {
        let (attached, used) =
            (volumes::attached_to(client, node).await?, volumes::used_by(client, own).await?);
        let is_longhorns = |attachment: &VolumeAttachment| attachment.spec.attacher == "driver.longhorn.io";
        let needs_them =
            attached.iter().any(|(volume, attachment)| used.contains(volume) && is_longhorns(attachment));
        staying.retain(|_| needs_them);
    }
    Ok(staying.into_iter().chain([own]).filter_map(Pod::uid).collect())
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
    let own = own_pods(client, node, &pods, own_pod).await?;
    pods.retain(|pod| must_leave(pod, &own) && pod.metadata.deletion_timestamp.is_none());
    Ok(pods)
}

/// Nothing brings back a pod that has no controller. Any other owner only deletes it.
pub(crate) fn unowned(pods: &[Pod]) -> Vec<Blocker> {
    let is_unowned = |pod: &&Pod| {
        !pod.owner_references().iter().any(|owner| owner.controller == Some(true))
            && pod.metadata.deletion_timestamp.is_none()
    };
    pods.iter()
        .filter(is_unowned)
        .map(|pod| Blocker::Unowned { pod: qualified(pod) })
        .take(MAX_BLOCKERS)
        .collect()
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
    blockers.truncate(MAX_BLOCKERS);
    Ok(blockers)
}

/// The API server's rule, by which a pod that is not ready can go even when none that is may.
fn refuses(budget: &PodDisruptionBudget, pod: &Pod) -> bool {
    let status = budget.status.clone().unwrap_or_default();
    let ready = crate::clients::kubernetes::convert::is_ready(pod);
    let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
    let spare = policy == Some("AlwaysAllow")
        || (status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy);
    status.disruptions_allowed <= 0 && (ready || !spare)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_controller_brings_a_pod_back() {
        let owned_by = |controller: bool| {
            let owner = serde_json::json!({"apiVersion": "v1", "kind": "K", "name": "o", "uid": "1", "controller": controller});
            serde_json::from_value::<Pod>(
                serde_json::json!({"metadata": {"name": "p", "ownerReferences": [owner]}}),
            )
            .unwrap()
        };
        assert_eq!([true, false].map(|controller| unowned(&[owned_by(controller)]).len()), [0, 1]);
    }
}
