//! The commands that read a log or an export.

use std::io::{self, BufWriter, Write};

use driftlog_engine::{Record, State, narrate, status::Overview};
use driftlog_handlers::api::{LogFolder, Records};
use serde::Serialize;
use serde_json::json;

use crate::{
    args::{Moment, Source},
    exit::{Answer, Error, Outcome},
    output::{Format, clock, printable},
};

fn open(source: &Source) -> Result<Records, Error> {
    match (&source.file, &source.log) {
        (Some(export), _) => Ok(Records::of_export(export)?),
        (None, Some(log)) => Ok(LogFolder(log).records()?),
        (None, None) => Err(Error::Invalid("give --log or --file".into())),
    }
}

pub fn history(source: &Source, cluster: Option<&str>, format: Format) -> Outcome {
    #[derive(Serialize)]
    struct Told<'a> {
        #[serde(flatten)]
        record: &'a Record,
        message: &'a str,
    }

    let (mut records, mut state, mut shown) = (open(source)?, State::default(), 0);
    let mut out = BufWriter::new(io::stdout().lock());
    for record in &mut records.chain {
        let record = record?;
        if cluster.is_none() || record.cluster.as_deref() == cluster {
            let message = &narrate(&state, &record);
            match format {
                Format::Text => {
                    let about = format!("{}  {message}", record.cluster.as_deref().unwrap_or("-"));
                    writeln!(out, "{:>5}  {}  {}", record.seq, clock(record.time), printable(&about))?;
                }
                Format::Json => {
                    out.write_all(if shown == 0 { b"[\n" } else { b",\n" })?;
                    serde_json::to_writer(&mut out, &Told { record: &record, message })
                        .map_err(io::Error::from)?;
                }
            }
            shown += 1;
        }
        state.apply(&record);
    }
    match (shown, cluster, format) {
        (0, Some(name), _) => {
            return Err(Error::Invalid(format!("the log has never had a cluster `{name}`")));
        }
        (0, None, _) => return Err(no_records()),
        (_, _, Format::Json) => out.write_all(b"\n]\n")?,
        (_, _, Format::Text) => {}
    }
    out.flush()?;
    Ok(Answer::Yes)
}

fn no_records() -> Error {
    Error::CouldNot("there are no records; a log always has at least one".into())
}

pub fn replay(source: &Source, at: Option<Moment>, format: Format) -> Outcome {
    let overview = overview_at(open(source)?, at)?;
    format.print(&overview, || {
        let moment = format!("At seq {}, {}:", overview.seq, clock(overview.time));
        std::iter::once(moment).chain(super::status::lines(&overview)).collect()
    })?;
    Ok(Answer::Yes)
}

pub fn overview_at(mut records: Records, at: Option<Moment>) -> Result<Overview, Error> {
    let mut state = State::default();
    for record in &mut records.chain {
        let record = record?;
        let is_later = match at {
            Some(Moment::Seq(seq)) => record.seq > seq,
            Some(Moment::Time(time)) => record.time > time,
            None => false,
        };
        match (is_later, state.seq()) {
            (true, 0) => {
                return Err(Error::Invalid(format!(
                    "the log begins later, with seq 1 at {}",
                    clock(record.time)
                )));
            }
            (true, _) => return Ok(state.overview()),
            (false, _) => state.apply(&record),
        }
    }
    match (at, state.seq()) {
        (_, 0) => Err(no_records()),
        (Some(Moment::Seq(seq)), last) if seq > last => {
            Err(Error::Invalid(format!("the log ends at seq {last}")))
        }
        _ => Ok(state.overview()),
    }
}

pub fn export(source: &Source) -> Outcome {
    let (mut records, mut out) = (open(source)?, BufWriter::new(io::stdout().lock()));
    while let Some(line) = records.chain.next_line()? {
        out.write_all(&line)?;
        out.write_all(b"\n")?;
    }
    out.flush()?;
    Ok(Answer::Yes)
}

pub fn verify(source: &Source, format: Format) -> Outcome {
    let mut records = open(source)?;
    if let Some(error) = records.chain.find_map(Result::err) {
        format.print(
            &json!({"ok": false, "firstBadSeq": error.first_bad_seq(), "error": error.to_string()}),
            Vec::new,
        )?;
        return Err(error.into());
    }
    let ((seq, head), anchored) = (records.chain.head(), source.file.is_none());
    if seq == 0 {
        return Err(no_records());
    }
    format.print(&json!({"ok": true, "records": seq, "head": head, "anchored": anchored}), || {
        let end = if anchored {
            "It reaches its anchor."
        } else {
            "An export cannot vouch for its own end: compare the head."
        };
        vec![format!("The chain of {seq} records is whole, with head {head}. {end}")]
    })?;
    Ok(Answer::Yes)
}
