//! Reads YAML into [`Node`]s the way Talos's parser does, within limits.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{
    ConfigError,
    node::{Key, Map, Node, Scalar, Style},
    unpack,
};
use crate::model::yaml::{self, MAX_BYTES};

/// Keeps every recursion over a tree far from the end of the stack. A static pod nests about 15 deep.
const MAX_DEPTH: usize = 64;
/// Bounds what aliases can expand to. A generated config has about 300 keys and values.
const MAX_NODES: usize = 200_000;

/// The documents that hold something, each with the line that it starts on.
pub(super) fn documents(bytes: &[u8]) -> Result<Vec<(usize, Node)>, ConfigError> {
    let bytes = unpack(bytes)?;
    let text = yaml::text(&bytes)?;
    if let Some(at) = text.find('\0') {
        let line = 1 + text[..at].matches('\n').count();
        return Err(ConfigError::NulByte.on_line(line));
    }
    let mut options = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
        emit_anchor_events: true,
        emit_unresolved_aliases: true,
    };
    options.set_emit_comments(false);
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(&text, options),
        text: &text,
        line: 1,
        start: (0, 0),
        end: 0,
        document: 0,
        anchor_names: BTreeMap::new(),
        anchored: BTreeMap::new(),
        budget: Budget::default(),
    };
    reader.stream().map_err(|error| error.on_line(reader.line))
}

/// Counts the nodes and bytes read so far, so that aliases cannot expand a small file without limit.
#[derive(Default)]
pub(super) struct Budget {
    nodes: usize,
    bytes: usize,
}

impl Budget {
    /// Counts a copy of `node` that is put at `depth`. Fails if that exceeds a limit.
    pub fn charge(&mut self, node: &Node, depth: usize) -> Result<(), ConfigError> {
        match node {
            Node::Scalar(scalar) => self.charge_one(scalar.text.len(), depth),
            Node::List(items) => {
                self.charge_one(0, depth)?;
                items.iter().try_for_each(|item| self.charge(item, depth + 1))
            }
            Node::Map(map) => {
                self.charge_one(0, depth)?;
                map.iter().try_for_each(|(key, value)| {
                    self.charge_one(key.text().len(), depth + 1)?;
                    self.charge(value, depth + 1)
                })
            }
        }
    }

    fn charge_one(&mut self, bytes: usize, depth: usize) -> Result<(), ConfigError> {
        self.nodes += 1;
        self.bytes += bytes;
        if depth > MAX_DEPTH {
            Err(ConfigError::TooDeep(MAX_DEPTH))
        } else if self.nodes > MAX_NODES {
            Err(ConfigError::TooManyNodes(MAX_NODES))
        } else if self.bytes > MAX_BYTES {
            Err(ConfigError::ExpandsTooFar)
        } else {
            Ok(())
        }
    }
}

