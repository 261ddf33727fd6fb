//! The steps that change etcd's members, save it and bring it back.

use std::collections::BTreeMap;

use super::{
    BackupName, BackupPlace, Decision, Etcd, LocalAction, TalosAction,
    plan::backup_stem,
    safety,
    steps::{Precondition, Progress, StepContext, watching},
};
use crate::{
    log::{Hold, Origin, Step},
    model::{NodeFacts, NodeId, Role, bounded_name, sha256_hex},
    spec::OperationSpec,
    state::{Attempt, Node},
};

/// A wiped node that gets data again this often is being fed by a member that nobody named.
const MOST_WIPES: u32 = 3;

/// They share a volume with the log, which must not fill up.
const SNAPSHOTS_BEFORE_UPGRADES: u32 = 2;

/// An etcd member has the hostname as it was given. The Node has it as Kubernetes allows it.
pub(super) fn node_label(hostname: &str) -> String {
    let label = hostname.split('.').next().unwrap_or_default().to_ascii_lowercase().replace('_', "-");
    label
        .replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "")
        .trim_matches('-')
        .to_owned()
}

impl<'a> StepContext<'a> {
    /// The other control planes whose members are healthy.
    fn peers(&self) -> Vec<(&'a NodeId, &'a Node, &'a Etcd)> {
        let others = self.view.nodes_of(Role::ControlPlane).filter(|(id, _)| **id != self.run.plan.node);
        others
            .filter_map(|(id, node)| Some((id, node, self.view.machine(id)?.etcd.as_ref()?.as_ref().ok()?)))
            .collect()
    }

    /// Its member's id, while any peer lists one.
    fn member(&self) -> Option<u64> {
        let (peers, host) = (self.peers(), node_label(&self.run.plan.name));
        let mut listed = peers
            .iter()
            .flat_map(|(.., etcd)| &etcd.members)
            .filter(|member| peers.iter().all(|(.., peer)| peer.member != member.id));
        listed
            .find(|member| {
                node_label(&member.name) == host || self.etcd().is_some_and(|own| own.member == member.id)
            })
            .map(|member| member.id)
    }

    pub fn may_leave_etcd(&self, decision: &mut Decision) -> Option<Precondition> {
        if let Some(hold) = self.still_alive() {
            return Some(Precondition::Held(vec![hold]));
        }
        let peers = self.peers();
        let voters = peers
            .iter()
            .map(|(.., etcd)| etcd.members.iter().filter(|member| !member.learner).count())
            .max()
            .unwrap_or(usize::MAX);
        if !peers.is_empty() && self.member().is_none() {
            return Some(Precondition::Skip("etcd does not list it"));
        }
        let staying = peers.iter().filter(|(id, ..)| !self.view.is_being_changed(id)).count();
        if 2 * staying <= voters.saturating_sub(1) {
            let why = "without it, too few healthy members would be left for a quorum".into();
            return Some(Precondition::Held(vec![Hold::EtcdUnhealthy {
                node: self.run.plan.name.clone(),
                why,
            }]));
        }
        let is_fresh =
            safety::are_fresh(self.view, peers.iter().map(|(id, ..)| *id), self.run.since, decision);
        match self.operation.is_repair || self.run.attempts_at(self.step) > 0 {
            _ if !is_fresh => Some(Precondition::Held(vec![Hold::Looking])),
            true => Some(Precondition::Go { log_mark: None }),
            false => None,
        }
    }

