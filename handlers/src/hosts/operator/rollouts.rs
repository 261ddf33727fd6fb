//! FleetRollout objects: what they declare, and the writes that show how they stand.

use std::{collections::BTreeMap, sync::Arc};

use driftlog_engine::{
    fleet::DeclaredRollout,
    model::{Time, clip},
    report::{RolloutStatus, refusal, rollout_conditions},
    spec::FleetSpec,
};
use kube::api::DynamicObject;
use serde_json::json;

use super::{
    cache::Cache,
    claim::Claim,
    declare::author,
    kinds::{Kind, is_deleting},
    project::stamped,
    settings::Settings,
    writes::Write,
};

pub(super) struct StatedRollout {
    pub object: Arc<DynamicObject>,
    pub claim: Claim,
    spec: Result<FleetSpec, String>,
}

/// By `namespace/name`.
pub(super) fn read(
    cache: &Cache,
    settings: &Settings,
    namespaces: &[&String],
) -> BTreeMap<String, StatedRollout> {
    let of = |namespace: &&String| {
        let objects =
            cache.all(namespace, Kind::FleetRollout).into_iter().filter(|(_, object)| !is_deleting(object));
        Vec::from_iter(objects.map(|(name, object)| {
            let (claim, spec) = (Claim::of(&object, settings), spec(&object));
            (format!("{namespace}/{name}"), StatedRollout { object, claim, spec })
        }))
    };
    namespaces.iter().flat_map(of).collect()
}

fn spec(object: &DynamicObject) -> Result<FleetSpec, String> {
    let spec: FleetSpec = serde_json::from_value(object.data["spec"].clone())
        .map_err(|error| clip(&format!("spec: {error}")))?;
    spec.validate().map(|()| spec).map_err(|error| error.to_string())
}

impl StatedRollout {
    pub fn declared(&self) -> Option<DeclaredRollout> {
        let spec = self.spec.clone().ok().filter(|_| self.claim == Claim::Ours);
        (!self.claim.is_foreign()).then(|| DeclaredRollout { spec, by: author([&*self.object]) })
    }

    pub fn write(&self, status: Option<&RolloutStatus>, settings: &Settings, now: Time) -> Option<Write> {
        let status = match (&self.claim, &self.spec) {
            (Claim::Foreign(_), _) => return None,
            (Claim::Free, _) => return Some(Write::claim(Kind::FleetRollout, &self.object, settings)),
            (Claim::Ours, Err(why)) => {
                let shown = status.map_or(json!({}), |status| json!(status));
                stamped(
                    &self.object,
                    &shown,
                    &refusal("InvalidSpec", &format!("{why}. No cluster begins")),
                    now,
                )
            }
            (Claim::Ours, Ok(_)) => stamped(&self.object, status?, &rollout_conditions(status?), now),
        };
        Write::status(Kind::FleetRollout, &self.object, &status)
    }
}
