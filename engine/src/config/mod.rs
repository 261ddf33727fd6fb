//! Talos machine configs: reading, patching, comparing and writing them.
//!
//! A [`Config`] keeps every field as it was spelled, known or not. What a spelling means comes from
//! the table of types in `data/machine-config-fields.txt`.
//!
//! # Canonical form, version 1
//!
//! [`Config::hash`] is `v1:` and the SHA-256 of one JSON array without white space:
//!
//! - It holds the documents: v1alpha1 first, then by kind, name and `apiVersion`.
//!   `KubeAuthorizerConfig` documents keep their order, because they form a chain.
//! - Keys are sorted by their UTF-8 bytes. Lists keep their order and their duplicates.
//! - A field of known type is read as Talos reads it. Strings are the source text. Numbers and modes
//!   are decimal, sizes are bytes, durations are seconds as in `"1.5s"`, typed addresses follow
//!   RFC 5952, and an argument that is a list of one value is that value.
//! - A known field that holds its type's zero value is left out, unless its presence is the setting
//!   (`false` in an optional boolean, `tpm: {}`). Keys of maps are never left out.
//! - Free-form values, unknown fields and kinds, and values that do not fit their type keep their
//!   YAML type, and nothing in them is left out. `1.0` is `1`.
//! - What JSON lacks is written `Infinity`, `-Infinity`, `NaN` and, for bytes that are not UTF-8,
//!   `binary"BASE64"`.
//!
//! A change to these rules, or to the type of a field in the table, needs a new version.

mod address;
mod adopt;
mod arguments;
mod canonical;
mod deletion;
mod diff;
mod document;
mod document_id;
mod effects;
mod emit;
mod error;
mod factor;
mod faults;
mod field;
mod firewall;
mod guards;
mod identity;
mod ignore;
mod image;
mod impact;
mod json_patch;
mod keys;
mod merge;
mod node;
mod overlay;
mod ownership;
mod patch;
mod path;
mod printable;
mod public;
mod read;
mod redact;
mod rewrite;
mod scalar;
mod schema;
mod schematic;
mod slot;
mod split;
mod template;
mod unpack;

use std::fmt;

use document::Document;
use document_id::DocumentId;
use node::Node;
use scalar::Value;

use crate::model::{Role, clip, sha256_hex};

pub use adopt::{Adopted, adopt};
pub use diff::{Change, ChangeKind};
pub use error::ConfigError;
pub use factor::{Factored, factor};
pub use faults::{Fault, Host};
pub use guards::guard_reason;
pub use identity::Identity;
pub use ignore::check_path;
pub use impact::{Impact, impact, refused_without_reboot};
pub use keys::{KeyError, KeyUse, Outline};
pub use overlay::Overlay;
pub use ownership::{OwnedValue, OwnedValues, Ownership, OwnershipKey};
pub use patch::{Patch, render_node};
pub use public::PublicValues;
pub use read::is_encrypted;
pub use schematic::SchematicFile;
pub use slot::*;
pub use split::{Split, split};
pub use template::refuse_template;
pub use unpack::unpack;

/// All documents of one machine config. Two configs are equal if they mean the same.
#[derive(Clone)]
pub struct Config {
    v1alpha1: Document,
    others: Vec<Document>,
}

impl Config {
    /// Reads YAML, plain or gzipped.
    pub fn parse(bytes: &[u8]) -> Result<Config, ConfigError> {
        Self::of_bodies(read::documents(bytes)?)
    }

    /// The same as [`Outline::read`] and then [`Config::parse`], but the text is read only once.
    pub(crate) fn parse_with_outline(bytes: &[u8]) -> Result<(Config, Outline), ConfigError> {
        let bodies = read::documents(bytes)?;
        let outline = Outline::of_bodies(bodies.clone())?;
        Ok((Self::of_bodies(bodies)?, outline))
    }

