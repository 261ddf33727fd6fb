//! A YAML tree that remembers how its scalars were spelled. No type here has `Debug`: they hold secrets.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use indexmap::IndexMap;

use crate::model::same_text;

#[derive(Clone)]
pub(super) enum Node {
    Scalar(Scalar),
    List(Vec<Node>),
    Map(Map),
}

pub(super) type Map = IndexMap<Key, Node>;

#[derive(Clone)]
pub(super) struct Scalar {
    pub text: Arc<str>,
    pub style: Style,
    /// Its line in the text that it was read from, or 0.
    pub line: u32,
    /// Whether this is a key in `{…}` with no value. YAML reads `{password: a,b}` as having the key `b`, so
    /// such a key may be a part of a secret.
    pub lacks_value: bool,
    /// Its column if this is a key in `{…}` that follows an unquoted value and a comma, or 0. YAML reads
    /// `{password: a,b: c}` as having the key `b`, so such a key may be a part of a secret too.
    pub column_after_comma: u32,
    /// Whether there is no space between that comma and the key.
    pub touches_comma: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Block,
    /// Bytes that are not UTF-8. The text is their base64.
    Binary,
}

/// Keys are the same if their text is, however they are quoted.
#[derive(Clone)]
pub(super) struct Key(pub Scalar);

impl Scalar {
    pub fn new(text: &str, style: Style) -> Self {
        Self {
            text: text.into(),
            style,
            line: 0,
            lacks_value: false,
            column_after_comma: 0,
            touches_comma: false,
        }
    }

    pub fn is_null(&self) -> bool {
        self.style == Style::Plain && matches!(&*self.text, "" | "~" | "null" | "Null" | "NULL")
    }
}

impl Key {
    pub fn new(text: &str) -> Self {
        Self(Scalar::string(text))
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text().hash(state);
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        self.text()
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self, Node::Scalar(scalar) if scalar.is_null())
    }

    /// A scalar's text, unless it is null or empty, which Talos takes as not set.
    pub fn text(&self) -> Option<&str> {
        match self {
            Node::Scalar(scalar) if !scalar.is_null() && !scalar.text.is_empty() => Some(&scalar.text),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match self {
            // Most sections have a few keys, which are quicker to go through than to hash.
            Node::Map(map) if map.len() <= 16 => {
                map.iter().find_map(|(own, value)| same_text(own.text(), key).then_some(value))
            }
            Node::Map(map) => map.get(key),
            _ => None,
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        match self {
            Node::Map(map) => map.get_mut(key),
            _ => None,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Node)> {
        let map = if let Node::Map(map) = self { Some(map) } else { None };
        map.into_iter().flatten()
    }

    pub fn items(&self) -> &[Node] {
        if let Node::List(items) = self { items } else { &[] }
    }

    /// Follows field names joined by dots.
    pub fn at(&self, fields: &str) -> Option<&Node> {
        fields.split('.').try_fold(self, Node::get)
    }

    pub fn text_at(&self, fields: &str) -> Option<&str> {
        self.at(fields)?.text()
    }

    pub fn items_at(&self, fields: &str) -> &[Node] {
        self.at(fields).map_or(&[], Node::items)
    }

    /// Sets a field, making the sections on the way to it.
    pub fn set_at(&mut self, fields: &str, value: Node) {
        *fields.split('.').fold(self, Node::field_mut) = value;
    }

    pub fn remove_at(&mut self, fields: &str) -> Option<Node> {
        match (fields.split_once('.'), self) {
            (Some((first, rest)), parent) => parent.get_mut(first)?.remove_at(rest),
            (None, Node::Map(map)) => map.shift_remove(fields),
            (None, _) => None,
        }
    }

    pub fn field_mut(&mut self, name: &str) -> &mut Node {
        match self {
            Node::Map(map) => map.entry(Key::new(name)).or_insert_with(|| Node::Map(Map::new())),
            other => {
                *other = Node::Map(Map::new());
                other.field_mut(name)
            }
        }
    }
}
