//! Finds records through the index, by their cluster, node, operation and type.

use std::ops::RangeInclusive;

use super::{Error, IndexedLog, segment};
use crate::{
    log::Record,
    model::{Seq, clip},
};

#[derive(Clone)]
pub(super) struct Search<'a> {
    log: &'a dyn IndexedLog,
    /// A record matches if it has at least one key of every group.
    groups: Vec<Vec<String>>,
    /// Whether the record of a gap matches even though it has none of the keys.
    with_gaps: bool,
    range: RangeInclusive<Seq>,
}

impl<'a> Search<'a> {
    pub fn new(log: &'a dyn IndexedLog) -> Self {
        Self { log, groups: Vec::new(), with_gaps: false, range: 1..=log.head().seq }
    }

    /// Narrows the search to a cluster, node or operation. A name that the log has never had is an error.
    pub fn naming(self, what: &str, name: Option<&str>, key: fn(&str) -> String) -> Result<Self, Error> {
        let Some(name) = name else { return Ok(self) };
        let first = Self::new(self.log).key(key(name)).first(1)?.pop();
        let first = first.ok_or_else(|| {
            Error::Invalid(format!(
                "the log has never had {what} `{}`. `driftlog history` shows the names that it has",
                clip(name)
            ))
        })?;
        Ok(self.key(key(name)).from(first))
    }

    pub fn in_cluster(log: &'a dyn IndexedLog, name: Option<&str>) -> Result<Self, Error> {
        Self::new(log).naming("a cluster", name, segment::cluster)
    }

    pub fn key(mut self, key: impl Into<Option<String>>) -> Self {
        self.groups.extend(key.into().map(|key| vec![key]));
        self
    }

    pub fn any_key(mut self, keys: impl IntoIterator<Item = String>) -> Self {
        self.groups.push(keys.into_iter().collect());
        self
    }

    pub fn kinds(self, kinds: &[&str]) -> Self {
        self.any_key(kinds.iter().map(|kind| segment::kind(kind)))
    }

    pub fn with_gaps(self) -> Self {
        Self { with_gaps: true, ..self }
    }

    pub fn from(self, seq: Seq) -> Self {
        Self { range: seq.max(*self.range.start())..=*self.range.end(), ..self }
    }

    pub fn up_to(self, seq: Seq) -> Self {
        Self { range: *self.range.start()..=seq.min(*self.range.end()), ..self }
    }

    pub fn first(&self, limit: usize) -> Result<Vec<Seq>, Error> {
        let mut found = Vec::new();
        for segment in self.segments() {
            found.extend(self.within(segment)?);
            if found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    /// The newest matches, oldest first.
    pub fn last(&self, limit: usize) -> Result<Vec<Seq>, Error> {
        let mut found = Vec::new();
        for segment in self.segments().rev() {
            found.extend(self.within(segment)?.into_iter().rev());
            if found.len() >= limit {
                break;
            }
        }
        found.truncate(limit);
        found.reverse();
        Ok(found)
    }

    pub fn all(&self) -> Result<Vec<Seq>, Error> {
        self.first(usize::MAX)
    }

    pub fn count(&self) -> Result<usize, Error> {
        self.segments().map(|segment| Ok(self.within(segment)?.len())).sum()
    }

    pub fn latest(&self) -> Result<Option<Record>, Error> {
        self.last(1)?.pop().map(|seq| self.log.record(seq)).transpose()
    }

    fn segments(&self) -> std::ops::Range<usize> {
        let segments = self.log.segments();
        let start = segments.partition_point(|segment| segment.last.seq < *self.range.start());
        start..segments.partition_point(|segment| segment.after.seq < *self.range.end())
    }

    fn within(&self, segment: usize) -> Result<Vec<Seq>, Error> {
        let mut groups = Vec::new();
        // The last group usually has the fewest records. If it has none, the others need not be read.
        for keys in self.groups.iter().rev() {
            let lists =
                keys.iter().map(|key| self.log.records_with(segment, key)).collect::<Result<Vec<_>, _>>()?;
            let size: usize = lists.iter().map(|list| list.len()).sum();
            groups.push((size, lists));
            if size == 0 {
                break;
            }
        }
        groups.sort_by_key(|(size, _)| *size);
        let mut found = match groups.split_first() {
            None => self.log.records_with(segment, segment::ANY)?.to_vec(),
            Some(((_, rarest), others)) => {
                let has = |seq: &Seq| {
                    others.iter().all(|(_, lists)| lists.iter().any(|list| list.binary_search(seq).is_ok()))
                };
                rarest.iter().flat_map(|list| list.iter().copied()).filter(has).collect()
            }
        };
        if self.with_gaps {
            found.extend(self.log.records_with(segment, &segment::kind("NotWatched"))?.iter());
        }
        found.sort_unstable();
        found.dedup();
        found.retain(|seq| self.range.contains(seq));
        Ok(found)
    }
}
