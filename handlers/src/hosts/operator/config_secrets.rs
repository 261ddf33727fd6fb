//! Machine configs as Secrets. Their labels say what they are for; their status and hash are outputs.

use base64::{Engine, prelude::BASE64_STANDARD};
use driftlog_engine::{
    config::{ConfigSource, ConfigSources, Slot, unpack},
    log::Warning,
    model::{Role, bounded_name, clip, sha256_hex},
    report::{Imported, Projection},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    cache::Objects,
    kinds::{CLUSTER_LABEL, Kind, MADE_BY, MADE_BY_LABEL, is_ours},
    writes::{Write, merge_patch},
};

const CLASS_LABEL: &str = "driftlog.dev/mc-class";
const NODE_LABEL: &str = "driftlog.dev/node";
const STATUS_LABEL: &str = "driftlog.dev/sync-status";
/// An annotation, because a SHA-256 is one character too long for a label.
const HASH_ANNOTATION: &str = "driftlog.dev/sync-hash";
const KEY: &str = "machineconfig";

fn configs(secrets: &Objects) -> impl Iterator<Item = &DynamicObject> {
    secrets.values().map(|secret| &**secret).filter(|secret| secret.labels().contains_key(CLASS_LABEL))
}

fn content(secret: &DynamicObject) -> Result<(Slot, ConfigSource), String> {
    let origin = format!("Secret {}", secret.name_any());
    let label = |key: &str| secret.labels().get(key).map(String::as_str);
    let slot = match (label(CLASS_LABEL), label(NODE_LABEL)) {
        (Some("controlplane"), None) => Slot::Class(Role::ControlPlane),
        (Some("worker"), None) => Slot::Class(Role::Worker),
        (Some("node"), Some(node)) => Slot::Node(clip(node)),
        _ => {
            return Err(format!(
                "{origin}: {CLASS_LABEL} must be controlplane, worker, or node with {NODE_LABEL}"
            ));
        }
    };
    let bytes = secret.data["data"][KEY].as_str().and_then(|value| BASE64_STANDARD.decode(value).ok());
    let bytes = bytes.ok_or_else(|| format!("{origin} has no key {KEY}"))?;
    Ok((slot, ConfigSource { origin, bytes }))
}

pub(super) fn unread(secrets: &Objects) -> impl Iterator<Item = Warning> {
    let looks_like_config = |secret: &DynamicObject| {
        secret.labels().contains_key(NODE_LABEL) || !secret.data["data"][KEY].is_null()
    };
    let unread = secrets
        .values()
        .filter(move |secret| looks_like_config(secret) && !secret.labels().contains_key(CLASS_LABEL));
    unread.map(|secret| Warning::SecretNotRead { secret: secret.name_any() })
}

/// Whether the data is still all that driftlog wrote. What a person has edited is theirs.
pub(super) fn is_as_imported(secret: &DynamicObject) -> bool {
    let wrote_data = |entry: &&ManagedFieldsEntry| {
        entry
            .fields_v1
            .as_ref()
            .is_none_or(|fields| ["f:data", "f:stringData"].iter().any(|part| fields.0.get(part).is_some()))
    };
    let mut writers = secret.managed_fields().iter().filter(wrote_data).peekable();
    writers.peek().is_some() && writers.all(|entry| entry.manager.as_deref() == Some("driftlog"))
}

/// Kubernetes would delete a Secret that has an owner along with that owner, edited or not. 0.1.0 gave them one.
pub(super) fn disown(secrets: &Objects) -> impl Iterator<Item = Write> {
    let owned = configs(secrets).filter(|secret| is_ours(secret) && !secret.owner_references().is_empty());
    owned.map(|secret| Write::patch(Kind::Secret, secret, json!({"metadata": {"ownerReferences": null}})))
}

/// `None` if the cluster has no such Secrets.
pub(super) fn sources(secrets: &Objects) -> Option<Result<ConfigSources, String>> {
    configs(secrets).next()?;
    Some(configs(secrets).try_fold(ConfigSources::new(), |mut sources, secret| {
        let (slot, source) = content(secret)?;
        match sources.insert(slot, source) {
            Some(other) => Err(format!(
                "{} and Secret {} are for the same nodes; keep one",
                other.origin,
                secret.name_any()
            )),
            None => Ok(sources),
        }
    }))
}

pub(super) fn mark(secrets: &Objects, projection: &Projection) -> Vec<Write> {
    let mark = |secret: &DynamicObject| {
        let (slot, source) = content(secret).ok()?;
        let status = projection.config_states.get(&slot).copied().unwrap_or("pending");
        let wanted = json!({"labels": {STATUS_LABEL: status}, "annotations": {HASH_ANNOTATION: unpack(&source.bytes).ok().map(sha256_hex)}});
        let shown = json!({"labels": {STATUS_LABEL: secret.labels().get(STATUS_LABEL)}, "annotations": {HASH_ANNOTATION: secret.annotations().get(HASH_ANNOTATION)}});
        merge_patch(&shown, &wanted)
            .map(|patch| Write::patch(Kind::Secret, secret, json!({"metadata": patch})))
    };
    configs(secrets).filter_map(mark).collect()
}

pub fn secret(cluster: &str, slot: &Slot, text: &str) -> Value {
    let (what, mut labels) = match slot {
        Slot::Class(role) => (role.to_string(), json!({CLASS_LABEL: role})),
        Slot::Node(name) => (format!("node-{name}"), json!({CLASS_LABEL: "node", NODE_LABEL: name})),
    };
    labels[CLUSTER_LABEL] = json!(cluster);
    let name = bounded_name(&format!("{cluster}-mc-{what}"), &sha256_hex(format!("{cluster}/{what}"))[..6]);
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "stringData": {KEY: text}})
}

/// An import that was cut off goes on. One that is complete, or a person's Secrets, are left alone.
pub(super) fn awaits_import(secrets: &Objects) -> bool {
    configs(secrets)
        .all(|secret| is_ours(secret) && !matches!(content(secret), Ok((Slot::Class(Role::ControlPlane), _))))
}

/// The bases come after every patch, because a base alone would be taken for a node's whole config.
pub(super) fn import(cluster: &DynamicObject, secrets: &Objects, imported: &Imported) -> Option<Write> {
    let mut wanted =
        imported.configs.iter().rev().map(|(slot, text)| secret(&cluster.name_any(), slot, text));
    let mut next = wanted
        .find(|secret| !secrets.contains_key(secret["metadata"]["name"].as_str().unwrap_or_default()))?;
    next["metadata"]["labels"][MADE_BY_LABEL] = json!(MADE_BY);
    Some(Write::create(Kind::Secret, next))
}
