//! `history`, `replay`, `diff` and `why`: the commands that query the log's past.

use std::{
    io::{self, BufWriter, Write},
    time::Duration,
};

use driftlog_engine::{
    log::Event,
    model::shell_word,
    report::audit::{DescribedRecord, Diff, Filter, Gap, History, Moment, Omitted, Query, Why},
};
use driftlog_handlers::client::LogClient;

use crate::{
    args::{self, Scope},
    exit::{Answer, Outcome},
    output::{Format, clock, json_line, note, or_dash, printable, table, with_local_times},
};

const FOLLOW_EVERY: Duration = Duration::from_millis(200);

fn line(DescribedRecord { record, message, not_before, .. }: &DescribedRecord) -> String {
    let (time, cluster) = (clock(record.time), or_dash(record.cluster.as_ref()));
    let range =
        not_before.map(|earliest| format!("between {} and {time}: ", clock(earliest))).unwrap_or_default();
    format!("{:>5}  {time}  {cluster}  {range}{}", record.seq, with_local_times(message))
}

/// A sentence names only the first few changes of a config, so this lists them all below it.
fn lines_in_full(entry: &DescribedRecord) -> Vec<String> {
    let mut lines = vec![line(entry)];
    if let Event::ConfigObserved { changes, staged, .. } = &entry.record.event {
        lines.extend(changes.iter().map(|change| format!("         {change}")));
        lines.extend(staged.iter().map(|change| format!("         {change} (staged)")));
    }
    lines
}

fn gap_line(Gap { from, to, why }: &Gap) -> String {
    let end = to.map(|to| format!(" to {}", clock(to))).unwrap_or(" on".into());
    format!("GAP: driftlog did not watch from {}{end}, because {why}", clock(*from))
}

/// An answer from a part of a damaged log is printed, and the command fails all the same.
pub fn unless_damaged(source: &LogClient, answer: Answer) -> Outcome {
    source.damage().map_or(Ok(answer), |damage| Err(damage.into()))
}

pub fn history(args: args::History, format: Format) -> Outcome {
    let args::History { scope, node, kind, operation, since, until, last, follow } = args;
    let (source, cluster) = scope.connect()?;
    let kind = Some(kind.join(",")).filter(|kinds| !kinds.is_empty());
    let mut filter = Filter {
        cluster,
        node,
        kind,
        operation,
        since,
        until,
        limit: last.or(Some(Filter::MAX_LIMIT / 2)),
        last: last.is_some(),
        ..Filter::default()
    };
    let (mut out, mut shown, mut shown_gap) = (BufWriter::new(io::stdout().lock()), 0, None);
    loop {
        let page: History = source.query(&Query::History(filter.clone()))?;
        for entry in &page.records {
            match format {
                Format::Text => writeln!(out, "{}", printable(&line(entry)))?,
                Format::Json if follow => writeln!(out, "{}", json_line(entry)?)?,
                Format::Json => write!(out, "{}\n{}", if shown == 0 { "[" } else { "," }, json_line(entry)?)?,
            }
            shown += 1;
        }
        let is_at_the_end = !page.more || filter.last;
        let after =
            if is_at_the_end { Some(page.head) } else { page.records.last().map(|entry| entry.record.seq) };
        filter = Filter {
            after,
            since: filter.since.filter(|_| shown == 0),
            last: false,
            limit: Some(Filter::MAX_LIMIT / 2),
            ..filter
        };
        if !is_at_the_end {
            continue;
        }
        if format == Format::Json && !follow {
            writeln!(out, "{}]", if shown == 0 { "[" } else { "\n" })?;
        }
        out.flush()?;
        if until.is_none() && std::mem::replace(&mut shown_gap, page.gap) != shown_gap {
            shown_gap.iter().for_each(|gap| note(&printable(&gap_line(gap))));
        }
        if !follow || source.damage().is_some() {
            return unless_damaged(&source, Answer::Yes);
        }
        std::thread::sleep(FOLLOW_EVERY);
    }
}

pub fn replay(scope: Scope, at: Option<Moment>, format: Format) -> Outcome {
    let (source, cluster) = scope.connect()?;
    let replay = source.replay(at, cluster)?;
    format.print(&replay, || {
        let moment = format!("At seq {}, {}:", replay.overview.seq, clock(replay.overview.time));
        let clusters = super::status::lines(&replay.overview);
        replay.gap.iter().map(gap_line).chain([moment]).chain(clusters).collect()
    })?;
    unless_damaged(&source, Answer::Yes)
}

pub fn diff(scope: Scope, from: Moment, to: Option<Moment>, format: Format) -> Outcome {
    let (source, cluster) = scope.connect()?;
    let diff: Diff = source.query(&Query::Diff { from, to, cluster })?;
    format.print(&diff, || {
        let short = |field: &str, value: &Option<String>| {
            let is_id = field.ends_with("Hash") || matches!(field, "bootId" | "schematic");
            let (whole, most) = (or_dash(value.as_ref()), if is_id { 11 } else { 60 });
            match whole.chars().count().saturating_sub(most) {
                rest if rest == 0 || is_id => format!("{whole:.most$}"),
                rest => format!("{whole:.most$} (and {rest} more characters in -o json)"),
            }
        };
        let rows = diff.changes.iter().map(|change| {
            let subject = change
                .node
                .as_ref()
                .map_or(change.cluster.clone(), |node| format!("{}/{node}", change.cluster));
            let moved =
                format!("{} -> {}", short(&change.field, &change.from), short(&change.field, &change.to));
            vec![subject, change.field.clone(), moved, format!("seq {}: {}", change.seq, change.cause)]
        });
        let verdict = if diff.changes.is_empty() { " no change was seen" } else { "" };
        let title =
            format!("From seq {} to seq {}, {}:{verdict}", diff.from.seq, diff.to.seq, clock(diff.to.time));
        [title].into_iter().chain(table(rows)).chain(diff.gaps.iter().map(gap_line)).collect()
    })?;
    unless_damaged(&source, diff.changes.is_empty().into())
}

pub fn why(about: String, scope: Scope, format: Format) -> Outcome {
    let (source, cluster) = scope.connect()?;
    let why: Why = source.query(&Query::Why { about, cluster })?;
    format.print(&why, || {
        let title = [format!("Why: {}", why.about)].into_iter().chain(why.summary.iter().cloned());
        let omitted = why.omitted.iter().map(|Omitted { operation, records, .. }| {
            format!(
                "{records} older records are left out. `history` lists them with --operation {}",
                shell_word(operation)
            )
        });
        let opening = title.map(|sentence| with_local_times(&sentence)).chain([String::new()]);
        opening.chain(why.records.iter().flat_map(lines_in_full)).chain(omitted).collect()
    })?;
    unless_damaged(&source, Answer::Yes)
}
