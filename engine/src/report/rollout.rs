//! A rollout as people see it, from the log alone. Programs read these JSON keys, so they must not change.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CommandContext;
use crate::{
    log::Standing,
    model::{Time, Version},
    spec::Wave,
    state::{Fleet, FleetMember, State},
};

/// How far the rollout has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// Progressing, Paused, Stopped or Complete.
    pub phase: RolloutPhase,
    /// What it is doing or waiting for.
    pub message: String,
    /// The Talos release that it hands out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub talos_version: Option<Version>,
    /// The Kubernetes release that it hands out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub kubernetes_version: Option<Version>,
    /// In order.
    pub waves: Vec<WaveStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    Progressing,
    Paused,
    Stopped,
    Complete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaveStatus {
    /// As in the spec.
    pub name: String,
    /// The clusters that it has now.
    pub clusters: Vec<MemberStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberStatus {
    /// The cluster, as the log knows it.
    pub name: String,
    /// waiting, rolling, unwell, soaking, done, failed, pinned or refused.
    pub standing: Standing,
    /// What holds it, if anything does.
    pub message: String,
    /// When it got this standing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Time>,
    /// When its soak ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub until: Option<Time>,
    /// What a person can do, if the rollout waits for it or it waits for the rollout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl RolloutStatus {
    pub fn members(&self) -> impl Iterator<Item = &MemberStatus> {
        self.waves.iter().flat_map(|wave| &wave.clusters)
    }
}

impl State {
    pub fn rollouts(&self) -> BTreeMap<String, RolloutStatus> {
        self.fleets.iter().map(|(name, fleet)| (name.clone(), self.rollout_status(fleet))).collect()
    }

    fn rollout_status(&self, fleet: &Fleet) -> RolloutStatus {
        let waves: Vec<_> = fleet.spec.waves.iter().map(|wave| self.wave_status(fleet, wave)).collect();
        let members = || waves.iter().flat_map(|wave| &wave.clusters);
        let first = |standings: &[Standing]| {
            standings.iter().find_map(|standing| members().find(|member| member.standing == *standing)).map(
                |member| {
                    let colon = if member.message.is_empty() { "" } else { ": " };
                    format!("{} {}{colon}{}", member.name, member.standing.phrase(), member.message)
                },
            )
        };
        let done = fleet.members.values().filter(|member| member.is_through()).count();
        let progress = format!("{done} of {} clusters done", fleet.members.len());
        let (phase, message) =
            match first(&[Standing::Rolling, Standing::Unwell, Standing::Soaking, Standing::Waiting]) {
                _ if let Some(stop) = first(&[Standing::Failed, Standing::Refused]) => {
                    (RolloutPhase::Stopped, stop)
                }
                None if fleet.members.is_empty() => (RolloutPhase::Progressing, "no cluster matches".into()),
                None => (RolloutPhase::Complete, progress),
                Some(_) if fleet.spec.paused => (RolloutPhase::Paused, progress),
                Some(next) => (RolloutPhase::Progressing, format!("{progress}; {next}")),
            };
        let targets = fleet.spec.targets();
        RolloutStatus {
            phase,
            message,
            talos_version: targets.talos,
            kubernetes_version: targets.kubernetes,
            waves,
        }
    }

    fn wave_status(&self, fleet: &Fleet, wave: &Wave) -> WaveStatus {
        let members =
            fleet.members_of(wave).map(|(name, member)| self.member_status(fleet, wave, name, member));
        WaveStatus { name: wave.name.clone(), clusters: members.collect() }
    }

    pub(super) fn member_status(
        &self,
        fleet: &Fleet,
        wave: &Wave,
        name: &str,
        member: &FleetMember,
    ) -> MemberStatus {
        let standing = member.is.standing;
        let hold = || Some(self.clusters.get(name)?.holds.values().next()?.hold.to_string());
        let message = match standing {
            Standing::Waiting => fleet.obstacle(wave, 0),
            Standing::Rolling => hold(),
            _ => None,
        };
        MemberStatus {
            name: name.to_owned(),
            standing,
            // The rollout repeats this message, and a command in it must still name its cluster there.
            message: CommandContext::default()
                .complete(Some(name), message.as_ref().unwrap_or(&member.is.why)),
            since: Some(member.since),
            until: (standing == Standing::Soaking).then(|| self.end_of_soak(fleet, wave, member)),
            remedy: standing.remedy(fleet.spec.paused).map(str::to_owned),
        }
    }
}
