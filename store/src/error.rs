//! What can go wrong with a log, and what a person can do about it.

use std::{
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::model::{Seq, clip};

use crate::{FORMAT, MAX_RECORD_BYTES};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no log in {0}. If driftlog runs with --log, give this command the same folder")]
    NotFound(PathBuf),
    #[error("there are no records; a log always has at least one")]
    Empty,
    #[error(
        "this export begins at seq {first}, so its start is missing. Put the export of records 1 to {} before it, \
         for example with `cat`",
        first - 1
    )]
    NoStart { first: Seq },
    #[error("there is a log in {0} already; restore into another folder")]
    Exists(PathBuf),
    #[error("{0} is not part of a log, and a new log would overwrite it. Give --log a folder of its own")]
    InTheWay(PathBuf),
    #[error("the anchor belongs to the log {anchored}, and this is the log {found}")]
    OtherLog { anchored: String, found: String },
    #[error("another driftlog is writing the log in {0}; only one can write it at a time")]
    Locked(PathBuf),
    #[error(
        "the log has format {found}, and this driftlog reads up to format {FORMAT}; use a newer driftlog"
    )]
    NewerFormat { found: u32 },
    #[error("{}. {DAMAGE_ADVICE}", self.without_advice())]
    BadRecord { seq: Seq, source: Damage },
    #[error("{}. {DAMAGE_ADVICE}", self.without_advice())]
    Damaged { path: PathBuf, source: Damage },
    #[error(
        "the log is shortened: seq {} to {anchored} were written and are missing. Put a full copy back, or check \
         the nodes and run `driftlog accept-loss`",
        head + 1
    )]
    Shortened { head: Seq, anchored: Seq },
    #[error(
        "the disk that holds {0} is full, so nothing can be recorded and nothing is done. Free some space and start again"
    )]
    DiskFull(PathBuf),
    #[error(
        "the log in {0} was removed or replaced while driftlog was running, so nothing more is done. Start driftlog \
         again"
    )]
    Replaced(PathBuf),
    /// `source_flag` is the argument that names the damaged log on a command line.
    #[error("{}. {}", .source.without_advice(), how_to_rebuild(*.readable, .source_flag))]
    Salvaged { source: Box<Error>, readable: Seq, source_flag: String },
    #[error("the log's index is damaged; the next start rebuilds it")]
    BadIndex,
    #[error("an earlier write to the log failed; start driftlog again")]
    Stopped,
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

/// What is wrong with a record or a file.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("is missing")]
    MissingFile,
    #[error("cannot be understood")]
    UnreadableFile,
    #[error("it was saved as UTF-16, as PowerShell's `>` does; convert it to UTF-8")]
    Utf16,
    #[error("it is cut off or garbled ({0})")]
    Garbled(#[source] io::Error),
    #[error("the log's database (sled) cannot read it")]
    Corrupt,
    #[error(transparent)]
    Sled(sled::Error),
    #[error("it is missing")]
    Missing,
    #[error("it is longer than the limit of {MAX_RECORD_BYTES} bytes")]
    TooLong,
    #[error("{}", not_a_record(.0))]
    NotARecord(#[from] serde_json::Error),
    #[error("it is missing or out of order, and record {0} is in its place")]
    OutOfOrder(Seq),
    #[error("it was changed, and no longer matches the hash chain")]
    Changed,
    #[error("it does not match the anchor")]
    NotAnchored,
    #[error("it is part {found} of an event where part {due} is expected")]
    WrongPart { found: usize, due: usize },
    #[error("an event that spans several records lacks its last parts")]
    Unfinished,
}

const DAMAGE_ADVICE: &str = "driftlog does not use a damaged log. Put a backup in its place, or run `driftlog verify` to see what can be saved and how";

fn how_to_rebuild(readable: Seq, source_flag: &str) -> String {
    if readable == 0 {
        return "No record can be read. Put a backup in its place, or start a new log in another folder"
            .into();
    }
    format!(
        "Records 1 to {readable} can still be read. To rebuild a log from them, run `driftlog export {source_flag} > \
         saved.jsonl` and then `driftlog restore --file saved.jsonl --log new-log`"
    )
}

/// Rewords serde's message about an unknown variant, which goes on to list every known one.
fn not_a_record(error: &serde_json::Error) -> String {
    let error = error.to_string();
    match error.split_once(", expected") {
        Some((unknown, _)) if unknown.starts_with("unknown variant") => {
            format!("it has an {}, so it was changed or written by a newer driftlog", clip(unknown))
        }
        _ => format!("it is not a record ({})", clip(&error)),
    }
}

impl Damage {
    pub(crate) fn at(self, seq: Seq) -> Error {
        Error::BadRecord { seq, source: self }
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error::Damaged { path: path.to_owned(), source: self }
    }
}

impl Error {
    /// The first record that cannot be trusted, if the error is about one.
    pub fn first_bad_seq(&self) -> Option<Seq> {
        match self {
            Self::BadRecord { seq, .. } => Some(*seq),
            Self::Shortened { head, .. } => Some(head + 1),
            Self::NoStart { .. } => Some(1),
            Self::Salvaged { source, readable, .. } => {
                source.first_bad_seq().map(|seq| seq.max(readable + 1))
            }
            _ => None,
        }
    }

    /// Whether some of the records may still be readable.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::BadRecord { .. } | Self::Damaged { .. } | Self::Shortened { .. })
    }

    pub fn is_shortened(&self) -> bool {
        match self {
            Self::Salvaged { source, .. } => source.is_shortened(),
            other => matches!(other, Self::Shortened { .. }),
        }
    }

    fn without_advice(&self) -> String {
        match self {
            Self::BadRecord { seq, source } => format!("the log is damaged at seq {seq}: {source}"),
            Self::Damaged { path, source } => format!("the log is damaged: {}: {source}", path.display()),
            other => other.to_string(),
        }
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull(path.to_owned()),
            _ => Self::Io { path: path.to_owned(), source },
        }
    }
}
