//! Saves etcd snapshots and machine configs.

use std::collections::BTreeMap;

use super::{Progress, StepContext};
use crate::{
    decide::context::{BackupName, BackupPlace, LocalAction, View},
    log::{Origin, Step},
    model::{NodeFacts, bounded_name, sha256_hex},
    spec::OperationSpec,
    state::Attempt,
};

/// How many are kept. They share a volume with the log, which must not fill up.
const SNAPSHOTS_BEFORE_UPGRADES: u32 = 2;

/// How many characters of the hash of the cluster's id are in a backup's name.
pub const MARK_CHARS: usize = 6;

pub fn mark(view: &View) -> String {
    sha256_hex(view.cluster.talos_id.as_deref().unwrap_or_default())[..MARK_CHARS].to_owned()
}

/// The start of a backup's name. It has the cluster's id, so two clusters of one name never prune each other's.
pub fn backup_stem(view: &View) -> String {
    bounded_name(view.short_name(), &mark(view)) + "-"
}

impl StepContext<'_> {
    fn backup_name(&self, attempt: &Attempt, what: &str, owner: String, keep: Option<u32>) -> BackupName {
        // While a restore is asked for, the backup that it needs must not be deleted.
        let open = self
            .view
            .cluster
            .operations
            .values()
            .filter(|open| open.is_open() && open.name != self.operation.name);
        let is_restoring = open
            .flat_map(|open| open.request.parts())
            .any(|part| part.restore().is_some() || matches!(part, OperationSpec::MachineConfigRestore(_)));
        let stem = format!("{}{what}-", backup_stem(self.view));
        BackupName { stem, time: attempt.started, owner, keep: keep.filter(|_| !is_restoring) }
    }

    /// The schedule that this backup is for, as its name shows it.
    fn backup_owner(&self) -> String {
        let schedule = if let Origin::Schedule(name) = &self.operation.origin {
            name
        } else if self.operation.request.upgrade().is_some() {
            // A backup before an upgrade is planned under the name of the document that asks for it.
            &self.run.plan.name
        } else if self.run.plan.backup.as_ref().is_some_and(|backup| backup.keep.is_some()) {
            // Only backups that were made with `keep` can be deleted by a later one with `keep`.
            return "-rotated".into();
        } else {
            return String::new();
        };
        format!("-{}", bounded_name(&format!("{schedule:.30}"), &sha256_hex(schedule)[..6]))
    }

    pub fn addresses_of(&self, is_selected: impl Fn(&NodeFacts) -> bool) -> BTreeMap<String, String> {
        let nodes =
            self.view.cluster.nodes.values().map(|node| &node.facts).filter(|facts| is_selected(facts));
        nodes.map(|facts| (facts.name.clone(), facts.address.clone())).collect()
    }

    /// A member that is cut off from the others would still give a snapshot, but an outdated one.
    fn healthy_members(&self) -> Vec<String> {
        self.peers().iter().map(|(_, node, _)| node.facts.address.clone()).collect()
    }

    pub fn back_up(&self, attempt: &Attempt) -> Progress {
        let Some(backup) = &self.run.plan.backup else {
            return self.refused("the operation's plan does not have this step");
        };
        if let Some(why) = backup.store.refusal() {
            return self.refused(why);
        }
        let targets = self.operation.part_spec.target_nodes();
        let what = if self.step == Step::BackUpEtcd {
            "etcd".to_owned()
        } else if targets.is_empty() {
            "configs".to_owned()
        } else {
            // It gets its own name, so that `keep` does not delete an archive of all nodes for one of a few.
            format!("configs-of-{:.6}", sha256_hex(targets.join(",")))
        };
        let name = self.backup_name(attempt, &what, self.backup_owner(), backup.keep);
        let to = BackupPlace { store: backup.store.clone(), name };
        let action = if self.step == Step::BackUpEtcd {
            LocalAction::BackUpEtcd { to, members: self.healthy_members() }
        } else {
            let nodes = self.addresses_of(|facts| targets.is_empty() || targets.contains(&facts.name));
            LocalAction::BackUpConfigs { to, nodes }
        };
        self.run_locally(attempt, action, "saving")
    }

    pub fn save_etcd(&self, attempt: &Attempt) -> Progress {
        let mut members = self.healthy_members();
        let required = !members.is_empty() || self.operation.part_spec.restore().is_none();
        // An etcd that has lost its quorum still has data that is newer than the snapshot to be restored.
        if !required {
            let running = self.view.answering().filter(|seen| seen.machine.etcd_service == "Running");
            members.extend(running.map(|seen| seen.address.to_owned()));
        }
        let to = match self.operation.part_spec.restore() {
            // It may be the only copy of what the restore erases, so it is never deleted.
            Some(_) => self.backup_name(attempt, "etcd", "-before-restore".into(), None),
            None => {
                self.backup_name(attempt, "etcd", "-before-upgrade".into(), Some(SNAPSHOTS_BEFORE_UPGRADES))
            }
        };
        self.run_locally(attempt, LocalAction::SaveEtcd { to, members, required }, "saving")
    }

    pub fn save_config(&self, attempt: &Attempt) -> Progress {
        let to = self.backup_name(attempt, "configs", "-before-wipe".into(), None);
        let (node, address) = (self.node.facts.name.clone(), self.node.facts.address.clone());
        self.run_locally(attempt, LocalAction::SaveConfig { to, node, address }, "saving")
    }
}
