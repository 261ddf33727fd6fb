//! Edits a node's own patch so that its declared config has the values that the node runs.

use indexmap::IndexSet;

use super::{
    Config, ConfigError, PublicValues,
    address::{Address, Segment, Tree},
    canonical::is_unset,
    deletion,
    document::Document,
    emit,
    node::{Key, Map, Node, Scalar},
    read, rewrite,
    scalar::Value,
    schema::Form,
};
use crate::model::yaml;

pub struct Adopted {
    /// The new patch. It has the old one's comments.
    pub text: String,
    /// The paths at which it has new values that may be secret.
    pub secrets: Vec<String>,
}

/// A patch while it is edited.
#[derive(Clone)]
struct Draft {
    tree: Tree,
    /// Documents that only delete, so that `tree` can set a list anew.
    resets: Vec<Document>,
}

/// Edits the patch `own`, with which `render` gives `current`, until it gives `target`.
///
/// Merging has many special cases. So each difference gets the first of a few edits that `render` shows to work.
pub fn adopt(
    own: &[u8],
    current: &Config,
    target: &Config,
    render: impl Fn(&[u8]) -> Option<Config>,
) -> Result<Adopted, ConfigError> {
    let text = yaml::text(own)?;
    let mut old = Vec::new();
    for (line, body) in read::documents(text.as_bytes())? {
        if matches!(body, Node::List(_)) {
            return Err(ConfigError::AdoptJsonPatch);
        }
        old.push(Document::new(body).map_err(|error| error.on_line(line))?);
    }
    let is_reset = |document: &&Document| {
        let only_deletes = deletion::extract(document)
            .is_ok_and(|(_, body)| Document { body, id: document.id.clone() }.is_bare());
        only_deletes && old.iter().filter(|other| other.id == document.id).count() > 1
    };
    let (kept, edited): (Vec<&Document>, Vec<&Document>) = old.iter().partition(is_reset);
    let mut draft = Draft {
        tree: Tree(edited.into_iter().cloned().collect()),
        resets: kept.iter().copied().cloned().collect(),
    };
    let (wanted, mut secrets) = (Tree::of(target), Vec::new());
    for address in differences(&Tree::of(current), &wanted) {
        let works = |draft: &Draft| {
            let rendered = render(draft.text().as_bytes());
            rendered.is_some_and(|config| meaning(&Tree::of(&config), &address) == meaning(&wanted, &address))
        };
        let cannot = || ConfigError::CannotAdopt.at(&address.path());
        draft = edits(&draft, &address, &wanted).into_iter().find(works).ok_or_else(cannot)?;
        let written = wanted.get(&address).and(draft.tree.get(&address));
        if written.is_some_and(|node| !PublicValues::default().allow_node(&address, node)) {
            secrets.push(address.path().to_string());
        }
    }
    let now = |document| {
        let is_kept = is_reset(&document);
        if is_kept { Some(&document.body) } else { draft.tree.get(&Address::root(&document.id)) }
    };
    let is_new = |document: &&Document| old.iter().all(|other| other.id != document.id);
    let (mut before, mut after) =
        (Vec::new(), Vec::from_iter(draft.tree.0.iter().filter(is_new).map(|new| &new.body)));
    // Only the deletions in v1alpha1 are done first wherever they stand.
    for reset in &draft.resets[kept.len()..] {
        if reset.id.is_v1alpha1() { after.push(&reset.body) } else { before.push(&reset.body) }
    }
    let pairs = Vec::from_iter(old.iter().map(|document| (&document.body, now(document))));
    let text = rewrite::rewrite(&text, &before, &pairs, &after);
    if render(text.as_bytes()).as_ref() != Some(target) {
        return Err(ConfigError::CannotEdit);
    }
    Ok(Adopted { text, secrets })
}

impl Draft {
    fn text(&self) -> String {
        // A file with no text at all would be refused as half written.
        "#\n".to_owned()
            + &emit::documents(self.resets.iter().chain(&self.tree.0).map(|document| &document.body))
    }

    fn with(&self, address: &Address, value: Option<Node>, model: &Tree) -> Self {
        let mut draft = self.clone();
        match value {
            Some(value) => set(&mut draft.tree, address, value, model),
            None => draft.tree.remove_and_prune(address, |_| true),
        }
        draft
    }
}

