//! Everything that a cluster waits for, each with its start, its end and its remedy.

use serde::{Deserialize, Serialize};

use crate::{
    decide::Decision,
    log::{Hold, Standing, with_pointer},
    model::{Time, utc},
    spec::{Action, OperationSpec},
    state::{Cluster, Intervention, NodeRun, State},
};

const BY_A_PERSON: &str = "The wait lasts until a person acts";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WaitStatus {
    /// The name of a hold or a problem, or the cluster's standing in a FleetRollout.
    pub reason: String,
    pub kind: WaitKind,
    pub node: Option<String>,
    pub message: String,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub since: Option<Time>,
    /// When it ends, fails or becomes overdue, if that is a matter of time.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub until: Option<Time>,
    /// How it ends, as a sentence.
    pub ends: String,
    pub remedy: String,
}

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum WaitKind {
    /// driftlog has given up.
    Stop,
    Overdue,
    /// Only a person can end it.
    Person,
    /// It ends by itself.
    Hold,
    /// The ordinary course of a roll.
    Routine,
}

impl Hold {
    /// Whether this can be why the operation `name` waits. `request_of` gives the cluster's other operations.
    pub(super) fn can_delay<'a>(
        &self,
        name: &str,
        request: &OperationSpec,
        request_of: impl Fn(&str) -> Option<&'a OperationSpec>,
    ) -> bool {
        let precedes_upgrades = |other: &str| {
            let action = request_of(other).map(OperationSpec::action);
            matches!(action, Some(Action::BackUpEtcd(backup)) if backup.before_upgrade)
        };
        match self {
            Self::Refused { operation, .. } => {
                operation == name || (request.upgrade().is_some() && precedes_upgrades(operation))
            }
            Self::AwaitingApproval { operation, .. } | Self::TargetNotDeclared { operation, .. } => {
                operation == name
            }
            // These hold only the corrections that driftlog has yet to begin.
            Self::ReportOnly { .. }
            | Self::RolledBack { .. }
            | Self::Cancelled
            | Self::AfterCanary { .. } => false,
            _ if request.is_non_disruptive() => self.is_blackout() || self.is_alarm(),
            _ => true,
        }
    }
}

impl Intervention {
    pub(super) fn wait(&self) -> WaitStatus {
        WaitStatus {
            reason: self.problem.reason(),
            kind: WaitKind::Stop,
            node: Some(self.name.clone()),
            message: format!("{}: {}", self.name, self.problem),
            since: Some(self.since),
            until: None,
            ends: BY_A_PERSON.into(),
            remedy: with_pointer(self.problem.advice(), [self.problem.reason()]),
        }
    }
}

impl State {
    pub(super) fn waits(
        &self,
        name: &str,
        cluster: &Cluster,
        holds: &[Hold],
        live: Option<&Decision>,
    ) -> Vec<WaitStatus> {
        // A pause is a hold only while there is work to hold.
        let pause = cluster.pause().filter(|pause| !holds.contains(pause));
        let is_blind = holds.iter().any(Hold::is_blackout);
        let holds = holds.iter().chain(&pause).map(|hold| self.hold_wait(cluster, hold, live, is_blind));
        let stops = cluster.interventions.values().map(Intervention::wait);
        let mut waits =
            Vec::from_iter(stops.chain(holds).chain(self.rollout_waits(name).map(|(_, wait)| wait)));
        waits.sort_by_key(|wait| wait.kind);
        waits
    }

