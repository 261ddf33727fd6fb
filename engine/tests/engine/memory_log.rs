//! A log that audit queries can be asked of, without the store.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::prelude::{
    audit::{Error, Gap, IndexedLog, Moment, Position, Query, Segment, SegmentSummary},
    *,
};

/// A log in memory, with one segment.
#[derive(Default)]
pub struct MemoryLog {
    records: Vec<Record>,
    segment: Segment,
    pub state: State,
}

impl MemoryLog {
    pub fn of(records: &[Record]) -> Self {
        let mut log = Self::default();
        records.iter().for_each(|record| log.push(record.clone()));
        log
    }

    pub fn push(&mut self, record: Record) {
        self.segment.add(&self.state, &record);
        self.state.apply(&record);
        self.records.push(record);
    }

    /// Adds an event of the operation `roll`, a second after the last. Returns its `seq`.
    pub fn add(&mut self, kind: &str, mut fields: Value) -> Seq {
        let seq = self.state.seq() + 1;
        fields["type"] = json!(kind);
        fields["operation"] = json!("roll");
        let (event, time) =
            (serde_json::from_value(fields).unwrap(), Time::from_timestamp(seq as i64, 0).unwrap());
        self.push(Record {
            seq,
            time,
            prev: String::new(),
            cluster: Some("home".into()),
            cause: None,
            event,
        });
        seq
    }

    pub fn ask(&self, query: Query) -> Value {
        serde_json::from_str(&query.answer(self).unwrap()).unwrap()
    }

    pub fn operation(&self, cluster: &str, name: &str, at: Option<Seq>) -> Value {
        self.ask(Query::Operation { cluster: cluster.into(), name: name.into(), at: at.map(Moment::Seq) })
    }
}

impl IndexedLog for MemoryLog {
    fn segments(&self) -> &[SegmentSummary] {
        std::slice::from_ref(&self.segment.summary)
    }

    fn records_with(&self, _: usize, key: &str) -> Result<Rc<[Seq]>, Error> {
        Ok(self.segment.keys.get(key).cloned().unwrap_or_default().into())
    }

    fn record(&self, seq: Seq) -> Result<Record, Error> {
        Ok(self.records[seq as usize - 1].clone())
    }

    fn position(&self, seq: Seq) -> Result<Position, Error> {
        self.record(seq).map(|record| Position { seq, time: record.time })
    }

    fn state_at(&self, seq: Seq) -> Result<State, Error> {
        let mut state = State::default();
        self.records[..seq as usize].iter().for_each(|record| state.apply(record));
        Ok(state)
    }

    fn open_gap(&self) -> Option<Gap> {
        None
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// For each item of `list`, the values at these JSON pointers.
pub fn columns(list: &Value, pointers: &[&str]) -> Value {
    let row = |item: &Value| Value::from_iter(pointers.iter().map(|at| json!(item.pointer(at))));
    items(list).iter().map(row).collect()
}
