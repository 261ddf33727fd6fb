//! When a command that talks to a cluster is finished, and with what result.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{ClusterStatus, Imported, Obstacle, OperationStatus, Overview, Phase, import};
use crate::{
    decide::{Decision, Preview, Readings},
    log::{Hold, Step},
    model::Time,
    runtime::FileState,
    spec::Documents,
    state::State,
};

/// How long a command tries a cluster that does not answer at all.
pub const FIRST_CONTACT: Duration = Duration::from_secs(10);

/// What a command that follows its own operation, such as `node reboot`, does next.
pub enum Follow<'a> {
    Wait,
    /// The operation has not begun, and must not begin at some later time when nobody expects it.
    Withdraw(Obstacle<'a>),
    /// A drain has no end of its own: the node stays drained until someone cancels it.
    Drained,
    Ended {
        succeeded: bool,
    },
}

impl ClusterStatus {
    /// `waited` is the time since the command submitted `operation` under this `name`.
    pub fn follow(&self, name: &str, operation: &OperationStatus, waited: Duration) -> Follow<'_> {
        if operation.phase == Phase::Pending
            && let Some(obstacle) = self.obstacle_to(name)
            && (waited > FIRST_CONTACT || !matches!(obstacle, Obstacle::Unreachable(_)))
        {
            return Follow::Withdraw(obstacle);
        }
        let stays_out = operation.nodes.iter().any(|node| node.step == Some(Step::Stay));
        if stays_out && self.holds.iter().any(|held| matches!(held.hold, Hold::Drained { .. })) {
            Follow::Drained
        } else if operation.finished.is_some()
            || operation.phase == Phase::Failed
            || self.refusal_of(name).is_some()
        {
            Follow::Ended { succeeded: operation.phase == Phase::Succeeded }
        } else {
            Follow::Wait
        }
    }

    /// The waits that are worth telling the person who asked for `operation` under this `name`.
    pub fn waits_of(&self, name: &str, operation: &OperationStatus) -> Vec<String> {
        let request_of = |other: &str| self.operations.get(other).map(|other| &other.request);
        let notable = self.holds.iter().filter(|held| !held.hold.is_routine());
        let holds = notable.filter(|held| held.hold.can_delay(name, &operation.request, request_of));
        let takes_turns =
            |one: &OperationStatus, phase| one.phase == phase && !one.request.is_non_disruptive();
        let ahead = self.operations.iter().filter(|(_, other)| {
            takes_turns(operation, Phase::Pending) && takes_turns(other, Phase::Running)
        });
        holds
            .map(|held| held.message.clone())
            .chain(ahead.map(|(other, _)| format!("{other} is still running")))
            .collect()
    }
}

/// Decides when `run --once` ends.
pub struct RunOnce {
    pub deadline: Option<Time>,
    /// The clusters whose Talos API has answered at least once.
    pub reached: BTreeSet<String>,
}

type Decisions = BTreeMap<String, Decision>;

impl RunOnce {
    /// Whether everything is in sync, or `None` if the run goes on. `waited` is the time since its start.
    pub fn result(
        &self,
        state: &State,
        decisions: &Decisions,
        files: &FileState,
        waited: Duration,
    ) -> Option<bool> {
        if files.is_edit_pending() {
            return None;
        }
        let never_answered = |name: &str| waited >= FIRST_CONTACT && !self.reached.contains(name);
        Some(state.settled(decisions, self.deadline, never_answered)? && files.problem.is_none())
    }

    /// The first cluster that was never reached, and why.
    pub fn unreachable<'a>(&self, decisions: &'a Decisions) -> Option<(&'a String, &'a Hold)> {
        let mut unseen = decisions.iter().filter(|(name, _)| !self.reached.contains(*name));
        unseen.find_map(|(name, decision)| Some((name, decision.blackout()?)))
    }
}

impl Decision {
    /// Why the cluster cannot be seen at all.
    pub fn blackout(&self) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.is_blackout())
    }

    /// Whether a read-only command, such as `plan`, would learn nothing more by waiting.
    pub fn has_seen_enough(&self) -> bool {
        self.has_seen_all
            || self.holds.iter().any(|hold| matches!(hold, Hold::WrongCluster { .. } | Hold::DecisionLoop))
    }

    /// A daemon that runs for one command waits for this, so that it does not leave the Lease held.
    pub fn is_writing_lease(&self) -> bool {
        self.holds.contains(&Hold::TakingLease)
    }
}

impl Preview {
    pub fn is_in_sync(&self) -> bool {
        self.drift.is_empty() && self.stages.is_empty() && self.holds.is_empty() && self.stops.is_empty()
    }
}

impl Overview {
    /// The output of a failed hook is shown while this is true of its operation.
    pub fn has_not_succeeded(&self, cluster: &str, operation: &str) -> bool {
        let found = self.clusters.get(cluster).and_then(|cluster| cluster.operations.get(operation));
        found.is_some_and(|operation| operation.phase != Phase::Succeeded)
    }
}

