//! Standard crontab, translated for the `cron` crate. That crate wants seconds, numbers Sunday as 1,
//! and needs both day fields to match where crontab takes either.

use std::{collections::BTreeSet, fmt, str::FromStr};

use chrono::{NaiveDateTime, Timelike};
use cron::Schedule;

use crate::model::{Time, clip, serde_as_text};

const MAX_BYTES: usize = 256;

/// A five-field crontab expression that fires at least once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cron {
    text: String,
    /// It fires whenever one of these does.
    schedules: Vec<Schedule>,
}

impl Cron {
    /// The first matching wall-clock time after `wall_clock`.
    pub(super) fn next_after(&self, wall_clock: NaiveDateTime) -> Option<NaiveDateTime> {
        // The time is passed as UTC, so that the crate neither skips nor repeats an hour for daylight saving.
        let after = wall_clock.with_second(0)?.and_utc();
        let next = self.schedules.iter().filter_map(|schedule| schedule.after(&after).next()).min();
        next.map(|time| time.naive_utc())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a crontab schedule: {1}")]
pub struct NotASchedule(String, #[source] CronError);

#[derive(Debug, thiserror::Error)]
enum CronError {
    #[error("the {} must be {} to {}, not `{text}`", field.name, field.first, field.last)]
    Value { field: Field, text: String },
    #[error("the range `{0}` runs backwards; write it as two ranges with a comma between them")]
    Backwards(String),
    #[error("a step in the {} must be 1 to {}", .0.name, .0.last + 1)]
    Step(Field),
    #[error("use @hourly, @daily, @weekly, @monthly or @yearly")]
    Nickname,
    #[error("it is longer than {MAX_BYTES} characters")]
    TooLong,
    #[error("give five fields: minute, hour, day of the month, month and day of the week")]
    FieldCount,
    #[error("{}", clip(&.0.to_string()))]
    Rejected(#[from] cron::error::Error),
    #[error("it never fires, because none of its months has such a day")]
    NeverFires,
}

#[derive(Clone, Copy, Debug)]
struct Field {
    name: &'static str,
    first: u8,
    last: u8,
    /// Names for the values from `first` on, separated by spaces.
    words: &'static str,
}

const MINUTE: Field = Field { name: "minute", first: 0, last: 59, words: "" };
const HOUR: Field = Field { name: "hour", first: 0, last: 23, words: "" };
const DAY: Field = Field { name: "day of the month", first: 1, last: 31, words: "" };
const MONTH: Field = Field { name: "month", first: 1, last: 12, words: MONTHS };
const WEEKDAY: Field = Field { name: "day of the week", first: 0, last: 7, words: WEEKDAYS };
const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "sunday monday tuesday wednesday thursday friday saturday";

fn number(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

impl Field {
    fn value(&self, text: &str) -> Result<u8, CronError> {
        let mut words = (self.first..).zip(self.words.split(' '));
        let named = words.find(|(_, word)| text.len() >= 3 && word.starts_with(text));
        let value = named.map(|(value, _)| value).or_else(|| number(text));
        value
            .filter(|value| (self.first..=self.last).contains(value))
            .ok_or_else(|| CronError::Value { field: *self, text: clip(text) })
    }

    /// The values as a list in the `cron` crate's numbering.
    fn translate(&self, text: &str) -> Result<String, CronError> {
        let is_weekday = self.name == WEEKDAY.name;
        let mut values = BTreeSet::new();
        for item in text.split(',') {
            let (range, step) =
                item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let (low, high) = match range.split_once('-') {
                Some((low, high)) => (self.value(low)?, self.value(high)?),
                None if range == "*" => (self.first, self.last),
                // `5/15` runs to the end of the field, as in a CronJob, whose week ends on Saturday.
                None if step.is_some() => {
                    let low = self.value(range)?;
                    (low, low.max(self.last - u8::from(is_weekday)))
                }
                None => (self.value(range)?, self.value(range)?),
            };
            // `sat-sun` ends on the Sunday that is 7.
            let high = if is_weekday && high == 0 && low > 0 { 7 } else { high };
            if low > high {
                return Err(CronError::Backwards(range.into()));
            }
            let Some(step) = step.map_or(Some(1), number).filter(|step| (1..=self.last + 1).contains(step))
            else {
                return Err(CronError::Step(*self));
            };
            let in_item = (low..=high).step_by(step.into());
            values.extend(in_item.map(|value| if is_weekday { value % 7 + 1 } else { value }));
        }
        Ok(values.iter().map(u8::to_string).collect::<Vec<_>>().join(","))
    }
}

fn expand_nickname(text: &str) -> Result<&str, CronError> {
    Ok(match text {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ if text.starts_with('@') => return Err(CronError::Nickname),
        _ => text,
    })
}

fn translate(text: &str) -> Result<Vec<Schedule>, CronError> {
    if text.len() > MAX_BYTES {
        return Err(CronError::TooLong);
    }
    let text = text.to_ascii_lowercase();
    let fields: Vec<&str> = expand_nickname(&text)?.split_whitespace().collect();
    let [minute, hour, day, month, weekday] = fields[..] else {
        return Err(CronError::FieldCount);
    };
    let (minutes, hours, months) =
        (MINUTE.translate(minute)?, HOUR.translate(hour)?, MONTH.translate(month)?);
    let (days, weekdays) = (DAY.translate(day)?, WEEKDAY.translate(weekday)?);
    let schedule = |days: &str, weekdays: &str| {
        Schedule::from_str(&format!("0 {minutes} {hours} {days} {months} {weekdays}"))
    };
    // Vixie cron looks at the first character only: `*/2` is unrestricted, and `1-31` is restricted.
    let schedules = if day.starts_with('*') || weekday.starts_with('*') {
        vec![schedule(&days, &weekdays)?]
    } else {
        vec![schedule(&days, "*")?, schedule("*", &weekdays)?]
    };
    if schedules.iter().all(|schedule| schedule.after(&Time::UNIX_EPOCH).next().is_none()) {
        return Err(CronError::NeverFires);
    }
    Ok(schedules)
}

impl FromStr for Cron {
    type Err = NotASchedule;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        match translate(&text) {
            Ok(schedules) => Ok(Self { text, schedules }),
            Err(why) => Err(NotASchedule(clip(&text), why)),
        }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(Cron, {"type": "string", "minLength": 1, "maxLength": MAX_BYTES});
