//! The Image Factory's schematic file, and its id.
//!
//! The id is the SHA-256 of the schematic as the factory writes it out again with go-yaml: known fields in a fixed
//! order, empty ones left out, and four spaces for each level.

use std::{cmp::Ordering, fmt};

use super::{
    ConfigError,
    node::{Node, Scalar},
    path::HIDDEN,
    read,
    scalar::{self, Value},
};
use crate::model::{Schematic, clip, sha256_hex};

const INDENT: usize = 4;

enum Type {
    Text,
    Bool,
    Number {
        max: u64,
    },
    List(&'static Type),
    /// The fields in the factory's order, each with whether it is written even if it is empty.
    Section(&'static [(&'static str, Type, bool)]),
    Free,
}

const TEXTS: Type = Type::List(&Type::Text);
const META: Type = Type::Section(&[("key", Type::Number { max: 255 }, true), ("value", Type::Text, true)]);
const OVERLAY: Type =
    Type::Section(&[("image", Type::Text, true), ("name", Type::Text, true), ("options", Type::Free, false)]);
const SECURE_BOOT: Type =
    Type::Section(&[("enrollKeys", Type::Text, false), ("includeWellKnownCertificates", Type::Bool, false)]);
const CUSTOMIZATION: Type = Type::Section(&[
    ("embeddedMachineConfiguration", Type::Text, false),
    ("extraKernelArgs", TEXTS, false),
    ("meta", Type::List(&META), false),
    ("systemExtensions", Type::Section(&[("officialExtensions", TEXTS, false)]), false),
    ("bootloader", Type::Text, false),
    ("secureboot", SECURE_BOOT, false),
    ("diskImage", Type::Section(&[("sectorSize", Type::Number { max: u32::MAX as u64 }, false)]), false),
]);
const SCHEMATIC: Type = Type::Section(&[
    ("owner", Type::Text, false),
    ("overlay", OVERLAY, false),
    ("customization", CUSTOMIZATION, true),
]);

/// A value as the factory has decoded it.
enum Decoded {
    Text(String),
    /// A number, a boolean or null, as it is written.
    Bare(String),
    List(Vec<Decoded>),
    Map(Vec<(String, Decoded)>),
}

#[derive(Clone, PartialEq, Eq)]
pub struct SchematicFile {
    text: String,
    pub extensions: Vec<String>,
}

impl SchematicFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        super::refuse_template("", bytes).map_err(|_| ConfigError::SchematicTemplate)?;
        let body = match read::documents(bytes)?.as_slice() {
            // A file that is cut after its first line would take every extension off the nodes.
            [(_, body)]
                if body.entries().all(|(_, value)| value.is_null()) && matches!(body, Node::Map(_)) =>
            {
                None
            }
            [(_, body)] => Some(body.clone()),
            [] => None,
            [_, (line, _), ..] => return Err(ConfigError::SeveralSchematics.on_line(*line)),
        };
        let body = body.ok_or(ConfigError::EmptySchematic)?;
        let mut text = String::new();
        write(&mut text, &decode(&body, &SCHEMATIC, "")?, 0, 0);
        let extensions = body.items_at("customization.systemExtensions.officialExtensions");
        Ok(Self { text, extensions: extensions.iter().filter_map(Node::text).map(clip).collect() })
    }

    pub fn id(&self) -> Schematic {
        Schematic(sha256_hex(&self.text))
    }

    /// What the factory is sent. Kernel arguments and an embedded config can hold secrets.
    pub fn text(&self) -> &str {
        &self.text
    }
}

impl fmt::Debug for SchematicFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "schematic {}", self.id())
    }
}

