//! Wall-clock time in a time zone, across daylight-saving changes.

use std::{fmt, str::FromStr};

use chrono::{NaiveDateTime, TimeZone};
use chrono_tz::{GapInfo, TZ_VARIANTS, Tz};

use crate::model::{Time, clip, serde_as_text};

/// An IANA time zone. UTC by default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Zone(Tz);

impl Zone {
    pub(super) fn wall_clock(self, at: Time) -> NaiveDateTime {
        at.with_timezone(&self.0).naive_local()
    }

    /// The first instant at which the clocks show `wall_clock`, or have jumped over it.
    pub(super) fn first_reaches(self, wall_clock: NaiveDateTime) -> Option<Time> {
        let shown = self.0.from_local_datetime(&wall_clock).earliest();
        shown.or_else(|| GapInfo::new(&wall_clock, &self.0)?.end).map(|instant| instant.to_utc())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a time zone; give an IANA name such as Europe/Berlin or UTC")]
pub struct NotAZone(String);

impl FromStr for Zone {
    type Err = NotAZone;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let zone = TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(text.trim()));
        zone.copied().map(Self).ok_or_else(|| NotAZone(clip(text)))
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

serde_as_text!(Zone, {"type": "string", "minLength": 1, "maxLength": 64});
