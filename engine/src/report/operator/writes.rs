//! The changes that the operator makes to Kubernetes objects.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::objects::{FIELD_MANAGER, FINALIZER, Kind, Meta, Resource};
use crate::{
    model::Time,
    report::{CommandContext, Condition, StampedCondition},
    spec::Labels,
};

/// It has no `Debug`, because a new Secret's text is in it.
#[derive(Clone, PartialEq)]
pub struct Write {
    pub kind: Kind,
    pub name: String,
    /// If set, the write must fail when the object has changed since it was read.
    pub resource_version: Option<String>,
    pub change: Change,
}

/// Labels or annotations to set. `None` removes one.
pub type Entries = BTreeMap<&'static str, Option<String>>;

#[derive(Clone, PartialEq)]
pub enum Change {
    /// Creates a custom resource that belongs to a TalosCluster.
    Create {
        owner: Box<Meta>,
        spec: Value,
    },
    CreateSecret {
        labels: Labels,
        machine_config: String,
    },
    /// Gives an object the labels and the owner that `Create` would.
    Adopt {
        owner: Box<Meta>,
    },
    RemoveOwners,
    Metadata {
        labels: Entries,
        annotations: Entries,
    },
    Finalizers(Vec<String>),
    /// A JSON merge patch.
    Spec(Value),
    /// A JSON merge patch.
    Status(Value),
    Delete {
        uid: String,
    },
}

impl Meta {
    pub(super) fn write(&self, change: Change) -> Write {
        let resource_version = Some(self.resource_version.clone());
        Write { kind: self.kind, name: self.name.clone(), resource_version, change }
    }

    pub(super) fn annotate(&self, annotations: impl Into<Entries>) -> Write {
        self.write(Change::Metadata { labels: Entries::new(), annotations: annotations.into() })
    }

    /// `None` if it is being deleted already.
    pub fn delete(&self) -> Option<Write> {
        let write = self.write(Change::Delete { uid: self.uid.clone() });
        // A Secret that a person edits at this very moment must stay.
        let resource_version = if self.kind == Kind::Secret { write.resource_version } else { None };
        (!self.is_deleting).then_some(Write { resource_version, ..write })
    }

    /// Adds or removes driftlog's finalizer. `None` if there is nothing to change.
    pub fn set_finalizer(&self, is_wanted: bool) -> Option<Write> {
        let others = self.finalizers.iter().filter(|finalizer| *finalizer != FINALIZER).cloned();
        let finalizers: Vec<String> = others.chain(is_wanted.then(|| FINALIZER.to_owned())).collect();
        (finalizers.len() != self.finalizers.len()).then(|| self.write(Change::Finalizers(finalizers)))
    }

    /// For an object that driftlog made. A Secret whose data anyone else has written is theirs, and stays.
    pub fn is_deleted_with_its_cluster(&self) -> bool {
        let is_unedited =
            !self.authors.is_empty() && self.authors.iter().all(|(_, name)| name == FIELD_MANAGER);
        self.kind != Kind::Secret || is_unedited
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StampedStatus<Status> {
    #[serde(flatten)]
    status: Status,
    observed_generation: i64,
    conditions: Vec<StampedCondition>,
}

impl Resource {
    /// `None` if the object has that status already. A condition that has not changed keeps its time.
    /// `cluster` is the key of its cluster, if it has one.
    pub(super) fn set_status(
        &self,
        cluster: Option<&str>,
        status: impl Serialize,
        conditions: &[Condition],
        now: Time,
    ) -> Option<Write> {
        let (observed_generation, earlier) = (self.meta.generation, &self.status.typed.conditions.typed);
        let conditions = conditions.iter().map(|new| new.stamp(observed_generation, earlier, now)).collect();
        let mut wanted = json!(StampedStatus { status, observed_generation, conditions });
        CommandContext::default().complete_json(cluster, &mut wanted);
        Some(self.meta.write(Change::Status(merge_patch(&self.status.json, &wanted)?)))
    }
}

/// The JSON merge patch that turns `from` into `to`, if they differ.
pub(super) fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (from, to) else {
        return (from != to).then(|| to.clone());
    };
    let changed = new.iter().filter_map(|(key, value)| Some((key.clone(), merge_patch(&from[key], value)?)));
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let patch: Map<_, _> = changed.chain(removed).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}
