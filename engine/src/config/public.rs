//! Decides which values may be written into a plain file, or shown in a review. Whatever is not allowed here is
//! taken for a secret.

use std::collections::BTreeSet;

use super::{
    Change, ChangeKind, Config,
    address::Address,
    diff::{Difference, for_each_difference},
    document::Document,
    node::Node,
    path::{Path, looks_random},
    printable::shown_value,
    read,
    scalar::Value,
    schema::Schema,
};

const MAX_VALUE_CHARS: usize = 250;

/// Places that hold names, addresses and numbers.
const PLAIN: &[&str] = &[
    "cluster.apiServer.certSANs",
    "cluster.etcd.advertisedSubnets",
    "cluster.etcd.listenSubnets",
    "cluster.network.podSubnets",
    "cluster.network.serviceSubnets",
    "machine.certSANs",
    "machine.features",
    "machine.install.diskSelector",
    "machine.kernel.modules.name",
    "machine.kubelet.clusterDNS",
    "machine.kubelet.extraMounts",
    "machine.kubelet.nodeIP",
    "machine.network",
    "machine.nodeLabels",
    "machine.nodeTaints",
    "machine.registries.mirrors",
    "machine.sysctls",
    "machine.sysfs",
    "machine.time",
    "BondConfig",
    "BridgeConfig",
    "DHCPv*",
    "KernelModuleConfig.name",
    "KubeNodeConfig.labels",
    "KubeNodeConfig.taints",
    "LinkConfig",
    "NetworkRuleConfig",
    "RegistryMirrorConfig",
    "ResolverConfig",
    "StaticHostConfig",
    "SysctlConfig",
    "SysfsConfig",
    "TimeSyncConfig",
    "VLANConfig",
];

/// Places that can hold anything, so that only switches and amounts count as plain.
const PLAIN_IF_AMOUNT: &[&str] = &[
    "cluster.apiServer.extraArgs",
    "cluster.controllerManager.extraArgs",
    "cluster.etcd.extraArgs",
    "cluster.proxy.extraArgs",
    "cluster.scheduler.extraArgs",
    "machine.kubelet.extraArgs",
    "machine.kubelet.extraConfig",
    "KubeletConfig",
];

/// A text under a key with one of these in its name is never shown, wherever it comes from.
const SECRET_WORDS: [&str; 7] = ["key", "token", "secret", "password", "passphrase", "auth", "credential"];

/// The keys and values in files that are plain text in Git. Whoever reads a review can read those files too.
#[derive(Clone, Default)]
pub struct PublicValues(BTreeSet<Value>);

impl PublicValues {
    pub fn add(&mut self, file: &[u8]) {
        for (_, body) in read::documents(file).unwrap_or_default() {
            self.collect(
                &Document::new(body.clone())
                    .map_or_else(|_| Value::of(&body, &super::schema::FREE), |document| document.canonical()),
            );
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn collect(&mut self, value: &Value) {
        match value {
            Value::List(items) => items.iter().for_each(|item| self.collect(item)),
            Value::Map(map) => {
                self.0.extend(map.keys().cloned().map(Value::Text));
                map.values().for_each(|inner| self.collect(inner));
            }
            scalar => _ = self.0.insert(scalar.clone()),
        }
    }

    /// The same for a part of a file, with the keys and names on the way to it.
    pub(super) fn allow_node(&self, address: &Address, node: &Node) -> bool {
        let mut value = Value::of(node, address.schema());
        if let (Value::Map(fields), true) = (&mut value, address.segments.is_empty()) {
            fields.retain(|field, _| !address.is_identified_by(field));
        }
        let path = address.path();
        !path.to_string().contains("<hidden>") && self.allow(&path, address.schema(), &value)
    }

    /// Whether all of `value` is in a public file, or is known to hold no secret.
    pub(super) fn allow<'a>(&self, path: &Path<'a>, schema: &Schema, value: &'a Value) -> bool {
        match value {
            Value::List(items) => items.iter().all(|item| self.allow(path, schema.item(), item)),
            Value::Map(map) => map.iter().all(|(key, inner)| {
                let is_known = schema.field(key).is_some() || self.0.contains(&Value::Text(key.clone()));
                (is_known || is_a_name(key)) && self.allow(&path.key(key), schema.child(key), inner)
            }),
            Value::Null | Value::Bool(_) => true,
            _ if shown_value(path, schema, value).is_some() => true,
            _ if is_named_like_a_secret(path) => false,
            _ if self.0.contains(value) => true,
            Value::Number(text) | Value::Text(text) => {
                (path.is_within(PLAIN) && is_a_name(text))
                    || (path.is_within(PLAIN_IF_AMOUNT) && is_an_amount(text))
            }
            Value::Binary(_) => false,
        }
    }
}

fn is_named_like_a_secret(path: &Path) -> bool {
    let last = path.parts().last().map(|key| key.to_ascii_lowercase()).unwrap_or_default();
    SECRET_WORDS.iter().any(|word| last.contains(word))
}

/// A name, an address, a path, or a URL without a login or a query.
fn is_a_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:*[] ".contains(c))
        && !text.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
}

/// Such as `true`, `250`, `512Mi` or `10%`.
fn is_an_amount(text: &str) -> bool {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let units = ["", "%", "m", "s", "h", "ms", "Ki", "Mi", "Gi"];
    matches!(text, "true" | "false") || (text.len() <= 12 && units.contains(&unit))
}

impl Config {
    /// Like [`Config::diff`], but it shows more values, and of a list only the items that come and go.
    pub fn diff_for_review(&self, to: &Config, public: &PublicValues) -> Vec<Change> {
        let mut changes = Vec::new();
        for_each_difference(self, to, &mut |Difference { path, schema, from, to }| {
            let (mut from, mut to) = (from.cloned(), to.cloned());
            if let (Some(Value::List(old)), Some(Value::List(new))) = (&from, &to) {
                let (gone, come) = (without(old, new), without(new, old));
                // If only the order differs, the whole list is the change.
                if gone.is_some() || come.is_some() {
                    (from, to) = (gone, come);
                }
            }
            let kind = match (&from, &to) {
                (None, Some(_)) => ChangeKind::Added,
                (Some(_), None) => ChangeKind::Removed,
                _ => ChangeKind::Changed,
            };
            let shown = |value: &Option<Value>| {
                let value = value.as_ref().filter(|value| public.allow(&path, schema, value))?;
                Some(shown_value(&path, schema, value).unwrap_or_else(|| one_line(value)))
            };
            changes.push(Change { path: path.to_string(), kind, from: shown(&from), to: shown(&to) });
        });
        changes
    }
}

/// The items of `list` that `other` lacks, if there are any.
fn without(list: &[Value], other: &[Value]) -> Option<Value> {
    let mut rest = list.to_vec();
    for item in other {
        rest.iter().position(|own| own == item).map(|position| rest.remove(position));
    }
    (!rest.is_empty()).then_some(Value::List(rest))
}

fn one_line(value: &Value) -> String {
    let text = value
        .text()
        .filter(|text| !text.contains(char::is_control))
        .map_or_else(|| value.to_string(), Into::into);
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
