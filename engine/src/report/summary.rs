//! The one thing to say about a cluster: its state, a headline, and what to do. The page and `status` only print it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    WaitKind, WaitStatus,
    findings::{Cause, Findings},
};
use crate::{
    decide::Decision,
    log::{Hold, Standing, Warning},
    model::{Version, list},
    spec::DriftKind,
    state::{Cluster, Operation, Pause, State},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub state: ClusterState,
    /// The state in words.
    pub label: String,
    /// Why it is in that state. If it is in sync, this names what is not checked, or is empty.
    pub headline: String,
    pub remedy: Option<String>,
    /// Who paused the cluster, what goes on despite that, and where it is meant to differ from its spec.
    pub notes: Vec<String>,
    /// The open operations that do not go on in this state.
    pub held_operations: Vec<String>,
    /// The most urgent first.
    pub waits: Vec<WaitStatus>,
}

/// The most urgent first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum ClusterState {
    /// The condition HumanInterventionRequired is true.
    #[strum(serialize = "needs a person")]
    NeedsPerson,
    Unreachable,
    Overdue,
    /// Nothing has failed, but only a person can end the wait.
    #[strum(serialize = "waits for a person")]
    WaitsForPerson,
    Deleting,
    Paused,
    Waiting,
    Rolling,
    Drifted,
    #[strum(serialize = "not ready")]
    NotReady,
    #[default]
    #[strum(serialize = "not fully seen")]
    Unknown,
    Soaking,
    #[strum(serialize = "waits for its wave")]
    WaitsForWave,
    /// It was in sync when a daemon last watched it.
    #[strum(serialize = "was in sync")]
    WasInSync,
    #[strum(serialize = "in sync")]
    InSync,
}

type Verdict = (ClusterState, String, Option<String>);

impl State {
    pub(super) fn summary(
        &self,
        name: &str,
        cluster: &Cluster,
        holds: &[Hold],
        live: Option<&Decision>,
    ) -> Summary {
        let waits = self.waits(name, cluster, holds, live);
        let (state, headline, remedy) = self.verdict(name, cluster, holds, &waits);
        let held = cluster.open_operations().filter(|open| match state {
            _ if !open.has_work() => false,
            ClusterState::NeedsPerson => cluster.has_stopped(open) || holds.iter().any(Hold::is_alarm),
            ClusterState::Unreachable | ClusterState::Paused => true,
            // The overdue wait may be one that the roll goes on past.
            ClusterState::Overdue if cluster.findings(holds).obstacle.is_none() => false,
            ClusterState::Overdue | ClusterState::WaitsForPerson | ClusterState::Waiting => {
                !open.runs_concurrently() || open.in_flight().next().is_none()
            }
            _ => false,
        });
        let pinned = self.memberships(name).filter(|(_, _, member)| member.is.standing == Standing::Pinned);
        let pinned =
            pinned.map(|(rollout, ..)| format!("the cluster is pinned, so {rollout} leaves it alone"));
        let paused = cluster.paused.iter().map(|Pause { by, reason, .. }| match reason {
            Some(reason) => format!("{by} paused it: {reason}"),
            None => format!("{by} paused it"),
        });
        // The headline of a cluster that is in sync already names them.
        let excluded = Some(Vec::from_iter(&cluster.excluded))
            .filter(|names| !names.is_empty() && state != ClusterState::InSync);
        let excluded = excluded.map(|names| format!("`rollout.exclude` leaves {} alone", list(&names)));
        Summary {
            state,
            label: state.to_string(),
            headline,
            remedy,
            notes: paused
                .chain(cluster.hidden_by_a_pause())
                .chain(cluster.overridden())
                .chain(excluded)
                .chain(pinned)
                .collect(),
            held_operations: held.map(|open| open.name.clone()).collect(),
            waits,
        }
    }

