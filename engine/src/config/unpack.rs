//! Decompresses gzipped configs, which is how large ones fit into a Secret.

use std::{borrow::Cow, io::Read};

use flate2::bufread::MultiGzDecoder;

use super::ConfigError;
use crate::model::yaml::MAX_BYTES;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The bytes inside a gzip stream, or the bytes themselves if they are not one.
pub fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, ConfigError> {
    let too_large = || ConfigError::new(format!("larger than the limit of {} MiB unpacked", MAX_BYTES >> 20));
    if bytes.len() > MAX_BYTES {
        return Err(too_large());
    }
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(bytes)
        .take(MAX_BYTES as u64 + 1)
        .read_to_end(&mut unpacked)
        .map_err(|_| ConfigError::new("the gzip data is corrupt or cut short"))?;
    if unpacked.len() > MAX_BYTES { Err(too_large()) } else { Ok(Cow::Owned(unpacked)) }
}
