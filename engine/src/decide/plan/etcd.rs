//! Backups, renewals, and the restore of etcd.

use super::{Asked, Plan, absent_plan, node_plan, user_volumes};
use crate::{
    decide::context::View,
    log::{BackupPlan, Hold, NodePlan, Step},
    model::{Role, bounded_name, sha256_hex},
    spec::{ConfigBackupSpec, EtcdAction, EtcdSpec, OperationSpec, PkiSpec},
};

const BACKUP_STAGE: &str = "etcd backup";
/// Of the hash of the cluster's id, in a backup's name.
const MARK_CHARS: usize = 6;

fn mark(view: &View) -> String {
    sha256_hex(view.cluster.talos_id.as_deref().unwrap_or_default())[..MARK_CHARS].to_owned()
}

/// With the cluster's identity in it, two clusters of one name never prune each other's backups.
pub(in crate::decide) fn backup_stem(view: &View) -> String {
    bounded_name(view.short_name(), &mark(view)) + "-"
}

fn saving(view: &View, name: &str, request: &OperationSpec) -> Option<NodePlan> {
    let (step, store, keep) = match request {
        OperationSpec::EtcdMaintenance(EtcdSpec { destination, keep, .. }) => {
            (Step::BackUpEtcd, destination.clone()?, *keep)
        }
        OperationSpec::MachineConfigBackup(ConfigBackupSpec { destination, keep, .. }) => {
            (Step::BackUpConfigs, destination.clone(), *keep)
        }
        _ => return None,
    };
    Some(NodePlan {
        backup: Some(Box::new(BackupPlan { store, keep })),
        ..absent_plan(view, name, vec![step])?
    })
}

pub(super) fn harmless(view: &View, request: &OperationSpec, asked: Asked, plan: &mut Plan) {
    let name = asked.name.unwrap_or_default();
    let (stage, planned) = match request {
        OperationSpec::PKIRotation(spec) => {
            plan.refuse(asked.name, cannot_renew(view, spec));
            ("renewal", absent_plan(view, name, vec![Step::Renew]))
        }
        _ => ("backup", saving(view, name, request)),
    };
    plan.stage = stage.into();
    match planned {
        Some(planned) => plan.nodes.push(planned),
        None => plan.block(no_control_plane()),
    }
}

fn no_control_plane() -> Hold {
    Hold::TalosUnreachable {
        why: "no control plane is known: neither Kubernetes nor Talos's discovery names one".into(),
    }
}

fn cannot_renew(view: &View, spec: &PkiSpec) -> Option<String> {
    let cluster = &view.cluster.spec;
    match spec.credentials.iter().find(|which| !cluster.renew_credentials.contains(which)) {
        Some(which) => {
            Some(format!("driftlog may not write the {which}; add it to the cluster's `renewCredentials`"))
        }
        None if cluster.renew_credentials.is_empty() => {
            Some("driftlog may write no credentials; name them in the cluster's `renewCredentials`".into())
        }
        None => spec.valid_for.filter(|valid_for| *valid_for <= cluster.renewal_lead()).map(|_| {
            "validFor is within pkiRotationThresholdDays, so it would be renewed again at once".into()
        }),
    }
}

/// Puts the backups that are to come before every upgrade in place of its first stage. Without any, the only
/// member of etcd is saved beside the log, since no other member holds its data.
pub(super) fn back_up_first(view: &View, done: &[String], plan: &mut Plan) {
    if plan.blocked || plan.nodes.is_empty() || done.iter().any(|stage| stage == BACKUP_STAGE) {
        return;
    }
    let mut backups = Vec::new();
    for open in view.cluster.operations.values().filter(|open| open.is_open()) {
        if open.request.etcd(EtcdAction::Backup).is_some_and(|spec| spec.before_upgrade) {
            plan.refuse(Some(&open.name), open.request.leak().map(str::to_owned));
            backups.extend(saving(view, &open.name, &open.request));
        }
    }
    let risks_the_only_member = view.nodes_of(Role::ControlPlane).count() == 1
        && plan.nodes.iter().any(|planned| planned.role == Role::ControlPlane);
    if backups.is_empty() && risks_the_only_member {
        backups.extend(absent_plan(view, "etcd", vec![Step::SaveEtcd]));
    }
    if !backups.is_empty() {
        (plan.stage, plan.nodes) = (BACKUP_STAGE.into(), backups);
    }
}

pub(super) fn restore(view: &View, request: &OperationSpec, asked: Asked, plan: &mut Plan) {
    let lost = request.target_nodes();
    let control_planes: Vec<_> =
        view.nodes_of(Role::ControlPlane).filter(|(_, node)| !lost.contains(&node.facts.name)).collect();
    plan.repair = true;
    if asked.done.len() < 2 {
        plan.refuse(asked.name, cannot_restore(view, request));
    }
    match asked.done.len() {
        0 | 1 if control_planes.is_empty() => plan.block(no_control_plane()),
        0 => {
            let may_wipe_volumes = request.restore().is_some_and(|spec| spec.wipe_volumes);
            let mut steps = vec![Step::CheckSnapshot, Step::CheckVolumes, Step::SaveEtcd];
            steps.retain(|step| *step != Step::CheckVolumes || !may_wipe_volumes);
            plan.stage = "check".into();
            plan.nodes.extend(absent_plan(view, asked.name.unwrap_or_default(), steps));
        }
        1 => {
            plan.stage = "restore".into();
            for (index, (id, node)) in control_planes.into_iter().enumerate() {
                let steps = [Step::Wipe, Step::AwaitEmpty]
                    .into_iter()
                    .chain((index == 0).then_some(Step::Recover))
                    .chain([Step::Verify]);
                plan.nodes.push(NodePlan {
                    kept_volumes: user_volumes(view, id),
                    ..node_plan(id, node, String::new(), steps.collect())
                });
            }
        }
        _ => {}
    }
}

fn cannot_restore(view: &View, request: &OperationSpec) -> Option<String> {
    let (lost, backup) = (request.target_nodes(), request.restore()?.backup.as_deref()?);
    if view.readings.own_node.is_some() {
        return Some(
            "the operator runs in this very cluster; use `driftlog etcd restore` from outside".into(),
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
        return Some(format!("{backup} is of another cluster: this one's begin with {}", backup_stem(view)));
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
        (true, true) => {
            Some(format!("{name} is in lostNodes, but it answers, and would go on with its old data"))
        }
        (false, false) => {
            Some(format!("{name} does not answer. If it is dead for good, name it in lostNodes"))
        }
        _ => None,
    })
}
