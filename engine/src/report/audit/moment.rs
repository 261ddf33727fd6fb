//! Moments as people type them, and where they fall in a log.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Days, NaiveDate, NaiveTime, TimeDelta, TimeZone};
use serde::{Deserialize, Serialize};

use super::{Error, IndexedLog};
use crate::{
    log::Record,
    model::{Seq, Span, Time, clip, serde_as_text},
    state::State,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Seq(Seq),
    Time(Time),
}

/// A record's place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Position {
    pub seq: Seq,
    #[cfg_attr(test, schemars(with = "String"))]
    pub time: Time,
}

impl Position {
    pub(super) fn of(record: &Record) -> Self {
        Self { seq: record.seq, time: record.time }
    }

    pub(super) fn of_state(state: &State) -> Self {
        Self { seq: state.seq, time: state.time }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MomentError {
    #[error(
        "`{0}` is not a valid moment; give a record number (seq), 2h, 03:15, yesterday, 2026-01-31 or 2026-01-31T02:15:00Z"
    )]
    Unknown(String),
    #[error(
        "`{0}` is ambiguous or does not exist, because daylight saving time changes then; add its UTC offset"
    )]
    Ambiguous(String),
    #[error("`{0}` is neither a record number (seq) nor a time")]
    NotExact(String),
}

impl Moment {
    /// Parses what a person typed. A time without a zone is read in the zone of `now`.
    pub fn typed<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<Self, MomentError> {
        let text = text.trim();
        if let Ok(exact) = text.parse() {
            return Ok(exact);
        }
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::Time(now.to_utc()));
        }
        if let Ok(ago) = text.trim_end_matches("ago").parse::<Span>() {
            return Ok(Self::Time(now.to_utc() - TimeDelta::from_std(ago.duration()).unwrap_or_default()));
        }
        let clock = |text: &str| {
            let parse = |form| NaiveTime::parse_from_str(text.trim(), form).ok();
            parse("%H:%M:%S%.f").or(parse("%H:%M"))
        };
        let (today, lower) = (now.date_naive(), text.to_lowercase());
        let iso_parts = lower.split_once('t').filter(|(day, _)| day.contains('-'));
        let (day, rest) = lower.split_once(' ').or(iso_parts).unwrap_or((&lower, "00:00"));
        let local = match (day, clock(text)) {
            (_, Some(time)) => Some((today - Days::new(u64::from(time > now.time()))).and_time(time)),
            ("today", _) => clock(rest).map(|time| today.and_time(time)),
            ("yesterday", _) => clock(rest).map(|time| (today - Days::new(1)).and_time(time)),
            _ => day.parse::<NaiveDate>().ok().zip(clock(rest)).map(|(day, time)| day.and_time(time)),
        };
        let local = local.ok_or_else(|| MomentError::Unknown(clip(text)))?;
        let time = now.timezone().from_local_datetime(&local).single();
        time.map(|time| Self::Time(time.to_utc())).ok_or_else(|| MomentError::Ambiguous(clip(text)))
    }

    /// The last record at this moment. A moment outside the log is an error.
    pub(super) fn seq(self, log: &dyn IndexedLog) -> Result<Seq, Error> {
        let head = log.head().seq;
        match self.find(log)? {
            0 => Err(Error::Invalid(format!("the log begins later, with seq 1 at {}", log.record(1)?.time))),
            seq if seq > head => Err(Error::Invalid(format!("the log ends at seq {head}"))),
            seq => Ok(seq),
        }
    }

    /// The first record at or after this moment.
    pub(super) fn start(self, log: &dyn IndexedLog) -> Result<Seq, Error> {
        match self {
            Self::Seq(seq) => Ok(seq),
            Self::Time(time) => {
                let just_before = time.checked_sub_signed(TimeDelta::nanoseconds(1)).unwrap_or(time);
                Ok(Self::Time(just_before).find(log)? + 1)
            }
        }
    }

    /// The last record at this moment, or 0 if the log begins later.
    ///
    /// A clock that was wrong for a while passes some times twice. Of the places where it does, the one whose
    /// record is nearest wins, so a jump to 1970 or to next year hides nothing on either side of it.
    pub(super) fn find(self, log: &dyn IndexedLog) -> Result<Seq, Error> {
        let time = match self {
            Self::Seq(seq) => return Ok(seq),
            Self::Time(time) => time,
        };
        let mut candidates = Vec::from_iter(Some(log.head()).filter(|head| head.time <= time));
        for segment in
            log.segments().iter().filter(|segment| (segment.earliest..segment.latest).contains(&time))
        {
            if segment.steps_back {
                candidates.extend(all_just_before(log, segment.after, segment.last, time)?);
            } else {
                candidates.push(just_before(log, segment.after, segment.last, time)?);
            }
        }
        Ok(candidates.into_iter().max_by_key(|found| (found.time, found.seq)).map_or(0, |found| found.seq))
    }
}

/// Finds by bisection the record after which the clock passed `time`. It must not have stepped back between the two.
fn just_before(
    log: &dyn IndexedLog,
    mut before: Position,
    mut after: Position,
    time: Time,
) -> Result<Position, Error> {
    while before.seq + 1 < after.seq {
        let middle = log.position(before.seq.midpoint(after.seq))?;
        if middle.time <= time { before = middle } else { after = middle }
    }
    Ok(before)
}

/// Every record from `before` to `last` after which the clock passed `time`.
fn all_just_before(
    log: &dyn IndexedLog,
    mut before: Position,
    last: Position,
    time: Time,
) -> Result<Vec<Position>, Error> {
    let mut found = Vec::new();
    for seq in before.seq + 1..=last.seq {
        let next = log.position(seq)?;
        found.extend((before.time..next.time).contains(&time).then_some(before));
        before = next;
    }
    Ok(found)
}

impl FromStr for Moment {
    type Err = MomentError;

    fn from_str(text: &str) -> Result<Self, MomentError> {
        let exact = text.parse().map(Self::Seq).or_else(|_| text.parse().map(Self::Time));
        exact.map_err(|_| MomentError::NotExact(clip(text)))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Seq(seq) => seq.fmt(f),
            Self::Time(time) => f.write_str(&time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true)),
        }
    }
}

serde_as_text!(Moment, {"type": "string"});
