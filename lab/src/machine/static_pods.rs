//! The control plane's static pods, as a kubelet mirrors them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Machine,
    component::{Component, extra_arguments},
    instances::{Health, Instance},
};

pub(crate) const MIRROR: &str = "kubernetes.io/config.mirror";
pub(crate) const NAMESPACE: &str = "kube-system";

impl Machine {
    /// Whole Pod objects, with their status.
    pub fn static_pods(&self) -> Vec<Value> {
        let pod = |component| Some(self.static_pod(component, self.boot.instances.get(&component)?));
        Component::STATIC_PODS.into_iter().filter_map(pod).collect()
    }

    fn static_pod(&self, component: Component, instance: &Instance) -> Value {
        let (name, Instance { image, settings, config_version, health }) = (component.name(), instance);
        let hash = hex::encode(
            &Sha256::digest(format!("{} {image} {settings} {config_version}", self.node_id))[..16],
        );
        let mut command = vec![format!("/usr/local/bin/{name}")];
        command.extend(extra_arguments(settings));
        let (phase, state) = match health {
            Health::Starting => ("Pending", json!({"waiting": {"reason": "ContainerCreating"}})),
            Health::Up => ("Running", json!({"running": {}})),
            Health::Failing => ("Running", json!({"waiting": {"reason": "CrashLoopBackOff"}})),
        };
        let ready = *health == Health::Up;
        let conditions =
            [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)]
                .map(|(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }}));
        json!({
            "metadata": {
                "name": format!("{name}-{}", self.hostname),
                "namespace": NAMESPACE,
                "labels": {"k8s-app": name, "component": name, "tier": "control-plane"},
                "annotations": {
                    MIRROR: hash,
                    "kubernetes.io/config.hash": hash,
                    "kubernetes.io/config.source": "http",
                    "talos.dev/config-version": config_version.to_string(),
                },
            },
            "spec": {
                "nodeName": self.hostname,
                "hostNetwork": true,
                "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
                "containers": [{"name": name, "image": image, "command": command}],
            },
            "status": {
                "phase": phase,
                "hostIP": self.plan.address,
                "podIP": self.plan.address,
                "conditions": conditions,
                "containerStatuses": [
                    {"name": name, "image": image, "imageID": "", "ready": ready, "started": ready, "restartCount": 0, "state": state},
                ],
            },
        })
    }
}