    pub fn leave_etcd(&self, attempt: &Attempt, decision: &mut Decision) -> Progress {
        let peers = self.peers();
        let is_fresh = safety::are_fresh(self.view, peers.iter().map(|(id, ..)| *id), attempt.seq, decision);
        let progress = match (peers.first(), self.member()) {
            (Some(_), None) if is_fresh => {
                return Progress::Done(format!("etcd has {} healthy members without it", peers.len()));
            }
            // Leaving by itself also deletes its data, so that it cannot come back as a member that nobody knows.
            (Some(_), Some(_))
                if self.etcd().is_some() || !self.operation.is_repair && attempt.number == 1 =>
            {
                self.call(attempt, TalosAction::LeaveEtcd, "leaving".into())
            }
            (Some((_, peer, _)), Some(member)) => self.chore(
                attempt,
                LocalAction::RemoveMember { peer: peer.facts.address.clone(), member },
                "removing its member",
            ),
            _ => watching("asking the other members"),
        };
        if let Progress::Done(_) = progress { watching("etcd still lists it") } else { progress }
    }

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
        let schedule = match &self.operation.origin {
            Origin::Schedule(name) => name,
            // A backup before an upgrade is planned under the name of the document that asks for it.
            _ if self.operation.request.upgrade().is_some() => &self.run.plan.name,
            // Only backups that were made with `keep` can be deleted by a later one with `keep`.
            _ if self.run.plan.backup.as_ref().is_some_and(|backup| backup.keep.is_some()) => {
                return "-rotated".into();
            }
            _ => return String::new(),
        };
        format!("-{}", bounded_name(&format!("{schedule:.30}"), &sha256_hex(schedule)[..6]))
    }

    fn addresses_of(&self, is_selected: impl Fn(&NodeFacts) -> bool) -> BTreeMap<String, String> {
        let nodes =
            self.view.cluster.nodes.values().map(|node| &node.facts).filter(|facts| is_selected(facts));
        nodes.map(|facts| (facts.name.clone(), facts.address.clone())).collect()
    }

    /// A member that is cut off still gives a snapshot, but an old one.
    fn healthy_members(&self) -> Vec<String> {
        self.peers().iter().map(|(_, node, _)| node.facts.address.clone()).collect()
    }

    pub fn back_up(&self, attempt: &Attempt) -> Progress {
        let Some(backup) = &self.run.plan.backup else { return self.refused("it was not planned") };
        if let Some(why) = backup.store.refusal() {
            return self.refused(why);
        }
        let targets = self.operation.action.target_nodes();
        let what = match self.step {
            Step::BackUpEtcd => "etcd".to_owned(),
            // An archive of some nodes must not push out those of all.
            _ if !targets.is_empty() => format!("configs-of-{:.6}", sha256_hex(targets.join(","))),
            _ => "configs".to_owned(),
        };
        let name = self.backup_name(attempt, &what, self.backup_owner(), backup.keep);
        let to = BackupPlace { store: backup.store.clone(), name };
        let action = if self.step == Step::BackUpEtcd {
            LocalAction::BackUpEtcd { to, members: self.healthy_members() }
        } else {
            let nodes = self.addresses_of(|facts| targets.is_empty() || targets.contains(&facts.name));
            LocalAction::BackUpConfigs { to, nodes }
        };
        self.chore(attempt, action, "saving")
    }

    pub fn save_etcd(&self, attempt: &Attempt) -> Progress {
        let mut members = self.healthy_members();
        let required = !members.is_empty() || self.operation.action.restore().is_none();
        // An etcd that has lost its quorum still has data that is newer than the snapshot to be restored.
        if !required {
            let running = self.view.answering().filter(|seen| seen.machine.etcd_service == "Running");
            members.extend(running.map(|seen| seen.address.to_owned()));
        }
        let to = match self.operation.action.restore() {
            // It may be the only copy of what the restore erases, so it is never deleted.
            Some(_) => self.backup_name(attempt, "etcd", "-before-restore".into(), None),
            None => {
                self.backup_name(attempt, "etcd", "-before-upgrade".into(), Some(SNAPSHOTS_BEFORE_UPGRADES))
            }
        };
        self.chore(attempt, LocalAction::SaveEtcd { to, members, required }, "saving")
    }

    pub fn save_config(&self, attempt: &Attempt) -> Progress {
        let to = self.backup_name(attempt, "configs", "-before-wipe".into(), None);
        let (node, address) = (self.node.facts.name.clone(), self.node.facts.address.clone());
        self.chore(attempt, LocalAction::SaveConfig { to, node, address }, "saving")
    }

    pub fn check_volumes(&self, attempt: &Attempt) -> Progress {
        let lost = self.operation.action.target_nodes();
        let nodes =
            self.addresses_of(|facts| facts.role == Role::ControlPlane && !lost.contains(&facts.name));
        self.chore(attempt, LocalAction::CheckVolumes { nodes }, "looking for volumes")
    }

    pub fn await_empty(&self, attempt: &Attempt) -> Progress {
        let Some(seen) = self.view.seen(&self.run.plan.node).filter(|seen| seen.sample.at >= attempt.started)
        else {
            return watching("looking at it");
        };
        let has_begun_again = self.operation.runs.iter().any(|run| run.attempts_at(Step::Recover) > 0);
        match seen.machine.etcd_service.as_str() {
            "Preparing" => Progress::Done("its etcd waits for data".into()),
            "Running" if has_begun_again => Progress::Done("it has joined the restored etcd".into()),
            "Running" if self.run.attempts_at(Step::Wipe) >= MOST_WIPES => {
                self.refused("it keeps joining a member that has not been wiped")
            }
            "Running" => Progress::BackOut("it joined a member that had yet to be wiped"),
            state => watching(format!("its etcd is `{state}`")),
        }
    }

    /// Any member with data would go on as a second cluster.
    pub fn awaits_the_other_wipes(&self) -> Vec<Hold> {
        let is_empty = |id| self.view.machine(id).is_some_and(|machine| machine.etcd_service == "Preparing");
        let others =
            self.operation.runs.iter().filter(|run| run.plan.node != self.run.plan.node && !run.is_over());
        let unready = others.filter(|run| {
            !run.has_reached(Step::Verify)
                || (self.run.attempts_at(Step::Recover) == 0 && !is_empty(&run.plan.node))
        });
        unready
            .map(|run| Hold::EtcdUnhealthy {
                node: run.plan.name.clone(),
                why: "it has yet to be wiped".into(),
            })
            .collect()
    }

    pub fn recover(&self, attempt: &Attempt) -> Progress {
        let restore = self.operation.action.restore();
        let Some((store, name)) = restore.and_then(|spec| spec.source.clone().zip(spec.backup.clone()))
        else {
            return self.refused("it was not planned");
        };
        if self.step == Step::CheckSnapshot {
            return self.chore(attempt, LocalAction::CheckSnapshot { store, name }, "reading it");
        }
        if self.etcd().is_some() {
            return Progress::Done(format!("etcd runs on {name}"));
        }
        if self.view.machine(&self.run.plan.node).is_some_and(|machine| machine.etcd_service == "Failed") {
            return self.refused("etcd does not start on the snapshot; see `talosctl logs etcd`, and restore again from the start");
        }
        match self.chore(
            attempt,
            LocalAction::Recover { store, name, address: self.node.facts.address.clone() },
            "uploading the snapshot",
        ) {
            Progress::Done(_) => watching("waiting for etcd to start"),
            progress => progress,
        }
    }
}
