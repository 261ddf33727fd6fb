//! The control plane's static pods, as a kubelet mirrors them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Machine,
    component::{Component, extra_arguments},
    instances::{Health, Instance, Rendered},
};

pub(crate) const MIRROR: &str = "kubernetes.io/config.mirror";
pub(crate) const NAMESPACE: &str = "kube-system";

fn annotations(component: Component, rendered: &Rendered) -> Value {
    let mut annotations = json!({
        "talos.dev/config-version": rendered.config_version.to_string(),
        "talos.dev/secrets-version": rendered.secrets_version.to_string(),
    });
    if component == Component::ApiServer {
        annotations["talos.dev/config-file-version"] = rendered.config_file_version.to_string().into();
    }
    annotations
}

/// The Pod that Talos offers to the kubelet.
pub(super) fn definition(component: Component, rendered: &Rendered) -> Value {
    let name = component.name();
    let mut command = vec![format!("/usr/local/bin/{name}")];
    command.extend(extra_arguments(&rendered.settings));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": NAMESPACE,
            "labels": {"k8s-app": name, "component": name, "tier": "control-plane"},
            "annotations": annotations(component, rendered),
        },
        "spec": {"hostNetwork": true, "containers": [{"name": name, "image": rendered.image, "command": command}]},
    })
}

impl Machine {
    /// Whole Pod objects, with their status.
    pub fn static_pods(&self, instances: &BTreeMap<Component, Instance>) -> Vec<Value> {
        let pod = |component| Some(self.static_pod(component, instances.get(&component)?));
        Component::STATIC_PODS.into_iter().filter_map(pod).collect()
    }

    fn static_pod(&self, component: Component, Instance { rendered, health }: &Instance) -> Value {
        let (name, mut pod) = (component.name(), definition(component, rendered));
        let hash = hex::encode(&Sha256::digest(format!("{} {pod}", self.node_id))[..16]);
        let (phase, state) = match health {
            Health::Starting => ("Pending", json!({"waiting": {"reason": "ContainerCreating"}})),
            Health::Up | Health::AboutToCrash => ("Running", json!({"running": {}})),
            Health::Failing => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}})),
        };
        let ready = health.looks_ready();
        let conditions =
            [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)]
                .map(|(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }}));
        let container = json!({
            "name": name, "image": rendered.image, "imageID": "", "containerID": format!("containerd://{hash}"),
            "ready": ready, "started": ready, "restartCount": u8::from(*health == Health::Failing), "state": state,
        });
        pod["metadata"]["name"] = format!("{name}-{}", self.hostname).into();
        for (key, value) in
            [(MIRROR, &*hash), ("kubernetes.io/config.hash", &*hash), ("kubernetes.io/config.source", "http")]
        {
            pod["metadata"]["annotations"][key] = value.into();
        }
        pod["spec"]["nodeName"] = json!(self.hostname);
        pod["spec"]["tolerations"] = json!([{"operator": "Exists", "effect": "NoExecute"}]);
        pod["status"] = json!({
            "phase": phase,
            "hostIP": self.plan.address,
            "podIP": self.plan.address,
            "conditions": conditions,
            "containerStatuses": [container],
        });
        pod
    }
}
