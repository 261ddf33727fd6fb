//! Points from a message to its entry in the runbook, which `driftlog explain` prints.
//!
//! The pointer is added where a message is shown. It is never stored in the log.

use std::{collections::BTreeSet, fmt::Display};

use super::{Hold, Problem, Warning};

const OPENING: &str = "See `driftlog explain ";

/// `text`, and then a pointer to the entry of each reason.
pub fn with_pointer(text: impl Display, reasons: impl IntoIterator<Item = String>) -> String {
    let reasons = Vec::from_iter(BTreeSet::from_iter(reasons));
    let text = text.to_string();
    if reasons.is_empty() {
        return text;
    }
    format!("{}. {OPENING}{}`", text.trim_end_matches('.'), reasons.join("` and `driftlog explain "))
}

/// A message without its pointer, and the pointer if it has one.
pub fn split_pointer(message: &str) -> (&str, Option<&str>) {
    let split =
        message.rfind(OPENING).and_then(|at| Some((message[..at].strip_suffix(". ")?, &message[at..])));
    split.map_or((message, None), |(text, pointer)| (text, Some(pointer)))
}

/// Adds `more` to a message, in front of its pointer.
pub fn before_pointer(message: &str, more: &str) -> String {
    match split_pointer(message) {
        (text, Some(pointer)) => format!("{text}{more}. {pointer}"),
        (text, None) => format!("{text}{more}"),
    }
}

/// A message cut to at most `bytes`, for a receiver that has a limit. The text is cut, and the pointer stays.
pub fn shortened_message(message: &str, bytes: usize) -> String {
    if message.len() <= bytes {
        return message.to_owned();
    }
    let (text, end) = match split_pointer(message) {
        (text, Some(pointer)) if pointer.len() < bytes / 2 => (text, format!("… {pointer}")),
        _ => (message, "…".into()),
    };
    format!("{}{end}", &text[..text.floor_char_boundary(bytes.saturating_sub(end.len()))])
}

impl Hold {
    /// The sentence as it is shown to a person.
    pub fn message(&self) -> String {
        self.point_from(self)
    }

    /// A routine wait needs no explanation, so it gets no pointer.
    pub(crate) fn point_from(&self, text: impl Display) -> String {
        with_pointer(text, (!self.is_routine()).then(|| self.reason()))
    }
}

impl Problem {
    /// What happened to `node` and what to do, as it is shown to a person.
    pub fn message(&self, node: &str) -> String {
        with_pointer(self.explain(node), [self.reason()])
    }
}

impl Warning {
    /// The sentence as it is shown to a person.
    pub fn message(&self) -> String {
        with_pointer(self, [self.reason()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_before_its_pointer() {
        let short = shortened_message(&with_pointer("é".repeat(100), ["A".into()]), 60);
        assert_eq!(short, format!("{}… See `driftlog explain A`", "é".repeat(16)));
        assert_eq!(shortened_message("abcdefgh", 6), "abc…");
    }

    #[test]
    fn each_reason_is_pointed_to_once_and_at_the_end() {
        let message = with_pointer("a. b.", ["B", "A", "B"].map(String::from));
        let pointer = "See `driftlog explain A` and `driftlog explain B`";
        assert_eq!(split_pointer(&message), ("a. b", Some(pointer)));
        assert_eq!(before_pointer(&message, " (c)"), format!("a. b (c). {pointer}"));
        assert_eq!(split_pointer(&with_pointer("a", [])), ("a", None));
    }
}
