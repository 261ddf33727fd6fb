//! Names one value in a config, so that it can be found again in another config.

use std::collections::BTreeMap;

use super::{
    Config,
    document::Document,
    document_id::DocumentId,
    merge::{identities, is_left_out},
    node::{Key, Map, Node},
    path::Path,
    scalar::Value,
    schema::{Form, Schema},
};

/// Lists that talosctl only appends to, although two items with the same value in this field would clash.
const NAMED_ITEMS: &[(&str, &str)] = &[
    ("cluster.apiServer.extraVolumes", "mountPath"),
    ("cluster.controllerManager.extraVolumes", "mountPath"),
    ("cluster.inlineManifests", "name"),
    ("cluster.scheduler.extraVolumes", "mountPath"),
    ("machine.files", "path"),
    ("machine.kernel.modules", "name"),
    ("machine.kubelet.extraMounts", "destination"),
    ("machine.pods", "metadata.name"),
    ("machine.seccompProfiles", "name"),
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Key(String),
    /// The list item that has this value in this field.
    Named(&'static str, Value),
    /// The list item that is this value.
    Equal(Value),
}

/// Addresses sort so that a value is followed directly by all that it contains.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub document: DocumentId,
    pub segments: Vec<Segment>,
}

/// What is at an address, without the parts that have addresses of their own.
#[derive(Clone, PartialEq)]
pub(super) enum Content {
    Leaf(Value),
    Map,
    List,
}

pub(super) type Contents = BTreeMap<Address, Content>;

/// How far [`contents`] takes values apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grain {
    /// A value that a patch replaces whole is one leaf.
    Patch,
    /// Every key of a map has an address, as it has a line in a diff.
    Diff,
}

impl Address {
    pub fn root(document: &DocumentId) -> Self {
        Self { document: document.clone(), segments: Vec::new() }
    }

    pub fn join(&self, segment: Segment) -> Self {
        Self { document: self.document.clone(), segments: [&self.segments[..], &[segment]].concat() }
    }

    pub fn key(&self, key: &str) -> Self {
        self.join(Segment::Key(key.to_owned()))
    }

    pub fn parent(&self) -> Option<Self> {
        let (_, segments) = self.segments.split_last()?;
        Some(Self { document: self.document.clone(), segments: segments.to_vec() })
    }