fn decode(node: &Node, wanted: &Type, path: &str) -> Result<Decoded, ConfigError> {
    let null = Node::Scalar(Scalar::new("", super::node::Style::Plain));
    let refuse = |expected: &str| {
        let place = if path.is_empty() { "the schematic" } else { path.trim_start_matches('.') };
        Err(ConfigError::Expected(expected.into()).at(&place))
    };
    let value = if let Node::Scalar(scalar) = node { Some(scalar::untyped(scalar)) } else { None };
    Ok(match (wanted, node, value) {
        (Type::Text, _, Some(Value::Null)) => Decoded::Text(String::new()),
        (Type::Text, Node::Scalar(scalar), _) if path.ends_with(".bootloader") => {
            match scalar.text.to_lowercase().as_str() {
                "none" | "" => Decoded::Text(String::new()),
                name @ ("dual-boot" | "sd-boot" | "grub") => Decoded::Text(name.into()),
                _ => return refuse("dual-boot, sd-boot or grub"),
            }
        }
        (Type::Text, Node::Scalar(scalar), _) => Decoded::Text(scalar.text.to_string()),
        (Type::Text, ..) => return refuse("a single value"),
        (Type::Bool, _, Some(Value::Null)) => Decoded::Bare("false".into()),
        (Type::Bool, Node::Scalar(scalar), _)
            if let Some(value) = super::schema::ScalarType::Bool.read(scalar) =>
        {
            Decoded::Bare(value.to_string())
        }
        (Type::Bool, ..) => return refuse("true or false"),
        (Type::Number { .. }, _, Some(Value::Null)) => Decoded::Bare("0".into()),
        (Type::Number { max }, _, Some(Value::Number(digits)))
            if digits.parse().is_ok_and(|number: u64| number <= *max) =>
        {
            Decoded::Bare(digits)
        }
        (Type::Number { max }, ..) => return refuse(&format!("a number from 0 to {max}")),
        (Type::List(item), Node::List(_), _) | (Type::List(item), _, Some(Value::Null)) => {
            let items = node.items().iter().filter(|node| !node.is_null());
            Decoded::List(items.map(|node| decode(node, item, path)).collect::<Result<_, _>>()?)
        }
        (Type::List(_), ..) => return refuse("a list"),
        (Type::Section(fields), Node::Map(_), _) | (Type::Section(fields), _, Some(Value::Null)) => {
            if let Some((key, _)) =
                node.entries().find(|(key, _)| fields.iter().all(|(name, ..)| *name != key.text()))
            {
                let names = Vec::from_iter(fields.iter().map(|(name, ..)| *name)).join(", ");
                let field = if key.0.column_after_comma == 0 { clip(key.text()) } else { HIDDEN.into() };
                return Err(ConfigError::UnknownSchematicField { field, names }.on_line(key.0.line as usize));
            }
            let mut entries = Vec::new();
            for (name, field, is_always_written) in *fields {
                let value = decode(node.get(name).unwrap_or(&null), field, &format!("{path}.{name}"))?;
                let is_empty = match (field, &value) {
                    (Type::Free, Decoded::Map(entries)) => entries.is_empty(),
                    _ => value.is_zero(),
                };
                entries.extend((*is_always_written || !is_empty).then(|| ((*name).to_owned(), value)));
            }
            Decoded::Map(entries)
        }
        (Type::Free, Node::Map(_), _) => free(node),
        (Type::Free, _, Some(Value::Null)) => Decoded::Map(Vec::new()),
        (Type::Section(_) | Type::Free, ..) => return refuse("a map"),
    })
}

fn free(node: &Node) -> Decoded {
    match node {
        Node::Scalar(scalar) => match scalar::untyped(scalar) {
            Value::Text(text) => Decoded::Text(text),
            other => Decoded::Bare(other.to_string()),
        },
        Node::List(items) => Decoded::List(items.iter().map(free).collect()),
        Node::Map(map) => {
            let mut entries =
                Vec::from_iter(map.iter().map(|(key, value)| (key.text().to_owned(), free(value))));
            entries.sort_by(|(one, _), (other, _)| key_order(one, other));
            Decoded::Map(entries)
        }
    }
}

/// go-yaml sorts other characters before letters, and runs of digits by their value.
fn key_order(one: &str, other: &str) -> Ordering {
    let pieces = |key: &str| {
        let chars = Vec::from_iter(key.chars());
        let runs = chars.chunk_by(|before, next| before.is_ascii_digit() && next.is_ascii_digit());
        let piece =
            |run: &[char]| (run[0].is_alphabetic(), String::from_iter(run).parse::<u64>().ok(), run[0]);
        Vec::from_iter(runs.map(piece))
    };
    pieces(one).cmp(&pieces(other))
}

