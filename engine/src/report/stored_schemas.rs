//! Schemas for the stored types that answers embed whole. How those are stored never changes, so these name only
//! the keys that the page reads.

#![allow(dead_code, reason = "only the schemas of these types are used")]

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value};

use crate::{
    config::Change,
    log::{Outcome, Step},
    model::{Component, NodeId, Seq},
    spec::window::Opening,
};

#[derive(JsonSchema)]
pub struct StoredRecord {
    seq: Seq,
    time: String,
    cluster: Option<String>,
    r#type: String,
    #[schemars(default, skip_serializing_if = "Option::is_none")]
    operation: Option<String>,
    #[schemars(default, skip_serializing_if = "std::ops::Not::not")]
    outside: bool,
    #[schemars(default, skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change>,
    #[schemars(default, skip_serializing_if = "Vec::is_empty")]
    staged: Vec<Change>,
}

#[derive(JsonSchema)]
pub struct StoredRequest {
    kind: String,
    spec: Map<String, Value>,
}

#[derive(JsonSchema)]
pub struct StoredReason {
    reason: String,
}

#[derive(JsonSchema)]
struct OpeningAsJson {
    name: String,
    opens: String,
    closes: String,
}

macro_rules! has_schema_of {
    ($($type:ty => $other:ty),*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                <$other>::json_schema(generator)
            }
        }
    )*};
}

has_schema_of!(Step => String, Outcome => String, NodeId => String, Component => String, Opening => OpeningAsJson);
