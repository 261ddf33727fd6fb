//! Decompresses gzipped configs, which is how large ones fit into a Secret.

use std::{borrow::Cow, io::Read};

use flate2::bufread::MultiGzDecoder;

use super::ConfigError;
use crate::model::yaml::MAX_BYTES;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The bytes inside a gzip stream, or the bytes themselves if they are not one.
pub fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, ConfigError> {
    if bytes.len() > MAX_BYTES {
        return Err(ConfigError::TooLarge);
    }
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(bytes)
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut unpacked)
        .map_err(|error| ConfigError::Gzip(error.into()))?;
    if unpacked.len() > MAX_BYTES { Err(ConfigError::TooLarge) } else { Ok(Cow::Owned(unpacked)) }
}
