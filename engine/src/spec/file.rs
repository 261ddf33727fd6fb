//! The cluster file: TalosClusters and the operations that people ask for.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny, MapAccess, Visitor},
};
use serde_json::json;

use super::{ClusterSpec, FleetSpec, Labels, OperationSpec, SpecError, is_object_name};
use crate::model::{ParseText, clip, yaml};

pub const API_VERSION: &str = "driftlog.dev/v1alpha1";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Yaml(#[from] yaml::YamlError),
    #[error("{document}: {source}")]
    Spec { document: String, source: SpecError },
    #[error("{0} is declared twice; keep one")]
    Duplicate(String),
    #[error("{document}: spec.clusterRef names `{cluster}`, which this file does not declare")]
    UnknownCluster { document: String, cluster: String },
    #[error("FleetRollout {rollout} cannot have the cluster {cluster}: {why}")]
    TwoOwners { rollout: String, cluster: String, why: String },
    #[error("no TalosCluster is declared")]
    NoCluster,
}

/// What a cluster file declares, by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Documents {
    pub clusters: BTreeMap<String, Declaration>,
    pub labels: BTreeMap<String, Labels>,
    pub rollouts: BTreeMap<String, FleetSpec>,
}

impl Documents {
    fn rollouts_of(&self, cluster: &str) -> impl Iterator<Item = (&String, &FleetSpec)> {
        let labels = self
            .labels
            .get(cluster)
            .filter(|_| self.clusters.get(cluster).is_some_and(|own| !own.spec.pinned));
        self.rollouts
            .iter()
            .filter(move |(_, rollout)| labels.is_some_and(|labels| rollout.wave_of(labels).is_some()))
    }

    /// The clusters with the versions that they will have once every FleetRollout is finished.
    pub fn after_rollouts(&self) -> BTreeMap<String, Declaration> {
        let mut clusters = self.clusters.clone();
        for (name, cluster) in &mut clusters {
            self.rollouts_of(name).for_each(|(_, rollout)| rollout.targets().fill(&mut cluster.spec));
        }
        clusters
    }

    /// The waves whose selector matches no cluster of the file.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, rollout) in &self.rollouts {
            for wave in &rollout.waves {
                let selects = !wave.selector.match_labels.is_empty();
                if selects && self.labels.values().all(|labels| rollout.wave_of(labels) != Some(wave)) {
                    warnings.push(format!(
                        "FleetRollout {name}: the wave {} matches no cluster",
                        clip(&wave.name)
                    ));
                }
            }
        }
        warnings
    }

    fn check_owners(&self) -> Result<(), FileError> {
        for ((cluster, own), labels) in self.clusters.iter().zip(self.labels.values()) {
            for (rollout, spec) in self.rollouts_of(cluster) {
                let others = self
                    .rollouts
                    .iter()
                    .filter(|(name, _)| *name != rollout)
                    .map(|(name, spec)| (name.as_str(), spec));
                if let Some(why) = spec.second_owner(&own.spec, labels, others) {
                    return Err(FileError::TwoOwners {
                        rollout: rollout.clone(),
                        cluster: cluster.clone(),
                        why,
                    });
                }
            }
        }
        Ok(())
    }
}

/// Reads and validates a cluster file.
#[inline]
pub fn parse_file(bytes: &[u8]) -> Result<Documents, FileError> {
    Documents::of_files([ParsedFile::read(bytes)?])
}

/// The documents of one file, not yet validated.
pub struct ParsedFile(Vec<Document>);

impl ParsedFile {
    // `inline` leaves it to the caller's crate to compile the parser, which is large. That crate is optimised for size alone.
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Self, FileError> {
        Ok(Self(yaml::documents(bytes)?))
    }
}

impl Documents {
    /// Validates the documents of several files as if they were in one.
    pub fn of_files(files: impl IntoIterator<Item = ParsedFile>) -> Result<Self, FileError> {
        assemble(files.into_iter().flat_map(|file| file.0))
    }
}

pub(super) fn is_own_kind(kind: &str) -> bool {
    kind.parse::<Kind>().is_ok()
}

fn assemble(documents: impl Iterator<Item = Document>) -> Result<Documents, FileError> {
    let Documents { mut clusters, mut labels, mut rollouts } = Documents::default();
    let mut operations = Vec::new();
    for Document { metadata: Metadata { name, labels: own_labels }, body } in documents {
        let (document, checked, is_new) = match body {
            Body::Operation(spec) => {
                operations.push((name, *spec));
                continue;
            }
            Body::Rollout(spec) => {
                (format!("FleetRollout {name}"), spec.validate(), rollouts.insert(name, *spec).is_none())
            }
            Body::Cluster(spec) => {
                labels.insert(name.clone(), own_labels);
                (
                    format!("TalosCluster {name}"),
                    spec.validate(),
                    clusters.insert(name, Declaration { spec: *spec, operations: BTreeMap::new() }).is_none(),
                )
            }
        };
        checked.map_err(|source| FileError::Spec { document: document.clone(), source })?;
        if !is_new {
            return Err(FileError::Duplicate(document));
        }
    }
    for (name, spec) in operations {
        let document = format!("{} {name}", spec.kind());
        spec.validate().map_err(|source| FileError::Spec { document: document.clone(), source })?;
        let Some(cluster) = clusters.get_mut(spec.cluster()) else {
            return Err(FileError::UnknownCluster { document, cluster: clip(spec.cluster()) });
        };
        if cluster.operations.insert(name, spec).is_some() {
            return Err(FileError::Duplicate(document));
        }
    }
    let documents = Documents { clusters, labels, rollouts };
    if documents.clusters.is_empty() {
        return Err(FileError::NoCluster);
    }
    documents.check_owners().map(|()| documents)
}