impl Decoded {
    fn is_zero(&self) -> bool {
        match self {
            Self::Text(text) => text.is_empty(),
            Self::Bare(text) => matches!(text.as_str(), "0" | "false"),
            Self::List(items) => items.is_empty(),
            Self::Map(entries) => entries.iter().all(|(key, value)| key != "options" && value.is_zero()),
        }
    }
}

/// Writes from the current column, and ends the last line. Further lines get `indent`, and the parent has `outer`.
fn write(out: &mut String, value: &Decoded, indent: usize, outer: usize) {
    let pad = |out: &mut String, index: usize| out.push_str(&" ".repeat(if index == 0 { 0 } else { indent }));
    match value {
        Decoded::Text(text) => write_text(out, text, indent, outer),
        Decoded::Bare(text) => *out += &format!("{text}\n"),
        Decoded::List(items) if items.is_empty() => *out += "[]\n",
        Decoded::Map(entries) if entries.is_empty() => *out += "{}\n",
        Decoded::List(items) => {
            for (index, item) in items.iter().enumerate() {
                pad(out, index);
                *out += "- ";
                write(out, item, indent + 2, indent);
            }
        }
        Decoded::Map(entries) => {
            let inner = (indent / INDENT + 1) * INDENT;
            for (index, (key, value)) in entries.iter().enumerate() {
                pad(out, index);
                *out += &one_line(key);
                let has_parts = matches!(value, Decoded::List(items) if !items.is_empty())
                    || matches!(value, Decoded::Map(entries) if !entries.is_empty());
                *out += &if has_parts { format!(":\n{:inner$}", "") } else { ": ".into() };
                write(out, value, inner, indent);
            }
        }
    }
}

fn is_printable(c: char) -> bool {
    matches!(c, '\t' | '\n' | ' '..='~' | '\u{a0}'..='\u{d7ff}' | '\u{e000}'..='\u{fffd}') && c != '\u{feff}'
}

fn write_text(out: &mut String, text: &str, indent: usize, outer: usize) {
    let fits_a_block = text.chars().all(is_printable);
    if !text.contains('\n') || !fits_a_block {
        return *out += &(one_line(text) + "\n");
    }
    let hint = if text.starts_with([' ', '\n']) { (indent - outer).to_string() } else { String::new() };
    let chomp = match text.strip_suffix('\n') {
        None => "-",
        Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
        Some(_) => "",
    };
    *out += &format!("|{hint}{chomp}\n");
    for line in text.split_terminator('\n') {
        *out += &if line.is_empty() { "\n".into() } else { format!("{:indent$}{line}\n", "") };
    }
}

fn one_line(text: &str) -> String {
    let is_old_boolean =
        ["y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "n", "N", "no", "No", "NO", "off", "Off", "OFF"];
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_base_60 = text.split_once(':').is_some_and(|(first, rest)| {
        is_digits(first)
            && rest
                .split(':')
                .all(|part| is_digits(part) && part.len() <= 2 && part.parse::<u8>().is_ok_and(|n| n < 60))
    });
    let is_date = chrono::NaiveDate::parse_from_str(text, "%Y-%m-%d").is_ok();
    let reads_as_text = Scalar::string(text).style == super::node::Style::Plain;
    if !reads_as_text
        || is_old_boolean.contains(&text)
        || is_base_60
        || is_date
        || text.contains(|c| c == '\t' || c == '\n' || !is_printable(c))
    {
        let escape = |c: char| match c {
            '"' | '\\' => format!("\\{c}"),
            '\n' => "\\n".into(),
            '\t' => "\\t".into(),
            '\r' => "\\r".into(),
            _ if is_printable(c) => c.into(),
            '\0'..='\u{ff}' => format!("\\x{:02X}", u32::from(c)),
            '\u{100}'..='\u{ffff}' => format!("\\u{:04X}", u32::from(c)),
            _ => format!("\\U{:08X}", u32::from(c)),
        };
        return format!("\"{}\"", String::from_iter(text.chars().map(escape)));
    }
    let is_plain = super::emit::fits_plain(text) && !text.starts_with(": ");
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', "''")) }
}
