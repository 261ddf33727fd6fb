//! Positions in the log, moments and lengths of time.

use std::{fmt, str::FromStr, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};

use super::{clip, serde_as_text};

/// A record's position in the log, from 1.
pub type Seq = u64;
pub type Time = DateTime<Utc>;

/// A time in a sentence. The page and the commands find this form, and show it in the reader's zone.
pub(crate) fn utc(time: Time) -> impl fmt::Display {
    time.format("%Y-%m-%dT%H:%M:%SZ")
}

/// A length of time such as `200ms` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    millis: u64,
}

impl Span {
    /// Ten years. Keeps every sum of a time and a span in range.
    const MAX: Span = Span::seconds(10 * 365 * 24 * 3600);

    pub const fn millis(millis: u64) -> Self {
        Self { millis }
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self::millis(seconds * 1000)
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis)
    }

    pub(crate) fn half(self) -> Self {
        Self::millis(self.millis / 2)
    }

    pub(crate) fn times(self, factor: u64) -> Self {
        Self::millis(self.millis.saturating_mul(factor)).min(Self::MAX)
    }
}

impl std::ops::Add<Span> for Time {
    type Output = Time;

    fn add(self, span: Span) -> Time {
        let delta = TimeDelta::milliseconds(span.min(Span::MAX).millis as i64);
        self.checked_add_signed(delta).unwrap_or(Time::MAX_UTC)
    }
}

const HINT: &str = "write it like 30s, 10m or 1h30m";

#[derive(Debug, thiserror::Error)]
pub enum SpanError {
    #[error("`{0}` could mean minutes or months; {HINT}")]
    Ambiguous(String),
    #[error("`{0}` is not a duration; {HINT}")]
    Invalid(String, #[source] humantime::DurationError),
    #[error("`{0}` is longer than ten years; {HINT}")]
    TooLong(String),
}

impl FromStr for Span {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('M') {
            return Err(SpanError::Ambiguous(clip(text)));
        }
        let duration =
            humantime::parse_duration(text.trim()).map_err(|error| SpanError::Invalid(clip(text), error))?;
        if duration > Self::MAX.duration() {
            return Err(SpanError::TooLong(clip(text)));
        }
        Ok(Self::millis(duration.as_millis() as u64))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.millis == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.millis;
        for (unit, size) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= size {
                write!(f, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

serde_as_text!(Span, {"type": "string", "maxLength": 32, "pattern": "^(0|([0-9]{1,6}(ms|s|m|h|d))+)$"});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_and_print_like_kubernetes_durations() {
        for (typed, printed) in
            [("200ms", "200ms"), ("90m", "1h30m"), ("0", "0s"), ("1.5h", "1h30m"), ("2d", "48h")]
        {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn ambiguous_spans_are_refused() {
        for typed in ["30", "10M", "-5s", "", "999999999999h"] {
            assert!(typed.parse::<Span>().is_err(), "{typed}");
        }
    }
}
