//! Decides whether a change of a guarded field is harmless after all, and says why a field is guarded.
//!
//! A guard compares what the node ends up with, not where the config says it. Moving a setting from v1alpha1 to
//! its own document therefore needs no `allow`.

use std::collections::BTreeMap;

use base64::prelude::*;

use super::{
    Config,
    effects::{Class, Exception, UNCLASSIFIED, class_of},
    field::Field,
    node::Node,
    path::Path,
    scalar::Value,
    schema::{Form, ScalarType},
};
use crate::model::{Minor, Version, version_of};

/// Why a change needs a person's `allow`. `change` is written as `allow` takes it.
pub fn guard_reason(change: &str) -> &'static str {
    if change.contains('=') {
        return "Another node has the same hostname or address.";
    }
    let path = if change == "hostname" { "machine.network.hostname" } else { change };
    // This drops the names of documents and list items, as in `VolumeConfig/STATE` and `interfaces[eth0]`.
    let parts = Vec::from_iter(path.split('.').filter_map(|part| part.split(['/', '[']).next()));
    let class = class_of(&parts, |class| class.guard.is_some()).unwrap_or(&UNCLASSIFIED);
    class.guard.as_deref().unwrap_or_default()
}

/// Whether the change at `path`, which is of this class, needs a person's `allow`.
pub(super) fn is_guarded(
    class: &Class,
    path: &Path,
    live: &Config,
    wanted: &Config,
    talos: &Version,
) -> bool {
    let Some(exception) = class.unless else { return class.guard.is_some() };
    let is_harmless = match exception {
        Exception::SameValue => values(live, &class.fields) == values(wanted, &class.fields),
        Exception::SameHostname => keeps_hostname(live, wanted),
        Exception::StaticHostname => wanted.identity().hostname.is_some(),
        Exception::SameIssuer => token_issuer(live) == token_issuer(wanted),
        Exception::SecretsStayReadable => secrets_stay_readable(live, wanted),
        Exception::VolumeStillOpens => volume_still_opens(path, live, wanted),
        Exception::EtcdReadsItsData => match (live.etcd_minor(talos), wanted.etcd_minor(talos)) {
            (Some((major, minor)), Some(new)) => {
                new == (major, minor) || new == (major, minor.saturating_add(1))
            }
            _ => false,
        },
        Exception::NoNewCni => cni(wanted) == "none" || cni(wanted) == cni(live),
        Exception::DocumentIsNew => live.document(path.document()).is_none(),
    };
    !is_harmless
}

impl Config {
    /// The minor version of etcd that a control plane runs with this config on `talos`, if it can be told.
    pub(crate) fn etcd_minor(&self, talos: &Version) -> Option<Minor> {
        match (self.first_text(&["cluster.etcd.image"]), talos.minor()) {
            (Some(image), _) => version_of(image).map(|version| version.minor()),
            (None, (1, ..=10)) => Some((3, 5)),
            (None, (1, 11..=13)) => Some((3, 6)),
            (None, (1, 14)) => Some((3, 7)),
            (None, _) => None,
        }
    }
}

/// The distinct values in all of `fields`, in order.
fn values(config: &Config, fields: &[String]) -> Vec<Value> {
    let mut values = Vec::new();
    fields.iter().flat_map(|field| config.find(field)).for_each(|field| collect_values(&field, &mut values));
    values
}

fn collect_values(field: &Field, values: &mut Vec<Value>) {
    match field.node {
        Node::List(_) => field.items().iter().for_each(|item| collect_values(item, values)),
        Node::Map(_) => field.entries().for_each(|(_, inner)| collect_values(&inner, values)),
        Node::Scalar(_) => {
            let value = match (field.value(), &field.schema.form) {
                // v1alpha1 holds certificates and keys in base64, and the newer documents hold the PEM text.
                (Value::Text(text), Form::Scalar(ScalarType::Base64)) => {
                    let pem = BASE64_STANDARD.decode(&text).ok().and_then(|pem| String::from_utf8(pem).ok());
                    pem.map_or(Value::Binary(text), |pem| Value::Text(pem.trim().to_owned()))
                }
                (Value::Text(text), _) => Value::Text(text.trim().to_owned()),
                (other, _) => other,
            };
            if !values.contains(&value) {
                values.push(value);
            }
        }
    }
}

/// A new static hostname passes here. The plan of a sync compares it with the name of the node's Node, which no
/// config reveals, and guards it as `hostname`. That comparison ignores the domain.
fn keeps_hostname(live: &Config, wanted: &Config) -> bool {
    let (old, new) = (live.identity().hostname, wanted.identity().hostname);
    if old.is_none() && new.is_none() {
        return automatic_hostname(live) == automatic_hostname(wanted);
    }
    let uses_domain =
        wanted.has("machine.kubelet.registerWithFQDN") || wanted.has("KubeNodeConfig.registerWithFQDN");
    old == new || !uses_domain
}