/// A document's number and the parser's number for an anchor in it.
type AnchorId = (usize, usize);

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    line: usize,
    /// The first byte of the last event, and its column.
    start: (usize, usize),
    /// The byte after the last event.
    end: usize,
    document: usize,
    /// Talos lets an alias reach into earlier documents, which the parser does not.
    anchor_names: BTreeMap<String, AnchorId>,
    anchored: BTreeMap<AnchorId, Node>,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn stream(&mut self) -> Result<Vec<(usize, Node)>, ConfigError> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(documents),
                Event::DocumentStart { .. } => {
                    self.document += 1;
                    let first = self.next()?;
                    let line = self.line;
                    let body = self.node(first, 0)?;
                    if body.get("sops").is_some() {
                        return Err(ConfigError::Encrypted);
                    }
                    if !body.is_null() && !matches!(&body, Node::Map(map) if map.is_empty()) {
                        documents.push((line, body));
                    }
                }
                _ => {}
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, ConfigError> {
        loop {
            match self.parser.next() {
                None => return Err(ConfigError::EndsEarly),
                Some(Err(error)) => {
                    self.line = error.marker().line();
                    return Err(invalid(&error));
                }
                Some(Ok((Event::Anchor { anchor_id, name, .. }, _))) => {
                    self.anchor_names.insert(name.into_owned(), (self.document, anchor_id));
                }
                Some(Ok((event, span))) => {
                    (self.line, self.end) = (span.start.line(), span.end.byte_offset().unwrap_or_default());
                    self.start = (span.start.byte_offset().unwrap_or_default(), span.start.col() + 1);
                    return Ok(event);
                }
            }
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, ConfigError> {
        let (node, anchor) = match event {
            Event::Alias { anchor_id, .. } => return self.alias(Some((self.document, anchor_id)), depth),
            Event::UnresolvedAlias { name, .. } => {
                return self.alias(self.anchor_names.get(&*name).copied(), depth);
            }
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.budget.charge_one(value.len(), depth)?;
                (
                    Node::Scalar(Scalar { line: self.line as u32, ..scalar(&value, style, tag.as_deref())? }),
                    anchor_id,
                )
            }
            Event::SequenceStart { anchor_id, .. } => (self.list(depth)?, anchor_id),
            Event::MappingStart { anchor_id, .. } => (self.map(depth)?, anchor_id),
            _ => return Err(ConfigError::MissingValue),
        };
        if anchor != 0 {
            // The copy shares its text with the original, so only its nodes cost anything.
            let mut copy = Budget { nodes: self.budget.nodes, bytes: 0 };
            copy.charge(&node, depth)?;
            self.budget.nodes = copy.nodes;
            self.anchored.insert((self.document, anchor), node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: Option<AnchorId>, depth: usize) -> Result<Node, ConfigError> {
        let Some(node) = anchor.and_then(|anchor| self.anchored.get(&anchor)) else {
            return Err(ConfigError::UnknownAlias);
        };
        self.budget.charge(node, depth)?;
        Ok(node.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Node, ConfigError> {
        self.budget.charge_one(0, depth)?;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(Node::List(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Node, ConfigError> {
        self.budget.charge_one(0, depth)?;
        let mut map = Map::new();
        let (mut inherited, mut unquoted_end) = (Vec::new(), None);
        loop {
            let key = match self.next()? {
                Event::MappingEnd { .. } => break,
                event => self.node(event, depth + 1)?,
            };
            let Node::Scalar(mut key) = key else {
                return Err(ConfigError::ComplexKey);
            };
            if key.style == Style::Plain && &*key.text == "<<" {
                inherited.extend(merged_maps(self.value(depth)?)?);
            } else if map.contains_key(&*key.text) {
                return Err(ConfigError::DuplicateKey);
            } else {
                let after_key = self.text.get(self.end..).unwrap_or_default();
                key.lacks_value = after_key.trim_start().starts_with([',', '}', ']']);
                let gap = unquoted_end.and_then(|end| self.text.get(end..self.start.0)).unwrap_or_default();
                // A quoted key, as in JSON without spaces, is not the rest of an unquoted value.
                if gap.trim_matches(' ') == "," && key.style == Style::Plain {
                    (key.column_after_comma, key.touches_comma) = (self.start.1 as u32, gap.ends_with(','));
                }
                let value = self.value(depth)?;
                unquoted_end = matches!(&value, Node::Scalar(scalar) if scalar.style == Style::Plain)
                    .then_some(self.end);
                map.insert(Key(key), value);
            }
        }
        for (key, value) in inherited.into_iter().flatten() {
            map.entry(key).or_insert(value);
        }
        map.shrink_to_fit();
        Ok(Node::Map(map))
    }

    fn value(&mut self, map_depth: usize) -> Result<Node, ConfigError> {
        let event = self.next()?;
        self.node(event, map_depth + 1)
    }
}

fn merged_maps(value: Node) -> Result<Vec<Map>, ConfigError> {
    let sources = if let Node::List(items) = value { items } else { vec![value] };
    let map = |source| match source {
        Node::Map(map) => Ok(map),
        _ => Err(ConfigError::InvalidMerge),
    };
    sources.into_iter().map(map).collect()
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar, ConfigError> {
    if text.starts_with("ENC[") && text.ends_with(']') {
        return Err(ConfigError::Encrypted);
    }
    let style = match style {
        ScalarStyle::Plain { .. } => Style::Plain,
        ScalarStyle::SingleQuoted { .. } => Style::SingleQuoted,
        ScalarStyle::DoubleQuoted { .. } => Style::DoubleQuoted,
        _ => Style::Block,
    };
    let Some(tag) = tag else { return Ok(Scalar::new(text, style)) };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("binary") => binary(text),
        Some("bool" | "int" | "float" | "null" | "timestamp" | "merge") => {
            Ok(Scalar::new(text, Style::Plain))
        }
        // Talos reads a scalar with any other tag as a string.
        _ if style == Style::Plain => Ok(Scalar::new(text, Style::DoubleQuoted)),
        _ => Ok(Scalar::new(text, style)),
    }
}

fn binary(text: &str) -> Result<Scalar, ConfigError> {
    let packed: String = text.split_ascii_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(&packed).map_err(|_| ConfigError::NotBase64)?;
    Ok(match str::from_utf8(&bytes) {
        Ok(text) => Scalar::new(text, Style::DoubleQuoted),
        Err(_) => Scalar::new(&packed, Style::Binary),
    })
}

fn invalid(error: &ScanError) -> ConfigError {
    let cause = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return ConfigError::TooDeep(MAX_DEPTH),
        // These are the parser's messages that can quote the input.
        ErrorKind::UnexpectedCharacter { .. } | ErrorKind::Custom(_) | ErrorKind::InputDecoding { .. } => {
            "unexpected character".to_owned()
        }
        _ => error.info(),
    };
    ConfigError::Syntax { column: error.marker().col() + 1, cause }
}

/// Whether SOPS has encrypted this file. It then has a `mac`, whichever of its values are encrypted.
pub fn is_encrypted(bytes: &[u8]) -> bool {
    let is_mac = |line: &str| {
        let field = line.trim_start().trim_start_matches('"').strip_prefix("mac");
        field
            .is_some_and(|rest| rest.trim_start_matches(['"', '\'', ':', ' ']).starts_with("ENC[AES256_GCM,"))
    };
    yaml::text(bytes).is_ok_and(|text| text.lines().any(is_mac))
}
