//! Field and label selectors.

use serde_json::Value;

use super::store::{Address, Refusal};

/// JSON pointers, each with the strings that it may lead to. None means any.
pub(super) struct Selector(Vec<(String, Option<Vec<String>>)>);

fn unsupported(term: &str) -> Refusal {
    Refusal::new(400, "BadRequest", format!("the built-in Kubernetes does not know the selector {term}"))
}

impl Selector {
    pub fn new(at: &Address, fields: &str, labels: &str) -> Result<Self, Refusal> {
        let mut terms = Vec::new();
        if !at.namespace.is_empty() {
            terms.push(("/metadata/namespace".into(), Some(vec![at.namespace.clone()])));
        }
        for term in fields.split(',').filter(|term| !term.is_empty()) {
            let Some((field @ ("metadata.name" | "metadata.namespace" | "spec.nodeName"), value)) =
                term.split_once('=')
            else {
                return Err(unsupported(term));
            };
            terms.push((
                format!("/{}", field.replace('.', "/")),
                Some(vec![value.trim_start_matches('=').into()]),
            ));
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
            let values = values.map(|values| values.split(',').map(|value| value.trim().into()).collect());
            terms.push((format!("/metadata/labels/{}", key.trim().replace('/', "~1")), values));
        }
        Ok(Self(terms))
    }

    pub fn matches(&self, object: &Value) -> bool {
        self.0.iter().all(|(pointer, values)| {
            // An unset field is empty; an unset label is not.
            let unset = (!pointer.starts_with("/metadata/labels/")).then_some("");
            let found = object.pointer(pointer).and_then(Value::as_str).or(unset);
            found.is_some_and(|found| {
                values.as_ref().is_none_or(|values| values.iter().any(|value| value == found))
            })
        })
    }
}
