//! Reads lines as records, and trusts each only as far as the hash chain does.

use driftlog_engine::{
    log::{Anchor, Event, Record},
    model::{Seq, clip, sha256_hex},
};

use crate::{
    Damage, Error, FORMAT, Lines, MAX_RECORD_BYTES,
    line::{FIRST_PREV, Link, Part, parse},
};

/// The log's records in order. After an error there are no more.
pub struct Chain {
    lines: Lines,
    seq: Seq,
    hash: String,
    anchors: Vec<Anchor>,
    broken: bool,
}

impl Chain {
    /// With an anchor, the chain must reach it. Without one, a cut-off end cannot be noticed.
    pub fn new(lines: Lines, anchor: Option<Anchor>) -> Self {
        Self::starting_at(lines, 1, anchor)
    }

    pub(crate) fn resume(lines: Lines, seq: Seq, hash: String, anchor: Option<Anchor>) -> Self {
        Self { lines, seq, hash, anchors: Vec::from_iter(anchor), broken: false }
    }

    /// Takes the first record's `prev` on trust, unless that is record 1.
    pub fn starting_at(lines: Lines, first: Seq, anchor: Option<Anchor>) -> Self {
        let prev = if first <= 1 { FIRST_PREV } else { "" };
        Self::resume(lines, first.saturating_sub(1), prev.to_owned(), anchor)
    }

    /// Checks every link, and that the chain reaches `outside` too. It must begin at record 1.
    pub fn verify(&mut self, outside: Option<Anchor>) -> Result<(), Error> {
        self.lines = read_ahead(std::mem::replace(&mut self.lines, Box::new(std::iter::empty())));
        let anchored = outside.as_ref().map(|anchor| anchor.log_id.clone());
        self.anchors.extend(outside);
        if let Event::LogCreated { log_id, .. } = self.next_record()?.ok_or(Error::Empty)?.event
            && let Some(anchored) = anchored.filter(|anchored| *anchored != log_id)
        {
            return Err(Error::OtherLog { anchored: clip(&anchored), found: clip(&log_id) });
        }
        let mut last = Vec::new();
        while let Some(line) = self.next_line()? {
            last = line;
        }
        match serde_json::from_slice::<Part>(&last) {
            Ok(part) if part.part < part.of => Err(Damage::Unfinished.at(self.seq + 1)),
            _ => Ok(()),
        }
    }

    /// The newest record that the chain must reach.
    pub fn anchor(&self) -> Option<&Anchor> {
        self.anchors.iter().max_by_key(|anchor| anchor.seq)
    }

    /// Where it is known to end: at its anchor, or else where it has been read to.
    pub fn last_seq(&self) -> Seq {
        self.anchor().map_or(self.seq, |anchor| anchor.seq)
    }

    /// The sequence number and hash of the last line that was read.
    pub fn head(&self) -> (Seq, &str) {
        (self.seq, &self.hash)
    }

