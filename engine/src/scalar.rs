//! Small values that every other module uses.

use std::{fmt, str::FromStr, time::Duration};

use chrono::{DateTime, TimeDelta, Utc};
use sha2::{Digest, Sha256};

/// A record's position in the log, from 1.
pub type Seq = u64;
pub type Time = DateTime<Utc>;

/// Gives a type with `Display` and `FromStr` that text as its serialized form.
macro_rules! serde_as_text {
    ($type:ty, $schema:tt) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::scalar::ParseText(std::marker::PhantomData))
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Parses inside the visitor, so that the YAML reader can give an error the scalar's line.
pub(crate) struct ParseText<T>(pub std::marker::PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> serde::de::Visitor<'_> for ParseText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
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

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |why: &str| format!("`{}` {why}; write it like 30s, 10m or 1h30m", clip(text));
        if text.contains('M') {
            return Err(refuse("could mean minutes or months"));
        }
        let duration = humantime::parse_duration(text.trim()).map_err(|_| refuse("is not a duration"))?;
        if duration > Self::MAX.duration() {
            return Err(refuse("is longer than ten years"));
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

/// The name that serde gives a variant of an enum that is tagged with `tag`.
pub(crate) fn variant_name(variant: &impl serde::Serialize, tag: &str) -> String {
    serde_json::to_value(variant).unwrap_or_default()[tag].as_str().unwrap_or_default().to_owned()
}

/// For a command that a message suggests, so that it can be pasted into a shell.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@,+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    let mut text = vec![0; 64];
    _ = hex::encode_to_slice(Sha256::digest(bytes), &mut text);
    String::from_utf8(text).unwrap_or_default()
}

/// Makes text from outside fit for one line of a record or a terminal.
pub fn clip(text: &str) -> String {
    const MAX_CHARS: usize = 400;
    let mut chars = text.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut clipped: String = chars.by_ref().take(MAX_CHARS).collect();
    if chars.next().is_some() {
        clipped.push('…');
    }
    clipped
}

/// `stem-suffix` as a DNS label: the stem is cut to fit 63 characters, the suffix never.
pub fn bounded_name(stem: &str, suffix: &str) -> String {
    let label = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = stem.chars().map(label).take(62usize.saturating_sub(suffix.len())).collect();
    format!("{}-{suffix}", stem.trim_matches('-')).trim_start_matches('-').to_owned()
}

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
            assert!(typed.parse::<Span>().unwrap_err().contains("write it like"), "{typed}");
        }
    }

    #[test]
    fn a_bounded_name_is_a_dns_label_for_any_stem() {
        assert_eq!(bounded_name(&"Ü.x".repeat(90), "upgrade-0a1b2c").len(), 61);
        assert_eq!(bounded_name(&"x".repeat(90), "upgrade-0a1b2c").len(), 63);
        assert_eq!(bounded_name("...", "upgrade-0a1b2c"), "upgrade-0a1b2c");
        assert_eq!(bounded_name("Home.Lab", "1"), "home-lab-1");
    }

    #[test]
    fn clipped_text_cannot_steer_a_terminal() {
        assert_eq!(clip("a\x1b[2J\nb"), "a [2J b");
    }
}
