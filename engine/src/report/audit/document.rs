//! Writes a report as Markdown or CSV. Names and messages come from outside, and stay text in both.

use std::fmt::Display;

use chrono::{SecondsFormat, TimeZone};
use serde::{Deserialize, Serialize};

use super::{
    Gap,
    report::{Held, Moved, Report, Row},
    story::between,
};
use crate::model::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DocumentFormat {
    Markdown,
    Csv,
}

const TITLES: [&str; 14] = [
    "Started",
    "Ended",
    "Took",
    "Cluster",
    "What",
    "Who",
    "Revision",
    "Nodes",
    "From and to",
    "Held by",
    "Orders",
    "Outcome",
    "Not watched",
    "Record",
];

impl Report {
    /// Every time is in `zone`, and has its offset.
    pub fn write<Zone: TimeZone<Offset: Display>>(&self, format: DocumentFormat, zone: &Zone) -> String {
        let clock = |time: Time| time.with_timezone(zone).to_rfc3339_opts(SecondsFormat::Secs, true);
        let rows = self.rows.iter().map(|row| cells(row, &clock));
        let titles = TITLES.map(String::from);
        if format == DocumentFormat::Csv {
            let line = |cells: [String; 14]| cells.map(|cell| csv_cell(&cell)).join(",") + "\r\n";
            return [titles].into_iter().chain(rows).map(line).collect();
        }
        let line = |cells: [String; 14]| format!("| {} |\n", cells.map(|cell| markdown(&cell)).join(" | "));
        let mut text = line(titles) + &"|---".repeat(TITLES.len()) + "|\n";
        text.extend(rows.map(line));
        if self.rows.is_empty() {
            text += "\nThere was no operation and no outside change in this period.\n";
        }
        if !self.gaps.is_empty() {
            text += "\ndriftlog was not watching:\n\n";
            text.extend(self.gaps.iter().map(|gap| format!("- {}\n", markdown(&unwatched(gap, &clock)))));
        }
        text
    }
}

fn cells(row: &Row, clock: &dyn Fn(Time) -> String) -> [String; 14] {
    let join = |items: Vec<String>| items.join("; ");
    [
        clock(row.started),
        row.ended.map(clock).unwrap_or_default(),
        row.seconds.map(|seconds| Span::seconds(seconds).to_string()).unwrap_or_default(),
        row.cluster.clone(),
        row.operation.as_ref().map_or("outside change".into(), |name| format!("{} {name}", row.kind)),
        row.by.clone().unwrap_or("not driftlog".into()),
        row.revision.clone().unwrap_or_default(),
        row.nodes.join(", "),
        join(row.changes.iter().map(moved).collect()),
        join(row.holds.iter().map(held).collect()),
        row.orders.join("; "),
        row.outcome.to_string(),
        join(row.gaps.iter().map(|gap| unwatched(gap, clock)).collect()),
        row.seq.to_string(),
    ]
}

fn moved(Moved { what, from, to }: &Moved) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!("{what}: {from} to {to}"),
        (Some(value), None) | (None, Some(value)) => format!("{what}: {value}"),
        (None, None) => what.clone(),
    }
}

fn held(Held { message, from, to, .. }: &Held) -> String {
    format!("{message} ({})", to.map_or("still waiting".into(), |to| between(*from, to).to_string()))
}

fn unwatched(Gap { from, to, why }: &Gap, clock: &dyn Fn(Time) -> String) -> String {
    let end = to.map_or(" on".into(), |to| format!(" to {}", clock(to)));
    format!("from {}{end}, because {why}", clock(*from))
}

/// Replaces what could end a line, steer a terminal or reorder the text.
fn one_line(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'),
        " ",
    )
}

fn markdown(text: &str) -> String {
    let escape = |c: char| "\\`*_[]<>|&~$@#".contains(c).then_some('\\').into_iter().chain([c]);
    one_line(text).chars().flat_map(escape).collect()
}

/// A spreadsheet takes a cell that begins with one of these signs for a formula, unless an apostrophe comes first.
/// Some locales split a line at semicolons instead of commas, so the text after each one is guarded too.
fn csv_cell(text: &str) -> String {
    let guard = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{}", if is_formula { "'" } else { "" }, part.replace('"', "\"\""))
    };
    format!("\"{}\"", Vec::from_iter(one_line(text).split(';').map(guard)).join(";"))
}