    fn verdict(&self, name: &str, cluster: &Cluster, holds: &[Hold], waits: &[WaitStatus]) -> Verdict {
        use ClusterState::*;
        let Findings {
            needs_person,
            deleting,
            invalid_config,
            rolling,
            obstacle,
            drift,
            not_ready,
            unobserved,
        } = cluster.findings(holds);
        let of_wait = |state, wait: &WaitStatus| (state, wait.message.clone(), Some(wait.remedy.clone()));
        let of_hold = |state, hold: &Hold| (state, hold.to_string(), Some(hold.remedy()));
        let of_cause = |state, cause: Option<Cause>| cause.map(|cause| (state, cause.message, None));
        let first = |kind| waits.iter().find(|wait| wait.kind == kind);
        let in_rollouts = Vec::from_iter(self.rollout_waits(name));
        let standing = |state, wanted: &[Standing]| {
            in_rollouts
                .iter()
                .find(|(standing, _)| wanted.contains(standing))
                .map(|(_, wait)| of_wait(state, wait))
        };
        let reported = holds.iter().find(|hold| matches!(hold, Hold::ReportOnly { .. }));
        let obstacle = obstacle.filter(|hold| !matches!(hold, Hold::ReportOnly { .. }));
        let verdicts = [
            needs_person.and(first(WaitKind::Stop)).map(|stop| of_wait(NeedsPerson, stop)),
            obstacle.filter(|hold| hold.is_blackout()).map(|hold| of_hold(Unreachable, hold)),
            first(WaitKind::Overdue).map(|wait| of_wait(Overdue, wait)),
            of_cause(Deleting, deleting),
            cluster.pause().map(|pause| of_hold(Paused, &pause)),
            obstacle.filter(|hold| hold.needs_person()).map(|hold| of_hold(WaitsForPerson, hold)),
            standing(WaitsForPerson, &[Standing::Failed, Standing::Refused]),
            obstacle.map(|hold| of_hold(Waiting, hold)),
            of_cause(Rolling, rolling),
            of_cause(WaitsForPerson, invalid_config),
            drift.map(|cause| (Drifted, cause.message, reported.map(Hold::remedy))),
            of_cause(NotReady, not_ready),
            of_cause(Unknown, unobserved),
            standing(Waiting, &[Standing::Unwell]),
            standing(Soaking, &[Standing::Soaking]),
            standing(WaitsForWave, &[Standing::Waiting]),
        ];
        let in_sync = || (InSync, Warning::what_is_unchecked(&cluster.warnings).unwrap_or_default(), None);
        verdicts.into_iter().flatten().next().unwrap_or_else(in_sync)
    }
}

impl Cluster {
    /// What the one word "paused" would not make a person expect.
    fn hidden_by_a_pause(&self) -> Vec<String> {
        if self.pause().is_none() {
            return Vec::new();
        }
        let disruptive = || self.active().filter(|open| !open.request.is_non_disruptive());
        let working = disruptive().filter(|open| !self.has_stopped(open)).flat_map(Operation::in_flight);
        let working = Vec::from_iter(working.map(|run| &run.plan.name));
        let mut notes = Vec::from_iter(
            (!working.is_empty()).then(|| format!("the work on {} is not over yet", list(&working))),
        );
        let cancelled = disruptive().filter(|open| open.cancelled.is_some());
        notes.extend(cancelled.map(|open| format!("{} is being cancelled", open.name)));
        if self.paused.is_some() && self.is_declined() {
            notes.push(
                "`driftlog resume` also ends the cancel, and driftlog then corrects every node that differs. To prevent \
                 that, first set `drift.versions` and `drift.config` to `report`"
                    .into(),
            );
        }
        notes
    }

    /// A sentence for each Talos version that an override keeps nodes on. The log has no Node labels to match
    /// selectors with, but a node that runs an override's version without drift is there on purpose.
    fn overridden(&self) -> impl Iterator<Item = String> {
        let signals = self.open_signals().filter(|(_, signal)| signal.kind == DriftKind::TalosVersion);
        let drifted = signals.map(|(_, signal)| &signal.open).next();
        let mut kept = BTreeMap::<&Version, Vec<&str>>::new();
        for (id, node) in &self.nodes {
            let talos = &node.facts.build.talos;
            if self.spec.talos_version.as_ref() != Some(talos)
                && self.spec.overrides.iter().any(|other| other.talos_version.as_ref() == Some(talos))
                && drifted.is_none_or(|drifted| !drifted.contains(id))
            {
                kept.entry(talos).or_default().push(&node.facts.name);
            }
        }
        kept.into_iter().map(|(talos, mut names)| {
            names.sort_unstable();
            format!("an override keeps {} on Talos {talos}", list(&names))
        })
    }
}
