//! A review as lines of text, and as Markdown for a comment on a pull request.

use super::{ExtensionChange, NewOperation, Review, ReviewedChange, VersionMove};

/// GitHub refuses a comment of more than 65,536 characters.
const MAX_MARKDOWN_BYTES: usize = 60_000;

pub struct Section {
    pub title: &'static str,
    pub lines: Vec<Line>,
}

/// `text` and `nodes` may come from outside. The warnings are driftlog's own words.
#[derive(Default)]
pub struct Line {
    pub text: String,
    pub nodes: String,
    pub warnings: Vec<String>,
}

impl Section {
    pub fn of(title: &'static str, lines: impl IntoIterator<Item = impl ToString>) -> Self {
        Self {
            title,
            lines: lines.into_iter().map(|text| Line { text: text.to_string(), ..Line::default() }).collect(),
        }
    }

    /// Nothing, if the section is empty.
    pub fn text(&self) -> Vec<String> {
        let lines = self.lines.iter().map(|Line { text, nodes, warnings }| {
            let remarks = Vec::from_iter(
                [nodes].into_iter().filter(|nodes| !nodes.is_empty()).chain(warnings).map(String::as_str),
            );
            if remarks.is_empty() {
                format!("    {text}")
            } else {
                format!("    {text}  ({})", remarks.join("; "))
            }
        });
        self.lines.first().map(|_| format!("  {}:", self.title)).into_iter().chain(lines).collect()
    }
}

impl Review {
    pub fn sections(&self) -> Vec<Section> {
        let versions = self.versions.iter().map(|VersionMove { of, from, to }| match from {
            Some(from) => format!("{of} {from} -> {to}"),
            None => format!("{of} {to}, which was not declared before"),
        });
        let hops = self
            .hops
            .iter()
            .zip(1..)
            .map(|(hop, number)| format!("{number}. Talos {}, Kubernetes {}", hop.talos, hop.kubernetes));
        vec![
            Section { title: "Operations", lines: self.operations.iter().map(operation_line).collect() },
            Section::of("Versions", versions),
            Section::of("Version path", hops),
            self.extension_section(),
            Section { title: "Machine config", lines: self.config_changes.iter().map(config_line).collect() },
            Section::of("Other changed settings", self.settings.iter().map(|field| format!("spec.{field}"))),
            Section::of("Notes", &self.notes),
            Section::of("Not checked", &self.unchecked),
        ]
    }

    pub fn extension_section(&self) -> Section {
        Section { title: "Extensions", lines: self.extensions.iter().flat_map(extension_lines).collect() }
    }
}

fn operation_line(NewOperation { name, kind, nodes, danger }: &NewOperation) -> Line {
    Line {
        text: format!("{kind} {name}"),
        nodes: nodes.join(", "),
        warnings: danger.iter().cloned().collect(),
    }
}

fn extension_lines(ExtensionChange { nodes, from, to, added, removed }: &ExtensionChange) -> Vec<Line> {
    let text = format!("schematic {:.12} -> {to:.12}", from.as_deref().unwrap_or("their own"));
    let first =
        Line { text, nodes: nodes.join(", "), warnings: vec!["needs an install and a reboot".into()] };
    let names =
        added.iter().map(|name| format!("+ {name}")).chain(removed.iter().map(|name| format!("- {name}")));
    [first].into_iter().chain(names.map(|text| Line { text, ..Line::default() })).collect()
}

fn config_line(ReviewedChange { change, nodes, except, reboot, network, guarded }: &ReviewedChange) -> Line {
    let warnings = [
        reboot.then(|| "needs a reboot".to_owned()),
        network.then(|| "could cut a node off the network".to_owned()),
        guarded.as_ref().map(|why| format!("guarded: {why}")),
    ];
    let except = if except.is_empty() { String::new() } else { format!(" except {}", except.join(", ")) };
    Line {
        text: change.to_string(),
        nodes: nodes.join(", ") + &except,
        warnings: warnings.into_iter().flatten().collect(),
    }
}

/// Each part is a name, a verdict in driftlog's own words, and the sections under them.
pub fn markdown(parts: &[(String, &'static str, Vec<Section>)]) -> Vec<String> {
    // Under a limit of size, no one long list may crowd out the other clusters or what was not checked.
    let sections =
        parts.iter().flat_map(|(_, _, sections)| sections).filter(|section| !section.lines.is_empty());
    let (mut sections_left, mut room, mut out) = (sections.count(), MAX_MARKDOWN_BYTES, Vec::new());
    for (name, verdict, sections) in parts {
        out.extend([format!("### {}: {verdict}", code(name)), String::new()]);
        for Section { title, lines } in sections.iter().filter(|section| !section.lines.is_empty()) {
            out.extend([format!("**{title}**"), String::new()]);
            let (share, mut used) = (room / sections_left, 0);
            for (index, Line { text, nodes, warnings }) in lines.iter().enumerate() {
                let nodes = if nodes.is_empty() { String::new() } else { format!(" on {}", code(nodes)) };
                let warnings = String::from_iter(warnings.iter().map(|warning| format!(" — **{warning}**")));
                let line = format!("- {}{nodes}{warnings}", code(text));
                if used + line.len() >= share {
                    out.push(format!(
                        "- **{} more lines do not fit here.** `-o text` prints them all.",
                        lines.len() - index
                    ));
                    break;
                }
                used += line.len() + 1;
                out.push(line);
            }
            out.push(String::new());
            (room, sections_left) = (room.saturating_sub(used + 150), sections_left - 1);
        }
    }
    out
}

/// Inside a code span nothing is markup, a link or a mention.
fn code(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let (fence, gap) = ("`".repeat(longest + 1), if longest > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{gap}{text}{gap}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_leave_its_code_span() {
        assert_eq!(code("@ann <img src=x> [a](b)"), "`@ann <img src=x> [a](b)`");
        assert_eq!(code("a`` b`\n\n# c"), "``` a`` b`  # c ```");
    }

    #[test]
    fn a_long_list_is_cut_so_that_the_comment_fits_and_keeps_its_other_sections() {
        let sections = vec![
            Section::of("Machine config", vec!["x".repeat(200); 1000]),
            Section::of("Not checked", ["base"]),
        ];
        let text = markdown(&[("home".into(), "ok", sections)]).join("\n");
        assert!(text.len() < 65_536 && text.contains("`base`") && text.contains("more lines"));
    }
}
