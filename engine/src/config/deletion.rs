//! The directive `$patch: delete`, which deletes a field or a list item of a document.

use super::{
    ConfigError,
    document::Document,
    document_id::DocumentId,
    node::{Key, Map, Node, Scalar},
    path::Path,
    scalar::Value,
    schema::Schema,
};

const DIRECTIVE: &str = "$patch";

#[derive(Clone)]
pub(super) struct Deletion {
    keys: Vec<Key>,
    /// If the keys lead to a list: the field and the value that select one item.
    selector: Option<(Key, Node)>,
}

pub(super) fn is_marker(node: &Node) -> bool {
    node.text_at(DIRECTIVE) == Some("delete")
}

/// Whether there is a marker outside free-form values, where it could be meant for Kubernetes.
pub(super) fn is_marked(node: &Node, schema: &Schema) -> bool {
    !schema.is_free()
        && (is_marker(node)
            || node.items().iter().any(|item| is_marked(item, schema.item()))
            || node.entries().any(|(key, value)| is_marked(value, schema.child(key.text()))))
}

/// Takes the markers out of a document, and with them the sections that held nothing else.
pub(super) fn extract(document: &Document) -> Result<(Vec<Deletion>, Node), ConfigError> {
    let mut extraction = Extraction { keys: Vec::new(), deletions: Vec::new() };
    let rest = extraction.without_markers(&document.body, document.id.schema(), &Path::new(&document.id))?;
    Ok((extraction.deletions, rest.unwrap_or_else(|| Node::Map(Map::new()))))
}

struct Extraction {
    keys: Vec<Key>,
    deletions: Vec<Deletion>,
}

impl Extraction {
    fn without_markers<'a>(
        &mut self,
        node: &'a Node,
        schema: &Schema,
        path: &Path<'a>,
    ) -> Result<Option<Node>, ConfigError> {
        match node {
            _ if is_marker(node) => {
                self.deletions.push(Deletion { keys: self.keys.clone(), selector: None });
                Ok(None)
            }
            Node::Map(map) if map.contains_key(DIRECTIVE) && !schema.is_free() => {
                Err(ConfigError::UnknownDirective.at(path))
            }
            Node::Map(map) if !map.is_empty() => {
                let mut rest = Map::new();
                for (key, value) in map {
                    self.keys.push(key.clone());
                    let kept =
                        self.without_markers(value, schema.child(key.text()), &path.key(key.text()))?;
                    self.keys.pop();
                    rest.extend(kept.map(|kept| (key.clone(), kept)));
                }
                Ok((!rest.is_empty()).then_some(Node::Map(rest)))
            }
            Node::List(items) if !items.is_empty() => {
                let mut rest = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    rest.extend(self.item_without_marker(item, schema.item(), &path.index(index))?);
                }
                Ok((!rest.is_empty()).then_some(Node::List(rest)))
            }
            _ => Ok(Some(node.clone())),
        }
    }

    fn item_without_marker<'a>(
        &mut self,
        item: &'a Node,
        schema: &Schema,
        path: &Path<'a>,
    ) -> Result<Option<Node>, ConfigError> {
        if is_marker(item) {
            let Some((key, value)) = item.entries().find(|(key, _)| key.text() != DIRECTIVE) else {
                return Err(ConfigError::NoItemSelector.at(path));
            };
            self.deletions
                .push(Deletion { keys: self.keys.clone(), selector: Some((key.clone(), value.clone())) });
            return Ok(None);
        }
        let before = self.deletions.len();
        let kept = self.without_markers(item, schema, path)?;
        if self.deletions.len() > before {
            return Err(ConfigError::DeleteInsideItem.at(path));
        }
        Ok(kept)
    }
}

impl Deletion {
    fn path<'a>(&'a self, id: &'a DocumentId) -> Path<'a> {
        self.keys.iter().fold(Path::new(id), |path, key| path.key(key.text()))
    }

    pub fn check(&self, id: &DocumentId) -> Result<(), ConfigError> {
        match self.keys.as_slice() {
            [only] if !id.is_v1alpha1() && id.is_header(only.text()) => {
                Err(ConfigError::DeleteHeader.at(&self.path(id)))
            }
            _ => Ok(()),
        }
    }

    /// Deletes the field, or every selected item that is not also in the same list of the document `spared`.
    pub fn apply_if_present(&self, id: &DocumentId, body: &mut Node, spared: Option<&Node>) {
        let Some((last, parents)) = self.keys.split_last() else { return };
        let Some(Node::Map(parent)) = parents.iter().try_fold(body, |node, key| node.get_mut(key.text()))
        else {
            return;
        };
        let Some((field, value)) = &self.selector else { return drop(parent.shift_remove(last)) };
        let schema = self.keys.iter().fold(id.schema(), |schema, key| schema.child(key.text())).item();
        let spared =
            spared.and_then(|body| self.keys.iter().try_fold(body, |node, key| node.get(key.text())));
        let spared =
            Vec::from_iter(spared.iter().flat_map(|list| list.items()).map(|item| Value::of(item, schema)));
        let wanted = Value::of(value, schema.child(field.text()));
        if let Some(Node::List(items)) = parent.get_mut(last) {
            items.retain(|item| {
                let own = item.get(field.text()).map(|own| Value::of(own, schema.child(field.text())));
                own.as_ref() != Some(&wanted) || spared.contains(&Value::of(item, schema))
            });
        }
    }

    /// Gives `body` something for this deletion to delete.
    pub fn add_target(&self, body: &mut Node) {
        let place = self.keys.iter().fold(body, |node, key| node.field_mut(key.text()));
        let mut items = place.items().to_vec();
        *place = match self.selector.clone() {
            Some(selector) => {
                items.push(Node::Map([selector].into()));
                Node::List(items)
            }
            None => Node::Scalar(Scalar::string("(the node's value)")),
        };
    }

    pub fn apply(&self, document: &mut Document) -> Result<(), ConfigError> {
        let Some((last, parents)) = self.keys.split_last() else { return Ok(()) };
        self.check(&document.id)?;
        let path = self.path(&document.id);
        let parent_schema = parents.iter().fold(document.id.schema(), |schema, key| schema.child(key.text()));
        let parent = parents.iter().try_fold(&mut document.body, |node, key| node.get_mut(key.text()));
        let Some((field, value)) = &self.selector else {
            let removed = if let Some(Node::Map(map)) = parent { map.shift_remove(last) } else { None };
            // Deleting an unset field is fine. A key that is not there is more likely a typing mistake.
            return match (removed, parent_schema.field(last.text())) {
                (None, None) => Err(ConfigError::DeleteAbsentKey.at(&path)),
                _ => Ok(()),
            };
        };
        let field_schema = parent_schema.child(last.text()).item().child(field.text());
        let wanted = Value::of(value, field_schema);
        let selected =
            |item: &Node| item.get(field.text()).is_some_and(|own| Value::of(own, field_schema) == wanted);
        if let Some(Node::List(items)) = parent.and_then(|parent| parent.get_mut(last.text()))
            && let Some(position) = items.iter().position(selected)
        {
            items.remove(position);
            return Ok(());
        }
        Err(ConfigError::DeleteAbsentItem.at(&path))
    }
}
