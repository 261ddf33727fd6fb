//! One sample of every hold and every problem. The end-to-end tests use them too.

use driftlog_engine::model::yaml;
use serde_json::Value;

/// Each line has a variant, a part of its sentence, and the fields that differ from those in `fields`.
pub const HOLDS: &str = "\
Looking | the cluster's current state
TakingLease | writing the cluster's Lease
Step | cp-1: drain: slow
Backoff | cp-1: drain failed (cut); trying again at 2026-01-01T02:00:00Z
Coalescing | until 2026-01-01T02:00:00Z in case more edits follow. The sync will then remove mtu from cp-2. No longer declared: net | removal: {paths: [mtu], sources: [net], nodes: [cp-2]}
GateSettling | gate apps must stay open until 2026-01-01T02:00:00Z
Renaming | under its old name, old
StillAlive | cp-1 does not answer the Talos API, but cut
Credentials | the credentials do not work: cut
TalosUnreachable | no Talos endpoint answers: cut
KubernetesUnreachable | Kubernetes does not answer: cut
NodeDown | cp-1 is not ready: cut
EtcdUnhealthy | etcd on cp-1 is not healthy (cut)
BudgetSpent | maxUnavailable is 1 and these are already down: cp-2
DrainBlocked | cp-1 could not be drained and is back in service: pod db is protected by disruption budget keep
UncordonPending | cp-1 could not be uncordoned yet: cut
LeaseNotWritten | cannot be written: cut
Fenced | another driftlog (other) holds the Lease, and is working on cp-2
OutsideWindow | no maintenance window is open; night opens at 2026-01-01 02:00
GateClosed | gate apps is closed: driftlog may not read x; grant it get and list | why: {kind: Forbidden, wanted: x, why: cut}
ConfigPending | cp-1 runs a config in try mode
NodeDegraded | cp-1 is degraded (cut)
NodeGone | run `driftlog node decommission cp-1`
ConfigInvalid | no node is changed: cut
ConfigUnreadable | the config of cp-1 cannot be read: cut
GuardedChange | MachineConfigSync with `allow: [\"hostname\"]`
CannotTry | try mode cannot test such a config
ClosesPort | a port of cp-1 that cp-2 needs | from: cp-2
RemovedSettings | the config of cp-1 must change first: flag | found: [flag]
KubernetesAhead | cp-1 runs Kubernetes v1.34.1, which is ahead of v1.33.1
Refused | mine is refused: cut
Drained | run `kubectl uncordon cp-1`
UnownedPods | db. Delete them yourself, or set `rollout.evictUnownedPods: true`
OverrideNamesNoNode | a node that the cluster does not have: cp1
OtherOperation | mine is open
DeclaredTwice | the same cluster as twin
DecisionLoop | which is a bug
EditPending | the files have just changed
EditRefused | the last edit of the spec cannot be used
RolledBack | cp-1 was rolled back from v1.13.9
Paused | run `driftlog resume`
AwaitingApproval | cp-1 waits for approval: Talos v1.13.9. To let it begin, run `driftlog approve 1a2b` | plan: 1a2b, summary: Talos v1.13.9
AfterCanary | on cp-2, so the other nodes wait
ExcludedNodeBehind | cp-1 is excluded and stays at Kubernetes v1.34.1 | of: Kubernetes
ExclusionNamesNoNode | a node that the cluster does not have: cp1
Cancelled | `driftlog retry` or declare a new version
ReportOnly | talosVersion differs, and `drift.versions` is `report`
UnsafeMove | cp-1 is not changed: Talos v1.13.9 is newer than the target v1.13.2 | refusal: {kind: Downgrade, from: v1.13.9, to: v1.13.2}
UnsafeMove | spec.compatibility | refusal: {kind: UnknownTalos, minor: '1.15'}
NoInstaller | no installer can be chosen for cp-1: cut
TargetNotDeclared | mine asks for v1.35.1, but the cluster declares v1.33.1
WrongCluster | the Talos credentials lead to another cluster (theirs, not ours)
LogBehind | record 7 of this log, which is not in this copy | anchor: {logId: a, seq: 7, hash: b}
HolderGone | stopped while it was working on cp-2. Start it again, or if its log is lost";

pub const PROBLEMS: &str = "\
RetriesExhausted | drain failed 3 times (cut)
FellBack | fell back: v1.13.9 was installed
InstallUnknown | the outcome of its install is unknown (cut)
NodeLost | did not come back in time (cut)
NeverReady | did not become ready (cut)
WrongBuild | runs v1.13.9 on metal, not v1.13.9 on hcloud | found: {talos: v1.13.9, platform: metal, secureBoot: false}
LostExtensions | without its extensions
LostKernelArgs | without the kernel arguments cp1
DidNotComeUp | did not come up after the change (cut)
ConfigRefused | did not accept the config: cut
ConfigUndone | something changed it again
MassDrift | one of 4 nodes | nodes: 4
RemovedApis | that the new Kubernetes version removes: theirs
UnknownManifest | cut
StepRefused | cannot drain: cut
RollbackUnknown | whether the node received the call to roll back
Renamed | was called cp-1 before the reboot, and came back as db-1 | from: cp-1
KeepsDrifting | drifted again after 3 corrections
TakenBack | rolled the node back from v1.13.9";

fn fields(more: &str) -> Value {
    let usual = "{node: cp-1, nodes: [cp-2], down: [cp-2], names: [cp1], to: db-1, pods: [db], step: drain, detail: slow,
        why: cut, failure: cut, last: cut, gate: apps, window: night, former: old, holder: other, other: twin,
        operation: mine, health: notReady, maxUnavailable: 1, attempts: 3, corrections: 3, trying: true, bySpec: false,
        until: &at '2026-01-01T02:00:00Z', opens: *at, unreachableSince: *at, changes: [hostname], drift: talosVersion,
        from: v1.13.9, running: v1.34.1, declared: v1.33.1, target: v1.35.1, api: Talos, pinned: ours, found: theirs,
        blockers: [{kind: budget, pod: db, budget: keep}], expected: {talos: v1.13.9, platform: hcloud, secureBoot: false}}";
    let read = |text: &str| yaml::documents::<serde_json::Map<_, _>>(text.as_bytes()).unwrap().remove(0);
    read(usual).into_iter().chain(read(&format!("{{{more}}}"))).collect()
}

/// For each line: the part of its sentence, and the variant as JSON.
pub fn samples(table: &str) -> impl Iterator<Item = (&str, Value)> {
    table.lines().map(|line| {
        let columns = Vec::from_iter(line.split(" | ").chain([""]));
        let mut value = fields(columns[2]);
        value["reason"] = columns[0].into();
        (columns[1], value)
    })
}
