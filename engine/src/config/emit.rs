//! Writes [`Node`]s as block YAML. A scalar keeps its style wherever that style can hold its text.

use super::node::{Node, Scalar, Style};

const INDENT: usize = 2;
/// Parsers look at most 1024 characters ahead for a key's colon.
const MAX_SIMPLE_KEY: usize = 1000;

pub(super) fn documents<'a>(bodies: impl IntoIterator<Item = &'a Node>) -> String {
    let document = |body| {
        let mut out = String::new();
        write_node(&mut out, body, 0);
        out
    };
    bodies.into_iter().map(document).collect::<Vec<_>>().join("---\n")
}

/// Writes from the current column, indents further lines by `indent`, and ends the last line.
fn write_node(out: &mut String, node: &Node, indent: usize) {
    match node {
        Node::Scalar(scalar) if fits_literal_block(scalar) => write_literal_block(out, &scalar.text, indent),
        Node::Scalar(scalar) => {
            out.push_str(&one_line(scalar));
            out.push('\n');
        }
        Node::List(items) if items.is_empty() => out.push_str("[]\n"),
        Node::Map(map) if map.is_empty() => out.push_str("{}\n"),
        Node::List(items) => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_node(out, item, indent + INDENT);
            }
        }
        Node::Map(map) => {
            for (index, (key, value)) in map.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                write_entry(out, &key.0, value, indent);
            }
        }
    }
}

fn write_entry(out: &mut String, key: &Scalar, value: &Node, indent: usize) {
    let key = match &*key.text {
        "" | "<<" => double_quoted(&key.text),
        _ => one_line(key),
    };
    if key.len() > MAX_SIMPLE_KEY {
        out.push_str(&format!("? {key}\n"));
        pad(out, indent);
    } else {
        out.push_str(&key);
    }
    if value.items().is_empty() && value.entries().next().is_none() {
        out.push_str(": ");
    } else {
        out.push_str(":\n");
        pad(out, indent + INDENT);
    }
    write_node(out, value, indent + INDENT);
}

fn pad(out: &mut String, width: usize) {
    out.extend(std::iter::repeat_n(' ', width));
}

fn one_line(scalar: &Scalar) -> String {
    let text = &*scalar.text;
    match scalar.style {
        Style::Plain if text.is_empty() => "null".to_owned(),
        Style::Plain if fits_plain(text) => text.to_owned(),
        Style::SingleQuoted if text.chars().all(is_printable) => format!("'{}'", text.replace('\'', "''")),
        Style::Binary => format!("!!binary {text}"),
        _ => double_quoted(text),
    }
}

/// Talos's parser takes the Unicode separators for line breaks, so they count as unprintable.
fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

pub(super) fn fits_plain(text: &str) -> bool {
    text.chars().all(is_printable)
        && !text.starts_with(|c| " ,[]{}#&*!|>'\"%@`".contains(c))
        && !["- ", "? ", "---", "..."].iter().any(|indicator| text.starts_with(indicator))
        && !matches!(text, "-" | "?")
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
}

/// A block's first line sets its indentation, so that line must begin with a visible character.
fn fits_literal_block(scalar: &Scalar) -> bool {
    scalar.style == Style::Block
        && scalar.text.trim_start_matches('\n').starts_with(|c| c != ' ' && c != '\t')
        && scalar.text.chars().all(|c| is_printable(c) || c == '\n' || c == '\t')
}

fn write_literal_block(out: &mut String, text: &str, indent: usize) {
    out.push_str(match text.len() - text.trim_end_matches('\n').len() {
        0 => "|-\n",
        1 => "|\n",
        _ => "|+\n",
    });
    for line in text.split_terminator('\n') {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.push_str(line);
        out.push('\n');
    }
}

fn double_quoted(text: &str) -> String {
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if is_printable(c) => out.push(c),
            _ => out.push_str(&format!("\\u{:04x}", u32::from(c))),
        }
    }
    out.push('"');
    out
}
