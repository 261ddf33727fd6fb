//! Printing. Results go to stdout, and text from outside can never steer the terminal.

use std::io::{self, Write};

use driftlog_engine::model::Time;
use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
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
            Self::Json => writeln!(out, "{}", inert(serde_json::to_string_pretty(result)?))?,
        }
        out.flush()
    }
}

/// A line on stderr.
pub fn note(line: &str) {
    crate::stderr::write(format!("{line}\n").into_bytes());
}

fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.replace(steers, " ")
}

pub fn json_line(value: &impl Serialize) -> io::Result<String> {
    Ok(inert(serde_json::to_string(value)?))
}

/// JSON escapes only the ASCII control characters by itself.
fn inert(json: String) -> String {
    let is_left = |c: char| c > '~' && steers(c);
    if !json.contains(is_left) {
        return json;
    }
    json.chars().map(|c| if is_left(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

pub fn clock(time: Time) -> String {
    time.format("%Y-%m-%dT%H:%M:%S%.3fZ").to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Rows with their columns lined up, indented by two.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}
