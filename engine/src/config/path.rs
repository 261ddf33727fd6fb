//! A place in a config, and how to print it without giving a secret away.

use std::{fmt, net::IpAddr};

use super::{document_id::DocumentId, schema::Form};

pub(super) const HIDDEN: &str = "<hidden>";
const MAX_NAME: usize = 100;
const MAX_PATH: usize = 250;

#[derive(Clone)]
pub(super) struct Path<'a> {
    document: &'a DocumentId,
    segments: Vec<Segment<'a>>,
    /// Keys that are not printed, whatever they look like.
    hidden: &'a [&'a str],
}

#[derive(Clone, Copy)]
enum Segment<'a> {
    Key(&'a str),
    /// A list item, by the value of the field that identifies it.
    Named(&'a str),
    Index(usize),
}

impl<'a> Path<'a> {
    pub fn new(document: &'a DocumentId) -> Self {
        Self { document, segments: Vec::new(), hidden: &[] }
    }

    pub fn hiding(self, hidden: &'a [&'a str]) -> Self {
        Self { hidden, ..self }
    }

    pub fn key(&self, key: &'a str) -> Self {
        self.with(Segment::Key(key))
    }

    pub fn named(&self, name: &'a str) -> Self {
        self.with(Segment::Named(name))
    }

    pub fn index(&self, index: usize) -> Self {
        self.with(Segment::Index(index))
    }

    fn with(&self, segment: Segment<'a>) -> Self {
        Self { segments: [&self.segments[..], &[segment]].concat(), ..*self }
    }

    pub fn document(&self) -> &'a DocumentId {
        self.document
    }

    pub fn is_in_v1alpha1(&self) -> bool {
        self.document.is_v1alpha1()
    }

    /// Whether this is one of the places or lies inside one.
    ///
    /// A place is a kind, if any, and keys, joined by dots. Names of documents and list items are left
    /// out, and a `*` at the end of a part stands for any text.
    pub fn is_within(&self, places: &[&str]) -> bool {
        let parts = self.parts();
        places.iter().any(|place| depth_below(&parts, place).is_some())
    }

    pub fn is_one_of(&self, places: &[&str]) -> bool {
        let parts = self.parts();
        places.iter().any(|place| depth_below(&parts, place) == Some(0))
    }

    /// The kind, unless it is v1alpha1, and the keys.
    pub fn parts(&self) -> Vec<&'a str> {
        let kind = (!self.is_in_v1alpha1()).then_some(self.document.kind.as_str());
        let keys = self
            .segments
            .iter()
            .filter_map(|segment| if let Segment::Key(key) = segment { Some(*key) } else { None });
        kind.into_iter().chain(keys).collect()
    }

    /// Whether the table of fields has the kind and each key. Maps and free-form values may have any key.
    pub fn is_in_schema(&self) -> bool {
        let root = self.document.schema();
        let end = self.segments.iter().try_fold(root, |schema, segment| match (segment, &schema.form) {
            (Segment::Key(key), Form::Section(_)) => schema.field(key),
            (Segment::Key(key), _) => Some(schema.child(key)),
            _ => Some(schema.item()),
        });
        !root.is_free() && end.is_some()
    }
}

/// How many of a path's `parts` follow `place`, or `None` if the path is not inside that place.
pub(super) fn depth_below(parts: &[&str], place: &str) -> Option<usize> {
    let fits = |wanted: &str, part: &str| match wanted.strip_suffix('*') {
        Some(start) => part.starts_with(start),
        None => part == wanted,
    };
    let mut parts = parts.iter();
    let is_inside = place.split('.').all(|wanted| parts.next().is_some_and(|part| fits(wanted, part)));
    is_inside.then_some(parts.len())
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = match (self.document.kind.as_str(), self.document.name.as_str()) {
            ("", _) if self.segments.is_empty() => "v1alpha1".to_owned(),
            ("", _) => String::new(),
            (kind, "") => shown(kind).to_owned(),
            (kind, name) => format!("{}/{}", shown(kind), shown(name)),
        };
        for segment in &self.segments {
            text += &match segment {
                Segment::Key(key) if self.hidden.contains(key) => format!(".{HIDDEN}"),
                Segment::Key(key) if text.is_empty() => shown(key).to_owned(),
                Segment::Key(key) => format!(".{}", shown(key)),
                Segment::Named(name) => format!("[{}]", shown(name)),
                Segment::Index(index) => format!("[{index}]"),
            };
        }
        match text.get(..MAX_PATH).filter(|_| text.len() > MAX_PATH) {
            Some(start) => write!(f, "{start}…"),
            None => f.write_str(&text),
        }
    }
}

/// A key, unless it could be a secret that slipped there: `TOKEN=…`, `user:password@host`, a bare token.
fn shown(key: &str) -> &str {
    let without_port = key.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = without_port.map_or(key, |(host, _)| host);
    let is_name = (1..=MAX_NAME).contains(&key.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/*$".contains(c))
        && !name.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random);
    if is_name || key.parse::<IpAddr>().is_ok() { key } else { HIDDEN }
}

/// Whether `word` could be a token. A link's name has up to 15 characters, and a Talos token's secret has 16.
pub(super) fn looks_random(word: &str) -> bool {
    let capitals = word.bytes().filter(u8::is_ascii_uppercase).count();
    word.len() >= 16 && (word.bytes().any(|byte| byte.is_ascii_digit()) || 5 * capitals > 2 * word.len())
}
