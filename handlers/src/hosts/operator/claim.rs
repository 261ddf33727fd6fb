//! Which operator has an object. The first to write its name on it does, until a person writes another.

use driftlog_engine::model::clip;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{kinds::Kind, settings::Settings, writes::Write};

const ANNOTATION: &str = "driftlog.dev/operator";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Claim {
    #[default]
    Free,
    Ours,
    /// What this operator has to say about that.
    Foreign(String),
}

impl Claim {
    pub fn of(object: &DynamicObject, settings: &Settings) -> Self {
        let me = &settings.name;
        match object.annotations().get(ANNOTATION).map(|name| name.trim()) {
            None | Some("") => Self::Free,
            Some(name) if name == me => Self::Ours,
            Some(other) => Self::Foreign(format!(
                "the operator {me} leaves it to {}. To hand it over, annotate it with {ANNOTATION}={me}",
                clip(other)
            )),
        }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign(_))
    }
}

impl Write {
    pub fn claim(kind: Kind, object: &DynamicObject, settings: &Settings) -> Self {
        Self::patch(kind, object, json!({"metadata": {"annotations": {ANNOTATION: settings.name}}}))
    }
}
