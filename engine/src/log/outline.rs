//! An operation's whole path in brief, as it was foreseen when the operation began.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{NodePlan, StageId, StageKind};
use crate::model::Role;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StageOutline {
    pub stage: StageId,
    pub control_planes: usize,
    pub workers: usize,
    pub reboots: usize,
    /// The node that would begin first. `None` if the stage only checks, pulls or saves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_node: Option<String>,
}

/// Every stage, in order. It is empty if the stages could not be foreseen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Outline(pub Vec<StageOutline>);

impl StageOutline {
    pub(crate) fn new<'a>(stage: &StageId, nodes: impl Iterator<Item = &'a NodePlan> + Clone) -> Self {
        let count = |role| nodes.clone().filter(|node| node.role == role).count();
        Self {
            stage: stage.clone(),
            first_node: nodes
                .clone()
                .find(|node| !node.steps.iter().all(|step| step.prepares()))
                .map(|node| node.name.clone()),
            control_planes: count(Role::ControlPlane),
            workers: count(Role::Worker),
            reboots: nodes.clone().filter(|node| node.reboots()).count(),
        }
    }
}

impl Outline {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Such as `Talos v1.13.9`.
    pub fn hops(&self) -> Vec<String> {
        hops(self.0.iter().map(|outlined| &outlined.stage))
    }

    pub fn reboots(&self) -> usize {
        self.0.iter().map(|outlined| outlined.reboots).sum()
    }
}

pub(crate) fn hops<'a>(stages: impl Iterator<Item = &'a StageId>) -> Vec<String> {
    let mut hops: Vec<String> = stages.filter_map(StageId::hop).collect();
    hops.dedup();
    hops
}

impl StageId {
    /// The change of version that the stage is a part of. A Kubernetes hop has several stages.
    pub(crate) fn hop(&self) -> Option<String> {
        match &self.kind {
            StageKind::Talos(version) => Some(format!("Talos {version}")),
            // This check is about the last version, and comes before the first hop.
            StageKind::Kubernetes(_, super::KubernetesStage::CheckApis) => None,
            StageKind::Kubernetes(version, _) => Some(format!("Kubernetes {version}")),
            StageKind::Empty
            | StageKind::CheckManifestNames
            | StageKind::BackupBeforeUpgrade
            | StageKind::Named(_) => None,
        }
    }
}

/// The plan in a phrase, such as `Talos v1.13.9, then Kubernetes v1.35.3, with 6 reboots`.
impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = self.hops();
        if parts.is_empty() {
            let part = |outlined: &StageOutline| match outlined.control_planes + outlined.workers {
                1 => format!("{} on 1 node", outlined.stage),
                nodes => format!("{} on {nodes} nodes", outlined.stage),
            };
            parts = self.0.iter().map(part).collect();
        }
        f.write_str(&parts.join(", then "))?;
        match self.reboots() {
            0 => f.write_str(", with no reboot"),
            1 => f.write_str(", with 1 reboot"),
            reboots => write!(f, ", with {reboots} reboots"),
        }
    }
}
