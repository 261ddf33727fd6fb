//! Gates: conditions on Kubernetes objects that must hold before a node begins.
//!
//! A handler reads what [`Gate::query`] names and hands it to [`Gate::judge`]. In doubt, a gate is closed.

mod argo;
mod cel_gate;
mod closed;
mod error;
mod expression;
mod object;
mod query;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::error::EXACTLY_ONE;
use crate::model::{Time, clip, validate_display_name};

pub use self::{
    argo::ArgoGate,
    cel_gate::CelGate,
    closed::Closed,
    error::GateError,
    query::{Fetched, Query},
};

/// A condition that must hold before each node begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.cel) != has(self.argoCD)", "message": EXACTLY_ONE}]))]
pub struct Gate {
    /// Shown in the status and the plan.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// An expression that must be true for some Kubernetes objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cel: Option<CelGate>,
    /// An Argo CD Application that must be Synced and Healthy.
    #[serde(rename = "argoCD", default, skip_serializing_if = "Option::is_none")]
    pub argo_cd: Option<ArgoGate>,
}

impl Gate {
    pub fn validate(&self) -> Result<(), GateError> {
        validate_display_name(&self.name)?;
        match (&self.cel, &self.argo_cd) {
            (Some(cel), None) => cel.validate().map_err(|why| GateError::Within("cel", why.into())),
            (None, Some(argo)) => argo.validate().map_err(|why| GateError::Within("argoCD", why.into())),
            _ => Err(GateError::NotExactlyOne),
        }
    }

    /// What to read. Meaningful only for a gate that is valid.
    pub fn query(&self) -> Query {
        let cel = self.cel.as_ref().map(CelGate::query);
        cel.or_else(|| self.argo_cd.as_ref().map(ArgoGate::query)).unwrap_or_default()
    }

    /// `Ok` if the gate is open. Of several objects that close it, the first by name gives the reason.
    pub fn judge(&self, fetched: &Fetched, last_disruption: Option<Time>) -> Result<(), Closed> {
        match (&self.cel, &self.argo_cd) {
            (Some(cel), None) => cel.judge(&self.objects(fetched)?, last_disruption),
            (None, Some(argo)) => {
                self.objects(fetched)?.iter().try_for_each(|app| argo.judge(app, last_disruption))
            }
            _ => Err(Closed::Invalid { why: EXACTLY_ONE.into() }),
        }
    }

    fn objects<'a>(&self, fetched: &'a Fetched) -> Result<Vec<object::Object<'a>>, Closed> {
        let query = self.query();
        match fetched {
            Fetched::Objects(found)
                if found.is_empty() && !self.cel.as_ref().is_some_and(|cel| cel.allow_empty) =>
            {
                Err(Closed::Missing { wanted: query.to_string() })
            }
            Fetched::Objects(found) => {
                let mut objects: Vec<_> =
                    found.iter().map(|json| object::Object::new(&query.kind, json)).collect();
                objects.sort_by(|a, b| a.name.cmp(&b.name));
                Ok(objects)
            }
            Fetched::UnknownKind => {
                Err(Closed::UnknownKind { wanted: clip(&format!("{} in {}", query.kind, query.api_version)) })
            }
            Fetched::Forbidden(why) => Err(Closed::Forbidden { wanted: query.to_string(), why: clip(why) }),
            Fetched::Failed(why) => Err(Closed::Unreadable { wanted: query.to_string(), why: clip(why) }),
        }
    }
}
