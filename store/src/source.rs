//! Reads a log's lines by sequence number, from its database or from an export.

use std::{
    fs::File,
    io::{BufWriter, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use driftlog_engine::model::Seq;

use crate::{Chain, Database, Error, Lines};

#[derive(Clone)]
pub(crate) enum RecordSource {
    Database(Database),
    /// A temporary file with an export's lines end to end, and the offsets between them.
    Export(Arc<(File, Vec<u64>)>),
}

impl RecordSource {
    /// Unpacks the lines that `chain` accepts. The inner result is the error that ended the chain early, if any.
    pub fn of_export(mut chain: Chain) -> Result<(Self, Result<(), Error>), Error> {
        let temporary = std::env::temp_dir();
        let failed = Error::io(&temporary);
        let file = tempfile::tempfile().map_err(&failed)?;
        let (mut out, mut ends, mut end) = (BufWriter::new(&file), vec![0], 0);
        let ended = chain.for_each_sound_line(|_, line| {
            end += line.len() as u64;
            ends.push(end);
            out.write_all(line)
        });
        let ended = ended.and_then(|ended| out.flush().map(|()| ended)).map_err(&failed)?;
        drop(out);
        Ok((Self::Export(Arc::new((file, ends))), ended))
    }

    /// The number of lines of an export.
    pub fn line_count(&self) -> Seq {
        if let Self::Export(export) = self { export.1.len() as Seq - 1 } else { 0 }
    }

    pub fn line(&self, seq: Seq) -> Result<Option<Vec<u8>>, Error> {
        let (file, ends) = match self {
            Self::Database(reader) => return reader.line(seq),
            Self::Export(export) => &**export,
        };
        let Some([start, end]) =
            seq.checked_sub(1).and_then(|index| ends.get(index as usize..)?.first_chunk())
        else {
            return Ok(None);
        };
        let mut line = vec![0; (end - start) as usize];
        file.read_exact_at(&mut line, *start).map_err(Error::io(&std::env::temp_dir()))?;
        Ok(Some(line))
    }

    pub fn lines_after(&self, seq: Seq) -> Lines {
        if let Self::Database(reader) = self {
            return reader.lines_after(seq);
        }
        let source = self.clone();
        Box::new((seq.saturating_add(1)..Seq::MAX).map_while(move |seq| source.line(seq).transpose()))
    }
}
