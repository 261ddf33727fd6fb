//! Text from outside made safe to show, names made to fit, and values that are stored as text.

use std::{fmt, iter::zip, str::FromStr};

use sha2::{Digest, Sha256};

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
                deserializer.deserialize_str($crate::model::ParseText(std::marker::PhantomData))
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

/// Quotes `text` if a shell needs that, so that a command which a message suggests can be pasted.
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

/// The same as `==`. Each decision compares several hashes and ids for every node, and musl, which the static binary
/// uses for `==`, compares only one byte at a time.
pub(crate) fn same_text(one: &str, other: &str) -> bool {
    let (one, other) = (one.as_bytes(), other.as_bytes());
    let same_words = || zip(one.as_chunks::<8>().0, other.as_chunks().0).all(|(word, other)| word == other);
    one.len() == other.len()
        && match (one.last_chunk::<8>(), other.last_chunk()) {
            // The last eight bytes cover what is left over after the whole words.
            (Some(end), Some(other_end)) => end == other_end && same_words(),
            _ => zip(one, other).all(|(byte, other)| byte == other),
        }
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
    let mut name = String::with_capacity(63);
    name.extend(stem.chars().map(label).take(62usize.saturating_sub(suffix.len())).skip_while(|c| *c == '-'));
    name.truncate(name.trim_end_matches('-').len());
    if name.is_empty() { name + suffix.trim_start_matches('-') } else { name + "-" + suffix }
}

#[derive(Debug, thiserror::Error)]
#[error("name: give 1 to 63 printable characters")]
pub struct InvalidName;

/// Checks the `name` of a gate or a window, which statuses and plans show.
pub(crate) fn validate_display_name(name: &str) -> Result<(), InvalidName> {
    let is_valid = !name.trim().is_empty() && name.chars().count() <= 63 && !name.contains(char::is_control);
    if is_valid { Ok(()) } else { Err(InvalidName) }
}

/// Joins the first few items and counts the rest, so that a message stays short in a large cluster.
pub fn list<T: fmt::Display>(items: &[T]) -> String {
    const SHOWN: usize = 5;
    let shown = items.iter().take(SHOWN).map(T::to_string).collect::<Vec<_>>().join(", ");
    if items.len() > SHOWN { format!("{shown} and {} more", items.len() - SHOWN) } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bounded_name_is_a_dns_label_for_any_stem() {
        assert_eq!(bounded_name(&"Ü.x".repeat(90), "upgrade-0a1b2c").len(), 61);
        assert_eq!(bounded_name(&"x".repeat(90), "upgrade-0a1b2c").len(), 63);
        assert_eq!(bounded_name("...", "upgrade-0a1b2c"), "upgrade-0a1b2c");
        assert_eq!(bounded_name("Home.Lab", "1"), "home-lab-1");
    }

    #[test]
    fn texts_are_the_same_only_if_their_length_and_every_byte_are() {
        for length in 0..40 {
            let text = "a".repeat(length);
            assert!(same_text(&text, &text.clone()) && !same_text(&text, &format!("{text}a")));
            for place in 0..length {
                let other = format!("{}b{}", &text[..place], &text[place + 1..]);
                assert!(!same_text(&text, &other), "{other}");
            }
        }
    }

    #[test]
    fn clipped_text_cannot_steer_a_terminal() {
        assert_eq!(clip("a\x1b[2J\nb"), "a [2J b");
    }
}
