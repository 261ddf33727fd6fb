//! The commands that work on all of a log's records: export, verify and restore.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    path::Path,
};

use driftlog_engine::{log::Anchor, model::Seq};
use driftlog_handlers::{
    client::{self, LogClient},
    files::read_text,
};
use driftlog_store::{self as store, Chain};
use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::{
    args,
    exit::{Answer, Error, Outcome},
    output::Format,
};

pub fn export(source: &args::LogLocation, from: Seq, gzip: bool) -> Outcome {
    if gzip && io::stdout().is_terminal() {
        return Err(Error::Invalid("--gzip does not write to a terminal; redirect it to a file".into()));
    }
    let (source, mut out) = (source.connect(None)?, BufWriter::new(io::stdout().lock()));
    let copy = |out: &mut dyn Write| {
        source.for_each_line(from, |line| out.write_all(line).and_then(|()| out.write_all(b"\n")))
    };
    // What comes before any damage is still written whole.
    let ended = if gzip {
        let mut packed = GzEncoder::new(&mut out, Compression::default());
        let ended = copy(&mut packed)?;
        packed.finish()?;
        ended
    } else {
        copy(&mut out)?
    };
    out.flush()?;
    Ok(ended.map(|()| Answer::Yes)?)
}

fn anchor(given: &str) -> Result<Anchor, Error> {
    let refuse = |why: String| Error::Invalid(format!("--anchor: {why}"));
    let json = if given.trim_start().starts_with('{') {
        given.to_owned()
    } else {
        read_text(Path::new(given)).map_err(|why| refuse(format!("{given}: {why}")))?
    };
    serde_json::from_str(&json)
        .map_err(|error| refuse(format!("it must be JSON with logId, seq and hash: {error}")))
}

pub fn verify(source: &args::LogLocation, outside: Option<&str>, format: Format) -> Outcome {
    let outside = outside.map(anchor).transpose()?;
    let source = source.connect(None)?;
    let checked =
        source.records(1).and_then(|mut records| Ok(records.chain.verify(outside).map(|()| records)?));
    let records = match checked {
        Err(client::Error::Store(error)) if !matches!(error, store::Error::NotFound(_)) => {
            let error = source.explain(error);
            let readable =
                if let store::Error::Salvaged { readable, .. } = error { Some(readable) } else { None };
            let result = json!({"ok": false, "firstBadSeq": error.first_bad_seq(), "readable": readable, "error": error.to_string()});
            format.print(&result, Vec::new)?;
            return Err(error.into());
        }
        checked => checked?,
    };
    let ((seq, head), anchored) = (records.chain.head(), records.chain.anchor().map(|anchor| anchor.seq));
    format.print(&json!({"ok": true, "records": seq, "head": head, "anchored": anchored.is_some(), "anchoredSeq": anchored}), || {
        let end = anchored.map_or("Records could be missing from the end of this export. To check that, give --anchor.".into(), |seq| format!("It reaches its anchor, seq {seq}."));
        vec![format!("The chain of {seq} records is whole, with head {head}. {end}")]
    })?;
    Ok(Answer::Yes)
}

pub fn restore(export: &Path, log: &Path, format: Format) -> Outcome {
    let restored = store::restore(Chain::new(store::open_export(export)?, None), log);
    let head = restored.map_err(|error| LogClient::export(export).explain(error))?;
    format.print(&head, || {
        vec![format!("{} holds {} records, with head {}.", log.display(), head.seq, head.hash)]
    })?;
    Ok(Answer::Yes)
}
