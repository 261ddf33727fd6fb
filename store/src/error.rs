use std::{
    io,
    path::{Path, PathBuf},
};

use driftlog_engine::model::Seq;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no log in {0}")]
    NotFound(PathBuf),
    #[error("there are no records; a log always has at least one")]
    Empty,
    #[error("there is a log in {0} already; restore into another folder")]
    Exists(PathBuf),
    #[error("the anchor is of the log {anchored}, and this is the log {found}")]
    OtherLog { anchored: String, found: String },
    #[error("another driftlog is writing the log in {0}; only one can")]
    Locked(PathBuf),
    #[error(
        "the log has format {found}, and this driftlog reads up to format {}; use a newer driftlog",
        crate::FORMAT
    )]
    NewerFormat { found: u32 },
    #[error("the log is damaged at seq {seq}: {why}. {DAMAGE_ADVICE}")]
    BadRecord { seq: Seq, why: String },
    #[error("the log is damaged: {path}: {why}. {DAMAGE_ADVICE}")]
    Damaged { path: PathBuf, why: String },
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
    #[error("{}. {}", .cause.fault(), how_to_rebuild(*.readable, .source_flag))]
    Salvaged { cause: Box<Error>, readable: Seq, source_flag: String },
    #[error("an earlier write to the log failed; start driftlog again")]
    Stopped,
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: io::Error },
}

const DAMAGE_ADVICE: &str = "Nothing is done with it. Put a backup in its place, or run `driftlog verify` to see what can be saved and how";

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

impl Error {
    /// The first record that cannot be trusted, if the error is about one.
    pub fn first_bad_seq(&self) -> Option<Seq> {
        match self {
            Self::BadRecord { seq, .. } => Some(*seq),
            Self::Shortened { head, .. } => Some(head + 1),
            Self::Salvaged { cause, readable, .. } => cause.first_bad_seq().map(|seq| seq.max(readable + 1)),
            _ => None,
        }
    }

    /// Whether some of the records may still be readable.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::BadRecord { .. } | Self::Damaged { .. } | Self::Shortened { .. })
    }

    pub fn is_shortened(&self) -> bool {
        match self {
            Self::Salvaged { cause, .. } => cause.is_shortened(),
            other => matches!(other, Self::Shortened { .. }),
        }
    }

    /// Without the advice that a salvage replaces.
    fn fault(&self) -> String {
        let message = self.to_string();
        message.strip_suffix(DAMAGE_ADVICE).unwrap_or(&message).trim_end_matches(['.', ' ']).to_owned()
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull(path.to_owned()),
            _ => Self::Io { path: path.to_owned(), source },
        }
    }

    pub(crate) fn damaged(path: &Path, why: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), why: why.to_string() }
    }
}
