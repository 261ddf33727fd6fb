//! `driftlog plan` as Markdown, for a comment on a pull request.

use std::collections::BTreeMap;

use driftlog_engine::{
    report::review::{Line, Section, markdown},
    spec::DriftKind,
};
use driftlog_handlers::daemon::PlanReport;

type Part = (String, &'static str, Vec<Section>);

/// `unseen` has the reason for each cluster that could not be read.
pub fn plan_as_markdown(
    plans: &BTreeMap<String, PlanReport>,
    unseen: &[String],
    warnings: &[String],
    unchecked: &[String],
) -> Vec<String> {
    let mut parts = Vec::from_iter(plans.iter().map(|(name, report)| part(name, report)));
    parts.extend(about_the_files(warnings, &[unseen, unchecked].concat()));
    markdown(&parts)
}

pub fn about_the_files(warnings: &[String], unchecked: &[String]) -> Option<Part> {
    let sections = vec![Section::of("Warnings", warnings), Section::of("Not checked", unchecked)];
    (!warnings.is_empty() || !unchecked.is_empty())
        .then(|| ("driftlog".to_owned(), "about all files", sections))
}

fn part(name: &str, PlanReport { preview, review, drain_blockers, .. }: &PlanReport) -> Part {
    let mut moves = BTreeMap::<String, Vec<&str>>::new();
    for (kind, nodes) in preview.drift.iter().filter(|(kind, _)| **kind != DriftKind::MachineConfig) {
        for drift in nodes {
            moves
                .entry(format!("{kind} {:.16} -> {:.16}", drift.observed, drift.declared))
                .or_default()
                .push(&drift.name);
        }
    }
    let moves =
        moves.into_iter().map(|(text, nodes)| Line { text, nodes: nodes.join(", "), warnings: Vec::new() });
    let stages = preview.stages.iter().map(|stage| {
        let reboots = stage.nodes.iter().filter(|node| node.steps.iter().any(|step| step.reboots())).count();
        Line {
            text: stage.name.clone(),
            nodes: Vec::from_iter(stage.nodes.iter().map(|node| node.name.as_str())).join(", "),
            warnings: Vec::from_iter((reboots > 0).then(|| format!("reboots: {reboots}"))),
        }
    });
    let blockers = drain_blockers.iter().flat_map(|(node, blockers)| {
        blockers.iter().map(move |blocker| format!("the drain of {node}: {blocker}"))
    });
    let mut sections = vec![Section { title: "Drift", lines: moves.collect() }];
    sections.extend(review.sections());
    let unchecked = sections.pop();
    sections.extend([
        Section { title: "Stages, with their nodes in order", lines: stages.collect() },
        Section::of(
            "In the way",
            preview.holds.iter().map(|hold| hold.message()).chain(preview.stops.clone()).chain(blockers),
        ),
        Section::of("Warnings", preview.warnings.iter().chain(&preview.notes)),
    ]);
    sections.extend(unchecked);
    (
        name.to_owned(),
        if preview.is_in_sync() { "nothing to do" } else { "differs from the cluster" },
        sections,
    )
}
