//! Printing. Results go to stdout, with control characters removed, so that text from a cluster
//! cannot send commands to the terminal.

use std::io::{self, Write};

use chrono::{Local, NaiveDateTime, SecondsFormat};
use driftlog_engine::model::Time;
use serde::Serialize;

/// What `-o` asks for. Only some commands write documents.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Output {
    #[default]
    Text,
    Json,
    Markdown,
    Csv,
}

/// The forms that every command has.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub fn print(self, result: &impl Serialize, text: impl FnOnce() -> Vec<String>) -> io::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        match self {
            Self::Text => text().iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?,
            Self::Json => writeln!(out, "{}", escape_controls(serde_json::to_string_pretty(result)?))?,
        }
        out.flush()
    }
}

/// A line on stderr.
pub fn note(line: &str) {
    crate::stderr::write(format!("{line}\n").into_bytes());
}

/// Whether a character can move the cursor or reorder the text around it.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.replace(is_control, " ")
}

pub fn json_line(value: &impl Serialize) -> io::Result<String> {
    Ok(escape_controls(serde_json::to_string(value)?))
}

/// JSON escapes only the ASCII control characters by itself.
fn escape_controls(json: String) -> String {
    let is_left = |c: char| c > '~' && is_control(c);
    if !json.contains(is_left) {
        return json;
    }
    json.chars().map(|c| if is_left(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// In this machine's zone and with its offset, so that it means the same moment wherever it is pasted.
pub fn clock(time: Time) -> String {
    time.with_timezone(&Local).to_rfc3339_opts(SecondsFormat::Millis, true)
}

/// The engine knows no zone, and writes the times in its sentences in UTC. This gives them in this machine's zone.
pub fn with_local_times(sentence: &str) -> String {
    let (mut local, mut rest) = (String::new(), sentence);
    while let Some(first) = rest.chars().next() {
        let parse = |form| NaiveDateTime::parse_and_remainder(rest, form).ok();
        let forms = ["%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%d %H:%M:%S%.f UTC"];
        if let Some((time, after)) = forms.into_iter().filter(|_| first.is_ascii_digit()).find_map(parse) {
            local += &time.and_utc().with_timezone(&Local).to_rfc3339_opts(SecondsFormat::AutoSi, true);
            rest = after;
        } else {
            local.push(first);
            rest = &rest[first.len_utf8()..];
        }
    }
    local
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Rows with their columns lined up, indented by two.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let rows = Vec::from_iter(rows);
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}

pub fn table_with_header(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    table([header.iter().map(ToString::to_string).collect()].into_iter().chain(rows))
}
