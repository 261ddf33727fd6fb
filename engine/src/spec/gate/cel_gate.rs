//! The gate that is a CEL expression.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Closed, GateError, Query,
    expression::{EvaluationError, Expression, MAX_BYTES, Scope, on_large_stack},
    object::Object,
};
use crate::model::Time;

/// Open while at least one object matches and the expression is true for every one that does. See `allowEmpty`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CelGate {
    /// The objects' API version, such as ceph.rook.io/v1.
    #[schemars(length(min = 1, max = 507))]
    pub api_version: String,
    /// The objects' kind. Not Secret.
    #[schemars(length(min = 1, max = 253))]
    pub kind: String,
    /// By default, every namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub namespace: Option<String>,
    /// Only the object of this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// Only objects with these labels, as in kubectl's -l.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub label_selector: Option<String>,
    /// The gate is also open while no object matches, as for "no restore is running".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_empty: bool,
    /// CEL that gives true or false. It sees `object`, and `status` for `object.status`.
    #[schemars(length(min = 1, max = MAX_BYTES))]
    pub expression: String,
    /// CEL that gives the RFC 3339 time at which the status was last checked. The gate is closed while
    /// that is before the last disruption.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_BYTES))]
    pub observed_at: Option<String>,
}

impl CelGate {
    pub(super) fn query(&self) -> Query {
        Query {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            label_selector: self.label_selector.clone(),
        }
    }

    pub(super) fn validate(&self) -> Result<(), GateError> {
        on_large_stack(|| self.compile().map(drop)).map_err(|why| GateError::Expression("expression", why))?
    }

    fn compile(&self) -> Result<(Expression<'_>, Option<Expression<'_>>), GateError> {
        self.query().validate()?;
        let expression =
            Expression::compile(&self.expression).map_err(|why| GateError::Expression("expression", why))?;
        let observed_at = self.observed_at.as_deref().map(Expression::compile).transpose();
        Ok((expression, observed_at.map_err(|why| GateError::Expression("observedAt", why))?))
    }

    pub(super) fn judge(&self, objects: &[Object], last_disruption: Option<Time>) -> Result<(), Closed> {
        on_large_stack(|| self.judge_each(objects, last_disruption)).map_err(|why| {
            Closed::EvaluationFailed { object: self.query().to_string(), why: why.to_string() }
        })?
    }

    fn judge_each(&self, objects: &[Object], last_disruption: Option<Time>) -> Result<(), Closed> {
        let (expression, observed_at) =
            self.compile().map_err(|why| Closed::Invalid { why: why.to_string() })?;
        for object in objects {
            let failed = |field: &str, why: EvaluationError| Closed::EvaluationFailed {
                object: object.name.clone(),
                why: format!("{field} {why}"),
            };
            object.check_generation()?;
            let scope = Scope::of(object.json).map_err(|why| failed("the object", why))?;
            if !expression.boolean(&scope).map_err(|why| failed("the expression", why))? {
                return Err(Closed::ExpressionFalse { object: object.name.clone() });
            }
            // Also before the first disruption, so that a mistake in it shows before any node is touched.
            if let Some(observed_at) = &observed_at {
                let observed = observed_at.time(&scope).map_err(|why| failed("observedAt", why))?;
                object.check_evidence(Some(observed), last_disruption)?;
            }
        }
        Ok(())
    }
}