struct Document {
    metadata: Metadata,
    body: Body,
}

enum Body {
    Cluster(Box<ClusterSpec>),
    Rollout(Box<FleetSpec>),
    Operation(Box<OperationSpec>),
}

#[derive(Debug, thiserror::Error)]
enum HeaderError {
    #[error("apiVersion must be {API_VERSION}, not `{0}`")]
    ApiVersion(String),
    #[error("unknown kind `{0}`, expected one of {1}")]
    Kind(String, String),
}

struct ApiVersion;

impl std::str::FromStr for ApiVersion {
    type Err = HeaderError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.trim() == API_VERSION).then_some(Self).ok_or_else(|| HeaderError::ApiVersion(clip(text)))
    }
}

impl<'de> Deserialize<'de> for ApiVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ParseText(std::marker::PhantomData))
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Cluster,
    Rollout,
    Operation(super::OperationKind),
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Cluster => "TalosCluster",
            Self::Rollout => "FleetRollout",
            Self::Operation(kind) => kind.name(),
        }
    }
}

impl std::str::FromStr for Kind {
    type Err = HeaderError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let kinds = || {
            [Self::Cluster, Self::Rollout].into_iter().chain(super::OperationKind::all().map(Self::Operation))
        };
        let unknown = || HeaderError::Kind(clip(text), Vec::from_iter(kinds().map(Self::name)).join(", "));
        kinds().find(|kind| kind.name() == text).ok_or_else(unknown)
    }
}

impl<'de> Deserialize<'de> for Kind {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ParseText(std::marker::PhantomData))
    }
}

impl<'de> serde::de::DeserializeSeed<'de> for Kind {
    type Value = Body;

    fn deserialize<D: Deserializer<'de>>(self, spec: D) -> Result<Body, D::Error> {
        match self {
            Self::Cluster => Deserialize::deserialize(spec).map(Body::Cluster),
            Self::Rollout => Deserialize::deserialize(spec).map(Body::Rollout),
            Self::Operation(kind) => Ok(Body::Operation(Box::new(kind.read(spec)?))),
        }
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Key {
    ApiVersion,
    Kind,
    Metadata,
    Spec,
    Status,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum MetadataKey {
    Name,
    Namespace,
    Labels,
    Annotations,
    CreationTimestamp,
    DeletionGracePeriodSeconds,
    DeletionTimestamp,
    Finalizers,
    GenerateName,
    Generation,
    ManagedFields,
    OwnerReferences,
    ResourceVersion,
    SelfLink,
    Uid,
}

/// `metadata`, of which only these matter in a file.
#[derive(Default)]
struct Metadata {
    name: String,
    labels: Labels,
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Metadata {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("metadata with a name")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key()? {
            match key {
                MetadataKey::Name => self.name = map.next_value()?,
                MetadataKey::Labels => self.labels = map.next_value::<Option<_>>()?.unwrap_or_default(),
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        if is_object_name(&self.name) {
            return Ok(self);
        }
        let rule = "must be lower-case letters, digits, `-` and `.`, at most 253 of them";
        Err(A::Error::custom(format_args!("metadata.name `{}` {rule}", clip(&self.name))))
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(DocumentVisitor)
    }
}

/// Reads a document by hand, because serde's tagged enums buffer their content, which loses line numbers.
struct DocumentVisitor;

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Document;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a document with apiVersion, kind, metadata and spec")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Document, A::Error> {
        let (mut version, mut kind, mut metadata, mut body, mut early_spec) =
            (None, None::<Kind>, None, None, None);
        while let Some(key) = map.next_key()? {
            match (key, kind) {
                (Key::ApiVersion, _) => version = Some(map.next_value::<ApiVersion>()?),
                (Key::Kind, _) => kind = Some(map.next_value()?),
                (Key::Metadata, _) => metadata = Some(map.next_value::<Metadata>()?),
                (Key::Spec, Some(kind)) => body = Some(map.next_value_seed(kind)?),
                (Key::Spec, None) => early_spec = Some(map.next_value::<serde_json::Value>()?),
                (Key::Status, _) => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        let which = metadata
            .as_ref()
            .map_or("a document".to_owned(), |Metadata { name, .. }| format!("the document named {name}"));
        let lacks = |field: &str| A::Error::custom(format_args!("{which} has no `{field}`"));
        version.ok_or_else(|| lacks("apiVersion"))?;
        let kind = kind.ok_or_else(|| lacks("kind"))?;
        if let Some(spec) = early_spec {
            // Its type was not known when it was met, so it is read again, this time after its kind.
            let (kind, metadata) = (kind.name(), json!({"name": "any"}));
            let in_order =
                json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec});
            let read = yaml::reread::<Document>(&in_order);
            body =
                read.map_err(|why| A::Error::custom(format_args!("{which}: {why}")))?.map(|read| read.body);
        }
        Ok(Document {
            metadata: metadata.ok_or_else(|| lacks("metadata"))?,
            body: body.ok_or_else(|| lacks("spec"))?,
        })
    }
}

/// All that people declare about one cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub spec: ClusterSpec,
    pub operations: BTreeMap<String, OperationSpec>,
}
