//! Keeps `tests/browser/answers.schema.json` current. The page's TypeScript types are generated from that file.
//!
//! The answers derive their schemas only in tests, so the product's build does not pay for them.

#![allow(dead_code, reason = "only the schemas of these types are used")]

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use super::{
    Diff, History, Replay, Report, Why,
    operation::OperationView,
    timeline::{Operations, Timeline},
};
use crate::report::Overview;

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
