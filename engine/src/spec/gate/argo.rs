//! The gate that is an Argo CD Application.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Closed, GateError, Query,
    object::{Object, rfc3339},
};
use crate::model::{Time, clip};

/// Open while the Application is Synced and Healthy against its current spec, with no operation pending,
/// running or failed, and no error condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArgoGate {
    /// The Application's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The Application's namespace.
    #[serde(default = "default_namespace")]
    #[schemars(length(min = 1, max = 253))]
    pub namespace: String,
    /// The full commit hash or the chart version that it must be synced to. With several sources, one
    /// of them must be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub revision: Option<String>,
}

fn default_namespace() -> String {
    "argocd".into()
}

impl ArgoGate {
    pub(super) fn query(&self) -> Query {
        Query {
            api_version: "argoproj.io/v1alpha1".into(),
            kind: "Application".into(),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            label_selector: None,
        }
    }

    pub(super) fn validate(&self) -> Result<(), GateError> {
        let is_word =
            |text: &str| (1..=253).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic());
        if !self.revision.as_deref().is_none_or(is_word) {
            return Err(GateError::Revision);
        }
        Ok(self.query().validate()?)
    }

    pub(super) fn judge(&self, app: &Object, last_disruption: Option<Time>) -> Result<(), Closed> {
        let (status, object) = (&app.json["status"], app.name.clone());
        app.check_generation()?;
        // Argo CD counts a condition as an error by this suffix. Its message may quote a manifest.
        let mut conditions = app.conditions().iter().filter_map(|condition| condition["type"].as_str());
        if let Some(condition) = conditions.find(|condition| condition.ends_with("Error")) {
            return Err(Closed::ErrorCondition { object, condition: clip(condition) });
        }
        check_operation(app)?;
        if !is_compared_to(&app.json["spec"], &status["sync"]["comparedTo"]) {
            return Err(Closed::OldComparison { object });
        }
        self.check_revision(app)?;
        let word = |of: &str| {
            clip(status[of]["status"].as_str().filter(|word| !word.is_empty()).unwrap_or("Unknown"))
        };
        if word("sync") != "Synced" {
            return Err(Closed::NotSynced { object, status: word("sync") });
        }
        if word("health") != "Healthy" {
            return Err(Closed::NotHealthy { object, status: word("health") });
        }
        let compared = status["reconciledAt"].as_str().and_then(rfc3339);
        app.check_evidence(compared, last_disruption)
    }

    fn check_revision(&self, app: &Object) -> Result<(), Closed> {
        let Some(wanted) = &self.revision else { return Ok(()) };
        let sync = &app.json["status"]["sync"];
        let revisions = if has_several_sources(&app.json["spec"]) {
            sync["revisions"].as_array().map_or(&[][..], Vec::as_slice)
        } else {
            std::slice::from_ref(&sync["revision"])
        };
        let revisions: Vec<&str> = revisions.iter().filter_map(Value::as_str).collect();
        if revisions.contains(&wanted.as_str()) {
            return Ok(());
        }
        let found = if revisions.is_empty() { "unknown".into() } else { clip(&revisions.join(", ")) };
        Err(Closed::OtherRevision { object: app.name.clone(), wanted: clip(wanted), found })
    }
}

fn check_operation(app: &Object) -> Result<(), Closed> {
    let object = app.name.clone();
    match app.json["status"]["operationState"]["phase"].as_str() {
        Some("Running" | "Terminating") => Err(Closed::OperationRunning { object }),
        _ if !app.json["operation"].is_null() => Err(Closed::OperationPending { object }),
        None | Some("Succeeded") => Ok(()),
        Some(phase @ ("Failed" | "Error")) => Err(Closed::OperationFailed { object, phase: phase.into() }),
        Some(_) => Err(Closed::OperationPending { object }),
    }
}

fn has_several_sources(spec: &Value) -> bool {
    spec["sources"].as_array().is_some_and(|sources| !sources.is_empty())
}

/// Whether Argo CD has compared the current spec. An Application has no `observedGeneration` that would tell.
fn is_compared_to(spec: &Value, compared: &Value) -> bool {
    let same = |a: &Value, b: &Value| without_zero_values(a) == without_zero_values(b);
    let hydrator = &spec["sourceHydrator"];
    let same_sources = if has_several_sources(spec) {
        same(&spec["sources"], &compared["sources"])
    } else if hydrator.is_object() {
        let (dry, sync) = (&hydrator["drySource"], &hydrator["syncSource"]);
        let repository = sync.get("repoURL").unwrap_or(&dry["repoURL"]);
        let source =
            json!({"repoURL": repository, "path": sync["path"], "targetRevision": sync["targetBranch"]});
        same(&source, &compared["source"])
    } else {
        same(&spec["source"], &compared["source"])
    };
    let (destination, compared_destination) = (&spec["destination"], &compared["destination"]);
    // Argo CD may fill in the server from the name, or the name from the server.
    let cluster = if without_zero_values(&destination["server"]).is_null() { "name" } else { "server" };
    compared.is_object()
        && same_sources
        && [cluster, "namespace"].iter().all(|key| same(&destination[key], &compared_destination[key]))
}

/// The status has been through Go's types, which drop or add empty fields that the spec may spell out.
fn without_zero_values(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            // In Helm values, `false` and nothing are different things.
            let kept = |key: &str, value: &Value| match value.as_object() {
                Some(values) if key == "valuesObject" && !values.is_empty() => without_nulls(value),
                _ => without_zero_values(value),
            };
            let fields = fields.iter().map(|(key, value)| (key.clone(), kept(key, value)));
            let fields: Map<_, _> = fields.filter(|(_, value)| !value.is_null()).collect();
            if fields.is_empty() { Value::Null } else { fields.into() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) => items.iter().map(without_zero_values).collect(),
        Value::String(text) if text.is_empty() => Value::Null,
        Value::Bool(false) => Value::Null,
        other => other.clone(),
    }
}

/// The status is written with a merge patch, in which a null removes its key.
fn without_nulls(value: &Value) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    fields
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.clone(), without_nulls(value)))
        .collect()
}
