//! Chooses nodes by name, role or labels.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SpecError, ensure, or_default};
use crate::model::Role;

/// A node must match every field that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("minProperties" = 1))]
pub struct Selector {
    /// Names of Kubernetes Nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "or_default")]
    pub names: Vec<String>,
    /// controlplane or worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// Labels of the Kubernetes Node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(deserialize_with = "or_default")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements on those labels, as in a Kubernetes label selector.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelRequirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelRequirement {
    /// The label's name.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: LabelOperator,
    /// For In and NotIn.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelRequirement {
    fn is_met_by(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        match self.operator {
            LabelOperator::In => value.is_some_and(|value| self.values.contains(value)),
            LabelOperator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            LabelOperator::Exists => value.is_some(),
            LabelOperator::DoesNotExist => value.is_none(),
        }
    }
}

impl Selector {
    /// `None` if the answer depends on labels that cannot be read.
    pub(crate) fn matches(
        &self,
        name: &str,
        role: Role,
        labels: Option<&BTreeMap<String, String>>,
    ) -> Option<bool> {
        let is_named = self.names.is_empty() || self.names.iter().any(|selected| selected == name);
        if !is_named || self.role.is_some_and(|selected| selected != role) {
            return Some(false);
        }
        if !self.reads_labels() {
            return Some(true);
        }
        let labels = labels?;
        Some(
            self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
                && self.match_expressions.iter().all(|requirement| requirement.is_met_by(labels)),
        )
    }

    pub(crate) fn reads_labels(&self) -> bool {
        !self.match_labels.is_empty() || !self.match_expressions.is_empty()
    }

    pub(crate) fn validate(&self, field: &str) -> Result<(), SpecError> {
        ensure(*self != Self::default(), field, "needs names, role, matchLabels or matchExpressions")?;
        self.match_expressions.iter().enumerate().try_for_each(|(index, requirement)| {
            let takes_values = matches!(requirement.operator, LabelOperator::In | LabelOperator::NotIn);
            ensure(
                takes_values != requirement.values.is_empty(),
                &format!("{field}.matchExpressions[{index}].values"),
                "must be given for In and NotIn, and left out for Exists and DoesNotExist",
            )
        })
    }
}
