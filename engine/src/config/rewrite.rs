//! Brings a YAML file to new contents, and touches only the lines of the entries that change. No comment is lost.

use std::{collections::BTreeMap, ops::Range};

use serde_saphyr::granit_parser::{self, Event, Parser};

use super::{
    emit,
    node::{Key, Map, Node},
};

struct File<'a> {
    lines: Vec<&'a str>,
    /// The comment on each line that has one.
    comments: BTreeMap<usize, &'a str>,
    /// The lines that hold a part of a scalar, where `#` and emptiness are content.
    in_scalar: Vec<bool>,
    out: Vec<String>,
}

/// `documents` pairs each document of `text` that holds something with what it becomes. New ones go `before` and `after`.
pub(super) fn rewrite(
    text: &str,
    before: &[&Node],
    documents: &[(&Node, Option<&Node>)],
    after: &[&Node],
) -> String {
    let mut file = File::of(text);
    for body in before {
        file.emit(body, 0);
        file.out.push("---".into());
    }
    let is_boundary = |line: &&str| line.starts_with("---") || line.trim_end() == "...";
    let mut next = 0;
    for (old, new) in documents {
        let first =
            old.entries().map(|(key, _)| line_of(key)).min().unwrap_or(next).clamp(next, file.lines.len());
        let start =
            file.lines[next..first].iter().rposition(is_boundary).map_or(next, |found| next + found + 1);
        let rest = file.lines.get(first + 1..).unwrap_or_default();
        let end = rest.iter().position(is_boundary).map_or(file.lines.len(), |found| first + 1 + found);
        file.copy(next..start);
        match (old, new) {
            (_, Some(new)) if is_same(old, new) => file.copy(start..end),
            (Node::Map(old), Some(Node::Map(new))) if file.is_block(old, start..end) => {
                file.edit(old, new, start..end)
            }
            (_, new) => file.replace(start..end, *new, 0),
        }
        next = end;
    }
    file.copy(next..file.lines.len());
    for (index, body) in after.iter().enumerate() {
        if index > 0 || !documents.is_empty() {
            file.out.push("---".into());
        }
        file.emit(body, 0);
    }
    if file.out.iter().all(|line| line.trim().is_empty()) {
        file.out = vec!["# This node needs no settings of its own.".into()];
    }
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    file.out.join(line_break) + line_break
}

fn line_of(key: &Key) -> usize {
    (key.0.line as usize).saturating_sub(1)
}

fn is_same(one: &Node, other: &Node) -> bool {
    emit::documents([one]) == emit::documents([other])
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

impl<'a> File<'a> {
    fn of(text: &'a str) -> Self {
        let lines = Vec::from_iter(text.lines());
        let (mut comments, mut in_scalar) = (BTreeMap::new(), vec![false; lines.len()]);
        let mut options = granit_parser::options! { emit_unresolved_aliases: true };
        options.set_emit_comments(true);
        for (event, span) in Parser::new_from_str_with_options(text, options).map_while(Result::ok) {
            let (first, bytes) =
                (span.start.line().saturating_sub(1), span.start.byte_offset().zip(span.end.byte_offset()));
            let source = bytes.and_then(|(start, end)| text.get(start..end)).unwrap_or_default().trim_end();
            match event {
                Event::Comment { .. } => _ = comments.insert(first, source),
                Event::Scalar { .. } => in_scalar
                    .iter_mut()
                    .skip(first)
                    .take(source.lines().count())
                    .for_each(|line| *line = true),
                _ => {}
            }
        }
        Self { lines, comments, in_scalar, out: Vec::new() }
    }

    fn copy(&mut self, lines: Range<usize>) {
        self.out.extend(self.lines[lines].iter().map(|line| (*line).to_owned()));
    }

    fn emit(&mut self, node: &Node, indent: usize) {
        let padded =
            |line: &str| if line.is_empty() { String::new() } else { format!("{:indent$}{line}", "") };
        self.out.extend(emit::documents([node]).lines().map(padded));
    }

    /// Whether each key of `map` begins a line of its own among `lines`, all at one indentation.
    fn is_block(&self, map: &Map, lines: Range<usize>) -> bool {
        let starts = Vec::from_iter(map.keys().map(line_of));
        let begins_its_line = |key: &Key| {
            let line = self.lines[line_of(key)];
            indent_of(line) == indent_of(self.lines[starts[0]])
                && line.trim_start().trim_start_matches(['"', '\'']).starts_with(key.text())
        };
        !starts.is_empty()
            && starts.iter().all(|start| lines.contains(start))
            && starts.is_sorted_by(|above, below| above < below)
            && map.keys().all(begins_its_line)
            && (lines.start..starts[0]).all(|line| self.is_filler(line))
    }

    /// Whether the line is empty or only a comment.
    fn is_filler(&self, line: usize) -> bool {
        let text = self.lines[line].trim();
        !self.in_scalar[line] && (text.is_empty() || text.starts_with('#'))
    }

    /// Writes the block map `old`, which is on `lines`, as `new`.
    fn edit(&mut self, old: &Map, new: &Map, lines: Range<usize>) {
        let starts = Vec::from_iter(old.keys().map(line_of));
        let (indent, mut next) = (indent_of(self.lines[starts[0]]), lines.start);
        let entry = |key: &Key, value: &Node| Node::Map([(key.clone(), value.clone())].into());
        for (index, (key, was)) in old.iter().enumerate() {
            let (start, limit) = (starts[index], starts.get(index + 1).copied().unwrap_or(lines.end));
            // The comments after an entry are about the next one.
            let end = (start..limit).rfind(|line| !self.is_filler(*line)).unwrap_or(start) + 1;
            self.copy(next..start);
            let opens_flow = self.lines[start].split('#').next().is_some_and(|code| code.contains('{'));
            match (was, new.get(key)) {
                (_, Some(is)) if is_same(was, is) => self.copy(start..end),
                (Node::Map(was), Some(Node::Map(is)))
                    if !is.is_empty() && !opens_flow && self.is_block(was, start + 1..end) =>
                {
                    self.copy(start..start + 1);
                    self.edit(was, is, start + 1..end);
                }
                (_, is) => self.replace(start..end, is.map(|is| entry(key, is)).as_ref(), indent),
            }
            next = end;
        }
        for (key, value) in new.iter().filter(|(key, _)| !old.contains_key(*key)) {
            self.emit(&entry(key, value), indent);
        }
        self.copy(next..lines.end);
    }

    /// Writes `new` in place of `lines`. A comment at the end of the first line stays there, and the others go above.
    fn replace(&mut self, lines: Range<usize>, new: Option<&Node>, indent: usize) {
        let stays = self
            .comments
            .get(&lines.start)
            .copied()
            .filter(|_| new.is_some() && !self.is_filler(lines.start));
        let above = self.comments.range(lines).skip(usize::from(stays.is_some()));
        self.out.extend(above.map(|(_, comment)| format!("{:indent$}{comment}", "")));
        let first = self.out.len();
        new.into_iter().for_each(|new| self.emit(new, indent));
        if let Some((line, comment)) = self.out.get_mut(first).zip(stays) {
            *line += &format!(" {comment}");
        }
    }
}
