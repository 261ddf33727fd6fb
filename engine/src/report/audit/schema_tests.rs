//! Keeps `tests/browser/answers.schema.json` current. The page's TypeScript types are generated from that file.
//!
//! The answers derive their schemas only in tests, so the product's build does not pay for them.

#![allow(dead_code, reason = "only the schemas of these types are used")]

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, transform::RecursiveTransform,
};
use serde_json::{Map, Value};

use super::{
    Diff, History, Replay, Report, Why,
    operation::OperationView,
    timeline::{Operations, Timeline},
};
use crate::{
    config::Change,
    log::{Outcome, Step},
    model::{Component, NodeId, Seq},
    report::Overview,
    spec::window::Opening,
};

// An answer embeds some stored types whole. How those are stored never changes, so the three stand-ins below
// name only the keys that the page reads.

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

#[derive(JsonSchema)]
struct Answers {
    status: Overview,
    history: History,
    replay: Replay,
    diff: Diff,
    why: Why,
    timeline: Timeline,
    operations: Operations,
    operation: OperationView,
    report: Report,
}

/// Leaves out what doc comments and validation add, so that only a change of shape changes the file.
fn keep_only_the_shape(schema: &mut Schema) {
    for keyword in ["description", "default", "pattern", "maxLength", "minLength", "format", "minimum"] {
        schema.remove(keyword);
    }
    // A documented variant of an enum gets a subschema of its own.
    let variants = schema.get("oneOf").and_then(Value::as_array).cloned();
    let variants = variants.unwrap_or_else(|| vec![schema.as_value().clone()]);
    let names = |variant: &Value| match &variant["const"] {
        Value::Null => variant["enum"].as_array().cloned(),
        name => Some(vec![name.clone()]),
    };
    if let Some(names) = variants.iter().map(names).collect::<Option<Vec<_>>>() {
        let mut names = names.concat();
        names.sort_by_key(Value::to_string);
        *schema = schemars::json_schema!({"enum": names});
    }
}

#[test]
fn the_schema_that_the_page_is_checked_against_is_current() {
    let settings =
        SchemaSettings::draft07().for_serialize().with_transform(RecursiveTransform(keep_only_the_shape));
    let schema = settings.into_generator().into_root_schema_for::<Answers>();
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/browser/answers.schema.json");
    if std::env::var_os("DRIFTLOG_REWRITE").is_some() {
        std::fs::write(path, format!("{:#}\n", schema.as_value())).unwrap();
    }
    let committed: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(
        committed == *schema.as_value(),
        "an answer has changed; run `DRIFTLOG_REWRITE=1 cargo test -p driftlog-engine --lib schema`"
    );
}
