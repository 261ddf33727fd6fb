//! Field and label selectors.

use serde_json::Value;

use super::store::{Address, Refusal};

/// JSON pointers, each with what it may lead to.
pub(super) struct Selector(Vec<(String, Wanted)>);

enum Wanted {
    Any,
    OneOf(Vec<String>),
    Not(String),
}

fn unsupported(term: &str) -> Refusal {
    Refusal::new(400, "BadRequest", format!("the built-in Kubernetes does not know the selector {term}"))
}

impl Selector {
    pub fn new(at: &Address, fields: &str, labels: &str) -> Result<Self, Refusal> {
        let mut terms = Vec::new();
        if !at.namespace.is_empty() {
            terms.push(("/metadata/namespace".into(), Wanted::OneOf(vec![at.namespace.clone()])));
        }
        for term in fields.split(',').filter(|term| !term.is_empty()) {
            let (field, wanted) = match (term.split_once("!="), term.split_once('=')) {
                (Some((field, value)), _) => (field, Wanted::Not(value.into())),
                (_, Some((field, value))) => {
                    (field, Wanted::OneOf(vec![value.trim_start_matches('=').into()]))
                }
                _ => return Err(unsupported(term)),
            };
            if !matches!(field, "metadata.name" | "metadata.namespace" | "spec.nodeName" | "status.phase") {
                return Err(unsupported(term));
            }
            terms.push((format!("/{}", field.replace('.', "/")), wanted));
        }
        let mut in_set = false;
        let ends_term = |c: char| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        for term in labels.split(ends_term).map(str::trim).filter(|term| !term.is_empty()) {
            let (key, values) = match (term.split_once(" in "), term.split_once('=')) {
                (Some((key, set)), _) => (key, Some(set.trim().trim_matches(['(', ')']))),
                (_, Some((key, value))) => (key, Some(value.trim_start_matches('='))),
                _ => (term, None),
            };
            if key.trim().contains(['!', ' ', '<', '>']) {
                return Err(unsupported(term));
            }
            let wanted = values.map_or(Wanted::Any, |values| {
                Wanted::OneOf(values.split(',').map(|value| value.trim().into()).collect())
            });
            terms.push((format!("/metadata/labels/{}", key.trim().replace('/', "~1")), wanted));
        }
        Ok(Self(terms))
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|(pointer, wanted)| {
            // An unset field is empty; an unset label is not.
            let unset = (!pointer.starts_with("/metadata/labels/")).then_some("");
            let found = object.pointer(pointer).and_then(Value::as_str).or(unset);
            found.is_some_and(|found| match wanted {
                Wanted::Any => true,
                Wanted::OneOf(values) => values.iter().any(|value| value == found),
                Wanted::Not(value) => value != found,
            })
        })
    }
}