/// Like [`Tree::set`], but a new v1alpha1 document gets no `version`, which would make it look like a whole config.
fn set(tree: &mut Tree, address: &Address, value: Node, model: &Tree) {
    let root = Address::root(&address.document);
    if tree.get(&root).is_none() {
        tree.0.push(Document::bare(&address.document));
    }
    // What an earlier edit deleted is about to be set again.
    for above in address.ancestors().skip(1).filter(|above| *above != root) {
        if tree.get(&above).is_some_and(deletion::is_marker) {
            tree.remove(&above);
        }
    }
    tree.set(address, value, model);
}

/// The edits that could give `address` the value that it has in `wanted`, the plainest first.
fn edits(draft: &Draft, address: &Address, wanted: &Tree) -> Vec<Draft> {
    let mut marker = Map::new();
    match address.segments.last() {
        None => marker.extend(
            Document::bare(&address.document).body.entries().map(|(key, value)| (key.clone(), value.clone())),
        ),
        Some(Segment::Named(field, Value::Text(name) | Value::Number(name))) => {
            marker.insert(Key::new(field), Node::Scalar(Scalar::new(name, super::node::Style::Plain)));
        }
        Some(_) => {}
    }
    marker.insert(Key::new("$patch"), Node::Scalar(Scalar::string("delete")));
    // The target may lack the list that an item is deleted from.
    let mut model = wanted.clone();
    if let Some(list) = address.parent().filter(|list| address.is_unit() && model.get(list).is_none()) {
        model.set(&list, Node::List(Vec::new()), wanted);
    }
    let (unset, marker) = (draft.with(address, None, wanted), Node::Map(marker));
    let Some(value) = wanted.get(address).filter(|_| meaning(wanted, address).is_some()) else {
        return vec![unset, draft.with(address, Some(marker), &model)];
    };
    let whole = draft.with(address, Some(value.clone()), wanted);
    // A patch appends to a list, so it needs only the items after those that the layers under it have.
    let tails = (1..value.items().len()).map(|start| Node::List(value.items()[start..].to_vec()));
    let tails = tails.map(|tail| draft.with(address, Some(tail), wanted));
    let (mut anew, mut reset) = (whole.clone(), Tree::default());
    set(&mut reset, address, marker, wanted);
    anew.resets.extend(reset.0);
    [whole].into_iter().chain(tails).chain([unset, anew]).collect()
}

/// `None` if nothing is set there.
fn meaning(tree: &Tree, address: &Address) -> Option<Value> {
    let is_field = address.parent().is_some_and(|parent| matches!(parent.schema().form, Form::Section(_)));
    let node = tree.get(address).filter(|node| !(is_field && is_unset(node, address.schema())))?;
    Some(Value::of(node, address.schema()))
}

/// The smallest parts in which the two differ, and that a patch can set by themselves.
fn differences(from: &Tree, to: &Tree) -> Vec<Address> {
    let ids = IndexSet::<_>::from_iter(from.0.iter().chain(&to.0).map(|document| &document.id));
    let (mut open, mut found) = (Vec::from_iter(ids.into_iter().rev().map(Address::root)), Vec::new());
    while let Some(address) = open.pop() {
        if meaning(from, &address) == meaning(to, &address) {
            continue;
        }
        let sides = Vec::from_iter([from, to].into_iter().filter_map(|tree| tree.get(&address)));
        let schema = address.schema();
        let is_field =
            address.parent().is_some_and(|parent| matches!(parent.schema().form, Form::Section(_)));
        // An absent section is an empty one. An absent document, item or map entry is not.
        let has_parts =
            !address.is_set_whole() && (sides.len() == 2 || (is_field && !schema.presence_matters));
        let keys =
            sides.iter().flat_map(|node| node.entries()).map(|(key, _)| Segment::Key(key.text().into()));
        let items = sides.iter().flat_map(|node| node.items()).map(|item| address.segment_of(item));
        let parts = Vec::from_iter(keys.chain(items));
        let is_named = |part: &Segment| matches!(part, Segment::Named(_, Value::Text(_) | Value::Number(_)));
        let are_maps = sides.iter().all(|node| matches!(node, Node::Map(_)));
        if has_parts && (are_maps || (schema.item_key.is_some() && parts.iter().all(is_named))) {
            let parts = std::collections::BTreeSet::from_iter(parts);
            open.extend(parts.into_iter().rev().map(|part| address.join(part)));
        } else {
            found.push(address);
        }
    }
    found
}
