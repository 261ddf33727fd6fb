//! Decides which cluster of a FleetRollout may begin.
//!
//! A rollout only hands versions to clusters. Each cluster then gets there by its own rules.

use std::collections::BTreeMap;

use crate::{
    decide::{Decision, Fitness},
    log::{Event, Membership, Proposal, Standing},
    model::Time,
    spec::{ClusterSpec, FleetSpec, Labels, Targets, Wave},
    state::{Cluster, Fleet, FleetMember, State},
};

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredRollout {
    /// `None` if the declared spec is invalid. No cluster begins then.
    pub spec: Option<FleetSpec>,
    pub by: String,
}

/// A declared cluster, as rollouts see it.
pub struct Candidate<'a> {
    pub labels: &'a Labels,
    /// The cluster's own spec, without the versions from a rollout. `None` if that spec is invalid.
    pub own: Option<&'a ClusterSpec>,
    /// The latest decision on the cluster, which must have been made on the present state.
    pub decision: Option<&'a Decision>,
}

/// In both maps, `None` means that it was deleted. A missing entry has not been read yet.
type Candidates<'a> = BTreeMap<&'a str, Option<Candidate<'a>>>;
type Rollouts = BTreeMap<String, Option<DeclaredRollout>>;

/// If there are events, record them, decide on the clusters again, and then on the rollouts.
#[derive(Default)]
pub struct FleetDecision {
    /// Each with the cluster that it is about.
    pub events: Vec<(Option<String>, Proposal)>,
    pub wake: Option<Time>,
}

pub fn decide_fleets(state: &State, rollouts: &Rollouts, clusters: &Candidates, now: Time) -> FleetDecision {
    let events = rollouts.iter().filter_map(|(name, declared)| declaration(state, name, declared.as_ref()));
    let mut decision =
        FleetDecision { events: events.map(|event| (None, event.because(None))).collect(), wake: None };
    if !decision.events.is_empty() {
        return decision;
    }
    for (name, fleet) in &state.fleets {
        let Some(Some(declared)) = rollouts.get(name) else { continue };
        let rollout = RolloutContext { state, name, fleet, clusters, now };
        let before = decision.events.len();
        rollout.update_members(&mut decision);
        if decision.events.len() == before && declared.spec.is_some() {
            decision.events.extend(rollout.start_next());
        }
    }
    decision
}

fn declaration(state: &State, name: &str, declared: Option<&DeclaredRollout>) -> Option<Event> {
    let (rollout, known) = (name.to_owned(), state.fleets.get(name).map(|fleet| &fleet.spec));
    let Some(DeclaredRollout { spec, by }) = declared else {
        return known.map(|_| Event::RolloutDeleted { rollout });
    };
    let spec = spec.as_ref().filter(|spec| Some(*spec) != known)?;
    Some(Event::RolloutDeclared { rollout, spec: Box::new(spec.clone()), by: by.clone() })
}

struct RolloutContext<'a> {
    state: &'a State,
    name: &'a str,
    fleet: &'a Fleet,
    clusters: &'a Candidates<'a>,
    now: Time,
}