    /// The next line as it is stored, once it is known to link to the one before.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.next_link()?.map(|(_, line)| line))
    }

    /// Gives `take` a line only after the next line has proved it unchanged, and only whole events. So the lines
    /// that it got before an error are a valid log. The outer error is from `take`, the inner one from the chain.
    pub fn for_each_sound_line<E>(
        &mut self,
        mut take: impl FnMut(Seq, &[u8]) -> Result<(), E>,
    ) -> Result<Result<(), Error>, E> {
        let (mut event, mut is_whole) = (Vec::<(Seq, Vec<u8>)>::new(), true);
        loop {
            let next = self.next_link();
            let first_bad = next.as_ref().err().and_then(Error::first_bad_seq);
            if is_whole && first_bad.is_none_or(|bad| bad > self.seq) {
                event.drain(..).try_for_each(|(seq, line)| take(seq, &line))?;
            }
            match next {
                Ok(Some((is_part, line))) => {
                    is_whole = !is_part
                        || serde_json::from_slice::<Part>(&line).is_ok_and(|part| part.part >= part.of);
                    event.push((self.seq, line));
                }
                Ok(None) if !is_whole => {
                    return Ok(Err(Damage::Unfinished.at(self.seq + 1)));
                }
                ended => return Ok(ended.map(drop)),
            }
        }
    }

    /// The next line, and whether it is one part of an event that spans several.
    fn next_link(&mut self) -> Result<Option<(bool, Vec<u8>)>, Error> {
        let Some(line) = self.next_unchecked()? else { return Ok(None) };
        Ok(Some((self.parse_and_link(&line)?, line)))
    }

    /// Returns whether `line` is one part of an event.
    fn parse_and_link(&mut self, line: &[u8]) -> Result<bool, Error> {
        let link: Link = parse(line, self.seq + 1)?;
        self.link(line, link.seq, &link.prev)?;
        Ok(link.kind == "Part")
    }

    fn next_unchecked(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let seq = self.seq + 1;
        let line = match (self.lines.next(), self.anchor()) {
            (Some(Ok(line)), _) => line,
            (Some(Err(Error::Damaged { source, .. })), _) => return Err(source.at(seq)),
            (Some(Err(error)), _) => return Err(error),
            (None, Some(anchor)) if anchor.seq > self.seq => {
                return Err(Error::Shortened { head: self.seq, anchored: anchor.seq });
            }
            (None, _) => return Ok(None),
        };
        if line.len() > MAX_RECORD_BYTES {
            return Err(Damage::TooLong.at(seq));
        }
        Ok(Some(line))
    }

    /// Makes `line` the head, if the `seq` and `prev` that it claims fit the head so far.
    fn link(&mut self, line: &[u8], claimed_seq: Seq, prev: &str) -> Result<(), Error> {
        let (seq, hash) = (self.seq + 1, sha256_hex(line));
        if claimed_seq != seq {
            return Err(Damage::OutOfOrder(claimed_seq).at(seq));
        }
        if prev != self.hash && !self.hash.is_empty() {
            // Either record may be the changed one. If it is this one, the next no longer links to it.
            let next = self.lines.next().and_then(Result::ok).unwrap_or_default();
            let next = serde_json::from_slice::<Link>(&next).ok();
            let changed = if seq == 1 || next.is_some_and(|next| next.prev != hash) { seq } else { seq - 1 };
            return Err(Damage::Changed.at(changed));
        }
        if self.anchors.iter().any(|anchor| anchor.seq == seq && anchor.hash != hash) {
            return Err(Damage::NotAnchored.at(seq));
        }
        (self.seq, self.hash) = (seq, hash);
        Ok(())
    }

    fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let Some(line) = self.next_unchecked()? else { return Ok(None) };
        // Nearly every line is a whole record, which need not be parsed again for its link.
        let record = match parse::<Record>(&line, self.seq + 1) {
            Ok(record) => self.link(&line, record.seq, &record.prev).map(|()| record)?,
            Err(_) if self.parse_and_link(&line)? => self.join_parts(parse(&line, self.seq)?)?,
            Err(error) => return Err(error),
        };
        match record.event {
            Event::LogCreated { format, .. } if format > FORMAT => Err(Error::NewerFormat { found: format }),
            _ => Ok(Some(record)),
        }
    }

    /// Reads the rest of the event that begins with `part`.
    fn join_parts(&mut self, mut part: Part) -> Result<Record, Error> {
        let (mut text, mut due) = (String::new(), 1);
        loop {
            if part.part != due {
                return Err(Damage::WrongPart { found: part.part, due }.at(self.seq));
            }
            text.push_str(&part.text);
            if due >= part.of {
                let Part { seq, time, prev, cluster, cause, .. } = part;
                return Ok(Record { seq, time, prev, cluster, cause, event: parse(text.as_bytes(), seq)? });
            }
            let Some((true, line)) = self.next_link()? else { return Err(Damage::Unfinished.at(self.seq)) };
            part = parse(&line, self.seq)?;
            due += 1;
        }
    }
}

/// Takes the `items` on another thread, so that making them overlaps with using them.
pub(crate) fn read_ahead<T: Send + 'static>(
    mut items: impl Iterator<Item = T> + Send + 'static,
) -> Box<dyn Iterator<Item = T> + Send> {
    let (sender, batches) = std::sync::mpsc::sync_channel(4);
    std::thread::spawn(move || {
        loop {
            let batch: Vec<_> = items.by_ref().take(512).collect();
            if batch.is_empty() || sender.send(batch).is_err() {
                return;
            }
        }
    });
    Box::new(batches.into_iter().flatten())
}

impl Iterator for Chain {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.broken { None } else { self.next_record().transpose() };
        self.broken = !matches!(next, Some(Ok(_)));
        next
    }
}
