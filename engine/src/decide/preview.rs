//! What a daemon would do about a cluster right now, without doing it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{View, drift, observe, plan, safety};
use crate::{Drift, DriftKind, Hold, NodePlan, Readings, Role, State, Time, spec::DriftMode};

#[derive(Debug, Default, Serialize)]
pub struct Preview {
    pub drift: BTreeMap<DriftKind, Vec<Drift>>,
    /// In the order of the roll.
    pub nodes: Vec<NodePlan>,
    pub holds: Vec<Hold>,
    pub notes: Vec<String>,
}

/// `state` must already hold what `decide` makes of these readings.
pub fn preview(state: &State, cluster: &str, readings: &Readings, now: Time) -> Preview {
    let mut preview = Preview::default();
    let Some(view) = View::new(state, cluster, readings, now) else { return preview };
    let mode = view.cluster.spec.drift.versions;
    for kind in DriftKind::ALL.into_iter().filter(|_| mode != DriftMode::Ignore) {
        let mut nodes: Vec<Drift> = drift::drifted(&view, kind, None).into_values().collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        preview.drift.extend(Some((kind, nodes)).filter(|(_, nodes)| !nodes.is_empty()));
    }
    let requested =
        view.cluster.operations.values().find(|operation| operation.is_open() && operation.by.is_some());
    let plan = match requested {
        Some(operation) => plan::plan(&view, &operation.request, Some(&operation.name)),
        None if mode == DriftMode::Ignore => plan::Plan::default(),
        None => plan::plan(&view, &plan::correction(&view), None),
    };
    let mut holds: Vec<Hold> =
        view.cluster.holds.values().map(|recorded| recorded.hold.clone()).chain(plan.holds).collect();
    if !plan.nodes.is_empty() {
        holds.extend(safety::control_plane_holds(&view));
        let planned = plan.nodes.iter().filter_map(|node| view.cluster.nodes.get(&node.node));
        holds.extend(planned.filter(|node| node.health != crate::Health::Ready).map(observe::down));
    }
    if plan.nodes.iter().any(|node| node.role == Role::Worker) {
        holds.extend(safety::budget_hold(&view, None, |_| false));
    }
    preview.holds =
        holds.into_iter().map(|hold| (hold.key(), hold)).collect::<BTreeMap<_, _>>().into_values().collect();
    preview.notes =
        plan.problems.iter().map(|(id, problem)| problem.explain(view.cluster.name_of(id))).collect();
    let control_planes = view.nodes_of(Role::ControlPlane).count();
    if control_planes < 3 && plan.nodes.iter().any(|node| node.role == Role::ControlPlane) {
        preview.notes.push(format!(
            "etcd has {control_planes} of the 3 members that it takes to lose one, so the Kubernetes API pauses while a \
             control plane reboots"
        ));
    }
    preview.nodes = if plan.blocked { Vec::new() } else { plan.nodes };
    preview
}
