//! Machine configs shaped like those of `talosctl gen config`, with made-up secrets but for the Talos CA.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{CLUSTER_NAME, Config, LINK, SYSTEM_DISK, compare::yaml, random_word};
use crate::{
    Error, Scenario,
    machine::{component::Component, flags},
    pki::{self, Authority},
    scenario::NodePlan,
};

const AUTHORITIES: [&str; 4] = ["os", "k8s", "aggregator", "etcd"];
const KEYS: [&str; 3] = ["cluster-secret", "secretbox", "service-account"];
const TOKENS: [&str; 2] = ["fakemt", "fakect"];

pub(crate) struct ClusterIdentity {
    pub id: String,
    /// Is in every secret, and in nothing else.
    pub marker: String,
    talos: Authority,
}

impl ClusterIdentity {
    pub fn random() -> Result<Self, Error> {
        let id: [u8; 32] = std::array::from_fn(|_| fastrand::u8(..));
        let talos = Authority::new("talos", &rcgen::PKCS_ED25519)?;
        Ok(Self { id: base64::prelude::BASE64_URL_SAFE.encode(id), marker: random_word(16), talos })
    }

    fn secret(&self, name: &str) -> String {
        BASE64_STANDARD.encode(match name {
            // Readers of PEM skip what follows the block.
            "os" => format!("{}{}\n", pki::talos_key_pem(self.talos.key()), self.marker),
            _ => format!("fake-{name}-key-{}", self.marker),
        })
    }

    fn token(&self, id: &str) -> String {
        format!("{id}.{}", self.marker)
    }

    /// The marker, and every secret as a config spells it.
    pub fn secret_values(&self) -> Vec<String> {
        let keys = AUTHORITIES.iter().chain(&KEYS).map(|name| self.secret(name));
        keys.chain(TOKENS.map(|id| self.token(id))).chain([self.marker.clone()]).collect()
    }

    /// Workers get no keys.
    fn authority(&self, name: &str, with_key: bool) -> Value {
        let key = if with_key { self.secret(name) } else { String::new() };
        let certificate =
            if name == "os" { self.talos.pem() } else { format!("certificate-{name}-{}", self.id) };
        json!({"crt": BASE64_STANDARD.encode(certificate), "key": key})
    }
}

impl Config {
    pub fn generate(plan: &NodePlan, cluster: &ClusterIdentity, scenario: &Scenario) -> Result<Self, Error> {
        let mut documents = documents(plan, cluster);
        if !scenario.unpinned {
            pin_images(&mut documents, plan, scenario);
        }
        if let Some(access) = scenario.talos_api_access.as_ref().filter(|_| plan.control_plane) {
            documents[0]["machine"]["features"]["kubernetesTalosAPIAccess"] = json!({"enabled": true, "allowedRoles": access.roles, "allowedKubernetesNamespaces": access.namespaces});
        }
        let is_patched = |document: &&mut Value| {
            ["kind", "name"].iter().all(|key| document.get(key) == plan.patch.get(*key))
        };
        match documents.iter_mut().find(is_patched).and_then(Value::as_object_mut) {
            Some(document) => merge(document, &plan.patch),
            None => documents.push(plan.patch.clone().into()),
        }
        let text = documents.iter().map(yaml).collect::<Vec<_>>().join("---\n");
        let config =
            Self::parse(text.as_bytes()).and_then(|config| config.validate(&plan.talos).map(|()| config));
        let config = config.and_then(|config| flags::check_first_config(&config, plan).map(|()| config));
        config.map_err(|why| Error::invalid(format!("nodes.{}.patch: {why}", plan.name)))
    }
}

fn documents(plan: &NodePlan, cluster: &ClusterIdentity) -> Vec<Value> {
    let mut main = json!({
        "version": "v1alpha1",
        "debug": false,
        "persist": true,
        "machine": {
            "type": if plan.control_plane { "controlplane" } else { "worker" },
            "token": cluster.token("fakemt"),
            "ca": cluster.authority("os", plan.control_plane),
            "certSANs": [],
            "kubelet": {
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
            },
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
            "token": cluster.token("fakect"),
            "ca": cluster.authority("k8s", plan.control_plane),
            "discovery": {"enabled": true, "registries": {"kubernetes": {"disabled": true}, "service": {}}},
        },
    });
    if plan.control_plane {
        let section = &mut main["cluster"];
        section["secretboxEncryptionSecret"] = cluster.secret("secretbox").into();
        section["aggregatorCA"] = cluster.authority("aggregator", true);
        section["serviceAccount"] = json!({"key": cluster.secret("service-account")});
        section["etcd"] = json!({"ca": cluster.authority("etcd", true)});
    }
    if !plan.labels.is_empty() {
        main["machine"]["nodeLabels"] = json!(plan.labels);
    }

    let mut others = Vec::new();
    if plan.static_network {
        main["machine"]["network"] =
            json!({"interfaces": [{"interface": LINK, "addresses": [format!("{}/8", plan.address)]}]});
    }
    // Without a name of its own, a machine gets the lab's name for it as if by DHCP.
    match (plan.talos.minor >= 12, plan.static_network) {
        (true, true) => {
            others.push(json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "hostname": plan.name}))
        }
        (true, false) => {
            others.push(json!({"apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "stable"}))
        }
        (false, true) => main["machine"]["network"]["hostname"] = json!(plan.name),
        (false, false) => main["machine"]["features"]["stableHostname"] = true.into(),
    }
    let image = format!("{}:v{}", plan.installer, plan.talos);
    if plan.talos.minor >= 14 {
        for (name, kind) in [("node", "Node"), ("rbac", "RBAC")].into_iter().filter(|_| plan.control_plane) {
            others.push(
                json!({"apiVersion": "v1alpha1", "kind": "KubeAuthorizerConfig", "name": name, "type": kind}),
            );
        }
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

/// A machine that starts on 1.14 has a document for each component instead of a section.
fn pin_images(documents: &mut Vec<Value>, plan: &NodePlan, scenario: &Scenario) {
    for component in
        Component::ALL.into_iter().filter(|component| plan.control_plane || *component == Component::Kubelet)
    {
        let ([top, section], image) = (component.section(), component.official_image(&scenario.kubernetes));
        if plan.talos.minor < 14 {
            documents[0][top][section]["image"] = image.into();
        } else {
            documents[0][top].as_object_mut().and_then(|sections| sections.remove(section));
            documents.push(json!({"apiVersion": "v1alpha1", "kind": component.kind(), "image": image}));
        }
    }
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
