//! The bootstrap manifests that a control plane renders from its config.

use std::collections::BTreeMap;

use semver::Version;
use serde_json::{Value, json};

use super::{Config, decode, list, spelling, word};
use crate::machine::{
    component::{Component, extra_arguments},
    release::Release,
    static_pods::NAMESPACE,
};

/// Objects by the id of their manifest, which gives the order to create them in.
pub(crate) type Manifests = BTreeMap<String, Vec<Value>>;

pub(crate) const KUBE_PROXY: &str = "10-kube-proxy";
pub(crate) const CORE_DNS: &str = "11-core-dns";

fn is_enabled(settings: &Value) -> bool {
    settings["disabled"] != true && settings["enabled"] != false
}

impl Config {
    pub fn manifests(&self, talos: &Version) -> Manifests {
        let mut manifests = Manifests::new();
        let proxy = self.settings(Component::Proxy);
        if is_enabled(proxy) {
            manifests.insert(KUBE_PROXY.into(), kube_proxy(&self.image(Component::Proxy, talos), proxy));
        }
        let dns = self.documents("KubeCoreDNSConfig").next().unwrap_or(&self.main["cluster"]["coreDNS"]);
        if is_enabled(dns) {
            let default = format!("registry.k8s.io/coredns/coredns:v{}", Release::nearest(talos).core_dns);
            manifests.insert(CORE_DNS.into(), core_dns(word(&dns["image"]).unwrap_or(&default)));
        }
        let fields = list(&self.main["cluster"]["inlineManifests"]).iter().map(|entry| (entry, "contents"));
        for (entry, key) in
            fields.chain(self.documents("KubeInlineManifestConfig").map(|entry| (entry, "manifest")))
        {
            // Talos accepts a config whose manifest is no YAML, and renders nothing for it.
            let objects = decode::<Value>(&spelling(&entry[key])).unwrap_or_default();
            manifests.insert(
                format!("99-{}", spelling(&entry["name"])),
                objects.into_iter().filter(Value::is_object).collect(),
            );
        }
        manifests
    }
}

fn service_account(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": NAMESPACE}})
}

fn workload(kind: &str, name: &str, labels: &Value, pod: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

fn kube_proxy(image: &str, settings: &Value) -> Vec<Value> {
    let mut command = vec!["/usr/local/bin/kube-proxy".to_owned()];
    command.extend(extra_arguments(settings));
    let pod = json!({
        "hostNetwork": true,
        "serviceAccountName": "kube-proxy",
        "tolerations": [{"effect": "NoSchedule", "operator": "Exists"}, {"effect": "NoExecute", "operator": "Exists"}],
        "containers": [{"name": "kube-proxy", "image": image, "command": command}],
    });
    let labels = json!({"k8s-app": "kube-proxy", "tier": "node"});
    vec![service_account("kube-proxy"), workload("DaemonSet", "kube-proxy", &labels, pod)]
}

fn core_dns(image: &str) -> Vec<Value> {
    let role = "node-role.kubernetes.io/control-plane";
    let pod = json!({
        // Talos lets it run anywhere. Here, what a worker holds stays up to the scenario and not to chance.
        "nodeSelector": {role: ""},
        "serviceAccountName": "coredns",
        "tolerations": [{"key": role, "effect": "NoSchedule", "operator": "Exists"}],
        "containers": [{"name": "coredns", "image": image, "args": ["-conf", "/etc/coredns/Corefile"]}],
    });
    let mut deployment = workload("Deployment", "coredns", &json!({"k8s-app": "kube-dns"}), pod);
    deployment["spec"]["replicas"] = 2.into();
    deployment["spec"]["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}});
    vec![service_account("coredns"), deployment]
}