    /// This address, and then those of the values that contain it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.document == other.document && other.segments.starts_with(&self.segments)
    }

    /// Whether this is a document or a named list item, which may be invalid without some of its fields.
    pub fn is_unit(&self) -> bool {
        matches!(self.segments.last(), None | Some(Segment::Named(..)))
    }

    /// Whether `field` only says which document or list item this is.
    pub fn is_identified_by(&self, field: &str) -> bool {
        match self.segments.last() {
            None => self.document.is_header(field),
            Some(Segment::Named(name, _)) => *name == field,
            Some(_) => false,
        }
    }

    pub fn schema(&self) -> &'static Schema {
        self.segments.iter().fold(self.document.schema(), |schema, segment| match segment {
            Segment::Key(key) => schema.child(key),
            _ => schema.item(),
        })
    }

    /// The form that is safe to print. An item without a name has the path of its list.
    pub fn path(&self) -> Path<'_> {
        self.segments.iter().fold(Path::new(&self.document), |path, segment| match segment {
            Segment::Key(key) => path.key(key),
            Segment::Named(_, Value::Text(name) | Value::Number(name)) => path.named(name),
            _ => path,
        })
    }

    /// Whether a person who writes `text` means exactly this address. A document's name may be left out.
    pub fn is_spelled(&self, text: &str) -> bool {
        let mut below = String::new();
        for segment in &self.segments {
            match segment {
                Segment::Key(key) => below += &format!(".{key}"),
                Segment::Named(_, Value::Text(name) | Value::Number(name)) => below += &format!("[{name}]"),
                _ => return false,
            }
        }
        let DocumentId { kind, name, .. } = &self.document;
        match text.strip_prefix(kind.as_str()) {
            _ if kind.is_empty() => below.strip_prefix('.') == Some(text),
            Some(rest) => rest == below || rest == format!("/{name}{below}"),
            None => false,
        }
    }

    /// Whether this is one of `paths`, or lies below one.
    pub fn is_under(&self, paths: &[String]) -> bool {
        !paths.is_empty() && self.ancestors().any(|above| paths.iter().any(|path| above.is_spelled(path)))
    }

    /// A text that no other address has. It can hold secrets.
    pub fn unique_text(&self) -> String {
        let DocumentId { kind, name, api_version } = &self.document;
        let mut parts = Vec::from([api_version, kind, name].map(|part| Value::Text(part.clone())));
        parts.extend(self.segments.iter().map(|segment| match segment {
            Segment::Key(key) => Value::Text(key.clone()),
            Segment::Named(field, value) => Value::Map([((*field).to_owned(), value.clone())].into()),
            Segment::Equal(value) => Value::List(vec![value.clone()]),
        }));
        Value::List(parts).to_string()
    }

    /// How `item` is found in the list at this address.
    pub fn segment_of(&self, item: &Node) -> Segment {
        let list = self.schema();
        let named = identities(item, list).next().or_else(|| {
            let (_, field) = NAMED_ITEMS.iter().find(|(list, _)| self.is_spelled(list))?;
            // Several items may append to one file.
            let name = item.text_at(field).filter(|_| item.text_at("op") != Some("append"))?;
            Some((*field, Value::Text(name.to_owned())))
        });
        named.map_or_else(
            || Segment::Equal(Value::of(item, list.item())),
            |(field, name)| Segment::Named(field, name),
        )
    }

    pub fn has_named_items(&self) -> bool {
        self.schema().item_key.is_some() || NAMED_ITEMS.iter().any(|(list, _)| self.is_spelled(list))
    }

    /// Whether a patch sets the value here as a whole, and does not merge into it.
    pub fn is_set_whole(&self) -> bool {
        let schema = self.schema();
        match self.segments.last() {
            Some(Segment::Equal(_)) => true,
            Some(Segment::Named(..)) => schema.is_free(),
            _ => schema.replaced || matches!(schema.form, Form::Argument),
        }
    }

    /// The value at this address, in the body of its document.
    pub fn find<'a>(&self, body: &'a Node) -> Option<&'a Node> {
        let (Some(parent), Some(last)) = (self.parent(), self.segments.last()) else { return Some(body) };
        let container = parent.find(body)?;
        match last {
            Segment::Key(key) => container.get(key),
            _ => container.items().iter().find(|item| parent.segment_of(item) == *last),
        }
    }

    fn find_mut<'a>(&self, body: &'a mut Node) -> Option<&'a mut Node> {
        let (Some(parent), Some(last)) = (self.parent(), self.segments.last()) else { return Some(body) };
        match (parent.find_mut(body)?, last) {
            (container, Segment::Key(key)) => container.get_mut(key),
            (Node::List(items), _) => items.iter_mut().find(|item| parent.segment_of(item) == *last),
            _ => None,
        }
    }

    /// `node`, which is at this address, with nothing in it but what identifies it.
    pub fn emptied(&self, node: &Node) -> Node {
        if matches!(node, Node::List(_)) {
            return Node::List(Vec::new());
        }
        let kept = node.entries().filter(|(key, _)| self.is_identified_by(key.text()));
        Node::Map(kept.map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

/// The documents of a config or a patch, for editing by address.
#[derive(Clone, Default)]
pub(super) struct Tree(pub Vec<Document>);

impl Tree {
    pub fn of(config: &Config) -> Self {
        Self(config.documents().cloned().collect())
    }

    pub fn body_mut(&mut self, id: &DocumentId) -> Option<&mut Node> {
        self.0.iter_mut().find(|document| document.id == *id).map(|document| &mut document.body)
    }

    pub fn get(&self, address: &Address) -> Option<&Node> {
        address.find(&self.0.iter().find(|document| document.id == address.document)?.body)
    }

    /// Whether there is a map or a list at `address` that holds nothing but what identifies it.
    pub fn is_empty_at(&self, address: &Address) -> bool {
        self.get(address).is_some_and(|node| {
            !matches!(node, Node::Scalar(_))
                && node.items().is_empty()
                && node.entries().all(|(key, _)| address.is_identified_by(key.text()))
        })
    }

    /// Puts `value` at `address`. The maps and lists on the way that are missing are made like those in `model`.
    pub fn set(&mut self, address: &Address, value: Node, model: &Tree) {
        let (Some(parent), Some(last)) = (address.parent(), address.segments.last()) else {
            match self.body_mut(&address.document) {
                Some(body) => *body = value,
                None => self.0.push(Document { id: address.document.clone(), body: value }),
            }
            return;
        };
        let is_key = matches!(last, Segment::Key(_));
        let fits =
            |node: &Node| if is_key { matches!(node, Node::Map(_)) } else { matches!(node, Node::List(_)) };
        if !self.get(&parent).is_some_and(fits) {
            let like = model.get(&parent).map_or_else(|| Node::Map(Map::new()), |node| parent.emptied(node));
            self.set(&parent, like, model);
        }
        match (self.body_mut(&address.document).and_then(|body| parent.find_mut(body)), last) {
            (Some(Node::Map(map)), Segment::Key(key)) => drop(map.insert(Key::new(key), value)),
            (Some(Node::List(items)), _) => {
                match items.iter().position(|item| parent.segment_of(item) == *last) {
                    Some(position) => items[position] = value,
                    None => items.push(value),
                }
            }
            _ => {}
        }
    }

    pub fn remove(&mut self, address: &Address) {
        let (Some(parent), Some(last)) = (address.parent(), address.segments.last()) else {
            return self.0.retain(|document| document.id != address.document);
        };
        match (self.body_mut(&address.document).and_then(|body| parent.find_mut(body)), last) {
            (Some(Node::Map(map)), Segment::Key(key)) => drop(map.shift_remove(key.as_str())),
            (Some(Node::List(items)), _) => items.retain(|item| parent.segment_of(item) != *last),
            _ => {}
        }
    }

    /// Removes the value, and then each map or list around it that has become empty and that `may_go` allows.
    pub fn remove_and_prune(&mut self, address: &Address, may_go: impl Fn(&Address) -> bool) {
        self.remove(address);
        for above in address.ancestors().skip(1) {
            if !self.is_empty_at(&above) || !may_go(&above) {
                return;
            }
            self.remove(&above);
        }
    }

    /// Every value that is set, with the maps and lists around it.
    pub fn contents(&self, grain: Grain) -> Contents {
        let mut contents = Contents::new();
        for Document { id, body } in &self.0 {
            collect(body, Address::root(id), grain, &mut contents);
        }
        contents
    }
}

fn collect(node: &Node, address: Address, grain: Grain, contents: &mut Contents) {
    let schema = address.schema();
    let is_key = matches!(address.segments.last(), Some(Segment::Key(_)));
    let has_finer_parts = grain == Grain::Diff && is_key && matches!(node, Node::Map(_));
    let is_leaf = !address.segments.is_empty() && address.is_set_whole() && !has_finer_parts;
    let content = match node {
        Node::Map(map) if !is_leaf => {
            for (key, value) in map {
                if !address.is_identified_by(key.text()) && !is_left_out(key.text(), value, schema) {
                    collect(value, address.key(key.text()), grain, contents);
                }
            }
            Content::Map
        }
        Node::List(items) if !is_leaf => {
            for item in items.iter().filter(|item| !item.is_null()) {
                collect(item, address.join(address.segment_of(item)), grain, contents);
            }
            Content::List
        }
        _ => Content::Leaf(Value::of(node, schema)),
    };
    contents.entry(address).or_insert(content);
}
