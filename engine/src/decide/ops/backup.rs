//! EtcdMaintenance `backup` and MachineConfigBackup, and the backups that come before an upgrade.

use super::plan::{StagePlan, absent_plan};
use crate::{
    decide::context::View,
    log::{BackupPlan, Hold, NodePlan, StageId, StageKind, Step},
    model::{Role, clip},
    spec::{Action, ConfigBackupSpec, EtcdSpec},
};

pub fn plan_etcd(view: &View, spec: &EtcdSpec, plan: &mut StagePlan) {
    plan.stage = StageId::named("backup");
    plan.add_cluster_work(etcd_backup(view, &plan.operation, spec));
}

pub fn plan_configs(view: &View, spec: &ConfigBackupSpec, plan: &mut StagePlan) {
    plan.stage = StageId::named("backup");
    let backup = BackupPlan { store: spec.destination.clone(), keep: spec.keep };
    plan.add_cluster_work(saving(view, &plan.operation, Step::BackUpConfigs, backup));
}

/// Replaces the first stage of an upgrade with the backups that have `beforeUpgrade`. If there are none and etcd
/// has one member, that member is saved in the log's folder, since no other holds its data.
pub fn before_upgrade(view: &View, done: &[StageId], plan: &mut StagePlan) {
    let stage = StageKind::BackupBeforeUpgrade.into();
    if plan.blocked || plan.nodes.is_empty() || done.contains(&stage) {
        return;
    }
    let mut backups = Vec::new();
    for open in view.cluster.open_operations() {
        if let Action::BackUpEtcd(spec) = open.request.action()
            && spec.before_upgrade
        {
            if let Some(why) = open.request.leak() {
                plan.block(Hold::Refused { operation: open.name.clone(), why: clip(why), is_final: false });
            }
            backups.extend(etcd_backup(view, &open.name, spec));
        }
    }
    let risks_the_only_member = view.nodes_of(Role::ControlPlane).count() == 1
        && plan.nodes.iter().any(|planned| planned.role == Role::ControlPlane);
    if backups.is_empty() && risks_the_only_member {
        backups.extend(absent_plan(view, "etcd", vec![Step::SaveEtcd]));
    }
    if !backups.is_empty() {
        plan.stage = stage;
        plan.nodes = backups;
    }
}

fn etcd_backup(view: &View, name: &str, spec: &EtcdSpec) -> Option<NodePlan> {
    saving(view, name, Step::BackUpEtcd, BackupPlan { store: spec.destination.clone()?, keep: spec.keep })
}

fn saving(view: &View, name: &str, step: Step, backup: BackupPlan) -> Option<NodePlan> {
    Some(NodePlan { backup: Some(Box::new(backup)), ..absent_plan(view, name, vec![step])? })
}
