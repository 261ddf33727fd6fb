//! Machine configs shaped like those of `talosctl gen config`, with made-up secrets.

use base64::{Engine, prelude::BASE64_STANDARD};
use semver::Version;
use serde_json::{Map, Value, json};

use crate::{Error, error::Context, scenario::NodePlan};

pub(crate) const CLUSTER_NAME: &str = "lab";
pub(crate) const SYSTEM_DISK: &str = "/dev/sda";

pub(crate) struct ClusterIdentity {
    pub id: String,
    /// Makes this lab's secrets differ from any other's.
    salt: String,
}

impl ClusterIdentity {
    pub fn random() -> Self {
        let id: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
        Self { id: base64::prelude::BASE64_URL_SAFE.encode(id), salt: random_word(16) }
    }

    fn secret(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("fake-{name}-{}", self.salt))
    }

    /// Workers get no keys.
    fn authority(&self, name: &str, with_key: bool) -> Value {
        let key = if with_key { self.secret(&format!("{name}-key")) } else { String::new() };
        json!({"crt": self.secret(&format!("{name}-crt")), "key": key})
    }
}

pub(crate) fn random_word(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}

pub(crate) struct Config {
    pub text: String,
    /// From the tag of the kubelet's image.
    pub kubelet: Version,
}

impl Config {
    pub fn generate(plan: &NodePlan, cluster: &ClusterIdentity, kubernetes: &Version) -> Result<Self, Error> {
        let mut documents = documents(plan, cluster, kubernetes);
        let is_patched = |document: &&mut Value| {
            ["kind", "name"].iter().all(|key| document.get(key) == plan.patch.get(*key))
        };
        match documents.iter_mut().find(is_patched).and_then(Value::as_object_mut) {
            Some(document) => merge(document, &plan.patch),
            None => documents.push(plan.patch.clone().into()),
        }
        let image =
            documents.iter().find_map(|document| document.pointer("/machine/kubelet/image")?.as_str());
        let kubelet = image.and_then(tagged_version).unwrap_or_else(|| kubernetes.clone());
        let texts: Result<Vec<_>, _> = documents.iter().map(serde_saphyr::to_string).collect();
        Ok(Self { text: texts.cannot("encode a machine config")?.join("---\n"), kubelet })
    }
}

fn tagged_version(image: &str) -> Option<Version> {
    let (_, tag) = image.split('@').next()?.rsplit_once(":v")?;
    Version::parse(tag.trim_end_matches("-fat").trim_end_matches("-slim")).ok()
}

fn documents(plan: &NodePlan, cluster: &ClusterIdentity, kubernetes: &Version) -> Vec<Value> {
    let mut main = json!({
        "version": "v1alpha1",
        "debug": false,
        "persist": true,
        "machine": {
            "type": if plan.control_plane { "controlplane" } else { "worker" },
            "token": format!("fakemt.{}", cluster.salt),
            "ca": cluster.authority("os", plan.control_plane),
            "certSANs": [],
            "kubelet": {
                "image": format!("ghcr.io/siderolabs/kubelet:v{kubernetes}"),
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
            },
            "network": {"interfaces": [{"interface": "eth0", "addresses": [format!("{}/8", plan.address)]}]},
            "features": {
                "diskQuotaSupport": true,
                "kubePrism": {"enabled": true, "port": 7445},
                "hostDNS": {"enabled": true, "forwardKubeDNSToHost": true},
            },
        },
        "cluster": {
            "id": cluster.id,
            "secret": cluster.secret("cluster-secret"),
            "controlPlane": {"endpoint": "https://127.0.1.1:6443"},
            "clusterName": CLUSTER_NAME,
            "network": {
                "dnsDomain": "cluster.local",
                "podSubnets": ["127.244.0.0/16"],
                "serviceSubnets": ["127.96.0.0/16"],
            },
            "token": format!("fakect.{}", cluster.salt),
            "ca": cluster.authority("k8s", plan.control_plane),
            "discovery": {"enabled": true, "registries": {"kubernetes": {"disabled": true}, "service": {}}},
        },
    });
    if plan.control_plane {
        let section = &mut main["cluster"];
        section["secretboxEncryptionSecret"] = cluster.secret("secretbox").into();
        section["aggregatorCA"] = cluster.authority("aggregator", true);
        section["serviceAccount"] = json!({"key": cluster.secret("service-account-key")});
        section["etcd"] = json!({"ca": cluster.authority("etcd", true)});
        for (key, program) in [
            ("apiServer", "apiserver"),
            ("controllerManager", "controller-manager"),
            ("proxy", "proxy"),
            ("scheduler", "scheduler"),
        ] {
            section[key] = json!({"image": format!("registry.k8s.io/kube-{program}:v{kubernetes}")});
        }
    }
    if !plan.labels.is_empty() {
        main["machine"]["nodeLabels"] = json!(plan.labels);
    }

    let mut others = Vec::new();
    if plan.talos.minor >= 12 {
        others.push(json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "hostname": plan.name}));
    } else {
        main["machine"]["network"]["hostname"] = json!(plan.name);
    }
    let image = format!("{}:v{}", plan.installer, plan.talos);
    if plan.talos.minor >= 14 {
        others.push(json!({
            "apiVersion": "v1alpha1",
            "kind": "UnattendedInstallConfig",
            "installer": {"image": image},
            "provisioning": {"diskSelector": {"match": format!("disk.dev_path == {SYSTEM_DISK:?}")}, "wipe": false},
        }));
    } else {
        main["machine"]["install"] = json!({"disk": SYSTEM_DISK, "image": image, "wipe": false});
    }
    std::iter::once(main).chain(others).collect()
}

/// Talos's general rules: maps merge, lists append, null changes nothing and `$patch: delete` removes.
fn merge(base: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, value) in patch {
        match (base.get_mut(key), value) {
            _ if value["$patch"] == "delete" => {
                base.remove(key);
            }
            (_, Value::Null) => {}
            (Some(Value::Object(base)), Value::Object(patch)) => merge(base, patch),
            (Some(Value::Array(base)), Value::Array(patch)) => base.extend(patch.iter().cloned()),
            _ => {
                base.insert(key.clone(), value.clone());
            }
        }
    }
}
