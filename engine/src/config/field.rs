//! Looks up a field in a config by the name that `data/machine-config-effects.yaml` gives it.

use super::{Config, node::Node, path::Path, scalar::Value, schema::Schema};

/// A field of a document, or the document itself.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub path: Path<'a>,
    pub node: &'a Node,
    pub schema: &'a Schema,
}

impl<'a> Field<'a> {
    pub fn value(&self) -> Value {
        Value::of(self.node, self.schema)
    }

    /// A list's items. Any other field is its own only item.
    pub fn items(&self) -> Vec<Field<'a>> {
        let Node::List(items) = self.node else { return vec![self.clone()] };
        let item = |(index, node)| Field { path: self.path.index(index), node, schema: self.schema.item() };
        items.iter().enumerate().map(item).collect()
    }

    /// A map's keys and their values.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Field<'a>)> {
        self.node.entries().map(|(key, node)| {
            let key = key.text();
            (key, Field { path: self.path.key(key), node, schema: self.schema.child(key) })
        })
    }

    /// A section is set even if it is empty, as it is for Talos. `false`, `""`, `[]` and a free-form `{}` are not.
    fn is_set(&self) -> bool {
        let is_section = matches!(self.node, Node::Map(_)) && !self.schema.is_free();
        is_section || self.value() != Value::zero(self.schema)
    }
}

impl Config {
    /// Wherever the field is set: in each document of its kind, and in each item of the lists on the way to it.
    pub(super) fn find(&self, field: &str) -> Vec<Field<'_>> {
        let mut keys = field.split('.').peekable();
        let kind = keys.next_if(|first| first.starts_with(char::is_uppercase)).unwrap_or_default();
        let documents = self.documents().filter(|document| document.id.kind == kind);
        let mut found = Vec::from_iter(documents.map(|document| Field {
            path: Path::new(&document.id),
            node: &document.body,
            schema: document.id.schema(),
        }));
        for wanted in keys {
            let parents = Vec::from_iter(found.iter().flat_map(Field::items));
            let entries = parents.iter().flat_map(Field::entries);
            found = entries.filter(|(key, _)| *key == wanted).map(|(_, child)| child).collect();
        }
        found.retain(Field::is_set);
        found
    }

    pub(super) fn has(&self, field: &str) -> bool {
        !self.find(field).is_empty()
    }

    /// The text of the first of `fields` that is set.
    pub(super) fn first_text(&self, fields: &[&str]) -> Option<&str> {
        fields.iter().find_map(|field| self.find(field).first()?.node.text())
    }
}
