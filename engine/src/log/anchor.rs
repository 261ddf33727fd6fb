//! The log's head as it is kept outside the log, so that a log that has gone back is noticed.

use serde::{Deserialize, Serialize};

use crate::model::Seq;

/// A log's head, as kept outside that log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Anchor {
    /// The log's id.
    pub log_id: String,
    /// The sequence number of its newest record.
    pub seq: Seq,
    /// That record's SHA-256.
    pub hash: String,
}
