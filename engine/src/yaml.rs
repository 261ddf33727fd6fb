//! The one place that reads YAML: encodings, limits and error messages.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

/// Far above any real cluster file, talosconfig or machine config.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct YamlError(String);

/// Reads every document that is not empty. Errors name the line and the cause.
pub fn documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, YamlError> {
    parse(bytes, |error| crate::clip(&error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))
}

/// Like [`documents`], but errors give only the place, because a parser's message can quote a value.
pub fn secret_documents<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>, YamlError> {
    parse(bytes, |error| match error.location() {
        Some(at) => format!("not the expected YAML at line {}, column {}", at.line(), at.column()),
        None => "not the expected YAML".to_owned(),
    })
}

fn parse<T: DeserializeOwned>(
    bytes: &[u8],
    explain: impl Fn(&serde_saphyr::Error) -> String,
) -> Result<Vec<T>, YamlError> {
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Option<T>> = serde_saphyr::from_str_multiple_with_options(&text(bytes)?, options)
        .map_err(|error| YamlError(explain(&error)))?;
    Ok(documents.into_iter().flatten().collect())
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, YamlError> {
    if bytes.len() > MAX_BYTES {
        return Err(YamlError(format!("larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let decoded = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        decoded
            .ok()
            .filter(|_| odd.is_empty())
            .map(Cow::Owned)
            .ok_or_else(|| YamlError("not valid UTF-16".into()))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
            let line = 1 + rest[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            YamlError(format!("line {line} is not UTF-8; save the file as UTF-8"))
        }),
    }
}
