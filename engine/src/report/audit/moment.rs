//! Moments as people type them, and where they fall in a log.

use std::{fmt, str::FromStr};

use chrono::{DateTime, Days, NaiveDate, NaiveTime, TimeDelta, TimeZone};
use serde::{Deserialize, Serialize};

use super::{Error, IndexedLog};
use crate::{
    log::Record,
    model::{Seq, Span, Time, clip, serde_as_text},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Seq(Seq),
    Time(Time),
}

/// A record's place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub seq: Seq,
    pub time: Time,
}

impl Position {
    pub(super) fn of(record: &Record) -> Self {
        Self { seq: record.seq, time: record.time }
    }
}

impl Moment {
    /// What has no zone of its own is read in that of `now`.
    pub fn typed<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Result<Self, String> {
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
            ["%H:%M:%S%.f", "%H:%M"]
                .into_iter()
                .find_map(|form| NaiveTime::parse_from_str(text.trim(), form).ok())
        };
        let (today, lower) = (now.date_naive(), text.to_lowercase());
        let (day, rest) = lower
            .split_once(' ')
            .or(lower.split_once('t').filter(|(day, _)| day.contains('-')))
            .unwrap_or((&lower, "00:00"));
        let local = match (day, clock(text)) {
            (_, Some(time)) => Some((today - Days::new(u64::from(time > now.time()))).and_time(time)),
            ("today", _) => clock(rest).map(|time| today.and_time(time)),
            ("yesterday", _) => clock(rest).map(|time| (today - Days::new(1)).and_time(time)),
            _ => day.parse::<NaiveDate>().ok().zip(clock(rest)).map(|(day, time)| day.and_time(time)),
        };
        let refuse = |why: &str| format!("`{}` {why}", clip(text));
        let local = local.ok_or_else(|| {
            refuse("is no moment; give a seq, 2h, 03:15, yesterday, 2026-01-31 or 2026-01-31T02:15:00Z")
        })?;
        let time = now.timezone().from_local_datetime(&local).single();
        time.map(|time| Self::Time(time.to_utc()))
            .ok_or_else(|| refuse("comes twice or never, since the clocks change then; add its UTC offset"))
    }

    /// The last record at this moment.
    pub(super) fn seq(self, past: &dyn IndexedLog) -> Result<Seq, Error> {
        let head = past.head().seq;
        match self.find(past)? {
            0 => Err(Error::Invalid(format!("the log begins later, with seq 1 at {}", past.record(1)?.time))),
            seq if seq > head => Err(Error::Invalid(format!("the log ends at seq {head}"))),
            seq => Ok(seq),
        }
    }

    /// The first record at or after this moment.
    pub(super) fn start(self, past: &dyn IndexedLog) -> Result<Seq, Error> {
        match self {
            Self::Seq(seq) => Ok(seq),
            Self::Time(time) => {
                Ok(Self::Time(time.checked_sub_signed(TimeDelta::nanoseconds(1)).unwrap_or(time))
                    .find(past)?
                    + 1)
            }
        }
    }

    /// 0 if the log begins later.
    ///
    /// A clock that was wrong for a while passes some times twice. Of the places where it does, the one whose
    /// record is nearest wins, so a jump to 1970 or to next year hides nothing on either side of it.
    pub(super) fn find(self, past: &dyn IndexedLog) -> Result<Seq, Error> {
        let time = match self {
            Self::Seq(seq) => return Ok(seq),
            Self::Time(time) => time,
        };
        let mut passes: Vec<(Time, Seq)> = Vec::from_iter(
            Some(past.head()).filter(|head| head.time <= time).map(|head| (head.time, head.seq)),
        );
        for (index, segment) in past
            .segments()
            .iter()
            .enumerate()
            .filter(|(_, segment)| (segment.earliest..segment.latest).contains(&time))
        {
            let mut before = (segment.after.seq, segment.after.time);
            for next in past.times(index)? {
                if (before.1..next.1).contains(&time) {
                    passes.push((before.1, before.0));
                }
                before = next;
            }
        }
        Ok(passes.into_iter().max().map_or(0, |(_, seq)| seq))
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse()
            .map(Self::Seq)
            .or_else(|_| text.parse().map(Self::Time))
            .map_err(|_| format!("`{}` is no seq and no time", clip(text)))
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