    /// While driftlog `is_blind`, no deadline runs.
    pub(super) fn hold_wait(
        &self,
        cluster: &Cluster,
        hold: &Hold,
        live: Option<&Decision>,
        is_blind: bool,
    ) -> WaitStatus {
        let recorded = cluster.holds.get(&hold.key());
        let run = |node: &str| -> Option<&NodeRun> {
            let mut runs = cluster.active().flat_map(|open| open.runs.iter().chain(&open.hooks));
            runs.find(|run| run.plan.name == node && !run.is_over())
        };
        let at = |words: &str, until: Time| (Some(until), format!("{words} {}", utc(until)));
        let since = match hold {
            Hold::Step { node, .. } => run(node).and_then(|run| Some(run.attempt.as_ref()?.started)),
            Hold::Backoff { node, .. } => run(node).and_then(|run| run.failed_at),
            Hold::Coalescing { .. } => cluster.config.as_ref().map(|config| config.changed),
            Hold::GateSettling { until, .. } => Some(*until - cluster.spec.rollout.settle.duration()),
            Hold::Paused { .. } => cluster.paused_since,
            Hold::Looking => live.and_then(|decision| decision.looking_since),
            Hold::TakingLease => live.and_then(|decision| decision.taking_lease_since),
            _ => recorded.map(|held| held.since),
        };
        let kind = match recorded {
            _ if hold.is_routine() => WaitKind::Routine,
            _ if hold.is_alarm() => WaitKind::Stop,
            Some(held) if held.overdue => WaitKind::Overdue,
            _ if hold.needs_person() || matches!(hold, Hold::OutsideWindow { opens: None, .. }) => {
                WaitKind::Person
            }
            _ => WaitKind::Hold,
        };
        let (until, ends) = match (hold, kind, since) {
            (Hold::Step { .. }, ..) if is_blind => {
                (None, "The step's timeout does not run until the cluster answers".into())
            }
            (Hold::Step { node, step, .. }, _, Some(started)) if let Some(run) = run(node) => {
                let watched = self.watching_since.max(cluster.blackout_ended);
                at("The step times out at", cluster.step_limit(&run.plan, *step).end(started, watched))
            }
            (
                Hold::Backoff { until, .. }
                | Hold::Coalescing { until, .. }
                | Hold::GateSettling { until, .. }
                | Hold::OutsideWindow { opens: Some(until), .. },
                ..,
            ) => at("The wait ends at", *until),
            (Hold::Looking | Hold::TakingLease, ..) => {
                (None, "The wait ends when the cluster answers, or when the call times out".into())
            }
            (_, WaitKind::Stop | WaitKind::Person, _) => (None, BY_A_PERSON.into()),
            (_, WaitKind::Overdue, _) => {
                (None, "The wait is overdue, and ends when its cause is gone".into())
            }
            (_, WaitKind::Hold, Some(since)) => at(
                "The wait ends when its cause is gone, and is overdue at",
                since + cluster.spec.rollout.node_timeout,
            ),
            _ => (None, "The wait ends in a moment".into()),
        };
        WaitStatus {
            reason: hold.reason(),
            kind,
            node: hold.node().map(str::to_owned),
            message: hold.to_string(),
            since,
            until,
            ends,
            remedy: hold.remedy(),
        }
    }

    /// What the cluster waits for in each FleetRollout.
    pub(super) fn rollout_waits(&self, name: &str) -> impl Iterator<Item = (Standing, WaitStatus)> {
        self.memberships(name).filter_map(move |(rollout, fleet, member)| {
            let wave = fleet.spec.waves.iter().find(|wave| wave.name == member.is.wave)?;
            let status = self.member_status(fleet, wave, name, member);
            let (kind, ends) = match (status.standing, status.until) {
                (Standing::Failed | Standing::Refused, _) => (WaitKind::Person, BY_A_PERSON.into()),
                (Standing::Waiting, _) if fleet.spec.paused => (WaitKind::Person, BY_A_PERSON.into()),
                (_, Some(until)) => (WaitKind::Hold, format!("The wait ends at {}", utc(until))),
                _ => (WaitKind::Hold, "The wait ends when its cause is gone".into()),
            };
            let place =
                format!("in wave {} of {rollout}, the cluster {}", wave.name, status.standing.phrase());
            let colon = if status.message.is_empty() { "" } else { ": " };
            let reason = format!("Rollout{:?}", status.standing);
            let wait = WaitStatus {
                remedy: with_pointer(status.remedy?, [reason.clone()]),
                reason,
                kind,
                node: None,
                message: format!("{place}{colon}{}", status.message),
                since: status.since,
                until: status.until,
                ends,
            };
            Some((status.standing, wait))
        })
    }
}
