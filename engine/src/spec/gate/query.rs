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

/// Names and kinds become parts of a URL's path, so they must not contain what leads to another resource.
fn is_path_segment(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
    text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed)
}

impl Query {
    pub(super) fn validate(&self) -> Result<(), String> {
        if !self.api_version.splitn(2, '/').all(is_path_segment) {
            return Err(format!("apiVersion: `{}` is not like v1 or apps/v1", clip(&self.api_version)));
        }
        if !is_path_segment(&self.kind) {
            return Err(format!("kind: `{}` is not a kind such as Deployment", clip(&self.kind)));
        }
        if matches!(self.kind.to_ascii_lowercase().as_str(), "secret" | "secrets") {
            return Err("kind: a gate may not read a Secret; use the status of what depends on it".into());
        }
        for (field, name) in [("namespace", &self.namespace), ("name", &self.name)] {
            if let Some(name) = name.as_deref().filter(|name| !is_path_segment(name)) {
                return Err(format!("{field}: `{}` is not a Kubernetes name", clip(name)));
            }
        }
        let Some(selector) = &self.label_selector else { return Ok(()) };
        if self.name.is_some() {
            return Err("labelSelector: give a name or a selector, not both".into());
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-._/=!,()<> ".contains(c);
        if selector.len() > 1024 || !selector.chars().all(allowed) {
            return Err(format!("labelSelector: `{}` is not like app=db,tier!=test", clip(selector)));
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
