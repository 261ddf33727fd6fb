//! Patch files, and a node's config as its class's base with its own file on top.

use std::fmt;

use indexmap::IndexMap;

use super::{
    Config, ConfigError,
    deletion::{self, Deletion},
    document::{self, Document},
    document_id::DocumentId,
    json_patch::{self, Operation},
    keys,
    merge::{check_types, merge},
    node::Node,
    path::Path,
    read,
};

/// One patch file: documents to merge, or a JSON 6902 patch.
#[derive(Clone)]
pub struct Patch(Content);

#[derive(Clone)]
enum Content {
    Merge(Vec<Edit>),
    Json(Vec<Operation>),
}

/// What one document of a merge patch asks for.
#[derive(Clone)]
pub(super) enum Edit {
    Delete(DocumentId),
    Remove(DocumentId, Vec<Deletion>),
    Merge(Document),
}

impl Patch {
    /// Reads YAML or JSON, plain or gzipped. An empty file changes nothing.
    pub fn parse(bytes: &[u8]) -> Result<Patch, ConfigError> {
        let bodies = read::documents(bytes)?;
        bodies.iter().try_for_each(|(_, body)| keys::refuse_valueless_keys(body))?;
        if let [(_, Node::List(operations))] = bodies.as_slice() {
            return Ok(Patch(Content::Json(json_patch::parse(operations)?)));
        }
        let mut edits = Vec::new();
        for (line, body) in bodies {
            edits.extend(edits_of(body).map_err(|error| error.on_line(line))?);
        }
        document::check_distinct(edits.iter().filter_map(Edit::merged).map(|document| &document.id))?;
        // Deletions in v1alpha1 go first, so that one file can delete a list and set it again, in either order.
        edits.sort_by_key(|edit| !matches!(edit, Edit::Remove(id, _) if id.is_v1alpha1()));
        Ok(Patch(Content::Merge(edits)))
    }

    /// `None` for a JSON patch that does anything.
    pub(super) fn edits(&self) -> Option<&[Edit]> {
        match &self.0 {
            Content::Merge(edits) => Some(edits),
            Content::Json(operations) => operations.is_empty().then_some(&[]),
        }
    }

    /// Whether this is no patch but a node's whole config, as talhelper and Terraform write: it has
    /// `version`, `machine.type`, `machine.token` and the machine CA, and deletes nothing.
    pub fn is_whole_config(&self) -> bool {
        let Content::Merge(edits) = &self.0 else { return false };
        let is_whole = |Document { id, body }: &Document| {
            id.is_v1alpha1()
                && ["version", "machine.type", "machine.token"]
                    .iter()
                    .all(|field| body.text_at(field).is_some())
                && (body.text_at("machine.ca.crt").is_some()
                    || !body.items_at("machine.acceptedCAs").is_empty())
        };
        edits.iter().all(|edit| edit.merged().is_some())
            && edits.iter().filter_map(Edit::merged).any(is_whole)
    }
}

impl fmt::Debug for Patch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Patch").finish_non_exhaustive()
    }
}

impl Edit {
    fn merged(&self) -> Option<&Document> {
        if let Edit::Merge(document) = self { Some(document) } else { None }
    }
}

fn edits_of(body: Node) -> Result<Vec<Edit>, ConfigError> {
    if matches!(body, Node::List(_)) {
        return Err(ConfigError::JsonPatchNotAlone);
    }
    let document = Document::new(body)?;
    if deletion::is_marker(&document.body) {
        if document.id.is_v1alpha1() {
            return Err(ConfigError::DeleteV1alpha1);
        }
        return Ok(vec![Edit::Delete(document.id)]);
    }
    let (deletions, body) = deletion::extract(&document)?;
    let rest = Document { body, id: document.id.clone() };
    Ok(match (deletions.is_empty(), rest.is_bare()) {
        (true, _) => vec![Edit::Merge(rest)],
        (false, true) => vec![Edit::Remove(document.id, deletions)],
        (false, false) => vec![Edit::Remove(document.id, deletions), Edit::Merge(rest)],
    })
}

impl Config {
    /// Applies a patch as `talosctl machineconfig patch` does.
    pub fn patched(&self, patch: &Patch) -> Result<Config, ConfigError> {
        match &patch.0 {
            Content::Merge(edits) => self.merged(edits),
            Content::Json(operations) if operations.is_empty() => Ok(self.clone()),
            Content::Json(_) if !self.others.is_empty() => Err(ConfigError::JsonPatchOnSeveral),
            Content::Json(operations) => {
                let mut body = self.v1alpha1.body.clone();
                json_patch::apply(operations, &mut body)?;
                Config::of_documents(vec![Document::new(body)?])
            }
        }
    }

    fn merged(&self, edits: &[Edit]) -> Result<Config, ConfigError> {
        let mut documents: IndexMap<&DocumentId, Document> =
            self.documents().map(|document| (&document.id, document.clone())).collect();
        for edit in edits {
            match edit {
                Edit::Delete(id) => drop(documents.shift_remove(id)),
                Edit::Remove(id, deletions) => {
                    if let Some(document) = documents.get_mut(id) {
                        deletions.iter().try_for_each(|deletion| deletion.apply(document))?;
                    }
                }
                Edit::Merge(patch) => {
                    check_types(&patch.body, patch.id.schema(), &Path::new(&patch.id))?;
                    match documents.get_mut(&patch.id) {
                        Some(document) => merge(&mut document.body, &patch.body, patch.id.schema()),
                        None => drop(documents.insert(&patch.id, patch.clone())),
                    }
                }
            }
        }
        Config::of_documents(documents.into_values().collect())
    }
}

/// A node's declared config, from its class's base and its own file. `None` if there is neither.
pub fn render_node(base: Option<&Config>, own: Option<&[u8]>) -> Result<Option<Config>, ConfigError> {
    let Some(own) = own else { return Ok(base.cloned()) };
    let patch = Patch::parse(own)?;
    match base {
        _ if patch.is_whole_config() => Config::parse(own).map(Some),
        Some(base) => base.patched(&patch).map(Some),
        None => Err(ConfigError::NoBase),
    }
}
