//! `$patch: delete` inside a patch's document.

use super::{
    ConfigError,
    document::Document,
    node::{Key, Map, Node},
    path::Path,
    schema::Shape,
    spelling::Meaning,
};

const DIRECTIVE: &str = "$patch";

#[derive(Clone)]
pub(super) struct Removal {
    keys: Vec<Key>,
    /// If the keys lead to a list: the field and the value that select one item.
    selector: Option<(Key, Node)>,
}

pub(super) fn is_marker(node: &Node) -> bool {
    node.text_at(DIRECTIVE) == Some("delete")
}

/// Whether there is a marker outside free-form values, where it could be meant for Kubernetes.
pub(super) fn is_marked(node: &Node, shape: &Shape) -> bool {
    !shape.is_free()
        && (is_marker(node)
            || node.items().iter().any(|item| is_marked(item, shape.item()))
            || node.entries().any(|(key, value)| is_marked(value, shape.child(key.text()))))
}

/// Takes the markers out of a document, and with them the sections that held nothing else.
pub(super) fn extract(document: &Document) -> Result<(Vec<Removal>, Node), ConfigError> {
    let mut extraction = Extraction { keys: Vec::new(), removals: Vec::new() };
    let rest = extraction.without_markers(&document.body, document.id.shape(), &Path::new(&document.id))?;
    Ok((extraction.removals, rest.unwrap_or_else(|| Node::Map(Map::new()))))
}

struct Extraction {
    keys: Vec<Key>,
    removals: Vec<Removal>,
}

impl Extraction {
    fn without_markers<'a>(
        &mut self,
        node: &'a Node,
        shape: &Shape,
        path: &Path<'a>,
    ) -> Result<Option<Node>, ConfigError> {
        match node {
            _ if is_marker(node) => {
                self.removals.push(Removal { keys: self.keys.clone(), selector: None });
                Ok(None)
            }
            Node::Map(map) if map.contains_key(DIRECTIVE) && !shape.is_free() => {
                Err(ConfigError::at(path, "`$patch` can only be `delete`"))
            }
            Node::Map(map) if !map.is_empty() => {
                let mut rest = Map::new();
                for (key, value) in map {
                    self.keys.push(key.clone());
                    let kept = self.without_markers(value, shape.child(key.text()), &path.key(key.text()))?;
                    self.keys.pop();
                    rest.extend(kept.map(|kept| (key.clone(), kept)));
                }
                Ok((!rest.is_empty()).then_some(Node::Map(rest)))
            }
            Node::List(items) if !items.is_empty() => {
                let mut rest = Vec::new();
                for (index, item) in items.iter().enumerate() {
                    rest.extend(self.item_without_marker(item, shape.item(), &path.index(index))?);
                }
                Ok((!rest.is_empty()).then_some(Node::List(rest)))
            }
            _ => Ok(Some(node.clone())),
        }
    }

    fn item_without_marker<'a>(
        &mut self,
        item: &'a Node,
        shape: &Shape,
        path: &Path<'a>,
    ) -> Result<Option<Node>, ConfigError> {
        if is_marker(item) {
            let Some((key, value)) = item.entries().find(|(key, _)| key.text() != DIRECTIVE) else {
                return Err(ConfigError::at(path, "name a field that selects the item to delete"));
            };
            self.removals
                .push(Removal { keys: self.keys.clone(), selector: Some((key.clone(), value.clone())) });
            return Ok(None);
        }
        let before = self.removals.len();
        let kept = self.without_markers(item, shape, path)?;
        if self.removals.len() > before {
            return Err(ConfigError::at(
                path,
                "cannot delete inside a list item; delete the item and add it again",
            ));
        }
        Ok(kept)
    }
}

impl Removal {
    pub fn apply(&self, document: &mut Document) -> Result<(), ConfigError> {
        let Some((last, parents)) = self.keys.split_last() else { return Ok(()) };
        let path = self.keys.iter().fold(Path::new(&document.id), |path, key| path.key(key.text()));
        if parents.is_empty() && !document.id.is_v1alpha1() && document.id.is_header(last.text()) {
            return Err(ConfigError::at(&path, "cannot delete what identifies a document"));
        }
        let parent_shape = parents.iter().fold(document.id.shape(), |shape, key| shape.child(key.text()));
        let parent = parents.iter().try_fold(&mut document.body, |node, key| node.get_mut(key.text()));
        let Some((field, value)) = &self.selector else {
            let removed = if let Some(Node::Map(map)) = parent { map.shift_remove(last) } else { None };
            // Deleting an unset field is fine. A key that is not there is more likely a typing mistake.
            return match (removed, parent_shape.field(last.text())) {
                (None, None) => Err(ConfigError::at(&path, "cannot delete a key that is not there")),
                _ => Ok(()),
            };
        };
        let field_shape = parent_shape.child(last.text()).item().child(field.text());
        let wanted = Meaning::of(value, field_shape);
        let selected =
            |item: &Node| item.get(field.text()).is_some_and(|own| Meaning::of(own, field_shape) == wanted);
        if let Some(Node::List(items)) = parent.and_then(|parent| parent.get_mut(last.text()))
            && let Some(position) = items.iter().position(selected)
        {
            items.remove(position);
            return Ok(());
        }
        Err(ConfigError::at(&path, "no item matches the one to delete"))
    }
}
