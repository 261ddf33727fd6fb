//! One document of a config or patch, and what identifies it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ConfigError,
    document_id::DocumentId,
    node::{Key, Node, Scalar},
    path::Path,
    scalar::Value,
};

const V1ALPHA1_FIELDS: [&str; 5] = ["version", "machine", "cluster", "debug", "persist"];

/// The kinds that describe a network link and can give it addresses.
pub(super) const LINK_KINDS: &[&str] = &[
    "BondConfig",
    "BridgeConfig",
    "DummyLinkConfig",
    "LinkConfig",
    "VLANConfig",
    "VRFConfig",
    "VethConfig",
    "WireguardConfig",
];
/// The kinds whose name is a virtual IP.
pub(super) const VIP_KINDS: &[&str] = &["HCloudVIPConfig", "Layer2VIPConfig"];
const VOLUME_KINDS: &[&str] = &["ExistingVolumeConfig", "UserVolumeConfig"];

#[derive(Clone)]
pub(super) struct Document {
    pub id: DocumentId,
    pub body: Node,
}

impl Document {
    pub fn new(body: Node) -> Result<Self, ConfigError> {
        if !matches!(body, Node::Map(_)) {
            return Err(ConfigError::NotAMap);
        }
        let Some(kind) = body.text_at("kind") else {
            if V1ALPHA1_FIELDS.iter().any(|mark| body.get(mark).is_some()) {
                return Ok(Self { id: DocumentId::default(), body });
            }
            return Err(ConfigError::NoKind);
        };
        let Some(api_version) = body.text_at("apiVersion") else {
            return Err(ConfigError::NoApiVersion);
        };
        let mut id =
            DocumentId { kind: kind.to_owned(), name: String::new(), api_version: api_version.to_owned() };
        if id.schema().is_free() || id.schema().field("name").is_some() {
            id.name = body.text_at("name").unwrap_or_default().to_owned();
        }
        Ok(Self { id, body })
    }

    /// A document with nothing but what identifies it.
    pub fn bare(id: &DocumentId) -> Self {
        let header = [("apiVersion", &id.api_version), ("kind", &id.kind), ("name", &id.name)];
        let header = header.into_iter().filter(|(_, text)| !text.is_empty());
        let fields = header.map(|(field, text)| (Key::new(field), Node::Scalar(Scalar::string(text))));
        Self { id: id.clone(), body: Node::Map(fields.collect()) }
    }

    pub fn canonical(&self) -> Value {
        Value::of(&self.body, self.id.schema())
    }

    /// Whether it holds nothing but what identifies it.
    pub fn is_bare(&self) -> bool {
        self.body.entries().all(|(key, _)| self.id.is_header(key.text()))
    }
}

pub(super) fn check_distinct<'a>(ids: impl IntoIterator<Item = &'a DocumentId>) -> Result<(), ConfigError> {
    let mut seen = BTreeSet::new();
    match ids.into_iter().find(|id| !seen.insert(*id)) {
        Some(id) => Err(ConfigError::DuplicateDocument.at(&Path::new(id))),
        None => Ok(()),
    }
}

/// Refuses two kinds that describe the same link, virtual IP or volume.
pub(super) fn check_names(documents: &[Document]) -> Result<(), ConfigError> {
    for kinds in [LINK_KINDS, VIP_KINDS, VOLUME_KINDS] {
        let mut owners = BTreeMap::new();
        for Document { id, .. } in documents.iter().filter(|document| kinds.contains(&&*document.id.kind)) {
            if let Some(owner) = owners.insert(&id.name, &id.kind) {
                return Err(ConfigError::SameName(owner.clone()).at(&Path::new(id)));
            }
        }
    }
    Ok(())
}
