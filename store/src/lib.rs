//! driftlog's append-only, hash-chained log on sled. `docs/reference/log.md` describes the format, and
//! `docs/concepts/log.md` the rules.
//!
//! This crate serves the `driftlog` binary and is no stable API.

mod archive;
mod chain;
mod database;
mod disk;
mod error;
mod folder;
mod index;
mod key_file;
mod line;
mod log;
mod restore;
mod salvage;
mod source;
mod view;

pub use archive::Archive;
pub use chain::Chain;
pub use database::Database;
pub use error::{Damage, Error};
pub use line::{Lines, export_lines, open_export};
pub use log::Log;
pub use restore::restore;
pub use view::{LogHandle, LogView};

/// Raised only by a change that older releases would misread.
pub const FORMAT: u32 = 1;

/// Larger values would make sled write blob files, which it never syncs.
pub const MAX_RECORD_BYTES: usize = 4096;

#[cfg(test)]
mod tests;
