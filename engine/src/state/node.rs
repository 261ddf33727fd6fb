use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Build, Health, LogMark, NodeFacts, Seq, Span, Time, Version};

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
    pub corrections: Option<Corrections>,
    pub stray_cordon: bool,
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

/// How often the node was brought to one build, each time within a day of the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Corrections {
    to: Build,
    last: Time,
    count: u32,
}

impl Node {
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
            corrections: None,
            stray_cordon: false,
        }
    }

    pub fn fell_back_from(&self, version: &Version) -> bool {
        self.fallbacks.get(version) == Some(&false)
    }

    pub fn barred_versions(&self) -> impl Iterator<Item = &Version> {
        self.fallbacks.iter().filter(|(_, cleared)| !**cleared).map(|(version, _)| version)
    }

    /// The recent corrections towards a build that passes `is_target`.
    pub fn corrections_to(&self, is_target: impl Fn(&Build) -> bool, now: Time) -> u32 {
        let recent = self.corrections.as_ref().filter(|done| now < done.last + Self::RELAPSE_WITHIN);
        recent.filter(|done| is_target(&done.to)).map_or(0, |done| done.count)
    }

    pub fn count_correction(&mut self, to: &Build, time: Time) {
        let count = self.corrections_to(|earlier| earlier.same_image(to), time) + 1;
        self.corrections = Some(Corrections { to: to.clone(), last: time, count });
    }
}
