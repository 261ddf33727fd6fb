//! The one place that reads YAML: encodings, limits and error messages.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use serde::de::DeserializeOwned;
use serde_saphyr::{
    Error,
    granit_parser::{Event, Parser},
};

use super::{Cause, clip};

/// Far above any real cluster file, talosconfig or machine config.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum YamlError {
    #[error("it is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is not valid UTF-16")]
    NotUtf16,
    #[error("line {0} is not UTF-8; save the file as UTF-8")]
    NotUtf8(usize),
    #[error("{explanation}")]
    Invalid { explanation: String, source: Cause },
    /// Only the line and the column, because the parser's error can quote a secret.
    #[error("not the expected YAML{}", .0.map(|(line, column)| format!(" at line {line}, column {column}")).unwrap_or_default())]
    Withheld(Option<(u64, u64)>),
}

/// Reads every document that is not empty. Errors name the field, the line and the cause.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, YamlError> {
    parse(bytes, |error, text| explain(error, text, true))
}

/// Reads a value that came from a document as a `T`. Errors name the field and the cause, since the line is not known.
pub(crate) fn reread<T: DeserializeOwned>(value: &serde_json::Value) -> Result<Option<T>, YamlError> {
    // How a number or a boolean was spelt is lost by now, so `1.10` must not be taken for the text `1.1`.
    let options = serde_saphyr::options! { with_snippet: false, no_schema: true };
    Ok(parse_with(value.to_string().as_bytes(), options, |error, text| explain(error, text, false))?.pop())
}

fn explain(error: Error, text: &str, with_line: bool) -> YamlError {
    let place = error.location().map(|at| (at.line() as usize, at.column() as usize));
    let field = place.map(|place| field_at(text, place, wanted_form(&error).is_some()));
    if field == Some(None) {
        return withheld(&error);
    }
    let field = field
        .flatten()
        .filter(|field| !field.is_empty())
        .map(|field| format!("{field}: "))
        .unwrap_or_default();
    let tip = place
        .and_then(|(line, _)| tip(&error, &field, text.lines().skip(line.saturating_sub(1))))
        .unwrap_or_default();
    let place = place.map(|(line, column)| format!("line {line}, column {column}"));
    let cause = wanted_form(&error)
        .map(|form| format!("it must be {form}"))
        .or_else(|| misspelt_field(&error))
        .unwrap_or_else(|| error.render_with_formatter(&serde_saphyr::UserMessageFormatter));
    // The parser ends its message with the place, where a long list of known fields would have it cut off.
    let cause =
        place.as_ref().and_then(|place| cause.strip_suffix(&format!(" at {place}"))).unwrap_or(&cause);
    let place = place.filter(|_| with_line).map(|place| format!("{place}: ")).unwrap_or_default();
    YamlError::Invalid { explanation: clip(&format!("{place}{field}{cause}{tip}")), source: error.into() }
}

/// Names the field that was likely meant, where the parser would list every field that it knows.
fn misspelt_field(error: &Error) -> Option<String> {
    let Error::SerdeUnknownField { field, expected, .. } = error else { return None };
    let field = clip(field);
    let distances = expected.iter().map(|known| (strsim::osa_distance(&field, known), known));
    let (_, meant) = distances.min().filter(|(typos, known)| *typos <= known.len() / 4)?;
    Some(format!("unknown field `{field}`. Did you mean `{meant}`?"))
}

/// How to correct a common mistake, where the parser's words do not say it. `lines` begin at the error's line.
fn tip<'a>(error: &Error, field: &str, mut lines: impl Iterator<Item = &'a str>) -> Option<&'static str> {
    let line = lines.next()?;
    let list_follows = lines.next().is_some_and(|next| next.trim_start().starts_with("- "));
    let is_key_alone =
        line.trim_end().ends_with(':') && !line.trim_start().starts_with("- ") && !list_follows;
    match error {
        Error::DuplicateMappingKey { .. } if line.starts_with("apiVersion:") || line.starts_with("kind:") => {
            Some(". Put a line with `---` between two documents")
        }
        Error::Unexpected { expected: "mapping start", .. } if field.starts_with("spec.rollout.exclude[") => {
            Some(". To exclude nodes by name, write {names: [worker-1]}")
        }
        Error::Unexpected { expected: "mapping start", .. } if is_key_alone => {
            Some(". Indent the lines that belong to it")
        }
        _ => None,
    }
}

