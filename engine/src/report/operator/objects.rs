//! Kubernetes objects, reduced to what the operator's rules read.

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use crate::{
    log::Anchor,
    model::clip,
    report::{Phase, StampedCondition},
    spec::{ClusterRef, Labels, OperationKind},
};

pub use crate::model::split_key;

pub const CLUSTER_LABEL: &str = "driftlog.dev/cluster";
/// Marks what driftlog made. It is not `managed-by`, because tools that manage a person's objects set that too.
pub const MADE_BY_LABEL: &str = "driftlog.dev/made-by";
pub const MADE_BY: &str = "driftlog";
/// The name under which the operator's writes appear in `managedFields`.
pub const FIELD_MANAGER: &str = "driftlog";
pub(super) const FINALIZER: &str = "driftlog.dev/release";

/// The kinds of object that the operator watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Kind {
    #[default]
    TalosCluster,
    FleetRollout,
    DriftSignal,
    Operation(OperationKind),
    Job,
    Pod,
    Secret,
}

impl Kind {
    /// driftlog's own kinds.
    pub fn custom() -> impl Iterator<Item = Self> {
        let operations = OperationKind::all().map(Self::Operation);
        [Self::TalosCluster, Self::FleetRollout, Self::DriftSignal].into_iter().chain(operations)
    }

    pub fn name(self) -> &'static str {
        if let Self::Operation(kind) = self { kind.name() } else { self.into() }
    }
}

/// An object's metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub has_owner: bool,
    pub is_deleting: bool,
    /// The field managers of its spec or its data, each after the Unix time of its last write.
    pub authors: Vec<(i64, String)>,
}

impl Meta {
    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim())
    }

    pub(super) fn is_made_by_driftlog(&self) -> bool {
        self.label(MADE_BY_LABEL) == Some(MADE_BY)
    }
}

/// The field manager that last wrote to the spec or the data of any of these objects.
pub fn last_author<'a>(objects: impl IntoIterator<Item = &'a Meta>) -> String {
    let last = objects.into_iter().flat_map(|meta| &meta.authors).max_by_key(|(time, _)| time);
    last.map_or_else(|| "Kubernetes".into(), |(_, manager)| clip(manager))
}

/// One of driftlog's custom resources.
#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub meta: Meta,
    pub spec: Lenient<CommonSpec>,
    pub status: Lenient<CommonStatus>,
}

impl Resource {
    /// The name of its TalosCluster. On driftlog's own objects the label counts, because `clusterRef` is immutable.
    pub(super) fn cluster_name(&self) -> Option<&str> {
        let label = self.meta.label(CLUSTER_LABEL);
        if self.meta.is_made_by_driftlog() { label } else { self.spec.typed.cluster_name().or(label) }
    }

    /// Whether the status is about the spec as it is now.
    pub(super) fn has_current_status(&self) -> bool {
        self.status.typed.observed_generation == Some(self.meta.generation)
    }
}

/// A spec or a status. Reading one never fails, so that a malformed object cannot break the watch of the others.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Lenient<T> {
    /// As the API server has it.
    pub json: Value,
    #[serde(skip)]
    pub typed: T,
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let json: Value = Option::deserialize(input)?.unwrap_or_default();
        Ok(Self { typed: T::deserialize(&json).unwrap_or_default(), json })
    }
}

/// The part of a spec that says which cluster it is for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommonSpec {
    cluster_ref: Option<ClusterRef>,
}

impl CommonSpec {
    pub fn cluster_name(&self) -> Option<&str> {
        self.cluster_ref.as_ref().map(|cluster| cluster.name.as_str())
    }
}

/// The parts of a status that the operator reads back. A malformed field does not hide the others.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CommonStatus {
    observed_generation: Option<i64>,
    pub(super) phase: Lenient<Phase>,
    pub(super) repeat: Lenient<bool>,
    pub(super) nodes: Option<IgnoredAny>,
    pub(super) log: Lenient<Option<Anchor>>,
    pub(super) conditions: Lenient<Vec<StampedCondition>>,
}
