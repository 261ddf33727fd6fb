//! What changed between two declarations of a cluster.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::spec::ClusterSpec;

/// A longer value is not recorded here. The declaration has it whole.
const MAX_VALUE_CHARS: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecChange {
    /// Such as `rollout.maxUnavailable`.
    pub field: String,
    /// `None` if the field was not set.
    pub from: Option<String>,
    pub to: Option<String>,
}

impl SpecChange {
    pub(crate) fn between(old: &ClusterSpec, new: &ClusterSpec) -> Vec<Self> {
        let mut changes = Vec::new();
        compare("", &serde_json::json!(old), &serde_json::json!(new), &mut changes);
        changes
    }
}

fn compare(field: &str, old: &Value, new: &Value, changes: &mut Vec<SpecChange>) {
    if old == new {
        return;
    }
    if !old.is_object() && !new.is_object() {
        return changes.push(SpecChange { field: field.to_owned(), from: shown(old), to: shown(new) });
    }
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    for key in std::collections::BTreeSet::from_iter(keys) {
        let below = if field.is_empty() { key.clone() } else { format!("{field}.{key}") };
        compare(&below, &old[key], &new[key], changes);
    }
}

/// Lists are only counted. A hook's command or a gate's query can have a token in it, and sentences are sent to chats.
fn shown(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::Array(items) if items.len() == 1 => Some("1 entry".into()),
        Value::Array(items) => Some(format!("{} entries", items.len())),
        Value::String(text) => Some(text.chars().take(MAX_VALUE_CHARS).collect()),
        other => Some(other.to_string()),
    }
}

impl fmt::Display for SpecChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let field = &self.field;
        match (&self.from, &self.to) {
            (Some(from), Some(to)) if from != to => write!(f, "{field} from {from} to {to}"),
            (None, Some(to)) => write!(f, "{field} to {to}"),
            (Some(_), None) => write!(f, "{field} to its default"),
            _ => f.write_str(field),
        }
    }
}
