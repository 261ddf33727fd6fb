//! What a running daemon shows: a live panel on a terminal, structured tracing anywhere else.

use std::io::IsTerminal;

use console::style;
use driftlog_engine::{
    log::{Event, Record},
    report::{ClusterStatus, NodeProgress, Phase},
};
use driftlog_handlers::{
    daemon::{Daemon, Pass},
    suggestions,
};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    output::{Format, note, printable, table},
    stderr,
    wording::{doing, headline},
};

/// More would not fit a screen. The nodes in flight come first.
const NODES_SHOWN: usize = 12;

pub struct Progress {
    has_panel: bool,
}

/// Only the first call has an effect.
pub fn start_tracing(format: Format, in_color: bool) {
    stderr::detach();
    // Only driftlog's own lines, whatever the level: libraries can trace credentials.
    let level = std::env::var("DRIFTLOG_LEVEL").ok().and_then(|level| level.parse().ok());
    let filter = Targets::new().with_target("driftlog", level.unwrap_or(LevelFilter::INFO));
    let tracing = tracing_subscriber::fmt()
        .with_max_level(LevelFilter::TRACE)
        .with_target(false)
        .with_ansi(in_color)
        .log_internal_errors(false)
        .with_writer(|| stderr::Writer);
    match format {
        Format::Text => _ = tracing.finish().with(filter).try_init(),
        Format::Json => _ = tracing.json().flatten_event(true).finish().with(filter).try_init(),
    }
}

impl Progress {
    pub fn start(format: Format) -> Self {
        let has_panel = format == Format::Text
            && std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        start_tracing(format, has_panel);
        Self { has_panel }
    }

    pub fn records(&self, pass: &Pass) {
        for (record, sentence) in &pass.records {
            let sentence = &suggestions::complete(record.cluster.as_deref(), sentence);
            if !self.has_panel {
                trace(record, &printable(sentence));
            } else if !is_in_the_panel(&record.event) {
                let line = style(printable(sentence)).for_stderr();
                let line = if record.event.is_bad_news() { line.yellow() } else { line };
                let time = record.time.with_timezone(&chrono::Local).format("%H:%M:%S").to_string();
                note(&format!("{} {line}", style(time).for_stderr().dim()));
            }
        }
    }

    pub fn panel(&self, daemon: &Daemon) {
        if !self.has_panel {
            return;
        }
        let clusters = daemon.decisions().iter().filter_map(|(name, decision)| {
            let lines = cluster_lines(name, &daemon.state().cluster_status(name, Some(decision))?);
            Some(lines.into_iter().map(|line| suggestions::complete(Some(name), &line)))
        });
        stderr::show_panel(Some(
            clusters.flatten().map(|line| printable(&line)).collect::<Vec<_>>().join("\n"),
        ));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        stderr::show_panel(None);
        stderr::flush();
    }
}

fn is_in_the_panel(event: &Event) -> bool {
    matches!(
        event,
        Event::StepStarted { .. }
            | Event::StepSucceeded { .. }
            | Event::NodeHealthChanged { .. }
            | Event::InstallConfirmed { .. }
            | Event::DriftChanged { .. }
    )
}

fn trace(record: &Record, sentence: &str) {
    let (seq, cluster, event) = (record.seq, record.cluster.as_deref(), record.event.kind());
    if record.event.is_bad_news() {
        tracing::warn!(seq, cluster, event, "{sentence}");
    } else {
        tracing::info!(seq, cluster, event, "{sentence}");
    }
}

fn cluster_lines(name: &str, status: &ClusterStatus) -> Vec<String> {
    let mut lines = vec![format!("{name}: {}", headline(status))];
    for operation in status.operations.values().filter(|operation| operation.finished.is_none()) {
        let progress =
            operation.progress.map(|progress| progress.to_string()).filter(|text| !text.is_empty());
        let progress = progress.map(|text| format!(": {text}")).unwrap_or_default();
        lines.extend(operation.stages.last().map(|stage| format!("  {stage}{progress}")));
        let mut nodes: Vec<&NodeProgress> = operation.nodes.iter().collect();
        if nodes.len() > NODES_SHOWN {
            nodes.sort_by_key(|node| {
                (!matches!(node.phase, Phase::Running | Phase::Failed), node.phase != Phase::Pending)
            });
        }
        let row = |node: &&NodeProgress| {
            let bar = format!(
                "[{}{}]",
                "#".repeat(node.steps_done),
                "-".repeat(node.steps.saturating_sub(node.steps_done))
            );
            vec![node.name.clone(), node.change.clone(), bar, doing(node)]
        };
        lines.extend(table(nodes.iter().take(NODES_SHOWN).map(row)));
        lines.extend(and_more(nodes.len(), "nodes"));
    }
    lines.extend(status.holds.iter().take(NODES_SHOWN).map(|hold| format!("  waiting: {}", hold.message)));
    lines.extend(and_more(status.holds.len(), "waits"));
    lines
}

fn and_more(count: usize, what: &str) -> Option<String> {
    (count > NODES_SHOWN).then(|| format!("  and {} more {what}", count - NODES_SHOWN))
}
