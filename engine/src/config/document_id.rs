//! What tells one document of a machine config from the others.

use std::hash::Hash;

use super::schema::{FREE, Schema};

/// The v1alpha1 document has the default id, in which every part is empty.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct DocumentId {
    pub kind: String,
    pub name: String,
    pub api_version: String,
}

impl DocumentId {
    pub fn is_v1alpha1(&self) -> bool {
        self.kind.is_empty()
    }

    /// Authorizers are the one kind of document whose order matters.
    pub fn is_authorizer(&self) -> bool {
        self.kind == "KubeAuthorizerConfig"
    }

    pub fn is_header(&self, field: &str) -> bool {
        match field {
            "version" => self.is_v1alpha1(),
            "apiVersion" | "kind" => !self.is_v1alpha1(),
            "name" => !self.name.is_empty(),
            _ => false,
        }
    }

    pub fn schema(&self) -> &'static Schema {
        let known = match self.api_version.as_str() {
            "" => Schema::of_kind(V1ALPHA1),
            V1ALPHA1 => Schema::of_kind(&self.kind),
            _ => None,
        };
        known.unwrap_or(&FREE)
    }
}

pub(super) const V1ALPHA1: &str = "v1alpha1";