fn automatic_hostname(config: &Config) -> Option<&str> {
    if config.has("machine.features.stableHostname") {
        return Some("stable");
    }
    config.first_text(&["HostnameConfig.auto"])
}

fn token_issuer(config: &Config) -> Option<&str> {
    config.first_text(&[
        "KubeServiceAccountConfig.issuer.issuerURL",
        "KubeClusterConfig.endpoint",
        "cluster.controlPlane.endpoint",
    ])
}

fn cni(config: &Config) -> &str {
    if config.has("KubeFlannelCNIConfig") {
        return "flannel";
    }
    let default = if config.has("KubeNetworkConfig") { "none" } else { "flannel" };
    config.first_text(&["cluster.network.cni.name"]).unwrap_or(default)
}

/// Talos opens a volume with any key that is still in its slot, and then brings the other slots up to date.
fn volume_still_opens(path: &Path, live: &Config, wanted: &Config) -> bool {
    let (Some(Value::Map(mut old)), Some(Value::Map(mut new))) =
        (encryption(live, path), encryption(wanted, path))
    else {
        return false;
    };
    let keeps_a_key = match (old.remove("keys"), new.remove("keys")) {
        (Some(old), Some(new)) => old.items().iter().any(|key| new.items().contains(key)),
        _ => false,
    };
    // These two apply when a volume is opened. The other settings were fixed when it was formatted.
    for setting in ["allowDiscards", "options"] {
        old.remove(setting);
        new.remove(setting);
    }
    keeps_a_key && old == new
}

/// The encryption settings of the volume that `path` is about. A system volume can have them in two places.
fn encryption(config: &Config, path: &Path) -> Option<Value> {
    let (kind, name) = match path.parts()[..] {
        ["machine", _, volume, ..] => ("VolumeConfig", volume.to_uppercase()),
        _ => (path.document().kind.as_str(), path.document().name.clone()),
    };
    let mut found = config.find(&format!("{kind}.encryption"));
    found.retain(|field| field.path.document().name == name);
    if kind == "VolumeConfig" {
        found.extend(config.find(&format!("machine.systemDiskEncryption.{}", name.to_lowercase())));
    }
    found.first().map(Field::value)
}

/// The API server writes with the first key and reads with any. While a sync is under way, the API servers with
/// the old config and those with the new one must each be able to read what the others write.
fn secrets_stay_readable(live: &Config, wanted: &Config) -> bool {
    let (old, new) = (encryption_keys(live), encryption_keys(wanted));
    old.len() == new.len()
        && old.iter().zip(&new).all(|((old_resources, old), (new_resources, new))| {
            old_resources == new_resources
                && old.first() == new.first()
                && old.iter().all(|key| new.contains(key))
        })
}

/// A provider's name and one of its keys, or all its settings if it lists no keys.
type EncryptionKey = (String, Value);

/// Each list of resources in the API server's EncryptionConfiguration, with its keys in order.
fn encryption_keys(config: &Config) -> Vec<(Option<Value>, Vec<EncryptionKey>)> {
    if !config.has("KubeEtcdEncryptionConfig") {
        return vec![(Some(Value::List(vec![Value::Text("secrets".into())])), v1alpha1_keys(config))];
    }
    let keys_of = |group: &Value| {
        let mut keys = Vec::new();
        for provider in group.get("providers").map_or(&[][..], Value::items) {
            let Value::Map(provider) = provider else { continue };
            for (name, settings) in provider {
                let own = settings.get("keys").map_or(std::slice::from_ref(settings), Value::items);
                keys.extend(own.iter().map(|key| (name.clone(), key.clone())));
            }
        }
        keys
    };
    let groups = config.find("KubeEtcdEncryptionConfig.config.resources");
    let groups = groups.iter().flat_map(Field::items).map(|group| group.value());
    groups.map(|group| (group.get("resources").cloned(), keys_of(&group))).collect()
}

/// The keys that Talos makes of the two v1alpha1 fields, under the names that it gives them.
fn v1alpha1_keys(config: &Config) -> Vec<EncryptionKey> {
    let mut keys = Vec::new();
    for (provider, name) in [("secretbox", "key2"), ("aescbc", "key1")] {
        if let Some(secret) = config.first_text(&[&format!("cluster.{provider}EncryptionSecret")]) {
            let key = [("name", name), ("secret", secret)]
                .map(|(key, text)| (key.into(), Value::Text(text.into())));
            keys.push((provider.to_owned(), Value::Map(key.into())));
        }
    }
    keys.push(("identity".to_owned(), Value::Map(BTreeMap::new())));
    keys
}
