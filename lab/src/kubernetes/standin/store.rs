//! The stand-in's objects, with resource versions, preconditions and watches.

use std::{collections::BTreeMap, sync::Arc};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Map, Value, json};

use crate::feed::Feed;

const HISTORY: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    pub plural: &'static str,
    pub name: &'static str,
    pub api_version: &'static str,
}

pub(super) const NAMESPACES: Kind = Kind { plural: "namespaces", name: "Namespace", api_version: "v1" };
pub(super) const NODES: Kind = Kind { plural: "nodes", name: "Node", api_version: "v1" };
pub(super) const PODS: Kind = Kind { plural: "pods", name: "Pod", api_version: "v1" };
pub(super) const ACCOUNTS: Kind =
    Kind { plural: "serviceaccounts", name: "ServiceAccount", api_version: "v1" };
const KINDS: [Kind; 12] = [
    NAMESPACES,
    NODES,
    PODS,
    ACCOUNTS,
    Kind { plural: "persistentvolumeclaims", name: "PersistentVolumeClaim", api_version: "v1" },
    Kind { plural: "configmaps", name: "ConfigMap", api_version: "v1" },
    Kind { plural: "secrets", name: "Secret", api_version: "v1" },
    Kind { plural: "daemonsets", name: "DaemonSet", api_version: "apps/v1" },
    Kind { plural: "deployments", name: "Deployment", api_version: "apps/v1" },
    Kind { plural: "leases", name: "Lease", api_version: "coordination.k8s.io/v1" },
    Kind { plural: "poddisruptionbudgets", name: "PodDisruptionBudget", api_version: "policy/v1" },
    Kind { plural: "volumeattachments", name: "VolumeAttachment", api_version: "storage.k8s.io/v1" },
];

impl Kind {
    pub fn named(plural: &str) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.plural == plural)
    }
}

/// An empty namespace or name means none.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Address {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }
}

pub(super) struct Refusal {
    pub code: u16,
    reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into() }
    }

    fn about(at: &Address, code: u16, reason: &'static str, what: &str) -> Self {
        Self::new(code, reason, format!("{} {:?} {what}", at.kind.plural, at.name))
    }

    pub fn status(&self) -> Value {
        let Self { code, reason, message } = self;
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message})
    }
}

#[derive(Clone)]
pub(super) struct Change {
    kind: Kind,
    revision: u64,
    pub what: &'static str,
    pub object: Arc<Value>,
}

pub(super) struct Store {
    objects: BTreeMap<Address, Arc<Value>>,
    changes: Feed<Change>,
}

impl Store {
    pub fn empty() -> Self {
        Self { objects: BTreeMap::new(), changes: Feed::keeping(HISTORY) }
    }

    pub fn revision(&self) -> u64 {
        self.changes.history().back().map_or(0, |change| change.revision)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let from_first = self.objects.range(Address::new(kind, "", "")..);
        from_first.take_while(move |(at, _)| at.kind == kind).map(|(_, object)| &**object)
    }

    pub fn get(&self, at: &Address) -> Result<&Value, Refusal> {
        self.objects
            .get(at)
            .map(|object| &**object)
            .ok_or_else(|| Refusal::about(at, 404, "NotFound", "not found"))
    }

    /// Without `since`, the present objects come first.
    pub fn watch(
        &mut self,
        kind: Kind,
        since: Option<u64>,
    ) -> Result<impl Stream<Item = Change> + use<>, Refusal> {
        let history = self.changes.history();
        let past: Vec<_> = match since {
            Some(since) if history.front().is_some_and(|oldest| oldest.revision - 1 > since) => {
                return Err(Refusal::new(410, "Expired", format!("too old resource version: {since}")));
            }
            Some(since) => history.iter().filter(|change| change.revision > since).cloned().collect(),
            None => {
                let added = |object: &Value| Change {
                    kind,
                    revision: 0,
                    what: "ADDED",
                    object: object.clone().into(),
                };
                self.all(kind).map(added).collect()
            }
        };
        Ok(stream::iter(past)
            .chain(self.changes.follow())
            .filter(move |change| std::future::ready(change.kind == kind)))
    }

    pub fn create(&mut self, kind: Kind, namespace: &str, mut object: Value) -> Result<Value, Refusal> {
        let at = Address::new(kind, namespace, object["metadata"]["name"].as_str().unwrap_or(""));
        if at.name.is_empty() {
            return Err(Refusal::about(&at, 422, "Invalid", "is invalid: metadata.name is required"));
        }
        if self.objects.contains_key(&at) {
            return Err(Refusal::about(&at, 409, "AlreadyExists", "already exists"));
        }
        object["metadata"]["uid"] = uuid::Uuid::new_v4().to_string().into();
        object["metadata"]["creationTimestamp"] = json!(Time(Timestamp::now()));
        Ok(self.commit(&at, "ADDED", object))
    }

    pub fn replace(&mut self, at: &Address, mut object: Value) -> Result<Value, Refusal> {
        let old = self.meeting(at, &object["metadata"])?;
        for fixed in ["uid", "creationTimestamp", "resourceVersion"] {
            object["metadata"][fixed] = old["metadata"][fixed].clone();
        }
        Ok(if *old == object { object } else { self.commit(at, "MODIFIED", object) })
    }

    pub fn patch(&mut self, at: &Address, patch: &Value) -> Result<Value, Refusal> {
        let mut object = self.get(at)?.clone();
        merge(&mut object, patch);
        self.replace(at, object)
    }

    /// A pod on a node is only marked, and stays until its kubelet deletes it with no grace.
    pub fn delete(&mut self, at: &Address, options: &Value) -> Result<Value, Refusal> {
        let mut object = self.meeting(at, &options["preconditions"])?.clone();
        let grace = options["gracePeriodSeconds"].as_u64().unwrap_or(30);
        if at.kind != PODS || grace == 0 || object["spec"]["nodeName"].is_null() {
            return Ok(self.commit(at, "DELETED", object));
        }
        if object["metadata"]["deletionTimestamp"].is_null() {
            object["metadata"]["deletionTimestamp"] = json!(Time(Timestamp::now()));
            object["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        }
        self.replace(at, object)
    }

    /// The object, if it has the uid and resourceVersion that `preconditions` gives.
    fn meeting(&self, at: &Address, preconditions: &Value) -> Result<&Value, Refusal> {
        let object = self.get(at)?;
        let holds = |key: &str| preconditions[key].is_null() || preconditions[key] == object["metadata"][key];
        if holds("uid") && holds("resourceVersion") {
            return Ok(object);
        }
        Err(Refusal::about(
            at,
            409,
            "Conflict",
            "has been modified; apply your changes to the latest version",
        ))
    }

    fn commit(&mut self, at: &Address, what: &'static str, mut object: Value) -> Value {
        let revision = self.revision() + 1;
        let namespace = Some(&at.namespace).filter(|namespace| !namespace.is_empty());
        let metadata =
            json!({"name": at.name, "namespace": namespace, "resourceVersion": revision.to_string()});
        merge(
            &mut object,
            &json!({"apiVersion": at.kind.api_version, "kind": at.kind.name, "metadata": metadata}),
        );
        let shared = Arc::new(object.clone());
        match what {
            "DELETED" => self.objects.remove(at),
            _ => self.objects.insert(at.clone(), shared.clone()),
        };
        self.changes.push(Change { kind: at.kind, revision, what, object: shared });
        object
    }
}

/// RFC 7386.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return target.clone_from(patch) };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    for (key, value) in patch {
        if value.is_null() {
            fields.remove(key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), value);
        }
    }
    *target = fields.into();
}
