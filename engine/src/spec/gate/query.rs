//! What a gate asks a handler to read, and what comes back.

use std::fmt;

use crate::model::clip;

/// One object by name, or a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Query {
    pub api_version: String,
    pub kind: String,
    /// Left out: every namespace, or a kind that has none.
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub label_selector: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fetched {
    /// Empty also if a named object does not exist.
    Objects(Vec<serde_json::Value>),
    Forbidden(String),
    UnknownKind,
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("apiVersion: `{0}` is not an API version such as v1 or apps/v1")]
    ApiVersion(String),
    #[error("kind: `{0}` is not a kind such as Deployment")]
    Kind(String),
    #[error("kind: a gate may not read a Secret; check the status of an object that uses the Secret")]
    Secret,
    #[error("{0}: `{1}` is not a Kubernetes name")]
    Name(&'static str, String),
    #[error("labelSelector: give a name or a selector, not both")]
    NameAndSelector,
    #[error("labelSelector: `{0}` is not a label selector such as app=db,tier!=test")]
    Selector(String),
}

/// Names and kinds become parts of a URL's path, so they must not contain what leads to another resource.
fn is_path_segment(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
    text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed)
}

impl Query {
    pub(super) fn validate(&self) -> Result<(), QueryError> {
        if !self.api_version.splitn(2, '/').all(is_path_segment) {
            return Err(QueryError::ApiVersion(clip(&self.api_version)));
        }
        if !is_path_segment(&self.kind) {
            return Err(QueryError::Kind(clip(&self.kind)));
        }
        if matches!(self.kind.to_ascii_lowercase().as_str(), "secret" | "secrets") {
            return Err(QueryError::Secret);
        }
        for (field, name) in [("namespace", &self.namespace), ("name", &self.name)] {
            if let Some(name) = name.as_deref().filter(|name| !is_path_segment(name)) {
                return Err(QueryError::Name(field, clip(name)));
            }
        }
        let Some(selector) = &self.label_selector else { return Ok(()) };
        if self.name.is_some() {
            return Err(QueryError::NameAndSelector);
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._/=!,()<> ".contains(c);
        if selector.len() > 1024 || !selector.chars().all(allowed) {
            return Err(QueryError::Selector(clip(selector)));
        }
        Ok(())
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = self.kind.clone();
        for (lead, part) in
            [(" ", &self.name), (" with labels ", &self.label_selector), (" in ", &self.namespace)]
        {
            text.extend(part.iter().flat_map(|part| [lead, part]));
        }
        f.write_str(&clip(&text))
    }
}
