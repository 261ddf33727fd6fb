//! FleetRollouts and the standing of each of their clusters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::State;
use crate::{
    log::{Event, Membership, Record, Standing},
    model::{Seq, Time},
    spec::{ClusterSpec, FleetSpec, Wave},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FleetMember {
    pub is: Membership,
    pub since: Time,
    /// The record that handed it its versions.
    pub given_by: Seq,
    /// The cluster has passed its soak time with these versions, so a brief fault later does not restart that.
    pub has_soaked: bool,
}

impl FleetMember {
    pub fn is_on_its_way(&self) -> bool {
        matches!(self.is.standing, Standing::Rolling | Standing::Unwell) && !self.has_soaked
    }

    pub fn is_through(&self) -> bool {
        matches!(self.is.standing, Standing::Done | Standing::Pinned)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fleet {
    pub spec: FleetSpec,
    pub declared: Seq,
    pub members: BTreeMap<String, FleetMember>,
}

impl Fleet {
    pub fn members_of<'a>(&'a self, wave: &'a Wave) -> impl Iterator<Item = (&'a String, &'a FleetMember)> {
        self.members.iter().filter(|(_, member)| member.is.wave == wave.name)
    }

    pub fn having(&self, standing: Standing) -> Option<(&String, &FleetMember)> {
        self.members.iter().find(|(_, member)| member.is.standing == standing)
    }

    pub fn waves_before(&self, wave: &Wave) -> impl Iterator<Item = &Wave> {
        self.spec.waves.iter().take_while(move |earlier| earlier.name != wave.name)
    }

    /// Why no further cluster of `wave` may begin, as far as the log shows.
    pub fn obstacle(&self, wave: &Wave, stragglers: usize) -> Option<String> {
        if let Some((name, _)) = self.having(Standing::Failed) {
            return Some(format!("{name} has failed"));
        }
        if self.spec.paused {
            return Some("the rollout is paused".into());
        }
        for earlier in self.waves_before(wave) {
            // An empty wave blocks the later ones, so that a misspelt label cannot skip the canaries.
            if self.members_of(earlier).next().is_none() {
                return Some(format!("wave {} matches no cluster", earlier.name));
            }
            if let Some((name, member)) = self.members_of(earlier).find(|(_, member)| !member.is_through()) {
                return Some(format!("{name} of wave {} {}", earlier.name, member.is.standing.phrase()));
            }
        }
        let limit = wave.max_concurrent.unwrap_or(self.spec.max_concurrent) as usize;
        let on_their_way = self.members.values().filter(|member| member.is_on_its_way()).count();
        (on_their_way + stragglers >= limit).then(|| format!("maxConcurrent allows {limit} at once"))
    }
}

impl State {
    pub(crate) fn apply_to_fleets(&mut self, record: &Record) {
        match (&record.event, &record.cluster) {
            (Event::RolloutDeclared { rollout, spec, .. }, _) => {
                let members = self.fleets.remove(rollout).map(|fleet| fleet.members).unwrap_or_default();
                self.fleets
                    .insert(rollout.clone(), Fleet { spec: (**spec).clone(), declared: record.seq, members });
            }
            (Event::RolloutDeleted { rollout }, _) => _ = self.fleets.remove(rollout),
            (Event::RolloutLeft { rollout }, Some(cluster)) => {
                self.fleets.get_mut(rollout).map(|fleet| fleet.members.remove(cluster));
            }
            (Event::StandingChanged { rollout, membership }, Some(cluster)) => {
                let Some(fleet) = self.fleets.get_mut(rollout) else { return };
                let same = fleet.members.get(cluster).filter(|old| old.is.given == membership.given);
                let member = FleetMember {
                    is: (**membership).clone(),
                    since: record.time,
                    given_by: same.map_or(record.seq, |old| old.given_by),
                    has_soaked: membership.standing == Standing::Done
                        || same.is_some_and(|old| old.has_soaked),
                };
                fleet.members.insert(cluster.clone(), member);
            }
            _ => {}
        }
    }

    /// The soak starts again when the daemon does, because it saw nothing while it was down.
    pub(crate) fn end_of_soak(&self, fleet: &Fleet, wave: &Wave, member: &FleetMember) -> Time {
        member.since.max(self.watching_since) + wave.soak.unwrap_or(fleet.spec.soak)
    }

    /// The clusters in the log, and those that a FleetRollout lists although their spec was never usable.
    pub fn mentioned_clusters(&self) -> impl Iterator<Item = &str> {
        self.cluster_names()
            .chain(self.fleets.values().flat_map(|fleet| fleet.members.keys()).map(String::as_str))
    }

    pub fn rollout_names(&self) -> impl Iterator<Item = &str> {
        self.fleets.keys().map(String::as_str)
    }

    pub(crate) fn memberships(&self, cluster: &str) -> impl Iterator<Item = (&String, &Fleet, &FleetMember)> {
        self.fleets.iter().filter_map(move |(name, fleet)| Some((name, fleet, fleet.members.get(cluster)?)))
    }

    /// A cluster's own spec with the versions that rollouts have handed it.
    pub(crate) fn with_given_versions(&self, cluster: &str, own: &ClusterSpec) -> ClusterSpec {
        let mut spec = own.clone();
        self.memberships(cluster).for_each(|(_, _, member)| member.is.given.fill(&mut spec));
        spec
    }

    /// For each cluster, what its decisions read from FleetRollouts. When that changes, it must be decided again.
    pub fn fleet_marks(&self) -> BTreeMap<String, (Vec<Seq>, bool)> {
        let members = self.fleets.values().flat_map(|fleet| fleet.members.keys());
        let mark = |cluster: &String| {
            (
                self.memberships(cluster).map(|(_, _, member)| member.given_by).collect(),
                self.is_judged(cluster),
            )
        };
        members.map(|cluster| (cluster.clone(), mark(cluster))).collect()
    }

    /// Whether a rollout needs to know how the cluster is doing with its versions.
    pub(crate) fn is_judged(&self, cluster: &str) -> bool {
        self.memberships(cluster).any(|(_, fleet, member)| match member.is.standing {
            Standing::Waiting | Standing::Pinned | Standing::Refused => false,
            Standing::Done => fleet.having(Standing::Waiting).is_some(),
            Standing::Rolling | Standing::Unwell | Standing::Soaking | Standing::Failed => true,
        })
    }
}
