//! One line of the log: an event's own fields, beside those that every record has.

use std::{fmt, marker::PhantomData, str::FromStr};

use chrono::{DateTime, SecondsFormat};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::Event;
use crate::model::{ParseText, Seq, Time};

/// An event in its place in the log.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Record {
    pub seq: Seq,
    #[serde(serialize_with = "time_in_one_piece")]
    pub time: Time,
    /// The hex SHA-256 of the record before it.
    pub prev: String,
    pub cluster: Option<String>,
    pub cause: Option<Seq>,
    #[serde(flatten)]
    pub event: Event,
}

/// The same text that [`Time`] itself gives. That hands it to the serializer one character at a time, which is slow.
fn time_in_one_piece<S: Serializer>(time: &Time, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

/// This reads the same as a derived one. That would copy each event once more for `flatten`, and a replay spends
/// most of its time here.
impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RecordVisitor)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, all: A) -> Result<Record, A::Error> {
        let mut fields = EventFields { all, seq: None, time: None, prev: None, cluster: None, cause: None };
        let event = Event::deserialize(MapAccessDeserializer::new(&mut fields))?;
        Ok(Record {
            seq: fields.seq.ok_or_else(|| Error::missing_field("seq"))?,
            time: fields.time.ok_or_else(|| Error::missing_field("time"))?,
            prev: fields.prev.ok_or_else(|| Error::missing_field("prev"))?,
            cluster: fields.cluster.flatten(),
            cause: fields.cause.flatten(),
            event,
        })
    }
}

/// Passes an event's fields on, and keeps the record's own.
struct EventFields<A> {
    all: A,
    seq: Option<Seq>,
    time: Option<Time>,
    prev: Option<String>,
    cluster: Option<Option<String>>,
    cause: Option<Option<Seq>>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for EventFields<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.all.next_key::<String>()? {
            let was_set = match key.as_str() {
                "seq" => self.seq.replace(self.all.next_value()?).is_some(),
                "time" => self.time.replace(self.all.next_value::<RecordTime>()?.0).is_some(),
                "prev" => self.prev.replace(self.all.next_value()?).is_some(),
                "cluster" => self.cluster.replace(self.all.next_value()?).is_some(),
                "cause" => self.cause.replace(self.all.next_value()?).is_some(),
                _ => return seed.deserialize(key.into_deserializer()).map(Some),
            };
            if was_set {
                return Err(Error::custom(format_args!("duplicate field `{key}`")));
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.all.next_value_seed(seed)
    }
}

/// chrono's parser for RFC 3339 alone is several times quicker than the general one, which [`Time`] uses.
struct RecordTime(Time);

impl FromStr for RecordTime {
    type Err = chrono::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // RFC 3339 has no years past 9999, but a clock that is wrong can record one.
        DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()).or_else(|_| text.parse()).map(Self)
    }
}

impl<'de> Deserialize<'de> for RecordTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ParseText(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_reads_back_as_it_was_written() {
        let with_nanoseconds = Time::from_timestamp_nanos(1_790_000_000_123_456_789);
        for time in [Time::MIN_UTC, Time::UNIX_EPOCH, with_nanoseconds, Time::MAX_UTC] {
            let event = Event::DaemonStopped;
            let record = Record { seq: 1, time, prev: String::new(), cluster: None, cause: None, event };
            let line = serde_json::to_string(&record).unwrap();
            assert!(line.contains(&format!(r#""time":{},"#, serde_json::json!(time))), "{line}");
            assert_eq!(serde_json::from_str::<Record>(&line).unwrap(), record);
        }
    }

    #[test]
    fn fields_may_come_in_any_order_but_none_twice_or_not_at_all() {
        let read = |fields: &str| {
            let line = format!(r#"{{"operation":"roll","prev":"ab","type":"OperationDeleted",{fields}}}"#);
            serde_json::from_str::<Record>(&line).map_err(|error| error.to_string())
        };
        let event = Event::OperationDeleted { operation: "roll".into() };
        let record = Record {
            seq: 7,
            time: Time::UNIX_EPOCH,
            prev: "ab".into(),
            cluster: None,
            cause: Some(3),
            event,
        };
        assert_eq!(read(r#""cause":3,"time":"1970-01-01T00:00:00Z","seq":7"#), Ok(record));
        assert!(read(r#""seq":7"#).unwrap_err().starts_with("missing field `time`"));
        assert!(read(r#""seq":7,"prev":"cd""#).unwrap_err().starts_with("duplicate field `prev`"));
    }
}