/// `None` until every node has answered, because one that is left out would be corrected to the bare base config.
pub fn import_whole(
    state: &State,
    cluster: &str,
    readings: &Readings,
    decision: &Decision,
) -> Option<Imported> {
    let imported = decision.has_seen_all.then(|| import(state, cluster, readings))?;
    imported.missing.is_empty().then_some(imported)
}

impl Imported {
    /// If so, the import only reports version drift. Correcting it would start an upgrade that nobody asked for.
    pub fn has_mixed_versions(&self) -> bool {
        self.talos.len() > 1 || self.kubernetes.len() > 1
    }

    /// Whether a cluster file pins only other clusters. It would send the imported configs to the wrong machines.
    pub fn is_foreign_to(&self, file: &Documents) -> bool {
        let mut pins = file.clusters.values().map(|cluster| cluster.spec.identity.as_ref());
        pins.all(|pin| pin.zip(self.identity.as_ref()).is_some_and(|(pin, found)| pin != found))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{decide::Verdict, report::HoldStatus, spec::DriftKind};

    #[test]
    fn a_command_gives_up_on_a_silent_cluster_only_after_a_while_and_only_before_its_operation_begins() {
        let cluster: ClusterStatus = serde_json::from_value(json!({"paused": false, "pausedBySpec": false, "nodes": {},
            "signals": {}, "operations": {}, "conditions": [], "leftBehind": [], "decommissioned": [],
            "holds": [HoldStatus { hold: Hold::TalosUnreachable { why: String::new() }, message: String::new(), since: None, overdue: false }]}))
        .unwrap();
        let follow = |phase: Phase, seconds| {
            let operation = json!({"kind": "EtcdMaintenance", "spec": {"clusterRef": {"name": "a"}, "operation": "defrag"},
                "phase": phase, "created": Time::UNIX_EPOCH, "retryCount": 0, "stages": [], "nodes": []});
            cluster.follow(
                "defrag",
                &serde_json::from_value(operation).unwrap(),
                Duration::from_secs(seconds),
            )
        };
        assert!(matches!(follow(Phase::Pending, 1), Follow::Wait));
        assert!(matches!(follow(Phase::Pending, 11), Follow::Withdraw(Obstacle::Unreachable(_))));
        assert!(matches!(follow(Phase::Running, 11), Follow::Wait));
        assert!(matches!(follow(Phase::Failed, 1), Follow::Ended { succeeded: false }));
    }

    #[test]
    fn a_command_tells_only_the_waits_that_can_hold_its_own_operation() {
        let operation = |kind: &str, mut spec: serde_json::Value| {
            spec["clusterRef"] = json!({"name": "a"});
            json!({"kind": kind, "spec": spec, "phase": "Pending", "created": Time::UNIX_EPOCH, "retryCount": 0,
                "stages": [], "nodes": []})
        };
        let mut operations = json!({
            "defrag": operation("EtcdMaintenance", json!({"operation": "defrag"})),
            "backup": operation("EtcdMaintenance", json!({"operation": "backup", "beforeUpgrade": true})),
            "upgrade": operation("UpgradePolicy", json!({"upgradeType": "talos", "targetTalosVersion": "1.13.9"})),
        });
        operations["defrag"]["phase"] = json!(Phase::Running);
        let refused = Hold::Refused { operation: "backup".into(), why: String::new(), is_final: false };
        let holds =
            [refused, Hold::ReportOnly { drift: DriftKind::TalosVersion }, Hold::Paused { by_spec: false }];
        let holds =
            holds.map(|hold| HoldStatus { message: hold.reason(), hold, since: None, overdue: false });
        let cluster: ClusterStatus = serde_json::from_value(json!({"paused": false, "pausedBySpec": false, "nodes": {},
            "signals": {}, "operations": operations, "conditions": [], "leftBehind": [], "decommissioned": [], "holds": holds}))
        .unwrap();
        let told = |name| cluster.waits_of(name, &cluster.operations[name]);
        assert_eq!(told("defrag"), ["Paused"]);
        assert_eq!(told("backup"), ["Refused"]);
        assert_eq!(told("upgrade"), ["Refused", "Paused", "defrag is still running"]);
    }

    #[test]
    fn one_run_waits_for_an_edit_and_is_not_in_sync_with_broken_files() {
        let decisions =
            [("a".to_owned(), Decision { verdict: Verdict::InSync, ..Decision::default() })].into();
        let run = RunOnce { deadline: None, reached: BTreeSet::new() };
        let result = |problem: Option<&str>, is_changing| {
            let files = FileState { problem: problem.map(str::to_owned), is_changing, is_refused: false };
            run.result(&State::default(), &decisions, &files, Duration::ZERO)
        };
        assert_eq!(
            [result(None, false), result(None, true), result(Some("typo"), true)],
            [Some(true), None, Some(false)]
        );
    }
}
