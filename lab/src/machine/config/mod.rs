//! A machine config, and what the lab reads from it.

mod boot;
mod compare;
mod generate;
mod manifests;
mod pod_inputs;
mod schema;
mod validate;

use std::{collections::BTreeMap, net::Ipv4Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use semver::Version;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub(crate) use self::{
    boot::Keys,
    generate::ClusterIdentity,
    manifests::{CORE_DNS, KUBE_PROXY, Manifests},
    pod_inputs::Inputs,
};
use super::{component::Component, release::Release};

pub(crate) const CLUSTER_NAME: &str = "lab";
pub(crate) const SYSTEM_DISK: &str = "/dev/sda";
/// Every machine's one network card.
const LINK: &str = "eth0";

pub(crate) fn random_word(length: usize) -> String {
    std::iter::repeat_with(|| fastrand::digit(36)).take(length).collect()
}

pub(crate) struct Config {
    /// As it was submitted.
    pub text: String,
    /// The v1alpha1 document.
    main: Value,
    others: Vec<Value>,
}

/// `machine.ca` and `machine.acceptedCAs`, as PEM.
#[derive(Default, PartialEq)]
pub(crate) struct Authorities {
    pub certificate: String,
    /// Empty on a worker.
    pub key: String,
    accepted: Vec<String>,
}

impl Authorities {
    pub fn trusted(&self) -> impl Iterator<Item = &str> {
        self.accepted.iter().chain([&self.certificate]).map(String::as_str)
    }
}

type Strings = Option<BTreeMap<String, Option<String>>>;

/// A second reading of the maps in which `1.10` is text and not a number.
#[derive(Deserialize)]
struct Spelled {
    machine: Option<SpelledMachine>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpelledMachine {
    env: Strings,
    node_labels: Strings,
    sysctls: Strings,
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! { strict_booleans: true, legacy_octal_numbers: true };
    let documents =
        serde_saphyr::from_multiple_with_options::<Option<T>>(text.trim_start_matches('\u{feff}'), options);
    Ok(documents.map_err(|error| format!("decode error: yaml: {error}"))?.into_iter().flatten().collect())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn word(value: &Value) -> Option<&str> {
    value.as_str().filter(|word| !word.is_empty())
}

/// A scalar as a string field would hold it.
pub(super) fn spelling(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|error| format!("decode error: yaml: {error}"))?;
        let documents = decode::<serde_json::Map<String, Value>>(text)?.into_iter().map(Value::Object);
        let (others, mut mains): (Vec<_>, Vec<_>) =
            documents.partition(|document| document.get("kind").is_some());
        let mut main = mains.pop().ok_or(
            "the applied machine configuration doesn't contain v1alpha1 config, did you mean to patch the machine \
             config instead?",
        )?;
        if !mains.is_empty() {
            return Err("duplicate v1alpha1.Config".into());
        }
        if let Some(machine) = decode::<Spelled>(text)?.into_iter().find_map(|document| document.machine) {
            for (key, map) in
                [("env", machine.env), ("nodeLabels", machine.node_labels), ("sysctls", machine.sysctls)]
            {
                if let Some(place) = main.pointer_mut(&format!("/machine/{key}")) {
                    *place = json!(map);
                }
            }
        }
        Ok(Self { text: text.into(), main, others })
    }

    fn documents(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.others.iter().filter(move |document| document["kind"] == kind)
    }

    /// Null if there is none.
    fn document(&self, kind: &str) -> &Value {
        self.documents(kind).next().unwrap_or(&Value::Null)
    }

    fn machine(&self) -> &Value {
        &self.main["machine"]
    }

    pub fn token(&self) -> String {
        spelling(&self.machine()["token"])
    }

    pub fn authorities(&self) -> Authorities {
        let pem = |value: &Value| {
            let bytes = BASE64_STANDARD.decode(spelling(value).replace(['\r', '\n'], "")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let (own, accepted) = (&self.machine()["ca"], list(&self.machine()["acceptedCAs"]));
        Authorities {
            certificate: pem(&own["crt"]),
            key: pem(&own["key"]),
            accepted: accepted.iter().map(|authority| pem(&authority["crt"])).collect(),
        }
    }

    /// Those that a machine joins a cluster with.
    pub fn shares_secrets_with(&self, other: &Config) -> bool {
        ["/machine/token", "/cluster/token", "/cluster/ca/crt"]
            .iter()
            .all(|secret| self.main.pointer(secret) == other.main.pointer(secret))
    }

    fn full_hostname(&self) -> Option<&str> {
        word(&self.document("HostnameConfig")["hostname"]).or(word(&self.machine()["network"]["hostname"]))
    }

    /// Without its domain, as the Node is named.
    pub fn hostname(&self) -> Option<String> {
        Some(self.full_hostname()?.split('.').next()?.to_lowercase())
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let maps = [&self.machine()["nodeLabels"], &self.document("KubeNodeConfig")["labels"]];
        maps.into_iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, value)| (key.clone(), spelling(value)))
            .collect()
    }

    pub fn install_image(&self) -> Option<&str> {
        word(&self.document("UnattendedInstallConfig")["installer"]["image"])
            .or(word(&self.machine()["install"]["image"]))
    }

    /// The contents that `machine.files` gives a path.
    pub fn file(&self, path: &str) -> Option<String> {
        let entries = list(&self.machine()["files"]).iter().filter(|file| file["path"] == path);
        entries.fold(None, |earlier, file| {
            Some(earlier.filter(|_| file["op"] == "append").unwrap_or_default() + &spelling(&file["content"]))
        })
    }

    pub fn file_paths(&self) -> Vec<String> {
        list(&self.machine()["files"]).iter().map(|file| spelling(&file["path"])).collect()
    }

    pub fn skips_node_registration(&self) -> bool {
        [&self.machine()["kubelet"], self.document("KubeNodeConfig")]
            .iter()
            .any(|place| place["skipNodeRegistration"] == true)
    }

    pub fn configures_extension_service(&self, name: &str) -> bool {
        self.documents("ExtensionServiceConfig").any(|document| document["name"] == name)
    }

    pub fn etcd(&self) -> &Value {
        &self.main["cluster"]["etcd"]
    }

    fn sysctl_is_on(&self, name: &str) -> bool {
        [&self.machine()["sysctls"], &self.document("SysctlConfig")["params"]]
            .iter()
            .any(|map| spelling(&map[name]) == "1")
    }

    pub fn breaks_kubelet(&self) -> bool {
        self.sysctl_is_on("lab.not-ready")
    }

    pub fn stalls_boot(&self) -> bool {
        self.sysctl_is_on("lab.stuck-booting")
    }

    /// The kubelet runs but cannot reach the API server, which goes on calling its Node Ready for a while.
    pub fn mutes_kubelet(&self) -> bool {
        self.sysctl_is_on("lab.mute-kubelet")
    }

    /// Whether it takes the machine off the network, on which DHCP may or may not hand out its address.
    pub fn isolates(&self, address: Ipv4Addr, has_dhcp: bool) -> bool {
        let interfaces = list(&self.machine()["network"]["interfaces"]);
        let is_own = |entry: &Value| {
            spelling(entry.get("address").unwrap_or(entry)).split('/').next() == Some(&address.to_string())
        };
        let is_static =
            interfaces.iter().chain(&self.others).flat_map(|link| list(&link["addresses"])).any(is_own);
        // A card with addresses of its own no longer asks for one, unless it is told to.
        let mut cards = interfaces
            .iter()
            .filter(|link| link["interface"] == LINK)
            .chain(self.documents("LinkConfig").filter(|link| link["name"] == LINK));
        let stops_dhcp = cards.any(|link| !list(&link["addresses"]).is_empty() && link["dhcp"] != true)
            && self.documents("DHCPv4Config").next().is_none();
        self.sysctl_is_on("lab.cut-off") || !(is_static || (has_dhcp && !stops_dhcp))
    }

    /// The document that owns the component, or else its section of v1alpha1.
    pub fn settings(&self, component: Component) -> &Value {
        let [top, section] = component.section();
        self.documents(component.kind()).next().unwrap_or(&self.main[top][section])
    }

    /// One that is not set follows the running Talos.
    pub fn image(&self, component: Component, talos: &Version) -> String {
        let default = || component.official_image(Release::nearest(talos).default_kubernetes);
        word(&self.settings(component)["image"]).map_or_else(default, Into::into)
    }
}
