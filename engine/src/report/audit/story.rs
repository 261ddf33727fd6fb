//! Sums up the records of an explanation in a few sentences: the cause, the response, the trouble and the result.

use super::DescribedRecord;
use crate::{
    log::{Event, Outcome, with_pointer},
    model::{Span, Time, list, utc},
    report::CommandContext,
};

/// A shorter wait is among the records, but is not worth a sentence.
const NOTABLE_WAIT: Span = Span::seconds(5);

/// `records` are oldest first, and include `subject`.
pub(super) fn summary(subject: &DescribedRecord, records: &[DescribedRecord]) -> Vec<String> {
    let all = |is_it: fn(&Event) -> bool| records.iter().filter(move |entry| is_it(&entry.record.event));
    let created = all(|event| matches!(event, Event::OperationCreated { .. })).next_back();
    let outside = all(Event::is_outside).next_back();
    let signal =
        all(|event| matches!(event, Event::DriftDetected { .. } | Event::DriftChanged { .. })).next();
    let response = signal.or(created).map_or(u64::MAX, |entry| entry.record.seq);
    let asked = all(|event| {
        matches!(
            event,
            Event::ClusterDeclared { .. } | Event::ConfigDeclared { .. } | Event::OrderGiven { .. }
        )
    });
    let causes = asked.chain(all(Event::is_outside)).filter(|entry| entry.record.seq < response);
    let cause = causes.max_by_key(|entry| entry.record.seq);
    let trouble = all(|event| matches!(event, Event::HumanInterventionRequired { .. }))
        .next_back()
        .or(all(|event| matches!(event, Event::StepFailed { .. })).next_back());
    let is_notable = |hold: &&DescribedRecord| {
        let is_asked_about = subject.record.event.hold().is_some();
        is_asked_about || end_of(hold, records).is_none_or(|end| end >= hold.record.time + NOTABLE_WAIT)
    };
    let hold = all(|event| matches!(event, Event::HoldStarted { .. })).rfind(is_notable);
    let finished = all(|event| matches!(event, Event::OperationFinished { .. }))
        .next_back()
        .filter(|finished| created.is_some_and(|created| created.record.seq < finished.record.seq));
    let resolved = all(|event| matches!(event, Event::DriftConfirmed { .. })).next_back();

    let mut told = Vec::from_iter(
        [cause, outside, created.or(signal), trouble, hold, finished.or(resolved)].into_iter().flatten(),
    );
    if told.is_empty() {
        told.push(subject);
    }
    told.sort_by_key(|entry| {
        (Some(entry.record.seq) != cause.map(|cause| cause.record.seq), entry.record.seq)
    });
    told.dedup_by_key(|entry| entry.record.seq);
    let mut sentences = Vec::from_iter(told.iter().map(|entry| sentence(entry, created, records) + "."));
    if let (Some(name), None) = (created.and_then(|created| created.record.event.operation()), finished) {
        sentences.push(format!("{name} has not ended."));
    }
    sentences
}

fn sentence(
    entry: &DescribedRecord,
    created: Option<&DescribedRecord>,
    records: &[DescribedRecord],
) -> String {
    let DescribedRecord { record, message, node_name, not_before, .. } = entry;
    let when = match not_before {
        Some(earliest) => format!("Between {} and {}", utc(*earliest), utc(record.time)),
        None => format!("At {}", utc(record.time)),
    };
    match &record.event {
        Event::OperationCreated { operation, request, by: Some(by), .. } => {
            format!("{when}, {by} asked for the {} {operation}", request.kind())
        }
        Event::OperationCreated { operation, request, .. } => {
            format!("{when}, driftlog began the {} {operation}", request.kind())
        }
        Event::HumanInterventionRequired { problem, .. } => {
            let node = node_name.as_deref().unwrap_or("a node");
            with_pointer(
                format!("{when}, driftlog stopped and needed a person: {node}: {problem}"),
                [problem.reason()],
            )
        }
        Event::HoldStarted { hold } => {
            match end_of(entry, records) {
                Some(end) => {
                    format!("{when}, driftlog waited for {}: {}", between(record.time, end), hold.message())
                }
                // A message that names a command has its remedy already.
                None if CommandContext::has_suggestions(&hold.to_string()) => {
                    format!("{when}, driftlog began to wait: {}", hold.message())
                }
                None => format!("{when}, driftlog began to wait: {hold}. {}", hold.remedy()),
            }
        }
        Event::OperationFinished { operation, outcome: Outcome::Succeeded } => {
            let began = created.map_or(record.time, |created| created.record.time);
            format!("{operation} succeeded after {}", between(began, record.time))
        }
        Event::DriftConfirmed { .. } => format!("{when}, the drift was resolved"),
        Event::ConfigObserved { outside: true, changes, staged, .. } => {
            let (verb, changes) =
                if staged.is_empty() { ("changed", changes) } else { ("staged a change of", staged) };
            let paths = Vec::from_iter(changes.iter().map(|change| &change.path));
            let (node, colon) =
                (node_name.as_deref().unwrap_or("a node"), if paths.is_empty() { "" } else { ": " });
            format!("{when}, someone else {verb} the machine config of {node}{colon}{}", list(&paths))
        }
        _ => format!("{when}, {message}"),
    }
}

/// When the hold that `started` records ended.
fn end_of(started: &DescribedRecord, records: &[DescribedRecord]) -> Option<Time> {
    let key = started.record.event.hold()?.key();
    let mut later =
        records.iter().map(|entry| &entry.record).filter(|record| record.seq > started.record.seq);
    let end = later.find(|record| matches!(&record.event, Event::HoldEnded { hold } if hold.key() == key));
    end.map(|end| end.time)
}

/// The time from one moment to another, to the nearest second.
pub(super) fn between(from: Time, to: Time) -> Span {
    Span::seconds(u64::try_from(((to - from).num_milliseconds() + 500) / 1000).unwrap_or_default())
}
