//! FleetRollout: versions for many clusters, wave by wave.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterSpec, SpecError, ensure, or_default};
use crate::model::{Span, Version};

const MAX_WAVES: usize = 100;

pub type Labels = BTreeMap<String, String>;

/// Gives the clusters of its namespace their versions, wave by wave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FleetSpec {
    /// Its clusters must leave out their own talosVersion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_talos_version: Option<Version>,
    /// Its clusters must leave out their own kubernetesVersion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_kubernetes_version: Option<Version>,
    /// In order. A cluster is in the first that it matches.
    #[schemars(length(min = 1, max = 100))]
    pub waves: Vec<Wave>,
    /// How many clusters may be on their way at once.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub max_concurrent: u32,
    /// How long a cluster must stay on target, healthy and past its gates before it is done.
    #[serde(default = "ten_minutes")]
    pub soak: Span,
    /// No further cluster begins while this is true.
    #[serde(default)]
    pub paused: bool,
}

fn one() -> u32 {
    1
}

fn ten_minutes() -> Span {
    Span::seconds(600)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Wave {
    /// Unique in the rollout.
    pub name: String,
    /// Which clusters. An empty one, `{}`, takes all that are left.
    pub selector: ClusterSelector,
    /// Stands in for the rollout's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_concurrent: Option<u32>,
    /// Stands in for the rollout's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterSelector {
    /// Labels of the TalosCluster.
    #[serde(default, deserialize_with = "or_default")]
    pub match_labels: Labels,
}

/// The versions that a rollout owns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Targets {
    pub talos: Option<Version>,
    pub kubernetes: Option<Version>,
}

impl Targets {
    /// Fills in what `spec` leaves out.
    pub(crate) fn fill(&self, spec: &mut ClusterSpec) {
        spec.talos_version = spec.talos_version.take().or(self.talos.clone());
        spec.kubernetes_version = spec.kubernetes_version.take().or(self.kubernetes.clone());
    }
}

impl FleetSpec {
    pub fn validate(&self) -> Result<(), SpecError> {
        ensure(
            self.targets() != Targets::default(),
            "targetTalosVersion",
            "or targetKubernetesVersion is needed",
        )?;
        ensure(
            (1..=MAX_WAVES).contains(&self.waves.len()),
            "waves",
            &format!("must have 1 to {MAX_WAVES} entries"),
        )?;
        ensure(self.max_concurrent > 0, "maxConcurrent", "must be 1 or more")?;
        let mut names = BTreeSet::new();
        for (index, wave) in self.waves.iter().enumerate() {
            let at = |field: &str| format!("waves[{index}].{field}");
            ensure((1..=63).contains(&wave.name.len()), &at("name"), "must have 1 to 63 characters")?;
            ensure(names.insert(&wave.name), &at("name"), "is used twice")?;
            ensure(wave.max_concurrent != Some(0), &at("maxConcurrent"), "must be 1 or more")?;
        }
        Ok(())
    }

    pub(crate) fn targets(&self) -> Targets {
        Targets {
            talos: self.target_talos_version.clone(),
            kubernetes: self.target_kubernetes_version.clone(),
        }
    }

    pub(crate) fn wave_of(&self, labels: &Labels) -> Option<&Wave> {
        self.waves
            .iter()
            .find(|wave| wave.selector.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value)))
    }

    /// Why this rollout may not give a cluster its versions. `others` are the other rollouts, by name.
    pub(crate) fn second_owner<'a>(
        &self,
        cluster: &ClusterSpec,
        labels: &Labels,
        mut others: impl Iterator<Item = (&'a str, &'a FleetSpec)>,
    ) -> Option<String> {
        let (talos, kubernetes) =
            (self.target_talos_version.is_some(), self.target_kubernetes_version.is_some());
        let own = [
            ("talosVersion", talos && cluster.talos_versions().next().is_some()),
            ("kubernetesVersion", kubernetes && cluster.kubernetes_version.is_some()),
        ];
        if let Some((field, _)) = own.into_iter().find(|(_, is_set)| *is_set) {
            return Some(format!("it declares its own {field}; take that out, or set `pinned: true`"));
        }
        let (rival, _) = others.find(|(_, other)| {
            let overlaps = (talos && other.target_talos_version.is_some())
                || (kubernetes && other.target_kubernetes_version.is_some());
            overlaps && other.wave_of(labels).is_some()
        })?;
        Some(format!("the FleetRollout {rival} sets the same version for it; keep one"))
    }
}
