//! Reads lines as records, and trusts each only as far as the hash chain does.

use std::borrow::Cow;

use driftlog_engine::{
    log::{Anchor, Event, Record},
    model::{Seq, clip, sha256_hex},
};
use serde::Deserialize;

use crate::{
    Error, FORMAT, MAX_RECORD_BYTES,
    line::{FIRST_PREV, Part},
};

pub type Lines = Box<dyn Iterator<Item = Result<Vec<u8>, Error>> + Send>;

/// The log's records in order. After an error there are no more.
pub struct Chain {
    lines: Lines,
    seq: Seq,
    hash: String,
    anchors: Vec<Anchor>,
    broken: bool,
}

const UNFINISHED: &str = "an event that spans several records lacks its last parts";

#[derive(Deserialize)]
struct Link<'a> {
    seq: Seq,
    #[serde(borrow)]
    prev: Cow<'a, str>,
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
}

impl Chain {
    /// With an anchor, the chain must reach it. Without one, a cut-off end cannot be noticed.
    pub fn new(lines: Lines, anchor: Option<Anchor>) -> Self {
        Self::resume(lines, 0, FIRST_PREV.to_owned(), anchor)
    }

    pub(crate) fn resume(lines: Lines, seq: Seq, hash: String, anchor: Option<Anchor>) -> Self {
        Self { lines, seq, hash, anchors: Vec::from_iter(anchor), broken: false }
    }

    /// Takes the first record's `prev` on trust, unless that is record 1.
    pub fn starting_at(lines: Lines, first: Seq, anchor: Option<Anchor>) -> Self {
        if first <= 1 {
            Self::new(lines, anchor)
        } else {
            Self::resume(lines, first - 1, String::new(), anchor)
        }
    }

    /// Checks every link, and that the chain reaches `outside` too. It must begin at record 1.
    pub fn verify(&mut self, outside: Option<Anchor>) -> Result<(), Error> {
        self.lines = read_ahead(std::mem::replace(&mut self.lines, Box::new(std::iter::empty())));
        let anchored = outside.as_ref().map(|anchor| anchor.log_id.clone());
        self.anchors.extend(outside);
        match (self.next_record(), anchored) {
            (Ok(Some(Record { event: Event::LogCreated { log_id, .. }, .. })), Some(anchored))
                if log_id != anchored =>
            {
                return Err(Error::OtherLog { anchored: clip(&anchored), found: clip(&log_id) });
            }
            (first, _) => _ = first?.ok_or(Error::Empty)?,
        }
        let mut last = Vec::new();
        while let Some(line) = self.next_line()? {
            last = line;
        }
        match serde_json::from_slice::<Part>(&last) {
            Ok(part) if part.part < part.of => {
                Err(Error::BadRecord { seq: self.seq + 1, why: UNFINISHED.into() })
            }
            _ => Ok(()),
        }
    }

    /// The furthest that it must reach.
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

    /// Gives `take` each line once the next has shown it to be unchanged, and only whole events. So what it got
    /// before an error is a log in itself. The outer error is its own.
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
                    return Ok(Err(Error::BadRecord { seq: self.seq + 1, why: UNFINISHED.into() }));
                }
                ended => return Ok(ended.map(drop)),
            }
        }
    }

    /// With whether it is a part of an event.
    fn next_link(&mut self) -> Result<Option<(bool, Vec<u8>)>, Error> {
        let seq = self.seq + 1;
        let bad = |seq: Seq, why: String| Error::BadRecord { seq, why };
        let line = match (self.lines.next(), self.anchors.iter().max_by_key(|anchor| anchor.seq)) {
            (Some(Ok(line)), _) => line,
            (Some(Err(Error::Damaged { why, .. })), _) => return Err(bad(seq, why)),
            (Some(Err(error)), _) => return Err(error),
            (None, Some(anchor)) if anchor.seq > self.seq => {
                return Err(Error::Shortened { head: self.seq, anchored: anchor.seq });
            }
            (None, _) => return Ok(None),
        };
        if line.len() > MAX_RECORD_BYTES {
            return Err(bad(seq, format!("it is longer than the limit of {MAX_RECORD_BYTES} bytes")));
        }
        let link: Link = serde_json::from_slice(&line).map_err(|error| bad(seq, unreadable(&error)))?;
        let hash = sha256_hex(&line);
        if link.seq != seq {
            return Err(bad(
                seq,
                format!("it is missing or out of order, and record {} is in its place", link.seq),
            ));
        }
        if link.prev != self.hash && !self.hash.is_empty() {
            // Either record may be the changed one. If it is this one, the next no longer links to it.
            let next = self.lines.next().and_then(Result::ok).unwrap_or_default();
            let next = serde_json::from_slice::<Link>(&next).ok();
            let changed = if seq == 1 || next.is_some_and(|next| next.prev != hash) { seq } else { seq - 1 };
            return Err(bad(changed, "it was changed, and no longer matches the hash chain".into()));
        }
        if self.anchors.iter().any(|anchor| anchor.seq == seq && anchor.hash != hash) {
            return Err(bad(seq, "it does not match the anchor".into()));
        }
        (self.seq, self.hash) = (seq, hash);
        Ok(Some((link.kind == "Part", line)))
    }

    fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let (mut text, mut parts) = (String::new(), 0);
        loop {
            let next = self.next_link()?;
            let bad = |why: String| Error::BadRecord { seq: self.seq, why };
            let record: Record = match next {
                None if parts == 0 => return Ok(None),
                Some((true, line)) => {
                    let part: Part =
                        serde_json::from_slice(&line).map_err(|error| bad(unreadable(&error)))?;
                    parts += 1;
                    text.push_str(&part.text);
                    if part.part != parts {
                        return Err(bad(format!(
                            "it is part {} of an event where part {parts} is due",
                            part.part
                        )));
                    } else if parts < part.of {
                        continue;
                    }
                    let event = serde_json::from_str(&text).map_err(|error| bad(unreadable(&error)))?;
                    let Part { seq, time, prev, cluster, cause, .. } = part;
                    Record { seq, time, prev, cluster, cause, event }
                }
                Some((_, line)) if parts == 0 => {
                    serde_json::from_slice(&line).map_err(|error| bad(unreadable(&error)))?
                }
                _ => return Err(bad(UNFINISHED.into())),
            };
            return match record.event {
                Event::LogCreated { format, .. } if format > FORMAT => {
                    Err(Error::NewerFormat { found: format })
                }
                _ => Ok(Some(record)),
            };
        }
    }
}

/// Reads on another thread, so that reading and hashing overlap.
fn read_ahead(mut lines: Lines) -> Lines {
    let (sender, batches) = std::sync::mpsc::sync_channel(4);
    std::thread::spawn(move || {
        loop {
            let batch: Vec<_> = lines.by_ref().take(512).collect();
            if batch.is_empty() || sender.send(batch).is_err() {
                return;
            }
        }
    });
    Box::new(batches.into_iter().flatten())
}

fn unreadable(error: &serde_json::Error) -> String {
    let error = error.to_string();
    match error.split_once(", expected").filter(|_| error.starts_with("unknown variant")) {
        Some((unknown, _)) => {
            format!("it has an {}, so it was changed or written by a newer driftlog", clip(unknown))
        }
        None => format!("it is not a record ({})", clip(&error)),
    }
}

impl Iterator for Chain {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.broken { None } else { self.next_record().transpose() };
        self.broken = !matches!(next, Some(Ok(_)));
        next
    }
}
