//! Maintenance windows: when a node may begin.

mod crontab;
mod zone;

use chrono::{DateTime, TimeDelta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{InvalidName, Time, validate_display_name};

pub use self::{crontab::Cron, zone::Zone};

const MAX_MINUTES: u32 = 366 * 24 * 60;
/// The `cron` crate knows the years 1970 to 2100.
const FIRST_SECOND: i64 = 86_400;
const LAST_SECOND: i64 = 4_133_980_799;

/// A recurring stretch of time in which nodes may begin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// Shown in the status and the plan.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// When it opens, as five crontab fields such as "0 2 * * sat", or as @weekly and its kin.
    pub start: Cron,
    /// How long it stays open, in elapsed time whatever the clocks do.
    #[schemars(range(min = 1, max = MAX_MINUTES))]
    pub duration_minutes: u32,
    /// The IANA time zone of `start`, such as Europe/Berlin.
    #[serde(default)]
    pub timezone: Zone,
}

/// One occurrence of a window. It is open from `opens` until just before `closes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub name: String,
    pub opens: Time,
    pub closes: Time,
}

#[derive(Debug, thiserror::Error)]
pub enum WindowError {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("durationMinutes: give 1 to {MAX_MINUTES}")]
    Duration,
}

impl Window {
    pub fn validate(&self) -> Result<(), WindowError> {
        validate_display_name(&self.name)?;
        if !(1..=MAX_MINUTES).contains(&self.duration_minutes) {
            return Err(WindowError::Duration);
        }
        Ok(())
    }

    fn duration(&self) -> TimeDelta {
        TimeDelta::minutes(self.duration_minutes.into())
    }

    fn opening(&self, opens: Time) -> Opening {
        Opening { name: self.name.clone(), opens, closes: opens + self.duration() }
    }

    /// The first start strictly after a Unix time.
    fn start_after(&self, second: i64) -> Option<Time> {
        start_after(&self.start, self.timezone, second)
    }

    /// The last start whose opening lasts past `now`. It is found by bisection, as there may be one every minute.
    fn open_since(&self, now: Time) -> Option<Time> {
        let begun_after = |second| self.start_after(second).filter(|&start| start <= now);
        let mut latest = begun_after(now.timestamp() - self.duration().num_seconds())?;
        let mut none_after = now.timestamp();
        while latest.timestamp() < none_after {
            let middle = latest.timestamp().midpoint(none_after);
            match begun_after(middle) {
                Some(later) => latest = later,
                None => none_after = middle,
            }
        }
        Some(latest)
    }
}

fn start_after(cron: &Cron, zone: Zone, second: i64) -> Option<Time> {
    let after = DateTime::from_timestamp(second.max(FIRST_SECOND), 0).filter(|_| second < LAST_SECOND)?;
    let mut wall_clock = zone.wall_clock(after);
    loop {
        wall_clock = cron.next_after(wall_clock)?;
        // On the second pass through a repeated hour, that hour's starts are already past.
        if let Some(start) = zone.first_reaches(wall_clock).filter(|&start| start > after) {
            return Some(start);
        }
    }
}

pub(crate) fn next_start(cron: &Cron, zone: Zone, after: Time) -> Option<Time> {
    start_after(cron, zone, after.timestamp())
}

/// The openings at or after `from`, earliest first. Those at the same time are in the order of `windows`.
pub fn openings(windows: &[Window], from: Time) -> impl Iterator<Item = Opening> {
    let before = from.timestamp() - i64::from(from.timestamp_subsec_nanos() == 0);
    let mut starts: Vec<Option<Time>> = windows.iter().map(|window| window.start_after(before)).collect();
    std::iter::from_fn(move || {
        let (opens, index) =
            starts.iter().enumerate().filter_map(|(index, &start)| Some((start?, index))).min()?;
        starts[index] = windows[index].start_after(opens.timestamp());
        Some(windows[index].opening(opens))
    })
}

/// Of the openings that hold at `now`, the one that closes last. Without windows there is none.
pub fn open_at(windows: &[Window], now: Time) -> Option<Opening> {
    let open = windows.iter().filter_map(|window| Some(window.opening(window.open_since(now)?)));
    open.rev().max_by_key(|opening| opening.closes)
}
