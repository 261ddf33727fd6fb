//! All that the log says about one machine.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    config::OwnedValues,
    log::{NodePlan, Step},
    model::{Build, Component, Concern, Health, NodeFacts, Seq, Span, Time, Version, version_of},
    talos::LogMark,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub facts: NodeFacts,
    pub observed: Seq,
    pub health: Health,
    pub health_why: String,
    pub health_since: Time,
    /// An install that may have happened, until a later boot shows what became of it.
    /// It is kept here so that it outlives the operation that ordered it.
    pub install: Option<Install>,
    /// Versions that it fell back from, and whether a person has allowed another try.
    pub fallbacks: BTreeMap<Version, bool>,
    /// The fallbacks that this log saw happen, as opposed to those read from the Node's annotation.
    pub witnessed_fallbacks: BTreeSet<Version>,
    /// For each goal: how many corrections there were, each within a day of the last, and the time of the latest.
    pub corrected: BTreeMap<String, (u32, Time)>,
    pub config: Option<NodeConfig>,
    /// What its patches declare, if it has no base, and the record that last changed this.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub owned: OwnedValues,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owned_at: Option<Seq>,
    pub stray_cordon: bool,
    /// The record that showed its present Talos build and Kubernetes versions.
    pub versions_seen: Seq,
    pub ordered: SentSteps,
    pub first_seen: Seq,
    /// Each concern's description, and when it was raised.
    pub concerns: BTreeMap<Concern, (String, Time)>,
    /// The last few times that it stopped being ready by itself.
    pub falls: Vec<Time>,
    /// What it ran when a person had it rolled back, until it is installed again.
    pub rolled_back_from: Option<Build>,
    /// The Kubernetes version that someone took one of its components back from, until it is there again.
    pub kubernetes_rolled_back_from: Option<Version>,
    /// The build in its other boot slot, if this log saw it run.
    pub previous_build: Option<Build>,
    /// The last Talos version that this log installed on it and saw working.
    pub installed: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Install {
    pub ordered: Seq,
    pub boot_id: String,
    pub image: String,
    pub version: Version,
    pub from: Build,
    pub log_mark: Option<LogMark>,
    pub finished: bool,
}

/// The latest steps that could have changed the node. A change that none of them explains is someone else's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentSteps {
    /// The record of the last reboot step, and the id of the boot that it was to end.
    pub reboot: Option<(Seq, String)>,
    pub components: BTreeMap<Component, (Seq, Version)>,
    /// The record of the last config step, and the config's hash unless only images were set.
    pub config: Option<(Seq, Option<String>)>,
}

/// The node's machine config, by its hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeConfig {
    pub active: String,
    pub saved: String,
    pub trying: bool,
    pub reboot_pending: Vec<String>,
    pub observed: Seq,
    /// The record of the step that sent this config, or `None` if someone else did.
    pub ordered: Option<Seq>,
    /// The last change that driftlog did not make.
    pub stray_edit: Option<(Seq, Time)>,
}

impl SentSteps {
    pub fn note(&mut self, step: Step, plan: &NodePlan, boot_id: &str, seq: Seq) {
        if step.reboots() {
            self.reboot = Some((seq, boot_id.to_owned()));
        }
        let reverts = step == Step::Revert;
        if step.configures() {
            let sent = plan.config.as_ref().map(|config| if reverts { &config.from } else { &config.to });
            self.config = Some((seq, sent.cloned()));
        }
        if matches!(step, Step::Patch | Step::Manifests | Step::Revert) {
            let images = if reverts { &plan.previous_images } else { &plan.images };
            self.components
                .extend(images.iter().filter_map(|(of, image)| Some((*of, (seq, version_of(image)?)))));
        }
    }
}

impl NodeConfig {
    /// Whether that config is running, is saved, and has taken effect.
    pub fn is_at(&self, hash: &str) -> bool {
        self.active == hash && self.saved == hash && self.reboot_pending.is_empty()
    }
}

impl Node {
    const FLAPS_AT: usize = 3;
    const RELAPSE_WITHIN: Span = Span::seconds(24 * 3600);

    pub fn new(facts: NodeFacts, observed: Seq, time: Time) -> Self {
        Self {
            facts,
            observed,
            health: Health::Unknown,
            health_why: String::new(),
            health_since: time,
            install: None,
            fallbacks: BTreeMap::new(),
            witnessed_fallbacks: BTreeSet::new(),
            corrected: BTreeMap::new(),
            config: None,
            owned: OwnedValues::new(),
            owned_at: None,
            stray_cordon: false,
            versions_seen: observed,
            ordered: SentSteps::default(),
            first_seen: observed,
            concerns: BTreeMap::new(),
            falls: Vec::new(),
            rolled_back_from: None,
            kubernetes_rolled_back_from: None,
            previous_build: None,
            installed: None,
        }
    }

    pub fn count_fall(&mut self, time: Time) {
        self.falls.push(time);
        self.falls.drain(..self.falls.len().saturating_sub(Self::FLAPS_AT));
    }

    pub fn is_flapping(&self, now: Time) -> bool {
        self.falls.len() == Self::FLAPS_AT && now < self.falls[0] + Span::seconds(3600)
    }

    /// The build that the node ran before it was rolled back.
    pub fn left_behind(&self) -> Option<&Build> {
        self.rolled_back_from.as_ref().filter(|from| **from != self.facts.build)
    }

    pub fn fell_back_from(&self, version: &Version) -> bool {
        self.fallbacks.get(version) == Some(&false)
    }

    pub fn barred_versions(&self) -> impl Iterator<Item = &Version> {
        self.fallbacks.iter().filter(|(_, cleared)| !**cleared).map(|(version, _)| version)
    }

    /// The most recent corrections towards any one goal that passes `test`.
    pub fn corrections(&self, test: impl Fn(&str) -> bool, now: Time) -> u32 {
        let recent = self
            .corrected
            .iter()
            .filter(|(goal, (_, last))| now < *last + Self::RELAPSE_WITHIN && test(goal));
        recent.map(|(_, (count, _))| *count).max().unwrap_or_default()
    }

    pub fn count_correction(&mut self, goal: &str, time: Time) {
        self.corrected.retain(|_, (_, last)| time < *last + Self::RELAPSE_WITHIN);
        if !goal.is_empty() {
            let (count, last) = self.corrected.entry(goal.to_owned()).or_default();
            (*count, *last) = (*count + 1, time);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Healthy,
    Degraded,
    Unreachable,
    Unknown,
}

impl Node {
    pub(crate) fn state(&self) -> NodeState {
        match self.health {
            Health::Ready if self.concerns.is_empty() => NodeState::Healthy,
            Health::Ready | Health::NotReady => NodeState::Degraded,
            Health::Unreachable => NodeState::Unreachable,
            Health::Unknown => NodeState::Unknown,
        }
    }

    pub(crate) fn ailments(&self) -> Vec<String> {
        let unready = (self.health != Health::Ready).then(|| self.health_why.clone());
        unready
            .into_iter()
            .chain(self.concerns.values().map(|(why, _)| why.clone()))
            .filter(|why| !why.is_empty())
            .collect()
    }
}
