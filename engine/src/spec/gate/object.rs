//! A Kubernetes object that a gate looks at, and the checks that its status is up to date.

use chrono::DateTime;
use serde_json::Value;

use super::Closed;
use crate::model::{Time, clip};

pub(super) struct Object<'a> {
    /// Such as `Cluster db/main`.
    pub name: String,
    pub json: &'a Value,
}

impl<'a> Object<'a> {
    /// The items of a list may lack their kind, so it is passed in.
    pub fn new(kind: &str, json: &'a Value) -> Self {
        let parts: Vec<&str> =
            ["namespace", "name"].iter().filter_map(|key| json["metadata"][key].as_str()).collect();
        Self { name: clip(&format!("{kind} {}", parts.join("/"))), json }
    }

    pub fn conditions(&self) -> &[Value] {
        self.json["status"]["conditions"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn check_generation(&self) -> Result<(), Closed> {
        // Some controllers write the number as a string.
        let number = |value: &Value| value.as_i64().or_else(|| value.as_str()?.parse().ok());
        // A controller may leave a condition as it is for many generations, as Flux does with `Released`.
        let of_conditions =
            self.conditions().iter().filter_map(|condition| number(&condition["observedGeneration"]));
        let observed = number(&self.json["status"]["observedGeneration"]).or(of_conditions.max());
        match observed.zip(number(&self.json["metadata"]["generation"])) {
            Some((observed, current)) if observed < current => {
                Err(Closed::OldGeneration { object: self.name.clone(), observed, current })
            }
            _ => Ok(()),
        }
    }

    pub fn check_evidence(
        &self,
        observed: Option<Time>,
        last_disruption: Option<Time>,
    ) -> Result<(), Closed> {
        match last_disruption {
            Some(disruption) if observed.is_none_or(|observed| observed < disruption) => {
                Err(Closed::OldEvidence { object: self.name.clone(), observed, disruption })
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn rfc3339(text: &str) -> Option<Time> {
    DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc())
}
