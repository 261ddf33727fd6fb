//! Patches that have no base, and are laid over what a node runs.
//!
//! talosctl's merge cannot be repeated, because it appends list items again and fails to delete what is already
//! gone. Here a second application changes nothing.

use super::{
    Config, ConfigError, Patch,
    address::{Address, Segment, Tree},
    deletion::Deletion,
    document::Document,
    document_id::DocumentId,
    merge::{check_types, is_left_out},
    node::{Map, Node, Scalar},
    patch::Edit,
    path::Path,
    scalar::Value,
};
use crate::model::Role;

/// What one node's patches say, taken together.
#[derive(Clone, Default)]
pub struct Overlay {
    pub(super) values: Tree,
    deleted_documents: Vec<DocumentId>,
    deletions: Vec<(DocumentId, Deletion)>,
}

impl Overlay {
    /// Adds a patch on top of the earlier ones.
    pub fn add(&mut self, patch: &Patch) -> Result<(), ConfigError> {
        let edits = patch.edits().ok_or_else(|| ConfigError::JsonPatchWithoutBase)?;
        for edit in edits {
            match edit {
                Edit::Delete(id) => {
                    self.values.remove(&Address::root(id));
                    self.deleted_documents.push(id.clone());
                }
                Edit::Remove(id, deletions) => {
                    for deletion in deletions {
                        deletion.check(id)?;
                        if let Some(body) = self.values.body_mut(id) {
                            deletion.apply_if_present(id, body, None);
                        }
                        self.deletions.push((id.clone(), deletion.clone()));
                    }
                }
                Edit::Merge(document) => {
                    check_types(&document.body, document.id.schema(), &Path::new(&document.id))?;
                    lay_document(&mut self.values, document);
                }
            }
        }
        Ok(())
    }

    pub(super) fn lay_over(&self, mut tree: Tree) -> Result<Config, ConfigError> {
        for root in self.deleted_documents.iter().map(Address::root) {
            // A document that a later patch declares again keeps its place, which matters for authorizers.
            match self.values.get(&root) {
                Some(again) => tree.set(&root, again.clone(), &self.values),
                None => tree.remove(&root),
            }
        }
        for (id, deletion) in &self.deletions {
            if let Some(body) = tree.body_mut(id) {
                deletion.apply_if_present(id, body, self.values.get(&Address::root(id)));
            }
        }
        self.values.0.iter().for_each(|document| lay_document(&mut tree, document));
        Config::of_documents(tree.0)
    }

    /// `live` with these patches on it. Nothing that earlier patches set is removed.
    pub fn applied_to(&self, live: &Config) -> Result<Config, ConfigError> {
        self.lay_over(Tree::of(live))
    }

    /// Stands for a node's config where no node can be asked. It has only the role, and whatever one of
    /// `overlays` deletes, so that a deletion shows as a change.
    pub fn stand_in(role: Role, overlays: &[&Overlay]) -> Config {
        let mut body = Node::Map(Map::new());
        body.set_at("version", Node::Scalar(Scalar::string("v1alpha1")));
        body.set_at("machine.type", Node::Scalar(Scalar::string(&role.to_string())));
        // Every generated config has this section, and adding it would need a reboot.
        body.set_at("machine.features", Node::Map(Map::new()));
        let mut config =
            Config { v1alpha1: Document { id: DocumentId::default(), body }, others: Vec::new() };
        for overlay in overlays {
            for id in overlay.deleted_documents.iter().chain(overlay.deletions.iter().map(|(id, _)| id)) {
                if config.document(id).is_none() {
                    config.others.push(Document::bare(id));
                }
            }
            for (id, deletion) in &overlay.deletions {
                let mut documents = std::iter::once(&mut config.v1alpha1).chain(&mut config.others);
                if let Some(document) = documents.find(|document| document.id == *id) {
                    deletion.add_target(&mut document.body);
                }
            }
        }
        config
    }
}

fn lay_document(tree: &mut Tree, Document { id, body }: &Document) {
    let root = Address::root(id);
    match tree.body_mut(id) {
        Some(existing) => lay(existing, body, &root),
        None => tree.0.push(Document { id: id.clone(), body: fresh(body, &root) }),
    }
}

/// `patch` as it is when there was nothing before it.
fn fresh(patch: &Node, address: &Address) -> Node {
    if matches!(patch, Node::Scalar(_)) {
        return patch.clone();
    }
    let mut node = address.emptied(patch);
    lay(&mut node, patch, address);
    node
}

fn lay(base: &mut Node, patch: &Node, address: &Address) {
    let (schema, merges) = (address.schema(), !address.is_set_whole());
    match (base, patch) {
        _ if patch.is_null() => {}
        (Node::Map(_), Node::Map(patch)) if patch.is_empty() => {}
        (Node::Map(map), Node::Map(patch)) if merges => {
            for (key, value) in patch.iter().filter(|(key, value)| !is_left_out(key.text(), value, schema)) {
                let inner = address.key(key.text());
                match map.get_mut(key) {
                    Some(existing) => lay(existing, value, &inner),
                    None => drop(map.insert(key.clone(), fresh(value, &inner))),
                }
            }
        }
        (Node::List(items), Node::List(patch)) if merges => lay_items(items, patch, address),
        // The node's spelling of the same value stays.
        (base, _) if !base.is_null() && Value::of(base, schema) == Value::of(patch, schema) => {}
        (base, _) if merges => *base = fresh(patch, address),
        (base, _) => *base = patch.clone(),
    }
}

fn lay_items(items: &mut Vec<Node>, patch: &[Node], list: &Address) {
    let mut segments: Vec<Segment> = items.iter().map(|item| list.segment_of(item)).collect();
    // Where the patch's unnamed items are, in the patch's order.
    let mut places = Vec::new();
    for item in patch.iter().filter(|item| !item.is_null()) {
        let segment = list.segment_of(item);
        let address = list.join(segment.clone());
        let found = (0..segments.len()).find(|place| segments[*place] == segment && !places.contains(place));
        if matches!(segment, Segment::Equal(_)) {
            places.push(found.unwrap_or(items.len()));
        }
        match found {
            Some(place) => lay(&mut items[place], item, &address),
            None => {
                items.push(fresh(item, &address));
                segments.push(segment);
            }
        }
    }
    // The order of name servers or mirrors matters, so the patch's items get the patch's order among themselves.
    let mut rest = segments.iter();
    if !places.iter().all(|place| rest.any(|segment| *segment == segments[*place])) {
        let ordered: Vec<Node> = places.iter().map(|place| items[*place].clone()).collect();
        places.sort_unstable();
        places.into_iter().zip(ordered).for_each(|(place, item)| items[place] = item);
    }
}
