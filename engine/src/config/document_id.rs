//! What tells one document of a machine config from the others.

use std::hash::Hash;

use super::schema::{FREE, Shape};

/// The default, with every part empty, is the v1alpha1 document's.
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

    /// Whether the order among the documents of this kind matters.
    pub fn is_chained(&self) -> bool {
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

    pub fn shape(&self) -> &'static Shape {
        let known = match self.api_version.as_str() {
            "" => Shape::of_kind(V1ALPHA1),
            V1ALPHA1 => Shape::of_kind(&self.kind),
            _ => None,
        };
        known.unwrap_or(&FREE)
    }
}

pub(super) const V1ALPHA1: &str = "v1alpha1";