impl RolloutContext<'_> {
    fn update_members(&self, decision: &mut FleetDecision) {
        for (cluster, candidate) in self.clusters.iter().filter(|(name, _)| self.shares_namespace(name)) {
            let known = self.fleet.members.get(*cluster);
            let membership = candidate.as_ref().and_then(|candidate| {
                let wave = self.fleet.spec.wave_of(candidate.labels)?;
                Some(self.membership(cluster, candidate, wave, known, decision))
            });
            if membership.as_ref() != known.map(|member| &member.is) {
                decision.events.push(self.record(cluster, membership));
            }
        }
    }

    fn shares_namespace(&self, key: &str) -> bool {
        let [own, other] =
            [self.name, key].map(|key| key.split_once('/').map_or("", |(namespace, _)| namespace));
        own == other
    }

    fn record(&self, cluster: &str, membership: Option<Membership>) -> (Option<String>, Proposal) {
        let rollout = self.name.to_owned();
        let event = match membership {
            Some(membership) => Event::StandingChanged { rollout, membership: Box::new(membership) },
            None => Event::RolloutLeft { rollout },
        };
        (Some(cluster.to_owned()), event.because(self.fleet.declared))
    }

    fn membership(
        &self,
        cluster: &str,
        candidate: &Candidate,
        wave: &Wave,
        known: Option<&FleetMember>,
        decision: &mut FleetDecision,
    ) -> Membership {
        let (spec, targets) = (&self.fleet.spec, self.fleet.spec.targets());
        let old = known.map(|member| member.is.given.clone()).unwrap_or_default();
        let mut given = Targets {
            talos: old.talos.filter(|_| targets.talos.is_some()),
            kubernetes: old.kubernetes.filter(|_| targets.kubernetes.is_some()),
        };
        let others =
            self.state.fleets.iter().filter(|(name, _)| *name != self.name && self.shares_namespace(name));
        let others = others.map(|(name, fleet)| (name.as_str(), &fleet.spec));
        let (standing, why) = match (candidate.own, known) {
            (Some(own), _) if own.pinned => {
                given = Targets::default();
                (Standing::Pinned, String::new())
            }
            (Some(own), _) if let Some(why) = spec.second_owner(own, candidate.labels, others) => {
                (Standing::Refused, why)
            }
            (Some(_), Some(member)) if given == targets => {
                self.standing(cluster, candidate, wave, member, decision)
            }
            (None, Some(FleetMember { is, .. }))
                if matches!(is.standing, Standing::Pinned | Standing::Failed) =>
            {
                (is.standing, is.why.clone())
            }
            (None, Some(_)) if given == targets => (Standing::Unwell, "its new spec cannot be used".into()),
            _ => (
                Standing::Waiting,
                candidate.decision.and_then(|decision| decision.unavailable.clone()).unwrap_or_default(),
            ),
        };
        Membership { wave: wave.name.clone(), standing, why, given }
    }

    /// How far a cluster has come since it was given the present targets.
    fn standing(
        &self,
        cluster: &str,
        candidate: &Candidate,
        wave: &Wave,
        member: &FleetMember,
        decision: &mut FleetDecision,
    ) -> (Standing, String) {
        let standing = match candidate.decision.map_or(&Fitness::Unknown, |decision| &decision.fitness) {
            Fitness::Failed(why) => return (Standing::Failed, why.clone()),
            Fitness::Unknown if matches!(member.is.standing, Standing::Waiting | Standing::Refused) => {
                Standing::Rolling
            }
            Fitness::Unknown => return (member.is.standing, member.is.why.clone()),
            // A failed cluster that is paused or unreachable stops reporting the failure, but has not recovered.
            _ if member.is.standing == Standing::Failed
                && !self.is_available(cluster)
                && !(self.is_on_target(cluster) && self.is_fit(cluster)) =>
            {
                return (Standing::Failed, member.is.why.clone());
            }
            Fitness::Busy => Standing::Rolling,
            _ if !self.is_on_target(cluster) => Standing::Rolling,
            Fitness::Unwell(why) => return (Standing::Unwell, why.clone()),
            Fitness::Fit if member.has_soaked => Standing::Done,
            Fitness::Fit if member.is.standing != Standing::Soaking => Standing::Soaking,
            Fitness::Fit => {
                let ends = self.state.end_of_soak(self.fleet, wave, member);
                decision.wake = decision.wake.into_iter().chain((self.now < ends).then_some(ends)).min();
                if self.now < ends { Standing::Soaking } else { Standing::Done }
            }
        };
        (standing, String::new())
    }

    fn is_on_target(&self, cluster: &str) -> bool {
        self.state
            .clusters
            .get(cluster)
            .is_some_and(|cluster| runs_targets(cluster, &self.fleet.spec.targets()))
    }

    fn is_fit(&self, cluster: &str) -> bool {
        self.decision_on(cluster).is_some_and(|decision| decision.fitness == Fitness::Fit)
    }

    fn is_available(&self, cluster: &str) -> bool {
        self.decision_on(cluster)
            .is_some_and(|decision| decision.has_seen_all && decision.unavailable.is_none())
    }

    /// The clusters besides `next` that are still on their way to an earlier target.
    fn still_on_earlier_target(&self, next: &str) -> usize {
        let waiting = self.fleet.members.iter().filter(|(name, member)| {
            *name != next && member.is.standing == Standing::Waiting && member.is.given != Targets::default()
        });
        let can_move = |cluster: &&Cluster| cluster.blocking_stop().is_none() && cluster.pause().is_none();
        let clusters = waiting.filter_map(|(name, _)| self.state.clusters.get(name));
        clusters.filter(can_move).filter(|cluster| cluster.running().is_some()).count()
    }

    fn decision_on(&self, cluster: &str) -> Option<&Decision> {
        self.clusters.get(cluster)?.as_ref().filter(|candidate| candidate.own.is_some())?.decision
    }

    /// Gives the targets to one waiting cluster. Only one, so that it counts against the limit before the next.
    fn start_next(&self) -> Option<(Option<String>, Proposal)> {
        let is_waiting = |(_, member): &(&String, &FleetMember)| member.is.standing == Standing::Waiting;
        let has_waiting = |wave: &&Wave| self.fleet.members_of(wave).any(|member| is_waiting(&member));
        let wave = self.fleet.spec.waves.iter().find(has_waiting)?;
        let earlier = self.fleet.waves_before(wave).flat_map(|earlier| self.fleet.members_of(earlier));
        // The log only says that earlier waves were done once. This daemon must see that they are still well.
        let mut done = earlier.filter(|(_, member)| member.is.standing == Standing::Done);
        if !done.all(|(cluster, _)| self.is_fit(cluster)) {
            return None;
        }
        // A cluster that cannot move now is passed over, since it would take the turn of one that can.
        let (cluster, _) = self.fleet.members_of(wave).filter(is_waiting).find(|(cluster, _)| {
            self.decision_on(cluster).is_some_and(|decision| {
                decision.has_seen_all && (decision.unavailable.is_none() || self.is_on_target(cluster))
            })
        })?;
        if self.fleet.obstacle(wave, self.still_on_earlier_target(cluster)).is_some() {
            return None;
        }
        let (standing, given) = (Standing::Rolling, self.fleet.spec.targets());
        let membership = Membership { wave: wave.name.clone(), standing, why: String::new(), given };
        Some(self.record(cluster, Some(membership)))
    }
}

fn runs_targets(cluster: &Cluster, targets: &Targets) -> bool {
    let mut nodes = cluster.nodes.values().map(|node| &node.facts);
    !cluster.nodes.is_empty()
        && nodes.all(|facts| {
            targets.talos.as_ref().is_none_or(|talos| facts.build.talos == *talos)
                && targets.kubernetes.as_ref().is_none_or(|target| {
                    facts.kubelet.is_some() && facts.kubernetes().all(|(_, version)| version == target)
                })
        })
}
