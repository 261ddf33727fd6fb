//! Waits for proof that a node's kubelet is alive, and that its static pods have restarted on their new settings.

use std::collections::BTreeMap;

use driftlog_engine::{decide::Report, model::Component};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Pod},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::clients::{
    kubernetes::{ApiError, call, convert},
    talos::{TalosClient, rendered},
};

/// The renewal times of the kubelet's Lease that were seen while all was well. They are compared only with each
/// other, so that no two clocks need agree.
#[derive(Default)]
pub(super) struct Heartbeat(Vec<Option<MicroTime>>);

impl Heartbeat {
    pub async fn round(
        &mut self,
        client: &Client,
        talos: &TalosClient,
        node: &str,
        control_plane: Option<&str>,
    ) -> Result<Report, ApiError> {
        // Any error or obstacle starts the count again.
        let mut seen = std::mem::take(&mut self.0);
        let lease = call(Api::<Lease>::namespaced(client.clone(), "kube-node-lease").get_opt(node)).await?;
        if let Some(address) = control_plane {
            let wanted = talos
                .read(Some(address), |node| async move { rendered::static_pod_annotations(&node).await })
                .await;
            let wanted = match wanted {
                Ok(wanted) => wanted,
                Err(outage) => return Ok(Report::Waiting(outage.to_string())),
            };
            let on_node = ListParams::default()
                .labels(convert::COMPONENT_PODS)
                .fields(&format!("spec.nodeName={node}"));
            let mirrors = call(Api::<Pod>::namespaced(client.clone(), "kube-system").list(&on_node)).await?;
            if let Some(component) = first_lagging(&wanted, &mirrors.items) {
                return Ok(Report::Waiting(format!("{component} is not ready on its new settings")));
            }
        }
        let renewed = lease.and_then(|lease| lease.spec?.renew_time);
        if seen.is_empty() || (renewed.is_some() && seen.last() != Some(&renewed)) {
            seen.push(renewed);
        }
        // Two renewals have a whole period between them, in which an API server that starts and crashes would show.
        let renewals = if control_plane.is_some() { 2 } else { 1 };
        self.0 = seen;
        Ok(if self.0.len() > renewals {
            Report::Done("the kubelet has renewed its Lease".into())
        } else {
            Report::Waiting("the kubelet has not renewed its Lease".into())
        })
    }
}

/// The old pod stays Ready until the kubelet has fetched the new one, so only the annotations tell them apart.
fn first_lagging(wanted: &BTreeMap<String, BTreeMap<String, String>>, mirrors: &[Pod]) -> Option<Component> {
    Component::STATIC_PODS.into_iter().find(|component| {
        let name = component.to_string();
        let Some(annotations) = wanted.get(&name) else { return false };
        !mirrors.iter().any(|pod| {
            pod.labels().get("k8s-app") == Some(&name)
                && convert::is_ready(pod)
                && annotations.iter().all(|(key, value)| pod.annotations().get(key) == Some(value))
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_static_pod_counts_only_when_it_is_ready_with_the_annotations_that_talos_rendered() {
        let wanted = from_value(json!({"kube-scheduler": {"talos.dev/config-version": "2"}})).unwrap();
        let lags = |(version, ready): (&str, &str)| {
            let metadata = json!({"labels": {"k8s-app": "kube-scheduler"}, "annotations": {"talos.dev/config-version": version}});
            let pod =
                json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
            first_lagging(&wanted, &[from_value(pod).unwrap()]).is_some()
        };
        assert_eq!([("1", "True"), ("2", "False"), ("2", "True")].map(lags), [true, true, false]);
        assert_eq!(first_lagging(&wanted, &[]), Some(Component::Scheduler));
    }
}