    fn of_bodies(bodies: Vec<(usize, Node)>) -> Result<Config, ConfigError> {
        let mut documents = Vec::new();
        for (line, body) in bodies {
            let document = Document::new(body).map_err(|error| error.on_line(line))?;
            if deletion::is_marked(&document.body, document.id.schema()) {
                return Err(ConfigError::DeleteInConfig.on_line(line));
            }
            documents.push(document);
        }
        Self::of_documents(documents)
    }

    fn of_documents(mut documents: Vec<Document>) -> Result<Config, ConfigError> {
        document::check_distinct(documents.iter().map(|document| &document.id))?;
        document::check_names(&documents)?;
        let Some(position) = documents.iter().position(|document| document.id.is_v1alpha1()) else {
            return Err(ConfigError::NoV1alpha1);
        };
        Ok(Config { v1alpha1: documents.remove(position), others: documents })
    }

    /// YAML that Talos reads with the same meaning. Comments and anchors are gone; spellings stay.
    pub fn to_yaml(&self) -> String {
        emit::documents(self.documents().map(|document| &document.body))
    }

    /// The hash of the [canonical form](self), with that form's version in front.
    pub fn hash(&self) -> String {
        format!("v1:{}", sha256_hex(self.canonical().to_string()))
    }

    pub fn is_control_plane(&self) -> Option<bool> {
        self.role().map(|role| role == Role::ControlPlane)
    }

    /// What `machine.type` says, if it is set to a type that Talos knows.
    pub fn role(&self) -> Option<Role> {
        match self.v1alpha1.body.text_at("machine.type")? {
            "controlplane" | "init" => Some(Role::ControlPlane),
            "worker" | "join" => Some(Role::Worker),
            _ => None,
        }
    }

    /// Whether the node starts a new, empty etcd cluster whenever it has no data.
    pub(crate) fn founds_etcd(&self) -> bool {
        self.v1alpha1.body.text_at("machine.type") == Some("init")
    }

    pub(crate) fn keys(&self) -> Vec<KeyUse> {
        self.documents().flat_map(|document| keys::uses_in(document, 0)).collect()
    }

    /// Such as `v1alpha1` and `UserVolumeConfig/data`.
    pub(crate) fn document_names(&self) -> Vec<String> {
        self.documents().map(|document| path::Path::new(&document.id).to_string()).collect()
    }

    /// The declared volumes and disks that survive a wipe of EPHEMERAL. A `directory` volume does not.
    pub(crate) fn user_volumes(&self) -> Vec<String> {
        let kinds = ["ExistingVolumeConfig", "RawVolumeConfig", "UserVolumeConfig"];
        let volumes = kinds.into_iter().flat_map(|kind| self.of_kind(kind));
        let named = volumes.filter(|volume| volume.text_at("volumeType") != Some("directory"));
        let disks =
            self.v1alpha1.body.items_at("machine.disks").iter().filter_map(|disk| disk.text_at("device"));
        named.filter_map(|volume| volume.text_at("name")).chain(disks).map(clip).collect()
    }

    fn canonical(&self) -> Value {
        let mut documents: Vec<&Document> = self.documents().collect();
        documents.sort_by_key(|document| {
            (&document.id.kind, (!document.id.is_authorizer()).then_some(&document.id))
        });
        Value::List(documents.into_iter().map(Document::canonical).collect())
    }

    fn documents(&self) -> impl Iterator<Item = &Document> {
        std::iter::once(&self.v1alpha1).chain(&self.others)
    }

    fn document(&self, id: &DocumentId) -> Option<&Document> {
        self.documents().find(|document| document.id == *id)
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Node> {
        self.others.iter().filter(move |document| document.id.kind == kind).map(|document| &document.body)
    }

    /// The only documents whose order matters: the API server asks its authorizers in this order.
    fn authorizers(&self) -> impl Iterator<Item = &Document> {
        self.others.iter().filter(|document| document.id.is_authorizer())
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.canonical() == other.canonical()
    }
}

impl Eq for Config {}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Config")
            .field("documents", &self.documents().count())
            .field("hash", &self.hash())
            .finish()
    }
}
