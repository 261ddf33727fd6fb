//! `driftlog explain`: prints an entry of the runbook, which is built into the binary.

use driftlog_engine::model::clip;
use serde::Serialize;

use crate::{
    exit::{Answer, Error, Outcome},
    output::Format,
};

const RUNBOOK: &str = include_str!("../../docs/runbook.md");
/// Fits a terminal of the usual size.
const WIDTH: usize = 80;

#[derive(Serialize)]
struct Entry {
    reason: &'static str,
    /// The title of its section, such as "driftlog has stopped".
    kind: &'static str,
    text: String,
    /// What is true of every reason of this kind. It may be empty.
    general: String,
    /// The files of the manual that the entry links to.
    pages: Vec<String>,
}

pub fn explain(reason: Option<&str>, format: Format) -> Outcome {
    let entries = entries(RUNBOOK);
    let Some(reason) = reason else {
        format.print(&serde_json::json!({"reasons": entries}), || listing(&entries))?;
        return Ok(Answer::Yes);
    };
    let Some(entry) = entries.iter().find(|entry| entry.reason.eq_ignore_ascii_case(reason.trim())) else {
        let mut reasons = Vec::from_iter(entries.iter().map(|entry| entry.reason));
        reasons.sort_unstable();
        let (reason, reasons) = (clip(reason), reasons.join(", "));
        return Err(Error::Invalid(format!("there is no reason `{reason}`. The reasons are: {reasons}")));
    };
    format.print(entry, || entry.lines())?;
    Ok(Answer::Yes)
}

/// An entry is a `###` heading that is a reason in backticks, with the text below it.
fn entries(runbook: &'static str) -> Vec<Entry> {
    let mut entries = Vec::new();
    for section in runbook.split("\n## ").skip(1) {
        let mut parts = section.split("\n### `");
        let Some((kind, general)) = parts.next().and_then(|head| head.split_once('\n')) else { continue };
        for (reason, text) in parts.filter_map(|part| part.split_once('`')) {
            let mut pages = Vec::new();
            let (text, general) = (plain(text, &mut pages), plain(general, &mut pages));
            entries.push(Entry { reason, kind: kind.trim(), text, general, pages });
        }
    }
    entries
}

/// Markdown as one line of text. The targets of its links are added to `pages`.
fn plain(markdown: &str, pages: &mut Vec<String>) -> String {
    let (mut text, mut rest) = (String::new(), markdown);
    while let Some((before, after)) = rest.split_once("](")
        && let Some((before, label)) = before.rsplit_once('[')
        && let Some((target, after)) = after.split_once(')')
    {
        text.extend([before, label]);
        let page = format!("docs/{target}");
        if !pages.contains(&page) {
            pages.push(page);
        }
        rest = after;
    }
    Vec::from_iter((text + rest).replace('*', "").split_whitespace()).join(" ")
}

impl Entry {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!("{} ({})", self.reason, self.kind)];
        let general = (!self.general.is_empty()).then(|| format!("In general: {}", self.general));
        for paragraph in [&self.text].into_iter().chain(&general) {
            lines.push(String::new());
            lines.extend(wrap(paragraph, ""));
        }
        if !self.pages.is_empty() {
            lines.extend([String::new(), "More in the manual, which comes with driftlog's source:".into()]);
            lines.extend(self.pages.iter().map(|page| format!("  {page}")));
        }
        lines
    }
}

fn listing(entries: &[Entry]) -> Vec<String> {
    let mut lines = vec!["Run `driftlog explain REASON` with one of these reasons.".to_owned()];
    for alike in entries.chunk_by(|a, b| a.kind == b.kind) {
        lines.extend([String::new(), format!("{}:", alike[0].kind)]);
        lines.extend(wrap(&Vec::from_iter(alike.iter().map(|entry| entry.reason)).join(", "), "  "));
    }
    lines
}

/// Text in backticks stays on one line, so that a command can be copied.
fn wrap(text: &str, indent: &str) -> Vec<String> {
    let (mut lines, mut is_quoted) = (Vec::<String>::new(), false);
    let words = text.split(|c| {
        is_quoted ^= c == '`';
        c == ' ' && !is_quoted
    });
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + 1 + word.len() <= WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use driftlog_engine::log::{Hold, Problem, Warning};
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn every_reason_has_one_entry_that_reads_as_text() {
        // serde lists the variants when it refuses one.
        let unknown = || json!({"reason": ""});
        let lists = [
            from_value::<Hold>(unknown()).unwrap_err(),
            from_value::<Problem>(unknown()).unwrap_err(),
            from_value::<Warning>(unknown()).unwrap_err(),
        ];
        let lists = lists.map(|error| error.to_string()).concat();
        let mut reasons = BTreeSet::from_iter(lists.split('`').skip(1).step_by(2).map(str::to_owned));
        reasons.remove("");
        reasons
            .extend(["Waiting", "Soaking", "Unwell", "Failed", "Refused"].map(|is| format!("Rollout{is}")));
        reasons.insert("NeedsRenewal".into());

        let entries = entries(RUNBOOK);
        let mut found = Vec::from_iter(entries.iter().map(|entry| entry.reason));
        found.sort_unstable();
        assert_eq!(found, Vec::from_iter(&reasons));
        for entry in entries {
            let lines = entry.lines();
            assert!(entry.text.ends_with('.'), "{lines:#?}");
            let is_text = |line: &String| !line.contains("](") && line.matches('`').count().is_multiple_of(2);
            assert!(lines.iter().all(is_text), "{lines:#?}");
        }
    }
}