/// Says in plain words what type of value was expected, where the parser would say `expected sequence start`.
fn wanted_form(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::AliasError { error, .. } => return wanted_form(error),
        Error::InvalidScalar { ty: "boolean", .. } | Error::InvalidBooleanStrict { .. } => {
            "true or false, without quotes"
        }
        Error::InvalidScalar { ty, .. } if ty.starts_with('u') => "a whole number from 0, without quotes",
        Error::InvalidScalar { .. } => "a number, without quotes",
        Error::Unexpected { expected: "sequence start", .. } => "a list, such as [a, b]",
        Error::Unexpected { expected: "mapping start", .. } => "a mapping, such as {key: value}",
        Error::Unexpected { expected: "string scalar", .. }
        | Error::ExternallyTaggedEnumExpectedScalarOrMapping { .. } => {
            "a single value, not a list or a mapping"
        }
        Error::NullIntoString { .. } => "text, not empty",
        _ => return None,
    })
}

/// The path of the key or the value at this line and column, such as `spec.windows[0].start`.
///
/// `None` if it has a key like `b` in `{password: a,b: c}`, which may be a part of a secret.
fn field_at(text: &str, place: (usize, usize), may_be_a_list: bool) -> Option<String> {
    enum Level {
        List { items: usize },
        Mapping { key: Option<String>, next_is_key: bool },
    }
    let (mut levels, mut field) = (Vec::new(), Some(String::new()));
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if (span.start.line(), span.start.col() + 1) > place {
            break;
        }
        let opened = match &event {
            Event::SequenceStart { .. } => Some(Level::List { items: 0 }),
            Event::MappingStart { .. } => {
                Some(Level::Mapping { key: Some(String::new()), next_is_key: true })
            }
            Event::Scalar { .. } | Event::Alias { .. } => None,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                levels.pop();
                continue;
            }
            _ => continue,
        };
        match levels.last_mut() {
            Some(Level::List { items }) => *items += 1,
            Some(Level::Mapping { key, next_is_key }) => {
                if let (Event::Scalar { value, .. }, true) = (&event, *next_is_key) {
                    let before =
                        span.start.byte_offset().and_then(|start| text.get(..start)).unwrap_or_default();
                    let is_split_off =
                        before.strip_suffix(',').is_some_and(|rest| !rest.ends_with(['"', '\'', ']', '}']))
                            && !text[before.len()..].starts_with('"');
                    *key = (!is_split_off).then(|| value.to_string());
                }
                *next_is_key = !*next_is_key;
            }
            None => {}
        }
        let name = |level: &Level| match level {
            Level::List { items } => Some(format!("[{}]", items - 1)),
            Level::Mapping { key, .. } => key.as_ref().map(|key| format!(".{key}")),
        };
        // Without brackets, a mapping begins at the same place as its first key, and a list as its first item.
        let is_exact = (span.start.line(), span.start.col() + 1) == place;
        field = levels.iter().map(name).collect();
        if is_exact && (may_be_a_list || !matches!(opened, Some(Level::List { .. }))) {
            break;
        }
        levels.extend(opened);
    }
    Some(field?.trim_start_matches('.').to_owned())
}

/// Like [`documents`], but errors give only the place, because a parser's message can quote a value.
pub fn secret_documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, YamlError> {
    parse(bytes, |error, _| withheld(&error))
}

fn withheld(error: &Error) -> YamlError {
    YamlError::Withheld(error.location().map(|at| (at.line(), at.column())))
}

fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    explain: fn(Error, &str) -> YamlError,
) -> Result<Vec<T>, YamlError> {
    parse_with(bytes, serde_saphyr::options! { with_snippet: false }, explain)
}

fn parse_with<T: DeserializeOwned>(
    bytes: &[u8],
    options: serde_saphyr::Options,
    explain: fn(Error, &str) -> YamlError,
) -> Result<Vec<T>, YamlError> {
    let text = text(bytes)?;
    let documents: Vec<Option<T>> = serde_saphyr::from_str_multiple_with_options(&text, options)
        .map_err(|error| explain(error, &text))?;
    Ok(documents.into_iter().flatten().collect())
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which is what PowerShell's `>` writes.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, YamlError> {
    if bytes.len() > MAX_BYTES {
        return Err(YamlError::TooLarge);
    }
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let content = &bytes[mark_length..];
    encoding.decode_without_bom_handling_and_without_replacement(content).ok_or_else(|| {
        if encoding != UTF_8 {
            return YamlError::NotUtf16;
        }
        let line = content[..Encoding::utf8_valid_up_to(content)].split(|byte| *byte == b'\n').count();
        YamlError::NotUtf8(line)
    })
}
