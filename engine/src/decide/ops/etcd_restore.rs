//! EtcdMaintenance `restore`: checks the snapshot, then wipes all control planes and starts etcd from it.

use super::plan::{PlanInput, StagePlan, absent_plan, no_control_plane, node_plan, user_volumes};
use crate::{
    decide::{
        context::View,
        steps::backup::{MARK_CHARS, backup_stem, mark},
    },
    log::{NodePlan, StageId, Step},
    model::Role,
    spec::EtcdSpec,
};

pub fn plan(view: &View, spec: &EtcdSpec, input: PlanInput, plan: &mut StagePlan) {
    let lost = &spec.lost_nodes;
    let control_planes: Vec<_> =
        view.nodes_of(Role::ControlPlane).filter(|(_, node)| !lost.contains(&node.facts.name)).collect();
    plan.repair = true;
    if input.done.len() < 2 {
        plan.refuse(cannot_restore(view, spec));
    }
    match input.done.len() {
        0 | 1 if control_planes.is_empty() => plan.block(no_control_plane()),
        0 => {
            let mut steps = vec![Step::CheckSnapshot, Step::CheckVolumes, Step::SaveEtcd];
            steps.retain(|step| *step != Step::CheckVolumes || !spec.wipe_volumes);
            plan.stage = StageId::named("check");
            plan.nodes.extend(absent_plan(view, &plan.operation, steps));
        }
        1 => {
            plan.stage = StageId::named("restore");
            for (index, (id, node)) in control_planes.into_iter().enumerate() {
                let steps = [Step::Wipe, Step::AwaitEmpty]
                    .into_iter()
                    .chain((index == 0).then_some(Step::Recover))
                    .chain([Step::Verify]);
                plan.nodes.push(NodePlan {
                    kept_volumes: user_volumes(view, id),
                    ..node_plan(id, node, steps.collect())
                });
            }
        }
        _ => {}
    }
}

fn cannot_restore(view: &View, spec: &EtcdSpec) -> Option<String> {
    let (lost, backup) = (&spec.lost_nodes, spec.backup.as_deref()?);
    if view.readings.own_node.is_some() {
        return Some(
            "the operator runs in the cluster that would be restored; restore from outside the cluster, as `driftlog etcd restore --help` shows".into(),
        );
    }
    let mut machines = view.answering().map(|seen| seen.machine);
    if let Some(init) =
        machines.find(|machine| machine.config.as_ref().is_ok_and(|live| live.active.founds_etcd()))
    {
        return Some(format!(
            "{} has `machine.type: init`, and would start an empty etcd after its wipe; make it `controlplane` first",
            init.name
        ));
    }
    let marked =
        backup.split_once("-etcd-2").and_then(|(stem, _)| stem.rsplit_once('-')).map(|(_, mark)| mark);
    if marked.is_some_and(|found| {
        found.len() == MARK_CHARS && found.bytes().all(|byte| byte.is_ascii_hexdigit()) && found != mark(view)
    }) {
        return Some(format!(
            "{backup} is a backup of another cluster: the names of this cluster's backups begin with {}",
            backup_stem(view)
        ));
    }
    let known =
        view.nodes_of(Role::ControlPlane).map(|(id, node)| (&node.facts.name, view.machine(id).is_some()));
    let silent = view
        .cluster
        .unidentified
        .iter()
        .filter(|(_, role)| **role == Role::ControlPlane)
        .map(|(name, _)| (name, false));
    // With a new log and no Kubernetes, only discovery knows of a control plane that does not answer.
    let members = view
        .readings
        .talos
        .iter()
        .flatten()
        .flat_map(|talos| &talos.members)
        .filter(|member| member.is_control_plane && !view.cluster.nodes.contains_key(&member.id));
    known.chain(silent).chain(members.map(|member| (&member.name, false))).find_map(|(name, answers)| match (
        answers,
        lost.contains(name),
    ) {
        (true, true) => Some(format!(
            "{name} is in lostNodes, but it answers, and would keep running etcd with its old data"
        )),
        (false, false) => {
            Some(format!("{name} does not answer. If it will never come back, name it in lostNodes"))
        }
        _ => None,
    })
}
