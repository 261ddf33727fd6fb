//! What a daemon would do about a cluster right now, without doing it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Readings, View,
    guards::{budget, permission, quorum},
    observe::{drift, health, warnings},
    ops::{corrections, plan::StagePlan, rehearsal, upgrade::route},
};
use crate::{
    config::Change,
    log::{Drift, Hold, NodePlan, Outline, StageOutline, Warning},
    model::{Health, Role, Time, list},
    spec::{
        Approval, DriftKind, DriftMode, RolloutPolicy, Start,
        window::{self, Opening},
    },
    state::{Estimator, State, TypicalTimes},
    talos::path::Stack,
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub drift: BTreeMap<DriftKind, Vec<Drift>>,
    /// By node.
    pub config_changes: BTreeMap<String, Vec<Change>>,
    /// The hops of the node that has the most.
    pub hops: Vec<Stack>,
    pub stages: Vec<PreviewedStage>,
    pub next_window: Option<Opening>,
    pub holds: Vec<Hold>,
    /// The problems at which a daemon has stopped. Only that daemon's own plan has them.
    pub stops: Vec<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Names the nodes and configs that "in sync" would leave out.
    #[serde(default)]
    pub left_out: Option<String>,
    /// The cluster that the credentials led to.
    pub reached: Option<Reached>,
    /// Without waits for windows and people. `None` until [`Preview::estimate`] has found times for all of the work.
    pub estimated_seconds: Option<u64>,
    rollout: RolloutPolicy,
    workers: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reached {
    /// As in its machine configs.
    pub name: String,
    pub id: String,
    pub nodes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PreviewedStage {
    pub name: String,
    /// In the order of the roll.
    pub nodes: Vec<NodePlan>,
    outline: StageOutline,
    start: Start,
}

/// What comes of a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanVerdict {
    InSync,
    /// A fault must be cleared first.
    Blocked,
    /// Only the owner's own settings hold it, such as a window.
    Waits,
    Ready,
    /// There is drift, and nothing would be done about it.
    Differs,
}

impl Preview {
    pub fn verdict(&self) -> PlanVerdict {
        if self.is_in_sync() {
            PlanVerdict::InSync
        } else if !self.stops.is_empty() || self.holds.iter().any(|hold| !hold.is_by_choice()) {
            PlanVerdict::Blocked
        } else if self.stages.is_empty() {
            PlanVerdict::Differs
        } else if self.holds.is_empty() && self.rollout.approval == Approval::None {
            PlanVerdict::Ready
        } else {
            PlanVerdict::Waits
        }
    }

    /// The private fields are serialized only for the way from an operator to the command that asked it.
    pub fn drop_private_keys(json: &mut Value) {
        let remove = |object: &mut Value, private: [&str; 2]| {
            object
                .as_object_mut()
                .into_iter()
                .for_each(|fields| fields.retain(|key, _| !private.contains(&key.as_str())));
        };
        remove(json, ["rollout", "workers"]);
        json["stages"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|stage| remove(stage, ["outline", "start"]));
    }

    pub fn outline(&self) -> Outline {
        Outline(self.stages.iter().map(|stage| stage.outline.clone()).collect())
    }

    pub fn workers_at_once(&self) -> usize {
        let is_serial = self.stages.iter().all(|stage| stage.start == Start::OneAtATime);
        if is_serial || self.rollout.approval == Approval::Node {
            1
        } else {
            self.rollout.max_unavailable.of(self.workers)
        }
    }

    /// `times` come from the status of this cluster in a log.
    pub fn estimate(&mut self, times: &TypicalTimes) {
        let estimator = Estimator { timings: &times.0, rollout: &self.rollout, workers: self.workers };
        let stages =
            self.stages.iter().map(|stage| Some(estimator.time_for(stage.start, &stage.outline)?.duration()));
        let total: Option<std::time::Duration> = stages.sum();
        self.estimated_seconds = total.map(|total| total.as_secs_f64().round() as u64);
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodePlan> {
        self.stages.iter().flat_map(|stage| &stage.nodes)
    }
}

/// `state` must already hold what `decide` makes of these readings.
pub fn preview(state: &State, cluster: &str, readings: &Readings, now: Time) -> Preview {
    let mut preview = Preview::default();
    let Some(view) = View::new(state, cluster, readings, now) else { return preview };
    for kind in
        DriftKind::ALL.into_iter().filter(|kind| view.cluster.spec.drift.of(*kind) != DriftMode::Ignore)
    {
        let found = drift::drifted(&view, kind, None);
        let changes = found
            .iter()
            .filter(|_| kind == DriftKind::MachineConfig)
            .filter_map(|(id, drift)| Some((drift.name.clone(), view.compared(id)?.changes.clone())));
        preview.config_changes.extend(changes);
        let mut nodes: Vec<Drift> = found.into_iter().map(|(_, drift)| drift).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        preview.drift.extend(Some((kind, nodes)).filter(|(_, nodes)| !nodes.is_empty()));
    }
    (preview.rollout, preview.workers) = (view.rollout().clone(), view.cluster.estimator().workers);
    // Only a daemon's own plan can be approved, so the id in such a hold would mean nothing here.
    let holds = view.cluster.holds.values().map(|recorded| recorded.hold.clone());
    preview.holds = holds.filter(|hold| !matches!(hold, Hold::AwaitingApproval { .. })).collect();
    let requested =
        view.cluster.operations.values().filter(|operation| operation.has_work() && operation.by.is_some());
    let requested = requested.map(|operation| (operation.request.clone(), Some(operation.name.as_str())));
    let corrections = corrections::corrections(&view, &preview.drift.keys().copied().collect::<Vec<_>>());
    let mut future = state.clone();
    for (request, name) in requested.chain(corrections.into_iter().map(|request| (request, None))) {
        let route =
            request.upgrade().and_then(|upgrade| route::route(&view, upgrade, &mut StagePlan::default()));
        let longest =
            route.and_then(|route| route.nodes.into_values().map(|(_, hops)| hops).max_by_key(Vec::len));
        preview.hops = longest.filter(|_| preview.hops.is_empty()).unwrap_or(preview.hops);
        for plan in rehearsal::rehearse(&mut future, &view, &request, name) {
            preview.holds.extend(plan.holds);
            preview
                .notes
                .extend(plan.problems.iter().map(|(id, problem)| problem.message(view.cluster.name_of(id))));
            if !plan.blocked && !plan.nodes.is_empty() {
                preview.stages.push(PreviewedStage {
                    name: plan.stage.to_string(),
                    outline: StageOutline::new(&plan.stage, plan.nodes.iter()),
                    start: request.policy().start,
                    nodes: plan.nodes,
                });
            }
        }
    }
    add_obstacles(&view, &mut preview);
    add_warnings(&view, &mut preview);
    preview.reached = readings.talos.iter().flatten().next().map(|talos| Reached {
        name: talos.cluster_name.clone(),
        id: talos.cluster_id.clone(),
        nodes: view.cluster.nodes.len() + view.cluster.unidentified.len(),
    });
    preview
}

fn add_warnings(view: &View, preview: &mut Preview) {
    preview.warnings.extend(view.cluster.warnings.iter().map(|warning| warning.message()));
    preview.left_out = Warning::what_is_unchecked(&view.cluster.warnings);
    let mut losing = BTreeMap::<String, Vec<&str>>::new();
    for seen in view.answering().filter(|seen| !view.cluster.excluded.contains(&seen.machine.name)) {
        let (Ok(live), Some(compared)) = (&seen.machine.config, view.compared(&seen.machine.id)) else {
            continue;
        };
        let wanted = compared.wanted.document_names();
        for lost in live.active.document_names().into_iter().filter(|name| !wanted.contains(name)) {
            losing.entry(lost).or_default().push(&seen.machine.name);
        }
    }
    preview.warnings.extend(losing.into_iter().map(|(document, nodes)| {
        format!(
            "the whole document {document} is no longer declared, and a sync removes it from {}",
            list(&nodes)
        )
    }));
    let wipes: Vec<String> = preview.nodes().filter_map(NodePlan::wipe_notice).collect();
    preview.notes.extend(wipes);
    for operation in view.cluster.operations.values().filter(|operation| operation.has_work()) {
        let refusal = operation.request.leak().map(|why| Hold::Refused {
            operation: operation.name.clone(),
            why: why.into(),
            is_final: false,
        });
        preview.holds.extend(refusal.filter(|refusal| !preview.holds.contains(refusal)));
    }
}

fn add_obstacles(view: &View, preview: &mut Preview) {
    let mut holds = std::mem::take(&mut preview.holds);
    if !preview.stages.is_empty() {
        holds.extend(quorum::control_plane_holds(view).into_iter().chain(permission::closed_window(view)));
        holds.extend(warnings::unknown_exclusions(view));
        match view.rollout().approval {
            Approval::None => {}
            Approval::Operation => {
                preview.notes.push("each operation waits for approval before it begins".into())
            }
            Approval::Node => preview.notes.push("each node waits for approval before it begins".into()),
        }
        let planned = preview.nodes().filter_map(|node| view.cluster.nodes.get(&node.node));
        holds.extend(planned.filter(|node| node.health != Health::Ready).map(health::down));
        let gates =
            view.readings.gates.iter().flat_map(|reading| reading.of.gates.iter().zip(&reading.verdicts));
        holds.extend(gates.filter_map(|(gate, verdict)| {
            Some(Hold::GateClosed { gate: gate.name.clone(), why: verdict.clone().err()? })
        }));
        preview.next_window = window::openings(&view.cluster.spec.windows, view.now).next();
    }
    if preview.nodes().any(|node| node.role == Role::Worker) {
        holds.extend(budget::budget_hold(view, None, |_| false));
    }
    preview.holds =
        holds.into_iter().map(|hold| (hold.key(), hold)).collect::<BTreeMap<_, _>>().into_values().collect();
    let control_planes = view.nodes_of(Role::ControlPlane).count();
    if control_planes < 3 && preview.nodes().any(|node| node.role == Role::ControlPlane && node.reboots()) {
        preview.notes.push(format!(
            "etcd has only {control_planes} of the 3 members that it needs to stay up without one, so the Kubernetes API is \
             down while a control plane reboots"
        ));
    }
}

impl Hold {
    /// Whether the owner's own settings ask for this wait.
    pub fn is_by_choice(&self) -> bool {
        self.is_chosen() || matches!(self, Self::OutsideWindow { .. })
    }
}
